// SPDX-License-Identifier: GPL-2.0-only
/*
 * KUnit tests of how the queues of trunks fail, resend and end
 */

#include "queue_kunit.h"

static const struct fake_terms two_rails = { .nr_rails = 2 };

static void tb_test_queue_mismatch(struct kunit *test)
{
	/* The exact buffer has 3 slots, and may follow one that the message crosses */
	static const struct {
		u32 before, length;
	} cases[] = {
		{ 0, 2 * SLOT }, { 0, 3 * SLOT + 1 }, { 1, 4 * SLOT },
	};
	struct fake_trunk *ft = fake_trunk_create(test, &two_rails);
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(cases); i++) {
		if (cases[i].before)
			queue_recv(ft, 0, 1, 0);
		queue_recv(ft, 8, 3, EXACT);
		queue_send(ft, 0, cases[i].length, TBTRUNK_OP_UNSIGNALED);
		queue_transfer(ft, 1);

		KUNIT_EXPECT_EQ(test, ft->queues[RX]->fault, TBTRUNK_CAUSE_MISMATCH);
		KUNIT_EXPECT_TRUE(test, ft->hosts[RX].attention);
		fake_trunk_end(ft, -EMSGSIZE);
		if (cases[i].before)
			expect_received(ft, 0, 0, SLOT, RELEASED | MORE, 0);
		expect_failed(ft, RX, cases[i].before, 8, -EMSGSIZE);
		expect_no_completion(ft, RX);
		fake_trunk_restart(ft);
	}
}

struct fault_case {
	const char *name;
	enum fake_fault fault;
	unsigned int count;
	u32 eofs;
};

static const struct fault_case fault_cases[] = {
	{ "1 lost, 2 tags", FAKE_FAULT_LOSE, 1, GENMASK(5, 2) },
	{ "1 lost, 6 tags", FAKE_FAULT_LOSE, 1 },
	{ "5 lost, 6 tags", FAKE_FAULT_LOSE, 5 },
	{ "CRC error", FAKE_FAULT_CRC, 1, TBTRUNK_EOFS_MIN },
	{ "overrun", FAKE_FAULT_OVERRUN, 1, TBTRUNK_EOFS_MIN },
	{ "short frame", FAKE_FAULT_TRUNCATE, 1, TBTRUNK_EOFS_MIN },
	{ "unknown PDF", FAKE_FAULT_PDF, 1 },
};

KUNIT_ARRAY_PARAM_DESC(fault, fault_cases, name);

/* Six messages of three slots go over two rails, and slot @bad is hit */
static void queue_fault_at(struct fake_trunk *ft, const struct fault_case *c, unsigned int bad,
			   u32 flags)
{
	struct fake_rail *rail = &ft->rails[bad % 2];
	const u32 length = 3 * SLOT - 100;
	unsigned int i;

	rail->fault = c->fault;
	rail->fault_at = bad / 2;
	rail->fault_count = c->count;

	for (i = 0; i < 6; i++) {
		queue_recv(ft, 3 * i, 3, flags);
		queue_send(ft, 3 * i + 1, length, TBTRUNK_OP_UNSIGNALED);
	}
	queue_transfer(ft, AT_ONCE);
	/* The keep-alive is the backstop of an exact receive */
	fake_trunk_submit(ft);

	KUNIT_ASSERT_EQ_MSG(ft->test, ft->queues[RX]->fault, TBTRUNK_CAUSE_RAIL, "slot %u", bad);
	KUNIT_EXPECT_EQ(ft->test, tbtrunk_queue_oldest(ft->queues[RX]), bad % 2);
	KUNIT_EXPECT_EQ(ft->test, ft->queues[RX]->reaped, bad);
	KUNIT_EXPECT_TRUE(ft->test, ft->hosts[RX].attention);
	fake_trunk_end(ft, -EIO);

	for (i = 0; i < 6; i++) {
		if (i < bad / 3)
			expect_received(ft, i, 3 * i, length, RELEASED, 3 * i + 1);
		else
			expect_failed(ft, RX, i, 3 * i, -EIO);
	}
	expect_no_completion(ft, RX);
	expect_status(ft, RX, TBTRUNK_STATUS_ENDED | bad / 3);
}

