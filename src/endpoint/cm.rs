//! The rdma_cm handshake, for the control QP and the data QPs alike.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::host::route;
use crate::model::error::{Error, Result, bail, error};
use crate::model::rail::Rail;
use crate::model::spec::Verb;
use crate::sys::usage::limits::limit_behind;
use crate::sys::wait;
use crate::verbs::cm::{Binding, DATAGRAM_QKEY, EventKind, Events, Id, Reads};
use crate::verbs::{Address, Connection, Qp, WcArray, diagnosis};

/// Handshakes in flight at once. It is below any listener's backlog.
const MAX_IN_FLIGHT: usize = 64;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const COMPLETION_PAUSE: Duration = Duration::from_micros(200);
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
    pub fn applied_to_address(&self, address: Address) -> Address {
        Address {
            traffic_class: self.tos.unwrap_or(address.traffic_class),
            service_level: self.service_level.unwrap_or(address.service_level),
            flow_label: self.flow_label.unwrap_or(address.flow_label),
            ..address
        }
    }

    pub fn applied_to(&self, route: Connection) -> Connection {
        Connection {
            address: self.applied_to_address(route.address),
            mtu_bytes: route.mtu_bytes.min(self.mtu_bytes.unwrap_or(u32::MAX)),
            timeout: self.timeout.unwrap_or(route.timeout),
            retry_count: self.retry_count,
            ..route
        }
    }
}

pub fn events() -> Result<Arc<Events>> {
    Events::new().map_err(|cause| {
        if let Some(advice) = limit_behind(&cause, "") {
            return error!(Resource, "cannot open rdma_cm: {cause}. {advice}");
        }
        error!(Path, "rdma_cm is not available: {cause}; load the rdma_ucm module and check /dev/infiniband/rdma_cm, or leave out -R")
    })
}

/// The address that binds rdma_cm to a rail.
pub fn address_of(rail: &Rail) -> Result<IpAddr> {
    let port = &rail.port;
    let fix = if port.iwarp {
        "give its netdev one"
    } else if port.is_roce() {
        "give its netdev one, or leave out -R"
    } else {
        "give its IPoIB netdev one, or leave out -R"
    };
    rail.address
        .ok_or_else(|| error!(Path, "rdma_cm needs an IP address on {port}; {fix}"))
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

pub fn initialize(id: &Id, qp: &Qp, peer_verb: Option<Verb>) -> io::Result<()> {
    if id.is_iwarp() {
        return id.initialize_iwarp(qp);
    }
    let binding = id.binding().ok_or(io::ErrorKind::NotConnected)?;
    qp.initialize(binding.port, id.pkey_index()?, DATAGRAM_QKEY, peer_verb)
}

/// Moves an initialised QP through RTR to RTS. On iWARP the kernel does that itself.
fn make_ready(id: &Id, qp: &Qp, reads: Reads, attrs: &QpAttrs) -> io::Result<()> {
    if id.is_iwarp() {
        return Ok(());
    }
    let connection = if qp.spec().transport.is_connected() {
        attrs.applied_to(id.connection(reads)?)
    } else {
        Connection {
            send_psn: qp.psn,
            ..Connection::default()
        }
    };
    qp.connect(&connection)
}

/// Answers a request with an initialised QP. `offered` is the most that the client can do.
pub fn accept(id: &Id, qp: &Qp, offered: Reads, attrs: &QpAttrs) -> io::Result<()> {
    let reads = attrs.reads.within(offered);
    make_ready(id, qp, reads, attrs)?;
    id.accept(qp, reads)
}

/// Waits for the one request that was posted to a QP outside a test.
pub fn await_completion(qp: &Qp, timeout: Duration) -> io::Result<()> {
    let mut polled = WcArray::new(1);
    let deadline = Instant::now() + timeout;
    loop {
        match qp.spec().send_cq.poll(&mut polled) {
            Some([completion]) if completion.status == 0 => return Ok(()),
            Some([completion]) => {
                return Err(io::Error::other(diagnosis::completion(completion.status)));
            }
            Some(_) => {}
            None => return Err(io::Error::other("its CQ cannot be polled")),
        }
        if wait::until(deadline).is_none() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        if wait::sleep(COMPLETION_PAUSE).is_err() {
            return Err(io::ErrorKind::Interrupted.into());
        }
    }
}

/// One QP to connect.
pub struct ConnectRequest<'a> {
    pub qp: &'a Qp,
    pub rail: &'a Rail,
    pub to: SocketAddr,
    pub peer_verb: Option<Verb>,
    pub attrs: QpAttrs,
    pub private_data: Vec<u8>,
}

