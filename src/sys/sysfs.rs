//! The kernel's one-value files. Any of them may be missing or unreadable, which leaves its value unknown.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::model::port::Port;

#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// The top of sysfs, which `SYSFS_PATH` moves as it does for libibverbs.
    pub fn sysfs() -> Self {
        Self::new(std::env::var_os("SYSFS_PATH").unwrap_or("/sys".into()))
    }

    pub fn device(&self, port: &Port) -> Self {
        self.join("class/infiniband").join(&port.device)
    }

    pub fn port(&self, port: &Port) -> Self {
        self.device(port).join(format!("ports/{}", port.number))
    }

    pub fn netdev(&self, port: &Port) -> Option<Self> {
        Some(self.join("class/net").join(port.netdev.as_ref()?))
    }

    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        Self(self.0.join(name))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    pub fn text(&self, name: &str) -> Option<String> {
        let text = std::fs::read_to_string(self.0.join(name)).ok()?;
        Some(text.trim().into())
    }

    /// The file's first word, as in `16.0 GT/s PCIe`.
    pub fn number<Number: FromStr>(&self, name: &str) -> Option<Number> {
        self.text(name)?.split_whitespace().next()?.parse().ok()
    }

    /// Where a link leads.
    pub fn follow(&self, name: &str) -> Option<Self> {
        self.0.join(name).canonicalize().ok().map(Self)
    }

    pub fn name(&self) -> String {
        self.0
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    }

    /// The names in the folder, sorted.
    pub fn entries(&self) -> Vec<String> {
        let Ok(entries) = self.0.read_dir() else {
            return Vec::new();
        };
        let mut names: Vec<String> = entries
            .flatten()
            .map(|entry| entry.file_name().to_string_lossy().into())
            .collect();
        names.sort();
        names
    }
}

/// The value of the first `name: value` line, as in `/proc`.
pub fn field(text: &str, name: &str) -> Option<String> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim().into())
}

/// Trees laid out as the kernel's `Documentation/ABI` describes, for hardware that tests do not have.
#[cfg(test)]
pub mod fake {
    use super::*;
    use crate::model::port::PortState;

    pub const BRIDGE: &str = "devices/pci0000:3a/0000:3a:00.0";
    pub const CARD: &str = "devices/pci0000:3a/0000:3a:00.0/0000:3b:00.0";
    pub const PORT: &str = "class/infiniband/mlx5_0/ports/1";

    pub struct Tree(tempfile::TempDir);

    impl Tree {
        pub fn empty() -> Self {
            Self(tempfile::tempdir().unwrap())
        }

        /// A card in a full x16 slot at 16 GT/s on node 0, and its port, active at 4x EDR.
        pub fn mlx5() -> (Self, Port) {
            let tree = Self::empty();
            for folder in [BRIDGE, CARD] {
                tree.write(
                    folder,
                    &[
                        ("current_link_speed", "16.0 GT/s PCIe"),
                        ("current_link_width", "16"),
                    ],
                );
                tree.write(
                    folder,
                    &[
                        ("max_link_speed", "16.0 GT/s PCIe"),
                        ("max_link_width", "16"),
                    ],
                );
            }
            tree.write(CARD, &[("numa_node", "0")]);
            tree.link(&format!("{CARD}/driver"), "bus/pci/drivers/mlx5_core");
            tree.link("class/infiniband/mlx5_0/device", CARD);
            let port = Port {
                device: "mlx5_0".into(),
                number: 1,
                state: PortState::Active,
                physical_state: 5,
                lid: 7,
                sm_lid: 1,
                active_mtu_bytes: 4096,
                max_mtu_bytes: 4096,
                active_width: 2,
                active_speed: 32,
                ..Port::default()
            };
            (tree, port)
        }

        pub fn top(&self) -> Folder {
            Folder::new(self.0.path())
        }

        pub fn write(&self, folder: &str, files: &[(&str, &str)]) {
            for (name, text) in files {
                let path = self.0.path().join(folder).join(name);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, format!("{text}\n")).unwrap();
            }
        }

        pub fn link(&self, from: &str, to: &str) {
            let from = self.0.path().join(from);
            let to = self.0.path().join(to);
            std::fs::create_dir_all(from.parent().unwrap()).unwrap();
            std::fs::create_dir_all(&to).unwrap();
            std::os::unix::fs::symlink(to, from).unwrap();
        }
    }
}
