# SPDX-License-Identifier: GPL-2.0-only
"""Add the layer in backport-7.1/ to Linux 7.3's Thunderbolt sources.

It only adds files and appends to a makefile, so it fits any edit of the
driver.
"""

from . import util
from .series import File

FOLDER = util.ROOT / "backport-7.1"
DEVICE_ID = "include/linux/device-id/tb.h"
MAKEFILE = "drivers/thunderbolt/Makefile"
# Linux 7.1 does not know these, and a later kernel may have them off.
OPTIONS = {"CONFIG_USB4_CONFIGFS": "m", "CONFIG_USB4_STREAM": "m"}


def read(name: str) -> bytes:
    """Return one of the layer's files."""
    return (FOLDER / name).read_bytes()


def add_layer(files: dict[str, File]) -> dict[str, File]:
    """Return the sources, by their paths in a kernel, with the layer."""
    wrappers = {f"drivers/thunderbolt/{path.relative_to(FOLDER)}":
                File(path.read_bytes())
                for path in sorted(FOLDER.glob("compat/**/*.h"))}
    # ccflags-y would come after the kernel's own headers.
    return files | wrappers | {
        DEVICE_ID: File(read("device-id.h")),
        MAKEFILE: File(files[MAKEFILE].data
                       + b"\nNOSTDINC_FLAGS += -I$(src)/compat\n")}
