# SPDX-License-Identifier: GPL-2.0-only
"""Decide whether a guest's kernel log is clean."""

import re
from collections.abc import Iterable

WARNING = 4
LINE = re.compile(r"<(\d+)>(?:\[[^\]]*\])* ?(.*)")

HARMLESS = re.compile(
    # The emulated firmware has no tunnelled ports to describe.
    r"device links to tunneled native ports are missing"
    # That is how the patched modules are built.
    r"|loading out-of-tree module taints kernel"
    # Routine, but printed at the highest level.
    r"|reboot: (Restarting system|machine restart)"
    # A rate limit tallies what it dropped only when its message next comes,
    # which may be many cases later. The message is judged for itself.
    r"|^\w+: \d+ callbacks suppressed"
    # TCP says this of upstream's thunderbolt-net.
    r"|thunderbolt\d+: Driver has suspect GRO implementation")
# The core says this of a request that comes as its control channel stops. The
# peer asks again.
WHILE_SUSPENDING = re.compile(r"failed to send XDomain response")
# Bad at any level, and even while the kernel boots.
REPORT = re.compile(r"\b(BUG|WARNING|Oops|UBSAN): |Kernel panic"
                    r"|blocked for more than|detected stalls?\b"
                    r"|new suspected memory leak")
SPLAT_START = re.compile(r"\[ cut here \]")
SPLAT_END = re.compile(r"\[ end trace ")


class KernelLog:
    """Takes console lines, and keeps those that count against the run."""

    def __init__(self, expected: Iterable[re.Pattern[str]]) -> None:
        self.lines: list[str] = []
        self.panicked = False
        self.ended = False
        self._expected = list(expected)
        self._asked: list[re.Pattern[str]] = []
        self._booted = False
        self._suspending = False
        self._splat: list[str] = []
        self._bad: list[str] = []

    def problems(self) -> list[str]:
        """Return the lines that make the log unclean."""
        return self._bad + self._splat

    def _excused(self, text: str) -> bool:
        if self._suspending and WHILE_SUSPENDING.search(text):
            return True
        return any(pattern.search(text)
                   for pattern in (HARMLESS, *self._expected, *self._asked))

    def _obey(self, request: str) -> None:
        if request == "booted":
            self._booted = True
        elif request == "end of log":
            self.ended = True
        elif request == "expect nothing":
            self._asked = []
        elif request.startswith("expect log "):
            # The kernel writes a user's backslash as an escape.
            pattern = request.removeprefix("expect log ").replace(r"\x5c",
                                                                  "\\")
            try:
                self._asked.append(re.compile(pattern))
            except re.error as error:
                self._bad.append(f"bad pattern {pattern!r}: {error}")

    def add(self, line: str) -> str:
        """Judge one line, and return it without its level."""
        found = LINE.search(line)
        level, text = (int(found[1]) % 8, found[2]) if found else (7, line)
        line = re.sub(r"^<\d+>", "", line)
        self.lines.append(line)
        self.panicked |= "Kernel panic - " in text

        if "Linux version " in text:
            self._booted, self._suspending, self._asked = False, False, []
        if text.startswith(("PM: suspend entry", "PM: suspend exit")):
            self._suspending = "entry" in text
        if text.startswith("pair: "):
            self._obey(text.removeprefix("pair: "))
        elif self._splat or SPLAT_START.search(text):
            # One expected line excuses the whole backtrace.
            self._splat.append(line)
            if SPLAT_END.search(text):
                if not any(map(self._excused, self._splat)):
                    self._bad += self._splat
                self._splat = []
        elif (self._booted and level <= WARNING or REPORT.search(text)) \
                and not self._excused(text):
            self._bad.append(line)
        return line
