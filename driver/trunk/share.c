// SPDX-License-Identifier: GPL-2.0-only
/*
 * USB4STREAM trunks: which rails the carrier of a shared trunk has
 *
 * It has them all, except while both hosts have a session: then it keeps one and
 * lends the rest. The host whose trunk has the higher ID chooses that one and
 * asks for lanes. The other follows, and gives up a lane only if it must.
 */

#include <linux/sort.h>

#include "../carrier/carrier.h"
#include "cable.h"
#include "timeouts.h"

/* A rail that has the carrier's traffic now is best, and one that has a session's is worst */
static int tbtrunk_keeper_rank(const struct tbtrunk_rail *rail)
{
	if (rail->trial.step == TBTRUNK_TRIAL_CARRY)
		return 3;
	return rail->use == TBTRUNK_USE_DATA ? 0 : 1 + tbtrunk_rail_on_trial(rail);
}

/* Whether the rail at @index has to stop whatever the peer wants */
static bool tbtrunk_share_barred(const struct tbtrunk_cables *cables,
				 const struct tbtrunk_cable *cable, unsigned int index)
{
	return !cable->matched || index >= cable->plan.rails ||
	       tbtrunk_cable_xd(cable)->tb == cables->share.vacate;
}

static struct tbtrunk_rail *tbtrunk_share_keeper(struct tbtrunk_cables *cables)
{
	struct tbtrunk_rail *best = NULL;
	struct tbtrunk_cable *cable;
	unsigned int i;

	list_for_each_entry(cable, &cables->attached, node) {
		for (i = 0; i < cable->nr_rails; i++) {
			struct tbtrunk_rail *rail = cable->rails[i];

			if (tbtrunk_share_barred(cables, cable, i) || rail->failed ||
			    !rail->place.agreed)
				continue;
			if (!best || (tbtrunk_keeper_rank(rail) - tbtrunk_keeper_rank(best) ?:
				      cmp_int(best->strikes, rail->strikes)) > 0)
				best = rail;
		}
	}
	return best;
}

static bool tbtrunk_share_vacated(const struct tbtrunk_cables *cables)
{
	unsigned int i;

	for (i = 0; i < cables->nr_rails; i++) {
		if (cables->rails[i]->xd->tb == cables->share.vacate && cables->rails[i]->use)
			return false;
	}
	return true;
}

/* Gives each rail its duty, and tells the peer in the drafts whether rails are @needed */
void tbtrunk_share_assign(struct tbtrunk_cables *cables, bool needed)
{
	struct tbtrunk_share *share = &cables->share;
	bool leads = cables->id > cables->peer_id, lend = false;
	struct tbtrunk_rail *keeper;
	struct tbtrunk_cable *cable;
	unsigned int i;

	if (needed)
		share->needed = jiffies;
	share->borrow = needed || (share->borrow &&
				   time_before(jiffies, share->needed + TBTRUNK_LOAN));
	if (tbtrunk_share_vacated(cables))
		share->vacate = NULL;

	list_for_each_entry(cable, &cables->attached, node) {
		cable->draft.flags |= share->borrow ? TBTRUNK_OFFER_BORROW : 0;
		lend |= cable->matched &&
			cable->draft.flags & cable->remote.msg.offer.flags & TBTRUNK_OFFER_BORROW;
	}

	keeper = tbtrunk_share_keeper(cables);
	if (leads && keeper && keeper->use == TBTRUNK_USE_DATA)
		cables->surplus = true;

	list_for_each_entry(cable, &cables->attached, node) {
		for (i = 0; i < cable->nr_rails; i++) {
			struct tbtrunk_rail *rail = cable->rails[i];

			if (tbtrunk_share_barred(cables, cable, i) ||
			    !tbtrunk_duty_equip(rail, share->carrier))
				rail->place.duty = TBTRUNK_DUTY_BARRED;
			else if (!leads)
				rail->place.duty = TBTRUNK_DUTY_FREE;
			else if (!lend || rail == keeper)
				rail->place.duty = TBTRUNK_DUTY_CARRY;
			else if (keeper && keeper->trial.step == TBTRUNK_TRIAL_CARRY)
				rail->place.duty = TBTRUNK_DUTY_LENT;
			else
				rail->place.duty = TBTRUNK_DUTY_FREE;
		}
	}
}

unsigned int tbtrunk_share_lanes(const struct tbtrunk_cables *cables)
{
	unsigned int i, lanes = 0;

	for (i = 0; i < cables->nr_rails; i++)
		lanes += cables->rails[i]->lane;
	return lanes;
}

/* A rail is a lane once this host has heard its probes, but may yet fail the other way */
static bool tbtrunk_share_carries(const struct tbtrunk_cables *cables)
{
	unsigned int i;

	for (i = 0; i < cables->nr_rails; i++) {
		if (tbtrunk_step_on_duty(cables->rails[i]->trial.step))
			return true;
	}
	return false;
}

/* Channels that go down drop their messages, and TCP waits twice as long after each such loss */
static unsigned long tbtrunk_share_grace(const struct tbtrunk_cables *cables)
{
	const struct tbtrunk_cable *cable;

	list_for_each_entry(cable, &cables->attached, node) {
		if (cable->matched)
			return TBTRUNK_LINK_REPAIR;
	}
	return TBTRUNK_LINK_GRACE;
}

/**
 * tbtrunk_share_update() - Keep the carrier with one peer, until it has had no lane for a while
 * @cables: The cables of a shared trunk
 *
 * Return: %true while it is waiting for a lane to come back.
 */
bool tbtrunk_share_update(struct tbtrunk_cables *cables)
{
	struct tbtrunk_share *share = &cables->share;
	unsigned int i, lanes = tbtrunk_share_lanes(cables);
	struct tb *domains[TBTRUNK_MAX_LINKS] = {};

	tbtrunk_cables_domains(cables, domains);
	tbtrunk_regions_want(&share->carrier->regions, domains);

	if (lanes) {
		for (i = 0; !cables->rails[i]->lane; i++)
			;
		tbtrunk_cables_learn(cables, &cables->rails[i]->secret);
		tbtrunk_cables_bind(cables, TBTRUNK_HOLDER_CARRIER, &share->secret);
		tbtrunk_carrier_keep_alive(share->carrier);
	}

	if (tbtrunk_share_carries(cables) || !(cables->holders & TBTRUNK_HOLDER_CARRIER)) {
		share->waiting = false;
		return false;
	}

	if (!share->waiting)
		share->alive = jiffies;
	share->waiting = !cables->replaced &&
			 time_before(jiffies, share->alive + tbtrunk_share_grace(cables));
	if (share->waiting)
		return true;

	if (lanes)
		tbtrunk_carrier_forget(share->carrier);
	else
		tbtrunk_share_forget(cables);
	return false;
}

/* Ends all channels. The carrier has no lane. */
void tbtrunk_share_forget(struct tbtrunk_cables *cables)
{
	tbtrunk_carrier_forget(cables->share.carrier);
	tbtrunk_cables_unbind(cables, TBTRUNK_HOLDER_CARRIER);
}
