// SPDX-License-Identifier: GPL-2.0-only
/*
 * USB4STREAM trunks: sessions
 *
 * A session is what a user of a trunk holds. It knows nothing of files or user
 * pointers, and of its trunk only how to ask for attention.
 */

#include <linux/hrtimer.h>
#include <linux/random.h>
#include <linux/slab.h>

#include "session.h"

static void tbtrunk_session_attention(struct tbtrunk_session *session)
{
	session->owner.attention(session->owner.data);
}

/* @attention is called with @data when the session has news. It may not sleep. */
struct tbtrunk_session *tbtrunk_session_alloc(void (*attention)(void *data), void *data)
{
	struct tbtrunk_session *session;
	struct tbtrunk_queue *tx, *rx;

	session = kvzalloc_obj(*session, GFP_KERNEL_ACCOUNT);
	if (!session)
		return NULL;

	session->status = (void *)get_zeroed_page(GFP_KERNEL_ACCOUNT);
	if (!session->status) {
		kvfree(session);
		return NULL;
	}

	session->id = get_random_u32_above(0);
	init_waitqueue_head(&session->owner.wait);
	session->owner.attention = attention;
	session->owner.data = data;
	tbtrunk_mapper_init(&session->mapper, attention, data);

	tx = &session->queues[TBTRUNK_TX];
	rx = &session->queues[TBTRUNK_RX];
	tbtrunk_queue_init(tx, TBTRUNK_TX, rx, &session->owner,
			   (atomic64_t *)&session->status->sends);
	tbtrunk_queue_init(rx, TBTRUNK_RX, tx, &session->owner,
			   (atomic64_t *)&session->status->recvs);
	return session;
}

/* The trunk must have let go of it. This can wait for an exporter. */
void tbtrunk_session_free(struct tbtrunk_session *session)
{
	tbtrunk_queue_destroy(&session->queues[TBTRUNK_RX]);
	tbtrunk_queue_destroy(&session->queues[TBTRUNK_TX]);
	tbtrunk_mapper_destroy(&session->mapper);
	free_page((unsigned long)session->status);
	kvfree(session);
}

void tbtrunk_session_wake(struct tbtrunk_session *session)
{
	wake_up_all(&session->queues[TBTRUNK_TX].wait);
	wake_up_all(&session->queues[TBTRUNK_RX].wait);
	wake_up_all(&session->owner.wait);
}

void tbtrunk_session_set_state(struct tbtrunk_session *session,
			       enum tbtrunk_session_state state)
{
	WRITE_ONCE(session->state, state);
	tbtrunk_session_wake(session);
}

/* A wish to end at once stands until the session has */
void tbtrunk_session_set_wish(struct tbtrunk_session *session, enum tbtrunk_wish wish)
{
	if (wish <= session->wish)
		return;

	session->wish = wish;
	session->wished = jiffies;
	tbtrunk_session_attention(session);
}

/* What the session must end with at once, or %0 */
int tbtrunk_session_abort_error(const struct tbtrunk_session *session)
{
	if (session->wish == TBTRUNK_WISH_DISABLE)
		return -ENETDOWN;
	return session->wish == TBTRUNK_WISH_CANCEL ? -ECANCELED : 0;
}

/* Called once the session has no connection, and so no DMA */
void tbtrunk_session_end(struct tbtrunk_session *session, int error)
{
	/* A reader has a use for a part of a message */
	if (READ_ONCE(session->mode) == TBTRUNK_MODE_BYTES)
		tbtrunk_rx_salvage(&session->queues[TBTRUNK_RX]);

	tbtrunk_queue_end(&session->queues[TBTRUNK_TX], error);
	tbtrunk_queue_end(&session->queues[TBTRUNK_RX], error);
	/* Pairs with the acquire in tbtrunk_session_error() */
	smp_store_release(&session->error, error);
	tbtrunk_session_set_state(session, TBTRUNK_SESSION_ENDED);
}

/* Starts a new session in the place of one that has ended, with the same pools */
void tbtrunk_session_restart(struct tbtrunk_session *session)
{
	WRITE_ONCE(session->id, get_random_u32_above(0));
	WRITE_ONCE(session->error, 0);
	tbtrunk_queue_restart(&session->queues[TBTRUNK_TX]);
	tbtrunk_queue_restart(&session->queues[TBTRUNK_RX]);
	tbtrunk_mapper_retry(&session->mapper);

	session->wish = TBTRUNK_WISH_STAY;
	session->partner = (struct tbtrunk_partner){};
	tbtrunk_session_set_state(session, TBTRUNK_SESSION_NEW);
	tbtrunk_session_attention(session);
}

/* The first call decides. Returns %-EBUSY if that was for another mode. */
int tbtrunk_session_set_mode(struct tbtrunk_session *session, enum tbtrunk_mode mode)
{
	if (!READ_ONCE(session->mode)) {
		cmpxchg(&session->mode, TBTRUNK_MODE_UNDECIDED, mode);
		tbtrunk_session_attention(session);
	}
	return READ_ONCE(session->mode) == mode ? 0 : -EBUSY;
}

void tbtrunk_session_stop_reading(struct tbtrunk_session *session)
{
	WRITE_ONCE(session->no_read, true);
	tbtrunk_session_attention(session);
}

/* Why nothing more can be delivered, or %0 */
int tbtrunk_session_send_error(struct tbtrunk_session *session)
{
	int error = tbtrunk_session_error(session);

	/* Pairs with the release in tbtrunk_conn_meet() */
	if (smp_load_acquire(&session->partner.no_read) ||
	    (error == -ECONNRESET && READ_ONCE(session->mode) == TBTRUNK_MODE_BYTES))
		return -EPIPE;
	return error;
}

/* Returns 1 once @slots have arrived, or a negative errno if they never will */
int tbtrunk_session_arrived(struct tbtrunk_session *session, u32 restarts, u64 slots)
{
	int error = tbtrunk_session_send_error(session);
	bool arrived = tbtrunk_tx_arrived(&session->queues[TBTRUNK_TX], slots);

	if (tbtrunk_session_restarts(session) != restarts)
		return -ECANCELED;
	return arrived ? 1 : error;
}

/* Waits until the peer has all that was queued. Returns %0, %-ERESTARTSYS, %-ETIME or why not. */
int tbtrunk_session_flush(struct tbtrunk_session *session, ktime_t timeout)
{
	struct tbtrunk_queue *tx = &session->queues[TBTRUNK_TX];
	u32 restarts = tbtrunk_session_restarts(session);
	u64 slots = tbtrunk_tx_flush(tx);
	int ret, done;

	ret = wait_event_interruptible_hrtimeout(tx->wait,
						 (done = tbtrunk_session_arrived(session, restarts,
										 slots)), timeout);
	return ret ?: min(done, 0);
}
