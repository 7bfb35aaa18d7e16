//! The `path` command, and the watch that a test keeps on its own path.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Serialize;

use super::client::{Client, ClientOptions};
use super::counters::CounterReader;
use super::records::{LocalRecord, PortRecord};
use super::target::Target;
use super::walk::{StopKind, Walker};
use crate::analysis::fabric::counters::{PortCounts, Span, judge_counters};
use crate::analysis::fabric::link::PhysicalLink;
use crate::analysis::fabric::path::OneWay;
use crate::host::facts::site;
use crate::model::error::{Error, Result, bail, error};
use crate::model::fabric::counters::{self, Counts};
use crate::model::fabric::mad::UNICAST_LIDS;
use crate::model::fabric::node::{Node, NodePort, PortKey};
use crate::model::ib_rates::LinkRate;
use crate::model::report::{CounterThresholds, Document, Finding};

#[derive(Default, Serialize, JsonSchema)]
pub struct Body {
    pub local: Option<LocalRecord>,
    /// What the counters were judged by.
    pub counter_thresholds: Option<CounterThresholds>,
    /// The time between the two samples. Null where counters are totals.
    pub interval_seconds: Option<f64>,
    pub forward: Option<Direction>,
    pub reverse: Option<Direction>,
}

#[derive(Serialize, JsonSchema)]
pub struct Direction {
    pub from_lid: u16,
    pub to_lid: u16,
    /// False if the hops end where the route breaks.
    pub complete: bool,
    /// Of the slowest hop.
    pub gbit_per_s: Option<f64>,
    /// The smallest of any hop.
    pub mtu_bytes: Option<u32>,
    pub hops: Vec<Hop>,
}

#[derive(Serialize, JsonSchema)]
pub struct Hop {
    pub rate: Option<LinkRate>,
    pub mtu_bytes: Option<u32>,
    /// Whether no hop is slower and some hop is faster.
    pub bottleneck: bool,
    pub from: PortRecord,
    pub to: PortRecord,
}

pub fn run(
    client: &mut Client,
    ends: [Target; 2],
    interval: Option<Duration>,
    document: &mut Document<Body>,
) -> Result<()> {
    document.body.local = Some(LocalRecord::from(&client.local));
    document.body.counter_thresholds = Some(site::counter_thresholds().clone());
    let mut path = Path::trace(client, ends)?;
    // The hops are worth showing even if the wait is interrupted.
    path.record(&[], &mut document.body);
    let start = Instant::now();
    let mut counts = path.sample(client)?;
    let mut span = Span::Lifetime;
    if let Some(interval) = interval
        && path.broken.is_none()
    {
        client.pause(interval)?;
        let seconds = start.elapsed().as_secs_f64();
        counts = counters::rises(&counts, &path.sample(client)?);
        span = Span::Seconds(seconds);
        document.body.interval_seconds = Some(seconds);
    }
    path.record(&counts, &mut document.body);
    document.findings = path.findings(&counts, span);
    path.broken.map_or(Ok(()), Err)
}

/// Samples the path between a test's two ports before and after the run.
pub struct PathWatch {
    client: Client,
    path: Path,
    first: Vec<Counts>,
    started: Instant,
}

impl PathWatch {
    /// Management packets leave by the test's own `device` and `port`, or by the first active port of `adapter`.
    pub fn start(
        device: &str,
        port: u8,
        adapter: Option<&str>,
        from_lid: u16,
        to_lid: u16,
    ) -> Result<Self> {
        let start = || {
            if !UNICAST_LIDS.contains(&from_lid) || !UNICAST_LIDS.contains(&to_lid) {
                bail!(
                    Path,
                    "the two ports have LIDs {from_lid} and {to_lid}, and only InfiniBand paths can be walked"
                );
            }
            let options = ClientOptions {
                device: Some(adapter.unwrap_or(device).into()),
                port: adapter.is_none().then_some(port),
                node_names: super::node_names::load(None)?,
                ..ClientOptions::default()
            };
            Self::over(Client::open(options)?, from_lid, to_lid)
        };
        start().map_err(|cause| Error::new(cause.kind, format!("cannot watch the path: {cause}")))
    }

    pub(super) fn over(mut client: Client, from_lid: u16, to_lid: u16) -> Result<Self> {
        let mut path = Path::trace(&mut client, [from_lid, to_lid].map(Target::Lid))?;
        if let Some(error) = path.broken.take() {
            return Err(error);
        }
        let started = Instant::now();
        Ok(Self {
            first: path.sample(&mut client)?,
            client,
            path,
            started,
        })
    }

    /// The bottleneck, links that fall short, and what rose since the start.
    pub fn finish(mut self) -> Result<Vec<Finding>> {
        let span = Span::Seconds(self.started.elapsed().as_secs_f64());
        let rises = counters::rises(&self.first, &self.path.sample(&mut self.client)?);
        Ok(self.path.findings(&rises, span))
    }
}

