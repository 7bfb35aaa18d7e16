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
    /// A node would not be read, which says nothing on whether it forwards.
    pub is_opaque: bool,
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
        let stop = |reason, is_opaque| Stop { reason, is_opaque };
        let end = loop {
            let name = &node.name;
            if node.management_info.answers_to(lid) {
                break Ok(node);
            }
            if !node.info.is_switch && !hops.is_empty() {
                break Err(stop(
                    format!("the route ends at {name}, which does not have that LID"),
                    false,
                ));
            }
            if hops
                .iter()
                .any(|hop| hop.near.node.info.guid == node.info.guid)
            {
                break Err(stop(
                    format!("the forwarding tables loop back to {name}"),
                    false,
                ));
            }
            let exit = match exit_port(client, &node, lid)? {
                Ok(Some(exit)) => read::port(client, &node, exit)?,
                Ok(None) => {
                    break Err(stop(
                        format!("{name} has no forwarding entry for it"),
                        false,
                    ));
                }
                Err(failure) => Err(failure),
            };
            let near = match exit {
                Ok(near) => near,
                Err(failure) => break Err(stop(format!("{name} {failure}"), true)),
            };
            match self.cross(client, &near)? {
                Ok(far) => {
                    node = far.node.clone();
                    hops.push(PhysicalLink { near, far });
                }
                Err(why) => break Err(stop(format!("{near} {why}"), !matches!(why, NoPeer::Down))),
            }
        };
        Ok(Walk { hops, end })
    }

    /// The node that has `lid`. It lacks a route only if a switch on the way would not be read.
    pub fn reach(&mut self, client: &mut Client, lid: u16) -> Result<Arc<Node>> {
        let local = local_node(client)?;
        let stop = match self.walk(client, &local, lid)?.end {
            Ok(node) => return Ok(node),
            Err(stop) => stop,
        };
        if stop.is_opaque {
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
            let (name, info) = (&node.name, node.info);
            match hop {
                _ if exit > info.ports => {
                    bail!(Path, "route {route} fails: {name} has no port {exit}")
                }
                _ if info.is_switch => {}
                0 if exit == info.entry_port => {}
                0 => bail!(
                    Path,
                    "route {route} does not start at {}; add -P {exit}",
                    client.local
                ),
                _ => bail!(
                    Path,
                    "route {route} fails: {name} is not a switch, so the route must end there"
                ),
            }
            match read::port(client, &node, exit)? {
                Ok(port) if !port.info.is_up() => {
                    bail!(Path, "route {route} fails: {port} is {}", port.state_text())
                }
                _ => last = format!("{name} port {exit}"),
            }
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
    let block = client.ask(Request::get(
        &node.agent,
        Attribute::ForwardingTable,
        lid / LIDS_PER_BLOCK,
    ))?;
    let exit = block.map(|ports| ports[usize::from(lid % LIDS_PER_BLOCK)]);
    Ok(exit.map(|exit| (1..=node.info.ports).contains(&exit).then_some(exit)))
}

/// Whether our packets to `port`'s node cross `port`'s link.
pub fn carries_our_packets(client: &mut Client, port: &NodePort) -> Result<bool> {
    if port.number == port.node.info.entry_port {
        return Ok(true);
    }
    // A typed route can pass through the node before it ends there.
    let (mut requests, mut exits) = (Vec::new(), Vec::new());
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
    let passed = client.ask_all(&requests)?.into_iter().zip(exits);
    let mut passed =
        passed.filter_map(|(answer, exit)| Some((NodeInfo::decode(&answer.ok()?), exit)));
    Ok(passed.any(|(info, exit)| {
        info.guid == port.node.info.guid && [info.entry_port, exit].contains(&port.number)
    }))
}
