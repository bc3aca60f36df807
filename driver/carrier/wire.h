/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Shared USB4STREAM trunks: the frames of the carrier
 *
 * A frame is a header and then records. Each record starts at a multiple of
 * four bytes. A raw frame is only the bytes of one piece, and the next frame
 * that has a header says which. All counts wrap.
 */

#ifndef TBTRUNK_WIRE_H
#define TBTRUNK_WIRE_H

#include <linux/bits.h>
#include <linux/types.h>

#define TBTRUNK_RECORD_ALIGN	4
/* Frames that a new lane may send before it has heard an acknowledgment */
#define TBTRUNK_FIRST_LIMIT	96

/**
 * struct tbtrunk_frame - Start of each frame
 * @tag: Random ID that the sender gave the lane, and put into its probes
 * @number: Frames that were sent before it on the lane
 */
struct tbtrunk_frame {
	__le32 tag;
	__le32 number;
};

enum tbtrunk_record_type {
	TBTRUNK_RECORD_PIECE = 1,
	TBTRUNK_RECORD_ACK,
	TBTRUNK_RECORD_GRANT,
	TBTRUNK_RECORD_PING,
	TBTRUNK_RECORD_CLOSED,
	TBTRUNK_RECORD_RUN,
};

/* The piece ends its message. All others that are not raw are full. */
#define TBTRUNK_PIECE_LAST	BIT(0)
/* It has no bytes, and stands in for a raw piece that can no longer be read */
#define TBTRUNK_PIECE_VOID	BIT(1)
/* The ping is to be answered at once on its lane, by one without this flag */
#define TBTRUNK_PING_ASK	BIT(0)

/**
 * struct tbtrunk_record - Start of each record, and the whole of a ping
 * @type: &enum tbtrunk_record_type. Records of other types are skipped.
 * @flags: Depend on @type
 * @size: Of the whole record, without padding
 */
struct tbtrunk_record {
	u8 type;
	u8 flags;
	__le16 size;
};

/**
 * struct tbtrunk_piece - A part of a message, which follows it
 * @record: Its start
 * @port: The channel
 * @pair: tbtrunk_pair() of the epochs of both ends of the channel
 * @seq: Pieces before it since those ends were joined
 *
 * A run has the same form, and nothing follows it. It stands for the raw frames
 * just before its own frame, which are the pieces from @seq on.
 */
struct tbtrunk_piece {
	struct tbtrunk_record record;
	__le32 port;
	__le32 pair;
	__le32 seq;
};

/**
 * struct tbtrunk_ack - What has arrived on one lane. Any lane can carry it.
 * @record: Its start
 * @tag: The tag in the frames of that lane
 * @from: The first frame after the latest one that was missed
 * @next: The frame after the latest that arrived
 * @limit: The first frame for which there is no descriptor yet
 */
struct tbtrunk_ack {
	struct tbtrunk_record record;
	__le32 tag;
	__le32 from;
	__le32 next;
	__le32 limit;
};

/**
 * struct tbtrunk_grant - One end of a channel, and how much it will take
 * @record: Its start
 * @port: The channel
 * @epoch: Names the sender's end. It grows each time that one starts afresh.
 * @peer_epoch: The receiver's end, or %0 if the sender has not heard of it
 * @limit: The first piece for which there is no room yet
 */
struct tbtrunk_grant {
	struct tbtrunk_record record;
	__le32 port;
	__le32 epoch;
	__le32 peer_epoch;
	__le32 limit;
};

/**
 * struct tbtrunk_closed - The answer to a piece or a grant for a port that is not open
 * @record: Its start
 * @port: That port
 * @pair: tbtrunk_pair() of the epochs that it was meant for
 */
struct tbtrunk_closed {
	struct tbtrunk_record record;
	__le32 port;
	__le32 pair;
};

/* Pairs of epochs that are close to each other give different values */
static inline u32 tbtrunk_pair(u32 sender, u32 receiver)
{
	return sender * 0x9e3779b1 + receiver;
}

/* Whether count @a comes before @b */
static inline bool tbtrunk_precedes(u32 a, u32 b)
{
	return (s32)(a - b) < 0;
}

#endif
