# SPDX-License-Identifier: GPL-2.0-only
"""Bring Linux 7.3's Thunderbolt drivers and the series to 7.1 and 7.2."""

from pathlib import Path

from . import kernel


def module_sources(tree: Path | None = None) -> kernel.Sources:
    """Return files that build as external modules for Linux 7.1 to 7.3.

    thunderbolt_net and thunderbolt_dma_test are built where the kernel's
    configuration has them. A work tree takes the place of patches/.
    """
    return kernel.portable(tests=False, tree=tree)
