//! Protection domains, and the regions and address handles in them.

use std::io;
use std::net::Ipv6Addr;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Context, created};
use crate::memory::Buffer;
use crate::spec::Verb;
use crate::sys::{self, Zeroed, extended, ibv_access_flags as Flags};

pub struct Domain {
    pub context: Arc<Context>,
    pub(super) protection: NonNull<sys::ibv_pd>,
    /// A parent domain and its thread domain. Queues made in it take no locks.
    lock_free: Option<(NonNull<sys::ibv_pd>, NonNull<sys::ibv_td>)>,
}

// SAFETY: any thread may use a protection domain. The queues of a thread domain are not `Sync` to post on.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

impl Domain {
    /// With `single_threaded`, asks for a thread domain too; [`Self::is_lock_free`] has the answer.
    pub fn new(context: &Arc<Context>, single_threaded: bool) -> io::Result<Arc<Self>> {
        // SAFETY: the context is open.
        let protection = created(unsafe { sys::ibv_alloc_pd(context.raw.as_ptr()) })?;
        let mut domain = Self { context: context.clone(), protection, lock_free: None };
        if single_threaded {
            domain.lock_free = domain.thread_domain();
        }
        Ok(Arc::new(domain))
    }

    fn thread_domain(&self) -> Option<(NonNull<sys::ibv_pd>, NonNull<sys::ibv_td>)> {
        let context = self.context.raw.as_ptr();
        // SAFETY: the attributes outlive the calls, and a thread domain without a parent is freed here.
        unsafe {
            let (allocate_parent, free) = (extended!(context, alloc_parent_domain)?, extended!(context, dealloc_td)?);
            let thread =
                NonNull::new(extended!(context, alloc_td)?(context, &mut sys::ibv_td_init_attr { comp_mask: 0 }))?;
            let mut wanted = sys::ibv_parent_domain_init_attr {
                pd: self.protection.as_ptr(),
                td: thread.as_ptr(),
                ..Zeroed::zeroed()
            };
            let parent = NonNull::new(allocate_parent(context, &mut wanted));
            if parent.is_none() {
                free(thread.as_ptr());
            }
            Some((parent?, thread))
        }
    }

    pub fn is_lock_free(&self) -> bool {
        self.lock_free.is_some()
    }

    pub(super) fn for_queues(&self) -> *mut sys::ibv_pd {
        self.lock_free.map_or(self.protection, |(parent, _)| parent).as_ptr()
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: everything made in the domain holds an `Arc` to it. The parent goes before its parts.
        unsafe {
            if let Some((parent, thread)) = self.lock_free {
                sys::ibv_dealloc_pd(parent.as_ptr());
                if let Some(free) = extended!(self.context.raw.as_ptr(), dealloc_td) {
                    free(thread.as_ptr());
                }
            }
            sys::ibv_dealloc_pd(self.protection.as_ptr());
        }
    }
}

/// Who may do what to a region. The local adapter may always write.
#[derive(Clone, Copy, Default)]
pub struct Access {
    /// The one verb that the peer may aim at it.
    pub remote: Option<Verb>,
    pub relaxed_ordering: bool,
    pub on_demand: bool,
}

pub(super) fn remote_access(verb: Option<Verb>) -> u32 {
    match verb {
        None | Some(Verb::Send) => 0,
        Some(Verb::Write) => Flags::IBV_ACCESS_REMOTE_WRITE.0,
        Some(Verb::Read) => Flags::IBV_ACCESS_REMOTE_READ.0,
        Some(Verb::Atomic) => Flags::IBV_ACCESS_REMOTE_ATOMIC.0,
    }
}

/// A registered part of a buffer.
pub struct Region {
    raw: NonNull<sys::ibv_mr>,
    range: Range<usize>,
    buffer: Arc<Buffer>,
    _domain: Arc<Domain>,
}

// SAFETY: a region is never changed after registration.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

/// Registered bytes, as requests name them. Its region must outlive the requests made from it.
#[derive(Clone, Copy, Default)]
pub struct Area {
    pub(super) address: u64,
    pub(super) bytes: usize,
    pub(super) local_key: u32,
    pub remote_key: u32,
    /// Its place in the buffer.
    pub offset: usize,
}

impl Area {
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The area without its first `bytes`.
    pub fn after(self, bytes: usize) -> Self {
        Self { address: self.address + bytes as u64, bytes: self.bytes - bytes, offset: self.offset + bytes, ..self }
    }
}

