# SPDX-License-Identifier: GPL-2.0-or-later
system_ss.add(files(
  'ctl.c',
  'fault.c',
  'irq.c',
  'link.c',
  'nhi.c',
  'panel.c',
  'ring.c',
  'router.c',
  'stats.c',
  'tunnel.c',
))
