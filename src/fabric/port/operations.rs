//! The operations of the `port` command, as typed.

use std::collections::BTreeSet;
use std::fmt::Display;

use crate::fabric::target::{key, lid, number};
use crate::model::error::{Result, bail, error};
use crate::model::fabric::mad::{self, Field, PortInfo};
use crate::model::ib_rates::{
    BASE_SPEEDS, EXTENDED_SPEEDS, Mask, NO_EXTENDED_SPEED, Speed, WIDTHS, Width, list,
};

/// An operation that takes no value. One at most goes in an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Query,
    Enable,
    Disable,
    Reset,
    On,
    Off,
    Down,
    Arm,
    Active,
    Clear,
}

const ACTIONS: [(&str, Action); 10] = [
    ("query", Action::Query),
    ("enable", Action::Enable),
    ("disable", Action::Disable),
    ("reset", Action::Reset),
    ("on", Action::On),
    ("off", Action::Off),
    ("down", Action::Down),
    ("arm", Action::Arm),
    ("active", Action::Active),
    ("clear", Action::Clear),
];

const SETTINGS: [&str; 12] = [
    "speed",
    "espeed",
    "fdr10",
    "width",
    "vls",
    "mtu",
    "lid",
    "smlid",
    "lmc",
    "mkey",
    "mkeylease",
    "mkeyprot",
];

impl Action {
    pub fn name(self) -> &'static str {
        ACTIONS
            .iter()
            .find(|(_, action)| *action == self)
            .expect("every action is listed")
            .0
    }

    /// Whether it acts on the physical link.
    pub fn is_physical(self) -> bool {
        self.starts_training() || matches!(self, Self::Disable | Self::Off)
    }

    pub fn starts_training(self) -> bool {
        matches!(self, Self::Enable | Self::Reset | Self::On)
    }
}

/// None stands for everything that the port supports.
pub type Wanted<T> = Option<BTreeSet<T>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Speeds(Wanted<Speed>),
    ExtendedSpeeds(Wanted<Speed>),
    Fdr10(bool),
    Widths(Wanted<Width>),
    Plain(Field, u64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub name: &'static str,
    pub value: Value,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Operations {
    pub(super) action: Option<Action>,
    pub(super) settings: Vec<Setting>,
}

impl Operations {
    pub fn parse(words: &[String]) -> Result<Self> {
        let mut operations = Self::default();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            if let Some(&(name, action)) = ACTIONS
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(word))
            {
                if let Some(other) = operations.action.replace(action) {
                    bail!(
                        Usage,
                        "{} and {name} cannot go in one command; run one after the other",
                        other.name()
                    );
                }
            } else if let Some(name) = SETTINGS
                .into_iter()
                .find(|name| name.eq_ignore_ascii_case(word))
            {
                if operations
                    .settings
                    .iter()
                    .any(|setting| setting.name == name)
                {
                    bail!(Usage, "{name} is given twice; give it once");
                }
                let text = words
                    .next()
                    .ok_or_else(|| error!(Usage, "{name} needs a value after it"))?;
                operations.settings.push(Setting {
                    name,
                    value: value(name, text)?,
                });
            } else {
                let (actions, settings) = (
                    ACTIONS.map(|(name, _)| name).join(", "),
                    SETTINGS.join(", "),
                );
                bail!(
                    Usage,
                    "'{word}' is not an operation; choose from {actions}, or with a value {settings}"
                );
            }
        }
        if let (Some(action @ (Action::Query | Action::Clear)), Some(setting)) =
            (operations.action, operations.settings.first())
        {
            bail!(
                Usage,
                "{} and {} cannot go in one command; run one after the other",
                action.name(),
                setting.name
            );
        }
        Ok(operations)
    }

    pub fn is_query(&self) -> bool {
        self.settings.is_empty() && self.action.is_none_or(|action| action == Action::Query)
    }

    pub fn starts_training(&self) -> bool {
        self.action.is_some_and(Action::starts_training)
    }
}

