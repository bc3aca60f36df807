/* SPDX-License-Identifier: GPL-2.0-only */
/* Stands in for <linux/device-id/tb.h>, which came with Linux 7.2 */

#include <linux/version.h>

#if LINUX_VERSION_MAJOR == 7 && LINUX_VERSION_PATCHLEVEL < 2
#include <linux/mod_devicetable.h>
#else
#include_next <linux/device-id/tb.h>
#endif
