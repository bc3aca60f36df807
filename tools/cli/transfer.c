// SPDX-License-Identifier: GPL-2.0-only
/* What send and recv share: options, connecting, and connecting again */

#include <signal.h>
#include <sys/random.h>

#include "system.h"
#include "transfer.h"

#define DEFAULT_RECONNECT	(60 * SEC)
/* A peer that noticed a broken link first, and reset, looks as if it was killed */
#define RESET_GRACE		(2 * SEC)
/* When to tell a user at a terminal why nothing happens */
#define HINT_DELAY		SEC

static const char *trunk_name;

const char *transfer_parse(struct transfer *t, int argc, char **argv, const char **file)
{
	static const struct option options[] = {
		{ "timeout", required_argument, NULL, 't' },
		{ "reconnect", required_argument, NULL, 'r' },
		{ "quiet", no_argument, NULL, 'q' },
		{}
	};
	const char *name;
	int key;

	t->patience = NEVER;
	t->reconnect = DEFAULT_RECONNECT;
	t->progress.shown = isatty(STDERR_FILENO);

	while ((key = next_option(argc, argv, options)) >= 0) {
		if (key == 't')
			t->patience = seconds_option("timeout", optarg);
		if (key == 'r')
			t->reconnect = seconds_option("reconnect", optarg);
		t->progress.shown &= key != 'q';
	}

	name = name_operand(argc, argv, 1, 2);
	*file = argv[optind + 1] && strcmp(argv[optind + 1], "-") ? argv[optind + 1] : NULL;
	return name;
}

void transfer_open(struct transfer *t, const char *name, enum role role)
{
	bool sender = role == ROLE_SENDER;

	/* The peer is told about these, as errors of write() */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	raise_memlock_limit();

	trunk_name = name;
	must(tbstream_open(name, TBSTREAM_NO_INBOX, &t->tb));
	must(tbstream_pool_alloc(t->tb, NR_SLOTS * TBSTREAM_SLOT, TBSTREAM_BOTH, &t->control));
	must(tbstream_pool_alloc(t->tb, (sender ? SEND_CHUNKS : RECV_CHUNKS) * CHUNK_SIZE,
				 sender ? TBSTREAM_SEND : TBSTREAM_RECV, &t->chunks));

	memcpy(t->mine.magic, TRANSFER_MAGIC, sizeof(t->mine.magic));
	t->mine.role = htole32(role);
	while (!t->mine.id) {
		if (getrandom(&t->mine.id, sizeof(t->mine.id), 0) < 0)
			die(EXIT_FAILED, "cannot get random bytes: %m");
	}
	XXH3_128bits_reset(&t->hash);
}

void transfer_post_hello(struct transfer *t, unsigned int slot)
{
	must(tbstream_queue_recv(t->tb, t->control, slot * TBSTREAM_SLOT, sizeof(struct hello),
				 TBSTREAM_EXACT, 0));
}

int transfer_send_hello(struct transfer *t)
{
	memcpy(t->control->data, &t->mine, sizeof(t->mine));
	return tbstream_queue_send(t->tb, t->control, SLOT_OUT, sizeof(t->mine),
				   TBSTREAM_UNSIGNALED, 0) ?:
	       tbstream_submit(t->tb, TBSTREAM_BOTH);
}

bool transfer_take_hello(struct transfer *t, const struct tbstream_completion *done)
{
	memcpy(&t->theirs, (char *)t->control->data + done->offset, sizeof(t->theirs));
	t->theirs.why[sizeof(t->theirs.why) - 1] = '\0';
	return done->length == sizeof(t->theirs) &&
	       !memcmp(t->theirs.magic, TRANSFER_MAGIC, sizeof(t->theirs.magic));
}

static const char *peer_command(const struct transfer *t)
{
	return le32toh(t->mine.role) == ROLE_SENDER ? "recv" : "send";
}

