/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * USB4STREAM trunks: the data path
 *
 * A queue is one direction of a session. Its requests form one sequence of
 * slots, which is fed to the rings and taken back in order, with no state for
 * each slot. The two directions share no lock. Only queue.c, tx.c and rx.c
 * write the fields of a queue.
 */

#ifndef TBTRUNK_QUEUE_H
#define TBTRUNK_QUEUE_H

#include <linux/atomic.h>
#include <linux/spinlock.h>
#include <linux/thunderbolt.h>
#include <linux/timer.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

#include "credit.h"
#include "fence.h"
#include "pool.h"

#define TBTRUNK_MAX_REQUESTS	1024
#define TBTRUNK_MAX_COMPLETIONS	(4 * TBTRUNK_MAX_REQUESTS)

/* A sender that keeps its data until it has arrived hears after this many slots */
#define TBTRUNK_ACK_SLOTS	(TBTRUNK_MAX_REQUESTS / 2)

/* Frames that one run takes off the RX rings before it lets others have the CPU */
#define TBTRUNK_BUDGET		512

/* Request flag: this send completes only once the peer has it, so can be resent */
#define TBTRUNK_OP_KEEP		BIT(31)

/**
 * struct tbtrunk_request - An accepted operation
 * @pool: Pool that holds the buffer, and counts this in its requests
 * @offset: Start of the buffer in @pool
 * @length: Size of the buffer
 * @cookie: For the completions
 * @start: Its first slot in the queue's sequence
 * @end: The slot after its last
 * @flags: ``TBTRUNK_OP_*``
 * @marks: TX: low bits of the frames on each leg once it was posted in full
 */
struct tbtrunk_request {
	struct tbtrunk_pool *pool;
	u64 offset;
	u64 length;
	u64 cookie;
	u64 start;
	u64 end;
	u32 flags;
	u16 marks[TBTRUNK_MAX_RAILS];
};

/**
 * struct tbtrunk_leg - One direction of a rail, as its queue sees it
 * @ring: The ring
 * @queue: The queue
 * @posted: Frames given to @ring in this connection
 * @reaped: Frames taken off it
 * @limit: Slots get frames only up to this one, so that a fence always fits
 * @fences: Fences among those that were sent or received
 * @cells: Memory for fences
 * @next_cell: The cell to post next
 * @oldest_cell: RX: the cell to reap next
 * @silent: Frames posted since the last one that interrupts
 * @link: Selects the mapping of a pool
 */
struct tbtrunk_leg {
	struct tb_ring *ring;
	struct tbtrunk_queue *queue;
	u64 posted;
	u64 reaped;
	u64 limit;
	u64 fences;
	struct tbtrunk_cells cells;
	unsigned int next_cell;
	unsigned int oldest_cell;
	u16 silent;
	u8 link;
};

/**
 * struct tbtrunk_tx - What only a sending queue has
 * @received: Slots that the peer has
 * @flush: The user waits for this many to arrive
 * @done: Requests whose frames have left the rings
 * @sent: Slots of this connection that were used, for data or for padding
 * @credit: The peer's newest credit
 * @carried: The last credit that went in a fence with little in front of it.
 *	     The other direction reads it.
 * @owed: Mask of the legs that need padding for the last message to be proved
 */
struct tbtrunk_tx {
	u64 received;
	u64 flush;
	u32 done;
	u64 sent;
	u64 credit;
	atomic64_t carried;
	unsigned long owed;
};

/**
 * struct tbtrunk_progress - How far a receiving queue has got
 * @slot: Slots that have been filled
 * @padding: How many of them hold padding
 * @unreported: The first that no completion covers
 * @messages: Whole messages in them
 * @request: Requests that they have used up
 * @completion: Completions that have been written
 * @partial: The last of those ended inside a message
 */
struct tbtrunk_progress {
	u64 slot;
	u64 padding;
	u64 unreported;
	u64 messages;
	u32 request;
	u32 completion;
	bool partial;
};

/**
 * struct tbtrunk_news - What the sender has said, for a receiving queue
 * @sent: Slots that it has used in this connection
 * @ack: It wants a report once this many slots of data have arrived
 * @answer: The question that it had heard before it took @sent
 * @keeps: It wants a report after every %TBTRUNK_ACK_SLOTS
 * @final: It will send no more in this connection
 */
struct tbtrunk_news {
	u64 sent;
	u64 ack;
	u32 answer;
	bool keeps;
	bool final;
};

/**
 * struct tbtrunk_rx - What only a receiving queue has
 * @seen: Where it is if no frame was lost. Nothing of this is shown to anyone.
 * @proved: Where it is known to be
 * @asked: What @seen was at the time of @question
 * @question: Number of the latest question to the sender
 * @asking: That has had no answer
 * @base: The slot at which this connection started
 * @walk: Position of @seen
 * @due: Mask of the legs on which a fence comes next
 * @dirty: Mask of the legs on which padding has yet to prove @seen
 * @laggard: The leg whose frames have been the last to come
 * @cramped: Posting waits for completions to be collected
 * @news: From the sender
 * @told_credit: The credit in the last report
 * @told_received: The slots of data in it
 * @told_question: The question in it
 * @credit: What the sender may be given. The other direction reads it.
 * @heard: The credit in the peer's last fence. The other direction reads it.
 */
