// SPDX-License-Identifier: GPL-2.0-only
/*
 * USB4STREAM trunks: posting receives, and proving what has landed in them
 *
 * Completions are written as frames are reaped, but beyond the part of the ring
 * that the user can see. They are published only once fences, padding or the
 * sender's count have shown that no frame before them was lost.
 */

#include "frames.h"
#include "trace.h"

static enum tbtrunk_kind tbtrunk_rx_kind(const struct tbtrunk_queue *q,
					 const struct tbtrunk_request *req)
{
	if (req->flags & TBTRUNK_OP_EXACT)
		return TBTRUNK_KIND_EXACT;
	if (req->flags & TBTRUNK_OP_GAPS && q->stripe.span <= TBTRUNK_MAX_SPAN)
		return TBTRUNK_KIND_GAPS;
	return TBTRUNK_KIND_PACKED;
}

/* Slots of this connection that have been reaped */
static u64 tbtrunk_rx_arrived(const struct tbtrunk_queue *q)
{
	return q->rx.seen.slot - q->rx.base;
}

static u64 tbtrunk_rx_received(const struct tbtrunk_queue *q)
{
	return q->rx.proved.slot - q->rx.proved.padding;
}

/* Slots that can be posted although each may end a message of its own */
static int tbtrunk_rx_spare(const struct tbtrunk_queue *q)
{
	return TBTRUNK_MAX_COMPLETIONS - TBTRUNK_MAX_REQUESTS -
	       (q->rx.seen.completion - q->cq_tail) - (u32)(q->posted - q->rx.seen.slot);
}

/* Each interrupts, since it can be the last frame that its leg gets of a message */
static void tbtrunk_rx_post_fences(struct tbtrunk_queue *q)
{
	unsigned long legs = tbtrunk_walk_checkpoint(&q->walk);
	unsigned int i;

	for_each_set_bit(i, &legs, TBTRUNK_MAX_RAILS) {
		struct tbtrunk_leg *leg = &q->legs[i];
		unsigned int cell = tbtrunk_cells_take(&leg->cells, &leg->next_cell);

		tb_ring_post(leg->ring, leg->cells.dma + cell * sizeof(struct tbtrunk_fence),
			     0, 0, 0);
		leg->posted++;
		tbtrunk_leg_interrupt(leg);
	}
}

/* A credit names one kind, so all slots of another must have been proved first */
static bool tbtrunk_rx_set_kind(struct tbtrunk_queue *q, enum tbtrunk_kind kind)
{
	if (kind == q->kind)
		return true;
	if (q->rx.proved.slot != q->posted || q->rx.due)
		return false;

	q->kind = kind;
	tbtrunk_walk_checkpoint(&q->walk);
	q->rx.walk = q->walk;
	q->rx.dirty = 0;
	return true;
}

/* Posts a part of the next request. Returns false if it must wait. */
static bool tbtrunk_rx_post_run(struct tbtrunk_queue *q)
{
	const struct tbtrunk_request *req = tbtrunk_queue_request(q, q->next);
	bool exact = req->flags & TBTRUNK_OP_EXACT;
	u32 count;

	if (!tbtrunk_rx_set_kind(q, tbtrunk_rx_kind(q, req)))
		return false;

	count = min_t(u64, req->end - q->posted, TBTRUNK_MAX_RUN - q->walk.run);
	q->rx.cramped = !exact && tbtrunk_rx_spare(q) < (int)count;
	if (q->rx.cramped)
		return false;

	/* Unless it is exact, any frame can be the last of a message */
	tbtrunk_queue_fill(q, req, count, exact ? tbtrunk_quarter_ring(q) : 1, false);
	if (q->posted == req->end)
		WRITE_ONCE(q->next, q->next + 1);

	if ((exact && q->posted == req->end) || q->walk.run == TBTRUNK_MAX_RUN)
		tbtrunk_rx_post_fences(q);
	return !q->full;
}

