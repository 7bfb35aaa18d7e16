//! A command line split into flags, before any value or combination is judged.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::{Arg, ArgAction, Command, value_parser};

use crate::cli::foreign;
use crate::cli::test::{is_typed, shortest_name};

/// Flags are known by their long names.
pub struct Line {
    /// The strict parser, which reads the line once it has been changed.
    command: Command,
    /// The values of each flag, in the order given. A switch has none.
    flags: BTreeMap<String, Vec<OsString>>,
    host: Option<OsString>,
    /// One for each change.
    pub warnings: Vec<String>,
}

/// A parser with the flags of `strict` that takes any value and any combination.
fn loosened(strict: &Command) -> Command {
    let host = Arg::new("host").value_parser(value_parser!(OsString));
    let mut loose = Command::new("loose").disable_help_flag(true).arg(host);
    for flag in strict.get_arguments() {
        let Some(long) = flag.get_long() else {
            continue;
        };
        if ["help", "version"].contains(&long) {
            continue;
        }
        let aliases = flag.get_all_aliases().unwrap_or_default();
        let value_count = foreign::inert_value_count(long).map(Into::into);
        let value_count = value_count.or(flag.get_num_args()).unwrap_or_default();
        let mut copy = Arg::new(long.to_string())
            .long(long.to_string())
            .short(flag.get_short())
            .aliases(aliases.into_iter().map(String::from));
        if value_count.takes_values() {
            copy = copy
                .action(ArgAction::Append)
                .num_args(value_count)
                .require_equals(flag.is_require_equals_set())
                .allow_negative_numbers(true)
                .value_parser(value_parser!(OsString));
        } else {
            copy = copy.action(ArgAction::Count);
        }
        loose = loose.arg(copy);
    }
    loose
}

impl Line {
    /// None if the line asks for help or has an unknown flag, which the strict parser explains.
    pub fn split(strict: &Command, arguments: &[OsString]) -> Option<Self> {
        let mut command = strict.clone();
        command.build();
        let loose = loosened(&command);
        let matches = loose.clone().try_get_matches_from(arguments).ok()?;
        let mut flags = BTreeMap::new();
        for flag in loose.get_arguments() {
            let Some(long) = flag.get_long() else {
                continue;
            };
            if !is_typed(flag, &matches) {
                continue;
            }
            let mut values = Vec::new();
            if flag.get_action().takes_values() {
                values.extend(matches.get_raw(long).into_iter().flatten().map(Into::into));
            }
            flags.insert(long.to_string(), values);
        }
        Some(Self {
            command,
            flags,
            host: matches.get_one::<OsString>("host").cloned(),
            warnings: Vec::new(),
        })
    }

    /// The line as it now stands, without the program's name.
    pub fn arguments(&self) -> Vec<OsString> {
        let mut arguments = Vec::new();
        for (long, values) in &self.flags {
            if values.is_empty() {
                arguments.push(format!("--{long}").into());
            }
            for value in values {
                let mut argument = OsString::from(format!("--{long}="));
                argument.push(value);
                arguments.push(argument);
            }
        }
        if let Some(host) = &self.host {
            arguments.extend(["--".into(), host.clone()]);
        }
        arguments
    }

    pub fn has(&self, long: &str) -> bool {
        self.flags.contains_key(long)
    }

    /// The last value, which is the one that counts.
    pub fn value(&self, long: &str) -> Option<String> {
        let value = self.flags.get(long)?.last()?;
        Some(value.to_string_lossy().into())
    }

    pub fn is(&self, long: &str, word: &str) -> bool {
        self.value(long)
            .is_some_and(|value| value.eq_ignore_ascii_case(word))
    }

    /// The flag's value, if the strict parser would refuse it.
    pub fn refused_value(&self, long: &str) -> Option<String> {
        let value = self.value(long)?;
        let parser = self.flag(long).get_value_parser().clone();
        let alone = Command::new("value").arg(Arg::new("value").value_parser(parser));
        match alone.try_get_matches_from(["value", "--", &value]) {
            Ok(_) => None,
            Err(_) => Some(value),
        }
    }

    /// Takes the flag off the line, if it is there. `why` follows "has no effect".
    pub fn ignore(&mut self, long: &str, why: &str) {
        if self.has(long) {
            self.warn(long, &format!("has no effect {why}"));
            self.flags.remove(long);
        }
    }

    /// `change` follows the flag and its old value in the warning.
    pub fn replace(&mut self, long: &str, value: impl ToString, change: &str) {
        self.warn(long, change);
        self.flags
            .insert(long.into(), vec![value.to_string().into()]);
    }

    fn warn(&mut self, long: &str, remark: &str) {
        let mut typed = shortest_name(self.flag(long));
        if let Some(value) = self.value(long) {
            typed += &format!(" {value}");
        }
        self.warnings.push(format!("{typed} {remark}"));
    }

    fn flag(&self, long: &str) -> &Arg {
        let mut flags = self.command.get_arguments();
        flags
            .find(|flag| flag.get_long() == Some(long))
            .expect("only the parser's own flags are on the line")
    }
}