impl Region {
    pub fn new(domain: &Arc<Domain>, buffer: &Arc<Buffer>, range: Range<usize>, access: Access) -> io::Result<Self> {
        assert!(range.end <= buffer.bytes());
        let mut flags = Flags::IBV_ACCESS_LOCAL_WRITE.0 | remote_access(access.remote);
        if access.relaxed_ordering {
            flags |= Flags::IBV_ACCESS_RELAXED_ORDERING.0;
        }
        if access.on_demand {
            flags |= Flags::IBV_ACCESS_ON_DEMAND.0;
        }
        if buffer.dmabuf().is_some() && !domain.context.is_extended() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let (pd, address) = (domain.protection.as_ptr(), buffer.address() + range.start as u64);
        // SAFETY: the range lies in the buffer, which the region keeps alive.
        let raw = created(unsafe {
            match buffer.dmabuf() {
                Some(fd) => {
                    sys::ibv_reg_dmabuf_mr(pd, range.start as u64, range.len(), address, fd.as_raw_fd(), flags as i32)
                }
                None => sys::ibv_reg_mr_iova2(pd, address as *mut _, range.len(), address, flags),
            }
        })?;
        Ok(Self { raw, range, buffer: buffer.clone(), _domain: domain.clone() })
    }

    /// `range` counts from the start of the buffer.
    pub fn area(&self, range: Range<usize>) -> Area {
        assert!(self.range.start <= range.start && range.end <= self.range.end);
        // SAFETY: the region is registered.
        let keys = unsafe { self.raw.as_ref() };
        let address = self.buffer.address() + range.start as u64;
        Area { address, bytes: range.len(), local_key: keys.lkey, remote_key: keys.rkey, offset: range.start }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: registered once, and the buffer is freed only afterwards.
        unsafe { sys::ibv_dereg_mr(self.raw.as_ptr()) };
    }
}

/// How packets are addressed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Address {
    pub port: u8,
    pub to_lid: u16,
    pub service_level: u8,
    /// The local GID's index and the peer's GID, when packets carry a GRH.
    pub gids: Option<(u8, Ipv6Addr)>,
    pub traffic_class: u8,
    pub flow_label: u32,
    /// Which of the port's LIDs to send from, and the path's rate, where a path record gave them.
    pub source_path_bits: u8,
    pub static_rate: u8,
}

impl Address {
    pub(super) fn to_raw(self) -> sys::ibv_ah_attr {
        let mut raw = sys::ibv_ah_attr {
            port_num: self.port,
            dlid: self.to_lid,
            sl: self.service_level,
            src_path_bits: self.source_path_bits,
            static_rate: self.static_rate,
            ..Zeroed::zeroed()
        };
        if let Some((sgid_index, to)) = self.gids {
            raw.is_global = 1;
            raw.grh = sys::ibv_global_route {
                dgid: sys::ibv_gid { raw: to.octets() },
                flow_label: self.flow_label,
                sgid_index,
                hop_limit: 64,
                traffic_class: self.traffic_class,
            };
        }
        raw
    }

    pub(super) fn from_raw(raw: &sys::ibv_ah_attr) -> Self {
        // SAFETY: a GID is sixteen bytes under either view.
        let to = Ipv6Addr::from(unsafe { raw.grh.dgid.raw });
        Self {
            port: raw.port_num,
            to_lid: raw.dlid,
            service_level: raw.sl,
            gids: (raw.is_global != 0).then_some((raw.grh.sgid_index, to)),
            traffic_class: raw.grh.traffic_class,
            flow_label: raw.grh.flow_label,
            source_path_bits: raw.src_path_bits,
            static_rate: raw.static_rate,
        }
    }
}

pub struct AddressHandle {
    pub(super) raw: NonNull<sys::ibv_ah>,
    pub address: Address,
    _domain: Arc<Domain>,
}

// SAFETY: an address handle is never changed after creation.
unsafe impl Send for AddressHandle {}

impl AddressHandle {
    pub fn new(domain: &Arc<Domain>, address: Address) -> io::Result<Self> {
        // SAFETY: the attributes outlive the call.
        let raw = created(unsafe { sys::ibv_create_ah(domain.protection.as_ptr(), &mut address.to_raw()) })?;
        Ok(Self { raw, address, _domain: domain.clone() })
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        // SAFETY: created once; its owner destroys the QPs that use it first.
        unsafe { sys::ibv_destroy_ah(self.raw.as_ptr()) };
    }
}
