# SPDX-License-Identifier: GPL-2.0-only
"""Compile what the backport makes of a release, inside that tree."""

import tempfile
from pathlib import Path

from . import backport, compat, programs, sources, util, vmlinux

# What the drivers depend on. typec is the other user of their header.
OPTIONS = {f"CONFIG_{name}": value for value, names in (
    ("y", "64BIT ACPI DEBUG_FS INET KUNIT MODULES NET NETDEVICES PCI "
          "USB_SUPPORT WERROR"),
    ("m", "CONFIGFS_FS TYPEC USB4 USB4_DMA_TEST USB4_NET"),
) for name in names.split()}
TARGETS = ("drivers/thunderbolt/", "drivers/net/thunderbolt/",
           "drivers/usb/typec/port-mapper.o")


def check(version: str) -> None:
    """Build the drivers, KUnit tests and selftests of one release."""
    util.need_packages(vmlinux.PACKAGES + programs.PACKAGES)
    source = sources.source(sources.linux_release(version))
    with tempfile.TemporaryDirectory(dir=util.cache_dir()) as folder:
        tree = Path(folder, "linux")
        vmlinux.check_path(tree)
        # Links will do, since apply and make only ever replace a file.
        linked = source.stat().st_dev == tree.parent.stat().st_dev
        util.output(["cp", "-al" if linked else "-a", source, tree])
        backport.apply(tree)
        make: list[str | Path] = ["make", "-C", tree, f"-j{util.jobs()}"]
        vmlinux.configure(tree, make, OPTIONS | compat.OPTIONS
                          | vmlinux.fragment("series", debug=True))
        for title, arguments in (
                ("Compiling the drivers", TARGETS),
                ("Exporting the headers", ("headers",)),
                ("Building the selftests",
                 ("-C", programs.SELFTESTS, "FORCE_TARGETS=1",
                  f"TARGETS={programs.COLLECTION}"))):
            util.step(title, [*make, *arguments], env=vmlinux.ENVIRONMENT)
        print(f"Linux {sources.linux_version(tree)}: compiled", flush=True)
