// SPDX-License-Identifier: GPL-2.0-only
/* Tests of libtbstream. Both hosts run: tbstream-test-library NAME A|B CASE */

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/thunderbolt_trunk.h>
#include <linux/udmabuf.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tbstream.h>

#define ARRAY_SIZE(a)	(sizeof(a) / sizeof(*(a)))
#define SLOT		TBSTREAM_SLOT
#define MIB		(1024 * 1024)
#define PATIENCE	60000

#define IS(value, expected)	check(value, expected, #value, __LINE__)
#define OK(call)		IS(call, 0)

static const char *name;
static struct tbstream *tb;
static bool host_a;

static void check(long long value, long long expected, const char *text, int line)
{
	if (value != expected)
		errx(1, "line %d: %s is %lld, not %lld (%s)", line, text, value, expected,
		     tbstream_reason());
}

static unsigned char pattern(unsigned int seed, size_t position)
{
	return (unsigned int)(seed * 40503 + position) * 2654435761U >> 24;
}

static void fill(void *data, size_t size, unsigned int seed)
{
	for (size_t i = 0; i < size; i++)
		((unsigned char *)data)[i] = pattern(2 * seed + host_a, i);
}

/* Whether @data is what the peer filled in, from @start on */
static bool matches(const void *data, size_t size, unsigned int seed, size_t start)
{
	for (size_t i = 0; i < size; i++) {
		if (((const unsigned char *)data)[i] != pattern(2 * seed + !host_a, start + i))
			return false;
	}
	return true;
}

static struct tbstream_pool *start(unsigned int flags, size_t size)
{
	struct tbstream_pool *pool;

	OK(tbstream_open(name, flags, &tb));
	OK(tbstream_pool_alloc(tb, size, TBSTREAM_BOTH, &pool));
	return pool;
}

static struct tbstream_info info(void)
{
	struct tbstream_info result;

	OK(tbstream_info(tb, &result));
	return result;
}

static struct tbtrunk_info driver_info(void)
{
	struct tbtrunk_info result = { .size = sizeof(result) };

	OK(ioctl(tbstream_fd(tb), TBTRUNK_IOC_INFO, &result));
	return result;
}

static void exchange(struct tbstream_pool *pool, size_t size, unsigned int seed)
{
	struct tbstream_message message;

	fill(pool->data, size, seed);
	OK(tbstream_exchange(tb, pool, 0, size, &message, PATIENCE));
	IS(message.length, size);
	IS(message.more, false);
	IS(matches(message.data, size, seed, 0), true);
}

/* The last size runs over the end of the inbox */
static void any_size(void)
{
	static const size_t sizes[] = {
		1, 4095, 4096, 4097, 20480, MIB + 1, TBSTREAM_WHOLE, MIB + 5, 7,
	};
	struct tbstream_pool *pool = start(0, TBSTREAM_WHOLE);

	for (unsigned int i = 0; i < ARRAY_SIZE(sizes); i++)
		exchange(pool, sizes[i], i);
}

static void pieces(void)
{
	const size_t size = 5 * MIB + 3;
	struct tbstream_pool *pool = start(0, size);
	struct tbstream_message message;
	size_t got = 0;

	if (host_a) {
		fill(pool->data, size, 0);
		OK(tbstream_send(tb, pool, 0, size, PATIENCE));
		return;
	}

	IS(tbstream_exchange(tb, pool, 0, 1, &message, PATIENCE), -E2BIG);
	do {
		OK(tbstream_recv(tb, &message, PATIENCE));
		IS(matches(message.data, message.length, 0, got), true);
		got += message.length;
	} while (message.more);
	IS(got, size);
}

/* Neither host has asked for anything when the other's sends complete */
static void posts_ahead(void)
{
	struct tbstream_pool *pool = start(0, SLOT);
	struct tbstream_message message;

	for (int i = 0; i < 100; i++) {
		fill(pool->data, 100, i);
		OK(tbstream_send(tb, pool, 0, 100, PATIENCE));
	}
	for (int i = 0; i < 100; i++) {
		OK(tbstream_recv(tb, &message, PATIENCE));
		IS(matches(message.data, 100, i, 0), true);
	}
}

