/* What the stand-ins for NVIDIA's and AMD's libraries share: the memory of two GPUs, and its registration. Each is
 * preloaded, so that it also comes before libibverbs.
 *
 * A device address faults when the CPU touches it. The bytes behind it are a memfd, which is what gets exported
 * as a "dma-buf" and what is registered in the address's place, so only the RDMA device can reach them.
 * A call that the vendor's library would refuse is refused. Each allocation is reported on stderr when it is freed.
 *
 * STAND_IN_GPU_LACKS may hold: gpus, export (the driver has no dma-buf), import (the adapter has none), peer,
 * pcie (CUDA is older than 12.8), direct (the adapter has no Data Direct function).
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

/* CUDA and HIP number these alike. */
enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
       INVALID_CONTEXT = 201, NOT_SUPPORTED = 801 };
enum { GPUS = 2, GPU_BYTES = 256 << 20, PAGE = 4096, MOST_ALLOCATIONS = 1024 };
/* The libraries promise no more alignment than this. */
enum { MISALIGNMENT = 256 };

struct allocation {
	/* Zero while the entry is not in use. */
	_Atomic uint64_t start;
	size_t bytes;
	char *shadow;
	int fd, gpu;
	bool synchronous;
	/* The device address of the dma-buf's first byte, and its length. */
	uint64_t exported, exported_bytes;
	bool is_mapped_through_pcie;
	int through_dmabuf, through_peer, through_direct;
};

static struct allocation allocations[MOST_ALLOCATIONS];
static atomic_int count;
static atomic_bool initialized;

static bool lacks(const char *what) { return strstr(getenv("STAND_IN_GPU_LACKS") ?: "", what); }

static struct allocation *find(uint64_t address, size_t bytes)
{
	for (struct allocation *each = allocations; each < allocations + count; each++)
		if (each->start && address >= each->start + MISALIGNMENT && address + bytes <= each->start + each->bytes)
			return each;
	return NULL;
}

#define NEED_GPU(gpu) if (!initialized) return NOT_INITIALIZED; else if ((unsigned)(gpu) >= GPUS) return INVALID_DEVICE
#define NEED_RANGE(address, bytes) struct allocation *it = find(address, bytes); if (!it) return INVALID_VALUE

static int pci_address(char *text, int size, int gpu) { NEED_GPU(gpu); return snprintf(text, size, "0000:%02X:00.0", 0x1a + gpu), 0; }
static int gpu_at(int *gpu, const char *text)
{
	unsigned bus;
	if (sscanf(text, "%*x:%x:", &bus) != 1)
		return INVALID_VALUE;
	NEED_GPU(bus - 0x1a);
	return *gpu = bus - 0x1a, 0;
}

static int allocate(uint64_t *address, size_t bytes, int gpu)
{
	if (bytes > GPU_BYTES || count >= MOST_ALLOCATIONS)
		return OUT_OF_MEMORY;
	struct allocation *it = &allocations[count++];
	it->bytes = bytes + MISALIGNMENT, it->gpu = gpu, it->fd = memfd_create("gpu", 0);
	if (ftruncate(it->fd, it->bytes))
		return OUT_OF_MEMORY;
	it->shadow = mmap(NULL, it->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, it->fd, 0);
	it->start = (uintptr_t)mmap(NULL, it->bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	/* What an earlier owner left. */
	memset(it->shadow, 0xff, it->bytes);
	return *address = it->start + MISALIGNMENT, 0;
}
static int fill(uint64_t address, unsigned char value, size_t bytes)
{
	NEED_RANGE(address, bytes);
	return memset(it->shadow + (address - it->start), value, bytes), 0;
}
/* `arrived` counts the bytes that are neither cleared nor left over. */
static int release(uint64_t address)
{
	NEED_RANGE(address, 1);
	size_t arrived = 0;
	for (size_t at = 0; at < it->bytes; at++)
		arrived += it->shadow[at] != 0 && it->shadow[at] != (char)0xff;
	fprintf(stderr, "stand-in gpu: gpu=%d synchronous=%d dmabuf=%d peer=%d pcie=%d direct=%d arrived=%zu\n", it->gpu,
		it->synchronous, it->through_dmabuf, it->through_peer, it->is_mapped_through_pcie, it->through_direct, arrived);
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
		fputs("stand-in gpu: memory was registered without being cleared\n", stderr), abort();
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
	if (it->exported + offset != iova)
		fputs("stand-in gpu: a region's offset in the dma-buf is not that of its address\n", stderr), abort();
	return it->through_dmabuf++, register_shadow(it, pd, it->exported + offset, bytes, iova, access);
}
