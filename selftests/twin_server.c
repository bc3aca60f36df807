// SPDX-License-Identifier: GPL-2.0-only
/*
 * Starts the twins of test programs for REMOTE_TYPE=tcp. This is for virtual
 * machines on a private network, where ssh takes longer than the tests do. It
 * has no authentication, and runs only programs from its own directory.
 */

#include <arpa/inet.h>
#include <libgen.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "lib/link.h"

static __noreturn void die(const char *what)
{
	fprintf(stderr, "twin_server: %s: %m\n", what);
	exit(1);
}

static bool read_name(int fd, char *name, size_t size)
{
	for (size_t i = 0; i < size && read(fd, name + i, 1) == 1 && name[i] != '/'; i++) {
		if (name[i] == '\n') {
			name[i] = 0;
			return true;
		}
	}
	return false;
}

static void start_twin(int fd, const char *name)
{
	char self[PATH_MAX] = {}, *path;
	int one = 1;

	if (fork())
		return;
	signal(SIGCHLD, SIG_DFL);
	if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
		die("readlink");
	path = format("%s/%s", dirname(self), name);
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &one, sizeof(one));
	dup2(fd, STDIN_FILENO);
	dup2(fd, STDOUT_FILENO);
	execl(path, path, TWIN_OPTION, NULL);
	die(path);
}

static int serve(const char *address)
{
	struct sockaddr_in at = { .sin_family = AF_INET, .sin_port = htons(TWIN_PORT) };
	int server = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	char name[NAME_MAX];
	int one = 1;

	errno = EINVAL;
	if (inet_pton(AF_INET, address, &at.sin_addr) != 1 ||
	    setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &one, sizeof(one)) ||
	    bind(server, (struct sockaddr *)&at, sizeof(at)) || listen(server, 4))
		die(address);
	signal(SIGCHLD, SIG_IGN);

	for (;;) {
		int fd = accept4(server, NULL, NULL, SOCK_CLOEXEC);

		if (fd < 0)
			die("accept");
		if (read_name(fd, name, sizeof(name))) {
			if (!*name)
				return 0;
			start_twin(fd, name);
		}
		close(fd);
	}
}

static int stop(const char *address)
{
	int fd = twin_connect(address, "");

	if (fd < 0)
		die(address);
	/* This host may power off next, so see that the request has arrived */
	poll_one(fd, POLLIN, WAIT_SECONDS * 1000);
	return 0;
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "--listen"))
		return serve(argv[2]);
	if (argc == 3 && !strcmp(argv[1], "--stop"))
		return stop(argv[2]);
	fprintf(stderr, "Usage: twin_server --listen ADDRESS | --stop ADDRESS\n");
	return 2;
}
