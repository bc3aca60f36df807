// SPDX-License-Identifier: GPL-2.0-only
/*
 * Pools and their operations
 */

#include "trunk.h"

struct pool pool_create(int fd, int type, size_t size, unsigned int flags)
{
	struct tbtrunk_register reg = {
		.size = sizeof(reg), .flags = flags, .type = type, .length = size,
	};
	struct pool pool = { .fd = fd, .size = size };

	if (type == TBTRUNK_POOL_USER) {
		pool.mem = alloc_pages(size);
		reg.start = (uintptr_t)pool.mem;
	}
	SYS(ioctl(fd, TBTRUNK_IOC_REGISTER, &reg));
	pool.handle = CHECK_NE(reg.pool, 0);
	if (type == TBTRUNK_POOL_KERNEL) {
		pool.mem = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
				reg.mmap_offset);
		CHECK(pool.mem != MAP_FAILED);
	} else {
		CHECK_EQ(reg.mmap_offset, 0);
	}
	return pool;
}

int pool_unregister(int fd, uint32_t handle)
{
	struct tbtrunk_unregister unreg = { .size = sizeof(unreg), .pool = handle };

	return ioctl(fd, TBTRUNK_IOC_UNREGISTER, &unreg);
}

void pool_destroy(struct pool *pool)
{
	SYS(pool_unregister(pool->fd, pool->handle));
	SYS(munmap(pool->mem, pool->size));
}

struct tbtrunk_op op_send(const struct pool *pool, size_t offset, size_t len, unsigned int flags)
{
	return (struct tbtrunk_op){
		.opcode = TBTRUNK_OP_SEND, .flags = flags, .pool = pool->handle,
		.offset = offset, .length = len, .cookie = offset,
	};
}

struct tbtrunk_op op_recv(const struct pool *pool, size_t offset, size_t len, unsigned int flags)
{
	struct tbtrunk_op op = op_send(pool, offset, len, flags);

	op.opcode = TBTRUNK_OP_RECV;
	return op;
}

struct tbtrunk_enter enter_args(const struct tbtrunk_op *ops, unsigned int nr_ops,
				struct tbtrunk_completion *done, unsigned int nr_done)
{
	return (struct tbtrunk_enter){
		.size = sizeof(struct tbtrunk_enter),
		.ops = (uintptr_t)ops, .nr_ops = nr_ops,
		.completions = (uintptr_t)done, .nr_completions = nr_done,
		.min_complete = nr_done,
	};
}

void submit(int fd, const struct tbtrunk_op *ops, unsigned int nr)
{
	struct tbtrunk_enter enter = enter_args(ops, nr, NULL, 0);

	SYS(ioctl(fd, TBTRUNK_IOC_ENTER, &enter));
	CHECK_EQ(enter.submitted, nr);
}

void submit_one(int fd, struct tbtrunk_op op)
{
	submit(fd, &op, 1);
}

void reap(int fd, struct tbtrunk_completion *done, unsigned int nr, unsigned int flags)
{
	struct tbtrunk_enter enter = enter_args(NULL, 0, done, nr);

	enter.flags = flags;
	SYS(ioctl(fd, TBTRUNK_IOC_ENTER, &enter));
	CHECK_EQ(enter.completed, nr);
}

struct tbtrunk_completion reap_send(int fd)
{
	struct tbtrunk_completion done;

	reap(fd, &done, 1, TBTRUNK_ENTER_NO_RECVS);
	CHECK_EQ(done.opcode, TBTRUNK_OP_SEND);
	return done;
}

struct tbtrunk_completion reap_recv(int fd)
{
	struct tbtrunk_completion done;

	reap(fd, &done, 1, TBTRUNK_ENTER_NO_SENDS);
	CHECK_EQ(done.opcode, TBTRUNK_OP_RECV);
	return done;
}

void check_done(struct tbtrunk_completion done, struct tbtrunk_op op, size_t len)
{
	CHECK_EQ(done.status, 0);
	CHECK_EQ(done.opcode, op.opcode);
	CHECK_EQ(done.cookie, op.cookie);
	CHECK_EQ(done.offset, op.offset);
	CHECK_EQ(done.length, len);
	CHECK_EQ(done.flags, TBTRUNK_COMPLETION_RELEASED);
}

size_t exchange_space(const size_t *sizes, unsigned int nr)
{
	size_t space = SLOT;

	for (unsigned int i = 0; i < nr; i++)
		space += whole_slots(sizes[i]) + SLOT;
	return space;
}

void pool_exchange(const struct pool *tx, const struct pool *rx, const size_t *sizes,
		   unsigned int nr, unsigned int flags)
{
	struct tbtrunk_op *ops = calloc(2 * nr, sizeof(*ops));
	struct tbtrunk_completion *done = calloc(2 * nr, sizeof(*done));
	unsigned int sends = 0, recvs = 0;
	/* New data each time, so that nothing left in a pool can pass */
	uint64_t seed = now_ns() % 1000000, theirs = host_exchange(seed);
	size_t offset = SLOT;

	CHECK(ops && done);
	CHECK_LE(exchange_space(sizes, nr), tx->size);
	CHECK_LE(exchange_space(sizes, nr), rx->size);

	guard_fill(rx->mem, SLOT);
	for (unsigned int i = 0; i < nr; i++) {
		size_t space = whole_slots(sizes[i]);

		data_fill(tx->mem + offset, sizes[i], my_seed(seed), offset);
		guard_fill(rx->mem + offset + space, SLOT);
		ops[i] = op_recv(rx, offset, space, flags);
		ops[nr + i] = op_send(tx, offset, sizes[i], 0);
		offset += space + SLOT;
	}
	submit(tx->fd, ops, 2 * nr);
	reap(tx->fd, done, 2 * nr, 0);

	for (unsigned int i = 0; i < 2 * nr; i++) {
		if (done[i].opcode == TBTRUNK_OP_SEND) {
			CHECK(sends < nr);
			check_done(done[i], ops[nr + sends], sizes[sends]);
			sends++;
			continue;
		}
		CHECK(recvs < nr);
		check_done(done[i], ops[recvs], sizes[recvs]);
		offset = ops[recvs].offset;
		data_check(rx->mem + offset, sizes[recvs], peer_seed(theirs), offset);
		guard_check(rx->mem + offset + ops[recvs].length, SLOT);
		recvs++;
	}
	guard_check(rx->mem, SLOT);
	free(ops);
	free(done);
}

void check_pools_work(int fd)
{
	/* Enough to touch every rail */
	const size_t len = MAX_RAILS * SLOT + 1;
	size_t space = exchange_space(&len, 1);
	struct pool tx = pool_create(fd, TBTRUNK_POOL_USER, space, TBTRUNK_POOL_SEND);
	struct pool rx = pool_create(fd, TBTRUNK_POOL_USER, space, TBTRUNK_POOL_RECV);

	pool_exchange(&tx, &rx, &len, 1, TBTRUNK_OP_EXACT);
	pool_destroy(&tx);
	pool_destroy(&rx);
	host_barrier();
}
