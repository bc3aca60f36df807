// SPDX-License-Identifier: GPL-2.0-only
/* tbstream recv */

#include "transfer.h"

static __u64 next_chunk(const struct transfer *t)
{
	return le64toh(t->mine.next);
}

static void post_chunk(struct transfer *t, __u64 number)
{
	must(tbstream_queue_recv(t->tb, t->chunks, chunk_offset(t, number), CHUNK_SIZE,
				 TBSTREAM_EXACT, number));
}

static void post_chunks(struct transfer *t)
{
	for (unsigned int i = 0; i < RECV_CHUNKS; i++)
		post_chunk(t, next_chunk(t) + i);
}

static enum verdict write_failed(struct transfer *t, int error)
{
	snprintf(t->mine.why, sizeof(t->mine.why), "%s", strerror(-error));
	return VERDICT_FAILED;
}

static enum verdict take_chunk(struct transfer *t, int fd, __u64 message_size)
{
	struct chunk *chunk = chunk_at(t, next_chunk(t));
	size_t length = le32toh(chunk->length);
	__le64 sum[2];
	int ret;

	if (message_size != CHUNK_SIZE || chunk->number != t->mine.next || length > CHUNK_PAYLOAD)
		return VERDICT_CORRUPT;

	XXH3_128bits_update(&t->hash, chunk_payload(chunk), length);
	if (chunk->last) {
		transfer_sum(t, sum);
		if (memcmp(sum, chunk->sum, sizeof(sum)))
			return VERDICT_CORRUPT;
	}

	ret = write_all(fd, chunk_payload(chunk), length);
	if (!ret && chunk->last)
		ret = output_commit(fd);
	if (ret)
		return write_failed(t, ret);

	progress_update(&t->progress, t->progress.done + length);
	if (chunk->last)
		return VERDICT_STORED;

	post_chunk(t, next_chunk(t) + RECV_CHUNKS);
	t->mine.next = htole64(next_chunk(t) + 1);
	return VERDICT_PENDING;
}

/* Every chunk that arrived is taken before an error, as the sender assumes */
static enum verdict receive(struct transfer *t, int fd)
{
	enum verdict verdict = VERDICT_PENDING;

	while (!verdict) {
		struct tbstream_completion done;
		int ret = tbstream_wait(t->tb, TBSTREAM_RECV, &done, 1, 1, TBSTREAM_FOREVER);
		int error = ret < 0 ? ret : done.status;
		const char *why;

		if (!error) {
			verdict = take_chunk(t, fd, done.length);
		} else if (error != -EINTR) {
			why = transfer_resume(t, error);
			if (why)
				die(exit_code_of(error), "the transfer failed after %llu bytes: %s",
				    t->progress.done, why);
		}
	}
	return verdict;
}

/* After a broken link, the new hello has the verdict */
static void tell_sender(struct transfer *t, enum verdict verdict)
{
	int error;

	t->mine.verdict = htole32(verdict);
	error = transfer_send_hello(t) ?: tbstream_flush(t->tb);
	while (error && !transfer_resume(t, error))
		error = tbstream_flush(t->tb);
}

static int recv_file(int argc, char **argv)
{
	static struct transfer t = { .post_more = post_chunks };
	const char *name, *path;
	enum verdict verdict;
	int fd;

	name = transfer_parse(&t, argc, argv, &path);
	fd = output_open(path);
	/* The bar would overwrite the data */
	t.progress.shown &= !isatty(fd);

	transfer_open(&t, name, ROLE_RECEIVER);
	transfer_connect(&t);
	t.progress.total = le64toh(t.theirs.size);

	verdict = receive(&t, fd);
	tell_sender(&t, verdict);
	tbstream_close(t.tb);

	if (verdict == VERDICT_CORRUPT)
		die(EXIT_CORRUPT, "the data arrived damaged: it does not match its checksum");
	if (verdict == VERDICT_FAILED)
		die(EXIT_FAILED, "cannot write %s: %s", path ?: "standard output", t.mine.why);

	transfer_summary(&t, "received");
	return EXIT_OK;
}

const struct command recv_command = {
	.name = "recv",
	.operands = "NAME [FILE]",
	.summary = "Receive into a file, or to standard output",
	.options = TRANSFER_OPTIONS,
	.run = recv_file,
};
