//! GPU memory through the CUDA driver, which is loaded only when asked for.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::LazyLock;

use libloading::Library;

use crate::model::error::{Result, bail, error};
use crate::model::report::Gpu;
use crate::model::spec::GpuName;
use crate::sys::sysfs::Folder;

/// dma-buf ranges and peer memory are both mapped in pages of this size.
const GPU_PAGE_BYTES: usize = 64 << 10;
const ATTRIBUTE_DMABUF_SUPPORTED: c_int = 124;
const POINTER_SYNC_MEMOPS: c_int = 6;
const HANDLE_DMABUF: c_int = 1;
/// Under sysfs: NVIDIA's module, its predecessor, and where either registers with the RDMA core.
const PEER_MEMORY_SIGNS: [&str; 3] = [
    "module/nvidia_peermem",
    "module/nv_peer_mem",
    "kernel/mm/memory_peers/nv_mem",
];

/// Never unloaded: the driver starts threads of its own.
static DRIVER: LazyLock<Result<Library, libloading::Error>> = LazyLock::new(|| {
    // mlx5 delivers small receives, reads and atomics inside the completion and has the CPU copy them to the
    // buffer, which would crash on GPU memory. It reads this variable whenever it makes a QP.
    // SAFETY: the host's checks come here before any worker or driver thread exists to read the environment.
    unsafe { std::env::set_var("MLX5_SCATTER_TO_CQE", "0") };
    // SAFETY: loading the driver runs only its initialisers.
    unsafe { Library::new("libcuda.so.1") }
});

fn driver() -> Result<&'static Library> {
    DRIVER.as_ref().map_err(|cause| {
        error!(
            Path,
            "--use_cuda needs NVIDIA's driver, and it did not load: {cause}"
        )
    })
}

/// Calls a driver function, given each argument with its C type. Only inside `unsafe`.
macro_rules! cuda {
    ($name:ident($($value:expr => $type:ty),*)) => {
        driver()
            .and_then(|driver| {
                let found = driver.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name).as_bytes());
                found.map_err(|_| error!(Resource, "the CUDA driver has no {}; update it", stringify!($name)))
            })
            .and_then(|function| checked(stringify!($name), function($($value),*)))
    };
}

fn checked(call: &str, status: c_int) -> Result<()> {
    let cause = match status {
        0 => return Ok(()),
        2 => "the GPU is out of memory; lower -s or -q",
        34 => "only the driver's stub library is installed",
        100 => "no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES",
        46 => "the GPU is busy or in an exclusive compute mode; see nvidia-smi",
        802 => "the system is not ready; on an NVSwitch host, start nvidia-fabricmanager",
        801 => "this GPU or driver does not support it",
        803 | 804 => "the driver library and the kernel module differ in version",
        _ => "see nvidia-smi and dmesg",
    };
    bail!(Resource, "{call} failed with CUDA error {status}: {cause}")
}

pub struct Allocation {
    /// Aligned to a GPU page.
    pub address: u64,
    pub gpu: Gpu,
    /// What the driver returned, which may lie up to a page before `address`.
    allocated: u64,
    device: c_int,
    context: *mut c_void,
    dmabuf: Option<OwnedFd>,
    dmabuf_only: bool,
}

// SAFETY: a primary context may be made current on any thread, and is before each use.
unsafe impl Send for Allocation {}
// SAFETY: shared use only reads the fields.
unsafe impl Sync for Allocation {}

pub fn find(name: &GpuName) -> Result<c_int> {
    let mut device = 0;
    let mut count = 0;
    // SAFETY: the types are those of cuda.h, and every pointer outlives its call.
    unsafe {
        cuda!(cuInit(0 => c_uint)).map_err(|cause| error!(Path, "{cause}"))?;
        cuda!(cuDeviceGetCount(&mut count => *mut c_int))?;
        let found = match name {
            GpuName::Index(index) => {
                cuda!(cuDeviceGet(&mut device => *mut c_int, *index as c_int => c_int))
            }
            GpuName::PciAddress(address) => {
                let address = CString::new(address.as_str()).unwrap_or_default();
                cuda!(cuDeviceGetByPCIBusId(&mut device => *mut c_int, address.as_ptr() => *const c_char))
            }
        };
        found.map_err(|_| {
            error!(
                Path,
                "there is no GPU {name}: CUDA sees {count}, numbered from 0; see nvidia-smi -L"
            )
        })?;
    }
    Ok(device)
}

