//! Which GPUs hold an end's buffers, and how the adapter reaches them.

use std::fmt;

use crate::model::error::{Result, bail};

#[derive(Clone, Debug, PartialEq)]
pub struct GpuMemory {
    pub vendor: GpuVendor,
    /// One for each rail, or one for all of them. Without any, each rail takes the nearest.
    pub gpus: Vec<GpuName>,
    pub access: GpuAccess,
}

impl GpuMemory {
    pub fn check_count(&self, rails: usize) -> Result<()> {
        let named = self.gpus.len();
        if named > 1 && named != rails {
            bail!(
                Usage,
                "{} names {named} GPUs, but the number of rails is {rails}; give it one GPU, one for each rail, or auto",
                self.vendor.flag()
            );
        }
        Ok(())
    }
}

/// It is shown as the name of the vendor's software.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum GpuVendor {
    #[strum(serialize = "CUDA")]
    Nvidia,
    #[strum(serialize = "ROCm")]
    Amd,
}

impl GpuVendor {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Nvidia => "--use_cuda",
            Self::Amd => "--use_rocm",
        }
    }

    /// The command that lists its GPUs.
    pub fn lister(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia-smi -L",
            Self::Amd => "rocm-smi",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuAccess {
    /// NVIDIA's default.
    DmabufOrPeerMemory,
    /// AMD's default. Where the kernel cannot pass traffic between two PCIe devices, amdgpu moves a dma-buf to
    /// host memory without a word, so that way is taken only when it is asked for.
    PeerMemory,
    Dmabuf,
    /// A dma-buf that leads to the GPU's BAR1.
    PcieMapping,
    /// Such a dma-buf, which an mlx5 adapter reaches through a second PCIe function beside the GPU.
    DataDirect,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GpuName {
    Index(u32),
    PciAddress(String),
}

impl fmt::Display for GpuName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(out),
            Self::PciAddress(address) => address.fmt(out),
        }
    }
}
