//! librdmacm. It finds paths and pairs QP numbers; the QPs are our own, so that the same
//! QPs can be connected by hand instead.

mod iwarp;

use std::ffi::c_void;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use socket2::{SockAddr, SockAddrStorage};

use super::device::name_of;
use super::{Address, Connection, Qp, created, succeeded};
use crate::model::spec::Transport;
use crate::sys::{self, Zeroed, ibv_qp_state as State, rdma_cm_event_type as Raw};

/// The Q_Key of every UD QP that rdma_cm connects.
pub const DATAGRAM_QKEY: u32 = 0x0123_4567;

const NO_ADDRESS: &str = "the address could not be resolved";

pub struct Events(NonNull<sys::rdma_event_channel>);

// SAFETY: an event channel is a descriptor that any thread may use.
unsafe impl Send for Events {}
// SAFETY: as above.
unsafe impl Sync for Events {}

pub struct Event {
    /// The tag of the id that it is about; for a request, of the listener.
    pub tag: usize,
    pub kind: EventKind,
}

pub enum EventKind {
    AddressResolved,
    RouteResolved,
    Request {
        id: Id,
        private_data: Vec<u8>,
        reads: Reads,
    },
    /// The server accepted. The QP must be connected, then [`Id::establish`] called.
    Accepted(Reads),
    Established,
    /// A UD server answered with its address vector and QP number.
    DatagramPeer(Address, u32),
    Rejected,
    Disconnected,
    /// Neighbour discovery or the subnet administrator gave no answer, and may give one next time.
    Unresolved(&'static str, io::Error),
    /// What failed, and why.
    Failed(&'static str, io::Error),
    Other,
}

/// How many reads or atomics this end may have outstanding, and must serve.
#[derive(Clone, Copy, Default)]
pub struct Reads {
    pub as_initiator: u8,
    pub as_target: u8,
}

impl Reads {
    pub fn within(self, most: Self) -> Self {
        Self {
            as_initiator: self.as_initiator.min(most.as_initiator),
            as_target: self.as_target.min(most.as_target),
        }
    }
}

impl Events {
    pub fn new() -> io::Result<Arc<Self>> {
        // SAFETY: no preconditions.
        let events = Self(created(unsafe { sys::rdma_create_event_channel() })?);
        rustix::io::ioctl_fionbio(events.fd(), true)?;
        Ok(Arc::new(events))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor lives as long as the channel.
        unsafe { BorrowedFd::borrow_raw(self.0.as_ref().fd) }
    }

    /// The next event, if one waits.
    pub fn next(self: &Arc<Self>) -> Option<Event> {
        let mut raw = null_mut();
        // SAFETY: the event is valid until the acknowledgement, and all is copied before it.
        unsafe {
            if sys::rdma_get_cm_event(self.0.as_ptr(), &mut raw) != 0 {
                return None;
            }
            let event = self.copy_event(&*raw);
            sys::rdma_ack_cm_event(raw);
            Some(event)
        }
    }

    /// # Safety
    /// The event came from this channel and is not yet acknowledged. It is copied only once, since
    /// the copy of a request owns the new id.
    unsafe fn copy_event(self: &Arc<Self>, event: &sys::rdma_cm_event) -> Event {
        // SAFETY: the caller's promise. The union's two members begin alike, and the port space says
        // which one is filled.
        unsafe {
            let id = &*event.id;
            let connected = &event.param.conn;
            let datagram = &event.param.ud;
            let reads = Reads {
                as_initiator: connected.initiator_depth,
                as_target: connected.responder_resources,
            };
            let errno = if event.status < 0 {
                -event.status
            } else {
                libc::ECONNREFUSED
            };
            let failed = |what| EventKind::Failed(what, io::Error::from_raw_os_error(errno));
            let unresolved =
                |what| EventKind::Unresolved(what, io::Error::from_raw_os_error(errno));
            let kind = match event.event {
                Raw::RDMA_CM_EVENT_ADDR_RESOLVED => EventKind::AddressResolved,
                Raw::RDMA_CM_EVENT_ROUTE_RESOLVED => EventKind::RouteResolved,
                Raw::RDMA_CM_EVENT_CONNECT_REQUEST => EventKind::Request {
                    id: Id {
                        raw: NonNull::new_unchecked(event.id),
                        events: self.clone(),
                    },
                    private_data: private_data_of(connected),
                    reads,
                },
                Raw::RDMA_CM_EVENT_CONNECT_RESPONSE => EventKind::Accepted(reads),
                Raw::RDMA_CM_EVENT_ESTABLISHED if id.ps == sys::rdma_port_space::RDMA_PS_UDP => {
                    EventKind::DatagramPeer(Address::from_raw(&datagram.ah_attr), datagram.qp_num)
                }
                Raw::RDMA_CM_EVENT_ESTABLISHED => EventKind::Established,
                Raw::RDMA_CM_EVENT_REJECTED => EventKind::Rejected,
                // A UD server that is not listening says so with a positive status.
                Raw::RDMA_CM_EVENT_UNREACHABLE if event.status > 0 => EventKind::Rejected,
                Raw::RDMA_CM_EVENT_DISCONNECTED => EventKind::Disconnected,
                Raw::RDMA_CM_EVENT_ADDR_ERROR if errno == libc::ETIMEDOUT => unresolved(NO_ADDRESS),
                Raw::RDMA_CM_EVENT_ADDR_ERROR => failed(NO_ADDRESS),
                // A busy subnet administrator and one that has no path give the same status.
                Raw::RDMA_CM_EVENT_ROUTE_ERROR => unresolved("no path to the address was found"),
                Raw::RDMA_CM_EVENT_UNREACHABLE => failed("the connection request went unanswered"),
                Raw::RDMA_CM_EVENT_CONNECT_ERROR => failed("the connection could not be completed"),
                Raw::RDMA_CM_EVENT_DEVICE_REMOVAL => EventKind::Failed(
                    "the device was removed",
                    io::Error::from_raw_os_error(libc::ENODEV),
                ),
                _ => EventKind::Other,
            };
            let tag = id.context as usize;
            Event { tag, kind }
        }
    }
}

/// # Safety
/// The parameters are those of an event that is not yet acknowledged.
unsafe fn private_data_of(parameters: &sys::rdma_conn_param) -> Vec<u8> {
    if parameters.private_data.is_null() {
        return Vec::new();
    }
    let length = parameters.private_data_len.into();
    // SAFETY: the event holds that many bytes.
    unsafe { std::slice::from_raw_parts(parameters.private_data.cast(), length) }.to_vec()
}

impl Drop for Events {
    fn drop(&mut self) {
        // SAFETY: its ids hold an `Arc` to it, so they are gone.
        unsafe { sys::rdma_destroy_event_channel(self.0.as_ptr()) };
    }
}

pub struct Id {
    raw: NonNull<sys::rdma_cm_id>,
    pub events: Arc<Events>,
}

// SAFETY: an id may move between threads, and is not `Sync`.
unsafe impl Send for Id {}

/// Where rdma_cm has put an id.
#[derive(Clone, Debug)]
pub struct Binding {
    pub device: String,
    pub port: u8,
    pub local_gid: Ipv6Addr,
    pub peer_gid: Ipv6Addr,
}

impl Id {
    pub fn new(events: &Arc<Events>, transport: Transport, tag: usize) -> io::Result<Self> {
        use sys::rdma_port_space::{RDMA_PS_TCP, RDMA_PS_UDP};
        let space = if transport.is_connected() {
            RDMA_PS_TCP
        } else {
            RDMA_PS_UDP
        };
        let mut raw = null_mut();
        // SAFETY: the tag is only ever read back as a number.
        succeeded(unsafe {
            sys::rdma_create_id(events.0.as_ptr(), &mut raw, tag as *mut c_void, space)
        })?;
        Ok(Self {
            raw: created(raw)?,
            events: events.clone(),
        })
    }

    /// Moves the id and its waiting events to another channel.
    pub fn migrate(&mut self, events: &Arc<Events>) -> io::Result<()> {
        // SAFETY: every event of the id has been acknowledged, as the call needs.
        succeeded(unsafe { sys::rdma_migrate_id(self.raw.as_ptr(), events.0.as_ptr()) })?;
        self.events = events.clone();
        Ok(())
    }

    fn set_option<Value>(&self, name: i32, mut value: Value) -> io::Result<()> {
        let pointer = (&raw mut value).cast();
        let size = size_of::<Value>();
        // SAFETY: the value outlives the call.
        succeeded(unsafe {
            sys::rdma_set_option(self.raw.as_ptr(), sys::OPTION_ID, name, pointer, size)
        })
    }

    /// Must come before the route is resolved.
    pub fn set_tos(&self, tos: u8) -> io::Result<()> {
        self.set_option(sys::OPTION_ID_TOS, tos)
    }

    /// Listens on `address`, for its own IP version only, since iWARP adapters have no dual-stack listeners.
    pub fn listen(&self, address: SocketAddr, backlog: u32) -> io::Result<()> {
        if address.ip() == Ipv6Addr::UNSPECIFIED {
            self.set_option(sys::OPTION_ID_AFONLY, 1i32)?;
        }
        let address = SockAddr::from(address);
        // SAFETY: the address outlives the call, which only reads it.
        unsafe {
            succeeded(sys::rdma_bind_addr(
                self.raw.as_ptr(),
                address.as_ptr().cast_mut().cast(),
            ))?;
            succeeded(sys::rdma_listen(self.raw.as_ptr(), backlog as i32))
        }
    }

    pub fn resolve_address(
        &self,
        from: SocketAddr,
        to: SocketAddr,
        milliseconds: i32,
    ) -> io::Result<()> {
        let from = SockAddr::from(from);
        let to = SockAddr::from(to);
        let from = from.as_ptr().cast_mut().cast();
        // SAFETY: the addresses outlive the call, which only reads them.
        succeeded(unsafe {
            sys::rdma_resolve_addr(
                self.raw.as_ptr(),
                from,
                to.as_ptr().cast_mut().cast(),
                milliseconds,
            )
        })
    }

    pub fn resolve_route(&self, milliseconds: i32) -> io::Result<()> {
        // SAFETY: the id is alive.
        succeeded(unsafe { sys::rdma_resolve_route(self.raw.as_ptr(), milliseconds) })
    }

    fn parameters(
        qp: &Qp,
        reads: Reads,
        retry_count: u8,
        private_data: &[u8],
    ) -> sys::rdma_conn_param {
        sys::rdma_conn_param {
            private_data: private_data.as_ptr().cast(),
            private_data_len: private_data.len() as u8,
            responder_resources: reads.as_target,
            initiator_depth: reads.as_initiator,
            retry_count,
            rnr_retry_count: 7,
            srq: qp.spec().srq.is_some().into(),
            qp_num: qp.number(),
            ..Zeroed::zeroed()
        }
    }

    pub fn connect(
        &self,
        qp: &Qp,
        reads: Reads,
        retry_count: u8,
        private_data: &[u8],
    ) -> io::Result<()> {
        // SAFETY: the parameters and the private data outlive the call.
        succeeded(unsafe {
            sys::rdma_connect(
                self.raw.as_ptr(),
                &mut Self::parameters(qp, reads, retry_count, private_data),
            )
        })
    }

    pub fn accept(&self, qp: &Qp, reads: Reads) -> io::Result<()> {
        // SAFETY: the parameters outlive the call.
        succeeded(unsafe {
            sys::rdma_accept(self.raw.as_ptr(), &mut Self::parameters(qp, reads, 7, &[]))
        })
    }

    pub fn establish(&self) -> io::Result<()> {
        // SAFETY: the id has no QP of its own, as the call needs.
        succeeded(unsafe { sys::rdma_establish(self.raw.as_ptr()) })
    }

    pub fn reject(self) {
        // SAFETY: the id is alive. If this fails, destroying it rejects too.
        unsafe { sys::rdma_reject(self.raw.as_ptr(), std::ptr::null(), 0) };
    }

    /// Tells the peer. An id that is not connected ignores it.
    fn disconnect(&self) {
        // SAFETY: the call needs a device, which is checked.
        unsafe {
            if !self.raw.as_ref().verbs.is_null() {
                sys::rdma_disconnect(self.raw.as_ptr());
            }
        }
    }

    /// The attributes and the mask with which rdma_cm would move a QP to this state.
    fn attributes(&self, qp_state: u32) -> io::Result<(sys::ibv_qp_attr, i32)> {
        let mut attributes = sys::ibv_qp_attr {
            qp_state,
            ..Zeroed::zeroed()
        };
        let mut mask = 0;
        // SAFETY: the call fills both.
        succeeded(unsafe {
            sys::rdma_init_qp_attr(self.raw.as_ptr(), &mut attributes, &mut mask)
        })?;
        Ok((attributes, mask))
    }

    /// The partition that the address belongs to.
    pub fn pkey_index(&self) -> io::Result<u16> {
        let (attributes, _) = self.attributes(State::IBV_QPS_INIT)?;
        Ok(attributes.pkey_index)
    }

    /// Whether the kernel moves the QP through its states by itself, as on iWARP.
    pub fn is_iwarp(&self) -> bool {
        // SAFETY: a bound id's context and device live as long as librdmacm does.
        unsafe {
            self.raw.as_ref().verbs.as_ref().is_some_and(|context| {
                (*context.device).transport_type == sys::ibv_transport_type::IBV_TRANSPORT_IWARP
            })
        }
    }

    /// Makes the one transition that iWARP leaves to the program.
    pub fn initialize_iwarp(&self, qp: &Qp) -> io::Result<()> {
        let (attributes, mask) = self.attributes(State::IBV_QPS_INIT)?;
        qp.modify(attributes, sys::ibv_qp_attr_mask(mask as u32))
    }

    /// The connection that the two ends have agreed on.
    pub fn connection(&self, reads: Reads) -> io::Result<Connection> {
        let (receiving, _) = self.attributes(State::IBV_QPS_RTR)?;
        let (sending, _) = self.attributes(State::IBV_QPS_RTS)?;
        Ok(Connection {
            address: Address::from_raw(&receiving.ah_attr),
            mtu_bytes: 128 << receiving.path_mtu,
            peer_qp: receiving.dest_qp_num,
            receive_psn: receiving.rq_psn,
            send_psn: sending.sq_psn,
            reads_as_initiator: reads.as_initiator,
            reads_as_target: reads.as_target,
            timeout: sending.timeout,
            retry_count: sending.retry_cnt,
        })
    }

    /// None until the id has an address on a device.
    pub fn binding(&self) -> Option<Binding> {
        // SAFETY: a bound id's context lives as long as librdmacm does. The unions are plain bytes.
        unsafe {
            let id = self.raw.as_ref();
            let gids = &id.route.addr.addr.ibaddr;
            let device = name_of(id.verbs.as_ref()?.device);
            Some(Binding {
                device,
                port: id.port_num,
                local_gid: gids.sgid.raw.into(),
                peer_gid: gids.dgid.raw.into(),
            })
        }
    }

    pub fn local_address(&self) -> SocketAddr {
        // SAFETY: the id is alive, and the union is plain bytes.
        socket_address(unsafe { self.raw.as_ref().route.addr.src_addr_union.src_storage })
    }

    pub fn peer_address(&self) -> SocketAddr {
        // SAFETY: the id is alive, and the union is plain bytes.
        socket_address(unsafe { self.raw.as_ref().route.addr.dst_addr_union.dst_storage })
    }
}

/// Gives 0.0.0.0:0 for an address that is not IP.
fn socket_address(stored: libc::sockaddr_storage) -> SocketAddr {
    let mut storage = SockAddrStorage::zeroed();
    let length = storage.size_of();
    // SAFETY: the storage is a `sockaddr_storage`, and all of it is initialised.
    let address = unsafe {
        *storage.view_as::<libc::sockaddr_storage>() = stored;
        SockAddr::new(storage, length)
    };
    address
        .as_socket()
        .unwrap_or((IpAddr::from([0; 4]), 0).into())
}

impl Drop for Id {
    fn drop(&mut self) {
        self.disconnect();
        // SAFETY: every event of the id has been acknowledged, so the call does not block.
        unsafe { sys::rdma_destroy_id(self.raw.as_ptr()) };
    }
}
