//! Everything that one worker uses on the data path. Nothing in it is shared with another worker.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::seat::Seat;
use super::{Wire, resource_error};
use crate::error::{Result, bail, error};
use crate::host::Port;
use crate::memory::Buffer;
use crate::plan::{Layout, Plan};
use crate::spec::{AtomicOperation, Memory, Role, Site, Transport, Verb};
use crate::verbs::*;

pub const CREDIT_RECORD_BYTES: usize = 16;

/// Fields drop in order: QPs go before the memory that they can reach.
pub struct Lane {
    pub wires: Vec<Wire>,
    pub credits: Option<CreditLink>,
    pub send_cqs: Vec<Arc<Cq>>,
    pub recv_cqs: Vec<Arc<Cq>>,
    pub channel: Option<Arc<CompletionChannel>>,
    _regions: Vec<Region>,
    pub buffer: Arc<Buffer>,
    pub plan: Plan,
    pub role: Role,
    pub rail: usize,
    pub opcode: Opcode,
    pub relaxed_ordering: bool,
    pub seat: Seat,
}

/// The reliable QP and the records of flow control.
pub struct CreditLink {
    pub wire: Wire,
    _regions: [Region; 2],
    pub buffer: Arc<Buffer>,
}

/// What a lane is to be.
pub(super) struct Order<'a> {
    pub plan: Plan,
    pub role: Role,
    pub site: &'a Site,
    pub rail: usize,
    pub port: &'a Port,
    pub context: &'a Arc<Context>,
    pub layout: Layout,
    pub file_offset: u64,
    /// Of all lanes together, for the message when that is too much.
    pub pinned_bytes: u64,
}

fn opcode(plan: &Plan) -> Opcode {
    match (plan.verb, plan.immediate, plan.atomic_operation) {
        (Verb::Send, false, _) => Opcode::Send,
        (Verb::Send, true, _) => Opcode::SendImmediate,
        (Verb::Write, false, _) => Opcode::Write,
        (Verb::Write, true, _) => Opcode::WriteImmediate,
        (Verb::Read, ..) => Opcode::Read,
        (Verb::Atomic, _, Some(AtomicOperation::CompareAndSwap)) => Opcode::CompareAndSwap,
        (Verb::Atomic, ..) => Opcode::FetchAndAdd,
    }
}

/// The default is what fits, with the request's other segments, in mlx5's 256-byte BlueFlame write.
fn wanted_inline_bytes(plan: &Plan, memory: &Memory) -> u32 {
    let worthwhile = match (plan.verb, plan.transport) {
        _ if memory.is_gpu() => 0,
        (Verb::Read | Verb::Atomic, _) => 0,
        (Verb::Write, _) => 220,
        (Verb::Send, Transport::Ud) => 188,
        (Verb::Send, _) => 236,
    };
    let needed = plan.sizes_bytes.iter().any(|&size| size <= worthwhile);
    plan.inline_bytes.unwrap_or(if needed { worthwhile } else { 0 })
}

fn small_qp(domain: &Arc<Domain>, transport: Transport) -> io::Result<QpRequest> {
    let cq = Cq::new(&domain.context, &CqRequest { entries: 2, ..CqRequest::default() })?;
    Ok(QpRequest::smallest(domain, transport, cq))
}

fn refuse_short_inline(plan: &Plan, granted: u32, device: &str) -> Result<()> {
    if let Some(asked) = plan.inline_bytes.filter(|&asked| asked > granted) {
        bail!(
            Usage,
            "-I {asked} is past the limit of {device}, which inlines at most {granted} bytes; use -I {granted} or less"
        );
    }
    Ok(())
}

/// Tries `-I` on a QP made for the purpose, so that it can be refused before a peer is troubled.
pub fn check_inline_limit(plan: &Plan, device: &str) -> Result<()> {
    let Some(inline_bytes) = plan.inline_bytes.filter(|&bytes| bytes > 0) else { return Ok(()) };
    let domain = Context::open(device).and_then(|context| Domain::new(&context, false));
    let request = domain.and_then(|domain| small_qp(&domain, plan.transport));
    let qp = request.and_then(|request| Qp::negotiate(QpRequest { inline_bytes, ..request }));
    refuse_short_inline(
        plan,
        qp.map_err(|cause| resource_error("a QP", device, &cause, 0))?.request.inline_bytes,
        device,
    )
}

