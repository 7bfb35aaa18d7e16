//! Checks of one port and its adapter.

use super::facts::{Host, PortFacts};
use super::{Answer, Answers, CheckName, Code, Scope, counters};
use crate::analysis::findings::adapter::{bond_degraded, link_degraded, pcie_degraded};
use crate::host::counter_names::packets;
use crate::model::port::{Port, PortState};
use crate::model::report::facts::AdapterFacts;
use crate::model::report::{Finding, GidType, LinkLayer};

const PHYSICALLY_DISABLED: u8 = 3;
const CONNECTED_MODE_MTU: u32 = 65520;
const IPOIB_HEADER_BYTES: u32 = 4;
/// Room for a packet of 4096 bytes and RoCE's headers.
const JUMBO_MTU: u32 = 4200;

struct PortChecker<'a> {
    host: &'a Host,
    port: &'a Port,
    adapter: &'a AdapterFacts,
    facts: &'a PortFacts,
    /// The host and port.
    name: String,
}

pub fn checks(host: &Host, scope: &Scope, facts: &PortFacts) -> Answers {
    let PortFacts { port, adapter, .. } = facts;
    let name = format!("{} {port}", host.name);
    let checker = PortChecker {
        host,
        port,
        adapter,
        facts,
        name,
    };
    if port.state != PortState::Down && port.is_outside_namespace() {
        return vec![(CheckName::Gids, checker.outside_namespace(scope))];
    }
    let mut answers = vec![(CheckName::PortState, checker.state(scope))];
    // The rate, MTU and addresses that a port reports mean nothing while it has no link.
    if port.state != PortState::Down {
        if port.is_infiniband() {
            answers.push((CheckName::SubnetManager, checker.subnet_manager()));
        }
        answers.push((CheckName::LinkRate, checker.rate()));
        answers.push((CheckName::Mtu, checker.mtu()));
        answers.push((CheckName::Gids, checker.gids()));
        if let Some(answer) = checker.ipoib() {
            answers.push((CheckName::Ipoib, answer));
        }
        if !adapter.software {
            let answer = counters::check(&checker.name, facts, &host.counter_thresholds);
            answers.push((CheckName::Counters, answer));
        }
    }
    if !adapter.software {
        answers.push((CheckName::Pcie, checker.pcie()));
        answers.push((CheckName::Numa, checker.numa()));
    }
    answers
}

