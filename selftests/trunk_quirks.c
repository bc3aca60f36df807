// SPDX-License-Identifier: GPL-2.0-only
/*
 * Controllers that hang, stall, forget or refuse. These cases need the model,
 * with two cables and its default profile.
 */

#include <sched.h>
#include <sys/resource.h>

#include "lib/dmabuf.h"
#include "lib/liar.h"

#define LEN		(64 * SLOT)
#define PATHS		DEBUGFS "/thunderbolt/0-0/port1/path"
#define FAIR_SERVER	DEBUGFS "/sched/fair_server/cpu1/runtime"

static struct pool pool;
static int fd;

/* Failed rails are remembered, so each case gets a trunk of its own */
static void begin(void)
{
	WAIT_FOR(model_counter("links") == 2 && cable_count() == 2);
	trunk_drop();
	defer_shell("usb4-model clear && usb4-model expect none");
	defer_rmdir(TRUNKS "/" TRUNK);
}

static void arm_on_a(const char *fault)
{
	if (host == HOST_A)
		model("fault %s", fault);
	host_barrier();
}

/*
 * The first test of a failed rail fails too, so the second has to restart its ring.
 * Returns false if none was restarted, as when the connection began twice and lost both probes.
 */
static bool ring_hangs_and_recovers(void)
{
	unsigned int rails;
	bool hung;

	trunk_setup(.rails = 4);
	arm_on_a("restart-hang count=0");
	arm_on_a("lose controller=0 ring=1 pdf=4 count=2");

	fd = trunk_open(TRUNK, O_RDWR);
	check_pools_work(fd);
	rails = trunk_info(fd).rails;
	WAIT_FOR(trunk_info(fd).rails == 4);
	check_pools_work(fd);

	hung = host == HOST_A && model_counter("fault0.fired");
	hung |= host_exchange(hung);
	if (hung)
		CHECK_EQ(rails, 3);
	return hung;
}

TEST(hung_ring_recovers, .model = true, .seconds = 120)
{
	begin();
	model("expect stuck-teardown stopped-ring");
	while (!ring_hangs_and_recovers()) {
		close(fd);
		model("clear");
		host_barrier();
		trunk_drop();
	}
}

/* Each connection and each use of a plain stream starts on an interface that was reset */
TEST(rings_are_reused_after_reset, .model = true, .seconds = 120)
{
	const char *device;

	begin();
	model("fault restart-hang count=0");
	model("fault reuse-hang count=0");
	for (unsigned int i = 0; i < 4; i++) {
		trunk_setup(.rails = 4, .stripe_unit = 1 + i / 2);
		check_trunk_works(TRUNK, 4);
	}
	trunk_drop();

	device = plain_stream_create(cable_shared(0));
	for (unsigned int i = 0; i < 2; i++) {
		fd = SYS(open(device, O_RDWR));
		check_plain_stream_works(fd);
		close(fd);
		WAIT_FOR(!model_counter("c0.ring1.tx.enabled") &&
			 !model_counter("c1.ring1.tx.enabled"));
		host_barrier();
	}
	CHECK_EQ(model_counter("faults.fired"), 0);
}

/* Networking runs on the controller, so that is not reset */
TEST(ring_keeps_its_index, .model = true, .seconds = 120)
{
	long long resets;

	begin();
	net_up_on(0);
	trunk_setup(.rails = 3, .leave_net = true);
	resets = model_counter("c0.resets");
	model("fault keep-index");
	for (unsigned int i = 0; i < 3; i++)
		check_trunk_works(TRUNK, 3);

	CHECK_GE(model_counter("faults.fired"), 2);
	CHECK_EQ(rails_total(TRUNK, "errors"), 0);
	CHECK_EQ(model_counter("c0.resets"), resets);
	check_net_works();
}

/* The host that starts last misses the other's credits, and they are never repeated */
TEST(first_grant_is_lost, .model = true)
{
	bool fired = false;

	begin();
	trunk_setup(.rails = 4);
	model("fault lose-grant ms=3600000");
	while (!fired) {
		check_trunk_works(TRUNK, 4);
		fired = model_counter("faults.fired");
		fired |= host_exchange(fired);
	}
	CHECK_EQ(rails_total(TRUNK, "errors"), 0);
}

