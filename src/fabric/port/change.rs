//! Changes a port. Only what is read back afterwards counts as proof: agents acknowledge Sets that they ignore.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::guard::{self, plain_text, resolve};
use super::operations::{Action, Setting, Value};
use super::{Body, ChangeRecord, PortCommand, Step};
use crate::analysis::fabric::Code;
use crate::analysis::fabric::link::{self, PhysicalLink};
use crate::fabric::client::Client;
use crate::fabric::counters::CounterReader;
use crate::fabric::read;
use crate::fabric::records::PortRecord;
use crate::fabric::walk;
use crate::model::error::{Error, Result, bail, error};
use crate::model::fabric::answer::{Answer, Failure};
use crate::model::fabric::mad::{Attribute, LinkState, PhysicalState, PortInfo, Request};
use crate::model::fabric::node::NodePort;
use crate::model::ib_rates::{
    BASE_SPEEDS, EXTENDED_SPEEDS, NO_EXTENDED_SPEED, Speed, WIDTHS, list,
};
use crate::model::report::Document;
use crate::text::output;

/// An agent may answer a Set before the link has followed it.
const SETTLING: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(50);
/// In the modifier of a Set. Without it, agents leave the extended speeds alone.
const KNOWS_EXTENDED_SPEEDS: u32 = 1 << 31;

pub fn run(
    client: &mut Client,
    job: &PortCommand,
    port: &NodePort,
    link: Option<&PhysicalLink>,
    document: &mut Document<Body>,
) -> Result<()> {
    let operations = &job.operations;
    if operations.action == Some(Action::Clear) {
        return clear(client, job, port, &mut document.body);
    }
    guard::check(operations, port)?;
    let cuts_us_off = operations
        .action
        .is_some_and(|action| guard::drops_link(action, port))
        && walk::carries_our_packets(client, port)?;
    let risks = guard::risks(operations, port, link.map(|link| &link.far), cuts_us_off);
    if !job.force && !risks.is_empty() {
        bail!(
            Usage,
            "{}; nothing was changed. Add --force to do it anyway",
            risks.join("; ")
        );
    }
    let change = Change {
        job,
        before: port,
        cuts_us_off,
    };
    for warning in risks.into_iter().chain(change.fallback_warnings(link)) {
        output::warn(format_args!("warning: {}", output::printable(&warning)));
        document.body.warnings.push(warning);
    }
    let record = ChangeRecord {
        dry_run: job.dry_run,
        steps: change.steps(None),
        reset_needed: false,
        after: None,
    };
    let record = document.body.change.insert(record);
    let notes = &mut document.body.notes;
    if change.is_needless() {
        notes.push(format!("{port} is already as asked, so nothing was sent."));
        return Ok(());
    }
    if job.dry_run {
        record.reset_needed = change.needs_reset();
        notes.push("Dry run: nothing was changed.".into());
        notes.extend(
            record
                .reset_needed
                .then(|| "The new mask would wait for a reset of the link.".into()),
        );
        return Ok(());
    }

    let acknowledgement = change.send(client)?;
    let Some(mut after) = change.read_back(client, &acknowledgement)? else {
        let message = format!("the change was sent to {port}, which has not answered since");
        if !cuts_us_off {
            bail!(Peer, "{message}, so its state is unknown; query it");
        }
        let advice = "query it once its link is back, or from a host that reaches it another way";
        document
            .findings
            .push(port.finding(Code::ChangeNotConfirmed, message, advice));
        return Ok(());
    };
    let ignored = change.ignored(&after, &acknowledgement);
    if let Some(wait) = job.wait.filter(|_| ignored.is_empty()) {
        after = poll(client, port, wait, |now| now.info.is_up())?.unwrap_or(after);
        let history = format!(" after {} s", wait.as_secs_f64());
        document
            .findings
            .extend((!after.info.is_up()).then(|| link::no_link(&after, &history)));
    }
    record.steps = change.steps(Some(&after));
    record.after = Some(PortRecord::new(&after, job.show_keys));
    if !ignored.is_empty() {
        return Err(change.failure(&ignored, &acknowledgement));
    }
    record.reset_needed = change.needs_reset();
    notes.extend(change.next_steps(&after, link));
    Ok(())
}

struct Change<'a> {
    job: &'a PortCommand,
    before: &'a NodePort,
    cuts_us_off: bool,
}

