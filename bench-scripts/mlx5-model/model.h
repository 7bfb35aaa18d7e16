/* What the kernel side and the adapter side share: the adapter's objects. */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <pthread.h>
#include <rdma/ib_user_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

enum { SLOTS = 4096, UARS = 1024, PAGE = 4096, LID = 1, MTU = 4096, READS = 16 };
enum { BLUEFLAME_START = 0x800, BLUEFLAME_HALF = 256 };
/* An object's number is its slot plus this, so that a zero or a mistaken handle names nothing. */
enum { FIRST_NUMBER = 0x1000 };

enum mode { THREAD, TRAP, PING, STEP, CALLGRIND };
enum guard { NOTHING, RECORDS, CQS };
enum transport { RC, UC, UD, XRC_SEND, XRC_RECV, DCI, DCT };

/* Every object starts with this. Addresses in an object are its owner's. A pid of 0 marks a free slot. */
struct owner { pid_t pid; int context; uint32_t number; };

struct mr { struct owner owner; uint32_t key, pd, access; uint64_t start, iova, length; };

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

/* fabric.c */
extern struct fabric *fabric;
extern enum mode mode;
extern bool sink, sink_fills_receives;
extern pid_t self;
#define counting() (mode == STEP || mode == CALLGRIND)
#define doorbells_trap() (mode == TRAP || mode == PING || mode == STEP)
void fabric_join(void);
void lock(void);
void unlock(void);
void *table_claim(void *table, size_t size, int context);
bool peek(pid_t pid, uint64_t address, void *into, size_t length);
bool poke(pid_t pid, uint64_t address, const void *from, size_t length);
#define CLAIM(table, context) ((typeof(&fabric->table[0]))table_claim(fabric->table, sizeof *fabric->table, context))
#define FIND(table, number) ({ uint32_t slot_ = (number) - FIRST_NUMBER; \
	slot_ < SLOTS && fabric->table[slot_].owner.pid ? &fabric->table[slot_] : NULL; })
#define EACH(table, name) for (typeof(&fabric->table[0]) name = fabric->table; name < fabric->table + SLOTS; name++)
#define say(format, ...) fprintf(stderr, "mlx5-model: " format "\n", ##__VA_ARGS__)
/* For what hardware would answer with silence or corruption. A core dump shows who did it. */
#define require(condition, ...) do { if (__builtin_expect(!(condition), 0)) { say(__VA_ARGS__); abort(); } } while (0)

/* kernel.c; those that return an int return an errno. */
extern struct qp *own_qps[SLOTS];
extern struct cq *own_cqs[SLOTS];
extern int own_qp_count, own_cq_count;
int kernel_write(int context, const void *command, size_t length);
int kernel_ioctl(void *command);
void *kernel_mmap(int context, uint64_t page);
void kernel_close(int context);
bool kernel_event(int channel, uint64_t user_handle);

/* adapter.c; call these with the lock held. */
extern uint64_t total_sends, total_receives;
uint16_t send_record(const struct qp *qp);
const void *send_ring(const struct qp *qp, uint16_t block, unsigned offset);
bool adapter_send(struct qp *qp);
bool adapter_pass(void);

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

/* drive.c */
extern char *uars[UARS];
void drive_start(void);
void *drive_map_uar(unsigned index);
unsigned drive_claim_uar(void);
bool drive_guard(enum guard wanted, const void *address);
