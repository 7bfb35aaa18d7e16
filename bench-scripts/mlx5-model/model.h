/* What the kernel side and the adapter side share: the adapter's objects. */
#pragma once
#define MODEL "mlx5-model"
#define VARIABLE "MLX5_MODEL"
#include "../model-core/core.h"
#include <infiniband/mlx5dv.h>

enum { UARS = 1024, LID = 1, MTU = 4096, READS = 16 };
enum { BLUEFLAME_START = 0x800, BLUEFLAME_HALF = 256 };
enum transport { RC, UC, UD, XRC_SEND, XRC_RECV, DCI, DCT };

struct cq {
	struct owner owner;
	uint64_t buffer, record, user_handle;
	uint32_t entries, stride, produced, consumed, events;
	int channel;
	bool may_overrun;
};

/* A QP's own queue is a ring. A shared one is a linked list, whose head is `next`. */
struct rq { uint64_t buffer, record; uint32_t entries, stride; uint16_t posted, taken, next; bool linked; };

struct srq { struct owner owner; struct rq rq; uint32_t pd, xrcd, cq, user_index; };

struct qp {
	struct owner owner;
	enum transport transport;
	struct ib_uverbs_modify_qp set; /* the attributes given so far */
	struct ib_uverbs_ex_create_qp made;
	struct rq rq;
	uint64_t sq, record, dc_key, stalled_since;
	uint32_t sq_blocks, uar, user_index;
	uint32_t ordinal; /* among its process's QPs, by creation, from 0 */
	uint64_t trace_path; /* where its owner keeps the name of its trace, or 0 */
	/* In 64-byte blocks: how far software has rung, the adapter has got, and a CQE has said so. */
	uint16_t rung, executed, reported;
	bool scatter_receives, scatter_responses;
	struct { uint64_t messages, bytes, cqes, doorbells, blueflames, receives, arrivals; } seen;
};

/* One adapter, mapped by every process that uses it. */
struct fabric {
	pthread_mutex_t lock;
	uint32_t serial;
	struct mr mrs[SLOTS];
	struct cq cqs[SLOTS];
	struct srq srqs[SLOTS];
	struct qp qps[SLOTS];
};
#define TABLES(each) each(mrs) each(cqs) each(srqs) each(qps)

/* adapter.c; call these with the lock held. */
uint16_t send_record(const struct qp *qp);
const void *send_ring(const struct qp *qp, uint16_t block, unsigned offset);
bool adapter_send(struct qp *qp);

/* trace.c; call the last two with the lock held. */
void trace_start(void);
uint64_t trace_path(void);
void trace_hide_key(__be32 *key, __be64 *address);
void trace_wqe(const struct qp *qp, const char *queue, const void *wqe, size_t length);

/* faults.c */
extern bool no_thread_domain;
void faults_start(void);
bool fault_corrupts(const struct qp *qp);
int fault_syndrome(uint64_t nth_send);

/* doorbells.c */
extern char *uars[UARS];
unsigned claim_uar(void);
void *map_uar(unsigned index);
