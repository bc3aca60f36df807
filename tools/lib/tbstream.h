/* SPDX-License-Identifier: MIT */
/*
 * libtbstream: zero-copy messages between two hosts over a USB4STREAM trunk
 *
 * Errors
 *	Calls return a negative errno, and tbstream_reason() then explains it.
 *	-ETIME is a timeout of the call. These end the connection, until both
 *	hosts reset or reopen: -EPIPE (the peer closed), -ECONNRESET, -ENOLINK,
 *	-EIO, -ETIMEDOUT, -EMSGSIZE, -EPROTO and -ENETDOWN.
 *
 * Timeouts
 *	In milliseconds. 0 does not sleep, and a negative one never expires.
 *
 * Threads
 *	A handle has a sending and a receiving side, which have no locks. Each can
 *	be used by one thread at a time, and each call says which sides it uses.
 *	A child process must not use a handle that it inherited, whose file fork()
 *	closes for it.
 */

#ifndef TBSTREAM_H
#define TBSTREAM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Offsets in a pool are multiples of this, and a message takes whole slots */
#define TBSTREAM_SLOT		4096
#define TBSTREAM_SLOTS(bytes)	(((bytes) + TBSTREAM_SLOT - 1) / TBSTREAM_SLOT)
#define TBSTREAM_ALIGN(bytes)	(TBSTREAM_SLOTS(bytes) * TBSTREAM_SLOT)

#define TBSTREAM_FOREVER	(-1)

/* Directions, for the access to a pool and the sides of a handle */
#define TBSTREAM_SEND		1U
#define TBSTREAM_RECV		2U
#define TBSTREAM_BOTH		3U

struct tbstream;

/* Opening and closing */

/* Post nothing ahead: tbstream_set_inbox() or tbstream_queue_recv() follows */
#define TBSTREAM_NO_INBOX	1U
/* A signal handler without SA_RESTART ends a blocking call, with -EINTR */
#define TBSTREAM_INTERRUPTIBLE	2U

/**
 * tbstream_open() - Open a trunk
 * @name: Its name, or the path of its device if this has a slash
 * @flags: %TBSTREAM_NO_INBOX, %TBSTREAM_INTERRUPTIBLE, both or 0
 * @tb: Set to the handle
 *
 * Does not wait for the peer. By default 4 MiB of receive buffers, the inbox,
 * are kept posted for tbstream_recv(), so the peer need not wait to send.
 *
 * Return: 0, -ENOENT, -ENETDOWN (not up), -EBUSY (open already), -EACCES or
 * -ENOMEM (RLIMIT_MEMLOCK).
 */
int tbstream_open(const char *name, unsigned int flags, struct tbstream **tb);

/*
 * Submits the sends that are queued, waits while they go on completing, and frees
 * the handle and its pools. It gives up once none has completed for a second, or
 * at a signal with %TBSTREAM_INTERRUPTIBLE. If sends are then cancelled, the peer
 * gets -ECONNRESET in place of -EPIPE. Call tbstream_finish() first to be sure of
 * them. Uses both sides.
 */
void tbstream_close(struct tbstream *tb);

/**
 * tbstream_reset() - Start a new connection that keeps the pools
 * @tb: The handle. Both sides are used.
 *
 * Pairs with the peer's next reset or open. All buffers are the caller's again
 * and the inbox is posted anew. Messages and completions that were not
 * collected are dropped, so receive up to the error first.
 *
 * Return: 0 or -ENETDOWN.
 */
int tbstream_reset(struct tbstream *tb);

/* Stores the path of the trunk's device, for read() and write() */
int tbstream_device(const char *name, char *path, size_t size);

/*
 * For poll() and epoll, from any thread. POLLIN means that there are
 * completions or that the connection has ended. Poll only after
 * tbstream_recv() or tbstream_wait() has returned -ETIME, because until then
 * the library may hold messages or operations of its own.
 */
int tbstream_fd(const struct tbstream *tb);

/* Poll for up to @ns (at most 100 ms) before sleeping. Default 0. Both sides. */
int tbstream_set_spin(struct tbstream *tb, unsigned int ns);

/* Why the last call of this thread failed. Valid until another fails. */
const char *tbstream_reason(void);

/* What the status of a completion, or a connection's error, means */
const char *tbstream_strerror(int error);

