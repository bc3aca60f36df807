// SPDX-License-Identifier: GPL-2.0-only
/*
 * A pool keeps its DMA-BUF for as long as DMA can reach it, and no longer
 */

#include "lib/dmabuf.h"

#define SIZE	MiB
#define HALF	(SIZE / 2)

static int fd;

/* Takes and overwrites whatever pages have just been freed */
static void reuse_free_pages(void)
{
	guard_fill(alloc_pages(2 * SIZE), 2 * SIZE);
}

/* Host B sends a message and must get it back */
static void expect_echo(void)
{
	struct pool pool = pool_create(fd, TBTRUNK_POOL_USER, 2 * SIZE, POOL_BOTH);

	data_fill(pool.mem, SIZE, 1, 0);
	submit_one(fd, op_recv(&pool, SIZE, SIZE, TBTRUNK_OP_EXACT));
	submit_one(fd, op_send(&pool, 0, SIZE, 0));
	CHECK_EQ(reap_send(fd).status, 0);
	CHECK_EQ(reap_recv(fd).status, 0);
	data_check(pool.mem + SIZE, SIZE, 1, 0);
}

/* The message cannot end before echo_finish(), which posts its last slot */
static void echo_start(const struct pool *pool)
{
	submit_one(fd, op_recv(pool, 0, SLOT, 0));
	submit_one(fd, op_recv(pool, SLOT, SIZE - 2 * SLOT, 0));
	CHECK_EQ(reap_recv(fd).status, 0);
}

static void echo_finish(const struct pool *pool, ino_t inode)
{
	reuse_free_pages();
	submit_one(fd, op_recv(pool, SIZE - SLOT, SLOT, 0));
	CHECK_EQ(reap_recv(fd).status, 0);
	CHECK_EQ(reap_recv(fd).status, 0);
	submit_one(fd, op_send(pool, 0, SIZE, 0));
	CHECK_EQ(reap_send(fd).status, 0);

	CHECK_EQ(dmabuf_attachments(inode), trunk_controllers());
	SYS(pool_unregister(fd, pool->handle));
	WAIT_FOR(dmabuf_attachments(inode) < 0);
}

static void fd_closed(void)
{
	struct dmabuf buf;
	struct pool pool;
	ino_t inode;

	trunk_setup();
	fd = trunk_open(TRUNK, O_RDWR);
	if (host == HOST_B) {
		expect_echo();
		return;
	}

	buf = dmabuf_create(test->arg[0], SIZE, O_RDWR);
	inode = dmabuf_inode(buf.fd);
	pool = dmabuf_pool(fd, &buf, 0, SIZE, POOL_BOTH);
	echo_start(&pool);
	dmabuf_destroy(&buf);
	echo_finish(&pool, inode);
}

VARIANT(fd_closed_udmabuf, fd_closed, .arg = { UDMABUF })
VARIANT(fd_closed_heap, fd_closed, .arg = { HEAP })
VARIANT(fd_closed_vgem, fd_closed, .arg = { VGEM })

/* Starts a process that owns a buffer, and gives a copy of its file */
static int start_exporter(pid_t *child)
{
	int fds[2], number;

	SYS(pipe(fds));
	*child = child_fork();
	if (!*child) {
		number = dmabuf_create(test->arg[0], SIZE, O_RDWR).fd;
		SYS(write(fds[1], &number, sizeof(number)));
		pause();
	}
	CHECK_EQ(read(fds[0], &number, sizeof(number)), sizeof(number));
	return SYS(syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, *child, 0), number, 0));
}

static void exporter_killed(void)
{
	struct dmabuf buf = {};
	struct pool pool;
	pid_t child;
	ino_t inode;

	trunk_setup();
	if (host == HOST_B) {
		fd = trunk_open(TRUNK, O_RDWR);
		expect_echo();
		return;
	}

	buf.fd = start_exporter(&child);
	inode = dmabuf_inode(buf.fd);
	fd = trunk_open(TRUNK, O_RDWR);
	pool = dmabuf_pool(fd, &buf, 0, SIZE, POOL_BOTH);
	SYS(close(buf.fd));

	echo_start(&pool);
	SYS(kill(child, SIGKILL));
	CHECK_EQ(child_wait(child), 128 + SIGKILL);
	echo_finish(&pool, inode);
}

