//! Which adapters are near each GPU.

use std::collections::BTreeMap;

use crate::host::pcie::Place;
use crate::sys::sysfs::Folder;

/// NVIDIA and AMD. A server's own display controller is from neither.
const GPU_VENDORS: [&str; 2] = ["0x10de", "0x1002"];
/// Display controllers and processing accelerators.
const GPU_CLASSES: [&str; 2] = ["0x03", "0x12"];

/// The places of a host's GPUs, by PCI address, and of its RDMA devices, by name.
pub struct Places {
    gpus: Vec<(String, Place)>,
    adapters: Vec<(String, Place)>,
}

impl Places {
    pub fn read(sysfs: &Folder) -> Self {
        let functions = sysfs.join("bus/pci/devices");
        let mut gpus = Vec::new();
        for address in functions.entries() {
            if is_gpu(&functions.join(&address)) {
                let place = Place::at_address(sysfs, &address);
                gpus.push((address, place));
            }
        }
        let mut adapters = Vec::new();
        for name in sysfs.join("class/infiniband").entries() {
            let place = Place::of_adapter(sysfs, &name);
            adapters.push((name, place));
        }
        Self { gpus, adapters }
    }

    /// The RDMA devices that are near each GPU, by the GPU's PCI address. A GPU with none is left out.
    pub fn adapters(&self, is_near: fn(&Place, &Place) -> bool) -> BTreeMap<String, Vec<String>> {
        let mut near = BTreeMap::<String, Vec<String>>::new();
        for (address, gpu) in &self.gpus {
            for (name, adapter) in &self.adapters {
                if is_near(gpu, adapter) {
                    near.entry(address.clone()).or_default().push(name.clone());
                }
            }
        }
        near
    }
}

fn is_gpu(function: &Folder) -> bool {
    let starts_with_any = |file: &str, starts: [&str; 2]| {
        let text = function.text(file).unwrap_or_default();
        starts.iter().any(|start| text.starts_with(start))
    };
    starts_with_any("vendor", GPU_VENDORS) && starts_with_any("class", GPU_CLASSES)
}
