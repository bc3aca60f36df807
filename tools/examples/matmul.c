// SPDX-License-Identifier: MIT
/*
 * A tensor-parallel matrix product. Each host multiplies half of the inner
 * dimension, straight into a pool, and one exchange sums the two halves.
 *
 *	host 1: tbstream-matmul NAME 0
 *	host 2: tbstream-matmul NAME 1
 */

#include <err.h>
#include <stdio.h>
#include <string.h>

#include <tbstream.h>

#define ROWS		40
#define INNER		32
#define COLUMNS		128
#define LAYERS		12
#define RESULT_SIZE	(ROWS * COLUMNS * sizeof(float))

static void check(int ret)
{
	if (ret < 0)
		errx(1, "%s", tbstream_reason());
}

/* Small whole numbers, so that the order of a sum cannot change it */
static float element(unsigned int seed, unsigned int row, unsigned int column)
{
	return (int)((seed * 7919 + row * 131 + column) * 2654435761U >> 27) - 16;
}

/* The product over the inner indices from @first up to @end */
static void multiply(float *result, int layer, int first, int end)
{
	memset(result, 0, RESULT_SIZE);
	for (int row = 0; row < ROWS; row++) {
		for (int k = first; k < end; k++) {
			float input = element(2 * layer, row, k);

			for (int column = 0; column < COLUMNS; column++)
				result[row * COLUMNS + column] +=
					input * element(2 * layer + 1, k, column);
		}
	}
}

static void all_reduce(struct tbstream *tb, struct tbstream_pool *partial, float *sum)
{
	const float *mine = partial->data, *theirs;
	struct tbstream_message message;

	check(tbstream_exchange(tb, partial, 0, RESULT_SIZE, &message, TBSTREAM_FOREVER));
	theirs = message.data;
	for (int i = 0; i < ROWS * COLUMNS; i++)
		sum[i] = mine[i] + theirs[i];
}

int main(int argc, char **argv)
{
	static float sum[ROWS * COLUMNS], alone[ROWS * COLUMNS];
	struct tbstream_pool *partial, *inbox;
	struct tbstream *tb;
	int rank;

	if (argc != 3 || (strcmp(argv[2], "0") && strcmp(argv[2], "1")))
		errx(2, "usage: %s NAME 0|1", argv[0]);
	rank = *argv[2] - '0';

	/* All messages have one size, so each can land in a buffer of its own */
	check(tbstream_open(argv[1], TBSTREAM_NO_INBOX, &tb));
	check(tbstream_pool_alloc(tb, RESULT_SIZE, TBSTREAM_SEND, &partial));
	check(tbstream_pool_alloc(tb, 8 * RESULT_SIZE, TBSTREAM_RECV, &inbox));
	check(tbstream_set_inbox(tb, inbox, RESULT_SIZE));

	for (int layer = 0; layer < LAYERS; layer++) {
		multiply(partial->data, layer, rank * INNER / 2, (rank + 1) * INNER / 2);
		all_reduce(tb, partial, sum);

		multiply(alone, layer, 0, INNER);
		if (memcmp(sum, alone, RESULT_SIZE))
			errx(1, "layer %d differs from the product on one host", layer);
	}

	check(tbstream_flush(tb));
	tbstream_close(tb);
	printf("%d layers equal the product on one host\n", LAYERS);
	return 0;
}
