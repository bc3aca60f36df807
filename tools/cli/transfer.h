/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The protocol of tbstream send and recv
 *
 * Each connection starts with a hello from both hosts. The sender then sends
 * chunks, and the receiver answers the last one, or a failure of its own, with
 * a second hello that has the verdict. After a broken link both reset, and the
 * receiver's hello says which chunk comes next.
 *
 * Every chunk is a message of the same size, however full, so that all receives
 * are exact. Its first slot is the header.
 */

#ifndef TRANSFER_H
#define TRANSFER_H

#include <endian.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "cli.h"

#define TRANSFER_MAGIC		"tbstream file 1"
#define CHUNK_SIZE		MIB
#define CHUNK_PAYLOAD		(CHUNK_SIZE - TBSTREAM_SLOT)
#define UNKNOWN_SIZE		(~0ULL)

/* With the control slots, these fit the usual memlock limit of 8 MiB */
#define SEND_CHUNKS		7
#define RECV_CHUNKS		6

enum role { ROLE_SENDER = 1, ROLE_RECEIVER };
enum verdict { VERDICT_PENDING, VERDICT_STORED, VERDICT_CORRUPT, VERDICT_FAILED };

/**
 * struct hello - The control message
 * @magic: %TRANSFER_MAGIC
 * @id: Random, and the same for all connections of this process
 * @peer_id: The other's, or 0 before it is known
 * @size: From the sender: what the progress bar expects, or %UNKNOWN_SIZE
 * @next: From the receiver: chunks that it has taken
 * @role: &enum role
 * @verdict: From the receiver: &enum verdict
 * @why: Explains %VERDICT_FAILED
 */
struct hello {
	char magic[16];
	__le64 id;
	__le64 peer_id;
	__le64 size;
	__le64 next;
	__le32 role;
	__le32 verdict;
	char why[128];
};

/* The last chunk has the XXH3-128 of all payload, high half first */
struct chunk {
	__le64 number;
	__le32 length;
	__le32 last;
	__le64 sum[2];
};

struct progress {
	bool shown;
	__u64 total;
	__u64 done;
	__u64 start;
	__u64 drawn;
};

/* Slots of the control pool. The sender receives two hellos. */
enum { SLOT_OUT, SLOT_IN, SLOT_VERDICT, NR_SLOTS };

/**
 * struct transfer - One end of a transfer
 * @tb: The trunk
 * @control: Pool for hellos
 * @chunks: Pool for chunks
 * @mine: What this end says in its hellos
 * @theirs: The peer's latest hello
 * @patience: How long to wait for the peer at first
 * @reconnect: How long to wait after a broken link
 * @post_more: Posts the receives that follow the hello's
 * @hash: Covers the payload so far
 * @progress: The progress bar
 */
struct transfer {
	struct tbstream *tb;
	struct tbstream_pool *control;
	struct tbstream_pool *chunks;
	struct hello mine;
	struct hello theirs;
	__u64 patience;
	__u64 reconnect;
	void (*post_more)(struct transfer *t);
	XXH3_state_t hash;
	struct progress progress;
};

#define TRANSFER_OPTIONS								\
	"  --timeout SECONDS      wait at most this long for the peer to start\n"	\
	"  --reconnect SECONDS    wait this long for a broken link (default: 60)\n"	\
	"  --quiet                show no progress bar\n"

/* Parses the command line. Returns the trunk's name. @file is NULL for a stream. */
const char *transfer_parse(struct transfer *t, int argc, char **argv, const char **file);
void transfer_open(struct transfer *t, const char *name, enum role role);
/* Exchanges the first hellos, or exits */
void transfer_connect(struct transfer *t);
/* Connects again after @error. Returns why that failed, or NULL. */
const char *transfer_resume(struct transfer *t, int error);
void transfer_post_hello(struct transfer *t, unsigned int slot);
int transfer_send_hello(struct transfer *t);
/* Copies a hello that has arrived to @t->theirs. Returns false if it is none. */
bool transfer_take_hello(struct transfer *t, const struct tbstream_completion *done);
void transfer_sum(struct transfer *t, __le64 sum[2]);
void transfer_summary(struct transfer *t, const char *verb);

static inline __u64 chunk_offset(const struct transfer *t, __u64 number)
{
	return number % (t->chunks->size / CHUNK_SIZE) * CHUNK_SIZE;
}

static inline struct chunk *chunk_at(const struct transfer *t, __u64 number)
{
	return (struct chunk *)((char *)t->chunks->data + chunk_offset(t, number));
}

static inline char *chunk_payload(struct chunk *chunk)
{
	return (char *)chunk + TBSTREAM_SLOT;
}

/* progress.c */
void progress_update(struct progress *progress, __u64 done);
double progress_rate(const struct progress *progress);

/* output.c */

/* Opens where the data goes until it is complete. NULL is standard output. */
int output_open(const char *path);
/* Gives the file its final name. Returns 0 or a negative errno. */
int output_commit(int fd);

#endif
