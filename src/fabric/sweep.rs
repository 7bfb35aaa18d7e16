//! The `fabric` command: everything that is wrong in the subnet, and nothing else.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Serialize;

use super::client::Client;
use super::counters::{self, Cause, Counts, Meter};
use super::discover::{self, Subnet};
use super::errors::{self, Span};
use super::link;
use super::node::Port;
use super::records::{LocalRecord, PortName};
use super::wire::{self, Attribute, LinkState, PhysicalState, Request};
use crate::model::error::{Result, bail};
use crate::model::report::{Document, Finding};

#[derive(Default, Serialize, JsonSchema)]
pub struct Body {
    pub local: Option<LocalRecord>,
    pub checked: Option<Checked>,
    /// The master. Null if none answers.
    pub subnet_manager: Option<PortName>,
    /// Links whose ends agree on an extended speed below the best that they support. Not faults.
    pub capped_links: Vec<[PortName; 2]>,
    /// The time between the two samples. Null where counters are totals.
    pub interval_seconds: Option<f64>,
}

/// How much the sweep covered.
#[derive(Serialize, JsonSchema)]
pub struct Checked {
    pub switches: usize,
    pub hosts: usize,
    pub links: usize,
    /// Switch ports with no link and no sign of having had one.
    pub unused_ports: usize,
    pub ports_with_counters: usize,
    pub ports_without_counters: usize,
    pub packets_sent: u64,
}

pub fn run(
    client: &mut Client,
    interval: Option<Duration>,
    document: &mut Document<Body>,
) -> Result<()> {
    document.body.local = Some(LocalRecord::from(&client.local));
    let subnet = discover::subnet(client)?;
    let findings = &mut document.findings;
    findings.extend(subnet.findings.iter().cloned());
    if subnet.links.is_empty() {
        bail!(
            Path,
            "nothing was checked: no node answers behind {}; check its cable and its switch",
            client.local
        );
    }
    let manager = find_manager(client, &subnet)?;
    findings.extend(judge_states(&subnet, manager.is_some()));
    document.body.subnet_manager = manager.as_ref().map(PortName::from);
    findings.extend(subnet.links.iter().flat_map(link::Link::findings));
    let capped = subnet
        .links
        .iter()
        .filter(|link| link.agreed_cap().is_some());
    document.body.capped_links = capped.map(|link| link.ends().map(PortName::from)).collect();

    let linked = subnet
        .links
        .iter()
        .flat_map(|link| [(&link.near, Some(&link.far)), (&link.far, Some(&link.near))]);
    let loose = subnet.loose_ports.iter().map(|port| (port, None));
    let (ports, peers): (Vec<_>, Vec<_>) = loose.chain(linked).unzip();
    let (mut meter, start) = (Meter::default(), Instant::now());
    // The shortcut over a switch's sum would hide waits, and with them congestion.
    let totals = if interval.is_some() {
        meter.read(client, &ports)?
    } else {
        meter.read_errors(client, &ports)?
    };

    let mut unused_ports = 0;
    for (port, counts) in subnet
        .loose_ports
        .iter()
        .zip(&totals)
        .filter(|(port, _)| !port.info.is_up())
    {
        match judge_down_port(port, counts) {
            Some(finding) => findings.push(finding),
            None => unused_ports += 1,
        }
    }
    let (counts, span) = match interval {
        Some(interval) => {
            client.pause(interval)?;
            let seconds = start.elapsed().as_secs_f64();
            document.body.interval_seconds = Some(seconds);
            (
                counters::rises(&totals, &meter.read(client, &ports)?),
                Span::Seconds(seconds),
            )
        }
        None => (totals, Span::Lifetime),
    };
    let counted = ports
        .iter()
        .zip(peers)
        .zip(&counts)
        .map(|((port, peer), counts)| (*port, peer, counts));
    findings.extend(errors::findings(counted, span));

    let ports_with_counters = counts
        .iter()
        .filter(|counts| matches!(counts, Some(Ok(_))))
        .count();
    let (switches, hosts): (Vec<_>, Vec<_>) =
        subnet.nodes.iter().partition(|node| node.info.is_switch);
    document.body.checked = Some(Checked {
        switches: switches.len(),
        hosts: hosts
            .iter()
            .map(|node| node.info.guid)
            .collect::<HashSet<_>>()
            .len(),
        links: subnet.links.len(),
        unused_ports,
        ports_with_counters,
        ports_without_counters: counts.len() - ports_with_counters,
        packets_sent: client.packets_sent,
    });
    Ok(())
}

/// A port's SM LID outlives the manager, so ask the ports that claim to run one.
fn find_manager(client: &mut Client, subnet: &Subnet) -> Result<Option<Port>> {
    let claimants: Vec<_> = subnet
        .nodes
        .iter()
        .filter(|node| node.home.runs_subnet_manager())
        .collect();
    let requests: Vec<_> = claimants
        .iter()
        .map(|node| Request::get(&node.agent, Attribute::SmInfo, 0u8))
        .collect();
    let mut answers = claimants.into_iter().zip(client.ask_all(&requests)?);
    Ok(answers
        .find(|(_, answer)| answer.as_ref().is_ok_and(wire::is_master))
        .map(|(node, _)| node.home_port()))
}

fn judge_states(subnet: &Subnet, has_manager: bool) -> Vec<Finding> {
    let is_waiting = |link: &link::Link| {
        link.ends()
            .iter()
            .all(|end| end.info.state() == LinkState::Initialize)
    };
    // Where no link was ever brought up, none is to blame.
    let never_managed = !has_manager && subnet.links.iter().all(is_waiting);
    let mut findings = Vec::new();
    if !has_manager {
        let (local, links) = (subnet.nodes[0].home_port(), subnet.links.len());
        let effect = match never_managed {
            true => format!("all {links} links wait in Initialize, and no counters can be read"),
            false => "active links still work, but one that goes down will not come back".into(),
        };
        let message = format!("no subnet manager answers on the subnet of {local}: {effect}");
        findings.push(local.finding(
            "no_subnet_manager",
            message,
            "start opensm, or enable a switch's subnet manager",
        ));
    }
    if !never_managed {
        findings.extend(subnet.links.iter().filter_map(link::Link::not_active));
    }
    findings
}

/// An empty socket and a pulled cable look alike. Only the counters tell that there was a link.
fn judge_down_port(port: &Port, counts: &Counts) -> Option<Finding> {
    let mut readings = counts.iter().flatten().flat_map(|sample| sample.nonzero());
    if readings.any(|reading| matches!(reading.counter.cause, Cause::Traffic | Cause::LinkLoss)) {
        let mut finding = link::no_link(port, ", and its counters show that it had one");
        if port.info.physical_state() != PhysicalState::Disabled {
            finding.advice += &format!(
                "; if it was removed on purpose, run {}",
                port.command("clear")
            );
        }
        return Some(finding);
    }
    let is_idle = matches!(
        port.info.physical_state(),
        PhysicalState::Polling | PhysicalState::Sleep
    );
    (!is_idle).then(|| link::no_link(port, ""))
}
