//! The `path` command, and the watch that a test keeps on its own path.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Serialize;

use super::client::{Client, Options};
use super::counters::{self, Counts, Meter};
use super::errors::{self, Span};
use super::link::Link;
use super::node::{Node, Port, PortKey};
use super::records::{LocalRecord, PortRecord};
use super::target::Target;
use super::walk::Walker;
use super::wire::UNICAST_LIDS;
use crate::model::error::{Error, Result, bail, error};
use crate::model::ib_rates::LinkRate;
use crate::model::report::{Document, Finding};

#[derive(Default, Serialize, JsonSchema)]
pub struct Body {
    pub local: Option<LocalRecord>,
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
    let mut path = Path::trace(client, ends)?;
    // The hops are worth showing even if the wait is interrupted.
    path.record(&[], &mut document.body);
    let start = Instant::now();
    let (mut counts, mut span) = (path.sample(client)?, Span::Lifetime);
    if let Some(interval) = interval.filter(|_| path.broken.is_none()) {
        client.pause(interval)?;
        let seconds = start.elapsed().as_secs_f64();
        (counts, span) = (
            counters::rises(&counts, &path.sample(client)?),
            Span::Seconds(seconds),
        );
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
            if ![from_lid, to_lid]
                .iter()
                .all(|lid| UNICAST_LIDS.contains(lid))
            {
                bail!(
                    Path,
                    "the two ports have LIDs {from_lid} and {to_lid}, and only InfiniBand paths can be walked"
                );
            }
            let (device, port) = (
                Some(adapter.unwrap_or(device).into()),
                adapter.is_none().then_some(port),
            );
            Self::over(
                Client::open(Options {
                    device,
                    port,
                    ..Options::default()
                })?,
                from_lid,
                to_lid,
            )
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

/// The links from one LID to another.
struct Leg {
    lids: [u16; 2],
    hops: Vec<Link>,
    complete: bool,
}

struct Path {
    /// There and back. The way back is missing if the way there is broken.
    legs: Vec<Leg>,
    /// Those of both legs, each once.
    links: Vec<Link>,
    broken: Option<Error>,
    meter: Meter,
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
            legs: Vec::new(),
            links: Vec::new(),
            broken: None,
            meter: Meter::default(),
        };
        for lids @ [from, to] in [[from_lid, to_lid], [to_lid, from_lid]] {
            let walk = walker.walk(client, &start, to)?;
            path.legs.push(Leg {
                lids,
                hops: walk.hops,
                complete: walk.end.is_ok(),
            });
            match walk.end {
                Ok(end) => start = end,
                Err(stop) => {
                    let advice = if stop.is_opaque {
                        "its M_Key (-y)"
                    } else {
                        "the LID and the subnet manager"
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
        let hops = path.legs.iter().flat_map(|leg| &leg.hops);
        path.links = hops
            .filter(|hop| seen.insert(hop.near.key().min(hop.far.key())))
            .cloned()
            .collect();
        Ok(path)
    }

    /// Each port with its peer.
    fn ports(&self) -> impl Iterator<Item = (&Port, &Port)> {
        self.links
            .iter()
            .flat_map(|link| [(&link.near, &link.far), (&link.far, &link.near)])
    }

    /// In the order of [`Self::ports`].
    fn sample(&mut self, client: &mut Client) -> Result<Vec<Counts>> {
        self.meter.read(
            client,
            &self.links.iter().flat_map(Link::ends).collect::<Vec<_>>(),
        )
    }

    fn findings(&self, counts: &[Counts], span: Span) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut named = HashSet::new();
        for leg in &self.legs {
            let unnamed = leg
                .bottlenecks()
                .filter(|hop| named.insert(hop.near.key().min(hop.far.key())));
            findings.extend(unnamed.filter_map(|hop| leg.bottleneck_finding(hop)));
        }
        findings.extend(
            self.links
                .iter()
                .flat_map(|link| link.not_active().into_iter().chain(link.findings())),
        );
        let counted = self
            .ports()
            .zip(counts)
            .map(|((port, peer), counts)| (port, Some(peer), counts));
        findings.extend(errors::findings(counted, span));
        findings
    }

    fn record(&self, counts: &[Counts], body: &mut Body) {
        let counts: HashMap<PortKey, &Counts> = self
            .ports()
            .map(|(port, _)| port.key())
            .zip(counts)
            .collect();
        let record = |port: &Port| {
            PortRecord::new(port, false).counted(counts.get(&port.key()).unwrap_or(&&None))
        };
        let mut directions = self.legs.iter().map(|leg| Direction {
            from_lid: leg.lids[0],
            to_lid: leg.lids[1],
            complete: leg.complete,
            gbit_per_s: leg.rates().reduce(f64::min).filter(|_| leg.complete),
            mtu_bytes: leg
                .hops
                .iter()
                .filter_map(Link::mtu_bytes)
                .min()
                .filter(|_| leg.complete),
            hops: (leg.hops.iter())
                .map(|hop| Hop {
                    rate: hop.rate(),
                    mtu_bytes: hop.mtu_bytes(),
                    bottleneck: leg.bottlenecks().any(|slow| std::ptr::eq(slow, hop)),
                    from: record(&hop.near),
                    to: record(&hop.far),
                })
                .collect(),
        });
        (body.forward, body.reverse) = (directions.next(), directions.next());
    }
}

impl Leg {
    fn rates(&self) -> impl Iterator<Item = f64> {
        self.hops.iter().filter_map(gbit_per_s)
    }

    fn bottlenecks(&self) -> impl Iterator<Item = &Link> {
        let (slowest, fastest) = (self.rates().reduce(f64::min), self.rates().reduce(f64::max));
        self.hops
            .iter()
            .filter(move |hop| slowest < fastest && gbit_per_s(hop) == slowest)
    }

    /// A host whose sound link is simply slower than the rest is no fault of the fabric.
    fn bottleneck_finding(&self, hop: &Link) -> Option<Finding> {
        let (rate, fastest) = (hop.rate()?, self.rates().reduce(f64::max)?);
        let mut outer = [self.hops.first()?, self.hops.last()?]
            .into_iter()
            .filter_map(gbit_per_s);
        let advice = match hop.shortfalls().first() {
            Some(shortfall) => format!("mend the link as its {} finding says", shortfall.code),
            None if outer.all(|outer| outer > rate.gbit_per_s) => {
                "the link runs at the best that its ends support: upgrade it, or use hosts that it does not part".into()
            }
            None => return None,
        };
        let [from, to] = self.lids;
        let message = format!(
            "{hop} is the bottleneck from LID {from} to {to}: it runs at {rate}, the fastest hop at {fastest:.0} Gb/s"
        );
        Some(
            hop.finding("path_bottleneck", message, advice)
                .with("gbit_per_s", rate.gbit_per_s),
        )
    }
}

fn gbit_per_s(link: &Link) -> Option<f64> {
    link.rate().map(|rate| rate.gbit_per_s)
}

/// A port can have several LIDs with different routes, so a typed one is kept.
fn lid_of(target: &Target, node: &Arc<Node>) -> Result<u16> {
    match (target, node.home.lid()) {
        (&Target::Lid(lid), _) | (_, Some(lid)) => Ok(lid),
        _ => bail!(
            Path,
            "{} has no LID, so no path leads to it; start a subnet manager",
            node.home_port()
        ),
    }
}
