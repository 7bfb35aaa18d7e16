//! Connecting the data QPs, in the order of exchanges that each of perftest's programs has.

use std::time::Instant;

use super::peer::Peer;
use crate::control::perftest::key::Key;
use crate::endpoint::{CmPort, Endpoint};
use crate::model::error::{Kind, Result, bail, error};
use crate::model::plan::Plan;
use crate::model::port::{Gid, Port};
use crate::model::qp_info::QpInfo;
use crate::model::rail::Rail;
use crate::model::report::{End, LinkLayer, Path, RailRecord};
use crate::model::spec::{Exchange, Metric, Role, Verb};
use crate::session::Session;
use crate::sys::wait;
use crate::verbs::{WcArray, diagnosis};

pub fn join(session: &mut Session, peer: &mut Peer, endpoint: &mut Endpoint) -> Result<()> {
    let plan = endpoint.plan.clone();
    let through_cm = plan.exchange == Exchange::RdmaCm;
    if through_cm {
        connect_through_cm(peer, endpoint).map_err(|failure| match failure.kind {
            Kind::Path => error!(
                Path,
                "{failure}. Check that {} has -R, not -z, and the same -c and -q",
                peer.name()
            ),
            _ => failure,
        })?;
    }
    let keys = endpoint.qp_infos();
    // A one-sided latency test gives its only key once more than the others do.
    if plan.metric == Metric::Latency && plan.verb != Verb::Send {
        introduce(session, peer, endpoint, &keys)?;
    }
    let heard = introduce(session, peer, endpoint, &keys)?;
    let peer_keys: Vec<QpInfo> = heard.iter().map(|key| key.keys).collect();
    endpoint.set_peer_qp_infos(&peer_keys)?;
    let connected = match through_cm {
        true if session.role == Role::Server => endpoint.address_datagrams(),
        true => Ok(()),
        false => endpoint.connect_by_hand(),
    };
    connected.map_err(|failure| session.with_route_advice(failure, &endpoint.rails[0]))?;
    let local = endpoint.describe()?;

    let pairs: Vec<_> = keys
        .iter()
        .zip(&peer_keys)
        .map(|(&own, peer)| (own_key(endpoint, own), peer.qp))
        .collect();
    peer.first_key = pairs[0];
    let (all, first) = (&pairs[..], &pairs[..1]);
    for &pair in if plan.verb == Verb::Send {
        [first, all]
    } else {
        [all, first]
    }
    .into_iter()
    .flatten()
    {
        peer.repeat_key(pair, &mut || {})?;
    }

    let run = &mut session.report.body;
    if let Some(settings) = &mut run.settings {
        let served = if plan.initiates(run.role) {
            endpoint.reads_served_by_peer
        } else {
            u8::MAX
        };
        settings.mtu_bytes = endpoint.path_mtu_bytes;
        settings.outstanding_reads = plan.outstanding_reads.map(|reads| reads.min(served.into()));
    }
    (run.local, run.remote) = (Some(local), Some(describe(peer, &endpoint.peer_rails[0])));
    session
        .observer
        .connected(&session.report.body, [&keys, &peer_keys]);
    Ok(())
}

fn own_key(endpoint: &Endpoint, keys: QpInfo) -> Key {
    let rail = &endpoint.rails[0];
    let gid = rail
        .gid
        .as_ref()
        .filter(|_| rail.needs_grh() || endpoint.peer_rails[0].gid_named);
    let reads = endpoint.plan.outstanding_reads.unwrap_or(1) as u16;
    Key {
        lid: rail.port.lid,
        reads,
        keys,
        gid: gid.map(|gid| (gid.index, gid.value)),
    }
}

/// Swaps each QP's key for the first time. A server suits its answers to what it has just heard.
fn introduce(
    session: &mut Session,
    peer: &mut Peer,
    endpoint: &mut Endpoint,
    keys: &[QpInfo],
) -> Result<Vec<Key>> {
    let mut heard: Vec<Key> = Vec::new();
    for &own in keys {
        if !peer.speaks_first() {
            peer.say_key(own_key(endpoint, own));
        }
        let key = peer.hear_key()?;
        check_key(peer, endpoint, key, heard.first())?;
        if heard.is_empty() {
            learn_path(session, peer, endpoint, key)?;
        }
        if peer.speaks_first() {
            peer.say_key(own_key(endpoint, own));
        }
        heard.push(key);
    }
    Ok(heard)
}

fn check_key(peer: &Peer, endpoint: &Endpoint, key: Key, first: Option<&Key>) -> Result<()> {
    let (plan, rail) = (&endpoint.plan, &endpoint.rails[0]);
    let aims_at_peer = plan.verb != Verb::Send && plan.sends(endpoint.role);
    let by_hand = plan.exchange != Exchange::RdmaCm;
    let no_gid = key
        .gid
        .is_none_or(|(_, gid)| gid.is_unspecified() || gid.is_multicast());
    let faults = [
        (
            first.is_some_and(|first| first.keys.qp == key.keys.qp),
            "has fewer QPs than this end: give both the same -q",
        ),
        (
            plan.outstanding_reads.is_none() && key.reads > 1,
            "runs a read or atomic test",
        ),
        (
            plan.outstanding_reads.is_some() && key.reads == 0,
            "serves no reads or atomics",
        ),
        (aims_at_peer && key.keys.address == 0, "offers no memory"),
        (
            plan.verb == Verb::Atomic && !key.keys.address.is_multiple_of(8),
            "offers memory that is not aligned",
        ),
        (
            by_hand && rail.needs_grh() && no_gid,
            "named no GID of a port: give it -x, and no -g",
        ),
        (
            rail.port.link_layer == LinkLayer::Infiniband && !(1..0xc000).contains(&key.lid),
            "has no InfiniBand LID",
        ),
    ];
    faults
        .into_iter()
        .find(|(found, _)| *found)
        .map_or(Ok(()), |(_, did)| Err(peer.mismatch(Kind::Protocol, did)))
}

