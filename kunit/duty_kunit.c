// SPDX-License-Identifier: GPL-2.0-only
/*
 * KUnit tests of when a lane is given up
 *
 * The lane has no rings. Time passes in the peer's offers, which the tests date.
 */

#include <kunit/test.h>

#include "../carrier/rings.h"
#include "../trunk/duty.h"
#include "../trunk/timeouts.h"

KUNIT_DEFINE_ACTION_WRAPPER(duty_carrier_free, tbtrunk_carrier_free, struct tbtrunk_carrier *);

/* A lane that carries, with @frames that its TX ring has yet to send */
static struct tbtrunk_rail *duty_rail(struct kunit *test, unsigned int frames)
{
	struct tbtrunk_rail *rail = kunit_kzalloc(test, sizeof(*rail), GFP_KERNEL);
	struct tbtrunk_rings *gear = kunit_kzalloc(test, sizeof(*gear), GFP_KERNEL);
	struct tbtrunk_carrier *carrier;

	KUNIT_ASSERT_TRUE(test, rail && gear);
	carrier = tbtrunk_carrier_alloc();
	KUNIT_ASSERT_NOT_NULL(test, carrier);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, duty_carrier_free, carrier), 0);

	gear->napi = &carrier->napi;
	tbtrunk_lane_init(&gear->lane, 1, 2, jiffies);
	gear->lane.head = frames;
	rail->gear = gear;
	rail->place.duty = TBTRUNK_DUTY_CARRY;
	rail->trial.step = TBTRUNK_TRIAL_CARRY;
	return rail;
}

/* The peer says @step at the time @when */
static int duty_hear(struct tbtrunk_rail *rail, enum tbtrunk_step step, unsigned long when)
{
	return tbtrunk_duty_update(rail, &(struct tbtrunk_trial){ .step = step, .since = when });
}

/* Lets a ping go unanswered. Returns the time of the offer that shows it. */
static unsigned long duty_die(struct kunit *test, struct tbtrunk_rail *rail)
{
	struct tbtrunk_lane *lane = &rail->gear->lane;
	unsigned long when;

	tbtrunk_lane_track(lane, &lane->ping, jiffies);
	when = lane->moved + TBTRUNK_GRANT_TIMEOUT;
	KUNIT_EXPECT_EQ(test, duty_hear(rail, TBTRUNK_TRIAL_CARRY, when), -EINPROGRESS);
	KUNIT_EXPECT_EQ(test, rail->trial.step, TBTRUNK_TRIAL_CARRY);
	KUNIT_EXPECT_EQ(test, duty_hear(rail, TBTRUNK_TRIAL_CARRY, ++when), -EINPROGRESS);
	KUNIT_EXPECT_EQ(test, rail->trial.step, TBTRUNK_TRIAL_LEAVE);
	return when;
}

static void tb_test_duty_dead_on_one_host(struct kunit *test)
{
	struct tbtrunk_rail *rail = duty_rail(test, 1);
	unsigned long when = duty_die(test, rail) + 2 * HZ;

	/* The peer is still sending, and the rings have to take that */
	KUNIT_EXPECT_EQ(test, duty_hear(rail, TBTRUNK_TRIAL_CARRY, when), -EINPROGRESS);
	KUNIT_EXPECT_EQ(test, duty_hear(rail, TBTRUNK_TRIAL_LEAVE, when), -EINPROGRESS);
	KUNIT_EXPECT_EQ(test, duty_hear(rail, TBTRUNK_TRIAL_FLUSHED, when), -EIO);
}

/* Neither host will say that it is flushed, whether it is or not */
static void tb_test_duty_dead_on_both_hosts(struct kunit *test)
{
	unsigned int frames;

	for (frames = 0; frames < 2; frames++) {
		struct tbtrunk_rail *rail = duty_rail(test, frames);
		unsigned long when = duty_die(test, rail);

		KUNIT_EXPECT_EQ(test, duty_hear(rail, TBTRUNK_TRIAL_LEAVE, when), -EINPROGRESS);
		when += TBTRUNK_GRANT_TIMEOUT;
		KUNIT_EXPECT_EQ(test, duty_hear(rail, TBTRUNK_TRIAL_LEAVE, when), -EINPROGRESS);
		KUNIT_EXPECT_EQ(test, rail->trial.step, TBTRUNK_TRIAL_LEAVE);
		KUNIT_EXPECT_EQ(test, duty_hear(rail, TBTRUNK_TRIAL_LEAVE, when + 1), -EIO);
	}
}

static void tb_test_duty_dies_while_leaving(struct kunit *test)
{
	struct tbtrunk_rail *rail = duty_rail(test, 1);
	unsigned long when;

	KUNIT_EXPECT_EQ(test, duty_hear(rail, TBTRUNK_TRIAL_FLUSHED, jiffies), -EINPROGRESS);
	when = rail->gear->lane.moved + TBTRUNK_GRANT_TIMEOUT;
	KUNIT_EXPECT_EQ(test, duty_hear(rail, TBTRUNK_TRIAL_FLUSHED, when), -EINPROGRESS);
	KUNIT_EXPECT_EQ(test, duty_hear(rail, TBTRUNK_TRIAL_FLUSHED, when + 1), -EIO);
}

/* No other lane may be left to acknowledge the last frames of this one */
static void tb_test_duty_leaves_unanswered(struct kunit *test)
{
	struct tbtrunk_rail *rail = duty_rail(test, 1);
	struct tbtrunk_lane *lane = &rail->gear->lane;
	unsigned long when;

	tbtrunk_lane_track(lane, &lane->ping, jiffies);
	KUNIT_EXPECT_EQ(test, duty_hear(rail, TBTRUNK_TRIAL_LEAVE, lane->moved), -EINPROGRESS);
	lane->tail = lane->head;
	when = lane->moved + 2 * TBTRUNK_GRANT_TIMEOUT;
	KUNIT_EXPECT_EQ(test, duty_hear(rail, TBTRUNK_TRIAL_LEAVE, when), -EINPROGRESS);
	KUNIT_EXPECT_EQ(test, rail->trial.step, TBTRUNK_TRIAL_FLUSHED);
	KUNIT_EXPECT_EQ(test, duty_hear(rail, TBTRUNK_TRIAL_FLUSHED, when), 0);
}

static struct kunit_case duty_cases[] = {
	KUNIT_CASE(tb_test_duty_dead_on_one_host),
	KUNIT_CASE(tb_test_duty_dead_on_both_hosts),
	KUNIT_CASE(tb_test_duty_dies_while_leaving),
	KUNIT_CASE(tb_test_duty_leaves_unanswered),
	{ }
};

static struct kunit_suite duty_suite = {
	.name = "thunderbolt_duty",
	.test_cases = duty_cases,
};

kunit_test_suite(duty_suite);
