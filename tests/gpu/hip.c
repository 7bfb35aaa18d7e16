/* A stand-in for libamdhip64.so.6. See memory.h. */
#include "memory.h"

enum { HSA_INVALID_ALLOCATION = 0x1003, HSA_INVALID_AGENT = 0x1004 };

static _Thread_local int current;

int hipInit(unsigned flags) { return flags ? INVALID_VALUE : lacks("gpus") ? INVALID_DEVICE : (initialized = true, 0); }
int hipGetDeviceCount(int *gpus) { NEED_GPU(0); return *gpus = GPUS, 0; }
int hipDeviceGet(int *gpu, int index) { NEED_GPU(index); return *gpu = index, 0; }
int hipDeviceGetName(char *name, int size, int gpu) { NEED_GPU(gpu); return snprintf(name, size, "Stand-in AMD GPU"), 0; }
int hipDeviceGetPCIBusId(char *id, int size, int gpu) { return pci_address(id, size, gpu); }
int hipDeviceGetByPCIBusId(int *gpu, const char *id) { return gpu_at(gpu, id); }
int hipSetDevice(int gpu) { NEED_GPU(gpu); return current = gpu, 0; }
int hipDeviceSynchronize(void) { return 0; }

int hipMalloc(uint64_t *address, size_t bytes) { return allocate(address, bytes, current); }
int hipMemset(uint64_t address, int value, size_t bytes) { return fill(address, value, bytes); }
int hipFree(uint64_t address) { return release(address); }

/* For hsa.c. As ROCm does, it exports the whole block that holds the range, and tells where the range starts. */
int stand_in_export(uint64_t address, size_t bytes, int *fd, uint64_t *offset)
{
	struct allocation *it = find(address, bytes);
	if (!it || lacks("export"))
		return it ? HSA_INVALID_AGENT : HSA_INVALID_ALLOCATION;
	it->exported = it->start, it->exported_bytes = it->bytes;
	return *fd = dup(it->fd), *offset = address - it->start, 0;
}
