//! Which of this host's ports sends the management packets.

use crate::model::error::{Result, bail};
use crate::model::fabric::mad::{LinkState, PhysicalState};

pub const FULL_MEMBER: u16 = 0x8000;
const DEFAULT_PARTITION: u16 = 0x7fff;

#[derive(Clone, Debug, PartialEq)]
pub struct LocalPort {
    pub device: String,
    pub number: u8,
    pub infiniband: bool,
    /// False where the port may not send subnet management packets.
    pub manages: bool,
    pub state: LinkState,
    pub physical_state: PhysicalState,
    pub sm_lid: u16,
    pub sm_sl: u8,
    pub p_keys: Vec<u16>,
    pub guid: u64,
    /// On a multi-plane adapter, the port of the other device. It has QP 1, which this one lacks.
    pub data_port: Option<Box<LocalPort>>,
}

impl LocalPort {
    pub fn is_active(&self) -> bool {
        self.state == LinkState::Active
    }

    /// The port that asks for counters and records.
    pub fn general_services(&self) -> &Self {
        self.data_port.as_deref().unwrap_or(self)
    }

    /// Prefers full membership of the partition to limited, and falls back to the table's first entry.
    pub fn p_key_index(&self, p_key: Option<u16>) -> usize {
        let partition = p_key.unwrap_or(DEFAULT_PARTITION) & !FULL_MEMBER;
        let index_of = |key| self.p_keys.iter().position(|&entry| entry == key);
        index_of(partition | FULL_MEMBER)
            .or(index_of(partition))
            .unwrap_or(0)
    }

    /// The P_Key that counter requests carry, if it is a limited member's.
    pub fn limited_p_key(&self) -> Option<u16> {
        let port = self.general_services();
        let p_key = *port.p_keys.get(port.p_key_index(None))?;
        (1..FULL_MEMBER).contains(&p_key).then_some(p_key)
    }
}

/// Gives each plane of a multi-plane adapter its data port. As in libibumad, the two devices are
/// known by a port GUID that they share, and the data port by its lack of subnet management.
fn with_data_ports(ports: &[LocalPort]) -> Vec<LocalPort> {
    let mut paired = ports.to_vec();
    for plane in paired.iter_mut().filter(|port| port.manages) {
        let shares_guid = |data_port: &LocalPort| {
            let mut planes = ports.iter().filter(|port| port.device == plane.device);
            data_port.guid != 0 && planes.any(|port| port.guid == data_port.guid)
        };
        let data_port = ports.iter().find(|port| {
            port.infiniband && !port.manages && port.device != plane.device && shares_guid(port)
        });
        plane.data_port = data_port.cloned().map(Box::new);
    }
    paired
}

impl std::fmt::Display for LocalPort {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} port {}", self.device, self.number)
    }
}

/// The first active port among those that the names allow, else the first whose link is up. A port named in full is
/// taken even when it is down, since it can still manage itself.
/// Either device of a multi-plane adapter names it.
pub fn choose(ports: &[LocalPort], device: Option<&str>, number: Option<u8>) -> Result<LocalPort> {
    let ports = &with_data_ports(ports);
    let is_named = |port: &LocalPort| {
        device.is_none_or(|device| device == port.device)
            && number.is_none_or(|number| number == port.number)
    };
    let named: Vec<_> = ports
        .iter()
        .filter(|port| is_named(port) || is_named(port.general_services()))
        .collect();
    let mut usable = named.clone();
    usable.retain(|port| port.infiniband && port.manages);

    if let Some(port) = usable.iter().find(|port| port.is_active()) {
        return Ok(LocalPort::clone(port));
    }
    if let Some(port) = usable
        .iter()
        .find(|port| port.physical_state == PhysicalState::LinkUp)
    {
        return Ok(LocalPort::clone(port));
    }
    let is_named_in_full = device.is_some() && number.is_some();
    if is_named_in_full && let Some(port) = usable.first() {
        return Ok(LocalPort::clone(port));
    }

    let wanted = match (device, number) {
        (Some(device), Some(number)) => format!("port {number} on a device {device}"),
        (Some(device), None) => format!("device {device}"),
        (None, Some(number)) => format!("device with a port {number}"),
        (None, None) => "InfiniBand device".into(),
    };
    if ports.is_empty() {
        bail!(
            Path,
            "libibumad finds no {wanted} on this host; load the adapter's driver and ib_umad"
        );
    }
    if named.is_empty() {
        bail!(
            Path,
            "libibumad finds no {wanted}; it has {}",
            describe(ports)
        );
    }
    if usable.is_empty() {
        bail!(
            Path,
            "no InfiniBand port that can send management packets among {}",
            describe(named)
        );
    }
    bail!(
        Path,
        "no link is up among {}; check the cable, or name a port with -C and -P to look at it",
        describe(named)
    )
}

