//! Judges a link from its two ends: what it could run at, and which end holds it back.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use crate::analysis::fabric::Code;
use crate::model::fabric::mad::{self, PhysicalState, PortInfo};
use crate::model::fabric::node::{NodePort, PortKey, guid_text};
use crate::model::ib_rates::{BASE_SPEEDS, Choice, EXTENDED_SPEEDS, LinkRate, Speed, Width, list};
use crate::model::report::Finding;

#[derive(Clone)]
pub struct PhysicalLink {
    pub near: NodePort,
    pub far: NodePort,
}

/// What speed and width have in common: each is negotiated from two ends' masks.
pub trait Negotiated: Copy + Ord + Display {
    const LIMITED: Code;
    const TRAINING_FAILED: Code;
    fn of(port: &NodePort) -> Choice<Self>;
    /// The most that the link should reach.
    fn best(near: &Choice<Self>, far: &Choice<Self>) -> Option<Self>;
    /// The operation of the `port` command that lets `end` reach this value.
    fn enabling(self, end: &Choice<Self>) -> String;
    /// The option of opensm that governs the mask which holds this value.
    fn opensm_option(self) -> &'static str;
}

impl Negotiated for Speed {
    const LIMITED: Code = Code::LinkSpeedLimited;
    const TRAINING_FAILED: Code = Code::LinkSpeedTrainingFailed;

    fn of(port: &NodePort) -> Choice<Self> {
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

    fn opensm_option(self) -> &'static str {
        match self {
            Self::Sdr | Self::Ddr | Self::Qdr => "force_link_speed",
            Self::Fdr10 => "fdr10",
            _ => "force_link_speed_ext",
        }
    }
}

impl Negotiated for Width {
    const LIMITED: Code = Code::LinkWidthLimited;
    const TRAINING_FAILED: Code = Code::LinkWidthTrainingFailed;

    fn of(port: &NodePort) -> Choice<Self> {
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

    fn opensm_option(self) -> &'static str {
        "force_link_width"
    }
}

impl PhysicalLink {
    pub fn ends(&self) -> [&NodePort; 2] {
        [&self.near, &self.far]
    }

    /// The same from whichever end the link was crossed.
    pub fn key(&self) -> PortKey {
        self.near.key().min(self.far.key())
    }

    pub fn is_active(&self) -> bool {
        self.ends().iter().all(|end| end.info.is_active())
    }

    /// The ends differ only where one of them cannot tell FDR10 from QDR.
    pub fn rate(&self) -> Option<LinkRate> {
        self.ends()
            .into_iter()
            .filter_map(NodePort::rate)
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
        self.ends()
            .into_iter()
            .filter_map(NodePort::mtu_bytes)
            .min()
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
        if !self.is_capped() {
            return None;
        }
        let rate = self.rate()?;
        self.shortfall(rate, rate.speed).pop()
    }

    fn is_capped(&self) -> bool {
        let Some(rate) = self.rate() else {
            return false;
        };
        let stops_there = |end: &NodePort| end.speeds().enabled.last() == Some(&rate.speed);
        rate.speed >= Speed::Fdr && stops_there(&self.near) && stops_there(&self.far)
    }

