// SPDX-License-Identifier: GPL-2.0-only
/*
 * Threads, and acting at the moment when another thread has gone to sleep
 */

#include "test.h"

struct job {
	void (*fn)(void);
	/* The thread to wait for, or 0 */
	pid_t tid;
	long nr;
};

static __thread const struct job *my_job;
static int signals;

static void *thread_main(void *arg)
{
	my_job = arg;
	if (my_job->tid)
		wait_blocked(my_job->tid, my_job->nr);
	my_job->fn();
	free(arg);
	return NULL;
}

static pthread_t start(struct job job)
{
	struct job *copy = malloc(sizeof(*copy));
	pthread_t thread;

	CHECK(copy);
	*copy = job;
	CHECK_EQ(pthread_create(&thread, NULL, thread_main, copy), 0);
	return thread;
}

pthread_t thread_start(void (*fn)(void))
{
	return start((struct job){ .fn = fn });
}

void thread_join(pthread_t thread)
{
	CHECK_EQ(pthread_join(thread, NULL), 0);
}

pthread_t when_blocked(long nr, void (*fn)(void))
{
	return start((struct job){ .fn = fn, .tid = gettid(), .nr = nr });
}

void tell_peer(void)
{
	host_send(0);
}

static void count_signal(int sig __always_unused)
{
	__atomic_add_fetch(&signals, 1, __ATOMIC_SEQ_CST);
}

static void send_signal(void)
{
	int before = __atomic_load_n(&signals, __ATOMIC_SEQ_CST);

	SYS(tgkill(getpid(), my_job->tid, SIGUSR1));
	WAIT_FOR(__atomic_load_n(&signals, __ATOMIC_SEQ_CST) != before);
	wait_blocked(my_job->tid, my_job->nr);
	tell_peer();
}

pthread_t interrupt_once(long nr, int flags)
{
	struct sigaction action = { .sa_handler = count_signal, .sa_flags = flags };

	SYS(sigaction(SIGUSR1, &action, NULL));
	return when_blocked(nr, send_signal);
}