/* Gives the rings the final address of as many slots as they hold */
void tbtrunk_rx_post(struct tbtrunk_queue *q)
{
	u64 posted = q->posted;
	unsigned int i;

	if (q->next == q->head || !tbtrunk_queue_can_post(q))
		return;

	for (i = 0; i < q->nr_legs; i++)
		tbtrunk_leg_set_limit(&q->legs[i]);
	while (q->next != q->head && tbtrunk_rx_post_run(q))
		;
	if (posted == q->posted)
		return;

	tbtrunk_queue_commit(q);
	atomic64_set(&q->rx.credit, tbtrunk_credit_make(q->posted - q->rx.base, q->kind));
}

/* No frame was lost up to @progress, so the user may have it */
static void tbtrunk_rx_prove(struct tbtrunk_queue *q, const struct tbtrunk_progress *progress)
{
	if (!tbtrunk_after(progress->slot, q->rx.proved.slot))
		return;

	q->rx.proved = *progress;
	tbtrunk_queue_publish(q, progress->request, progress->completion, true);
}

static bool tbtrunk_rx_fault(struct tbtrunk_queue *q, enum tbtrunk_cause cause,
			     unsigned int index, const struct ring_result *frame)
{
	trace_tbtrunk_bad_frame(q->nonce, index, q->legs[index].reaped - 1, frame->size,
				frame->eof, frame->damaged);
	tbtrunk_queue_fault(q, cause, index);
	return false;
}

static bool tbtrunk_frame_is_fence(const struct ring_result *frame)
{
	return !frame->damaged && frame->eof == TBTRUNK_EOF_MORE &&
	       frame->size == sizeof(struct tbtrunk_fence);
}

/* Whether @fence, the frame that @leg has just given, is in its own descriptor */
static bool tbtrunk_rx_fence_holds(struct tbtrunk_queue *q, struct tbtrunk_leg *leg,
				   const struct tbtrunk_fence *fence)
{
	leg->fences++;
	return le32_to_cpu(READ_ONCE(fence->nonce)) == q->nonce &&
	       le32_to_cpu(READ_ONCE(fence->frames)) == lower_32_bits(leg->reaped - 1);
}

/* Passes the credit in a fence on to the other direction */
static void tbtrunk_rx_heard(struct tbtrunk_queue *q, u64 credit)
{
	if (credit == atomic64_read(&q->rx.heard))
		return;

	atomic64_set(&q->rx.heard, credit);
	/* Pairs with the barrier in tbtrunk_tx_window() */
	smp_mb();
	if (tbtrunk_queue_backlog(q->twin) || READ_ONCE(q->twin->tx.owed))
		tbtrunk_queue_schedule(q->twin);
}

/* Takes the next fence of a checkpoint. Returns false if there is no good one. */
static bool tbtrunk_rx_reap_fence(struct tbtrunk_queue *q)
{
	unsigned int index = __ffs(q->rx.due);
	struct tbtrunk_leg *leg = &q->legs[index];
	const struct tbtrunk_fence *fence;
	struct ring_result frame;

	if (!tb_ring_reap(leg->ring, &frame))
		return false;
	leg->reaped++;

	fence = &leg->cells.fences[tbtrunk_cells_take(&leg->cells, &leg->oldest_cell)];
	if (!tbtrunk_frame_is_fence(&frame) || !tbtrunk_rx_fence_holds(q, leg, fence))
		return tbtrunk_rx_fault(q, TBTRUNK_CAUSE_RAIL, index, &frame);

	q->rx.due &= ~BIT(index);
	if (!q->rx.due) {
		tbtrunk_rx_heard(q, le64_to_cpu(fence->credit));
		q->rx.dirty = 0;
		tbtrunk_rx_prove(q, &q->rx.seen);
	}
	return true;
}

