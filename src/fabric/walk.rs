//! Moves through the fabric one link at a time.
//!
//! Even a LID is reached by reading the forwarding tables over directed routes. That tells which links our own packets
//! use, finds peers, and never sends a packet that a switch would count as unroutable.

use std::collections::HashMap;
use std::sync::Arc;

use super::client::Client;
use crate::analysis::fabric::link::PhysicalLink;
use crate::fabric::read;
use crate::model::error::{Result, bail, error};
use crate::model::fabric::answer::Failure;
use crate::model::fabric::mad::{Agent, Attribute, DirectedRoute, NodeInfo, Request};
use crate::model::fabric::node::{Node, NodePort};

const LIDS_PER_BLOCK: u16 = 64;

/// Why the other end of a link cannot be read.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum NoPeer {
    #[error("has no link")]
    Down,
    #[error("has a link, but the node behind it {0}")]
    Failed(Failure),
    #[error("has a link that no directed route from this host crosses")]
    OutOfReach,
}

/// Where and why a walk ended early.
pub struct Stop {
    pub reason: String,
    pub kind: StopKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StopKind {
    /// Packets get no further either.
    DeadEnd,
    /// A node could not be read, but it may still forward packets.
    Unreadable,
}

impl Stop {
    fn dead_end(reason: String) -> Self {
        Self {
            reason,
            kind: StopKind::DeadEnd,
        }
    }

    fn unreadable(reason: String) -> Self {
        Self {
            reason,
            kind: StopKind::Unreadable,
        }
    }
}

pub struct Walk {
    pub hops: Vec<PhysicalLink>,
    pub end: Result<Arc<Node>, Stop>,
}

/// Keeps the first route to each switch, so that routes do not grow as walks go back and forth.
#[derive(Default)]
pub struct Walker {
    switches: HashMap<u64, Arc<Node>>,
}

pub fn local_node(client: &mut Client) -> Result<Arc<Node>> {
    read::node(client, Agent::Directed(DirectedRoute::default()))?.map_err(|failure| {
        error!(
            Peer,
            "{} {failure} about itself; if it has an M_Key, give it with -y", client.local
        )
    })
}

impl Walker {
    /// The port at the other end of `port`'s cable.
    pub fn cross(
        &mut self,
        client: &mut Client,
        port: &NodePort,
    ) -> Result<Result<NodePort, NoPeer>> {
        if !port.info.is_up() {
            return Ok(Err(NoPeer::Down));
        }
        let Some(route) = port.node.route() else {
            return Ok(Err(NoPeer::OutOfReach));
        };
        let is_entry = port.number == port.node.info.entry_port;
        // A host forwards nothing, so its peer can only be read as the node before it.
        let (next, far_number) = match route.ports().last() {
            Some(&exit) if is_entry => (route.back(), Some(exit)),
            _ if is_entry || port.node.info.is_switch => (route.through(port.number), None),
            _ => (None, None),
        };
        let Some(next) = next else {
            return Ok(Err(NoPeer::OutOfReach));
        };
        let mut node = match read::node(client, Agent::Directed(next))? {
            Ok(node) => node,
            Err(failure) => return Ok(Err(NoPeer::Failed(failure))),
        };
        let far_number = far_number.unwrap_or(node.info.entry_port);
        if node.info.is_switch {
            node = self.switches.entry(node.info.guid).or_insert(node).clone();
        }
        Ok(read::port(client, &node, far_number)?.map_err(NoPeer::Failed))
    }

    /// Goes where a packet from `start` to `lid` goes.
    pub fn walk(&mut self, client: &mut Client, start: &Arc<Node>, lid: u16) -> Result<Walk> {
        let mut hops: Vec<PhysicalLink> = Vec::new();
        let mut node = start.clone();
        let end = loop {
            if node.management_info.answers_to(lid) {
                break Ok(node);
            }
            match self.next_hop(client, &node, lid, &hops)? {
                Ok(hop) => {
                    node = hop.far.node.clone();
                    hops.push(hop);
                }
                Err(stop) => break Err(stop),
            }
        };
        Ok(Walk { hops, end })
    }

    /// The link by which a packet for `lid` leaves `node`, having come there over `hops`.
    fn next_hop(
        &mut self,
        client: &mut Client,
        node: &Arc<Node>,
        lid: u16,
        hops: &[PhysicalLink],
    ) -> Result<Result<PhysicalLink, Stop>> {
        let name = &node.name;
        if !node.info.is_switch && !hops.is_empty() {
            let reason = format!("the route ends at {name}, which does not have that LID");
            return Ok(Err(Stop::dead_end(reason)));
        }
        let was_visited = hops
            .iter()
            .any(|hop| hop.near.node.info.guid == node.info.guid);
        if was_visited {
            let reason = format!("the forwarding tables loop back to {name}");
            return Ok(Err(Stop::dead_end(reason)));
        }
        let exit = match exit_port(client, node, lid)? {
            Ok(Some(number)) => read::port(client, node, number)?,
            Ok(None) => {
                let reason = format!("{name} has no forwarding entry for it");
                return Ok(Err(Stop::dead_end(reason)));
            }
            Err(failure) => Err(failure),
        };
        let near = match exit {
            Ok(near) => near,
            Err(failure) => return Ok(Err(Stop::unreadable(format!("{name} {failure}")))),
        };
        Ok(match self.cross(client, &near)? {
            Ok(far) => Ok(PhysicalLink { near, far }),
            Err(why @ NoPeer::Down) => Err(Stop::dead_end(format!("{near} {why}"))),
            Err(why) => Err(Stop::unreadable(format!("{near} {why}"))),
        })
    }

