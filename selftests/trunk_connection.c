// SPDX-License-Identifier: GPL-2.0-only
/*
 * Pools: how a connection begins and ends
 */

#include <sched.h>

#include "lib/trunk.h"

#define POLL_ALL	(POLLIN | POLLOUT | POLLRDHUP)
#define POLL_CLOSED	(POLL_ALL | POLLHUP)

static struct pool pool;
static int fd;

static void open_pool(void)
{
	fd = trunk_open(TRUNK, O_RDWR);
	pool = pool_create(fd, TBTRUNK_POOL_USER, 2 * MiB, POOL_BOTH);
}

static void connect_pool(void)
{
	trunk_setup();
	open_pool();
	trunk_wait_connected(fd);
	host_barrier();
}

static void check_failed(struct tbtrunk_completion done, struct tbtrunk_op op, int error)
{
	CHECK_EQ(done.status, -error);
	CHECK_EQ(done.opcode, op.opcode);
	CHECK_EQ(done.cookie, op.cookie);
	CHECK_EQ(done.length, 0);
	CHECK_EQ(done.flags, TBTRUNK_COMPLETION_RELEASED);
}

/* Nothing is left, and the error stands in for new operations and for waiting */
static void check_ended(int error)
{
	struct tbtrunk_op op = op_send(&pool, 0, 1, 0);
	struct tbtrunk_completion done;
	struct tbtrunk_enter enter;

	CHECK_EQ(trunk_wait_ended(fd), error);
	CHECK_EQ(poll_one(fd, POLL_ALL, 0), POLL_CLOSED | (error == EPIPE ? 0 : POLLERR));
	enter = enter_args(&op, 1, NULL, 0);
	CHECK_ERRNO(ioctl(fd, TBTRUNK_IOC_ENTER, &enter), error);
	CHECK_EQ(enter.submitted, 0);
	enter = enter_args(NULL, 0, &done, 1);
	CHECK_ERRNO(ioctl(fd, TBTRUNK_IOC_ENTER, &enter), error);
	CHECK_EQ(enter.completed, 0);
}

TEST(info)
{
	const size_t sizes[] = { 1, 3 * SLOT, 7 };
	struct tbtrunk_info info;
	struct pool rx;

	connect_pool();
	info = trunk_info(fd);
	CHECK_EQ(info.state, TBTRUNK_STATE_CONNECTED);
	CHECK_EQ(info.flags, TBTRUNK_INFO_CREDITS);
	CHECK_EQ(info.rails, trunk_number(TRUNK, "rails"));
	CHECK_EQ(info.tags, TBTRUNK_TAGS_UNLIMITED);
	CHECK_EQ(info.delivered + info.received, 0);
	CHECK_STR(trunk_get(TRUNK, "state"), "connected");

	rx = pool_create(fd, TBTRUNK_POOL_USER, MiB, TBTRUNK_POOL_RECV);
	pool_exchange(&pool, &rx, sizes, ARRAY_SIZE(sizes), 0);
	CHECK_EQ(trunk_info(fd).received, 3);
	/* The count comes by itself, without fsync() */
	WAIT_FOR(trunk_info(fd).delivered == 3);
}

TEST(submit_before_peer_opens)
{
	struct tbtrunk_op ops[2];

	trunk_setup();
	if (host == HOST_B)
		host_recv();
	open_pool();
	data_fill(pool.mem, 20480, my_seed(1), 0);
	ops[0] = op_send(&pool, 0, 20480, 0);
	ops[1] = op_recv(&pool, MiB, 20480, TBTRUNK_OP_EXACT);
	submit(fd, ops, 2);
	if (host == HOST_A) {
		CHECK_EQ(trunk_info(fd).state, TBTRUNK_STATE_CONNECTING);
		tell_peer();
	}
	check_done(reap_send(fd), ops[0], 20480);
	check_done(reap_recv(fd), ops[1], 20480);
	data_check(pool.mem + MiB, 20480, peer_seed(1), 0);
}