impl PortChecker<'_> {
    fn pass(&self, text: impl std::fmt::Display) -> Answer {
        Answer::Pass(format!("{}: {text}", self.port))
    }

    fn unknown(&self, text: &str) -> Answer {
        Answer::Unknown(format!("{}: {text}", self.port))
    }

    fn finding(
        &self,
        code: Code,
        text: impl std::fmt::Display,
        advice: impl Into<String>,
    ) -> Finding {
        Finding::new(code, format!("{} {text}", self.name), advice).with("port", self.name.as_str())
    }

    fn netdev(&self) -> &str {
        self.port.netdev.as_deref().unwrap_or("NETDEV")
    }

    /// Whether this is a port that nobody has cabled, beside one that works. A port that has
    /// carried packets or has an address is in use, and so is one that was asked for by name.
    fn is_spare(&self, scope: &Scope) -> bool {
        let is_stand_in = |other: &PortFacts| {
            let may_stand_in = scope.devices.is_empty() || other.port.device == self.port.device;
            may_stand_in && other.port.state != PortState::Down
        };
        let was_used = packets(&self.facts.totals) > 0.0 || !self.port.addresses.is_empty();
        !was_used && scope.ports(self.host).any(is_stand_in)
    }

    fn state(&self, scope: &Scope) -> Answer {
        if self.port.state != PortState::Down {
            return self.pass(format_args!("link up, {}", self.port.state));
        }
        let advice = match self.port.link_layer {
            LinkLayer::Ethernet => format!(
                "`ip link set {} up`, and check the cable and switch port",
                self.netdev()
            ),
            _ if self.port.physical_state == PHYSICALLY_DISABLED => {
                "it is disabled: enable it with `rdmabench port`".into()
            }
            _ => "check the cable, and that the port at its far end is enabled".into(),
        };
        let finding = self.finding(
            Code::PortDown,
            "is down",
            advice + "; -d and -i leave an unused port out",
        );
        let finding = finding.with("physical_state", self.port.physical_state);
        if self.is_spare(scope) {
            Answer::advice(finding)
        } else {
            Answer::Fix(finding)
        }
    }

    fn subnet_manager(&self) -> Answer {
        let Port {
            state, lid, sm_lid, ..
        } = *self.port;
        match state {
            PortState::Active if sm_lid == 0 => self.unknown("active, but names no subnet manager"),
            PortState::Active => self.pass(format_args!(
                "given LID {lid} by the subnet manager at LID {sm_lid}"
            )),
            _ => Answer::Fix(self.finding(
                Code::NoSubnetManager,
                format_args!(
                    "has a link but is still {state}: no subnet manager has brought it up"
                ),
                "start opensm on one host of the subnet, or enable the switch's subnet manager",
            )),
        }
    }

    fn rate(&self) -> Answer {
        let fault = link_degraded(&self.name, self.adapter)
            .or_else(|| bond_degraded(&self.name, self.adapter));
        match (fault, &self.adapter.link) {
            (Some(finding), _) => Answer::Fix(finding),
            (None, Some(link)) => self.pass(link),
            _ if self.adapter.software => self.pass("a software device, which has no true rate"),
            _ => self.unknown("the driver reports no rate"),
        }
    }

    fn mtu(&self) -> Answer {
        let Port {
            active_mtu_bytes: active,
            max_mtu_bytes: most,
            ..
        } = *self.port;
        // A network of the provider's own, such as EFA's, has no MTU to set.
        if active >= most || self.port.provider().own_network.is_some() {
            return self.pass(format_args!("{active} bytes"));
        }
        let advice = match self.port.link_layer {
            LinkLayer::Ethernet => {
                format!(
                    "`ip link set {} mtu {JUMBO_MTU}` or more, once every switch and peer allows it",
                    self.netdev()
                )
            }
            LinkLayer::Infiniband => {
                "check the MTU of the switch port, and the subnet manager's limit".into()
            }
        };
        let finding = self.finding(
            Code::MtuLow,
            format_args!("has an MTU of {active} bytes but supports {most}"),
            advice,
        );
        Answer::advice(
            finding
                .with("active_mtu_bytes", active)
                .with("max_mtu_bytes", most),
        )
    }

    /// A pod that was given one rail sees the host's others too, and they are not its concern.
    fn outside_namespace(&self, scope: &Scope) -> Answer {
        let is_usable = |other: &PortFacts| {
            other.port.state != PortState::Down && !other.port.is_outside_namespace()
        };
        if scope.devices.is_empty() && scope.ports(self.host).any(is_usable) {
            return self.unknown("it was not given to this network namespace");
        }
        Answer::Fix(self.finding(
            Code::NoGidInNamespace,
            "has no GID that belongs to this network namespace",
            "give the container a netdev on it (macvlan, ipvlan or a virtual function) with an address, or use \
             the host's network",
        ))
    }

    fn gids(&self) -> Answer {
        let is_roce = self.port.is_roce();
        let mut usable = Vec::new();
        for gid in &self.port.gids {
            let is_routable = gid.kind == GidType::RoceV2 && !gid.value.is_unicast_link_local();
            if is_routable || !is_roce {
                usable.push(format!("{} ({})", gid.index, gid.value.to_canonical()));
            }
        }
        if !usable.is_empty() {
            let kind = if is_roce { "RoCE v2 at " } else { "" };
            self.pass(format_args!("{kind}index {}", usable.join(", ")))
        } else if is_roce {
            let advice = format!(
                "give {} an IP address; in a container, the netdev must be inside it",
                self.netdev()
            );
            Answer::Fix(self.finding(
                Code::NoRoutableGid,
                "has no RoCE v2 GID but link-local ones",
                advice,
            ))
        } else {
            self.unknown("no GID is listed")
        }
    }

    /// None if the port has no IPoIB netdev.
    fn ipoib(&self) -> Option<Answer> {
        let mode = self.facts.ipoib_mode.as_deref()?;
        let mtu = self.adapter.netdev_mtu_bytes?;
        let netdev = self.netdev();
        let is_connected_mode = mode == "connected";
        let best = if is_connected_mode {
            CONNECTED_MODE_MTU
        } else {
            self.port
                .active_mtu_bytes
                .saturating_sub(IPOIB_HEADER_BYTES)
        };
        let state = format!("{netdev} in {mode} mode with an MTU of {mtu}");
        if mtu >= best {
            return Some(self.pass(state));
        }
        let mut advice = String::new();
        if !is_connected_mode {
            advice += "raise the partition's MTU in the subnet manager (mtu=5 in opensm's partitions.conf), then ";
        }
        advice +=
            &format!("`ip link set {netdev} mtu {best}` on all hosts; RDMA itself is not affected");
        let finding = self.finding(
            Code::IpoibMtuLow,
            format_args!("has {state}, where {best} is possible"),
            advice,
        );
        Some(Answer::advice(
            finding.with("mode", mode).with("mtu_bytes", mtu),
        ))
    }

    fn pcie(&self) -> Answer {
        let link_gbit_per_s = match self.port.state {
            PortState::Down => 0.0,
            _ => self.adapter.link_gbit_per_s.unwrap_or(0.0),
        };
        let fault = pcie_degraded(&self.name, self.adapter, link_gbit_per_s);
        match (fault, &self.adapter.pcie) {
            (Some(finding), _) => Answer::Fix(finding),
            (None, Some(pcie)) => self.pass(format_args!("{} runs {}", pcie.address, pcie.link)),
            (None, None) => self.unknown("the PCIe link cannot be read"),
        }
    }

    fn numa(&self) -> Answer {
        let Some(node) = self.adapter.numa_node else {
            if !self.host.has_several_numa_nodes || self.adapter.pcie.is_none() {
                return self.unknown("it has no NUMA node");
            }
            let advice = "update the BIOS or the virtual machine's topology, or write the node to the card's numa_node";
            return Answer::advice(self.finding(
                Code::NumaNodeUnknown,
                "has no NUMA node on a host with several",
                advice,
            ));
        };
        let near = self.facts.usable_near_cpus;
        if near > 0 {
            return self.pass(format_args!(
                "node {node}, where this process may use {near} CPUs"
            ));
        }
        if !self.facts.node_has_cpus {
            return self.unknown("its node lists no CPUs");
        }
        let text = format_args!("is on NUMA node {node}, where this process may use no CPU");
        let advice = format!("widen the cpuset or `taskset` to the CPUs of node {node}");
        Answer::advice(
            self.finding(Code::FarNumaNode, text, advice)
                .with("numa_node", node),
        )
    }
}
