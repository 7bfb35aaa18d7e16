/* MLX5_MODEL_TRACE: a line for each WQE, from which two runs can be compared byte for byte. */
#include "model.h"
#include <fcntl.h>
#include <limits.h>

enum { LONGEST_WQE = 1024 };

/* It is absolute, because a peer in another folder writes the lines for this process's receives. */
static char path[PATH_MAX];

void trace_start(void)
{
	const char *given = getenv("MLX5_MODEL_TRACE");
	if (!given || !*given)
		return;
	const int file = open(given, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	require(file >= 0 && realpath(given, path), "MLX5_MODEL_TRACE: %s: %m", given);
	close(file);
}

uint64_t trace_path(void)
{
	return *path ? (uint64_t)path : 0;
}

/* Only for a key that has been validated, so that a wrong one shows in the trace. */
void trace_hide_key(__be32 *key, __be64 *address)
{
	const struct mr *mr = FIND(mrs, be32toh(*key) >> 8);
	*address = htobe64(be64toh(*address) - mr->iova);
	*key = 0;
}

/* The line goes to the trace of the QP's owner, which for a receive is seldom the process that executes it. */
void trace_wqe(const struct qp *qp, const char *queue, const void *wqe, size_t length)
{
	char owners_path[PATH_MAX], line[32 + 2 * LONGEST_WQE];
	if (!qp->trace_path || !peek(qp->owner.pid, qp->trace_path, owners_path, sizeof owners_path))
		return;
	char *end = line + sprintf(line, "%s %u ", queue, qp->ordinal);
	for (const uint8_t *byte = wqe; length--; byte++) {
		*end++ = "0123456789abcdef"[*byte >> 4];
		*end++ = "0123456789abcdef"[*byte & 15];
	}
	*end++ = '\n';
	const int file = open(owners_path, O_WRONLY | O_APPEND | O_CLOEXEC);
	require(file >= 0 && write(file, line, end - line) == end - line, "MLX5_MODEL_TRACE: %s: %m", owners_path);
	close(file);
}
