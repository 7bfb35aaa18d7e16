/* The null device with NULL_VERBS_EXTENDED set: what mlx5 offers and Soft-RoCE does not. Part of null_verbs.c.
 *
 * It has two ports (the second's LID is 100 higher), thread domains, extended CQs, ibv_wr_*, on-demand paging
 * for RC and an inline limit. Whatever the man pages forbid, or mlx5 would not survive, aborts with its name.
 * Like mlx5, it has the CPU write small receives and reads unless MLX5_SCATTER_TO_CQE is 0.
 * With NULL_VERBS_FAIL_AFTER=N, the last QP made fails once N requests have been built on it.
 */
enum { MOST_INLINE_BYTES = 476, SCATTER_BYTES = 32, MOST_KEYS = 1 << 18, EXTENDED_HANDLE = 1 };

/* A protection domain, a parent domain, or a thread domain. */
struct domain {
	union { struct ibv_pd pd; struct ibv_td td; };
	struct domain *protection, *thread;
	atomic_int users;
	atomic_bool entered;
};
struct strict_cq {
	struct ibv_cq_ex public;
	struct ibv_cq *inner;
	struct domain *thread;
	atomic_int users;
	atomic_bool polling;
};
struct strict_qp {
	struct ibv_qp_ex public;
	struct qp *inner;
	struct domain *domain;
	uint64_t operations, built;
	/* The request being built. */
	struct completion request;
	bool building, needs_data, signaled, scatters;
	int error;
	uint8_t port;
};

static struct ibv_mr *_Atomic regions[MOST_KEYS];
static struct strict_qp *_Atomic last_qp;
static uint64_t fail_after = UINT64_MAX;

#define INLINED static inline __attribute__((always_inline))
#define REQUIRE(condition, misuse) \
	do if (!(condition)) fputs("null0: misuse: " misuse "\n", stderr), abort(); while (0)

static struct ibv_pd *strict_alloc_pd(struct ibv_context *context)
{
	struct domain *domain = calloc(1, sizeof *domain);
	return domain->pd.context = context, &domain->pd;
}
static struct ibv_td *strict_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	REQUIRE(!attr->comp_mask, "a thread domain has no options");
	/* Aligned, so that two workers' domains share no cache line. */
	struct domain *domain = aligned_alloc(128, 128);
	*domain = (struct domain){.td.context = context};
	return &domain->td;
}
static struct ibv_pd *strict_alloc_parent_domain(struct ibv_context *context, struct ibv_parent_domain_init_attr *attr)
{
	REQUIRE(attr->pd && attr->td && !attr->comp_mask, "a parent domain needs a protection and a thread domain");
	struct domain *parent = (struct domain *)strict_alloc_pd(context);
	parent->protection = (struct domain *)attr->pd, parent->thread = (struct domain *)attr->td;
	parent->protection->users++, parent->thread->users++;
	return &parent->pd;
}
static int strict_dealloc(struct domain *domain)
{
	REQUIRE(!domain->users, "a domain was freed before what was made in it");
	if (domain->thread)
		domain->protection->users--, domain->thread->users--;
	return free(domain), 0;
}
static int strict_dealloc_td(struct ibv_td *td) { return strict_dealloc((struct domain *)td); }

/* Queues in a thread domain have no locks. */
INLINED void enter(struct domain *thread)
{
	REQUIRE(!thread || !atomic_exchange(&thread->entered, true), "two calls at once in one thread domain");
}
INLINED void leave(struct domain *thread)
{
	if (thread)
		atomic_store_explicit(&thread->entered, false, memory_order_release);
}

static void strict_register(struct ibv_mr *mr, unsigned access)
{
	static atomic_uint keys;
	const unsigned writes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
	REQUIRE(!(access & writes) || access & IBV_ACCESS_LOCAL_WRITE, "remote writes need local write access");
	mr->lkey = mr->rkey = ++keys % MOST_KEYS;
	regions[mr->lkey] = mr;
	((struct domain *)mr->pd)->users++;
	fprintf(stderr, "null0: registered relaxed=%d on_demand=%d\n", !!(access & IBV_ACCESS_RELAXED_ORDERING),
		!!(access & IBV_ACCESS_ON_DEMAND));
}
static void strict_deregister(struct ibv_mr *mr) { regions[mr->lkey] = NULL, ((struct domain *)mr->pd)->users--; }

INLINED void check_data(const struct strict_qp *qp, bool incoming, uint32_t key, uint64_t address, uint32_t length)
{
	const struct ibv_mr *mr = regions[key % MOST_KEYS];
	const struct domain *protection = qp->domain->protection ?: qp->domain;
	REQUIRE(mr && mr->pd == &protection->pd, "a key of no region in the QP's protection domain");
	REQUIRE(address >= (uintptr_t)mr->addr && address + length <= (uintptr_t)mr->addr + mr->length,
		"data outside its region");
	if (incoming && qp->scatters && length && length <= SCATTER_BYTES)
		*(volatile char *)address = *(volatile char *)address;
}

