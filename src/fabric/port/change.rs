//! What a command asks of one port, compared with what the port reads as. Nothing here sends a packet.

use std::collections::BTreeSet;

use super::guard::{plain_text, resolve};
use super::operations::{Action, Setting, Value};
use super::{PortCommand, Step};
use crate::analysis::fabric::link::{self, Negotiated, PhysicalLink};
use crate::model::error::{Error, error};
use crate::model::fabric::answer::{Answer, Failure};
use crate::model::fabric::mad::{LinkState, PhysicalState, PortInfo};
use crate::model::fabric::node::NodePort;
use crate::model::ib_rates::{BASE_SPEEDS, EXTENDED_SPEEDS, Speed, WIDTHS, Width, list};

/// The port's reply to the last Set. It holds no PortInfo if only the vendor's attribute was set.
pub type SetReply = Answer<Option<PortInfo>>;

pub struct Change<'a> {
    pub job: &'a PortCommand,
    pub before: &'a NodePort,
    /// Whether the action drops a link that our own packets cross.
    pub cuts_us_off: bool,
}

/// A setting's value on a port and the value asked for, both as they are shown.
struct Comparison {
    found: String,
    wanted: String,
}

impl Change<'_> {
    pub fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.job.operations.settings.iter()
    }

    /// The action to send. There is none if the port is already in the state that it asks for.
    pub fn action(&self) -> Option<Action> {
        let action = self.job.operations.action?;
        let info = &self.before.info;
        let is_needed = match action {
            Action::On => info.physical_state() == PhysicalState::Disabled,
            Action::Disable | Action::Off => info.physical_state() != PhysicalState::Disabled,
            Action::Arm => info.state() != LinkState::Armed,
            Action::Active => info.state() != LinkState::Active,
            _ => true,
        };
        is_needed.then_some(action)
    }

    /// The M_Key that this change gives the port.
    pub fn new_m_key(&self) -> Option<u64> {
        self.settings().find_map(|setting| match setting.value {
            Value::Plain(PortInfo::M_KEY, key) => Some(key),
            _ => None,
        })
    }

    /// An M_Key is always sent, because a protected port shows a false one to those who lack it.
    pub fn is_needless(&self) -> bool {
        self.action().is_none()
            && self.new_m_key().is_none()
            && self.settings().all(|setting| holds(setting, self.before))
    }

    /// A link that is up keeps its speed and width until it trains again.
    pub fn needs_reset(&self) -> bool {
        let changes_mask = self
            .settings()
            .any(|setting| !setting.is_plain() && !holds(setting, self.before));
        let acts_on_link = self.action().is_some_and(Action::is_physical);
        self.before.info.is_up() && changes_mask && !acts_on_link
    }

    /// One step for each setting, then one for the action.
    pub fn steps(&self, after: Option<&NodePort>) -> Vec<Step> {
        let mut steps = Vec::new();
        for setting in self.settings() {
            let before = self.compare_for_display(setting, self.before);
            steps.push(Step {
                operation: setting.name,
                before: before.found,
                wanted: before.wanted,
                after: after.map(|port| self.compare_for_display(setting, port).found),
            });
        }
        if let Some(action) = self.job.operations.action {
            let wanted = match target_state(action) {
                TargetState::Physical(state) => format!("{state:?}"),
                TargetState::Logical(state) => format!("{state:?}"),
            };
            steps.push(Step {
                operation: action.name(),
                before: self.before.state_text(),
                wanted,
                after: after.map(NodePort::state_text),
            });
        }
        steps
    }

    fn compare_for_display(&self, setting: &Setting, port: &NodePort) -> Comparison {
        if setting.is_m_key() && !self.job.show_keys {
            return Comparison {
                found: "hidden".into(),
                wanted: "hidden".into(),
            };
        }
        compare(setting, port)
    }

    /// Warns of each end that is about to train without SDR to fall back to.
    pub fn fallback_warnings(&self, link: Option<&PhysicalLink>) -> Vec<String> {
        if !self.action().is_some_and(Action::starts_training) {
            return Vec::new();
        }
        let mut ends = Vec::new();
        // A new speed mask has passed the guard, so it includes SDR.
        let sets_speed = self
            .settings()
            .any(|setting| matches!(setting.value, Value::Speeds(_)));
        if !sets_speed {
            ends.push(self.before);
        }
        if let Some(link) = link {
            ends.push(&link.far);
        }
        ends.retain(|end| link::lacks_fallback(end));
        ends.into_iter().map(fallback_warning).collect()
    }

    /// Warns of each mask that will not hold as it was asked for.
    pub fn mask_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for setting in self.settings() {
            if let Some(option) = overruling_option(setting, self.before) {
                warnings.push(format!(
                    "by default opensm enables all that a port supports, so its next sweep can undo \
                     this {}; to keep it, set {option} in opensm.conf",
                    setting.name
                ));
            }
        }
        warnings.extend(self.xdr_remains());
        warnings
    }

    /// XDR has a mask of its own, in which zero means "no change".
    fn xdr_remains(&self) -> Option<String> {
        let excludes_xdr = self
            .settings()
            .any(|setting| matches!(setting.value, Value::ExtendedSpeeds(Some(_))));
        let port = self.before;
        (excludes_xdr && port.speeds().enabled.contains(&Speed::Xdr)).then(|| {
            format!(
                "espeed sets only FDR to NDR, so XDR stays enabled on {port} and the link can still \
                 train to it; turn XDR off with the vendor's tools"
            )
        })
    }

    /// Whether the port did what `action` asks.
    pub fn followed(&self, action: Action, after: &NodePort, reply: &SetReply) -> bool {
        let before = &self.before.info;
        let shows = |info: &PortInfo| match target_state(action) {
            TargetState::Physical(PhysicalState::Disabled) => {
                info.physical_state() == PhysicalState::Disabled
            }
            TargetState::Physical(_) if before.physical_state() == PhysicalState::Disabled => {
                info.physical_state() != PhysicalState::Disabled
            }
            // A link that was not active may be back where it was before we can look.
            TargetState::Physical(_) | TargetState::Logical(LinkState::Down) => {
                !info.is_active() && (before.is_active() || reply.is_ok())
            }
            TargetState::Logical(state) => info.state() as u8 >= state as u8,
        };
        // A subnet manager may have moved the port on since it replied.
        let reply_shows = matches!(reply, Ok(Some(info)) if shows(info));
        shows(&after.info) || reply_shows
    }

    /// The operations that did not take effect.
    pub fn ignored(&self, after: &NodePort, reply: &SetReply) -> Vec<&'static str> {
        let mut ignored = Vec::new();
        for setting in self.settings() {
            // A hidden key reads as zero before and after, which proves nothing.
            let is_unproven = setting.is_m_key() && reply.is_err() && holds(setting, self.before);
            if !holds(setting, after) || is_unproven {
                ignored.push(setting.name);
            }
        }
        if let Some(action) = self.action()
            && !self.followed(action, after, reply)
        {
            ignored.push(action.name());
        }
        ignored
    }

    pub fn failure(&self, ignored: &[&str], reply: &SetReply) -> Error {
        if ignored == ["espeed"]
            && reply.is_ok()
            && let Some(message) = self.xdr_remains()
        {
            return error!(Other, "{message}");
        }
        let port = self.before;
        let operations = ignored.join(" and ");
        let has_lids = port.info.get(PortInfo::LID) != 0 && port.info.get(PortInfo::SM_LID) != 0;
        let lacks_lids = port.is_addressable() && !has_lids;
        let cause = match reply {
            Ok(_) => "it acknowledged the Set but reads back as before; its firmware ignores that value, or a subnet \
                      manager put the old one back"
                .into(),
            Err(Failure::Silent) => {
                "it answers reads but not the Set, as a port with an M_Key does; give it with -y".into()
            }
            Err(failure @ Failure::Rejected(_)) if lacks_lids => {
                format!("it {failure}, perhaps because it has no LID or SM LID yet; add lid N smlid N")
            }
            Err(failure) => format!("it {failure}"),
        };
        error!(Other, "{operations} changed nothing on {port}: {cause}")
    }

    pub fn next_steps(&self, after: &NodePort, link: Option<&PhysicalLink>) -> Vec<String> {
        let mut notes = Vec::new();
        if self.needs_reset() {
            notes.push(reset_note(after, link));
        }
        match self.action() {
            Some(Action::Disable | Action::Off) => {
                notes.push(format!("To undo: {}.", after.directed_command("enable")))
            }
            Some(action)
                if action.starts_training() && self.job.wait.is_none() && !after.info.is_up() =>
            {
                notes.push(format!(
                    "Training can take a minute. Follow it with {}.",
                    after.command("query")
                ));
            }
            _ => {}
        }
        if self.settings().any(Setting::is_plain) {
            notes.push("A subnet manager may set its own value again at its next sweep.".into());
        }
        notes
    }
}

