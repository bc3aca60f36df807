// SPDX-License-Identifier: MIT
/* Finding, opening and closing a trunk */

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "private.h"

#define MISC_CLASS	"/sys/class/misc"
/* How long closing waits for the next send to complete, and how often it looks */
#define CLOSE_IDLE_MS	1000
#define CLOSE_POLL_MS	100

/* All open handles */
static struct tbstream *handles;
static pthread_mutex_t handles_lock = PTHREAD_MUTEX_INITIALIZER;

/* Whether @attribute of the misc device @device is the line @wanted */
static bool attribute_is(const char *device, const char *attribute, const char *wanted)
{
	char path[PATH_MAX], text[64];
	ssize_t length;
	int fd;

	snprintf(path, sizeof(path), MISC_CLASS "/%s/%s", device, attribute);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;

	length = read(fd, text, sizeof(text));
	close(fd);
	return length == (ssize_t)strlen(wanted) + 1 && !memcmp(text, wanted, length - 1);
}

/* Stores the kernel's name for the device. Returns 1 if there is one, and -1 without sysfs. */
static int find_device(const char *name, char device[NAME_MAX + 1])
{
	DIR *dir = opendir(MISC_CLASS);
	struct dirent *entry;

	if (!dir)
		return -1;

	while ((entry = readdir(dir)) && !attribute_is(entry->d_name, "trunk", name))
		;
	if (entry)
		strcpy(device, entry->d_name);
	closedir(dir);
	return !!entry;
}

/* A node can be left from an earlier trunk. Without sysfs, @device is empty and any will do. */
static bool is_node_of(const char *path, const char *device)
{
	char number[32];
	struct stat st;

	if (stat(path, &st) || !S_ISCHR(st.st_mode))
		return false;
	snprintf(number, sizeof(number), "%u:%u", major(st.st_rdev), minor(st.st_rdev));
	return !*device || attribute_is(device, "dev", number);
}

int tbstream_device(const char *name, char *path, size_t size)
{
	char device[NAME_MAX + 1] = "", usual[NAME_MAX + 8], link[NAME_MAX + 16];
	int found = find_device(name, device);
	const char *node = NULL;

	/* A container may have been given either */
	snprintf(usual, sizeof(usual), "/dev/%s", device);
	snprintf(link, sizeof(link), "/dev/tbstream/%s", name);
	if (found)
		node = is_node_of(usual, device) ? usual : is_node_of(link, device) ? link : NULL;

	if (!node && found <= 0)
		return tbs_fail(-ENOENT, "there is no trunk \"%s\"; run \"tbstream up\" first",
				name);
	if (!node && access(usual, F_OK))
		return tbs_fail(-ENODEV, "trunk \"%s\" has no device here: %s is missing", name,
				usual);
	if (!node)
		return tbs_fail(-ENODEV,
				"%s is a stray file, and not the device of trunk \"%s\"; remove it, and take the trunk down and up",
				usual, name);
	if ((size_t)snprintf(path, size, "%s", node) >= size)
		return tbs_fail(-ERANGE, "the path of the device does not fit");
	return 0;
}

static int open_failed(const char *name, const char *path, int error)
{
	switch (error) {
	case EBUSY:
		return tbs_fail(-error, "trunk \"%s\" is open in another program", name);
	case ENETDOWN:
		return tbs_fail(-error, "trunk \"%s\" is disabled; run \"tbstream up\"", name);
	case ENOSPC:
		return tbs_fail(-error, "trunk \"%s\" has one rail, which its interface keeps",
				name);
	case EACCES:
		return tbs_fail(-error, "no permission to open %s; join the group \"tbstream\"",
				path);
	default:
		return tbs_fail(-error, "cannot open %s: %s", path, strerror(error));
	}
}

static int open_device(const char *name)
{
	struct tbtrunk_info info = { .size = sizeof(info) };
	const char *path = name;
	char found[64];
	int ret, fd;

	if (!strchr(name, '/')) {
		ret = tbstream_device(name, found, sizeof(found));
		if (ret)
			return ret;
		path = found;
	}

	/* A trunk ignores O_NONBLOCK, but opening a plain stream could wait */
	fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	if (fd < 0)
		return open_failed(name, path, errno);

	if (ioctl(fd, TBTRUNK_IOC_INFO, &info)) {
		close(fd);
		return tbs_fail(-ENOTTY, "%s is not a trunk", path);
	}
	return fd;
}

static void lock_handles(void)
{
	pthread_mutex_lock(&handles_lock);
}

static void unlock_handles(void)
{
	pthread_mutex_unlock(&handles_lock);
}

/* While a child held the file, receives would go on into memory that its parent has freed */
static void close_in_child(void)
{
	for (struct tbstream *tb = handles; tb; tb = tb->next) {
		close(tb->fd);
		tb->fd = -1;
	}
	unlock_handles();
}

static void __attribute((constructor)) watch_forks(void)
{
	pthread_atfork(lock_handles, unlock_handles, close_in_child);
}

/* Maps the device, at @address unless that is NULL. A child that had it would keep it open. */
void *tbs_map(struct tbstream *tb, void *address, size_t size, off_t offset)
{
	void *mapped;

	lock_handles();
	mapped = mmap(address, size, PROT_READ | PROT_WRITE,
		      MAP_SHARED | (address ? MAP_FIXED : 0), tb->fd, offset);
	if (mapped != MAP_FAILED && madvise(mapped, size, MADV_DONTFORK)) {
		if (!address)
			munmap(mapped, size);
		mapped = MAP_FAILED;
	}
	unlock_handles();
	return mapped;
}

