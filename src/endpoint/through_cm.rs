//! Connecting an endpoint's QPs through rdma_cm.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::Endpoint;
use super::cm::{self, Call};
use super::manual::unreachable;
use crate::host::route;
use crate::model::error::{Result, bail, error};
use crate::model::spec::Transport;
use crate::sys::wait;
use crate::verbs::cm::{DATAGRAM_QKEY, EventKind, Events, Id};
use crate::verbs::{Address, AddressHandle};

/// Where a server takes the QPs of one rail and one port space.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CmPort {
    pub rail: usize,
    pub datagrams: bool,
    pub port: u16,
    /// A caller quotes this and its QP's index. Without one, QPs pair in order of arrival.
    pub ticket: Option<[u8; 8]>,
}

/// A server's listeners.
pub struct CmListeners {
    pub ports: Vec<CmPort>,
    events: Arc<Events>,
    _listeners: Vec<Id>,
}

impl Endpoint {
    /// Each QP's rail, and whether it is UD.
    fn kinds(&mut self) -> Vec<(usize, bool)> {
        self.qps()
            .map(|(rail, wire)| (rail, !wire.qp.spec().transport.is_connected()))
            .collect()
    }

    /// Listens on each rail's own address: on `fixed_port` for callers without tickets, else on free ports.
    pub fn listen_through_cm(&mut self, fixed_port: Option<u16>) -> Result<CmListeners> {
        let (events, mut ports, mut listeners) = (cm::events()?, Vec::new(), Vec::new());
        let ticket = fixed_port.is_none().then(getrandom::u64).transpose();
        let ticket = ticket
            .map_err(|cause| error!(Resource, "the kernel gave no random bytes: {cause}"))?
            .map(u64::to_be_bytes);
        for (rail, datagrams) in std::collections::BTreeSet::from_iter(self.kinds()) {
            let address = cm::address_of(&self.rails[rail])?;
            let address = route::scoped(address, fixed_port.unwrap_or(0), address);
            let id = Id::new(
                &events,
                if datagrams {
                    Transport::Ud
                } else {
                    Transport::Rc
                },
                ports.len(),
            );
            let id = id.and_then(|id| id.listen(address, 1024).map(|()| id));
            let id = id.map_err(|cause| {
                error!(
                    Path,
                    "cannot listen on rdma_cm address {address} of {}: {cause}",
                    self.rails[rail].port
                )
            })?;
            ports.push(CmPort {
                rail,
                datagrams,
                port: id.addresses()[0].port(),
                ticket,
            });
            listeners.push(id);
        }
        Ok(CmListeners {
            ports,
            events,
            _listeners: listeners,
        })
    }

    /// The server's half. On UD, [`Self::address_datagrams`] must follow.
    pub fn accept_through_cm(&mut self, doors: CmListeners) -> Result<()> {
        let (kinds, timeout) = (self.kinds(), self.local.timeout);
        let all_attrs: Vec<_> = (0..kinds.len()).map(|index| self.attrs(index)).collect();
        let (rails, peer_rails) = (self.rails.clone(), self.peer_rails.clone());
        let mut qps: Vec<_> = self.qps().map(|(_, wire)| Some(wire)).collect();
        let (mut ids, mut established, mut deadline) = (Vec::new(), 0, Instant::now() + timeout);
        while established < kinds.len() {
            let Some(event) = doors.events.next() else {
                wait::check_signals()?;
                let Some(left) = wait::until(deadline) else {
                    bail!(
                        Path,
                        "only {established} of the client's {} QPs reached {} through rdma_cm",
                        kinds.len(),
                        rails[0]
                    );
                };
                wait::readable(doors.events.fd(), left);
                continue;
            };
            match event.kind {
                EventKind::Request {
                    id,
                    private_data,
                    reads,
                } => {
                    let door = doors.ports[event.tag];
                    let index = door.ticket.map_or(Some(ids.len()), |ticket| {
                        quoted_index(&private_data, ticket)
                    });
                    let index = index
                        .filter(|&index| kinds.get(index) == Some(&(door.rail, door.datagrams)));
                    let Some((index, wire)) =
                        index.and_then(|index| Some((index, qps[index].take()?)))
                    else {
                        id.reject();
                        continue;
                    };
                    let (rail, peer) = (&rails[door.rail], &peer_rails[door.rail]);
                    if let Some(other) = id.binding().filter(|binding| !cm::is_on(binding, rail)) {
                        bail!(
                            Path,
                            "a QP for {rail} arrived through {}; give each rail a subnet of its own",
                            other.device
                        );
                    }
                    let accepted = cm::initialize(&id, &wire.qp, wire.exposed_to)
                        .and_then(|()| cm::accept(&id, &wire.qp, reads, &all_attrs[index]));
                    accepted.map_err(|cause| unreachable(rail, peer, &cause))?;
                    established += usize::from(door.datagrams);
                    ids.push(id);
                    deadline = Instant::now() + timeout;
                }
                EventKind::Established => established += 1,
                EventKind::Failed(what, cause) => bail!(
                    Path,
                    "rdma_cm reports that {what} ({cause}); check the link"
                ),
                EventKind::Disconnected | EventKind::Rejected => {
                    bail!(Peer, "the client hung up while connecting; see its output")
                }
                _ => {}
            }
        }
        self.cm_ids = ids;
        Ok(())
    }