fn compare(setting: &Setting, port: &NodePort) -> Comparison {
    let speeds = port.speeds();
    let widths = port.widths();
    match &setting.value {
        Value::Speeds(wanted) => Comparison {
            found: list(&BASE_SPEEDS.part_of(&speeds.enabled)),
            wanted: list(&resolve(wanted, &BASE_SPEEDS, &speeds)),
        },
        Value::ExtendedSpeeds(Some(wanted)) => Comparison {
            found: list_from_fdr(&speeds.enabled),
            wanted: list(wanted),
        },
        // "All" includes XDR, which is outside the mask of extended speeds.
        Value::ExtendedSpeeds(None) => Comparison {
            found: list_from_fdr(&speeds.enabled),
            wanted: list_from_fdr(&speeds.supported),
        },
        Value::Widths(wanted) => Comparison {
            found: list(&widths.enabled),
            wanted: list(&resolve(wanted, &WIDTHS, &widths)),
        },
        Value::Fdr10(on) => Comparison {
            found: u8::from(speeds.enabled.contains(&Speed::Fdr10)).to_string(),
            wanted: u8::from(*on).to_string(),
        },
        Value::Plain(field, value) => Comparison {
            found: plain_text(*field, port.info.get(*field)),
            wanted: plain_text(*field, *value),
        },
    }
}

