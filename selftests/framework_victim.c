// SPDX-License-Identifier: GPL-2.0-only
/*
 * Cases that go wrong on purpose, for framework.c
 */

#include <sys/stat.h>

#include "lib/test.h"

/* Returns on @culprit only, with a change to undo on both hosts */
static void begin(enum host culprit)
{
	const char *path = format("/tmp/tb-selftest-victim-%d", getppid());

	SYS(mkdir(path, 0700));
	defer_rmdir("%s", path);
	host_barrier();
	if (host != culprit)
		host_recv();
}

static void crash(void)
{
	begin(test->arg[0]);
	raise(SIGKILL);
}

VARIANT(crash_a, crash, .arg = { HOST_A })
VARIANT(crash_b, crash, .arg = { HOST_B })

TEST(shifted_data)
{
	char buf[64];

	begin(HOST_B);
	data_fill(buf, sizeof(buf), 1, 0);
	data_check(buf, sizeof(buf), 1, 4096);
}

TEST(broken_guard)
{
	char buf[64];

	begin(HOST_A);
	guard_fill(buf, sizeof(buf));
	buf[42] = 0;
	guard_check(buf, sizeof(buf));
}

TEST(wrong_errno)
{
	begin(HOST_B);
	if (!child_fork())
		CHECK_ERRNO(close(-1), EINVAL);
	pause();
}

TEST(skip)
{
	begin(HOST_B);
	test_skip("as planned");
}

TEST(hang, .seconds = 1)
{
	begin(HOST_B);
	pause();
}

TEST(unspoiled)
{
	CHECK(!file_exists("/tmp/tb-selftest-victim-%d", getppid()));
	CHECK_EQ(host_exchange(42), 42);
}
