# SPDX-License-Identifier: GPL-2.0-only
"""Choose tests by name, build what they need, and hand them to pytest.

tests/conftest.py is the other half: it lists the tests and counts them.
"""

import dataclasses
import fnmatch
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tbs import sources, tap, util
from tbs.build import kernel, programs, qemu
from tbs.check import lint
from tbs.util import Error
from tbs.vm import runs

TESTS = util.ROOT / "tests"
PACKAGES = ("git", "gpg", "gpg-agent", "gpgv", "patch", "python3-pytest",
            "python3-pytest-timeout", "python3-pytest-xdist", "quilt",
            "xz-utils")
# More guest runs than this starve each other on two processors.
AT_ONCE = 2


@dataclasses.dataclass(frozen=True)
class Test:
    """One of pytest's items. A job's tests run together, in one process."""

    node: str
    job: str
    slow: bool
    needs: list[str]


def _pytest(*args: str | Path) -> list[str | Path]:
    # Debian's is the one that has the plugins from Debian's packages.
    program = shutil.which("pytest", path=f"/usr/bin:{os.environ['PATH']}")
    if not program:
        raise Error("pytest was not found. Install it, with its plugins "
                    "xdist and timeout.")
    return [program, "-c", TESTS / "pytest.ini", *args]


def collect(path: Path = TESTS) -> list[Test]:
    """List the tests in a folder or a file."""
    util.need_packages(PACKAGES)
    with util.scratch() as folder:
        util.output(_pytest("--collect-only", "-qq",
                            f"--inventory={folder}/tests", path))
        return [Test(**row)
                for row in json.loads((folder / "tests").read_text())]


def select(tests: Sequence[Test], patterns: Sequence[str],
           everything: bool = False) -> list[Test]:
    """Pick tests by their job's name, group or glob. No pattern picks all.

    Slow ones are left out, unless their job is named in full or a pattern
    matches nothing else.
    """
    chosen: set[str] = set()
    for pattern in patterns or ["*"]:
        found = [test for test in tests if fnmatch.fnmatch(test.job, pattern)
                 or fnmatch.fnmatch(test.job, pattern.rstrip("/") + "/*")]
        if not found:
            raise Error(f'no test matches "{pattern}"; see --list')
        usual = [test for test in found
                 if everything or not test.slow or test.job == pattern]
        chosen.update(test.node for test in usual or found)
    return [test for test in tests if test.node in chosen]


def _attempt(step: Callable[[], object]) -> None:
    try:
        step()
    except (Error, OSError) as error:
        # The tests that need it will meet the error again, and fail.
        util.say(str(error))


def _leave_interrupts_to_the_parent() -> None:
    signal.signal(signal.SIGINT, lambda _number, _frame: None)


def _build(needs: set[str], tree: Path | None) -> None:
    """Do the downloads and long builds now, outside the tests' time limits."""
    steps: dict[str, Callable[[], object]] = {
        "linux": sources.linux_source,
        "linux-7.1": partial(sources.source, sources.LINUX_7_1),
        **{name: partial(kernel.build, name, tree)
           for name in kernel.FLAVOURS},
        "qemu": qemu.build,
        "programs": partial(programs.build, tree),
        "guest-packages": partial(util.need_packages, runs.PACKAGES),
        "linters": partial(util.need_packages, lint.PACKAGES)}
    # A second build uses the processor that the first leaves idle at times.
    with multiprocessing.get_context("fork").Pool(
            AT_ONCE, _leave_interrupts_to_the_parent) as pool:
        pool.map(_attempt, [step for name, step in steps.items()
                            if name in needs], chunksize=1)
        # Leaving the block would signal the workers, and one that gets the
        # signal just before it waits for the pool's lock never handles it.
        pool.close()
        pool.join()


def run(tests: Sequence[Test], tree: Path | None = None, serial: bool = False,
        options: Sequence[str] = ()) -> int:
    """Run tests, print the totals last, and return an exit status."""
    _build({name for test in tests for name in test.needs}, tree)
    alone = serial or len({test.job for test in tests}) == 1
    with util.scratch() as folder:
        (folder / "chosen").write_text(
            json.dumps([test.node for test in tests]))
        argv = _pytest(
            f"--chosen={folder}/chosen", f"--finished={folder}/finished",
            *([f"--tree={tree}"] if tree else []),
            *(["--capture=no"] if alone else
              [f"--numprocesses={AT_ONCE}", "--dist=loadgroup",
               "--max-worker-restart=0"]), *options,
            *dict.fromkeys(TESTS / test.node.partition("::")[0]
                           for test in tests))
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL) as child:
            try:
                status = child.wait()
            finally:
                child.terminate()
        if not (folder / "finished").exists():
            return broken(Error(f"pytest died with status {status}"))
        return int(bool(status))


def broken(error: Error) -> int:
    """Report that pytest itself failed, in the usual last line."""
    print(error, tap.Tally(failed=["pytest"]), sep="\n")
    return 1