INLINED int next_completion(struct strict_cq *cq)
{
	struct ring *ring = &((struct cq *)cq->inner)->ring;
	const struct completion *c = &ring->slots[ring->head & ring->mask];
	if (ring->head == ring->tail || c->qp->public.state < IBV_QPS_RTR)
		return ENOENT;
	ring->head++;
	*(c->opcode == IBV_WC_RECV ? &c->qp->recvs_retired : &c->qp->sends_retired) = c->retires;
	cq->public.wr_id = c->wr_id;
	cq->public.status = c->qp->public.state == IBV_QPS_ERR ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS;
	return 0;
}
static int null_poll_start(struct ibv_cq_ex *public, struct ibv_poll_cq_attr *attr)
{
	struct strict_cq *cq = (struct strict_cq *)public;
	REQUIRE(!attr->comp_mask && !atomic_exchange(&cq->polling, true), "ibv_start_poll during a poll");
	const int status = next_completion(cq);
	if (status)
		cq->polling = false;
	return status;
}
static int null_poll_next(struct ibv_cq_ex *public)
{
	REQUIRE(((struct strict_cq *)public)->polling, "ibv_next_poll outside a poll");
	return next_completion((struct strict_cq *)public);
}
static void null_poll_end(struct ibv_cq_ex *public)
{
	REQUIRE(atomic_exchange(&((struct strict_cq *)public)->polling, false), "ibv_end_poll without a started poll");
	/* The fields are valid only during a poll. */
	public->wr_id = UINT64_MAX, public->status = IBV_WC_GENERAL_ERR;
}
static uint32_t strict_vendor_error(struct ibv_cq_ex *public)
{
	REQUIRE(((struct strict_cq *)public)->polling, "a completion was read outside a poll");
	return 0x88;
}

static struct ibv_cq_ex *strict_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	if (!attr->cqe || attr->cqe >= 1 << 22)
		return errno = EINVAL, NULL;
	struct strict_cq *cq = calloc(1, sizeof *cq);
	cq->inner = ibv_create_cq(context, attr->cqe, NULL, NULL, 0);
	cq->public = (struct ibv_cq_ex){
		.context = context, .handle = EXTENDED_HANDLE, .cqe = cq->inner->cqe, .start_poll = null_poll_start,
		.next_poll = null_poll_next, .end_poll = null_poll_end, .read_vendor_err = strict_vendor_error,
	};
	return &cq->public;
}
INLINED struct ibv_cq *inner_cq(struct ibv_cq *cq)
{
	return cq->handle == EXTENDED_HANDLE ? ((struct strict_cq *)cq)->inner : cq;
}
static int strict_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc) { return null_poll_cq(inner_cq(cq), most, wc); }
static int strict_destroy_cq(struct strict_cq *cq)
{
	REQUIRE(!cq->users && !cq->polling, "a CQ was destroyed while in use");
	return ibv_destroy_cq(cq->inner), free(cq), 0;
}
static void count_user(struct ibv_cq *public, struct domain *thread, int change)
{
	struct strict_cq *cq = (struct strict_cq *)public;
	if (public->handle != EXTENDED_HANDLE)
		return;
	REQUIRE(!cq->users || cq->thread == thread, "a CQ is shared between thread domains");
	cq->thread = thread, cq->users += change;
}

