//! Connecting the data QPs, in the order of exchanges that each of perftest's programs has.

use super::peer::Peer;
use crate::control::perftest::key::Key;
use crate::endpoint::{CmPort, Endpoint, cm};
use crate::model::error::{Kind, Result, error};
use crate::model::plan::Plan;
use crate::model::port::{Gid, Port};
use crate::model::qp_info::QpInfo;
use crate::model::rail::Rail;
use crate::model::report::{End, Path, RailRecord};
use crate::model::spec::{Exchange, Metric, Role, Transport, Verb};
use crate::session::Session;
use crate::sys::wait;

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
    let mut own_qps = plan.to_perftest_qps(&own_qp_infos(endpoint));
    // perftest's one-sided latency tests exchange their first key one extra time.
    if plan.metric == Metric::Latency && plan.verb != Verb::Send {
        exchange_keys(session, peer, endpoint, &own_qps[..1])?;
    }
    let mut peer_qps = exchange_keys(session, peer, endpoint, &own_qps)?;
    endpoint.set_peer_qp_infos(&plan.join_perftest_qps(&peer_qps))?;
    let connected = if !through_cm {
        endpoint.connect_by_hand()
    } else if session.role == Role::Server {
        endpoint.address_datagrams()
    } else {
        Ok(())
    };
    connected.map_err(|failure| session.with_route_advice(failure, &endpoint.rails[0]))?;
    let local = endpoint.describe()?;
    if plan.transport == Transport::Dc {
        own_qps = plan.to_perftest_qps(&endpoint.qp_infos());
        peer_qps = exchange_numbered_keys(session, peer, endpoint, &own_qps)?;
    } else {
        repeat_keys(peer, endpoint, &own_qps, &peer_qps)?;
    }

    let run = &mut session.report.body;
    if let Some(settings) = &mut run.settings {
        let served = if plan.initiates(run.role) {
            endpoint.reads_served_by_peer
        } else {
            u8::MAX
        };
        // The endpoint's plan differs from the reported one in who leads and in whose credits are used.
        let in_force = endpoint.settings_in_force();
        settings.mtu_bytes = in_force.mtu_bytes;
        settings.tos = in_force.tos;
        settings.service_level = in_force.service_level;
        settings.outstanding_reads = plan.outstanding_reads.map(|reads| reads.min(served.into()));
    }
    run.local = Some(local);
    run.remote = Some(describe(peer, &endpoint.peer_rails[0]));
    let own_qps = plan.join_perftest_qps(&own_qps);
    let peer_qps = plan.join_perftest_qps(&peer_qps);
    session
        .observer
        .connected(&session.report.body, [&own_qps, &peer_qps]);
    Ok(())
}

/// Where perftest has credits, a key names the place for them, since a send needs no remote memory.
fn own_qp_infos(endpoint: &mut Endpoint) -> Vec<QpInfo> {
    let mut infos = endpoint.qp_infos();
    let mut remaining = infos.iter_mut();
    for worker in &endpoint.workers {
        if let Some(credits) = &worker.perftest_credits {
            for (queue, info) in remaining.by_ref().take(worker.qps.len()).enumerate() {
                credits.offer_in(queue, info);
            }
        }
    }
    infos
}

/// Once connected, perftest exchanges every key again, and the first key once more. Its send tests
/// do these two steps in the opposite order.
fn repeat_keys(
    peer: &mut Peer,
    endpoint: &Endpoint,
    own_qps: &[QpInfo],
    peer_qps: &[QpInfo],
) -> Result<()> {
    let mut pairs = Vec::new();
    for (&own, remote) in own_qps.iter().zip(peer_qps) {
        pairs.push((own_key(endpoint, own), remote.qp));
    }
    let first = pairs[0];
    peer.first_key = first;
    if endpoint.plan.verb == Verb::Send {
        pairs.insert(0, first);
    } else {
        pairs.push(first);
    }
    for pair in pairs {
        peer.repeat_key(pair, &mut || {})?;
    }
    Ok(())
}

/// As [`repeat_keys`], on DC. Its targets got their numbers only on connecting, so these keys replace the earlier ones.
fn exchange_numbered_keys(
    session: &mut Session,
    peer: &mut Peer,
    endpoint: &mut Endpoint,
    own_qps: &[QpInfo],
) -> Result<Vec<QpInfo>> {
    let plan = endpoint.plan.clone();
    if plan.verb == Verb::Send {
        exchange_keys(session, peer, endpoint, &own_qps[..1])?;
    }
    let peer_qps = exchange_keys(session, peer, endpoint, own_qps)?;
    if peer_qps.iter().any(|info| info.qp == 0) {
        return Err(peer.mismatch(Kind::Protocol, "named no DC target"));
    }
    endpoint.set_peer_qp_infos(&plan.join_perftest_qps(&peer_qps))?;
    peer.first_key = (own_key(endpoint, own_qps[0]), peer_qps[0].qp);
    if plan.verb != Verb::Send {
        peer.meet()?;
    }
    Ok(peer_qps)
}

fn own_key(endpoint: &Endpoint, keys: QpInfo) -> Key {
    let rail = &endpoint.rails[0];
    let names_gid = rail.needs_grh() || endpoint.peer_rails[0].gid_named;
    let gid = if names_gid { rail.gid.as_ref() } else { None };
    let reads = endpoint.plan.outstanding_reads.unwrap_or(1) as u16;
    Key {
        lid: rail.port.lid,
        reads,
        keys,
        gid: gid.map(|gid| (gid.index, gid.value)),
    }
}