static void tb_test_queue_fault(struct kunit *test)
{
	const struct fault_case *c = test->param_value;
	struct fake_terms terms = { .nr_rails = 2, .eofs = c->eofs, .pool_slots = 32 };
	struct fake_trunk *ft = fake_trunk_create(test, &terms);
	unsigned int bad;

	for (bad = 0; bad < 8; bad++) {
		/* The last frame of a message can have any size */
		if (c->fault == FAKE_FAULT_TRUNCATE && bad % 3 == 2)
			continue;

		queue_fault_at(ft, c, bad, bad & 4 ? EXACT : 0);
		fake_trunk_restart(ft);
	}
}

/* No later frame gives the loss away, so it is left to the counts */
static void tb_test_queue_last_frame_lost(struct kunit *test)
{
	struct fake_trunk *ft = fake_trunk_create(test, &two_rails);

	ft->rails[0].fault_at = 1;
	ft->rails[0].fault_count = 1;
	queue_recv(ft, 0, 8, 0);
	queue_send(ft, 0, 4 * SLOT, 0);
	queue_transfer(ft, 1);

	KUNIT_EXPECT_EQ(test, ft->rails[1].frames, 2);
	KUNIT_EXPECT_EQ(test, fake_trunk_tell(ft).received, 2);
	KUNIT_EXPECT_EQ(test, tbtrunk_queue_oldest(ft->queues[RX]), 0);
	fake_trunk_end(ft, -EIO);
	expect_failed(ft, RX, 0, 0, -EIO);
}

static void tb_test_queue_resend(struct kunit *test)
{
	static const struct fake_terms first = { .nr_rails = 3, .reliable = true };
	static const struct fake_terms second = {
		.nr_rails = 2, .weights = { 1, 3 }, .eofs = TBTRUNK_EOFS_MIN,
	};
	struct fake_trunk *ft = fake_trunk_create(test, &first);
	const u32 length = 5 * SLOT - 1;
	unsigned int i;

	/* Slot 13 is lost, in the third message */
	ft->rails[1].fault_at = 4;
	ft->rails[1].fault_count = 1;
	queue_recv(ft, 2, 30, 0);
	for (i = 0; i < 6; i++)
		queue_send(ft, 10 * i, length, 0);
	fake_trunk_submit(ft);
	fake_trunk_report(ft);
	fake_trunk_move(ft, 0, 2);
	fake_trunk_move(ft, 1, 2);
	fake_trunk_move(ft, 2, 2);
	fake_trunk_interrupt(ft);
	fake_trunk_report(ft);
	fake_trunk_settle(ft, AT_ONCE);
	KUNIT_ASSERT_EQ(test, ft->queues[RX]->fault, TBTRUNK_CAUSE_RAIL);
	fake_trunk_disconnect(ft);

	/* All 30 slots have left, but only 6 are known to have arrived */
	KUNIT_EXPECT_EQ(test, ft->queues[TX]->reaped, 30);
	expect_sent(ft, 0, 0, length);
	expect_no_completion(ft, TX);
	KUNIT_EXPECT_EQ(test, tbtrunk_queue_rewind(ft->queues[TX], 5), -EPROTO);
	KUNIT_EXPECT_EQ(test, tbtrunk_queue_rewind(ft->queues[TX], 31), -EPROTO);

	fake_trunk_connect(ft, &second);
	expect_sent(ft, 1, 10, length);
	expect_no_completion(ft, TX);
	fake_trunk_settle(ft, 1);
	KUNIT_EXPECT_EQ(test, ft->rails[0].frames + ft->rails[1].frames, 30 - 13);

	fake_trunk_report(ft);
	for (i = 0; i < 6; i++)
		expect_received(ft, 0, 2 + 5 * i, length, i == 5 ? RELEASED : 0, 10 * i);
	for (i = 2; i < 6; i++)
		expect_sent(ft, i, 10 * i, length);
	expect_no_completion(ft, TX);
	expect_no_completion(ft, RX);
}

/* The PDFs that AMD controllers are known to carry show a loss inside a message */
static void tb_test_queue_three_pdfs(struct kunit *test)
{
	static const struct fake_terms terms = { .nr_rails = 2, .eofs = GENMASK(4, 2) };
	struct fake_trunk *ft = fake_trunk_create(test, &terms);

	ft->rails[0].fault_at = 1;
	ft->rails[0].fault_count = 1;
	queue_recv(ft, 0, 16, 0);
	queue_send(ft, 0, 8 * SLOT, 0);
	queue_send(ft, 8, 8 * SLOT, 0);
	queue_transfer(ft, AT_ONCE);

	KUNIT_EXPECT_EQ(test, ft->queues[RX]->fault, TBTRUNK_CAUSE_RAIL);
	expect_no_completion(ft, RX);
}