struct tbtrunk_rx {
	struct tbtrunk_progress seen, proved, asked;
	u32 question;
	bool asking;
	u64 base;
	struct tbtrunk_walk walk;
	unsigned long due;
	unsigned long dirty;
	unsigned int laggard;
	bool cramped;
	struct tbtrunk_news news;
	u64 told_credit;
	u64 told_received;
	u32 told_question;
	atomic64_t credit;
	atomic64_t heard;
};

/**
 * struct tbtrunk_owner - Whom a queue works for
 * @wait: Woken with the queue's own, for those who wait for both directions
 * @attention: Asks for a look at the queue's snapshot. May not sleep.
 * @data: Passed to @attention
 */
struct tbtrunk_owner {
	wait_queue_head_t wait;
	void (*attention)(void *data);
	void *data;
};

/**
 * struct tbtrunk_queue - One direction of a session
 * @dir: Which one
 * @twin: The other
 * @owner: Its owner
 * @wait: Woken for completions and for room
 * @status: Count on the status page
 * @irq: ``TBTRUNK_IRQ_*``, and a bit for each leg that is masked
 * @work: Runs the queue after an interrupt
 * @timer: Turns interrupts on again after polling
 * @lock: Protects the fields below and the rings. Taken in softirqs.
 * @running: The queue owns the rings of its legs
 * @error: The session has ended with this
 * @restarts: Times that its counts have started afresh. Also read without @lock.
 * @fault: Why the queue stopped itself
 * @faulty: The leg on which it saw that
 * @head: Requests accepted
 * @next: Requests posted in full
 * @tail: Requests completed
 * @cq_head: Completions that the user may have
 * @cq_tail: Completions collected
 * @queued: Slots accepted
 * @posted: Slots given to the rings
 * @succeeded: Requests that succeeded
 * @credits: The sender waits for more credit than the first
 * @nonce: What the fences of this connection hold
 * @kind: Kind of the receives that @posted has got to
 * @walk: Position of @posted
 * @full: Leg that was full when posting last stopped, or %NULL
 * @tx: The rest, if @dir is %TBTRUNK_TX
 * @rx: The rest, if it is %TBTRUNK_RX
 * @nr_legs: Entries in @legs
 * @legs: The rails of the connection
 * @stripe: Pattern of the connection
 * @requests: Ring of requests
 * @completions: Ring of completions. Each request has one reserved, and so has
 *		 each posted slot of a receive that is not exact.
 */
struct tbtrunk_queue {
	enum tbtrunk_dir dir;
	struct tbtrunk_queue *twin;
	struct tbtrunk_owner *owner;
	wait_queue_head_t wait;
	atomic64_t *status;
	atomic_t irq;
	struct work_struct work;
	struct timer_list timer;

	spinlock_t lock; /* See above */
	bool running;
	int error;
	u32 restarts;
	enum tbtrunk_cause fault;
	unsigned int faulty;
	u32 head, next, tail;
	u32 cq_head, cq_tail;
	u64 queued, posted;
	u64 succeeded;
	bool credits;
	u32 nonce;
	enum tbtrunk_kind kind;
	struct tbtrunk_walk walk;
	struct tbtrunk_leg *full;
	union {
		struct tbtrunk_tx tx;
		struct tbtrunk_rx rx;
	};
	unsigned int nr_legs;
	struct tbtrunk_leg legs[TBTRUNK_MAX_RAILS];
	struct tbtrunk_stripe stripe;
	struct tbtrunk_request requests[TBTRUNK_MAX_REQUESTS];
	struct tbtrunk_completion completions[TBTRUNK_MAX_COMPLETIONS];
} ____cacheline_aligned;

/* Interrupts are the queue's, and not its owner's */
#define TBTRUNK_IRQ_OWNED	BIT(TBTRUNK_MAX_RAILS)
/* A caller polls, so no leg is unmasked */
#define TBTRUNK_IRQ_POLLED	BIT(TBTRUNK_MAX_RAILS + 1)

/**
 * struct tbtrunk_snapshot - What the owner may know about a queue
 * @fault: Why it stopped itself, if it did
 * @faulty: The leg on which it saw that
 * @frames: Frames that each leg has sent or received in this connection
 * @data: How many of those were no fences
 * @held: TX: how many of them have yet to leave their ring
 * @received: Slots of data that are known to have arrived in this session
 * @queued: TX: slots that were accepted
 * @posted: TX: those of them that have gone to the rings
 * @flush: TX: the user waits for this many to arrive
 * @sent: TX: slots used in this connection
 * @credit: RX: what the sender may be given
 * @messages: RX: whole messages in @received
 * @question: RX: number of the latest question
 * @whole: RX: @received ends with a message
 * @due: RX: the sender should hear of this before the next keep-alive
 * @awaited: RX: the leg of the next frame, or %-1 if that has no descriptor
 */
