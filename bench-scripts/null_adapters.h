/* The null device with NULL_VERBS_ADAPTER set: the quirks of that provider and its kernel driver, whose sources
 * src/model/provider.rs names. Part of null_verbs.c.
 *
 * The device keeps its name, as if udev had renamed it. Unless its row says otherwise it keeps its InfiniBand port too,
 * since none of these quirks depends on RoCE. In this mode it also has UD, if the provider does.
 */
enum { RC = 1 << IBV_QPT_RC, UC = 1 << IBV_QPT_UC, UD = 1 << IBV_QPT_UD };
enum query_qp { ANSWERS_ALL, OMITS_PORT, OMITS_ADDRESS, MISSING };

static const struct adapter {
	const char *name;
	uint32_t vendor_id;
	unsigned qp_types;
	enum query_qp query_qp;
	/* The most inline bytes, if there is a limit. Some providers check it only when a request is posted. */
	uint32_t most_inline;
	bool checks_inline_late, ignores_inline;
	/* The largest CQ that it makes, if that is less than it reports. */
	int most_cqes;
	/* It offers ibv_wr_* or extended CQs, which a careful program leaves alone. */
	bool has_unsound_wr, has_unproven_cq_ex;
	bool is_iwarp, is_efa;
} adapters[] = {
	{"mlx4", 0x02c9, RC | UC | UD},
	{"bnxt_re", 0x14e4, RC | UD, OMITS_PORT, .most_inline = 96, .has_unsound_wr = true},
	{"irdma", 0x8086, RC | UD, OMITS_ADDRESS, .has_unproven_cq_ex = true},
	{"ionic", 0x1dd8, RC | UD, OMITS_ADDRESS, .most_cqes = 0xffff - 100, .has_unproven_cq_ex = true},
	{"mana", 0, RC, MISSING, .ignores_inline = true},
	{"efa", 0x1d0f, UD, MISSING, .most_inline = 32, .is_efa = true},
	{"hns", 0x19e5, RC | UD, .has_unsound_wr = true},
	{"erdma", 0x1ded, RC, .most_inline = 96, .checks_inline_late = true},
	{"cxgb4", 0x1425, RC, .is_iwarp = true},
	{"qedr", 0x1077, RC, .most_inline = 256, .checks_inline_late = true},
	{"unknown", 0xabcd, RC, MISSING, .has_unsound_wr = true, .has_unproven_cq_ex = true},
};

/* NULL without NULL_VERBS_ADAPTER. */
static const struct adapter *adapter;

__attribute__((constructor)) static void choose_adapter(void)
{
	const char *name = getenv("NULL_VERBS_ADAPTER");
	for (size_t row = 0; name && row < sizeof adapters / sizeof *adapters; row++)
		if (!strcmp(name, adapters[row].name))
			adapter = &adapters[row];
	REQUIRE(!name || adapter, "NULL_VERBS_ADAPTER names no row of null_adapters.h");
	if (adapter && adapter->is_iwarp)
		device.transport_type = IBV_TRANSPORT_IWARP;
}

static int adapter_post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	for (struct ibv_send_wr *wr = first; wr; wr = wr->next) {
		const bool is_inline = wr->send_flags & IBV_SEND_INLINE;
		const bool is_too_long = is_inline && adapter->most_inline && wr->sg_list->length > adapter->most_inline;
		if (is_too_long || (adapter->is_efa && !(wr->send_flags & IBV_SEND_SIGNALED)))
			return *bad = wr, EINVAL;
		REQUIRE(!is_inline || !adapter->ignores_inline, "inline data, which the adapter reads later like any other");
	}
	return null_post_send(qp, first, bad);
}

static struct ibv_qp *unsound_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	REQUIRE(false, "ibv_wr_* on a provider where it is not known to be sound");
}
static struct ibv_cq_ex *unproven_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	REQUIRE(false, "an extended CQ on a provider where it is not known to help");
}

/* `context` is the last field of a zeroed verbs_context. */
static void adapt_context(struct ibv_context *context)
{
	context->abi_compat = __VERBS_ABI_IS_EXTENDED;
	context->ops.post_send = adapter_post_send;
	struct verbs_context *verbs = verbs_get_ctx(context);
	verbs->sz = sizeof *verbs;
	verbs->create_qp_ex = adapter->has_unsound_wr ? unsound_create_qp_ex : NULL;
	verbs->create_cq_ex = adapter->has_unproven_cq_ex ? unproven_create_cq_ex : NULL;
}

static void adapt_device(struct ibv_device_attr *attr)
{
	attr->vendor_id = adapter->vendor_id;
	attr->max_ah = 1 << 16;
	if (adapter->most_cqes)
		attr->max_cqe = 0xffff;
	if (adapter->is_efa) {
		attr->max_qp_rd_atom = attr->max_qp_init_rd_atom = 0;
		attr->atomic_cap = IBV_ATOMIC_NONE;
	}
}

static void adapt_port(struct ibv_port_attr *attr)
{
	if (adapter->is_iwarp)
		attr->link_layer = IBV_LINK_LAYER_ETHERNET;
	if (adapter->is_efa) {
		attr->link_layer = IBV_LINK_LAYER_UNSPECIFIED;
		attr->lid = attr->sm_lid = 0;
		attr->max_msg_sz = 8928;
	}
}

/* The errno with which the provider refuses a QP, or zero. */
static int refusal_of_qp(const struct ibv_qp_init_attr *init)
{
	if (!(adapter->qp_types & 1 << init->qp_type))
		return EOPNOTSUPP;
	const bool checks_inline = adapter->most_inline && !adapter->checks_inline_late;
	return checks_inline && init->cap.max_inline_data > adapter->most_inline ? EINVAL : 0;
}

static int adapt_query_qp(struct ibv_qp_attr *attr)
{
	if (adapter->query_qp == OMITS_PORT)
		attr->port_num = 0;
	if (adapter->query_qp == OMITS_ADDRESS)
		attr->ah_attr = (struct ibv_ah_attr){0};
	return adapter->query_qp == MISSING ? EOPNOTSUPP : 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	/* EFA reads only the peer's GID, and knows no peer whose GID is zero. */
	if (!adapter || (adapter->is_efa && !attr->grh.dgid.global.interface_id))
		return errno = EINVAL, NULL;
	struct ibv_ah *ah = malloc(sizeof *ah);
	*ah = (struct ibv_ah){.context = pd->context, .pd = pd};
	return ah;
}
int ibv_destroy_ah(struct ibv_ah *ah) { return free(ah), 0; }
