// SPDX-License-Identifier: GPL-2.0-only
/*
 * Each way of taking a trunk from its user, at each stage of a connection.
 * These cases need the model, with two cables. They mean most with an IOMMU and
 * a kernel that reports leaks and bad accesses.
 */

#include "lib/cable.h"
#include "lib/trial.h"

#define RAILS	3

static uint64_t seed, rounds;

/* Four seeds in a row give each moment each kind of memory, and eight each host too */
static struct trial plan(enum upset what, enum moment moment, uint64_t n)
{
	uint64_t state = (n * NR_UPSETS + what) * NR_MOMENTS + moment;

	return (struct trial){
		.seed = random_range(&state, 0, 1 << 26), .upset = what, .moment = moment,
		.memory = (n + what + moment) % NR_MEMORIES,
		.victim = (n / NR_MEMORIES + moment) % 2,
	};
}

static void begin(void)
{
	seed = trial_setting("TB_SOAK_SEED", 1);
	rounds = trial_setting("TB_SOAK_ROUNDS", 1);
	trials_begin();
}

static void make_trunk(void)
{
	trunk_setup(.rails = RAILS, .leave_net = true, .ring_size = 128, .reconnect_ms = 600000);
}

static void run_trial(enum upset upset, enum moment moment, uint64_t n)
{
	struct trial trial = plan(upset, moment, n);

	trial_run(&trial);
	WAIT_FOR(trunk_number(TRUNK, "rails") == RAILS);
	model("clear");
	host_barrier();
}

static void end(unsigned int net_rings)
{
	trial_run(&(struct trial){ .memory = BY_KERNEL_POOL });
	trials_check_idle(net_rings);
}

static void teardown(void)
{
	begin();
	make_trunk();
	for (uint64_t n = seed; n < seed + rounds; n++) {
		for (enum moment moment = 0; moment < NR_MOMENTS; moment++)
			run_trial(test->arg[0], moment, n);
	}
	end(0);
}

#define TEARDOWN(id, upset) \
	VARIANT(id, teardown, .arg = { upset }, .model = true, .seconds = 24 * 3600)

TEARDOWN(kill, UPSET_KILL)
TEARDOWN(disable, UPSET_DISABLE)
TEARDOWN(rmdir, UPSET_RMDIR)
TEARDOWN(unbind_service, UPSET_UNBIND_SERVICE)
TEARDOWN(unbind_controller, UPSET_UNBIND_CONTROLLER)
TEARDOWN(unload, UPSET_UNLOAD)
TEARDOWN(unload_core, UPSET_UNLOAD_CORE)
TEARDOWN(pull, UPSET_PULL)
TEARDOWN(suspend, UPSET_SUSPEND)
TEARDOWN(dead_controller, UPSET_DEAD_CONTROLLER)

/* thunderbolt-net is on controller 0, beside a rail, and never loses its carrier */
TEST(net_survives, .model = true, .seconds = 24 * 3600)
{
	static const enum upset upsets[] = {
		UPSET_KILL, UPSET_DISABLE, UPSET_RMDIR, UPSET_UNBIND_SERVICE,
		UPSET_UNBIND_CONTROLLER, UPSET_PULL, UPSET_UNLOAD,
	};
	const char *path, *changes;

	begin();
	path = format("/sys/class/net/%s/carrier_changes", net_up_on(0));
	changes = format("%s", file_read("%s", path));
	make_trunk();
	for (uint64_t n = seed; n < seed + rounds; n++) {
		/* Not in a recovery, for which any frame may be the one that is lost */
		for (unsigned int i = 0; i < ARRAY_SIZE(upsets); i++)
			run_trial(upsets[i], IN_TRANSFER, n + i * NR_MEMORIES);
		check_net_works();
	}
	CHECK_STR(file_read("%s", path), changes);
	end(2);
}

/* The verdict on host B's shutdown is in its kernel log */
static void reboots(void)
{
	struct trial trial;

	if (!restarted) {
		trial = plan(UPSET_REBOOT, test->arg[0], trial_setting("TB_SOAK_SEED", 1));
		trial.victim = HOST_B;
		trials_begin();
		net_up_on(0);
		trunk_setup(.rails = RAILS, .leave_net = true, .reconnect_ms = 1000);
		trial_run(&trial);
		trials_check_idle(0);
		peer_restart();
	}
	trunk_setup(.rails = 4);
	check_trunk_works(TRUNK, 4);
}

VARIANT(reboot_in_handshake, reboots, .arg = { IN_HANDSHAKE }, .model = true, .seconds = 600)
VARIANT(reboot_in_transfer, reboots, .arg = { IN_TRANSFER }, .model = true, .seconds = 600)
VARIANT(reboot_in_recovery, reboots, .arg = { IN_RECOVERY }, .model = true, .seconds = 600)
VARIANT(reboot_in_close, reboots, .arg = { IN_CLOSE }, .model = true, .seconds = 600)