impl Lane {
    /// To be called on the seat's core, so that the provider's own memory is near it too.
    pub(super) fn new(order: &Order, seat: Seat) -> Result<Self> {
        let Order { plan, role, site, context, layout, .. } = order;
        let domain = Domain::new(context, true).map_err(order.failed("a protection domain"))?;
        if site.require_lock_free && !domain.is_lock_free() {
            bail!(Usage, "--no_lock needs thread domains, which {} does not grant; leave it out", context.name);
        }
        let mut buffer = Arc::new(Buffer::new(&site.memory, layout.bytes() as usize, seat.node, order.file_offset)?);
        order.fill(&buffer);
        // A last byte that is polled must land last.
        let relaxed_ordering = site.relaxed_ordering && !plan.polls_memory();
        let exposed_to = Some(plan.verb).filter(|_| plan.sends(role.other()));
        let access = Access { remote: exposed_to, relaxed_ordering, on_demand: site.on_demand_paging };
        let regions = order.register(&domain, &mut buffer, access)?;
        let channel = plan
            .events
            .then(|| CompletionChannel::new(context))
            .transpose()
            .map_err(order.failed("an event channel"))?;

        let (sends, receives, qps) = (plan.sends(*role), plan.receives(*role), layout.qps as u32);
        let cq_request =
            CqRequest { entries: 1, channel: channel.clone(), vector: site.completion_vector, extended: true };
        let (send_cqs, per_send_cq) = order.cqs(&cq_request, if sends { qps } else { 0 }, plan.tx_depth)?;
        let inlets = if plan.srq { 1 } else { qps };
        let (recv_cqs, per_recv_cq) = order.cqs(&cq_request, if receives { inlets } else { 0 }, plan.rx_depth)?;
        let srq = (plan.srq && receives).then(|| Srq::new(&domain, plan.rx_depth)).transpose();
        let mut request = QpRequest {
            srq: srq.map_err(order.failed("a shared receive queue"))?,
            send_depth: if sends { plan.tx_depth } else { 1 },
            recv_depth: if receives { plan.rx_depth } else { 1 },
            inline_bytes: if sends { wanted_inline_bytes(plan, &site.memory) } else { 0 },
            extended: (sends && !plan.old_post_send).then(|| opcode(plan)),
            ..QpRequest::smallest(&domain, plan.transport, send_cqs[0].clone())
        };
        let mut wires = Vec::with_capacity(qps as usize);
        for index in 0..qps as usize {
            crate::wait::check_signals()?;
            request.send_cq = send_cqs[(index / per_send_cq).min(send_cqs.len() - 1)].clone();
            request.recv_cq = recv_cqs[(index / per_recv_cq).min(recv_cqs.len() - 1)].clone();
            let qp =
                if index == 0 { Qp::negotiate(request) } else { Qp::new(request) }.map_err(order.failed("a QP"))?;
            request = qp.request.clone();
            let [outgoing, incoming] = [0, 1].map(|side| match &regions[side][..] {
                [] => Area::default(),
                [shared] => shared.area(order.ranges(index..index + 1)[side].clone()),
                own => own[index].area(order.ranges(index..index + 1)[side].clone()),
            });
            wires.push(Wire::new(qp, outgoing, incoming, exposed_to));
        }
        if sends {
            refuse_short_inline(plan, request.inline_bytes, &context.name)?;
        }
        Ok(Self {
            wires,
            credits: plan.flow_control.then(|| order.credit_link(&domain)).transpose()?,
            send_cqs,
            recv_cqs,
            channel,
            _regions: regions.into_iter().flatten().collect(),
            buffer,
            plan: plan.clone(),
            role: *role,
            rail: order.rail,
            opcode: opcode(plan),
            relaxed_ordering,
            seat,
        })
    }

    pub fn inline_bytes(&self) -> u32 {
        self.wires[0].qp.request.inline_bytes
    }

    /// The test's QPs, then that of flow control.
    pub(super) fn all_wires(&mut self) -> impl Iterator<Item = &mut Wire> {
        self.wires.iter_mut().chain(self.credits.as_mut().map(|link| &mut link.wire))
    }

    /// The sum of the counters that the peer's atomics have raised.
    pub fn atomic_total(&self) -> u64 {
        let slots = self.plan.slots(8);
        let counter = |offset| {
            let mut bytes = [0; 8];
            self.buffer.read(offset, &mut bytes);
            u64::from_ne_bytes(bytes)
        };
        let offsets = self
            .wires
            .iter()
            .flat_map(|wire| (0..slots.count.into()).map(move |slot| wire.incoming.offset + slots.offset(slot)));
        offsets.map(counter).fold(0, u64::wrapping_add)
    }
}

