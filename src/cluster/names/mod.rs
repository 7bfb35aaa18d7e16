//! Lists of hosts and of pairs, as people type them and as Slurm abbreviates them.

mod host_line;

use std::collections::{HashMap, HashSet};

use super::schedule::Pair;
use crate::model::report::cluster::MAX_RANKS;
pub use crate::ssh::login::without_user;
use crate::ssh::login::{self, MAX_NAME_BYTES, is_ipv6, is_login};

const MAX_PAIRS: usize = 1 << 20;

/// The error names the line, and is worded to follow the name of the list.
pub type Parsed<Value> = Result<Value, String>;

/// The words of each line that has any, with its number. A separator inside brackets belongs to a range.
fn lines(text: &str) -> impl Iterator<Item = (usize, Vec<&str>)> {
    let lines = text
        .split('\n')
        .flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'));
    let words = lines.map(|line| {
        let mut in_range = false;
        let separates = move |letter: char| {
            in_range = letter == '[' || (in_range && letter != ']');
            !in_range && (letter.is_whitespace() || ",;".contains(letter))
        };
        let words = line.split('#').next().unwrap_or(line).split(separates);
        words
            .map(|word| word.trim_matches(['"', '\u{feff}']))
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
    });
    (1..).zip(words).filter(|(_, words)| !words.is_empty())
}

/// The numbers of `01-03,7`, as wide as they were written.
fn numbers(ranges: &str) -> Parsed<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first = first.trim();
        let last = last.trim();
        let number = |text: &str| {
            if text.len() > 10 || text.starts_with('+') {
                return None;
            }
            text.parse::<u32>().ok()
        };
        let Some((low, high)) = number(first)
            .zip(number(last))
            .filter(|(low, high)| low <= high)
        else {
            return Err(format!(
                "[{ranges:.40}] is not a rising range of numbers, such as [01-16] or [1,3,5-8]"
            ));
        };
        let width = first.len();
        for number in (low..=high).take(MAX_RANKS + 1) {
            numbers.push(format!("{number:0width$}"));
        }
        if numbers.len() > MAX_RANKS {
            return Err(too_many());
        }
    }
    Ok(numbers)
}

fn too_many() -> String {
    format!("there are more than the limit of {MAX_RANKS} hosts")
}

/// The names that a word such as `rack[1-2]-node[01-16]` stands for. None can be taken for an option or by a shell.
fn expand(word: &str) -> Parsed<Vec<String>> {
    let mut names = vec![String::new()];
    let mut rest = word;
    while let Some((before, after)) = rest.split_once('[') {
        let (ranges, after) = after
            .split_once(']')
            .ok_or_else(|| format!("'{word:.60}' lacks its closing ]"))?;
        let numbers = numbers(ranges)?;
        if names.len() * numbers.len() > MAX_RANKS {
            return Err(too_many());
        }
        if names[0].len() + before.len() > MAX_NAME_BYTES {
            break;
        }
        names = names
            .iter()
            .flat_map(|name| {
                numbers
                    .iter()
                    .map(move |end| format!("{name}{before}{end}"))
            })
            .collect();
        rest = after;
    }
    let complete = |name: String| match name + rest {
        name if is_login(&name) => Ok(name),
        _ => Err(login::refusal(word)),
    };
    names.into_iter().map(complete).collect()
}

/// The hosts of a list or a host file, each once and in order of first mention. Each may be `USER@HOST`.
pub fn hosts(text: &str) -> Parsed<Vec<String>> {
    let mut hosts: Vec<String> = Vec::new();
    // The line of each host's first mention, and its place in `hosts`.
    let mut seen = HashMap::new();
    // Schedulers name a host once for each slot, and a range is costly to expand again.
    let mut seen_entries = HashSet::new();
    for (line, words) in lines(text) {
        let here = |cause: String| format!("line {line}: {cause}");
        for entry in host_line::entries(&words).map_err(here)? {
            if !seen_entries.insert(entry.clone()) {
                continue;
            }
            for host in expand(&entry).map_err(here)? {
                let key = without_user(&host).to_ascii_lowercase();
                let (first, index) = *seen.entry(key).or_insert((line, hosts.len()));
                if index == hosts.len() {
                    hosts.push(host);
                } else if !hosts[index].eq_ignore_ascii_case(&host) {
                    return Err(here(format!(
                        "{host} is already on line {first} with another user; give each host one user"
                    )));
                }
            }
            if hosts.len() > MAX_RANKS {
                return Err(here(too_many()));
            }
        }
    }
    Ok(hosts)
}

