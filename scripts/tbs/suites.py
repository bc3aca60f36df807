# SPDX-License-Identifier: GPL-2.0-only
"""The kselftest runs of "make test": one boot of a pair of hosts each."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Run:
    """Two shell commands for scripts/pair. Host A's must print TAP."""

    name: str
    host_a: str
    host_b: str = "true"
    # Further options of scripts/pair, such as ("--cables", "1").
    options: tuple[str, ...] = ()
    kernels: str = "debug,debug"
    seconds: int = 600


RUNS: tuple[Run, ...] = ()

# Debian packages that the commands need.
PACKAGES = ("iperf3", "iproute2", "iputils-ping", "kmod", "openssh-client",
            "openssh-server", "procps", "socat", "util-linux")
