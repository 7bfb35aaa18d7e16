//! Giving each rail its GPU.

use super::local_checks::open_context;
use crate::host::facts;
use crate::host::pcie::{self, Place};
use crate::memory::gpu;
use crate::model::error::{Result, error};
use crate::model::note::Note;
use crate::model::rail::Rail;
use crate::model::report::{Gpu, RailRecord};
use crate::model::spec::{GpuAccess, GpuMemory, GpuName, GpuVendor, Memory};
use crate::sys::sysfs::Folder;
use crate::verbs::mlx5::data_direct;

/// The memory of each rail. Where that is a GPU's, it names exactly one GPU.
pub fn memory_of_rails(memory: &Memory, rails: &[Rail]) -> Result<Vec<Memory>> {
    let Memory::Gpu(asked) = memory else {
        return Ok(vec![memory.clone(); rails.len()]);
    };
    asked.check_count(rails.len())?;
    let names = match &asked.gpus[..] {
        [] => nearest(asked, rails)?,
        [one] => vec![one.clone(); rails.len()],
        several => several.to_vec(),
    };
    let on_gpu = |name| {
        Memory::Gpu(GpuMemory {
            gpus: vec![name],
            ..asked.clone()
        })
    };
    Ok(names.into_iter().map(on_gpu).collect())
}

/// Fails if the GPUs that were named do not match the rails, or if a rail lacks Data Direct.
pub(super) fn check_rails(memory: &Memory, rails: &[Rail]) -> Result<()> {
    if let Memory::Gpu(asked) = memory {
        for rail in rails {
            data_direct_function(asked, rail)?;
        }
    }
    memory_of_rails(memory, rails).map(drop)
}

fn nearest(asked: &GpuMemory, rails: &[Rail]) -> Result<Vec<GpuName>> {
    let sysfs = Folder::sysfs();
    let gpus = gpu::all(asked.vendor)?;
    let gpu_places: Vec<Place> = gpus
        .iter()
        .map(|gpu| Place::at_address(&sysfs, &gpu.pci_address))
        .collect();
    // A rail whose place cannot be found fails its own check, and must not hold up the others of a cluster's rank.
    let place_of = |rail| adapter_place(asked, rail).unwrap_or_default();
    let adapter_places: Vec<Place> = rails.iter().map(place_of).collect();
    let devices = sysfs.join("class/infiniband").entries();
    let on_host: Vec<Place> = devices
        .iter()
        .map(|device| Place::of_adapter(&sysfs, device))
        .collect();
    let chosen = pcie::nearest_gpus(&adapter_places, &on_host, &gpu_places);
    let name = |index: usize| GpuName::Index(gpus[index].index);
    Ok(chosen.into_iter().map(name).collect())
}

/// The folder under sysfs of the adapter's Data Direct function, if that was asked for. Fails if it has none.
fn data_direct_function(asked: &GpuMemory, rail: &Rail) -> Result<Option<String>> {
    if asked.access != GpuAccess::DataDirect {
        return Ok(None);
    }
    let device = &rail.port.device;
    let context = open_context(rail)?;
    let path = data_direct::sysfs_path(&context)
        .map_err(|cause| error!(Path, "--use_data_direct cannot work on {device}: {cause}"))?;
    Ok(Some(path))
}

/// The place of the PCIe function by which the rail reaches GPU memory.
fn adapter_place(asked: &GpuMemory, rail: &Rail) -> Result<Place> {
    let sysfs = Folder::sysfs();
    Ok(match data_direct_function(asked, rail)? {
        Some(path) => Place::of(&sysfs, &path),
        None => Place::of_adapter(&sysfs, &rail.port.device),
    })
}

/// Adds the rail's GPU to its record.
pub(super) fn describe(
    record: &mut RailRecord,
    asked: &GpuMemory,
    rail: &Rail,
    gpu: &Gpu,
) -> Result<()> {
    let sysfs = Folder::sysfs();
    let place = Place::at_address(&sysfs, &gpu.pci_address);
    let distance = adapter_place(asked, rail)?.distance(&place);
    record.gpu = Some(Gpu {
        pcie_distance: distance.map(|distance| distance.to_string()),
        numa_node: place.numa_node,
        ..gpu.clone()
    });
    // The payload then avoids the adapter's first link, which is often the narrower, so that sets no ceiling.
    if let Some(path) = data_direct_function(asked, rail)? {
        let function = sysfs.follow(&path);
        record.adapter.pcie = function.as_ref().and_then(facts::pcie_of);
    }
    Ok(())
}

/// What a user of this memory should know, and that the run cannot find out.
pub(super) fn caveat(memory: &Memory) -> Option<Note> {
    let Memory::Gpu(asked) = memory else {
        return None;
    };
    let text = "amdgpu moves a dma-buf to host memory if the kernel cannot pass PCIe traffic between the GPU and \
                the adapter; if in doubt, watch `rocm-smi --showmeminfo vram gtt` during the run";
    let is_amd_dmabuf = asked.vendor == GpuVendor::Amd && asked.access == GpuAccess::Dmabuf;
    is_amd_dmabuf.then(|| Note::Info(text.into()))
}