static void connect_pool(void)
{
	fd = trunk_open(TRUNK, O_RDWR);
	pool = pool_create(fd, TBTRUNK_POOL_USER, LEN, POOL_BOTH);
	trunk_wait_connected(fd);
	host_barrier();
}

static void start_message(void)
{
	if (host == HOST_A)
		data_fill(pool.mem, LEN, 1, 0);
	submit_one(fd, host == HOST_A ? op_send(&pool, 0, LEN, 0) :
					op_recv(&pool, 0, LEN, TBTRUNK_OP_EXACT));
}

static void finish_message(void)
{
	CHECK_EQ((host == HOST_A ? reap_send : reap_recv)(fd).status, 0);
	data_check(pool.mem, LEN, 1, 0);
}

/* Two seconds of reports arrive at once */
TEST(burst_on_ring_0, .model = true)
{
	long long dropped;

	begin();
	trunk_setup(.rails = 1);
	connect_pool();
	dropped = model_counter("c0.ring0.rx.dropped") + model_counter("c1.ring0.rx.dropped");
	arm_on_a("ctl-delay dir=rx controller=0 ms=2000");
	arm_on_a("ctl-delay dir=rx controller=1 ms=2000");
	if (host == HOST_A)
		WAIT_FOR(model_counter("faults.fired") == 2);
	host_barrier();
	start_message();
	finish_message();
	CHECK_EQ(model_counter("c0.ring0.rx.dropped") + model_counter("c1.ring0.rx.dropped"),
		 dropped);
}

static void pin_to(unsigned int cpu)
{
	cpu_set_t set = {};

	CPU_SET(cpu, &set);
	SYS(sched_setaffinity(0, sizeof(set), &set));
}

/* Nothing else ever runs on the CPU that takes the controllers' interrupts */
TEST(busy_cpu, .model = true)
{
	const char *irqs = "awk -F: '/thunderbolt/ { print $1 }' /proc/interrupts";
	pid_t hog;

	if (sysconf(_SC_NPROCESSORS_ONLN) != 2 || !file_exists(FAIR_SERVER))
		test_skip("needs two CPUs and debugfs");
	begin();
	trunk_setup(.rails = 4);
	connect_pool();

	pin_to(0);
	defer_shell("for n in $(%s); do echo 3 >/proc/irq/$n/smp_affinity; done", irqs);
	shell("for n in $(%s); do echo 2 >/proc/irq/$n/smp_affinity; done", irqs);
	defer_write(format("%s", file_read(FAIR_SERVER)), FAIR_SERVER);
	SYS(file_write("0", FAIR_SERVER));

	hog = child_fork();
	if (!hog) {
		pin_to(1);
		SYS(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }));
		for (;;)
			;
	}
	WAIT_FOR(sched_getscheduler(hog) == SCHED_FIFO);
	host_barrier();

	/* Each needs a credit and an acknowledgment */
	for (unsigned int i = 0; i < 10; i++) {
		start_message();
		SYS(fsync(fd));
		finish_message();
	}
	SYS(kill(hog, SIGKILL));
	child_wait(hog);
}

/* This makes one config request for each path, and fails at the first that does */
static bool paths_are_read(void)
{
	return !child_wait(shell_start("cat " PATHS " >/dev/null 2>&1"));
}

/* The task that waits for a config reply can be one of those that keep the CPU busy */
TEST(busy_tasks, .model = true, .seconds = 120)
{
	pid_t hogs[12];

	begin();
	if (host != HOST_A)
		return;

	SYS(setpriority(PRIO_PROCESS, 0, -20));
	for (unsigned int i = 0; i < ARRAY_SIZE(hogs); i++) {
		hogs[i] = child_fork();
		while (!hogs[i])
			;
	}
	CHECK(paths_are_read());
	for (unsigned int i = 0; i < ARRAY_SIZE(hogs); i++) {
		SYS(kill(hogs[i], SIGKILL));
		child_wait(hogs[i]);
	}
}

