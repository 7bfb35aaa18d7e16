//! How a finding names a port, and the command that it suggests for it.

use std::fmt::Display;

use super::Code;
use crate::model::fabric::mad::DirectedRoute;
use crate::model::fabric::node::{NodePort, guid_text};
use crate::model::report::Finding;

impl NodePort {
    /// The command line that runs `operations` on this port.
    pub fn command(&self, operations: &str) -> String {
        match self.node.management_info.lid() {
            Some(lid) if self.node.is_routed => self.command_to(&lid, operations),
            _ => self.directed_command(operations),
        }
    }

    /// The same by the route that reached it, which works whatever the forwarding tables say.
    pub fn directed_command(&self, operations: &str) -> String {
        match self.node.route() {
            Some(route) => self.command_to(&format_args!("-D {route}"), operations),
            None => self.command_to(&self.node.agent.address().lid, operations),
        }
    }

    fn command_to(&self, destination: &dyn Display, operations: &str) -> String {
        format!(
            "`rdmabench port{} {destination} {} {operations}`",
            self.node.command_flags, self.number
        )
    }

    /// A finding about this port.
    pub fn finding(
        &self,
        code: Code,
        message: impl Into<String>,
        advice: impl Into<String>,
    ) -> Finding {
        self.finding_with(None, code, message.into(), advice.into())
    }

    /// The message ends in addresses, since nodes often share one factory-set description.
    pub(super) fn finding_with(
        &self,
        peer: Option<&Self>,
        code: Code,
        message: String,
        advice: String,
    ) -> Finding {
        let mut addresses = self.address_text();
        if let Some(peer) = peer {
            addresses += &format!(", {}", peer.address_text());
        }
        Finding::new(code, format!("{message} [{addresses}]"), advice)
            .with("node", self.node.name.as_str())
            .with("node_guid", guid_text(self.node.info.guid))
            .with("port", self.number)
            .with("lid", self.identity().lid())
            .with("route", self.node.route().map(DirectedRoute::to_string))
    }

    fn address_text(&self) -> String {
        match self.identity().lid() {
            Some(lid) => format!("LID {lid}"),
            None => format!("GUID {}", guid_text(self.node.info.guid)),
        }
    }
}
