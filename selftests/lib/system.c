// SPDX-License-Identifier: GPL-2.0-only
/*
 * Files, processes and memory
 */

#include <limits.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#include "test.h"

#define VALUE_MAX	4096
#define MODEL_COMMAND	"usb4-model"

static __printf(1, 0) char *vformat(const char *fmt, va_list args)
{
	int saved = errno;
	char *text;

	if (vasprintf(&text, fmt, args) < 0)
		abort();
	errno = saved;
	return text;
}

char *format(const char *fmt, ...)
{
	va_list args;
	char *text;

	va_start(args, fmt);
	text = vformat(fmt, args);
	va_end(args);
	return text;
}

static __printf(2, 0) int vopen(int flags, const char *fmt, va_list args)
{
	char path[PATH_MAX];

	vsnprintf(path, sizeof(path), fmt, args);
	return open(path, flags | O_CLOEXEC);
}

int file_write(const char *value, const char *fmt, ...)
{
	int fd, ret, saved;
	va_list args;

	va_start(args, fmt);
	fd = vopen(O_WRONLY, fmt, args);
	va_end(args);
	if (fd < 0)
		return -1;
	ret = dprintf(fd, "%s\n", value) < 0 ? -1 : 0;
	saved = errno;
	close(fd);
	errno = saved;
	return ret;
}

static __printf(1, 0) const char *vread(const char *fmt, va_list args)
{
	static __thread char values[8][VALUE_MAX];
	static __thread unsigned int next;
	char *value = values[next++ % ARRAY_SIZE(values)];
	int fd = vopen(O_RDONLY, fmt, args);
	ssize_t len;

	if (fd < 0)
		return NULL;
	len = read(fd, value, VALUE_MAX - 1);
	close(fd);
	if (len < 0)
		return NULL;
	value[len - (len && value[len - 1] == '\n')] = 0;
	return value;
}

const char *file_try_read(const char *fmt, ...)
{
	const char *value;
	va_list args;

	va_start(args, fmt);
	value = vread(fmt, args);
	va_end(args);
	return value;
}

const char *file_read(const char *fmt, ...)
{
	const char *value;
	va_list args;

	va_start(args, fmt);
	value = vread(fmt, args);
	va_end(args);
	if (!value) {
		va_start(args, fmt);
		test_fail("cannot read %s: %m", vformat(fmt, args));
	}
	return value;
}

bool file_exists(const char *fmt, ...)
{
	va_list args;
	int fd;

	va_start(args, fmt);
	fd = vopen(O_PATH, fmt, args);
	va_end(args);
	return fd >= 0 && !close(fd);
}

uint64_t now_ns(void)
{
	struct timespec ts;

	clock_gettime(CLOCK_MONOTONIC, &ts);
	return ts.tv_sec * NS_PER_S + ts.tv_nsec;
}

void *alloc_pages(size_t size)
{
	void *mem = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(mem != MAP_FAILED);
	return mem;
}

pid_t child_fork(void)
{
	return SYS(fork());
}

int child_wait(pid_t pid)
{
	int status;

	SYS(TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)));
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static pid_t spawn(const char *command, int out)
{
	pid_t pid = child_fork();

	if (!pid) {
		dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
		dup2(out, STDOUT_FILENO);
		execl("/bin/sh", "sh", "-c", command, NULL);
		_exit(127);
	}
	return pid;
}

pid_t shell_start(const char *fmt, ...)
{
	va_list args;
	pid_t pid;

	va_start(args, fmt);
	/* Standard output is for TAP */
	pid = spawn(vformat(fmt, args), STDERR_FILENO);
	va_end(args);
	return pid;
}

char *shell(const char *fmt, ...)
{
	char *command, *output = NULL;
	int fds[2], status;
	size_t size = 0;
	va_list args;
	ssize_t len;
	FILE *file;
	pid_t pid;

	va_start(args, fmt);
	command = vformat(fmt, args);
	va_end(args);

	SYS(pipe2(fds, O_CLOEXEC));
	pid = spawn(command, fds[1]);
	close(fds[1]);
	file = fdopen(fds[0], "r");
	CHECK(file);
	len = getdelim(&output, &size, 0, file);
	fclose(file);
	if (len <= 0)
		output = format("%s", "");
	else if (output[len - 1] == '\n')
		output[len - 1] = 0;

	status = child_wait(pid);
	if (status)
		test_fail("\"%s\" ended with %d: %s", command, status, output);
	return output;
}

static bool is_blocked(pid_t tid, long nr)
{
	const char *call = file_read("/proc/%d/syscall", tid);
	char *end;

	return strtol(call, &end, 10) == nr && end != call &&
	       strstr(file_read("/proc/%d/stat", tid), ") S ");
}

void wait_blocked(pid_t tid, long nr)
{
	WAIT_FOR(is_blocked(tid, nr));
}

static bool on_path(const char *name)
{
	char *path = format("%s", getenv("PATH") ?: "");

	while (path) {
		if (file_exists("%s/%s", strsep(&path, ":"), name))
			return true;
	}
	return false;
}

void need_program(const char *name)
{
	if (!on_path(name))
		test_skip("needs %s", name);
}

int poll_one(int fd, int events, int ms)
{
	struct timespec limit = { .tv_sec = ms / 1000, .tv_nsec = ms % 1000 * NS_PER_MS };
	struct pollfd p = { .fd = fd, .events = events };

	/* Not poll(), which some architectures lack, for when_blocked() */
	return TEMP_FAILURE_RETRY(ppoll(&p, 1, ms < 0 ? NULL : &limit, NULL)) < 0 ?
	       POLLNVAL : p.revents;
}

int poll_wait(int fd, int events)
{
	return CHECK_NE(poll_one(fd, events, WAIT_SECONDS * 1000), 0);
}

bool on_model(void)
{
	return on_path(MODEL_COMMAND);
}

char *model(const char *fmt, ...)
{
	va_list args;
	char *text;

	va_start(args, fmt);
	text = vformat(fmt, args);
	va_end(args);
	return shell("exec %s %s", MODEL_COMMAND, text);
}

long long model_counter(const char *key)
{
	return atoll(model("get %s", key));
}
