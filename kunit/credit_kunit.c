// SPDX-License-Identifier: GPL-2.0-only
/*
 * KUnit tests of the credits of trunks
 */

#include <kunit/test.h>

#include "../trunk/credit.h"
#include "seeded.h"

struct credit_origin {
	const char *name;
	u64 base;
};

/* Every case counts from each of these */
static const struct credit_origin credit_origins[] = {
	{ "from 0", 0 },
	{ "across 2^32", BIT_ULL(32) - 12 },
	{ "across 2^63", BIT_ULL(63) - 12 },
	{ "across 2^64", U64_MAX - 11 },
};

KUNIT_ARRAY_PARAM_DESC(credit_origin, credit_origins, name);

static u64 credit_slot(struct kunit *test, u64 slot)
{
	const struct credit_origin *origin = test->param_value;

	return origin->base + slot;
}

static struct tbtrunk_credit credit_at(struct kunit *test, u64 posted, u64 received)
{
	return (struct tbtrunk_credit){ credit_slot(test, posted), credit_slot(test, received) };
}

static int credit_hear(struct kunit *test, struct tbtrunk_credit *credit, u64 posted,
		       u64 received, u64 sent)
{
	struct tbtrunk_credit report = credit_at(test, posted, received);

	return tbtrunk_credit_update(credit, &report, credit_slot(test, sent));
}

static u64 credit_left(struct kunit *test, const struct tbtrunk_credit *credit, u64 sent)
{
	return tbtrunk_credit_left(credit, credit_slot(test, sent));
}

static void credit_expect(struct kunit *test, const struct tbtrunk_credit *credit, u64 posted,
			  u64 received)
{
	KUNIT_EXPECT_EQ(test, credit->posted, credit_slot(test, posted));
	KUNIT_EXPECT_EQ(test, credit->received, credit_slot(test, received));
}

static void tb_test_credit_exhaustion(struct kunit *test)
{
	struct tbtrunk_credit credit = credit_at(test, 0, 0);
	u64 sent;

	KUNIT_EXPECT_EQ(test, credit_left(test, &credit, 0), 0);

	KUNIT_ASSERT_EQ(test, credit_hear(test, &credit, 16, 0, 0), 0);
	for (sent = 0; sent <= 16; sent++)
		KUNIT_EXPECT_EQ(test, credit_left(test, &credit, sent), 16 - sent);

	/* A connection without credits sends past the report */
	KUNIT_EXPECT_EQ(test, credit_left(test, &credit, 17), 0);

	/* Only new descriptors give credit, and arrivals do not */
	KUNIT_ASSERT_EQ(test, credit_hear(test, &credit, 16, 16, 16), 0);
	KUNIT_EXPECT_EQ(test, credit_left(test, &credit, 16), 0);
	KUNIT_ASSERT_EQ(test, credit_hear(test, &credit, 17, 16, 16), 0);
	KUNIT_EXPECT_EQ(test, credit_left(test, &credit, 16), 1);
}

/* Any four reports out of a series, with gaps and repeats and in any order */
static void tb_test_credit_lost_repeated_reordered(struct kunit *test)
{
	static const struct tbtrunk_credit series[4] = {
		{ 8, 0 }, { 16, 6 }, { 16, 14 }, { 30, 14 },
	};
	unsigned int choice, i;

	for (choice = 0; choice < 4 * 4 * 4 * 4; choice++) {
		struct tbtrunk_credit credit = credit_at(test, 0, 0);
		unsigned int newest = 0;

		for (i = 0; i < 4; i++) {
			unsigned int n = (choice >> (2 * i)) & 3;

			newest = max(newest, n);
			KUNIT_ASSERT_EQ(test, credit_hear(test, &credit, series[n].posted,
							  series[n].received, 16), 0);
			KUNIT_ASSERT_EQ(test, credit.posted,
					credit_slot(test, series[newest].posted));
			KUNIT_ASSERT_EQ(test, credit.received,
					credit_slot(test, series[newest].received));
		}
	}
}

