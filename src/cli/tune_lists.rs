//! Lists on the command line of `tune`, which limit its search to their values.

use std::ffi::OsString;

use clap::{ArgMatches, Command};

use super::suite::cases::parse;
use super::suite::line::{self, Flag, Line};
use super::tune;
use crate::model::error::{Result, bail};
use crate::model::spec::{Posting, Test};
use crate::tune::Lists;

pub struct ListedTune {
    test: Test,
    line: Line,
    host: Option<String>,
}

impl ListedTune {
    /// None unless this is `rdmabench tune TEST` with a list.
    pub fn find(arguments: &[OsString]) -> Option<Self> {
        let [_, command, name, ..] = arguments else {
            return None;
        };
        let test = Test::named(name.to_str()?).filter(|_| command == "tune")?;
        let command = line::with_lists(tune::command_of(test));
        let matches = command.clone().try_get_matches_from(&arguments[2..]).ok()?;
        let line = Line::new(&command, &matches);
        let host = matches.get_one::<String>("host").cloned();
        line.has_lists().then_some(Self { test, line, host })
    }

    /// Returns the exit code.
    pub fn run(self) -> Result<u8> {
        let (test, matches, lists) = self.read()?;
        tune::run_test(test, &matches, &lists)
    }

    /// The search starts from the first value of each list, which is the one in the matches.
    pub fn read(self) -> Result<(Test, ArgMatches, Lists)> {
        let mut command = tune::command_of(self.test);
        let mut lists = Lists::default();
        let mut start = self.line.clone();
        for flag in start.flags.iter_mut().filter(|flag| flag.is_list()) {
            let values = flag.list();
            for value in &values {
                let matches = read_alone(&mut command, flag.with_value(value))?;
                add_value(&mut lists, flag, &matches)?;
            }
            *flag = flag.with_value(values[0]);
        }
        if start.find(&["dualport"]).is_some() {
            // With -O, -q counts the QPs of each of two ports.
            lists.qps.iter_mut().for_each(|qps| *qps *= 2);
        }
        let mut words = start.words();
        words.extend(self.host.map(Into::into));
        Ok((self.test, parse(&mut command, words)?, lists))
    }
}

fn read_alone(command: &mut Command, flag: Flag) -> Result<ArgMatches> {
    parse(command, Line { flags: vec![flag] }.words())
}

/// `matches` holds one value of `flag`.
fn add_value(lists: &mut Lists, flag: &Flag, matches: &ArgMatches) -> Result<()> {
    let number = |id: &str| matches.get_one::<u32>(id).copied();
    match flag.long.as_str() {
        "threads" => lists.threads.extend(number("threads")),
        "qp" => lists.qps.extend(number("qp")),
        "tx-depth" => lists.tx_depth.extend(number("tx_depth")),
        "post_list" => lists.post_list.push(number("post_list")),
        "cq-mod" => lists.cq_moderation.extend(number("cq_moderation")),
        "inline_size" => lists.inline_bytes.push(number("inline")),
        "posting" => match matches.get_one("posting") {
            Some(&Posting::Only(method)) => lists.posting.push(Some(method)),
            _ => bail!(
                Usage,
                "tune chooses among methods, and auto is none; list direct, wr or send"
            ),
        },
        _ => bail!(
            Usage,
            "tune does not search {}; give it one value, or run the list without tune",
            flag.name
        ),
    }
    Ok(())
}
