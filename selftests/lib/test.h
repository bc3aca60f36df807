/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Test cases that run on two or three hosts at once. See README.rst.
 */

#ifndef TB_SELFTEST_TEST_H
#define TB_SELFTEST_TEST_H

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

#include "kselftest.h"

#define KiB	1024UL
#define MiB	(1024 * KiB)
#define GiB	(1024 * MiB)

#define NS_PER_MS	1000000ULL
#define NS_PER_S	1000000000ULL

/* Host A is the one where the program was started */
enum host { HOST_A, HOST_B, HOST_C, MAX_HOSTS };

/**
 * struct test - One case
 * @name: For the report and for selecting cases
 * @run: Called in a new process on each host
 * @arg: Parameters of a VARIANT()
 * @data: More of them
 * @hosts: 2 by default
 * @seconds: Time limit, 60 by default
 * @model: Needs the controls of the QEMU model
 * @line: Orders the cases
 * @next: Links the cases
 */
struct test {
	const char *name;
	void (*run)(void);
	long arg[4];
	const void *data;
	unsigned int hosts;
	unsigned int seconds;
	bool model;
	unsigned int line;
	struct test *next;
};

extern const struct test *test;
extern enum host host;

void test_register(struct test *t);

/* A case that calls @fn. The rest initializes a struct test. */
#define VARIANT(id, fn, ...)						\
	static void __attribute__((constructor)) register_##id(void)	\
	{								\
		static struct test t = {				\
			.name = #id, .run = (fn), .line = __LINE__,	\
			__VA_ARGS__					\
		};							\
		test_register(&t);					\
	}