static void one_call_per_exchange(void)
{
	struct tbstream_pool *pool = start(TBSTREAM_NO_INBOX, 20480), *inbox;
	struct tbstream_message message;
	const uint64_t *sends, *recvs;
	uint64_t calls;

	OK(tbstream_pool_alloc(tb, 16 * 20480, TBSTREAM_RECV, &inbox));
	OK(tbstream_set_inbox(tb, inbox, 20480));
	OK(tbstream_counters(tb, &sends, &recvs));
	/* As amdgpu does to memory that is registered with it */
	IS(madvise((void *)sends, SLOT, MADV_POPULATE_WRITE), 0);

	calls = info().calls;
	for (int i = 0; i < 50; i++) {
		if (host_a) {
			exchange(pool, 20480, i);
			IS(info().calls - calls, i + 1);
			continue;
		}
		OK(tbstream_recv(tb, &message, PATIENCE));
		fill(pool->data, 20480, i);
		OK(tbstream_send(tb, pool, 0, 20480, PATIENCE));
	}
	IS(*sends & ~TBSTREAM_ENDED, 50);
	IS(*recvs & ~TBSTREAM_ENDED, 50);
	IS(info().tags, driver_info().tags);
}

static void pinned_and_imported(void)
{
	struct udmabuf_create create = { .size = 8 * SLOT };
	char *out = aligned_alloc(SLOT, 2 * SLOT), *in;
	struct tbstream_pool *source, *target;
	struct tbstream_message message;
	int fd;

	create.memfd = memfd_create("test", MFD_ALLOW_SEALING);
	OK(ftruncate(create.memfd, create.size));
	OK(fcntl(create.memfd, F_ADD_SEALS, F_SEAL_SHRINK));
	in = mmap(NULL, create.size, PROT_READ, MAP_SHARED, create.memfd, 0);
	fd = ioctl(open("/dev/udmabuf", O_RDWR), UDMABUF_CREATE, &create);

	OK(tbstream_open(name, TBSTREAM_NO_INBOX, &tb));
	OK(tbstream_pool_pin(tb, out, 2 * SLOT, TBSTREAM_SEND, &source));
	OK(tbstream_pool_import(tb, fd, 2 * SLOT, 6 * SLOT, TBSTREAM_RECV, &target));
	OK(close(fd));
	OK(tbstream_set_inbox(tb, target, 5000));
	OK(tbstream_set_spin(tb, 100000));

	for (int i = 0; i < 10; i++) {
		fill(out, 5000, i);
		OK(tbstream_exchange(tb, source, 0, 5000, &message, PATIENCE));
		IS(!message.data, true);
		IS(message.offset, i % 3 * 2 * SLOT);
		IS(matches(in + 2 * SLOT + message.offset, 5000, i, 0), true);
	}
	IS(tbstream_pool_free(tb, target), -EBUSY);
	OK(tbstream_pool_free(tb, source));
}

