// SPDX-License-Identifier: GPL-2.0-only
/* The progress bar */

#include <sys/ioctl.h>

#include "transfer.h"

#define REDRAW		(200 * MSEC)
#define BAR		"========================================"
#define BAR_WIDTH	((int)sizeof(BAR) - 1)

double progress_rate(const struct progress *progress)
{
	return (double)progress->done * SEC / max_u64(now_ns() - progress->start, 1);
}

void progress_update(struct progress *progress, __u64 done)
{
	struct winsize window = {};
	const char *line;

	progress->done = done;
	if (!progress->shown || now_ns() - progress->drawn < REDRAW)
		return;
	progress->drawn = now_ns();

	line = text("%10s %10s/s", human_size(done), human_size(progress_rate(progress)));
	if (progress->total && progress->total != UNKNOWN_SIZE && done <= progress->total) {
		double share = (double)done / progress->total;

		line = text("%s %3d%% [%-*.*s]", line, (int)(100 * share), BAR_WIDTH,
			    (int)(BAR_WIDTH * share), BAR);
	}

	ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
	fprintf(stderr, "\r%.*s\033[K", (window.ws_col ?: 80) - 1, line);
	free_strings();
}
