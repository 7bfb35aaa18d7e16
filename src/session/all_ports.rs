//! `-d all`: a rail for every usable port that can reach the peer.
//!
//! The client offers all its usable ports, marked as optional. The server finds a partner for each, and the client
//! matches its GIDs to those. One write then tries each pair. A port that fails any step is left out, with a note.

use super::Session;
use super::choose::ways_to;
use crate::control::{Channel, Message, receive_as};
use crate::endpoint::Probe;
use crate::host::partners::partners;
use crate::host::route::Route;
use crate::host::select::listed;
use crate::model::error::{Error, Result, bail, error};
use crate::model::plan::MAX_RAILS;
use crate::model::port::{Port, PortState};
use crate::model::qp_info::QpInfo;
use crate::model::rail::Rail;
use crate::model::spec::{Exchange, RailName, Role};
use crate::sys::wait;

/// What has become of one port: its value so far, or why it is left out.
type Fate<Value> = Result<Value, String>;

/// A reason must fit the protocol's limit on text, whatever its letters.
const MAX_REASON_CHARS: usize = 250;

/// One of the client's ports, with this end's rail and the peer's.
struct Candidate {
    client_port: String,
    rails: Fate<(Rail, Rail)>,
}

fn reason(cause: Error) -> String {
    cause.message.chars().take(MAX_REASON_CHARS).collect()
}