/**
 * struct tbstream_info - The state of a handle
 * @connected: Data can flow
 * @error: What ended the connection, or 0
 * @rails: Rails of the current or last connection
 * @tags: INT32_MAX once connected, which says that no loss goes unseen
 * @delivered: Messages of this connection that the peer is known to have
 * @received: Messages of this connection that have arrived whole
 * @calls: System calls made so far to submit and wait
 * @max_pool_size: The largest pool in bytes
 * @max_pools: The most pools of a handle
 * @max_ops: The most operations that the driver holds in each direction
 * @final: The connection has ended, and @delivered is the peer's last count
 * @reserved: Set to zero
 */
struct tbstream_info {
	int32_t connected;
	int32_t error;
	uint32_t rails;
	uint32_t tags;
	uint64_t delivered;
	uint64_t received;
	uint64_t calls;
	uint64_t max_pool_size;
	uint32_t max_pools;
	uint32_t max_ops;
	uint64_t final;
	uint64_t reserved[8];
};

/* Can be called from any thread */
int tbstream_info(struct tbstream *tb, struct tbstream_info *info);

/* Pools. Creating and freeing one uses both sides. */

/**
 * struct tbstream_pool - Memory that the controllers use in place. Read-only.
 * @data: Its address, or NULL for a DMA-BUF
 * @size: Its size, a multiple of %TBSTREAM_SLOT
 */
struct tbstream_pool {
	void *data;
	uint64_t size;
};

/*
 * @access is %TBSTREAM_SEND, %TBSTREAM_RECV or %TBSTREAM_BOTH. Pools count
 * against RLIMIT_MEMLOCK, and exceeding it gives -ENOMEM.
 */

/* Zeroed pages from the kernel. @size is rounded up to whole slots. */
int tbstream_pool_alloc(struct tbstream *tb, size_t size, unsigned int access,
			struct tbstream_pool **pool);

/* The caller's memory, which is pinned. It starts and ends on slot boundaries. */
int tbstream_pool_pin(struct tbstream *tb, void *data, size_t size, unsigned int access,
		      struct tbstream_pool **pool);

/* Whole slots of a DMA-BUF, such as GPU memory. @fd can be closed afterwards. */
int tbstream_pool_import(struct tbstream *tb, int fd, uint64_t offset, uint64_t size,
			 unsigned int access, struct tbstream_pool **pool);

/* Gives -EBUSY while an operation or the inbox uses the pool */
int tbstream_pool_free(struct tbstream *tb, struct tbstream_pool *pool);

/*
 * Blocking calls. Signals interrupt them only with %TBSTREAM_INTERRUPTIBLE.
 *
 * Each call that sends queues a new message, so do not repeat one after -ETIME
 * or -EINTR. The first message is still on its way: wait for it with
 * tbstream_finish(), and take the answer to an exchange with tbstream_recv().
 * Its buffer is in use until tbstream_finish(), tbstream_flush(), a later
 * blocking send or tbstream_reset() has succeeded.
 */

/* The default inbox gives messages of up to this size in one piece */
#define TBSTREAM_WHOLE		(2 << 20)

/**
 * struct tbstream_message - A message in the inbox
 * @data: Its address, or NULL in a DMA-BUF
 * @offset: Its offset in the pool that was given to tbstream_set_inbox()
 * @length: Its size in bytes
 * @more: This is a piece of a longer message, and the next call gives more
 * @reserved: Set to zero
 *
 * The data stays in place until the next tbstream_recv() or tbstream_exchange().
 */
struct tbstream_message {
	void *data;
	uint64_t offset;
	uint64_t length;
	uint32_t more;
	uint32_t reserved;
};

/**
 * tbstream_set_inbox() - Receive messages of one size in a pool of the caller's
 * @tb: A handle opened with %TBSTREAM_NO_INBOX. The receiving side is used.
 * @pool: Divided into buffers, of which up to 256 are used
 * @message_size: Size of every message. One that takes another number of
 *		  slots ends the connection with -EMSGSIZE.
 *
 * This takes fewer interrupts than the default inbox, and suits GPU memory. The
 * pool must hold at least two messages.
 *
 * Return: 0, -EINVAL, -EACCES, or -EBUSY if receives have been posted.
 */
int tbstream_set_inbox(struct tbstream *tb, struct tbstream_pool *pool,
		       uint64_t message_size);

/*
 * Sends a message and waits until its buffer can be reused. Uses the sending side.
 *
 * Completions of queued sends are kept for tbstream_wait(). Once 65536 have piled
 * up, this gives -EAGAIN until some are collected. If the program has never
 * collected any, they are dropped instead.
 */
