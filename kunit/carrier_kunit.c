// SPDX-License-Identifier: GPL-2.0-only
/*
 * KUnit tests of the framing, resending, credits and scheduling of the carrier
 *
 * All times are those of the simulated link.
 */

#include <linux/thunderbolt.h>

#include "../trunk/timeouts.h"
#include "fake_link.h"

#define CARRIER_SEEDS	(IS_ENABLED(CONFIG_KASAN) ? 16 : 100)
#define CARRIER_PAUSE	msecs_to_jiffies(100)

static struct fake_link *carrier_link(struct kunit *test, unsigned int lanes, unsigned int window)
{
	struct fake_link *link = fake_link_alloc(test);

	fake_link_start(link, 1, lanes);
	fake_link_join(link, 0, window);
	return link;
}

static void carrier_run(struct fake_link *link, unsigned long time)
{
	while (time--)
		fake_link_step(link);
}

/* Keeps host 0 supplied with the largest messages on port 0 */
static void carrier_flood(struct fake_link *link, unsigned long time)
{
	while (time--) {
		while (link->hosts[0].ends[0].queued < 4 * TBTRUNK_MAX_MESSAGE)
			fake_link_send(link, 0, 0, TBTRUNK_MAX_MESSAGE);
		fake_link_step(link);
	}
}

static unsigned int carrier_size(struct rnd_state *rnd)
{
	switch (tb_test_pick(rnd, 0, 7)) {
	case 0:
		return tb_test_pick(rnd, 4, TBTRUNK_MAX_MESSAGE);
	case 1:
		return tb_test_pick(rnd, 1, 3) * TBTRUNK_PIECE_SIZE + tb_test_pick(rnd, 0, 2) - 1;
	case 2:
		return tb_test_pick(rnd, 4, 2 * TBTRUNK_PIECE_SIZE);
	default:
		return tb_test_pick(rnd, 4, 300);
	}
}

/* Lane 0 is only ever lossy, so that there is a way through */
static void carrier_upset(struct fake_link *link)
{
	struct fake_host *host = &link->hosts[tb_test_pick(&link->rnd, 0, 1)];
	unsigned int lane = tb_test_pick(&link->rnd, 0, FAKE_LANES - 1);
	struct fake_wire *wire = &host->wires[lane];

	switch (tb_test_pick(&link->rnd, 0, lane ? 6 : 3)) {
	case 0:
		wire->lose = tb_test_pick(&link->rnd, 1, 64);
		break;
	case 1:
		wire->lose_one_in = tb_test_pick(&link->rnd, 3, 50);
		break;
	case 2:
		wire->rate = tb_test_pick(&link->rnd, 1, 64);
		break;
	case 3:
		host->busy = !host->busy && tb_test_one_in(&link->rnd, 2);
		break;
	case 4:
		wire->stalled = !wire->stalled;
		break;
	case 5:
		wire->lose_one_in = 1;
		break;
	default:
		if (host->lanes[lane])
			fake_link_pull(link, lane);
		else
			fake_link_plug(link, lane);
	}
}

static void carrier_chatter(struct fake_link *link, unsigned int steps)
{
	while (steps--) {
		unsigned int host = tb_test_pick(&link->rnd, 0, 1);
		u32 port = tb_test_pick(&link->rnd, 0, FAKE_PORTS - 1);

		if (link->hosts[host].ends[port].up && tb_test_one_in(&link->rnd, 3))
			fake_link_lend(link, host, port,
				       clamp(carrier_size(&link->rnd), 5, FAKE_MAX_LENT));
		else if (link->hosts[host].ends[port].up)
			fake_link_send(link, host, port, carrier_size(&link->rnd));
		if (tb_test_one_in(&link->rnd, 8))
			carrier_upset(link);
		if (tb_test_one_in(&link->rnd, 2))
			fake_link_step(link);
	}
	link->hosts[0].busy = false;
	link->hosts[1].busy = false;
}