static u64 tbtrunk_request_offset(const struct tbtrunk_request *req, u64 slot)
{
	return req->offset + ((slot - req->start) << TBTRUNK_SLOT_SHIFT);
}

/* Covers what is unreported, up to @size bytes into the slot that is being reaped */
static void tbtrunk_rx_complete(struct tbtrunk_queue *q, const struct tbtrunk_request *req,
				u32 size, u16 flags)
{
	struct tbtrunk_progress *seen = &q->rx.seen;
	u64 length = ((seen->slot - seen->unreported) << TBTRUNK_SLOT_SHIFT) + size;

	if (seen->slot + 1 == req->end) {
		flags |= TBTRUNK_COMPLETION_RELEASED;
		seen->request++;
	}
	seen->completion = tbtrunk_queue_write(q, seen->completion, req,
					       tbtrunk_request_offset(req, seen->unreported),
					       length, flags, 0);
	seen->unreported = seen->slot + 1;
	seen->partial = flags & TBTRUNK_COMPLETION_MORE;
}

/* The user can write to this slot, so only the proof is taken from it, and no credit */
static bool tbtrunk_rx_padding(struct tbtrunk_queue *q, const struct tbtrunk_request *req,
			       unsigned int index)
{
	struct tbtrunk_progress *seen = &q->rx.seen;

	if (q->kind != TBTRUNK_KIND_GAPS || seen->partial || seen->unreported != seen->slot ||
	    !tbtrunk_rx_fence_holds(q, &q->legs[index],
				    tbtrunk_pool_data(req->pool,
						      tbtrunk_request_offset(req, seen->slot))))
		return false;

	if (seen->slot + 1 == req->end)
		tbtrunk_rx_complete(q, req, 0, 0);
	seen->unreported = seen->slot + 1;
	seen->padding++;
	q->rx.dirty &= ~BIT(index);
	return true;
}

/* Takes the frame in the next slot. Returns false if there is no good one. */
static bool tbtrunk_rx_reap_slot(struct tbtrunk_queue *q)
{
	unsigned int index = tbtrunk_stripe_rail(&q->stripe, &q->rx.walk.cursor);
	struct tbtrunk_progress *seen = &q->rx.seen;
	const struct tbtrunk_request *req = tbtrunk_queue_request(q, seen->request);
	bool exact = q->kind == TBTRUNK_KIND_EXACT, last = seen->slot + 1 == req->end;
	struct tbtrunk_leg *leg = &q->legs[index];
	struct ring_result frame;
	bool end;

	if (seen->slot == q->posted || !tb_ring_reap(leg->ring, &frame))
		return false;
	leg->reaped++;

	end = frame.eof == TBTRUNK_EOF_LAST;
	if (frame.damaged ||
	    (!end && (frame.eof != TBTRUNK_EOF_MORE || frame.size != TBTRUNK_SLOT_SIZE))) {
		if (!tbtrunk_frame_is_fence(&frame) || !tbtrunk_rx_padding(q, req, index))
			return tbtrunk_rx_fault(q, TBTRUNK_CAUSE_RAIL, index, &frame);
	} else {
		q->rx.dirty = tbtrunk_queue_legs(q);
		if (end || last) {
			/* A loss, too, can move the end of a message */
			if (exact && (end != last || seen->partial))
				return tbtrunk_rx_fault(q, TBTRUNK_CAUSE_DOUBT, index, &frame);
			tbtrunk_rx_complete(q, req, frame.size, end ? 0 : TBTRUNK_COMPLETION_MORE);
			seen->messages += end;
		}
	}

	seen->slot++;
	tbtrunk_walk_step(&q->rx.walk, &q->stripe, index);
	if ((exact && last) || q->rx.walk.run == TBTRUNK_MAX_RUN)
		q->rx.due = tbtrunk_walk_checkpoint(&q->rx.walk);
	if (!q->rx.dirty)
		tbtrunk_rx_prove(q, seen);
	return true;
}

