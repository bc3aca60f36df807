// SPDX-License-Identifier: MIT
/*
 * Bounces a counter between two hosts, and prints the mean round trip.
 *
 *	host 1: tbstream-ping-pong NAME ping
 *	host 2: tbstream-ping-pong NAME pong
 */

#include <err.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include <tbstream.h>

#define ROUNDS	200

static void check(int ret)
{
	if (ret < 0)
		errx(1, "%s", tbstream_reason());
}

static double microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static void ping(struct tbstream *tb, struct tbstream_pool *pool)
{
	struct tbstream_message answer;
	int *counter = pool->data;
	double start = 0;

	for (int round = 0; round <= ROUNDS; round++) {
		*counter = round;
		check(tbstream_exchange(tb, pool, 0, sizeof(*counter), &answer, TBSTREAM_FOREVER));
		if (answer.length != sizeof(*counter) || *(int *)answer.data != round + 1)
			errx(1, "wrong answer in round %d", round);

		/* Round 0 has waited for the peer to start */
		if (!round)
			start = microseconds();
	}
	printf("%d round trips of %.1f us\n", ROUNDS, (microseconds() - start) / ROUNDS);
}

static void pong(struct tbstream *tb, struct tbstream_pool *pool)
{
	struct tbstream_message question;
	int *counter = pool->data;

	for (int round = 0; round <= ROUNDS; round++) {
		check(tbstream_recv(tb, &question, TBSTREAM_FOREVER));
		*counter = *(int *)question.data + 1;
		check(tbstream_send(tb, pool, 0, sizeof(*counter), TBSTREAM_FOREVER));
	}
	check(tbstream_flush(tb));
}

int main(int argc, char **argv)
{
	struct tbstream_pool *pool;
	struct tbstream *tb;

	if (argc != 3 || (strcmp(argv[2], "ping") && strcmp(argv[2], "pong")))
		errx(2, "usage: %s NAME ping|pong", argv[0]);

	check(tbstream_open(argv[1], 0, &tb));
	check(tbstream_pool_alloc(tb, sizeof(int), TBSTREAM_SEND, &pool));
	(strcmp(argv[2], "ping") ? pong : ping)(tb, pool);
	tbstream_close(tb);
	return 0;
}
