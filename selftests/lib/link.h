/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Internals of the framework.
 *
 * Each host has a supervisor, which forks a worker for each case. Only the
 * supervisors touch the links between hosts, so a worker can die at any point
 * without leaving half a message behind.
 *
 *   worker --- supervisor ===link=== supervisor --- worker
 *              (host A)              (the twin)
 */

#ifndef TB_SELFTEST_LINK_H
#define TB_SELFTEST_LINK_H

#include <stddef.h>

#include "test.h"

#define TWIN_OPTION	"--twin"
#define TWIN_PORT	20404
#define MAX_LINKS	(MAX_HOSTS - 1)

enum message_type {
	/* Between supervisors */
	MSG_HELLO,
	MSG_RUN,	/* @text is the case; @arg is the host and RUN_RESTARTED */
	MSG_ABORT,
	MSG_DONE,	/* The worker is gone and its changes are undone */
	MSG_END,	/* @arg is the verdict of all hosts */
	/* From worker to worker */
	MSG_DATA,
	MSG_BARRIER,
	/* From a worker to the supervisor of host A */
	MSG_NOTE,
	MSG_VERDICT,	/* @arg is KSFT_FAIL or KSFT_SKIP */
	MSG_FORGET,
	MSG_RESTART,
	/* From a worker to its own supervisor */
	MSG_DEFER,	/* @arg is an enum defer_kind */
};

#define RUN_RESTARTED	0x80

enum defer_kind { DEFER_RMDIR, DEFER_RMDIR_LAZILY, DEFER_WRITE, DEFER_SHELL };

struct message {
	uint8_t type;
	uint8_t arg;
	uint16_t len;	/* Of @text. Little endian on a link. */
	char text[HOST_MESSAGE_MAX + 1];
};

#define MESSAGE_HEADER	offsetof(struct message, text)

struct link {
	int in, out;
	pid_t ssh;
};

/* The worker's last check, in memory shared with its supervisor */
struct place {
	const char *file;
	int line;
};

extern struct place *place;
extern int worker_sockets[MAX_LINKS];

void message_init(struct message *m, int type, int arg, const void *text, size_t len);
bool link_send(struct link *link, const struct message *m);
bool link_say(struct link *link, int type, int arg, const char *text);
bool link_recv(struct link *link, struct message *m);
const char *link_open(struct link *link, enum host to);
void link_close(struct link *link);
int twin_connect(const char *address, const char *program);

void defer_add(const struct message *m);
void defer_run(bool all);

/**
 * struct session - The supervisor's state
 * @links: To hosts B and C on host A, and to host A elsewhere
 * @verdict: Of the current case
 * @reason: For @verdict
 * @broken: Why no more cases can run, or NULL
 */
struct session {
	struct link links[MAX_LINKS];
	int verdict;
	char reason[HOST_MESSAGE_MAX + 16];
	const char *broken;
};

extern sig_atomic_t interrupted;

void supervise(struct session *s);

static inline unsigned int test_links(void)
{
	return host == HOST_A ? test->hosts - 1 : 1;
}

#endif
