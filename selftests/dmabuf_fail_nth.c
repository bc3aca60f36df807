// SPDX-License-Identifier: GPL-2.0-only
/*
 * Each allocation and each copy of a call fails in turn. That includes those of
 * the exporter and of the IOMMU, and so every way in which a mapping can fail.
 */

#include "lib/dmabuf.h"

#define SIZE		(20 * SLOT)
#define MAX_FAULTS	2000

static struct dmabuf buffer, *buf;
static struct tbtrunk_register reg;
static const char *device;
static int fd, fail_nth;

static void set_for_case(const char *value, const char *name)
{
	const char *old = file_try_read(DEBUGFS "/%s", name);

	if (!old)
		test_skip("needs " DEBUGFS "/%s", name);
	defer_write(old, DEBUGFS "/%s", name);
	SYS(file_write(value, DEBUGFS "/%s", name));
}

static void faults_enable(void)
{
	set_for_case("N", "failslab/ignore-gfp-wait");
	set_for_case("0", "failslab/verbose");
	set_for_case("N", "fail_page_alloc/ignore-gfp-wait");
	set_for_case("N", "fail_page_alloc/ignore-gfp-highmem");
	set_for_case("0", "fail_page_alloc/min-order");
	set_for_case("0", "fail_page_alloc/verbose");
	set_for_case("0", "fail_usercopy/verbose");
	fail_nth = SYS(open("/proc/thread-self/fail-nth", O_RDWR | O_CLOEXEC));
}

/* Runs @call with fault number @nth. Gives its errno, and whether it got that far. */
static int inject(int (*call)(void), unsigned int nth, bool *reached)
{
	char text[16];
	int len = sprintf(text, "%u", nth), error;

	SYS(pwrite(fail_nth, text, len, 0));
	error = call() < 0 ? errno : 0;

	/* A fault that is still to come can hit these two calls */
	*reached = pread(fail_nth, text, sizeof(text), 0) > 0 && text[0] == '0';
	if (pwrite(fail_nth, "0", 1, 0) < 0)
		SYS(pwrite(fail_nth, "0", 1, 0));
	return error;
}

/* Mappings of all Thunderbolt controllers, or 0 without DMA API debugging */
static unsigned int dma_mappings(void)
{
	FILE *file = fopen(DEBUGFS "/dma-api/dump", "re");
	unsigned int count = 0;
	char line[256];

	if (!file)
		return 0;
	while (fgets(line, sizeof(line), file))
		count += !strncmp(line, "thunderbolt ", strlen("thunderbolt "));
	fclose(file);
	return count;
}

/* @undo follows each @call that succeeds */
static void sweep(int (*call)(void), void (*undo)(void))
{
	unsigned int nth = 0, failures = 0;
	struct holdings before;
	bool reached = true;

	/* Take the page faults of the code now */
	SYS(call());
	undo();
	before = holdings_of(buf);

	while (reached) {
		int error = inject(call, ++nth, &reached);

		if (!error)
			undo();
		else if (!reached || (error != ENOMEM && error != EFAULT))
			test_fail("fault %u gave %s", nth, strerrorname_np(error));
		CHECK_LE(nth, MAX_FAULTS);
		failures += error == ENOMEM;
		holdings_check(buf, before);
	}
	CHECK_GE(failures, 2);
	test_note("%u faults, of which %u gave ENOMEM", nth - 1, failures);
}

static int do_register(void)
{
	return ioctl(fd, TBTRUNK_IOC_REGISTER, &reg);
}

static void undo_register(void)
{
	SYS(pool_unregister(fd, reg.pool));
}

/*
 * The pool is for sending. For the other direction DMA API debugging allocates,
 * and it turns itself off for good if that fails.
 */
static void registering(void)
{
	const size_t size = SIZE - 3 * SLOT;
	struct pool pool, other;
	unsigned int mappings;

	faults_enable();
	reg = (struct tbtrunk_register){
		.size = sizeof(reg), .flags = TBTRUNK_POOL_SEND, .type = test->arg[0],
		.length = SIZE,
	};
	if (reg.type == TBTRUNK_POOL_USER)
		reg.start = (uintptr_t)alloc_pages(SIZE);
	if (reg.type == TBTRUNK_POOL_DMABUF) {
		buffer = dmabuf_create(test->arg[1], SIZE, O_RDWR);
		buf = &buffer;
		reg.fd = buf->fd;
	}

	trunk_setup();
	fd = trunk_open(TRUNK, O_RDWR);
	other = pool_create(fd, TBTRUNK_POOL_USER, SIZE, POOL_BOTH);
	trunk_wait_connected(fd);
	mappings = dma_mappings();
	sweep(do_register, undo_register);
	CHECK_EQ(dma_mappings(), mappings);
	if (buf && test->arg[1] == TEST_EXPORTER)
		exporter_check(buf, 0);

	/* No handle was lost, and the connection never noticed */
	SYS(do_register());
	CHECK_EQ(reg.pool, other.handle + 1);
	pool = (struct pool){ fd, reg.pool, buf ? buf->mem : (void *)(uintptr_t)reg.start, SIZE };
	if (reg.type == TBTRUNK_POOL_KERNEL)
		pool.mem = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
				reg.mmap_offset);
	CHECK(pool.mem != MAP_FAILED);
	pool_exchange(&pool, &other, &size, 1, TBTRUNK_OP_EXACT);
}

VARIANT(kernel_pool, registering, .arg = { TBTRUNK_POOL_KERNEL }, .seconds = 180)
VARIANT(user_pool, registering, .arg = { TBTRUNK_POOL_USER }, .seconds = 180)
VARIANT(udmabuf, registering, .arg = { TBTRUNK_POOL_DMABUF, UDMABUF }, .seconds = 180)
VARIANT(heap, registering, .arg = { TBTRUNK_POOL_DMABUF, HEAP }, .seconds = 180)
VARIANT(vgem, registering, .arg = { TBTRUNK_POOL_DMABUF, VGEM }, .seconds = 180)
VARIANT(test_exporter, registering, .arg = { TBTRUNK_POOL_DMABUF, TEST_EXPORTER }, .seconds = 180)

static int do_open(void)
{
	fd = open(device, O_RDWR | O_CLOEXEC);
	return fd;
}

static void undo_open(void)
{
	SYS(close(fd));
}

/* An open that failed must not leave the trunk busy */
TEST(open, .seconds = 180)
{
	faults_enable();
	trunk_setup();
	device = trunk_device(TRUNK);

	/* One host at a time, so that the files never pair up */
	for (enum host turn = HOST_A; turn <= HOST_B; turn++) {
		if (host == turn)
			sweep(do_open, undo_open);
		host_barrier();
	}
	check_trunk_works(TRUNK, 0);
}
