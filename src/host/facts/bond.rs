//! The bond behind a RoCE port that drives several links.

use crate::model::port::Port;
use crate::model::report::LinkLayer;
use crate::model::report::facts::Bond;
use crate::sys::sysfs::Folder;

/// None unless the port itself spans several slaves. The slaves of a bond across cards are each an
/// RDMA device of their own, with one link.
pub fn bond(sysfs: &Folder, port: &Port) -> Option<Bond> {
    if port.link_layer != LinkLayer::Ethernet {
        return None;
    }
    // The kernel names either the bond or one of its slaves as the port's netdev.
    let netdev = sysfs.netdev(port)?;
    let master = if netdev.has("bonding") {
        netdev
    } else {
        netdev.follow("master")?
    };
    let active_slave = master.text("bonding/active_slave").unwrap_or_default();
    let has_standbys = master.text("bonding/mode")?.starts_with("active-backup");

    let mut bond = Bond {
        netdev: master.name(),
        ..Bond::default()
    };
    for name in master.text("bonding/slaves")?.split_whitespace() {
        let slave = sysfs.join("class/net").join(name);
        let devices = slave.join("device/infiniband").entries();
        if !devices.is_empty() && !devices.contains(&port.device) {
            continue;
        }
        bond.slaves.push(name.into());
        let status = slave.text("bonding_slave/mii_status");
        if status.is_some_and(|status| status != "up") {
            bond.down_slaves.push(name.into());
        } else if !has_standbys || name == active_slave {
            bond.carrying_slaves.push(name.into());
        }
    }
    (bond.slaves.len() > 1).then_some(bond)
}
