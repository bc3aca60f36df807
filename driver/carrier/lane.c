// SPDX-License-Identifier: GPL-2.0-only
/*
 * Shared USB4STREAM trunks: counting the frames of one rail
 *
 * A rail keeps its frames in order, so one that arrives proves that all missing
 * ones before it are lost.
 */

#include <linux/thunderbolt.h>

#include "../trunk/timeouts.h"
#include "lane.h"

static_assert(sizeof(struct tbtrunk_frame) + sizeof(struct tbtrunk_piece) + TBTRUNK_PIECE_SIZE ==
	      TB_MAX_FRAME_SIZE);
static_assert(TBTRUNK_BLOCK_SIZE == TB_MAX_FRAME_SIZE);

/* Descriptors and buffers that data leaves to acknowledgments */
#define TBTRUNK_LANE_RESERVE	8
/* A ring that holds less than this would need a doorbell for every few frames */
#define TBTRUNK_LANE_SHALLOWEST	(16 * TB_MAX_FRAME_SIZE)

/* The caller sets the buffers, and the room */
void tbtrunk_lane_init(struct tbtrunk_lane *lane, u32 tag, u32 peer_tag, unsigned long now)
{
	memset(lane, 0, sizeof(*lane));
	lane->tag = tag;
	lane->peer_tag = peer_tag;
	lane->limit = TBTRUNK_FIRST_LIMIT;
	lane->moved = now;
	INIT_LIST_HEAD(&lane->items);
	INIT_LIST_HEAD(&lane->ping.node);

	dql_init(&lane->dql, HZ);
	lane->dql.min_limit = TBTRUNK_LANE_SHALLOWEST;
	lane->dql.max_limit = TBTRUNK_LANE_BUFFERS * TB_MAX_FRAME_SIZE;
	dql_reset(&lane->dql);
}

/* Frames for which this host has buffers, and the other has descriptors besides @spare */
static int tbtrunk_lane_free(const struct tbtrunk_lane *lane, int spare)
{
	int buffers = lane->tail - lane->head - 1;

	if (buffers < 0)
		buffers += TBTRUNK_LANE_BUFFERS;
	return lane->sending ? min(buffers, tbtrunk_lane_credit(lane) - spare) : 0;
}

/* The last descriptors are spread over the time for which the lane may be silent */
bool tbtrunk_lane_takes_ping(const struct tbtrunk_lane *lane, unsigned long now)
{
	unsigned long due = 1 + (now - lane->moved) / (TBTRUNK_GRANT_TIMEOUT / TBTRUNK_LANE_PINGS);

	return tbtrunk_lane_free(lane, TBTRUNK_LANE_PINGS - umin(due, TBTRUNK_LANE_PINGS)) > 0;
}

bool tbtrunk_lane_takes_ack(const struct tbtrunk_lane *lane)
{
	return !lane->stalled && tbtrunk_lane_free(lane, TBTRUNK_LANE_PINGS) > 0;
}

/* Returns how many frames of data the lane can be given now */
unsigned int tbtrunk_lane_takes_data(const struct tbtrunk_lane *lane)
{
	if (lane->stalled || dql_avail(&lane->dql) < 0)
		return 0;
	return max(tbtrunk_lane_free(lane, TBTRUNK_LANE_PINGS) - TBTRUNK_LANE_RESERVE, 0);
}

/* Adds a raw frame for each of @count items from @first on */
void tbtrunk_lane_add_run(struct tbtrunk_lane *lane, struct tbtrunk_item *first, unsigned int count,
			  unsigned long now)
{
	const struct tbtrunk_body *body = tbtrunk_skb_body(first->skb);
	unsigned int i, bytes = 0;

	for (i = 0; i < count; i++) {
		struct tbtrunk_item *item = tbtrunk_channel_item(first->channel, first->seq + i);
		struct tbtrunk_body *source = &lane->sources[lane->head];

		tbtrunk_lane_track(lane, item, now);
		source->region = body->region;
		source->lease = body->lease;
		source->position = body->position + item->offset;
		lane->sizes[lane->head] = item->size;
		lane->lent[lane->head] = now;
		lane->head = tbtrunk_lane_after(lane->head);
		lane->sent++;
		bytes += item->size;
	}
	dql_queued(&lane->dql, bytes);
}

/* Whether the TX ring has yet to read from a body that has @what for its region or its lease */
bool tbtrunk_lane_names(const struct tbtrunk_lane *lane, const void *what)
{
	unsigned int i;

	for (i = lane->tail; i != lane->head; i = tbtrunk_lane_after(i)) {
		if (tbtrunk_body_names(&lane->sources[i], what))
			return true;
	}
	return false;
}

/* Whether the TX ring has had a block of a body for too long, whatever the other host says */
bool tbtrunk_lane_stuck(const struct tbtrunk_lane *lane, unsigned long now)
{
	unsigned int i;

	for (i = lane->tail; i != lane->head; i = tbtrunk_lane_after(i)) {
		if (lane->sources[i].region)
			return time_after(now, lane->lent[i] + TBTRUNK_BLOCK_LIFE);
	}
	return false;
}

