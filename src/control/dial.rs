//! The client's way to a server: it keeps trying until the time-out, so scripts need no sleep.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use super::channel::Link;
use super::cm_link::{CmLink, ControlQp};
use super::greeting::GREETING_BYTES;
use super::{Channel, Greeting};
use crate::endpoint::cm::{self, Call, QpAttrs};
use crate::host::route;
use crate::model::error::{Result, bail, error};
use crate::model::rail::Rail;
use crate::model::spec::{Exchange, LocalOptions, Role};
use crate::sys::wait;

const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// The host's addresses, the preferred IP version first.
pub fn resolve(host: &str, local: &LocalOptions) -> Result<Vec<SocketAddr>> {
    let name = (
        host.trim_start_matches('[')
            .trim_end_matches(']')
            .to_string(),
        local.control_port,
    );
    // The resolver has no deadline of its own.
    let (sender, receiver) = crossbeam::channel::bounded(1);
    std::thread::spawn(move || sender.send(name.to_socket_addrs()));
    let found = receiver
        .recv_timeout(local.timeout)
        .unwrap_or(Err(std::io::ErrorKind::TimedOut.into()));
    let found = found.map_err(|cause| {
        error!(
            Path,
            "cannot resolve the host '{host}': {cause}; check it, or give an address"
        )
    })?;
    let mut addresses: Vec<SocketAddr> = found.collect();
    if let Some(source) = local.bind_address {
        addresses.retain(|address| address.is_ipv4() == source.is_ipv4());
    }
    addresses.sort_by_key(|address| address.is_ipv6() != local.prefer_ipv6);
    if addresses.is_empty() {
        bail!(
            Usage,
            "'{host}' has no address of --bind_source_ip's IP version"
        );
    }
    Ok(addresses)
}

/// Connects and exchanges greetings. With rdma_cm, the channel goes through `first_rail`.
pub fn dial(
    addresses: &[SocketAddr],
    local: &LocalOptions,
    first_rail: &Rail,
) -> Result<(Channel, Greeting)> {
    let mut channel = match local.exchange {
        Exchange::Tcp => over_tcp(addresses, local)?,
        _ => over_cm(addresses[0], local, first_rail)?,
    };
    channel.write(Greeting::ours().into());
    match Greeting::parse(&channel.read(GREETING_BYTES, GREETING_BYTES)?) {
        Some(greeting) => Ok((channel, greeting)),
        None => bail!(
            Protocol,
            "what listens at {} is neither rdmabench nor perftest; check -p",
            channel.peer_address
        ),
    }
}

fn over_tcp(addresses: &[SocketAddr], local: &LocalOptions) -> Result<Channel> {
    let deadline = Instant::now() + local.timeout;
    let mut cause = std::io::ErrorKind::TimedOut.into();
    for (&address, attempt) in addresses.iter().cycle().zip(0..) {
        let Some(left) = wait::until(deadline) else {
            break;
        };
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None);
        let socket =
            socket.map_err(|cause| error!(Path, "cannot open a socket for {address}: {cause}"))?;
        if let Some(source) = local.bind_address {
            let bound = socket.bind(&route::scoped(source, 0, source).into());
            bound.map_err(|cause| {
                error!(
                    Path,
                    "cannot bind --bind_source_ip {source}: {cause}; see `ip address`"
                )
            })?;
        }
        let patience = left.min(Duration::from_secs(1 + attempt)).max(RETRY_PAUSE);
        match socket
            .connect_timeout(&address.into(), patience)
            .and_then(|()| Channel::over_tcp(socket, Role::Server, local.timeout))
        {
            // Retrying a local port that nobody holds can connect a socket to itself.
            Ok(channel) if channel.local_address == channel.peer_address => {}
            Ok(channel) => return Ok(channel),
            Err(failure)
                if failure.kind() == std::io::ErrorKind::NetworkUnreachable
                    && addresses.len() == 1 =>
            {
                bail!(
                    Path,
                    "this host has no route to {}; check the address and `ip route`",
                    address.ip()
                )
            }
            Err(failure) if failure.kind() == std::io::ErrorKind::TimedOut && attempt > 0 => {}
            Err(failure) => cause = failure,
        }
        wait::sleep(RETRY_PAUSE)?;
    }
    let fix = match cause.kind() {
        std::io::ErrorKind::ConnectionRefused => {
            "Start it with the same -p. If it was started with -R or -z, add that here too"
        }
        _ => "Check the address, the link and any firewall",
    };
    bail!(
        Peer,
        "no server answered on TCP at {} within {} s: {cause}. {fix}",
        addresses[0],
        local.timeout.as_secs_f64()
    )
}

fn over_cm(address: SocketAddr, local: &LocalOptions, rail: &Rail) -> Result<Channel> {
    let control = ControlQp::new(&rail.port.device)?;
    let call = Call {
        qp: &control.qp,
        rail,
        to: address,
        remote: None,
        attrs: QpAttrs::default(),
        private_data: Vec::new(),
    };
    let link = cm::dial(&[call], local.timeout, &|_| control.post_first_receives())?.remove(0);
    let addresses = link.id.addresses();
    Ok(Channel::new(
        Link::Cm(Box::new(CmLink::new(link.id, control))),
        Role::Server,
        addresses,
        local.timeout,
    ))
}
