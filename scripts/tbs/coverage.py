# SPDX-License-Identifier: GPL-2.0-only
"""Run tests on modules built for gcov, and count the series' own lines."""

import dataclasses
import difflib
import itertools
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from . import kernel, runner, sources, suites, util
from .series import File
from .tap import Tally
from .util import Error

TARGET_PERCENT = 90
MODULES = "drivers/thunderbolt/"
TESTS = (f"{MODULES}tests/", f"{MODULES}test.c")

# For each file, whether each of its lines of code has run.
Lines = dict[str, dict[int, bool]]

# The counts of a module outlive it. Those from before a reboot do not.
COLLECT = """\
( {command} ); status=$?
cd /sys/kernel/debug/gcov &&
find . -name '*.gcda' -exec cp --parents -t "$PAIR_OUTPUT/$PAIR_HOST" {{}} + &&
exit $status"""

# CI's cases, less those that take long and add no lines.
RUNS = (
    runner.KUNIT,
    suites.selftests("trunks", [
        "trunk_configfs", "trunk_args", "trunk_connection -many_*",
        "trunk_transfer sizes_4_rails packed no_credits",
        "trunk_wait -lockstep_*",
        "trunk_io short_read nonblocking poll_* signal_read fault mixed_*",
        "trunk_close end_of_file empty_input reader_gone_in_close "
        "writer_killed background_after_nonblocking_close",
        "trunk_rails rail_* peer_* different_* out_of_* uevents",
        "dmabuf_exporter uneven_* split_* *_fails late_*",
        "dmabuf_errors not_* bad_ranges read_only_heap",
        "dmabuf_fail_nth kernel_pool open", "trunk_liar",
        "trunk_fault stream_crc stream_silent_rail pools_stall "
        "stream_dead_controller", "trunk_plug pull_under_stream"],
        suites.GEN4, seconds=3600),
    dataclasses.replace(
        next(run for run in suites.RUNS if run.name == "plain"), seconds=3600),
)


def new_lines(old: bytes, new: bytes) -> set[int]:
    """Return the numbers of the lines that were added or changed."""
    matcher = difflib.SequenceMatcher(None, old.splitlines(),
                                      new.splitlines(), autojunk=False)
    return {index + 1 for tag, _, _, start, end in matcher.get_opcodes()
            if tag != "equal" for index in range(start, end)}


def _series_lines(files: kernel.Sources) -> dict[str, set[int]]:
    found = {}
    for path, file in files.items():
        old = File.read(sources.linux_source() / path) or File(b"")
        if old.data != file.data and not path.startswith(TESTS):
            found[path] = new_lines(old.data, file.data)
    return found


def _write_tree(tree: Path, files: kernel.Sources) -> None:
    """Make as much of a kernel tree as --tree reads, with gcov turned on."""
    shutil.rmtree(tree, ignore_errors=True)
    for path, file in files.items():
        file.write(tree / path)
    for name in ("Makefile", "Kbuild"):
        shutil.copy(sources.linux_source() / name, tree)
    with (tree / MODULES / "Makefile").open("a") as makefile:
        # Cached modules might not be those that the compiler's notes are of.
        makefile.write(f"# {uuid.uuid4()}\nGCOV_PROFILE := y\n")


def _measure(run: suites.Run, tree: Path, output: Path) -> Tally:
    for host in "AB":
        (output / host).mkdir(parents=True)
    return runner.run_pair(dataclasses.replace(
        run, host_a=COLLECT.format(command=run.host_a),
        host_b=run.host_b and COLLECT.format(command=run.host_b),
        options=(*run.options, f"--output={output}")), run.name, tree)


def read_counts(folder: Path, lines: Lines) -> None:
    """Add what a host ran. Its folder mirrors the paths of the objects."""
    counts = sorted(folder.rglob("*.gcda"))
    if not counts:
        return
    for path in counts:
        notes = path.with_suffix(".gcno")
        notes.unlink(missing_ok=True)
        notes.symlink_to("/" / notes.relative_to(folder))

    for text in util.output(["gcov", "--json-format", "--stdout",
                             *counts]).splitlines():
        report = json.loads(text)
        top = report["current_working_directory"]
        for file in report["files"]:
            name = os.path.relpath(os.path.join(top, file["file"]), top)
            ran = lines.setdefault(name, {})
            for line in file["lines"]:
                number = line["line_number"]
                ran[number] = ran.get(number, False) or line["count"] > 0


def _ranges(ran: Mapping[int, bool]) -> str:
    groups = [list(group) for hit, group in
              itertools.groupby(sorted(ran), ran.__getitem__) if not hit]
    return " ".join(f"{group[0]}-{group[-1]}" if len(group) > 1
                    else str(group[0]) for group in groups)


def _row(name: str, hits: Iterable[bool]) -> str:
    ran = list(hits)
    return (f"{name:<28}{sum(ran):>6}{len(ran):>6}"
            f"{100 * sum(ran) / len(ran):>7.1f}%")


def report(lines: Lines, wanted: Mapping[str, set[int]]) -> bool:
    """Print a table of the wanted lines. Tell whether enough have run."""
    total: list[bool] = []
    print(f"\n{'New lines of code':<28}{'Run':>6}{'Of':>6}{'':8}  Not run")
    for path, numbers in sorted(wanted.items()):
        ran = {number: hit for number, hit in lines.get(path, {}).items()
               if number in numbers}
        if ran:
            total += ran.values()
            print(f"{_row(path.removeprefix(MODULES), ran.values())}  "
                  f"{_ranges(ran)}".rstrip())
    if not total:
        raise Error("the guests gave no counts")
    print(f"{_row('Total', total)}  (target: {TARGET_PERCENT}%)")
    return 100 * sum(total) >= TARGET_PERCENT * len(total)


def run(tree: Path | None) -> int:
    """Measure and report. Fails if a test does, or the target is missed."""
    files = kernel.module_sources(tree)
    tally = Tally()
    lines: Lines = {}
    with util.work_dir(f"coverage-{util.digest(str(util.ROOT))}") as folder:
        _write_tree(folder / "linux", files)
        shutil.rmtree(folder / "counts", ignore_errors=True)
        for boot in RUNS:
            output = folder / "counts" / boot.name
            tally.add(_measure(boot, folder / "linux", output))
            for host in output.iterdir():
                read_counts(host, lines)

    enough = report(lines, _series_lines(files))
    for name in tally.failed:
        print(f"FAILED: {name}")
    print(tally)
    return int(bool(tally.failed) or not enough)
