//! The server's listening sockets. It waits for many clients' greetings at once, so that a silent
//! client keeps nobody out.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use super::cm_link::{CmLink, ControlQp};
use super::greeting::GREETING_BYTES;
use super::{Channel, Greeting};
use crate::endpoint::cm::{self, QpAttrs};
use crate::host::route;
use crate::model::error::{Error, Result, error};
use crate::model::spec::{LocalOptions, Role, Transport};
use crate::sys::wait;
use crate::verbs::cm::{EventKind, Id, Reads};

/// Past this many clients that have yet to speak, the oldest is dropped.
const MAX_UNGREETED: usize = 64;

pub struct Listener {
    pub port: u16,
    address: Option<IpAddr>,
    timeout: Duration,
    tcp: Option<Socket>,
    /// One for each IP version. They share an event channel.
    cm: Vec<Id>,
    ungreeted: VecDeque<Ungreeted>,
}

/// A connection whose greeting has not been read yet.
struct Ungreeted {
    channel: Channel,
    accepted_at: Instant,
}

impl Listener {
    /// Listens on nothing yet. If the port is 0, the first listener that is opened picks one.
    pub fn new(local: &LocalOptions) -> Self {
        Self {
            port: local.control_port,
            address: local.bind_address,
            timeout: local.timeout,
            tcp: None,
            cm: Vec::new(),
            ungreeted: VecDeque::new(),
        }
    }

