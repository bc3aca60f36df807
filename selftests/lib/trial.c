// SPDX-License-Identifier: GPL-2.0-only
/*
 * Running a trial: start the user, time the upset, and judge what the user saw
 */

#include <glob.h>

#include "cable.h"
#include "trial.h"

/*
 * Longer than any timeout of the driver, and shorter than reconnect_ms. Naps
 * are counted, so time in which this host could not run does not count.
 */
#define HANG_NAPS	90

static struct user *user;
static struct outcome theirs;
static ino_t inode;
static long pinned;
static pid_t child;

static void note_stacks(pid_t pid)
{
	glob_t found;

	if (glob(format("/proc/%d/task/*/stack", pid), 0, NULL, &found))
		return;
	for (size_t i = 0; i < found.gl_pathc; i++)
		test_note("%s: %s", found.gl_pathv[i],
			  file_try_read("%s", found.gl_pathv[i]) ?: "");
}

static void watch_for_hang(void)
{
	unsigned int seen = 0, naps = 0;

	for (; naps < HANG_NAPS; naps = seen == user->progress ? naps + 1 : 0) {
		seen = user->progress;
		sleep(1);
	}

	note_stacks(getpid());
	note_stacks(child);
	test_note("%s", shell("cd " TRUNKS "/" TRUNK " && grep . state reason rail?/state"));
	/* Let the other host say as much */
	sleep(5);
	test_fail("hung");
}

/* Reading the first file brings the second up to date */
static long pinned_pages(void)
{
	const char *text = shell("grep -h nr_foll_pin_ /proc/sys/vm/stat_refresh /proc/vmstat");
	long acquired, released;

	if (sscanf(text, "%*s %ld %*s %ld", &acquired, &released) != 2)
		test_fail("no counts of pinned pages in \"%s\"", text);
	return acquired - released;
}