#[derive(Clone, Debug, PartialEq)]
pub struct NamedPair {
    pub line: usize,
    pub ends: [String; 2],
}

/// Each line is a sender and a receiver. Two ranges pair off in order, and a lone host pairs with all of a range.
pub fn pairs(text: &str) -> Parsed<Vec<NamedPair>> {
    let mut pairs = Vec::new();
    for (line, words) in lines(text) {
        let here = |cause: String| format!("line {line}: {cause}");
        let [from, to] = words[..] else {
            return Err(here(format!(
                "a pair is two hosts or rank numbers, and this line has {}",
                words.len()
            )));
        };
        let from = expand(from).map_err(here)?;
        let to = expand(to).map_err(here)?;
        if from.len() != to.len() && from.len().min(to.len()) > 1 {
            return Err(here(format!(
                "the ranges hold {} and {} hosts; make them equal",
                from.len(),
                to.len()
            )));
        }
        let ends = from
            .iter()
            .cycle()
            .zip(to.iter().cycle())
            .take(from.len().max(to.len()));
        pairs.extend(ends.map(|(from, to)| NamedPair {
            line,
            ends: [from.clone(), to.clone()],
        }));
        if pairs.len() > MAX_PAIRS {
            return Err(here(format!(
                "there are more than the limit of {MAX_PAIRS} pairs; use --pattern all-pairs"
            )));
        }
    }
    if pairs.is_empty() {
        Err("holds no pair; put two hosts on each line".into())
    } else {
        Ok(pairs)
    }
}

/// Finds ranks by number or by host, in any letter case and with or without the domain.
pub struct Directory {
    size: usize,
    ranks: HashMap<String, Vec<u32>>,
    /// Whether a rank's host is unknown, since it never joined.
    has_gaps: bool,
}

fn short(host: &str) -> &str {
    if host.parse::<std::net::IpAddr>().is_ok() {
        host
    } else {
        host.split('.').next().unwrap_or(host)
    }
}

impl Directory {
    pub fn new<'a>(hosts: impl IntoIterator<Item = Option<&'a str>>) -> Self {
        let mut directory = Self {
            size: 0,
            ranks: HashMap::new(),
            has_gaps: false,
        };
        for (rank, host) in (0..).zip(hosts) {
            directory.size += 1;
            directory.has_gaps |= host.is_none();
            let Some(host) = host.map(str::to_ascii_lowercase) else {
                continue;
            };
            let short_host = short(&host);
            if short_host != host {
                directory
                    .ranks
                    .entry(short_host.into())
                    .or_default()
                    .push(rank);
            }
            directory.ranks.entry(host).or_default().push(rank);
        }
        directory
    }

    /// None for a name that may be that of a rank which never joined.
    pub fn rank(&self, name: &str) -> Parsed<Option<u32>> {
        let key = without_user(name).to_ascii_lowercase();
        let by_host = self
            .ranks
            .get(&key)
            .or_else(|| self.ranks.get(short(&key)))
            .map(Vec::as_slice);
        match (by_host, name.parse::<u32>()) {
            (Some([rank]), _) => Ok(Some(*rank)),
            (Some(ranks), _) => Err(format!(
                "{name} runs {} ranks; give a rank's number",
                ranks.len()
            )),
            (None, Ok(rank)) if (rank as usize) < self.size => Ok(Some(rank)),
            (None, Err(_)) if self.has_gaps => Ok(None),
            _ => Err(format!(
                "{name} is neither a host of this run nor a rank from 0 to {}",
                self.size - 1
            )),
        }
    }

    /// Also returns the first pair that was left out because a name may be that of a rank which never joined.
    pub fn pairs<'a>(&self, named: &'a [NamedPair]) -> Parsed<(Vec<Pair>, Option<&'a NamedPair>)> {
        let mut pairs = Vec::new();
        let mut seen = HashMap::new();
        let mut left_out = None;
        for pair in named {
            let line = pair.line;
            let [from, to] = &pair.ends;
            let rank = |name| {
                self.rank(name)
                    .map_err(|cause| format!("line {line}: {cause}"))
            };
            let Some(ranks) = rank(from)?.zip(rank(to)?) else {
                left_out.get_or_insert(pair);
                continue;
            };
            if ranks.0 == ranks.1 {
                return Err(format!(
                    "line {line}: {from} is paired with itself; name two hosts"
                ));
            }
            if let Some(first) = seen.insert(ranks, line) {
                return Err(format!(
                    "line {line}: {from} to {to} is already on line {first}; list each pair once"
                ));
            }
            pairs.push(ranks);
        }
        Ok((pairs, left_out))
    }
}
