/* The libc calls through which libibverbs reaches the kernel, diverted for one device file. */
#undef _FORTIFY_SOURCE
#include "model.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define NEXT(name) ({ static typeof(name) *next; next ?: (next = dlsym(RTLD_NEXT, #name)); })

static bool contexts[1 << 16];

static bool is_context(int fd)
{
	return (size_t)fd < sizeof contexts && contexts[fd];
}

/* libibverbs insists on a character device with the number that sysfs gives, so sysfs gives this one's. */
static const char *divert(const char *path)
{
	return strcmp(path, "/dev/infiniband/uverbs0") ? path : "/dev/null";
}

static long answer(int error, long success)
{
	return error ? (errno = error, -1) : success;
}

static void start(void)
{
	adapter_start();
	fabric_join();
	drive_start();
}

EXPORT int stat(const char *path, struct stat *status)
{
	return NEXT(stat)(divert(path), status);
}

/* What `stat` is in a libibverbs that was built against glibc 2.32 or older. */
EXPORT int __xstat(int version, const char *path, struct stat *status)
{
	return stat(path, status);
}

EXPORT int access(const char *path, int how)
{
	return NEXT(access)(divert(path), how);
}

EXPORT int open(const char *path, int flags, ...)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	va_list rest;
	va_start(rest, flags);
	int fd = NEXT(open)(divert(path), flags, va_arg(rest, mode_t));
	va_end(rest);
	if (divert(path) != path && (size_t)fd < sizeof contexts) {
		pthread_once(&once, start);
		contexts[fd] = true;
	}
	return fd;
}

EXPORT ssize_t write(int fd, const void *data, size_t length)
{
	return is_context(fd) ? answer(kernel_write(fd, data, length), length) : NEXT(write)(fd, data, length);
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
	va_list rest;
	va_start(rest, request);
	void *argument = va_arg(rest, void *);
	va_end(rest);
	return is_context(fd) ? answer(kernel_ioctl(argument), 0) : NEXT(ioctl)(fd, request, argument);
}

EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	if (is_context(fd))
		return kernel_mmap(fd, offset / PAGE);
	/* Not through dlsym, which may allocate, while an allocator may be the caller. */
	return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}

EXPORT int close(int fd)
{
	/* A forked child shares the tables but owns nothing in them. */
	if (is_context(fd) && getpid() == self) {
		contexts[fd] = false;
		kernel_close(fd);
	}
	return NEXT(close)(fd);
}
