// SPDX-License-Identifier: GPL-2.0-only
/*
 * Shared USB4STREAM trunks: the lock, the poll and the timer of a carrier
 */

#include "../trunk/timeouts.h"
#include "rings.h"

/* Frames that a lane delivers before the next one has its turn */
#define TBTRUNK_RX_TURN	16

static struct tbtrunk_carrier *tbtrunk_rings_carrier(const struct tbtrunk_rings *rings)
{
	return container_of(rings->napi, struct tbtrunk_carrier, napi);
}

/* Sends all that can be sent. Whoever has changed anything ends with this. */
void tbtrunk_carrier_flush(struct tbtrunk_carrier *carrier)
{
	struct tbtrunk_mux *mux = &carrier->mux;
	struct tbtrunk_lane *lane;

	lockdep_assert_held(&carrier->lock);

	mux->now = jiffies;
	list_for_each_entry(lane, &mux->lanes, node)
		tbtrunk_rings_reap(to_tbtrunk_rings(lane));
	while ((lane = tbtrunk_mux_send(mux)))
		tbtrunk_rings_post(to_tbtrunk_rings(lane), mux);

	if (!timer_pending(&carrier->timer) && tbtrunk_mux_waiting(mux))
		mod_timer(&carrier->timer, mux->now + TBTRUNK_CARRIER_TICK);
}

int tbtrunk_carrier_receive(struct tbtrunk_carrier *carrier, int budget)
{
	struct tbtrunk_lane *lane;
	int done = 0;
	bool more;

	carrier->mux.now = jiffies;
	do {
		more = false;
		list_for_each_entry(lane, &carrier->mux.lanes, node) {
			int frames = tbtrunk_rings_receive(to_tbtrunk_rings(lane), &carrier->mux,
							   TBTRUNK_RX_TURN);

			more |= frames == TBTRUNK_RX_TURN;
			done += frames;
		}
	} while (more && done < budget);
	return done;
}

static int tbtrunk_carrier_napi(struct napi_struct *napi, int budget)
{
	struct tbtrunk_carrier *carrier = container_of(napi, typeof(*carrier), napi);
	struct tbtrunk_lane *lane;
	int done;

	guard(spinlock)(&carrier->lock);
	done = tbtrunk_carrier_receive(carrier, budget);
	/* This spares a busy carrier the timer's own wake-up */
	if (time_after_eq(jiffies, carrier->timer.expires) && timer_delete(&carrier->timer))
		tbtrunk_mux_tick(&carrier->mux);
	tbtrunk_carrier_flush(carrier);
	if (done >= budget)
		return budget;

	if (napi_complete_done(napi, done)) {
		list_for_each_entry(lane, &carrier->mux.lanes, node) {
			if (tbtrunk_rings_unmask(to_tbtrunk_rings(lane)))
				napi_schedule(napi);
		}
	}
	return done;
}

/* What has arrived is taken in first, so that this host's own delay is not held against a lane */
static void tbtrunk_carrier_catch_up(struct tbtrunk_carrier *carrier)
{
	tbtrunk_carrier_receive(carrier, NAPI_POLL_WEIGHT);
	tbtrunk_mux_tick(&carrier->mux);
	tbtrunk_carrier_flush(carrier);
}

static void tbtrunk_carrier_tick(struct timer_list *timer)
{
	struct tbtrunk_carrier *carrier = timer_container_of(carrier, timer, timer);

	guard(spinlock)(&carrier->lock);
	tbtrunk_carrier_catch_up(carrier);
}

/* Makes a lane of rings that run and are empty. It receives at once. */
void tbtrunk_carrier_attach(struct tbtrunk_rings *rings, u32 tag, u32 peer_tag)
{
	struct tbtrunk_carrier *carrier = tbtrunk_rings_carrier(rings);

	guard(spinlock_bh)(&carrier->lock);
	tbtrunk_lane_init(&rings->lane, tag, peer_tag, jiffies);
	tbtrunk_rings_start(rings);
	tbtrunk_mux_add_lane(&carrier->mux, &rings->lane);
}