/* The close can overtake the data, and must wait for it */
TEST(peer_closes)
{
	struct tbtrunk_op ops[2];

	connect_pool();
	if (host == HOST_B) {
		data_fill(pool.mem, MiB, 1, 0);
		host_recv();
		submit_one(fd, op_send(&pool, 0, MiB, 0));
		CHECK_EQ(reap_send(fd).status, 0);
		SYS(close(fd));
		return;
	}

	ops[0] = op_recv(&pool, 0, MiB, 0);
	ops[1] = op_recv(&pool, MiB, SLOT, TBTRUNK_OP_EXACT | TBTRUNK_OP_UNSIGNALED);
	submit(fd, ops, 2);
	tell_peer();
	check_done(reap_recv(fd), ops[0], MiB);
	data_check(pool.mem, MiB, 1, 0);
	check_failed(reap_recv(fd), ops[1], EPIPE);
	check_ended(EPIPE);
	CHECK_EQ(trunk_info(fd).received, 1);
	CHECK(trunk_info(fd).flags & TBTRUNK_INFO_FINAL);
}

TEST(peer_closes_with_sends_outstanding)
{
	connect_pool();
	if (host == HOST_B) {
		submit_one(fd, op_send(&pool, 0, MiB, 0));
		SYS(close(fd));
		return;
	}
	check_ended(ECONNRESET);
}

/* Half a message is no orderly end, for pools or for read() */
static void closes_mid_message(void)
{
	char buf[4 * SLOT];
	ssize_t n;

	trunk_setup();
	if (host == HOST_B) {
		open_pool();
		submit_one(fd, op_send(&pool, 0, 3 * SLOT, TBTRUNK_OP_MORE));
		CHECK_EQ(reap_send(fd).status, 0);
		SYS(close(fd));
	} else if (test->arg[0]) {
		fd = trunk_open(TRUNK, O_RDONLY);
		while ((n = read(fd, buf, sizeof(buf))) > 0)
			;
		CHECK_ERRNO(n, ECONNRESET);
	} else {
		open_pool();
		submit_one(fd, op_recv(&pool, 0, MiB, 0));
		check_failed(reap_recv(fd), op_recv(&pool, 0, MiB, 0), ECONNRESET);
		CHECK_EQ(trunk_info(fd).received, 0);
	}
}

VARIANT(peer_closes_mid_message, closes_mid_message, .arg = { false })
VARIANT(peer_closes_mid_message_to_reader, closes_mid_message, .arg = { true })

/* After a failure the counts tell where to carry on */
TEST(final_counts)
{
	struct tbtrunk_op ops[3];

	connect_pool();
	if (host == HOST_B) {
		/* Two messages, and half of the third */
		submit_one(fd, op_recv(&pool, 0, 5 * SLOT, 0));
		for (unsigned int i = 0; i < 3; i++)
			CHECK_EQ(reap_recv(fd).status, 0);
		CHECK_EQ(trunk_info(fd).received, 2);
		host_recv();
		SYS(close(fd));
		return;
	}

	for (unsigned int i = 0; i < 3; i++)
		ops[i] = op_send(&pool, i * 2 * SLOT, 2 * SLOT, TBTRUNK_OP_UNSIGNALED);
	submit(fd, ops, 3);
	tell_peer();
	check_failed(reap_send(fd), ops[2], EPIPE);
	check_ended(EPIPE);
	CHECK(trunk_info(fd).flags & TBTRUNK_INFO_FINAL);
	CHECK_EQ(trunk_info(fd).delivered, 2);
}

static void keeps_open(void)
{
	const void *mapping;

	connect_pool();
	if (host == HOST_A) {
		host_recv();
		CHECK_EQ(trunk_info(fd).state, TBTRUNK_STATE_CONNECTED);
		tell_peer();
		check_ended(EPIPE);
		return;
	}
	if (test->arg[0])
		mapping = pool_create(fd, TBTRUNK_POOL_KERNEL, SLOT, POOL_BOTH).mem;
	else
		mapping = status_map(fd);
	SYS(close(fd));
	CHECK_ERRNO(open(trunk_device(TRUNK), O_RDWR), EBUSY);
	host_exchange(0);
	SYS(munmap((void *)mapping, SLOT));
}

