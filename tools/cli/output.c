// SPDX-License-Identifier: GPL-2.0-only
/* A received file, which gets its name only once it is whole */

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "transfer.h"

/* @target is empty if the data goes straight to a pipe or a device */
static char target[PATH_MAX], folder[PATH_MAX], partial[PATH_MAX + 32];
static sig_atomic_t partial_exists;

static void remove_partial(void)
{
	if (partial_exists)
		unlink(partial);
}

static void on_signal(int number)
{
	remove_partial();
	signal(number, SIG_DFL);
	raise(number);
}

/* Where the file system can, the file has no name that a crash could leave */
static int create_partial(mode_t mode)
{
	static const int signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM };
	__u64 random;
	int fd;

	if (getrandom(&random, sizeof(random), 0) < 0)
		return -1;
	snprintf(partial, sizeof(partial), "%s/.tbstream-%016llx", folder, random);

	atexit(remove_partial);
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
		if (signal(signals[i], on_signal) == SIG_IGN)
			signal(signals[i], SIG_IGN);
	}

	fd = exists("/proc/self/fd") ? open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode) : -1;
	if (fd < 0) {
		fd = open(partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
		partial_exists = fd >= 0;
	}
	return fd;
}

static int create_beside_target(mode_t mode)
{
	snprintf(folder, sizeof(folder), "%s", dirname(text("%s", target)));
	return create_partial(mode);
}

static int replace(const char *path, const struct stat *old)
{
	mode_t mode = old->st_mode & 0777;
	int fd;

	if (access(path, W_OK) || !realpath(path, target))
		return -1;

	fd = create_beside_target(0600);
	if (fd < 0)
		return -1;

	/* What one group could do, another must not get */
	if (fchown(fd, old->st_uid, old->st_gid) && fchown(fd, -1, old->st_gid))
		mode &= ~0070;
	/* Some file systems have no modes */
	fchmod(fd, mode);
	return fd;
}

static bool is_standard_output(const struct stat *st)
{
	struct stat out;

	return !fstat(STDOUT_FILENO, &out) && out.st_dev == st->st_dev && out.st_ino == st->st_ino;
}

int output_open(const char *path)
{
	struct stat st;
	int fd = -1;

	if (!path)
		return STDOUT_FILENO;

	if (!stat(path, &st)) {
		if (is_standard_output(&st))
			return STDOUT_FILENO;
		fd = S_ISREG(st.st_mode) ? replace(path, &st) :
					   open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
	} else if (errno == ENOENT && *last_part(path)) {
		if (!lstat(path, &st))
			die(EXIT_FAILED, "cannot write %s: it is a link to nothing", path);
		snprintf(target, sizeof(target), "%s", path);
		fd = create_beside_target(0666);
	}

	if (fd < 0)
		die(EXIT_FAILED, "cannot write %s: %m", path);
	return fd;
}

int output_commit(int fd)
{
	int dir;

	/* Pipes and terminals have nothing to synchronise */
	if (fsync(fd) && errno != EINVAL && errno != EROFS)
		return -errno;
	if (!*target)
		return 0;

	if (!partial_exists &&
	    linkat(AT_FDCWD, text("/proc/self/fd/%d", fd), AT_FDCWD, partial, AT_SYMLINK_FOLLOW))
		return -errno;
	partial_exists = true;

	if (close(fd) || rename(partial, target))
		return -errno;
	partial_exists = false;

	dir = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (dir >= 0) {
		fsync(dir);
		close(dir);
	}
	return 0;
}