static void tb_test_credit_absurd(struct kunit *test)
{
	static const struct tbtrunk_credit reports[] = {
		/* More has arrived than the 10 that were sent */
		{ 20, 11 },
		{ BIT_ULL(32) + 20, BIT_ULL(32) + 8 },
		{ BIT_ULL(62), BIT_ULL(62) },
		/* The same, by so much that it could pass for an old report */
		{ BIT_ULL(63) + 12, BIT_ULL(63) + 10 },
		/* More has arrived than was posted */
		{ 7, 8 },
		/* More is posted than rings can hold */
		{ 8 + TBTRUNK_MAX_WINDOW + 1, 8 },
		{ BIT_ULL(32) + 20, 8 },
		{ BIT_ULL(63) + 20, 8 },
	};
	struct tbtrunk_credit credit = credit_at(test, 16, 4);
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(reports); i++) {
		KUNIT_EXPECT_EQ_MSG(test, credit_hear(test, &credit, reports[i].posted,
						      reports[i].received, 10),
				    -EPROTO, "report %u", i);
		credit_expect(test, &credit, 16, 4);
	}

	/* The most that can be true */
	KUNIT_EXPECT_EQ(test, credit_hear(test, &credit, 10 + TBTRUNK_MAX_WINDOW, 10, 10), 0);
	credit_expect(test, &credit, 10 + TBTRUNK_MAX_WINDOW, 10);
}

static void tb_test_credit_due(struct kunit *test)
{
	static const struct {
		u64 told, posted, received;
		bool due;
	} cases[] = {
		/* There is nothing new to tell */
		{ 0, 0, 0, false },
		{ 16, 16, 15, false },
		{ 16, 16, 16, false },
		/* The sender is waiting */
		{ 0, 1, 0, true },
		{ 16, 17, 16, true },
		/* It knows of 9, and then of 8, out of 16 empty descriptors */
		{ 16, 23, 7, false },
		{ 16, 24, 8, true },
		/* It has sent past the report */
		{ 16, 40, 20, true },
	};
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(cases); i++) {
		struct tbtrunk_credit told = credit_at(test, cases[i].told, 0);
		struct tbtrunk_credit now = credit_at(test, cases[i].posted, cases[i].received);

		KUNIT_EXPECT_EQ_MSG(test, tbtrunk_credit_due(&told, &now), cases[i].due,
				    "case %u", i);
	}
}

/* One report for each half window keeps a sender from ever running out */
static void tb_test_credit_posting_ahead(struct kunit *test)
{
	struct tbtrunk_credit told = credit_at(test, 64, 0);
	unsigned int sent, reports = 0;

	for (sent = 1; sent <= 640; sent++) {
		struct tbtrunk_credit now = credit_at(test, sent + 64, sent);

		KUNIT_ASSERT_GE(test, credit_left(test, &told, sent), 32);
		if (tbtrunk_credit_due(&told, &now)) {
			told = now;
			reports++;
		}
	}
	KUNIT_EXPECT_EQ(test, reports, 20);
}

#define CREDIT_SIM_SLOTS	600
#define CREDIT_SIM_REPORTS	8

/**
 * struct credit_sim - A sender, a receiver and a control channel
 * @test: The test
 * @rnd: Decides who acts next
 * @lossy: The channel loses and repeats reports. It always reorders them.
 * @window: Descriptors that the receiver has
 * @posted: Slots that have had a descriptor, counting from 0
 * @sent: Slots sent
 * @received: Slots received
 * @credit: What the sender knows
 * @told: What the receiver last reported
 * @nr_reports: Entries in @reports
 * @reports: Reports on their way
 */
struct credit_sim {
	struct kunit *test;
	struct rnd_state rnd;
	bool lossy;
	u32 window;
	u32 posted;
	u32 sent;
	u32 received;
	struct tbtrunk_credit credit;
	struct tbtrunk_credit told;
	unsigned int nr_reports;
	struct tbtrunk_credit reports[CREDIT_SIM_REPORTS];
};

static void credit_sim_deliver(struct credit_sim *sim)
{
	unsigned int i = tb_test_pick(&sim->rnd, 0, sim->nr_reports - 1);

	KUNIT_ASSERT_EQ(sim->test, tbtrunk_credit_update(&sim->credit, &sim->reports[i],
							 credit_slot(sim->test, sim->sent)), 0);
	if (!sim->lossy || !tb_test_one_in(&sim->rnd, 3))
		sim->reports[i] = sim->reports[--sim->nr_reports];
}

