// SPDX-License-Identifier: GPL-2.0-only
/*
 * What a case says to its supervisor, and through it to the other hosts
 */

#include <endian.h>
#include <sys/socket.h>

#include "link.h"

const struct test *test;
enum host host;
bool restarted;
struct place *place;
int worker_sockets[MAX_LINKS];

static void post(unsigned int link, int type, int arg, const void *text, size_t len)
{
	struct message m;

	message_init(&m, type, arg, text, len);
	if (TEMP_FAILURE_RETRY(send(worker_sockets[link], &m, MESSAGE_HEADER + m.len, 0)) < 0)
		_exit(KSFT_FAIL);
}

static __printf(3, 0) void post_text(int type, int arg, const char *fmt, va_list args)
{
	char text[HOST_MESSAGE_MAX];

	vsnprintf(text, sizeof(text), fmt, args);
	/* TAP has one line for each result */
	for (char *c = text; type != MSG_DEFER && (c = strchr(c, '\n'));)
		*c = ' ';
	post(0, type, arg, text, strlen(text));
}

void test_fail(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	post_text(MSG_VERDICT, KSFT_FAIL, fmt, args);
	va_end(args);
	/* Exiting would close files, and the peer might report that first */
	for (;;)
		pause();
}

void test_skip(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	post_text(MSG_VERDICT, KSFT_SKIP, fmt, args);
	va_end(args);
	for (;;)
		pause();
}

void test_note(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	post_text(MSG_NOTE, 0, fmt, args);
	va_end(args);
}

/* A place in the case says more than one in the helpers that it calls */
void test_mark(const char *file, int line)
{
	if (!strncmp(file, "lib/", 4))
		return;
	place->file = file;
	place->line = line;
}

static const char *where(const char *file, int line)
{
	if (file == place->file || !place->line)
		return format("%s:%d", file, line);
	return format("%s:%d, after %s:%d", file, line, place->file, place->line);
}

long long test_check(const char *file, int line, const char *text, long long left,
		     const char *op, long long right)
{
	bool ok;

	if (left == right)
		ok = *op != '!';
	else
		ok = *op == '!' || *op == (left < right ? '<' : '>');
	if (!ok)
		test_fail("%s: expected %s, got %lld and %lld (last errno: %m)",
			  where(file, line), text, left, right);
	return left;
}

void test_check_str(const char *file, int line, const char *text, const char *a, const char *b)
{
	test_mark(file, line);
	if (!a || strcmp(a, b))
		test_fail("%s: %s is \"%s\", expected \"%s\"",
			  where(file, line), text, a ?: "(missing)", b);
}

long long test_syscall(const char *file, int line, const char *text, long long ret, int error)
{
	int got = ret == -1 ? errno : 0;

	if (got != error)
		test_fail("%s: %s gave %s, expected %s", where(file, line), text,
			  got ? strerrorname_np(got) ?: format("errno %d", got) :
				format("%lld", ret),
			  error ? strerrorname_np(error) : "success");
	return ret;
}

void test_nap(const char *file, int line, const char *text, uint64_t start)
{
	uint64_t waited = now_ns() - start;

	if (waited > WAIT_SECONDS * NS_PER_S)
		test_fail("%s: waited in vain for %s", where(file, line), text);
	usleep(waited < 200 * NS_PER_MS ? 5000 : 40000);
}

static void take(unsigned int link, int type, void *buf, size_t size)
{
	struct message m;

	if (TEMP_FAILURE_RETRY(recv(worker_sockets[link], &m, sizeof(m), 0)) <= 0)
		_exit(KSFT_FAIL);
	if (m.type != type || m.len != size)
		test_fail("the hosts are out of step, after %s:%d", place->file, place->line);
	memcpy(buf, m.text, size);
}

void host_barrier(void)
{
	char none = 0;

	if (host != HOST_A)
		post(0, MSG_BARRIER, 0, &none, 0);
	for (unsigned int i = 0; i < test_links(); i++)
		take(i, MSG_BARRIER, &none, 0);
	for (unsigned int i = 0; host == HOST_A && i < test_links(); i++)
		post(i, MSG_BARRIER, 0, &none, 0);
}

void host_send(uint64_t value)
{
	value = htole64(value);
	post(0, MSG_DATA, 0, &value, sizeof(value));
}

uint64_t host_recv(void)
{
	uint64_t value;

	take(0, MSG_DATA, &value, sizeof(value));
	return le64toh(value);
}

uint64_t host_exchange(uint64_t value)
{
	host_send(value);
	return host_recv();
}

void host_exchange_buf(const void *mine, void *theirs, size_t size)
{
	CHECK_LE(size, HOST_MESSAGE_MAX);
	post(0, MSG_DATA, 0, mine, size);
	take(0, MSG_DATA, theirs, size);
}

void peer_forget(void)
{
	post(0, MSG_FORGET, 0, "", 0);
}

void peer_restart(void)
{
	post(0, MSG_RESTART, 0, "", 0);
	host_barrier();
}

void defer_rmdir(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	post_text(MSG_DEFER, DEFER_RMDIR, fmt, args);
	va_end(args);
}

void defer_rmdir_lazily(const char *path)
{
	post(0, MSG_DEFER, DEFER_RMDIR_LAZILY, path, strlen(path));
}

void defer_write(const char *value, const char *fmt, ...)
{
	char text[HOST_MESSAGE_MAX];
	size_t len = strlen(value) + 1;
	va_list args;

	CHECK_LE(len, sizeof(text) / 2);
	memcpy(text, value, len);
	va_start(args, fmt);
	len += vsnprintf(text + len, sizeof(text) - len, fmt, args);
	va_end(args);
	CHECK_LE(len, sizeof(text) - 1);
	post(0, MSG_DEFER, DEFER_WRITE, text, len);
}

void defer_shell(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	post_text(MSG_DEFER, DEFER_SHELL, fmt, args);
	va_end(args);
}
