//! The search as people read it.

use crate::model::report::{Candidate, Tuning};
use crate::text::number::{counted, figure};
use crate::text::table::Table;

pub fn summary(tuning: &Tuning) -> String {
    let Tuning {
        candidates,
        seconds,
        window_seconds,
        ..
    } = tuning;
    format!(
        "tried {} in {seconds:.1} s, with windows of {window_seconds:.2} s",
        counted(candidates.len(), "setting")
    )
}

/// The winner, the other finalists, the rest by rate, and then those that could not run.
pub fn table(tuning: &Tuning) -> String {
    let mut rows: Vec<(usize, &Candidate)> = tuning.candidates.iter().enumerate().collect();
    let won = |candidate: &Candidate| Some(candidate.knobs) == tuning.winner;
    let class = |candidate: &Candidate| {
        (
            !won(candidate),
            candidate.refusal.is_some(),
            candidate.finals_mpps.is_empty(),
        )
    };
    let rate = |candidate: &Candidate| candidate.mpps.unwrap_or(0.0);
    rows.sort_by(|(_, one), (_, other)| {
        class(one)
            .cmp(&class(other))
            .then(rate(other).total_cmp(&rate(one)))
    });
    let cells = |cell: fn(&Candidate) -> Option<String>| {
        rows.iter().map(move |(_, candidate)| cell(candidate))
    };
    let labels = rows
        .iter()
        .map(|(index, candidate)| match class(candidate) {
            (false, ..) => "winner",
            (_, true, _) => "refused",
            _ if *index == 0 => "start",
            (.., false) => "finalist",
            _ => "tried",
        });
    let finals = |candidate: &Candidate| {
        let [least, most] =
            [f64::min, f64::max].map(|pick| candidate.finals_mpps.iter().copied().reduce(pick));
        let windows = Some(candidate.finals_mpps.len()).filter(|&count| count > 1)?;
        Some(format!(
            "{} to {} Mpps in {windows} windows",
            figure(least?),
            figure(most?)
        ))
    };
    let table = Table::default()
        .words("", labels)
        .numbers(
            "threads",
            cells(|each| Some(each.knobs.threads.to_string())),
        )
        .numbers("QPs", cells(|each| Some(each.knobs.qps.to_string())))
        .numbers("depth", cells(|each| Some(each.knobs.tx_depth.to_string())))
        .numbers(
            "list",
            cells(|each| {
                Some(
                    each.knobs
                        .post_list
                        .map_or("free".into(), |list| list.to_string()),
                )
            }),
        )
        .numbers(
            "moderation",
            cells(|each| Some(each.knobs.cq_moderation.to_string())),
        )
        .numbers(
            "inline",
            cells(|each| {
                Some(
                    each.knobs
                        .inline_bytes
                        .map_or("auto".into(), |most| most.to_string()),
                )
            }),
        )
        .words(
            "posting",
            cells(|each| each.knobs.posting.map(|method| method.to_string()))
                .map(Option::unwrap_or_default),
        )
        .numbers("Mpps", cells(|each| each.mpps.map(figure)))
        .numbers("Gb/s", cells(|each| each.gbit_per_s.map(figure)))
        .words(
            "",
            rows.iter()
                .map(|(_, each)| each.refusal.clone().or(finals(each)).unwrap_or(" ".into())),
        );
    table.to_text()
}
