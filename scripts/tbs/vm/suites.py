# SPDX-License-Identifier: GPL-2.0-only
"""The guest runs of the tests: one boot each, the longest first."""

import dataclasses
import shlex

from tbs import util
from tbs.vm.runs import BY_RUNNER, BY_SSH, GEN4, Run, selftests

# Suites appear in debugfs as their modules load. Those of other subsystems
# are not built, so all that is there is ours or the Thunderbolt driver's.
KUNIT = Run("kunit", """
    set -e
    modprobe thunderbolt_trunk_rdma
    cd /sys/kernel/debug/kunit
    test -d thunderbolt
    for suite in *; do
        echo run >"$suite/run"
        cat "$suite/results"
    done""", host_b="", options=(
    # KUnit goes by the clock, which runs on while a busy machine stalls us.
    "--no-programs", "--expect-log=Test should be marked slow"))
KUNIT_RUNS = (KUNIT,
              dataclasses.replace(KUNIT, name="kunit-7.1", kernels="7.1"))


def tool(name: str, *options: str, kernels: str = "patched") -> Run:
    """Run a script of tests/product/tool on both hosts."""
    script = shlex.quote(str(util.ROOT / f"tests/product/tool/{name}.sh"))
    return Run(f"tool-{name}", f"bash {script}", f"bash {script}", options,
               kernels, seconds=1200)


# Plain streams have no handshake, so they do send to absent readers.
PLAIN = ("--cables=1", GEN4, "--expect-violation=empty-ring,stopped-ring,"
         "stuck-teardown,unready-path")
PLAIN_LOG = ("--expect-log=tbstream: |HopID .* is not available"
             "|failed to reach state|lost during suspend"
             "|failed to send XDomain response"
             "|kmemleak: Cannot allocate a scan area")
# Ring 0 is deaf while a controller is reset, and a stock peer says so before
# it tries again.
STOCK_LOG = "--expect-log=failed to send properties changed notification"
SHARED = ("shared_net", "shared_lend")
VERBS = "--packages=ibverbs-utils,perftest,rdmacm-utils"
FAULTS = ("trunk_fault", "trunk_recovery", "trunk_field")


def bounce(name: str, kernels: str) -> Run:
    """Offer DMA-BUFs to hosts whose every transfer would be bounced."""
    return selftests(name, ["dmabuf_errors would_bounce"], GEN4,
                     "--iommu=off,pt", "--append=swiotlb=force",
                     kernels=kernels)


def mixed(name: str, kernels: str) -> Run:
    """Move data between two different kernels."""
    return selftests(name, ["trunk_transfer sizes_4_rails crossing",
                            "trunk_io byte_stream"], GEN4, kernels=kernels)


IN_CI: tuple[Run, ...] = (
    # Only the debug kernel has vgem, the test modules, fault injection and
    # tracing. Errors and teardowns are where KASAN and lockdep find the most.
    selftests("dmabuf-debug", [
        "trunk_loss *_traced",
        "trunk_fault stream_crc pools_lost_frame pools_silent_rail pools_pull "
        "stream_suspend stream_unbind stream_dead_controller",
        "dmabuf_exporter", "dmabuf_fail_nth -heap -vgem -test_exporter",
        "dmabuf_transfer *vgem",
        "dmabuf_errors *vgem", "dmabuf_lifetime *vgem importer_killed",
        "fuzz_ioctl", "trunk_liar lies", "trunk_quirks one_tunnel",
        "shared_liar", "verbs_liar packets"], GEN4, "--iommu=on,off",
        seconds=1200),
    selftests("faults", FAULTS, GEN4, kernels="patched"),
    selftests("soak", ["trunk_soak"], GEN4, kernels="patched", seconds=1800),
    selftests("verbs", [
        "verbs_data -heap -uc_in_* -ud_in_*",
        "verbs_errors -uc_too_long -other_end_failed",
        "verbs_limits sizes memlock", "verbs_fault pulled_cable module_*"],
        GEN4, kernels="patched"),
    tool("verbs", GEN4, VERBS),
    selftests("trunks", [
        *(BY_RUNNER + name for name in (
            "trunk_abi", "trunk_abi_32", "trunk_configfs", "trunk_programs")),
        "framework", "trunk_transfer -*_8_rails -1gib_*",
        "trunk_wait -time_namespace", "trunk_cost -pool_overhead",
        "trunk_args", "trunk_args_32", "trunk_io", "trunk_close",
        "trunk_connection", "trunk_rails", "trunk_plug",
        "trunk_loss -*_traced",
        BY_SSH + "trunk_transfer_32 sizes_4_rails"], GEN4, kernels="patched"),
    selftests("shared", [*SHARED, "shared_fault -hung_ring -peer_reboots"],
              GEN4, kernels="patched"),
    tool("shared", GEN4, "--packages=openssh-server,rsync"),
    selftests("quirks", ["trunk_quirks -one_tunnel -busy_cpu"], GEN4,
              "--iommu=lazy", kernels="patched"),
    # The lanes of these cables have to be bonded.
    selftests("discovery", ["trunk_discovery -all_names -awkward_names"],
              kernels="patched"),
    selftests("plain-normal", [
        "stream_close -close_reports_absent_reader -*_lack_of_memory "
        "-exit_stops_waiting",
        "stream_io -*_waits_for_lock", "stream_config -offers_keep_changing",
        "stream_hotplug -reboot_*"], *PLAIN, PLAIN_LOG, kernels="patched"),
    tool("command", "--speed=80,20", "--unplugged=0,1",
         "--modules=thunderbolt,thunderbolt_net",
         "--packages=acl,attr,strace"),
    tool("system", "--cables=1", GEN4,
         "--packages=initramfs-tools-core,systemd,udev",
         kernels="patched,stock"),
    # A sample; "scripts/backport test" runs the rest.
    selftests("7.1", [
        "trunk_configfs", "trunk_args_32", "trunk_wait",
        "trunk_transfer sizes_4_rails user_pool_unmapped",
        "trunk_cost doorbells",
        "trunk_connection info reset kill_a",
        "trunk_io sizes splice io_uring", "trunk_close end_of_file",
        "trunk_programs dd", "trunk_rails two_trunks uevents",
        "trunk_fault stream_crc stream_suspend",
        "trunk_plug pull_under_pools", "dmabuf_transfer udmabuf_and_heap",
        "dmabuf_errors bad_* memlock", "dmabuf_lifetime importer_killed",
        "dmabuf_exporter split_slots", "dmabuf_fail_nth udmabuf",
        "gpu_udmabuf device_to_device", "shared_net one_* udp_* vlan",
        "shared_lend pools", "verbs_data udmabuf"],
        GEN4, "--iommu=on,pt", kernels="7.1"),
    selftests("plain-stock-peer", [
        "stream_compat -*_unprompted", "stream_close transfers_back_to_back",
        "stream_hotplug reboot_*"], *PLAIN, STOCK_LOG,
        kernels="stock,patched"),
    selftests("dmabuf", [
        "dmabuf_transfer -*vgem", "dmabuf_errors -*vgem -would_bounce",
        "dmabuf_lifetime -*vgem", "gpu_udmabuf", "trunk_cost pool_overhead"],
        GEN4, "--iommu=on,pt", kernels="patched"),
    selftests("triangle", ["trunk_triangle", "shared_triangle"], GEN4, hosts=3,
              kernels="patched"),
    selftests("stock-peer", ["trunk_stock_peer",
                             "trunk_discovery awkward_names"], GEN4, STOCK_LOG,
              kernels="patched,stock"),
    selftests("amd-intel", ["trunk_transfer sizes_4_rails",
                            "trunk_quirks busy_cpu"], GEN4,
              "--profile=strix,intel", "--cpus=2", kernels="patched"),
    bounce("dmabuf-bounce", "patched"),
)