static void tb_test_carrier_lossy(struct kunit *test)
{
	struct fake_link *link = fake_link_alloc(test);
	u64 seed, resent = 0, duplicates = 0, stalls = 0;
	u32 port;

	for (seed = 0; seed < CARRIER_SEEDS; seed++) {
		const struct tbtrunk_carrier_stats *stats = &link->hosts[0].mux.stats;

		fake_link_start(link, seed, tb_test_pick(&link->rnd, 1, FAKE_LANES));
		for (port = 0; port < FAKE_PORTS; port++) {
			fake_link_open(link, 0, port, 32 << tb_test_pick(&link->rnd, 0, 3));
			fake_link_join(link, port, 32 << tb_test_pick(&link->rnd, 0, 3));
		}

		carrier_chatter(link, 300);
		for (port = 0; port < FAKE_PORTS; port++) {
			fake_link_deliver(link, port);
			KUNIT_ASSERT_GT(test, link->hosts[0].ends[port].taken, 0);
		}

		KUNIT_ASSERT_EQ_MSG(test, stats->malformed, 0, "seed %llu", seed);
		resent += stats->resent;
		duplicates += stats->duplicates;
		stalls += stats->stalls;
		fake_link_stop(link);
	}
	KUNIT_EXPECT_TRUE(test, resent && duplicates && stalls);
}

/* Whatever is still under way for the old end must not reach the new one */
static void tb_test_carrier_reopen(struct kunit *test)
{
	struct fake_link *link = fake_link_alloc(test);
	unsigned int round;
	u64 seed;

	for (seed = 0; seed < CARRIER_SEEDS / 4; seed++) {
		fake_link_start(link, seed, FAKE_LANES);
		for (round = 0; round < 8; round++) {
			unsigned int host = tb_test_pick(&link->rnd, 0, 1);

			fake_link_close(link, host, 0);
			carrier_run(link, tb_test_pick(&link->rnd, 0, 8));
			fake_link_join(link, 0, 64);
			carrier_chatter(link, 40);
		}
		fake_link_deliver(link, 0);
		fake_link_stop(link);
	}
}

static void tb_test_carrier_closed(struct kunit *test)
{
	struct fake_link *link = carrier_link(test, 2, 32);

	fake_link_close(link, 1, 0);
	fake_link_send(link, 0, 0, 100);
	carrier_run(link, CARRIER_PAUSE);
	KUNIT_EXPECT_FALSE(test, link->hosts[0].ends[0].up);
	KUNIT_EXPECT_FALSE(test, tbtrunk_mux_waiting(&link->hosts[0].mux));
}

/* A sender that has no room sends no piece that could be answered */
static void tb_test_carrier_closed_when_full(struct kunit *test)
{
	struct fake_link *link = carrier_link(test, 2, 32);
	int i;

	link->hosts[1].ends[0].lazy = true;
	for (i = 0; i < 40; i++)
		fake_link_send(link, 0, 0, 100);
	carrier_run(link, 2 * TBTRUNK_IDLE_TICK);
	fake_link_close(link, 1, 0);

	tbtrunk_mux_keep_alive(&link->hosts[0].mux);
	carrier_run(link, CARRIER_PAUSE);
	KUNIT_EXPECT_FALSE(test, link->hosts[0].ends[0].up);
	KUNIT_EXPECT_EQ(test, link->hosts[0].ends[0].queued, 0);
	KUNIT_EXPECT_FALSE(test, tbtrunk_mux_waiting(&link->hosts[0].mux));
}

/* The first message overtakes the grant that would have joined its channel */
static void tb_test_carrier_message_before_grant(struct kunit *test)
{
	struct fake_link *link = fake_link_alloc(test);
	struct fake_end *from = &link->hosts[1].ends[0], *to = &link->hosts[0].ends[0];

	fake_link_start(link, 1, 1);
	fake_link_open(link, 0, 0, 32);
	carrier_run(link, CARRIER_PAUSE);
	fake_link_open(link, 1, 0, 32);
	fake_link_step(link);

	/* Host 1 joins in this step. Its grant is lost, and is not sent again. */
	link->hosts[1].wires[0].lose_one_in = 1;
	fake_link_step(link);
	link->hosts[1].wires[0].lose_one_in = 0;
	list_del_init(&from->channel->grant.node);
	KUNIT_ASSERT_TRUE(test, from->up && !to->up);

	fake_link_send(link, 1, 0, 100);
	fake_link_deliver(link, 0);
	KUNIT_EXPECT_TRUE(test, to->up);
}

