/* SPDX-License-Identifier: MIT */
/* What the parts of the library share */

#ifndef TBSTREAM_PRIVATE_H
#define TBSTREAM_PRIVATE_H

#include <errno.h>
#include <stdalign.h>
#include <stdbool.h>
#include <sys/types.h>
#include <linux/thunderbolt_trunk.h>

#include "tbstream.h"

#define __printf(a, b)	__attribute((format(printf, a, b)))

/* Operations that a side holds before it submits by itself */
#define QUEUE_SIZE	256
#define INBOX_BATCH	64
#define REASON_SIZE	512

/* @public is first, so that the two pointers convert */
struct pool {
	struct tbstream_pool public;
	struct tbstream *owner;
	struct pool *next;
	size_t mapped;
	uint32_t handle;
	unsigned int access;
};

/*
 * The sides share no cache line. The receiving one has room to append the
 * sending one's operations.
 */
struct side {
	alignas(128) struct tbtrunk_op ops[2 * QUEUE_SIZE];
	unsigned int count;
	uint64_t calls;
};

/**
 * struct inbox - Receive buffers that are kept posted, in a ring
 * @pool: Holds the buffers. NULL if there is no inbox.
 * @buffer_size: Size of each
 * @buffers: How many there are
 * @flags: For posting them
 * @next: The one to post next
 * @idle: How many can be posted
 * @held: How many end in @message, and so cannot be posted yet
 * @message: The message being put together
 * @complete: @message is ready to be given out
 * @given: The caller has @message
 * @error: What the first buffer to fail has failed with
 * @early: Completions that follow @message
 * @head: First of @early
 * @tail: End of @early
 */
struct inbox {
	struct tbstream_pool *pool;
	uint64_t buffer_size;
	unsigned int buffers;
	unsigned int flags;
	unsigned int next;
	unsigned int idle;
	unsigned int held;
	struct tbstream_message message;
	bool complete;
	bool given;
	int error;
	struct tbstream_completion early[INBOX_BATCH];
	unsigned int head;
	unsigned int tail;
};

/**
 * struct sends - The completions of sends, which blocking and queued calls share
 * @blocking: Blocking sends that have not completed
 * @error: What the latest of those to complete has failed with
 * @refused: Why the driver did not accept a send of this connection, or 0
 * @wanted: The program has asked for completions of sends
 * @kept: Those of queued sends that a blocking call has met, in a ring
 * @first: The oldest in @kept
 * @count: How many are in @kept
 */
struct sends {
	unsigned int blocking;
	int error;
	int refused;
	bool wanted;
	struct tbstream_completion *kept;
	unsigned int first;
	unsigned int count;
};

struct tbstream {
	int fd;
	bool interruptible;
	struct tbstream *next;
	unsigned int spin_ns;
	struct pool *pools;
	struct tbtrunk_status *status;
	struct side tx;
	struct sends sends;
	struct side rx;
	bool posted;
	struct inbox inbox;
};

/* Sets the reason and returns @error */
__printf(2, 3) int tbs_fail(int error, const char *format, ...);
int tbs_fail_plain(int error);

void *tbs_map(struct tbstream *tb, void *address, size_t size, off_t offset);

int tbs_pool_alloc(struct tbstream *tb, size_t size, unsigned int access,
		   unsigned int copies, struct tbstream_pool **result);
void tbs_pools_release(struct tbstream *tb);

uint64_t tbs_deadline(int timeout);
int tbs_check_buffer(struct tbstream *tb, struct tbstream_pool *pool, unsigned int direction,
		     uint64_t offset, uint64_t length);
int tbs_queue(struct tbstream *tb, unsigned int direction, struct tbstream_pool *pool,
	      uint64_t offset, uint64_t length, unsigned int flags, uint64_t cookie);
int tbs_wait(struct tbstream *tb, unsigned int submit, unsigned int collect,
	     struct tbstream_completion *out, unsigned int max, unsigned int min,
	     uint64_t deadline);

int tbs_sends_queue_blocking(struct tbstream *tb, struct tbstream_pool *pool, uint64_t offset,
			     uint64_t length);
int tbs_sends_set_aside(struct tbstream *tb);
unsigned int tbs_sends_sift(struct tbstream *tb, struct tbstream_completion *done,
			    unsigned int count);
void tbs_sends_keep(struct tbstream *tb, const struct tbstream_completion *done);
unsigned int tbs_sends_take(struct tbstream *tb, struct tbstream_completion *out, unsigned int max);

int tbs_inbox_default(struct tbstream *tb);
void tbs_inbox_start(struct tbstream *tb);

#endif
