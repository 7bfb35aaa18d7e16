/* MLX5_MODEL_FAULT: ways to make the adapter misbehave, for testing what a program does then. */
#include "model.h"

bool no_thread_domain;
static bool corrupt_first_qp;
static struct { uint64_t nth_send; int syndrome; } error_at;

static bool parse_error_at(const char *text)
{
	int used = 0;
	sscanf(text, "error-at:%lu:%i%n", &error_at.nth_send, &error_at.syndrome, &used);
	return used && !text[used] && !strstr(text, ":-") && error_at.nth_send && error_at.syndrome > 0 && error_at.syndrome < 256;
}

void faults_start(void)
{
	const char *fault = getenv("MLX5_MODEL_FAULT");
	if (!fault || !*fault)
		return;
	no_thread_domain = !strcmp(fault, "no-thread-domain");
	corrupt_first_qp = !strcmp(fault, "corrupt-first-qp");
	require(no_thread_domain || corrupt_first_qp || parse_error_at(fault),
		"MLX5_MODEL_FAULT is corrupt-first-qp, no-thread-domain or error-at:N:SYNDROME, not %s", fault);
}

/* The first QP that asks is the one. Its ordinal names it, since a later QP may take its slot. */
bool fault_corrupts(const struct qp *qp)
{
	static int64_t first = -1;
	if (first < 0)
		first = qp->ordinal;
	return corrupt_first_qp && first == qp->ordinal;
}

/* The syndrome with which this send WQE of the process fails, counting from 1, or 0. */
int fault_syndrome(uint64_t nth_send)
{
	return nth_send == error_at.nth_send ? error_at.syndrome : 0;
}
