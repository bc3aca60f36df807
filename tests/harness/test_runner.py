# SPDX-License-Identifier: GPL-2.0-only
"""Counting results, and the makefile's handling of arguments."""

import json
import os
import shutil
import subprocess
import sys
import unittest
from unittest import mock

import pytest

from sandbox import SCRIPTS, Checkout, Sandbox, write
from tbs import tap
from tbs.build import kernel, programs, vmlinux
from tbs.check import cases, layers, lint, runner
from tbs.series import File
from tbs.util import Error
from tbs.vm import runs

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
    def setUp(self):
        super().setUp()
        for name in "conftest.py", "pytest.ini":
            File.read(SCRIPTS.parent / "tests" / name).write(
                self.root / "tests" / name)

    def totals(self, *args, status):
        return self.command("test", *args, status=status).splitlines()[-1]

    def test_every_outcome_is_counted(self):
        write(self.root, {"tests/product/test_mixed.py": """
import unittest
class A(unittest.TestCase):
    def test_pass(self): pass
    def test_skip(self): self.skipTest("why")
    def test_fail(self): self.fail("the reason")
    def test_subtest(self):
        with self.subTest(1): self.fail()
class B(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError
    def test_never(self): pass
""", "tests/harness/test_other.py": """
import os, pytest
@pytest.fixture
def untidy(): yield; raise OSError
def test_teardown(untidy): pass
def test_pass(): pass
"""})
        summary = self.command("test", "unit", status=1).splitlines()[-60:]
        self.assertEqual(summary[-1], "2 passed, 4 failed, 1 skipped")
        for pattern in (r"\d s  unit/mixed", "harness: 1 passed, 1 failed",
                        "unit/mixed: A::test_fail: .*the reason",
                        "FAILED: unit/mixed: A::test_fail"):
            self.assertRegex("\n".join(summary), pattern)

    def test_a_hang_fails_and_the_rest_still_runs(self):
        # An alarm that comes outside the function would end pytest itself.
        write(self.root, {"tests/product/test_a.py": """
import pytest, signal
@pytest.mark.timeout(1, func_only=True)
def test_hang(): signal.pause()
def test_pass(): pass
"""})
        summary = self.command("test", status=1).splitlines()
        self.assertEqual(summary[-2:], ["FAILED: unit/a: test_hang",
                                        "1 passed, 1 failed, 0 skipped"])

    def test_a_file_that_cannot_be_read_fails(self):
        write(self.root, {"tests/product/test_broken.py": "import absent\n"})
        self.assertEqual(self.totals(status=1),
                         "0 passed, 1 failed, 0 skipped")

    def test_a_runner_that_dies_fails(self):
        write(self.root, {"tests/product/test_a.py":
                          "import os\ndef test_a(): os._exit(0)\n"})
        self.assertEqual(self.totals(status=1),
                         "0 passed, 1 failed, 0 skipped")

    def test_a_file_cannot_skip_itself(self):
        write(self.root, {
            "tests/product/test_a.py": "def test_a(): pass\n",
            "tests/product/test_b.py":
                "import pytest\npytest.importorskip('absent')\n"})
        self.assertEqual(self.totals(status=1),
                         "0 passed, 1 failed, 0 skipped")

    def test_a_signal_ends_the_builds_and_the_tests(self):
        os.mkfifo(fifo := self.dir / "fifo")
        hang = f"['sh', '-c', 'exec sleep infinity >\"$0\"', {str(fifo)!r}]"
        with (self.root / "scripts/tbs/build/qemu.py").open("a") as file:
            file.write(f"def build(): util.step('Hanging', {hang})\n")
        write(self.root, {"tests/product/test_a.py": f"""
import pytest, time
@pytest.mark.job("build")
@pytest.mark.needs("qemu")
def test_build(): pass
@pytest.mark.job("run")
def test_run():
    with open({str(fifo)!r}, "w"):
        while True: time.sleep(1)
"""})
        for job in "build", "run":
            argv = [sys.executable, self.root / "scripts/test", job]
            with subprocess.Popen(argv) as run, fifo.open() as held:
                run.terminate()
                self.assertEqual(held.read(), "")
            self.assertNotEqual(run.returncode, 0)

    def test_builders_that_are_done_need_no_signal(self):
        with mock.patch("os.kill", wraps=os.kill) as kill:
            runner._build(set(), None)
        kill.assert_not_called()

    def test_skips_alone_are_no_success(self):
        write(self.root, {"tests/product/test_a.py":
                          "import pytest\ndef test_a(): pytest.skip()\n"})
        self.assertEqual(self.totals(status=1),
                         "0 passed, 0 failed, 1 skipped")

    def test_a_boot_counts_as_host_a_s_cases_and_its_status_matters(self):
        write(self.root, {"tests/guests/test_boot.py": """
import pytest
from tbs.vm import runs
@pytest.mark.job("kunit")
def test_boot(verdict, monkeypatch):
    monkeypatch.setattr(runs, "PACKAGES", ())
    verdict(runs.count(runs.Run("", "true"), "kunit", None))
"""})
        for status in (0, 1):
            write(self.root, {"scripts/pair": f"""
import pathlib, sys
logs = pathlib.Path(sys.argv[1].removeprefix("--logs="))
logs.mkdir()
(logs / "problems.txt").write_text("B: a leak\\n" * {status})
print("[A] 1..2\\n[B] not ok 1 b\\n[A] ok 1 a\\n[A] ok 2 b")
sys.exit({status})
"""})
            output = self.command("test", "kunit", status=status)
            self.assertEqual(output.splitlines()[-1],
                             f"2 passed, {status} failed, 0 skipped")
            kept = list((self.dir / "cache/logs").glob("kunit*"))
            self.assertEqual(len(kept), status)
        self.assertIn(f"{kept[0]}\nB: a leak\nFAILED: kunit",
                      output.rpartition("\n\n")[2])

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
                 [f"--tree={text}", "lint", "*"]),
                (["test-all", "TESTS=*"], ["--all", "*"])):
            self.assertEqual(json.loads(subprocess.check_output(
                ["make", "-s", *args], cwd=self.root)), expected)


