# SPDX-License-Identifier: GPL-2.0-only
"""Count the results in TAP output, treating anything unfinished as failed.

Subtests are counted in place of their parent. KUnit nests them by
indentation, and run_kselftest.sh behind "# ".
"""

import dataclasses
import re
from collections.abc import Sequence

RESULT = re.compile(r"(not )?ok (\d+)\b(?: -)? *([^#]*)(?:# *(.*))?")
PLAN = re.compile(r"1\.\.(\d+) *(?:# *(.*))?")
VERSION = re.compile(r"K?TAP version \d+")
SKIP = re.compile(r"skip|xfail|todo", re.I)
# So many of the comments before a failure are taken as its reason.
REASON_LINES = 4


@dataclasses.dataclass
class Tally:
    """The names of the tests that passed, failed and were skipped."""

    passed: list[str] = dataclasses.field(default_factory=list)
    failed: list[str] = dataclasses.field(default_factory=list)
    skipped: list[str] = dataclasses.field(default_factory=list)
    # Lines that explain the failures.
    reasons: list[str] = dataclasses.field(default_factory=list)

    def add(self, other: "Tally") -> None:
        """Take in another tally's results."""
        self.passed += other.passed
        self.failed += other.failed
        self.skipped += other.skipped
        self.reasons += other.reasons

    def __str__(self) -> str:
        return (f"{len(self.passed)} passed, {len(self.failed)} failed, "
                f"{len(self.skipped)} skipped")


def _nested(name: str, lines: Sequence[str]) -> Tally | None:
    for prefix in ("    ", "# "):
        inner = [line.removeprefix(prefix) for line in lines
                 if line.startswith(prefix)]
        if any(pattern.fullmatch(line) for line in inner
               for pattern in (RESULT, PLAN, VERSION)):
            # KUnit cannot always know how many parameters a case has.
            return _document(name, inner, need_plan=prefix == "# "
                             or any(PLAN.fullmatch(line) for line in inner))
    return None


def _result(name: str, failed: bool, note: str, lines: Sequence[str]) -> Tally:
    tally = _nested(name, lines)
    if failed:
        tally = tally or Tally()
        if not tally.failed:
            tally.failed = [f"{name} {note}".strip()]
            tally.reasons = [f"{name}: {line.lstrip('#| ')}" for line in lines
                             if line.startswith("#")][-REASON_LINES:]
    elif SKIP.match(note):
        tally = tally or Tally()
        tally.skipped = tally.skipped or [f"{name} ({note})"]
    return tally or Tally(passed=[name])


def _document(name: str, lines: Sequence[str], need_plan: bool) -> Tally:
    tally = Tally()
    plans, numbers = [], []
    start = 0
    for index, line in enumerate(lines):
        if result := RESULT.fullmatch(line):
            numbers.append(int(result[2]))
            tally.add(_result(f"{name}: {result[3].strip() or result[2]}",
                              bool(result[1]), result[4] or "",
                              lines[start:index]))
            start = index + 1
        elif plan := PLAN.fullmatch(line):
            plans.append(int(plan[1]))
            if not plans[-1] and SKIP.match(plan[2] or ""):
                tally.skipped.append(f"{name} ({plan[2]})")
        elif line.startswith("Bail out!"):
            tally.failed.append(f"{name}: {line}")
    if unfinished := _nested(name, lines[start:]):
        tally.add(unfinished)
        tally.failed.append(f"{name}: subtests ended without a verdict")
    if need_plan and len(plans) != 1:
        tally.failed.append(f"{name}: {len(plans)} plans, not one")
    elif plans and numbers != list(range(1, plans[0] + 1)):
        tally.failed.append(f"{name}: {plans[0]} tests planned, but "
                            f"{len(numbers)} verdicts, or not in order")
    elif not numbers and not tally.skipped:
        tally.failed.append(f"{name}: no test ran")
    return tally


def count(name: str, lines: Sequence[str]) -> Tally:
    """Count one or more documents, each begun by its version line."""
    lines = [line.rstrip() for line in lines]
    starts = [index for index, line in enumerate(lines)
              if VERSION.fullmatch(line)]
    bounds = [0, *starts[1:], len(lines)]
    tally = Tally()
    for start, end in zip(bounds, bounds[1:]):
        tally.add(_document(name, lines[start:end], need_plan=True))
    return tally
