//! Everything that one worker uses on the data path. Nothing in it is shared with another worker.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::placement::Placement;
use super::posting::{cq_kind, opcode, wanted_inline_bytes};
use super::{QpState, resource_error};
use crate::memory::Buffer;
use crate::model::error::{Result, bail, error};
use crate::model::plan::{Layout, MAX_CYCLED_SLOTS, Plan};
use crate::model::port::Port;
use crate::model::spec::{LocalOptions, Memory, PostingMethod, Role, Transport, Verb};
use crate::verbs::*;

pub const CREDIT_RECORD_BYTES: usize = 16;

pub struct WorkerResources {
    pub qps: Vec<QpState>,
    pub credits: Option<CreditLink>,
    pub send_cqs: Vec<Arc<Cq>>,
    pub recv_cqs: Vec<Arc<Cq>>,
    pub channel: Option<Arc<CompletionChannel>>,
    pub buffer: Buffer,
    pub plan: Plan,
    pub role: Role,
    pub rail: usize,
    pub relaxed_ordering: bool,
    pub placement: Placement,
}

/// The reliable QP and the records of flow control.
pub struct CreditLink {
    pub wire: QpState,
    pub buffer: Buffer,
}

/// What a lane is to be.
pub(super) struct WorkerSpec<'a> {
    pub plan: Plan,
    pub role: Role,
    pub local: &'a LocalOptions,
    pub rail: usize,
    pub port: &'a Port,
    pub context: &'a Arc<Context>,
    pub method: PostingMethod,
    pub layout: Layout,
    pub file_offset: u64,
    /// Of all workers together, for the message when that is too much.
    pub pinned_bytes: u64,
}

impl WorkerResources {
    /// To be called on the placement's core, so that the provider's own memory is near it too.
    pub(super) fn new(order: &WorkerSpec, placement: Placement) -> Result<Self> {
        let WorkerSpec {
            plan,
            role,
            local,
            context,
            layout,
            method,
            ..
        } = order;
        let pd = Pd::for_one_thread(context).map_err(order.failed("a protection domain"))?;
        if local.require_lock_free && !pd.has_thread_domain() {
            bail!(
                Usage,
                "--no_lock needs thread domains, which {} does not grant; leave it out",
                context.name
            );
        }
        let mut buffer = Buffer::new(
            &local.memory,
            layout.bytes() as usize,
            placement.node,
            order.file_offset,
        )?;
        order.fill(&buffer);
        // A last byte that is polled must land last.
        let relaxed_ordering = local.relaxed_ordering && !plan.polls_memory();
        let exposed_to = plan.sends(role.other()).then_some(plan.verb);
        let access = Access {
            remote: exposed_to,
            relaxed_ordering,
            on_demand: local.on_demand_paging,
        };
        let regions = order.register(&pd, &mut buffer, access)?;
        let slices_of = |qp: usize| {
            [0, 1].map(|side| match &regions[side][..] {
                [] => MrSlice::default(),
                [shared] => shared.slice(order.ranges(qp..qp + 1)[side].clone()),
                own => own[qp].slice(order.ranges(qp..qp + 1)[side].clone()),
            })
        };
        let channel = plan
            .events
            .then(|| CompletionChannel::new(context))
            .transpose()
            .map_err(order.failed("an event channel"))?;

        let sends = plan.sends(*role);
        let receives = plan.receives(*role);
        let qp_count = layout.qps as u32;
        let cq_spec = CqSpec {
            entries: 1,
            channel: channel.clone(),
            vector: local.completion_vector,
            kind: cq_kind(*method),
        };
        let (send_cqs, per_send_cq) = order.cqs(
            &pd,
            &cq_spec,
            if sends { qp_count } else { 0 },
            plan.tx_depth,
        )?;
        let recv_queues = if plan.srq { 1 } else { qp_count };
        let (recv_cqs, per_recv_cq) = order.cqs(
            &pd,
            &cq_spec,
            if receives { recv_queues } else { 0 },
            plan.rx_depth,
        )?;
        let srq = (plan.srq && receives).then(|| {
            let [_, incoming] = slices_of(0);
            Srq::new(&pd, plan.rx_depth, incoming, *method)
        });
        let send_depth = match method {
            _ if !sends => 1,
            // A ring with a WQE for every slot never has to change a WQE's addresses.
            PostingMethod::Direct => plan.tx_depth.max(MAX_CYCLED_SLOTS),
            PostingMethod::Wr | PostingMethod::Send => plan.tx_depth,
        };
        let mut spec = QpSpec {
            srq: srq
                .transpose()
                .map_err(order.failed("a shared receive queue"))?,
            send_depth,
            recv_depth: if receives { plan.rx_depth } else { 1 },
            inline_bytes: if sends {
                wanted_inline_bytes(plan, &local.memory)
            } else {
                0
            },
            method: *method,
            opcode: opcode(plan),
            ..QpSpec::smallest(plan.transport, send_cqs[0].clone())
        };
        let mut qps = Vec::with_capacity(qp_count as usize);
        for index in 0..qp_count as usize {
            crate::sys::wait::check_signals()?;
            spec.send_cq = send_cqs[(index / per_send_cq).min(send_cqs.len() - 1)].clone();
            spec.recv_cq = recv_cqs[(index / per_recv_cq).min(recv_cqs.len() - 1)].clone();
            [spec.outgoing, spec.incoming] = slices_of(index);
            // The first QP finds the inline size that the device grants, and the others copy it.
            let qp = if index == 0 {
                Qp::with_most_inline(spec)
            } else {
                Qp::new(spec)
            };
            let qp = qp.map_err(order.failed("a QP"))?;
            spec = qp.spec().clone();
            qps.push(QpState::new(qp, exposed_to));
        }
        if sends {
            super::posting::refuse_short_inline(plan, spec.inline_bytes, &context.name)?;
        }
        Ok(Self {
            qps,
            credits: plan
                .flow_control
                .then(|| order.credit_link(&pd))
                .transpose()?,
            send_cqs,
            recv_cqs,
            channel,
            buffer,
            plan: plan.clone(),
            role: *role,
            rail: order.rail,
            relaxed_ordering,
            placement,
        })
    }

