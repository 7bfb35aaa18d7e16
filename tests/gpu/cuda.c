/* A stand-in for libcuda.so.1. See memory.h. */
#include "memory.h"

static atomic_int retained[GPUS];
static _Thread_local atomic_int *current;

#define NEED_CONTEXT if (!current || !*current) return INVALID_CONTEXT

int cuInit(unsigned flags) { return flags ? INVALID_VALUE : lacks("gpus") ? NO_DEVICE : (initialized = true, 0); }
int cuDeviceGetCount(int *gpus) { NEED_GPU(0); return *gpus = GPUS, 0; }
int cuDeviceGet(int *gpu, int index) { NEED_GPU(index); return *gpu = index, 0; }
int cuDeviceGetName(char *name, int size, int gpu) { NEED_GPU(gpu); return snprintf(name, size, "Stand-in GPU"), 0; }
int cuDriverGetVersion(int *version) { return *version = lacks("pcie") ? 12040 : 12080, 0; }
int cuDeviceGetPCIBusId(char *id, int size, int gpu) { return pci_address(id, size, gpu); }
int cuDeviceGetByPCIBusId(int *gpu, const char *id) { return gpu_at(gpu, id); }
int cuDeviceGetAttribute(int *value, int attribute, int gpu)
{
	NEED_GPU(gpu);
	return attribute == 124 ? (*value = !lacks("export"), 0) : INVALID_VALUE;
}
int cuDevicePrimaryCtxRetain(void **context, int gpu) { NEED_GPU(gpu); return retained[gpu]++, *context = &retained[gpu], 0; }
int cuDevicePrimaryCtxRelease_v2(int gpu) { NEED_GPU(gpu); return retained[gpu]--, 0; }
int cuCtxSetCurrent(void *context) { return current = context, 0; }
int cuCtxSynchronize(void) { NEED_CONTEXT; return 0; }

int cuMemAlloc_v2(uint64_t *address, size_t bytes) { NEED_CONTEXT; return allocate(address, bytes, current - retained); }
int cuMemsetD8_v2(uint64_t address, unsigned char value, size_t bytes) { NEED_CONTEXT; return fill(address, value, bytes); }
int cuMemFree_v2(uint64_t address) { NEED_CONTEXT; return release(address); }
int cuPointerSetAttribute(const void *value, int attribute, uint64_t address)
{
	NEED_RANGE(address, 1);
	return attribute == 6 ? (it->synchronous = *(const unsigned *)value, 0) : INVALID_VALUE;
}
int cuMemGetHandleForAddressRange(void *handle, uint64_t address, size_t bytes, int type, unsigned long long flags)
{
	NEED_CONTEXT;
	NEED_RANGE(address, bytes);
	if (type != 1 || flags > !lacks("pcie") || address % PAGE || bytes % PAGE)
		return INVALID_VALUE;
	if (lacks("export"))
		return NOT_SUPPORTED;
	it->exported = address, it->exported_bytes = bytes, it->is_mapped_through_pcie = flags;
	return *(int *)handle = dup(it->fd), 0;
}

/* The two calls of mlx5.c, with the rules of the kernel's reg_user_mr_dmabuf_by_data_direct. The adapter's Data Direct
 * function lies beside GPU 1. */
int stand_in_data_direct_path(char *path, size_t size)
{
	return lacks("direct") ? ENODEV : (snprintf(path, size, "/devices/pci0000:80/root/switch/direct"), 0);
}
struct ibv_mr *stand_in_data_direct_mr(struct ibv_pd *pd, uint64_t offset, size_t bytes, uint64_t iova, int fd, int access)
{
	struct allocation *it = find(iova, bytes);
	if (iova % PAGE || !it || !it->is_mapped_through_pcie)
		return errno = EOPNOTSUPP, NULL;
	return it->through_direct++, ibv_reg_dmabuf_mr(pd, offset, bytes, iova, fd, access);
}
