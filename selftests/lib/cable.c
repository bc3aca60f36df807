// SPDX-License-Identifier: GPL-2.0-only
/*
 * Cables, thunderbolt-net and plain streams
 */

#include <arpa/inet.h>
#include <glob.h>
#include <net/if.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "cable.h"
#include "trunk.h"

#define NET_PORT	20405
/* Thunderbolt-net has 8, and trunks start from the top */
#define PLAIN_HOPID	"9"

/* The last component of match @n, or NULL */
static char *glob_name(const char *pattern, size_t n)
{
	char *name = NULL;
	glob_t found;

	if (glob(pattern, 0, NULL, &found))
		return NULL;
	if (n < found.gl_pathc)
		name = format("%s", strrchr(found.gl_pathv[n], '/') + 1);
	globfree(&found);
	return name;
}

static char *find_service(const char *cable, const char *key, unsigned int skip)
{
	char *name;

	for (size_t i = 0; (name = glob_name(format(TB_DEVICES "/%s.*", cable), i)); i++) {
		if (!strcmp(file_try_read(TB_DEVICES "/%s/key", name) ?: "", key) && !skip--)
			break;
	}
	return name;
}

const char *cable_service(const char *cable, const char *key)
{
	return find_service(cable, key, 0);
}

static const char *cable_name(unsigned int n)
{
	char *name = find_service("*", "stream", n);

	return name ? strsep(&name, ".") : NULL;
}

unsigned int cable_count(void)
{
	unsigned int count = 0;

	while (cable_name(count))
		count++;
	return count;
}

void need_cables(unsigned int count)
{
	if (cable_count() != count && on_model() && model_counter("links") == count)
		WAIT_FOR(cable_count() == count);
	if (cable_count() != count)
		test_skip("needs %u cables to other hosts, and has %u", count, cable_count());
}

static uint64_t hash(const char *text)
{
	uint64_t sum = 0;

	while (*text)
		sum = (sum + *text++) * 0x100000001b3ULL;
	return sum;
}

uint64_t cable_id(const char *cable)
{
	/* A sum would be the same for two crossed cables with consecutive UUIDs */
	return hash(file_read(TB_DEVICES "/%s/unique_id", cable)) *
	       hash(file_read(TB_DEVICES "/%d-0/unique_id", atoi(cable)));
}

const char *cable_shared(unsigned int n)
{
	const char *name = cable_name(n);
	uint64_t id;

	if (host == HOST_A) {
		if (!name)
			test_skip("needs %u cables to a host with USB4STREAM", n + 1);
		host_send(cable_id(name));
		return name;
	}
	id = host_recv();
	for (unsigned int i = 0; (name = cable_name(i)); i++) {
		if (cable_id(name) == id)
			return name;
	}
	test_skip("a cable of host A does not lead here");
}

unsigned int cable_speed(const char *cable)
{
	return atoi(file_read(TB_DEVICES "/%s/tx_speed", cable)) *
	       atoi(file_read(TB_DEVICES "/%s/tx_lanes", cable));
}

const char *controller_pci(unsigned int controller)
{
	static const char *names[2];

	if (!names[controller])
		names[controller] = model("get c%u.pci", controller);
	return names[controller];
}

void controller_kill(unsigned int controller)
{
	const char *pci = model("get c%u.pci", controller);

	defer_shell("cd " NHI_DRIVER "; echo %s >unbind; usb4-model clear; echo %s >bind; %s",
		    pci, pci, "pair-expect-log");
	shell("pair-expect-log '%s' 'controller does not answer'", pci);
	model("kill %u", controller);
}

const char *controller_cable(unsigned int controller)
{
	const char *name = NULL;
	glob_t found;

	if (!glob(format(NHI_DRIVER "/%s/domain*/*-0/*-[1-9]", controller_pci(controller)), 0,
		  NULL, &found)) {
		name = format("%s", basename(found.gl_pathv[0]));
		globfree(&found);
	}
	return name;
}

/* From the range for documentation, so that no real network is shadowed */
const char *net_address(enum host whose)
{
	return whose == HOST_A ? "192.0.2.1" : "192.0.2.2";
}

