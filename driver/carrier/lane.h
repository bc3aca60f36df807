/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Shared USB4STREAM trunks: counting the frames of one rail
 *
 * A lane is a rail while the carrier has it. Nothing here touches hardware. The
 * carrier's lock is held for all of it.
 */

#ifndef TBTRUNK_LANE_H
#define TBTRUNK_LANE_H

#include <linux/dynamic_queue_limits.h>

#include "channel.h"

/* Buffers for frames that wait in a TX ring. The smallest ring has room for them. */
#define TBTRUNK_LANE_BUFFERS	127
/* Frames before the limit that only pings may use. Those show that others were lost. */
#define TBTRUNK_LANE_PINGS	24

/**
 * struct tbtrunk_lane - A lane
 * @node: In the list of its multiplexer
 * @tag: Marks the frames of this host
 * @peer_tag: Marks those of the other
 * @sending: Both hosts are ready for frames, and neither is giving the lane up
 * @buffers: Memory for the frames that are sent, which use it in turn
 * @sizes: Size of the frame in each of those
 * @sources: What is sent in place of each of those, if it has a region
 * @lent: When each of those that has a region was filled, in jiffies
 * @head: The next of those to fill
 * @tail: The oldest of those that the TX ring has not finished with
 * @dql: Keeps no more bytes in the TX ring than keep it busy
 * @sent: Frames filled
 * @acked: Frames that have arrived or been given up
 * @limit: The first frame for which the other host has no descriptor
 * @items: What is under way, oldest first
 * @ping: The item of the oldest ping that is under way
 * @ask: A ping that asks for an answer is due
 * @answer: An answer is due
 * @moved: When @acked last grew, or when there was last nothing to wait for
 * @stalled: Other lanes have overtaken it, so it gets only pings for now
 * @stalls: Times that this has happened
 * @from: The first frame received after the latest that was missed
 * @next: The frame after the latest that was received
 * @room: Descriptors that the RX ring has for frames from @next on
 * @nr_raw: Entries in @raw
 * @raw: The raw frames since then, which wait for the frame that says what they are
 */
struct tbtrunk_lane {
	struct list_head node;
	u32 tag;
	u32 peer_tag;
	bool sending;

	void *buffers[TBTRUNK_LANE_BUFFERS];
	u16 sizes[TBTRUNK_LANE_BUFFERS];
	struct tbtrunk_body sources[TBTRUNK_LANE_BUFFERS];
	unsigned long lent[TBTRUNK_LANE_BUFFERS];
	unsigned int head;
	unsigned int tail;
	struct dql dql;

	u32 sent;
	u32 acked;
	u32 limit;
	struct list_head items;
	struct tbtrunk_item ping;
	bool ask;
	bool answer;
	unsigned long moved;
	bool stalled;
	u64 stalls;

	u32 from;
	u32 next;
	u32 room;
	unsigned int nr_raw;
	struct tbtrunk_held raw[TBTRUNK_MAX_BLOCKS];
};

static inline unsigned int tbtrunk_lane_after(unsigned int buffer)
{
	return buffer + 1 == TBTRUNK_LANE_BUFFERS ? 0 : buffer + 1;
}

/* Bytes that the TX ring has yet to send */
static inline unsigned int tbtrunk_lane_queued(const struct tbtrunk_lane *lane)
{
	return lane->dql.num_queued - lane->dql.num_completed;
}

/* Frames that are left before the limit */
static inline int tbtrunk_lane_credit(const struct tbtrunk_lane *lane)
{
	return lane->limit - lane->sent;
}

/* Whether the lane is waiting to hear that frames have arrived */
static inline bool tbtrunk_lane_waiting(const struct tbtrunk_lane *lane)
{
	return lane->stalled || !list_empty(&lane->items) ||
	       tbtrunk_lane_credit(lane) < TBTRUNK_LANE_PINGS;
}

/* Notes that @item is in the frame that is being filled */
static inline void tbtrunk_lane_track(struct tbtrunk_lane *lane, struct tbtrunk_item *item,
				      unsigned long now)
{
	if (!tbtrunk_lane_waiting(lane))
		lane->moved = now;
	item->frame = lane->sent;
	item->sent = now;
	list_add_tail(&item->node, &lane->items);
}

/* Ends the frame that is being filled, at @size bytes */
static inline void tbtrunk_lane_seal(struct tbtrunk_lane *lane, unsigned int size)
{
	struct tbtrunk_frame *frame = lane->buffers[lane->head];

	frame->tag = cpu_to_le32(lane->tag);
	frame->number = cpu_to_le32(lane->sent++);
	lane->sizes[lane->head] = size;
	lane->sources[lane->head].region = NULL;
	lane->head = tbtrunk_lane_after(lane->head);
	dql_queued(&lane->dql, size);
}

void tbtrunk_lane_init(struct tbtrunk_lane *lane, u32 tag, u32 peer_tag, unsigned long now);
bool tbtrunk_lane_takes_ping(const struct tbtrunk_lane *lane, unsigned long now);
bool tbtrunk_lane_takes_ack(const struct tbtrunk_lane *lane);
unsigned int tbtrunk_lane_takes_data(const struct tbtrunk_lane *lane);
void tbtrunk_lane_add_run(struct tbtrunk_lane *lane, struct tbtrunk_item *first, unsigned int count,
			  unsigned long now);
bool tbtrunk_lane_names(const struct tbtrunk_lane *lane, const void *what);
bool tbtrunk_lane_stuck(const struct tbtrunk_lane *lane, unsigned long now);
void tbtrunk_lane_left(struct tbtrunk_lane *lane, unsigned int frames);
unsigned int tbtrunk_lane_give_up(struct tbtrunk_lane *lane);
int tbtrunk_lane_hear_ack(struct tbtrunk_lane *lane, const struct tbtrunk_ack *ack,
			  unsigned long now, unsigned long *newest);

void tbtrunk_lane_drop_raw(struct tbtrunk_lane *lane);
void tbtrunk_lane_hear_raw(struct tbtrunk_lane *lane, struct page *page, unsigned int size);
int tbtrunk_lane_admit(struct tbtrunk_lane *lane, const struct tbtrunk_frame *frame);
void tbtrunk_lane_write_ack(const struct tbtrunk_lane *lane, struct tbtrunk_ack *ack);

#endif
