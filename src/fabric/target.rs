//! How users name a port, and how the name becomes a node.

use std::io::IsTerminal;
use std::sync::Arc;

use super::client::Client;
use super::discover;
use super::walk::Walker;
use crate::model::error::{Error, Result, bail, error};
use crate::model::fabric::answer::Failure;
use crate::model::fabric::mad::{Agent, Attribute, DirectedRoute, Field, Request, UNICAST_LIDS};
use crate::model::fabric::node::{Node, guid_text};
use crate::text::output;

#[derive(Clone, Copy)]
pub enum TargetKind {
    Lid,
    /// `sm_lid` overrides the local port's word on where the subnet manager is.
    Guid {
        sm_lid: Option<u16>,
    },
    Directed,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Lid(u16),
    Guid { guid: u64, sm_lid: Option<u16> },
    Directed(DirectedRoute),
}

/// Decimal, or hexadecimal after `0x`.
pub fn number(what: &str, text: &str) -> Result<u64> {
    let digits = text.trim().to_lowercase();
    let value = match digits.strip_prefix("0x") {
        Some(hexadecimal) => u64::from_str_radix(hexadecimal, 16),
        None => digits.parse(),
    };
    let Ok(value) = value else {
        bail!(
            Usage,
            "{what} '{text}' is not a number; write it as 12 or 0xc"
        )
    };
    let differs_as_octal = u64::from_str_radix(&digits, 8).is_ok_and(|octal| octal != value);
    if digits.starts_with('0') && differs_as_octal {
        bail!(
            Usage,
            "{what} '{text}' is ambiguous, since ibportstate would read it as octal; drop the leading zero"
        );
    }
    Ok(value)
}

pub fn lid(what: &str, text: &str) -> Result<u16> {
    match u16::try_from(number(what, text)?) {
        Ok(lid) if UNICAST_LIDS.contains(&lid) => Ok(lid),
        _ => bail!(
            Usage,
            "{what} {text} is not a port's LID; those run from 1 to 49151 (0xbfff)"
        ),
    }
}

/// `ask`, or ibportstate's `x`, reads the key from stdin, where other users cannot see it. No message repeats a key.
pub fn key(what: &str, text: &str) -> Result<u64> {
    let mut typed = text.to_string();
    if ["ask", "x"].contains(&text.to_lowercase().as_str()) {
        let line = if std::io::stdin().is_terminal() {
            output::warn(format_args!("type the key for {what}:"));
            console::Term::stderr().read_secure_line()
        } else {
            std::io::stdin().lines().next().unwrap_or(Ok(String::new()))
        };
        typed = line.map_err(|cause| error!(Usage, "cannot read the key for {what}: {cause}"))?;
    }
    number(what, &typed).map_err(|_| {
        error!(Usage, "{what} takes a 64-bit key, as 0x and hex digits or in decimal, or `ask` to read it from stdin")
    })
}

impl Target {
    pub fn parse(kind: TargetKind, text: &str) -> Result<Self> {
        match kind {
            TargetKind::Directed => text.parse().map(Self::Directed),
            TargetKind::Lid if text.contains(',') => {
                bail!(Usage, "'{text}' is not a LID; add -D for a directed route")
            }
            TargetKind::Lid if number("LID", text)? > u32::MAX.into() => {
                bail!(Usage, "'{text}' is not a LID; add -G for a port GUID")
            }
            TargetKind::Lid => lid("LID", text).map(Self::Lid),
            TargetKind::Guid { sm_lid } => {
                // sysfs prints a GUID as four groups of hex digits, and ibnetdiscover without the 0x.
                let digits = text.trim().replace(':', "");
                let guid = match u64::from_str_radix(&digits, 16) {
                    Ok(guid) if digits.len() == 16 => guid,
                    _ => number("GUID", text)?,
                };
                Ok(Self::Guid { guid, sm_lid })
            }
        }
    }

    /// A host is reached through the very port that is named.
    pub fn locate(&self, walker: &mut Walker, client: &mut Client) -> Result<Arc<Node>> {
        match *self {
            Self::Directed(ref route) => Walker::follow(client, route),
            Self::Lid(lid) => walker.reach(client, lid),
            Self::Guid { guid, sm_lid } => locate_guid(walker, client, guid, sm_lid),
        }
    }
}

fn locate_guid(
    walker: &mut Walker,
    client: &mut Client,
    guid: u64,
    sm_lid: Option<u16>,
) -> Result<Arc<Node>> {
    let Some(lid) = ask_administrator(client, guid, sm_lid)? else {
        if let Some(lid) = sm_lid {
            bail!(
                Path,
                "no subnet manager answers at LID {lid}; correct -s or leave it out"
            );
        }
        return search(client, guid);
    };
    let node = walker.reach(client, lid)?;
    if node.info.port_guid != guid {
        bail!(
            Path,
            "the subnet manager gives LID {lid} for port GUID {}, but {} has that LID; make it sweep again",
            guid_text(guid),
            node.name
        );
    }
    Ok(node)
}

/// The LID of a port GUID, or None if no subnet manager answers.
fn ask_administrator(client: &mut Client, guid: u64, sm_lid: Option<u16>) -> Result<Option<u16>> {
    const RECORD_LID: Field = Field::at(0, 16);
    const RECORD_PORT_GUID: Field = Field::at(192, 64);
    const MATCH_PORT_GUID: u64 = 1 << 8;
    const NO_RECORDS: u16 = 3 << 8;
    let local = client.local.general_services();
    let lid = sm_lid.unwrap_or(local.sm_lid);
    if !UNICAST_LIDS.contains(&lid) || !local.is_active() {
        return Ok(None);
    }
    let mut record = [0; 32];
    RECORD_PORT_GUID.set(&mut record, guid);
    let agent = Agent::Administrator {
        lid,
        sl: local.sm_sl,
        components: MATCH_PORT_GUID,
    };
    match client.ask(Request::get(&agent, Attribute::NodeRecord, 0u8).with(&record))? {
        Ok(record) => Ok(Some(RECORD_LID.get(&record) as u16)),
        Err(Failure::Silent) => Ok(None),
        Err(Failure::Rejected(NO_RECORDS)) => Err(unknown_guid("the subnet manager knows", guid)),
        Err(failure) => bail!(
            Peer,
            "the subnet manager at LID {lid} {failure}; name the port by LID or with -D"
        ),
    }
}

fn search(client: &mut Client, guid: u64) -> Result<Arc<Node>> {
    output::warn(format_args!(
        "no subnet manager answers; searching the subnet for {}",
        guid_text(guid)
    ));
    let mut nodes = discover::subnet(client)?.nodes.into_iter();
    nodes
        .find(|node| node.info.port_guid == guid)
        .ok_or_else(|| unknown_guid("the subnet has", guid))
}

fn unknown_guid(source: &str, guid: u64) -> Error {
    error!(
        Path,
        "{source} no port with GUID {}; -G takes the port GUID that ibstat shows, not the node GUID",
        guid_text(guid)
    )
}