static void mistakes(void)
{
	struct tbstream_pool *pool = start(TBSTREAM_NO_INBOX, 2 * SLOT), *inbox, *bad;
	struct tbstream_completion done;
	struct tbstream_message message;
	struct tbstream *other;

	IS(tbstream_open("nameless", 0, &other), -ENOENT);
	IS(!strstr(tbstream_reason(), "nameless"), false);
	IS(tbstream_open(name, 0, &other), -EBUSY);
	IS(tbstream_open("/dev/null", 0, &other), -ENOTTY);
	IS(tbstream_open(name, 4, &other), -EINVAL);
	IS(tbstream_set_spin(tb, 100000001), -EINVAL);
	IS(tbstream_pool_alloc(tb, 0, TBSTREAM_SEND, &bad), -EINVAL);
	IS(tbstream_pool_pin(tb, (char *)pool->data + 1, SLOT, TBSTREAM_SEND, &bad), -EINVAL);
	IS(tbstream_pool_import(tb, 999, 0, SLOT, TBSTREAM_SEND, &bad), -EBADF);
	IS(tbstream_recv(tb, &message, 0), -EINVAL);

	OK(tbstream_pool_alloc(tb, 2 * SLOT, TBSTREAM_RECV, &inbox));
	IS(tbstream_send(tb, inbox, 0, 1, 0), -EACCES);
	IS(tbstream_send(tb, pool, 1, 1, 0), -EINVAL);
	IS(tbstream_send(tb, pool, 0, 0, 0), -EINVAL);
	IS(tbstream_send(tb, pool, SLOT, SLOT + 1, 0), -ERANGE);
	IS(tbstream_queue_send(tb, pool, 0, 1, TBSTREAM_GATHER, 0), -EINVAL);
	IS(tbstream_queue_send(tb, pool, 0, 1, TBSTREAM_EXACT, 0), -EINVAL);
	IS(tbstream_queue_recv(tb, pool, 0, 1, TBSTREAM_UNSIGNALED, 0), -EINVAL);
	IS(tbstream_wait(tb, 0, &done, 1, 1, 0), -EINVAL);
	IS(tbstream_wait(tb, TBSTREAM_BOTH, &done, 1, 1, 1), -ETIME);
	IS(tbstream_set_inbox(tb, inbox, SLOT + 1), -EINVAL);

	OK(tbstream_set_inbox(tb, inbox, SLOT));
	IS(tbstream_set_inbox(tb, inbox, SLOT), -EBUSY);
	IS(tbstream_queue_recv(tb, pool, 0, 1, 0, 0), -EBUSY);
	IS(tbstream_wait(tb, TBSTREAM_RECV, &done, 1, 1, 0), -EBUSY);
	exchange(pool, SLOT, 0);
}

static void poll_and_gather(void)
{
	struct tbstream_pool *pool = start(0, 3 * SLOT);
	struct pollfd fd = { .fd = tbstream_fd(tb), .events = POLLIN };
	struct tbstream_message message;

	if (!host_a) {
		OK(tbstream_recv(tb, &message, PATIENCE));
		fill(pool->data, 3 * SLOT, 0);
		OK(tbstream_queue_send(tb, pool, 2 * SLOT, SLOT, TBSTREAM_GATHER, 0));
		OK(tbstream_send(tb, pool, 0, 9, PATIENCE));
		return;
	}

	IS(tbstream_recv(tb, &message, 0), -ETIME);
	IS(poll(&fd, 1, 0), 0);
	OK(tbstream_send(tb, pool, 0, 1, PATIENCE));
	IS(poll(&fd, 1, PATIENCE), 1);
	OK(tbstream_recv(tb, &message, 0));
	IS(message.length, SLOT + 9);
	IS(matches(message.data, SLOT, 0, 2 * SLOT), true);
	IS(matches((char *)message.data + SLOT, 9, 0, 0), true);
}

/* More receives than the driver holds neither block a send nor get lost at the end */
static void overflow(void)
{
	struct tbstream_pool *pool = start(TBSTREAM_NO_INBOX, 2 * SLOT);
	unsigned int count = driver_info().max_ops + 100, released = 0;
	struct tbstream_completion done[64];
	int ret;

	if (!host_a) {
		OK(tbstream_queue_recv(tb, pool, 0, 1, TBSTREAM_EXACT, 0));
		IS(tbstream_wait(tb, TBSTREAM_RECV, done, 1, 1, PATIENCE), 1);
		OK(done->status);
		return;
	}

	for (unsigned int i = 0; i < count; i++)
		OK(tbstream_queue_recv(tb, pool, SLOT, 1, TBSTREAM_EXACT, i));
	IS(tbstream_submit(tb, TBSTREAM_RECV), -EAGAIN);
	OK(tbstream_queue_send(tb, pool, 0, 1, TBSTREAM_UNSIGNALED, 0));

	while ((ret = tbstream_wait(tb, TBSTREAM_BOTH, done, ARRAY_SIZE(done), 1, PATIENCE)) > 0) {
		for (int i = 0; i < ret; i++) {
			IS(done[i].cookie, released++);
			IS(done[i].status, -EPIPE);
			IS(done[i].flags, TBSTREAM_RELEASED);
		}
	}
	IS(ret, -EPIPE);
	IS(released, count);
}

