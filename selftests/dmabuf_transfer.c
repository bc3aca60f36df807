// SPDX-License-Identifier: GPL-2.0-only
/*
 * Data moves between DMA-BUFs, and is checked through the exporter's mapping
 */

#include <glob.h>
#include <sys/resource.h>

#include "lib/cable.h"
#include "lib/dmabuf.h"

#define NOBODY	65534

static const size_t sizes[] = { 1, SLOT, SLOT + 1, 20480, 65 * SLOT - 7, 16384 };
#define SPACE	(512 * KiB)

static int fd;

static void connect_trunk(void)
{
	trunk_setup();
	fd = trunk_open(TRUNK, O_RDWR);
	trunk_wait_connected(fd);
}

static void exchange(const struct pool *tx, const struct pool *rx)
{
	pool_exchange(tx, rx, sizes, ARRAY_SIZE(sizes), TBTRUNK_OP_EXACT);
}

static void note_iommu(void)
{
	glob_t found;

	if (glob("/sys/bus/pci/drivers/thunderbolt/*/iommu_group/type", 0, NULL, &found))
		test_note("IOMMU: none");
	else
		test_note("IOMMU: %s", file_read("%s", found.gl_pathv[0]));
}

/* Each rail carries a part, so each controller has a mapping that works */
TEST(striped)
{
	long long sent[4], received[4];
	struct pool tx, rx;
	struct dmabuf buf;

	need_cables(2);
	trunk_setup(.rails = 4);
	note_iommu();
	fd = trunk_open(TRUNK, O_RDWR);
	buf = dmabuf_create(UDMABUF, 2 * SPACE, O_RDWR);
	tx = dmabuf_pool(fd, &buf, 0, SPACE, TBTRUNK_POOL_SEND);
	rx = dmabuf_pool(fd, &buf, SPACE, SPACE, TBTRUNK_POOL_RECV);
	trunk_wait_connected(fd);
	CHECK_EQ(dmabuf_attachments(dmabuf_inode(buf.fd)), 2 * trunk_controllers());

	for (unsigned int i = 0; i < 4; i++) {
		sent[i] = rail_number(TRUNK, i, "tx_frames");
		received[i] = rail_number(TRUNK, i, "rx_frames");
	}
	exchange(&tx, &rx);
	for (unsigned int i = 0; i < 4; i++) {
		CHECK_GE(rail_number(TRUNK, i, "tx_frames") - sent[i], 1);
		CHECK_GE(rail_number(TRUNK, i, "rx_frames") - received[i], 1);
	}
}

/* The arguments are the exporters of hosts A and B */
static void between(void)
{
	struct dmabuf one = dmabuf_create(test->arg[host], SPACE, O_RDWR);
	struct dmabuf two = dmabuf_create(test->arg[host], SPACE, O_RDWR);
	struct holdings before = holdings_of(&one);
	struct pool a, b;

	connect_trunk();
	a = dmabuf_pool(fd, &one, 0, SPACE, TBTRUNK_POOL_SEND);
	b = dmabuf_pool(fd, &two, 0, SPACE, TBTRUNK_POOL_RECV);
	exchange(&a, &b);
	SYS(pool_unregister(fd, a.handle));
	SYS(pool_unregister(fd, b.handle));

	a = dmabuf_pool(fd, &one, 0, SPACE, POOL_BOTH);
	b = dmabuf_pool(fd, &two, 0, SPACE, POOL_BOTH);
	exchange(&b, &a);
	pool_exchange(&a, &b, sizes, ARRAY_SIZE(sizes), 0);
	SYS(pool_unregister(fd, a.handle));
	SYS(pool_unregister(fd, b.handle));
	holdings_check(&one, before);
}

VARIANT(udmabuf, between, .arg = { UDMABUF, UDMABUF })
VARIANT(heap, between, .arg = { HEAP, HEAP })
VARIANT(vgem, between, .arg = { VGEM, VGEM })
VARIANT(udmabuf_and_heap, between, .arg = { UDMABUF, HEAP })
VARIANT(heap_and_vgem, between, .arg = { HEAP, VGEM })

/* As a GPU runtime hands them out: at odd offsets, which differ between the hosts */
TEST(two_ranges)
{
	const size_t gap = (host == HOST_A ? 3 : 17) * SLOT;
	struct dmabuf buf = dmabuf_create(HEAP, 2 * SPACE + 3 * gap, O_RDWR);
	struct pool a, b;

	connect_trunk();
	guard_fill(buf.mem, buf.size);
	a = dmabuf_pool(fd, &buf, gap, SPACE, POOL_BOTH);
	b = dmabuf_pool(fd, &buf, 2 * gap + SPACE, SPACE, POOL_BOTH);
	exchange(&a, &b);
	exchange(&b, &a);

	/* One range outlives the other, up to its last byte */
	SYS(pool_unregister(fd, a.handle));
	data_fill(b.mem, SLOT, my_seed(1), 0);
	submit_one(fd, op_recv(&b, SPACE - SLOT, SLOT, TBTRUNK_OP_EXACT));
	submit_one(fd, op_send(&b, 0, SLOT, 0));
	CHECK_EQ(reap_recv(fd).status, 0);
	CHECK_EQ(reap_send(fd).status, 0);
	data_check(b.mem + SPACE - SLOT, SLOT, peer_seed(1), 0);

	for (unsigned int i = 0; i < 3; i++)
		guard_check(buf.mem + i * (gap + SPACE), gap);
}

