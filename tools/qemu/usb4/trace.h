/*
 * USB4 host router: trace points
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include "trace/trace-hw_usb4.h"
