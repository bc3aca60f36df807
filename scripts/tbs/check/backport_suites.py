# SPDX-License-Identifier: GPL-2.0-only
"""The guest runs on Linux 7.1. CI has time for only a sample."""

import dataclasses
import re

from tbs.vm import suites
from tbs.vm.runs import GEN4, Run, selftests

BOTH_WAYS = ["trunk_transfer -*_8_rails -1gib_*", "trunk_connection",
             "trunk_io", "trunk_close", "trunk_programs", "trunk_rails net_*",
             "dmabuf_transfer -*vgem"]
LEFT_OUT = (
    # These repeat other runs' cases on another kernel of 7.3.
    "trunks-debug", "plain-normal", "discovery-debug", "shared", "soak-debug",
    "verbs", "faults-debug",
    # These need what only the debug kernel has.
    "dmabuf-debug", "lies")


def _moved(run: Run) -> Run:
    """Put 7.1 in place of the patched kernels; a stock peer stays 7.3."""
    return dataclasses.replace(
        run, kernels=re.sub("patched|debug", "7.1", run.kernels))


# The runs of 7.3 on 7.1, and each against the other.
RUNS = (
    _moved(suites.KUNIT),
    *(_moved(run) for run in suites.IN_CI + suites.SLOW
      if "7.1" not in run.kernels and run.name not in LEFT_OUT),
    selftests("rest", ["trunk_wait time_namespace", "dmabuf_exporter",
                       "dmabuf_fail_nth -vgem"],
              GEN4, "--iommu=on,off", kernels="7.1"),
    selftests("7.1-leads", BOTH_WAYS, GEN4, kernels="7.1,patched"),
    selftests("7.1-follows", BOTH_WAYS, GEN4, kernels="patched,7.1"))
