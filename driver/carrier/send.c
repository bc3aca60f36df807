// SPDX-License-Identifier: GPL-2.0-only
/*
 * Shared USB4STREAM trunks: choosing a lane, and filling its frames
 */

#include <linux/thunderbolt.h>

#include "mux.h"

/* Frames that a lane gets for one doorbell */
#define TBTRUNK_MIN_BURST	2
#define TBTRUNK_MAX_BURST	TBTRUNK_MAX_PIECES
/* A shallow lane holds two bursts of this many, which is less than 64 KiB */
#define TBTRUNK_SHALLOW_BURST	7

/* The lane that will be free first, among those that take @data or an acknowledgment */
static struct tbtrunk_lane *tbtrunk_mux_choose(struct tbtrunk_mux *mux, bool data)
{
	struct tbtrunk_lane *lane, *best = NULL;

	list_for_each_entry(lane, &mux->lanes, node) {
		if (best && tbtrunk_lane_queued(lane) >= tbtrunk_lane_queued(best))
			continue;
		if (data ? tbtrunk_lane_takes_data(lane) : tbtrunk_lane_takes_ack(lane))
			best = lane;
	}
	return best;
}

/* Acknowledgments are for all lanes or for none, so a late one shows a fault of its lane */
static unsigned int tbtrunk_mux_write_acks(struct tbtrunk_mux *mux, void *frame, unsigned int size)
{
	struct tbtrunk_lane *lane;

	if (size + mux->stats.rails * sizeof(struct tbtrunk_ack) + sizeof(mux->closed) >
	    TB_MAX_FRAME_SIZE)
		return size;

	list_for_each_entry(lane, &mux->lanes, node) {
		tbtrunk_lane_write_ack(lane, frame + size);
		size += sizeof(struct tbtrunk_ack);
	}
	if (mux->closed.record.type) {
		memcpy(frame + size, &mux->closed, sizeof(mux->closed));
		size += sizeof(mux->closed);
		mux->closed.record.type = 0;
	}

	mux->untold = 0;
	mux->ack_owed = false;
	mux->ack_now = false;
	return size;
}

static void tbtrunk_mux_seal(struct tbtrunk_mux *mux, struct tbtrunk_lane *lane, unsigned int size)
{
	tbtrunk_lane_seal(lane, size);
	mux->stats.tx_frames++;
}

/* An answer is tracked too: a host that only acknowledges must find its dead lanes */
static void tbtrunk_mux_send_ping(struct tbtrunk_mux *mux, struct tbtrunk_lane *lane)
{
	void *frame = lane->buffers[lane->head];
	struct tbtrunk_record *ping = frame + sizeof(struct tbtrunk_frame);

	*ping = (struct tbtrunk_record) {
		.type = TBTRUNK_RECORD_PING,
		.flags = lane->ask ? TBTRUNK_PING_ASK : 0,
		.size = cpu_to_le16(sizeof(*ping)),
	};
	lane->ask = false;
	lane->answer = false;
	if (list_empty(&lane->ping.node))
		tbtrunk_lane_track(lane, &lane->ping, mux->now);

	tbtrunk_mux_seal(mux, lane, tbtrunk_mux_write_acks(mux, frame, (void *)(ping + 1) - frame));
}

static void tbtrunk_mux_send_acks(struct tbtrunk_mux *mux, struct tbtrunk_lane *lane)
{
	tbtrunk_mux_seal(mux, lane, tbtrunk_mux_write_acks(mux, lane->buffers[lane->head],
							   sizeof(struct tbtrunk_frame)));
}

/* Returns how many raw frames it has sent, up to @most. The record of their run is written. */
static noinline unsigned int tbtrunk_mux_send_run(struct tbtrunk_mux *mux,
						  struct tbtrunk_lane *lane, unsigned int most)
{
	struct tbtrunk_item *first = tbtrunk_agenda_run(&mux->agenda, &most);
	struct tbtrunk_piece *run;

