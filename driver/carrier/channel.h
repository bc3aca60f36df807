/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Shared USB4STREAM trunks: the order and the windows of one channel
 *
 * A channel knows nothing of lanes. It hands out items, and is told when one has
 * arrived. The carrier's lock is held for all of this.
 */

#ifndef TBTRUNK_CHANNEL_H
#define TBTRUNK_CHANNEL_H

#include <linux/skbuff.h>
#include <linux/thunderbolt_carrier.h>

#include "wire.h"

/**
 * struct tbtrunk_item - A record that has to arrive
 * @node: In the list of the lane that has it, or of the urgent items. It is in
 *	  none once it has arrived.
 * @channel: Its channel, or %NULL for a ping
 * @skb: The message of a piece, or %NULL for a grant
 * @offset: Where the piece starts in that, or in its body
 * @size: Size of the piece
 * @raw: It is a part of the body
 * @last: It ends the message
 * @seq: Number of the piece
 * @frame: The frame that has it. The lane writes this and @sent.
 * @sent: When that was sent, in jiffies
 */
struct tbtrunk_item {
	struct list_head node;
	struct tbtrunk_channel *channel;
	struct sk_buff *skb;
	u32 offset;
	u16 size;
	bool raw;
	bool last;
	u32 seq;
	u32 frame;
	unsigned long sent;
};

/**
 * struct tbtrunk_agenda - What the channels of a carrier have to send
 * @urgent: Grants, and pieces that must go again
 * @turns: Channels that have a new piece and room for it, in their turn
 * @epoch: The latest epoch that a channel has taken
 */
struct tbtrunk_agenda {
	struct list_head urgent;
	struct list_head turns;
	u32 epoch;
};

/**
 * struct tbtrunk_held - A piece that has arrived
 * @page: The page that has it, or %NULL. It belongs to a page pool.
 * @offset: Where it starts there
 * @size: Its size
 * @raw: It is a part of a body
 * @last: It ends its message
 */
struct tbtrunk_held {
	struct page *page;
	u16 offset;
	u16 size;
	bool raw;
	bool last;
};

/**
 * struct tbtrunk_channel - One end of a channel
 * @agenda: That of its carrier
 * @ops: For its user
 * @data: Passed to @ops
 * @port: Its port
 * @window: Entries in @items and in @held, a power of two
 * @epoch: Names this end
 * @peer_epoch: Names the other end, or is %0
 * @joined: The other end has heard of this one
 * @grant: Tells the other end all that and @granted
 * @breaks: Times that it has stopped being joined
 * @heard: The frame that had the other end's latest grant. The multiplexer writes this.
 * @turn: In the turns of @agenda
 * @queue: Messages of which some piece has never been sent
 * @offset: Where the first such piece starts. A body goes before the rest of its message.
 * @unacked: The first piece that is not known to have arrived
 * @next: The first that has not been sent
 * @limit: The first for which the other end has no room
 * @items: The pieces from @unacked to @next. The last of a message owns it.
 * @taken: The first piece that the user has not taken
 * @whole: The first that is not part of a message that can be taken
 * @missing: The first that has not arrived
 * @granted: The first for which the other end has not been promised room
 * @held: The pieces from @taken on
 */
struct tbtrunk_channel {
	struct tbtrunk_agenda *agenda;
	const struct tbtrunk_channel_ops *ops;
	void *data;
	u32 port;
	u32 window;
	u32 epoch;
	u32 peer_epoch;
	bool joined;
	struct tbtrunk_item grant;
	u32 breaks;
	u64 heard;

	struct list_head turn;
	struct sk_buff_head queue;
	u32 offset;
	u32 unacked;
	u32 next;
	u32 limit;
	struct tbtrunk_item *items;

	u32 taken;
	u32 whole;
	u32 missing;
	u32 granted;
	struct tbtrunk_held *held;
};

/* A message without a body has one of no length */
static inline struct tbtrunk_body *tbtrunk_skb_body(const struct sk_buff *skb)
{
	return (struct tbtrunk_body *)skb->cb;
}

/* Whether @body has @what for its region or its lease */
static inline bool tbtrunk_body_names(const struct tbtrunk_body *body, const void *what)
{
	return body->region && (body->region == what || body->lease == what);
}

static inline struct tbtrunk_item *tbtrunk_channel_item(const struct tbtrunk_channel *channel,
							u32 seq)
{
	return &channel->items[seq & (channel->window - 1)];
}

static inline bool tbtrunk_agenda_empty(const struct tbtrunk_agenda *agenda)
{
	return list_empty(&agenda->urgent) && list_empty(&agenda->turns);
}

void tbtrunk_agenda_init(struct tbtrunk_agenda *agenda);
struct tbtrunk_item *tbtrunk_agenda_next(struct tbtrunk_agenda *agenda, unsigned int room);
struct tbtrunk_item *tbtrunk_agenda_run(struct tbtrunk_agenda *agenda, unsigned int *count);
struct tbtrunk_piece tbtrunk_item_run(const struct tbtrunk_item *first);
unsigned int tbtrunk_item_write(const struct tbtrunk_item *item, void *to);
void tbtrunk_item_arrived(struct tbtrunk_item *item);

struct tbtrunk_channel *tbtrunk_channel_alloc(struct tbtrunk_agenda *agenda, u32 port,
					      unsigned int window,
					      const struct tbtrunk_channel_ops *ops, void *data);
void tbtrunk_channel_free(struct tbtrunk_channel *channel);
void tbtrunk_channel_restart(struct tbtrunk_channel *channel);
void tbtrunk_channel_grant(struct tbtrunk_channel *channel);
void tbtrunk_channel_stop(struct tbtrunk_channel *channel);
int tbtrunk_channel_queue(struct tbtrunk_channel *channel, struct sk_buff *skb,
			  const struct tbtrunk_body *body);
bool tbtrunk_channel_find(struct tbtrunk_channel *channel, const void *what, bool recall);
struct sk_buff *tbtrunk_channel_take(struct tbtrunk_channel *channel, struct napi_struct *napi);

void tbtrunk_channel_hear_grant(struct tbtrunk_channel *channel, const struct tbtrunk_grant *grant);
void tbtrunk_channel_hear_closed(struct tbtrunk_channel *channel, u32 pair);
int tbtrunk_channel_hear_pieces(struct tbtrunk_channel *channel, const struct tbtrunk_piece *first,
				struct tbtrunk_held *pieces, unsigned int count);
void tbtrunk_held_release(struct tbtrunk_held *held);

#endif