/* The other host can keep an item unacknowledged until the lane's count has wrapped */
static void tb_test_carrier_ancient_item(struct kunit *test)
{
	struct fake_link *link = carrier_link(test, 1, 32);
	struct fake_host *host = &link->hosts[0];

	host->wires[0].lose = 1;
	fake_link_send(link, 0, 0, 100);
	fake_link_step(link);
	host->lanes[0]->sent += BIT(31) + 1;

	tbtrunk_mux_remove_lane(&host->mux, host->lanes[0]);
	KUNIT_EXPECT_TRUE(test, list_empty(&host->lanes[0]->items));
	tbtrunk_mux_add_lane(&host->mux, host->lanes[0]);
	fake_link_close(link, 0, 0);
}

static void tb_test_carrier_sizes(struct kunit *test)
{
	struct fake_link *link = carrier_link(test, 1, 32);
	struct sk_buff *skb = alloc_skb(TBTRUNK_MAX_MESSAGE + 1, GFP_KERNEL);
	struct tbtrunk_channel *channel = link->hosts[0].ends[0].channel;
	u64 frames;
	int i;

	KUNIT_ASSERT_NOT_NULL(test, skb);
	KUNIT_EXPECT_EQ(test, tbtrunk_channel_queue(channel, skb, NULL), -EMSGSIZE);
	skb_put(skb, TBTRUNK_MAX_MESSAGE + 1);
	KUNIT_EXPECT_EQ(test, tbtrunk_channel_queue(channel, skb, NULL), -EMSGSIZE);
	kfree_skb(skb);

	fake_link_send(link, 0, 0, TBTRUNK_MAX_MESSAGE);
	fake_link_deliver(link, 0);
	carrier_run(link, CARRIER_PAUSE);

	/* Small messages share a frame */
	frames = link->hosts[0].mux.stats.tx_frames;
	for (i = 0; i < 16; i++)
		fake_link_send(link, 0, 0, 100 + i);
	fake_link_deliver(link, 0);
	KUNIT_EXPECT_EQ(test, link->hosts[0].mux.stats.tx_frames - frames, 1);
}

static void tb_test_carrier_back_pressure(struct kunit *test)
{
	struct fake_link *link = carrier_link(test, 2, 32);
	int i;

	fake_link_join(link, 1, 32);
	link->hosts[1].ends[0].lazy = true;
	for (i = 0; i < 100; i++) {
		fake_link_send(link, 0, 0, TBTRUNK_PIECE_SIZE);
		fake_link_send(link, 0, 1, TBTRUNK_PIECE_SIZE);
	}

	fake_link_deliver(link, 1);
	carrier_run(link, CARRIER_PAUSE);
	KUNIT_EXPECT_EQ(test, link->hosts[0].ends[0].queued, (100 - 32) * TBTRUNK_PIECE_SIZE);
	KUNIT_EXPECT_FALSE(test, tbtrunk_mux_waiting(&link->hosts[0].mux));

	link->hosts[1].ends[0].lazy = false;
	fake_link_deliver(link, 0);
}

static void tb_test_carrier_turns(struct kunit *test)
{
	struct fake_link *link = carrier_link(test, FAKE_LANES, 1024);
	int i;

	fake_link_join(link, 1, 32);
	carrier_flood(link, 50);
	for (i = 0; i < 50; i++)
		fake_link_send(link, 0, 0, TBTRUNK_MAX_MESSAGE);

	fake_link_send(link, 0, 1, 64);
	KUNIT_EXPECT_LE(test, fake_link_deliver(link, 1), 5);
	KUNIT_EXPECT_GE(test, fake_link_deliver(link, 0), 20);
}

static void tb_test_carrier_hurry(struct kunit *test)
{
	struct fake_link *link = carrier_link(test, 1, 1024);
	struct fake_host *host = &link->hosts[0];
	int i;

	host->wires[0].rate = 32;
	carrier_flood(link, 50);
	KUNIT_EXPECT_GT(test, host->wires[0].deepest, SZ_64K);
	fake_link_deliver(link, 0);

	host->wires[0].deepest = 0;
	for (i = 0; i < 50; i++) {
		host->mux.hurried = link->now;
		carrier_flood(link, 1);
	}
	KUNIT_EXPECT_LE(test, host->wires[0].deepest, SZ_64K);
	fake_link_deliver(link, 0);
}

