# SPDX-License-Identifier: GPL-2.0-only
"""scripts/pair: what the guests get, and when a run fails."""

import contextlib
import io
import os
import pty
import re
import select
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

from boots import PAIR, PRODUCT, Boot, needs_stock, pair, script
from tbs import util
from tbs.vm import pair_options
from tbs.vm.pair_log import KernelLog

AWKWARD = "a b,'c' \"$d\" é"


class Options(unittest.TestCase):
    def test_bad_arguments_are_named(self):
        for args, words in (
                ([], "one, two or three commands"),
                (["--iommu=on,off,on", "a", "b"], "3 values for 2 hosts"),
                (["--speed=20,40", "--cables=1", "a", "b"], "for 1 cable"),
                (["--unplugged=2", "a", "b"], "no cable 2"),
                (["--crossed", "a"], "exactly two hosts"),
                (["--kernels=new", "a"], "'new' is not one of"),
                (["--memory=1", "a"], "at least 128M"),
                (["--expect-log=(", "a"], "unterminated"),
                (["--packages=-o", "a"], "no name of a package"),
                (["--env=x", "a"], "NAME=VALUE")):
            with self.subTest(args), self.assertRaises(SystemExit), \
                    contextlib.redirect_stderr(io.StringIO()) as text:
                pair_options.parse(args)
            self.assertIn(words, text.getvalue())


class Log(unittest.TestCase):
    SPLAT = ["<4>[ 1.0] ------------[ cut here ]------------",
             "<4>[ 1.0] WARNING: ring 1 already stopped",
             "<4>[ 1.0]  tb_ring_stop+0x1/0x2",
             "<4>[ 1.0] ---[ end trace 0000000000000000 ]---"]

    def problems(self, lines, *expected):
        log = KernelLog(map(re.compile, expected))
        for line in lines:
            log.add(line)
        return len(log.problems())

    def test_plain_warnings_count_once_booted(self):
        lines = ["<4>[ 0.1] odd firmware", "<14>[ 0.5] pair: booted",
                 "<5>[ 1.0] a notice", "<3>[ 1.0] an error"]
        self.assertEqual(self.problems(lines), 1)
        self.assertEqual(self.problems(lines, "an err"), 0)

    def test_a_request_may_go_unanswered_only_during_a_suspend(self):
        unanswered = "<4>[ 1.0] failed to send XDomain response for 0x3"
        lines = ["<14>[ 0.5] pair: booted", "<6>[ 1.0] PM: suspend entry (x)",
                 unanswered, "<6>[ 1.0] PM: suspend exit"]
        self.assertEqual(self.problems(lines), 0)
        self.assertEqual(self.problems([*lines, unanswered]), 1)
        self.assertEqual(self.problems([*lines[:2], "<4>[ 1.0] other"]), 1)

    def test_a_rate_limited_message_counts_but_not_its_late_tally(self):
        lines = ["<14>[ 0.5] pair: booted", "<14>[ 1.0] pair: expect log odd",
                 *["<4>[ 2.0] odd frame"] * 10,
                 "<14>[ 3.0] pair: expect nothing",
                 "<4>[ 60.0] receive: 2 callbacks suppressed"]
        self.assertEqual(self.problems(lines), 0)
        self.assertEqual(self.problems([*lines, "<4>[ 60.0] odd frame"]), 1)

    def test_a_backtrace_counts_at_any_time_and_is_excused_whole(self):
        self.assertEqual(self.problems(self.SPLAT), 4)
        self.assertEqual(self.problems(self.SPLAT[:2]), 2)
        self.assertEqual(self.problems(self.SPLAT, "already stopped"), 0)


class Emulator(Boot):
    @classmethod
    def setUpClass(cls):
        cls.boot("--modules=", "--cpus=2", "--iommu=pt", shlex.join([
            "/usr/bin/python3", str(Path(__file__).with_name("remap.py"))]))

    def test_one_cpu_changes_the_memory_map_under_another(self):
        self.check_passed()
        self.check("A.rings", 3)


