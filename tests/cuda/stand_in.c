/* A stand-in for libcuda.so.1 with two GPUs, to be preloaded so that it also comes before libibverbs.
 *
 * A device address faults when the CPU touches it. The bytes behind it are a memfd, which is what gets exported
 * as a "dma-buf" and what is registered in the address's place, so only the RDMA device can reach them.
 * A call that NVIDIA's driver would refuse is refused. Each allocation is reported on stderr when it is freed.
 *
 * STAND_IN_CUDA_LACKS may hold: gpus, export (the driver has no dma-buf), import (the adapter has none), peer.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
       INVALID_CONTEXT = 201, NOT_SUPPORTED = 801 };
enum { GPUS = 2, GPU_BYTES = 256 << 20, PAGE = 4096, MOST_ALLOCATIONS = 1024 };
/* cuMemAlloc promises no more alignment than this. */
enum { MISALIGNMENT = 256 };

struct allocation {
	/* Zero while the entry is not in use. */
	_Atomic uint64_t start;
	size_t bytes;
	char *shadow;
	int fd, gpu;
	bool synchronous;
	uint64_t exported, exported_bytes;
	int through_dmabuf, through_peer;
};

static struct allocation allocations[MOST_ALLOCATIONS];
static atomic_int count, retained[GPUS];
static atomic_bool initialized;
static _Thread_local atomic_int *current;

static bool lacks(const char *what) { return strstr(getenv("STAND_IN_CUDA_LACKS") ?: "", what); }

static struct allocation *find(uint64_t address, size_t bytes)
{
	for (struct allocation *each = allocations; each < allocations + count; each++)
		if (each->start && address >= each->start + MISALIGNMENT && address + bytes <= each->start + each->bytes)
			return each;
	return NULL;
}

#define NEED_GPU(gpu) if (!initialized) return NOT_INITIALIZED; else if ((unsigned)(gpu) >= GPUS) return INVALID_DEVICE
#define NEED_CONTEXT if (!current || !*current) return INVALID_CONTEXT
#define NEED_RANGE(address, bytes) struct allocation *it = find(address, bytes); if (!it) return INVALID_VALUE

int cuInit(unsigned flags) { return flags ? INVALID_VALUE : lacks("gpus") ? NO_DEVICE : (initialized = true, 0); }
int cuDeviceGetCount(int *gpus) { NEED_GPU(0); return *gpus = GPUS, 0; }
int cuDeviceGet(int *gpu, int index) { NEED_GPU(index); return *gpu = index, 0; }
int cuDeviceGetName(char *name, int size, int gpu) { NEED_GPU(gpu); return snprintf(name, size, "Stand-in GPU"), 0; }
int cuDeviceGetPCIBusId(char *id, int size, int gpu) { NEED_GPU(gpu); return snprintf(id, size, "0000:%02X:00.0", 0x1a + gpu), 0; }
int cuDeviceGetByPCIBusId(int *gpu, const char *id)
{
	unsigned bus;
	return sscanf(id, "%*x:%x:", &bus) == 1 ? cuDeviceGet(gpu, bus - 0x1a) : INVALID_VALUE;
}
int cuDeviceGetAttribute(int *value, int attribute, int gpu)
{
	NEED_GPU(gpu);
	return attribute == 124 ? (*value = !lacks("export"), 0) : INVALID_VALUE;
}
int cuDevicePrimaryCtxRetain(void **context, int gpu) { NEED_GPU(gpu); return retained[gpu]++, *context = &retained[gpu], 0; }
int cuDevicePrimaryCtxRelease_v2(int gpu) { NEED_GPU(gpu); return retained[gpu]--, 0; }
int cuCtxSetCurrent(void *context) { return current = context, 0; }
int cuCtxSynchronize(void) { NEED_CONTEXT; return 0; }