    pub fn method(&self) -> PostingMethod {
        self.qps[0].qp.spec().method
    }

    pub fn inline_bytes(&self) -> u32 {
        self.qps[0].qp.spec().inline_bytes
    }

    /// The test's QPs, then that of flow control.
    pub(super) fn all_qps(&mut self) -> impl Iterator<Item = &mut QpState> {
        self.qps
            .iter_mut()
            .chain(self.credits.as_mut().map(|link| &mut link.wire))
    }

    /// The sum of the counters that the peer's atomics have raised.
    pub fn atomic_total(&self) -> u64 {
        let slots = self.plan.slots(8);
        let counter = |offset| {
            let mut bytes = [0; 8];
            self.buffer.read(offset, &mut bytes);
            u64::from_ne_bytes(bytes)
        };
        let offsets = self.qps.iter().flat_map(|wire| {
            (0..slots.count.into()).map(move |slot| wire.incoming_offset() + slots.offset(slot))
        });
        offsets.map(counter).fold(0, u64::wrapping_add)
    }
}

impl WorkerSpec<'_> {
    fn failed(&self, what: &'static str) -> impl Fn(io::Error) -> crate::model::error::Error + '_ {
        move |cause| resource_error(what, &self.context.name, &cause, self.pinned_bytes)
    }

    /// The outgoing and the incoming bytes of some QPs.
    fn ranges(&self, qps: Range<usize>) -> [Range<usize>; 2] {
        let Layout {
            outgoing_bytes,
            incoming_bytes,
            ..
        } = self.layout;
        [
            (0, outgoing_bytes as usize),
            (
                self.layout.incoming_start() as usize,
                incoming_bytes as usize,
            ),
        ]
        .map(|(start, each)| start + qps.start * each..start + qps.end * each)
    }

    /// Writes the payloads. A file keeps its bytes, and a polled byte must start as zero.
    fn fill(&self, buffer: &Buffer) {
        let (plan, words) = (&self.plan, &self.plan.payload_words);
        let writable = matches!(self.local.memory, Memory::Host | Memory::HugePages);
        if !writable || plan.verb == Verb::Atomic || (plan.polls_memory() && words.is_empty()) {
            return;
        }
        let mut random = fastrand::Rng::with_seed(0);
        let pattern: Vec<u8> = match words.len() {
            0 => (0..8192)
                .flat_map(|_| random.u64(..).to_le_bytes())
                .collect(),
            length => words
                .repeat(16384usize.div_ceil(length))
                .iter()
                .flat_map(|word| word.to_le_bytes())
                .collect(),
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
    fn register(
        &self,
        pd: &Arc<Pd>,
        buffer: &mut Buffer,
        access: Access,
    ) -> Result<[Vec<Arc<Mr>>; 2]> {
        let qps = self.layout.qps as usize;
        let together = if self.plan.mr_per_qp { 1 } else { qps };
        let attempt = |buffer: &Buffer| -> io::Result<[Vec<Arc<Mr>>; 2]> {
            let side = |side: usize, access| {
                let ranges = (0..qps)
                    .step_by(together)
                    .map(|first| self.ranges(first..first + together)[side].clone());
                ranges
                    .filter(|range| !range.is_empty())
                    .map(|range| Mr::new(pd, buffer, range, access))
                    .collect::<io::Result<_>>()
            };
            Ok([
                side(
                    0,
                    Access {
                        remote: None,
                        ..access
                    },
                )?,
                side(1, access)?,
            ])
        };
        let mut outcome = attempt(buffer);
        if outcome.is_err() && buffer.fall_back_to_peer_memory() {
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
    fn cqs(
        &self,
        pd: &Arc<Pd>,
        spec: &CqSpec,
        queues: u32,
        depth: u32,
    ) -> Result<(Vec<Arc<Cq>>, usize)> {
        let per_cq = (self.port.limits.cq_entries / depth).clamp(1, queues.max(1));
        let entries = (0..queues.max(1))
            .step_by(per_cq as usize)
            .map(|first| ((queues - first).min(per_cq) * depth).max(1));
        let cqs: io::Result<_> = entries
            .map(|entries| {
                Cq::new(
                    pd,
                    &CqSpec {
                        entries,
                        ..spec.clone()
                    },
                )
            })
            .collect();
        Ok((
            cqs.map_err(self.failed("a completion queue"))?,
            per_cq as usize,
        ))
    }

    fn credit_link(&self, lane_pd: &Arc<Pd>) -> Result<CreditLink> {
        let bytes = self.layout.qps as usize * CREDIT_RECORD_BYTES;
        let buffer = Buffer::new(&Memory::Host, 2 * bytes, None, 0)?;
        let exposed_to = self.plan.sends(self.role).then_some(Verb::Write);
        let build = || {
            // Credits go through the provider, which must not share a doorbell register with the direct
            // path. A context of its own has registers of its own.
            let pd = match self.method {
                PostingMethod::Direct => Pd::for_one_thread(&Context::open(&self.context.name)?)?,
                PostingMethod::Wr | PostingMethod::Send => lane_pd.clone(),
            };
            let own = Mr::new(&pd, &buffer, 0..bytes, Access::default())?;
            let peers = Mr::new(
                &pd,
                &buffer,
                bytes..2 * bytes,
                Access {
                    remote: exposed_to,
                    ..Access::default()
                },
            )?;
            let cq = Cq::new(
                &pd,
                &CqSpec {
                    entries: 2,
                    ..CqSpec::default()
                },
            )?;
            Qp::new(QpSpec {
                outgoing: own.slice(0..bytes),
                incoming: peers.slice(bytes..2 * bytes),
                ..QpSpec::smallest(Transport::Rc, cq)
            })
        };
        let qp = build().map_err(self.failed("the QP for flow control"))?;
        Ok(CreditLink {
            wire: QpState::new(qp, exposed_to),
            buffer,
        })
    }
}
