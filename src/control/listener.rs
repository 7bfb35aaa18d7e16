//! The server's door. Callers are greeted side by side, so a silent one keeps nobody out.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use super::channel::Link;
use super::cm_link::{CmLink, ControlQp};
use super::greeting::GREETING_BYTES;
use super::{Channel, Greeting};
use crate::endpoint::cm::{self, QpAttrs};
use crate::host::route;
use crate::model::error::{Error, Result, error};
use crate::model::spec::{LocalOptions, Role, Transport};
use crate::sys::wait;
use crate::verbs::cm::{EventKind, Id, Reads};

/// Past this many callers that have yet to speak, the oldest is dropped.
const MAX_UNGREETED: usize = 64;

pub struct Listener {
    pub port: u16,
    address: Option<IpAddr>,
    timeout: Duration,
    tcp: Option<Socket>,
    cm: Option<Id>,
    ungreeted: VecDeque<(Channel, Instant)>,
}

impl Listener {
    /// Listens on nothing yet. If the port is 0, the first way that is opened picks one.
    pub fn new(local: &LocalOptions) -> Self {
        let (port, address, timeout) = (local.control_port, local.bind_address, local.timeout);
        Self {
            port,
            address,
            timeout,
            tcp: None,
            cm: None,
            ungreeted: VecDeque::new(),
        }
    }

    /// Tries `bind` on the named address, or on the wildcard of both IP versions, or on IPv4's where that is all.
    fn bind<Bound>(
        &self,
        way: &str,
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
        bound.map_err(|cause| match (cause.kind(), cause.raw_os_error()) {
            (ErrorKind::AddrInUse, _) => {
                error!(Resource, "{way} address {address} is already in use; end its owner, or choose another -p")
            }
            // rdma_cm gives this for a wildcard whose port is taken.
            (ErrorKind::AddrNotAvailable, _) if self.address.is_none() => {
                error!(Resource, "{way} address {address} is already in use; end its owner, or choose another -p")
            }
            (ErrorKind::AddrNotAvailable, _) | (_, Some(libc::ENODEV)) => {
                error!(Path, "cannot listen on {way} address {address}: it is not this host's; see `rdmabench devices`")
            }
            _ => error!(Resource, "cannot listen on {way} address {address}: {cause}"),
        })
    }

    pub fn open_tcp(&mut self) -> Result<()> {
        let (socket, port) = self.bind("TCP", |address| {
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
        (self.tcp, self.port) = (Some(socket), port);
        Ok(())
    }

    pub fn open_cm(&mut self) -> Result<()> {
        let events = cm::events()?;
        let id = self.bind("rdma_cm", |address| {
            let id = Id::new(&events, Transport::Rc, 0)?;
            id.listen(address, 128).map(|()| id)
        })?;
        (self.port, self.cm) = (id.addresses()[0].port(), Some(id));
        Ok(())
    }

    /// Waits a slice of time at most for a caller that has been greeted. `dropped` hears of the others.
    pub fn poll(&mut self, mut dropped: impl FnMut(Error)) -> Result<Option<(Channel, Greeting)>> {
        wait::check_signals()?;
        // No more are taken at once than can wait, so that each has a chance to speak.
        // None is taken while one that has spoken waits, or a crowd would push it out.
        self.ungreeted
            .iter_mut()
            .for_each(|(channel, _)| channel.pump());
        let has_spoken = self
            .ungreeted
            .iter()
            .any(|(channel, _)| channel.inbox.len() >= GREETING_BYTES);
        for _ in 0..if has_spoken { 0 } else { MAX_UNGREETED / 2 } {
            let socket = match self.tcp.as_ref().map(Socket::accept) {
                Some(Ok((socket, _))) => socket,
                // Without a descriptor for the caller the door stays readable, and a poll would not sleep.
                Some(Err(cause))
                    if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) =>
                {
                    wait::sleep(wait::SLICE)?;
                    break;
                }
                _ => break,
            };
            Channel::over_tcp(socket, Role::Client, self.timeout)
                .into_iter()
                .for_each(|channel| self.admit(channel));
        }
        if let Some(EventKind::Request { id, .. }) = self
            .cm
            .as_ref()
            .and_then(|listening| Some(listening.events.next()?.kind))
        {
            self.accept_cm(id)
                .map_or_else(&mut dropped, |channel| self.admit(channel));
        }
        for _ in 0..self.ungreeted.len() {
            let Some((mut channel, since)) = self.ungreeted.pop_front() else {
                break;
            };
            channel.pump();
            let from = channel.peer_address.ip();
            match channel.inbox.get(..GREETING_BYTES).map(Greeting::parse) {
                Some(Some(greeting)) => {
                    channel.inbox.drain(..GREETING_BYTES);
                    channel.frame_cap = super::frame::DEFAULT_CAP_BYTES;
                    channel.write(Greeting::ours().into());
                    return Ok(Some((channel, greeting)));
                }
                None if channel.check().is_ok() && since.elapsed() < self.timeout => {
                    self.ungreeted.push_back((channel, since))
                }
                None => dropped(error!(
                    Protocol,
                    "dropped a caller from {from} that sent no greeting"
                )),
                Some(None) => dropped(error!(
                    Protocol,
                    "dropped a caller from {from} that is neither rdmabench nor perftest"
                )),
            }
        }
        let doors = self
            .tcp
            .iter()
            .map(AsFd::as_fd)
            .chain(self.cm.iter().map(|listening| listening.events.fd()));
        let callers = self
            .ungreeted
            .iter()
            .flat_map(|(channel, _)| channel.poll_fds());
        wait::any(
            &mut doors
                .map(wait::for_reading)
                .chain(callers)
                .collect::<Vec<_>>(),
            wait::SLICE,
        );
        Ok(None)
    }

    fn admit(&mut self, mut channel: Channel) {
        channel.frame_cap = GREETING_BYTES;
        if self.ungreeted.len() == MAX_UNGREETED {
            self.ungreeted.pop_front();
        }
        self.ungreeted.push_back((channel, Instant::now()));
    }

    /// Accepts on whichever device the request came by, so that a wrong one can be explained to the caller.
    fn accept_cm(&self, mut id: Id) -> Result<Channel> {
        let failed = |cause: std::io::Error| {
            error!(Resource, "cannot accept an rdma_cm connection: {cause}")
        };
        let binding = id.binding().ok_or(failed(ErrorKind::NotFound.into()))?;
        id.migrate(&cm::events()?).map_err(failed)?;
        let control = ControlQp::new(&binding.device)?;
        cm::initialize(&id, &control.qp, None)
            .and_then(|()| control.post_first_receives())
            .map_err(failed)?;
        cm::accept(&id, &control.qp, Reads::default(), &QpAttrs::default()).map_err(failed)?;
        let addresses = id.addresses();
        Ok(Channel::new(
            Link::Cm(Box::new(CmLink::new(id, control))),
            Role::Client,
            addresses,
            self.timeout,
        ))
    }
}
