//! perftest's stdout as stored runs. A log may hold many runs, both ends of each, and other text between them,
//! and each line may have a prefix.

mod line;
mod passage;
mod prefix;
mod run;

use std::collections::{BTreeMap, HashMap, HashSet};

use self::line::Content;
use self::passage::{Line, Passage, Passages};
use super::Refusal;
use crate::analysis::stored::Stored;

const MAX_MIB: usize = 64;
const MAX_RUNS: usize = 20_000;
/// perftest's lines are a tenth of this.
const MAX_LINE_BYTES: usize = 2000;

pub struct Log {
    pub runs: Vec<Stored>,
    /// What the log leaves in doubt, worded to follow its name.
    pub warnings: Vec<String>,
}

/// None if the text holds nothing that perftest printed.
pub fn read(text: &str) -> Result<Option<Log>, Refusal> {
    if text.len() > MAX_MIB << 20 {
        return Err(format!(
            "is not JSON, and is larger than the limit of {MAX_MIB} MiB for a log of perftest; split it"
        ));
    }
    let Passages { all, stray_row, .. } = Passages::sort(lines_of(text));
    if all.len() > MAX_RUNS {
        return Err(format!(
            "holds {} runs of perftest, and the limit is {MAX_RUNS}; split it",
            all.len()
        ));
    }
    let stray_row = stray_row.map(|number| {
        format!(
            "has rows under no heading, from line {number}, so their test and unit cannot be told; \
             keep perftest's banner and its '#bytes' line"
        )
    });
    if all.is_empty() {
        return stray_row.map_or(Ok(None), Err);
    }
    let passages = one_end_of_each(all);
    let has_several_sources = passages
        .iter()
        .any(|passage| passage.source != passages[0].source);
    let stored = |passage: &Passage| {
        let source = has_several_sources.then(|| ("source".into(), passage.source.clone()));
        passage.stored(BTreeMap::from_iter(source))
    };
    let mut runs: Vec<Stored> = passages.iter().map(stored).collect();
    if runs.len() > 1 {
        for (run, number) in runs.iter_mut().zip(1..) {
            run.part = Some(format!("run {number}"));
        }
    }
    if runs.iter().all(|run| run.results().is_empty())
        && let Some(cause) = &runs[0].report.error
    {
        return Err(format!(
            "is a log of perftest with no usable result: {cause}"
        ));
    }
    let mut warnings = Vec::from_iter(stray_row);
    warnings.extend(both_ends_mixed(&passages));
    warnings.extend(taken_as_repeats(&passages, &runs));
    Ok(Some(Log { runs, warnings }))
}

fn lines_of(text: &str) -> Vec<Line> {
    let mut lines = Vec::new();
    let whole_lines = text
        .lines()
        .flat_map(|line| line.trim_end_matches('\r').split('\r'));
    for (text, number) in whole_lines.zip(1..) {
        if text.len() > MAX_LINE_BYTES {
            continue;
        }
        if let Some((prefix, content)) = line::read(&line::tidied(text)) {
            let is_dated = matches!(content, Content::Title(_) | Content::Heading(_));
            lines.push(Line {
                number,
                source: prefix::source(prefix),
                time: is_dated.then(|| prefix::time(prefix)).flatten(),
                content,
            });
        }
    }
    if do_prefixes_count(&lines) {
        for line in &mut lines {
            line.source = prefix::without_numbers(&line.source);
        }
    }
    lines
}

/// A number before a line may be a rank, or may count lines or seconds. It counts if it parts a row from its heading.
fn do_prefixes_count(lines: &[Line]) -> bool {
    let headings = lines
        .iter()
        .filter(|line| matches!(line.content, Content::Heading(_)));
    let sources: HashSet<&str> = headings.map(|line| line.source.as_str()).collect();
    let names: HashSet<String> = sources
        .iter()
        .map(|source| prefix::without_numbers(source))
        .collect();
    lines.iter().any(|line| {
        matches!(&line.content, Content::Row(row) if row.figures.len() >= 2)
            && !sources.contains(line.source.as_str())
            && names.contains(&prefix::without_numbers(&line.source))
    })
}

/// Where a log has both ends of a run, keeps the client's, so that one run does not pose as two repeats.
fn one_end_of_each(passages: Vec<Passage>) -> Vec<Passage> {
    // Only a client's banner has a TX depth, unless both ends send.
    let weight = |passage: &Passage| {
        let is_client = passage.settings.iter().any(|(key, _)| *key == "TX_depth");
        (is_client, passage.rows.len())
    };
    let mut kept: Vec<Passage> = Vec::new();
    let mut unpaired = HashMap::new();
    for passage in passages {
        let (local, remote) = (passage.local_qps.clone(), passage.remote_qps.clone());
        match unpaired.remove(&(remote.clone(), local.clone())) {
            Some(place) if weight(&passage) > weight(&kept[place]) => kept[place] = passage,
            Some(_) => {}
            None => {
                if !local.is_empty() && local != remote {
                    unpaired.insert((local, remote), kept.len());
                }
                kept.push(passage);
            }
        }
    }
    kept
}

fn both_ends_mixed(passages: &[Passage]) -> Option<String> {
    let mut passages = passages.iter();
    let mixed = passages.find(|passage| passage.has_both_ends() && passage.has_rival_rows())?;
    Some(format!(
        "mixes the rows of a client and its server, from line {}. They cannot be told apart, so both are kept, as repeats",
        mixed.first_line
    ))
}

/// perftest's banner leaves out many flags, so runs that look alike may have differed.
fn taken_as_repeats(passages: &[Passage], runs: &[Stored]) -> Option<String> {
    let mut first_lines = HashMap::new();
    for (passage, run) in passages.iter().zip(runs) {
        let kind = (run.test(), run.identity());
        let line = passage.first_line;
        let of_kind: &mut HashMap<u32, usize> = first_lines.entry(kind).or_default();
        for outcome in run.results().iter().filter(|_| passage.time.is_none()) {
            let earlier = *of_kind.entry(outcome.size_bytes).or_insert(line);
            if earlier != line {
                return Some(format!(
                    "has runs that cannot be told apart, such as those at lines {earlier} and {line}, so they count as \
                     repeats. If their flags or hosts differed, give each a file of its own"
                ));
            }
        }
    }
    None
}
