//! RDMA netlink, which is what `rdma link` shows. The numbers are those of `rdma/rdma_netlink.h`.

use netlink_packet_core::{DefaultNla, NLM_F_DUMP, parse_u64};
use netlink_sys::protocols::NETLINK_RDMA;

use super::{ask, attribute, number, text};
use crate::model::port::Port;

const NLDEV: u16 = 5 << 10;
const GET_DEVICE: u16 = NLDEV + 1;
const GET_PORT: u16 = NLDEV + 5;

const DEVICE_INDEX: u16 = 1;
const DEVICE_NAME: u16 = 2;
const PORT_INDEX: u16 = 3;
const NODE_GUID: u16 = 6;
const NETDEV_NAME: u16 = 51;

/// The netdev that the driver has tied to a port. The kernel names it only within its own namespace.
pub fn netdev_of(port: &Port) -> Option<String> {
    let devices = dump(GET_DEVICE, &[])?;
    let device = devices.iter().find(|device| is_device_of(device, port))?;
    let index = DefaultNla::new(DEVICE_INDEX, attribute(device, DEVICE_INDEX)?);
    let ports = dump(GET_PORT, &[index])?;
    let found = ports
        .iter()
        .find(|found| number(found, PORT_INDEX) == Some(port.number.into()))?;
    text(found, NETDEV_NAME)
}

/// A device that lives in user space may share its name with one of the kernel's, but not its GUID.
fn is_device_of(device: &[u8], port: &Port) -> bool {
    let guid = attribute(device, NODE_GUID).and_then(|bytes| parse_u64(&bytes).ok());
    guid == Some(port.node_guid) && text(device, DEVICE_NAME).as_ref() == Some(&port.device)
}

fn dump(kind: u16, attributes: &[DefaultNla]) -> Option<Vec<Vec<u8>>> {
    ask(NETLINK_RDMA, kind, NLM_F_DUMP, &attributes).ok()
}
