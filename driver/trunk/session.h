/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * USB4STREAM trunks: what one user of a trunk holds
 */

#ifndef TBTRUNK_SESSION_H
#define TBTRUNK_SESSION_H

#include "mapper.h"
#include "queue.h"

enum tbtrunk_mode {
	TBTRUNK_MODE_UNDECIDED,
	TBTRUNK_MODE_BYTES,
	TBTRUNK_MODE_POOLS,
};

/**
 * enum tbtrunk_session_state - The life of a session, in order
 * @TBTRUNK_SESSION_NEW: Any session on the peer will do for it
 * @TBTRUNK_SESSION_PAIRED: It is bound to one, but has not been able to send yet
 * @TBTRUNK_SESSION_CONNECTED: Data can flow
 * @TBTRUNK_SESSION_PAUSED: It is between two connections, and may go back
 * @TBTRUNK_SESSION_ENDED: It has an error, and no DMA
 */
enum tbtrunk_session_state {
	TBTRUNK_SESSION_NEW,
	TBTRUNK_SESSION_PAIRED,
	TBTRUNK_SESSION_CONNECTED,
	TBTRUNK_SESSION_PAUSED,
	TBTRUNK_SESSION_ENDED,
};

/**
 * enum tbtrunk_wish - What is to become of a session
 * @TBTRUNK_WISH_STAY: It goes on
 * @TBTRUNK_WISH_CLOSE: It ends once all is delivered, and its user waits for that
 * @TBTRUNK_WISH_DELIVER: The same, but its user has left
 * @TBTRUNK_WISH_CANCEL: It ends at once, for its user's sake
 * @TBTRUNK_WISH_DISABLE: It ends at once, because its trunk does
 */
enum tbtrunk_wish {
	TBTRUNK_WISH_STAY,
	TBTRUNK_WISH_CLOSE,
	TBTRUNK_WISH_DELIVER,
	TBTRUNK_WISH_CANCEL,
	TBTRUNK_WISH_DISABLE,
};

/**
 * struct tbtrunk_partner - The session on the peer. The connection writes this.
 * @id: Its ID, once this one is bound to it
 * @mode: How it is used
 * @sending: It has more to send than has arrived
 * @blocked: Its user may be waiting for that to arrive
 * @no_read: It will read no more
 * @final: @delivered is its last word
 * @delivered: Messages that it has
 * @nr_rails: Rails of the latest connection to it
 * @credits: That connection uses credits
 */
struct tbtrunk_partner {
	u32 id;
	enum tbtrunk_mode mode;
	bool sending;
	bool blocked;
	bool no_read;
	bool final;
	u64 delivered;
	unsigned int nr_rails;
	bool credits;
};

/**
 * struct tbtrunk_session - One user of a trunk, paired with one on the peer
 * @queues: Its two directions
 * @owner: Its wait queue is woken whenever something changes for the user. A
 *	   thread that has only one direction uses that queue's own.
 * @mapper: Its pools
 * @status: The status page
 * @mode: How it is used. Bytes are kept until they arrive, so can be resent.
 * @no_read: The user will read no more
 * @id: Random ID. This and the fields below are written under the trunk's lock,
 *	and the user reads them without it.
 * @state: Where it is in its life
 * @error: Why it has ended, as a negative errno
 * @wish: What is to become of it
 * @wished: When that was decided, in jiffies
 * @partner: The session on the peer
 *
 * All but @partner is written only in session.c.
 */
struct tbtrunk_session {
	struct tbtrunk_queue queues[2];
	struct tbtrunk_owner owner;
	struct tbtrunk_mapper mapper;
	struct tbtrunk_status *status;
	enum tbtrunk_mode mode;
	bool no_read;

	u32 id;
	enum tbtrunk_session_state state;
	int error;
	enum tbtrunk_wish wish;
	unsigned long wished;
	struct tbtrunk_partner partner;
};

/* Once this is not %0, all completions and data are there to be collected */
static inline int tbtrunk_session_error(const struct tbtrunk_session *session)
{
	/* Pairs with the release in tbtrunk_session_end() */
	return smp_load_acquire(&session->error);
}

/* A restart clears the error, so whoever waits notes this first */
static inline u32 tbtrunk_session_restarts(const struct tbtrunk_session *session)
{
	return READ_ONCE(session->queues[TBTRUNK_TX].restarts);
}

/* The error of the session that came after that many @restarts, or %0 if it still runs */
static inline int tbtrunk_session_error_of(const struct tbtrunk_session *session, u32 restarts)
{
	int error = tbtrunk_session_error(session);

	return tbtrunk_session_restarts(session) == restarts ? error : -ECANCELED;
}

/* Whether it has been connected, or has ended without that */
static inline bool tbtrunk_session_met(const struct tbtrunk_session *session)
{
	return READ_ONCE(session->state) >= TBTRUNK_SESSION_CONNECTED;
}

struct tbtrunk_session *tbtrunk_session_alloc(void (*attention)(void *data), void *data);
void tbtrunk_session_free(struct tbtrunk_session *session);

/* With the trunk's lock */
void tbtrunk_session_wake(struct tbtrunk_session *session);
void tbtrunk_session_set_state(struct tbtrunk_session *session,
			       enum tbtrunk_session_state state);
void tbtrunk_session_set_wish(struct tbtrunk_session *session, enum tbtrunk_wish wish);
int tbtrunk_session_abort_error(const struct tbtrunk_session *session);
void tbtrunk_session_end(struct tbtrunk_session *session, int error);
void tbtrunk_session_restart(struct tbtrunk_session *session);

/* For the user */
int tbtrunk_session_set_mode(struct tbtrunk_session *session, enum tbtrunk_mode mode);
void tbtrunk_session_stop_reading(struct tbtrunk_session *session);
int tbtrunk_session_send_error(struct tbtrunk_session *session);
int tbtrunk_session_arrived(struct tbtrunk_session *session, u32 restarts, u64 slots);
int tbtrunk_session_flush(struct tbtrunk_session *session, ktime_t timeout);

#endif