/*
 * Whether only the sender's count can prove what has been reaped. It must be a
 * count from after that: otherwise later frames may have moved up into a gap.
 */
static bool tbtrunk_rx_must_ask(const struct tbtrunk_queue *q)
{
	const struct tbtrunk_rx *rx = &q->rx;

	if (rx->seen.slot == rx->proved.slot || rx->asking || rx->due ||
	    rx->news.sent > tbtrunk_rx_arrived(q))
		return false;

	return rx->news.sent == tbtrunk_rx_arrived(q) || rx->seen.slot == q->posted ||
	       (q->kind == TBTRUNK_KIND_PACKED && rx->seen.completion != rx->proved.completion);
}

/* Takes frames off the rings in the order of their slots. Returns the rest of @budget. */
int tbtrunk_rx_reap(struct tbtrunk_queue *q, int budget)
{
	struct tbtrunk_rx *rx = &q->rx;

	while (budget > 0 && (rx->due ? tbtrunk_rx_reap_fence(q) : tbtrunk_rx_reap_slot(q)))
		budget--;
	if (q->fault)
		return budget;

	if (rx->news.final) {
		if (rx->news.sent == tbtrunk_rx_arrived(q))
			tbtrunk_rx_prove(q, &rx->seen);
	} else if (budget > 0 && tbtrunk_rx_must_ask(q)) {
		rx->asked = rx->seen;
		rx->asking = true;
		rx->question++;
	}
	return budget;
}

/* The leg whose frame is to be reaped next, or %-1 if no descriptor is posted */
static int tbtrunk_rx_oldest(const struct tbtrunk_queue *q)
{
	if (q->rx.due)
		return __ffs(q->rx.due);
	if (q->rx.seen.slot == q->posted)
		return -1;
	return tbtrunk_stripe_rail(&q->stripe, &q->rx.walk.cursor);
}

/**
 * tbtrunk_rx_awaited() - Choose the one leg whose interrupt is needed next
 * @q: A queue that has been reaped
 *
 * The oldest leg always will do, but is often not the last to be ready. Another
 * will do as well if it is sure to get a frame that interrupts, before anything
 * is proved and before the sender runs out of credit.
 *
 * Return: A mask with that leg, or %0.
 */
unsigned long tbtrunk_rx_awaited(struct tbtrunk_queue *q)
{
	u64 credit = max_t(u64, q->rx.told_credit, atomic64_read(&q->twin->tx.carried));
	u64 arrived = tbtrunk_rx_arrived(q), left = tbtrunk_credit_left(credit, arrived);
	int oldest = tbtrunk_rx_oldest(q);
	struct tbtrunk_rx *rx = &q->rx;
	unsigned int index;

	if (oldest < 0)
		return 0;
	if (!q->credits)
		left = q->posted - rx->seen.slot;
	if (rx->due || !left || rx->news.final || q->kind == TBTRUNK_KIND_PACKED)
		return BIT(oldest);

	if (q->kind == TBTRUNK_KIND_EXACT) {
		left = min(left, tbtrunk_queue_request(q, rx->seen.request)->end - rx->seen.slot);
		index = tbtrunk_stripe_at(&q->stripe, arrived + left - 1);
		return BIT(tb_ring_done(q->legs[index].ring) ? oldest : index);
	}

	/* Padding goes on every leg */
	if (tb_ring_done(q->legs[rx->laggard].ring))
		rx->laggard = oldest;
	if (left < q->stripe.span || (rx->dirty && !(rx->dirty & BIT(rx->laggard))))
		return BIT(oldest);
	return BIT(rx->laggard);
}

