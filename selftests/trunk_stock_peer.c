// SPDX-License-Identifier: GPL-2.0-only
/*
 * One host has trunks and the other has a kernel from before them
 */

#include "lib/cable.h"
#include "lib/trunk.h"

/* The host with trunks offers one throughout */
static bool begin(void)
{
	bool new = file_exists(TRUNKS);

	if (host_exchange(new) == new)
		test_skip("needs trunks on exactly one host");
	if (new) {
		trunk_create(TRUNK);
		trunk_set(TRUNK, "all_rings", "1");
		trunk_set(TRUNK, "enable", "1");
		trunk_wait_reason(TRUNK, "peer-unsupported");
	}
	host_barrier();
	return new;
}

TEST(peer_unsupported)
{
	unsigned int cables = cable_count();
	char byte = 0;
	int fd;

	if (begin()) {
		fd = trunk_open(TRUNK, O_RDWR | O_NONBLOCK);
		CHECK_ERRNO(write(fd, &byte, 1), EAGAIN);
		CHECK_EQ(trunk_info(fd).state, TBTRUNK_STATE_CONNECTING);
	}
	host_barrier();
	CHECK_GE(cables, 1);
	CHECK_EQ(cable_count(), cables);
}

TEST(plain_stream_and_network, .seconds = 120)
{
	bool new = begin();
	const char *cable = cable_shared(0);
	int fd;

	net_up(cable);
	fd = SYS(open(plain_stream_create(cable), O_RDWR));
	check_net_works();
	check_plain_stream_works(fd);

	/* The old host sees the properties change under its connections */
	if (new)
		trunk_drop();
	check_plain_stream_works(fd);
	check_net_works();
	close(fd);
}