impl Session<'_> {
    /// The ports that `-i` allows, whatever their state.
    pub fn allowed_ports(&mut self) -> Result<Vec<Port>> {
        self.read_ports()?;
        let number = self.job.local.rails.first().and_then(|name| name.port);
        let mut ports = self.ports.clone();
        ports.retain(|port| number.is_none_or(|number| number == port.number));
        if ports.is_empty() {
            // This words the error.
            self.choose(None, &[])?;
        }
        Ok(ports)
    }

    /// A rail for each port on which this host could run the test. Fails with the first cause if there is none.
    pub fn usable_rails(&mut self, route: Option<Route>) -> Result<Vec<Rail>> {
        let mut ports = self.allowed_ports()?;
        let local = &self.job.local;
        let is_bound = local.bind_address.is_some();
        if is_bound || local.exchange != Exchange::Tcp {
            // The control connection goes through the first rail.
            let routed = self.choose(route.clone(), &[])?.remove(0);
            ports.sort_by_key(|port| *port != routed.port);
        }
        let mut rails = Vec::new();
        let mut left_out = Vec::new();
        for port in ports {
            let is_first = rails.is_empty();
            let usable = self.usable_rail(&port, route.clone(), is_bound && is_first);
            match usable {
                Ok(rail) if rails.len() < MAX_RAILS as usize => rails.push(rail),
                Ok(_) => {
                    left_out.push((port, error!(Usage, "a run has at most {MAX_RAILS} rails")))
                }
                Err(cause) => left_out.push((port, cause)),
            }
        }
        if rails.is_empty() {
            left_out.sort_by_key(|(port, _)| port.state != PortState::Active);
            let (_, cause) = left_out.remove(0);
            return Err(cause);
        }
        for (port, cause) in left_out {
            match port.state {
                PortState::Active => self.note_left_out(&port, &cause.message),
                state => self.note_left_out(&port, &format!("it is {state}")),
            }
        }
        Ok(rails)
    }

    fn usable_rail(&mut self, port: &Port, route: Option<Route>, is_bound: bool) -> Result<Rail> {
        let name = self.job.local.name_of(port);
        let mut rails = self.choose_named(&[name], route, &[], is_bound)?;
        self.check_can_run(&rails)?;
        Ok(Rail {
            because: "one of -d all".into(),
            optional: true,
            ..rails.remove(0)
        })
    }

    fn note_left_out(&mut self, port: impl std::fmt::Display, reason: &str) {
        let whose = match self.role {
            Role::Client => "",
            Role::Server => "the client's ",
        };
        self.note(format!("-d all left out {whose}{port}: {reason}"));
    }

    /// As the client, once the server has named a partner for each of `offer`. Returns this end's rails and the peer's.
    pub(super) fn follow_partners(
        &mut self,
        channel: &mut Channel,
        offer: &[Rail],
        partners: Vec<Fate<Rail>>,
    ) -> Result<(Vec<Rail>, Vec<Rail>)> {
        let mut candidates = Vec::new();
        for (offered, partner) in offer.iter().zip(partners) {
            let rails = partner.and_then(|peer| {
                let own = self.match_offered(channel, offered, &peer)?;
                Ok((own, peer))
            });
            candidates.push(Candidate {
                client_port: offered.port.to_string(),
                rails,
            });
        }
        let own = candidates.iter().map(|candidate| {
            let rails = candidate.rails.clone();
            rails.map(|(own, _)| own)
        });
        channel.send(&Message::Partners(own.collect()));
        self.keep_those_that_answer(channel, candidates)
    }

    /// As the client of a released server, which has chosen a port for every rail of `offer`.
    pub(super) fn choose_again(
        &mut self,
        channel: &Channel,
        offer: &[Rail],
        peers: &[Rail],
    ) -> Result<Vec<Rail>> {
        let mut rails = Vec::new();
        for (offered, peer) in offer.iter().zip(peers) {
            let rail = self.match_offered(channel, offered, peer);
            rails.push(rail.map_err(|why| error!(Path, "{why}"))?);
        }
        Ok(rails)
    }

    /// The client's rail on the port that it offered, with a GID that suits the server's.
    fn match_offered(&mut self, channel: &Channel, offered: &Rail, peer: &Rail) -> Fate<Rail> {
        let name = self.job.local.name_of(&offered.port);
        let mut own = self.choose_facing(channel, name, peer)?;
        Rail::check_pair(&own, peer).map_err(reason)?;
        own.because = offered.because.clone();
        Ok(own)
    }

    /// As the server, answers an offer of optional rails. Returns this end's rails.
    pub(super) fn find_partners(
        &mut self,
        channel: &mut Channel,
        offer: &[Rail],
    ) -> Result<Vec<Rail>> {
        let (ports, names) = self.ports_for_partners()?;
        let chosen = partners(&ports, offer, |client| ways_to(&ports, Some(client), None));
        let mut own = Vec::new();
        for (client, index) in offer.iter().zip(chosen) {
            own.push(index.and_then(|index| {
                let mut rail = self.choose_facing(channel, names[index].clone(), client)?;
                rail.because = format!("the partner of the client's {}", client.port);
                Ok(rail)
            }));
        }
        channel.send(&Message::Partners(own.clone()));
        let peers = receive_as!(channel, Message::Partners(peers) => peers)?;
        check_count(&peers, offer.len())?;

        let mut candidates = Vec::new();
        for ((offered, own), peer) in offer.iter().zip(own).zip(peers) {
            candidates.push(Candidate {
                client_port: offered.port.to_string(),
                rails: own.and_then(|own| Ok((own, peer?))),
            });
        }
        let (rails, _) = self.keep_those_that_answer(channel, candidates)?;

        let mut unused = ports;
        unused.retain(|port| rails.iter().all(|rail| rail.port != *port));
        if self.job.local.names_ports() && !unused.is_empty() {
            bail!(
                Path,
                "the server was told to use {}, which no port of the client's can reach; leave that out of its -d",
                listed(unused)
            );
        }
        for port in unused {
            self.note(format!("no port of the client's was paired with {port}"));
        }
        Ok(rails)
    }

    /// The ports that this server names, or else all its active ones, and the name of each.
    fn ports_for_partners(&mut self) -> Result<(Vec<Port>, Vec<RailName>)> {
        let local = &self.job.local;
        if !local.names_ports() {
            let mut ports = self.allowed_ports()?;
            ports.retain(|port| port.state == PortState::Active && !port.is_outside_namespace());
            let names = ports.iter().map(|port| local.name_of(port)).collect();
            return Ok((ports, names));
        }
        let rails = self.choose(None, &[])?;
        let ports: Vec<Port> = rails.into_iter().map(|rail| rail.port).collect();
        let mut names = local.rails.clone();
        for (name, port) in names.iter_mut().zip(&ports) {
            name.device.get_or_insert_with(|| port.device.clone());
            name.port = Some(port.number);
        }
        Ok((ports, names))
    }

    /// The rail on the named port whose GID suits the peer's.
    fn choose_facing(&mut self, channel: &Channel, name: RailName, peer: &Rail) -> Fate<Rail> {
        let route = Route::from(channel.local_address.ip(), channel.peer_address.ip());
        let chosen = self.choose_named(&[name], Some(route), std::slice::from_ref(peer), false);
        // That route is this rail's alone, and must not explain a later failure of another.
        self.route = None;
        Ok(chosen.map_err(reason)?.remove(0))
    }

    /// Both ends run this. Returns this end's rails and the peer's.
    fn keep_those_that_answer(
        &mut self,
        channel: &mut Channel,
        candidates: Vec<Candidate>,
    ) -> Result<(Vec<Rail>, Vec<Rail>)> {
        let fates = self.probe(channel, &candidates)?;
        let mut own_rails = Vec::new();
        let mut peer_rails = Vec::new();
        let mut left_out = Vec::new();
        for (candidate, fate) in candidates.into_iter().zip(fates) {
            match candidate.rails.and_then(|rails| fate.map(|()| rails)) {
                Ok((own, peer)) => {
                    own_rails.push(own);
                    peer_rails.push(peer);
                }
                Err(reason) => left_out.push((candidate.client_port, reason)),
            }
        }
        if own_rails.is_empty() {
            let causes = left_out.iter().map(|(port, why)| format!("{port}: {why}"));
            bail!(
                Path,
                "-d all found no port that reaches the server. {}. `rdmabench devices` lists each host's ports",
                causes.collect::<Vec<_>>().join(". ")
            );
        }
        for (port, reason) in left_out {
            self.note_left_out(port, &reason);
        }
        self.note_lowest_mtu(&own_rails);
        Ok((own_rails, peer_rails))
    }

    /// All rails of a run have one MTU, so a port that nobody named could slow the others unseen.
    fn note_lowest_mtu(&mut self, rails: &[Rail]) {
        let mtu = |rail: &&Rail| rail.port.active_mtu_bytes;
        if let Some(lowest) = rails.iter().min_by_key(mtu)
            && rails.iter().any(|rail| mtu(&rail) > mtu(&lowest))
        {
            self.note(format!(
                "{} holds every rail to its MTU of {}; name the other devices with -d to leave it out",
                lowest.port,
                mtu(&lowest)
            ));
        }
    }

    /// Tries one write on each pair of ports that can take a probe. Both ends get the same fates.
    fn probe(&self, channel: &mut Channel, candidates: &[Candidate]) -> Result<Vec<Fate<()>>> {
        let local = &self.job.local;
        let mut probes = channel.with_heartbeats(|| {
            let new_probe = |candidate: &Candidate| match &candidate.rails {
                Ok((own, _)) => Probe::new(own),
                Err(_) => Ok(None),
            };
            candidates.iter().map(new_probe).collect::<Result<Vec<_>>>()
        })?;
        let keys = probes.iter().map(|probe| probe.as_ref().map(Probe::info));
        channel.send(&Message::Probes {
            keys: keys.collect(),
            pkey_index: local.pkey_index,
        });
        let (keys, peers_pkey_index) =
            receive_as!(channel, Message::Probes { keys, pkey_index } => (keys, pkey_index))?;
        check_count(&keys, candidates.len())?;
        // As in the test, the client's index is also the server's, unless that has its own.
        let clients_pkey_index = peers_pkey_index.filter(|_| self.role == Role::Server);
        let pkey_index = local.pkey_index.or(clients_pkey_index).unwrap_or(0);

        let mut attempts = Vec::new();
        for ((candidate, probe), info) in candidates.iter().zip(&mut probes).zip(keys) {
            attempts.push(match (&candidate.rails, probe, info) {
                (Ok((own, peer)), Some(probe), Some(info)) => Some(Attempt {
                    probe,
                    own,
                    peer,
                    info,
                }),
                _ => None,
            });
        }
        let mut fates = vec![Ok(()); candidates.len()];
        let connect = |it: &mut Attempt| it.probe.connect(it.own, it.peer, it.info, pkey_index);
        channel.with_heartbeats(|| on_each(&mut attempts, &mut fates, connect))?;
        if self.role == Role::Server {
            let on_server = |fate: Fate<()>| fate.map_err(|why| format!("on the server, {why}"));
            channel.send(&Message::Reached(
                fates.into_iter().map(on_server).collect(),
            ));
            return receive_fates(channel, candidates.len());
        }
        for (fate, servers) in fates
            .iter_mut()
            .zip(receive_fates(channel, candidates.len())?)
        {
            *fate = fate.clone().and(servers);
        }
        let write = |it: &mut Attempt| it.probe.write(it.peer, it.info, local.timeout);
        channel.with_heartbeats(|| on_each(&mut attempts, &mut fates, write))?;
        channel.send(&Message::Reached(fates.clone()));
        Ok(fates)
    }
}

