/* UARs and doorbell records: what a store to one means, and which memory is guarded while counting. */
#include "model.h"

char *uars[UARS];

/* This thread's last doorbell, which BlueFlame data follows. */
static __thread struct { struct qp *qp; uint16_t block; bool pushed; } last __attribute__((tls_model("initial-exec")));

unsigned claim_uar(void)
{
	unsigned index = 1;
	while (uars[index])
		require(++index < UARS, "out of UARs");
	uars[index] = MAP_FAILED; /* taken, but not yet mapped */
	return index;
}

void *map_uar(unsigned index)
{
	if (index >= UARS || uars[index] != MAP_FAILED)
		return errno = EINVAL, MAP_FAILED;
	return uars[index] = mmap(NULL, PAGE, PROT_READ | (doorbells_trap() ? 0 : PROT_WRITE), MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static unsigned uar_at(const char *address)
{
	for (unsigned index = 1; index < UARS; index++)
		if (uars[index] && (size_t)(address - uars[index]) < PAGE)
			return index;
	return 0;
}

bool is_doorbell(const void *address)
{
	return uar_at(address);
}

/* A doorbell is the first eight bytes of a WQE that the doorbell record already covers. */
static void ring(unsigned uar, uint64_t word)
{
	const uint32_t number = be64toh(word) >> 8 & 0xffffff;
	struct qp *qp = last.qp = FIND(qps, number);
	require(qp && qp->owner.pid == self && qp->sq_blocks && qp->uar == uar, "doorbell %016lx names no QP of this UAR", be64toh(word));
	last.block = be64toh(word) >> 40;
	last.pushed = false;
	qp->rung = send_record(qp);
	require((uint16_t)(qp->rung - last.block - 1) < qp->sq_blocks, "QP %#x: doorbell for WQE %u, with the record at %u", number, last.block, qp->rung);
	require(word == *(const uint64_t *)send_ring(qp, last.block, 0), "QP %#x: doorbell %016lx is not the start of its WQE", number, be64toh(word));
	qp->seen.doorbells++;
	counted.doorbells++;
	if (mode != STEP)
		adapter_send(qp);
}

static void push(unsigned offset, uint64_t word)
{
	require(last.qp && word == *(const uint64_t *)send_ring(last.qp, last.block, offset), "BlueFlame data at byte %u differs from its WQE", offset);
	last.qp->seen.blueflames += !last.pushed;
	counted.blueflames += !last.pushed;
	last.pushed = true;
}

void doorbell_store(const char *line, const uint64_t *landed)
{
	const unsigned uar = uar_at(line);
	for (unsigned at = 0, offset = line - uars[uar]; at < LANDED_WORDS; at++, offset += 8)
		if (landed[at] && offset >= BLUEFLAME_START)
			offset % BLUEFLAME_HALF ? push(offset % BLUEFLAME_HALF, landed[at]) : ring(uar, landed[at]);
}

bool doorbell_fetched(void)
{
	const struct mlx5_wqe_ctrl_seg *control = send_ring(last.qp, last.block, 0);
	const uint8_t opcode = be32toh(control->opmod_idx_opcode);
	return opcode == MLX5_OPCODE_RDMA_READ || opcode == MLX5_OPCODE_ATOMIC_CS || opcode == MLX5_OPCODE_ATOMIC_FA;
}

bool protect_queues(int for_records, int for_cqs, const void *address)
{
	bool found = false;
	for (int at = 0; at < own_qp_count; at++) {
		const struct srq *srq = FIND(srqs, own_qps[at]->made.srq_handle);
		const uint64_t records[] = { own_qps[at]->record, srq ? srq->rq.record : 0 };
		for (int which = 0; which < 2; which++)
			found |= records[which] && protect(records[which] & -PAGE, PAGE, for_records, address);
	}
	for (int at = 0; at < own_cq_count; at++)
		found |= protect(own_cqs[at]->buffer, own_cqs[at]->entries * own_cqs[at]->stride, for_cqs, address);
	return found;
}