fn value(name: &str, text: &str) -> Result<Value> {
    let at_most = |most: u64| match number(name, text)? {
        value if value <= most => Ok(value),
        _ => bail!(Usage, "{name} {text} is out of range; give 0 to {most}"),
    };
    Ok(match name {
        "speed" => Value::Speeds(mask(name, text, &BASE_SPEEDS, 15)?),
        "espeed"
            if text.eq_ignore_ascii_case("none") || number(name, text) == Ok(NO_EXTENDED_SPEED) =>
        {
            Value::ExtendedSpeeds(Some(BTreeSet::new()))
        }
        "espeed" => Value::ExtendedSpeeds(mask(name, text, &EXTENDED_SPEEDS, 31)?),
        "width" => Value::Widths(mask(name, text, &WIDTHS, 255)?),
        "fdr10" => Value::Fdr10(at_most(1)? == 1),
        "vls" => match number(name, text)? {
            code if mad::virtual_lanes(code).is_some() => Value::Plain(PortInfo::VLS, code),
            _ => bail!(
                Usage,
                "vls {text} is reserved; give 1 to 5, for 1, 2, 4, 8 or 15 virtual lanes"
            ),
        },
        "mtu" => {
            let typed = number(name, text)?;
            let code = (1..=5)
                .find(|&code| code == typed || mad::mtu_bytes(code).map(u64::from) == Some(typed));
            let reserved = || {
                error!(
                    Usage,
                    "mtu {text} is reserved; give 256, 512, 1024, 2048 or 4096, or 1 to 5"
                )
            };
            Value::Plain(PortInfo::MTU, code.ok_or_else(reserved)?)
        }
        "lid" => Value::Plain(PortInfo::LID, lid(name, text)?.into()),
        "smlid" => Value::Plain(PortInfo::SM_LID, lid(name, text)?.into()),
        "lmc" => Value::Plain(PortInfo::LMC, at_most(7)?),
        "mkey" => Value::Plain(PortInfo::M_KEY, key(name, text)?),
        "mkeylease" => Value::Plain(PortInfo::M_KEY_LEASE, at_most(0xffff)?),
        _ => Value::Plain(PortInfo::M_KEY_PROTECTION, at_most(3)?),
    })
}

/// A number, names joined by commas, or `all`.
fn mask<T: Copy + Ord + Display>(
    name: &str,
    text: &str,
    bits: &Mask<T>,
    all: u64,
) -> Result<Wanted<T>> {
    let every: BTreeSet<T> = bits.decode(u64::MAX).collect();
    let most = bits.encode(&every);
    let help = format!(
        "give names from {}, a mask from 1 to {most}, or all",
        list(&every).to_lowercase()
    );
    match number(name, text) {
        Ok(mask) if mask == all => return Ok(None),
        Ok(mask) if (1..=most).contains(&mask) => return Ok(Some(bits.decode(mask).collect())),
        Ok(_) => bail!(Usage, "{name} {text} is reserved; {help}"),
        Err(_) if text.eq_ignore_ascii_case("all") => return Ok(None),
        Err(_) => {}
    }
    let by_name = |word: &str| {
        let elsewhere = match word.to_lowercase().as_str() {
            "sdr" | "ddr" | "qdr" => " (it goes with speed)",
            "fdr" | "edr" | "hdr" | "ndr" => " (it goes with espeed)",
            "fdr10" => " (write fdr10 1)",
            "xdr" => " (espeed all enables it)",
            _ => "",
        };
        let known = every
            .iter()
            .find(|value| value.to_string().eq_ignore_ascii_case(word));
        known
            .copied()
            .ok_or_else(|| error!(Usage, "{name} does not take '{word}'{elsewhere}; {help}"))
    };
    text.split(',')
        .map(str::trim)
        .map(by_name)
        .collect::<Result<_>>()
        .map(Some)
}
