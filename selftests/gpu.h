/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * All that gpu_cases.c needs of a GPU. gpu_hip.hip provides it with ROCm, and
 * gpu_udmabuf.c with a thread and udmabuf.
 */

#ifndef TB_SELFTEST_GPU_H
#define TB_SELFTEST_GPU_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum gpu_task {
	/* Writes @out */
	GPU_FILL,
	/* Checks @in */
	GPU_VERIFY,
	/* For each step: writes a part of @out, waits for that of @in, and checks it */
	GPU_LOCKSTEP,
	/* Reads @in over and over until it has been received */
	GPU_WATCH,
	GPU_WATCH_AND_VERIFY,
};

/**
 * struct gpu_mailbox - Host memory in which a job reports
 * @ready: Parts of @out that can be sent, or 1 once @in is being watched
 * @wrong: One more than the index of some word of @in that was wrong, or 0
 * @sum: Keeps reads from being optimized away
 */
struct gpu_mailbox {
	uint64_t ready;
	uint64_t wrong;
	uint64_t sum;
};

/**
 * struct gpu_job - One launch. The pointers are the GPU's.
 * @task: What to do
 * @steps: Number of parts in @out and @in
 * @words: Length of a part
 * @out: Data to send
 * @in: Data that is received
 * @out_seed: Selects the pattern of @out
 * @in_seed: And of @in
 * @recvs: The count of receives in the status page
 * @recvs_before: Its value before the first part arrives
 * @mailbox: For the results
 */
struct gpu_job {
	enum gpu_task task;
	unsigned int steps;
	size_t words;
	uint64_t *out;
	const uint64_t *in;
	uint64_t out_seed;
	uint64_t in_seed;
	const uint64_t *recvs;
	uint64_t recvs_before;
	struct gpu_mailbox *mailbox;
};

/* Gives the device's name, or NULL if there is none */
const char *gpu_open(void);
/* Why the last call failed. Those that return a pointer or a bool can. */
const char *gpu_error(void);

void *gpu_alloc(size_t size, bool uncached);
/* The allocation that holds @ptr */
bool gpu_range(void *ptr, void **base, size_t *size);
/* Gives the GPU's address for host memory */
void *gpu_register(void *host, size_t size);

/* One job runs at a time. Its end is a system-scope release. */
bool gpu_launch(const struct gpu_job *job);
bool gpu_wait(void);

#endif
