//! The operations of the `port` command, as typed.

use std::collections::BTreeSet;
use std::fmt::Display;

use crate::fabric::target::{key, lid, number};
use crate::model::error::{Result, bail};
use crate::model::fabric::mad::{self, Field, PortInfo};
use crate::model::ib_rates::{
    BASE_SPEEDS, EXTENDED_SPEEDS, Mask, NO_EXTENDED_SPEED, Speed, WIDTHS, Width, list,
};

/// An operation that takes no value. One at most goes in a command.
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
        let entry = ACTIONS.iter().find(|(_, action)| *action == self);
        let (name, _) = entry.expect("every action is listed");
        name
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

impl Setting {
    pub fn is_m_key(&self) -> bool {
        matches!(self.value, Value::Plain(PortInfo::M_KEY, _))
    }

    /// Whether it is a single field of PortInfo, as opposed to a choice of speeds or widths.
    pub fn is_plain(&self) -> bool {
        matches!(self.value, Value::Plain(..))
    }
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
            let is_word = |name: &str| name.eq_ignore_ascii_case(word);
            if let Some((_, action)) = ACTIONS.into_iter().find(|(name, _)| is_word(name)) {
                operations.add_action(action)?;
            } else if let Some(name) = SETTINGS.into_iter().find(|name| is_word(name)) {
                operations.add_setting(name, words.next())?;
            } else {
                let actions = ACTIONS.map(|(name, _)| name).join(", ");
                let settings = SETTINGS.join(", ");
                bail!(
                    Usage,
                    "'{word}' is not an operation; choose from {actions}, or with a value {settings}"
                );
            }
        }
        if let Some(action @ (Action::Query | Action::Clear)) = operations.action
            && let Some(setting) = operations.settings.first()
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

    fn add_action(&mut self, action: Action) -> Result<()> {
        if let Some(other) = self.action {
            bail!(
                Usage,
                "{} and {} cannot go in one command; run one after the other",
                other.name(),
                action.name()
            );
        }
        self.action = Some(action);
        Ok(())
    }

    fn add_setting(&mut self, name: &'static str, text: Option<&String>) -> Result<()> {
        if self.settings.iter().any(|setting| setting.name == name) {
            bail!(Usage, "{name} is given twice; give it once");
        }
        let Some(text) = text else {
            bail!(Usage, "{name} needs a value after it");
        };
        let value = parse_value(name, text)?;
        self.settings.push(Setting { name, value });
        Ok(())
    }

    pub fn is_query(&self) -> bool {
        self.settings.is_empty() && self.action.is_none_or(|action| action == Action::Query)
    }

    pub fn starts_training(&self) -> bool {
        self.action.is_some_and(Action::starts_training)
    }
}

fn parse_value(name: &str, text: &str) -> Result<Value> {
    let at_most = |most: u64| match number(name, text)? {
        value if value <= most => Ok(value),
        _ => bail!(Usage, "{name} {text} is out of range; give 0 to {most}"),
    };
    Ok(match name {
        "speed" => Value::Speeds(parse_mask(name, text, &BASE_SPEEDS, 15)?),
        "espeed"
            if text.eq_ignore_ascii_case("none") || number(name, text) == Ok(NO_EXTENDED_SPEED) =>
        {
            Value::ExtendedSpeeds(Some(BTreeSet::new()))
        }
        "espeed" => Value::ExtendedSpeeds(parse_mask(name, text, &EXTENDED_SPEEDS, 31)?),
        "width" => Value::Widths(parse_mask(name, text, &WIDTHS, 255)?),
        "fdr10" => Value::Fdr10(at_most(1)? == 1),
        "vls" => match number(name, text)? {
            code if mad::virtual_lanes(code).is_some() => Value::Plain(PortInfo::VLS, code),
            _ => bail!(
                Usage,
                "vls {text} is reserved; give 1 to 5, for 1, 2, 4, 8 or 15 virtual lanes"
            ),
        },
        "mtu" => Value::Plain(PortInfo::MTU, parse_mtu_code(text)?),
        "lid" => Value::Plain(PortInfo::LID, lid(name, text)?.into()),
        "smlid" => Value::Plain(PortInfo::SM_LID, lid(name, text)?.into()),
        "lmc" => Value::Plain(PortInfo::LMC, at_most(7)?),
        "mkey" => Value::Plain(PortInfo::M_KEY, key(name, text)?),
        "mkeylease" => Value::Plain(PortInfo::M_KEY_LEASE, at_most(0xffff)?),
        _ => Value::Plain(PortInfo::M_KEY_PROTECTION, at_most(3)?),
    })
}

/// Takes a size in bytes, or the code that PortInfo has for it.
fn parse_mtu_code(text: &str) -> Result<u64> {
    let typed = number("mtu", text)?;
    for code in 1..=5 {
        let bytes = mad::mtu_bytes(code).map(u64::from);
        if typed == code || bytes == Some(typed) {
            return Ok(code);
        }
    }
    bail!(
        Usage,
        "mtu {text} is reserved; give 256, 512, 1024, 2048 or 4096, or 1 to 5"
    )
}

/// Takes a number, names joined by commas, or `all`. The number `all_code` also means all that the port supports.
fn parse_mask<T: Copy + Ord + Display>(
    name: &str,
    text: &str,
    bits: &Mask<T>,
    all_code: u64,
) -> Result<Wanted<T>> {
    let every: BTreeSet<T> = bits.decode(u64::MAX).collect();
    let most = bits.encode(&every);
    let help = format!(
        "give names from {}, a mask from 1 to {most}, or all",
        list(&every).to_lowercase()
    );
    match number(name, text) {
        Ok(mask) if mask == all_code => return Ok(None),
        Ok(mask) if (1..=most).contains(&mask) => return Ok(Some(bits.decode(mask).collect())),
        Ok(_) => bail!(Usage, "{name} {text} is reserved; {help}"),
        Err(_) if text.eq_ignore_ascii_case("all") => return Ok(None),
        Err(_) => {}
    }
    let mut wanted = BTreeSet::new();
    for word in text.split(',').map(str::trim) {
        let known = every
            .iter()
            .find(|value| value.to_string().eq_ignore_ascii_case(word));
        let Some(&value) = known else {
            let hint = misplaced_speed_hint(word);
            bail!(Usage, "{name} does not take '{word}'{hint}; {help}");
        };
        wanted.insert(value);
    }
    Ok(Some(wanted))
}

fn misplaced_speed_hint(word: &str) -> &'static str {
    match word.to_lowercase().as_str() {
        "sdr" | "ddr" | "qdr" => " (it goes with speed)",
        "fdr" | "edr" | "hdr" | "ndr" => " (it goes with espeed)",
        "fdr10" => " (write fdr10 1)",
        "xdr" => " (espeed all enables it)",
        _ => "",
    }
}
