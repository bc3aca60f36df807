// SPDX-License-Identifier: GPL-2.0-only
/*
 * gpu.h without a GPU: a thread runs the jobs, and device memory is udmabuf.
 * This tests gpu_cases.c and the driver. It says nothing of a GPU's caches.
 */

#include <sched.h>

#include "lib/dmabuf.h"

#define GPU_CODE	static
#define gpu_barrier()	do { } while (0)
#define gpu_relax()	sched_yield()

#include "gpu_kernel.h"

/* As in ROCm, smaller allocations share a buffer of this size */
#define BLOCK		(2 * MiB)

struct allocation {
	struct dmabuf buf;
	uint8_t *start;
	size_t size;
};

static struct allocation allocations[16];
static unsigned int nr_allocations;
static const char *message;
static struct gpu_job running;
static pthread_t thread;

const char *gpu_open(void)
{
	return "a CPU thread on udmabuf";
}

const char *gpu_error(void)
{
	return message;
}

void *gpu_alloc(size_t size, bool uncached __always_unused)
{
	struct allocation *new = &allocations[nr_allocations];
	static struct dmabuf block;
	static size_t used;

	CHECK_LE(++nr_allocations, ARRAY_SIZE(allocations));
	new->size = whole_slots(size);
	if (used + new->size > block.size) {
		block = dmabuf_create(UDMABUF, new->size < BLOCK ? BLOCK : new->size, O_RDWR);
		used = 0;
	}
	new->buf = block;
	new->start = block.mem + used;
	used += new->size;
	return new->start;
}

static const struct allocation *find(const void *ptr)
{
	const struct allocation *found = allocations;

	while ((uintptr_t)ptr - (uintptr_t)found->start >= found->size)
		CHECK(++found < allocations + nr_allocations);
	return found;
}

bool gpu_range(void *ptr, void **base, size_t *size)
{
	*base = find(ptr)->start;
	*size = find(ptr)->size;
	return true;
}

/* KFD faults the range in for writing, and refuses the same mappings as this call */
void *gpu_register(void *host, size_t size)
{
	if (!madvise(host, size, MADV_POPULATE_WRITE))
		return host;
	message = format("MADV_POPULATE_WRITE gave %s", strerrorname_np(errno));
	return NULL;
}

static void run_job(void)
{
	gpu_run(&running, (struct gpu_lane){ 0, 1 });
}

bool gpu_launch(const struct gpu_job *job)
{
	running = *job;
	thread = thread_start(run_job);
	return true;
}

bool gpu_wait(void)
{
	thread_join(thread);
	return true;
}

/* gpu_cases.c finds these two by name, as it does ROCm's */
int hsa_amd_portable_export_dmabuf(const void *ptr, size_t size __always_unused, int *fd,
				   uint64_t *offset)
{
	*fd = SYS(dup(find(ptr)->buf.fd));
	*offset = (const uint8_t *)ptr - find(ptr)->buf.mem;
	return 0;
}

int hip_export(void *fd, void *ptr, size_t size, int type, unsigned long long flags)
	__asm__("hipMemGetHandleForAddressRange");

int hip_export(void *fd, void *ptr, size_t size, int type __always_unused,
	       unsigned long long flags __always_unused)
{
	uint64_t offset;

	return hsa_amd_portable_export_dmabuf(ptr, size, fd, &offset);
}
