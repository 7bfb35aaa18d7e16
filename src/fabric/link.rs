//! Judges a link from its two ends: what it could run at, and which end holds it back. Pure.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use super::node::{Port, guid_text};
use super::wire::{self, PhysicalState, PortInfo};
use crate::model::ib_rates::{BASE_SPEEDS, Choice, EXTENDED_SPEEDS, LinkRate, Speed, Width, list};
use crate::model::report::Finding;

#[derive(Clone)]
pub struct Link {
    pub near: Port,
    pub far: Port,
}

/// What speed and width have in common: each is negotiated from two ends' masks.
trait Negotiated: Copy + Ord + Display {
    const NAME: &str;
    const LIMITED: &str;
    const TRAINING_FAILED: &str;
    fn of(port: &Port) -> Choice<Self>;
    /// The most that the link should reach.
    fn best(near: &Choice<Self>, far: &Choice<Self>) -> Option<Self>;
    /// The operation of the `port` command that lets `end` reach this value.
    fn enabling(self, end: &Choice<Self>) -> String;
}

impl Negotiated for Speed {
    const NAME: &str = "speed";
    const LIMITED: &'static str = "link_speed_limited";
    const TRAINING_FAILED: &'static str = "link_speed_training_failed";

    fn of(port: &Port) -> Choice<Self> {
        port.speeds()
    }

    fn best(near: &Choice<Self>, far: &Choice<Self>) -> Option<Self> {
        near.supported.intersection(&far.supported).max().copied()
    }

    fn enabling(self, end: &Choice<Self>) -> String {
        match self {
            Self::Sdr | Self::Ddr | Self::Qdr => {
                format!("speed {}", list(&BASE_SPEEDS.part_of(&end.supported)))
            }
            Self::Fdr10 => "fdr10 1".into(),
            Self::Xdr => "espeed all".into(),
            _ => format!("espeed {}", list(&EXTENDED_SPEEDS.part_of(&end.supported))),
        }
    }
}

impl Negotiated for Width {
    const NAME: &str = "width";
    const LIMITED: &'static str = "link_width_limited";
    const TRAINING_FAILED: &'static str = "link_width_training_failed";

    fn of(port: &Port) -> Choice<Self> {
        port.widths()
    }

    /// A chip may support more lanes than its connector has, so a width counts only if one end enables it.
    fn best(near: &Choice<Self>, far: &Choice<Self>) -> Option<Self> {
        let supported = near.supported.intersection(&far.supported);
        supported
            .filter(|width| near.enabled.contains(width) || far.enabled.contains(width))
            .max()
            .copied()
    }

    fn enabling(self, end: &Choice<Self>) -> String {
        format!("width {}", list(&(&end.enabled | &BTreeSet::from([self]))))
    }
}

impl Link {
    pub fn ends(&self) -> [&Port; 2] {
        [&self.near, &self.far]
    }

    pub fn is_active(&self) -> bool {
        self.ends().iter().all(|end| end.info.is_active())
    }

    /// The ends differ only where one of them cannot tell FDR10 from QDR.
    pub fn rate(&self) -> Option<LinkRate> {
        self.ends()
            .into_iter()
            .filter_map(Port::rate)
            .max_by_key(|rate| rate.speed)
    }

    pub fn best_rate(&self) -> Option<LinkRate> {
        Some(LinkRate::new(self.best()?, self.best()?))
    }

    /// What the link would train to with the masks as they are.
    pub fn enabled_rate(&self) -> Option<LinkRate> {
        Some(LinkRate::new(self.best_enabled()?, self.best_enabled()?))
    }

    pub fn mtu_bytes(&self) -> Option<u32> {
        self.ends().into_iter().filter_map(Port::mtu_bytes).min()
    }

