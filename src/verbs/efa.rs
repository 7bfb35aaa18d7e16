//! SRD, which only libefa can make QPs for. The library is loaded when an EFA device is first asked about.

use std::ffi::c_int;
use std::io;
use std::sync::LazyLock;

use libloading::Library;

use super::qp::RawQp;
use super::{Context, created, succeeded};
use crate::model::port::SrdLimits;
use crate::model::spec::Transport;
use crate::sys;

// The bits of `efadv_device_attr::device_caps`. A library that is too old for an operation leaves its bit clear.
const HAS_READS: u32 = 1 << 0;
const HAS_RNR_RETRY: u32 = 1 << 1;
const HAS_WRITES: u32 = 1 << 3;
/// `EFADV_QP_DRIVER_TYPE_SRD`.
const SRD: u32 = 0;

/// `struct efadv_device_attr`.
#[repr(C)]
#[derive(Default)]
struct DeviceAttributes {
    comp_mask: u64,
    queue_depths: [u32; 2],
    scatter_entries: [u16; 2],
    inline_bytes: [u16; 2],
    device_caps: u32,
    max_rdma_size: u32,
}

/// `struct efadv_qp_init_attr`, as far as every version of the library has it.
#[repr(C)]
struct InitAttributes {
    comp_mask: u64,
    driver_qp_type: u32,
    reserved: [u8; 4],
}

struct Functions {
    query_device: unsafe extern "C" fn(*mut sys::ibv_context, *mut DeviceAttributes, u32) -> c_int,
    create_qp: unsafe extern "C" fn(
        *mut sys::ibv_context,
        *mut sys::ibv_qp_init_attr_ex,
        *mut InitAttributes,
        u32,
    ) -> *mut sys::ibv_qp,
    _library: Library,
}

static FUNCTIONS: LazyLock<Result<Functions, libloading::Error>> = LazyLock::new(|| {
    // SAFETY: libibverbs loads the same library as the provider, and the types are those of `efadv.h`.
    unsafe {
        let library = Library::new("libefa.so.1")?;
        Ok(Functions {
            query_device: *library.get(b"efadv_query_device")?,
            create_qp: *library.get(b"efadv_create_qp_ex")?,
            _library: library,
        })
    }
});

fn functions_for(context: &Context) -> io::Result<&'static Functions> {
    if !context.provider().transports.contains(&Transport::Srd) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let unsupported = |cause| io::Error::new(io::ErrorKind::Unsupported, cause);
    FUNCTIONS.as_ref().map_err(unsupported)
}

fn query(context: &Context) -> io::Result<DeviceAttributes> {
    let query_device = functions_for(context)?.query_device;
    let mut attributes = DeviceAttributes::default();
    let size = size_of_val(&attributes) as u32;
    // SAFETY: the context is open, and the call fills at most the size given. It refuses another vendor's device.
    succeeded(unsafe { query_device(context.raw.as_ptr(), &mut attributes, size) })?;
    Ok(attributes)
}

/// None unless it is an EFA device that libefa drives.
pub(super) fn srd_limits(context: &Context) -> Option<SrdLimits> {
    let attributes = query(context).ok()?;
    Some(SrdLimits {
        reads: attributes.device_caps & HAS_READS != 0,
        writes: attributes.device_caps & HAS_WRITES != 0,
        rdma_bytes: attributes.max_rdma_size,
    })
}

/// Whether an SRD QP may be told how often to try a send again that found no receive.
pub(super) fn takes_rnr_retry(context: &Context) -> bool {
    query(context).is_ok_and(|attributes| attributes.device_caps & HAS_RNR_RETRY != 0)
}

pub(super) fn create_srd_qp(
    context: &Context,
    attributes: &mut sys::ibv_qp_init_attr_ex,
) -> io::Result<RawQp> {
    let create_qp = functions_for(context)?.create_qp;
    let mut srd = InitAttributes {
        comp_mask: 0,
        driver_qp_type: SRD,
        reserved: [0; 4],
    };
    let size = size_of_val(&srd) as u32;
    // SAFETY: the context is open, and both sets of attributes outlive the call.
    created(unsafe { create_qp(context.raw.as_ptr(), attributes, &mut srd, size) })
}
