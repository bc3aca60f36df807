/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Seeded rounds and random choices for the fuzzers
 */

#ifndef TB_SELFTEST_FUZZ_H
#define TB_SELFTEST_FUZZ_H

#include "test.h"

/* For the limit of a case. A round that hangs fails much sooner. */
#define FUZZ_SECONDS	(30 * 24 * 3600)

/*
 * Called on both hosts. Calls @round with the seeds from TB_FUZZ_SEED on, for
 * TB_FUZZ_SECONDS or else @rounds times. A round's choices depend only on its
 * seed, and on what the driver does.
 */
void fuzz(void (*round)(void), unsigned int rounds);

/* From @min to @max. Each host has its own sequence. */
uint64_t pick(uint64_t min, uint64_t max);
/* The same on both hosts, which must make the same calls */
uint64_t pick_shared(uint64_t min, uint64_t max);
/* Mostly small, or at the edge of a range */
uint64_t pick_edge(void);

static inline bool one_in(unsigned int n)
{
	return !pick(0, n - 1);
}

#define PICK_FROM(array) ({				\
	__auto_type all_ = &(array);			\
	(*all_)[pick(0, ARRAY_SIZE(*all_) - 1)];	\
})

/* Whether a connection may end with this positive errno while the trunk is enabled */
bool is_connection_error(int error);

#endif
