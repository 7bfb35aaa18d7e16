//! Finds every node and link by directed routes, breadth first.
//!
//! The frontier is the nodes at the greatest distance so far. All of them are asked at once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::client::Client;
use super::walk;
use crate::analysis::fabric::Code;
use crate::analysis::fabric::link::{self, PhysicalLink};
use crate::fabric::read;
use crate::model::error::Result;
use crate::model::fabric::mad::{Agent, Attribute, DirectedRoute, NodeInfo, PortInfo, Request};
use crate::model::fabric::node::{Node, NodePort, PortKey, guid_text};
use crate::model::ib_rates::Speed;
use crate::model::report::Finding;

#[derive(Default)]
pub struct Subnet {
    /// The local node first. A host adapter appears once for each of its ports on this subnet.
    pub nodes: Vec<Arc<Node>>,
    /// The end nearer to this host comes first.
    pub links: Vec<PhysicalLink>,
    /// Ports that are in no link: they are down, or their peer could not be read.
    pub loose_ports: Vec<NodePort>,
    /// What could not be explored.
    pub findings: Vec<Finding>,
}

#[derive(Default)]
struct Search {
    subnet: Subnet,
    ports: Vec<NodePort>,
    port_index: HashMap<PortKey, usize>,
    switches: HashSet<u64>,
    /// Both directions of each cable.
    peers: HashMap<PortKey, PortKey>,
}

pub fn subnet(client: &mut Client) -> Result<Subnet> {
    let mut search = Search::default();
    let mut frontier = vec![walk::local_node(client)?];
    search.switches.extend(
        frontier
            .iter()
            .filter(|node| node.info.is_switch)
            .map(|node| node.info.guid),
    );
    while !frontier.is_empty() {
        let first = search.ports.len();
        search.read_ports(client, &frontier)?;
        search.subnet.nodes.append(&mut frontier);
        frontier = search.cross_from(client, first)?;
    }
    let mut subnet = search.into_subnet();
    read_fdr10(client, &mut subnet.links)?;
    Ok(subnet)
}

impl Search {
    fn read_ports(&mut self, client: &mut Client, frontier: &[Arc<Node>]) -> Result<()> {
        let numbers = |node: &Node| {
            1..=if node.info.is_switch {
                node.info.ports
            } else {
                0
            }
        };
        let requests: Vec<_> = frontier
            .iter()
            .flat_map(|node| numbers(node).map(|it| node.port_request(it)))
            .collect();
        let mut answers = client.ask_all(&requests)?.into_iter();
        for node in frontier {
            if !node.info.is_switch {
                self.add(node.management_port());
            }
            for (number, answer) in numbers(node).zip(answers.by_ref()) {
                match answer {
                    Ok(data) => {
                        self.add(NodePort {
                            node: node.clone(),
                            number,
                            info: PortInfo::decode(&data),
                            vendor: None,
                        });
                    }
                    Err(failure) => {
                        let message = format!(
                            "{} port {number} was not checked: the switch {failure}",
                            node.name
                        );
                        let advice = "sweep again with a longer -t or a smaller --in-flight";
                        let finding =
                            node.management_port()
                                .finding(Code::PortUnreadable, message, advice);
                        self.subnet.findings.push(finding.with("port", number));
                    }
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, port: NodePort) {
        self.port_index.insert(port.key(), self.ports.len());
        self.ports.push(port);
    }

    /// Looks behind the ports from index `first` on, and returns the nodes not seen before.
    fn cross_from(&mut self, client: &mut Client, first: usize) -> Result<Vec<Arc<Node>>> {
        let (mut exits, mut requests) = (Vec::new(), Vec::new());
        for port in self.ports[first..]
            .iter()
            .filter(|port| port.info.is_up() && !self.peers.contains_key(&port.key()))
        {
            match port
                .node
                .route()
                .and_then(|route| route.through(port.number))
            {
                Some(route) => {
                    exits.push(port);
                    requests.push(Request::get(
                        &Agent::Directed(route),
                        Attribute::NodeInfo,
                        0u8,
                    ));
                }
                None => self.subnet.findings.push(port.finding(
                    Code::TooManyHops,
                    format!(
                        "what lies behind {port} was not checked: it is over {} hops away",
                        DirectedRoute::MAX_HOPS
                    ),
                    "sweep from a host nearer to it",
                )),
            }
        }
        let answers = client.ask_all(&requests)?;
        let (mut found, mut found_behind) = (Vec::new(), Vec::new());
        for ((port, request), answer) in exits.into_iter().zip(requests).zip(answers) {
            let info = match answer {
                Ok(data) => NodeInfo::decode(&data),
                Err(failure) => {
                    self.subnet.findings.push(link::silent_peer(port, failure));
                    continue;
                }
            };
            let (near, far) = (port.key(), (info.guid, info.entry_port));
            if self.peers.get(&far).is_some_and(|other| *other != near) {
                let message = format!(
                    "the node behind {port} has the GUID of another, {}",
                    guid_text(info.guid)
                );
                let advice = "give it a GUID of its own; neither its link nor what lies behind it was checked";
                self.subnet
                    .findings
                    .push(port.finding(Code::DuplicateGuid, message, advice));
                continue;
            }
            self.peers.extend([(near, far), (far, near)]);
            if !info.is_switch || self.switches.insert(info.guid) {
                found.push((request.agent, info));
                found_behind.push(port);
            }
        }
        let mut frontier = Vec::new();
        for (port, node) in found_behind.into_iter().zip(read::nodes(client, found)?) {
            match node {
                Ok(node) => frontier.push(node),
                Err(failure) => self.subnet.findings.push(link::silent_peer(port, failure)),
            }
        }
        Ok(frontier)
    }

    fn into_subnet(mut self) -> Subnet {
        for (index, port) in self.ports.iter().enumerate() {
            match self
                .peers
                .get(&port.key())
                .and_then(|peer| self.port_index.get(peer))
            {
                Some(&far) if far < index => {}
                Some(&far) => self.subnet.links.push(PhysicalLink {
                    near: port.clone(),
                    far: self.ports[far].clone(),
                }),
                None => self.subnet.loose_ports.push(port.clone()),
            }
        }
        self.subnet
    }
}

/// Asks only where the answer can change a verdict: below FDR, and at the far end only if the near one has FDR10.
fn read_fdr10(client: &mut Client, links: &mut [PhysicalLink]) -> Result<()> {
    let slow = |link: &&mut PhysicalLink| link.rate().is_some_and(|rate| rate.speed < Speed::Fdr);
    read::fdr10(
        client,
        links.iter_mut().filter(slow).map(|link| &mut link.near),
    )?;
    let capable = |link: &&mut PhysicalLink| link.near.speeds().supported.contains(&Speed::Fdr10);
    read::fdr10(
        client,
        links.iter_mut().filter(capable).map(|link| &mut link.far),
    )
}
