/* The adapter side: fetches WQEs in their order, and then lets the requests go forward in no order at all. */
#include "model.h"
#include <time.h>

/* One request in so many is as good as lost. It waits until two queues' worth have overtaken it, or for this long. */
enum { LOST_ONE_IN = 32, RETRANSMISSION_NS = 2000000 };

static bool last_doorbell_fetched;

/* The same in every run, though the timing of threads is not. The lock covers it. */
static uint32_t random_below(uint32_t bound)
{
	static uint64_t state;
	state = state * 6364136223846793005u + 1442695040888963407u;
	return (state >> 33) % bound;
}

static uint64_t nanoseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* A count must not depend on chance. */
static bool hurries(void)
{
	return sink || mode == PING;
}

/* Copies out what the doorbell has covered. Any completion lets software write the ring's next slot again. */
static void fetch(struct qp *qp)
{
	const struct send_wqe *ring = qp->sq.start;
	struct request *requests = qp->requests.start;
	require((uint16_t)(qp->rung - qp->fetched) + qp->in_flight <= qp->sq_depth, "QP %u: its send queue overran", qp->number);
	for (; qp->fetched != qp->rung; qp->fetched++) {
		struct request *request = &requests[qp->in_flight++];
		*request = (struct request){ ring[qp->fetched % qp->sq_depth], .ordinal = ++qp->posted };
		struct send_wqe *wqe = &request->wqe;
		require(qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_ERR, "QP %u: a request in state %d", qp->number, qp->state);
		require(wqe->phase == !!(qp->fetched & qp->sq_depth), "QP %u, WQE %u: its phase is stale", qp->number, qp->fetched);
		require(wqe->is_meta && wqe->first && wqe->last && wqe->signalled && !wqe->is_extended && !wqe->reserved && !wqe->more_reserved,
			"QP %u, WQE %u: its flags are wrong, or it is not signalled", qp->number, qp->fetched);
		last_doorbell_fetched = wqe->operation == READ;
		if (settings.fault == DUPLICATE && request->ordinal == settings.faulty_request) {
			const uint16_t id = wqe->id;
			*wqe = ring[(qp->fetched - 1u) % qp->sq_depth];
			wqe->id = id;
		}
		if (!hurries() && !random_below(LOST_ONE_IN)) {
			request->held_until = nanoseconds() + RETRANSMISSION_NS;
			request->overtaken_at = qp->completed + 2 * qp->sq_depth;
		}
	}
}

/* Picks requests at random, and takes each one step. Returns whether any got further. */
static bool stir(struct qp *qp)
{
	enum { STEPS = ANNOUNCED + 1 };
	struct request *requests = qp->requests.start;
	const uint64_t now = hurries() ? 0 : nanoseconds();
	bool worked = false;
	for (uint32_t turns = STEPS * qp->in_flight; turns && qp->in_flight; turns--) {
		struct request *request = &requests[hurries() ? 0 : random_below(qp->in_flight)];
		if (now < request->held_until && qp->completed < request->overtaken_at)
			continue;
		const int stage = request->stage;
		const bool is_over = advance(qp, request);
		worked |= is_over || request->stage != stage;
		if (is_over)
			*request = requests[--qp->in_flight];
	}
	return worked;
}

/* Completes receives that no message will: a broken QP's are flushed, and a sink's are filled. */
static bool drain_receives(struct qp *qp)
{
	const bool flush = qp->state == IBV_QPS_ERR;
	struct pieces room;
	struct cqe cqe;
	unsigned taken = 0;
	if (!flush && (!sink_fills_receives || qp->state < IBV_QPS_RTR))
		return false;
	for (; taken < qp->rq_depth && take_receive(qp, &room, &cqe); taken++) {
		cqe.status = flush ? FLUSHED : cqe.status;
		cqe.length = room.length;
		complete(qp, cqe);
	}
	return taken;
}

/* A CQ's doorbell holds how far it has been read, a count of events, and whether it is armed. Each poll writes it
 * again, unarmed, and that does not undo the arming. A thread that watches could miss the bit, so it takes the CQ to be
 * armed whenever the count of events has caught up. */
static void notify(struct cq *cq)
{
	if (cq->channel < 0)
		return;
	const uint32_t doorbell = __atomic_load_n((uint32_t *)cq->doorbell.start, __ATOMIC_ACQUIRE);
	uint16_t produced = 0;
	for (int at = 0; at < SUB_CQS; at++)
		produced += cq->produced[at];
	if ((doorbell >> 29 & 3) == (cq->events & 3) && (uint16_t)doorbell != produced)
		cq->events += kernel_event(cq->channel, cq->user_handle);
}

bool adapter_pass(void)
{
	bool worked = false;
	for (int at = 0; at < own_qp_count; at++) {
		struct qp *qp = own_qps[at];
		if (!doorbells_trap())
			qp->rung = __atomic_load_n((uint32_t *)qp->sq_doorbell.start, __ATOMIC_ACQUIRE);
		fetch(qp);
		worked |= stir(qp);
		worked |= drain_receives(qp);
	}
	for (int at = 0; at < own_cq_count; at++)
		notify(own_cqs[at]);
	return worked;
}

static struct qp *qp_with_doorbell(const void *address)
{
	for (int at = 0; at < own_qp_count; at++)
		if (own_qps[at]->sq_doorbell.start == address)
			return own_qps[at];
	return NULL;
}

bool is_doorbell(const void *address)
{
	if (!doorbells_trap())
		return false;
	lock();
	const bool found = qp_with_doorbell(address);
	unlock();
	return found;
}

/* A send queue's doorbell is the number of WQEs written so far. */
void doorbell_store(const char *line, const uint64_t *landed)
{
	struct qp *qp = qp_with_doorbell(line);
	const uint16_t batch = *landed - qp->rung;
	require(batch && batch <= DOORBELL_BATCH, "QP %u: a doorbell for %u WQEs", qp->number, batch);
	qp->rung = *landed;
	qp->seen.doorbells++;
	counted.doorbells++;
	fetch(qp);
	/* No doorbell record has been written, which is what otherwise makes the next poll run the adapter. */
	drive_guard(CQS, NULL);
	if (mode == PING)
		stir(qp);
}

bool doorbell_fetched(void)
{
	return last_doorbell_fetched;
}

bool protect_queues(int for_records, int for_cqs, const void *address)
{
	bool found = false;
	for (int at = 0; at < own_qp_count; at++) {
		found |= protect((uint64_t)own_qps[at]->rq_doorbell.start, PAGE, for_records, address);
		if (!doorbells_trap())
			found |= protect((uint64_t)own_qps[at]->sq_doorbell.start, PAGE, for_records, address);
	}
	for (int at = 0; at < own_cq_count; at++)
		found |= protect((uint64_t)own_cqs[at]->entries.start, own_cqs[at]->entries.size, for_cqs, address);
	return found;
}
