//! Choosing this end's rails, with what is known of the peer at the time.

use super::Session;
use crate::control::Channel;
use crate::host::inventory;
use crate::host::route::Route;
use crate::host::select::{Hint, select};
use crate::model::error::{Error, Kind, Result, bail};
use crate::model::port::Port;
use crate::model::rail::Rail;
use crate::model::spec::{Exchange, RailName, Role};

impl Session<'_> {
    /// Reads the host's ports, and chooses with the control connection's `route` and the peer's rails, if any yet.
    pub fn choose(&mut self, route: Option<Route>, peers: &[Rail]) -> Result<Vec<Rail>> {
        if self.ports.is_empty() {
            self.ports = inventory::ports()?;
        }
        let local = &self.job.local;
        let names = match &local.rails[..] {
            [] => vec![RailName::default(); peers.len().max(1)],
            [one] if one.device.is_none() => vec![one.clone(); peers.len().max(1)],
            several => several.to_vec(),
        };
        if !peers.is_empty() && names.len() != peers.len() {
            let (own, other) = (self.role, self.role.other());
            bail!(
                Usage,
                "the device lists differ in length: the {own} names {} and the {other} {}; give both ends as many",
                names.len(),
                peers.len()
            );
        }
        let mut choices: Vec<Rail> = Vec::new();
        for (rail, name) in names.iter().enumerate() {
            let peer = peers.get(rail);
            let to_gid = peer
                .filter(|peer| peer.port.is_roce())
                .and_then(|peer| peer.gid.as_ref());
            let pinned =
                rail == 0 && (local.exchange != Exchange::Tcp || local.bind_address.is_some());
            let route = to_gid
                .filter(|_| !pinned)
                .map_or(route.clone(), |gid| Route::to_gid(gid.value, route.clone()));
            let taken = |port: &&Port| {
                name.device.is_none() && choices.iter().any(|choice| choice.port == **port)
            };
            let free: Vec<Port> = self
                .ports
                .iter()
                .filter(|port| !taken(port))
                .cloned()
                .collect();
            if let Some(number) = name.port.filter(|_| free.is_empty()) {
                bail!(
                    Path,
                    "this host has no port {number} left for another rail; leave out -O or shorten -i"
                );
            }
            if free.is_empty() {
                bail!(
                    Usage,
                    "the device lists differ in length: the peer uses {} ports and this host has {rail}; name them with -d",
                    names.len()
                );
            }
            let hint = Hint {
                route: route.as_ref(),
                peer,
                same_family: local.exchange != Exchange::Tcp,
                prefer_ipv6: local.prefer_ipv6,
            };
            let choice = select(&free, name, hint)?;
            if local
                .link_layer
                .is_some_and(|wanted| wanted != choice.port.link_layer)
            {
                bail!(
                    Path,
                    "--force-link does not match the link layer of {}, and verbs cannot change it; leave it out",
                    choice.port
                );
            }
            choices.push(choice);
            if rail == 0 {
                self.route = route;
            }
        }
        Ok(choices)
    }

    /// Chooses for a connection that exists. With rdma_cm, it must have come by the port that was chosen.
    pub fn choose_on(&mut self, channel: &Channel, peers: &[Rail]) -> Result<Vec<Rail>> {
        let (local, peer) = (channel.local_address.ip(), channel.peer_address.ip());
        let choices = self.choose(Some(Route::from(local, peer)), peers)?;
        let rail = &choices[0];
        if let Some(way) = channel
            .binding()
            .filter(|way| (&way.device, way.port) != (&rail.port.device, rail.port.number))
        {
            let instead = rail
                .address
                .map_or(format!("an address of {}", rail.port), |address| {
                    address.to_string()
                });
            bail!(
                Path,
                "the client came to {local}, which is on {} port {}, but the server was told to use {}. \
                 Connect to {instead}, or start the server with -d {}",
                way.device,
                way.port,
                rail.port,
                way.device
            );
        }
        Ok(choices)
    }

    pub fn check_pairs(&self, own: &[Rail], peers: &[Rail]) -> Result<()> {
        let (clients, servers) = if self.role == Role::Client {
            (own, peers)
        } else {
            (peers, own)
        };
        clients
            .iter()
            .zip(servers)
            .try_for_each(|(client, server)| Rail::check_pair(client, server))
    }

    /// Adds what the routing table says to an error about a path that never worked.
    pub fn with_route_advice(&self, error: Error, rail: &Rail) -> Error {
        match rail.detour(&self.ports, self.route.as_ref()) {
            Some(detour) if matches!(error.kind, Kind::Path | Kind::Transfer) => Error::new(
                Kind::Path,
                format!("{}. On the {}, {detour}", error.message, self.role),
            ),
            _ => error,
        }
    }
}
