/* A stand-in for libhsa-runtime64.so.1. It is preloaded with hip.c, which does the work. */
#include <stddef.h>
#include <stdint.h>

int stand_in_export(uint64_t address, size_t bytes, int *fd, uint64_t *offset);

int hsa_amd_portable_export_dmabuf(const void *address, size_t bytes, int *fd, uint64_t *offset)
{
	return stand_in_export((uintptr_t)address, bytes, fd, offset);
}