    /// Why the link is slower than its ends allow.
    pub fn shortfalls(&self) -> Vec<Finding> {
        let Some(rate) = self.rate() else {
            return Vec::new();
        };
        let speed = if self.is_capped() {
            Vec::new()
        } else {
            self.shortfall(rate, rate.speed)
        };
        [speed, self.shortfall(rate, rate.width)].concat()
    }

    /// Explains a link whose ends both stop at the extended speed that it runs at, though they support more. Neither
    /// end holds the other back, so this is no fault.
    pub fn agreed_cap(&self) -> Option<Finding> {
        let rate = self.rate().filter(|_| self.is_capped())?;
        self.shortfall(rate, rate.speed).pop()
    }

    fn is_capped(&self) -> bool {
        let active = self
            .rate()
            .map(|rate| rate.speed)
            .filter(|&speed| speed >= Speed::Fdr);
        active.is_some()
            && self
                .ends()
                .iter()
                .all(|end| end.speeds().enabled.last().copied() == active)
    }

    /// The shortfalls, and settings on which the ends must agree but do not.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.shortfalls();
        let mut compare = |code, what, [near, far]: [Option<u32>; 2], harm| {
            if let (Some(near), Some(far)) = (near, far)
                && near != far
            {
                let message =
                    format!("{self}: the ends disagree on {what}, {near} against {far}, so {harm}");
                findings.push(self.finding(
                    code,
                    message,
                    "make the subnet manager sweep again; it sets both ends",
                ));
            }
        };
        if self.is_active() {
            compare(
                "mtu_mismatch",
                "the MTU",
                self.ends().map(Port::mtu_bytes),
                "large packets can be dropped",
            );
            let lanes = self
                .ends()
                .map(|end| wire::virtual_lanes(end.info.get(PortInfo::VLS)).map(u32::from));
            compare(
                "vls_mismatch",
                "the number of virtual lanes",
                lanes,
                "packets on the upper lanes can be dropped",
            );
        }
        findings
    }

    /// For a link that is up but carries no data.
    pub fn not_active(&self) -> Option<Finding> {
        let [near, far] = self.ends().map(Port::state_text);
        let message = || format!("{self} is up but not active: the ends are {near} and {far}");
        let advice =
            "check that a subnet manager runs, and read its log for why it leaves this link alone";
        (!self.is_active()).then(|| self.finding("port_not_active", message(), advice))
    }

    /// How to make the link train again.
    pub fn retraining(&self) -> String {
        let switches = || {
            self.ends()
                .into_iter()
                .filter(|end| end.node.info.is_switch)
        };
        match (
            switches().find(|end| end.number != end.node.info.entry),
            switches().next(),
        ) {
            (Some(end), _) => format!("reset the link with {}", end.directed_command("reset")),
            (None, Some(end)) => format!(
                "reset the link with {}",
                end.directed_command("reset --force")
            ),
            (None, None) => "reset the link by replugging its cable".into(),
        }
    }

    pub fn finding(
        &self,
        code: &'static str,
        message: impl Into<String>,
        advice: impl Into<String>,
    ) -> Finding {
        self.near
            .finding_with(Some(&self.far), code, message.into(), advice.into())
            .with("peer_node", self.far.node.name.as_str())
            .with("peer_node_guid", guid_text(self.far.node.info.guid))
            .with("peer_port", self.far.number)
    }

    fn best<T: Negotiated>(&self) -> Option<T> {
        T::best(&T::of(&self.near), &T::of(&self.far))
    }

    fn best_enabled<T: Negotiated>(&self) -> Option<T> {
        let [near, far] = self
            .ends()
            .map(T::of)
            .map(|end| &end.enabled & &end.supported);
        near.intersection(&far).max().copied()
    }

    fn shortfall<T: Negotiated>(&self, rate: LinkRate, active: T) -> Vec<Finding> {
        let Some(best) = self.best::<T>().filter(|&best| best > active) else {
            return Vec::new();
        };
        let mut findings = Vec::new();
        let limiting: Vec<_> = self
            .ends()
            .into_iter()
            .filter(|end| !T::of(end).enabled.contains(&best))
            .collect();
        if !limiting.is_empty() {
            let join = |part: &dyn Fn(&Port) -> String| -> String {
                limiting
                    .iter()
                    .map(|end| part(end))
                    .collect::<Vec<_>>()
                    .join(" and ")
            };
            let settings = join(&|end| format!("{end} enables only {}", list(&T::of(end).enabled)));
            let commands = join(&|end| end.command(&best.enabling(&T::of(end)).to_lowercase()));
            let message =
                format!("{self} runs at {rate} though both ends support {best}: {settings}");
            let advice = format!(
                "run {commands}, then {}. If the old setting returns, the subnet manager forces it (opensm: \
                 force_link_{})",
                self.retraining(),
                T::NAME
            );
            let limiting: Vec<_> = limiting.iter().map(ToString::to_string).collect();
            let finding = self.finding(T::LIMITED, message, advice);
            findings.push(
                finding
                    .with("best", best.to_string())
                    .with("limited_by", limiting),
            );
        }
        if let Some(enabled) = self.best_enabled::<T>().filter(|&enabled| enabled > active) {
            let message = format!(
                "{self} runs at {rate} though both ends enable {enabled}: training at {enabled} failed"
            );
            let advice = format!(
                "{}, in case the settings are newer than the link. If it stays slow, reseat or replace the cable, \
                 check that it is rated for {enabled}, and update the firmware at both ends",
                self.retraining()
            );
            let finding = self.finding(T::TRAINING_FAILED, message, advice);
            findings.push(finding.with("best", enabled.to_string()));
        }
        findings
            .into_iter()
            .map(|finding| finding.with("active", active.to_string()))
            .collect()
    }
}

