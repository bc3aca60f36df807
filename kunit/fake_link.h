/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Two multiplexers on a simulated link that can lose frames
 */

#ifndef TB_TEST_FAKE_LINK_H
#define TB_TEST_FAKE_LINK_H

#include <kunit/test.h>

#include "../carrier/mux.h"
#include "seeded.h"

#define FAKE_LANES	4
#define FAKE_PORTS	3
/* Descriptors of an RX ring */
#define FAKE_SLOTS	127
/* The longest message that can have a body, wherever that starts */
#define FAKE_MAX_LENT	((TBTRUNK_MAX_BLOCKS - 1) * TBTRUNK_BLOCK_SIZE)

/**
 * struct fake_wire - One direction of a lane
 * @rate: Frames that it carries in a jiffy
 * @lose_one_in: How rarely it loses one, or %0 for never
 * @lose: Frames that it loses next
 * @stalled: It takes no frames from the TX ring
 * @bytes: Bytes that it has carried
 * @deepest: The most bytes that its TX ring has held
 * @nr_arrived: Entries in @arrived
 * @arrived: Frames in the RX ring
 * @sizes: Their sizes
 * @raw: Which of them are raw
 */
struct fake_wire {
	unsigned int rate;
	unsigned int lose_one_in;
	unsigned int lose;
	bool stalled;
	u64 bytes;
	unsigned int deepest;
	unsigned int nr_arrived;
	struct page *arrived[FAKE_SLOTS];
	unsigned int sizes[FAKE_SLOTS];
	bool raw[FAKE_SLOTS];
};

/**
 * struct fake_end - The user of one end of a channel
 * @channel: The channel, or %NULL
 * @up: It is joined
 * @breaks: Times that it has stopped being so
 * @readable: It has said that a message can be taken
 * @queued: Bytes that have not left its queue
 * @sent: Messages that were sent
 * @taken: Messages that were taken, and were as they should be
 * @cut: Those of them that lacked some of their body
 * @lazy: It takes none
 */
struct fake_end {
	struct tbtrunk_channel *channel;
	bool up;
	u32 breaks;
	bool readable;
	unsigned int queued;
	u32 sent;
	u32 taken;
	u32 cut;
	bool lazy;
};

/**
 * struct fake_host - One host
 * @mux: Its multiplexer
 * @lanes: Its lanes, or %NULL
 * @wires: What each of those sends on
 * @ends: Its channels, by port
 * @busy: It does nothing
 * @ticked: When its timer last ran
 */
struct fake_host {
	struct tbtrunk_mux mux;
	struct tbtrunk_lane *lanes[FAKE_LANES];
	struct fake_wire wires[FAKE_LANES];
	struct fake_end ends[FAKE_PORTS];
	bool busy;
	unsigned long ticked;
};

/**
 * struct fake_link - Both hosts
 * @test: The test
 * @rnd: Decides what is lost
 * @now: The time
 * @lying: Frames are forged, so messages are not checked
 * @pool: Has the pages of all received frames
 * @pattern: What messages are cut from
 * @region: The same, for bodies
 * @lease: That of all bodies
 * @revoked: Messages may lack some of their body
 * @memory: The buffers of all lanes
 * @hosts: The hosts
 */
struct fake_link {
	struct kunit *test;
	struct rnd_state rnd;
	unsigned long now;
	bool lying;
	struct page_pool *pool;
	u8 *pattern;
	struct tbtrunk_region region;
	struct tbtrunk_lease lease;
	bool revoked;
	void *memory;
	struct fake_host hosts[2];
};

struct fake_link *fake_link_alloc(struct kunit *test);
void fake_link_start(struct fake_link *link, u64 seed, unsigned int lanes);
void fake_link_stop(struct fake_link *link);
void fake_link_plug(struct fake_link *link, unsigned int lane);
void fake_link_pull(struct fake_link *link, unsigned int lane);
void fake_link_open(struct fake_link *link, unsigned int host, u32 port, unsigned int window);
void fake_link_close(struct fake_link *link, unsigned int host, u32 port);
void fake_link_join(struct fake_link *link, u32 port, unsigned int window);
void fake_link_send(struct fake_link *link, unsigned int host, u32 port, unsigned int size);
void fake_link_lend(struct fake_link *link, unsigned int host, u32 port, unsigned int size);
void fake_link_step(struct fake_link *link);
unsigned long fake_link_deliver(struct fake_link *link, u32 port);

#endif