impl Change<'_> {
    fn settings(&self) -> impl Iterator<Item = &Setting> {
        self.job.operations.settings.iter()
    }

    /// The action, unless the port is where it leads.
    fn action(&self) -> Option<Action> {
        let info = &self.before.info;
        self.job.operations.action.filter(|action| match action {
            Action::On => info.physical_state() == PhysicalState::Disabled,
            Action::Disable | Action::Off => info.physical_state() != PhysicalState::Disabled,
            Action::Arm => info.state() != LinkState::Armed,
            Action::Active => info.state() != LinkState::Active,
            _ => true,
        })
    }

    /// A protected port reads out a false M_Key to those who lack it, so that one is always sent.
    fn is_needless(&self) -> bool {
        let is_met = |setting| self.holds(setting, self.before) && !is_key(setting);
        self.action().is_none() && self.settings().all(is_met)
    }

    fn needs_reset(&self) -> bool {
        let mut masks = self
            .settings()
            .filter(|setting| !matches!(setting.value, Value::Plain(..)));
        self.before.info.is_up()
            && self.action().is_none_or(|action| !action.is_physical())
            && masks.any(|setting| !self.holds(setting, self.before))
    }

    /// A setting's value on `port`, and the value wanted.
    fn values(&self, setting: &Setting, port: &NodePort) -> [String; 2] {
        let (speeds, widths) = (port.speeds(), port.widths());
        match &setting.value {
            Value::Speeds(wanted) => [
                BASE_SPEEDS.part_of(&speeds.enabled),
                resolve(wanted, &BASE_SPEEDS, &speeds),
            ]
            .map(|it| list(&it)),
            Value::ExtendedSpeeds(Some(wanted)) => [
                list(&EXTENDED_SPEEDS.part_of(&speeds.enabled)),
                list(wanted),
            ],
            Value::ExtendedSpeeds(None) => [speeds.enabled, speeds.supported]
                .map(|it| list(&it.range(Speed::Fdr..).collect::<BTreeSet<_>>())),
            Value::Widths(wanted) => [
                list(&widths.enabled),
                list(&resolve(wanted, &WIDTHS, &widths)),
            ],
            Value::Fdr10(on) => {
                [speeds.enabled.contains(&Speed::Fdr10), *on].map(|on| u8::from(on).to_string())
            }
            Value::Plain(field, value) => {
                [port.info.get(*field), *value].map(|value| plain_text(*field, value))
            }
        }
    }

    fn holds(&self, setting: &Setting, port: &NodePort) -> bool {
        let [found, wanted] = self.values(setting, port);
        found == wanted
    }

    fn steps(&self, after: Option<&NodePort>) -> Vec<Step> {
        let setting = |setting: &Setting| {
            let shown = |port| match is_key(setting) && !self.job.show_keys {
                true => ["hidden"; 2].map(String::from),
                false => self.values(setting, port),
            };
            let [before, wanted] = shown(self.before);
            Step {
                operation: setting.name,
                before,
                wanted,
                after: after.map(|port| shown(port)[0].clone()),
            }
        };
        let action = |action: Action| Step {
            operation: action.name(),
            before: self.before.state_text(),
            wanted: match target_state(action) {
                TargetState::Physical(state) => format!("{state:?}"),
                TargetState::Logical(state) => format!("{state:?}"),
            },
            after: after.map(NodePort::state_text),
        };
        self.settings()
            .map(setting)
            .chain(self.job.operations.action.map(action))
            .collect()
    }

    fn fallback_warnings(&self, link: Option<&PhysicalLink>) -> Vec<String> {
        let sets_speed = self
            .settings()
            .any(|setting| matches!(setting.value, Value::Speeds(_)));
        let ends = [
            Some(self.before).filter(|_| !sets_speed),
            link.map(|link| &link.far),
        ]
        .into_iter()
        .flatten();
        let at_risk = ends.filter(|end| {
            self.action().is_some_and(Action::starts_training) && link::lacks_fallback(end)
        });
        let warning = |end: &NodePort| {
            format!(
                "{end} enables only {}, so it has no SDR fallback: if training fails, the link stays down. The way \
                 back is {}",
                list(&end.speeds().enabled),
                link::restoring_fallback(end)
            )
        };
        at_risk.map(warning).collect()
    }

    /// Returns the port's last reply. The vendor's attribute goes first, so that a reset in the same order uses it.
    fn send(&self, client: &mut Client) -> Result<Answer<Option<PortInfo>>> {
        let port = self.before;
        let (speeds, mut info) = (port.speeds(), port.info.unchanged());
        let mut needs_port_info = self.action().is_some();
        for setting in self.settings() {
            needs_port_info |= !matches!(setting.value, Value::Fdr10(_));
            match &setting.value {
                Value::Speeds(wanted) => {
                    info.set(
                        PortInfo::SPEED_ENABLED,
                        BASE_SPEEDS.encode(&resolve(wanted, &BASE_SPEEDS, &speeds)),
                    );
                }
                Value::ExtendedSpeeds(wanted) => {
                    let mask = EXTENDED_SPEEDS.encode(&resolve(wanted, &EXTENDED_SPEEDS, &speeds));
                    info.set(
                        PortInfo::EXTENDED_ENABLED,
                        if mask == 0 { NO_EXTENDED_SPEED } else { mask },
                    );
                    info.set(
                        PortInfo::XDR_ENABLED,
                        (wanted.is_none() && speeds.supported.contains(&Speed::Xdr)).into(),
                    );
                }
                Value::Widths(wanted) => {
                    info.set(
                        PortInfo::WIDTH_ENABLED,
                        WIDTHS.encode(&resolve(wanted, &WIDTHS, &port.widths())),
                    );
                }
                Value::Plain(field, value) => info.set(*field, *value),
                Value::Fdr10(on) => {
                    let data = port.vendor.expect("the guard has seen it").with_fdr10(*on);
                    let request = Request::set(
                        &port.node.agent,
                        Attribute::VendorPortInfo,
                        port.number,
                        &data,
                    );
                    if let Err(failure) = client.ask(request)? {
                        return Ok(Err(failure));
                    }
                }
            }
        }
        match self.action().map(target_state) {
            Some(TargetState::Physical(state)) => info.set(PortInfo::PHYSICAL_STATE, state as u64),
            Some(TargetState::Logical(state)) => info.set(PortInfo::STATE, state as u64),
            None if needs_port_info => {}
            None => return Ok(Ok(None)),
        }
        let extended = if port.identity().has_extended_speeds() {
            KNOWS_EXTENDED_SPEEDS
        } else {
            0
        };
        let request = Request::set(
            &port.node.agent,
            Attribute::PortInfo,
            u32::from(port.number) | extended,
            &info.0,
        );
        // The reply to a cut is lost by its nature, and a retry would cut the link again as it comes back.
        let retries = client.options.retries;
        client.options.retries = if self.cuts_us_off { 0 } else { retries };
        let answer = client.ask(request);
        client.options.retries = retries;
        Ok(answer?.map(|data| Some(PortInfo::decode(&data))))
    }

    fn read_back(
        &self,
        client: &mut Client,
        acknowledgement: &Answer<Option<PortInfo>>,
    ) -> Result<Option<NodePort>> {
        let is_settled = |now: &NodePort| {
            self.action()
                .is_none_or(|action| self.followed(action, now, acknowledgement))
        };
        // The Set may have taken effect even if its reply was lost, so try the new key and then the old.
        if let Some(Setting {
            value: Value::Plain(_, new_key),
            ..
        }) = self.settings().find(|setting| is_key(setting))
        {
            let old_key = std::mem::replace(&mut client.options.m_key, *new_key);
            match poll(client, self.before, SETTLING, is_settled)? {
                Some(port) => return Ok(Some(port)),
                None => client.options.m_key = old_key,
            }
        }
        poll(client, self.before, SETTLING, is_settled)
    }

    fn followed(
        &self,
        action: Action,
        after: &NodePort,
        acknowledgement: &Answer<Option<PortInfo>>,
    ) -> bool {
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
                !info.is_active() && (before.is_active() || acknowledgement.is_ok())
            }
            TargetState::Logical(state) => info.state() as u8 >= state as u8,
        };
        // A subnet manager may have moved the port on since it replied.
        shows(&after.info) || acknowledgement.iter().flatten().any(shows)
    }

    /// The operations that did not take effect.
    fn ignored(
        &self,
        after: &NodePort,
        acknowledgement: &Answer<Option<PortInfo>>,
    ) -> Vec<&'static str> {
        // A hidden key reads as zero before and after, which proves nothing.
        let is_unproven = |setting| {
            is_key(setting) && acknowledgement.is_err() && self.holds(setting, self.before)
        };
        let settings = self
            .settings()
            .filter(|it| !self.holds(it, after) || is_unproven(it))
            .map(|it| it.name);
        let action = self
            .action()
            .filter(|&action| !self.followed(action, after, acknowledgement));
        settings.chain(action.map(Action::name)).collect()
    }

    fn failure(&self, ignored: &[&str], acknowledgement: &Answer<Option<PortInfo>>) -> Error {
        let (port, operations) = (self.before, ignored.join(" and "));
        let lacks_lids = port.is_addressable()
            && [PortInfo::LID, PortInfo::SM_LID]
                .iter()
                .any(|&it| port.info.get(it) == 0);
        let cause = match acknowledgement {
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

    fn next_steps(&self, after: &NodePort, link: Option<&PhysicalLink>) -> Vec<String> {
        let mut notes = Vec::new();
        if self.needs_reset() {
            notes.push(
                match link.map(|link| PhysicalLink {
                    near: after.clone(),
                    far: link.far.clone(),
                }) {
                    Some(link) => {
                        let outlook = match (link.enabled_rate(), link.best_rate()) {
                            (Some(rate), Some(best)) if rate != best => {
                                format!("allow {rate} of the {best} on offer")
                            }
                            (Some(rate), _) => format!("allow {rate}"),
                            (None, _) => "have nothing in common".into(),
                        };
                        format!(
                            "The two ends now {outlook}. A reset is needed to apply it: {}.",
                            link.retraining()
                        )
                    }
                    None => "A reset is needed: reset the switch port of this link.".into(),
                },
            );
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
        if self
            .settings()
            .any(|setting| matches!(setting.value, Value::Plain(..)))
        {
            notes.push("A subnet manager may set its own value again at its next sweep.".into());
        }
        notes
    }
}

enum TargetState {
    Physical(PhysicalState),
    Logical(LinkState),
}

fn target_state(action: Action) -> TargetState {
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

fn is_key(setting: &Setting) -> bool {
    matches!(setting.value, Value::Plain(PortInfo::M_KEY, _))
}

/// Reads `port` until `is_done` or the time is up. Returns the last reading, if the last read was answered.
fn poll(
    client: &mut Client,
    port: &NodePort,
    time: Duration,
    is_done: impl Fn(&NodePort) -> bool,
) -> Result<Option<NodePort>> {
    let start = Instant::now();
    loop {
        let now = read::port(client, &port.node, port.number)?.ok();
        if now.as_ref().is_some_and(&is_done) || start.elapsed() >= time {
            return Ok(now);
        }
        client.pause(POLL)?;
    }
}

fn clear(client: &mut Client, job: &PortCommand, port: &NodePort, body: &mut Body) -> Result<()> {
    let mut reader = CounterReader::default();
    let unanswered = |failure: Failure| error!(Peer, "the performance agent of {port} {failure}");
    let read = |client: &mut Client, reader: &mut CounterReader| match reader
        .read(client, &[port])?
        .remove(0)
    {
        Some(answer) => answer.map_err(unanswered),
        None => bail!(
            Path,
            "the counters of {port} cannot be cleared: {}",
            super::why_uncounted(port)
        ),
    };
    let before = read(client, &mut reader)?;
    body.port = body
        .port
        .take()
        .map(|record| record.counted(&Some(Ok(before.clone()))));
    let record = body.change.insert(ChangeRecord {
        dry_run: job.dry_run,
        steps: vec![],
        reset_needed: false,
        after: None,
    });
    if job.dry_run {
        body.notes.push("Dry run: nothing was cleared.".into());
        return Ok(());
    }
    reader
        .clear(client, port)?
        .transpose()
        .map_err(unanswered)?;
    let after = read(client, &mut reader)?;
    // Traffic goes on, and errors may, so proof is that something fell.
    let fell = after.since(&before).was_cleared;
    record.after = Some(PortRecord::new(port, job.show_keys).counted(&Some(Ok(after))));
    if before.has_errors() && !fell {
        bail!(
            Other,
            "clear changed nothing on {port}: its agent acknowledged the Set, but no counter fell"
        );
    }
    Ok(())
}