/// The option of opensm whose default would undo `setting`, if that leaves out something that `port` supports.
fn overruling_option(setting: &Setting, port: &NodePort) -> Option<&'static str> {
    let speeds = port.speeds().supported;
    let speed_left_out = |supported: BTreeSet<Speed>, wanted| {
        let left_out = supported.difference(wanted).next();
        left_out.map(|speed| speed.opensm_option())
    };
    match &setting.value {
        Value::Speeds(Some(wanted)) => speed_left_out(BASE_SPEEDS.part_of(&speeds), wanted),
        Value::ExtendedSpeeds(Some(wanted)) => {
            speed_left_out(EXTENDED_SPEEDS.part_of(&speeds), wanted)
        }
        Value::Fdr10(false) if speeds.contains(&Speed::Fdr10) => Some(Speed::Fdr10.opensm_option()),
        Value::Widths(Some(wanted)) => {
            let left_out = port.widths().supported.difference(wanted).next().copied();
            left_out.map(Width::opensm_option)
        }
        _ => None,
    }
}

fn list_from_fdr(speeds: &BTreeSet<Speed>) -> String {
    let extended: BTreeSet<_> = speeds.range(Speed::Fdr..).collect();
    list(&extended)
}

/// Whether `port` has the value that `setting` asks for.
fn holds(setting: &Setting, port: &NodePort) -> bool {
    let comparison = compare(setting, port);
    comparison.found == comparison.wanted
}

fn fallback_warning(end: &NodePort) -> String {
    format!(
        "{end} enables only {}, so it has no SDR fallback: if training fails, the link stays down. The way \
         back is {}",
        list(&end.speeds().enabled),
        link::restoring_fallback(end)
    )
}

fn reset_note(after: &NodePort, link: Option<&PhysicalLink>) -> String {
    let Some(link) = link else {
        return "A reset is needed: reset the switch port of this link.".into();
    };
    let link = PhysicalLink {
        near: after.clone(),
        far: link.far.clone(),
    };
    let outlook = match (link.enabled_rate(), link.best_rate()) {
        (Some(rate), Some(best)) if rate != best => format!("allow {rate} of the {best} on offer"),
        (Some(rate), _) => format!("allow {rate}"),
        (None, _) => "have nothing in common".into(),
    };
    format!(
        "The two ends now {outlook}. A reset is needed to apply it: {}.",
        link.retraining()
    )
}

pub enum TargetState {
    Physical(PhysicalState),
    Logical(LinkState),
}

pub fn target_state(action: Action) -> TargetState {
    match action {
        Action::Enable | Action::Reset | Action::On => {
            TargetState::Physical(PhysicalState::Polling)
        }
        Action::Disable | Action::Off => TargetState::Physical(PhysicalState::Disabled),
        Action::Down => TargetState::Logical(LinkState::Down),
        Action::Arm => TargetState::Logical(LinkState::Armed),
        Action::Active => TargetState::Logical(LinkState::Active),
        Action::Query | Action::Clear => unreachable!("{} sets no state", action.name()),
    }
}