static void reset(void)
{
	struct tbstream_pool *pool = start(0, SLOT);
	struct tbstream_message message;

	exchange(pool, 10, 0);
	if (host_a) {
		OK(tbstream_send(tb, pool, 0, 3, PATIENCE));
		OK(tbstream_flush(tb));
	} else {
		OK(tbstream_recv(tb, &message, PATIENCE));
		IS(message.length, 3);
		IS(tbstream_recv(tb, &message, PATIENCE), -ECONNRESET);
		IS(strcmp(tbstream_reason(), tbstream_strerror(-ECONNRESET)), 0);
		IS(info().error, -ECONNRESET);
	}

	OK(tbstream_reset(tb));
	exchange(pool, 20, 1);
	IS(info().received, 1);
}

static void close_submits(void)
{
	struct tbstream_pool *pool = start(0, SLOT);
	struct tbstream_message message;

	exchange(pool, 10, 0);
	if (host_a) {
		fill(pool->data, 20, 1);
		OK(tbstream_queue_send(tb, pool, 0, 20, 0, 0));
		tbstream_close(tb);
		exit(0);
	}
	OK(tbstream_recv(tb, &message, PATIENCE));
	IS(matches(message.data, 20, 1, 0), true);
	IS(tbstream_recv(tb, &message, PATIENCE), -EPIPE);

	/* All that the driver has accepted has arrived, but this was refused */
	IS(tbstream_send(tb, pool, 0, 1, PATIENCE), -EPIPE);
	IS(tbstream_finish(tb, PATIENCE), -EPIPE);
	exit(0);
}

/* Its peer takes a message every 50 ms, and so three seconds for all */
static void close_waits_for_a_slow_peer(void)
{
	const int count = 60;
	struct tbstream_pool *pool = start(TBSTREAM_NO_INBOX, count * SLOT);
	struct tbstream_completion done;

	if (host_a) {
		fill(pool->data, count * SLOT, 0);
		for (int i = 0; i < count; i++)
			OK(tbstream_queue_send(tb, pool, i * SLOT, SLOT, TBSTREAM_UNSIGNALED, 0));
		OK(tbstream_submit(tb, TBSTREAM_SEND));
		OK(system("pair-barrier first"));
		tbstream_close(tb);
		exit(0);
	}

	for (int i = 0; i <= count; i++) {
		OK(tbstream_queue_recv(tb, pool, i % count * SLOT, SLOT, TBSTREAM_EXACT, 0));
		IS(tbstream_wait(tb, TBSTREAM_RECV, &done, 1, 1, PATIENCE), 1);
		IS(done.status, i < count ? 0 : -EPIPE);
		OK(i ? usleep(50000) : system("pair-barrier first"));
	}
	IS(matches(pool->data, count * SLOT, 0, 0), true);
}

static void close_leaves_an_idle_peer(void)
{
	struct tbstream_pool *pool = start(TBSTREAM_NO_INBOX, SLOT);
	struct tbstream_completion done;

	if (host_a) {
		OK(tbstream_send(tb, pool, 0, SLOT, PATIENCE));
		OK(tbstream_queue_send(tb, pool, 0, SLOT, 0, 0));
		IS(tbstream_set_spin(tb, -1), -EINVAL);
		tbstream_close(tb);
		IS(!strstr(tbstream_reason(), "spin"), false);
		exit(!!system("pair-barrier left"));
	}

	for (int i = 0; i < 2; i++) {
		OK(i && system("pair-barrier left"));
		OK(tbstream_queue_recv(tb, pool, 0, SLOT, TBSTREAM_EXACT, 0));
		IS(tbstream_wait(tb, TBSTREAM_RECV, &done, 1, 1, PATIENCE), 1);
		IS(done.status, i ? -ECONNRESET : 0);
	}
}

/* The library holds all the completions that it can, and sends that wait for room */
static void close_drops_completions(void)
{
	struct tbstream_pool *pool = start(0, SLOT);
	struct tbstream_message message = {};
	struct tbstream_completion done;
	uint64_t last = 0;
	int ret;

	if (!host_a) {
		while (!(ret = tbstream_recv(tb, &message, PATIENCE)))
			last = message.length;
		IS(ret, -EPIPE);
		IS(last, 2);
		return;
	}

	IS(tbstream_wait(tb, TBSTREAM_SEND, &done, 1, 1, 0), -ETIME);
	do {
		for (int i = 0; i < 200; i++)
			OK(tbstream_queue_send(tb, pool, 0, 1, 0, 0));
	} while (!(ret = tbstream_finish(tb, PATIENCE)));
	IS(ret, -EAGAIN);
	OK(tbstream_queue_send(tb, pool, 0, 2, 0, 0));
	tbstream_close(tb);
	exit(0);
}

