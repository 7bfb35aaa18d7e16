//! Reads the host's ports from verbs, and joins them to their netdevs and addresses.

use super::route;
use crate::model::error::{Result, bail};
use crate::model::port::Port;
use crate::sys::netlink;
use crate::sys::sysfs::Folder;
use crate::verbs;

/// Every port of every device that opens. Fails if there is none.
pub fn ports() -> Result<Vec<Port>> {
    let interfaces = route::interfaces();
    let mut ports = Vec::new();
    let mut unusable = Vec::new();
    for (name, context) in verbs::devices(|_| true) {
        let found: Result<Vec<Port>, _> = context.and_then(|context| {
            let numbers = context.port_numbers();
            numbers
                .map(|number| context.port(number, route::interface_name))
                .collect()
        });
        match found {
            Ok(found) => ports.extend(found),
            Err(cause) => unusable.push(format!("{name} ({cause})")),
        }
    }
    for port in &mut ports {
        port.netdev = netlink::rdma::netdev_of(port)
            .or_else(|| port.gids.iter().find_map(|gid| gid.netdev.clone()))
            .or_else(|| netdev_in_sysfs(port));
        let own = interfaces
            .iter()
            .filter(|interface| Some(&interface.name) == port.netdev.as_ref());
        port.addresses = own.map(|interface| interface.address).collect();
    }
    if ports.is_empty() && !unusable.is_empty() {
        bail!(
            Path,
            "no RDMA device would open: {}; check the permissions of /dev/infiniband",
            unusable.join(", ")
        );
    }
    if ports.is_empty() {
        bail!(
            Path,
            "this host has no RDMA device. With an adapter, load its driver and ib_uverbs, install ibverbs-providers \
             and run `rdmabench doctor`. Without one, bench-scripts/quickstart runs the tests in a Soft-RoCE lab"
        );
    }
    Ok(ports)
}

/// An InfiniBand port's IPoIB interface, or an iWARP port's netdev. A parent's name is shorter than its children's.
fn netdev_in_sysfs(port: &Port) -> Option<String> {
    let folder = Folder::sysfs().device(port).join("device/net");
    let is_own = |netdev: &String| folder.join(netdev).number("dev_port") == Some(port.number - 1);
    folder
        .entries()
        .into_iter()
        .filter(is_own)
        .min_by_key(String::len)
}
