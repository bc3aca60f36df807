// SPDX-License-Identifier: GPL-2.0-only
/*
 * USB4STREAM trunks: requests, completions and interrupts of a queue
 *
 * Interrupts follow the rule of NAPI: a leg is masked at its first, the queue
 * is run with a budget, and only a queue that is idle unmasks again. It unmasks
 * just the leg that it waits for, since frames on the others complete nothing.
 */

#include "frames.h"
#include "timeouts.h"

/* Writes a completion of @req at @index if it needs one. Returns the next index. */
u32 tbtrunk_queue_write(struct tbtrunk_queue *q, u32 index, const struct tbtrunk_request *req,
			u64 offset, u64 length, u16 flags, int status)
{
	if (!status && req->flags & TBTRUNK_OP_UNSIGNALED)
		return index;

	q->completions[index % TBTRUNK_MAX_COMPLETIONS] = (struct tbtrunk_completion) {
		.cookie = req->cookie,
		.offset = offset,
		.length = length,
		.status = status,
		.opcode = q->dir == TBTRUNK_TX ? TBTRUNK_OP_SEND : TBTRUNK_OP_RECV,
		.flags = flags,
	};
	return index + 1;
}

/* Retires the requests before @tail, and shows the completions before @cq_head */
void tbtrunk_queue_publish(struct tbtrunk_queue *q, u32 tail, u32 cq_head, bool succeeded)
{
	u32 i, count = tail - q->tail;

	lockdep_assert_held(&q->lock);

	/* Whoever sees a completion may unregister its pool */
	for (i = q->tail; i != tail; i++)
		atomic_dec_return_release(&tbtrunk_queue_request(q, i)->pool->requests);

	WRITE_ONCE(q->tail, tail);
	/* Pairs with the acquire in tbtrunk_queue_ready() */
	smp_store_release(&q->cq_head, cq_head);

	if (count && succeeded) {
		q->succeeded += count;
		atomic64_set_release(q->status, q->succeeded);
	}
}

/* Completes the oldest request as a whole */
void tbtrunk_queue_complete(struct tbtrunk_queue *q, int status)
{
	const struct tbtrunk_request *req = tbtrunk_queue_request(q, q->tail);
	u32 cq_head = tbtrunk_queue_write(q, q->cq_head, req, req->offset,
					  status ? 0 : req->length,
					  TBTRUNK_COMPLETION_RELEASED, status);

	tbtrunk_queue_publish(q, q->tail + 1, cq_head, !status);
}

void tbtrunk_queue_wake(struct tbtrunk_queue *q)
{
	if (wq_has_sleeper(&q->wait))
		wake_up_all(&q->wait);
	if (wq_has_sleeper(&q->owner->wait))
		wake_up_all(&q->owner->wait);
}

/* Gives the rings and their interrupts back to the owner */
static void tbtrunk_queue_release(struct tbtrunk_queue *q)
{
	unsigned long masked = atomic_xchg(&q->irq, 0);
	unsigned int i;

	q->running = false;
	for_each_set_bit(i, &masked, q->nr_legs)
		tb_ring_unmask(q->legs[i].ring);
}

void tbtrunk_queue_fault(struct tbtrunk_queue *q, enum tbtrunk_cause cause, unsigned int leg)
{
	q->fault = cause;
	q->faulty = leg;
	tbtrunk_queue_release(q);
	tbtrunk_queue_attention(q);
}

/* Unmasks the leg that the queue waits for. If so, it must be reaped once more. */
static bool tbtrunk_queue_unmask(struct tbtrunk_queue *q)
{
	unsigned long leg;

	if (!q->running || atomic_read(&q->irq) & TBTRUNK_IRQ_POLLED)
		return false;

	leg = q->dir == TBTRUNK_TX ? tbtrunk_tx_awaited(q) : tbtrunk_rx_awaited(q);
	if (!(atomic_read(&q->irq) & leg))
		return false;

	atomic_andnot(leg, &q->irq);
	tb_ring_unmask(q->legs[__ffs(leg)].ring);
	return true;
}

