/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What Linux 7.3's Thunderbolt driver needs of older kernels
 *
 * The compiler reads this before each file of the driver. It holds only
 * macros: a kernel header here would come before that file's pr_fmt().
 */

#ifndef TB_COMPAT_H
#define TB_COMPAT_H

#include <linux/version.h>

#if LINUX_VERSION_MAJOR != 7 || LINUX_VERSION_PATCHLEVEL < 1 || LINUX_VERSION_PATCHLEVEL > 3
#error "This Thunderbolt driver is for Linux 7.1 to 7.3"
#endif

#if LINUX_VERSION_PATCHLEVEL < 2
/* The flag was a bit field, present only where some device may need a sync */
#ifdef CONFIG_DMA_NEED_SYNC
#define dev_dma_skip_sync(dev)	((dev)->dma_skip_sync)
#else
#define dev_dma_skip_sync(dev)	((void)(dev), true)
#endif
#endif

#endif /* TB_COMPAT_H */
