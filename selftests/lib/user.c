// SPDX-License-Identifier: GPL-2.0-only
/*
 * The process that uses the trunk in a trial
 */

#include "trial.h"

#define PART_MESSAGES	4
#define MAX_MESSAGES	(USER_PARTS * PART_MESSAGES)
#define STRIDE		(16 * SLOT)

/* How often to look at what the case has changed in the shared memory */
#define HELD_MS		20
#define UNPAIRED_MS	200

/* In place of an errno */
#define NO_PEER		(-1)

static const struct trial *trial;
static struct user *user;
static int fd;

unsigned int error_bit(int error)
{
	static const int known[] = { EPIPE, ECONNRESET, ENOLINK, EIO, ETIMEDOUT, ENETDOWN };

	for (unsigned int i = 0; i < ARRAY_SIZE(known); i++) {
		if (known[i] == error)
			return 1 << i;
	}
	test_fail("no fault or upset should give %s", strerrorname_np(error));
}

static void saw(int error)
{
	__atomic_or_fetch(&user->outcome.errors, error_bit(error), __ATOMIC_SEQ_CST);
}

/* A recovery is provoked in the middle of the transfer */
static void reach(enum moment moment)
{
	static bool cued;

	user->progress++;
	if (cued || moment < (trial->moment == IN_RECOVERY ? IN_TRANSFER : trial->moment))
		return;
	cued = true;
	SYS(sem_post(&user->cue));
}

static bool is_abandoned(void)
{
	return user->alone && trunk_info(fd).state == TBTRUNK_STATE_CONNECTING;
}

static unsigned int nr_parts(const struct trial *t)
{
	return t->upset ? USER_PARTS : 1;
}

size_t user_rx_space(const struct trial *t)
{
	return nr_parts(t) * PART_MESSAGES * STRIDE;
}

/* Of message @n in the data of @seed */
static size_t message_size(uint64_t seed, unsigned int n)
{
	uint64_t state = seed * MAX_MESSAGES + n;

	random_range(&state, 0, 1);
	return random_range(&state, 1, STRIDE);
}

static size_t part_size(uint64_t seed, unsigned int part)
{
	size_t size = 0;

	for (unsigned int i = 0; i < PART_MESSAGES; i++)
		size += message_size(seed, part * PART_MESSAGES + i);
	return size;
}

static void write_parts(void)
{
	static char buf[PART_MESSAGES * STRIDE];
	uint64_t seed = my_seed(trial->seed), pos = 0;

	while (!poll_one(fd, POLLOUT, UNPAIRED_MS)) {
		if (is_abandoned())
			_exit(0);
	}

	for (unsigned int part = 0; part < nr_parts(trial); part++) {
		size_t size = part_size(seed, part);

		while (part >= user->parts)
			usleep(HELD_MS * 1000);
		data_fill(buf, size, seed, pos);
		pos += size;
		for (ssize_t n, done = 0; done < (ssize_t)size; done += n) {
			n = write(fd, buf + done, size - done);
			if (n < 0) {
				saw(errno);
				return;
			}
		}
	}
}

static bool read_parts(void)
{
	static char buf[PART_MESSAGES * STRIDE];
	uint64_t seed = peer_seed(trial->seed), size = 0;

	for (unsigned int part = 0; part < nr_parts(trial); part++)
		size += part_size(seed, part);

	for (uint64_t pos = 0; pos < size;) {
		ssize_t n = read(fd, buf, sizeof(buf));

		if (n < 0) {
			saw(errno);
			return false;
		}
		/* An early end-of-file would be silent loss */
		CHECK_NE(n, 0);
		CHECK_LE(pos + n, size);
		data_check(buf, n, seed, pos);
		pos += n;
		reach(IN_TRANSFER);
	}
	return true;
}

/* One host closes when it has everything, and the other reads on to the end */
static void use_copies(void)
{
	pthread_t writer = thread_start(write_parts);
	bool closes = host == trial->seed % 2;
	char byte;

	user->outcome.whole = read_parts();
	thread_join(writer);
	reach(IN_CLOSE);

	if (closes ? close(fd) : fsync(fd))
		saw(errno);
	else
		user->outcome.delivered = !user->outcome.errors;
	if (closes)
		return;

	if (CHECK_LE(read(fd, &byte, 1), 0))
		saw(errno);
	if (close(fd))
		saw(errno);
}

/**
 * struct attempt - Progress of one connection with pools
 * @next: Messages that have completed, sent ones and received ones
 * @good: Those that succeeded
 */
struct attempt {
	unsigned int next[2];
	unsigned int good[2];
};

