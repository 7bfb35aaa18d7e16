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
use crate::model::fabric::answer::Failure;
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

/// A port whose peer is still unknown, and the directed route to that peer.
struct Exit {
    port: NodePort,
    peer_agent: Agent,
}

pub fn subnet(client: &mut Client) -> Result<Subnet> {
    let mut search = Search::default();
    let local = walk::local_node(client)?;
    if local.info.is_switch {
        search.switches.insert(local.info.guid);
    }
    let mut frontier = vec![local];
    while !frontier.is_empty() {
        let first_new_port = search.ports.len();
        search.read_ports(client, &frontier)?;
        search.subnet.nodes.append(&mut frontier);
        frontier = search.cross_from(client, first_new_port)?;
    }
    let mut subnet = search.into_subnet();
    read_fdr10(client, &mut subnet.links)?;
    Ok(subnet)
}

impl Search {
    fn read_ports(&mut self, client: &mut Client, frontier: &[Arc<Node>]) -> Result<()> {
        let mut requests = Vec::new();
        for node in frontier {
            if node.info.is_switch {
                requests.extend((1..=node.info.ports).map(|number| node.port_request(number)));
            }
        }
        let mut answers = client.ask_all(&requests)?.into_iter();
        for node in frontier {
            if !node.info.is_switch {
                // A host's port was read together with its node.
                self.add(node.management_port());
                continue;
            }
            for (number, answer) in (1..=node.info.ports).zip(answers.by_ref()) {
                match answer {
                    Ok(data) => self.add(NodePort {
                        node: node.clone(),
                        number,
                        info: PortInfo::decode(&data),
                        vendor: None,
                    }),
                    Err(failure) => self
                        .subnet
                        .findings
                        .push(unreadable_port(node, number, failure)),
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
        let exits = self.exits_from(first);
        let requests: Vec<_> = exits
            .iter()
            .map(|exit| Request::get(&exit.peer_agent, Attribute::NodeInfo, 0u8))
            .collect();
        let answers = client.ask_all(&requests)?;

        let mut found = Vec::new();
        let mut found_behind = Vec::new();
        for (Exit { port, peer_agent }, answer) in exits.into_iter().zip(answers) {
            let info = match answer {
                Ok(data) => NodeInfo::decode(&data),
                Err(failure) => {
                    self.subnet.findings.push(link::silent_peer(&port, failure));
                    continue;
                }
            };
            let near = port.key();
            let far = (info.guid, info.entry_port);
            // A port has one cable, so a second peer means that two nodes share a GUID.
            if self.peers.get(&far).is_some_and(|other| *other != near) {
                self.subnet.findings.push(duplicate_guid(&port, info.guid));
                continue;
            }
            self.peers.insert(near, far);
            self.peers.insert(far, near);
            let is_new = !info.is_switch || self.switches.insert(info.guid);
            if is_new {
                found.push((peer_agent, info));
                found_behind.push(port);
            }
        }

        let mut frontier = Vec::new();
        for (port, node) in found_behind.iter().zip(read::nodes(client, found)?) {
            match node {
                Ok(node) => frontier.push(node),
                Err(failure) => self.subnet.findings.push(link::silent_peer(port, failure)),
            }
        }
        Ok(frontier)
    }

    /// The ports from index `first` on that have a link not yet crossed.
    fn exits_from(&mut self, first: usize) -> Vec<Exit> {
        let mut exits = Vec::new();
        for port in &self.ports[first..] {
            if !port.info.is_up() || self.peers.contains_key(&port.key()) {
                continue;
            }
            let route = port
                .node
                .route()
                .and_then(|route| route.through(port.number));
            match route {
                Some(route) => exits.push(Exit {
                    port: port.clone(),
                    peer_agent: Agent::Directed(route),
                }),
                None => self.subnet.findings.push(too_many_hops(port)),
            }
        }
        exits
    }

    fn into_subnet(mut self) -> Subnet {
        for (index, port) in self.ports.iter().enumerate() {
            let peer = self.peers.get(&port.key());
            let peer_index = peer.and_then(|peer| self.port_index.get(peer));
            match peer_index {
                // The link was added when its other end came up in this loop.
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

fn unreadable_port(switch: &Arc<Node>, number: u8, failure: Failure) -> Finding {
    let message = format!(
        "{} port {number} was not checked: the switch {failure}",
        switch.name
    );
    let advice = "sweep again with a longer -t or a smaller --in-flight";
    let finding = switch
        .management_port()
        .finding(Code::PortUnreadable, message, advice);
    finding.with("port", number)
}

fn too_many_hops(port: &NodePort) -> Finding {
    let message = format!(
        "what lies behind {port} was not checked: it is over {} hops away",
        DirectedRoute::MAX_HOPS
    );
    port.finding(Code::TooManyHops, message, "sweep from a host nearer to it")
}

fn duplicate_guid(port: &NodePort, guid: u64) -> Finding {
    let message = format!(
        "the node behind {port} has the GUID of another, {}",
        guid_text(guid)
    );
    let advice = "give it a GUID of its own; neither its link nor what lies behind it was checked";
    port.finding(Code::DuplicateGuid, message, advice)
}

/// Asks only where the answer can change a verdict: below FDR, and at the far end only if the near one has FDR10.
fn read_fdr10(client: &mut Client, links: &mut [PhysicalLink]) -> Result<()> {
    let mut near_ends = Vec::new();
    for link in links.iter_mut() {
        if link.rate().is_some_and(|rate| rate.speed < Speed::Fdr) {
            near_ends.push(&mut link.near);
        }
    }
    read::fdr10(client, near_ends)?;

    let mut far_ends = Vec::new();
    for link in links {
        if link.near.speeds().supported.contains(&Speed::Fdr10) {
            far_ends.push(&mut link.far);
        }
    }
    read::fdr10(client, far_ends)
}
