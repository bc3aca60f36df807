/* SPDX-License-Identifier: GPL-2.0-only */
/* Lets a module of Linux 7.1 call timens_ktime_to_host() */

#ifndef TB_COMPAT_TIME_NAMESPACE_H
#define TB_COMPAT_TIME_NAMESPACE_H

#include <linux/ktime.h>
#include <linux/overflow.h>
#include <linux/version.h>

#include_next <linux/time_namespace.h>

#if LINUX_VERSION_MAJOR == 7 && LINUX_VERSION_PATCHLEVEL < 2
/* The kernel's own uses two symbols that were first exported in 7.2 */
static inline ktime_t tb_compat_ktime_to_host(clockid_t clock, ktime_t deadline)
{
	struct timespec64 ahead = {};
	ktime_t host;

	if (clock == CLOCK_MONOTONIC)
		timens_add_monotonic(&ahead);
	else if (clock == CLOCK_BOOTTIME || clock == CLOCK_BOOTTIME_ALARM)
		timens_add_boottime(&ahead);

	if (deadline < timespec64_to_ktime(ahead))
		return 0;
	return check_sub_overflow(deadline, timespec64_to_ktime(ahead), &host) ? KTIME_MAX : host;
}

#define timens_ktime_to_host	tb_compat_ktime_to_host
#endif

#endif /* TB_COMPAT_TIME_NAMESPACE_H */
