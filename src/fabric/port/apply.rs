//! Sends a change to a port. Only what is read back afterwards counts as proof, because agents acknowledge Sets that
//! they ignore.

use std::time::{Duration, Instant};

use super::change::{Change, SetReply, TargetState, target_state};
use super::guard::{self, resolve};
use super::operations::Value;
use super::{Body, ChangeRecord, PortCommand};
use crate::analysis::fabric::Code;
use crate::analysis::fabric::link::{self, PhysicalLink};
use crate::fabric::client::Client;
use crate::fabric::records::PortRecord;
use crate::fabric::{read, walk};
use crate::model::error::{Result, bail};
use crate::model::fabric::mad::{Attribute, PortInfo, Request};
use crate::model::fabric::node::NodePort;
use crate::model::ib_rates::{BASE_SPEEDS, EXTENDED_SPEEDS, NO_EXTENDED_SPEED, Speed, WIDTHS};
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
    let Document { body, findings, .. } = document;
    let change = check(client, job, port, link, &mut body.warnings)?;
    let record = body.change.insert(ChangeRecord {
        dry_run: job.dry_run,
        steps: change.steps(None),
        reset_needed: false,
        after: None,
    });
    let notes = &mut body.notes;
    if change.is_needless() {
        notes.push(format!("{port} is already as asked, so nothing was sent."));
        return Ok(());
    }
    if job.dry_run {
        record.reset_needed = change.needs_reset();
        notes.push("Dry run: nothing was changed.".into());
        if record.reset_needed {
            notes.push("The new mask would wait for a reset of the link.".into());
        }
        return Ok(());
    }

    let reply = send(client, &change)?;
    let Some(mut after) = read_back(client, &change, &reply)? else {
        let message = format!("the change was sent to {port}, which has not answered since");
        if !change.cuts_us_off {
            bail!(Peer, "{message}, so its state is unknown; query it");
        }
        let advice = "query it once its link is back, or from a host that reaches it another way";
        findings.push(port.finding(Code::ChangeNotConfirmed, message, advice));
        return Ok(());
    };
    let ignored = change.ignored(&after, &reply);
    if ignored.is_empty()
        && let Some(wait) = job.wait
    {
        if let Some(latest) = poll(client, port, wait, |now| now.info.is_up())? {
            after = latest;
        }
        if !after.info.is_up() {
            let history = format!(" after {} s", wait.as_secs_f64());
            findings.push(link::no_link(&after, &history));
        }
    }
    record.steps = change.steps(Some(&after));
    record.after = Some(PortRecord::new(&after, job.show_keys));
    if !ignored.is_empty() {
        return Err(change.failure(&ignored, &reply));
    }
    record.reset_needed = change.needs_reset();
    notes.extend(change.next_steps(&after, link));
    Ok(())
}

/// Refuses a change that cannot work, or that is risky and not forced. Warns of the risks that remain.
fn check<'a>(
    client: &mut Client,
    job: &'a PortCommand,
    port: &'a NodePort,
    link: Option<&PhysicalLink>,
    warnings: &mut Vec<String>,
) -> Result<Change<'a>> {
    let operations = &job.operations;
    guard::check(operations, port)?;
    let drops_link = operations
        .action
        .is_some_and(|action| guard::drops_link(action, port));
    let cuts_us_off = drops_link && walk::carries_our_packets(client, port)?;
    let peer = link.map(|link| &link.far);
    let risks = guard::risks(operations, port, peer, cuts_us_off);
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
    for warning in [
        risks,
        change.fallback_warnings(link),
        change.mask_warnings(),
    ]
    .concat()
    {
        output::warn(format_args!("warning: {}", output::printable(&warning)));
        warnings.push(warning);
    }
    Ok(change)
}

/// FDR10 is in the vendor's attribute. That goes first, so that a reset in the same command trains with it.
fn send(client: &mut Client, change: &Change) -> Result<SetReply> {
    let port = change.before;
    let mut needs_port_info = change.action().is_some();
    for setting in change.settings() {
        let Value::Fdr10(on) = setting.value else {
            needs_port_info = true;
            continue;
        };
        let data = port.vendor.expect("the guard has seen it").with_fdr10(on);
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
    if !needs_port_info {
        return Ok(Ok(None));
    }

    let mut modifier = u32::from(port.number);
    if port.identity().has_extended_speeds() {
        modifier |= KNOWS_EXTENDED_SPEEDS;
    }
    let info = wanted_port_info(change);
    let request = Request::set(&port.node.agent, Attribute::PortInfo, modifier, &info.0);
    // No reply can cross a link that the Set has dropped, and a retry would drop it again as it comes back.
    let retries = client.options.retries;
    if change.cuts_us_off {
        client.options.retries = 0;
    }
    let answer = client.ask(request);
    client.options.retries = retries;
    Ok(answer?.map(|data| Some(PortInfo::decode(&data))))
}

/// The PortInfo to set. It changes only the fields that the command names.
fn wanted_port_info(change: &Change) -> PortInfo {
    let port = change.before;
    let speeds = port.speeds();
    let mut info = port.info.unchanged();
    for setting in change.settings() {
        match &setting.value {
            Value::Speeds(wanted) => {
                let enabled = resolve(wanted, &BASE_SPEEDS, &speeds);
                info.set(PortInfo::SPEED_ENABLED, BASE_SPEEDS.encode(&enabled));
            }
            Value::ExtendedSpeeds(wanted) => {
                let enabled = resolve(wanted, &EXTENDED_SPEEDS, &speeds);
                // A mask of zero means "no change", so "none" has a code of its own.
                let mask = match EXTENDED_SPEEDS.encode(&enabled) {
                    0 => NO_EXTENDED_SPEED,
                    mask => mask,
                };
                info.set(PortInfo::EXTENDED_ENABLED, mask);
                let enables_xdr = wanted.is_none() && speeds.supported.contains(&Speed::Xdr);
                info.set(PortInfo::XDR_ENABLED, enables_xdr.into());
            }
            Value::Widths(wanted) => {
                let enabled = resolve(wanted, &WIDTHS, &port.widths());
                info.set(PortInfo::WIDTH_ENABLED, WIDTHS.encode(&enabled));
            }
            Value::Plain(field, value) => info.set(*field, *value),
            Value::Fdr10(_) => {}
        }
    }
    match change.action().map(target_state) {
        Some(TargetState::Physical(state)) => info.set(PortInfo::PHYSICAL_STATE, state as u64),
        Some(TargetState::Logical(state)) => info.set(PortInfo::STATE, state as u64),
        None => {}
    }
    info
}

/// The port once it has settled, or None if it no longer answers.
fn read_back(client: &mut Client, change: &Change, reply: &SetReply) -> Result<Option<NodePort>> {
    let is_settled = |now: &NodePort| match change.action() {
        Some(action) => change.followed(action, now, reply),
        None => true,
    };
    // The Set may have taken effect even if its reply was lost, so try the new key and then the old.
    if let Some(new_key) = change.new_m_key() {
        let old_key = std::mem::replace(&mut client.options.m_key, new_key);
        if let Some(port) = poll(client, change.before, SETTLING, is_settled)? {
            return Ok(Some(port));
        }
        client.options.m_key = old_key;
    }
    poll(client, change.before, SETTLING, is_settled)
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
