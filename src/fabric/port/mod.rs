//! The `port` command: explain one link, or change one port.

mod apply;
mod change;
mod clear;
mod guard;
mod operations;

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

pub use operations::Operations;

use self::operations::Action;
use super::client::Client;
use super::counters::CounterReader;
use super::records::{LocalRecord, PortRecord};
use super::target::Target;
use super::walk::{NoPeer, Walker};
use crate::analysis::fabric::counters::{PortCounts, Span, judge_counters};
use crate::analysis::fabric::link::{self, PhysicalLink};
use crate::fabric::read;
use crate::host::facts::site;
use crate::model::error::{Kind, Result, bail, error};
use crate::model::fabric::node::{Node, NodePort};
use crate::model::ib_rates::LinkRate;
use crate::model::report::{CounterThresholds, Document};

pub struct PortCommand {
    pub target: Target,
    pub number: u8,
    pub operations: Operations,
    pub dry_run: bool,
    pub force: bool,
    pub show_keys: bool,
    /// How long to wait for the link after a reset or enable.
    pub wait: Option<Duration>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Body {
    pub local: Option<LocalRecord>,
    /// What the counters were judged by.
    pub counter_thresholds: Option<CounterThresholds>,
    /// As found, before any change.
    pub port: Option<PortRecord>,
    pub peer: Option<PortRecord>,
    pub link: Option<LinkRecord>,
    /// Null for a query.
    pub change: Option<ChangeRecord>,
    /// Remarks that are not faults.
    pub notes: Vec<String>,
    /// The risks of a change, which also go to stderr before it is sent.
    pub warnings: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct LinkRecord {
    pub active: Option<LinkRate>,
    /// The best that both ends enable.
    pub enabled: Option<LinkRate>,
    /// The fastest speed that both ends support, at the widest width that both support and either enables.
    pub best: Option<LinkRate>,
}

#[derive(Serialize, JsonSchema)]
pub struct ChangeRecord {
    pub dry_run: bool,
    pub steps: Vec<Step>,
    /// Whether the new masks wait for the link to train again.
    pub reset_needed: bool,
    /// As read back. Null in a dry run, and when the change cut the port off.
    pub after: Option<PortRecord>,
}

#[derive(Serialize, JsonSchema)]
pub struct Step {
    pub operation: &'static str,
    pub before: String,
    pub wanted: String,
    pub after: Option<String>,
}

pub fn run(client: &mut Client, job: &PortCommand, document: &mut Document<Body>) -> Result<()> {
    let body = &mut document.body;
    body.local = Some(LocalRecord::from(&client.local));
    body.counter_thresholds = Some(site::counter_thresholds().clone());
    let mut walker = Walker::default();
    let port = find(client, &mut walker, job)?;
    body.port = Some(PortRecord::new(&port, job.show_keys));
    let peer = if port.is_internal() {
        Err(NoPeer::Down)
    } else {
        walker.cross(client, &port)?
    };
    let link = peer.clone().map(|far| PhysicalLink {
        near: port.clone(),
        far,
    });
    match &link {
        Ok(link) => {
            body.peer = Some(PortRecord::new(&link.far, job.show_keys));
            body.link = Some(LinkRecord {
                active: link.rate(),
                enabled: link.enabled_rate(),
                best: link.best_rate(),
            });
        }
        Err(why @ NoPeer::OutOfReach) => body
            .notes
            .push(format!("{port} {why}, so its peer is unknown.")),
        Err(_) => {}
    }
    if job.operations.is_query() {
        explain(client, &port, link.as_ref().map_err(|why| *why), document)
    } else if job.operations.action == Some(Action::Clear) {
        clear::run(client, job, &port, &mut document.body)
    } else {
        apply::run(client, job, &port, link.as_ref().ok(), document)
    }
}

fn find(client: &mut Client, walker: &mut Walker, job: &PortCommand) -> Result<NodePort> {
    let node = job.target.locate(walker, client)?;
    let name = &node.name;
    let info = node.info;
    // To a host, port 0 means the port by which the request came in.
    let number = if job.number == 0 {
        node.management_port_number()
    } else {
        job.number
    };
    if number > info.ports {
        bail!(
            Path,
            "{name} has no port {number}; its last is port {}",
            info.ports
        );
    }
    let read = |client: &mut Client, node: &Arc<Node>| {
        read::port(client, node, number)?.map_err(|failure| {
            error!(
                Peer,
                "{name} {failure} about port {number}; try again with a longer -t"
            )
        })
    };
    let port = read(client, &node)?;
    // Another port of the same host shows its peer only when reached through its own link.
    let is_other_host_port = !info.is_switch && number != info.entry_port;
    if is_other_host_port
        && port.info.is_active()
        && let Some(lid) = port.info.lid()
    {
        match walker.reach(client, lid) {
            Ok(same) if (same.info.guid, same.info.entry_port) == port.key() => {
                return read(client, &same);
            }
            Err(error) if !matches!(error.kind, Kind::Path | Kind::Peer) => return Err(error),
            _ => {}
        }
    }
    Ok(port)
}

fn explain(
    client: &mut Client,
    port: &NodePort,
    link: Result<&PhysicalLink, NoPeer>,
    document: &mut Document<Body>,
) -> Result<()> {
    let Document { body, findings, .. } = document;
    match link {
        Ok(link) => {
            findings.extend(link.not_active());
            findings.extend(link.findings());
            if let Some(cap) = link.agreed_cap() {
                body.notes.push(format!(
                    "Both ends agree on this speed, so it is no fault, but {}. To lift it, {}.",
                    cap.message, cap.advice
                ));
            }
        }
        Err(NoPeer::Down) if port.is_internal() => body
            .notes
            .push("Port 0 is inside the switch and has no link.".into()),
        Err(NoPeer::Down) => findings.push(link::no_link(port, "")),
        Err(NoPeer::Failed(failure)) => findings.push(link::silent_peer(port, failure)),
        Err(NoPeer::OutOfReach) => {}
    }

    let ends = match link {
        Ok(link) => link.ends().to_vec(),
        Err(_) => vec![port],
    };
    let mut reader = CounterReader::default();
    let all_counts = reader.read(client, &ends)?;
    findings.extend(reader.membership.finding());
    let far = link.ok().map(|link| &link.far);
    // The near end comes first, as in `ends`.
    let records_and_peers = [(&mut body.port, far), (&mut body.peer, Some(port))];
    let mut counted = Vec::new();
    for ((end, counts), (record, peer)) in ends.iter().zip(&all_counts).zip(records_and_peers) {
        *record = record.take().map(|record| record.counted(counts));
        if let Some(why) = reader.why_unread(end)
            && !reader.membership.excludes(end)
        {
            body.notes
                .push(format!("The counters of {end} were not read: {why}."));
        }
        counted.push(PortCounts {
            port: end,
            peer,
            counts,
        });
    }
    findings.extend(judge_counters(
        counted,
        Span::Lifetime,
        site::counter_thresholds(),
    ));
    Ok(())
}
