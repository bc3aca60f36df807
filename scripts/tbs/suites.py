# SPDX-License-Identifier: GPL-2.0-only
"""The kselftest runs of "make test": one boot of a pair of hosts each."""

import dataclasses
import shlex
from collections.abc import Sequence

from . import sources, util


@dataclasses.dataclass(frozen=True)
class Run:
    """Shell commands for scripts/pair. Host A's must print TAP."""

    name: str
    host_a: str
    # With no command for host B, host A boots alone.
    host_b: str = "true"
    # Further options of scripts/pair, such as ("--cables", "1").
    options: tuple[str, ...] = ()
    kernels: str = "debug"
    seconds: int = 600
    host_c: str = ""

    def arguments(self) -> list[str]:
        """Return the command line of scripts/pair."""
        return ["--kernels", self.kernels, "--timeout", str(self.seconds),
                f"--env=TB_TEST_SOURCE={sources.linux_source() / TAR_FOLDER}",
                *self.options, "--",
                *filter(None, (self.host_a, self.host_b, self.host_c))]


# What the tar cases send.
TAR_FOLDER = "drivers/thunderbolt"

TWIN_SERVER = 'twin_server --listen "$PAIR_ADDR"'
LEADER = """\
set -f
read -r REMOTE_ARGS REMOTE2_ARGS <<<"$PAIR_PEER_ADDRS"
export REMOTE_TYPE=tcp REMOTE_ARGS ${{REMOTE2_ARGS:+REMOTE2_ARGS}}
export TB_TEST_STRICT=1
status=0
{programs}
for peer in $PAIR_PEER_ADDRS; do twin_server --stop "$peer"; done
exit $status"""
# Put before a program, this makes it reach host B as it would a real one.
BY_SSH = "pair-sshd && REMOTE_TYPE=ssh REMOTE_ARGS=root@$PAIR_PEER_ADDR "


def selftests(name: str, programs: Sequence[str], *options: str,
              kernels: str = "debug", hosts: int = 2,
              seconds: int = 1200) -> Run:
    """Run test programs, each given with its arguments, in one boot."""
    lines = "\n".join(f"{program} || status=1" for program in programs)
    twin = f"pair-sshd && {TWIN_SERVER}" if BY_SSH in lines else TWIN_SERVER
    return Run(name, LEADER.format(programs=lines), twin, options, kernels,
               seconds, host_c=twin if hosts == 3 else "")


def tool(name: str, *options: str, kernels: str = "patched") -> Run:
    """Run a script of scripts/tests/tool on both hosts."""
    script = shlex.quote(str(util.ROOT / f"scripts/tests/tool/{name}.sh"))
    return Run(f"tool-{name}", f"bash {script}", f"bash {script}", options,
               kernels, seconds=1200)


# Such cables need no lane bonding, which takes 4 s and gives up on a host
# that is short of processor time.
GEN4 = "--speed=80"