/* Larger than all rings together */
TEST(large, .seconds = 180)
{
	const size_t size = 36 * MiB + 1, space = exchange_space(&size, 1);
	struct dmabuf from = dmabuf_create(UDMABUF, space, O_RDWR);
	struct dmabuf to = dmabuf_create(HEAP, space, O_RDWR);
	struct pool tx, rx;

	connect_trunk();
	tx = dmabuf_pool(fd, &from, 0, space, TBTRUNK_POOL_SEND);
	rx = dmabuf_pool(fd, &to, 0, space, TBTRUNK_POOL_RECV);
	pool_exchange(&tx, &rx, &size, 1, TBTRUNK_OP_EXACT);
}

/* One message is gathered from four backings, and spread over them in another order */
TEST(mixed_backings)
{
	const size_t part = 9 * SLOT;
	struct dmabuf udmabuf = dmabuf_create(UDMABUF, 2 * part, O_RDWR);
	struct dmabuf heap = dmabuf_create(HEAP, 2 * part, O_RDWR);
	struct tbtrunk_op ops[8];
	struct pool pools[4];

	connect_trunk();
	pools[0] = pool_create(fd, TBTRUNK_POOL_KERNEL, 2 * part, POOL_BOTH);
	pools[1] = dmabuf_pool(fd, &udmabuf, 0, 2 * part, POOL_BOTH);
	pools[2] = pool_create(fd, TBTRUNK_POOL_USER, 2 * part, POOL_BOTH);
	pools[3] = dmabuf_pool(fd, &heap, 0, 2 * part, POOL_BOTH);

	for (unsigned int i = 0; i < 4; i++) {
		data_fill(pools[i].mem, part, my_seed(1), i * part);
		ops[i] = op_recv(&pools[3 - i], part, part, 0);
		ops[4 + i] = op_send(&pools[i], 0, part, i < 3 ? TBTRUNK_OP_MORE : 0);
	}
	submit(fd, ops, 8);
	for (unsigned int i = 0; i < 4; i++) {
		struct tbtrunk_completion done = reap_recv(fd);

		CHECK_EQ(done.status, 0);
		CHECK_EQ(done.length, part);
		CHECK_EQ(!!(done.flags & TBTRUNK_COMPLETION_MORE), i < 3);
		data_check(pools[3 - i].mem + part, part, peer_seed(1), i * part);
		CHECK_EQ(reap_send(fd).status, 0);
	}
}

/* Each round replaces one pool while the other has a transfer outstanding */
TEST(come_and_go, .seconds = 120)
{
	const size_t len = 32 * SLOT;
	uint64_t state = my_seed(7);
	struct dmabuf bufs[2];
	struct pool pools[2];

	connect_trunk();
	bufs[0] = dmabuf_create(HEAP, 2 * len, O_RDWR);
	pools[0] = dmabuf_pool(fd, &bufs[0], 0, 2 * len, POOL_BOTH);

	for (unsigned int round = 0; round < 8; round++) {
		size_t skip = random_range(&state, 0, 20) * SLOT;
		unsigned int old = round % 2, next = !old;
		ino_t inode = dmabuf_inode(bufs[old].fd);

		data_fill(pools[old].mem, len, my_seed(round), 0);
		submit_one(fd, op_recv(&pools[old], len, len, TBTRUNK_OP_EXACT));
		submit_one(fd, op_send(&pools[old], 0, len, 0));

		if (round) {
			SYS(pool_unregister(fd, pools[next].handle));
			dmabuf_destroy(&bufs[next]);
		}
		bufs[next] = dmabuf_create(random_range(&state, UDMABUF, HEAP), skip + 2 * len,
					   O_RDWR);
		pools[next] = dmabuf_pool(fd, &bufs[next], skip, 2 * len, POOL_BOTH);

		CHECK_EQ(reap_recv(fd).status, 0);
		CHECK_EQ(reap_send(fd).status, 0);
		data_check(pools[old].mem + len, len, peer_seed(round), 0);
		CHECK_EQ(dmabuf_attachments(inode), trunk_controllers());
	}
	CHECK_EQ(trunk_info(fd).received, 8);
}

/* With no capability left, and a limit that is just enough */
TEST(unprivileged)
{
	const struct rlimit limit = { 2 * SPACE, 2 * SPACE };
	struct dmabuf from = dmabuf_create(UDMABUF, SPACE, O_RDWR);
	struct dmabuf to = dmabuf_create(HEAP, SPACE, O_RDWR);
	struct pool tx, rx;

	connect_trunk();
	SYS(setrlimit(RLIMIT_MEMLOCK, &limit));
	SYS(setresuid(NOBODY, NOBODY, NOBODY));
	CHECK(strstr(file_read("/proc/self/status"), "CapEff:\t0000000000000000"));

	tx = dmabuf_pool(fd, &from, 0, SPACE, TBTRUNK_POOL_SEND);
	rx = dmabuf_pool(fd, &to, 0, SPACE, TBTRUNK_POOL_RECV);
	exchange(&tx, &rx);
}