/* Completions that nobody collects fill the driver */
static void finish_makes_room(void)
{
	struct tbstream_pool *pool = start(0, SLOT);
	struct tbstream_message message;
	int count = 0;

	if (!host_a) {
		while (!tbstream_recv(tb, &message, PATIENCE))
			count++;
		IS(count, 3 * info().max_ops);
		return;
	}

	for (int most = 3 * info().max_ops; count < most; count++) {
		OK(tbstream_queue_send(tb, pool, 0, 1, 0, count));
		if (count % 200 == 0)
			OK(tbstream_finish(tb, PATIENCE));
	}
}

static void ignore(int number)
{
	(void)number;
}

/* Host B posts its receive only once host A has given up twice, and has said so */
static void wait_again(void)
{
	struct tbstream_pool *pool = start(TBSTREAM_NO_INBOX | TBSTREAM_INTERRUPTIBLE, 2 * SLOT);
	struct itimerval often = { { 0, 20000 }, { 0, 20000 } };
	struct tbstream_completion done;

	if (!host_a) {
		OK(system("pair-barrier gave-up"));
		for (int i = 0; i < 3; i++) {
			OK(tbstream_queue_recv(tb, pool, 0, 1, TBSTREAM_EXACT, 0));
			IS(tbstream_wait(tb, TBSTREAM_RECV, &done, 1, 1, PATIENCE), 1);
			IS(done.status ?: (long long)done.length, i < 2 ? i + 1 : -EPIPE);
		}
		return;
	}

	IS(tbstream_send(tb, pool, 0, 1, 1), -ETIME);
	IS(tbstream_finish(tb, 1), -ETIME);

	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL));
	OK(setitimer(ITIMER_REAL, &often, NULL));
	IS(tbstream_send(tb, pool, SLOT, 2, PATIENCE), -EINTR);
	OK(setitimer(ITIMER_REAL, &(struct itimerval){}, NULL));

	OK(system("pair-barrier gave-up"));
	OK(tbstream_finish(tb, PATIENCE));
	IS(info().delivered, 2);
	IS(info().max_ops, driver_info().max_ops);
	/* Those completions are not the program's */
	IS(tbstream_wait(tb, TBSTREAM_SEND, &done, 1, 0, 0), 0);
}

static void completions_are_kept(void)
{
	struct tbstream_pool *pool = start(0, SLOT);
	struct tbstream_completion done[3];

	OK(tbstream_queue_send(tb, pool, 0, 1, 0, 7));
	OK(tbstream_queue_send(tb, pool, 0, 1, 0, ~1ULL));
	OK(tbstream_send(tb, pool, 0, 1, PATIENCE));
	IS(tbstream_wait(tb, TBSTREAM_SEND, done, 3, 2, 0), 2);
	IS(done[0].cookie, 7);
	IS(done[1].cookie, ~1ULL);

	for (int i = 0; i < 3; i++)
		OK(tbstream_recv(tb, &(struct tbstream_message){}, PATIENCE));
}

static void close_beside_a_child(void)
{
	struct tbstream_message message;
	int hold[2];
	pid_t child;

	exchange(start(0, SLOT), 10, 0);
	if (!host_a) {
		IS(tbstream_recv(tb, &message, PATIENCE), -EPIPE);
		OK(system("pair-barrier closed"));
		return;
	}

	OK(pipe(hold));
	child = fork();
	if (!child)
		_exit(close(hold[1]) || read(hold[0], &message, 1));
	OK(tbstream_flush(tb));
	tbstream_close(tb);
	OK(system("pair-barrier closed"));
	close(hold[1]);
	exit(waitpid(child, NULL, 0) != child);
}

