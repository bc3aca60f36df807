// SPDX-License-Identifier: GPL-2.0-only
/*
 * Unmodified programs on a trunk, and beside thunderbolt-net
 */

#include <libgen.h>
#include <limits.h>

#include "lib/cable.h"
#include "lib/trunk.h"

#define IPERF_PORT	20406

/* Commands find the device in $DEV, and a directory of their own in $DIR */
static const char *prepare(void)
{
	char *dir = format("/tmp/tb-selftest-XXXXXX");

	CHECK(mkdtemp(dir));
	defer_shell("rm -rf %s", dir);
	SYS(setenv("DIR", dir, 1));
	SYS(setenv("DEV", trunk_device(TRUNK), 1));
	return dir;
}

static void make_file(const char *path, size_t len, uint64_t seed)
{
	int fd = SYS(creat(path, 0600));

	data_write(fd, len, seed, 0);
	SYS(close(fd));
}

static void check_file(const char *path, size_t len, uint64_t seed)
{
	int fd = SYS(open(path, O_RDONLY));

	CHECK_EQ(lseek(fd, 0, SEEK_END), len);
	SYS(lseek(fd, 0, SEEK_SET));
	data_read(fd, len, seed, 0);
	close(fd);
}

/* Nothing but the trunk keeps the two loops in step */
TEST(cat_back_to_back)
{
	const size_t sizes[] = { 5000, 0, 1, 0, 9 * MiB + 1, 4096 };
	const char *dir;

	trunk_setup();
	dir = prepare();
	if (host == HOST_A) {
		for (unsigned int i = 0; i < ARRAY_SIZE(sizes); i++)
			make_file(format("%s/%u", dir, i), sizes[i], i);
		shell("for i in 0 1 2 3 4 5; do cat $DIR/$i >$DEV || exit; done");
		return;
	}
	shell("for i in 0 1 2 3 4 5; do cat $DEV >$DIR/$i || exit; done");
	for (unsigned int i = 0; i < ARRAY_SIZE(sizes); i++)
		check_file(format("%s/%u", dir, i), sizes[i], i);
}

/* cat fails if its reader leaves early, even after its last write() */
static void cat_loses(void)
{
	int fd;

	trunk_setup();
	if (host == HOST_A) {
		make_file(format("%s/file", prepare()), test->arg[0], 1);
		CHECK(strstr(shell("! LC_ALL=C cat $DIR/file 2>&1 >$DEV"), "Broken pipe"));
		return;
	}
	/* Without a read() nothing is received */
	fd = trunk_open(TRUNK, O_RDWR);
	CHECK_EQ(poll_wait(fd, POLLIN), POLLIN);
	SYS(close(fd));
}

VARIANT(cat_reports_loss_in_close, cat_loses, .arg = { 100000 })
VARIANT(cat_reports_loss_in_write, cat_loses, .arg = { 9 * MiB })

TEST(dd)
{
	const size_t len = 3 * MiB + 7;
	const char *file;

	trunk_setup();
	file = format("%s/file", prepare());
	if (host == HOST_B) {
		make_file(file, len, 1);
		shell("dd if=$DIR/file of=$DEV bs=1M conv=fsync status=none");
	} else {
		shell("dd if=$DEV of=$DIR/file bs=70001 status=none");
		check_file(file, len, 1);
	}
}

/* The directory in TB_TEST_SOURCE on host A, or else the one with the tests */
static void choose_source(void)
{
	char self[PATH_MAX] = {};

	SYS(readlink("/proc/self/exe", self, sizeof(self) - 1));
	SYS(setenv("TB_TEST_SOURCE", dirname(self), 0));
}

static void send_tree(unsigned int rails)
{
	const char *digest = "find . -type f -exec sha256sum {} + | LC_ALL=C sort | sha256sum";
	const char *counter = host == HOST_A ? "tx_frames" : "rx_frames";
	char mine[65] = {}, theirs[65];
	long long before[MAX_RAILS];

	need_program("tar");
	prepare();
	for (unsigned int i = 0; i < rails; i++)
		before[i] = rail_number(TRUNK, i, counter);

	if (host == HOST_A) {
		choose_source();
		shell("tar -C \"$TB_TEST_SOURCE\" -cf $DEV .");
		strncpy(mine, shell("cd \"$TB_TEST_SOURCE\" && %s", digest), sizeof(mine) - 1);
	} else {
		/* -i reads to the end, where tar would leave its padding unread */
		shell("tar -C $DIR -xif $DEV");
		test_note("%s files arrived",
			  shell("cd $DIR && test -n \"$(ls)\" && find . -type f | wc -l"));
		strncpy(mine, shell("cd $DIR && %s", digest), sizeof(mine) - 1);
	}
	host_exchange_buf(mine, theirs, sizeof(mine));
	CHECK_STR(mine, theirs);
	for (unsigned int i = 0; i < rails; i++)
		CHECK_GE(rail_number(TRUNK, i, counter), before[i] + 1);
}

TEST(tar_4_rails, .seconds = 120)
{
	trunk_setup(.rails = 4);
	send_tree(4);
}

static void wait_for_traffic(const char *interface)
{
	const char *path = format("/sys/class/net/%s/statistics/%s_bytes", interface,
				  host == HOST_A ? "tx" : "rx");
	long long goal = atoll(file_read("%s", path)) + MiB;

	WAIT_FOR(atoll(file_read("%s", path)) >= goal);
}

static bool iperf_listens(void)
{
	return *shell("ss -Hltn 'sport = %d'", IPERF_PORT);
}

/* The trunk starts first, and thunderbolt-net gets the rings that it left */
TEST(tar_3_rails_beside_iperf3, .seconds = 180)
{
	const char *interface;
	pid_t iperf;

	need_program("iperf3");
	trunk_setup(.rails = 3, .leave_net = true);
	interface = net_up(format("%s", trunk_get(TRUNK, "net_cable")));

	if (host == HOST_B) {
		iperf = shell_start("exec iperf3 -s -1 -B %s -p %d >/dev/null 2>&1",
				    net_address(HOST_B), IPERF_PORT);
		WAIT_FOR(iperf_listens());
		tell_peer();
	} else {
		host_recv();
		/* An emulated processor has to have time left for tar */
		iperf = shell_start("exec iperf3 -c %s -p %d -t 180 -b %s >/dev/null 2>&1",
				    net_address(HOST_B), IPERF_PORT, on_model() ? "20M" : "0");
	}

	wait_for_traffic(interface);
	send_tree(3);
	wait_for_traffic(interface);
	host_barrier();
	kill(iperf, SIGKILL);
	child_wait(iperf);
	check_net_works();
}