    /// Gives a server's UD QPs their way back to the client's port.
    pub fn address_datagrams(&mut self) -> Result<()> {
        let kinds = self.kinds().into_iter().enumerate();
        let way = |(index, (rail, datagrams)): (usize, (usize, bool))| {
            datagrams
                .then(|| Ok(self.attrs(index).marked(self.address(rail)?)))
                .transpose()
        };
        let ways = kinds.map(way).collect::<Result<_>>()?;
        self.set_datagram_ways(ways)
    }

    fn set_datagram_ways(&mut self, ways: Vec<Option<Address>>) -> Result<()> {
        let outcome = self.qps().zip(ways).try_for_each(|((rail, wire), way)| {
            let handle = way
                .map(|address| AddressHandle::new(&wire.qp.spec().pd, address))
                .transpose();
            wire.datagrams = handle
                .map_err(|cause| (rail, cause))?
                .map(|handle| (handle, DATAGRAM_QKEY));
            Ok(())
        });
        outcome.map_err(|(rail, cause): (usize, _)| {
            unreachable(&self.rails[rail], &self.peer_rails[rail], &cause)
        })
    }

    /// The client's half. It learns the numbers of the server's UD QPs.
    pub fn dial_through_cm(&mut self, ports: &[CmPort]) -> Result<()> {
        let (kinds, timeout) = (self.kinds(), self.local.timeout);
        let all_attrs: Vec<_> = (0..kinds.len()).map(|index| self.attrs(index)).collect();
        let (rails, peer_rails) = (self.rails.clone(), self.peer_rails.clone());
        let calls = self.qps().zip(kinds).zip(all_attrs).zip(0u32..).map(
            |((((rail, wire), kind), attrs), index)| {
                let door = ports
                    .iter()
                    .find(|door| (door.rail, door.datagrams) == kind);
                let door = door.ok_or_else(|| {
                    error!(Protocol, "the server named no rdma_cm port for rail {rail}")
                })?;
                let to = SocketAddr::new(cm::address_of(&peer_rails[rail])?, door.port);
                let private_data = door.ticket.map_or(Vec::new(), |ticket| {
                    [&ticket[..], &index.to_be_bytes()].concat()
                });
                Ok(Call {
                    qp: &wire.qp,
                    rail: &rails[rail],
                    to,
                    remote: wire.exposed_to,
                    attrs,
                    private_data,
                })
            },
        );
        let connected = cm::dial(&calls.collect::<Result<Vec<_>>>()?, timeout, &|_| Ok(()))?;
        for ((_, wire), link) in self.qps().zip(&connected) {
            wire.peer.qp = link.datagram_peer.map_or(wire.peer.qp, |(_, qp)| qp);
        }
        let ways = connected
            .iter()
            .map(|link| link.datagram_peer.map(|(address, _)| address))
            .collect();
        self.cm_ids = connected.into_iter().map(|link| link.id).collect();
        self.set_datagram_ways(ways)
    }
}

fn quoted_index(private_data: &[u8], ticket: [u8; 8]) -> Option<usize> {
    Some(u32::from_be_bytes(*private_data.strip_prefix(&ticket)?.first_chunk()?) as usize)
}
