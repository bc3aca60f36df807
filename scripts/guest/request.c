// SPDX-License-Identifier: GPL-2.0-only
/* pair-barrier and pair-reboot: one request to init, chosen by our name. */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "guest.h"

static char ask(enum message type, const char *text)
{
	struct sockaddr_un address = { AF_UNIX, INIT_SOCKET };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	char request[1 + BARRIER_MAX + 1];
	int len = snprintf(request, sizeof(request), "%c%s", type, text);
	char answer;

	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) ||
	    send(fd, request, len, MSG_NOSIGNAL) < 0)
		err(1, "cannot reach init");
	if (recv(fd, &answer, 1, 0) != 1)
		errx(1, "init refused the request");
	return answer;
}

int main(int argc, char **argv)
{
	const char *word = argc > 1 ? argv[1] : "";

	if (!strcmp(program_invocation_short_name, "pair-reboot")) {
		if (argc > 2 || (argc == 2 && strcmp(word, "--force")))
			errx(2, "usage: pair-reboot [--force]");
		ask(MSG_REBOOT, word);
		return 1;
	}

	if (argc > 2 || *word == '-' || strlen(word) > BARRIER_MAX)
		errx(2, "usage: pair-barrier [NAME]");
	if (ask(MSG_BARRIER, word) != MSG_RELEASE)
		errx(1, "another host ended without reaching '%s'", word);
	return 0;
}
