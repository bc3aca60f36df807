// SPDX-License-Identifier: GPL-2.0-only
/* Plays "tbstream send NAME" with a chunk that is wrong: bad-sender NAME sum|length|number */

#include <err.h>

#include "../cli/transfer.h"

static void check(int ret)
{
	if (ret < 0)
		errx(1, "%s", tbstream_reason());
}

int main(int argc, char **argv)
{
	struct tbstream_message message;
	struct tbstream_pool *pool;
	const struct hello *answer;
	struct tbstream *tb;
	struct chunk *chunk;
	struct hello *hello;

	if (argc != 3)
		errx(2, "usage: %s NAME sum|length|number", argv[0]);
	check(tbstream_open(argv[1], 0, &tb));
	check(tbstream_pool_alloc(tb, CHUNK_SIZE, TBSTREAM_SEND, &pool));

	hello = pool->data;
	*hello = (struct hello){ TRANSFER_MAGIC, .id = htole64(1), .role = htole32(ROLE_SENDER) };
	check(tbstream_exchange(tb, pool, 0, sizeof(*hello), &message, TBSTREAM_FOREVER));

	chunk = pool->data;
	*chunk = (struct chunk) {
		.number = htole64(!strcmp(argv[2], "number")),
		.length = htole32(strcmp(argv[2], "length") ? 100 : CHUNK_PAYLOAD + 1),
		.last = htole32(!strcmp(argv[2], "sum")),
	};
	check(tbstream_exchange(tb, pool, 0, CHUNK_SIZE, &message, TBSTREAM_FOREVER));

	answer = message.data;
	if (le32toh(answer->verdict) != VERDICT_CORRUPT)
		errx(1, "the receiver did not object");
	tbstream_close(tb);
	return 0;
}