static void tbtrunk_queue_turn(struct tbtrunk_queue *q)
{
	u32 tail = q->tail, cq_head = q->cq_head;
	int budget = TBTRUNK_BUDGET;

	lockdep_assert_held(&q->lock);

	if (!q->running)
		return;

	do {
		if (q->dir == TBTRUNK_TX) {
			tbtrunk_tx_reap(q);
			tbtrunk_tx_post(q);
		} else {
			budget = tbtrunk_rx_reap(q, budget);
			if (q->running)
				tbtrunk_rx_post(q);
		}

		budget -= TBTRUNK_BUDGET / (2 * TBTRUNK_MAX_RAILS);
	} while (budget > 0 && tbtrunk_queue_unmask(q));

	if (budget <= 0)
		tbtrunk_queue_schedule(q);
	if (tail != q->tail || cq_head != q->cq_head)
		tbtrunk_queue_wake(q);
}

void __tbtrunk_queue_run(struct tbtrunk_queue *q)
{
	tbtrunk_queue_turn(q);
	if (q->dir == TBTRUNK_RX && tbtrunk_rx_report_due(q))
		tbtrunk_queue_attention(q);
}

/* Reaps what is done and posts what fits, with one doorbell per rail */
void tbtrunk_queue_run(struct tbtrunk_queue *q)
{
	guard(spinlock_bh)(&q->lock);
	__tbtrunk_queue_run(q);
}

/* Runs @rx and then its twin, whose fences may save a report of the new receives */
void tbtrunk_queue_run_both(struct tbtrunk_queue *rx)
{
	scoped_guard(spinlock_bh, &rx->lock)
		tbtrunk_queue_turn(rx);

	tbtrunk_queue_run(rx->twin);

	guard(spinlock_bh)(&rx->lock);
	if (tbtrunk_rx_report_due(rx))
		tbtrunk_queue_attention(rx);
}

static void tbtrunk_queue_work(struct work_struct *work)
{
	struct tbtrunk_queue *q = container_of(work, typeof(*q), work);

	guard(spinlock_bh)(&q->lock);
	if (q->running)
		__tbtrunk_queue_run(q);
	else
		tbtrunk_queue_attention(q);
}

/*
 * The flag of a poller and the masks share a word, so that either this sees
 * that the poller has left, or tbtrunk_queue_arm() sees the mask.
 */
static bool tbtrunk_leg_notify(void *data)
{
	struct tbtrunk_leg *leg = data;
	struct tbtrunk_queue *q = leg->queue;
	int irq = atomic_read(&q->irq);

	while (irq & TBTRUNK_IRQ_OWNED &&
	       !atomic_try_cmpxchg(&q->irq, &irq, irq | BIT(leg - q->legs)))
		;

	if (!(irq & TBTRUNK_IRQ_POLLED))
		tbtrunk_queue_schedule(q);
	return irq & TBTRUNK_IRQ_OWNED;
}

/* Runs the queue and unmasks nothing. It must be armed afterwards. */
void tbtrunk_queue_poll(struct tbtrunk_queue *q)
{
	if (timer_pending(&q->timer))
		timer_delete(&q->timer);

	guard(spinlock_bh)(&q->lock);
	if (q->running && !(atomic_read(&q->irq) & TBTRUNK_IRQ_POLLED))
		atomic_or(TBTRUNK_IRQ_POLLED, &q->irq);
	__tbtrunk_queue_run(q);
}

/* Lets interrupts run the queue again */
void tbtrunk_queue_arm(struct tbtrunk_queue *q)
{
	if (!(atomic_read(&q->irq) & TBTRUNK_IRQ_POLLED))
		return;

	guard(spinlock_bh)(&q->lock);
	atomic_fetch_andnot(TBTRUNK_IRQ_POLLED, &q->irq);
	__tbtrunk_queue_run(q);
}

/* The same, unless the caller comes back to poll soon */
void tbtrunk_queue_arm_later(struct tbtrunk_queue *q)
{
	if (atomic_read(&q->irq) & TBTRUNK_IRQ_POLLED)
		mod_timer(&q->timer, jiffies + TBTRUNK_POLL_GRACE);
}

static void tbtrunk_queue_timer(struct timer_list *timer)
{
	tbtrunk_queue_arm(container_of(timer, struct tbtrunk_queue, timer));
}