VARIANT(status_mapping_keeps_open, keeps_open, .arg = { false })
VARIANT(pool_mapping_keeps_open, keeps_open, .arg = { true })

static void mismatch(void)
{
	struct tbtrunk_op op;

	connect_pool();
	if (host == HOST_A) {
		submit_one(fd, op_send(&pool, 0, test->arg[0], 0));
		/* Whether the send still succeeds depends on timing */
		reap_send(fd);
	} else {
		guard_fill(pool.mem, 16 * SLOT);
		op = op_recv(&pool, SLOT, 6 * SLOT, TBTRUNK_OP_EXACT);
		submit_one(fd, op);
		check_failed(reap_recv(fd), op, EMSGSIZE);
		guard_check(pool.mem, SLOT);
		guard_check(pool.mem + 7 * SLOT, 9 * SLOT);
	}
	check_ended(EMSGSIZE);
	CHECK_EQ(trunk_info(fd).received + trunk_info(fd).delivered, 0);
	trunk_reset(fd);
	check_pools_work(fd);
}

VARIANT(exact_message_too_short, mismatch, .arg = { 5 * SLOT })
VARIANT(exact_message_too_long, mismatch, .arg = { 6 * SLOT + 1 })

TEST(reset)
{
	const size_t len = 9 * SLOT + 1;
	const struct tbtrunk_status *status;
	struct tbtrunk_op op;
	struct pool rx;

	connect_pool();
	status = status_map(fd);
	rx = pool_create(fd, TBTRUNK_POOL_KERNEL, MiB, TBTRUNK_POOL_RECV);

	/* Each host takes a turn at starting it */
	for (enum host first = HOST_A; first <= HOST_B; first++) {
		pool_exchange(&pool, &rx, &len, 1, 0);
		op = op_recv(&rx, 0, MiB, 0);
		submit_one(fd, op);
		host_barrier();
		if (host != first) {
			CHECK_EQ(trunk_wait_ended(fd), ECONNRESET);
			CHECK_EQ(status_load(&status->recvs), 1 | TBTRUNK_STATUS_ENDED);
		}
		trunk_reset(fd);

		check_failed(reap_recv(fd), op, host == first ? ECANCELED : ECONNRESET);
		trunk_wait_connected(fd);
		CHECK_EQ(status_load(&status->sends) | status_load(&status->recvs), 0);
		CHECK_EQ(trunk_info(fd).delivered + trunk_info(fd).received, 0);
	}
	pool_exchange(&pool, &rx, &len, 1, 0);
}

TEST(reset_pairs_with_open)
{
	connect_pool();
	if (host == HOST_A) {
		/* The second one ends a connection that never began */
		trunk_reset(fd);
		trunk_reset(fd);
		tell_peer();
	} else {
		host_recv();
		check_ended(ECONNRESET);
		SYS(close(fd));
		open_pool();
	}
	check_pools_work(fd);
}

static void reset_now(void)
{
	trunk_reset(fd);
}

TEST(reset_wakes_waiter)
{
	struct tbtrunk_op op;
	pthread_t helper;

	connect_pool();
	op = op_recv(&pool, 0, SLOT, 0);
	if (host == HOST_A) {
		submit_one(fd, op);
		helper = when_blocked(SYS_ioctl, reset_now);
		check_failed(reap_recv(fd), op, ECANCELED);
		thread_join(helper);
	} else {
		check_ended(ECONNRESET);
		trunk_reset(fd);
	}
	check_pools_work(fd);
}

/* No completion is due, and the new session has begun by the time that the waiter runs */
TEST(reset_overtakes_waiter)
{
	struct tbtrunk_completion done;

	trunk_setup();
	if (host != HOST_A)
		return;

	open_pool();
	for (unsigned int i = 0; i < 8; i++) {
		struct tbtrunk_enter enter = enter_args(NULL, 0, &done, 1);
		pthread_t helper = when_blocked(SYS_ioctl, reset_now);

		SYS(sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){}));
		CHECK_ERRNO(ioctl(fd, TBTRUNK_IOC_ENTER, &enter), ECANCELED);
		SYS(sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){}));
		thread_join(helper);
	}
}

