//! The rdma_cm handshake, for the control QP and the data QPs alike.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::host::route;
use crate::model::error::{Error, Result, bail, error};
use crate::model::rail::Rail;
use crate::model::spec::{Transport, Verb};
use crate::sys::wait;
use crate::verbs::cm::{Binding, DATAGRAM_QKEY, EventKind, Events, Id, Reads};
use crate::verbs::{Address, Connection, Qp};

/// Handshakes in flight at once. It is below any listener's backlog.
const AT_ONCE: usize = 64;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const RESOLVE_MILLISECONDS: i32 = 2000;

/// What the test sets on a QP. None keeps what the route gave.
#[derive(Clone, Copy)]
pub struct QpAttrs {
    pub reads: Reads,
    pub tos: Option<u8>,
    /// A smaller path MTU still wins.
    pub mtu_bytes: Option<u32>,
    pub service_level: Option<u8>,
    pub flow_label: Option<u32>,
    pub timeout: Option<u8>,
    pub retry_count: u8,
}

impl Default for QpAttrs {
    fn default() -> Self {
        let reads = Reads::default();
        Self {
            reads,
            tos: None,
            mtu_bytes: None,
            service_level: None,
            flow_label: None,
            timeout: None,
            retry_count: 7,
        }
    }
}

impl QpAttrs {
    pub fn marked(&self, address: Address) -> Address {
        Address {
            traffic_class: self.tos.unwrap_or(address.traffic_class),
            service_level: self.service_level.unwrap_or(address.service_level),
            flow_label: self.flow_label.unwrap_or(address.flow_label),
            ..address
        }
    }

    pub fn applied_to(&self, route: Connection) -> Connection {
        Connection {
            address: self.marked(route.address),
            mtu_bytes: route.mtu_bytes.min(self.mtu_bytes.unwrap_or(u32::MAX)),
            timeout: self.timeout.unwrap_or(route.timeout),
            retry_count: self.retry_count,
            ..route
        }
    }
}

pub fn events() -> Result<Arc<Events>> {
    Events::new().map_err(|cause| {
        error!(Path, "rdma_cm is not available: {cause}; load the rdma_ucm module and check /dev/infiniband/rdma_cm, or leave out -R")
    })
}

/// The address that binds rdma_cm to a rail.
pub fn address_of(rail: &Rail) -> Result<IpAddr> {
    rail.address.ok_or_else(|| {
        error!(
            Path,
            "rdma_cm needs an IP address on {}; give its IPoIB netdev one, or leave out -R",
            rail.port
        )
    })
}

/// Whether rdma_cm has put a connection on the rail that was chosen.
pub fn is_on(binding: &Binding, rail: &Rail) -> bool {
    let same_gid = !rail.port.is_roce()
        || rail
            .gid
            .as_ref()
            .is_some_and(|gid| gid.value == binding.local_gid);
    binding.device == rail.port.device && binding.port == rail.port.number && same_gid
}

pub fn initialize(id: &Id, qp: &Qp, remote: Option<Verb>) -> io::Result<()> {
    if id.is_iwarp() {
        return id.initialize_iwarp(qp);
    }
    qp.initialize(
        id.binding().ok_or(io::ErrorKind::NotConnected)?.port,
        id.pkey_index()?,
        DATAGRAM_QKEY,
        remote,
    )
}

fn make_ready(id: &Id, qp: &Qp, reads: Reads, attrs: &QpAttrs) -> io::Result<()> {
    match qp.spec().transport {
        _ if id.is_iwarp() => Ok(()),
        Transport::Ud => qp.connect(&Connection {
            send_psn: qp.psn,
            ..Connection::default()
        }),
        _ => qp.connect(&attrs.applied_to(id.connection(reads)?)),
    }
}

/// Answers a request with an initialised QP. `offered` is the most that the caller can do.
pub fn accept(id: &Id, qp: &Qp, offered: Reads, attrs: &QpAttrs) -> io::Result<()> {
    let reads = attrs.reads.within(offered);
    make_ready(id, qp, reads, attrs)?;
    id.accept(qp, reads)
}

/// One QP to connect.
pub struct Call<'a> {
    pub qp: &'a Qp,
    pub rail: &'a Rail,
    pub to: SocketAddr,
    pub remote: Option<Verb>,
    pub attrs: QpAttrs,
    pub private_data: Vec<u8>,
}

pub struct Connected {
    pub id: Id,
    /// On UD, the way to the peer and its QP.
    pub datagram_peer: Option<(Address, u32)>,
}

#[derive(Default)]
struct Attempt {
    id: Option<Id>,
    initialized: bool,
    datagram_peer: Option<(Address, u32)>,
}

enum Step {
    Pending,
    Done,
    Rejected,
}

