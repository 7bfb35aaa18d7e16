//! Reads port counters the way a performance manager does.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::client::Client;
use super::partition::{BOTH_LIMITED, Membership};
use crate::model::error::Result;
use crate::model::fabric::answer::{Answer, Failure};
use crate::model::fabric::counters::{
    COUNTERS, Cause, Counts, QP1_DROPS, Reading, Sample, XMIT_WAIT,
};
use crate::model::fabric::mad::{Agent, Attribute, Data, Field, Request};
use crate::model::fabric::node::NodePort;

/// The capability to add up all the ports of a switch, which port number `ALL_PORTS` asks for.
const ALL_PORT_SELECT: u64 = 1 << 8;
const ALL_PORTS: u8 = 255;
/// Either of the two capabilities that promise 64-bit traffic counters.
const WIDE_TRAFFIC: u64 = 1 << 9 | 1 << 10;

// The fields of a Set that say which counters to clear.
const COUNTER_SELECT: Field = Field::at(16, 16);
const COUNTER_SELECT_2: Field = Field::at(144, 8);
const EXTENDED_COUNTER_SELECT_2: Field = Field::at(32, 32);

/// One port of one performance agent.
#[derive(Clone, Copy)]
struct PortSelect {
    lid: u16,
    port: u8,
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// The traffic counters may be the narrow ones, which saves a request.
    Errors,
    Everything,
}

/// What a performance agent can do, from its ClassPortInfo.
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

    fn needs_narrow(self) -> bool {
        !self.wide_errors
    }

    fn needs_wide(self, scope: Scope) -> bool {
        self.wide_errors || (scope == Scope::Everything && self.has_extended())
    }

    /// Takes each counter from PortCountersExtended where that has it, and else from PortCounters.
    fn sample(self, narrow: Option<Data>, wide: Option<Data>) -> Sample {
        let mut sample = Sample::default();
        for counter in &COUNTERS {
            if self.mask & counter.needs != counter.needs {
                continue;
            }
            let is_wide = self.wide_errors || counter.cause == Cause::Traffic;
            let (field, data) = match (&wide, &narrow) {
                (Some(data), _) if is_wide => (counter.wide, data),
                (_, Some(data)) => (counter.narrow, data),
                _ => continue,
            };
            let value = field.get(data);
            sample.readings.push(Reading {
                counter,
                value,
                saturated: value == field.max(),
            });
        }
        sample
    }
}

/// Remembers what each node's performance agent can do.
#[derive(Default)]
pub struct CounterReader {
    capabilities: HashMap<u16, Answer<Capabilities>>,
    pub membership: Membership,
}

impl CounterReader {
    /// Every counter of every port, each at the greatest width on offer.
    pub fn read(&mut self, client: &mut Client, ports: &[&NodePort]) -> Result<Vec<Counts>> {
        self.learn(client, ports)?;
        let selections: Vec<_> = ports.iter().map(|port| self.select(port)).collect();
        self.fetch(client, &selections, Scope::Everything)
    }

    /// As [`Self::read`] with far fewer packets. Where a switch can add up its ports and the sum has no errors, the
    /// ports with a link get an empty sample. Traffic counters may be the narrow ones.
    pub fn read_errors(&mut self, client: &mut Client, ports: &[&NodePort]) -> Result<Vec<Counts>> {
        self.learn(client, ports)?;
        let clean_switches = self.switches_without_errors(client, ports)?;
        let is_clean = |port: &NodePort| {
            port.info.is_up()
                && self
                    .agent_lid(port)
                    .is_some_and(|lid| clean_switches.contains(&lid))
        };
        let selections: Vec<_> = ports
            .iter()
            .map(|port| {
                if is_clean(port) {
                    None
                } else {
                    self.select(port)
                }
            })
            .collect();
        let mut all_counts = self.fetch(client, &selections, Scope::Errors)?;
        for (counts, port) in all_counts.iter_mut().zip(ports) {
            if is_clean(port) {
                *counts = Some(Ok(Sample::default()));
            }
        }
        Ok(all_counts)
    }

    /// The LIDs of the switches that can add up their ports, and whose sum has no errors.
    fn switches_without_errors(
        &self,
        client: &mut Client,
        ports: &[&NodePort],
    ) -> Result<BTreeSet<u16>> {
        let mut lids = BTreeSet::new();
        for port in ports {
            if port.node.info.is_switch
                && let Some(lid) = self.agent_lid(port)
                && self.capabilities[&lid].is_ok_and(|agent| agent.mask & ALL_PORT_SELECT != 0)
            {
                lids.insert(lid);
            }
        }
        let selections: Vec<_> = lids
            .iter()
            .map(|&lid| {
                Some(PortSelect {
                    lid,
                    port: ALL_PORTS,
                })
            })
            .collect();
        let sums = self.fetch(client, &selections, Scope::Errors)?;
        let mut clean = BTreeSet::new();
        for (lid, sum) in lids.into_iter().zip(sums) {
            if let Some(Ok(sum)) = sum
                && !sum.has_errors()
            {
                clean.insert(lid);
            }
        }
        Ok(clean)
    }