/* A body is lost on the way, and @revoke is called before it is sent again */
static void carrier_revoke(struct kunit *test, void (*revoke)(struct fake_link *link))
{
	struct fake_link *link = carrier_link(test, 2, 64);
	struct fake_wire *wires = link->hosts[0].wires;
	u64 bytes;

	wires[0].lose_one_in = 1;
	wires[1].lose_one_in = 1;
	fake_link_lend(link, 0, 0, FAKE_MAX_LENT);
	carrier_run(link, 10);
	bytes = wires[0].bytes + wires[1].bytes;
	KUNIT_ASSERT_GE(test, bytes, TBTRUNK_BLOCK_SIZE);

	revoke(link);
	link->revoked = true;
	wires[0].lose_one_in = 0;
	wires[1].lose_one_in = 0;
	fake_link_deliver(link, 0);
	KUNIT_EXPECT_EQ(test, link->hosts[1].ends[0].cut, 1);
	KUNIT_EXPECT_LT(test, wires[0].bytes + wires[1].bytes - bytes, TBTRUNK_BLOCK_SIZE);

	link->revoked = false;
	fake_link_lend(link, 0, 0, FAKE_MAX_LENT);
	fake_link_deliver(link, 0);
}

static void carrier_end_lease(struct fake_link *link)
{
	link->lease.first++;
}

static void carrier_recall_region(struct fake_link *link)
{
	struct tbtrunk_channel *channel = link->hosts[0].ends[0].channel;

	KUNIT_EXPECT_TRUE(link->test, tbtrunk_channel_find(channel, &link->region, true));
}

static void tb_test_carrier_lease_ends(struct kunit *test)
{
	carrier_revoke(test, carrier_end_lease);
}

static void tb_test_carrier_region_recalled(struct kunit *test)
{
	carrier_revoke(test, carrier_recall_region);
}

/* The other host keeps a body on the ring, and claims to have it */
static void tb_test_carrier_body_held_back(struct kunit *test)
{
	struct fake_link *link = carrier_link(test, 1, 64);
	struct fake_host *host = &link->hosts[0];
	struct tbtrunk_lane *lane = host->lanes[0];
	struct tbtrunk_ack ack = {};

	host->wires[0].stalled = true;
	fake_link_lend(link, 0, 0, 2 * TBTRUNK_BLOCK_SIZE);
	fake_link_step(link);
	ack.next = cpu_to_le32(lane->sent);
	KUNIT_ASSERT_EQ(test, tbtrunk_lane_hear_ack(lane, &ack, link->now, &host->mux.newest), 0);

	KUNIT_EXPECT_FALSE(test, tbtrunk_lane_waiting(lane));
	KUNIT_EXPECT_FALSE(test, tbtrunk_lane_stuck(lane, link->now));
	KUNIT_EXPECT_TRUE(test, tbtrunk_lane_stuck(lane, link->now + TBTRUNK_BLOCK_LIFE));

	host->wires[0].stalled = false;
	fake_link_step(link);
	KUNIT_EXPECT_FALSE(test, tbtrunk_lane_stuck(lane, link->now + TBTRUNK_BLOCK_LIFE));
}

static void tb_test_carrier_unequal_lanes(struct kunit *test)
{
	static const unsigned int rates[FAKE_LANES] = { 2, 3, 8, 16 };
	struct fake_link *link = carrier_link(test, FAKE_LANES, 1024);
	struct fake_wire *wires = link->hosts[0].wires;
	int i;

	for (i = 0; i < FAKE_LANES; i++)
		wires[i].rate = rates[i];
	carrier_flood(link, 200);

	for (i = 0; i < FAKE_LANES; i++)
		KUNIT_EXPECT_GE(test, wires[i].bytes, 190 * rates[i] * TB_MAX_FRAME_SIZE);
	KUNIT_EXPECT_EQ(test, link->hosts[0].mux.stats.resent, 0);
}