/* @q must be zeroed */
void tbtrunk_queue_init(struct tbtrunk_queue *q, enum tbtrunk_dir dir,
			struct tbtrunk_queue *twin, struct tbtrunk_owner *owner,
			atomic64_t *status)
{
	q->dir = dir;
	q->twin = twin;
	q->owner = owner;
	q->status = status;
	init_waitqueue_head(&q->wait);
	spin_lock_init(&q->lock);
	INIT_WORK(&q->work, tbtrunk_queue_work);
	timer_setup(&q->timer, tbtrunk_queue_timer, 0);
}

/* Neither this queue nor its twin may be running */
void tbtrunk_queue_destroy(struct tbtrunk_queue *q)
{
	timer_shutdown_sync(&q->timer);
	cancel_work_sync(&q->work);
}

/**
 * tbtrunk_queue_add() - Accept an operation
 * @q: The queue. Run it after a batch of operations.
 * @pool: Pool that holds the buffer. The caller keeps it from being freed.
 * @op: An operation that has been checked against @pool
 *
 * Return: %0, %-EAGAIN if the queue is full, %-ENOENT if the pool is being
 * unregistered, or the error that ended the queue.
 */
int tbtrunk_queue_add(struct tbtrunk_queue *q, struct tbtrunk_pool *pool,
		      const struct tbtrunk_op *op)
{
	struct tbtrunk_request *req;

	guard(spinlock_bh)(&q->lock);
	if (q->error)
		return q->error;
	if (!tbtrunk_queue_has_room(q))
		return -EAGAIN;
	if (!atomic_inc_unless_negative(&pool->requests))
		return -ENOENT;

	req = tbtrunk_queue_request(q, q->head);
	*req = (struct tbtrunk_request) {
		.pool = pool,
		.offset = op->offset,
		.length = op->length,
		.cookie = op->cookie,
		.start = q->queued,
		.end = q->queued + tbtrunk_slots(op->length),
		.flags = op->flags,
	};
	WRITE_ONCE(q->head, q->head + 1);

	/* A peer that has not posted yet may be in poll(), waiting for this */
	if (q->dir == TBTRUNK_TX && !q->queued)
		tbtrunk_queue_attention(q);
	q->queued = req->end;
	return 0;
}

/**
 * tbtrunk_queue_peek() - Look at the oldest completions
 * @q: The queue. Collectors serialize among themselves.
 * @first: Set to the oldest. It stays valid until it is consumed.
 *
 * Return: The number of completions that are contiguous at @first.
 */
u32 tbtrunk_queue_peek(struct tbtrunk_queue *q, struct tbtrunk_completion **first)
{
	u32 index = q->cq_tail % TBTRUNK_MAX_COMPLETIONS;

	*first = &q->completions[index];
	return min(tbtrunk_queue_ready(q), TBTRUNK_MAX_COMPLETIONS - index);
}

void tbtrunk_queue_consume(struct tbtrunk_queue *q, u32 count)
{
	bool was_full;

	guard(spinlock_bh)(&q->lock);
	was_full = !tbtrunk_queue_has_room(q);
	WRITE_ONCE(q->cq_tail, q->cq_tail + count);

	if (q->dir == TBTRUNK_RX && q->rx.cramped)
		__tbtrunk_queue_run(q);
	if (was_full)
		tbtrunk_queue_wake(q);
}

/*
 * Adds a stopped ring as the next leg. Until the queue is started and after it
 * is stopped, the ring is the owner's and its interrupts ask for attention.
 */
void tbtrunk_queue_attach(struct tbtrunk_queue *q, struct tb_ring *ring,
			  const struct tbtrunk_cells *cells, unsigned int link)
{
	struct tbtrunk_leg *leg;

	guard(spinlock_bh)(&q->lock);
	leg = &q->legs[q->nr_legs++];
	*leg = (struct tbtrunk_leg){ .ring = ring, .queue = q, .cells = *cells, .link = link };
	tbtrunk_leg_set_limit(leg);
	tb_ring_set_direct(ring, tbtrunk_leg_notify, leg);
}