impl Display for Link {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "the link between {} and {}", self.near, self.far)
    }
}

/// Every link starts its training at SDR, and stays there when faster speeds fail.
pub fn lacks_fallback(port: &Port) -> bool {
    let speeds = port.speeds();
    speeds.supported.contains(&Speed::Sdr) && !speeds.enabled.contains(&Speed::Sdr)
}

/// How to enable SDR again, even after the link has gone down.
pub fn restoring_fallback(port: &Port) -> String {
    let speeds = Speed::Sdr.enabling(&port.speeds()).to_lowercase();
    if port.node.info.is_switch {
        port.directed_command(&format!("{speeds} reset"))
    } else {
        format!(
            "`rdmabench port -C DEVICE -P {0} -D 0 {0} {speeds}` on {1} itself",
            port.number, port.node.name
        )
    }
}

/// Why a port has no link. `history` adds what its counters tell.
pub fn no_link(port: &Port, history: &str) -> Finding {
    if port.info.physical_state() == PhysicalState::Disabled {
        let advice = match port.node.info.is_switch {
            true => format!(
                "unless that is intended, run {}",
                port.directed_command("enable")
            ),
            false => "unless that is intended, restart the adapter's driver on that host".into(),
        };
        return port.finding("port_disabled", format!("{port} is disabled"), advice);
    }
    let message = format!("{port} has no link: it is {}{history}", port.state_text());
    if lacks_fallback(port) {
        let message = format!(
            "{message}. It enables only {}, so it has no SDR fallback",
            list(&port.speeds().enabled)
        );
        return port.finding(
            "port_down",
            message,
            format!("run {}", restoring_fallback(port)),
        );
    }
    port.finding(
        "port_down",
        message,
        "check the cable, and that the other end is powered and enabled",
    )
}

/// For a port whose link is up, but whose peer cannot be read.
pub fn silent_peer(port: &Port, why: impl Display) -> Finding {
    port.finding(
        "peer_silent",
        format!("{port} has a link, but the node behind it {why}"),
        "check that node's driver and firmware and the cable; if it has an M_Key, give it with -y",
    )
}
