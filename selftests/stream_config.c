// SPDX-License-Identifier: GPL-2.0-only
/*
 * HopIDs of plain streams, and making and removing streams
 */

#include <sys/stat.h>

#include "lib/stream.h"

#define OTHER		"other"
#define OTHER_HOPID	(STREAM_HOPID + 1)

static void refused_hopid(void)
{
	const char *attr = test->data;

	stream_setup();
	stream_create(OTHER);
	SYS(stream_set(OTHER, attr, OTHER_HOPID));

	CHECK_ERRNO(stream_set(STREAM, attr, OTHER_HOPID), EBUSY);
	CHECK_ERRNO(stream_set(STREAM, attr, 1000), EINVAL);
	CHECK_EQ(stream_get(STREAM, attr), STREAM_HOPID);
	CHECK_ERRNO(stream_set(OTHER, attr, STREAM_HOPID), EBUSY);
	SYS(stream_set(STREAM, attr, STREAM_HOPID));

	SYS(stream_set(STREAM, attr, 0));
	SYS(stream_set(OTHER, attr, STREAM_HOPID));
	SYS(stream_set(STREAM, attr, OTHER_HOPID));
}

VARIANT(refused_in_hopid_keeps_old_one, refused_hopid, .data = "in_hopid");
VARIANT(refused_out_hopid_keeps_old_one, refused_hopid, .data = "out_hopid");

TEST(attach_drops_hopid_that_is_taken)
{
	stream_setup();
	stream_create(OTHER);
	stream_unbind();
	SYS(stream_set(OTHER, "in_hopid", STREAM_HOPID));
	SYS(stream_set(OTHER, "out_hopid", 1000));
	stream_bind();

	CHECK_EQ(stream_get(OTHER, "in_hopid"), 0);
	CHECK_EQ(stream_get(OTHER, "out_hopid"), 0);
	CHECK_ERRNO(open(stream_device(OTHER), O_RDWR), EINVAL);
	CHECK_EQ(stream_get(STREAM, "in_hopid"), STREAM_HOPID);
}

/* What a new stream takes over from the peer's stream of the same name */
static int offered_hopid(const char *name)
{
	int hopid;

	SYS(mkdir(stream_dir(name), 0755));
	hopid = stream_get(name, "in_hopid");
	SYS(rmdir(stream_dir(name)));
	return hopid;
}

static void offer(const char *name)
{
	stream_create(name);
	SYS(stream_set(name, "in_hopid", OTHER_HOPID));
	SYS(stream_set(name, "out_hopid", OTHER_HOPID));
}

TEST(rmdir_withdraws_offer)
{
	stream_setup();
	if (host == HOST_A) {
		offer("old");
		SYS(rmdir(stream_dir("old")));
		offer("new");
	} else {
		WAIT_FOR(offered_hopid("new") == OTHER_HOPID);
		CHECK_EQ(offered_hopid("old"), 0);
	}
}

/* Host A's offers grow between the packets in which host B reads them */
TEST(offers_change_while_read, .model = true)
{
	long long replies = 0;

	stream_setup();
	if (host == HOST_B) {
		host_recv();
		WAIT_FOR(offered_hopid("new4") == OTHER_HOPID + 4);
		return;
	}

	/* Well within the second for which a request waits */
	defer_shell("usb4-model clear");
	model("fault ctl-delay pdf=7 count=0 ms=600");
	for (int i = 0; i <= 4; i++) {
		const char *name = format("new%d", i);

		WAIT_FOR(!i || model_counter("faults.fired") > replies);
		replies = model_counter("faults.fired");
		stream_create(name);
		SYS(stream_set(name, "in_hopid", OTHER_HOPID + i));
		SYS(stream_set(name, "out_hopid", OTHER_HOPID + i));
	}
	model("clear");
	tell_peer();
}

/* Host B learns of an offer that is made after @disturb has spoiled its reads */
static void disturb_reads(void (*disturb)(void))
{
	stream_setup();
	if (host == HOST_B) {
		host_recv();
		WAIT_FOR(offered_hopid("new") == OTHER_HOPID);
		return;
	}

	defer_shell("usb4-model clear");
	model("fault ctl-delay pdf=7 count=0 ms=300");
	disturb();
	model("clear");
	offer("new");
	tell_peer();
}

static long long delayed_replies(void)
{
	return model_counter("faults.fired");
}

/* A read fails at its second packet, and the core repeats a request ten times */
static void keep_changing(void)
{
	stream_create(OTHER);
	for (int i = 0; i < 2 * 12; i++) {
		long long before = delayed_replies();

		SYS(stream_set(OTHER, "in_hopid", OTHER_HOPID + 1 + i % 2));
		WAIT_FOR(delayed_replies() > before);
	}
}