class Triangle(Boot):
    @classmethod
    def setUpClass(cls):
        util.need_packages(["openssh-client"])
        cls.missing = util.missing_packages(["openssh-server"])
        cls.folder = Path(cls.enterClassContext(
            tempfile.TemporaryDirectory(suffix=AWKWARD, dir="/tmp")))
        (cls.folder / "input").write_text("from the machine")
        cls.boot("--speed=80", "--unplugged=2", "--cpus=1,2,1",
                 "--iommu=on,pt,off", "--profile=strix,strix-h2h,strix",
                 "--output=out", f"--env=TEXT={AWKWARD}",
                 "--packages=openssh-server",
                 *[script("triangle.sh")] * 3, cwd=cls.folder)

    def test_run_is_clean(self):
        self.check_passed()

    def test_commands_start_with_their_peers_found(self):
        self.check("A.boot1", "BC")
        self.check("B.boot1", "A")
        self.check("C.boot1", "A")

    def test_reboot_runs_the_command_again(self):
        self.check("C.boot2", "A")

    def test_suspend_keeps_the_peer_and_the_files(self):
        self.check("B.suspends", 1)
        self.check("B.resumed", "A")

    def test_environment(self):
        self.check("B.names", "B 10.77.0.2 A C 10.77.0.1 10.77.0.3")
        self.check("B.text", AWKWARD)
        self.check("B.cpus", 2)

    def test_only_the_output_directory_changes_on_the_machine(self):
        self.check("A.input", "from the machine")
        self.check("A.usr", "read-only")
        self.assertEqual((self.folder / "input").read_text(),
                         "from the machine")
        for host in "ABC":
            self.assertEqual((self.folder / "out" / host).read_text(),
                             f"{host}\n")

    def test_output_is_labelled_and_whole(self):
        self.assertIn("[C] to stderr\n", self.result.stderr)
        self.check("B.unfinished", "line")

    def test_ssh_with_no_server_installed_on_the_machine(self):
        self.assertRegex(self.seen("A.ssh"), r"^C [12]$")
        self.assertEqual(util.missing_packages(["openssh-server"]),
                         self.missing)

    def test_processor(self):
        self.check("A.level", "x86-64-v3")
        self.check("A.fsrm", 1)

    def test_model_answers_without_the_driver(self):
        self.check("B.unloaded", 0)
        self.check("B.reloaded", "AC")


class Failures(Boot):
    @classmethod
    def setUpClass(cls):
        registers = shlex.quote(str(PRODUCT / "model/registers.py"))
        cls.logs = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.boot("--expect-violation=bad-pdf", "--expect-log=DMAR",
                 f"--logs={cls.logs}", rf"""
            /usr/bin/python3 -IS {registers}
            until usb4-model counters | grep -qx violations=3; do :; done
            echo "counted=$(usb4-model get violations.bad-pdf)"
            echo "refused=$(usb4-model fault crc ring=3 2>&1)"
            pair-expect-log 'excused \d'
            echo '<4>excused 1' >/dev/kmsg
            pair-expect-log
            echo '<4>excused 2, too late' >/dev/kmsg
            exit 3""")

    def test_status_fails_the_run(self):
        self.assertEqual(self.result.returncode, 1)
        self.assertIn("A: the command exited with status 3",
                      self.result.stderr)

    def test_problems_are_saved_with_the_logs(self):
        problems = (self.logs / "problems.txt").read_text()
        for text in "status 3", "excused 2", "dma-fault":
            self.assertIn(text, problems)
        self.assertIn("excused 1", (self.logs / "A.kernel.log").read_text())

    def test_warnings_count_unless_expected(self):
        self.assertIn("excused 2", self.result.stderr)
        self.assertNotIn("excused 1", self.result.stderr)

    def test_violations_count_unless_expected(self):
        self.assertIn("dma-fault: controller 0: tx ring 2", self.result.stderr)
        self.assertIn("bad-access: controller 0: rx ring 2: index 8 of 8",
                      self.result.stderr)
        self.check("A.counted", 1)
        self.assertNotIn("bad-pdf", self.result.stderr)

    def test_bad_fault_is_refused(self):
        self.check("A.refused", "usb4-model: ring must be a number from 1 "
                   "to 2, not '3'")


