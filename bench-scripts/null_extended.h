/* The null device with NULL_VERBS_EXTENDED set: what neither Soft-RoCE nor the mlx5 model can show. Part of
 * null_verbs.c.
 *
 * It has two ports (the second's LID is 100 higher), on-demand paging for RC, and an inline limit, so that one end can
 * refuse what the other takes. It reports each region's access flags. Its thread domains abort on two calls at once,
 * and its domains on being freed too early; the real provider lets both pass in silence.
 */
enum { MOST_INLINE_BYTES = 476 };

/* A protection domain, a parent domain, or a thread domain. */
struct domain {
	union { struct ibv_pd pd; struct ibv_td td; };
	struct domain *protection, *thread;
	atomic_int users;
	atomic_bool entered;
};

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
	parent->protection->users++;
	parent->thread->users++;
	return &parent->pd;
}
static int strict_dealloc(struct domain *domain)
{
	REQUIRE(!domain->users, "a domain was freed before what was made in it");
	if (domain->thread) {
		domain->protection->users--;
		domain->thread->users--;
	}
	return free(domain), 0;
}
static int strict_dealloc_td(struct ibv_td *td) { return strict_dealloc((struct domain *)td); }

static struct domain *domain_of(const struct ibv_qp *qp) { return (struct domain *)qp->pd; }

/* Queues in a thread domain have no locks. */
static void enter(struct domain *thread)
{
	REQUIRE(!thread || !atomic_exchange(&thread->entered, true), "two calls at once in one thread domain");
}
static void leave(struct domain *thread)
{
	if (thread)
		atomic_store_explicit(&thread->entered, false, memory_order_release);
}

static int strict_post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	enter(domain_of(qp)->thread);
	const int status = null_post_send(qp, first, bad);
	leave(domain_of(qp)->thread);
	return status;
}
static int strict_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *first, struct ibv_recv_wr **bad)
{
	enter(domain_of(qp)->thread);
	const int status = null_post_recv(qp, first, bad);
	leave(domain_of(qp)->thread);
	return status;
}

static void strict_register(struct ibv_mr *mr, unsigned access)
{
	const unsigned writes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
	REQUIRE(!(access & writes) || access & IBV_ACCESS_LOCAL_WRITE, "remote writes need local write access");
	((struct domain *)mr->pd)->users++;
	fprintf(stderr, "null0: registered relaxed=%d on_demand=%d\n", !!(access & IBV_ACCESS_RELAXED_ORDERING),
		!!(access & IBV_ACCESS_ON_DEMAND));
}
static void strict_deregister(struct ibv_mr *mr) { ((struct domain *)mr->pd)->users--; }

static void strict_destroy_qp(struct qp *qp)
{
	struct domain *domain = domain_of(&qp->public);
	fprintf(stderr, "null0: port=%u lock_free=%d\n", qp->port, !!domain->thread);
	domain->users--;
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
	struct verbs_context *verbs = verbs_get_ctx(context);
	verbs->sz = sizeof *verbs, verbs->query_device_ex = strict_query_device;
	verbs->alloc_td = strict_alloc_td, verbs->dealloc_td = strict_dealloc_td;
	verbs->alloc_parent_domain = strict_alloc_parent_domain;
}

static bool extended;

__attribute__((constructor)) static void read_environment(void) { extended = getenv("NULL_VERBS_EXTENDED"); }

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) { return NULL; }
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
	return errno = EOPNOTSUPP, NULL;
}