struct Path {
    /// There and back. The way back is missing if the way there is broken.
    directions: Vec<OneWay>,
    /// Those of both directions, each once.
    links: Vec<PhysicalLink>,
    broken: Option<Error>,
    reader: CounterReader,
}

impl Path {
    fn trace(client: &mut Client, [from, to]: [Target; 2]) -> Result<Self> {
        let mut walker = Walker::default();
        let mut start = from.locate(&mut walker, client)?;
        let from_lid = lid_of(&from, &start)?;
        let to_lid = match to {
            Target::Lid(lid) => lid,
            _ => lid_of(&to, &to.locate(&mut walker, client)?)?,
        };
        let mut path = Self {
            directions: Vec::new(),
            links: Vec::new(),
            broken: None,
            reader: CounterReader::default(),
        };
        for (from, to) in [(from_lid, to_lid), (to_lid, from_lid)] {
            let walk = walker.walk(client, &start, to)?;
            path.directions.push(OneWay {
                from_lid: from,
                to_lid: to,
                hops: walk.hops,
                complete: walk.end.is_ok(),
            });
            match walk.end {
                Ok(end) => start = end,
                Err(stop) => {
                    let advice = match stop.kind {
                        StopKind::Unreadable => "its M_Key (-y)",
                        StopKind::DeadEnd => "the LID and the subnet manager",
                    };
                    path.broken = Some(error!(
                        Path,
                        "no path from LID {from} to {to}: {}; check {advice}", stop.reason
                    ));
                    break;
                }
            }
        }
        let mut seen = HashSet::new();
        let hops = path.directions.iter().flat_map(|one_way| &one_way.hops);
        path.links = hops.filter(|hop| seen.insert(hop.key())).cloned().collect();
        Ok(path)
    }

    /// Each port with its peer.
    fn ports(&self) -> impl Iterator<Item = (&NodePort, &NodePort)> {
        self.links
            .iter()
            .flat_map(|link| [(&link.near, &link.far), (&link.far, &link.near)])
    }

    /// In the order of [`Self::ports`].
    fn sample(&mut self, client: &mut Client) -> Result<Vec<Counts>> {
        let ports: Vec<_> = self.links.iter().flat_map(PhysicalLink::ends).collect();
        self.reader.read(client, &ports)
    }

    fn findings(&self, counts: &[Counts], span: Span) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut named = HashSet::new();
        for one_way in &self.directions {
            for hop in &one_way.hops {
                if one_way.is_bottleneck(hop) && named.insert(hop.key()) {
                    findings.extend(one_way.bottleneck_finding(hop));
                }
            }
        }
        for link in &self.links {
            findings.extend(link.not_active());
            findings.extend(link.findings());
        }
        findings.extend(self.reader.membership.finding());
        let counted = self
            .ports()
            .zip(counts)
            .map(|((port, peer), counts)| PortCounts {
                port,
                peer: Some(peer),
                counts,
            });
        findings.extend(judge_counters(counted, span, site::counter_thresholds()));
        findings
    }

    fn record(&self, counts: &[Counts], body: &mut Body) {
        let counts: HashMap<PortKey, &Counts> = self
            .ports()
            .map(|(port, _)| port.key())
            .zip(counts)
            .collect();
        let record = |port: &NodePort| {
            let record = PortRecord::new(port, false);
            match counts.get(&port.key()) {
                Some(counts) => record.counted(counts),
                None => record,
            }
        };
        let mut directions = self.directions.iter();
        body.forward = directions.next().map(|one_way| direction(one_way, record));
        body.reverse = directions.next().map(|one_way| direction(one_way, record));
    }
}

fn direction(one_way: &OneWay, record: impl Fn(&NodePort) -> PortRecord) -> Direction {
    let hop_record = |hop: &PhysicalLink| Hop {
        rate: hop.rate(),
        mtu_bytes: hop.mtu_bytes(),
        bottleneck: one_way.is_bottleneck(hop),
        from: record(&hop.near),
        to: record(&hop.far),
    };
    let mut direction = Direction {
        from_lid: one_way.from_lid,
        to_lid: one_way.to_lid,
        complete: one_way.complete,
        gbit_per_s: None,
        mtu_bytes: None,
        hops: one_way.hops.iter().map(hop_record).collect(),
    };
    if one_way.complete {
        direction.gbit_per_s = one_way.slowest_gbit_per_s();
        direction.mtu_bytes = direction.hops.iter().filter_map(|hop| hop.mtu_bytes).min();
    }
    direction
}

/// A port can have several LIDs with different routes, so a typed one is kept.
fn lid_of(target: &Target, node: &Arc<Node>) -> Result<u16> {
    match (target, node.management_info.lid()) {
        (&Target::Lid(lid), _) | (_, Some(lid)) => Ok(lid),
        _ => bail!(
            Path,
            "{} has no LID, so no path leads to it; start a subnet manager",
            node.management_port()
        ),
    }
}
