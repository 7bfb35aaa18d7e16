//! The changes that are refused, and why. Nothing here sends a packet.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::operations::{Action, Operations, Setting, Value, Wanted};
use crate::analysis::fabric::link;
use crate::model::error::{Result, bail};
use crate::model::fabric::mad::{self, Field, LinkState, PortInfo};
use crate::model::fabric::node::NodePort;
use crate::model::ib_rates::{BASE_SPEEDS, Choice, EXTENDED_SPEEDS, Mask, Speed, WIDTHS, list};

/// Refuses what cannot work. `--force` does not override these.
pub fn check(operations: &Operations, port: &NodePort) -> Result<()> {
    if let Some(action) = operations.action {
        check_action(action, port)?;
    }
    for setting in &operations.settings {
        check_setting(setting, port)?;
    }
    Ok(())
}

/// What could work but may do harm, which only `--force` allows.
pub fn risks(
    operations: &Operations,
    port: &NodePort,
    peer: Option<&NodePort>,
    carries_our_packets: bool,
) -> Vec<String> {
    let mut risks = Vec::new();
    if let Some(action) = operations.action
        && carries_our_packets
        && drops_link(action, port)
    {
        risks.push(format!(
            "{} would cut {port}, which our own packets use, so no later command may get through to undo it",
            action.name()
        ));
    }
    for Setting { name, value } in &operations.settings {
        // From level 2 up, a port does not even answer reads that lack its key.
        if let Value::Plain(PortInfo::M_KEY, _) | Value::Plain(PortInfo::M_KEY_PROTECTION, 2..) =
            value
        {
            risks.push(format!(
                "{name} can lock the subnet manager, and every tool without the key, out of {port}"
            ));
        }
    }
    let Some(peer) = peer else { return risks };
    for Setting { name, value } in &operations.settings {
        let risk = match value {
            Value::Speeds(wanted) => disjoint(
                name,
                wanted,
                &BASE_SPEEDS,
                &port.speeds(),
                &peer.speeds(),
                peer,
            ),
            Value::ExtendedSpeeds(wanted) => disjoint(
                name,
                wanted,
                &EXTENDED_SPEEDS,
                &port.speeds(),
                &peer.speeds(),
                peer,
            ),
            Value::Widths(wanted) => {
                disjoint(name, wanted, &WIDTHS, &port.widths(), &peer.widths(), peer)
            }
            Value::Plain(field, code) => beyond_support(name, *field, *code, peer),
            Value::Fdr10(_) => None,
        };
        risks.extend(risk);
    }
    risks
}

/// Enabling a port sends it to Polling, which is a reset if its link is up.
pub fn drops_link(action: Action, port: &NodePort) -> bool {
    port.info.is_up()
        && matches!(
            action,
            Action::Enable | Action::Reset | Action::Disable | Action::Off | Action::Down
        )
}

/// What is wanted of one mask, with "all" spelt out.
pub fn resolve<T: Copy + Ord>(
    wanted: &Wanted<T>,
    mask: &Mask<T>,
    choice: &Choice<T>,
) -> BTreeSet<T> {
    wanted
        .clone()
        .unwrap_or_else(|| mask.part_of(&choice.supported))
}

fn check_action(action: Action, port: &NodePort) -> Result<()> {
    let name = action.name();
    if action.is_physical() && !port.node.info.is_switch {
        bail!(
            Usage,
            "{name} is for switch ports only, and {port} is a host port, which nothing could reach once it is down; \
             use the switch port at the other end of its cable"
        );
    }
    if action.is_physical() && port.is_internal() {
        bail!(
            Usage,
            "{name} needs a link, and {port} is inside the switch; name a port from 1 up"
        );
    }
    match action {
        Action::Arm => check_transition(
            name,
            port,
            LinkState::Initialize,
            LinkState::Armed,
            "bring its link up, or run down first",
        ),
        Action::Active => check_transition(
            name,
            port,
            LinkState::Armed,
            LinkState::Active,
            "run arm at both ends first",
        ),
        _ => Ok(()),
    }
}

/// A logical state can be entered only from the one before it. A port that is already there passes too.
fn check_transition(
    name: &str,
    port: &NodePort,
    from: LinkState,
    to: LinkState,
    advice: &str,
) -> Result<()> {
    let state = port.info.state();
    if state != from && state != to {
        bail!(
            Usage,
            "{name} needs a port in state {from:?}, and {port} is {}; {advice}",
            port.state_text()
        );
    }
    Ok(())
}

