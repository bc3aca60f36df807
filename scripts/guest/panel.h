/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef PANEL_H
#define PANEL_H

/*
 * Run one command on the model's panel. Returns 0 with its output in *reply,
 * or -1 with an error message there. The text lasts until the next call.
 */
int panel_run(const char *const *words, const char **reply);

#endif
