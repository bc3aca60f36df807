/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A trial is one open of TRUNK on both hosts. A process on each, the user,
 * moves seeded data both ways and checks it, while the case upsets one host at
 * a seeded moment. Trials need the model, and rails on both of its cables.
 */

#ifndef TB_SELFTEST_TRIAL_H
#define TB_SELFTEST_TRIAL_H

#include <semaphore.h>
#include <stdatomic.h>

#include "dmabuf.h"

/* Those that take one cable away take that of controller 1 */
enum upset {
	UPSET_NONE,
	/* The transfer must get through these */
	UPSET_PULL,
	UPSET_UNBIND_SERVICE,
	UPSET_UNBIND_CONTROLLER,
	UPSET_SUSPEND,
	/* Only pools get through this */
	UPSET_DEAD_CONTROLLER,
	/* These end it */
	UPSET_KILL,
	UPSET_DISABLE,
	UPSET_RMDIR,
	UPSET_UNLOAD,
	UPSET_UNLOAD_CORE,
	/* Only for host B, after which host A must call peer_restart() */
	UPSET_REBOOT,
	NR_UPSETS
};

enum moment { IN_HANDSHAKE, IN_TRANSFER, IN_RECOVERY, IN_CLOSE, NR_MOMENTS };

/* read() and write(), or a type of pool */
enum memory { BY_COPY, BY_KERNEL_POOL, BY_USER_POOL, BY_DMABUF, NR_MEMORIES };

/**
 * struct trial - The same on both hosts
 * @seed: Chooses the data, the sizes, the flags and the delays
 * @memory: What the users move data with
 * @upset: What happens to @victim
 * @moment: When
 * @victim: Host A or B
 * @faulty: The case has armed faults that can break a connection
 */
struct trial {
	uint64_t seed;
	enum memory memory;
	enum upset upset;
	enum moment moment;
	enum host victim;
	bool faulty;
};

/* Once in each case. From then on it fails if it stops making progress. */
void trials_begin(void);
/* Gives the number of resets that this host's user needed */
unsigned int trial_run(const struct trial *trial);
/* No user is left, so no ring but thunderbolt-net's may run, and no page be pinned */
void trials_check_idle(unsigned int net_rings);
/* Host A's value of a variable */
uint64_t trial_setting(const char *name, uint64_t fallback);

const char *upset_name(enum upset upset);

/* The rest joins trial.c, upset.c and user.c */

/* With an upset, the data is sent in parts, so that it cannot end too early */
#define USER_PARTS	3
#define USER_MEMORY	(2 * MiB)

/**
 * struct outcome - What a user saw
 * @errors: A bit for each errno, from error_bit()
 * @resets: Calls of TBTRUNK_IOC_RESET
 * @whole: It has received and checked all of the peer's data
 * @delivered: fsync() or close() has said that the peer has all of its own
 */
struct outcome {
	uint16_t errors;
	uint16_t resets;
	bool whole;
	bool delivered;
};

/**
 * struct user - Memory that a user shares with its case
 * @cue: Posted once, when the user is at the moment of the upset
 * @parts: How many it may send so far
 * @alone: The peer's user has gone, so an unpaired file will stay so
 * @progress: Grows with each step of the user or the case
 * @outcome: So far
 * @buf: For BY_DMABUF, and its mapping for BY_USER_POOL
 */
struct user {
	sem_t cue;
	atomic_uint parts;
	atomic_bool alone;
	atomic_uint progress;
	struct outcome outcome;
	struct dmabuf buf;
};

unsigned int error_bit(int error);
/* Bytes at the start of @user->buf that the trial may receive into */
size_t user_rx_space(const struct trial *trial);
__noreturn void user_run(struct user *user, const struct trial *trial);

/* On both hosts. The other host's excuses last until its next upset. */
void upset_expect_log(enum upset upset, bool victim);
/* Looks up what upset_do() needs, so that it can act at once */
void upset_prepare(enum upset upset);
void upset_do(enum upset upset, pid_t user);
/* Once the user has gone, unless the upset is one that it gets through */
void upset_undo(enum upset upset);

#endif