void trials_begin(void)
{
	WAIT_FOR(model_counter("links") == 2);
	need_cables(2);
	trunk_drop();
	defer_shell("usb4-model clear && usb4-model expect none && pair-expect-log");
	defer_rmdir(TRUNKS "/" TRUNK);
	/* Frames on a rail that has died can only be thrown away */
	model("expect stuck-teardown stopped-ring");

	user = mmap(NULL, sizeof(*user), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(user != MAP_FAILED);
	user->buf = dmabuf_create(UDMABUF, USER_MEMORY, O_RDWR);
	/* A mapping of the DMA-BUF itself could not be pinned */
	user->buf.mem = mmap(NULL, USER_MEMORY, PROT_READ | PROT_WRITE, MAP_SHARED,
			     user->buf.owner, 0);
	CHECK(user->buf.mem != MAP_FAILED);
	inode = dmabuf_inode(user->buf.fd);
	pinned = pinned_pages();
	thread_start(watch_for_hang);
}

static unsigned int running_rings(void)
{
	unsigned int count = 0;

	for (char *at = model("status"); (at = strstr(at, "x.enabled=1")); at++)
		count += strncmp(at - strlen("0.r"), "0.", 2) != 0;
	return count;
}

void trials_check_idle(unsigned int net_rings)
{
	WAIT_FOR(running_rings() == net_rings);
	CHECK_EQ(dmabuf_attachments(inode), 0);
	CHECK_EQ(pinned_pages(), pinned);
	user->progress++;
}

uint64_t trial_setting(const char *name, uint64_t fallback)
{
	const char *text = getenv(name);
	uint64_t value = fallback;
	char *end;

	if (host != HOST_A)
		return host_recv();
	if (text) {
		errno = 0;
		value = strtoull(text, &end, 10);
		if (errno || *end || *text < '0' || *text > '9')
			test_fail("%s must be a number, not \"%s\"", name, text);
	}
	host_send(value);
	return value;
}

static bool is_connected(void)
{
	return !strcmp(trunk_get(TRUNK, "state"), "connected");
}

/* Returns on the victim at the moment, and on the other host before it */
static void await_moment(const struct trial *t)
{
	/* In ms: about as long as each lasts, slowed down as it is */
	static const unsigned int spans[NR_MOMENTS] = { 120, 60, 400, 60 };
	uint64_t state = t->seed;

	if (t->moment == IN_HANDSHAKE || t->moment == IN_CLOSE) {
		if (host != t->victim)
			return;
		SYS(TEMP_FAILURE_RETRY(sem_wait(&user->cue)));
	} else {
		SYS(TEMP_FAILURE_RETRY(sem_wait(&user->cue)));
		/* Frames are still to come while the rings are being stopped */
		if (t->moment == IN_TRANSFER)
			model("fault stall after=2 ms=150");
		else if (host == t->victim)
			model("fault lose");
		host_barrier();
		user->parts++;
		if (host != t->victim)
			return;
		if (t->moment == IN_RECOVERY)
			WAIT_FOR(!is_connected());
	}
	usleep(random_range(&state, 0, spans[t->moment] * 1000));
}

static void await_peer(void)
{
	uint64_t packed = host_recv();

	theirs = (struct outcome){ .whole = packed & 1, .delivered = packed & 2 };
	user->alone = true;
}

static unsigned int allowed_errors(const struct trial *t)
{
	unsigned int broken = error_bit(EIO) | error_bit(ENOLINK) | error_bit(ETIMEDOUT);
	unsigned int gone = error_bit(EPIPE) | error_bit(ECONNRESET);
	unsigned int allowed = 0;

	/* A host that misses the peer's last reports only sees that it has gone */
	if (t->faulty || t->upset)
		allowed |= gone;
	if (t->upset == UPSET_REBOOT || (t->memory != BY_COPY && allowed &&
					 (t->faulty || t->upset < UPSET_KILL ||
					  t->moment == IN_RECOVERY)))
		allowed |= broken;
	if (t->upset == UPSET_DEAD_CONTROLLER && host == t->victim)
		allowed |= error_bit(EIO);
	if (t->upset > UPSET_KILL && host == t->victim)
		allowed |= error_bit(ENETDOWN);
	return allowed;
}

static void judge(const struct trial *t, int status)
{
	static const char * const moments[] = { "handshake", "transfer", "recovery", "close" };
	static const char * const memories[] = { "copies", "kernel pool", "user pool", "DMA-BUF" };
	bool killed = t->upset == UPSET_KILL && host == t->victim;
	const struct outcome *mine = &user->outcome;
	const char *wrong = NULL;

	if (status && (!killed || status != 128 + SIGKILL))
		wrong = format("the user ended with %d", status);
	else if (mine->errors & ~allowed_errors(t))
		wrong = format("errors %#x", mine->errors);
	else if (!mine->whole &&
		 t->upset < (t->memory == BY_COPY ? UPSET_DEAD_CONTROLLER : UPSET_KILL))
		wrong = format("data is missing, with errors %#x", mine->errors);
	else if (!mine->whole && !killed && theirs.delivered)
		wrong = "data is missing that the peer was told had arrived";
	else if (mine->whole && t->upset >= UPSET_KILL && t->moment != IN_CLOSE &&
		 host != t->victim)
		wrong = "the transfer outlived the upset";

	if (wrong)
		test_fail("%s: %s, %s on %c in the %s", wrong, memories[t->memory],
			  upset_name(t->upset), 'A' + t->victim, moments[t->moment]);
}

unsigned int trial_run(const struct trial *t)
{
	bool victim = t->upset && host == t->victim;
	/* The cable comes back either under the transfer or after it */
	bool early = t->upset < UPSET_DEAD_CONTROLLER && t->seed & 8;
	bool shared = t->memory == BY_USER_POOL || t->memory == BY_DMABUF;
	pthread_t listener;
	int status;

	SYS(sem_init(&user->cue, true, 0));
	user->outcome = (struct outcome){};
	user->alone = false;
	user->parts = !t->upset ? 1 : t->moment == IN_CLOSE ? USER_PARTS :
		      t->moment == IN_HANDSHAKE ? USER_PARTS - 1 : 1;
	if (t->upset)
		upset_expect_log(t->upset, victim);
	if (victim)
		upset_prepare(t->upset);
	if (victim && (t->moment == IN_HANDSHAKE || t->moment == IN_CLOSE))
		model("fault ctl-delay count=%u ms=20", t->moment == IN_CLOSE ? 40 : 12);
	if (t->upset)
		host_barrier();

	child = child_fork();
	if (!child)
		user_run(user, t);

	if (t->upset == UPSET_REBOOT) {
		await_moment(t);
		if (victim) {
			host_exchange(0);
			upset_do(t->upset, child);
		}
		host_recv();
		peer_forget();
		tell_peer();
		WAIT_FOR(!cable_count());
		theirs = (struct outcome){};
		user->alone = true;
		user->parts = USER_PARTS;
		judge(t, child_wait(child));
		return user->outcome.resets;
	}

	if (t->upset) {
		await_moment(t);
		if (victim)
			upset_do(t->upset, child);
		host_barrier();
		user->parts = USER_PARTS;
	}
	listener = thread_start(await_peer);
	if (victim && early)
		upset_undo(t->upset);
	status = child_wait(child);

	/* The memory is ours again, while the peer may still be sending */
	if (shared)
		guard_fill(user->buf.mem, user_rx_space(t));
	user->progress++;
	if (victim && !early)
		upset_undo(t->upset);
	host_send(user->outcome.whole | user->outcome.delivered << 1);
	thread_join(listener);
	if (shared)
		guard_check(user->buf.mem, user_rx_space(t));

	judge(t, status);
	return user->outcome.resets;
}
