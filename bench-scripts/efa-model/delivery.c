/* The life of one request: its checks, its data, and its two CQEs.
 *
 * The sender's process does the whole of it, the responder's part too, so a passive target needs no CPU.
 * A failure ends that request alone. Unlike on RC, neither QP changes its state.
 */
#include "model.h"

/* What came of a try, beside a status. */
enum { TRY_AGAIN = -1 };
#define fault(qp, status, format, ...) (say("QP %u: " format, (qp)->number, ##__VA_ARGS__), status)

/* An adapter cannot tell how far a CQ has been read: the first ones have no CQ doorbell, and libefa's ibv_end_poll does
 * not ring it after emptying the CQ. So a CQ that overruns loses entries, here as there. */
void complete(const struct qp *qp, struct cqe cqe)
{
	struct cq *cq = FIND(cqs, cqe.queue == SEND_QUEUE ? qp->made.send_cq_handle : qp->made.recv_cq_handle);
	const unsigned sub_cq = qp->number % SUB_CQS;
	const uint32_t index = cq->produced[sub_cq]++;
	const uint64_t place = (uint64_t)cq->entries.start + (sub_cq * cq->depth + index % cq->depth) * cq->stride;
	cqe.qp = qp->number;
	cqe.phase = !(index & cq->depth);
	/* The word that holds the phase lands last. */
	poke(cq->owner.pid, place + 4, (char *)&cqe + 4, cq->stride - 4);
	poke(cq->owner.pid, place, &cqe, 4);
}

/* Takes the next receive, if there is one, and starts its CQE. */
bool take_receive(struct qp *qp, struct pieces *room, struct cqe *cqe)
{
	const pid_t pid = qp->owner.pid;
	uint32_t doorbell;
	struct receive_wqe wqe = {};
	if (!peek(pid, (uint64_t)qp->rq_doorbell.start, &doorbell, sizeof doorbell) || (uint16_t)doorbell == qp->taken)
		return false;
	require((uint16_t)(doorbell - qp->taken) <= qp->rq_depth, "QP %u: its receive queue overran", qp->number);
	*cqe = (struct cqe){ .queue = RECEIVE_QUEUE };
	room->count = room->length = 0;
	while (!wqe.last) {
		require(qp->taken != (uint16_t)doorbell && room->count < RQ_SGES, "QP %u: a receive has no last buffer", qp->number);
		if (!peek(pid, (uint64_t)qp->rq.start + qp->taken++ % qp->rq_depth * sizeof wqe, &wqe, sizeof wqe))
			return false;
		require(wqe.first == !room->count && !wqe.reserved, "QP %u: a receive's flags are wrong", qp->number);
		cqe->id = wqe.first ? wqe.id : cqe->id;
		void *address = translate(wqe.key, qp->made.pd_handle, IBV_ACCESS_LOCAL_WRITE, wqe.address, wqe.length);
		cqe->status = address ? cqe->status : BAD_LKEY;
		add(room, address, wqe.length);
	}
	qp->seen.receives++;
	total_receives++;
	return true;
}

/* Finds the request's own memory. It is looked up at each try, since a retransmission reads it again. */
static enum status gather(const struct qp *qp, const struct send_wqe *wqe, struct pieces *local)
{
	const bool is_offered = wqe->operation == SEND ||
		(qp->is_srd && !wqe->is_inline && (wqe->operation == READ ? has_reads() && !wqe->has_immediate : wqe->operation == WRITE && has_writes()));
	if (!is_offered)
		return fault(qp, UNSUPPORTED, "it has no operation %u%s", wqe->operation, wqe->is_inline ? " with inline data" : "");
	if (wqe->length > (wqe->is_inline ? INLINE_BYTES : wqe->operation == SEND ? SQ_SGES : 1))
		return fault(qp, BAD_LENGTH, "a request's length is %u", wqe->length);
	local->count = local->length = 0;
	if (wqe->is_inline)
		add(local, wqe->inline_data, wqe->length);
	const struct buffer *buffers = wqe->operation == SEND ? wqe->buffers : &wqe->local;
	for (const struct buffer *buffer = buffers; !wqe->is_inline && buffer < buffers + wqe->length; buffer++) {
		const uint32_t access = wqe->operation == READ ? IBV_ACCESS_LOCAL_WRITE : 0;
		void *address = translate(buffer->key, qp->made.pd_handle, access, buffer->address, buffer->length);
		if (!address)
			return fault(qp, BAD_LKEY, "lkey %#x does not allow %u bytes at %#lx", buffer->key, buffer->length, buffer->address);
		add(local, address, buffer->length);
	}
	if (wqe->operation == SEND ? local->length > PACKET_BYTES : local->length > RDMA_BYTES || local->length != wqe->remote.length)
		return fault(qp, BAD_LENGTH, "a message of %lu bytes", local->length);
	return OK;
}