int tbstream_open(const char *name, unsigned int flags, struct tbstream **result)
{
	struct tbstream *tb;
	int ret;

	*result = NULL;
	if (flags & ~(TBSTREAM_NO_INBOX | TBSTREAM_INTERRUPTIBLE))
		return tbs_fail(-EINVAL, "unknown flags %#x", flags);

	tb = aligned_alloc(alignof(struct tbstream), sizeof(*tb));
	if (!tb)
		return tbs_fail_plain(-ENOMEM);
	memset(tb, 0, sizeof(*tb));
	tb->interruptible = flags & TBSTREAM_INTERRUPTIBLE;

	lock_handles();
	ret = open_device(name);
	if (ret >= 0) {
		tb->fd = ret;
		tb->next = handles;
		handles = tb;
	}
	unlock_handles();
	if (ret < 0) {
		free(tb);
		return ret;
	}

	ret = flags & TBSTREAM_NO_INBOX ? 0 : tbs_inbox_default(tb);
	if (ret)
		tbstream_close(tb);
	else
		*result = tb;
	return ret;
}

static bool still_sending(struct tbstream *tb, int timeout)
{
	int ret = tbstream_finish(tb, timeout);

	return ret == -ETIME || (ret == -EINTR && !tb->interruptible);
}

/* The driver gives the rest one second in all, which is too little for a slow peer */
static void finish_while_sends_complete(struct tbstream *tb)
{
	const uint64_t *sends, *recvs;
	uint64_t seen = 0, deadline;

	/* Nobody will collect completions now, so they need not hold up a send */
	tb->sends.wanted = false;
	if (!still_sending(tb, 0) || tbstream_counters(tb, &sends, &recvs))
		return;

	deadline = tbs_deadline(CLOSE_IDLE_MS);
	while (still_sending(tb, CLOSE_POLL_MS)) {
		uint64_t count = __atomic_load_n(sends, __ATOMIC_RELAXED);

		if (count != seen)
			deadline = tbs_deadline(CLOSE_IDLE_MS);
		else if (tbs_deadline(1) > deadline)
			break;
		seen = count;
	}
}

void tbstream_close(struct tbstream *tb)
{
	struct tbstream **link = &handles;
	char reason[REASON_SIZE];

	if (!tb)
		return;

	/* A program may close first, and then say why */
	snprintf(reason, sizeof(reason), "%s", tbstream_reason());
	finish_while_sends_complete(tb);
	/* The peer must not be told that all has arrived while some is still queued here */
	if (tb->tx.count && !tb->sends.refused)
		tbstream_reset(tb);
	tbs_fail(0, "%s", reason);

	/* A mapping would keep the file open */
	tbs_pools_release(tb);
	if (tb->status)
		munmap(tb->status, sizeof(*tb->status));

	lock_handles();
	while (*link != tb)
		link = &(*link)->next;
	*link = tb->next;
	close(tb->fd);
	unlock_handles();

	free(tb->sends.kept);
	free(tb);
}

int tbstream_reset(struct tbstream *tb)
{
	struct tbtrunk_reset reset = { .size = sizeof(reset) };
	struct tbstream_completion stale[INBOX_BATCH];

	if (ioctl(tb->fd, TBTRUNK_IOC_RESET, &reset))
		return tbs_fail_plain(-errno);

	tb->tx.count = 0;
	tb->rx.count = 0;
	tb->posted = false;
	tb->sends.blocking = 0;
	tb->sends.count = 0;
	tb->sends.refused = 0;
	while (tbs_wait(tb, 0, TBSTREAM_BOTH, stale, INBOX_BATCH, 0, 0) == INBOX_BATCH)
		;
	if (tb->inbox.pool)
		tbs_inbox_start(tb);
	return 0;
}

int tbstream_fd(const struct tbstream *tb)
{
	return tb->fd;
}

int tbstream_set_spin(struct tbstream *tb, unsigned int ns)
{
	if (ns > TBTRUNK_MAX_SPIN_NS)
		return tbs_fail(-EINVAL, "the spin time is over %u ns", TBTRUNK_MAX_SPIN_NS);

	tb->spin_ns = ns;
	return 0;
}

int tbstream_info(struct tbstream *tb, struct tbstream_info *result)
{
	struct tbtrunk_info info = { .size = sizeof(info) };

	if (ioctl(tb->fd, TBTRUNK_IOC_INFO, &info))
		return tbs_fail_plain(-errno);

	*result = (struct tbstream_info) {
		.connected = info.state == TBTRUNK_STATE_CONNECTED,
		.error = info.error,
		.rails = info.rails,
		.tags = info.tags,
		.delivered = info.delivered,
		.received = info.received,
		.calls = __atomic_load_n(&tb->tx.calls, __ATOMIC_RELAXED) +
			 __atomic_load_n(&tb->rx.calls, __ATOMIC_RELAXED),
		.max_pool_size = info.max_pool_size,
		.max_pools = info.max_pools,
		.max_ops = info.max_ops,
		.final = !!(info.flags & TBTRUNK_INFO_FINAL),
	};
	return 0;
}

int tbstream_counters(struct tbstream *tb, const uint64_t **sends, const uint64_t **recvs)
{
	if (!tb->status) {
		/* amdgpu registers only memory that can be written */
		void *page = tbs_map(tb, NULL, sizeof(*tb->status), TBTRUNK_STATUS_OFFSET);

		if (page == MAP_FAILED)
			return tbs_fail(-errno, "cannot map the status page: %m");
		tb->status = page;
	}

	*sends = (const uint64_t *)&tb->status->sends;
	*recvs = (const uint64_t *)&tb->status->recvs;
	return 0;
}