VARIANT(exporter_killed_udmabuf, exporter_killed, .arg = { UDMABUF })
VARIANT(exporter_killed_heap, exporter_killed, .arg = { HEAP })
VARIANT(exporter_killed_vgem, exporter_killed, .arg = { VGEM })

/* Far more than can pass before the case acts. Returns once data flows. */
static void flood(const struct pool *pool)
{
	struct tbtrunk_op ops[2 * 100];

	for (unsigned int i = 0; i < ARRAY_SIZE(ops); i += 2) {
		ops[i] = op_recv(pool, HALF, HALF, TBTRUNK_OP_EXACT);
		ops[i + 1] = op_send(pool, 0, HALF, 0);
	}
	submit(fd, ops, ARRAY_SIZE(ops));
	/* The peer has no buffer for this one, so the flood cannot end */
	submit_one(fd, op_send(pool, 0, HALF, 0));
	CHECK_EQ(reap_recv(fd).status, 0);
}

/*
 * The trunk's file has the last reference, and goes while frames move both
 * ways. Behind an IOMMU, DMA after the buffer has gone is a fault.
 */
static void last_reference(void)
{
	bool killed = test->arg[0];
	struct dmabuf buf;
	struct pool pool;
	pid_t child = 0;
	ino_t inode;

	trunk_setup();
	buf = dmabuf_create(HEAP, SIZE, O_RDWR);
	inode = dmabuf_inode(buf.fd);
	fd = trunk_open(TRUNK, O_RDWR);
	pool = dmabuf_pool(fd, &buf, 0, SIZE, POOL_BOTH);
	dmabuf_destroy(&buf);

	if (host == HOST_A && killed) {
		child = child_fork();
		if (!child)
			pause();
	}
	flood(&pool);
	host_barrier();

	if (host == HOST_B)
		CHECK_EQ(trunk_wait_ended(fd), ECONNRESET);
	SYS(close(fd));
	if (child) {
		SYS(kill(child, SIGKILL));
		CHECK_EQ(child_wait(child), 128 + SIGKILL);
	}
	WAIT_FOR(dmabuf_attachments(inode) < 0);
	CHECK_EQ(pinned_bytes(), 0);
	check_trunk_works(TRUNK, 0);
}

VARIANT(trunk_closed, last_reference)
VARIANT(importer_killed, last_reference, .arg = { true })

static void reconnect(const struct pool *tx, const struct pool *rx, unsigned int rails)
{
	const size_t size = 41 * SLOT + 1;

	trunk_wait_rails(TRUNK, rails);
	host_barrier();
	trunk_reset(fd);
	pool_exchange(tx, rx, &size, 1, TBTRUNK_OP_EXACT);
	CHECK_EQ(trunk_info(fd).rails, rails);
	host_barrier();
}

/* The pools lose a controller, and are mapped for it again when it is back */
TEST(replug, .model = true, .seconds = 180)
{
	struct dmabuf buf = dmabuf_create(UDMABUF, 2 * SIZE, O_RDWR);
	struct holdings before = holdings_of(&buf);
	ino_t inode = dmabuf_inode(buf.fd);
	struct tbtrunk_completion done[64];
	struct tbtrunk_enter enter;
	struct pool a, b;

	trunk_setup(.rails = 4);
	fd = trunk_open(TRUNK, O_RDWR);
	a = dmabuf_pool(fd, &buf, 0, SIZE, POOL_BOTH);
	b = dmabuf_pool(fd, &buf, SIZE, SIZE, POOL_BOTH);
	flood(&a);
	host_barrier();

	if (host == HOST_A) {
		defer_shell("usb4-model plug 0");
		model("pull 0");
	}
	host_barrier();
	CHECK_EQ(trunk_wait_ended(fd), ENOLINK);
	do {
		enter = enter_args(NULL, 0, done, ARRAY_SIZE(done));
	} while (!ioctl(fd, TBTRUNK_IOC_ENTER, &enter));
	CHECK_EQ(errno, ENOLINK);

	reconnect(&a, &b, 2);
	CHECK_EQ(dmabuf_attachments(inode), 2);

	if (host == HOST_A)
		model("plug 0");
	host_barrier();
	reconnect(&b, &a, 4);
	CHECK_EQ(dmabuf_attachments(inode), 4);

	SYS(close(fd));
	holdings_check(&buf, before);
}