static bool maps_a_trunk(pid_t pid)
{
	char command[64];

	snprintf(command, sizeof(command), "grep -q ' /dev/tb' /proc/%d/maps", pid);
	return !system(command);
}

static bool fork_in_madvise;
static pthread_t forker;
static int child_hold[2];
static pid_t held_child;

static void *fork_a_child(void *unused)
{
	held_child = fork();
	if (!held_child)
		_exit(close(child_hold[1]) || read(child_hold[0], &unused, 1));
	return NULL;
}

/* Takes the C library's place. The other thread forks here, unless a lock holds it up. */
int madvise(void *address, size_t size, int advice)
{
	if (fork_in_madvise) {
		fork_in_madvise = false;
		OK(pthread_create(&forker, NULL, fork_a_child, NULL));
		for (int i = 0; i < 20 && !__atomic_load_n(&held_child, __ATOMIC_RELAXED); i++)
			usleep(10000);
	}
	return syscall(SYS_madvise, address, size, advice);
}

static void fork_while_mapping(void)
{
	const uint64_t *sends, *recvs;
	struct tbstream_pool *pool;

	for (int counters = 0; counters < 2; counters++) {
		OK(pipe(child_hold));
		OK(tbstream_open(name, TBSTREAM_NO_INBOX, &tb));
		held_child = 0;
		fork_in_madvise = true;
		OK(counters ? tbstream_counters(tb, &sends, &recvs) :
			      tbstream_pool_alloc(tb, SLOT, TBSTREAM_SEND, &pool));
		IS(fork_in_madvise, false);
		OK(pthread_join(forker, NULL));
		IS(maps_a_trunk(held_child), false);
		IS(maps_a_trunk(getpid()), true);

		tbstream_close(tb);
		close(child_hold[1]);
		IS(waitpid(held_child, NULL, 0), held_child);
	}
	exit(0);
}

#define THREAD_MESSAGES	150
#define THREAD_SIZE(i)	(1 + (i) * 7919 % 70000)

static void *send_all(void *data)
{
	struct tbstream_pool *pool = data;

	for (int i = 0; i < THREAD_MESSAGES; i++) {
		fill(pool->data, THREAD_SIZE(i), i);
		OK(tbstream_send(tb, pool, 0, THREAD_SIZE(i), PATIENCE));
	}
	return NULL;
}

static void two_threads(void)
{
	struct tbstream_message message;
	pthread_t thread;

	OK(pthread_create(&thread, NULL, send_all, start(0, 70000)));
	for (int i = 0; i < THREAD_MESSAGES; i++) {
		OK(tbstream_recv(tb, &message, PATIENCE));
		IS(message.length, THREAD_SIZE(i));
		IS(matches(message.data, message.length, i, 0), true);
	}
	OK(pthread_join(thread, NULL));
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} cases[] = {
		{ "any_size", any_size },
		{ "pieces", pieces },
		{ "posts_ahead", posts_ahead },
		{ "one_call_per_exchange", one_call_per_exchange },
		{ "pinned_and_imported", pinned_and_imported },
		{ "mistakes", mistakes },
		{ "poll_and_gather", poll_and_gather },
		{ "overflow", overflow },
		{ "reset", reset },
		{ "close_submits", close_submits },
		{ "close_waits_for_a_slow_peer", close_waits_for_a_slow_peer },
		{ "close_leaves_an_idle_peer", close_leaves_an_idle_peer },
		{ "close_drops_completions", close_drops_completions },
		{ "finish_makes_room", finish_makes_room },
		{ "wait_again", wait_again },
		{ "completions_are_kept", completions_are_kept },
		{ "close_beside_a_child", close_beside_a_child },
		{ "fork_while_mapping", fork_while_mapping },
		{ "two_threads", two_threads },
	};

	for (unsigned int i = 0; argc == 4 && i < ARRAY_SIZE(cases); i++) {
		if (strcmp(argv[3], cases[i].name))
			continue;

		name = argv[1];
		host_a = *argv[2] == 'A';
		cases[i].run();
		OK(tbstream_flush(tb));
		tbstream_close(tb);
		return 0;
	}
	errx(2, "usage: %s NAME A|B CASE", argv[0]);
}
