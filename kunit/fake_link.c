// SPDX-License-Identifier: GPL-2.0-only
/*
 * Two multiplexers on a simulated link that can lose frames
 *
 * This stands in for the rings, the poll and the timer. Time passes only in
 * fake_link_step(), by one jiffy.
 */

#include <linux/thunderbolt.h>
#include <linux/unaligned.h>
#include <linux/vmalloc.h>
#include <net/page_pool/helpers.h>

#include "../trunk/timeouts.h"
#include "fake_link.h"

#define FAKE_LANE_MEMORY	(TBTRUNK_LANE_BUFFERS * TB_MAX_FRAME_SIZE)
#define FAKE_SHIFTS		4093
/* No test has a reason to take this long */
#define FAKE_PATIENCE		(120 * HZ)

/* A message starts with its size, and the rest depends on its number and its port */
static const u8 *fake_bytes(struct fake_link *link, u32 port, u32 number)
{
	return link->pattern + (number * FAKE_PORTS + port) % FAKE_SHIFTS;
}

static void fake_readable(void *data)
{
	((struct fake_end *)data)->readable = true;
}

static void fake_sent(void *data, unsigned int bytes)
{
	((struct fake_end *)data)->queued -= bytes;
}

static void fake_joined(void *data, bool up)
{
	struct fake_end *end = data;

	end->up = up;
	end->breaks += !up;
	end->sent = 0;
	end->taken = 0;
}

static const struct tbtrunk_channel_ops fake_ops = {
	.readable = fake_readable,
	.sent = fake_sent,
	.link = fake_joined,
};

void fake_link_open(struct fake_link *link, unsigned int host, u32 port, unsigned int window)
{
	struct tbtrunk_mux *mux = &link->hosts[host].mux;
	struct fake_end *end = &link->hosts[host].ends[port];
	struct tbtrunk_channel *channel;

	channel = tbtrunk_channel_alloc(&mux->agenda, port, window, &fake_ops, end);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(link->test, channel);
	*end = (struct fake_end){ .channel = channel };
	tbtrunk_channel_restart(channel);
	KUNIT_ASSERT_EQ(link->test, xa_insert_bh(&mux->channels, port, channel, GFP_KERNEL), 0);
}

void fake_link_close(struct fake_link *link, unsigned int host, u32 port)
{
	struct fake_end *end = &link->hosts[host].ends[port];

	if (!end->channel)
		return;

	xa_erase_bh(&link->hosts[host].mux.channels, port);
	tbtrunk_channel_stop(end->channel);
	tbtrunk_channel_free(end->channel);
	end->channel = NULL;
	KUNIT_EXPECT_EQ(link->test, end->queued, 0);
}

/* Opens the ends that are not open, and waits until both are joined to each other */
void fake_link_join(struct fake_link *link, u32 port, unsigned int window)
{
	struct fake_end *a = &link->hosts[0].ends[port], *b = &link->hosts[1].ends[port];
	unsigned long start = link->now;

	if (!a->channel)
		fake_link_open(link, 0, port, window);
	if (!b->channel)
		fake_link_open(link, 1, port, window);

	while (!a->up || !b->up || a->channel->epoch != b->channel->peer_epoch ||
	       b->channel->epoch != a->channel->peer_epoch) {
		KUNIT_ASSERT_LT(link->test, link->now - start, FAKE_PATIENCE);
		fake_link_step(link);
	}
}