/* Sends @slots from the place in the pool that their numbers give */
static void queue_send_stamped(struct fake_trunk *ft, u32 first, u32 slots)
{
	u32 i;

	for (i = first; i < first + slots; i++) {
		struct tbtrunk_stamp stamp = { cpu_to_le32(ft->terms.origin + i) };

		memcpy(ft->hosts[TX].memory + i * SLOT, &stamp, sizeof(stamp));
	}
	queue_send(ft, first, slots * SLOT, TBTRUNK_OP_STAMPED);
}

/* With a single tag, nothing but the stamps can show that frames have shifted */
static void tb_test_queue_stamps(struct kunit *test)
{
	static const struct fake_terms terms = {
		.nr_rails = 2, .eofs = TBTRUNK_EOFS_MIN, .reliable = true, .stamped = true,
		.origin = BIT_ULL(32) - 3,
	};
	struct fake_trunk *ft = fake_trunk_create(test, &terms);
	unsigned int i;

	/* Slots 6 and 8 are lost */
	ft->rails[0].fault_at = 3;
	ft->rails[0].fault_count = 2;
	queue_recv(ft, 8, 16, 0);
	for (i = 0; i < 4; i++)
		queue_send_stamped(ft, 4 * i, 4);
	queue_transfer(ft, AT_ONCE);

	KUNIT_ASSERT_EQ(test, ft->queues[RX]->fault, TBTRUNK_CAUSE_RAIL);
	expect_received(ft, 0, 8, 4 * SLOT, 0, 0);
	expect_no_completion(ft, RX);

	fake_trunk_disconnect(ft);
	fake_trunk_connect(ft, &terms);
	fake_trunk_report(ft);
	fake_trunk_settle(ft, 1);
	for (i = 1; i < 4; i++)
		expect_received(ft, 0, 8 + 4 * i, 4 * SLOT, i == 3 ? RELEASED : 0, 4 * i);
	expect_nothing_else(ft);
}

/* The writer was told that these slots arrived, so the reader must get them */
static void tb_test_queue_salvage(struct kunit *test)
{
	static const struct fake_terms terms = {
		.nr_rails = 2, .eofs = TBTRUNK_EOFS_MIN, .reliable = true, .stamped = true,
	};
	struct fake_trunk *ft = fake_trunk_create(test, &terms);

	/* Slot 4 is lost */
	ft->rails[0].fault_at = 2;
	ft->rails[0].fault_count = 1;
	queue_recv(ft, 8, 16, 0);
	queue_send_stamped(ft, 0, 8);
	queue_transfer(ft, AT_ONCE);
	expect_no_completion(ft, RX);

	fake_trunk_end(ft, -ECONNRESET);
	expect_received(ft, 0, 8, 4 * SLOT, TBTRUNK_COMPLETION_MORE, 0);
	expect_failed(ft, RX, 0, 8, -ECONNRESET);
	expect_no_completion(ft, RX);
}

/* A send can grow only while its last slot waits */
static void tb_test_queue_extend(struct kunit *test)
{
	struct fake_trunk *ft = fake_trunk_create(test, &two_rails);

	queue_recv(ft, 0, 1, 0);
	queue_send(ft, 0, SLOT + 10, 0);
	queue_transfer(ft, AT_ONCE);
	expect_received(ft, 0, 0, SLOT, TBTRUNK_COMPLETION_MORE | RELEASED, 0);

	KUNIT_ASSERT_TRUE(test, tbtrunk_queue_extend(ft->queues[TX], SLOT));
	queue_recv(ft, 4, 2, 0);
	fake_trunk_submit(ft);
	fake_trunk_report(ft);
	KUNIT_ASSERT_FALSE(test, tbtrunk_queue_extend(ft->queues[TX], 1));

	queue_transfer(ft, AT_ONCE);
	expect_sent(ft, 0, 0, 2 * SLOT + 10);
	expect_received(ft, 1, 4, SLOT + 10, RELEASED, 1);
	expect_nothing_else(ft);
}