# "make test-all" adds these.
SLOW: tuple[Run, ...] = (
    # This leaves out the cases that only move more data, or wait longer, on
    # paths that others take.
    selftests("trunks-debug", [
        "trunk_configfs", "trunk_transfer -*_[238]_rails -36mb_1_* -1gib_*",
        "trunk_wait -time_namespace", "trunk_args",
        "trunk_io -*36mb -*16384 -epoll_level -io_uring_* -signal_write_n*",
        "trunk_close -slow_* -stalled_* -hasty_*",
        "trunk_rails a_* rail_* two_* out_of_rings beside_* uevents",
        "trunk_plug pull_* probe_order", "trunk_loss -*_traced",
        "trunk_connection"], GEN4, seconds=1800),
    selftests("discovery-debug",
              ["trunk_discovery -all_names -awkward_names"]),
    selftests("shared-debug", [*SHARED, "shared_fault"], GEN4, seconds=1800),
    selftests("soak-debug", ["trunk_soak"], GEN4, seconds=3600),
    selftests("verbs-all", [
        "verbs_data", "verbs_errors", "verbs_fault", "verbs_fail_nth",
        "verbs_liar", "verbs_limits sizes deepest_queues"], GEN4,
        # The DMA-BUF core warns if an allocation of the exporter is failed.
        r"--expect-log=kmemleak: Cannot allocate a scan area"
        r"|WARNING: .* at dma_buf_vmap\+", seconds=3600),
    selftests("verbs-limits", ["verbs_limits"], GEN4, "--memory=3G",
              kernels="patched", seconds=3600),
    dataclasses.replace(tool("verbs", GEN4, VERBS, "--env=TB_TEST_ALL=1",
                             kernels="debug"), name="tool-verbs-all"),
    selftests("teardown", ["trunk_teardown"], GEN4, seconds=3600),
    selftests("plain", ["stream_close", "stream_compat *_transfers *_reply*",
                        "stream_io", "stream_config",
                        "stream_hotplug -reboot_*"], *PLAIN, PLAIN_LOG),
    selftests("lies", ["dmabuf_fail_nth heap vgem test_exporter", "fuzz_peer",
                       "trunk_liar -lies"], GEN4, "--iommu=on,off"),
    selftests("faults-debug", FAULTS, GEN4, seconds=1800),
    selftests("names", ["trunk_discovery all_names"], GEN4,
              kernels="patched,stock", seconds=1200),
    selftests("large-crossed", [
        "trunk_transfer 1gib_*", "trunk_rails weights_* a_* rail_* net_*"],
        "--crossed", "--speed=20,40", "--memory=2G", kernels="patched"),
    selftests("7.1-plain", ["stream_compat"], *PLAIN, kernels="7.1,patched"),
    selftests("intel", ["trunk_transfer *_8_rails"], "--profile=intel", GEN4,
              kernels="patched"),
    mixed("7.1-leads", "7.1,patched"),
    mixed("7.1-follows", "patched,7.1"),
    bounce("7.1-bounce", "7.1"),
)
