# SPDX-License-Identifier: GPL-2.0-only
"""Run one module of scripts/tests and report in TAP."""

import sys
import unittest

from . import util

TESTS = util.ROOT / "scripts/tests"


class Result(unittest.TestResult):
    """Prints a line for each outcome, those of class set-up included."""

    printed = 0

    def line(self, verdict: str, test: object, note: str = "") -> None:
        self.printed += 1
        print(f"{verdict} {self.printed} {str(test).replace('#', '')}{note}",
              flush=True)

    def addSuccess(self, test: unittest.TestCase) -> None:
        self.line("ok", test.id())

    def addSkip(self, test: unittest.TestCase, reason: str) -> None:
        self.line("ok", test.id(), f" # SKIP {reason}")

    def stopTest(self, test: unittest.TestCase) -> None:
        super().stopTest(test)
        self.flush()

    def flush(self) -> None:
        """Print the failures that unittest has collected."""
        for test, text in self.errors + self.failures:
            # The bar keeps quoted TAP from being counted.
            print("".join(f"# | {line}\n" for line in text.splitlines()),
                  end="")
            self.line("not ok", test.id())
        for test in self.unexpectedSuccesses:
            self.line("not ok", test.id())
        for test, _ in self.expectedFailures:
            self.line("ok", test.id(), " # XFAIL")
        self.errors, self.failures = [], []
        self.unexpectedSuccesses, self.expectedFailures = [], []


def main() -> None:
    """Run the module that the command line names."""
    sys.path.insert(0, str(TESTS))
    result = Result()
    print("TAP version 13")
    unittest.defaultTestLoader.loadTestsFromName(sys.argv[1]).run(result)
    result.flush()
    print(f"1..{result.printed}")


if __name__ == "__main__":
    util.main(main)