fn describe(device: c_int) -> Result<Gpu> {
    let mut name = [0u8; 256];
    let mut address = [0u8; 32];
    // SAFETY: the types are those of cuda.h, and each call writes at most the length given.
    unsafe {
        cuda!(cuDeviceGetName(name.as_mut_ptr() => *mut u8, 255 => c_int, device => c_int))?;
        cuda!(cuDeviceGetPCIBusId(address.as_mut_ptr() => *mut u8, 31 => c_int, device => c_int))?;
    }
    let text = |bytes| {
        CStr::from_bytes_until_nul(bytes)
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    Ok(Gpu {
        index: device as u32,
        name: text(&name),
        pci_address: text(&address).to_lowercase(),
        pcie_distance: None,
    })
}

fn has_peer_memory() -> bool {
    PEER_MEMORY_SIGNS
        .iter()
        .any(|sign| Folder::sysfs().has(sign))
}

impl Allocation {
    pub fn new(name: &GpuName, bytes: usize, dmabuf_only: bool) -> Result<Self> {
        let device = find(name)?;
        let gpu = describe(device)?;
        let bytes = bytes.next_multiple_of(GPU_PAGE_BYTES);
        let mut context = null_mut();
        // SAFETY: the types are those of cuda.h, and every pointer outlives its call. `Drop` undoes the rest.
        let mut allocation = unsafe {
            cuda!(cuDevicePrimaryCtxRetain(&mut context => *mut *mut c_void, device => c_int))?;
            let mut this = Self {
                address: 0,
                gpu,
                allocated: 0,
                device,
                context,
                dmabuf: None,
                dmabuf_only,
            };
            cuda!(cuCtxSetCurrent(context => *mut c_void))?;
            cuda!(cuMemAlloc_v2(&mut this.allocated => *mut u64, bytes + GPU_PAGE_BYTES => usize))?;
            this.address = this.allocated.next_multiple_of(GPU_PAGE_BYTES as u64);
            cuda!(cuPointerSetAttribute(&1 => *const c_uint, POINTER_SYNC_MEMOPS => c_int, this.allocated => u64))?;
            // A peer may read this memory, so it must hold nothing of an earlier owner's.
            cuda!(cuMemsetD8_v2(this.address => u64, 0 => u8, bytes => usize))?;
            cuda!(cuCtxSynchronize())?;
            this
        };
        match allocation.export(bytes) {
            Ok(fd) => allocation.dmabuf = Some(fd),
            Err(cause) if dmabuf_only => {
                bail!(Path, "--use_cuda_dmabuf asks for a dma-buf, but {cause}")
            }
            Err(_) if has_peer_memory() => {}
            Err(cause) => bail!(
                Path,
                "the adapter has no way to reach GPU memory. dma-buf: {cause}. Peer memory: the nvidia-peermem \
                 module is not loaded; try `modprobe nvidia-peermem`"
            ),
        }
        Ok(allocation)
    }

    /// Exports the allocation as a dma-buf.
    fn export(&self, bytes: usize) -> Result<OwnedFd> {
        let mut supported = 0;
        let mut fd = -1;
        // SAFETY: the types are those of cuda.h, and the descriptor returned is ours to close.
        unsafe {
            cuda!(cuDeviceGetAttribute(&mut supported => *mut c_int, ATTRIBUTE_DMABUF_SUPPORTED => c_int, self.device => c_int))?;
            if supported == 0 {
                bail!(
                    Path,
                    "{} cannot export it, which needs NVIDIA's open kernel modules and Linux 5.12",
                    self.gpu.name
                );
            }
            cuda!(cuMemGetHandleForAddressRange(
                &mut fd => *mut c_int, self.address => u64, bytes => usize, HANDLE_DMABUF => c_int, 0 => u64
            ))?;
            Ok(OwnedFd::from_raw_fd(fd))
        }
    }

    pub fn dmabuf(&self) -> Option<BorrowedFd<'_>> {
        self.dmabuf.as_ref().map(AsFd::as_fd)
    }

    /// Closes the dma-buf, so that the next registration uses peer memory. False if it cannot.
    pub fn fall_back_to_peer_memory(&mut self) -> bool {
        if self.dmabuf_only || !has_peer_memory() {
            return false;
        }
        self.dmabuf.take().is_some()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.dmabuf = None;
        // SAFETY: the types are those of cuda.h. The context was retained, and regions keep their buffer alive.
        unsafe {
            if self.allocated != 0 && cuda!(cuCtxSetCurrent(self.context => *mut c_void)).is_ok() {
                let _ = cuda!(cuMemFree_v2(self.allocated => u64));
            }
            let _ = cuda!(cuDevicePrimaryCtxRelease_v2(self.device => c_int));
        }
    }
}