/* @size is at least that of a u32 */
void fake_link_send(struct fake_link *link, unsigned int host, u32 port, unsigned int size)
{
	struct fake_end *end = &link->hosts[host].ends[port];
	struct sk_buff *skb = alloc_skb(size, GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(link->test, skb);
	skb_put_data(skb, &size, sizeof(size));
	skb_put_data(skb, fake_bytes(link, port, end->sent++), size - sizeof(size));
	end->queued += size;
	KUNIT_ASSERT_EQ(link->test, tbtrunk_channel_queue(end->channel, skb, NULL), 0);
}

/* The same, with all but the size as a body */
void fake_link_lend(struct fake_link *link, unsigned int host, u32 port, unsigned int size)
{
	struct fake_end *end = &link->hosts[host].ends[port];
	struct sk_buff *skb = alloc_skb(sizeof(size), GFP_KERNEL);
	struct tbtrunk_body body = {
		.region = &link->region,
		.lease = &link->lease,
		.position = fake_bytes(link, port, end->sent++) - link->pattern,
		.length = size - sizeof(size),
		.serial = link->lease.first,
	};

	KUNIT_ASSERT_NOT_NULL(link->test, skb);
	skb_put_data(skb, &size, sizeof(size));
	end->queued += size;
	KUNIT_ASSERT_EQ(link->test, tbtrunk_channel_queue(end->channel, skb, &body), 0);
}

static void fake_take(struct fake_link *link, struct fake_end *end)
{
	u8 *copy = link->pattern + FAKE_SHIFTS + TBTRUNK_MAX_MESSAGE;
	struct sk_buff *skb;

	if (!end->channel || !end->readable || end->lazy)
		return;

	end->readable = false;
	while ((skb = tbtrunk_channel_take(end->channel, NULL))) {
		unsigned int size;

		KUNIT_ASSERT_NOT_ERR_OR_NULL(link->test, skb);
		KUNIT_ASSERT_EQ(link->test, tbtrunk_message_breaks(skb), end->breaks);
		size = skb->len;
		KUNIT_ASSERT_LE(link->test, size, TBTRUNK_MAX_MESSAGE);
		KUNIT_ASSERT_EQ(link->test, skb_copy_bits(skb, 0, copy, size), 0);
		consume_skb(skb);
		if (link->lying)
			continue;

		if (link->revoked && size < get_unaligned((unsigned int *)copy)) {
			end->taken++;
			end->cut++;
			continue;
		}
		KUNIT_ASSERT_MEMEQ(link->test, copy, &size, sizeof(size));
		KUNIT_ASSERT_EQ(link->test, 0, memcmp(copy + sizeof(size),
						      fake_bytes(link, end->channel->port,
								 end->taken++),
						      size - sizeof(size)));
	}
}

void fake_link_plug(struct fake_link *link, unsigned int index)
{
	u32 tags[] = { prandom_u32_state(&link->rnd), prandom_u32_state(&link->rnd) };
	/* The counts of some lanes wrap early */
	u32 first = index % 2 ? -100 : 0;
	unsigned int h, i;

	for (h = 0; h < 2; h++) {
		struct tbtrunk_lane *lane = kzalloc_obj(*lane);
		struct fake_host *host = &link->hosts[h];

		KUNIT_ASSERT_NOT_NULL(link->test, lane);
		tbtrunk_lane_init(lane, tags[h], tags[!h], link->now);
		for (i = 0; i < TBTRUNK_LANE_BUFFERS; i++)
			lane->buffers[i] = link->memory + i * TB_MAX_FRAME_SIZE +
					   (h * FAKE_LANES + index) * FAKE_LANE_MEMORY;
		lane->sent = first;
		lane->acked = first;
		lane->limit += first;
		lane->from = first;
		lane->next = first;
		lane->room = FAKE_SLOTS;
		lane->sending = true;

		host->lanes[index] = lane;
		host->wires[index] = (struct fake_wire){ .rate = 8 };
		tbtrunk_mux_add_lane(&host->mux, lane);
	}
}

/* All frames that are under way are lost */
void fake_link_pull(struct fake_link *link, unsigned int index)
{
	unsigned int h;

	for (h = 0; h < 2 && link->hosts[h].lanes[index]; h++) {
		struct fake_host *host = &link->hosts[h];
		struct fake_wire *wire = &host->wires[index];

		tbtrunk_mux_remove_lane(&host->mux, host->lanes[index]);
		kfree(host->lanes[index]);
		host->lanes[index] = NULL;
		while (wire->nr_arrived)
			page_pool_put_full_page(link->pool, wire->arrived[--wire->nr_arrived],
						false);
	}
}

static void fake_carry(struct fake_link *link, struct tbtrunk_lane *lane, struct fake_wire *wire)
{
	unsigned int frames = 0, next = lane->tail;
	int budget = wire->rate * TB_MAX_FRAME_SIZE;

	wire->deepest = max(wire->deepest, tbtrunk_lane_queued(lane));
	for (; !wire->stalled && budget > 0 && next != lane->head; frames++) {
		const struct tbtrunk_body *source = &lane->sources[next];
		unsigned int size = lane->sizes[next];
		const void *frame = lane->buffers[next];
		struct page *page;

		if (wire->nr_arrived == FAKE_SLOTS) {
			KUNIT_ASSERT_TRUE_MSG(link->test, link->lying, "the RX ring is empty");
			break;
		}

		next = tbtrunk_lane_after(next);
		budget -= size;
		wire->bytes += size;
		if (wire->lose) {
			wire->lose--;
			continue;
		}
		if (wire->lose_one_in && tb_test_one_in(&link->rnd, wire->lose_one_in))
			continue;

		page = page_pool_alloc_pages(link->pool, GFP_KERNEL);
		KUNIT_ASSERT_NOT_NULL(link->test, page);
		if (source->region)
			frame = tbtrunk_region_address(source->region, source->position);
		memcpy(page_address(page), frame, size);
		wire->raw[wire->nr_arrived] = source->region;
		wire->sizes[wire->nr_arrived] = size;
		wire->arrived[wire->nr_arrived++] = page;
	}
	if (frames)
		tbtrunk_lane_left(lane, frames);
}

static void fake_run(struct fake_link *link, struct fake_host *host, struct fake_host *peer)
{
	unsigned int i, j;

	host->mux.now = link->now;
	for (i = 0; i < FAKE_LANES; i++) {
		struct fake_wire *wire = &peer->wires[i];

		for (j = 0; j < wire->nr_arrived; j++) {
			if (wire->raw[j]) {
				tbtrunk_lane_hear_raw(host->lanes[i], wire->arrived[j],
						      wire->sizes[j]);
				continue;
			}
			tbtrunk_mux_receive(&host->mux, host->lanes[i], wire->arrived[j],
					    wire->sizes[j]);
			page_pool_put_full_page(link->pool, wire->arrived[j], false);
		}
		wire->nr_arrived = 0;
	}

	for (i = 0; i < FAKE_PORTS; i++)
		fake_take(link, &host->ends[i]);

	if (!tbtrunk_mux_waiting(&host->mux)) {
		/* The timer starts with the work, so in the next step at the earliest */
		host->ticked = link->now + 1;
	} else if (link->now - host->ticked >= TBTRUNK_CARRIER_TICK) {
		host->ticked = link->now;
		tbtrunk_mux_tick(&host->mux);
	}
	while (tbtrunk_mux_send(&host->mux))
		;
}

void fake_link_step(struct fake_link *link)
{
	unsigned int h, i;

	for (h = 0; h < 2; h++) {
		struct fake_host *host = &link->hosts[h];

		if (!host->busy)
			fake_run(link, host, &link->hosts[!h]);
		for (i = 0; i < FAKE_LANES; i++) {
			if (host->lanes[i])
				fake_carry(link, host->lanes[i], &host->wires[i]);
		}
	}
	link->now++;
}

/* Runs until all that was sent on @port has been taken. Returns the jiffies that this took. */
unsigned long fake_link_deliver(struct fake_link *link, u32 port)
{
	struct fake_end *a = &link->hosts[0].ends[port], *b = &link->hosts[1].ends[port];
	unsigned long start = link->now;

	while (a->taken != b->sent || b->taken != a->sent) {
		KUNIT_ASSERT_LT(link->test, link->now - start, FAKE_PATIENCE);
		fake_link_step(link);
	}
	return link->now - start;
}

/* Pages of the pool that someone still holds */
static int fake_pages_out(struct page_pool *pool)
{
	int i, out = pool->pages_state_hold_cnt - atomic_read(&pool->pages_state_release_cnt);

	for (i = 0; i < pool->ring.size; i++)
		out -= !!pool->ring.queue[i];
	/* The ring is slow to clear the entries that it has handed out */
	return out + pool->ring.consumer_head - pool->ring.consumer_tail - pool->alloc.count;
}

void fake_link_stop(struct fake_link *link)
{
	unsigned int i;

	for (i = 0; i < FAKE_LANES; i++)
		fake_link_pull(link, i);
	for (i = 0; i < 2 * FAKE_PORTS; i++)
		fake_link_close(link, i % 2, i / 2);
	KUNIT_EXPECT_EQ(link->test, fake_pages_out(link->pool), 0);
}

void fake_link_start(struct fake_link *link, u64 seed, unsigned int lanes)
{
	unsigned int i;

	link->rnd = tb_test_seed(seed);
	link->now = -(unsigned long)tb_test_pick(&link->rnd, 0, HZ);
	memset(link->hosts, 0, sizeof(link->hosts));
	for (i = 0; i < 2; i++)
		tbtrunk_mux_init(&link->hosts[i].mux, link->now);
	for (i = 0; i < lanes; i++)
		fake_link_plug(link, i);
}

static void fake_link_free(void *data)
{
	struct fake_link *link = data;

	if (link->pool) {
		fake_link_stop(link);
		page_pool_destroy(link->pool);
	}
	vfree(link->memory);
	vfree(link->pattern);
}

struct fake_link *fake_link_alloc(struct kunit *test)
{
	struct page_pool_params params = { .pool_size = 1024, .nid = NUMA_NO_NODE };
	struct fake_link *link = kunit_kzalloc(test, sizeof(*link), GFP_KERNEL);
	struct page_pool *pool;

	KUNIT_ASSERT_NOT_NULL(test, link);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, fake_link_free, link), 0);
	link->test = test;
	link->memory = vmalloc(2 * FAKE_LANES * FAKE_LANE_MEMORY);
	link->pattern = vmalloc(FAKE_SHIFTS + 2 * TBTRUNK_MAX_MESSAGE);
	KUNIT_ASSERT_TRUE(test, link->memory && link->pattern);

	link->region.vaddr = link->pattern;
	link->rnd = tb_test_seed(0);
	prandom_bytes_state(&link->rnd, link->pattern, FAKE_SHIFTS + TBTRUNK_MAX_MESSAGE);
	pool = page_pool_create(&params);
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, pool);
	link->pool = pool;
	return link;
}
