// SPDX-License-Identifier: GPL-2.0-only
/* The message channel between init and scripts/pair. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "guest.h"

#define HEADER_SIZE	5

static int channel = -1;

int channel_open(void)
{
	/* The port appears a little after its driver has probed. */
	while (channel < 0) {
		glob_t found;

		if (!glob("/dev/vport*p1", 0, NULL, &found)) {
			channel = open(found.gl_pathv[0], O_RDWR | O_CLOEXEC);
			globfree(&found);
		}
		if (channel < 0)
			usleep(10000);
	}
	return channel;
}

void channel_send(enum message type, const void *data, size_t len)
{
	static char buffer[HEADER_SIZE + MESSAGE_MAX];
	uint32_t size = len < MESSAGE_MAX ? len : MESSAGE_MAX;

	buffer[0] = type;
	memcpy(buffer + 1, &size, sizeof(size));
	memcpy(buffer + HEADER_SIZE, data, size);
	for (size_t at = 0; at < HEADER_SIZE + size;) {
		ssize_t done = write(channel, buffer + at, HEADER_SIZE + size - at);

		if (done < 0 && errno != EINTR)
			_exit(1);
		if (done > 0)
			at += done;
	}
}

void channel_send_text(enum message type, const char *text)
{
	channel_send(type, text, strlen(text));
}

static void channel_read(void *data, size_t len)
{
	for (size_t at = 0; at < len;) {
		ssize_t done = read(channel, (char *)data + at, len - at);

		if (done > 0)
			at += done;
		else if (!done)		/* until the port is known to be connected */
			usleep(10000);
		else if (errno != EINTR)
			check(-1, "read the channel");
	}
}

/* The data ends in a zero byte and lasts until the next call. */
enum message channel_receive(char **data, size_t *len)
{
	static char buffer[MESSAGE_MAX + 1];
	char header[HEADER_SIZE];
	uint32_t size;

	channel_read(header, sizeof(header));
	memcpy(&size, header + 1, sizeof(size));
	if (size > MESSAGE_MAX)
		die("a message of %u bytes is too long", size);
	channel_read(buffer, size);
	buffer[size] = '\0';
	*data = buffer;
	*len = size;
	return header[0];
}

/* Report, and wait to be switched off: an init that exits is a panic. */
void die(const char *format, ...)
{
	char text[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	if (channel < 0) {
		fprintf(stderr, "init: %s\n", text);
		_exit(1);
	}
	channel_send_text(MSG_FAILED, text);
	for (;;)
		pause();
}

void check(int result, const char *what)
{
	if (result < 0)
		die("cannot %s: %s", what, strerror(errno));
}
