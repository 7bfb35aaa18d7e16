//! Reads the host's ports from verbs, and joins them to their netdevs and addresses.

use super::netdevs::{self, Ties};
use super::select::listed;
use crate::model::error::{Error, Result, bail, error};
use crate::model::port::Port;
use crate::model::report::LinkLayer;
use crate::sys::netlink;
use crate::sys::sysfs::Folder;
use crate::sys::usage::limits;
use crate::verbs;

/// Every port of every device that opens, as this network namespace can use it. Fails if there is none.
pub fn ports() -> Result<Vec<Port>> {
    limits::check_file_limit()?;
    let listing = netlink::route::netdevs();
    let netdevs = listing.as_deref().unwrap_or_default();
    let mut ports = Vec::new();
    let mut unusable = Vec::new();
    for (name, context) in verbs::devices(|_| true) {
        let found: Result<Vec<Port>, _> = context.and_then(|context| {
            let numbers = context.port_numbers();
            numbers
                .map(|number| context.port(number, |index| netdevs::name_of(index, netdevs)))
                .collect()
        });
        match found {
            Ok(found) => ports.extend(found),
            Err(cause) => unusable.push((name, cause)),
        }
    }
    for port in &mut ports {
        if let Err(cause) = &listing
            && port.link_layer == LinkLayer::Ethernet
        {
            bail!(
                Path,
                "cannot list the netdevs, which {port} needs: {cause}; allow this process netlink sockets"
            );
        }
        let ties = ties(port);
        netdevs::join(port, &ties, netdevs);
    }
    if ports.is_empty() && !unusable.is_empty() {
        return Err(would_not_open("no RDMA device would open", &unusable));
    }
    if ports.is_empty() {
        return Err(why_none(&Folder::sysfs(), &Folder::new("/dev")));
    }
    Ok(ports)
}

/// Fails if the kernel has a device of this name and verbs have none.
pub fn check_visible(device: &str, ports: &[Port]) -> Result<()> {
    let sysfs = Folder::sysfs();
    let name = String::from(device);
    if ports.iter().any(|port| port.device == name) || !kernel_devices(&sysfs).contains(&name) {
        return Ok(());
    }
    if let Some((name, Err(cause))) = verbs::devices(|found| found == device).pop() {
        return Err(would_not_open(
            "the device would not open",
            &[(name, cause)],
        ));
    }
    Err(why_hidden(&[name], &sysfs, &Folder::new("/dev")))
}

fn would_not_open(what: &str, failures: &[(String, std::io::Error)]) -> Error {
    let causes = listed(
        failures
            .iter()
            .map(|(name, cause)| format!("{name} ({cause})")),
    );
    let limit = failures
        .iter()
        .find_map(|(name, cause)| limits::limit_behind(cause, name));
    match limit {
        Some(advice) => error!(Resource, "{what}: {causes}. {advice}"),
        None => error!(
            Path,
            "{what}: {causes}; check the permissions of /dev/infiniband"
        ),
    }
}

fn ties(port: &Port) -> Ties {
    if port.link_layer != LinkLayer::Ethernet {
        return Ties::default();
    }
    let names = Folder::sysfs().port(port).join("gid_attrs/ndevs");
    let name_at = |index: u8| Some((index, names.text(&index.to_string())?));
    Ties {
        netdev: netlink::rdma::netdev_of(port),
        gid_netdevs: port
            .gids
            .iter()
            .filter_map(|gid| name_at(gid.index))
            .collect(),
    }
}

fn kernel_devices(sysfs: &Folder) -> Vec<String> {
    sysfs.join("class/infiniband").entries()
}

fn why_none(sysfs: &Folder, dev: &Folder) -> Error {
    let devices = kernel_devices(sysfs);
    if !devices.is_empty() {
        return why_hidden(&devices, sysfs, dev);
    }
    error!(
        Path,
        "this host has no RDMA device. With an adapter, load its driver and ib_uverbs, install ibverbs-providers \
         and run `rdmabench doctor`. Without one, bench-scripts/quickstart runs the tests in a Soft-RoCE lab"
    )
}

/// libibverbs silently leaves out a device that lacks its uverbs entry, its device file or its provider.
fn why_hidden(devices: &[String], sysfs: &Folder, dev: &Folder) -> Error {
    let class = sysfs.join("class/infiniband_verbs");
    let mut files = class.entries();
    files.retain(|file| {
        let device = class.join(file).text("ibdev");
        device.is_some_and(|device| devices.contains(&device))
    });
    let cause = if files.is_empty() {
        "ib_uverbs is not loaded; run `modprobe ib_uverbs`".into()
    } else if !files.iter().any(|file| dev.join("infiniband").has(file)) {
        format!(
            "/dev/infiniband lacks {}; a container must be given these files",
            listed(files)
        )
    } else {
        let mut providers: Vec<String> = devices.iter().map(|one| provider(one, sysfs)).collect();
        providers.sort();
        providers.dedup();
        format!(
            "libibverbs found no provider ({}); install ibverbs-providers on Debian and Ubuntu, or libibverbs \
             on RPM systems, and check /etc/libibverbs.d",
            listed(providers)
        )
    };
    error!(Path, "the kernel has {}, but {cause}", listed(devices))
}

/// The provider's name is the PCI driver's, except where an Ethernet driver owns the function.
/// A software device has no such driver, and by custom is named after its provider.
fn provider(device: &str, sysfs: &Folder) -> String {
    let folder = sysfs.join("class/infiniband").join(device);
    let Some(driver) = folder.follow("device/driver") else {
        return device
            .chars()
            .take_while(char::is_ascii_alphabetic)
            .collect();
    };
    match driver.name().as_str() {
        "bnxt_en" => "bnxt_re",
        "ice" | "i40e" | "idpf" => "irdma",
        "hns3" => "hns",
        "qede" => "qedr",
        other => other.trim_end_matches("_core"),
    }
    .into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::sysfs::fake::Tree;

    #[test]
    fn a_device_that_verbs_do_not_list_is_named_with_what_it_lacks() {
        let (tree, _) = Tree::mlx5();
        let assert_says = |text: &str| {
            let message = why_none(&tree.top(), &tree.top().join("dev")).message;
            assert!(message.starts_with("the kernel has mlx5_0"), "{message}");
            assert!(message.contains(text), "{message}");
        };
        assert_says("modprobe ib_uverbs");
        tree.write("class/infiniband_verbs/uverbs0", &[("ibdev", "mlx5_0")]);
        assert_says("/dev/infiniband lacks uverbs0");
        tree.write("dev/infiniband", &[("uverbs0", "")]);
        assert_says("no provider (mlx5)");
    }
}