static void tb_test_carrier_last_frame_lost(struct kunit *test)
{
	struct fake_link *link = carrier_link(test, 1, 32);

	carrier_run(link, CARRIER_PAUSE);
	link->hosts[0].wires[0].lose = 1;
	fake_link_send(link, 0, 0, 64);
	KUNIT_EXPECT_LE(test, fake_link_deliver(link, 0), CARRIER_PAUSE);
	KUNIT_EXPECT_EQ(test, link->hosts[0].mux.stats.resent, 1);
}

static void tb_test_carrier_silent_lane(struct kunit *test)
{
	struct fake_link *link = carrier_link(test, FAKE_LANES, 256);
	struct fake_host *host = &link->hosts[0];
	unsigned long step, last = 0, pause = 0;
	u32 taken = 0;
	u64 bytes;

	carrier_flood(link, 20);
	host->wires[2].stalled = true;
	link->hosts[1].wires[1].lose_one_in = 1;
	for (step = 0; step < 3 * CARRIER_PAUSE; step++) {
		carrier_flood(link, 1);
		if (link->hosts[1].ends[0].taken != taken)
			last = step;
		taken = link->hosts[1].ends[0].taken;
		pause = max(pause, step - last);
	}
	KUNIT_EXPECT_LE(test, pause, CARRIER_PAUSE);
	KUNIT_EXPECT_TRUE(test, host->lanes[2]->stalled);
	KUNIT_EXPECT_EQ(test, host->mux.stats.stalls, 1);

	host->wires[2].stalled = false;
	bytes = host->wires[2].bytes;
	carrier_flood(link, 50);
	KUNIT_EXPECT_GE(test, host->wires[2].bytes - bytes, 40 * 8 * TB_MAX_FRAME_SIZE);
	fake_link_deliver(link, 0);
}

/* Silence is no proof of loss, and the other host's ring must not run empty */
static void tb_test_carrier_busy_peer(struct kunit *test)
{
	struct fake_link *link = carrier_link(test, FAKE_LANES, 1024);

	carrier_flood(link, 20);
	link->hosts[1].busy = true;
	carrier_flood(link, TBTRUNK_OFFER_LIFE);
	link->hosts[1].busy = false;
	fake_link_deliver(link, 0);
	KUNIT_EXPECT_EQ(test, link->hosts[0].mux.stats.resent, 0);
}

/* Host 0 loses all its frames for nearly as long as a lane may be silent, and answers pings */
static void tb_test_carrier_limit_lost(struct kunit *test)
{
	struct fake_link *link = carrier_link(test, 1, 1024);
	struct fake_host *host = &link->hosts[0];
	unsigned long step;

	host->wires[0].lose_one_in = 1;
	for (step = 0; step < TBTRUNK_GRANT_TIMEOUT - TBTRUNK_TICK; step++) {
		host->lanes[0]->answer = true;
		carrier_flood(link, 1);
	}
	KUNIT_EXPECT_EQ(test, tbtrunk_lane_takes_data(host->lanes[0]), 0);
	host->wires[0].lose_one_in = 0;
	fake_link_deliver(link, 0);
}

/* A lane at its limit cannot even ask any more, so it has to be failed */
static void tb_test_carrier_limit_stays(struct kunit *test)
{
	struct fake_link *link = carrier_link(test, 1, 32);
	struct tbtrunk_lane *lane = link->hosts[0].lanes[0];

	carrier_run(link, CARRIER_PAUSE);
	KUNIT_EXPECT_FALSE(test, tbtrunk_lane_waiting(lane));
	lane->sent = lane->limit;
	KUNIT_EXPECT_FALSE(test, tbtrunk_lane_takes_ping(lane, link->now));
	KUNIT_EXPECT_TRUE(test, tbtrunk_lane_waiting(lane));
}

static void tb_test_carrier_idle_lane_dies(struct kunit *test)
{
	struct fake_link *link = carrier_link(test, 2, 32);
	struct fake_host *host = &link->hosts[0];

	carrier_run(link, HZ);
	host->wires[1].lose_one_in = 1;
	tbtrunk_mux_keep_alive(&host->mux);
	carrier_run(link, CARRIER_PAUSE);
	KUNIT_EXPECT_FALSE(test, tbtrunk_lane_waiting(host->lanes[0]));
	KUNIT_EXPECT_TRUE(test, host->lanes[1]->stalled);
}