/* The replies to all four tries of one request come while the next is waiting */
TEST(late_config_replies, .model = true)
{
	begin();
	if (host != HOST_A)
		return;

	defer_shell("pair-expect-log");
	shell("pair-expect-log 'timeout reading config'");
	model("fault late-reply controller=0 after=1 count=4");
	CHECK(!paths_are_read());
	CHECK(paths_are_read());
}

/* Pools cannot resend, so they wait for what may yet come. @data is armed on host A. */
static void stall_is_waited_for(void)
{
	begin();
	trunk_setup(.rails = 1);
	connect_pool();
	for (unsigned int controller = 0; controller < 2; controller++)
		arm_on_a(format("%s controller=%u", (const char *)test->data, controller));
	if (host == HOST_A && strstr(test->data, "ctl"))
		WAIT_FOR(model_counter("faults.fired") == 2);
	host_barrier();

	start_message();
	finish_message();
	check_pools_work(fd);
	CHECK_EQ(rails_total(TRUNK, "errors"), 0);
	if (host == HOST_A)
		CHECK(model_counter("faults.fired"));
}

VARIANT(ring_stalls_for_seconds, stall_is_waited_for, .data = "stall after=9 ms=3000",
	.model = true)
VARIANT(peer_stalls_for_seconds, stall_is_waited_for, .data = "ctl-delay dir=rx ms=9000",
	.model = true)

/* The ring stalls for an hour. The argument is "stall_ms". */
static void stall_is_cut_short(void)
{
	bool pull = test->arg[0] > 0;

	begin();
	model("expect stuck-teardown stopped-ring");
	trunk_setup(.rails = 4, .stall_ms = test->arg[0]);
	connect_pool();
	arm_on_a("stall controller=0 ms=3600000");
	start_message();

	if (pull && host == HOST_A) {
		WAIT_FOR(model_counter("faults.fired"));
		defer_shell("usb4-model plug 0");
		model("pull 0");
	}
	CHECK_EQ(trunk_wait_ended(fd), pull ? ENOLINK : EIO);
}

VARIANT(short_stall_limit, stall_is_cut_short, .arg = { -1 }, .model = true)
VARIANT(pull_ends_a_stall, stall_is_cut_short, .arg = { 3600000 }, .model = true)

/* Nothing has told the driver of the limit, so it finds out */
TEST(refused_path_is_logged, .model = true)
{
	begin();
	model("expect stuck-teardown stopped-ring");
	defer_shell("pair-expect-log");
	shell("pair-expect-log 'activation failed'");
	trunk_setup(.rails = 4);
	arm_on_a("one-tunnel");
	log_count("");

	fd = trunk_open(TRUNK, O_RDWR);
	check_pools_work(fd);
	CHECK_EQ(trunk_info(fd).rails, 2);
	if (host == HOST_A)
		CHECK_GE(log_count("cannot set up the paths of ring 2: -"), 2);
}

/* As under a firmware connection manager. Only host A has the limit. */
TEST(one_tunnel, .model = true, .seconds = 120)
{
	const char *cable;

	begin();
	liar_load();
	for (unsigned int controller = 0; host == HOST_A && controller < 2; controller++) {
		const char *limit;

		WAIT_FOR(controller_cable(controller));
		limit = format(LIAR_DIR "/%s/max_tunnels", controller_cable(controller));
		WAIT_FOR(file_exists("%s", limit));
		defer_write("0", "%s", limit);
		SYS(file_write("1", "%s", limit));
	}
	arm_on_a("one-tunnel");

	WAIT_FOR(cable_count() == 2);
	trunk_create(TRUNK);
	trunk_set(TRUNK, "enable", "1");
	check_trunk_works(TRUNK, 1);
	trunk_wait(TRUNK, "rail0/state", "ready");
	CHECK(strcmp(format("%s", rail_get(TRUNK, 0, "cable")), trunk_get(TRUNK, "net_cable")));

	/* The idle trunk holds no tunnel, and moves to the other cable */
	cable = format("%s", rail_get(TRUNK, 0, "cable"));
	net_up(cable);
	trunk_wait(TRUNK, "net_cable", cable);
	check_net_works();
	check_trunk_works(TRUNK, 1);
	check_net_works();
	CHECK_EQ(model_counter("faults.fired"), 0);
}
