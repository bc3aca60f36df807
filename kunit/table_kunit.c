// SPDX-License-Identifier: GPL-2.0-only
/*
 * KUnit tests of the table that gives the DMA address of each slot of a pool
 *
 * The scatterlists have no pages, as those of a DMA-BUF need not.
 */

#include <kunit/test.h>

#include "../trunk/pool.h"
#include "seeded.h"

#define SLOT		TBTRUNK_SLOT_SIZE
#define TABLE_SEGMENTS	256
/* Above 4 GiB where addresses can be */
#define TABLE_BASE	((dma_addr_t)(0x700100000ULL & ~(dma_addr_t)0))

struct table_test {
	struct tbtrunk_table table;
	struct sg_table sgt;
	struct scatterlist segments[TABLE_SEGMENTS];
};

static int table_test_init(struct kunit *test)
{
	struct table_test *t = kunit_kzalloc(test, sizeof(*t), GFP_KERNEL);

	if (!t)
		return -ENOMEM;

	sg_init_table(t->segments, TABLE_SEGMENTS);
	t->sgt.sgl = t->segments;
	t->sgt.orig_nents = TABLE_SEGMENTS;
	test->priv = t;
	return 0;
}

static void table_test_exit(struct kunit *test)
{
	struct table_test *t = test->priv;

	if (t)
		tbtrunk_table_destroy(&t->table);
}

static void table_add(struct table_test *t, dma_addr_t address, u32 length)
{
	struct scatterlist *sg = &t->segments[t->sgt.nents++];

	sg_dma_address(sg) = address;
	sg_dma_len(sg) = length;
}

/* Finds the 4096 bytes at @pos. Returns false unless they are all in a row. */
static bool table_reference(const struct table_test *t, u64 pos, dma_addr_t *address)
{
	unsigned int i;
	u32 found = 0;

	for (i = 0; i < t->sgt.nents && found < SLOT; i++) {
		const struct scatterlist *sg = &t->segments[i];

		if (pos >= sg_dma_len(sg)) {
			pos -= sg_dma_len(sg);
			continue;
		}

		if (!found)
			*address = sg_dma_address(sg) + pos;
		else if (sg_dma_address(sg) != *address + found)
			return false;
		found += sg_dma_len(sg) - pos;
		pos = 0;
	}
	return found >= SLOT;
}

/* Builds the table, compares it with the reference and returns the result */
static int table_check(struct kunit *test, u64 skip, u32 slots)
{
	struct table_test *t = test->priv;
	dma_addr_t address;
	u32 slot;
	int ret;

	tbtrunk_table_destroy(&t->table);
	ret = tbtrunk_table_init(&t->table, &t->sgt, skip, (u64)slots * SLOT);

	for (slot = 0; slot < slots; slot++) {
		if (!table_reference(t, skip + (u64)slot * SLOT, &address)) {
			KUNIT_ASSERT_EQ_MSG(test, ret, -EMEDIUMTYPE, "slot %u", slot);
			return ret;
		}
		if (!ret)
			KUNIT_ASSERT_EQ_MSG(test, tbtrunk_table_address(&t->table, slot), address,
					    "slot %u", slot);
	}
	KUNIT_ASSERT_EQ(test, ret, 0);
	return 0;
}

static void tb_test_table_contiguous(struct kunit *test)
{
	struct table_test *t = test->priv;

	/* Zero is a DMA address like any other */
	table_add(t, 0, 100 * SLOT);
	KUNIT_EXPECT_EQ(test, table_check(test, 0, 1), 0);
	KUNIT_EXPECT_EQ(test, table_check(test, 99 * SLOT, 1), 0);
	KUNIT_EXPECT_EQ(test, table_check(test, 0, 100), 0);
	KUNIT_EXPECT_EQ_MSG(test, 99 >> t->table.shift, 0, "one entry would do");
}

static void tb_test_table_runs(struct kunit *test)
{
	struct table_test *t = test->priv;

	table_add(t, TABLE_BASE + SZ_8M, 16 * SLOT);
	table_add(t, TABLE_BASE, 32 * SLOT);
	table_add(t, TABLE_BASE + SZ_4M, 5 * SLOT);

	/* Runs are as long as the breaks allow, wherever the pool ends */
	KUNIT_EXPECT_EQ(test, table_check(test, 0, 53), 0);
	KUNIT_EXPECT_EQ(test, t->table.shift, 4);
	KUNIT_EXPECT_EQ(test, table_check(test, 4 * SLOT, 49), 0);
	KUNIT_EXPECT_EQ(test, t->table.shift, 2);
	KUNIT_EXPECT_EQ(test, table_check(test, SLOT, 52), 0);
	KUNIT_EXPECT_EQ(test, t->table.shift, 0);
}

static void tb_test_table_tiny_segments(struct kunit *test)
{
	struct table_test *t = test->priv;
	unsigned int i;

	for (i = 0; i < 200; i++)
		table_add(t, TABLE_BASE + 100 * i, 100);
	KUNIT_EXPECT_EQ(test, table_check(test, 0, 4), 0);
	KUNIT_EXPECT_EQ(test, table_check(test, 3333, 4), 0);

	sg_dma_address(&t->segments[130])++;
	KUNIT_EXPECT_EQ(test, table_check(test, 0, 4), -EMEDIUMTYPE);
}