/* The address handle by which the peer knows this host, or null. */
static const struct ah *way_back(const struct qp *qp, const struct qp *peer)
{
	static uint32_t latest;
	const struct ah *known = FIND(ahs, latest);
	if (known && known->pd == peer->made.pd_handle && known->host == qp->host)
		return known;
	EACH(ahs, ah)
		if (ah->owner.pid && ah->pd == peer->made.pd_handle && ah->host == qp->host)
			return latest = ah->owner.number, ah;
	return NULL;
}

/* The part of a send, or of a write with immediate data, that uses up a receive. */
static int use_receive(const struct qp *qp, struct request *request, struct qp *peer, const struct pieces *local)
{
	const struct send_wqe *wqe = &request->wqe;
	const uint32_t header = qp->is_srd ? 0 : GRH, length = header + request->bytes;
	struct cqe *cqe = &request->arrival;
	struct pieces room;
	if (!take_receive(peer, &room, cqe)) {
		if (!qp->is_srd)
			return REMOTE_NO_RECEIVE;
		const bool retries = qp->rnr_retry == 7 || request->rnr_retries++ < qp->rnr_retry;
		return retries ? TRY_AGAIN : fault(qp, REMOTE_NO_RECEIVE, "QP %u has no receive", peer->number);
	}
	const struct ah *ah = way_back(qp, peer);
	*cqe = (struct cqe){ cqe->id, cqe->status, .queue = RECEIVE_QUEUE, .has_immediate = wqe->has_immediate,
			     .operation = wqe->operation, .length = length, .ah = ah ? ah->owner.number : 0xffff,
			     .source_qp = qp->number, .immediate = wqe->immediate, .length_high = length >> 16 };
	if (cqe->status)
		return fault(peer, REMOTE_BAD_STATUS, "a receive's buffer is outside its lkey");
	if (wqe->operation == WRITE)
		return OK;
	if (room.length < length) {
		cqe->status = BAD_LENGTH;
		return fault(peer, REMOTE_BAD_LENGTH, "%u bytes for a receive of %lu", length, room.length);
	}
	return scatter(local, peer->owner.pid, &room, header) ? OK : REMOTE_BAD_QP;
}

/* A write's packets keep no order either, so its last one lands a step ahead of the others. */
static int access_memory(const struct qp *qp, struct request *request, struct qp *peer, const struct pieces *local)
{
	const struct buffer *remote = &request->wqe.remote;
	const bool reads = request->wqe.operation == READ;
	if (!way_back(qp, peer))
		return fault(qp, UNKNOWN_PEER, "the target of a read or write has no address handle for this host");
	const uint64_t there = (uint64_t)translate(remote->key, peer->made.pd_handle, reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE,
						   remote->address, remote->length);
	if (!there)
		return fault(qp, REMOTE_BAD_ADDRESS, "rkey %#x does not allow %u bytes at %#lx", remote->key, remote->length, remote->address);
	char *here = local->at->iov_base;
	if (reads)
		return peek(peer->owner.pid, there, here, remote->length) ? OK : REMOTE_BAD_QP;
	const uint32_t last_packet = remote->length ? (remote->length - 1) / PACKET_BYTES * PACKET_BYTES : 0;
	if (request->stage == FETCHED) {
		if (!poke(peer->owner.pid, there + last_packet, here + last_packet, remote->length - last_packet))
			return REMOTE_BAD_QP;
		request->stage = PARTLY_WRITTEN;
		if (last_packet)
			return TRY_AGAIN;
	}
	if (!poke(peer->owner.pid, there, here, last_packet))
		return REMOTE_BAD_QP;
	return request->wqe.has_immediate ? use_receive(qp, request, peer, local) : OK;
}

