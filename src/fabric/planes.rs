//! A multi-plane adapter is two devices. One has QP 0 of each plane, and the other has QP 1.

use std::time::Duration;

use super::client::{Arrival, MadChannel};
use crate::model::error::Result;
use crate::model::fabric::mad::{MadAddress, Packet};

/// Sends each packet through the device that has its QP.
pub struct DevicePair {
    subnet: Box<dyn MadChannel>,
    general: Box<dyn MadChannel>,
    /// Which device the next wait is on.
    waits_on_subnet: bool,
}

impl DevicePair {
    pub fn new(subnet: impl MadChannel + 'static, general: impl MadChannel + 'static) -> Self {
        Self {
            subnet: Box::new(subnet),
            general: Box::new(general),
            waits_on_subnet: true,
        }
    }
}

impl MadChannel for DevicePair {
    fn send(&mut self, to: &MadAddress, packet: &Packet, timeout: Duration) -> Result<()> {
        self.waits_on_subnet = to.class.is_subnet_management();
        if self.waits_on_subnet {
            self.subnet.send(to, packet, timeout)
        } else {
            self.general.send(to, packet, timeout)
        }
    }

    /// Waits where the last request went. A wait in vain gives the other device the next turn.
    fn receive(&mut self, wait: Duration) -> Result<Option<Arrival<'_>>> {
        let arrival = if self.waits_on_subnet {
            self.subnet.receive(wait)?
        } else {
            self.general.receive(wait)?
        };
        if arrival.is_none() {
            self.waits_on_subnet = !self.waits_on_subnet;
        }
        Ok(arrival)
    }
}