/* The TX ring has finished with that many more frames */
void tbtrunk_lane_left(struct tbtrunk_lane *lane, unsigned int frames)
{
	unsigned int bytes = 0;

	for (; frames; frames--) {
		bytes += lane->sizes[lane->tail];
		lane->tail = tbtrunk_lane_after(lane->tail);
	}
	dql_completed(&lane->dql, bytes);
}

/* Has @item sent again, unless it is a ping. Returns whether it will be. */
static bool tbtrunk_item_lost(struct tbtrunk_item *item)
{
	list_del_init(&item->node);
	if (item->channel)
		list_add_tail(&item->node, &item->channel->agenda->urgent);
	return item->channel;
}

/* Has all items sent again, however old. Returns how many there are. */
unsigned int tbtrunk_lane_give_up(struct tbtrunk_lane *lane)
{
	struct tbtrunk_item *item, *next;
	unsigned int count = 0;

	list_for_each_entry_safe(item, next, &lane->items, node)
		count += tbtrunk_item_lost(item);
	return count;
}

/**
 * tbtrunk_lane_hear_ack() - Take in what has become of the lane's frames
 * @lane: The lane
 * @ack: A copy of the record
 * @now: The time, in jiffies
 * @newest: Raised to the time at which any item that has arrived was sent
 *
 * Return: The number of items to send again, or %-EPROTO.
 */
int tbtrunk_lane_hear_ack(struct tbtrunk_lane *lane, const struct tbtrunk_ack *ack,
			  unsigned long now, unsigned long *newest)
{
	u32 from = le32_to_cpu(ack->from), next = le32_to_cpu(ack->next);
	u32 limit = le32_to_cpu(ack->limit);
	struct tbtrunk_item *item, *following;
	unsigned int lost = 0;

	/* It can have been overtaken on another lane */
	if (tbtrunk_precedes(next, lane->acked))
		return 0;
	if (next - lane->acked > lane->sent - lane->acked || tbtrunk_precedes(next, from))
		return -EPROTO;

	if (tbtrunk_precedes(lane->limit, limit))
		lane->limit = limit;
	if (next == lane->acked)
		return 0;

	lane->acked = next;
	lane->moved = now;
	lane->stalled = false;

	list_for_each_entry_safe(item, following, &lane->items, node) {
		if (tbtrunk_precedes(item->frame, from)) {
			lost += tbtrunk_item_lost(item);
			continue;
		}
		if (!tbtrunk_precedes(item->frame, next))
			break;
		if (time_after(item->sent, *newest))
			*newest = item->sent;
		tbtrunk_item_arrived(item);
	}
	return lost;
}

void tbtrunk_lane_drop_raw(struct tbtrunk_lane *lane)
{
	while (lane->nr_raw) {
		if (lane->raw[--lane->nr_raw].page)
			tbtrunk_held_release(&lane->raw[lane->nr_raw]);
	}
}

/* Keeps a raw frame, and the caller's reference to its page */
void tbtrunk_lane_hear_raw(struct tbtrunk_lane *lane, struct page *page, unsigned int size)
{
	/* The frame after the run was lost, and the next one will show that */
	if (lane->nr_raw == ARRAY_SIZE(lane->raw))
		tbtrunk_lane_drop_raw(lane);
	lane->raw[lane->nr_raw++] = (struct tbtrunk_held){ page, 0, size, true };
}

/*
 * Counts a frame that has a header. Returns how many were missed before it, or %-ESTALE.
 * Raw frames cannot be told apart, so they all count as missed if any frame is.
 */
int tbtrunk_lane_admit(struct tbtrunk_lane *lane, const struct tbtrunk_frame *frame)
{
	u32 number = le32_to_cpu(frame->number);
	s32 missed = number - lane->next;

	if (le32_to_cpu(frame->tag) != lane->peer_tag || missed < 0)
		return -ESTALE;
	if (missed == lane->nr_raw)
		missed = 0;
	else
		tbtrunk_lane_drop_raw(lane);

	/* A frame that is this far back was acknowledged long ago, and the count wraps */
	if (missed || number - lane->from > S32_MAX / 2)
		lane->from = missed ? number : number - S32_MAX / 4;
	lane->next = number + 1;
	return missed;
}

void tbtrunk_lane_write_ack(const struct tbtrunk_lane *lane, struct tbtrunk_ack *ack)
{
	*ack = (struct tbtrunk_ack) {
		.record = { TBTRUNK_RECORD_ACK, 0, cpu_to_le16(sizeof(*ack)) },
		.tag = cpu_to_le32(lane->peer_tag),
		.from = cpu_to_le32(lane->from),
		.next = cpu_to_le32(lane->next),
		.limit = cpu_to_le32(lane->next + lane->room),
	};
}