/* A process that was killed leaves its objects in the tables, whereas its kernel would have destroyed them. */
static bool takes_requests(const struct qp *peer)
{
	uint32_t doorbell;
	return (peer->state == IBV_QPS_RTR || peer->state == IBV_QPS_RTS) &&
	       peek(peer->owner.pid, (uint64_t)peer->rq_doorbell.start, &doorbell, sizeof doorbell);
}

static struct qp *target_of(const struct request *request)
{
	const struct ah *ah = FIND(ahs, request->wqe.ah);
	return ah ? qp_at(ah->host, request->wqe.target) : NULL;
}

static int reach_peer(const struct qp *qp, struct request *request, const struct pieces *local)
{
	struct qp *peer = target_of(request);
	if (!FIND(ahs, request->wqe.ah)->host)
		return fault(qp, UNREACHABLE, "no host has the GID of its address handle");
	if (!peer || !takes_requests(peer) || peer->is_srd != qp->is_srd || peer->qkey != request->wqe.qkey)
		return REMOTE_BAD_QP;
	return request->wqe.operation == SEND ? use_receive(qp, request, peer, local) : access_memory(qp, request, peer, local);
}

/* Inverts the last byte of the memory that the request names. */
static void flip(const struct pieces *local)
{
	const struct iovec *last = &local->at[local->count - 1];
	((uint8_t *)last->iov_base)[last->iov_len - 1] ^= 0xff;
}

static int try_once(const struct qp *qp, struct request *request)
{
	struct pieces local;
	const struct ah *ah = FIND(ahs, request->wqe.ah);
	if (qp->state == IBV_QPS_ERR)
		return FLUSHED;
	if (!ah || ah->pd != qp->made.pd_handle)
		return fault(qp, BAD_AH, "address handle %#x is not of its PD", request->wqe.ah);
	const enum status status = gather(qp, &request->wqe, &local);
	if (status || (request->bytes = local.length, sink))
		return status;
	const bool corrupts = settings.fault == CORRUPT && request->ordinal == settings.faulty_request && local.length;
	/* The second flip restores what is sent, and damages what was read. */
	if (corrupts)
		flip(&local);
	const int outcome = reach_peer(qp, request, &local);
	if (corrupts)
		flip(&local);
	/* UD hears nothing from its peer. */
	return qp->is_srd ? outcome : OK;
}

/* Takes the request one step: its data, then the receiver's CQE, then the sender's. Returns whether that was the last. */
bool advance(struct qp *qp, struct request *request)
{
	if (request->stage < DELIVERED) {
		const int outcome = try_once(qp, request);
		if (outcome == TRY_AGAIN)
			return false;
		request->status = outcome;
		request->stage = DELIVERED;
		if (request->ordinal < qp->latest_delivered)
			qp->seen.overtaken++;
		else
			qp->latest_delivered = request->ordinal;
		return false;
	}
	if (request->stage == DELIVERED) {
		struct qp *peer = sink ? NULL : target_of(request);
		if (peer && request->arrival.queue)
			complete(peer, request->arrival);
		if (peer && !request->status)
			peer->seen.arrivals++;
		request->stage = ANNOUNCED;
		return false;
	}
	complete(qp, (struct cqe){ request->wqe.id, request->status, .queue = SEND_QUEUE, .operation = request->wqe.operation });
	qp->completed++;
	qp->seen.messages += !request->status;
	qp->seen.bytes += request->status ? 0 : request->bytes;
	total_sends++;
	return true;
}