/* Changes a few bytes near the start of a frame that is on its way */
static void carrier_forge(struct fake_link *link)
{
	struct fake_host *host = &link->hosts[tb_test_pick(&link->rnd, 0, 1)];
	struct fake_wire *wire = &host->wires[tb_test_pick(&link->rnd, 0, FAKE_LANES - 1)];
	unsigned int i, index;
	u8 *frame;

	if (!wire->nr_arrived)
		return;

	index = tb_test_pick(&link->rnd, 0, wire->nr_arrived - 1);
	frame = page_address(wire->arrived[index]);
	for (i = tb_test_pick(&link->rnd, 1, 3); i; i--)
		frame[tb_test_pick(&link->rnd, 0, 47)] +=
			tb_test_pick(&link->rnd, 1, tb_test_one_in(&link->rnd, 2) ? 3 : 255);
	if (tb_test_one_in(&link->rnd, 8))
		wire->sizes[index] = tb_test_pick(&link->rnd, 1, TB_MAX_FRAME_SIZE);
}

/* A peer that lies can spoil its own channels, but not this host's memory */
static void tb_test_carrier_forged(struct kunit *test)
{
	struct fake_link *link = fake_link_alloc(test);
	u64 seed, malformed = 0;
	unsigned int i;

	for (seed = 0; seed < CARRIER_SEEDS; seed++) {
		link->lying = true;
		fake_link_start(link, seed, FAKE_LANES);
		for (i = 0; i < FAKE_PORTS; i++)
			fake_link_join(link, i, 32);
		for (i = 0; i < 100; i++) {
			carrier_chatter(link, 2);
			carrier_forge(link);
		}
		malformed += link->hosts[0].mux.stats.malformed;

		/* New lanes and new ends, as after a replug, put all right */
		for (i = 0; i < FAKE_LANES; i++)
			fake_link_pull(link, i);
		for (i = 0; i < 2 * FAKE_PORTS; i++)
			fake_link_close(link, i % 2, i / 2);
		link->lying = false;
		fake_link_plug(link, 0);
		fake_link_join(link, 0, 32);
		fake_link_send(link, 0, 0, TBTRUNK_MAX_MESSAGE);
		fake_link_deliver(link, 0);
		fake_link_stop(link);
	}
	KUNIT_EXPECT_GT(test, malformed, CARRIER_SEEDS);
}

static struct kunit_case carrier_cases[] = {
	KUNIT_CASE_SLOW(tb_test_carrier_lossy),
	KUNIT_CASE(tb_test_carrier_reopen),
	KUNIT_CASE(tb_test_carrier_closed),
	KUNIT_CASE(tb_test_carrier_closed_when_full),
	KUNIT_CASE(tb_test_carrier_message_before_grant),
	KUNIT_CASE(tb_test_carrier_ancient_item),
	KUNIT_CASE(tb_test_carrier_sizes),
	KUNIT_CASE(tb_test_carrier_back_pressure),
	KUNIT_CASE(tb_test_carrier_turns),
	KUNIT_CASE(tb_test_carrier_hurry),
	KUNIT_CASE(tb_test_carrier_lease_ends),
	KUNIT_CASE(tb_test_carrier_region_recalled),
	KUNIT_CASE(tb_test_carrier_body_held_back),
	KUNIT_CASE(tb_test_carrier_unequal_lanes),
	KUNIT_CASE(tb_test_carrier_last_frame_lost),
	KUNIT_CASE(tb_test_carrier_silent_lane),
	KUNIT_CASE(tb_test_carrier_busy_peer),
	KUNIT_CASE(tb_test_carrier_limit_lost),
	KUNIT_CASE(tb_test_carrier_limit_stays),
	KUNIT_CASE(tb_test_carrier_idle_lane_dies),
	KUNIT_CASE_SLOW(tb_test_carrier_forged),
	{ }
};

static struct kunit_suite carrier_suite = {
	.name = "thunderbolt_carrier",
	.test_cases = carrier_cases,
};

kunit_test_suite(carrier_suite);