class Names(unittest.TestCase):
    TESTS = [runner.Test(node, job, node.isupper(), []) for node, job in (
        ("a", "lint/x"), ("b", "unit/y"), ("C", "unit/y"), ("D", "unit/z"),
        ("E", "other/w"))]

    def test_slow_tests_run_when_asked_for(self):
        for patterns, everything, nodes in (
                ([], False, "ab"), ([], True, "abCDE"), (["unit"], False, "b"),
                (["unit/"], True, "bCD"), (["unit/y"], False, "bC"),
                (["*z", "lint"], False, "aD"), (["other"], False, "E")):
            chosen = runner.select(self.TESTS, patterns, everything)
            self.assertEqual("".join(test.node for test in chosen), nodes)

    def test_unknown_name(self):
        with self.assertRaisesRegex(Error, 'no test matches "typo"'):
            runner.select(self.TESTS, ["lint", "typo"])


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
        write(self.linux, {"include/linux/dma-buf.h": ""})
        for path in "include/linux/dma-buf.h", "drivers/net/other/a.c":
            with self.assertRaisesRegex(Error, path):
                kernel.check_modular([path])

    def test_imports_lead_down(self):
        write(self.dir / "tbs", {
            "vm/good.py": "from tbs import util\nfrom . import bad\n"
                          "from tbs.build.kernel import key\nimport os\n",
            "vm/bad.py": "from tbs import dist\nimport tbs.check.lint\n",
            "series/bad.py": "def f():\n    from ..build import kernel\n",
            "stray.py": ""})
        self.assertEqual(layers.faults(self.dir / "tbs"), [
            "tbs/series/bad.py: series must not import build",
            "tbs/stray.py: stray has no row in LAYERS",
            "tbs/vm/bad.py: vm must not import dist",
            "tbs/vm/bad.py: vm must not import check"])

    def test_dropped_option_is_refused(self):
        write(self.dir, {"config": "CONFIG_A=y\n# CONFIG_B is not set\n"})
        vmlinux.check_options({"CONFIG_A": "y", "CONFIG_B": "n"},
                              self.dir / "config")
        with self.assertRaisesRegex(Error, "CONFIG_B=m"):
            vmlinux.check_options({"CONFIG_B": "m"}, self.dir / "config")


@pytest.mark.needs("programs")
def test_a_case_that_no_run_picks_is_found():
    left = cases.not_run(programs.selftests() / "install", [runs.selftests(
        "", ["dmabuf_transfer -vgem", runs.BY_RUNNER + "trunk_abi_32"])])
    assert [case for case in left if case.startswith(
        ("dmabuf_transfer ", "trunk_abi"))] == ["dmabuf_transfer vgem"]
    assert "trunk_io splice" in left