/// This end's probe on one pair of ports.
struct Attempt<'a> {
    probe: &'a mut Probe,
    own: &'a Rail,
    peer: &'a Rail,
    info: QpInfo,
}

/// Takes a step with each attempt that has not failed. They run at once, since a dead path takes seconds to show.
fn on_each(
    attempts: &mut [Option<Attempt>],
    fates: &mut [Fate<()>],
    step: impl Fn(&mut Attempt) -> Result<()> + Sync,
) -> Result<()> {
    std::thread::scope(|scope| {
        for (attempt, fate) in attempts.iter_mut().zip(fates) {
            if let Some(attempt) = attempt
                && fate.is_ok()
            {
                std::thread::Builder::new()
                    .spawn_scoped(scope, || *fate = step(attempt).map_err(reason))
                    .map_err(|cause| {
                        error!(
                            Resource,
                            "cannot start a thread: {cause}; raise `ulimit -u`"
                        )
                    })?;
            }
        }
        Ok(())
    })?;
    wait::check_signals()
}

fn receive_fates(channel: &mut Channel, count: usize) -> Result<Vec<Fate<()>>> {
    let fates = receive_as!(channel, Message::Reached(fates) => fates)?;
    check_count(&fates, count)?;
    Ok(fates)
}

fn check_count<Item>(items: &[Item], offered: usize) -> Result<()> {
    if items.len() != offered {
        bail!(
            Protocol,
            "the peer answered for {} ports where {offered} were offered; check that it is rdmabench",
            items.len()
        );
    }
    Ok(())
}