    /// The node that has `lid`. It lacks a route only if a switch on the way would not be read.
    pub fn reach(&mut self, client: &mut Client, lid: u16) -> Result<Arc<Node>> {
        let local = local_node(client)?;
        let stop = match self.walk(client, &local, lid)?.end {
            Ok(node) => return Ok(node),
            Err(stop) => stop,
        };
        if stop.kind == StopKind::Unreadable {
            return read::node(client, Agent::Routed(lid))?.map_err(|failure| {
                error!(
                    Peer,
                    "LID {lid} {failure}: {}; if it has an M_Key, give it with -y", stop.reason
                )
            });
        }
        if !client.local.is_active() {
            bail!(
                Path,
                "cannot reach LID {lid}: {}. {} is not active, so no subnet manager may be running; start one, or name \
                 the port with -D or -G",
                stop.reason,
                client.local
            );
        }
        bail!(
            Path,
            "cannot reach LID {lid}: {}; check the LID, or name the port with -D or -G",
            stop.reason
        )
    }

    /// The node at the end of `route`. Goes hop by hop, so that no packet is sent into a port that is down.
    pub fn follow(client: &mut Client, route: &DirectedRoute) -> Result<Arc<Node>> {
        let read = |client: &mut Client, route: &DirectedRoute| {
            read::node(client, Agent::Directed(route.clone()))
        };
        let mut last = client.local.to_string();
        let mut so_far = DirectedRoute::default();
        for (hop, &exit) in route.ports().iter().enumerate() {
            // A node with a key of its own will not be read, but still forwards.
            let Ok(node) = read(client, &so_far)? else {
                break;
            };
            let name = &node.name;
            if exit > node.info.ports {
                bail!(Path, "route {route} fails: {name} has no port {exit}");
            }
            if !node.info.is_switch {
                if hop > 0 {
                    bail!(
                        Path,
                        "route {route} fails: {name} is not a switch, so the route must end there"
                    );
                }
                if exit != node.info.entry_port {
                    bail!(
                        Path,
                        "route {route} does not start at {}; add -P {exit}",
                        client.local
                    );
                }
            }
            if let Ok(port) = read::port(client, &node, exit)?
                && !port.info.is_up()
            {
                bail!(Path, "route {route} fails: {port} is {}", port.state_text());
            }
            last = format!("{name} port {exit}");
            so_far = so_far
                .through(exit)
                .expect("a part of a route is short enough");
        }
        read(client, route)?.map_err(|failure| {
            error!(Peer, "the node at route {route}, beyond {last}, {failure}; if it has an M_Key, give it with -y")
        })
    }
}

/// The port by which `node` sends packets to `lid`, if it has one.
fn exit_port(client: &mut Client, node: &Node, lid: u16) -> Result<Result<Option<u8>, Failure>> {
    let Some(switch) = node.switch else {
        return Ok(Ok(Some(node.info.entry_port)));
    };
    if lid > switch.top_lid {
        return Ok(Ok(None));
    }
    let request = Request::get(
        &node.agent,
        Attribute::ForwardingTable,
        lid / LIDS_PER_BLOCK,
    );
    let block = match client.ask(request)? {
        Ok(block) => block,
        Err(failure) => return Ok(Err(failure)),
    };
    let exit = block[usize::from(lid % LIDS_PER_BLOCK)];
    let is_external_port = (1..=node.info.ports).contains(&exit);
    Ok(Ok(is_external_port.then_some(exit)))
}

/// Whether our packets to `port`'s node cross `port`'s link.
pub fn carries_our_packets(client: &mut Client, port: &NodePort) -> Result<bool> {
    if port.number == port.node.info.entry_port {
        return Ok(true);
    }
    // A route given with -D can pass through the node before it ends there, so ask who is at each earlier hop.
    let mut requests = Vec::new();
    let mut exits = Vec::new();
    let mut route = port.node.route().cloned().unwrap_or_default();
    while let Some((&exit, before)) = route.ports().last().zip(route.back()) {
        exits.push(exit);
        requests.push(Request::get(
            &Agent::Directed(before.clone()),
            Attribute::NodeInfo,
            0u8,
        ));
        route = before;
    }
    let answers = client.ask_all(&requests)?;
    for (answer, exit) in answers.into_iter().zip(exits) {
        let Ok(data) = answer else { continue };
        let info = NodeInfo::decode(&data);
        let uses_port = port.number == info.entry_port || port.number == exit;
        if info.guid == port.node.info.guid && uses_port {
            return Ok(true);
        }
    }
    Ok(false)
}
