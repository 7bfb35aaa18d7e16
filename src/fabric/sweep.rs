//! The `fabric` command: everything that is wrong in the subnet, and nothing else.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Serialize;

use super::client::Client;
use super::counters::CounterReader;
use super::discover::{self, Subnet};
use super::records::{LocalRecord, PortName};
use crate::analysis::fabric::counters::{PortCounts, Span, judge_counters};
use crate::analysis::fabric::subnet::{judge_down_port, judge_states};
use crate::host::facts::site;
use crate::model::error::{Result, bail};
use crate::model::fabric::counters;
use crate::model::fabric::mad::{self, Attribute, Request};
use crate::model::fabric::node::NodePort;
use crate::model::report::{CounterThresholds, Document};

#[derive(Default, Serialize, JsonSchema)]
pub struct Body {
    pub local: Option<LocalRecord>,
    /// What the counters were judged by.
    pub counter_thresholds: Option<CounterThresholds>,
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
    /// The SHARP engines inside switches. They are not among the hosts.
    pub aggregation_nodes: usize,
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
    document.body.counter_thresholds = Some(site::counter_thresholds().clone());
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
    let local = subnet.nodes[0].management_port();
    findings.extend(judge_states(&local, &subnet.links, manager.as_ref()));
    document.body.subnet_manager = manager.as_ref().map(PortName::from);
    for link in &subnet.links {
        findings.extend(link.findings());
        if link.agreed_cap().is_some() {
            document
                .body
                .capped_links
                .push(link.ends().map(PortName::from));
        }
    }
    check_counters(client, &subnet, interval, document)
}

/// Judges the counters of every port, and records how much the sweep covered.
fn check_counters(
    client: &mut Client,
    subnet: &Subnet,
    interval: Option<Duration>,
    document: &mut Document<Body>,
) -> Result<()> {
    // The loose ports come first, so their counters are the first of each sample.
    let mut ports: Vec<&NodePort> = subnet.loose_ports.iter().collect();
    let mut peers = vec![None; ports.len()];
    for link in &subnet.links {
        ports.extend([&link.near, &link.far]);
        peers.extend([Some(&link.far), Some(&link.near)]);
    }
    let mut reader = CounterReader::default();
    let start = Instant::now();
    // The shortcut over a switch's sum would hide waits, and with them congestion.
    let totals = if interval.is_some() {
        reader.read(client, &ports)?
    } else {
        reader.read_errors(client, &ports)?
    };

    let findings = &mut document.findings;
    findings.extend(reader.membership.finding());
    let mut unused_ports = 0;
    for (port, counts) in subnet.loose_ports.iter().zip(&totals) {
        if port.info.is_up() {
            continue;
        }
        match judge_down_port(port, counts) {
            Some(finding) => findings.push(finding),
            None => unused_ports += 1,
        }
    }

    let mut counts = totals;
    let mut span = Span::Lifetime;
    if let Some(interval) = interval {
        client.pause(interval)?;
        let seconds = start.elapsed().as_secs_f64();
        document.body.interval_seconds = Some(seconds);
        counts = counters::rises(&counts, &reader.read(client, &ports)?);
        span = Span::Seconds(seconds);
    }
    let counted = (0..ports.len()).map(|index| PortCounts {
        port: ports[index],
        peer: peers[index],
        counts: &counts[index],
    });
    findings.extend(judge_counters(counted, span, site::counter_thresholds()));

    let ports_with_counters = counts
        .iter()
        .filter(|counts| matches!(counts, Some(Ok(_))))
        .count();
    let (switches, adapters): (Vec<_>, Vec<_>) =
        subnet.nodes.iter().partition(|node| node.info.is_switch);
    let (aggregation_nodes, hosts): (Vec<_>, Vec<_>) = adapters
        .into_iter()
        .partition(|node| node.is_aggregation_node);
    // A host with several ports on the subnet is several nodes.
    let host_guids: HashSet<_> = hosts.iter().map(|node| node.info.guid).collect();
    document.body.checked = Some(Checked {
        switches: switches.len(),
        hosts: host_guids.len(),
        aggregation_nodes: aggregation_nodes.len(),
        links: subnet.links.len(),
        unused_ports,
        ports_with_counters,
        ports_without_counters: counts.len() - ports_with_counters,
        packets_sent: client.packets_sent,
    });
    Ok(())
}

/// A port's SM LID outlives the manager, so ask the ports that claim to run one.
fn find_manager(client: &mut Client, subnet: &Subnet) -> Result<Option<NodePort>> {
    let claimants: Vec<_> = subnet
        .nodes
        .iter()
        .filter(|node| node.management_info.runs_subnet_manager())
        .collect();
    let requests: Vec<_> = claimants
        .iter()
        .map(|node| Request::get(&node.agent, Attribute::SmInfo, 0u8))
        .collect();
    let answers = client.ask_all(&requests)?;
    for (node, answer) in claimants.into_iter().zip(answers) {
        if answer.as_ref().is_ok_and(mad::is_master) {
            return Ok(Some(node.management_port()));
        }
    }
    Ok(None)
}
