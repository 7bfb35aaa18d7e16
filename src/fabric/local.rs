//! Which of this host's ports sends the management packets.

use crate::model::error::{Result, bail};
use crate::model::fabric::mad::{LinkState, PhysicalState};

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
}

impl LocalPort {
    pub fn is_active(&self) -> bool {
        self.state == LinkState::Active
    }
}

impl std::fmt::Display for LocalPort {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} port {}", self.device, self.number)
    }
}

/// The first active port among those that the names allow, else the first whose link is up. A port named in full is
/// taken even when it is down, since it can still manage itself.
pub fn choose<'a>(
    ports: &'a [LocalPort],
    device: Option<&str>,
    number: Option<u8>,
) -> Result<&'a LocalPort> {
    let is_named = |port: &LocalPort| {
        device.is_none_or(|device| device == port.device)
            && number.is_none_or(|number| number == port.number)
    };
    let named: Vec<_> = ports.iter().filter(|port| is_named(port)).collect();
    let mut usable = named.clone();
    usable.retain(|port| port.infiniband && port.manages);

    if let Some(port) = usable.iter().find(|port| port.is_active()) {
        return Ok(port);
    }
    if let Some(port) = usable
        .iter()
        .find(|port| port.physical_state == PhysicalState::LinkUp)
    {
        return Ok(port);
    }
    let is_named_in_full = device.is_some() && number.is_some();
    if is_named_in_full && let Some(port) = usable.first() {
        return Ok(port);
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
        }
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
            choose(&ports, device, number).map_or_else(|e| e.message, ToString::to_string)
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
