# SPDX-License-Identifier: GPL-2.0-only
"""Counting results, and the makefile's handling of arguments."""

import json
import shutil
import subprocess
import sys
import unittest

from sandbox import SCRIPTS, Checkout, Sandbox, write
from tbs import kernel, lint, tap, vmlinux
from tbs.util import Error

KUNIT = """\
KTAP version 1
1..1
    KTAP version 1
    # Subtest: suite
    1..3
    ok 1 plain
        KTAP version 1
        # Subtest: parameters
        ok 1 first
        ok 2 second # SKIP too large
    ok 2 parameters
    # last: EXPECTATION FAILED
    not ok 3 last
# suite: pass:2 fail:1 skip:0 total:3
not ok 1 suite
"""
KSELFTEST = """\
TAP version 13
1..2
# selftests: a
# TAP version 13
# 1..2
# # ok so far
# ok 1 one
# ok 2 two
ok 1 selftests: a
# 1..0 # SKIP no peer
ok 2 selftests: b # SKIP
"""


class Tap(unittest.TestCase):
    def test_counts(self):
        for text, counts in (
                ("1..2\nok 1 a\nnoise\nok 2 - b\r", (2, 0, 0)),
                ("ok 1 a\nnot ok 2 b\nok 3 # SKIP why\n1..3", (1, 1, 1)),
                ("1..1\nok 1 a # XFAIL known", (0, 0, 1)),
                ("1..0 # SKIP no peer", (0, 0, 1)),
                (KUNIT, (2, 1, 1)),
                (KUNIT + KSELFTEST, (4, 1, 2))):
            tally = tap.count("run", text.split("\n"))
            self.assertEqual((len(tally.passed), len(tally.failed),
                              len(tally.skipped)), counts, text)

    def test_reasons_are_those_of_failures_alone(self):
        tally = tap.count("run", (KUNIT + KSELFTEST).split("\n"))
        self.assertEqual(tally.reasons,
                         ["run: suite: last: last: EXPECTATION FAILED"])

    def test_anything_unfinished_fails(self):
        for text in ("", "1..0", "ok 1 a", "1..2\nok 1 a",
                     "1..1\nok 1 a\nok 2 b", "1..2\nok 1 a\nok 1 a",
                     "1..1\nok 1 a\nBail out! why", "1..1\nnot ok 1 # SKIP",
                     "1..1\nok 1 a\n# 1..1\n# ok 1 b",
                     KSELFTEST + "TAP version 13",
                     KSELFTEST.replace("# ok 2 two\n", ""),
                     KSELFTEST.replace("# 1..2\n", ""),
                     KSELFTEST.replace("# ok 2", "# not ok 2"),
                     KSELFTEST.replace("\nok 1", "\nnot ok 1")):
            self.assertTrue(tap.count("run", text.split("\n")).failed, text)


class Runner(Checkout):
    def totals(self, *args, status):
        return self.command("test", *args, status=status).splitlines()[-1]

    def test_unit_outcomes(self):
        write(self.root, {"scripts/tests/test_broken.py": "import absent\n",
                          "scripts/tests/test_mixed.py": """
import unittest
class A(unittest.TestCase):
    def test_pass(self): pass
    def test_skip(self): self.skipTest("why")
    def test_fail(self): self.fail("\\nok 1 quoted\\n1..1")
    def test_subtest(self):
        with self.subTest(1): self.fail()
class B(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError
    def test_never(self): pass
"""})
        self.assertEqual(self.totals("unit", status=1),
                         "1 passed, 4 failed, 1 skipped")

    def test_only_host_a_counts_and_the_status_matters(self):
        for status in (0, 1):
            write(self.root, {"scripts/pair": (
                "print('[A] 1..1\\n[B] not ok 1 b\\n[A] ok 1 a')\n"
                f"raise SystemExit({status})\n")})
            self.assertEqual(self.totals("kunit", status=status),
                             f"1 passed, {status} failed, 0 skipped")

    def test_the_summary_says_why_hosts_failed(self):
        for status in (0, 1):
            write(self.root, {"scripts/pair": f"""
import pathlib, sys
logs = pathlib.Path(sys.argv[1].removeprefix("--logs="))
logs.mkdir()
(logs / "problems.txt").write_text("B: a leak\\n" * {status})
print("[A] 1..1\\n[A] ok 1 a")
sys.exit({status})
"""})
            output = self.command("test", "kunit", status=status)
            summary = output.rpartition("\n\n")[2]
            kept = list((self.dir / "cache/logs").glob("kunit*"))
            self.assertEqual(len(kept), status)
        self.assertIn(f"{kept[0]}\nB: a leak\nFAILED: kunit", summary)

    def test_skips_alone_are_no_success(self):
        self.assertEqual(self.totals("lint/trailers", status=1),
                         "0 passed, 0 failed, 1 skipped")

    def test_unknown_name(self):
        self.assertIn("no test matches", self.totals("lint", "typo", status=1))

    def test_make_passes_text(self):
        shutil.copy(SCRIPTS.parent / "Makefile", self.root)
        for name in ("demo", "test"):
            write(self.root, {f"scripts/{name}": f"#!{sys.executable}\nimport "
                              "json, sys; print(json.dumps(sys.argv[1:]))"})
            (self.root / "scripts" / name).chmod(0o755)
        text = "-a b'\"$(error no)`false`$HOME;*,#\nc"
        for args, expected in (
                (["demo"], []), (["demo", f"FILE={text}"], ["--", text]),
                (["test", f"TREE={text}", "TESTS=lint *"],
                 [f"--tree={text}", "lint", "*"])):
            self.assertEqual(json.loads(subprocess.check_output(
                ["make", "-s", *args], cwd=self.root)), expected)


class Guards(Sandbox):
    def test_trailers(self):
        good = b"Subject: [PATCH] a\n\nWhy.\n\nAssisted-by: LLM\n---\n"
        self.assertEqual(lint.trailer_faults(good), [])
        for old, new in ((b"LLM", b"LLM\nSigned-off-by: A <a@example.org>"),
                         (b"Assisted-by: LLM", b"More."), (b"Why.\n\n", b""),
                         (b"] a", b"] fixup! a")):
            self.assertEqual(len(lint.trailer_faults(good.replace(old, new))),
                             1, new)

    def test_change_to_vmlinux_is_refused(self):
        kernel.check_modular(["drivers/thunderbolt/tests/a.c", "MAINTAINERS",
                              "include/uapi/linux/thunderbolt_trunk.h"])
        with self.assertRaisesRegex(Error, "include/linux/dma-buf.h"):
            kernel.check_modular(["include/linux/dma-buf.h"])

    def test_dropped_option_is_refused(self):
        write(self.dir, {"config": "CONFIG_A=y\n# CONFIG_B is not set\n"})
        vmlinux.check_options({"CONFIG_A": "y", "CONFIG_B": "n"},
                              self.dir / "config")
        with self.assertRaisesRegex(Error, "CONFIG_B=m"):
            vmlinux.check_options({"CONFIG_B": "m"}, self.dir / "config")