void tbtrunk_carrier_set_sending(struct tbtrunk_rings *rings, bool sending)
{
	struct tbtrunk_carrier *carrier = tbtrunk_rings_carrier(rings);

	guard(spinlock_bh)(&carrier->lock);
	rings->lane.sending = sending;
	rings->lane.moved = jiffies;
	tbtrunk_carrier_flush(carrier);
}

/* This comes before each offer, so an offer proves that the lanes have had their answers */
struct tbtrunk_lane_view tbtrunk_carrier_look(struct tbtrunk_rings *rings)
{
	struct tbtrunk_carrier *carrier = tbtrunk_rings_carrier(rings);
	const struct tbtrunk_lane *lane = &rings->lane;

	guard(spinlock_bh)(&carrier->lock);
	tbtrunk_carrier_catch_up(carrier);
	return (struct tbtrunk_lane_view) {
		.tally.frames = { rings->frames[TBTRUNK_TX], rings->frames[TBTRUNK_RX] },
		.tally.errors = rings->faults,
		.tally.stalls = lane->stalls,
		.waiting = tbtrunk_lane_waiting(lane),
		.moved = lane->moved,
		.flushed = lane->head == lane->tail,
		.stuck = tbtrunk_lane_stuck(lane, jiffies),
	};
}

/* Lets go of the rings, which can then be stopped. What they had under way goes another way. */
void tbtrunk_carrier_detach(struct tbtrunk_rings *rings)
{
	struct tbtrunk_carrier *carrier = tbtrunk_rings_carrier(rings);

	guard(spinlock_bh)(&carrier->lock);
	tbtrunk_mux_remove_lane(&carrier->mux, &rings->lane);
	carrier->stopping = &rings->lane;
	tbtrunk_carrier_flush(carrier);
}

/* The rings that were detached have been stopped. Unless they have @halted, they may do DMA. */
void tbtrunk_carrier_stopped(struct tbtrunk_rings *rings, bool halted)
{
	struct tbtrunk_carrier *carrier = tbtrunk_rings_carrier(rings);

	if (!halted)
		tbtrunk_regions_abandon(&carrier->regions, &rings->lane, rings->link);

	guard(spinlock_bh)(&carrier->lock);
	carrier->stopping = NULL;
}

void tbtrunk_carrier_keep_alive(struct tbtrunk_carrier *carrier)
{
	guard(spinlock_bh)(&carrier->lock);
	carrier->mux.now = jiffies;
	tbtrunk_mux_keep_alive(&carrier->mux);
	tbtrunk_carrier_flush(carrier);
}

/* The other host is gone, and the next lane may lead to a different one */
void tbtrunk_carrier_forget(struct tbtrunk_carrier *carrier)
{
	struct tbtrunk_channel *channel;
	unsigned long port;

	guard(spinlock_bh)(&carrier->lock);
	xa_for_each(&carrier->mux.channels, port, channel)
		tbtrunk_channel_restart(channel);
}

struct tbtrunk_carrier *tbtrunk_carrier_alloc(void)
{
	struct tbtrunk_carrier *carrier = kzalloc_obj(*carrier);

	if (!carrier)
		return NULL;

	carrier->napi_dev = alloc_netdev_dummy(0);
	if (!carrier->napi_dev) {
		kfree(carrier);
		return NULL;
	}

	spin_lock_init(&carrier->lock);
	tbtrunk_mux_init(&carrier->mux, jiffies);
	tbtrunk_regions_init(&carrier->regions);
	timer_setup(&carrier->timer, tbtrunk_carrier_tick, 0);
	netif_napi_add(carrier->napi_dev, &carrier->napi, tbtrunk_carrier_napi);
	napi_enable(&carrier->napi);
	return carrier;
}

/* It has no lane and no channel, and all its regions have been released */
void tbtrunk_carrier_free(struct tbtrunk_carrier *carrier)
{
	tbtrunk_regions_destroy(&carrier->regions);
	napi_disable(&carrier->napi);
	netif_napi_del(&carrier->napi);
	timer_shutdown_sync(&carrier->timer);
	free_netdev(carrier->napi_dev);
	xa_destroy(&carrier->mux.channels);
	kfree(carrier);
}