static void check_completion(struct attempt *a, const struct pool *pool,
			     const struct tbtrunk_completion *done)
{
	bool rx = done->opcode == TBTRUNK_OP_RECV;
	uint64_t seed = rx ? peer_seed(trial->seed) : my_seed(trial->seed);
	unsigned int n = a->next[rx]++;

	CHECK_EQ(done->cookie, n * STRIDE + (rx ? 0 : user_rx_space(trial)));
	CHECK_EQ(done->flags, TBTRUNK_COMPLETION_RELEASED);
	if (done->status)
		return;

	CHECK_EQ(a->good[rx]++, n);
	CHECK_EQ(done->length, message_size(seed, n));
	if (rx) {
		size_t used = whole_slots(done->length);

		data_check(pool->mem + n * STRIDE, done->length, seed, n * STRIDE);
		guard_check(pool->mem + n * STRIDE + used, STRIDE - used);
		reach(IN_TRANSFER);
	}
}

/* Exchanges all messages. Gives 0, NO_PEER, or the error that ended the connection. */
static int exchange(struct attempt *a, const struct pool *pool)
{
	unsigned int count = nr_parts(trial) * PART_MESSAGES, submitted = 0;
	struct tbtrunk_completion done[2 * MAX_MESSAGES];
	struct tbtrunk_op ops[2 * MAX_MESSAGES];
	int error = 0;

	for (unsigned int n = 0; n < count; n++) {
		ops[n] = op_recv(pool, n * STRIDE,
				 whole_slots(message_size(peer_seed(trial->seed), n)),
				 trial->seed & 2 ? TBTRUNK_OP_EXACT : 0);
		ops[count + n] = op_send(pool, user_rx_space(trial) + n * STRIDE,
					 message_size(my_seed(trial->seed), n), 0);
	}

	while (a->next[0] + a->next[1] < (error ? submitted : 2 * count)) {
		unsigned int limit = error ? submitted : count + user->parts * PART_MESSAGES;
		struct tbtrunk_enter enter;

		enter = enter_args(ops + submitted, limit - submitted, done, ARRAY_SIZE(done));
		enter.min_complete = 1;
		enter.spin_ns = trial->seed & 4 ? 100000 : 0;
		enter.deadline_ns = now_ns() +
				    (limit < 2 * count ? HELD_MS : UNPAIRED_MS) * NS_PER_MS;
		if (ioctl(fd, TBTRUNK_IOC_ENTER, &enter)) {
			if (errno != ETIME)
				saw(error = errno);
			else if (is_abandoned())
				return NO_PEER;
		}

		submitted += enter.submitted;
		for (unsigned int i = 0; i < enter.completed; i++) {
			check_completion(a, pool, &done[i]);
			if (done[i].status)
				saw(error = -done[i].status);
		}
		user->outcome.whole |= a->good[1] == count;
	}
	if (error)
		return error;

	reach(IN_CLOSE);
	if (fsync(fd)) {
		saw(error = errno);
		return error;
	}
	user->outcome.delivered = true;
	return 0;
}

static struct pool make_pool(size_t size)
{
	struct tbtrunk_register reg = {
		.size = sizeof(reg), .flags = POOL_BOTH, .type = TBTRUNK_POOL_USER,
		.start = (uintptr_t)user->buf.mem, .length = size,
	};

	if (trial->memory == BY_KERNEL_POOL)
		return pool_create(fd, TBTRUNK_POOL_KERNEL, size, POOL_BOTH);
	if (trial->memory == BY_DMABUF)
		return dmabuf_pool(fd, &user->buf, 0, size, POOL_BOTH);

	SYS(ioctl(fd, TBTRUNK_IOC_REGISTER, &reg));
	return (struct pool){ .fd = fd, .handle = reg.pool, .mem = user->buf.mem, .size = size };
}

/* Starts from the first message after each failure. Exiting closes the file. */
static void use_pools(void)
{
	struct tbtrunk_reset reset = { .size = sizeof(reset) };
	size_t space = user_rx_space(trial);
	struct pool pool = make_pool(2 * space);
	const struct tbtrunk_status *status = status_map(fd);

	guard_fill(pool.mem, space);
	for (size_t pos = 0; pos < space; pos += STRIDE)
		data_fill(pool.mem + space + pos, STRIDE, my_seed(trial->seed), pos);

	for (;;) {
		struct attempt a = {};
		int error = exchange(&a, &pool);

		if (!error || error == NO_PEER)
			return;

		guard_fill(pool.mem, space);
		error = trunk_wait_ended(fd);
		CHECK_EQ(trunk_info(fd).received, a.good[1]);
		CHECK(status_load(&status->recvs) == (TBTRUNK_STATUS_ENDED | a.good[1]));
		guard_check(pool.mem, space);
		if (error == EPIPE || error == ENETDOWN)
			return;

		if (ioctl(fd, TBTRUNK_IOC_RESET, &reset)) {
			CHECK_EQ(errno, ENETDOWN);
			saw(ENETDOWN);
			return;
		}
		/* Failing for ever is a hang too */
		CHECK_LE(++user->outcome.resets, 100);
	}
}

void user_run(struct user *shared, const struct trial *plan)
{
	user = shared;
	trial = plan;
	fd = trunk_open(TRUNK, O_RDWR);
	reach(IN_HANDSHAKE);
	if (trial->memory == BY_COPY)
		use_copies();
	else
		use_pools();
	reach(IN_CLOSE);
	_exit(0);
}
