// SPDX-License-Identifier: GPL-2.0-only
/*
 * main() of every test program: select the cases and report them in TAP
 */

#include <fnmatch.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "link.h"

#define DEFAULT_SECONDS	60

static struct test *tests;

void test_register(struct test *t)
{
	struct test **link = &tests;

	t->hosts = t->hosts ?: 2;
	t->seconds = t->seconds ?: DEFAULT_SECONDS;
	while (*link && (*link)->line <= t->line)
		link = &(*link)->next;
	t->next = *link;
	*link = t;
}

static const struct test *test_find(const char *name)
{
	const struct test *t = tests;

	while (t && strcmp(t->name, name))
		t = t->next;
	return t;
}

static int run_twin(struct session *s)
{
	struct link *link = &s->links[0];
	struct message m;

	/* Keep the link away from whatever a case reads or prints */
	link->in = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
	link->out = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
	dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
	dup2(STDERR_FILENO, STDOUT_FILENO);

	link_say(link, MSG_HELLO, 0, "");
	while (!s->broken && !interrupted && link_recv(link, &m)) {
		if (m.type == MSG_END && m.arg != KSFT_PASS)
			defer_run(true);
		if (m.type != MSG_RUN)
			continue;

		host = m.arg & ~RUN_RESTARTED;
		restarted = m.arg & RUN_RESTARTED;
		test = test_find(m.text);
		if (test)
			supervise(s);
		else
			link_say(link, MSG_VERDICT, KSFT_FAIL, "no such case");
		link_say(link, MSG_DONE, 0, "");
	}
	defer_run(true);
	return 0;
}

static const char *missing_peer(void)
{
	if (test->hosts > 1 && (!getenv("REMOTE_TYPE") || !getenv("REMOTE_ARGS")))
		return "no peer: set REMOTE_TYPE and REMOTE_ARGS";
	if (test->hosts > 2 && !getenv("REMOTE2_ARGS"))
		return "no third host: set REMOTE2_ARGS";
	return NULL;
}

static bool enabled(const char *variable)
{
	return *(getenv(variable) ?: "");
}

static void report(int verdict, const char *reason)
{
	if (verdict == KSFT_SKIP && enabled("TB_TEST_STRICT"))
		ksft_test_result_code(KSFT_FAIL, test->name, "would skip: %s", reason);
	else
		ksft_test_result_code(verdict, test->name, "%s", reason);
}

static void run_case(struct session *s)
{
	const char *missing = missing_peer();
	uint64_t start;

	if (missing) {
		report(KSFT_SKIP, missing);
		return;
	}
	if (interrupted)
		s->broken = "interrupted";
	for (unsigned int i = 0; i < test_links() && !s->broken; i++) {
		if (s->links[i].in < 0)
			s->broken = link_open(&s->links[i], HOST_B + i);
	}
	if (s->broken) {
		ksft_test_result_code(KSFT_FAIL, test->name, "not run: %s", s->broken);
		return;
	}

	start = now_ns();
	supervise(s);
	for (unsigned int i = 0; i < test_links(); i++)
		link_say(&s->links[i], MSG_END, s->verdict, "");
	if (s->verdict != KSFT_PASS) {
		defer_run(true);
		report(s->verdict, s->reason);
		return;
	}
	if (enabled("TB_TEST_TIMES"))
		ksft_print_msg("%s took %llu ms\n", test->name, (now_ns() - start) / NS_PER_MS);
	ksft_test_result_pass("%s\n", test->name);
}

/* A twin undoes its last changes when it sees end-of-file, and then exits */
static void dismiss(struct session *s, struct link *link)
{
	struct message m;

	if (link->in < 0)
		return;
	shutdown(link->out, SHUT_WR);
	while (poll_one(link->in, POLLIN, s->broken ? 5000 : 60000) > 0 && link_recv(link, &m))
		;
	if (s->broken && link->ssh > 0)
		kill(link->ssh, SIGTERM);
	link_close(link);
}

static bool matches(const char *pattern, const struct test *t)
{
	return !fnmatch(pattern + (*pattern == '-'), t->name, 0);
}

static bool selected(const struct test *t, char **patterns)
{
	bool any = false, wanted = false;

	for (; *patterns; patterns++) {
		if (**patterns != '-') {
			any = true;
			wanted |= matches(*patterns, t);
		} else if (matches(*patterns, t)) {
			return false;
		}
	}
	return wanted || !any;
}

static void check_patterns(char **patterns)
{
	for (; *patterns; patterns++) {
		const struct test *t = tests;

		while (t && !matches(*patterns, t))
			t = t->next;
		if (t)
			continue;
		fprintf(stderr, "No case matches \"%s\".\n", *patterns);
		fprintf(stderr, "Usage: %s [--list] [PATTERN | -PATTERN]...\n",
			program_invocation_short_name);
		exit(KSFT_FAIL);
	}
}

static void on_signal(int sig)
{
	interrupted = sig;
}

int main(int argc, char **argv)
{
	struct sigaction action = { .sa_handler = on_signal };
	bool list = argc > 1 && !strcmp(argv[1], "--list");
	char **patterns = argv + 1 + list;
	struct session s = {};
	unsigned int count = 0;

	for (unsigned int i = 0; i < MAX_LINKS; i++)
		s.links[i] = (struct link){ .in = -1, .out = -1 };
	place = mmap(NULL, sizeof(*place), PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (place == MAP_FAILED)
		ksft_exit_fail_perror("mmap");
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	signal(SIGPIPE, SIG_IGN);
	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	sigaction(SIGHUP, &action, NULL);

	if (argc == 2 && !strcmp(argv[1], TWIN_OPTION))
		return run_twin(&s);

	check_patterns(patterns);
	for (test = tests; test; test = test->next) {
		if (!selected(test, patterns))
			continue;
		count++;
		if (list)
			puts(test->name);
	}
	if (list)
		return 0;

	ksft_print_header();
	ksft_set_plan(count);
	for (test = tests; test; test = test->next) {
		if (selected(test, patterns))
			run_case(&s);
	}
	defer_run(true);
	for (unsigned int i = 0; i < MAX_LINKS; i++)
		dismiss(&s, &s.links[i]);

	ksft_print_cnts();
	if (ksft_get_fail_cnt())
		return KSFT_FAIL;
	return ksft_get_pass_cnt() ? KSFT_PASS : KSFT_SKIP;
}