static void credit_sim_report(struct credit_sim *sim)
{
	while (sim->nr_reports == CREDIT_SIM_REPORTS)
		credit_sim_deliver(sim);

	sim->told = credit_at(sim->test, sim->posted, sim->received);
	if (!sim->lossy || !tb_test_one_in(&sim->rnd, 3))
		sim->reports[sim->nr_reports++] = sim->told;
}

/* Returns false if nobody can do anything */
static bool credit_sim_step(struct credit_sim *sim)
{
	u32 can_post = min(sim->received + sim->window, CREDIT_SIM_SLOTS) - sim->posted;
	u64 can_send = credit_left(sim->test, &sim->credit, sim->sent);
	u32 count = tb_test_pick(&sim->rnd, 1, sim->window);
	u32 can_receive = sim->sent - sim->received;
	struct tbtrunk_credit now;

	KUNIT_ASSERT_LE_MSG(sim->test, can_send, sim->posted - sim->sent,
			    "credit for a slot without a descriptor");
	KUNIT_ASSERT_LE(sim->test, sim->credit.received - credit_slot(sim->test, 0),
			sim->received);
	if (!can_post && !can_send && !can_receive && !sim->nr_reports)
		return false;

	switch (tb_test_pick(&sim->rnd, 0, 3)) {
	case 0:
		sim->posted += min(count, can_post);
		break;
	case 1:
		sim->sent += min(count, can_send);
		break;
	case 2:
		sim->received += min(count, can_receive);
		break;
	default:
		if (sim->nr_reports)
			credit_sim_deliver(sim);
	}

	now = credit_at(sim->test, sim->posted, sim->received);
	if (tbtrunk_credit_due(&sim->told, &now))
		credit_sim_report(sim);
	return true;
}

/* Returns how often it took a keep-alive to get going again */
static unsigned int credit_simulate(struct kunit *test, u32 window, bool lossy)
{
	struct credit_sim sim = {
		.test = test,
		.rnd = tb_test_seed(credit_slot(test, window)),
		.lossy = lossy,
		.window = window,
		.credit = credit_at(test, 0, 0),
		.told = credit_at(test, 0, 0),
	};
	unsigned int steps, keep_alives = 0;

	for (steps = 0; sim.received < CREDIT_SIM_SLOTS; steps++) {
		KUNIT_ASSERT_LT_MSG(test, steps, 100 * CREDIT_SIM_SLOTS,
				    "stuck at slot %u with a window of %u", sim.sent, window);
		if (!credit_sim_step(&sim)) {
			credit_sim_report(&sim);
			keep_alives++;
		}
	}
	return keep_alives;
}

static void tb_test_credit_simulation(struct kunit *test)
{
	static const u32 windows[] = { 1, 2, 7, 64, 255 };
	unsigned int i, rescues = 0;

	for (i = 0; i < ARRAY_SIZE(windows); i++) {
		KUNIT_EXPECT_EQ_MSG(test, credit_simulate(test, windows[i], false), 0,
				    "deadlock with a window of %u and no loss", windows[i]);
		rescues += credit_simulate(test, windows[i], true);
	}
	KUNIT_EXPECT_GT_MSG(test, rescues, 0, "no loss ever mattered");
}

static struct kunit_case tb_test_credit_cases[] = {
	KUNIT_CASE_PARAM(tb_test_credit_exhaustion, credit_origin_gen_params),
	KUNIT_CASE_PARAM(tb_test_credit_lost_repeated_reordered, credit_origin_gen_params),
	KUNIT_CASE_PARAM(tb_test_credit_absurd, credit_origin_gen_params),
	KUNIT_CASE_PARAM(tb_test_credit_due, credit_origin_gen_params),
	KUNIT_CASE_PARAM(tb_test_credit_posting_ahead, credit_origin_gen_params),
	KUNIT_CASE_PARAM(tb_test_credit_simulation, credit_origin_gen_params),
	{ }
};

static struct kunit_suite tb_test_credit_suite = {
	.name = "thunderbolt_credit",
	.test_cases = tb_test_credit_cases,
};

kunit_test_suite(tb_test_credit_suite);
