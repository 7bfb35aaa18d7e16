//! libibumad, loaded at run time so that hosts without InfiniBand need not have it.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_uint, c_void};
use std::time::Duration;

use libloading::Library;

use super::client::{Arrival, MadChannel};
use super::local::LocalPort;
use crate::model::error::{Result, bail, error};
use crate::model::fabric::mad::{
    Class, LinkState, MadAddress, PACKET_BYTES, Packet, PhysicalState,
};

const NAME_BYTES: usize = 20;
const MAX_DEVICES: usize = 512;
const SM_DISABLED: u32 = 1 << 10;

/// `umad_port_t`
#[repr(C)]
struct RawPort {
    device: [u8; NAME_BYTES],
    number: c_int,
    base_lid: c_uint,
    lmc: c_uint,
    sm_lid: c_uint,
    sm_sl: c_uint,
    state: c_uint,
    physical_state: c_uint,
    rate: c_uint,
    capabilities_be: u32,
    gid_prefix_be: u64,
    guid_be: u64,
    p_key_count: c_uint,
    p_keys: *const u16,
    link_layer: [u8; NAME_BYTES],
}

/// `umad_ca_t`
#[repr(C)]
struct RawDevice {
    name: [u8; NAME_BYTES],
    node_type: c_uint,
    port_count: c_int,
    versions: [u8; 80],
    guids_be: [u64; 2],
    ports: [*const RawPort; 10],
}

/// Room for `ib_user_mad` and one packet.
#[repr(C, align(8))]
struct Buffer([u8; 128 + PACKET_BYTES]);

/// Declares `Umad`, with one function pointer for each signature, and `Umad::bind`, which looks them up.
macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        pub struct Umad {
            $($name: unsafe extern "C" fn($($argument),*) -> $result,)*
            _library: Library,
        }

        impl Umad {
            fn bind() -> Result<Self, libloading::Error> {
                // SAFETY: libibumad has no initialiser with requirements, the signatures are those of umad.h, and
                // the pointers live no longer than the library beside them.
                unsafe {
                    let library = Library::new("libibumad.so.3")?;
                    Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* _library: library })
                }
            }
        }
    };
}

functions! {
    umad_init() -> c_int;
    umad_get_cas_names(*mut [u8; NAME_BYTES], c_int) -> c_int;
    umad_get_ca(*const c_char, *mut RawDevice) -> c_int;
    umad_release_ca(*mut RawDevice) -> c_int;
    umad_open_port(*const c_char, c_int) -> c_int;
    umad_close_port(c_int) -> c_int;
    umad_register(c_int, c_int, c_int, u8, *mut c_long) -> c_int;
    umad_size() -> usize;
    umad_status(*mut c_void) -> c_int;
    umad_set_addr(*mut c_void, c_int, c_int, c_int, c_int) -> c_int;
    umad_set_pkey(*mut c_void, c_int) -> c_int;
    umad_send(c_int, c_int, *mut c_void, c_int, c_int, c_int) -> c_int;
    umad_poll(c_int, c_int) -> c_int;
    umad_recv(c_int, *mut c_void, *mut c_int, c_int) -> c_int;
}

impl Umad {
    pub fn load() -> Result<Self> {
        let umad = Self::bind().map_err(|cause| {
            error!(Resource, "cannot load libibumad ({cause}); install libibumad3 (Debian) or libibumad (Red Hat)")
        })?;
        // SAFETY: takes no arguments.
        if unsafe { (umad.umad_init)() } < 0 {
            bail!(
                Path,
                "libibumad cannot start; load its kernel module with `modprobe ib_umad`"
            );
        }
        Ok(umad)
    }

    pub fn ports(&self) -> Vec<LocalPort> {
        let mut names = vec![[0; NAME_BYTES]; MAX_DEVICES];
        // SAFETY: `names` has room for as many names as the call is told.
        let count = unsafe { (self.umad_get_cas_names)(names.as_mut_ptr(), MAX_DEVICES as c_int) };
        names.truncate(count.max(0) as usize);
        let mut ports = Vec::new();
        for name in &names {
            if let Ok(name) = CStr::from_bytes_until_nul(name) {
                ports.extend(self.ports_of(name));
            }
        }
        ports
    }

    fn ports_of(&self, name: &CStr) -> Vec<LocalPort> {
        // SAFETY: the struct holds integers and pointers, for which zero is valid.
        let mut device: RawDevice = unsafe { std::mem::zeroed() };
        // SAFETY: both pointers are valid. On a host with no device the library lists a made-up name, which fails here.
        if unsafe { (self.umad_get_ca)(name.as_ptr(), &mut device) } < 0 {
            return Vec::new();
        }
        let mut ports = Vec::new();
        for entry in device.ports {
            // SAFETY: each entry is null, or a port that lives until the device is released.
            let Some(port) = (unsafe { entry.as_ref() }) else {
                continue;
            };
            let mut p_keys = Vec::new();
            for index in 0..port.p_key_count as usize {
                // SAFETY: the table has that many entries.
                p_keys.push(unsafe { *port.p_keys.add(index) });
            }
            ports.push(LocalPort {
                device: name.to_string_lossy().into(),
                number: port.number as u8,
                infiniband: !port.link_layer.starts_with(b"Ethernet"),
                manages: u32::from_be(port.capabilities_be) & SM_DISABLED == 0,
                state: LinkState::from_code(port.state.into()),
                physical_state: PhysicalState::from_code(port.physical_state.into()),
                sm_lid: port.sm_lid as u16,
                sm_sl: port.sm_sl as u8,
                p_keys,
                guid: u64::from_be(port.guid_be),
                data_port: None,
            });
        }
        // SAFETY: `umad_get_ca` filled it, and nothing borrowed from it remains.
        unsafe { (self.umad_release_ca)(&mut device) };
        ports
    }

