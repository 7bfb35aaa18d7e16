//! All of one end's lanes, from allocation to teardown.

use std::net::UdpSocket;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use crossbeam::sync::WaitGroup;

use super::lane::Order;
use super::site::{check_site, open_context};
use super::{Keys, Lane, Wire, posting, seat};
use crate::error::{Error, Result, bail, error};
use crate::host::select::Choice;
use crate::host::{facts, usage};
use crate::plan::Plan;
use crate::spec::{Bytes, Memory, Role, Site};
use crate::verbs::Context;
use crate::verbs::cm::{EventKind, Id};

pub struct Endpoint {
    pub(super) cm_ids: Vec<Id>,
    /// One per thread, then the probe's.
    pub lanes: Vec<Lane>,
    pub plan: Plan,
    pub role: Role,
    pub site: Site,
    pub rails: Vec<Choice>,
    pub peer_rails: Vec<Choice>,
    /// Lowers the reads that this end may have outstanding, where the peer's plan may differ from it.
    pub reads_served_by_peer: u8,
    pub(super) contexts: Vec<Arc<Context>>,
    /// One for each rail.
    pub(super) postings: Vec<posting::Chosen>,
    /// Keeps the netdev in a multicast group.
    pub(super) membership: Option<UdpSocket>,
}

impl Endpoint {
    /// Allocates each lane on its own core. Nothing is connected yet.
    pub fn open(plan: &Plan, role: Role, site: &Site, rails: [&[Choice]; 2], notes: &mut Vec<String>) -> Result<Self> {
        let [rails, peer_rails] = rails;
        check_site(plan, role, site, rails)?;
        let contexts = rails.iter().map(open_context).collect::<Result<Vec<_>>>()?;
        let mut postings = Vec::new();
        for (rail, context) in rails.iter().zip(&contexts) {
            let posting = posting::choose(plan, role, site, rail, context)?;
            if let Some(reason) = &posting.not_direct_because {
                notes
                    .push(format!("note: {} is driven through its provider, not the direct path: {reason}", rail.port));
            }
            postings.push(posting);
        }
        let probe_site = Site { memory: Memory::Host, on_demand_paging: false, ..site.clone() };
        let workers =
            (0..plan.threads).map(|thread| (plan.clone(), site, thread as usize % rails.len(), plan.qps_of(thread)));
        let probe = plan.latency_under_load.then(|| (plan.probe(), &probe_site, 0, 1));
        let mut total = 0;
        let mut orders: Vec<Order> = workers
            .chain(probe)
            .map(|(plan, site, rail, qps)| {
                let (layout, file_offset) = (plan.layout(role, qps, site.least_area_bytes), total);
                total += layout.bytes();
                let (port, context) = (&rails[rail].port, &contexts[rail]);
                let method = postings[rail].method;
                Order { plan, role, site, rail, port, context, method, layout, file_offset, pinned_bytes: 0 }
            })
            .collect();
        orders.iter_mut().for_each(|order| order.pinned_bytes = total);
        if let Some(free) = usage::meminfo("MemAvailable").filter(|&free| site.memory == Memory::Host && total > free) {
            bail!(
                Resource,
                "the test needs {} of buffers and this host has {} free; lower -s or -q",
                Bytes(total),
                Bytes(free)
            );
        }
        let nodes: Vec<_> = rails.iter().map(|rail| facts::adapter(&rail.port).numa_node).collect();
        let workers: Vec<_> = orders.iter().map(|order| (nodes[order.rail], order.plan.works(role))).collect();
        let seats = seat::assign(site, &workers, notes)?;

        let lanes = std::thread::scope(|scope| {
            // The threads overlap, so that each allocates from an arena of its own and no cache line is shared.
            let overlap = WaitGroup::new();
            let build = |(order, seat): (_, seat::Seat)| {
                let overlap = overlap.clone();
                std::thread::Builder::new().spawn_scoped(scope, move || {
                    seat.core.pin();
                    (Lane::new(order, seat), overlap.wait()).0
                })
            };
            let threads: Vec<_> = orders.iter().zip(seats).map(build).collect();
            drop(overlap);
            let lanes = threads.into_iter().map(|thread| {
                let thread =
                    thread.map_err(|cause| error!(Resource, "cannot start a worker: {cause}; lower --threads"))?;
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            lanes.collect::<Result<_>>()
        })?;
        let (plan, site, rails, peer_rails) = (plan.clone(), site.clone(), rails.to_vec(), peer_rails.to_vec());
        Ok(Self {
            cm_ids: Vec::new(),
            lanes,
            plan,
            role,
            site,
            rails,
            peer_rails,
            reads_served_by_peer: u8::MAX,
            contexts,
            postings,
            membership: None,
        })
    }

    /// Every QP with its rail, in the order that both ends share.
    pub fn wires(&mut self) -> impl Iterator<Item = (usize, &mut Wire)> {
        self.lanes.iter_mut().flat_map(|lane| std::iter::repeat(lane.rail).zip(lane.all_wires()))
    }

    pub fn keys(&mut self) -> Vec<Keys> {
        self.wires().map(|(_, wire)| wire.keys()).collect()
    }

    pub fn set_peer_keys(&mut self, keys: &[Keys]) -> Result<()> {
        let expected = self.wires().count();
        if keys.len() != expected {
            bail!(Protocol, "the peer has {} QPs where this end has {expected}; use one -q on both ends", keys.len());
        }
        self.wires().zip(keys).for_each(|((_, wire), keys)| wire.peer = *keys);
        Ok(())
    }

    /// Lends the lanes to the workers, and the rest to whoever watches them.
    pub fn sentinel(&mut self) -> (Sentinel<'_>, &mut [Lane]) {
        let rails = [&self.rails[..], &self.peer_rails];
        (Sentinel { contexts: &self.contexts, rails, cm: self.cm_ids.first() }, &mut self.lanes)
    }

    /// Destroys everything, on another thread in case a driver hangs. False if that takes longer than `patience`.
    pub fn tear_down(self, patience: Duration) -> bool {
        let (done, finished) = crossbeam::channel::bounded(1);
        std::thread::spawn(move || {
            drop(self);
            done.send(())
        });
        finished.recv_timeout(patience).is_ok()
    }
}

/// Watches the devices and rdma_cm while the workers have the lanes.
pub struct Sentinel<'a> {
    contexts: &'a [Arc<Context>],
    /// This end's and the peer's.
    pub rails: [&'a [Choice]; 2],
    cm: Option<&'a Id>,
}

impl Sentinel<'_> {
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.contexts.iter().map(|context| context.event_fd()).chain(self.cm.map(|id| id.events.fd()))
    }

    /// A disconnection is left to the control channel, which knows whether it was due.
    pub fn fault(&self) -> Option<Error> {
        let on_device = self.contexts.iter().zip(self.rails[0]).find_map(|(context, rail)| {
            Some(error!(Transfer, "on {}, {}", rail.port, context.next_fault(rail.port.number)?))
        });
        let mut events = std::iter::from_fn(|| self.cm?.events.next());
        on_device.or(events.find_map(|event| match event.kind {
            EventKind::Failed(what, cause) => {
                Some(error!(Transfer, "rdma_cm reports that {what} ({cause}); see dmesg"))
            }
            _ => None,
        }))
    }
}
