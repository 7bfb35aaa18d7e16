//! Reads port counters the way a performance manager does.

use std::collections::{BTreeMap, HashMap};

use super::client::{Answer, Client, Failure};
use super::node::Port;
use super::wire::{Agent, Attribute, Data, Field, Request};
use crate::model::error::Result;

/// What a counter's rise points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Signal,
    LinkLoss,
    Upstream,
    Discards,
    Routing,
    Partition,
    Overrun,
    ManagementLoad,
    /// Not an error: any busy port waits for credit at times.
    Waiting,
    Traffic,
}

impl Cause {
    pub fn is_error(self) -> bool {
        self < Self::Waiting
    }
}

#[derive(Debug, PartialEq)]
pub struct Counter {
    /// The specification's name, which perfquery prints too.
    pub name: &'static str,
    pub cause: Cause,
    /// In PortCounters.
    narrow: Field,
    /// In PortCountersExtended.
    wide: Field,
    /// The bit of the agent's capability mask without which the counter does not exist.
    needs: u64,
}

const ALL_PORT_SELECT: u64 = 1 << 8;
/// Either of the two bits that promise 64-bit traffic counters.
const WIDE_TRAFFIC: u64 = 1 << 9 | 1 << 10;
const XMIT_WAIT: u64 = 1 << 12;
const QP1_DROPS: u64 = 1 << 15;
const ALL_PORTS: u8 = 255;

const fn counter(
    name: &'static str,
    cause: Cause,
    narrow: (usize, usize),
    wide: usize,
    needs: u64,
) -> Counter {
    Counter {
        name,
        cause,
        narrow: Field::at(narrow.0, narrow.1),
        wide: Field::at(wide, 64),
        needs,
    }
}

pub static COUNTERS: [Counter; 18] = [
    counter("SymbolErrorCounter", Cause::Signal, (32, 16), 576, 0),
    counter("LinkErrorRecoveryCounter", Cause::Signal, (48, 8), 640, 0),
    counter("LinkDownedCounter", Cause::LinkLoss, (56, 8), 704, 0),
    counter("PortRcvErrors", Cause::Signal, (64, 16), 768, 0),
    counter(
        "PortRcvRemotePhysicalErrors",
        Cause::Upstream,
        (80, 16),
        832,
        0,
    ),
    counter("PortRcvSwitchRelayErrors", Cause::Routing, (96, 16), 896, 0),
    counter("PortXmitDiscards", Cause::Discards, (112, 16), 960, 0),
    counter(
        "PortXmitConstraintErrors",
        Cause::Partition,
        (128, 8),
        1024,
        0,
    ),
    counter(
        "PortRcvConstraintErrors",
        Cause::Partition,
        (136, 8),
        1088,
        0,
    ),
    counter("LocalLinkIntegrityErrors", Cause::Signal, (152, 4), 1152, 0),
    counter(
        "ExcessiveBufferOverrunErrors",
        Cause::Overrun,
        (156, 4),
        1216,
        0,
    ),
    counter(
        "QP1Dropped",
        Cause::ManagementLoad,
        (160, 16),
        1408,
        QP1_DROPS,
    ),
    counter("VL15Dropped", Cause::ManagementLoad, (176, 16), 1280, 0),
    counter("PortXmitWait", Cause::Waiting, (320, 32), 1344, XMIT_WAIT),
    counter("PortXmitData", Cause::Traffic, (192, 32), 64, 0),
    counter("PortRcvData", Cause::Traffic, (224, 32), 128, 0),
    counter("PortXmitPkts", Cause::Traffic, (256, 32), 192, 0),
    counter("PortRcvPkts", Cause::Traffic, (288, 32), 256, 0),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub counter: &'static Counter,
    pub value: u64,
    /// Counters stop at their largest value, so the truth may be more.
    pub saturated: bool,
}

/// The counters that one port has: totals, or the rise between two samples.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    pub readings: Vec<Reading>,
    /// In a rise: a counter fell, so someone cleared it and part of the rise is lost.
    pub was_cleared: bool,
}

impl Sample {
    pub fn since(&self, earlier: &Self) -> Self {
        let mut was_cleared = false;
        let rise = |now: &Reading| {
            let before = earlier
                .readings
                .iter()
                .find(|it| it.counter == now.counter)
                .map_or(0, |it| it.value);
            was_cleared |= now.value < before;
            Reading {
                value: now.value.checked_sub(before).unwrap_or(now.value),
                ..*now
            }
        };
        Self {
            readings: self.readings.iter().map(rise).collect(),
            was_cleared,
        }
    }