/* Whether the sender should hear about this queue before the next keep-alive */
bool tbtrunk_rx_report_due(struct tbtrunk_queue *q)
{
	const struct tbtrunk_rx *rx = &q->rx;
	u64 received = tbtrunk_rx_received(q);

	if (!q->running)
		return false;
	if (rx->question != rx->told_question)
		return true;
	if ((q->credits || !rx->told_credit) &&
	    tbtrunk_credit_due(atomic64_read(&rx->credit), rx->told_credit,
			       atomic64_read(&q->twin->tx.carried), tbtrunk_rx_arrived(q)))
		return true;

	if (received == rx->told_received)
		return false;
	if (rx->news.final ||
	    (rx->news.keeps && received - rx->told_received >= TBTRUNK_ACK_SLOTS))
		return true;
	return tbtrunk_after(rx->news.ack, rx->told_received) &&
	       !tbtrunk_after(rx->news.ack, received);
}

void tbtrunk_rx_snapshot(struct tbtrunk_queue *q, struct tbtrunk_snapshot *snap)
{
	const struct tbtrunk_progress *proved = &q->rx.proved;

	snap->received = tbtrunk_rx_received(q);
	snap->credit = atomic64_read(&q->rx.credit);
	snap->messages = proved->messages;
	snap->question = q->rx.question;
	snap->whole = !proved->partial && proved->unreported == proved->slot;
	snap->due = tbtrunk_rx_report_due(q);
	snap->awaited = q->running ? tbtrunk_rx_oldest(q) : -1;
}

/* Notes that a report has been made from @snap */
void tbtrunk_rx_told(struct tbtrunk_queue *q, const struct tbtrunk_snapshot *snap)
{
	guard(spinlock_bh)(&q->lock);
	q->rx.told_credit = snap->credit;
	q->rx.told_received = snap->received;
	q->rx.told_question = snap->question;

	/* Whatever happened since the snapshot may not have asked */
	if (tbtrunk_rx_report_due(q))
		tbtrunk_queue_attention(q);
}

/* Takes in the sender's report. Returns %0 or %-EPROTO. */
int tbtrunk_rx_hear(struct tbtrunk_queue *q, const struct tbtrunk_news *news)
{
	struct tbtrunk_rx *rx = &q->rx;

	guard(spinlock_bh)(&q->lock);
	rx->news = *news;

	if (q->running && rx->asking && news->answer == rx->question) {
		if (news->sent < rx->asked.slot - rx->base)
			return -EPROTO;

		rx->asking = false;
		if (news->sent == rx->asked.slot - rx->base)
			tbtrunk_rx_prove(q, &rx->asked);
		tbtrunk_queue_wake(q);
	}
	__tbtrunk_queue_run(q);
	return 0;
}

/* Forgets what was not proved, so that a new connection brings it again */
void tbtrunk_rx_rewind(struct tbtrunk_queue *q)
{
	struct tbtrunk_progress proved;

	guard(spinlock_bh)(&q->lock);
	proved = q->rx.proved;
	q->rx = (struct tbtrunk_rx) {
		.seen = proved,
		.proved = proved,
		.base = proved.slot,
		.told_received = proved.slot - proved.padding,
	};
	q->posted = proved.slot;
	WRITE_ONCE(q->next, q->tail);
}

/*
 * Reports the proved start of a message that will never end, since its sender
 * counts that as delivered. The queue must be about to end.
 */
void tbtrunk_rx_salvage(struct tbtrunk_queue *q)
{
	struct tbtrunk_progress *proved = &q->rx.proved;
	const struct tbtrunk_request *req;

	guard(spinlock_bh)(&q->lock);
	if (proved->unreported == proved->slot)
		return;

	req = tbtrunk_queue_request(q, q->tail);
	proved->completion =
		tbtrunk_queue_write(q, q->cq_head, req,
				    tbtrunk_request_offset(req, proved->unreported),
				    (proved->slot - proved->unreported) << TBTRUNK_SLOT_SHIFT,
				    TBTRUNK_COMPLETION_MORE, 0);
	proved->unreported = proved->slot;
	proved->partial = true;
	tbtrunk_queue_publish(q, q->tail, proved->completion, true);
}