	/* Their lease has run out since they were looked at */
	if (!first)
		return 0;

	tbtrunk_lane_add_run(lane, first, most, mux->now);
	run = lane->buffers[lane->head] + sizeof(struct tbtrunk_frame);
	*run = tbtrunk_item_run(first);
	mux->stats.tx_frames += most;
	return most;
}

/*
 * Sends a run of up to @most raw frames if one is due, and a frame with records. Returns how
 * many frames that makes. The agenda is not empty, and an empty frame has room for any item.
 */
static unsigned int tbtrunk_mux_send_items(struct tbtrunk_mux *mux, struct tbtrunk_lane *lane,
					   unsigned int most)
{
	unsigned int size = sizeof(struct tbtrunk_frame), raw = 0;
	struct tbtrunk_item *item = tbtrunk_agenda_next(&mux->agenda, TB_MAX_FRAME_SIZE - size);
	void *frame;

	if (!item)
		raw = tbtrunk_mux_send_run(mux, lane, most);
	if (raw) {
		size += sizeof(struct tbtrunk_piece);
		item = tbtrunk_agenda_next(&mux->agenda, TB_MAX_FRAME_SIZE - size);
	}

	frame = lane->buffers[lane->head];
	for (; item; item = tbtrunk_agenda_next(&mux->agenda, TB_MAX_FRAME_SIZE - size)) {
		tbtrunk_lane_track(lane, item, mux->now);
		size += tbtrunk_item_write(item, frame + size);
		if (size == TB_MAX_FRAME_SIZE)
			break;

		/* The buffer may have held another channel's bytes */
		for (; size % TBTRUNK_RECORD_ALIGN; size++)
			((u8 *)frame)[size] = 0;
	}

	if (mux->untold && size < TB_MAX_FRAME_SIZE)
		size = tbtrunk_mux_write_acks(mux, frame, size);
	tbtrunk_mux_seal(mux, lane, size);
	return raw + 1;
}

/* Fills some buffers of one lane and returns that, or %NULL if nothing can be sent now */
struct tbtrunk_lane *tbtrunk_mux_send(struct tbtrunk_mux *mux)
{
	bool shallow = tbtrunk_mux_shallow(mux);
	struct tbtrunk_lane *lane;
	int frames;

	list_for_each_entry(lane, &mux->lanes, node) {
		if ((lane->ask || lane->answer) && tbtrunk_lane_takes_ping(lane, mux->now)) {
			tbtrunk_mux_send_ping(mux, lane);
			return lane;
		}
	}

	lane = tbtrunk_agenda_empty(&mux->agenda) ? NULL : tbtrunk_mux_choose(mux, true);
	if (!lane || (shallow && tbtrunk_lane_queued(lane) >
				 (TBTRUNK_SHALLOW_BURST + 1) * TB_MAX_FRAME_SIZE)) {
		lane = mux->ack_now ? tbtrunk_mux_choose(mux, false) : NULL;
		if (lane)
			tbtrunk_mux_send_acks(mux, lane);
		return lane;
	}

	/* Idle lanes share a message, which is quickest. A busy one takes it whole. */
	frames = clamp(2 * tbtrunk_lane_queued(lane) / TB_MAX_FRAME_SIZE, TBTRUNK_MIN_BURST,
		       shallow ? TBTRUNK_SHALLOW_BURST : TBTRUNK_MAX_BURST);
	frames = umin(frames, tbtrunk_lane_takes_data(lane));
	if (mux->ack_now)
		tbtrunk_mux_send_acks(mux, lane);
	do {
		frames -= tbtrunk_mux_send_items(mux, lane, frames);
	} while (frames > 0 && !tbtrunk_agenda_empty(&mux->agenda));

	/* Among idle lanes, each gets its turn */
	list_move_tail(&lane->node, &mux->lanes);
	return lane;
}
