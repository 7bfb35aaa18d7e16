//! The flags that put buffers on GPUs.

use super::local::HOST;
use super::values::*;
use crate::model::error::{Result, bail};
use crate::model::spec::{GpuAccess, GpuMemory, GpuName, GpuVendor, Memory, RailName};

#[derive(clap::Args, Clone, Debug)]
pub struct GpuFlags {
    /// Put buffers on NVIDIA GPUs: one for all rails, one for each, or with auto the nearest to each
    #[arg(long = "use_cuda", value_name = "auto|GPU,GPU", groups = ["memory", "nvidia"], value_parser = gpus, help_heading = HOST)]
    cuda: Option<List<GpuName>>,
    /// The same, by PCI address
    #[arg(long = "use_cuda_bus_id", value_name = "ADDRESS", groups = ["memory", "nvidia"], value_parser = list(pci_address), help_heading = HOST)]
    cuda_address: Option<List<GpuName>>,
    /// Insist on dma-buf [default: dma-buf where it works, else peer memory]
    #[arg(long = "use_cuda_dmabuf", requires = "nvidia", help_heading = HOST)]
    cuda_dmabuf: bool,
    /// Insist on a dma-buf that is mapped through PCIe, and not through a Grace CPU's link to the GPU
    #[arg(long = "use_cuda_pcie_mapping", requires = "nvidia", help_heading = HOST)]
    cuda_pcie_mapping: bool,
    /// Reach such a dma-buf through the mlx5 adapter's Data Direct function
    #[arg(long = "use_data_direct", requires = "nvidia", help_heading = HOST)]
    data_direct: bool,
    /// Put buffers on AMD GPUs, named as for --use_cuda
    #[arg(long = "use_rocm", value_name = "auto|GPU,GPU", groups = ["memory", "amd"], value_parser = gpus, help_heading = HOST)]
    rocm: Option<List<GpuName>>,
    /// Reach them through dma-buf [default: peer memory]
    #[arg(long = "use_rocm_dmabuf", requires = "amd", help_heading = HOST)]
    rocm_dmabuf: bool,
}

/// `auto` gives an empty list.
fn gpus(text: &str) -> Parsed<List<GpuName>> {
    if text.trim().eq_ignore_ascii_case("auto") {
        return Ok(List(Vec::new()));
    }
    list(gpu)(text)
}

fn gpu(text: &str) -> Parsed<GpuName> {
    if text.contains(':') {
        return pci_address(text);
    }
    match whole(0..=1023)(text) {
        Ok(index) => Ok(GpuName::Index(index)),
        Err(_) => Err("expected auto, or GPUs by index or PCI address, such as 0,1".into()),
    }
}

fn pci_address(text: &str) -> Parsed<GpuName> {
    name(text).map(GpuName::PciAddress)
}

/// Refuses a list of GPUs that cannot match the rails, as far as the flags decide those.
pub fn check_gpu_count(memory: &Memory, all_ports: bool, rails: &[RailName]) -> Result<()> {
    let Memory::Gpu(asked) = memory else {
        return Ok(());
    };
    if all_ports && asked.gpus.len() > 1 {
        let flag = asked.vendor.flag();
        bail!(
            Usage,
            "a list for {flag} follows the order of -d, which -d all leaves open; use {flag}=auto, or name the devices"
        );
    }
    if rails.len() > 1 {
        asked.check_count(rails.len())?;
    }
    Ok(())
}

impl GpuFlags {
    pub fn memory(&self) -> Option<GpuMemory> {
        let (vendor, List(gpus)) = match &self.rocm {
            Some(gpus) => (GpuVendor::Amd, gpus),
            None => (
                GpuVendor::Nvidia,
                self.cuda.as_ref().or(self.cuda_address.as_ref())?,
            ),
        };
        let access = if self.data_direct {
            GpuAccess::DataDirect
        } else if self.cuda_pcie_mapping {
            GpuAccess::PcieMapping
        } else if self.cuda_dmabuf || self.rocm_dmabuf {
            GpuAccess::Dmabuf
        } else if vendor == GpuVendor::Amd {
            GpuAccess::PeerMemory
        } else {
            GpuAccess::DmabufOrPeerMemory
        };
        Some(GpuMemory {
            vendor,
            gpus: gpus.clone(),
            access,
        })
    }
}
