/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Random numbers that are the same in every run of the tests
 */

#ifndef TB_TEST_SEEDED_H
#define TB_TEST_SEEDED_H

#include <linux/prandom.h>

static inline struct rnd_state tb_test_seed(u64 seed)
{
	struct rnd_state rnd;

	prandom_seed_state(&rnd, seed * 0x9e3779b97f4a7c15ULL);
	return rnd;
}

/* From @low to @high, both included */
static inline u32 tb_test_pick(struct rnd_state *rnd, u32 low, u32 high)
{
	return low + prandom_u32_state(rnd) % (high - low + 1);
}

static inline bool tb_test_one_in(struct rnd_state *rnd, u32 n)
{
	return !tb_test_pick(rnd, 0, n - 1);
}

#endif