@needs_stock
class BusyMachine(unittest.TestCase):
    def test_the_log_is_whole_though_nobody_read_it_for_a_while(self):
        out = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name in "go", "done":
            (out / name).touch()
        lines = [f"excused {n} {'x' * 100}" for n in range(20)]
        with subprocess.Popen(
                [*PAIR, "--modules=", f"--output={out}", f"--logs={out}",
                 "--expect-log=^excused [0-9]+ x{100}$", f"""
                echo ready
                until grep -q . "$PAIR_OUTPUT/go"; do :; done
                for line in {shlex.join(lines)}; do
                    echo "<4>$line" >/dev/kmsg
                done
                echo >"$PAIR_OUTPUT/done"
                """], stdout=subprocess.PIPE) as run:
            next(line for line in run.stdout if b"ready" in line)
            run.send_signal(signal.SIGSTOP)
            try:
                (out / "go").write_text("go")
                limit = time.monotonic() + 120
                while not (out / "done").stat().st_size:
                    self.assertLess(time.monotonic(), limit)
                    time.sleep(0.05)
            finally:
                run.send_signal(signal.SIGCONT)
        self.assertEqual(re.findall("excused.*",
                                    (out / "A.kernel.log").read_text()), lines)
        self.assertEqual(run.returncode, 0)


@needs_stock
class Endings(unittest.TestCase):
    def failed(self, *args):
        """Return what a failing run says, and the logs that it keeps."""
        result = pair(*args)
        self.assertEqual(result.returncode, 1, result.stderr)
        logs = Path(re.search("the logs are in (.*)", result.stderr)[1])
        self.addCleanup(shutil.rmtree, logs)
        return result.stderr, logs

    def test_time_limit(self):
        # A kernel that has only just begun does not answer the NMI, and the
        # run would wait a minute for it.
        text, _ = self.failed("--timeout=5", "--modules=", "sleep infinity")
        self.assertIn("time limit of 5 s", text)
        self.assertRegex(text, r"A: stopped while .*:\n +CPU 0 is ")

    def test_one_host_fails_and_the_other_shows_where_it_is(self):
        text, logs = self.failed(
            "--modules=", "--cables=0", "--cpus=1,2",
            "pair-barrier; echo b >/proc/sysrq-trigger", """
            echo said
            sleep infinity &
            until grep -q 'sleep) S' /proc/$!/stat; do :; done
            pair-barrier; pair-barrier never""")
        self.assertIn("A: the host was reset unexpectedly", text)
        stuck = text.partition("B: stopped while running its command")[2]
        self.assertRegex(stuck, r"CPU 1 is (halted in \w+|running|in user)")
        self.assertRegex(stuck, r"sleep \(pid \d+, state S\): \w*sys_pause")
        self.assertNotIn("kworker/R", stuck)
        self.assertNotIn("not clean", text)
        self.assertIn("task:kthreadd", (logs / "B.kernel.log").read_text())
        self.assertRegex((logs / "B.output.log").read_text(), "^said\n")

    def test_no_process_outlives_a_signal(self):
        logs = self.enterContext(util.scratch())
        for number in signal.SIGINT, signal.SIGKILL:
            with self.subTest(number), subprocess.Popen(
                    # A shell starts its background jobs with SIGINT ignored.
                    ["env", "--default-signal", *PAIR, "--show-log",
                     f"--logs={logs}", "sleep infinity"],
                    stderr=subprocess.PIPE) as run:
                next(line for line in run.stderr if b"[A log]" in line)
                child, = Path(f"/proc/{run.pid}/task/{run.pid}/children") \
                    .read_text().split()
                qemu = os.pidfd_open(int(child))
                self.addCleanup(os.close, qemu)
                run.send_signal(number)
                run.communicate()
                self.assertTrue(select.select([qemu], [], [], 60)[0])
        self.assertIn("cut short", (logs / "problems.txt").read_text())

    def test_shells(self):
        terminal, theirs = pty.openpty()
        self.addCleanup(os.close, terminal)
        argv = [*PAIR, "--shell", "--modules=", "--timeout=200"]
        with subprocess.Popen(argv, stdin=theirs, stdout=theirs,
                              stderr=theirs) as run:
            os.close(theirs)
            for awaited, keys in ((b"# ", b"echo $((6 * 7))$PAIR_HOST\r"),
                                  (b"42A", b"\x1decho $((6 * 7))$PAIR_HOST\r"),
                                  (b"42B", b"exit\r"),
                                  (b"[host A", b"exit\r")):
                seen = b""
                while awaited not in seen:
                    seen += os.read(terminal, 4096)
                os.write(terminal, keys)
        self.assertEqual(run.returncode, 0)
