/*
 * USB4 host router: the mailbox of the control panel, shared with the guest
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#ifndef HW_USB4_PANEL_ABI_H
#define HW_USB4_PANEL_ABI_H

#define USB4_PANEL_VENDOR   0x1234
#define USB4_PANEL_DEVICE   0x11b4

/*
 * BAR 0. Store a command at TEXT, as words that each end in a zero byte, then
 * write its length to RUN. The reply replaces it before that write returns.
 */
#define USB4_PANEL_RUN      0x0     /* reads as the length of the reply */
#define USB4_PANEL_FAILED   0x4     /* 1 if the reply is an error message */
#define USB4_PANEL_TEXT     0x8
#define USB4_PANEL_SIZE     0x10000
#define USB4_PANEL_TEXT_MAX (USB4_PANEL_SIZE - USB4_PANEL_TEXT)

#endif