/* Sets the sender's terms and nonce once the legs are attached. Rewind it next. */
void tbtrunk_queue_prepare(struct tbtrunk_queue *q, const u8 *weights,
			   unsigned int unit, u32 nonce)
{
	guard(spinlock_bh)(&q->lock);
	tbtrunk_stripe_init(&q->stripe, weights, q->nr_legs, unit);
	q->walk = (struct tbtrunk_walk){};
	q->kind = TBTRUNK_KIND_PACKED;
	q->nonce = nonce;
	q->credits = true;
	q->fault = TBTRUNK_CAUSE_NONE;
	q->full = NULL;
}

/* Hands the rings, which must be running and empty, to the queue */
void tbtrunk_queue_start(struct tbtrunk_queue *q)
{
	guard(spinlock_bh)(&q->lock);
	q->running = true;
	atomic_set(&q->irq, TBTRUNK_IRQ_OWNED);
	__tbtrunk_queue_run(q);
}

/*
 * Lets frames wait in the TX rings. A question proves nothing while they do, so
 * the receives must all have gaps, and always reach past the next checkpoint.
 */
void tbtrunk_queue_waive_credits(struct tbtrunk_queue *q)
{
	guard(spinlock_bh)(&q->lock);
	q->credits = false;
	__tbtrunk_queue_run(q);
}

void tbtrunk_queue_snapshot(struct tbtrunk_queue *q, struct tbtrunk_snapshot *snap)
{
	unsigned int i;

	guard(spinlock_bh)(&q->lock);
	*snap = (struct tbtrunk_snapshot){ .fault = q->fault, .faulty = q->faulty };

	for (i = 0; i < q->nr_legs; i++) {
		snap->frames[i] = q->dir == TBTRUNK_TX ? q->legs[i].posted : q->legs[i].reaped;
		snap->data[i] = snap->frames[i] - q->legs[i].fences;
		snap->held[i] = snap->frames[i] - q->legs[i].reaped;
	}

	if (q->dir == TBTRUNK_RX) {
		tbtrunk_rx_snapshot(q, snap);
		return;
	}

	snap->received = q->tx.received;
	snap->queued = q->queued;
	snap->posted = q->posted;
	snap->flush = q->tx.flush;
	snap->sent = q->tx.sent;
}

/* Takes what is done one last time, and gives the rings back to the owner */
void tbtrunk_queue_stop(struct tbtrunk_queue *q)
{
	guard(spinlock_bh)(&q->lock);
	if (!q->running)
		return;

	if (q->dir == TBTRUNK_TX)
		tbtrunk_tx_reap(q);
	else
		tbtrunk_rx_reap(q, TBTRUNK_MAX_WINDOW);
	tbtrunk_queue_release(q);
	tbtrunk_queue_wake(q);
}

/* Forgets the legs, whose rings must have been stopped */
void tbtrunk_queue_detach(struct tbtrunk_queue *q)
{
	guard(spinlock_bh)(&q->lock);
	q->nr_legs = 0;
}

/* Fails all outstanding and future requests. The queue must have no legs. */
void tbtrunk_queue_end(struct tbtrunk_queue *q, int error)
{
	guard(spinlock_bh)(&q->lock);

	while (q->tail != q->head) {
		/* The peer can know that a send arrived before its ring says so */
		bool ok = q->dir == TBTRUNK_TX &&
			  !tbtrunk_after(tbtrunk_queue_request(q, q->tail)->end, q->tx.received);

		tbtrunk_queue_complete(q, ok ? 0 : error);
	}
	WRITE_ONCE(q->next, q->head);
	q->error = error;
	atomic64_set_release(q->status, q->succeeded | TBTRUNK_STATUS_ENDED);
}

/* Opens an ended queue for a new session. Old completions stay. */
void tbtrunk_queue_restart(struct tbtrunk_queue *q)
{
	guard(spinlock_bh)(&q->lock);
	WRITE_ONCE(q->restarts, q->restarts + 1);
	q->error = 0;
	q->queued = 0;
	q->posted = 0;
	q->succeeded = 0;

	if (q->dir == TBTRUNK_TX)
		q->tx = (struct tbtrunk_tx){ .done = q->tail };
	else
		q->rx = (struct tbtrunk_rx) {
			.proved = { .request = q->tail, .completion = q->cq_head },
		};
	atomic64_set_release(q->status, 0);
}
