# SPDX-License-Identifier: GPL-2.0-only
"""Run the fuzzers side by side, each on its own pair of hosts."""

import contextlib
import dataclasses
import math
import re
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from . import suites, util

PROGRAMS = {"ioctls": "fuzz_ioctl", "messages": "fuzz_peer",
            "properties": "fuzz_peer"}
MAX_MINUTES = 7 * 24 * 60
# For booting, the last round and the final checks.
SPARE_SECONDS = 900
PROGRESS_SECONDS = 60
SEED = re.compile(r"\[A\] # .*\bseed (\d+)$")


@dataclasses.dataclass
class Fuzzer:
    """Shows one fuzzer's output, and remembers how far it got."""

    name: str
    first: int
    last: int | None = None

    def follow(self, lines: Iterable[str]) -> None:
        """Print the lines, but only a few of those that name a round."""
        shown = -math.inf
        for line in lines:
            if found := SEED.match(line):
                self.last = int(found[1])
                if time.monotonic() - shown < PROGRESS_SECONDS:
                    continue
                shown = time.monotonic()
            print(f"{self.name}: {line.rstrip()}\n", end="", flush=True)

    def advice(self, minutes: int, tree: Path | None) -> str:
        """Say how to replay a failure."""
        if self.last is None:
            return f"{self.name} failed before its first round"
        make = shlex.join(["make", "fuzz", f"CASES={self.name}",
                           *([f"TREE={tree}"] if tree else [])])
        return (f"{self.name} failed in or after the round with seed "
                f"{self.last}. Timing is not replayed, so try more than once:"
                f"\n  from there:  {make} SEED={self.last} MINUTES=0"
                f"\n  all of it:   {make} SEED={self.first} MINUTES={minutes}")


def _command(name: str, seed: int, minutes: int,
             tree: Path | None) -> list[str | Path]:
    # With more rings, the trunk that is lied about spans both cables.
    profile = "strix" if name == "ioctls" else "intel"
    boot = suites.selftests(
        name, [f"{PROGRAMS[name]} {name}"], suites.GEN4,
        f"--profile={profile}", f"--env=TB_FUZZ_SEED={seed}",
        f"--env=TB_FUZZ_SECONDS={60 * minutes}",
        *([f"--tree={tree}"] if tree else []),
        seconds=60 * minutes + SPARE_SECONDS)
    return [sys.executable, util.ROOT / "scripts/pair", *boot.arguments()]


def run(names: Sequence[str], seed: int, minutes: int,
        tree: Path | None) -> int:
    """Run the named fuzzers to their end, and return an exit status."""
    util.need_packages(suites.PACKAGES)
    started = []
    with contextlib.ExitStack() as cleanup:
        for name in names:
            child = subprocess.Popen(
                _command(name, seed, minutes, tree), text=True,
                errors="replace", stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            cleanup.callback(child.wait)
            cleanup.callback(child.terminate)
            fuzzer = Fuzzer(name, seed)
            reader = threading.Thread(target=fuzzer.follow,
                                      args=(child.stdout,))
            reader.start()
            started.append((fuzzer, child, reader))
        for _, child, reader in started:
            reader.join()
            child.wait()

    print()
    for fuzzer, child, _ in started:
        print(fuzzer.advice(minutes, tree) if child.returncode else
              f"{fuzzer.name} passed seeds {seed} to {fuzzer.last}")
    return int(any(child.returncode for _, child, _ in started))