/* Its unprompted packets would use up faults that are meant for a trunk's frames */
static void ipv6_off(const char *name)
{
	const char *path = format("/proc/sys/net/ipv6/conf/%s/disable_ipv6", name);

	if (!file_exists("%s", path) || strcmp(file_read("%s", path), "0"))
		return;
	defer_shell("[ ! -e '%s' ] || echo 0 >'%s'", path, path);
	SYS(file_write("1", "%s", path));
}

const char *net_up(const char *cable)
{
	const char *name = glob_name(format(TB_DEVICES "/%s.*/net/*", cable), 0);

	if (!name)
		test_skip("needs thunderbolt-net on both hosts");
	if (strtol(file_read("/sys/class/net/%s/flags", name), NULL, 0) & IFF_UP)
		test_skip("%s is in use", name);
	need_program("ip");
	CHECK(!strchr(name, '\''));

	ipv6_off(name);
	/* It goes with its cable */
	defer_shell("[ ! -e '/sys/class/net/%s' ] || ip link set dev '%s' down", name, name);
	defer_shell("ip address flush to %s/32", net_address(host));
	shell("ip address add %s/30 dev '%s' && ip link set dev '%s' up",
	      net_address(host), name, name);
	WAIT_FOR(!strcmp(file_read("/sys/class/net/%s/carrier", name), "1"));
	host_barrier();
	return name;
}

const char *net_up_on(unsigned int controller)
{
	const char *cable;

	WAIT_FOR((cable = controller_cable(controller)) &&
		 glob_name(format(TB_DEVICES "/%s.*/net/*", cable), 0));
	return net_up(cable);
}

void check_net_works(void)
{
	struct sockaddr_in at = { .sin_family = AF_INET, .sin_port = htons(NET_PORT) };
	int sock = SYS(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)), fd = sock;
	int one = 1;

	at.sin_addr.s_addr = inet_addr(net_address(HOST_B));
	if (host == HOST_B) {
		SYS(setsockopt(sock, SOL_SOCKET, SO_REUSEADDR, &one, sizeof(one)));
		SYS(bind(sock, (struct sockaddr *)&at, sizeof(at)));
		SYS(listen(sock, 1));
		tell_peer();
		fd = SYS(accept4(sock, NULL, NULL, SOCK_CLOEXEC));
		close(sock);
	} else {
		host_recv();
		SYS(connect(sock, (struct sockaddr *)&at, sizeof(at)));
	}
	for (enum host from = HOST_A; from <= HOST_B; from++)
		(host == from ? data_write : data_read)(fd, 300001, from, 0);
	close(fd);
	host_barrier();
}

const char *plain_stream_mkdir(const char *cable, const char *name)
{
	const char *group = format(CONFIGFS "/stream/%s", cable_service(cable, "stream"));

	if (!mkdir(group, 0755))
		defer_rmdir("%s", group);
	SYS(mkdir(format("%s/%s", group, name), 0755));
	defer_rmdir("%s/%s", group, name);
	return format("%s/%s", group, name);
}

const char *plain_stream_create(const char *cable)
{
	const char *dir = plain_stream_mkdir(cable, "kselft");

	/* Its protocol has no way to tell whether the peer is ready */
	if (on_model()) {
		defer_shell("usb4-model expect none");
		model("expect unready-path empty-ring stopped-ring stuck-teardown");
	}
	/* Before either has HopIDs that the other would take as its defaults */
	host_barrier();
	SYS(file_write(PLAIN_HOPID, "%s/in_hopid", dir));
	SYS(file_write(PLAIN_HOPID, "%s/out_hopid", dir));
	host_barrier();
	return format("/dev/tbstream%s", file_read("%s/index", dir));
}

void check_plain_stream_works(int fd)
{
	/* A plain stream does not wait for the peer to open */
	host_barrier();
	for (enum host from = HOST_A; from <= HOST_B; from++)
		(host == from ? data_write : data_read)(fd, 300001, from, 0);
	host_barrier();
}
