# SPDX-License-Identifier: GPL-2.0-only
"""The guest runs on Linux 7.1. CI has time for only a sample."""

import dataclasses
import re

from . import runner, suites
from .suites import GEN4, Run

BOTH_WAYS = ["trunk_transfer -*_8_rails -1gib_*", "trunk_connection",
             "trunk_io", "trunk_close", "trunk_programs", "trunk_rails net_*",
             "dmabuf_transfer -*vgem"]


def _moved(run: Run) -> Run:
    """Put 7.1 in place of the patched kernels; a stock peer stays 7.3."""
    return dataclasses.replace(
        run, kernels=re.sub("patched|debug", "7.1", run.kernels))


def _runs() -> list[Run]:
    """Return the runs of 7.3 on 7.1, and each against the other."""
    # The first repeats other runs' cases for KASAN; the second needs vgem.
    return [
        *(_moved(run) for run in suites.RUNS if "7.1" not in run.kernels
          and run.name not in ("trunks-debug", "dmabuf-debug")),
        suites.selftests("rest", [
            "trunk_args", "trunk_wait time_namespace", "dmabuf_exporter",
            "dmabuf_fail_nth -vgem", "trunk_teardown kill rmdir",
            "trunk_soak"],
            GEN4, "--iommu=on,off", kernels="7.1"),
        suites.selftests("7.1-leads", BOTH_WAYS, GEN4, kernels="7.1,patched"),
        suites.selftests("7.1-follows", BOTH_WAYS, GEN4,
                         kernels="patched,7.1")]


def jobs() -> dict[str, runner.Job]:
    """Return KUnit and those runs by name."""
    return {run.name: runner.guest_job(run)
            for run in (_moved(runner.KUNIT), *_runs())}