    /// Tries `bind` on the named address, or on the wildcard of both IP versions, or on IPv4's where that is all.
    fn bind_tcp<Bound>(
        &self,
        bind: impl Fn(SocketAddr) -> std::io::Result<Bound>,
    ) -> Result<Bound> {
        let at = |address: IpAddr| route::scoped(address, self.port, address);
        let bound = match self.address {
            Some(address) => bind(at(address)),
            None => bind(at(Ipv6Addr::UNSPECIFIED.into())).or_else(|cause| match cause.kind() {
                ErrorKind::AddrInUse => Err(cause),
                _ => bind(at(Ipv4Addr::UNSPECIFIED.into())),
            }),
        };
        let address = at(self.address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()));
        bound.map_err(|cause| self.bind_error(&format!("TCP address {address}"), &cause))
    }

    fn bind_error(&self, place: &str, cause: &std::io::Error) -> Error {
        let is_unavailable = cause.kind() == ErrorKind::AddrNotAvailable;
        if self.is_taken(cause) {
            error!(
                Resource,
                "{place} is already in use; end its owner, or choose another -p"
            )
        } else if is_unavailable || cause.raw_os_error() == Some(libc::ENODEV) {
            error!(
                Path,
                "cannot listen on {place}: it is not this host's; see `rdmabench devices`"
            )
        } else {
            error!(Resource, "cannot listen on {place}: {cause}")
        }
    }

    pub fn open_tcp(&mut self) -> Result<()> {
        let (socket, port) = self.bind_tcp(|address| {
            let socket = Socket::new(
                Domain::for_address(address),
                Type::STREAM.nonblocking(),
                None,
            )?;
            socket.set_reuse_address(true)?;
            if address.is_ipv6() {
                socket.set_only_v6(false)?;
            }
            socket.bind(&address.into())?;
            socket.listen(1024)?;
            let port = socket
                .local_addr()?
                .as_socket()
                .map_or(0, |address| address.port());
            Ok((socket, port))
        })?;
        self.tcp = Some(socket);
        self.port = port;
        Ok(())
    }

    pub fn open_cm(&mut self) -> Result<()> {
        let events = cm::events()?;
        let listen = |address: SocketAddr| -> std::io::Result<Id> {
            let id = Id::new(&events, Transport::Rc, 0)?;
            id.listen(address, 128)?;
            Ok(id)
        };
        let ip = self.address.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let mut address = route::scoped(ip, self.port, ip);
        let is_ipv6_wildcard = ip == Ipv6Addr::UNSPECIFIED;
        if is_ipv6_wildcard {
            address = SocketAddr::from((Ipv4Addr::UNSPECIFIED, self.port));
        }
        let first = listen(address).map_err(|cause| self.cm_error(address, &cause))?;
        let port = first.local_address().port();
        let mut listeners = vec![first];
        if self.address.is_none() || is_ipv6_wildcard {
            let address = SocketAddr::from((Ipv6Addr::UNSPECIFIED, port));
            match listen(address) {
                Ok(second) => listeners.push(second),
                Err(cause) if self.is_taken(&cause) => return Err(self.cm_error(address, &cause)),
                // This host, or one of its adapters, has no IPv6.
                Err(_) => {}
            }
        }
        self.port = port;
        self.cm = listeners;
        Ok(())
    }

    fn cm_error(&self, address: SocketAddr, cause: &std::io::Error) -> Error {
        let place = format!("rdma_cm address {address}");
        if self.tcp.is_some() && cause.kind() == ErrorKind::AddrInUse {
            return error!(
                Resource,
                "{place} is already in use, by another server or because Soft-iWARP shares TCP's ports; \
                 clients must leave out -R and -z, or this server be given one"
            );
        }
        self.bind_error(&place, cause)
    }

    /// rdma_cm says "not available" of a wildcard whose port is taken.
    fn is_taken(&self, cause: &std::io::Error) -> bool {
        let is_unavailable = cause.kind() == ErrorKind::AddrNotAvailable;
        cause.kind() == ErrorKind::AddrInUse || (is_unavailable && self.address.is_none())
    }

    /// Returns a client whose greeting has arrived, or else waits for at most one [`wait::SLICE`].
    /// `on_drop` is told why any other connection was dropped.
    pub fn poll(&mut self, mut on_drop: impl FnMut(Error)) -> Result<Option<(Channel, Greeting)>> {
        wait::check_signals()?;
        let mut any_has_spoken = false;
        for Ungreeted { channel, .. } in &mut self.ungreeted {
            channel.pump();
            any_has_spoken |= channel.inbox.len() >= GREETING_BYTES;
        }
        // A burst of new connections must not push out one whose greeting has arrived.
        if !any_has_spoken {
            self.accept_tcp()?;
        }
        if let Some(listening) = self.cm.first()
            && let Some(event) = listening.events.next()
            && let EventKind::Request { id, .. } = event.kind
        {
            match self.accept_cm(id) {
                Ok(channel) => self.await_greeting(channel),
                Err(failure) => on_drop(failure),
            }
        }
        let greeted = self.take_greeted(on_drop);
        if greeted.is_none() {
            self.sleep();
        }
        Ok(greeted)
    }

    /// Accepts fewer at once than can wait, so that each has a chance to send its greeting.
    fn accept_tcp(&mut self) -> Result<()> {
        for _ in 0..MAX_UNGREETED / 2 {
            let Some(listening) = &self.tcp else {
                break;
            };
            match listening.accept() {
                Ok((socket, _)) => {
                    if let Ok(channel) = Channel::over_tcp(socket, Role::Client, self.timeout) {
                        self.await_greeting(channel);
                    }
                }
                // With no descriptor free, the listener stays readable and a poll would not sleep.
                Err(cause) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    return wait::sleep(wait::SLICE);
                }
                Err(_) => break,
            }
        }
        Ok(())
    }

    fn await_greeting(&mut self, mut channel: Channel) {
        channel.frame_cap = GREETING_BYTES;
        if self.ungreeted.len() == MAX_UNGREETED {
            self.ungreeted.pop_front();
        }
        self.ungreeted.push_back(Ungreeted {
            channel,
            accepted_at: Instant::now(),
        });
    }

    /// Answers the first sound greeting. On the way it drops those that are wrong or overdue.
    fn take_greeted(&mut self, mut on_drop: impl FnMut(Error)) -> Option<(Channel, Greeting)> {
        for _ in 0..self.ungreeted.len() {
            let Ungreeted {
                mut channel,
                accepted_at,
            } = self.ungreeted.pop_front()?;
            channel.pump();
            let from = channel.peer_address.ip();
            let Some(bytes) = channel.inbox.get(..GREETING_BYTES) else {
                if channel.check().is_ok() && accepted_at.elapsed() < self.timeout {
                    self.ungreeted.push_back(Ungreeted {
                        channel,
                        accepted_at,
                    });
                } else {
                    on_drop(error!(
                        Protocol,
                        "dropped a caller from {from} that sent no greeting"
                    ));
                }
                continue;
            };
            let Some(greeting) = Greeting::parse(bytes) else {
                on_drop(error!(
                    Protocol,
                    "dropped a caller from {from} that is neither rdmabench nor perftest"
                ));
                continue;
            };
            channel.inbox.drain(..GREETING_BYTES);
            channel.frame_cap = super::frame::DEFAULT_CAP_BYTES;
            channel.write(Greeting::ours().into());
            return Some((channel, greeting));
        }
        None
    }

    fn sleep(&self) {
        let mut fds = Vec::new();
        if let Some(listening) = &self.tcp {
            fds.push(wait::for_reading(listening.as_fd()));
        }
        if let Some(listening) = self.cm.first() {
            fds.push(wait::for_reading(listening.events.fd()));
        }
        for Ungreeted { channel, .. } in &self.ungreeted {
            fds.extend(channel.poll_fds());
        }
        wait::any(&mut fds, wait::SLICE);
    }

    /// Accepts on whichever device the request came by, so that the client can be told if that is
    /// the wrong one.
    fn accept_cm(&self, mut id: Id) -> Result<Channel> {
        let failed = |cause: std::io::Error| {
            error!(Resource, "cannot accept an rdma_cm connection: {cause}")
        };
        let binding = id.binding().ok_or(failed(ErrorKind::NotFound.into()))?;
        id.migrate(&cm::events()?).map_err(failed)?;
        let control = ControlQp::new(&binding.device)?;
        cm::initialize(&id, &control.qp, None).map_err(failed)?;
        control.post_first_receives().map_err(failed)?;
        cm::accept(&id, &control.qp, Reads::default(), &QpAttrs::default()).map_err(failed)?;
        let link = CmLink::new(id, control);
        Ok(Channel::over_cm(link, Role::Client, self.timeout))
    }
}