struct tbtrunk_snapshot {
	enum tbtrunk_cause fault;
	unsigned int faulty;
	u64 frames[TBTRUNK_MAX_RAILS];
	u64 data[TBTRUNK_MAX_RAILS];
	u32 held[TBTRUNK_MAX_RAILS];
	u64 received;
	u64 queued;
	u64 posted;
	u64 flush;
	u64 sent;
	u64 credit;
	u64 messages;
	u32 question;
	bool whole;
	bool due;
	int awaited;
};

static inline u64 tbtrunk_snapshot_frames(const struct tbtrunk_snapshot *snap)
{
	unsigned int i;
	u64 sum = 0;

	for (i = 0; i < TBTRUNK_MAX_RAILS; i++)
		sum += snap->frames[i];
	return sum;
}

/* Completions that can be collected. Needs no lock. */
static inline u32 tbtrunk_queue_ready(const struct tbtrunk_queue *q)
{
	/* Pairs with the release in tbtrunk_queue_publish() */
	return smp_load_acquire(&q->cq_head) - READ_ONCE(q->cq_tail);
}

static inline bool tbtrunk_queue_has_room(const struct tbtrunk_queue *q)
{
	u32 requests = READ_ONCE(q->head) - READ_ONCE(q->tail);

	return requests < TBTRUNK_MAX_REQUESTS &&
	       requests + READ_ONCE(q->cq_head) - READ_ONCE(q->cq_tail) < 2 * TBTRUNK_MAX_REQUESTS;
}

/* Whether a request waits for the rings or for credit. Without the lock, a hint. */
static inline bool tbtrunk_queue_backlog(const struct tbtrunk_queue *q)
{
	return READ_ONCE(q->next) != READ_ONCE(q->head);
}

void tbtrunk_queue_init(struct tbtrunk_queue *q, enum tbtrunk_dir dir,
			struct tbtrunk_queue *twin, struct tbtrunk_owner *owner,
			atomic64_t *status);
void tbtrunk_queue_destroy(struct tbtrunk_queue *q);

/* For the user of the session */
int tbtrunk_queue_add(struct tbtrunk_queue *q, struct tbtrunk_pool *pool,
		      const struct tbtrunk_op *op);
void tbtrunk_queue_run(struct tbtrunk_queue *q);
void tbtrunk_queue_run_both(struct tbtrunk_queue *rx);
void tbtrunk_queue_poll(struct tbtrunk_queue *q);
void tbtrunk_queue_arm(struct tbtrunk_queue *q);
void tbtrunk_queue_arm_later(struct tbtrunk_queue *q);
u32 tbtrunk_queue_peek(struct tbtrunk_queue *q, struct tbtrunk_completion **first);
void tbtrunk_queue_consume(struct tbtrunk_queue *q, u32 count);
bool tbtrunk_tx_extend(struct tbtrunk_queue *q, u64 length);
u64 tbtrunk_tx_flush(struct tbtrunk_queue *q);
bool tbtrunk_tx_arrived(struct tbtrunk_queue *q, u64 slots);
void tbtrunk_rx_salvage(struct tbtrunk_queue *q);

/* For the connection */
void tbtrunk_queue_attach(struct tbtrunk_queue *q, struct tb_ring *ring,
			  const struct tbtrunk_cells *cells, unsigned int link);
void tbtrunk_queue_prepare(struct tbtrunk_queue *q, const u8 *weights,
			   unsigned int unit, u32 nonce);
int tbtrunk_tx_rewind(struct tbtrunk_queue *q, u64 received);
void tbtrunk_rx_rewind(struct tbtrunk_queue *q);
void tbtrunk_queue_start(struct tbtrunk_queue *q);
void tbtrunk_queue_waive_credits(struct tbtrunk_queue *q);
void tbtrunk_queue_snapshot(struct tbtrunk_queue *q, struct tbtrunk_snapshot *snap);
int tbtrunk_tx_hear(struct tbtrunk_queue *q, u64 credit, u64 received);
int tbtrunk_rx_hear(struct tbtrunk_queue *q, const struct tbtrunk_news *news);
void tbtrunk_rx_told(struct tbtrunk_queue *q, const struct tbtrunk_snapshot *snap);
void tbtrunk_queue_stop(struct tbtrunk_queue *q);
void tbtrunk_queue_detach(struct tbtrunk_queue *q);
void tbtrunk_queue_end(struct tbtrunk_queue *q, int error);
void tbtrunk_queue_restart(struct tbtrunk_queue *q);

#endif