impl Order<'_> {
    fn failed(&self, what: &'static str) -> impl Fn(io::Error) -> crate::error::Error + '_ {
        move |cause| resource_error(what, &self.context.name, &cause, self.pinned_bytes)
    }

    /// The outgoing and the incoming bytes of some QPs.
    fn ranges(&self, qps: Range<usize>) -> [Range<usize>; 2] {
        let Layout { outgoing_bytes, incoming_bytes, .. } = self.layout;
        [(0, outgoing_bytes as usize), (self.layout.incoming_start() as usize, incoming_bytes as usize)]
            .map(|(start, each)| start + qps.start * each..start + qps.end * each)
    }

    /// Writes the payloads. A file keeps its bytes, and a polled byte must start as zero.
    fn fill(&self, buffer: &Buffer) {
        let (plan, words) = (&self.plan, &self.plan.payload_words);
        let writable = matches!(self.site.memory, Memory::Host | Memory::HugePages);
        if !writable || plan.verb == Verb::Atomic || (plan.polls_memory() && words.is_empty()) {
            return;
        }
        let mut random = fastrand::Rng::with_seed(0);
        let pattern: Vec<u8> = match words.len() {
            0 => (0..8192).flat_map(|_| random.u64(..).to_le_bytes()).collect(),
            length => words.repeat(16384usize.div_ceil(length)).iter().flat_map(|word| word.to_le_bytes()).collect(),
        };
        for qp in 0..self.layout.qps as usize {
            let source = self.ranges(qp..qp + 1)[usize::from(plan.verb == Verb::Read)].clone();
            source
                .clone()
                .step_by(pattern.len())
                .for_each(|at| buffer.write(at, &pattern[..pattern.len().min(source.end - at)]));
        }
    }

    /// The outgoing and the incoming regions: none, one for all QPs, or one each.
    fn register(&self, domain: &Arc<Domain>, buffer: &mut Arc<Buffer>, access: Access) -> Result<[Vec<Region>; 2]> {
        let qps = self.layout.qps as usize;
        let together = if self.plan.mr_per_qp { 1 } else { qps };
        let attempt = |buffer: &Arc<Buffer>| -> io::Result<[Vec<Region>; 2]> {
            let side = |side: usize, access| {
                let ranges = (0..qps).step_by(together).map(|first| self.ranges(first..first + together)[side].clone());
                ranges
                    .filter(|range| !range.is_empty())
                    .map(|range| Region::new(domain, buffer, range, access))
                    .collect::<io::Result<_>>()
            };
            Ok([side(0, Access { remote: None, ..access })?, side(1, access)?])
        };
        let mut outcome = attempt(buffer);
        if outcome.is_err() && Arc::get_mut(buffer).is_some_and(Buffer::fall_back_to_peer_memory) {
            outcome = attempt(buffer);
        }
        outcome.map_err(|cause| match (buffer.gpu(), buffer.dmabuf()) {
            (None, _) => self.failed("a memory region")(cause),
            (Some(gpu), dmabuf) => {
                let (way, fix) = match dmabuf {
                    Some(_) => {
                        ("dma-buf", "that needs Linux 5.12 and an adapter driver with dma-buf; or load nvidia-peermem")
                    }
                    None => (
                        "peer memory",
                        "check that nvidia-peermem matches the adapter's driver, and the size of the GPU's BAR1",
                    ),
                };
                error!(
                    Path,
                    "{} cannot register the memory of {} through {way}: {cause}; {fix}", self.context.name, gpu.name
                )
            }
        })
    }

    /// As many CQs as `queues` of this depth need at the device's limit, and how many queues each serves.
    fn cqs(&self, request: &CqRequest, queues: u32, depth: u32) -> Result<(Vec<Arc<Cq>>, usize)> {
        let per_cq = (self.port.limits.cq_entries / depth).clamp(1, queues.max(1));
        let entries =
            (0..queues.max(1)).step_by(per_cq as usize).map(|first| ((queues - first).min(per_cq) * depth).max(1));
        let cqs: io::Result<_> =
            entries.map(|entries| Cq::new(self.context, &CqRequest { entries, ..request.clone() })).collect();
        Ok((cqs.map_err(self.failed("a completion queue"))?, per_cq as usize))
    }

    fn credit_link(&self, domain: &Arc<Domain>) -> Result<CreditLink> {
        let bytes = self.layout.qps as usize * CREDIT_RECORD_BYTES;
        let buffer = Arc::new(Buffer::new(&Memory::Host, 2 * bytes, None, 0)?);
        let exposed_to = Some(Verb::Write).filter(|_| self.plan.sends(self.role));
        let build = || {
            let own = Region::new(domain, &buffer, 0..bytes, Access::default())?;
            let peers =
                Region::new(domain, &buffer, bytes..2 * bytes, Access { remote: exposed_to, ..Access::default() })?;
            let wire = Wire::new(
                Qp::new(small_qp(domain, Transport::Rc)?)?,
                own.area(0..bytes),
                peers.area(bytes..2 * bytes),
                exposed_to,
            );
            Ok(CreditLink { wire, _regions: [own, peers], buffer: buffer.clone() })
        };
        build().map_err(self.failed("the QP for flow control"))
    }
}