/* A buffer that has been given back cannot be sent again */
static void tb_test_queue_no_resend(struct kunit *test)
{
	struct fake_trunk *ft = fake_trunk_create(test, &two_rails);

	queue_recv(ft, 0, 4, EXACT);
	queue_send(ft, 0, 4 * SLOT, 0);
	queue_transfer(ft, AT_ONCE);
	expect_sent(ft, 0, 0, 4 * SLOT);
	fake_trunk_disconnect(ft);

	KUNIT_EXPECT_EQ(test, tbtrunk_queue_rewind(ft->queues[TX], 3), -EPROTO);
	KUNIT_EXPECT_EQ(test, tbtrunk_queue_rewind(ft->queues[TX], 4), 0);
}

/* Requests are done, half done, on the ring and not yet posted */
static void tb_test_queue_end(struct kunit *test)
{
	static const struct fake_terms terms = { .nr_rails = 1, .ring_size = 16 };
	struct fake_trunk *ft = fake_trunk_create(test, &terms);
	unsigned int i, dir;

	for (i = 0; i < 8; i++) {
		u32 flags = i % 2 ? TBTRUNK_OP_UNSIGNALED : 0;

		queue_recv(ft, 4 * i, 4, EXACT | flags);
		queue_send(ft, 4 * i, 4 * SLOT, flags);
	}
	fake_trunk_submit(ft);
	fake_trunk_report(ft);
	KUNIT_ASSERT_EQ(test, fake_trunk_move(ft, 0, 10), 10);

	fake_trunk_end(ft, -ECONNRESET);
	fake_trunk_end(ft, -ECONNRESET);

	for (dir = TX; dir <= RX; dir++) {
		/* An unsignalled request shows only if it fails */
		expect_completion(ft, dir, 0, 0, 4 * SLOT, RELEASED, 0);
		for (i = 2; i < 8; i++)
			expect_failed(ft, dir, i, 4 * i, -ECONNRESET);
		expect_no_completion(ft, dir);
		expect_status(ft, dir, TBTRUNK_STATUS_ENDED | 2);
		KUNIT_EXPECT_EQ(test, ft->queues[dir]->tail, ft->queues[dir]->head);
		KUNIT_EXPECT_EQ(test, fake_trunk_add(ft, dir, 0, SLOT, 0), -ECONNRESET);
	}

	fake_trunk_restart(ft);
	queue_recv(ft, 1, 1, EXACT);
	queue_send(ft, 2, 9, 0);
	queue_transfer(ft, 1);
	expect_sent(ft, 0, 2, 9);
	expect_received(ft, 0, 1, 9, RELEASED, 2);
	expect_nothing_else(ft);
	expect_status(ft, RX, 1);
}

/* The peer's word counts even if the TX ring was never looked at again */
static void tb_test_queue_end_delivered(struct kunit *test)
{
	struct fake_trunk *ft = fake_trunk_create(test, &two_rails);

	queue_recv(ft, 0, 3, 0);
	queue_send(ft, 0, 2 * SLOT, 0);
	queue_send(ft, 2, 2 * SLOT, 0);
	fake_trunk_submit(ft);
	fake_trunk_report(ft);
	tbtrunk_queue_stop(ft->queues[TX]);
	fake_trunk_settle(ft, AT_ONCE);
	fake_trunk_report(ft);
	expect_no_completion(ft, TX);

	fake_trunk_end(ft, -EPIPE);
	expect_sent(ft, 0, 0, 2 * SLOT);
	expect_failed(ft, TX, 1, 2, -EPIPE);
}

static struct kunit_case tb_test_failure_cases[] = {
	KUNIT_CASE(tb_test_queue_mismatch),
	KUNIT_CASE_PARAM(tb_test_queue_fault, fault_gen_params),
	KUNIT_CASE(tb_test_queue_last_frame_lost),
	KUNIT_CASE(tb_test_queue_resend),
	KUNIT_CASE(tb_test_queue_three_pdfs),
	KUNIT_CASE(tb_test_queue_stamps),
	KUNIT_CASE(tb_test_queue_salvage),
	KUNIT_CASE(tb_test_queue_extend),
	KUNIT_CASE(tb_test_queue_no_resend),
	KUNIT_CASE(tb_test_queue_end),
	KUNIT_CASE(tb_test_queue_end_delivered),
	{ }
};

static struct kunit_suite tb_test_failure_suite = {
	.name = "thunderbolt_failure",
	.test_cases = tb_test_failure_cases,
};

kunit_test_suite(tb_test_failure_suite);
