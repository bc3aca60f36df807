// SPDX-License-Identifier: GPL-2.0-only
/*
 * Seeded rounds and random choices for the fuzzers
 */

#include "fuzz.h"
#include "link.h"

/* Four fuzzers can share one emulated CPU of a busy machine */
#define ROUND_SECONDS	600

static uint64_t own_state, shared_state;
static unsigned int rounds_done;

uint64_t pick(uint64_t min, uint64_t max)
{
	return random_range(&own_state, min, max);
}

uint64_t pick_shared(uint64_t min, uint64_t max)
{
	return random_range(&shared_state, min, max);
}

uint64_t pick_edge(void)
{
	uint64_t value;

	switch (pick(0, 5)) {
	case 0:
	case 1:
		return pick(0, 9);
	case 2:
		return -pick(1, 3);
	case 3:
		value = 1ULL << pick(0, 32);
		return value + pick(0, 2) - 1;
	case 4:
		value = 1ULL << pick(12, 63);
		return one_in(2) ? value : -value;
	default:
		value = pick(0, UINT32_MAX);
		return value << pick(0, 32);
	}
}

bool is_connection_error(int error)
{
	return error == EPIPE || error == ECONNRESET || error == ENOLINK || error == EIO ||
	       error == ETIMEDOUT || error == EMSGSIZE || error == EPROTO || error == ECANCELED;
}

static void watch_rounds(void)
{
	unsigned int before;
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	do {
		before = __atomic_load_n(&rounds_done, __ATOMIC_RELAXED);
		sleep(ROUND_SECONDS);
	} while (before != __atomic_load_n(&rounds_done, __ATOMIC_RELAXED));

	test_fail("the round hangs, at or after %s:%d", place->file, place->line);
}

static uint64_t setting(const char *name, uint64_t otherwise)
{
	const char *text = getenv(name);
	uint64_t value;
	char *end;

	if (!text || !*text)
		return otherwise;
	errno = 0;
	value = strtoull(text, &end, 10);
	if (errno || *end || *text == '-')
		test_fail("%s is \"%s\", which is not a number", name, text);
	return value;
}

void fuzz(void (*round)(void), unsigned int rounds)
{
	uint64_t seconds = setting("TB_FUZZ_SECONDS", 0), start = now_ns();

	thread_start(watch_rounds);
	for (uint64_t next = setting("TB_FUZZ_SEED", 1);; next++) {
		bool more = seconds ? (now_ns() - start) / NS_PER_S < seconds :
				      rounds_done < rounds;
		uint64_t seed = next;

		if (host == HOST_A) {
			host_send(more);
			host_send(seed);
		} else {
			more = host_recv();
			seed = host_recv();
		}
		if (!more)
			break;
		if (host == HOST_A)
			test_note("seed %llu", (unsigned long long)seed);

		/* Neighbouring seeds must not give similar sequences */
		shared_state = seed * 0x9e3779b97f4a7c15ULL;
		shared_state ^= shared_state >> 29;
		own_state = shared_state * (2 * host + 3);
		round();
		host_barrier();
		__atomic_add_fetch(&rounds_done, 1, __ATOMIC_RELAXED);
	}
	if (host == HOST_A)
		test_note("%u rounds in %llu s", rounds_done, (now_ns() - start) / NS_PER_S);
}