/* As llama.cpp does when it starts. Each open meets its own counterpart. */
TEST(many_connections)
{
	trunk_setup();
	for (unsigned int n = 0; n < 12; n++) {
		struct tbtrunk_op op;

		fd = trunk_open(TRUNK, O_RDWR);
		pool = pool_create(fd, TBTRUNK_POOL_USER, SLOT, POOL_BOTH);
		if (host == n % 2) {
			data_fill(pool.mem, 100, n, 0);
			op = op_send(&pool, 0, 100, 0);
			submit_one(fd, op);
			check_done(reap_send(fd), op, 100);
		} else {
			op = op_recv(&pool, 0, SLOT, 0);
			submit_one(fd, op);
			check_done(reap_recv(fd), op, 100);
			data_check(pool.mem, 100, n, 0);
		}
		SYS(close(fd));
	}
}

/* Keeps 1 MiB messages going both ways, and gives the error that ends them */
static int flood(int progress)
{
	struct tbtrunk_completion done;
	struct tbtrunk_enter enter;
	struct tbtrunk_op ops[2];

	open_pool();
	ops[0] = op_recv(&pool, MiB, MiB, TBTRUNK_OP_EXACT);
	ops[1] = op_send(&pool, 0, MiB, 0);
	data_fill(pool.mem, MiB, my_seed(1), 0);
	submit(fd, ops, 2);
	enter = enter_args(NULL, 0, &done, 1);

	while (!ioctl(fd, TBTRUNK_IOC_ENTER, &enter) && !done.status) {
		if (done.opcode == TBTRUNK_OP_RECV) {
			data_check(pool.mem + MiB, MiB, peer_seed(1), 0);
			if (progress >= 0)
				SYS(write(progress, "", 1));
		}
		enter = enter_args(&ops[done.opcode == TBTRUNK_OP_SEND], 1, &done, 1);
	}
	return trunk_wait_ended(fd);
}

static void killed(void)
{
	int progress[2];
	uint64_t start;
	pid_t child;
	char byte;

	trunk_setup();
	if (host != test->arg[0]) {
		CHECK_EQ(flood(-1), ECONNRESET);
		tell_peer();
		SYS(close(fd));
	} else {
		SYS(pipe(progress));
		child = child_fork();
		if (!child)
			test_fail("the connection ended with %d", flood(progress[1]));
		for (unsigned int i = 0; i < 2; i++)
			SYS(read(progress[0], &byte, 1));
		start = now_ns();
		SYS(kill(child, SIGKILL));
		host_recv();
		test_note("the peer had its error within %llu ms", (now_ns() - start) / NS_PER_MS);
		CHECK_EQ(child_wait(child), 128 + SIGKILL);
	}
	check_pools_work(trunk_open(TRUNK, O_RDWR));
}

VARIANT(kill_a, killed, .arg = { HOST_A })
VARIANT(kill_b, killed, .arg = { HOST_B })

static void taken_down(void)
{
	struct tbtrunk_reset reset = { .size = sizeof(reset) };
	int error = host == HOST_A ? ENETDOWN : ECONNRESET;
	bool remove = test->arg[0];
	struct tbtrunk_op op;

	connect_pool();
	op = op_recv(&pool, 0, MiB, 0);
	submit_one(fd, op);
	host_barrier();
	if (host == HOST_A && remove)
		trunk_drop();
	else if (host == HOST_A)
		trunk_set(TRUNK, "enable", "0");

	check_failed(reap_recv(fd), op, error);
	check_ended(error);
	if (host == HOST_A)
		CHECK_ERRNO(ioctl(fd, TBTRUNK_IOC_RESET, &reset), ENETDOWN);

	trunk_setup();
	if (host == HOST_A && remove) {
		/* The old file has nothing to do with the new trunk */
		CHECK_ERRNO(ioctl(fd, TBTRUNK_IOC_RESET, &reset), ENETDOWN);
		SYS(close(fd));
		open_pool();
	} else {
		trunk_reset(fd);
	}
	check_pools_work(fd);
}

VARIANT(disabled_while_open, taken_down, .arg = { false })
VARIANT(removed_while_open, taken_down, .arg = { true })
