# SPDX-License-Identifier: GPL-2.0-only
"""Run the fuzzers side by side on one pair of hosts."""

import dataclasses
import math
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from tbs import util
from tbs.series import layout
from tbs.vm import runs

PROGRAMS = {"messages": "fuzz_peer", "ioctls": "fuzz_ioctl",
            "frames": "shared_liar", "properties": "fuzz_peer"}
MAX_MINUTES = 7 * 24 * 60
# For booting, the last round and the final checks.
SPARE_SECONDS = 1800
PROGRESS_SECONDS = 60
SEED = re.compile(r"\[A\] # (\w+): A: seed (\d+)$")
PASSED = re.compile(r"\[A\] ok 1 (\w+)$")

# Three cables and many rings keep the fuzzers apart: the false properties go
# on a cable that the others have no rails on.
OPTIONS = (
    runs.GEN4, "--profile=intel", "--cables=3",
    # The liar must see the control messages before the drivers do.
    "--modules=thunderbolt_test_peer,"
    + ",".join(module.name for module in layout.MODULES),
    # The cases ask for these too, but the first to end takes that back.
    "--expect-log=XDomain properties|HopID .* is not",
    "--expect-violation=unready-path,empty-ring,stopped-ring,stuck-teardown")

# Each sets up before the next starts to load the hosts or to disturb a cable.
SCRIPT = """\
set -o pipefail
pids=()
start() {{
    "$@" | tee "/tmp/fuzz-$2.log" &
    pids+=($!)
    until grep -qs ': seed \\|ok 1' "/tmp/fuzz-$2.log"; do
        kill -0 $! || break
        sleep 2
    done
}}
{starts}
for pid in "${{pids[@]}}"; do wait "$pid" || status=1; done
true"""


@dataclasses.dataclass
class Progress:
    """Shows the output, and remembers how far each fuzzer got."""

    seeds: dict[str, int] = dataclasses.field(default_factory=dict)
    passed: set[str] = dataclasses.field(default_factory=set)

    def follow(self, lines: Iterable[str]) -> None:
        """Print the lines, but only a few of those that name a round."""
        shown: dict[str, float] = {}
        for line in lines:
            if found := PASSED.match(line):
                self.passed.add(found[1])
            elif found := SEED.match(line):
                name, now = found[1], time.monotonic()
                self.seeds[name] = int(found[2])
                if now - shown.get(name, -math.inf) < PROGRESS_SECONDS:
                    continue
                shown[name] = now
            print(line, end="", flush=True)


def _make(names: Sequence[str], seed: int, minutes: int,
          tree: Path | None) -> str:
    return shlex.join(["make", "fuzz", f"CASES={' '.join(names)}",
                       f"SEED={seed}", f"MINUTES={minutes}",
                       *([f"TREE={tree}"] if tree else [])])


def _command(names: Sequence[str], seed: int, minutes: int,
             tree: Path | None) -> list[str | Path]:
    starts = "\n".join(f"start {program} {name}"
                       for name, program in PROGRAMS.items() if name in names)
    boot = runs.selftests(
        "fuzz", [SCRIPT.format(starts=starts)], *OPTIONS,
        f"--env=TB_FUZZ_SEED={seed}", f"--env=TB_FUZZ_SECONDS={60 * minutes}",
        *([f"--tree={tree}"] if tree else []),
        seconds=60 * minutes + SPARE_SECONDS)
    return [sys.executable, util.ROOT / "scripts/pair", *boot.arguments()]


def run(names: Sequence[str], seed: int, minutes: int,
        tree: Path | None) -> int:
    """Run the named fuzzers to their end, and return an exit status."""
    util.need_packages(runs.PACKAGES)
    progress = Progress()
    with subprocess.Popen(_command(names, seed, minutes, tree), text=True,
                          errors="replace", stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE) as child:
        try:
            progress.follow(child.stdout or ())
        except BaseException:
            child.terminate()
            raise

    print()
    for name in names:
        last = progress.seeds.get(name)
        if last is None:
            print(f"{name}: failed before its first round")
        elif name in progress.passed:
            print(f"{name}: the checks held for seeds {seed} to {last}")
        else:
            print(f"{name}: failed in its last round. To repeat that: "
                  + _make([name], last, 0, tree))
    if not child.returncode and progress.passed == set(names):
        return 0
    print(f"FAILED. To repeat it all: {_make(names, seed, minutes, tree)}")
    return 1
