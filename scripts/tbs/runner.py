# SPDX-License-Identifier: GPL-2.0-only
"""Choose, run and count the tests."""

import concurrent.futures
import contextlib
import dataclasses
import fnmatch
import functools
import io
import multiprocessing
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from . import lint, pair, rocm, suites, tap, unit, util
from .tap import Tally
from .util import Error

UNIT_PACKAGES = ("git", "gpg", "gpg-agent", "gpgv", "patch", "quilt",
                 "xz-utils")
HOST_A = re.compile(r"\[A\] ?(.*)")
# The summary repeats so much of what counted against a pair of hosts.
PROBLEM_LINES = 8

# Suites appear in debugfs as their modules load. Those of other subsystems
# are not built, so all that is there is ours or the Thunderbolt driver's.
KUNIT = suites.Run("kunit", """
    set -e
    cd /sys/kernel/debug/kunit
    test -d thunderbolt
    for suite in *; do
        echo run >"$suite/run"
        cat "$suite/results"
    done""", host_b="", options=(
    # KUnit goes by the clock, which runs on while a busy machine stalls us.
    "--no-programs", "--expect-log=Test should be marked slow"))

Job = Callable[[str, Path | None], Tally]


def run_tap(name: str, argv: util.Argv,
            label: re.Pattern[str] = re.compile("(.*)")) -> Tally:
    """Show a command's output, and count the TAP in its labelled lines."""
    lines = []
    with subprocess.Popen(argv, cwd=util.ROOT / "scripts", text=True,
                          errors="replace", stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE) as child:
        try:
            for line in child.stdout or ():
                print(line, end="", flush=True)
                if found := label.match(line):
                    lines.append(found[1])
        except BaseException:
            child.terminate()
            raise
    tally = tap.count(name, lines)
    if child.returncode and not tally.failed:
        tally.failed.append(f"{name}: exit status {child.returncode}")
    return tally


def _lint(name: str, tree: Path | None) -> Tally:
    util.need_packages(lint.PACKAGES)
    try:
        lint.CHECKS[name.removeprefix("lint/")](tree)
    except lint.Nothing:
        return Tally(skipped=[f"{name} (nothing to check)"])
    return Tally(passed=[name])


def _unit(name: str, _tree: Path | None) -> Tally:
    util.need_packages(UNIT_PACKAGES)
    return run_tap(name, [sys.executable, "-m", "tbs.unit",
                          "test_" + name.removeprefix("unit/")])


def _rocm(name: str, tree: Path | None) -> Tally:
    rocm.build(rocm.CI_GPU, tree=tree)
    return Tally(passed=[f"{name} (compiled, not run)"])


def run_pair(run: suites.Run, name: str, tree: Path | None) -> Tally:
    """Boot the hosts of a run, and count the TAP of host A.

    The hosts' logs are kept if it fails.
    """
    util.need_packages(suites.PACKAGES)
    logs = util.log_path(name)
    tally = run_tap(name, [
        sys.executable, util.ROOT / "scripts/pair", f"--logs={logs}",
        # run_kselftest.sh logs this at the level of a warning.
        "--expect-log=kselftest: Running tests in ",
        *([f"--tree={tree}"] if tree else []), *run.arguments()], HOST_A)
    if tally.failed and (logs / pair.PROBLEMS).exists():
        problems = (logs / pair.PROBLEMS).read_text().splitlines()
        tally.reasons += [f"{name}: logs are in {logs}",
                          *problems[:PROBLEM_LINES]]
    else:
        shutil.rmtree(logs, ignore_errors=True)
    return tally


def guest_job(run: suites.Run) -> Job:
    """Make a job that boots a run's hosts and counts its results."""
    return functools.partial(run_pair, run)


def jobs() -> dict[str, Job]:
    """Return everything that can be run, in order."""
    found: dict[str, Job] = {f"lint/{name}": _lint for name in lint.CHECKS}
    for path in sorted(unit.TESTS.glob("test_*.py")):
        found[f"unit/{path.stem.removeprefix('test_')}"] = _unit
    found["rocm"] = _rocm
    found["kunit"] = guest_job(KUNIT)
    found["kunit-7.1"] = guest_job(dataclasses.replace(KUNIT, kernels="7.1"))
    for run in suites.RUNS:
        found[f"selftests/{run.name}"] = guest_job(run)
    return found


def select(patterns: Sequence[str]) -> dict[str, Job]:
    """Pick jobs by name, group or glob. No pattern picks all."""
    found = jobs()
    chosen: set[str] = set()
    for pattern in patterns or ["*"]:
        names = fnmatch.filter(found, pattern) \
            + fnmatch.filter(found, pattern.rstrip("/") + "/*")
        if not names:
            raise Error(f'no test matches "{pattern}"; see --list')
        chosen.update(names)
    return {name: job for name, job in found.items() if name in chosen}


def _run_job(name: str, job: Job, tree: Path | None) -> Tally:
    print(f"== {name}", flush=True)
    start = time.monotonic()
    try:
        tally = job(name, tree)
    except (Error, OSError) as error:
        print(error)
        tally = Tally(failed=[name], reasons=[
            f"{name}: {line}"
            for line in str(error).splitlines()[-tap.REASON_LINES:]])
    print(f"-- {name}: {'FAILED' if tally.failed else 'done'} in "
          f"{time.monotonic() - start:.0f} s", flush=True)
    return tally


def _run_quietly(name: str, job: Job, tree: Path | None) -> tuple[str, Tally]:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        tally = _run_job(name, job, tree)
    return output.getvalue(), tally


def _results(chosen: dict[str, Job], tree: Path | None,
             at_once: int) -> Iterator[Tally]:
    """Run jobs side by side, since guests spend much of their time waiting."""
    if min(at_once, len(chosen)) == 1:
        yield from (_run_job(*job, tree) for job in chosen.items())
        return
    pool = concurrent.futures.ProcessPoolExecutor(at_once)
    try:
        for done in concurrent.futures.as_completed(
                [pool.submit(_run_quietly, *job, tree)
                 for job in chosen.items()]):
            output, tally = done.result()
            print(output, end="", flush=True)
            yield tally
    except BaseException:
        for worker in multiprocessing.active_children():
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def run(chosen: dict[str, Job], tree: Path | None, at_once: int = 1) -> int:
    """Run the jobs, print the totals last, and return an exit status."""
    total = Tally()
    for tally in _results(chosen, tree, at_once):
        total.add(tally)
    print()
    for line in total.reasons:
        print(line)
    for name in total.skipped:
        print(f"skipped: {name}")
    for name in total.failed:
        print(f"FAILED: {name}")
    print(total)
    return int(bool(total.failed) or not total.passed)