pub struct Connected {
    pub id: Id,
    pub datagram_peer: Option<DatagramPeer>,
}

/// Where a UD server's QP is, as its answer tells.
#[derive(Clone, Copy)]
pub struct DatagramPeer {
    pub address: Address,
    pub qpn: u32,
}

/// The state of one request. A retry takes a new id, but the QP is initialised only once.
#[derive(Default)]
struct Handshake {
    id: Option<Id>,
    initialized: bool,
    datagram_peer: Option<DatagramPeer>,
}

enum Step {
    Pending,
    Done,
    Retry(Setback),
}

/// A failure that another try may mend.
enum Setback {
    /// The server may not be listening yet.
    Rejected,
    /// The cause is this end's or the network's, such as a busy subnet administrator.
    Other(String),
}

/// Connects the QPs, many at once. A request that has a [`Setback`] is tried again.
/// It gives up when none has succeeded for `timeout`.
///
/// `on_initialized` is called once for each QP, when it can take receives and before it connects.
pub fn dial(
    requests: &[ConnectRequest],
    timeout: Duration,
    on_initialized: &dyn Fn() -> io::Result<()>,
) -> Result<Vec<Connected>> {
    let events = events()?;
    let mut handshakes: Vec<Handshake> = requests.iter().map(|_| Handshake::default()).collect();
    let mut begun = 0;
    let mut done = 0;
    let mut deadline = Instant::now() + timeout;
    let mut to_retry: Vec<usize> = Vec::new();
    let mut retry_at = Instant::now();
    let mut last_setback = None;
    // Without private data QPs pair in order of arrival, which separate TCP connections do not keep.
    let is_unordered =
        |request: &ConnectRequest| request.rail.port.iwarp && request.private_data.is_empty();
    let max_in_flight = if requests.iter().any(is_unordered) {
        1
    } else {
        MAX_IN_FLIGHT
    };
    while done < requests.len() {
        while begun < requests.len() && begun < done + max_in_flight {
            handshakes[begun].id = Some(requests[begun].begin(&events, begun)?);
            begun += 1;
        }
        if retry_at <= Instant::now() {
            for index in to_retry.drain(..) {
                handshakes[index].id = Some(requests[index].begin(&events, index)?);
            }
        }
        let Some(event) = events.next() else {
            wait::check_signals()?;
            let Some(left) = wait::until(deadline) else {
                return Err(requests[done].gave_up(timeout, last_setback));
            };
            wait::readable(events.fd(), left);
            continue;
        };
        // Each id is tagged with the index of its request.
        let index = event.tag;
        match requests[index].advance(&mut handshakes[index], event.kind, on_initialized)? {
            Step::Pending => {}
            Step::Done => {
                done += 1;
                deadline = Instant::now() + timeout;
            }
            Step::Retry(setback) => {
                handshakes[index].id = None;
                to_retry.push(index);
                retry_at = Instant::now() + RETRY_PAUSE;
                last_setback = Some(setback);
            }
        }
    }
    let mut connections = Vec::new();
    for handshake in handshakes {
        let Some(id) = handshake.id else {
            return Err(requests[0].gave_up(timeout, last_setback));
        };
        connections.push(Connected {
            id,
            datagram_peer: handshake.datagram_peer,
        });
    }
    Ok(connections)
}