fn describe<'a>(ports: impl IntoIterator<Item = &'a LocalPort>) -> String {
    let descriptions: Vec<_> = ports.into_iter().map(describe_one).collect();
    descriptions.join(", ")
}

fn describe_one(port: &LocalPort) -> String {
    if !port.infiniband {
        format!("{port} (Ethernet)")
    } else if !port.manages {
        format!("{port} (subnet management is disabled)")
    } else {
        format!("{port} ({:?}, {:?})", port.state, port.physical_state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(device: &str, number: u8, state: LinkState) -> LocalPort {
        let physical_state = if state == LinkState::Down {
            PhysicalState::Polling
        } else {
            PhysicalState::LinkUp
        };
        LocalPort {
            device: device.into(),
            number,
            infiniband: device != "roce",
            manages: device != "virtual",
            state,
            physical_state,
            sm_lid: 1,
            sm_sl: 0,
            p_keys: vec![],
            guid: 0,
            data_port: None,
        }
    }

    #[test]
    fn either_device_of_a_multi_plane_adapter_gives_a_plane_with_its_data_port() {
        let with_guid = |guid, port| LocalPort { guid, ..port };
        let ports = [
            with_guid(7, port("virtual", 1, LinkState::Active)),
            with_guid(7, port("smi0", 1, LinkState::Down)),
            with_guid(7, port("smi0", 2, LinkState::Active)),
            with_guid(8, port("plain", 1, LinkState::Active)),
        ];
        for (device, number) in [
            (None, None),
            (Some("virtual"), Some(1)),
            (Some("smi0"), Some(2)),
        ] {
            let plane = choose(&ports, device, number).unwrap();
            assert_eq!(plane.to_string(), "smi0 port 2");
            assert_eq!(plane.general_services().to_string(), "virtual port 1");
        }
        assert_eq!(choose(&ports, Some("plain"), None).unwrap().data_port, None);
    }

    #[test]
    fn first_active_else_first_up_and_a_named_port_or_failure() {
        let ports = [
            port("roce", 1, LinkState::Active),
            port("virtual", 1, LinkState::Active),
            port("a", 1, LinkState::Down),
            port("a", 2, LinkState::Initialize),
            port("b", 1, LinkState::Active),
            port("c", 1, LinkState::Down),
        ];
        let chosen = |device, number| {
            choose(&ports, device, number).map_or_else(|e| e.message, |port| port.to_string())
        };
        assert_eq!(chosen(None, None), "b port 1");
        assert_eq!(chosen(Some("a"), None), "a port 2");
        assert_eq!(chosen(None, Some(2)), "a port 2");
        assert_eq!(chosen(Some("a"), Some(1)), "a port 1");
        assert!(
            chosen(Some("c"), None).starts_with("no link is up among c port 1 (Down, Polling)")
        );
        assert!(chosen(Some("roce"), Some(1)).ends_with("roce port 1 (Ethernet)"));
        assert!(
            chosen(Some("b"), Some(2))
                .starts_with("libibumad finds no port 2 on a device b; it has")
        );
    }
}