/// Exchanges each QP's key, and returns the peer's. A server receives first, so that its own keys
/// can suit the client's path.
fn exchange_keys(
    session: &mut Session,
    peer: &mut Peer,
    endpoint: &mut Endpoint,
    keys: &[QpInfo],
) -> Result<Vec<QpInfo>> {
    let mut received: Vec<QpInfo> = Vec::new();
    for &own in keys {
        if !peer.speaks_first() {
            peer.say_key(own_key(endpoint, own));
        }
        let key = peer.hear_key()?;
        check_key(peer, endpoint, key, received.first())?;
        if received.is_empty() {
            learn_path(session, peer, endpoint, key)?;
        }
        if peer.speaks_first() {
            peer.say_key(own_key(endpoint, own));
        }
        received.push(key.keys);
    }
    Ok(received)
}

fn check_key(peer: &Peer, endpoint: &Endpoint, key: Key, first: Option<&QpInfo>) -> Result<()> {
    let plan = &endpoint.plan;
    let rail = &endpoint.rails[0];
    let accesses_peer_memory = plan.verb != Verb::Send && plan.sends(endpoint.role);
    let has_credits = endpoint.workers[0].perftest_credits.is_some();
    let by_hand = plan.exchange != Exchange::RdmaCm;
    let no_gid = key
        .gid
        .is_none_or(|(_, gid)| gid.is_unspecified() || gid.is_multicast());
    // EFA has no management, and numbers its QPs from 0.
    let is_reserved_qp = key.keys.qp < 2 && rail.port.provider().own_network.is_none();
    // A DC target has an SRQ from the start, but no number until it is ready.
    let is_unready_target = is_reserved_qp && key.keys.qp == 0 && key.keys.srq.is_some();
    let faults = [
        (
            is_reserved_qp && !is_unready_target,
            "names QP 0 or 1, which belong to management",
        ),
        (
            is_unready_target && plan.transport != Transport::Dc,
            "runs with -c DC",
        ),
        (
            !is_unready_target && first.is_some_and(|first| first.qp == key.keys.qp),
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
        (
            (accesses_peer_memory || has_credits) && key.keys.address == 0,
            "offers no memory",
        ),
        (
            plan.verb == Verb::Atomic && !key.keys.address.is_multiple_of(8),
            "offers memory that is not aligned",
        ),
        (
            by_hand && rail.needs_grh() && no_gid,
            "named no GID of a port: give it -x, and no -g",
        ),
        (
            rail.port.is_infiniband() && !(1..0xc000).contains(&key.lid),
            "has no InfiniBand LID",
        ),
    ];
    for (found, description) in faults {
        if found {
            return Err(peer.mismatch(Kind::Protocol, description));
        }
    }
    Ok(())
}

/// Fills in the peer's port. Its link layer and RoCE version can only be taken to be this end's.
fn learn_path(session: &mut Session, peer: &Peer, endpoint: &mut Endpoint, key: Key) -> Result<()> {
    let own = &endpoint.rails[0];
    let through_cm = endpoint.plan.exchange == Exchange::RdmaCm;
    // With -R a key may hold the GID of whichever device the peer opened first, so the GID that
    // rdma_cm resolved is preferred.
    let routed = match peer.channel.binding() {
        Some(binding) if through_cm && own.port.is_roce() => Some((0, binding.peer_gid)),
        _ => None,
    };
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
    let address = match &gid {
        Some(gid) if own.port.is_roce() => Some(gid.value.to_canonical()),
        _ => None,
    };
    endpoint.peer_rails[0] = Rail {
        port: Port {
            lid: key.lid,
            link_layer: own.port.link_layer,
            iwarp: own.port.iwarp,
            // Only one provider has ports on a network of its own.
            provider: own
                .port
                .provider()
                .own_network
                .and(own.port.provider.clone()),
            ..Port::default()
        },
        gid_named: gid.is_some(),
        address,
        gid,
        ..Rail::default()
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
    let port = peer.control_port();
    let datagrams = !endpoint.plan.transport.is_connected();
    endpoint.peer_rails[0].address = Some(peer.channel.peer_address.ip());
    // Before 6.29 a client crashes if it is rejected, so the server listens before the barrier.
    let listeners = if peer.speaks_first() {
        Some(endpoint.listen_through_cm(Some(port))?)
    } else {
        None
    };
    peer.meet_without_keys()?;
    match listeners {
        Some(listeners) => endpoint.accept_through_cm(listeners)?,
        None => {
            endpoint.dial_through_cm(&[CmPort {
                rail: 0,
                datagrams,
                port,
                ticket: None,
            }])?;
            if must_show_way_back(&endpoint.plan, endpoint.role) {
                send_first_datagram(endpoint)?;
            }
        }
    }
    peer.meet_without_keys()
}

/// Whether this end must send a datagram from which the server learns the client's address.
pub fn must_show_way_back(plan: &Plan, role: Role) -> bool {
    let is_ud_through_cm = plan.exchange == Exchange::RdmaCm && !plan.transport.is_connected();
    role == Role::Client && is_ud_through_cm && plan.sends(Role::Server)
}

/// A stock UD server learns where to send from one datagram. A server of ours posts no receive for it, and so drops it.
fn send_first_datagram(endpoint: &Endpoint) -> Result<()> {
    let qp_state = &endpoint.workers[0].qps[0];
    let rail = &endpoint.rails[0];
    let server = qp_state
        .destination()
        .datagram
        .expect("a UD QP has its destination once it is connected");
    let sent = qp_state
        .qp
        .send_own_number(server)
        .and_then(|()| cm::await_completion(&qp_state.qp, endpoint.local.timeout));
    wait::check_signals()?;
    sent.map_err(|cause| {
        error!(
            Transfer,
            "cannot send the first datagram from {rail}: {cause}"
        )
    })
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
            provider: rail.port.provider.clone(),
            ..RailRecord::default()
        }],
        path,
        ..End::default()
    }
}