static void tb_test_table_split_slot(struct kunit *test)
{
	struct table_test *t = test->priv;

	table_add(t, TABLE_BASE, 2 * SLOT + 512);
	table_add(t, TABLE_BASE + SZ_1M, 3 * SLOT);
	KUNIT_EXPECT_EQ(test, table_check(test, 0, 3), -EMEDIUMTYPE);

	/* The break does no harm after the pool, before it, or between its slots */
	KUNIT_EXPECT_EQ(test, table_check(test, 0, 2), 0);
	KUNIT_EXPECT_EQ(test, table_check(test, 3 * SLOT, 2), 0);
	KUNIT_EXPECT_EQ(test, table_check(test, 512, 5), 0);
}

static void tb_test_table_too_short(struct kunit *test)
{
	struct table_test *t = test->priv;

	table_add(t, TABLE_BASE, 4 * SLOT - 1);
	/* An IOMMU merges entries, and leaves anything in those that are over */
	table_add(t, TABLE_BASE + 4 * SLOT - 1, 8 * SLOT);
	t->sgt.nents--;

	KUNIT_EXPECT_EQ(test, table_check(test, 0, 3), 0);
	KUNIT_EXPECT_EQ(test, table_check(test, 0, 4), -EMEDIUMTYPE);
	KUNIT_EXPECT_EQ(test, table_check(test, 4 * SLOT, 1), -EMEDIUMTYPE);
}

static void tb_test_table_largest(struct kunit *test)
{
	u32 slots = TBTRUNK_MAX_POOL_SIZE / SLOT, per_segment = SZ_256M / SLOT;
	struct table_test *t = test->priv;
	u32 i, count = slots / per_segment;

	for (i = 0; i < count; i++)
		table_add(t, TABLE_BASE + (dma_addr_t)(count - i) * SZ_256M, SZ_256M);
	KUNIT_ASSERT_EQ(test, tbtrunk_table_init(&t->table, &t->sgt, 0, TBTRUNK_MAX_POOL_SIZE), 0);

	for (i = 0; i < count; i++) {
		dma_addr_t start = sg_dma_address(&t->segments[i]);

		KUNIT_ASSERT_EQ(test, tbtrunk_table_address(&t->table, i * per_segment), start);
		KUNIT_ASSERT_EQ(test, tbtrunk_table_address(&t->table, (i + 1) * per_segment - 1),
				start + SZ_256M - SLOT);
	}
}

/* Blocks lie anywhere, and each is cut into adjacent segments. Returns the bytes. */
static u32 table_scatter(struct table_test *t, struct rnd_state *rnd)
{
	unsigned int blocks = tb_test_pick(rnd, 1, 8), order = tb_test_pick(rnd, 0, 2);
	u32 total = 0;

	t->sgt.nents = 0;
	while (blocks--) {
		dma_addr_t address = TABLE_BASE + tb_test_pick(rnd, 0, SZ_1M) * 512;
		u32 left = (tb_test_pick(rnd, 1, 3) * SLOT) << order;
		unsigned int cuts = tb_test_pick(rnd, 0, 3);

		if (tb_test_one_in(rnd, 8))
			left -= tb_test_pick(rnd, 1, SLOT - 1);
		total += left;

		while (cuts--) {
			u32 most = tb_test_one_in(rnd, 2) ? min(left, 16) : left;
			u32 length = tb_test_pick(rnd, 0, most);

			table_add(t, address, length);
			address += length;
			left -= length;
		}
		table_add(t, address, left);
	}
	return total;
}

static void tb_test_table_random(struct kunit *test)
{
	unsigned int round, accepted = 0, refused = 0;
	struct rnd_state rnd = tb_test_seed(1);

	for (round = 0; round < 600; round++) {
		u32 total = table_scatter(test->priv, &rnd);
		u32 skip = tb_test_one_in(&rnd, 3) ? 0 : tb_test_pick(&rnd, 0, total / 2);

		if (!tb_test_one_in(&rnd, 8))
			skip = round_down(skip, SLOT);

		if (table_check(test, skip, tb_test_pick(&rnd, 1, (total - skip) / SLOT + 1)))
			refused++;
		else
			accepted++;
	}
	KUNIT_EXPECT_GT(test, accepted, 100);
	KUNIT_EXPECT_GT(test, refused, 100);
}

/* mmap() can race with the read() or write() that makes such a pool */
static void tb_test_table_uncharged_pool(struct kunit *test)
{
	struct tbtrunk_pool *pool = tbtrunk_pool_alloc(PAGE_SIZE, TBTRUNK_POOL_RECV);

	KUNIT_ASSERT_NOT_NULL(test, pool);
	KUNIT_EXPECT_EQ(test, tbtrunk_pages_alloc(pool, false), 0);
	KUNIT_EXPECT_FALSE(test, pool->mappable);
	tbtrunk_pool_put(pool);
}

static struct kunit_case tb_test_table_cases[] = {
	KUNIT_CASE(tb_test_table_contiguous),
	KUNIT_CASE(tb_test_table_runs),
	KUNIT_CASE(tb_test_table_tiny_segments),
	KUNIT_CASE(tb_test_table_split_slot),
	KUNIT_CASE(tb_test_table_too_short),
	KUNIT_CASE(tb_test_table_largest),
	KUNIT_CASE(tb_test_table_random),
	KUNIT_CASE(tb_test_table_uncharged_pool),
	{ }
};

static struct kunit_suite tb_test_table_suite = {
	.name = "thunderbolt_table",
	.init = table_test_init,
	.exit = table_test_exit,
	.test_cases = tb_test_table_cases,
};

kunit_test_suite(tb_test_table_suite);
