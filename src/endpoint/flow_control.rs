//! The extra RC QP over which a receiver writes credits into its sender's memory.

use std::io;
use std::sync::Arc;

use super::QpState;
use super::worker_resources::WorkerSpec;
use crate::memory::Buffer;
use crate::model::error::Result;
use crate::model::spec::{Memory, PostingMethod, Transport, Verb};
use crate::verbs::{Access, Context, Cq, CqSpec, Mr, Pd, Qp, QpSpec};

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
