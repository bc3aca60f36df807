// SPDX-License-Identifier: MIT
/* Registering memory */

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "private.h"

static int register_failed(const struct tbtrunk_register *reg, int error)
{
	const char *why = strerror(error);
	struct rlimit limit;

	switch (error) {
	case ENOMEM:
		if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY)
			break;
		return tbs_fail(-error,
				"cannot lock a pool of %llu KiB; the memlock limit (ulimit -l) is %llu KiB for all pools",
				reg->length >> 10, (unsigned long long)limit.rlim_cur >> 10);
	case EINVAL:
		why = reg->type == TBTRUNK_POOL_DMABUF ?
		      "it needs a direction and whole 4096-byte slots of a DMA-BUF" :
		      "it needs a direction and whole, aligned 4096-byte slots";
		break;
	case EFAULT:
		why = "the memory is not mapped, cannot be pinned, or is read-only";
		break;
	case EACCES:
		why = "the DMA-BUF is read-only";
		break;
	case ERANGE:
		why = "the range runs past the end of the DMA-BUF";
		break;
	case EFBIG:
		why = "it is larger than the driver allows";
		break;
	case ENOSPC:
		why = "there are too many pools";
		break;
	case EMEDIUMTYPE:
		why = "a controller cannot use this memory in place";
		break;
	}
	return tbs_fail(-error, "cannot register a pool of %llu bytes: %s", reg->length, why);
}

static int pool_register(struct tbstream *tb, struct tbtrunk_register *reg, void *data,
			 struct tbstream_pool **result)
{
	struct pool *pool = calloc(1, sizeof(*pool));

	*result = NULL;
	if (!pool)
		return tbs_fail_plain(-ENOMEM);

	reg->size = sizeof(*reg);
	if (ioctl(tb->fd, TBTRUNK_IOC_REGISTER, reg)) {
		int ret = register_failed(reg, errno);

		free(pool);
		return ret;
	}

	pool->public.data = data;
	pool->public.size = reg->length;
	pool->owner = tb;
	pool->handle = reg->pool;
	pool->access = reg->flags;
	pool->next = tb->pools;
	tb->pools = pool;
	*result = &pool->public;
	return 0;
}

/* Maps the pages @copies times in a row, so that data can run over their end */
static int pool_map(struct pool *pool, off_t offset, unsigned int copies)
{
	size_t size = pool->public.size;
	char *base;

	base = mmap(NULL, size * copies, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (base == MAP_FAILED)
		return -errno;
	pool->public.data = base;
	pool->mapped = size * copies;

	for (unsigned int i = 0; i < copies; i++) {
		if (tbs_map(pool->owner, base + i * size, size, offset) == MAP_FAILED)
			return -errno;
	}
	return 0;
}

int tbs_pool_alloc(struct tbstream *tb, size_t size, unsigned int access,
		   unsigned int copies, struct tbstream_pool **result)
{
	struct tbtrunk_register reg = {
		.type = TBTRUNK_POOL_KERNEL,
		.flags = access,
		.length = TBSTREAM_ALIGN((uint64_t)size),
	};
	int ret;

	ret = pool_register(tb, &reg, NULL, result);
	if (ret)
		return ret;

	ret = pool_map((struct pool *)*result, reg.mmap_offset, copies);
	if (!ret)
		return 0;

	tbstream_pool_free(tb, *result);
	*result = NULL;
	return tbs_fail(ret, "cannot map a pool: %s", strerror(-ret));
}

int tbstream_pool_alloc(struct tbstream *tb, size_t size, unsigned int access,
			struct tbstream_pool **pool)
{
	return tbs_pool_alloc(tb, size, access, 1, pool);
}

int tbstream_pool_pin(struct tbstream *tb, void *data, size_t size, unsigned int access,
		      struct tbstream_pool **pool)
{
	struct tbtrunk_register reg = {
		.type = TBTRUNK_POOL_USER,
		.flags = access,
		.start = (uintptr_t)data,
		.length = size,
	};

	return pool_register(tb, &reg, data, pool);
}

int tbstream_pool_import(struct tbstream *tb, int fd, uint64_t offset, uint64_t size,
			 unsigned int access, struct tbstream_pool **pool)
{
	struct tbtrunk_register reg = {
		.type = TBTRUNK_POOL_DMABUF,
		.flags = access,
		.fd = fd,
		.start = offset,
		.length = size,
	};

	return pool_register(tb, &reg, NULL, pool);
}

static void pool_release(struct pool **link)
{
	struct pool *pool = *link;

	*link = pool->next;
	if (pool->mapped)
		munmap(pool->public.data, pool->mapped);
	free(pool);
}

static bool side_uses(const struct side *side, const struct pool *pool)
{
	for (unsigned int i = 0; i < side->count; i++) {
		if (side->ops[i].pool == pool->handle)
			return true;
	}
	return false;
}

int tbstream_pool_free(struct tbstream *tb, struct tbstream_pool *pool)
{
	struct tbtrunk_unregister unreg = { .size = sizeof(unreg) };
	struct pool **link = &tb->pools;

	while (*link && &(*link)->public != pool)
		link = &(*link)->next;
	if (!*link)
		return tbs_fail(-EINVAL, "the pool does not belong to this handle");

	unreg.pool = (*link)->handle;
	if (pool == tb->inbox.pool || side_uses(&tb->tx, *link) || side_uses(&tb->rx, *link) ||
	    ioctl(tb->fd, TBTRUNK_IOC_UNREGISTER, &unreg))
		return tbs_fail(-EBUSY, "the pool is in use");

	pool_release(link);
	return 0;
}

/* Closing the file unregisters them */
void tbs_pools_release(struct tbstream *tb)
{
	while (tb->pools)
		pool_release(&tb->pools);
}
