/* SPDX-License-Identifier: GPL-2.0-only */
/* Adds dev_dma_skip_sync() to Linux 7.1, and refuses unknown kernels */

#include <linux/version.h>

#if LINUX_VERSION_MAJOR != 7 || LINUX_VERSION_PATCHLEVEL < 1 || LINUX_VERSION_PATCHLEVEL > 3
#error "This Thunderbolt driver is for Linux 7.1 to 7.3"
#endif

#include_next <linux/device.h>

#if LINUX_VERSION_PATCHLEVEL < 2
/* The flag was a bit field, present only where some device may need a sync */
#ifdef CONFIG_DMA_NEED_SYNC
#define dev_dma_skip_sync(dev)	((dev)->dma_skip_sync)
#else
#define dev_dma_skip_sync(dev)	((void)(dev), true)
#endif
#endif
