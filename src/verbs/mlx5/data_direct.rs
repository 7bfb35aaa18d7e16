//! Data Direct: an adapter such as ConnectX-8 has a second PCIe function beside a GPU, and can use it to reach
//! that GPU's memory. The two calls came with rdma-core 54, so they are looked up only when a run asks for them.

use std::ffi::{CStr, c_int};
use std::io::{self, ErrorKind};
use std::sync::LazyLock;

use libloading::Library;

use crate::sys;
use crate::verbs::{Context, succeeded};

/// `MLX5DV_REG_DMABUF_ACCESS_DATA_DIRECT`.
pub(in crate::verbs) const ACCESS_DATA_DIRECT: c_int = 1;

/// It takes the arguments of `ibv_reg_dmabuf_mr`, and then mlx5's own access flags.
type Register = unsafe extern "C" fn(
    *mut sys::ibv_pd,
    u64,
    usize,
    u64,
    c_int,
    c_int,
    c_int,
) -> *mut sys::ibv_mr;

pub(in crate::verbs) struct Functions {
    pub reg_dmabuf_mr: Register,
    sysfs_path: unsafe extern "C" fn(*mut sys::ibv_context, *mut u8, usize) -> c_int,
    _library: Library,
}

static FUNCTIONS: LazyLock<Result<Functions, libloading::Error>> = LazyLock::new(|| {
    // SAFETY: libibverbs loads the same library as the provider, and the types are those of `mlx5dv.h`.
    unsafe {
        let library = Library::new("libmlx5.so.1")?;
        let reg_dmabuf_mr = *library.get(b"mlx5dv_reg_dmabuf_mr")?;
        let sysfs_path = *library.get(b"mlx5dv_get_data_direct_sysfs_path")?;
        Ok(Functions {
            reg_dmabuf_mr,
            sysfs_path,
            _library: library,
        })
    }
});

pub(in crate::verbs) fn functions(context: &Context) -> io::Result<&'static Functions> {
    if context.provider().name != "mlx5" {
        return Err(io::Error::other("it is not an mlx5 adapter"));
    }
    FUNCTIONS.as_ref().map_err(|cause| {
        io::Error::other(format!(
            "it needs the libmlx5 of rdma-core 54 or newer ({cause})"
        ))
    })
}

/// The folder of the adapter's Data Direct function, from the top of sysfs.
pub fn sysfs_path(context: &Context) -> io::Result<String> {
    let functions = functions(context)?;
    let mut path = [0; libc::PATH_MAX as usize];
    // SAFETY: the context is open, and the call writes at most the length given.
    let status =
        unsafe { (functions.sysfs_path)(context.raw.as_ptr(), path.as_mut_ptr(), path.len()) };
    succeeded(status).map_err(|cause| match cause.raw_os_error() {
        Some(libc::ENODEV) => io::Error::other(
            "it has no Data Direct function; check that the adapter has one and that its firmware turns it on",
        ),
        Some(libc::EPROTONOSUPPORT | libc::EOPNOTSUPP) => {
            io::Error::other("the kernel's mlx5_ib lacks it, which came with Linux 6.12")
        }
        _ => cause,
    })?;
    let path = CStr::from_bytes_until_nul(&path).map_err(|_| ErrorKind::InvalidData)?;
    Ok(path.to_string_lossy().trim_start_matches('/').into())
}
