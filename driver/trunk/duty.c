// SPDX-License-Identifier: GPL-2.0-only
/*
 * USB4STREAM trunks: the time that a rail spends in the carrier
 *
 * On a shared trunk a trial that passes leaves its rings running, and the rail
 * is then a lane until either host ends the round. So each rail comes and goes
 * by itself, and the others never notice.
 */

#include "../carrier/rings.h"
#include "duty.h"
#include "timeouts.h"

/* A lane that is stuck is seen at a tick, and is stopped at the tick after its peer's time */
static_assert(TBTRUNK_BLOCK_LIFE + TBTRUNK_PEER_TIMEOUT + 2 * TBTRUNK_IDLE_TICK <
	      TBTRUNK_RECALL_TIME);

/*
 * Gets the rail its memory, and tells whether it has that. This takes long on a
 * slow host, so it is done once, and before a trial that the peer would time.
 */
bool tbtrunk_duty_equip(struct tbtrunk_rail *rail, struct tbtrunk_carrier *carrier)
{
	if (!rail->gear)
		rail->gear = tbtrunk_rings_alloc(rail->rings[TBTRUNK_TX], rail->rings[TBTRUNK_RX],
						 rail->place.link, &carrier->napi);
	return rail->gear;
}

/* Takes that memory back from a rail that is no lane */
void tbtrunk_duty_discharge(struct tbtrunk_rail *rail)
{
	if (rail->gear)
		tbtrunk_rings_free(rail->gear, !rail->hung);
	rail->gear = NULL;
}

/* Gives the rings to the carrier for receiving, before the peer is told that it may send */
void tbtrunk_duty_begin(struct tbtrunk_rail *rail)
{
	tbtrunk_carrier_attach(rail->gear, rail->tag, rail->peer_tag);
	rail->lane = true;
}

static void tbtrunk_duty_step(struct tbtrunk_rail *rail, enum tbtrunk_step step)
{
	rail->trial.step = step;
	rail->trial.since = jiffies;
	tbtrunk_carrier_set_sending(rail->gear, step == TBTRUNK_TRIAL_CARRY);
}

/* The peer's word proves that it was there to answer. A lane that is left need only empty. */
static bool tbtrunk_duty_dead(const struct tbtrunk_trial *trial, const struct tbtrunk_trial *peer,
			      const struct tbtrunk_lane_view *view)
{
	bool waiting = trial->step == TBTRUNK_TRIAL_CARRY ? view->waiting : !view->flushed;

	return view->stuck ||
	       (waiting && time_after(peer->since, view->moved + TBTRUNK_GRANT_TIMEOUT));
}

/*
 * The other direction of a dead lane may work, and must not be left with stuck
 * frames. But a peer that has found the lane dead too never says that it is flushed.
 */
static bool tbtrunk_duty_drained(const struct tbtrunk_trial *trial,
				 const struct tbtrunk_trial *peer)
{
	return peer->step == TBTRUNK_TRIAL_FLUSHED ||
	       (trial->parting && time_after(peer->since, trial->parted + TBTRUNK_GRANT_TIMEOUT));
}

/**
 * tbtrunk_duty_update() - Take the steps that follow a trial
 * @rail: A rail whose probes both hosts have heard
 * @peer: The peer's side of the same round. Its time is that of the peer's last word.
 *
 * Return: %-EINPROGRESS, %0 once no frame is in flight, or %-EIO.
 */
int tbtrunk_duty_update(struct tbtrunk_rail *rail, const struct tbtrunk_trial *peer)
{
	struct tbtrunk_lane_view view = tbtrunk_carrier_look(rail->gear);
	struct tbtrunk_trial *trial = &rail->trial;

	if (peer->step == TBTRUNK_TRIAL_PASSED && trial->step == TBTRUNK_TRIAL_FLUSHED)
		return 0;
	if (peer->step != TBTRUNK_TRIAL_HEARD && !tbtrunk_step_on_duty(peer->step))
		return -EIO;

	if (trial->step == TBTRUNK_TRIAL_HEARD) {
		tbtrunk_rail_judge(rail, true);
		tbtrunk_duty_step(rail, TBTRUNK_TRIAL_CARRY);
		return -EINPROGRESS;
	}

	trial->dead |= tbtrunk_duty_dead(trial, peer, &view);
	if (trial->step == TBTRUNK_TRIAL_CARRY) {
		if (!trial->dead && rail->place.duty >= TBTRUNK_DUTY_FREE &&
		    peer->step < TBTRUNK_TRIAL_LEAVE)
			return -EINPROGRESS;
		tbtrunk_duty_step(rail, TBTRUNK_TRIAL_LEAVE);
		view = tbtrunk_carrier_look(rail->gear);
	}

	if (!trial->parting && peer->step >= TBTRUNK_TRIAL_LEAVE) {
		trial->parting = true;
		trial->parted = peer->since;
	}

	if (view.flushed && !trial->dead)
		trial->step = TBTRUNK_TRIAL_FLUSHED;
	if (trial->dead && tbtrunk_duty_drained(trial, peer))
		return -EIO;
	if (peer->step == TBTRUNK_TRIAL_FLUSHED && trial->step == TBTRUNK_TRIAL_FLUSHED)
		return 0;
	return time_after(jiffies, trial->since + TBTRUNK_PEER_TIMEOUT) ? -EIO : -EINPROGRESS;
}

/* Whether the rail is a lane that is to stay, and on which the peer has lately answered */
bool tbtrunk_duty_answers(const struct tbtrunk_rail *rail)
{
	unsigned long moved;

	if (rail->trial.step != TBTRUNK_TRIAL_CARRY)
		return false;

	moved = tbtrunk_carrier_look(rail->gear).moved;
	return time_before(jiffies, moved + TBTRUNK_PEER_TIMEOUT);
}

struct tbtrunk_tally tbtrunk_duty_tally(const struct tbtrunk_rail *rail)
{
	return tbtrunk_carrier_look(rail->gear).tally;
}

/* Takes the rings back and stops them. Returns false if the controller may still do DMA. */
bool tbtrunk_duty_end(struct tbtrunk_rail *rail, bool quiet)
{
	struct tbtrunk_tally tally = tbtrunk_duty_tally(rail);
	bool halted;

	tbtrunk_carrier_detach(rail->gear);
	tbtrunk_rail_count(rail, tally.frames[TBTRUNK_TX], tally.frames[TBTRUNK_RX]);
	rail->errors += tally.errors;
	rail->stalls += tally.stalls;

	rail->lane = false;
	halted = tbtrunk_rail_stop(rail, quiet);
	tbtrunk_carrier_stopped(rail->gear, halted);
	if (!halted)
		tbtrunk_duty_discharge(rail);
	return halted;
}
