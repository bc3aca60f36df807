// SPDX-License-Identifier: GPL-2.0-only
/*
 * gpu.h on ROCm
 */

#include <hip/hip_runtime.h>
#include <stdio.h>

extern "C" {
#include "gpu.h"
}

#define GPU_CODE	static __device__
#define gpu_barrier()	__syncthreads()
#define gpu_relax()	__builtin_amdgcn_s_sleep(1)

#include "gpu_kernel.h"

/* Older headers lack this flag, and their runtimes refuse it */
#ifndef hipDeviceMallocUncached
#define hipDeviceMallocUncached	0x3
#endif

#define LANES	256
#define BLOCKS	64

static char message[256];

static bool succeeded(hipError_t error, const char *call)
{
	if (error != hipSuccess)
		snprintf(message, sizeof(message), "%s gave %s", call, hipGetErrorName(error));
	return error == hipSuccess;
}

#define HIP(call, ...)	succeeded(call(__VA_ARGS__), #call)

static __global__ void run_job(struct gpu_job job)
{
	struct gpu_lane lane = { blockIdx.x * LANES + threadIdx.x, gridDim.x * LANES };

	gpu_run(&job, lane);
}

const char *gpu_error(void)
{
	return message;
}

const char *gpu_open(void)
{
	static hipDeviceProp_t properties;
	int count;

	if (!HIP(hipGetDeviceCount, &count) || !HIP(hipSetDevice, 0) ||
	    !HIP(hipGetDeviceProperties, &properties, 0))
		return NULL;
	return properties.gcnArchName;
}

void *gpu_alloc(size_t size, bool uncached)
{
	void *ptr;

	if (uncached)
		return HIP(hipExtMallocWithFlags, &ptr, size, hipDeviceMallocUncached) ? ptr : NULL;
	return HIP(hipMalloc, &ptr, size) ? ptr : NULL;
}

bool gpu_range(void *ptr, void **base, size_t *size)
{
	return HIP(hipMemGetAddressRange, base, size, ptr);
}

void *gpu_register(void *host, size_t size)
{
	void *ptr;

	if (!HIP(hipHostRegister, host, size, hipHostRegisterMapped) ||
	    !HIP(hipHostGetDevicePointer, &ptr, host, 0))
		return NULL;
	return ptr;
}

bool gpu_launch(const struct gpu_job *job)
{
	bool wide = job->task == GPU_FILL || job->task == GPU_VERIFY;
	struct gpu_job copy = *job;
	void *args[] = { &copy };

	if (!HIP(hipLaunchKernel, (const void *)run_job, dim3(wide ? BLOCKS : 1), dim3(LANES),
		 args, 0, NULL))
		return false;

	/* The caller may wait for the mailbox, so the launch must not stay in a batch */
	(void)hipStreamQuery(NULL);
	return true;
}

bool gpu_wait(void)
{
	return HIP(hipStreamSynchronize, NULL);
}