int tbstream_send(struct tbstream *tb, struct tbstream_pool *pool, uint64_t offset,
		  uint64_t length, int timeout);

/*
 * Takes the next message from the inbox. All that arrived is given before the
 * error that ended the connection. Uses the receiving side.
 */
int tbstream_recv(struct tbstream *tb, struct tbstream_message *message, int timeout);

/*
 * Sends and receives at once, usually in one system call. Uses both sides. If
 * it fails, a message that has arrived is left for tbstream_recv(). That
 * includes -E2BIG, for an incoming message that does not come in one piece.
 */
int tbstream_exchange(struct tbstream *tb, struct tbstream_pool *pool, uint64_t offset,
		      uint64_t length, struct tbstream_message *message, int timeout);

/*
 * Submits what is queued, and returns 0 once the peer's kernel has all that was
 * sent. After -ETIME, or a signal's -EINTR, it can be called again. Any other
 * error means that not all has arrived. Uses the sending side.
 */
int tbstream_finish(struct tbstream *tb, int timeout);

/* The same, with no timeout */
int tbstream_flush(struct tbstream *tb);

/* Queued calls, for many operations at a time and for choosing where data lands */

/* Give a completion only on failure. A receive must be exact for this. */
#define TBSTREAM_UNSIGNALED	1U
/* Send: the next send continues this message. Needs a length of whole slots. */
#define TBSTREAM_GATHER		2U
/* Receive: one whole message will end in the last slot of this buffer */
#define TBSTREAM_EXACT		4U

/* The last completion of its operation: the buffer is the caller's again */
#define TBSTREAM_RELEASED	1U
/* Receive: the message continues in the next buffer */
#define TBSTREAM_MORE		2U

/**
 * struct tbstream_completion - The result of an operation
 * @cookie: As given with the operation
 * @offset: Start of the data in the pool
 * @length: Bytes sent or received
 * @status: 0, or the error that ended the connection
 * @direction: %TBSTREAM_SEND or %TBSTREAM_RECV
 * @flags: %TBSTREAM_RELEASED and %TBSTREAM_MORE
 */
struct tbstream_completion {
	uint64_t cookie;
	uint64_t offset;
	uint64_t length;
	int32_t status;
	uint16_t direction;
	uint16_t flags;
};

/*
 * These check an operation and queue it for the next tbstream_submit() or
 * tbstream_wait(), on their own side. One that is accepted is released exactly
 * once, in order. They give -EINVAL, -ERANGE or -EACCES for a bad buffer, and
 * -EAGAIN when both the driver's queue and the library's are full.
 *
 * The length of a receive is rounded up to whole slots. Receives need a handle
 * without an inbox (-EBUSY).
 */
int tbstream_queue_send(struct tbstream *tb, struct tbstream_pool *pool, uint64_t offset,
			uint64_t length, unsigned int flags, uint64_t cookie);
int tbstream_queue_recv(struct tbstream *tb, struct tbstream_pool *pool, uint64_t offset,
			uint64_t length, unsigned int flags, uint64_t cookie);

/* Hands the driver what is queued on @sides. -EAGAIN: some has to stay queued. */
int tbstream_submit(struct tbstream *tb, unsigned int sides);

/**
 * tbstream_wait() - Submit, and collect completions
 * @tb: The handle
 * @sides: The sides to use. The receiving one must have no inbox.
 * @completions: Where to store them
 * @max: Entries in @completions
 * @min: How many to wait for
 * @timeout: How long to wait
 *
 * Return: The number of completions. It is below @min after a timeout, a
 * signal or the end of the connection, or if operations had to stay queued. If
 * there are none at all: -ETIME, -EINTR or the connection's error.
 */
int tbstream_wait(struct tbstream *tb, unsigned int sides,
		  struct tbstream_completion *completions, unsigned int max,
		  unsigned int min, int timeout);

/* Set in the counts of tbstream_counters() once the connection has ended */
#define TBSTREAM_ENDED		0x8000000000000000ULL

/*
 * Maps the counts of successful sends and filled receive buffers, for a CPU or
 * a GPU to spin on with acquire loads. Both are in one page, which starts at
 * @sends, lasts until tbstream_close() and suits hipHostRegister(). Uses both
 * sides.
 */
int tbstream_counters(struct tbstream *tb, const uint64_t **sends, const uint64_t **recvs);

#ifdef __cplusplus
}
#endif

#endif
