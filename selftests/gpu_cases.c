// SPDX-License-Identifier: GPL-2.0-only
/*
 * From one GPU to another. The CPU submits operations and never touches their
 * data. These cases are linked into gpu_hip and gpu_udmabuf; see gpu.h.
 */

#include <dlfcn.h>
#include <sched.h>

#include "gpu.h"
#include "lib/dmabuf.h"

#define HSA_LIBRARY	"libhsa-runtime64.so.1"
#define HSA_EXPORT	"hsa_amd_portable_export_dmabuf"
#define HIP_EXPORT	"hipMemGetHandleForAddressRange"
/* hipMemRangeHandleTypeDmaBufFd */
#define HIP_DMABUF_FD	1

/* An allocation of this size gets a buffer to itself */
#define BLOCK		(2 * MiB)

/* ds4's tensor-parallel traffic: per token in decode, and per exchange in prefill */
#define DECODE_STEPS	80
#define DECODE_BYTES	20480
#define PREFILL_BYTES	(36 * MiB)

#define GPU(call)							\
	({								\
		__auto_type result_ = (HERE(), (call));			\
									\
		if (!result_)						\
			test_fail("%s: %s", #call, gpu_error());	\
		result_;						\
	})

enum route {
	/* hipMalloc(), exported as a DMA-BUF */
	DEVICE,
	/* The same, but a running kernel sees what the controller writes */
	DEVICE_UNCACHED,
	/* A kernel pool, given to hipHostRegister() */
	HOST,
};

/* A pool, and the GPU's address for it */
struct memory {
	struct pool pool;
	uint64_t *words;
};

static int (*hsa_export)(const void *ptr, size_t size, int *fd, uint64_t *offset);
static int (*hip_export)(void *fd, void *ptr, size_t size, int type, unsigned long long flags);

static struct gpu_mailbox *mailbox, *gpu_mailbox;
static struct tbtrunk_status *status, *gpu_status;
static const char *gpu_name;
static int fd;

static void open_gpu(void)
{
	void *hsa;

	gpu_name = gpu_open();
	if (!gpu_name)
		test_skip("no GPU: %s", gpu_error());

	/* HIP may have loaded it privately */
	hsa = dlopen(HSA_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
	hsa_export = dlsym(hsa ?: RTLD_DEFAULT, HSA_EXPORT);
	hip_export = dlsym(RTLD_DEFAULT, HIP_EXPORT);

	mailbox = alloc_pages(getpagesize());
	gpu_mailbox = GPU(gpu_register(mailbox, getpagesize()));
}

static void begin(void)
{
	open_gpu();
	trunk_setup();
	fd = trunk_open(TRUNK, O_RDWR);
	trunk_wait_connected(fd);
}

/* KFD takes host memory only if it can write to it */
static void share_status(void)
{
	status = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, fd,
		      TBTRUNK_STATUS_OFFSET);
	CHECK(status != MAP_FAILED);
	gpu_status = GPU(gpu_register(status, getpagesize()));
}

/* The DMA-BUF is the whole buffer, which may hold other allocations too */
static int export_memory(void *ptr, size_t size, uint64_t *offset)
{
	size_t allocated;
	void *base;
	int dmabuf;

	if (hsa_export) {
		CHECK_EQ(hsa_export(ptr, size, &dmabuf, offset), 0);
		return dmabuf;
	}
	if (!hip_export)
		test_skip("no export call: the runtime lacks " HSA_EXPORT " and " HIP_EXPORT);

	/* This call gives no offset, so the allocation must be the whole buffer */
	GPU(gpu_range(ptr, &base, &allocated));
	CHECK_EQ(hip_export(&dmabuf, base, allocated, HIP_DMABUF_FD, 0), 0);
	if ((size_t)SYS(lseek(dmabuf, 0, SEEK_END)) != allocated)
		test_skip("the allocation shares its buffer, and " HIP_EXPORT " gives no offset");
	*offset = (uint8_t *)ptr - (uint8_t *)base;
	return dmabuf;
}

static struct memory import_memory(void *ptr, size_t size, unsigned int flags)
{
	struct dmabuf buf = {};
	struct memory memory;
	uint64_t offset;

	buf.fd = export_memory(ptr, size, &offset);
	memory = (struct memory){ dmabuf_pool(fd, &buf, offset, size, flags), ptr };
	SYS(close(buf.fd));
	return memory;
}

static struct memory memory_create(enum route route, size_t size, unsigned int flags)
{
	struct memory memory;
	void *ptr;

	if (route == HOST) {
		memory.pool = pool_create(fd, TBTRUNK_POOL_KERNEL, size, flags);
		memory.words = GPU(gpu_register(memory.pool.mem, size));
		return memory;
	}

	ptr = gpu_alloc((size + BLOCK - 1) / BLOCK * BLOCK, route == DEVICE_UNCACHED);
	if (!ptr && route == DEVICE_UNCACHED)
		test_skip("no uncached device memory: %s", gpu_error());
	return import_memory(GPU(ptr), size, flags);
}

static void launch(struct gpu_job job)
{
	*mailbox = (struct gpu_mailbox){};
	job.mailbox = gpu_mailbox;
	if (status) {
		job.recvs = (const uint64_t *)&gpu_status->recvs;
		job.recvs_before = status_load(&status->recvs);
	}
	GPU(gpu_launch(&job));
}

/* Never call this for a job that still waits for the peer, which may wait for us */
static void finish(void)
{
	GPU(gpu_wait());
	if (mailbox->wrong)
		test_fail("the GPU read wrong or stale data at byte %llu",
			  (unsigned long long)(mailbox->wrong - 1) * 8);
}

static void wait_ready(uint64_t count)
{
	HERE();
	while (__atomic_load_n(&mailbox->ready, __ATOMIC_ACQUIRE) < count)
		sched_yield();
}

static void fill(uint64_t *out, size_t size, uint64_t seed)
{
	launch((struct gpu_job){ GPU_FILL, .words = size / 8, .out = out, .out_seed = seed });
	finish();
}

static void start_verify(const uint64_t *in, size_t size, uint64_t seed)
{
	launch((struct gpu_job){ GPU_VERIFY, .words = size / 8, .in = in, .in_seed = seed });
}

static void verify(const uint64_t *in, size_t size, uint64_t seed)
{
	start_verify(in, size, seed);
	finish();
}

static void post(const struct memory *rx, size_t size)
{
	submit_one(fd, op_recv(&rx->pool, 0, size, TBTRUNK_OP_EXACT));
}

/* Sends, and waits for that and for the receive that was posted */
static void transfer(const struct memory *tx, size_t size)
{
	struct tbtrunk_op op = op_send(&tx->pool, 0, size, 0);
	struct tbtrunk_completion done[2];
	struct tbtrunk_enter enter = enter_args(&op, 1, done, 2);

	SYS(ioctl(fd, TBTRUNK_IOC_ENTER, &enter));
	CHECK_EQ(done[0].length, size);
	CHECK_EQ(done[1].length, size);
}

static void exchange(const struct memory *tx, const struct memory *rx, size_t size, uint64_t n)
{
	fill(tx->words, size, my_seed(n));
	post(rx, size);
	transfer(tx, size);
	verify(rx->words, size, peer_seed(n));
}

static const char *conditions(void)
{
	return format("%s, %u rails%s", gpu_name, trunk_info(fd).rails,
		      on_model() ? ", emulated: not a hardware result" : "");
}

/* The other cases mean nothing unless a wrong word is noticed. Needs no peer. */
TEST(verify_notices, .hosts = 1)
{
	const size_t words = MiB / 8;
	uint64_t *mem;

	open_gpu();
	mem = GPU(gpu_alloc(MiB, false));
	fill(mem, MiB, 1);
	verify(mem, MiB, 1);

	fill(mem + words - 1, 8, 2);
	start_verify(mem, MiB, 1);
	GPU(gpu_wait());
	CHECK_EQ(mailbox->wrong, words);
}

/* The arguments are the routes of hosts A and B */
static void fill_and_verify(void)
{
	static const size_t sizes[] = { SLOT, DECODE_BYTES, MiB };
	struct memory tx, rx;

	begin();
	tx = memory_create(test->arg[host], MiB, TBTRUNK_POOL_SEND);
	rx = memory_create(test->arg[host], MiB, TBTRUNK_POOL_RECV);
	for (unsigned int i = 0; i < ARRAY_SIZE(sizes); i++)
		exchange(&tx, &rx, sizes[i], i);
}

VARIANT(device_to_device, fill_and_verify, .arg = { DEVICE, DEVICE })
VARIANT(host_to_host, fill_and_verify, .arg = { HOST, HOST })
VARIANT(device_to_host, fill_and_verify, .arg = { DEVICE, HOST })

/* Small allocations share a buffer. Their neighbours must stay as they are. */
TEST(small_allocations)
{
	const size_t size = 16 * SLOT;
	struct memory tx, rx;
	uint64_t *parts[5];

	begin();
	for (unsigned int i = 0; i < ARRAY_SIZE(parts); i++) {
		parts[i] = GPU(gpu_alloc(size, false));
		fill(parts[i], size, 100 + i);
	}
	tx = import_memory(parts[1], size, TBTRUNK_POOL_SEND);
	rx = import_memory(parts[3], size, TBTRUNK_POOL_RECV);
	exchange(&tx, &rx, size, 1);
	for (unsigned int i = 0; i < ARRAY_SIZE(parts); i += 2)
		verify(parts[i], size, 100 + i);
}

/* Ranges inside one allocation, through HIP's own call */
TEST(hip_export_call)
{
	const size_t size = 16 * SLOT;
	struct memory tx, rx;
	uint8_t *mem;

	begin();
	if (!hip_export)
		test_skip("the runtime lacks " HIP_EXPORT);
	hsa_export = NULL;
	mem = GPU(gpu_alloc(2 * BLOCK, false));
	tx = import_memory(mem + 3 * SLOT, size, TBTRUNK_POOL_SEND);
	rx = import_memory(mem + BLOCK + SLOT, size, TBTRUNK_POOL_RECV);
	exchange(&tx, &rx, size, 1);
}

/* One launch per token. The GPU waits on the status page, and the CPU on the GPU. */
static uint64_t decode_token(const struct memory *tx, const struct memory *rx, unsigned int token)
{
	struct tbtrunk_completion done[2 * DECODE_STEPS];
	struct tbtrunk_op recvs[DECODE_STEPS];
	uint64_t start;

	launch((struct gpu_job){
		.task = GPU_LOCKSTEP, .steps = DECODE_STEPS, .words = DECODE_BYTES / 8,
		.out = tx->words, .out_seed = my_seed(token),
		.in = rx->words, .in_seed = peer_seed(token),
	});
	for (unsigned int i = 0; i < DECODE_STEPS; i++)
		recvs[i] = op_recv(&rx->pool, i * DECODE_BYTES, DECODE_BYTES, TBTRUNK_OP_EXACT);
	submit(fd, recvs, DECODE_STEPS);
	wait_ready(1);
	host_barrier();

	start = now_ns();
	for (unsigned int i = 0; i < DECODE_STEPS; i++) {
		wait_ready(i + 1);
		submit_one(fd, op_send(&tx->pool, i * DECODE_BYTES, DECODE_BYTES, 0));
	}
	reap(fd, done, ARRAY_SIZE(done), 0);
	start = now_ns() - start;

	for (unsigned int i = 0; i < ARRAY_SIZE(done); i++)
		CHECK_EQ(done[i].length, DECODE_BYTES);
	finish();
	return start;
}

static void lockstep(void)
{
	const size_t size = DECODE_STEPS * DECODE_BYTES;
	unsigned int tokens = on_model() ? 2 : 200;
	uint64_t total = 0, worst = 0;
	struct memory tx, rx;

	begin();
	share_status();
	tx = memory_create(test->arg[0], size, TBTRUNK_POOL_SEND);
	rx = memory_create(test->arg[0], size, TBTRUNK_POOL_RECV);
	for (unsigned int token = 0; token < tokens; token++) {
		uint64_t ns = decode_token(&tx, &rx, token);

		total += ns;
		worst = ns > worst ? ns : worst;
	}
	test_note("latency: %.1f us per exchange of %u bytes, slowest token %.2f ms (%s)",
		  total / 1e3 / tokens / DECODE_STEPS, DECODE_BYTES, worst / 1e6, conditions());
}

VARIANT(lockstep_device, lockstep, .arg = { DEVICE_UNCACHED }, .seconds = 180)
VARIANT(lockstep_host, lockstep, .arg = { HOST }, .seconds = 180)

/*
 * A kernel reads the old contents until the moment when the new ones are there.
 * Ordinary device memory is then checked by a new launch, and the rest by the
 * same one.
 */
static void stale_cache(void)
{
	unsigned int rounds = on_model() ? 8 : 2000;
	bool relaunch = test->arg[0] == DEVICE;
	const size_t size = DECODE_BYTES;
	struct memory tx, rx;

	begin();
	share_status();
	tx = memory_create(test->arg[0], size, TBTRUNK_POOL_SEND);
	rx = memory_create(test->arg[0], size, TBTRUNK_POOL_RECV);
	for (unsigned int round = 0; round < rounds; round++) {
		fill(tx.words, size, my_seed(round));
		launch((struct gpu_job){
			.task = relaunch ? GPU_WATCH : GPU_WATCH_AND_VERIFY,
			.words = size / 8, .in = rx.words, .in_seed = peer_seed(round),
		});
		/* Nothing can arrive before the lines are in the cache */
		wait_ready(1);
		post(&rx, size);
		transfer(&tx, size);
		finish();
		if (relaunch)
			verify(rx.words, size, peer_seed(round));
	}
}

VARIANT(stale_cache_device, stale_cache, .arg = { DEVICE }, .seconds = 180)
VARIANT(stale_cache_uncached, stale_cache, .arg = { DEVICE_UNCACHED }, .seconds = 180)
VARIANT(stale_cache_host, stale_cache, .arg = { HOST }, .seconds = 180)

/* A spinning GPU must not be left behind by a peer that goes away */
TEST(spinner_sees_the_end)
{
	struct memory rx;

	begin();
	if (host == HOST_B) {
		host_recv();
		SYS(close(fd));
		return;
	}

	share_status();
	rx = memory_create(HOST, SLOT, TBTRUNK_POOL_RECV);
	launch((struct gpu_job){ GPU_WATCH, .words = SLOT / 8, .in = rx.words });
	post(&rx, SLOT);
	wait_ready(1);
	tell_peer();
	finish();
	CHECK_EQ(status_load(&status->recvs), TBTRUNK_STATUS_ENDED);
}

static void prefill(void)
{
	unsigned int rounds = on_model() ? 1 : 50;
	struct memory tx, rx;
	uint64_t total = 0;

	begin();
	tx = memory_create(test->arg[0], PREFILL_BYTES, TBTRUNK_POOL_SEND);
	rx = memory_create(test->arg[0], PREFILL_BYTES, TBTRUNK_POOL_RECV);
	for (unsigned int round = 0; round < rounds; round++) {
		uint64_t start;

		fill(tx.words, PREFILL_BYTES, my_seed(round));
		post(&rx, PREFILL_BYTES);
		host_barrier();
		start = now_ns();
		transfer(&tx, PREFILL_BYTES);
		total += now_ns() - start;
		verify(rx.words, PREFILL_BYTES, peer_seed(round));
	}
	test_note("bandwidth: %.2f Gb/s each way at once, in messages of %lu MiB (%s)",
		  8.0 * PREFILL_BYTES * rounds / total, PREFILL_BYTES / MiB, conditions());
}

VARIANT(bandwidth_device, prefill, .arg = { DEVICE }, .seconds = 180)
VARIANT(bandwidth_host, prefill, .arg = { HOST }, .seconds = 180)
