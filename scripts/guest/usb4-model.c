// SPDX-License-Identifier: GPL-2.0-only
/* Read the model's counters, pull its cables and arm its faults. */
#include <stdio.h>
#include <string.h>

#include "panel.h"

int main(int argc, const char *const *argv)
{
	static const char *const help[] = { "help", NULL };
	const char *const *words = argv + 1;
	const char *reply;

	if (argc < 2 || !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h"))
		words = help;
	if (panel_run(words, &reply)) {
		fprintf(stderr, "usb4-model: %s\n", reply);
		return 1;
	}
	fputs(reply, argc < 2 ? stderr : stdout);
	if (fflush(stdout)) {
		perror("usb4-model");
		return 1;
	}
	return argc < 2 ? 2 : 0;
}