fn check_setting(Setting { name, value }: &Setting, port: &NodePort) -> Result<()> {
    let speeds = port.speeds();
    match value {
        Value::Plain(field @ (PortInfo::MTU | PortInfo::VLS), code) => {
            if let Some(excess) = beyond_support(name, *field, *code, port) {
                bail!(Usage, "{excess}");
            }
        }
        Value::Plain(..) if !port.is_addressable() => {
            bail!(
                Usage,
                "a switch keeps its {name} on port 0, not on {port}; name port 0"
            )
        }
        Value::Plain(..) => {}
        _ if port.is_internal() => bail!(
            Usage,
            "{name} needs a link, and {port} is inside the switch"
        ),
        Value::Speeds(Some(wanted)) if !wanted.contains(&Speed::Sdr) => bail!(
            Usage,
            "speed {} ({} only) is reserved, because it removes the SDR fallback: if training at that speed fails \
             after a reset, {port} goes down and stays down. Keep SDR in the mask: speed sdr,{}. If a port is already \
             down for this reason, the way back is {}",
            BASE_SPEEDS.encode(wanted),
            list(wanted),
            list(wanted).to_lowercase(),
            link::restoring_fallback(port)
        ),
        Value::Speeds(wanted) => check_supported(name, wanted, &BASE_SPEEDS, &speeds, port)?,
        Value::ExtendedSpeeds(wanted) => {
            check_supported(name, wanted, &EXTENDED_SPEEDS, &speeds, port)?
        }
        Value::Widths(wanted) => check_supported(name, wanted, &WIDTHS, &port.widths(), port)?,
        Value::Fdr10(on)
            if port.vendor.is_none() || (*on && !speeds.supported.contains(&Speed::Fdr10)) =>
        {
            bail!(
                Usage,
                "{port} does not support FDR10, only {}",
                list(&speeds.supported)
            )
        }
        Value::Fdr10(_) => {}
    }
    Ok(())
}

fn check_supported<T>(
    name: &str,
    wanted: &Wanted<T>,
    mask: &Mask<T>,
    choice: &Choice<T>,
    port: &NodePort,
) -> Result<()>
where
    T: Copy + Ord + Display,
{
    if mask.part_of(&choice.supported).is_empty() {
        bail!(
            Usage,
            "{port} supports nothing that {name} sets, only {}",
            list(&choice.supported)
        );
    }
    let missing = &resolve(wanted, mask, choice) - &choice.supported;
    if !missing.is_empty() {
        bail!(
            Usage,
            "{port} does not support {}, only {}",
            list(&missing),
            list(&choice.supported)
        );
    }
    Ok(())
}

/// The risk of a mask that has nothing in common with what the peer enables.
fn disjoint<T>(
    name: &str,
    wanted: &Wanted<T>,
    mask: &Mask<T>,
    port_choice: &Choice<T>,
    peer_choice: &Choice<T>,
    peer: &NodePort,
) -> Option<String>
where
    T: Copy + Ord + Display,
{
    let ours = resolve(wanted, mask, port_choice);
    let theirs = mask.part_of(&peer_choice.enabled);
    if ours.is_empty() || theirs.is_empty() || !ours.is_disjoint(&theirs) {
        return None;
    }
    Some(format!(
        "{name} {} shares no {name} with its peer {peer}, which enables {}",
        list(&ours),
        list(&theirs)
    ))
}

fn beyond_support(name: &str, field: Field, code: u64, port: &NodePort) -> Option<String> {
    let most = match field {
        PortInfo::MTU => port.info.get(PortInfo::MTU_SUPPORTED),
        PortInfo::VLS => port.info.get(PortInfo::VLS_SUPPORTED),
        _ => return None,
    };
    (code > most).then(|| {
        format!(
            "{name} asks for {}, and {port} supports {} at most",
            plain_text(field, code),
            plain_text(field, most)
        )
    })
}

/// A field's value as people know it.
pub fn plain_text(field: Field, value: u64) -> String {
    let decoded = match field {
        PortInfo::MTU => mad::mtu_bytes(value).map(|bytes| format!("{bytes} bytes")),
        PortInfo::VLS => mad::virtual_lanes(value).map(|lanes| format!("VL0-{}", lanes - 1)),
        PortInfo::M_KEY => Some(format!("{value:#018x}")),
        _ => None,
    };
    decoded.unwrap_or_else(|| value.to_string())
}