    /// Opens `local` for the classes that `carries` picks. The kernel refuses one whose QP the device lacks.
    pub fn open(self, local: &LocalPort, carries: fn(Class) -> bool) -> Result<OpenPort> {
        let name = CString::new(local.device.as_str()).expect("the name came from a C string");
        // SAFETY: the name ends in a zero byte.
        let handle = unsafe { (self.umad_open_port)(name.as_ptr(), local.number.into()) };
        if handle < 0 {
            let cause = std::io::Error::last_os_error();
            if cause.kind() == std::io::ErrorKind::PermissionDenied {
                bail!(
                    Resource,
                    "no permission to manage {local}; run as root, or get access to /dev/infiniband/umad*"
                );
            }
            bail!(
                Path,
                "cannot open {local} for management ({cause}); check that ib_umad is loaded"
            );
        }
        // SAFETY: takes no arguments. The size is final only once a port is open.
        let header_bytes = unsafe { (self.umad_size)() };
        let buffer = Box::new(Buffer([0; _]));
        let mut port = OpenPort {
            umad: self,
            handle,
            header_bytes,
            agents: Vec::new(),
            local: local.clone(),
            buffer,
        };
        for class in Class::ALL {
            if carries(class) {
                port.register(class)?;
            }
        }
        Ok(port)
    }
}

pub struct OpenPort {
    umad: Umad,
    handle: c_int,
    /// The size of the `ib_user_mad` before each packet.
    header_bytes: usize,
    agents: Vec<(Class, c_int)>,
    local: LocalPort,
    buffer: Box<Buffer>,
}

impl OpenPort {
    /// Registers an agent that sends requests of `class` and receives only their replies.
    fn register(&mut self, class: Class) -> Result<()> {
        let version = class.version().into();
        let no_rmpp = 0;
        let no_unsolicited_methods = std::ptr::null_mut();
        // SAFETY: the handle is open, and a null method mask is allowed.
        let agent = unsafe {
            (self.umad.umad_register)(
                self.handle,
                class as c_int,
                version,
                no_rmpp,
                no_unsolicited_methods,
            )
        };
        if agent < 0 {
            let cause = std::io::Error::last_os_error();
            bail!(
                Resource,
                "{} may not send management packets ({cause}); use a physical function's port",
                self.local
            );
        }
        self.agents.push((class, agent));
        Ok(())
    }

    fn agent(&self, class: Class) -> c_int {
        let entry = self
            .agents
            .iter()
            .find(|(registered, _)| *registered == class);
        let (_, agent) = entry.expect("a port is sent only the classes that it carries");
        *agent
    }
}

impl MadChannel for OpenPort {
    fn send(&mut self, to: &MadAddress, packet: &Packet, timeout: Duration) -> Result<()> {
        let agent = self.agent(to.class);
        let p_key_index = self.local.p_key_index(to.p_key) as c_int;
        self.buffer.0[..self.header_bytes].fill(0);
        self.buffer.0[self.header_bytes..][..PACKET_BYTES].copy_from_slice(packet);
        let umad = &self.umad;
        let buffer = self.buffer.0.as_mut_ptr().cast();
        // The client does its own retries.
        let kernel_retries = 0;
        // SAFETY: the handle is open, and the buffer is aligned and holds a header and a whole packet.
        let outcome = unsafe {
            (umad.umad_set_addr)(
                buffer,
                to.lid.into(),
                to.qp as c_int,
                to.sl.into(),
                to.q_key as c_int,
            );
            (umad.umad_set_pkey)(buffer, p_key_index);
            (umad.umad_send)(
                self.handle,
                agent,
                buffer,
                PACKET_BYTES as c_int,
                milliseconds(timeout),
                kernel_retries,
            )
        };
        if outcome < 0 {
            bail!(
                Transfer,
                "{} cannot send a management packet: {}",
                self.local,
                std::io::Error::last_os_error()
            );
        }
        Ok(())
    }

    fn receive(&mut self, wait: Duration) -> Result<Option<Arrival<'_>>> {
        // SAFETY: the handle is open. A wait that is cut short is harmless, since requests have their own deadlines.
        if unsafe { (self.umad.umad_poll)(self.handle, milliseconds(wait)) } < 0 {
            return Ok(None);
        }
        let buffer = self.buffer.0.as_mut_ptr().cast();
        let mut length = PACKET_BYTES as c_int;
        // SAFETY: the handle is open, and the buffer has room for a header and `length` bytes.
        if unsafe { (self.umad.umad_recv)(self.handle, buffer, &mut length, 0) } < 0 {
            let cause = std::io::Error::last_os_error();
            return match cause.raw_os_error() {
                Some(libc::EINTR | libc::EAGAIN) => Ok(None),
                _ => Err(error!(
                    Transfer,
                    "{} cannot receive management packets: {cause}", self.local
                )),
            };
        }
        // SAFETY: the header has just been filled.
        let timed_out = unsafe { (self.umad.umad_status)(buffer) } != 0;
        let length = (length as usize).min(PACKET_BYTES);
        let packet = &self.buffer.0[self.header_bytes..][..length];
        Ok(Some(Arrival { packet, timed_out }))
    }
}

impl Drop for OpenPort {
    fn drop(&mut self) {
        // SAFETY: the handle is open and is not used again. Closing it unregisters the agents.
        unsafe { (self.umad.umad_close_port)(self.handle) };
    }
}

/// Never zero, which to libibumad means "expect no reply".
fn milliseconds(time: Duration) -> c_int {
    time.as_millis().clamp(1, c_int::MAX as u128) as c_int
}
