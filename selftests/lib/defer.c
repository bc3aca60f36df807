// SPDX-License-Identifier: GPL-2.0-only
/*
 * The supervisor's list of changes to undo
 */

#include "link.h"

struct deferred {
	struct message what;
	struct deferred *next;
};

static struct deferred *newest;

void defer_add(const struct message *m)
{
	struct deferred *d = malloc(sizeof(*d));

	if (!d)
		abort();
	d->what = *m;
	d->next = newest;
	newest = d;
}

static void perform(const struct message *m)
{
	switch (m->arg) {
	case DEFER_RMDIR:
	case DEFER_RMDIR_LAZILY:
		rmdir(m->text);
		break;
	case DEFER_WRITE:
		/* The path follows the value */
		file_write(m->text, "%s", m->text + strlen(m->text) + 1);
		break;
	case DEFER_SHELL:
		if (system(m->text))
			fprintf(stderr, "# could not undo a change: %s\n", m->text);
		break;
	}
}

void defer_run(bool all)
{
	struct deferred **link = &newest;

	while (*link) {
		struct deferred *d = *link;

		if (d->what.arg == DEFER_RMDIR_LAZILY && !all) {
			link = &d->next;
			continue;
		}
		perform(&d->what);
		*link = d->next;
		free(d);
	}
}
