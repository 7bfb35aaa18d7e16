//! All of one end's lanes, from allocation to teardown.

use std::net::UdpSocket;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use crossbeam::sync::WaitGroup;

use super::local_checks::{check_local_options, open_context};
use super::worker_resources::WorkerSpec;
use super::{QpState, WorkerResources, placement, posting};
use crate::host::facts;
use crate::model::error::{Error, Result, bail, error};
use crate::model::note::Note;
use crate::model::plan::Plan;
use crate::model::qp_info::QpInfo;
use crate::model::rail::Rail;
use crate::model::rail::RailPairs;
use crate::model::spec::{Bytes, LocalOptions, Memory, Role};
use crate::sys::usage;
use crate::verbs::Context;
use crate::verbs::cm::{EventKind, Id};

pub struct Endpoint {
    pub(super) cm_ids: Vec<Id>,
    /// One per thread, then the probe's.
    pub workers: Vec<WorkerResources>,
    pub plan: Plan,
    /// The plan's MTU, or the path's where rdma_cm found that to be lower.
    pub path_mtu_bytes: u32,
    pub role: Role,
    pub local: LocalOptions,
    pub rails: Vec<Rail>,
    pub peer_rails: Vec<Rail>,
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
    pub fn open(
        plan: &Plan,
        role: Role,
        local: &LocalOptions,
        rails: RailPairs,
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        let RailPairs {
            local: rails,
            remote: peer_rails,
        } = rails;
        check_local_options(plan, role, local, rails)?;
        let contexts = rails.iter().map(open_context).collect::<Result<Vec<_>>>()?;
        let mut postings = Vec::new();
        for (rail, context) in rails.iter().zip(&contexts) {
            let posting = posting::choose(plan, role, local, rail, context)?;
            if let Some(reason) = &posting.not_direct_because {
                notes.push(Note::Info(format!(
                    "{} is driven through its provider, not the direct path: {reason}",
                    rail.port
                )));
            }
            postings.push(posting);
        }
        let probe_options = LocalOptions {
            memory: Memory::Host,
            on_demand_paging: false,
            ..local.clone()
        };
        let workers = (0..plan.threads).map(|thread| {
            (
                plan.clone(),
                local,
                thread as usize % rails.len(),
                plan.qps_of(thread),
            )
        });
        let probe = plan
            .latency_under_load
            .then(|| (plan.probe(), &probe_options, 0, 1));
        let mut total = 0;
        let mut orders: Vec<WorkerSpec> = workers
            .chain(probe)
            .map(|(plan, local, rail, qps)| {
                let (layout, file_offset) = (plan.layout(role, qps, local.least_area_bytes), total);
                total += layout.bytes();
                let (port, context) = (&rails[rail].port, &contexts[rail]);
                let method = postings[rail].method;
                WorkerSpec {
                    plan,
                    role,
                    local,
                    rail,
                    port,
                    context,
                    method,
                    layout,
                    file_offset,
                    pinned_bytes: 0,
                }
            })
            .collect();
        orders
            .iter_mut()
            .for_each(|order| order.pinned_bytes = total);
        if let Some(free) = usage::meminfo("MemAvailable")
            .filter(|&free| local.memory == Memory::Host && total > free)
        {
            bail!(
                Resource,
                "the test needs {} of buffers and this host has {} free; lower -s or -q",
                Bytes(total),
                Bytes(free)
            );
        }
        let nodes: Vec<_> = rails
            .iter()
            .map(|rail| facts::adapter(&rail.port).numa_node)
            .collect();
        let workers: Vec<_> = orders
            .iter()
            .map(|order| (nodes[order.rail], order.plan.works(role)))
            .collect();
        let placements = placement::assign(local, &workers, notes)?;

        let lanes = std::thread::scope(|scope| {
            // The threads overlap, so that each allocates from an arena of its own and no cache line is shared.
            let overlap = WaitGroup::new();
            let build = |(order, placement): (_, placement::Placement)| {
                let overlap = overlap.clone();
                std::thread::Builder::new().spawn_scoped(scope, move || {
                    placement.core.pin();
                    (WorkerResources::new(order, placement), overlap.wait()).0
                })
            };
            let threads: Vec<_> = orders.iter().zip(placements).map(build).collect();
            drop(overlap);
            let lanes = threads.into_iter().map(|thread| {
                let thread = thread.map_err(|cause| {
                    error!(Resource, "cannot start a worker: {cause}; lower --threads")
                })?;
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            lanes.collect::<Result<_>>()
        })?;
        let (plan, local, rails, peer_rails) = (
            plan.clone(),
            local.clone(),
            rails.to_vec(),
            peer_rails.to_vec(),
        );
        Ok(Self {
            cm_ids: Vec::new(),
            path_mtu_bytes: plan.mtu_bytes,
            workers: lanes,
            plan,
            role,
            local,
            rails,
            peer_rails,
            reads_served_by_peer: u8::MAX,
            contexts,
            postings,
            membership: None,
        })
    }

    /// Every QP with its rail, in the order that both ends share.
    pub fn qps(&mut self) -> impl Iterator<Item = (usize, &mut QpState)> {
        self.workers
            .iter_mut()
            .flat_map(|lane| std::iter::repeat(lane.rail).zip(lane.all_qps()))
    }

    pub fn keys(&mut self) -> Vec<QpInfo> {
        self.qps().map(|(_, wire)| wire.keys()).collect()
    }

    pub fn set_peer_keys(&mut self, keys: &[QpInfo]) -> Result<()> {
        let expected = self.qps().count();
        if keys.len() != expected {
            bail!(
                Protocol,
                "the peer has {} QPs where this end has {expected}; use one -q on both ends",
                keys.len()
            );
        }
        self.qps()
            .zip(keys)
            .for_each(|((_, wire), keys)| wire.peer = *keys);
        Ok(())
    }

    /// Lends the lanes to the workers, and the rest to whoever watches them.
    pub fn event_monitor(&mut self) -> (EventMonitor<'_>, &mut [WorkerResources]) {
        let rails = RailPairs {
            local: &self.rails,
            remote: &self.peer_rails,
        };
        (
            EventMonitor {
                contexts: &self.contexts,
                rails,
                path_mtu_bytes: self.path_mtu_bytes,
                cm: self.cm_ids.first(),
            },
            &mut self.workers,
        )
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
pub struct EventMonitor<'a> {
    contexts: &'a [Arc<Context>],
    pub rails: RailPairs<'a>,
    pub path_mtu_bytes: u32,
    cm: Option<&'a Id>,
}

impl EventMonitor<'_> {
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.contexts
            .iter()
            .map(|context| context.event_fd())
            .chain(self.cm.map(|id| id.events.fd()))
    }

    /// A disconnection is left to the control channel, which knows whether it was due.
    pub fn fault(&self) -> Option<Error> {
        let on_device = self
            .contexts
            .iter()
            .zip(self.rails.local)
            .find_map(|(context, rail)| {
                Some(error!(
                    Transfer,
                    "on {}, {}",
                    rail.port,
                    context.next_fault(rail.port.number)?
                ))
            });
        let mut events = std::iter::from_fn(|| self.cm?.events.next());
        on_device.or(events.find_map(|event| match event.kind {
            EventKind::Failed(what, cause) => Some(error!(
                Transfer,
                "rdma_cm reports that {what} ({cause}); see dmesg"
            )),
            _ => None,
        }))
    }
}