    /// The shortfalls, and settings on which the ends must agree but do not.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.shortfalls();
        if !self.is_active() {
            return findings;
        }
        let advice = "make the subnet manager sweep again; it sets both ends";
        if let Some(values) = self.disagreement(NodePort::mtu_bytes) {
            let message = format!(
                "{self}: the ends disagree on the MTU, {values}, so large packets can be dropped"
            );
            findings.push(self.finding(Code::MtuMismatch, message, advice));
        }
        if let Some(values) =
            self.disagreement(|end| mad::virtual_lanes(end.info.get(PortInfo::VLS)))
        {
            let message = format!(
                "{self}: the ends disagree on the number of virtual lanes, {values}, so packets on \
                 the upper lanes can be dropped"
            );
            findings.push(self.finding(Code::VlsMismatch, message, advice));
        }
        findings
    }

    /// Such as `2048 against 4096`, if both ends have the setting and its values differ.
    fn disagreement<T: Display + PartialEq>(
        &self,
        setting: impl Fn(&NodePort) -> Option<T>,
    ) -> Option<String> {
        let near = setting(&self.near)?;
        let far = setting(&self.far)?;
        (near != far).then(|| format!("{near} against {far}"))
    }

    /// For a link that is up but carries no data.
    pub fn not_active(&self) -> Option<Finding> {
        if self.is_active() {
            return None;
        }
        let near = self.near.state_text();
        let far = self.far.state_text();
        let message = format!("{self} is up but not active: the ends are {near} and {far}");
        let advice =
            "check that a subnet manager runs, and read its log for why it leaves this link alone";
        Some(self.finding(Code::PortNotActive, message, advice))
    }

    /// How to make the link train again. Only a switch port can be reset, and one that our own
    /// packets enter by needs `--force`.
    pub fn retraining(&self) -> String {
        let mut switch_ports = self.ends().to_vec();
        switch_ports.retain(|end| end.node.info.is_switch);
        let safe_port = switch_ports
            .iter()
            .find(|end| end.number != end.node.info.entry_port);
        let means = if let Some(end) = safe_port {
            format!("with {}", end.directed_command("reset"))
        } else if let Some(end) = switch_ports.first() {
            format!("with {}", end.directed_command("reset --force"))
        } else {
            "by replugging its cable".into()
        };
        format!("reset the link {means}")
    }

    pub fn finding(
        &self,
        code: Code,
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

    /// Why the speed, or the width, is below the best. Both of the reasons can apply at once.
    fn shortfall<T: Negotiated>(&self, rate: LinkRate, active: T) -> Vec<Finding> {
        let Some(best) = self.best::<T>().filter(|&best| best > active) else {
            return Vec::new();
        };
        let mut findings = Vec::new();
        findings.extend(self.limited_by_mask(rate, best));
        if let Some(enabled) = self.best_enabled::<T>()
            && enabled > active
        {
            findings.push(self.training_failed(rate, enabled));
        }
        findings
            .into_iter()
            .map(|finding| finding.with("active", active.to_string()))
            .collect()
    }

    /// Names the ends that support `best` but do not enable it.
    fn limited_by_mask<T: Negotiated>(&self, rate: LinkRate, best: T) -> Option<Finding> {
        let mut limiting_ends = Vec::new();
        let mut settings = Vec::new();
        let mut commands = Vec::new();
        for end in self.ends() {
            let masks = T::of(end);
            if !masks.enabled.contains(&best) {
                limiting_ends.push(end.to_string());
                settings.push(format!("{end} enables only {}", list(&masks.enabled)));
                commands.push(end.command(&best.enabling(&masks).to_lowercase()));
            }
        }
        if limiting_ends.is_empty() {
            return None;
        }
        let message = format!(
            "{self} runs at {rate} though both ends support {best}: {}",
            settings.join(" and ")
        );
        let advice = format!(
            "run {}, then {}. If the old setting returns, the subnet manager forces it (opensm: {})",
            commands.join(" and "),
            self.retraining(),
            best.opensm_option()
        );
        let finding = self
            .finding(T::LIMITED, message, advice)
            .with("best", best.to_string())
            .with("limited_by", limiting_ends);
        Some(finding)
    }

    fn training_failed<T: Negotiated>(&self, rate: LinkRate, enabled: T) -> Finding {
        let message = format!(
            "{self} runs at {rate} though both ends enable {enabled}: training at {enabled} failed"
        );
        let advice = format!(
            "{}, in case the settings are newer than the link. If it stays slow, reseat or replace \
             the cable, check that it is rated for {enabled}, and update the firmware at both ends",
            self.retraining()
        );
        self.finding(T::TRAINING_FAILED, message, advice)
            .with("best", enabled.to_string())
    }
}

impl Display for PhysicalLink {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "the link between {} and {}", self.near, self.far)
    }
}

/// Every link starts its training at SDR, and stays there when faster speeds fail.
pub fn lacks_fallback(port: &NodePort) -> bool {
    let speeds = port.speeds();
    speeds.supported.contains(&Speed::Sdr) && !speeds.enabled.contains(&Speed::Sdr)
}

/// How to enable SDR again, even after the link has gone down.
pub fn restoring_fallback(port: &NodePort) -> String {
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
pub fn no_link(port: &NodePort, history: &str) -> Finding {
    if port.info.physical_state() == PhysicalState::Disabled {
        let advice = match port.node.info.is_switch {
            true => format!(
                "unless that is intended, run {}",
                port.directed_command("enable")
            ),
            false => "unless that is intended, restart the adapter's driver on that host".into(),
        };
        return port.finding(Code::PortDisabled, format!("{port} is disabled"), advice);
    }
    let message = format!("{port} has no link: it is {}{history}", port.state_text());
    if lacks_fallback(port) {
        let message = format!(
            "{message}. It enables only {}, so it has no SDR fallback",
            list(&port.speeds().enabled)
        );
        return port.finding(
            Code::PortDown,
            message,
            format!("run {}", restoring_fallback(port)),
        );
    }
    port.finding(
        Code::PortDown,
        message,
        "check the cable, and that the other end is powered and enabled",
    )
}

/// For a port whose link is up, but whose peer cannot be read.
pub fn silent_peer(port: &NodePort, why: impl Display) -> Finding {
    port.finding(
        Code::PeerSilent,
        format!("{port} has a link, but the node behind it {why}"),
        "check that node's driver and firmware and the cable; if it has an M_Key, give it with -y",
    )
}