    pub fn nonzero(&self) -> impl Iterator<Item = &Reading> {
        self.readings.iter().filter(|reading| reading.value != 0)
    }

    pub fn has_errors(&self) -> bool {
        self.nonzero()
            .any(|reading| reading.counter.cause.is_error())
    }
}

/// From ClassPortInfo.
#[derive(Clone, Copy)]
struct Capabilities {
    mask: u64,
    /// Whether PortCountersExtended has the error counters too.
    wide_errors: bool,
}

impl Capabilities {
    fn decode(data: &Data) -> Self {
        Self {
            mask: Field::at(16, 16).get(data),
            wide_errors: Field::at(32, 27).get(data) & 1 << 1 != 0,
        }
    }

    fn has_extended(self) -> bool {
        self.wide_errors || self.mask & WIDE_TRAFFIC != 0
    }

    fn sample(self, narrow: Option<Data>, wide: Option<Data>) -> Sample {
        let reading = |counter: &'static Counter| {
            let is_wide = self.wide_errors || counter.cause == Cause::Traffic;
            let wide = wide
                .as_ref()
                .filter(|_| is_wide)
                .map(|data| (counter.wide, data));
            let (field, data) = wide.or(narrow.as_ref().map(|data| (counter.narrow, data)))?;
            let value = field.get(data);
            Some(Reading {
                counter,
                value,
                saturated: value == field.max(),
            })
        };
        let present = COUNTERS
            .iter()
            .filter(|counter| self.mask & counter.needs == counter.needs);
        Sample {
            readings: present.filter_map(reading).collect(),
            was_cleared: false,
        }
    }
}

/// A port's counters, or why its agent gave none. None where no packet could reach the agent, so none was sent.
pub type Counts = Option<Answer<Sample>>;

/// Remembers what each node's performance agent can do.
#[derive(Default)]
pub struct Meter {
    capabilities: HashMap<u16, Answer<Capabilities>>,
}

impl Meter {
    /// Every counter of every port, each at the greatest width on offer.
    pub fn read(&mut self, client: &mut Client, ports: &[&Port]) -> Result<Vec<Counts>> {
        self.learn(client, ports)?;
        let selections: Vec<_> = ports
            .iter()
            .map(|port| Some((agent_lid(port)?, port.number)))
            .collect();
        self.fetch(client, &selections, true)
    }

    /// As [`Self::read`] with far fewer packets. Where a switch can add up its ports and the sum has no errors, the
    /// ports with a link get an empty sample. Traffic counters may be the narrow ones.
    pub fn read_errors(&mut self, client: &mut Client, ports: &[&Port]) -> Result<Vec<Counts>> {
        self.learn(client, ports)?;
        let can_add =
            |lid: &u16| self.capabilities[lid].is_ok_and(|agent| agent.mask & ALL_PORT_SELECT != 0);
        let switches = ports
            .iter()
            .filter(|port| port.node.info.is_switch)
            .filter_map(|port| agent_lid(port));
        let sums: BTreeMap<_, _> = switches
            .filter(can_add)
            .map(|lid| (lid, Some((lid, ALL_PORTS))))
            .collect();
        let answers = self.fetch(client, &sums.values().copied().collect::<Vec<_>>(), false)?;
        let sums: HashMap<_, _> = sums.into_keys().zip(answers).collect();
        let is_clean = |port: &Port| {
            let sum = agent_lid(port).and_then(|lid| sums.get(&lid));
            port.info.is_up() && matches!(sum, Some(Some(Ok(sum))) if !sum.has_errors())
        };
        let selections: Vec<_> = ports
            .iter()
            .map(|port| {
                agent_lid(port)
                    .filter(|_| !is_clean(port))
                    .zip(Some(port.number))
            })
            .collect();
        let counts = self
            .fetch(client, &selections, false)?
            .into_iter()
            .zip(ports);
        Ok(counts
            .map(|(counts, port)| {
                if is_clean(port) {
                    Some(Ok(Sample::default()))
                } else {
                    counts
                }
            })
            .collect())
    }

