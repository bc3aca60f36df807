// SPDX-License-Identifier: GPL-2.0-only
/*
 * Taking things away from under a trunk, and putting them back
 */

#include <linux/compiler.h>
#include <sys/stat.h>

#include "stream.h"
#include "trial.h"

static const char * const attributes[] = {
	"max_rails", "all_rings", "stripe_unit", "ring_size", "reconnect_ms", "enable",
};

static const char *values[ARRAY_SIZE(attributes)];
static const char *service;

const char *upset_name(enum upset upset)
{
	static const char * const names[NR_UPSETS] = {
		"no upset", "pull", "service unbind", "controller unbind", "suspend",
		"dead controller", "kill -9", "disable", "rmdir", "unload", "core unload", "reboot",
	};

	return names[upset];
}

static bool find_service(void)
{
	const char *cable = controller_cable(1);

	service = cable ? cable_service(cable, "stream") : NULL;
	return service && file_exists(STREAM_DRIVER "/%s", service);
}

/*
 * A dead controller stays so for longer than the core tries to read properties,
 * so a read that was under way fails on either host.
 */
void upset_expect_log(enum upset upset, bool victim)
{
	static const char unread[] = "failed read XDomain properties";

	if (upset != UPSET_DEAD_CONTROLLER)
		shell("pair-expect-log");
	else if (victim)
		shell("pair-expect-log '%s' '%s' 'controller does not answer'", unread,
		      controller_pci(1));
	else
		shell("pair-expect-log '%s'", unread);
}

void upset_prepare(enum upset upset)
{
	switch (upset) {
	case UPSET_PULL:
		defer_shell("usb4-model plug 1");
		break;
	case UPSET_UNBIND_SERVICE:
		WAIT_FOR(find_service());
		defer_write(service, STREAM_DRIVER "/bind");
		break;
	case UPSET_DEAD_CONTROLLER:
	case UPSET_UNBIND_CONTROLLER:
		defer_write(controller_pci(1), NHI_DRIVER "/bind");
		break;
	case UPSET_UNLOAD:
	case UPSET_UNLOAD_CORE:
		defer_shell("modprobe -a thunderbolt_net thunderbolt_stream");
		fallthrough;
	case UPSET_RMDIR:
		for (unsigned int i = 0; i < ARRAY_SIZE(attributes); i++)
			values[i] = format("%s", trunk_get(TRUNK, attributes[i]));
		break;
	default:
		break;
	}
}

void upset_do(enum upset upset, pid_t user)
{
	switch (upset) {
	case UPSET_PULL:
		model("pull 1");
		break;
	case UPSET_UNBIND_SERVICE:
		SYS(file_write(service, STREAM_DRIVER "/unbind"));
		break;
	case UPSET_UNBIND_CONTROLLER:
		SYS(file_write(controller_pci(1), NHI_DRIVER "/unbind"));
		break;
	case UPSET_DEAD_CONTROLLER:
		model("kill 1");
		break;
	case UPSET_SUSPEND:
		SYS(file_write("mem", "/sys/power/state"));
		break;
	case UPSET_KILL:
		SYS(kill(user, SIGKILL));
		break;
	case UPSET_DISABLE:
		trunk_set(TRUNK, "enable", "0");
		break;
	case UPSET_RMDIR:
	case UPSET_UNLOAD:
	case UPSET_UNLOAD_CORE:
		/* The trunk holds the module, and so does the user until it has gone */
		SYS(rmdir(TRUNKS "/" TRUNK));
		break;
	case UPSET_REBOOT:
		shell("pair-reboot --force");
		for (;;)
			pause();
	default:
		break;
	}
}

static void make_trunk(void)
{
	SYS(mkdir(TRUNKS "/" TRUNK, 0755));
	for (unsigned int i = 0; i < ARRAY_SIZE(attributes); i++)
		trunk_set(TRUNK, attributes[i], values[i]);
}

void upset_undo(enum upset upset)
{
	switch (upset) {
	case UPSET_PULL:
		model("plug 1");
		break;
	case UPSET_UNBIND_SERVICE:
		SYS(file_write(service, STREAM_DRIVER "/bind"));
		break;
	case UPSET_DEAD_CONTROLLER:
		SYS(file_write(controller_pci(1), NHI_DRIVER "/unbind"));
		shell("usb4-model clear && pair-expect-log");
		fallthrough;
	case UPSET_UNBIND_CONTROLLER:
		SYS(file_write(controller_pci(1), NHI_DRIVER "/bind"));
		break;
	case UPSET_DISABLE:
		trunk_set(TRUNK, "enable", "1");
		break;
	case UPSET_UNLOAD:
	case UPSET_UNLOAD_CORE:
		shell("%srmmod thunderbolt_stream %s && modprobe -a %s thunderbolt_stream",
		      UNLOAD_TRUNK_NET,
		      upset == UPSET_UNLOAD_CORE ? "thunderbolt_net thunderbolt" : "",
		      upset == UPSET_UNLOAD_CORE ? "thunderbolt_net" : "");
		fallthrough;
	case UPSET_RMDIR:
		make_trunk();
		break;
	default:
		break;
	}
}
