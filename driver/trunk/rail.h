/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * USB4STREAM trunks: a pair of rings and their tunnel
 */

#ifndef TBTRUNK_RAIL_H
#define TBTRUNK_RAIL_H

#include <linux/siphash.h>
#include <linux/thunderbolt.h>

#include "fence.h"

struct tbtrunk_carrier;

/* Whom the rings of a rail run for */
enum tbtrunk_use {
	TBTRUNK_USE_NONE,
	TBTRUNK_USE_TRIAL,
	TBTRUNK_USE_DATA,
};

/**
 * enum tbtrunk_duty - What the carrier of a shared trunk is to do with a rail
 * @TBTRUNK_DUTY_BARRED: Give it up, and let the peer start no trial on it
 * @TBTRUNK_DUTY_LENT: Give it up
 * @TBTRUNK_DUTY_FREE: As the peer wishes. Any rail of another trunk has this.
 * @TBTRUNK_DUTY_CARRY: Ask for it
 */
enum tbtrunk_duty {
	TBTRUNK_DUTY_BARRED = -2,
	TBTRUNK_DUTY_LENT,
	TBTRUNK_DUTY_FREE,
	TBTRUNK_DUTY_CARRY,
};

/**
 * struct tbtrunk_place - Where a rail is in its trunk. cable.c writes this.
 * @link: Index of its cable on this host
 * @id: Names it on both hosts
 * @speed: Speed of the cable in Gb/s
 * @weight: Its share of what this host sends
 * @agreed: The peer has the same HopIDs the other way round
 * @reset: The connection has been stopped for its sake since it began to hang
 * @duty: Its duty. share.c writes this.
 */
struct tbtrunk_place {
	unsigned int link;
	u32 id;
	unsigned int speed;
	u8 weight;
	bool agreed;
	bool reset;
	enum tbtrunk_duty duty;
};

/**
 * struct tbtrunk_trial - One host's side of the test of a rail. trial.c writes this.
 * @round: Tells it from the one before
 * @step: How far it has got
 * @since: When the rings were started, or what it waits for last changed
 * @probing: Both hosts have sent their probes, and it waits for those
 * @hung: It has failed with its probes still in the TX ring
 * @dead: Its lane is being given up because it carries nothing
 * @parting: Neither host puts frames on its lane any more
 * @parted: When the peer first said so
 */
struct tbtrunk_trial {
	u8 round;
	u8 step;
	unsigned long since;
	bool probing;
	bool hung;
	bool dead;
	bool parting;
	unsigned long parted;
};

/**
 * struct tbtrunk_rail - A rail. The lock of its trunk protects it.
 * @place: Where it is
 * @trial: Its latest trial
 * @gear: The memory that it needs as a lane, or %NULL. duty.c writes this and the next.
 * @lane: The carrier has its rings
 * @xd: Its cable. rail.c writes this and the fields below.
 * @rings: TX and RX ring
 * @cells: Memory for the fences of each
 * @throttling: Least time between the interrupts of a connection, in ns
 * @in_hopid: HopID for receiving, or %0
 * @out_hopid: HopID for sending, or %0
 * @use: Whom the rings run for
 * @tunnel: The paths are enabled
 * @hung: The controller has not confirmed that the rings have stopped
 * @failed: It is left out of connections until it has passed a trial
 * @strikes: Times that it has failed since its record was last clean
 * @faults: Bad or lost frames since then
 * @judged: When it last had a fault, failed or passed, in jiffies
 * @slots: Kernel memory for probes, for frames that nobody wants, and for @cells
 * @slots_dma: DMA address of @slots
 * @probes_posted: Slots posted for probes since the rings were started
 * @probes_reaped: Frames taken out of them
 * @probed: Mask of the EOF PDFs of the good probes among those
 * @tag: What this host's probes hold
 * @peer_tag: What the last good probe held
 * @secret: The same
 * @drained: Frames that were taken off after the user of the rings had left
 * @frames: Frames of data sent and received in earlier connections
 * @errors: Times that it lost or damaged a frame or went silent
 * @stalls: Times that it held a frame back
 */
struct tbtrunk_rail {
	struct tbtrunk_place place;
	struct tbtrunk_trial trial;
	struct tbtrunk_rings *gear;
	bool lane;

	struct tb_xdomain *xd;
	struct tb_ring *rings[2];
	struct tbtrunk_cells cells[2];
	unsigned int throttling;
	unsigned int in_hopid;
	unsigned int out_hopid;
	enum tbtrunk_use use;
	bool tunnel;
	bool hung;
	bool failed;
	unsigned int strikes;
	unsigned int faults;
	unsigned long judged;
	void *slots;
	dma_addr_t slots_dma;
	unsigned int probes_posted;
	unsigned int probes_reaped;
	u32 probed;
	u32 tag;
	u32 peer_tag;
	siphash_key_t secret;
	u32 drained;
	u64 frames[2];
	u64 errors;
	u64 stalls;
};

/* A trial lasts as long as the lane that it has led to */
static inline bool tbtrunk_rail_on_trial(const struct tbtrunk_rail *rail)
{
	return (rail->trial.step >= TBTRUNK_TRIAL_READY &&
		rail->trial.step <= TBTRUNK_TRIAL_HEARD) || rail->lane;
}

/* Whether a new connection may have the rail */
static inline bool tbtrunk_rail_good(const struct tbtrunk_rail *rail)
{
	return !rail->failed && !tbtrunk_rail_on_trial(rail);
}

struct tbtrunk_rail *tbtrunk_rail_alloc(struct tb_xdomain *xd, unsigned int ring_size,
					unsigned int throttling);
void tbtrunk_rail_free(struct tbtrunk_rail *rail);
void tbtrunk_rail_set_in_hopid(struct tbtrunk_rail *rail, u32 allowed);
void tbtrunk_rail_set_out_hopid(struct tbtrunk_rail *rail, unsigned int hopid);

int tbtrunk_rail_start(struct tbtrunk_rail *rail, enum tbtrunk_use use);
void tbtrunk_rail_listen(struct tbtrunk_rail *rail);
void tbtrunk_rail_send_probes(struct tbtrunk_rail *rail, u32 nonce, u32 peer_nonce,
			      const siphash_key_t *secret);
bool tbtrunk_rail_reap_probes(struct tbtrunk_rail *rail, u32 nonce, u32 peer_nonce);
int tbtrunk_rail_check_probes(struct tbtrunk_rail *rail, u32 nonce, u32 peer_nonce);
bool tbtrunk_rail_flushed(struct tbtrunk_rail *rail);
bool tbtrunk_rail_drain(struct tbtrunk_rail *rail, u32 expected);
bool tbtrunk_rail_stop(struct tbtrunk_rail *rail, bool quiet);

void tbtrunk_rail_count(struct tbtrunk_rail *rail, u64 sent, u64 received);
void tbtrunk_rail_stalled(struct tbtrunk_rail *rail);
void tbtrunk_rail_fault(struct tbtrunk_rail *rail, bool silent);
void tbtrunk_rail_judge(struct tbtrunk_rail *rail, bool passed);
bool tbtrunk_rail_retry_due(const struct tbtrunk_rail *rail, bool urgent);

#endif