static void null_post_start(struct ibv_qp_ex *public)
{
	struct strict_qp *qp = (struct strict_qp *)public;
	REQUIRE(!qp->building && public->qp_base.state >= IBV_QPS_RTS, "ibv_wr_start twice, or before RTS");
	enter(qp->domain->thread);
	qp->building = true, qp->error = 0;
}
INLINED void begin(struct ibv_qp_ex *public, uint64_t operation, enum ibv_wc_opcode opcode)
{
	struct strict_qp *qp = (struct strict_qp *)public;
	REQUIRE(qp->building && !qp->needs_data, "a request outside ibv_wr_start, or after one without data");
	REQUIRE(qp->operations & operation, "an operation that the QP was not made for");
	/* mlx5 reads both here, so setting them later has no effect. */
	qp->request = (struct completion){public->wr_id, qp->inner->sends + 1, qp->inner, opcode, 0};
	qp->signaled = public->wr_flags & IBV_SEND_SIGNALED, qp->needs_data = true;
}
INLINED void finish(struct strict_qp *qp, uint32_t length)
{
	struct qp *inner = qp->inner;
	REQUIRE(qp->needs_data, "data without a request");
	qp->needs_data = false;
	if (inner->sends - inner->sends_retired >= inner->init.cap.max_send_wr)
		qp->error = ENOMEM;
	if (qp->error)
		return;
	inner->sends++, inner->send_bytes += length, inner->signaled += qp->signaled;
	if (++qp->built >= fail_after && qp == last_qp)
		inner->public.state = IBV_QPS_ERR;
	if (qp->signaled)
		push(inner->public.send_cq, qp->request);
}
static void null_post_sge(struct ibv_qp_ex *public, uint32_t key, uint64_t address, uint32_t length)
{
	struct strict_qp *qp = (struct strict_qp *)public;
	check_data(qp, qp->request.opcode > IBV_WC_RDMA_WRITE, key, address, length);
	finish(qp, length);
}
static void null_post_inline(struct ibv_qp_ex *public, void *address, size_t length)
{
	struct strict_qp *qp = (struct strict_qp *)public;
	REQUIRE(qp->request.opcode <= IBV_WC_RDMA_WRITE, "only sends and writes can be inline");
	REQUIRE(length <= qp->inner->init.cap.max_inline_data, "more inline data than the QP was made for");
	if (length)
		(void)((volatile char *)address)[length - 1];
	finish(qp, length);
}
static int null_post_complete(struct ibv_qp_ex *public)
{
	struct strict_qp *qp = (struct strict_qp *)public;
	REQUIRE(qp->building && !qp->needs_data, "ibv_wr_complete without a start, or after a request without data");
	qp->building = false, qp->inner->send_calls++;
	leave(qp->domain->thread);
	return qp->error;
}
#define BUILDER(name, operation, opcode, ...) \
	static void null_post_##name(struct ibv_qp_ex *qp, ##__VA_ARGS__) { begin(qp, IBV_QP_EX_WITH_##operation, IBV_WC_##opcode); }
BUILDER(message, SEND, SEND)
BUILDER(message_imm, SEND_WITH_IMM, SEND, __be32 data)
BUILDER(write, RDMA_WRITE, RDMA_WRITE, uint32_t key, uint64_t address)
BUILDER(write_imm, RDMA_WRITE_WITH_IMM, RDMA_WRITE, uint32_t key, uint64_t address, __be32 data)
BUILDER(read, RDMA_READ, RDMA_READ, uint32_t key, uint64_t address)
BUILDER(add, ATOMIC_FETCH_AND_ADD, FETCH_ADD, uint32_t key, uint64_t address, uint64_t add)
BUILDER(swap, ATOMIC_CMP_AND_SWP, COMP_SWAP, uint32_t key, uint64_t address, uint64_t compare, uint64_t swap)

static int strict_post_send(struct ibv_qp *public, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	struct strict_qp *qp = (struct strict_qp *)public;
	REQUIRE(!qp->building && public->state >= IBV_QPS_RTS, "ibv_post_send inside ibv_wr_start, or before RTS");
	enter(qp->domain->thread);
	for (const struct ibv_send_wr *wr = first; wr; wr = wr->next) {
		const struct ibv_sge *data = wr->sg_list;
		if (wr->num_sge && wr->send_flags & IBV_SEND_INLINE)
			REQUIRE(data->length <= qp->inner->init.cap.max_inline_data, "more inline data than the QP was made for");
		else if (wr->num_sge)
			check_data(qp, wr->opcode >= IBV_WR_RDMA_READ, data->lkey, data->addr, data->length);
	}
	const int status = null_post_send(&qp->inner->public, first, bad);
	return leave(qp->domain->thread), status;
}
static int strict_post_recv(struct ibv_qp *public, struct ibv_recv_wr *first, struct ibv_recv_wr **bad)
{
	struct strict_qp *qp = (struct strict_qp *)public;
	REQUIRE(public->state >= IBV_QPS_INIT, "a receive before INIT");
	enter(qp->domain->thread);
	for (const struct ibv_recv_wr *wr = first; wr; wr = wr->next)
		if (wr->num_sge)
			check_data(qp, true, wr->sg_list->lkey, wr->sg_list->addr, wr->sg_list->length);
	const int status = null_post_recv(&qp->inner->public, first, bad);
	return leave(qp->domain->thread), status;
}

static struct ibv_qp *plain_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init);