TEST(offers_keep_changing, .model = true, .seconds = 120)
{
	disturb_reads(keep_changing);
}

/* Host B then asks for a part past the end, which the kernel log must not call a failure */
static void shrink(void)
{
	const int count = 7;
	long long before;

	for (int i = 0; i < count; i++) {
		const char *name = format("old%d", i);

		stream_create(name);
		SYS(stream_set(name, "in_hopid", OTHER_HOPID + i));
		before = delayed_replies();
		SYS(stream_set(name, "out_hopid", OTHER_HOPID + i));
	}
	WAIT_FOR(delayed_replies() >= before + 3);

	before = delayed_replies();
	for (int i = 0; i < count; i++)
		SYS(rmdir(stream_dir(format("old%d", i))));
	WAIT_FOR(delayed_replies() > before);
}

TEST(offers_shrink_while_read, .model = true)
{
	disturb_reads(shrink);
}

/* It is repeated, so the kernel log must not call it a failure */
TEST(lost_notification, .model = true)
{
	stream_setup();
	if (host == HOST_B) {
		host_recv();
		WAIT_FOR(offered_hopid("new") == OTHER_HOPID);
		return;
	}

	defer_shell("usb4-model clear");
	model("fault ctl-lose pdf=6 count=3");
	offer("new");
	WAIT_FOR(model_counter("faults.fired") == 3);
	tell_peer();
}

TEST(rmdir_ends_open_stream)
{
	int fd;

	stream_setup();
	fd = stream_open(O_RDWR);
	host_barrier();
	if (host == HOST_A) {
		data_write(fd, 100, 1, 0);
	} else {
		poll_wait(fd, POLLIN);
		SYS(rmdir(stream_dir(STREAM)));
		data_read(fd, 100, 1, 0);
		CHECK(poll_wait(fd, POLLIN) & POLLHUP);
		CHECK_ERRNO(write(fd, "", 1), ENXIO);
		/* The HopIDs are free although the file is open */
		stream_create(OTHER);
		SYS(stream_set(OTHER, "in_hopid", STREAM_HOPID));
	}
	check_eof(fd);
	SYS(close(fd));
}

static bool is_asleep(pid_t pid)
{
	return strstr(file_read("/proc/%d/stat", pid), ") S ");
}

/* Argument: whether the wait ends with rmdir, rather than with a connection */
static void early_open(void)
{
	const char *device;
	pid_t pid;
	int fd;

	stream_setup();
	if (host == HOST_A) {
		if (test->arg[0])
			return;
		fd = stream_open(O_WRONLY);
		data_write(fd, STREAM_FRAME, 1, 0);
		SYS(close(fd));
		return;
	}

	device = stream_device(STREAM);
	stream_unbind();
	pid = child_fork();
	if (!pid) {
		fd = SYS(open(device, O_RDONLY));
		if (!test->arg[0])
			data_read(fd, STREAM_FRAME, 1, 0);
		check_eof(fd);
		_exit(0);
	}
	WAIT_FOR(is_asleep(pid));

	/* These need the lock that all misc devices share */
	CHECK_ERRNO(open(device, O_RDONLY | O_NONBLOCK), ENXIO);
	stream_create(OTHER);

	if (test->arg[0])
		SYS(rmdir(stream_dir(STREAM)));
	else
		stream_bind();
	CHECK_EQ(child_wait(pid), 0);
}

VARIANT(early_open_waits_alone, early_open);
VARIANT(early_open_ends_with_rmdir, early_open, .arg = { 1 });

static bool stop_churning;

static void churn(void)
{
	const char *parent = stream_dir(""), *dir = stream_dir(OTHER);

	while (!__atomic_load_n(&stop_churning, __ATOMIC_SEQ_CST)) {
		SYS(mkdir(parent, 0755));
		SYS(mkdir(dir, 0755));
		SYS(rmdir(dir));
		SYS(rmdir(parent));
	}
}

/* As a udev rule would. The verdict on a lost race is in the kernel log. */
TEST(mkdir_races_with_probe, .seconds = 120)
{
	stream_setup();
	if (host == HOST_B) {
		pthread_t thread;

		SYS(rmdir(stream_dir(STREAM)));
		SYS(rmdir(stream_dir("")));
		stream_unbind();
		thread = thread_start(churn);
		for (int i = 0; i < 100; i++) {
			stream_bind();
			SYS(file_write(stream_group(), STREAM_DRIVER "/unbind"));
		}
		__atomic_store_n(&stop_churning, true, __ATOMIC_SEQ_CST);
		thread_join(thread);
		stream_bind();
	} else {
		SYS(rmdir(stream_dir(STREAM)));
	}
	host_barrier();
	stream_setup();
	check_reopens();
}
