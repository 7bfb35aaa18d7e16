//! Which adapters are near each GPU.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use crate::sys::sysfs::Folder;

/// NVIDIA and AMD. A server's own display controller is from neither.
const GPU_VENDORS: [&str; 2] = ["0x10de", "0x1002"];
/// Display controllers and processing accelerators.
const GPU_CLASSES: [&str; 2] = ["0x03", "0x12"];

/// The RDMA devices under each GPU's root complex, by the GPU's PCI address. A GPU with none is left out.
pub fn adapters_near_gpus(sysfs: &Folder) -> BTreeMap<String, Vec<String>> {
    let devices = sysfs.join("class/infiniband");
    let mut adapters = Vec::new();
    for name in devices.entries() {
        if let Some(function) = devices.join(&name).follow("device") {
            adapters.push((name, function));
        }
    }

    let functions = sysfs.join("bus/pci/devices");
    let mut near = BTreeMap::<String, Vec<String>>::new();
    for address in functions.entries() {
        if !is_gpu(&functions.join(&address)) {
            continue;
        }
        let gpu = functions.follow(&address);
        let Some(root) = gpu.as_ref().and_then(root_complex) else {
            continue;
        };
        for (name, function) in &adapters {
            if root_complex(function) == Some(root) {
                near.entry(address.clone()).or_default().push(name.clone());
            }
        }
    }
    near
}

fn is_gpu(function: &Folder) -> bool {
    let starts_with_any = |file: &str, starts: [&str; 2]| {
        let text = function.text(file).unwrap_or_default();
        starts.iter().any(|start| text.starts_with(start))
    };
    starts_with_any("vendor", GPU_VENDORS) && starts_with_any("class", GPU_CLASSES)
}

/// Such as `pci0000:3a`.
fn root_complex(function: &Folder) -> Option<&OsStr> {
    function.path().iter().find(|part| {
        let name = part.as_encoded_bytes();
        name.starts_with(b"pci") && name.contains(&b':')
    })
}