RUNS: tuple[Run, ...] = (
    selftests("trunks", [
        "trunk_abi", "trunk_abi_32",
        "framework", "trunk_configfs", "trunk_transfer -*_8_rails -1gib_*",
        "trunk_wait -time_namespace", "trunk_cost -pool_overhead",
        "trunk_connection", "trunk_args_32", "trunk_io",
        "trunk_close", "trunk_programs", "trunk_rails", "trunk_plug",
        BY_SSH + "trunk_transfer_32 sizes_4_rails"], GEN4, kernels="patched"),
    # This kernel is much slower, so it leaves out the cases that only move
    # more data, or wait longer, on paths that others take.
    selftests("trunks-debug", [
        "trunk_configfs",
        "trunk_transfer -*_[238]_rails -36mb_1_* -1gib_*",
        "trunk_wait -time_namespace", "trunk_connection", "trunk_args",
        "trunk_io -*36mb -*16384 -epoll_level -io_uring_* -signal_write_n*",
        "trunk_close -slow_* -stalled_* -hasty_*",
        "trunk_rails a_* rail_* two_* out_of_rings beside_* uevents",
        "trunk_soak", "trunk_teardown kill rmdir",
        "trunk_plug pull_* lost_* probe_order"],
        GEN4, seconds=1800),
    selftests("faults", ["trunk_fault", "trunk_recovery", "trunk_field"], GEN4,
              kernels="patched"),
    selftests("large-crossed", [
        "trunk_transfer 1gib_*", "trunk_rails weights_* a_* rail_* net_*"],
        "--crossed", "--speed=20,40", "--memory=2G", kernels="patched"),
    selftests("intel", ["trunk_transfer *_8_rails"], "--profile=intel", GEN4,
              kernels="patched"),
    selftests("triangle", ["trunk_triangle"], GEN4, hosts=3,
              kernels="patched"),
    # Only the debug kernel has vgem, the test modules and fault injection.
    selftests("dmabuf-debug", [
        "dmabuf_exporter", "dmabuf_fail_nth",
        "dmabuf_transfer heap_and_vgem", "dmabuf_errors read_only_vgem",
        "dmabuf_lifetime exporter_killed_vgem importer_killed",
        "fuzz_ioctl", "fuzz_peer", "trunk_liar"],
        "--speed=80", "--iommu=on,off"),
    selftests("dmabuf", [
        "dmabuf_transfer -*vgem", "dmabuf_errors -*vgem -would_bounce",
        "dmabuf_lifetime -*vgem", "gpu_udmabuf", "trunk_cost pool_overhead"],
        "--speed=80", "--iommu=on,pt", kernels="patched"),
    selftests("dmabuf-bounce", ["dmabuf_errors would_bounce"], "--speed=80",
              "--iommu=off,pt", "--append=swiotlb=force", kernels="patched"),
    selftests("stock-peer", ["trunk_stock_peer"], GEN4,
              kernels="patched,stock"),
    # Plain streams have no handshake, so they do send to absent readers.
    selftests("plain", [
        "stream_close -transfers_back_to_back", "stream_io", "stream_config",
        "stream_hotplug -reboot_*"],
        "--cables=1", "--speed=80", "--expect-violation=empty-ring,"
        "stopped-ring,stuck-teardown,unready-path",
        "--expect-log=tbstream: |HopID .* is not available"
        "|failed to reach state|lost during suspend"
        "|kmemleak: Cannot allocate a scan area"),
    # Reopening relies on delays that the debug kernel can overrun.
    selftests("plain-stock-peer", [
        "stream_compat -*_unprompted", "stream_close transfers_back_to_back",
        "stream_hotplug reboot_*"],
        "--cables=1", "--speed=80", "--expect-violation=empty-ring,"
        "stopped-ring,stuck-teardown,unready-path", kernels="stock,patched"),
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
        "gpu_udmabuf device_to_device"],
        GEN4, "--iommu=on,pt", kernels="7.1"),
    selftests("7.1-bounce", ["dmabuf_errors would_bounce"], GEN4,
              "--iommu=off,pt", "--append=swiotlb=force", kernels="7.1"),
    selftests("7.1-plain", ["stream_compat -*_unprompted"], "--cables=1", GEN4,
              "--expect-violation=empty-ring,stopped-ring,stuck-teardown,"
              "unready-path", kernels="7.1,patched"),
    *(selftests(name, ["trunk_transfer sizes_4_rails crossing",
                       "trunk_io byte_stream"], GEN4, kernels=kernels)
      for name, kernels in (("7.1-leads", "7.1,patched"),
                            ("7.1-follows", "patched,7.1"))),
    tool("command", "--speed=80,20", "--unplugged=0,1",
         "--modules=thunderbolt,thunderbolt_net"),
    tool("system", "--cables=1", "--speed=80", kernels="patched,stock"),
)

# Debian packages that the commands need.
PACKAGES = ("cpio", "initramfs-tools-core", "iperf3", "iproute2",
            "iputils-ping", "jq", "kmod", "openssh-client", "openssh-server",
            "procps", "socat", "systemd", "udev", "util-linux", "xxhash")