int cuMemAlloc_v2(uint64_t *address, size_t bytes)
{
	NEED_CONTEXT;
	if (bytes > GPU_BYTES || count >= MOST_ALLOCATIONS)
		return OUT_OF_MEMORY;
	struct allocation *it = &allocations[count++];
	it->bytes = bytes + MISALIGNMENT, it->gpu = current - retained, it->fd = memfd_create("gpu", 0);
	if (ftruncate(it->fd, it->bytes))
		return OUT_OF_MEMORY;
	it->shadow = mmap(NULL, it->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, it->fd, 0);
	it->start = (uintptr_t)mmap(NULL, it->bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	/* What an earlier owner left. */
	memset(it->shadow, 0xff, it->bytes);
	return *address = it->start + MISALIGNMENT, 0;
}
int cuMemsetD8_v2(uint64_t address, unsigned char value, size_t bytes)
{
	NEED_CONTEXT;
	NEED_RANGE(address, bytes);
	return memset(it->shadow + (address - it->start), value, bytes), 0;
}
int cuPointerSetAttribute(const void *value, int attribute, uint64_t address)
{
	NEED_RANGE(address, 1);
	return attribute == 6 ? (it->synchronous = *(const unsigned *)value, 0) : INVALID_VALUE;
}
int cuMemGetHandleForAddressRange(void *handle, uint64_t address, size_t bytes, int type, unsigned long long flags)
{
	NEED_CONTEXT;
	NEED_RANGE(address, bytes);
	if (type != 1 || flags || address % PAGE || bytes % PAGE)
		return INVALID_VALUE;
	if (lacks("export"))
		return NOT_SUPPORTED;
	it->exported = address, it->exported_bytes = bytes;
	return *(int *)handle = dup(it->fd), 0;
}
/* `arrived` counts the bytes that are neither cleared nor left over. */
int cuMemFree_v2(uint64_t address)
{
	NEED_CONTEXT;
	NEED_RANGE(address, 1);
	size_t arrived = 0;
	for (size_t at = 0; at < it->bytes; at++)
		arrived += it->shadow[at] != 0 && it->shadow[at] != (char)0xff;
	fprintf(stderr, "stand-in cuda: gpu=%d synchronous=%d dmabuf=%d peer=%d arrived=%zu\n", it->gpu, it->synchronous,
		it->through_dmabuf, it->through_peer, arrived);
	munmap((void *)atomic_exchange(&it->start, 0), it->bytes), munmap(it->shadow, it->bytes), close(it->fd);
	return 0;
}

static struct ibv_mr *next_register(struct ibv_pd *pd, void *address, size_t bytes, uint64_t iova, unsigned access)
{
	return ((typeof(&next_register))dlsym(RTLD_NEXT, "ibv_reg_mr_iova2"))(pd, address, bytes, iova, access);
}
static struct ibv_mr *register_shadow(struct allocation *it, struct ibv_pd *pd, uint64_t address, size_t bytes,
				      uint64_t iova, unsigned access)
{
	char *shadow = it->shadow + (address - it->start);
	if (memchr(shadow, 0xff, bytes))
		fputs("stand-in cuda: memory was registered without being cleared\n", stderr), abort();
	struct ibv_mr *mr = next_register(pd, shadow, bytes, iova, access);
	if (mr)
		mr->addr = (void *)iova;
	return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t bytes, uint64_t iova, unsigned access)
{
	struct allocation *it = find((uintptr_t)address, bytes);
	if (!it)
		return next_register(pd, address, bytes, iova, access);
	if (lacks("peer"))
		return errno = EFAULT, NULL;
	return it->through_peer++, register_shadow(it, pd, (uintptr_t)address, bytes, iova, access);
}
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t bytes, uint64_t iova, int fd, int access)
{
	struct allocation *it = find(iova, bytes);
	if (lacks("import"))
		return errno = EOPNOTSUPP, NULL;
	if (!it || lseek(fd, 0, SEEK_END) != (off_t)it->bytes || offset + bytes > it->exported_bytes || (offset ^ iova) % PAGE)
		return errno = EINVAL, NULL;
	return it->through_dmabuf++, register_shadow(it, pd, it->exported + offset, bytes, iova, access);
}
