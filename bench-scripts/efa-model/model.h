/* What the kernel side and the adapter side share: the adapter's formats and objects. */
#pragma once
#define MODEL "efa-model"
#define VARIABLE "EFA_MODEL"
#include "../model-core/core.h"

/* The limits are those of a device 0xefa1, as UCX's mock of one records them. */
enum { MAX_QPS = 256, MAX_CQS = 512, MAX_AHS = 1024, MAX_CQE = 32768, MAX_SQ = 4096, MAX_RQ = 32768 };
enum { SQ_SGES = 2, RQ_SGES = 3, INLINE_BYTES = 32, PACKET_BYTES = 8928, RDMA_BYTES = 1 << 30 };
/* These are not published. Each is set so that the provider has to use its code for it. */
enum { SUB_CQS = 2, MIN_SQ = 32, DOORBELL_BATCH = 16 };

enum operation { SEND, READ, WRITE };
enum queue_kind { SEND_QUEUE = 1, RECEIVE_QUEUE = 2 };
enum status {
	OK, FLUSHED, UNSUPPORTED = 3, BAD_AH, BAD_LKEY, BAD_LENGTH, REMOTE_BAD_ADDRESS, REMOTE_BAD_QP = 9, REMOTE_NO_RECEIVE,
	REMOTE_BAD_LENGTH, REMOTE_BAD_STATUS, UNKNOWN_PEER = 14, UNREACHABLE,
};

/* The three formats, all little-endian, as libefa writes and reads them. */
struct buffer { uint32_t length, key; uint64_t address; };

struct send_wqe {
	uint16_t id;
	uint8_t operation : 4, has_immediate : 1, is_inline : 1, is_extended : 1, is_meta : 1;
	uint8_t phase : 1, reserved : 1, first : 1, last : 1, signalled : 1, more_reserved : 3;
	uint16_t target, length; /* bytes if inline, and otherwise buffers */
	uint32_t immediate;
	uint16_t ah, hints;
	uint32_t qkey, unused[3];
	union {
		struct buffer buffers[SQ_SGES];
		uint8_t inline_data[INLINE_BYTES];
		struct { struct buffer remote, local; };
	};
};

struct receive_wqe { uint64_t address; uint16_t id, length; uint32_t key : 24, reserved : 6, first : 1, last : 1; };

struct cqe {
	uint16_t id;
	uint8_t status;
	uint8_t phase : 1, queue : 2, has_immediate : 1, operation : 3;
	uint16_t qp, length, ah, source_qp;
	uint32_t immediate;
	uint16_t length_high, unused[7]; /* only in a CQE of 32 bytes */
};

_Static_assert(sizeof(struct send_wqe) == 64 && sizeof(struct receive_wqe) == 16 && sizeof(struct cqe) == 32, "formats");

/* Memory that the kernel makes and the provider maps. Its address is also its key for mmap. */
struct area { void *start; size_t size; };

/* A host of 0 is a GID that nobody has. */
struct ah { struct owner owner; uint32_t pd; int host; };

struct cq {
	struct owner owner;
	struct area entries, doorbell;
	uint64_t user_handle;
	uint32_t depth, stride, events, produced[SUB_CQS];
	int channel;
};

/* A request that the adapter has fetched and not yet completed. */
struct request {
	struct send_wqe wqe;
	enum { FETCHED, PARTLY_WRITTEN, DELIVERED, ANNOUNCED } stage;
	enum status status;
	uint32_t bytes, rnr_retries;
	uint64_t ordinal; /* among its QP's, from 1 */
	uint64_t held_until; /* in nanoseconds, or until its QP has completed `overtaken_at` requests */
	uint64_t overtaken_at;
	struct cqe arrival; /* for the receive that it took, if `queue` is set */
};

struct qp {
	struct owner owner;
	struct ib_uverbs_ex_create_qp made;
	bool is_srd;
	int host, state, rnr_retry;
	uint32_t qkey, psn;
	uint16_t number; /* on its host, and below MAX_QPS */
	struct area sq, sq_doorbell, rq, rq_doorbell, requests;
	uint32_t sq_depth, rq_depth, in_flight;
	uint16_t rung, fetched, taken;
	uint64_t posted, completed, latest_delivered;
	struct { uint64_t messages, bytes, doorbells, receives, arrivals, overtaken; } seen;
};

/* One network of two hosts, mapped by every process on either. */
struct fabric {
	pthread_mutex_t lock;
	uint32_t serial;
	uint32_t qp_handles[2][MAX_QPS]; /* by host and number. An entry may be stale */
	struct mr mrs[SLOTS];
	struct ah ahs[SLOTS];
	struct cq cqs[SLOTS];
	struct qp qps[SLOTS];
};
#define TABLES(each) each(mrs) each(ahs) each(cqs) each(qps)

/* settings.c */
enum fault { NO_FAULT, CORRUPT, DUPLICATE };
extern struct settings { int host; enum operation offers; enum fault fault; uint64_t faulty_request; } settings;
#define has_reads() (settings.offers >= READ)
#define has_writes() (settings.offers >= WRITE)
/* The adapter that only sends is the first of its kind, and lacks these too. */
#define has_events() has_reads()
#define has_rnr_retry() has_reads()

/* kernel.c */
struct qp *qp_at(int host, uint32_t number);

/* delivery.c; call these with the lock held. */
void complete(const struct qp *qp, struct cqe cqe);
bool take_receive(struct qp *qp, struct pieces *room, struct cqe *cqe);
bool advance(struct qp *qp, struct request *request);
