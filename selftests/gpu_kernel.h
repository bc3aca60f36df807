/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The code that runs on the GPU, as both C and HIP. The includer defines:
 *
 * GPU_CODE       the qualifiers of such a function
 * gpu_barrier()  waits for the other lanes. Jobs that use it have one block.
 * gpu_relax()    is called while spinning
 *
 * Atomic builtins have system scope in HIP.
 */

#ifndef TB_SELFTEST_GPU_KERNEL_H
#define TB_SELFTEST_GPU_KERNEL_H

#include "gpu.h"

/* Lane @id of @count takes every such word */
struct gpu_lane {
	size_t id;
	size_t count;
};

GPU_CODE uint64_t gpu_word(uint64_t seed, size_t index)
{
	return (((seed + 1) << 32) + index) * 0x9e3779b97f4a7c15ULL;
}

GPU_CODE void gpu_fill_part(const struct gpu_job *job, struct gpu_lane lane, size_t part)
{
	for (size_t i = part * job->words + lane.id; i < (part + 1) * job->words; i += lane.count)
		job->out[i] = gpu_word(job->out_seed, i);
	/* Or the controller may send what was there before */
	__atomic_thread_fence(__ATOMIC_RELEASE);
}

GPU_CODE void gpu_verify_part(const struct gpu_job *job, struct gpu_lane lane, size_t part)
{
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	for (size_t i = part * job->words + lane.id; i < (part + 1) * job->words; i += lane.count) {
		if (job->in[i] != gpu_word(job->in_seed, i))
			__atomic_store_n(&job->mailbox->wrong, i + 1, __ATOMIC_RELAXED);
	}
}

GPU_CODE void gpu_announce(const struct gpu_job *job, struct gpu_lane lane, uint64_t ready)
{
	gpu_barrier();
	if (!lane.id)
		__atomic_store_n(&job->mailbox->ready, ready, __ATOMIC_RELEASE);
}

/*
 * Also true once the connection has ended, which sets the top bit. Relaxed,
 * because an acquire would empty the caches that gpu_watch() keeps full.
 */
GPU_CODE bool gpu_arrived(const struct gpu_job *job, size_t part)
{
	return __atomic_load_n(job->recvs, __ATOMIC_RELAXED) > job->recvs_before + part;
}

GPU_CODE void gpu_lockstep(const struct gpu_job *job, struct gpu_lane lane)
{
	for (unsigned int step = 0; step < job->steps; step++) {
		gpu_fill_part(job, lane, step);
		gpu_announce(job, lane, step + 1);
		while (!gpu_arrived(job, step))
			gpu_relax();
		gpu_verify_part(job, lane, step);
	}
}

/* Ordinary loads, since volatile and atomic ones go past the caches */
GPU_CODE uint64_t gpu_touch(const struct gpu_job *job, struct gpu_lane lane)
{
	uint64_t sum = 0;

	__asm__ __volatile__("" : : : "memory");
	for (size_t i = lane.id; i < job->words; i += lane.count)
		sum += job->in[i];
	return sum;
}

GPU_CODE void gpu_watch(const struct gpu_job *job, struct gpu_lane lane)
{
	uint64_t sum = gpu_touch(job, lane);

	gpu_announce(job, lane, 1);
	while (!gpu_arrived(job, 0)) {
		sum += gpu_touch(job, lane);
		gpu_relax();
	}
	__atomic_store_n(&job->mailbox->sum, sum, __ATOMIC_RELAXED);
}

GPU_CODE void gpu_run(const struct gpu_job *job, struct gpu_lane lane)
{
	if (job->task == GPU_FILL)
		gpu_fill_part(job, lane, 0);
	if (job->task == GPU_LOCKSTEP)
		gpu_lockstep(job, lane);
	if (job->task == GPU_WATCH || job->task == GPU_WATCH_AND_VERIFY)
		gpu_watch(job, lane);
	if (job->task == GPU_VERIFY || job->task == GPU_WATCH_AND_VERIFY)
		gpu_verify_part(job, lane, 0);
}

#endif