    /// Sets all of one port's counters to zero.
    pub fn clear(&mut self, client: &mut Client, port: &NodePort) -> Result<Option<Answer<()>>> {
        self.learn(client, &[port])?;
        let Some(lid) = self.agent_lid(port) else {
            return Ok(None);
        };
        let capabilities = match self.capabilities[&lid] {
            Ok(capabilities) => capabilities,
            Err(failure) => return Ok(Some(Err(failure))),
        };
        let clear_request = |attribute, selects: [(Field, u64); 2]| {
            let mut data = [0; 20];
            data[1] = port.number;
            for (field, mask) in selects {
                field.set(&mut data, mask);
            }
            Request::set(&Agent::Performance(lid), attribute, 0u8, &data)
        };
        let mut optional = 0;
        if capabilities.mask & XMIT_WAIT != 0 {
            optional |= 1;
        }
        if capabilities.mask & QP1_DROPS != 0 {
            optional |= 2;
        }
        let mut requests = vec![clear_request(
            Attribute::PortCounters,
            [(COUNTER_SELECT, 0xffff), (COUNTER_SELECT_2, optional)],
        )];
        if capabilities.has_extended() {
            let errors = if capabilities.wide_errors { 0x3fff } else { 0 };
            requests.push(clear_request(
                Attribute::PortCountersExtended,
                [(COUNTER_SELECT, 0xff), (EXTENDED_COUNTER_SELECT_2, errors)],
            ));
        }
        for answer in client.ask_all(&requests)? {
            if let Err(failure) = answer {
                return Ok(Some(Err(failure)));
            }
        }
        Ok(Some(Ok(())))
    }

    /// Why the counters of `port` are not asked for, if they are not.
    pub fn why_unread(&self, port: &NodePort) -> Option<&'static str> {
        let has_base_port_0 = port
            .node
            .switch
            .is_some_and(|switch| !switch.enhanced_port_0);
        if !port.node.is_routed {
            // A packet to a LID that is not routed would itself count as an error at some switch.
            Some("that takes an active link and a LID at both nodes")
        } else if port.is_internal() && has_base_port_0 {
            Some("a base port 0 has none")
        } else if self.membership.excludes(port) {
            Some(BOTH_LIMITED)
        } else {
            None
        }
    }

    fn agent_lid(&self, port: &NodePort) -> Option<u16> {
        if self.why_unread(port).is_some() {
            return None;
        }
        port.node.management_info.lid()
    }

    fn select(&self, port: &NodePort) -> Option<PortSelect> {
        Some(PortSelect {
            lid: self.agent_lid(port)?,
            port: port.number,
        })
    }

    /// Asks each agent that is new to this reader for its capabilities.
    fn learn(&mut self, client: &mut Client, ports: &[&NodePort]) -> Result<()> {
        self.membership.learn(client, ports)?;
        let mut unknown = BTreeMap::new();
        for port in ports {
            if let Some(lid) = self
                .agent_lid(port)
                .filter(|lid| !self.capabilities.contains_key(lid))
            {
                // The request must name a port that has counters.
                let first = match port.node.switch {
                    Some(switch) if switch.enhanced_port_0 => 0,
                    Some(_) => 1,
                    None => port.number,
                };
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
        selections: &[Option<PortSelect>],
        scope: Scope,
    ) -> Result<Vec<Counts>> {
        let mut requests = Vec::new();
        for &PortSelect { lid, port } in selections.iter().flatten() {
            let Ok(agent) = self.capabilities[&lid] else {
                continue;
            };
            if agent.needs_narrow() {
                requests.push(get(lid, Attribute::PortCounters, port));
            }
            if agent.needs_wide(scope) {
                requests.push(get(lid, Attribute::PortCountersExtended, port));
            }
        }
        let mut answers = client.ask_all(&requests)?.into_iter();
        let mut next_sample = |selection: PortSelect| -> Answer<Sample> {
            let agent = self.capabilities[&selection.lid]?;
            // Both answers are taken before either may fail, so that the next port finds its own.
            let narrow = if agent.needs_narrow() {
                answers.next()
            } else {
                None
            };
            let wide = if agent.needs_wide(scope) {
                answers.next()
            } else {
                None
            };
            Ok(agent.sample(narrow.transpose()?, wide.transpose()?))
        };
        Ok(selections
            .iter()
            .map(|selection| selection.map(&mut next_sample))
            .collect())
    }
}

fn get(lid: u16, attribute: Attribute, port: u8) -> Request {
    Request::get(&Agent::Performance(lid), attribute, 0u8).with(&[0, port])
}