    /// Sets all of one port's counters to zero.
    pub fn clear(&mut self, client: &mut Client, port: &Port) -> Result<Option<Answer<()>>> {
        self.learn(client, &[port])?;
        let Some(lid) = agent_lid(port) else {
            return Ok(None);
        };
        let capabilities = match self.capabilities[&lid] {
            Ok(capabilities) => capabilities,
            Err(failure) => return Ok(Some(Err(failure))),
        };
        let has = |bit| u64::from(capabilities.mask & bit != 0);
        let order = |attribute, select, (second_field, second): (Field, u64)| {
            let mut data = [0; 20];
            data[1] = port.number;
            Field::at(16, 16).set(&mut data, select);
            second_field.set(&mut data, second);
            Request::set(&Agent::Performance(lid), attribute, 0u8, &data)
        };
        let optional = (Field::at(144, 8), has(XMIT_WAIT) | has(QP1_DROPS) << 1);
        let mut requests = vec![order(Attribute::PortCounters, 0xffff, optional)];
        if capabilities.has_extended() {
            let errors = (
                Field::at(32, 32),
                if capabilities.wide_errors { 0x3fff } else { 0 },
            );
            requests.push(order(Attribute::PortCountersExtended, 0xff, errors));
        }
        Ok(Some(
            client
                .ask_all(&requests)?
                .into_iter()
                .try_for_each(|answer| answer.map(drop)),
        ))
    }

    fn learn(&mut self, client: &mut Client, ports: &[&Port]) -> Result<()> {
        let mut unknown = BTreeMap::new();
        for port in ports {
            if let Some(lid) = agent_lid(port).filter(|lid| !self.capabilities.contains_key(lid)) {
                let first = port
                    .node
                    .switch
                    .map_or(port.number, |switch| u8::from(!switch.enhanced_port_0));
                unknown.insert(lid, first);
            }
        }
        let requests: Vec<_> = unknown
            .iter()
            .map(|(&lid, &port)| get(lid, Attribute::ClassPortInfo, port))
            .collect();
        for (lid, answer) in unknown.into_keys().zip(client.ask_all(&requests)?) {
            let capabilities = match answer {
                // An agent that does not have the attribute still has the mandatory counters.
                Err(Failure::Rejected(_)) => Ok(Capabilities {
                    mask: 0,
                    wide_errors: false,
                }),
                answer => answer.map(|data| Capabilities::decode(&data)),
            };
            self.capabilities.insert(lid, capabilities);
        }
        Ok(())
    }

    fn fetch(
        &self,
        client: &mut Client,
        ports: &[Option<(u16, u8)>],
        wide_traffic: bool,
    ) -> Result<Vec<Counts>> {
        let attributes = |agent: Capabilities| {
            let wide = agent.wide_errors || wide_traffic && agent.has_extended();
            [
                (!agent.wide_errors).then_some(Attribute::PortCounters),
                wide.then_some(Attribute::PortCountersExtended),
            ]
        };
        let mut requests = Vec::new();
        for &(lid, port) in ports.iter().flatten() {
            let wanted = self.capabilities[&lid]
                .into_iter()
                .flat_map(attributes)
                .flatten();
            requests.extend(wanted.map(|attribute| get(lid, attribute, port)));
        }
        let mut answers = client.ask_all(&requests)?.into_iter();
        let mut sample = |lid| {
            let agent = self.capabilities[&lid]?;
            let [narrow, wide] =
                attributes(agent).map(|wanted| wanted.and_then(|_| answers.next()).transpose());
            Ok(agent.sample(narrow?, wide?))
        };
        Ok(ports
            .iter()
            .map(|port| port.map(|(lid, _)| sample(lid)))
            .collect())
    }
}

/// A packet to a LID that is not routed would itself count as an error at some switch.
fn agent_lid(port: &Port) -> Option<u16> {
    let is_base_port_0 = port.is_internal()
        && port
            .node
            .switch
            .is_some_and(|switch| !switch.enhanced_port_0);
    port.node
        .home
        .lid()
        .filter(|_| port.node.is_routed && !is_base_port_0)
}

fn get(lid: u16, attribute: Attribute, port: u8) -> Request {
    Request::get(&Agent::Performance(lid), attribute, 0u8).with(&[0, port])
}

/// The rise of each port's counters, where both samples have them.
pub fn rises(earlier: &[Counts], later: &[Counts]) -> Vec<Counts> {
    let rise = |pair: (&Counts, &Counts)| match pair {
        (Some(Ok(earlier)), Some(Ok(later))) => Some(Ok(later.since(earlier))),
        (Some(Ok(_)), missing) | (missing, _) => missing.clone(),
    };
    earlier.iter().zip(later).map(rise).collect()
}
