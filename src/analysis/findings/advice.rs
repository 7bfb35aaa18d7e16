//! Advice that fits the run: its link layer, transport and flags.

use super::rail_ends;
use crate::model::provider::Provider;
use crate::model::report::{LinkLayer, Run};

/// What kind of run it is, as far as advice depends on it.
#[derive(Clone, Copy)]
pub struct Setting {
    pub infiniband: bool,
    pub roce: bool,
    /// Whether lost packets are sent again.
    pub reliable: bool,
    /// Whether messages use up receives.
    pub two_sided: bool,
}

impl Setting {
    pub fn of(run: &Run) -> Self {
        let mut infiniband = false;
        let mut roce = false;
        // A stock peer does not tell its device, and so neither its link layer.
        for port in rail_ends(run).filter(|port| port.rail.path.device.is_some()) {
            let rail = port.rail;
            let provider = rail.provider.as_deref().and_then(Provider::named);
            let has_own_network = provider.is_some_and(|provider| provider.own_network.is_some());
            infiniband |= rail.link_layer == LinkLayer::Infiniband && !has_own_network;
            roce |= rail.link_layer == LinkLayer::Ethernet && !rail.iwarp;
        }
        let plan = run.settings.as_ref();
        Self {
            infiniband,
            roce,
            reliable: plan.is_some_and(|plan| plan.transport.is_reliable()),
            two_sided: plan.is_some_and(|plan| plan.two_sided()),
        }
    }
}

/// Joins the steps whose conditions hold.
pub fn steps(steps: &[(bool, &str)]) -> String {
    let applicable = steps.iter().filter(|(applies, _)| *applies);
    let texts: Vec<&str> = applicable.map(|(_, text)| *text).collect();
    texts.join("; ")
}
