# SPDX-License-Identifier: GPL-2.0-only
"""The report's probes against the model's faults, and its refusals."""

import re
import subprocess

import pytest

import jobs
import reports
from tbs import util

pytestmark = pytest.mark.slow

HOST_A = """
trunks=/sys/kernel/config/thunderbolt/trunk
# NAME FAULT STEP...: host B has the fault
faulty() {
    ssh B "usb4-model clear && usb4-model fault $2"
    report "$1" --quick --risky=yes "${@:3}"
}
pair-barrier

ssh B mkdir $trunks/mine
report busy
ssh B rmdir $trunks/mine
report unknown nonsense
echo precious >"$PAIR_OUTPUT/exists"
report exists
report unasked --quick restart

report healthy --quick --risky=yes
faulty slow 'ctl-delay count=0 ms=60' probes
faulty stall 'empty-stall ms=200' probes probe_no_credits
faulty grant lose-grant probe_first_grant
faulty hang 'reuse-hang after=1' restart
faulty dead 'silent' probes bench
"""


class Faults(reports.Reports):
    @classmethod
    def setUpClass(cls):
        cls.boot(HOST_A, "pair-barrier", "--cables=1",
                 "--expect-violation=all")

    def median_ms(self, name, title):
        found = re.search(rf"{title}:\n.*median ([\d.]+) us", self.read(name))
        self.assertTrue(found, self.read(name))
        print(f"# {name}: {title}: {found[1]} us on the model")
        return float(found[1]) / 1000

    def test_refusals(self):
        for name, why in (("busy", "host B: the tests need the rings"),
                          ("unknown", 'no step matches "nonsense"'),
                          ("exists", "exists already"),
                          ("unasked", "Leaving out the risky steps")):
            self.assertEqual(self.read(f"{name}.status"), "1\n")
            self.assertIn(why, self.read(f"{name}.err"))
        self.assertEqual(self.read("exists"), "precious\n")

    def test_healthy(self):
        text = self.read("healthy")
        self.assertEqual(self.read("healthy.status"), "0\n", text)
        self.assertIn("under load:\n  skipped: needs event tracing", text)
        self.assertIn("no write came after any of 3 stops", text)
        self.assertRegex(text, r"one-way .* on .*\n.*one-way .* off ")
        self.assertRegex(text, r"gpu_hip +not run: it is not in the bundle")
        self.assertRegex(text, r"trunk_transfer +1 passed")
        self.assertNotIn("not measured", text)
        for title in "Ring 0 latency", "credits on", "credits off":
            self.median_ms("healthy", title)

    # A busy machine can only add to a delay of the model.
    def test_a_slow_ring_0(self):
        self.assertGreaterEqual(self.median_ms("slow", "Ring 0 latency"), 60)

    def test_a_lost_grant(self):
        self.assertRegex(self.read("grant"),
                         r"given early:\n.*\n  3 of 3 took 50 ms or more")

    def test_stalls_without_credits(self):
        self.median_ms("stall", "credits on")
        self.median_ms("stall", "credits off")
        self.assertRegex(self.read("stall"),
                         r"credits off:\n.*\n  [123] of 3 took 50 ms or more")

    def test_a_ring_that_hangs(self):
        text = self.read("hang")
        self.assertIn("rings:\n  no hang in 3 restarts", text)
        self.assertIn("and paths:\n  no hang in 3 restarts", text)
        self.assertRegex(text, r"paths without a reset:\n(  .*\n)*  FAILED: "
                         "restart 2 of 3 hung a ring, and stopping all rings "
                         "cured it")
        self.assertIn("carries nothing", text)
        self.assertEqual(self.read("hang.status"), "1\n")

    def test_a_dead_link_ends_the_run(self):
        self.assertRegex(self.read("dead"),
                         r"bench +not run: the link no longer works")


@jobs.needs("debug")
@pytest.mark.timeout(1200 + jobs.SPARE_SECONDS)
def test_a_lossy_ring_0():
    """Only this kernel has event tracing. A few rounds show no loss."""
    probe = "hardware_probe ring0_loss"
    done = subprocess.run(
        [util.ROOT / "scripts/selftest", "--kernels=debug", "--cables=1",
         "--timeout=1200", "--env=TB_PROBE_ROUNDS=100", "--",
         probe, "usb4-model fault ctl-lose one-in=2", probe],
        stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    healthy, lossy = map(int, re.findall(r"at least (\d+) of", done.stdout))
    assert healthy == 0 < lossy, done.stdout