/// Connects the calls, many at once, and tries again those that are turned down. `initialized` is called
/// once for each, before it connects. It gives up when none has succeeded for `timeout`.
pub fn dial(
    calls: &[Call],
    timeout: Duration,
    initialized: &dyn Fn(usize) -> io::Result<()>,
) -> Result<Vec<Connected>> {
    let events = events()?;
    let mut attempts: Vec<Attempt> = calls.iter().map(|_| Attempt::default()).collect();
    let (mut begun, mut done, mut deadline) = (0, 0, Instant::now() + timeout);
    let (mut to_retry, mut retry_at, mut ever_rejected) = (Vec::new(), Instant::now(), false);
    while done < calls.len() {
        let fresh = begun..calls.len().min(done + AT_ONCE);
        let again = if retry_at <= Instant::now() {
            std::mem::take(&mut to_retry)
        } else {
            Vec::new()
        };
        begun = begun.max(fresh.end);
        for index in fresh.chain(again) {
            attempts[index].id = Some(calls[index].begin(&events, index)?);
        }
        let Some(event) = events.next() else {
            wait::check_signals()?;
            wait::readable(
                events.fd(),
                wait::until(deadline).ok_or_else(|| calls[done].gave_up(timeout, ever_rejected))?,
            );
            continue;
        };
        let index = event.tag;
        match calls[index].advance(&mut attempts[index], event.kind, &|| initialized(index))? {
            Step::Pending => {}
            Step::Done => (done, deadline) = (done + 1, Instant::now() + timeout),
            Step::Rejected => {
                to_retry.push(index);
                (attempts[index].id, retry_at, ever_rejected) =
                    (None, Instant::now() + RETRY_PAUSE, true);
            }
        }
    }
    let connected = |attempt: Attempt| {
        Some(Connected {
            id: attempt.id?,
            datagram_peer: attempt.datagram_peer,
        })
    };
    attempts
        .into_iter()
        .map(connected)
        .collect::<Option<_>>()
        .ok_or_else(|| calls[0].gave_up(timeout, true))
}

impl Call<'_> {
    fn cannot_reach(&self, what: impl std::fmt::Display) -> Error {
        error!(
            Path,
            "{} cannot reach {} through rdma_cm: {what}",
            self.rail,
            self.to.ip()
        )
    }

    fn gave_up(&self, timeout: Duration, rejected: bool) -> Error {
        let seconds = timeout.as_secs_f64();
        if !rejected {
            return self.cannot_reach(format_args!("nothing answered in {seconds} s"));
        }
        error!(
            Peer,
            "no server listened on rdma_cm at {} within {seconds} s. Start it with the same -p and with -R; \
             if it was started without -R or -z, leave that out here too",
            self.to
        )
    }

    /// Binds to the rail's own address, which is what keeps the traffic on it.
    fn begin(&self, events: &Arc<Events>, tag: usize) -> Result<Id> {
        let from = address_of(self.rail)?;
        let to = if self.to.ip().is_loopback() {
            from
        } else {
            self.to.ip()
        };
        if from.is_ipv4() != to.is_ipv4() {
            bail!(
                Path,
                "{} cannot reach {to}, which is of another IP version; change -x or the address",
                self.rail
            );
        }
        let begin = || {
            let id = Id::new(events, self.qp.spec().transport, tag)?;
            self.attrs.tos.map_or(Ok(()), |tos| id.set_tos(tos))?;
            id.resolve_address(
                route::scoped(from, 0, from),
                route::scoped(to, self.to.port(), from),
                RESOLVE_MILLISECONDS,
            )?;
            Ok(id)
        };
        begin().map_err(|cause: io::Error| self.cannot_reach(cause))
    }

    fn advance(
        &self,
        attempt: &mut Attempt,
        event: EventKind,
        initialized: &dyn Fn() -> io::Result<()>,
    ) -> Result<Step> {
        let Some(id) = &attempt.id else {
            return Ok(Step::Pending);
        };
        let outcome = match event {
            EventKind::AddressResolved => {
                match id.binding().filter(|binding| !is_on(binding, self.rail)) {
                    Some(other) => {
                        return Err(self.cannot_reach(format_args!(
                            "it chose {} port {} instead",
                            other.device, other.port
                        )));
                    }
                    None => id
                        .resolve_route(RESOLVE_MILLISECONDS)
                        .map(|()| Step::Pending),
                }
            }
            EventKind::RouteResolved => {
                let first = !std::mem::replace(&mut attempt.initialized, true);
                let ready = if first {
                    initialize(id, self.qp, self.remote).and_then(|()| initialized())
                } else {
                    Ok(())
                };
                let call = |()| {
                    id.connect(
                        self.qp,
                        self.attrs.reads,
                        self.attrs.retry_count,
                        &self.private_data,
                    )
                };
                ready.and_then(call).map(|()| Step::Pending)
            }
            EventKind::Accepted(offered) => {
                let ready = make_ready(id, self.qp, self.attrs.reads.within(offered), &self.attrs);
                ready.and_then(|()| id.establish()).map(|()| Step::Done)
            }
            EventKind::DatagramPeer(address, qp) => {
                attempt.datagram_peer = Some((self.attrs.marked(address), qp));
                make_ready(id, self.qp, Reads::default(), &self.attrs).map(|()| Step::Done)
            }
            EventKind::Established => Ok(Step::Done),
            EventKind::Rejected => Ok(Step::Rejected),
            EventKind::Failed(what, cause) => {
                return Err(self.cannot_reach(format_args!("{what} ({cause})")));
            }
            EventKind::Disconnected => {
                bail!(
                    Peer,
                    "the peer at {} hung up while connecting; see its output",
                    self.to.ip()
                )
            }
            EventKind::Request { .. } | EventKind::Other => Ok(Step::Pending),
        };
        outcome.map_err(|cause| self.cannot_reach(cause))
    }
}
