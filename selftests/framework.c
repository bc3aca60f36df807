// SPDX-License-Identifier: GPL-2.0-only
/*
 * The framework itself: the side channel, and that a case that goes wrong on
 * either host is reported and does not spoil the next
 */

#include <libgen.h>
#include <limits.h>

#include "lib/test.h"

TEST(side_channel)
{
	char mine[HOST_MESSAGE_MAX], theirs[HOST_MESSAGE_MAX];

	CHECK_EQ(host_exchange(host), host == HOST_A ? HOST_B : HOST_A);
	data_fill(mine, sizeof(mine), my_seed(1), 3);
	host_exchange_buf(mine, theirs, sizeof(mine));
	data_check(theirs, sizeof(theirs), peer_seed(1), 3);
}

static const char *run_victim(const char *environment)
{
	char self[PATH_MAX] = {};

	SYS(readlink("/proc/self/exe", self, sizeof(self) - 1));
	SYS(setenv("HERE", dirname(self), 1));
	return shell("unset TB_TEST_STRICT; %s \"$HERE/framework_victim\"; echo exit $?",
		     environment);
}

static void check_line(const char *output, const char *line)
{
	if (!strstr(output, format("\n%s", line)))
		test_fail("no line \"%s\" in: %s", line, output);
}

TEST(verdicts)
{
	const char *output;

	if (host != HOST_A)
		return;
	output = run_victim("");
	check_line(output, "not ok 1 crash_a #  A: ended with signal 9");
	check_line(output, "not ok 2 crash_b #  B: ended with signal 9");
	check_line(output, "not ok 3 shifted_data #  B: byte 4096 of stream 1");
	check_line(output, "not ok 4 broken_guard #  A: guard byte 42");
	check_line(output, "not ok 5 wrong_errno #  B: framework_victim.c");
	check_line(output, "ok 6 skip # SKIP B: as planned");
	check_line(output, "not ok 7 hang #");
	check_line(output, "ok 8 unspoiled\n");
	check_line(output, "exit 1");
}

TEST(no_peer, .hosts = 1)
{
	const char *output = run_victim("unset REMOTE_TYPE;");

	check_line(output, "ok 8 unspoiled # SKIP no peer");
	check_line(output, "exit 4");

	output = run_victim("unset REMOTE_TYPE; TB_TEST_STRICT=1");
	check_line(output, "not ok 8 unspoiled #  would skip: no peer");
	check_line(output, "exit 1");
}