/* A case whose body follows */
#define TEST(id, ...)							\
	static void case_##id(void);					\
	VARIANT(id, case_##id, __VA_ARGS__)				\
	static void case_##id(void)

/*
 * Verdicts and checks. Each ends the case on every host, and works in any
 * thread or child process.
 */
__noreturn __printf(1, 2) void test_fail(const char *fmt, ...);
__noreturn __printf(1, 2) void test_skip(const char *fmt, ...);
__printf(1, 2) void test_note(const char *fmt, ...);

void test_mark(const char *file, int line);
long long test_check(const char *file, int line, const char *text, long long left,
		     const char *op, long long right);
long long test_syscall(const char *file, int line, const char *text, long long ret, int error);

/* The place is recorded first, so that a time-out names the call that hung */
#define HERE()			test_mark(__FILE__, __LINE__)
#define CHECK_OP(text, a, op, b) \
	(HERE(), test_check(__FILE__, __LINE__, text, (a), op, (b)))
#define CHECK(cond)		CHECK_OP(#cond, !!(cond), "!=", 0)
#define CHECK_EQ(a, b)		CHECK_OP(#a " == " #b, a, "==", b)
#define CHECK_NE(a, b)		CHECK_OP(#a " != " #b, a, "!=", b)
#define CHECK_LE(a, b)		CHECK_OP(#a " <= " #b, a, "<=", b)
#define CHECK_GE(a, b)		CHECK_OP(#a " >= " #b, a, ">=", b)
#define CHECK_STR(a, b)		test_check_str(__FILE__, __LINE__, #a, (a), (b))
/* A call that returns -1 and sets errno must fail with @error */
#define CHECK_ERRNO(call, error) \
	(HERE(), test_syscall(__FILE__, __LINE__, #call, (call), (error)))
/* It must succeed. Gives its result. */
#define SYS(call)		(HERE(), test_syscall(__FILE__, __LINE__, #call, (call), 0))

void test_check_str(const char *file, int line, const char *text, const char *a, const char *b);

/* Polls a condition that nothing announces, and fails after WAIT_SECONDS */
#define WAIT_SECONDS		30
#define WAIT_FOR(cond)							\
	do {								\
		uint64_t start_ = now_ns();				\
									\
		HERE();							\
		while (!(cond))						\
			test_nap(__FILE__, __LINE__, #cond, start_);	\
	} while (0)

void test_nap(const char *file, int line, const char *text, uint64_t start);
uint64_t now_ns(void);

/*
 * The side channel, for one thread at a time. host_barrier() is for all hosts
 * of the case, and one is implied after its last statement. The rest join
 * hosts A and B.
 */
#define HOST_MESSAGE_MAX	1024

void host_barrier(void);
void host_send(uint64_t value);
uint64_t host_recv(void);
uint64_t host_exchange(uint64_t value);
void host_exchange_buf(const void *mine, void *theirs, size_t size);

/*
 * For rebooting host B. Host A calls peer_forget(), causes the reboot, and
 * calls peer_restart(). That returns when the case starts again on B, with
 * @restarted set.
 */
extern bool restarted;
void peer_forget(void);
void peer_restart(void);

/*
 * Undoing changes. These run in reverse order once the case's processes are
 * gone, however it ended. Errors are ignored.
 */
__printf(1, 2) void defer_rmdir(const char *fmt, ...);
__printf(2, 3) void defer_write(const char *value, const char *fmt, ...);
__printf(1, 2) void defer_shell(const char *fmt, ...);
/* Kept for the next case if this one passes */
void defer_rmdir_lazily(const char *path);

/* Files of one value. Writes return 0, or -1 with errno set. */
__printf(2, 3) int file_write(const char *value, const char *fmt, ...);
/* Without the final newline, or NULL. Valid for the next seven calls. */
__printf(1, 2) const char *file_try_read(const char *fmt, ...);
__printf(1, 2) const char *file_read(const char *fmt, ...);
__printf(1, 2) bool file_exists(const char *fmt, ...);

/* A string that lasts until the case ends */
__printf(1, 2) char *format(const char *fmt, ...);
/* Anonymous memory, page aligned and zeroed */
void *alloc_pages(size_t size);

/* Child processes. child_wait() gives the exit code, or 128 + the signal. */
pid_t child_fork(void);
int child_wait(pid_t pid);
__printf(1, 2) pid_t shell_start(const char *fmt, ...);
/* Must exit with 0. Gives what it printed, without the final newline. */
__printf(1, 2) char *shell(const char *fmt, ...);
/* Waits until a process or thread sleeps in system call @nr */
void wait_blocked(pid_t tid, long nr);
/* Skips unless the program is on PATH */
void need_program(const char *name);

pthread_t thread_start(void (*fn)(void));
void thread_join(pthread_t thread);
/* Calls @fn in a new thread once this one sleeps in system call @nr */
pthread_t when_blocked(long nr, void (*fn)(void));
/* For when_blocked(): host_send(0) */
void tell_peer(void);
/*
 * Sends this thread a signal, which is caught with @flags, once it sleeps in
 * system call @nr. Calls tell_peer() when it sleeps there again.
 */
pthread_t interrupt_once(long nr, int flags);

/* poll() on one file. Gives revents, or 0 after @ms. */
int poll_one(int fd, int events, int ms);
/* Waits for one of @events, or for POLLERR or POLLHUP. Gives revents. */
int poll_wait(int fd, int events);

/*
 * Test data: an endless stream for each seed, in which every 8-byte word is
 * different. @pos is the position of @buf in the stream.
 */
void data_fill(void *buf, size_t len, uint64_t seed, uint64_t pos);
void data_check(const void *buf, size_t len, uint64_t seed, uint64_t pos);
void guard_fill(void *buf, size_t len);
void guard_check(const void *buf, size_t len);

/* Seed @n of what this host sends, and of what the other of A and B sends */
static inline uint64_t my_seed(uint64_t n)
{
	return 2 * n + (host == HOST_A);
}

static inline uint64_t peer_seed(uint64_t n)
{
	return my_seed(n) ^ 1;
}

/* A seeded random number from @min to @max */
uint64_t random_range(uint64_t *state, uint64_t min, uint64_t max);

/* Blocking transfers of test data with write() and read() */
void data_write(int fd, size_t len, uint64_t seed, uint64_t pos);
void data_read(int fd, size_t len, uint64_t seed, uint64_t pos);

/* The QEMU model. model() runs "usb4-model ..." like shell(). */
bool on_model(void);
__printf(1, 2) char *model(const char *fmt, ...);
/* A number from "usb4-model counters" or "usb4-model status" on this host */
long long model_counter(const char *key);

#endif