static const char *waiting_for(const struct transfer *t)
{
	const char *reason = read_text(TRUNKS "/%s/reason", trunk_name);

	if (*reason && strcmp(reason, "none"))
		return reason_text(reason);
	return text("the peer is not running \"tbstream %s %s\"", peer_command(t), trunk_name);
}

static int wait_hello(struct transfer *t, struct tbstream_completion *done, __u64 deadline)
{
	int ret;

	do
		ret = tbstream_wait(t->tb, TBSTREAM_RECV, done, 1, 1, ms_until(deadline));
	while (ret == -EINTR);
	return ret < 0 ? ret : done->status;
}

/* One attempt. Returns 0 or the connection's error. */
static int greet(struct transfer *t, __u64 deadline)
{
	struct tbstream_completion done;
	int ret = -ETIME;

	transfer_post_hello(t, SLOT_IN);
	t->post_more(t);
	/* If this fails, so does the receive */
	transfer_send_hello(t);

	if (t->progress.shown && !t->mine.peer_id) {
		ret = wait_hello(t, &done, min_u64(deadline, deadline_in(HINT_DELAY)));
		if (ret == -ETIME)
			say("waiting: %s", waiting_for(t));
	}
	if (ret == -ETIME)
		ret = wait_hello(t, &done, deadline);

	if (ret == -EMSGSIZE ||
	    (!ret && (!transfer_take_hello(t, &done) || t->theirs.role == t->mine.role)))
		die(EXIT_PEER, "the peer runs something other than \"tbstream %s\"",
		    peer_command(t));
	return ret;
}

static bool link_broke(int error)
{
	return error == -ENOLINK || error == -EIO || error == -ETIMEDOUT;
}

void transfer_connect(struct transfer *t)
{
	__u64 deadline = deadline_in(t->patience);
	int ret;

	/* What is left of another transfer is turned away, and gives up */
	while ((ret = greet(t, deadline)) ||
	       (t->theirs.peer_id && t->theirs.peer_id != t->mine.id)) {
		if (ret == -ETIME)
			die(EXIT_TIMEOUT, "the time ran out: %s", waiting_for(t));
		if (ret && ret != -ECONNRESET && !link_broke(ret))
			die(exit_code_of(ret), "%s before the transfer began",
			    tbstream_strerror(ret));
		if (!ret)
			tbstream_flush(t->tb);
		must(tbstream_reset(t->tb));
	}

	t->mine.peer_id = t->theirs.id;
	t->progress.start = now_ns();
}

const char *transfer_resume(struct transfer *t, int error)
{
	__u64 deadline = deadline_in(link_broke(error) ? t->reconnect : RESET_GRACE);
	int ret = error;

	if (link_broke(error))
		say("%s; reconnecting", tbstream_strerror(error));

	while (link_broke(ret) || ret == -ECONNRESET)
		ret = tbstream_reset(t->tb) ?: greet(t, deadline);

	if (ret == -ETIME && link_broke(error))
		return text("%s, and the peer did not come back in %g s", tbstream_strerror(error),
			    (double)t->reconnect / SEC);
	if (ret)
		return tbstream_strerror(ret == -ETIME ? error : ret);
	if (t->theirs.id != t->mine.peer_id)
		return "the peer has started another transfer";
	return NULL;
}

void transfer_sum(struct transfer *t, __le64 sum[2])
{
	XXH128_hash_t hash = XXH3_128bits_digest(&t->hash);

	sum[0] = htole64(hash.high64);
	sum[1] = htole64(hash.low64);
}

void transfer_summary(struct transfer *t, const char *verb)
{
	__le64 sum[2];

	if (!t->progress.shown)
		return;

	transfer_sum(t, sum);
	say("%s %llu bytes at %s/s, XXH128 %016llx%016llx", verb, t->progress.done,
	    human_size(progress_rate(&t->progress)), (__u64)le64toh(sum[0]),
	    (__u64)le64toh(sum[1]));
}