/// Fills in the peer's port. Its link layer and RoCE version can only be taken to be this end's.
fn learn_path(session: &mut Session, peer: &Peer, endpoint: &mut Endpoint, key: Key) -> Result<()> {
    let (own, through_cm) = (
        &endpoint.rails[0],
        endpoint.plan.exchange == Exchange::RdmaCm,
    );
    // With -R a key may hold the GID of whichever device the peer opened first.
    let routed = peer
        .channel
        .binding()
        .filter(|_| through_cm && own.port.is_roce())
        .map(|way| (0, way.peer_gid));
    let kind = own
        .gid
        .as_ref()
        .map_or_else(Default::default, |gid| gid.kind);
    let gid = routed.or(key.gid).map(|(index, value)| Gid {
        index,
        value,
        kind,
        netdev: None,
    });
    endpoint.peer_rails[0] = Rail {
        port: Port {
            lid: key.lid,
            link_layer: own.port.link_layer,
            iwarp: own.port.iwarp,
            ..Port::default()
        },
        gid_named: gid.is_some(),
        address: gid
            .as_ref()
            .filter(|_| own.port.is_roce())
            .map(|gid| gid.value.to_canonical()),
        gid,
        because: String::new(),
    };
    endpoint.reads_served_by_peer = key.reads.try_into().unwrap_or(u8::MAX);
    if through_cm {
        return Ok(());
    }
    if peer.speaks_first() {
        let rails = session.choose_on(peer.channel, &endpoint.peer_rails)?;
        if rails[0].port == endpoint.rails[0].port {
            endpoint.rails = rails;
        }
    }
    session.check_pairs(&endpoint.rails, &endpoint.peer_rails)
}

fn connect_through_cm(peer: &mut Peer, endpoint: &mut Endpoint) -> Result<()> {
    let (port, datagrams) = (peer.control_port(), !endpoint.plan.transport.is_connected());
    endpoint.peer_rails[0].address = Some(peer.channel.peer_address.ip());
    // Before 6.29 a client that is turned away crashes, so the door opens before the barrier.
    let doors = peer
        .speaks_first()
        .then(|| endpoint.listen_through_cm(Some(port)))
        .transpose()?;
    peer.meet_without_keys()?;
    match doors {
        Some(doors) => endpoint.accept_through_cm(doors)?,
        None => {
            endpoint.dial_through_cm(&[CmPort {
                rail: 0,
                datagrams,
                port,
                ticket: None,
            }])?;
            if must_show_way_back(&endpoint.plan, endpoint.role) {
                show_way_back(endpoint)?;
            }
        }
    }
    peer.meet_without_keys()
}

pub fn must_show_way_back(plan: &Plan, role: Role) -> bool {
    let is_ud_through_cm = plan.exchange == Exchange::RdmaCm && !plan.transport.is_connected();
    role == Role::Client && is_ud_through_cm && plan.sends(Role::Server)
}

/// A stock UD server learns where to send from one datagram. A server of ours posts no receive for it, and so drops it.
fn show_way_back(endpoint: &Endpoint) -> Result<()> {
    let (wire, rail) = (&endpoint.workers[0].qps[0], &endpoint.rails[0]);
    let failed = |cause: &dyn std::fmt::Display| {
        error!(
            Transfer,
            "cannot send the first datagram from {rail}: {cause}"
        )
    };
    let server = wire
        .destination()
        .datagram
        .expect("a UD QP has its destination once it is connected");
    wire.qp
        .send_own_number(server)
        .map_err(|cause| failed(&cause))?;
    let mut polled = WcArray::new(1);
    let deadline = Instant::now() + endpoint.local.timeout;
    loop {
        match wire.qp.spec().send_cq.poll(&mut polled) {
            Some([completion]) if completion.status == 0 => return Ok(()),
            Some([completion]) => return Err(failed(&diagnosis::completion(completion.status))),
            Some(_) => {}
            None => return Err(failed(&"its CQ cannot be polled")),
        }
        let Some(left) = wait::until(deadline) else {
            bail!(Transfer, "the first datagram never left {rail}")
        };
        wait::sleep(left.min(wait::SLICE / 100))?;
    }
}

fn describe(peer: &Peer, rail: &Rail) -> End {
    let path = Path {
        gid: rail.gid.as_ref().map(|gid| gid.value),
        lid: rail.port.lid,
        ..Path::default()
    };
    End {
        host: peer.channel.peer_address.ip().to_string(),
        program: peer.program(),
        rails: vec![RailRecord {
            path: path.clone(),
            link_layer: rail.port.link_layer,
            iwarp: rail.port.iwarp,
            ..RailRecord::default()
        }],
        path,
        ..End::default()
    }
}
