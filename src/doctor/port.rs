//! Checks of one port and its adapter.

use super::{Answer, Answers, Host};
use crate::analysis::findings::adapter::{link_degraded, pcie_degraded};
use crate::host::facts;
use crate::model::port::{Port, PortState};
use crate::model::report::facts::AdapterFacts;
use crate::model::report::{Finding, GidType, LinkLayer};

const PHYSICALLY_DISABLED: u8 = 3;
const CONNECTED_MODE_MTU: u32 = 65520;
const IPOIB_HEADER_BYTES: u32 = 4;
/// Room for a packet of 4096 bytes and RoCE's headers.
const JUMBO_MTU: u32 = 4200;

struct Subject<'a> {
    host: &'a Host,
    port: &'a Port,
    adapter: AdapterFacts,
    /// The host and port.
    name: String,
}

pub fn checks(host: &Host, port: &Port) -> Answers {
    let adapter = facts::adapter_in(&host.sysfs, port);
    let subject = Subject {
        host,
        port,
        adapter,
        name: format!("{} {port}", host.name),
    };
    let mut answers = vec![("port_state", subject.state())];
    // What a port without a link says of its rate, MTU and addresses means nothing.
    if port.state != PortState::Down {
        let infiniband = port.link_layer == LinkLayer::Infiniband;
        answers.extend(infiniband.then(|| ("subnet_manager", subject.subnet_manager())));
        answers.extend([
            ("link_rate", subject.rate()),
            ("mtu", subject.mtu()),
            ("gids", subject.gids()),
        ]);
        answers.extend(subject.ipoib().map(|answer| ("ipoib", answer)));
    }
    if !subject.adapter.software {
        answers.extend([("pcie", subject.pcie()), ("numa", subject.numa())]);
    }
    answers
}

impl Subject<'_> {
    fn pass(&self, text: impl std::fmt::Display) -> Answer {
        Answer::Pass(format!("{}: {text}", self.port))
    }

    fn unknown(&self, text: &str) -> Answer {
        Answer::Unknown(format!("{}: {text}", self.port))
    }

    fn finding(
        &self,
        code: &'static str,
        text: impl std::fmt::Display,
        advice: impl Into<String>,
    ) -> Finding {
        Finding::new(code, format!("{} {text}", self.name), advice).with("port", self.name.as_str())
    }

    fn netdev(&self) -> &str {
        self.port.netdev.as_deref().unwrap_or("NETDEV")
    }

    fn state(&self) -> Answer {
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
            "port_down",
            "is down",
            advice + "; -d and -i leave an unused port out",
        );
        Answer::Fix(finding.with("physical_state", self.port.physical_state))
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
                "no_subnet_manager",
                format_args!(
                    "has a link but is still {state}: no subnet manager has brought it up"
                ),
                "start opensm on one host of the subnet, or enable the switch's subnet manager",
            )),
        }
    }

    fn rate(&self) -> Answer {
        match (link_degraded(&self.name, &self.adapter), &self.adapter.link) {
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
        if active >= most {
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
            "mtu_low",
            format_args!("has an MTU of {active} bytes but supports {most}"),
            advice,
        );
        Answer::Fix(
            finding
                .with("active_mtu_bytes", active)
                .with("max_mtu_bytes", most),
        )
    }

    fn gids(&self) -> Answer {
        let roce = self.port.link_layer == LinkLayer::Ethernet && !self.port.iwarp;
        let gids = self.port.gids.iter();
        let usable = gids.filter(|gid| {
            !roce || gid.kind == GidType::RoceV2 && !gid.value.is_unicast_link_local()
        });
        let usable: Vec<_> = usable
            .map(|gid| format!("{} ({})", gid.index, gid.value.to_canonical()))
            .collect();
        if !usable.is_empty() {
            self.pass(format_args!(
                "{}index {}",
                if roce { "RoCE v2 at " } else { "" },
                usable.join(", ")
            ))
        } else if roce {
            let advice = format!(
                "give {} an IP address; in a container, the netdev must be inside it",
                self.netdev()
            );
            Answer::Fix(self.finding(
                "no_routable_gid",
                "has no RoCE v2 GID but link-local ones",
                advice,
            ))
        } else {
            self.unknown("no GID is listed")
        }
    }

    /// None if the port has no IPoIB netdev.
    fn ipoib(&self) -> Option<Answer> {
        let mode = self.host.sysfs.netdev(self.port)?.text("mode")?;
        let (netdev, mtu) = (self.netdev(), self.adapter.netdev_mtu_bytes?);
        let (best, first) = match mode.as_str() {
            "connected" => (CONNECTED_MODE_MTU, ""),
            _ => (
                self.port
                    .active_mtu_bytes
                    .saturating_sub(IPOIB_HEADER_BYTES),
                "raise the partition's MTU in the subnet manager (mtu=5 in opensm's partitions.conf), then ",
            ),
        };
        let state = format!("{netdev} in {mode} mode with an MTU of {mtu}");
        if mtu >= best {
            return Some(self.pass(state));
        }
        let advice = format!(
            "{first}`ip link set {netdev} mtu {best}` on all hosts; RDMA itself is not affected"
        );
        let finding = self.finding(
            "ipoib_mtu_low",
            format_args!("has {state}, where {best} is possible"),
            advice,
        );
        Some(Answer::Fix(
            finding.with("mode", mode).with("mtu_bytes", mtu),
        ))
    }

    fn pcie(&self) -> Answer {
        match (pcie_degraded(&self.name, &self.adapter), &self.adapter.pcie) {
            (Some(finding), _) => Answer::Fix(finding),
            (None, Some(pcie)) => self.pass(format_args!("{} runs {}", pcie.address, pcie.link)),
            (None, None) => self.unknown("the PCIe link cannot be read"),
        }
    }

    fn numa(&self) -> Answer {
        let nodes = self.host.sysfs.join("devices/system/node");
        let Some(node) = self.adapter.numa_node else {
            if !nodes.has("node1") || self.adapter.pcie.is_none() {
                return self.unknown("it has no NUMA node");
            }
            let advice = "update the BIOS or the virtual machine's topology, or write the node to the card's numa_node";
            return Answer::Fix(self.finding(
                "numa_node_unknown",
                "has no NUMA node on a host with several",
                advice,
            ));
        };
        let home = nodes.join(format!("node{node}"));
        let near = self
            .host
            .cpus
            .iter()
            .filter(|cpu| home.has(&format!("cpu{cpu}")))
            .count();
        if near > 0 {
            return self.pass(format_args!(
                "node {node}, where this process may use {near} CPUs"
            ));
        }
        if home.text("cpulist").is_none_or(|cpus| cpus.is_empty()) {
            return self.unknown("its node lists no CPUs");
        }
        let text = format_args!("is on NUMA node {node}, where this process may use no CPU");
        let advice = format!("widen the cpuset or `taskset` to the CPUs of node {node}");
        Answer::Fix(
            self.finding("far_numa_node", text, advice)
                .with("numa_node", node),
        )
    }
}
