// SPDX-License-Identifier: GPL-2.0-only
/*
 * What plain streams must do whichever version of the driver the peer has
 */

#include "lib/stream.h"

#define LENGTH		(MiB + 123)

/* Arguments: the host that writes, and busy_poll */
static void transfer(void)
{
	bool writer = host == test->arg[0];
	int fd;

	stream_setup();
	SYS(stream_set(STREAM, "busy_poll", test->arg[1]));
	fd = stream_open(writer ? O_WRONLY : O_RDONLY);
	host_barrier();
	if (writer)
		data_write(fd, LENGTH, 1, 0);
	else
		data_read(fd, LENGTH, 1, 0);
	/* An old writer loses what is still queued when it closes */
	host_barrier();
	if (!writer)
		check_eof(fd);
	SYS(close(fd));
}

VARIANT(a_to_b, transfer, .arg = { HOST_A });
VARIANT(b_to_a, transfer, .arg = { HOST_B });
VARIANT(a_to_b_polling, transfer, .arg = { HOST_A, 1 });
VARIANT(b_to_a_polling, transfer, .arg = { HOST_B, 1 });

/*
 * The hosts take turns, opening anew each time. Unless the argument has them
 * meet, only the drivers' fixed delays keep the turns apart, and a host that
 * is short of processor time overruns those.
 */
static void take_turns(void)
{
	bool meet = test->arg[0];

	stream_setup();
	for (unsigned int turn = 0; turn < 4; turn++) {
		bool writer = host == turn % 2;
		int fd = stream_open(writer ? O_WRONLY : O_RDONLY);

		if (meet)
			host_barrier();
		if (writer) {
			data_write(fd, 100, turn, 0);
		} else {
			data_read(fd, 100, turn, 0);
			check_eof(fd);
		}
		SYS(close(fd));
		if (meet)
			host_barrier();
	}
}

VARIANT(request_and_reply, take_turns, .arg = { true });
VARIANT(request_and_reply_unprompted, take_turns);