static struct ibv_qp *strict_create(struct ibv_pd *pd, const struct ibv_qp_init_attr *attr, uint64_t operations)
{
	if (attr->cap.max_inline_data > MOST_INLINE_BYTES)
		return errno = EINVAL, NULL;
	struct ibv_qp_init_attr init = *attr;
	init.send_cq = inner_cq(attr->send_cq), init.recv_cq = inner_cq(attr->recv_cq);
	const char *scatter = getenv("MLX5_SCATTER_TO_CQE");
	struct strict_qp *qp = calloc(1, sizeof *qp);
	qp->inner = (struct qp *)plain_create_qp(pd, &init);
	qp->domain = (struct domain *)pd, qp->operations = operations, qp->scatters = !scatter || strcmp(scatter, "0");
	qp->public = (struct ibv_qp_ex){
		.qp_base = qp->inner->public, .wr_start = null_post_start, .wr_complete = null_post_complete,
		.wr_set_sge = null_post_sge, .wr_set_inline_data = null_post_inline, .wr_send = null_post_message,
		.wr_send_imm = null_post_message_imm, .wr_rdma_write = null_post_write, .wr_rdma_read = null_post_read,
		.wr_rdma_write_imm = null_post_write_imm, .wr_atomic_fetch_add = null_post_add,
		.wr_atomic_cmp_swp = null_post_swap,
	};
	qp->public.qp_base.send_cq = attr->send_cq, qp->public.qp_base.recv_cq = attr->recv_cq;
	qp->domain->users++;
	count_user(attr->send_cq, qp->domain->thread, 1), count_user(attr->recv_cq, qp->domain->thread, 1);
	last_qp = qp;
	return &qp->public.qp_base;
}
static struct ibv_qp *strict_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	REQUIRE(attr->comp_mask & IBV_QP_INIT_ATTR_PD, "an extended QP needs a protection domain");
	const bool builds = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	return strict_create(attr->pd, (struct ibv_qp_init_attr *)attr, builds ? attr->send_ops_flags : 0);
}

/* The transitions of ibv_modify_qp(3), each with the attributes that it requires. */
static struct ibv_qp *strict_modify(struct strict_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	struct ibv_qp *public = &qp->public.qp_base;
	const bool reliable = public->qp_type == IBV_QPT_RC;
	const int required[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				(reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0),
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN |
				(reliable ? IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT : 0),
	};
	if (mask & IBV_QP_STATE && attr->qp_state >= IBV_QPS_INIT && attr->qp_state <= IBV_QPS_RTS)
		REQUIRE(attr->qp_state == public->state + 1 && !(required[attr->qp_state] & ~mask), "a bad QP transition");
	if (mask & IBV_QP_STATE)
		public->state = attr->qp_state;
	if (mask & IBV_QP_PORT)
		qp->port = attr->port_num;
	REQUIRE(!(mask & IBV_QP_AV) || attr->ah_attr.port_num == qp->port, "an address on another port than the QP's");
	return &qp->inner->public;
}
static struct ibv_qp *strict_destroy_qp(struct strict_qp *qp)
{
	struct ibv_qp *public = &qp->public.qp_base, *inner = &qp->inner->public;
	REQUIRE(!qp->building, "a QP was destroyed inside ibv_wr_start");
	fprintf(stderr, "null0: port=%u lock_free=%d built=%lu\n", qp->port, !!qp->domain->thread, qp->built);
	count_user(public->send_cq, qp->domain->thread, -1), count_user(public->recv_cq, qp->domain->thread, -1);
	qp->domain->users--;
	return free(qp), inner;
}

static int strict_query_device(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			       struct ibv_device_attr_ex *attr, size_t size)
{
	memset(attr, 0, size);
	attr->odp_caps.general_caps = IBV_ODP_SUPPORT;
	attr->odp_caps.per_transport_caps.rc_odp_caps = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV |
							IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ;
	return ibv_query_device(context, &attr->orig_attr);
}

/* `context` is the last field of a zeroed verbs_context. */
static void extend(struct ibv_context *context)
{
	context->abi_compat = __VERBS_ABI_IS_EXTENDED;
	context->ops.post_send = strict_post_send, context->ops.post_recv = strict_post_recv;
	context->ops.poll_cq = strict_poll_cq;
	struct verbs_context *verbs = verbs_get_ctx(context);
	verbs->sz = sizeof *verbs, verbs->query_device_ex = strict_query_device;
	verbs->alloc_td = strict_alloc_td, verbs->dealloc_td = strict_dealloc_td;
	verbs->alloc_parent_domain = strict_alloc_parent_domain;
	verbs->create_cq_ex = strict_create_cq, verbs->create_qp_ex = strict_create_qp_ex;
}

static bool extended;

__attribute__((constructor)) static void read_environment(void)
{
	const char *count = getenv("NULL_VERBS_FAIL_AFTER");
	extended = getenv("NULL_VERBS_EXTENDED");
	if (count)
		fail_after = strtoull(count, NULL, 10);
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return extended && ((struct strict_qp *)qp)->operations ? (struct ibv_qp_ex *)qp : NULL;
}
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
	return errno = EOPNOTSUPP, NULL;
}
