//! Which nodes a limited member of the default partition may ask for counters.
//!
//! Two limited members cannot talk. Each packet between them counts as a violation, and may send
//! the subnet manager a trap. SMPs are exempt, so they can read a node's membership first.

use std::collections::HashMap;

use super::client::Client;
use super::local::FULL_MEMBER;
use crate::analysis::fabric::Code;
use crate::model::error::Result;
use crate::model::fabric::mad::{Attribute, Request, SMP_DATA_BYTES};
use crate::model::fabric::node::NodePort;
use crate::model::report::Finding;

pub const BOTH_LIMITED: &str =
    "this host is a limited member of the default partition, and only full members may answer it";

#[derive(Default)]
pub struct Membership {
    /// Whether each node, by port GUID, may answer us. It stays empty on a full member.
    answers_us: HashMap<u64, bool>,
    first_excluded: Option<NodePort>,
}

impl Membership {
    /// Reads the first block of the P_Key table of each node that is new.
    pub fn learn(&mut self, client: &mut Client, ports: &[&NodePort]) -> Result<()> {
        let Some(own_key) = client.local.limited_p_key() else {
            return Ok(());
        };
        let mut asked = Vec::new();
        let mut requests = Vec::new();
        for &port in ports {
            let node = &port.node;
            if node.is_routed && !self.answers_us.contains_key(&node.info.port_guid) {
                self.answers_us.insert(node.info.port_guid, false);
                asked.push(port);
                requests.push(Request::get(&node.agent, Attribute::PKeyTable, 0u8));
            }
        }
        let full_key = (own_key | FULL_MEMBER).to_be_bytes();
        for (port, answer) in asked.into_iter().zip(client.ask_all(&requests)?) {
            if answer
                .is_ok_and(|table| table[..SMP_DATA_BYTES].chunks(2).any(|key| key == full_key))
            {
                self.answers_us.insert(port.node.info.port_guid, true);
            } else {
                self.first_excluded.get_or_insert_with(|| port.clone());
            }
        }
        Ok(())
    }

    pub fn excludes(&self, port: &NodePort) -> bool {
        self.answers_us.get(&port.node.info.port_guid) == Some(&false)
    }

    /// One finding for all the nodes that were not asked.
    pub fn finding(&self) -> Option<Finding> {
        let port = self.first_excluded.as_ref()?;
        let nodes = self
            .answers_us
            .values()
            .filter(|answers| !**answers)
            .count();
        let others = match nodes - 1 {
            0 => String::new(),
            1 => " and 1 other node".into(),
            count => format!(" and {count} other nodes"),
        };
        let message = format!("the counters of {port}{others} were not asked for: {BOTH_LIMITED}");
        let advice = "run this on the subnet manager's host, or make this port a full member \
                      (opensm: partitions.conf)";
        let finding = port.finding(Code::CountersUnreadable, message, advice);
        Some(finding.with("nodes", nodes))
    }
}
