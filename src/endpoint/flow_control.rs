//! Where a receiver writes credits into its sender's memory: over an extra RC QP, or, with stock perftest,
//! over the test's own QPs.

use std::cell::Cell;
use std::io;
use std::sync::Arc;

use super::worker_resources::WorkerSpec;
use super::{Endpoint, QpState, resource_error};
use crate::memory::Buffer;
use crate::model::error::Result;
use crate::model::qp_info::QpInfo;
use crate::model::spec::{Memory, Metric, PostingMethod, Transport, Verb};
use crate::verbs::{Access, Context, Cq, CqSpec, Mr, MrSlice, Pd, Qp, QpSpec};

pub const CREDIT_RECORD_BYTES: usize = 16;

pub struct CreditLink {
    pub qp_state: QpState,
    /// An outgoing record for each of the test's QPs, then an incoming one for each.
    pub buffer: Buffer,
}

impl CreditLink {
    pub(super) fn new(spec: &WorkerSpec, worker_pd: &Arc<Pd>) -> Result<Self> {
        let bytes_each_way = spec.layout.qps as usize * CREDIT_RECORD_BYTES;
        let buffer = Buffer::new(&Memory::Host, 2 * bytes_each_way, None, 0)?;
        // Only an end that sends is given credits.
        let peer_verb = spec.plan.sends(spec.role).then_some(Verb::Write);
        let qp = create_qp(spec, worker_pd, &buffer, peer_verb)
            .map_err(spec.cannot_make("the QP for flow control"))?;
        Ok(Self {
            qp_state: QpState::new(qp, peer_verb),
            buffer,
        })
    }
}

fn create_qp(
    spec: &WorkerSpec,
    worker_pd: &Arc<Pd>,
    buffer: &Buffer,
    peer_verb: Option<Verb>,
) -> io::Result<Qp> {
    // Credits go through the provider, which must not share a doorbell register with the direct
    // path. A context of its own has registers of its own.
    let pd = match spec.method {
        PostingMethod::Direct => Pd::for_one_thread(&Context::open(&spec.context.name)?)?,
        PostingMethod::Wr | PostingMethod::Send => worker_pd.clone(),
    };
    let outgoing = 0..buffer.bytes() / 2;
    let incoming = outgoing.end..buffer.bytes();
    let peer_access = Access {
        remote: peer_verb,
        ..Access::default()
    };
    let outgoing_mr = Mr::new(&pd, buffer, outgoing.clone(), Access::default())?;
    let incoming_mr = Mr::new(&pd, buffer, incoming.clone(), peer_access)?;
    let cq_spec = CqSpec {
        entries: 2,
        ..CqSpec::default()
    };
    let cq = Cq::new(&pd, &cq_spec)?;
    Qp::new(QpSpec {
        outgoing: outgoing_mr.slice(outgoing),
        incoming: incoming_mr.slice(incoming),
        ..QpSpec::smallest(Transport::Rc, cq)
    })
}

/// The send queue entries that a QP needs beside those of the test's own requests.
pub(super) fn spare_sends(spec: &WorkerSpec) -> u32 {
    let plan = &spec.plan;
    if plan.announces_writes() && plan.sends(spec.role) {
        // An unsignalled announcement keeps its entry until a later write completes, which takes two windows.
        return 2 * plan.tx_depth;
    }
    let is_send_stream = plan.verb == Verb::Send && plan.metric == Metric::Bandwidth;
    // One of perftest's credits.
    u32::from(spec.port.iwarp && is_send_stream && plan.receives(spec.role))
}

const COUNT_BYTES: usize = size_of::<u32>();

/// perftest's credits on iWARP. A QP's key names a count, in the host's byte order, to which the peer
/// writes how many messages it has taken from that QP.
pub struct PerftestCredits {
    /// An outgoing count for each QP, then an incoming one for each.
    buffer: Buffer,
    outgoing: Vec<MrSlice>,
    incoming: Vec<MrSlice>,
    /// Whether each QP has a credit in flight, which may outlast a round.
    pub in_flight: Vec<Cell<bool>>,
}

impl PerftestCredits {
    fn new(pd: &Arc<Pd>, buffer: Buffer, qps: usize) -> io::Result<Self> {
        let register = |first: usize, remote| -> io::Result<Vec<MrSlice>> {
            let access = Access {
                remote,
                ..Access::default()
            };
            let range = first * COUNT_BYTES..(first + qps) * COUNT_BYTES;
            let mr = Mr::new(pd, &buffer, range.clone(), access)?;
            let starts = range.step_by(COUNT_BYTES);
            Ok(starts
                .map(|start| mr.slice(start..start + COUNT_BYTES))
                .collect())
        };
        let outgoing = register(0, None)?;
        let incoming = register(qps, Some(Verb::Write))?;
        Ok(Self {
            buffer,
            outgoing,
            incoming,
            in_flight: vec![Cell::new(false); qps],
        })
    }

    /// What the peer last wrote for a QP.
    pub fn taken_by_peer(&self, queue: usize) -> u32 {
        self.buffer.word(self.incoming[queue].offset).to_le()
    }

    /// perftest counts from zero again at each size.
    pub fn restart(&self) {
        for count in &self.incoming {
            self.buffer.write(count.offset, &[0; COUNT_BYTES]);
        }
    }

    /// Writes a count to the peer. The QP must have no credit in flight.
    pub fn grant(&self, queue: usize, state: &QpState, taken: u32) -> io::Result<()> {
        let source = &self.outgoing[queue];
        self.buffer.write(source.offset, &taken.to_ne_bytes());
        self.in_flight[queue].set(true);
        let QpInfo { address, key, .. } = state.peer;
        state
            .qp
            .post_write_aside(queue as u32, source, address, key)
    }

    /// Makes a QP's key name its incoming count.
    pub fn offer_in(&self, queue: usize, info: &mut QpInfo) {
        info.address = self.incoming[queue].address();
        info.key = self.incoming[queue].rkey;
    }
}

impl Endpoint {
    pub fn use_perftest_credits(&mut self) -> Result<()> {
        for worker in &mut self.workers {
            let qps = worker.qps.len();
            let pd = &worker.qps[0].qp.spec().pd;
            let bytes = 2 * qps * COUNT_BYTES;
            let buffer = Buffer::new(&Memory::Host, bytes, None, 0)?;
            let credits = PerftestCredits::new(pd, buffer, qps).map_err(|cause| {
                resource_error(
                    "the memory for credits",
                    &pd.context.name,
                    &cause,
                    bytes as u64,
                )
            })?;
            worker.perftest_credits = Some(credits);
        }
        Ok(())
    }
}