impl ConnectRequest<'_> {
    fn cannot_reach(&self, what: impl std::fmt::Display) -> Error {
        error!(
            Path,
            "{} cannot reach {} through rdma_cm: {what}",
            self.rail,
            self.to.ip()
        )
    }

    fn gave_up(&self, timeout: Duration, last_setback: Option<Setback>) -> Error {
        let seconds = timeout.as_secs_f64();
        match last_setback {
            None => self.cannot_reach(format_args!("nothing answered in {seconds} s")),
            Some(Setback::Other(what)) => {
                self.cannot_reach(format_args!("{what}, in {seconds} s of trying"))
            }
            Some(Setback::Rejected) => error!(
                Peer,
                "no server listened on rdma_cm at {} within {seconds} s. Start it with the same -p and with -R; \
             if it was started without -R or -z, leave that out here too",
                self.to
            ),
        }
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
        let failed = |cause: io::Error| self.cannot_reach(cause);
        let id = Id::new(events, self.qp.spec().transport, tag).map_err(failed)?;
        if let Some(tos) = self.attrs.tos {
            id.set_tos(tos).map_err(failed)?;
        }
        let source = route::scoped(from, 0, from);
        let destination = route::scoped(to, self.to.port(), from);
        id.resolve_address(source, destination, RESOLVE_MILLISECONDS)
            .map_err(failed)?;
        Ok(id)
    }

    /// Takes the step that follows an event: resolve the route, then connect, then establish.
    fn advance(
        &self,
        handshake: &mut Handshake,
        event: EventKind,
        on_initialized: &dyn Fn() -> io::Result<()>,
    ) -> Result<Step> {
        let Some(id) = &handshake.id else {
            return Ok(Step::Pending);
        };
        let attrs = &self.attrs;
        let failed = |cause: io::Error| self.cannot_reach(cause);
        match event {
            EventKind::AddressResolved => {
                if let Some(binding) = id.binding()
                    && !is_on(&binding, self.rail)
                {
                    let Binding { device, port, .. } = binding;
                    return Err(self.cannot_reach(format!("it chose {device} port {port} instead")));
                }
                id.resolve_route(RESOLVE_MILLISECONDS).map_err(failed)?;
                Ok(Step::Pending)
            }
            EventKind::RouteResolved => {
                if !handshake.initialized {
                    handshake.initialized = true;
                    initialize(id, self.qp, self.peer_verb).map_err(failed)?;
                    on_initialized().map_err(failed)?;
                }
                let Err(cause) =
                    id.connect(self.qp, attrs.reads, attrs.retry_count, &self.private_data)
                else {
                    return Ok(Step::Pending);
                };
                // Soft-iWARP opens its TCP connection within the call, from a port that TCP may have in use.
                match cause.kind() {
                    io::ErrorKind::ConnectionRefused | io::ErrorKind::ConnectionReset => {
                        Ok(Step::Retry(Setback::Rejected))
                    }
                    io::ErrorKind::AddrInUse | io::ErrorKind::AddrNotAvailable if id.is_iwarp() => {
                        Ok(Step::Retry(Setback::Other(cause.to_string())))
                    }
                    _ => {
                        wait::check_signals()?;
                        Err(failed(cause))
                    }
                }
            }
            EventKind::Accepted(offered) => {
                make_ready(id, self.qp, attrs.reads.within(offered), attrs).map_err(failed)?;
                id.establish().map_err(failed)?;
                Ok(Step::Done)
            }
            EventKind::DatagramPeer(address, qpn) => {
                let address = attrs.applied_to_address(address);
                handshake.datagram_peer = Some(DatagramPeer { address, qpn });
                make_ready(id, self.qp, Reads::default(), attrs).map_err(failed)?;
                Ok(Step::Done)
            }
            EventKind::Established => Ok(Step::Done),
            EventKind::Rejected => Ok(Step::Retry(Setback::Rejected)),
            EventKind::Unresolved(what, cause) => {
                Ok(Step::Retry(Setback::Other(format!("{what} ({cause})"))))
            }
            EventKind::Failed(what, cause) => Err(self.cannot_reach(format!("{what} ({cause})"))),
            EventKind::Disconnected => bail!(
                Peer,
                "the peer at {} hung up while connecting; see its output",
                self.to.ip()
            ),
            EventKind::Request { .. } | EventKind::Other => Ok(Step::Pending),
        }
    }
}
