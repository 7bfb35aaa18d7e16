//! Runs between two hosts as one HTML page.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use maud::{Markup, html};

use super::blocks;
use super::page_parts::{self, card, folded, is_empty, note_list, section};
use super::plot::{self, Chart, Curve, Series, svg};
use super::tables::{self, MAX_SIDE_BY_SIDE, RunStatus};
use crate::analysis::stored::facts::{self, Facts};
use crate::analysis::stored::{self, Stored, measured};
use crate::model::report::{Finding, Latency, Outcome};
use crate::text::number::{counted, figure, size};
use crate::text::output::printable;
use crate::text::table::Table;

pub fn page(title: &str, runs: &[Stored]) -> String {
    let curves = plot::curves(runs);
    let body = html! {
        (page_parts::header(title, &tables::provenance(runs)))
        @if let Some(warning) = tables::software_warning(runs) {
            p class="notice" { (warning) }
        }
        (problems(runs))
        @if let [run] = runs { (tiles(run)) }
        div class="cards" {
            @for chart in plot::charts(&curves) { (chart_card(&chart)) }
        }
        (section("Findings", finding_cards(runs)))
        @if let [run] = runs {
            (section("Results", html! { div class="card" { (results(run)) } }))
            (section("Set-up", set_up(&run.facts, &tables::counters(run))))
        } @else {
            (several_runs(runs, &curves))
        }
    };
    page_parts::document(title, body)
}

fn problems(runs: &[Stored]) -> Markup {
    let mut lines = Vec::new();
    for run in runs {
        for problem in run.problems() {
            lines.push(html! { p { b { (printable(&run.name)) } " " (printable(&problem)) } });
        }
    }
    html! {
        @if !lines.is_empty() {
            div class="notice bad" { (folded(&lines)) }
        }
    }
}

/// The figures that someone would quote from a single run.
fn tiles(run: &Stored) -> Markup {
    let Some(best) = run.headline() else {
        return html! {};
    };
    let tiles = match &best.latency_us {
        Some(latency) => latency_tiles(best, latency),
        None => bandwidth_tiles(run, best),
    };
    html! { div class="tiles" { (tiles) } }
}

fn bandwidth_tiles(run: &Stored, best: &Outcome) -> Markup {
    let mpps = |outcome: &Outcome| outcome.arrived_mpps().unwrap_or(0.0);
    let by_mpps = |a: &&Outcome, b: &&Outcome| mpps(a).total_cmp(&mpps(b));
    let busiest = run.results().iter().max_by(by_mpps).unwrap_or(best);
    let loaded = best.loaded_latency_us.as_ref();
    let loaded_p99 = loaded.and_then(|latency| measured(latency.p99));
    html! {
        (tile("Bandwidth", best.arrived_gbit_per_s(), "Gb/s", best))
        (tile("Message rate", busiest.arrived_mpps(), "Mpps", busiest))
        (tile("Share of line rate", best.arrived_line_rate_percent(), "%", best))
        (tile("Slowest interval", stored::slowest_gbit_per_s(best), "Gb/s", best))
        (tile("p99 under load", loaded_p99, "µs", best))
        @if let Some(tcp) = &run.report.body.tcp_baseline {
            (page_parts::tile("TCP baseline", &figure(tcp.gbit_per_s), "Gb/s", Some("same addresses")))
        }
    }
}

fn latency_tiles(best: &Outcome, latency: &Latency) -> Markup {
    html! {
        (tile("Median", measured(latency.p50), "µs", best))
        (tile("p99", measured(latency.p99), "µs", best))
        (tile("p99.9", measured(latency.p99_9), "µs", best))
        (tile("Maximum", measured(latency.max), "µs", best))
        // perftest's timed runs record only a mean.
        @if latency.p50 == 0.0 {
            (tile("Mean", measured(latency.mean), "µs", best))
        }
    }
}

/// A figure of `outcome`, or nothing if it was not measured.
fn tile(name: &str, value: Option<f64>, unit: &str, outcome: &Outcome) -> Markup {
    let Some(value) = value else {
        return html! {};
    };
    let caption = format!("at {}", size(outcome.size_bytes));
    page_parts::tile(name, &figure(value), unit, Some(&caption))
}

fn chart_card(chart: &Chart) -> Markup {
    let caption = html! {
        ul class="legend" {
            @for series in chart.legend() {
                li class=(legend_class(series)) { i {} (printable(&series.legend)) }
            }
        }
        p { (printable(chart.note.trim_end())) }
    };
    page_parts::figure_card(
        &chart.title,
        svg::WIDTH,
        svg::HEIGHT,
        &svg::plot(chart),
        caption,
    )
}

fn legend_class(series: &Series) -> String {
    if series.is_reference() {
        "level".into()
    } else {
        format!("s{}", series.colour)
    }
}

struct RunFinding<'a> {
    run: &'a Stored,
    finding: &'a Finding,
}

impl RunFinding<'_> {
    fn has_same_text(&self, other: &Self) -> bool {
        self.finding.message == other.finding.message && self.finding.advice == other.finding.advice
    }
}

/// One card for each code, since a hundred runs on one host repeat the same finding. Advice comes last.
fn finding_cards(runs: &[Stored]) -> Markup {
    let mut by_code: BTreeMap<(bool, &str), Vec<RunFinding>> = BTreeMap::new();
    for run in runs {
        for finding in &run.report.findings {
            let is_advice = !finding.is_fault();
            by_code
                .entry((is_advice, &finding.code))
                .or_default()
                .push(RunFinding { run, finding });
        }
    }
    html! {
        @for found in by_code.values() {
            div class="card finding" {
                (page_parts::finding_code(found[0].finding))
                (folded(&message_lines(found, runs.len())))
                (folded(&advice_lines(found)))
            }
        }
    }
}

/// Neighbouring runs with the same text share a line. Its tooltip is the first one's evidence.
fn message_lines(found: &[RunFinding], run_count: usize) -> Vec<Markup> {
    let mut lines = Vec::new();
    for same in found.chunk_by(RunFinding::has_same_text) {
        let RunFinding { run, finding } = same[0];
        let evidence = facts::flatten("", &finding.evidence.clone().into());
        lines.push(html! {
            p title=(printable(&facts::listed(&evidence))) {
                @if run_count > 1 {
                    b {
                        (printable(&run.name))
                        @if same.len() > 1 { " and " (same.len() - 1) " more" }
                    }
                    " "
                }
                (printable(&finding.message))
            }
        });
    }
    lines
}

fn advice_lines(found: &[RunFinding]) -> Vec<Markup> {
    let mut distinct: BTreeSet<&str> = found
        .iter()
        .map(|each| each.finding.advice.as_str())
        .collect();
    distinct.remove("");
    let line = |advice| html! { p class="advice" { "Try: " (printable(advice)) } };
    distinct.into_iter().map(line).collect()
}

fn results(run: &Stored) -> Markup {
    let content = html! {
        @if !run.report.body.command.is_empty() {
            pre { (printable(&tables::command(run))) }
        }
        (tables::results(run).to_html())
        (note_list(&tables::notes(run)))
    };
    if is_empty(&content) {
        return html! { p { "No result was recorded." } };
    }
    content
}

/// Two columns of cards: the settings, and the hardware.
fn set_up(facts: &Facts, counters: &Table) -> Markup {
    let settings = card("Settings", &tables::settings(facts));
    let hardware = html! {
        (card("Hosts and adapters", &tables::ends(facts)))
        (card("Counters that moved", counters))
    };
    let mut columns = vec![settings, hardware];
    columns.retain(|column| !is_empty(column));
    html! {
        @if !columns.is_empty() {
            div class="set-up" {
                @for column in columns { div { (column) } }
            }
        }
    }
}

/// A row for each run that opens to its details, then what the runs do and do not share.
fn several_runs(runs: &[Stored], curves: &[Curve]) -> Markup {
    let mut colours = HashMap::new();
    for curve in curves {
        for run in &curve.runs {
            colours.insert(&run.name, curve.colour);
        }
    }
    let differing_keys = tables::differing(runs);
    let differs = |key: &str| differing_keys.binary_search(&key).is_ok();
    let rows = html! {
        div class="card runs" {
            @for run in runs {
                (run_row(run, colours[&run.name], &facts_where(run, differs)))
            }
        }
    };
    let shared_facts = facts_where(&runs[0], |key| !differs(key));
    html! {
        (section(&counted(runs.len(), "run"), rows))
        @if runs.len() <= MAX_SIDE_BY_SIDE {
            (section("What differs", differences(runs)))
        }
        (section("What all runs share", set_up(&shared_facts, &Table::default())))
    }
}

fn facts_where(run: &Stored, is_wanted: impl Fn(&str) -> bool) -> Facts {
    let mut facts = run.facts.clone();
    facts.retain(|key, _| is_wanted(key));
    facts
}

fn run_row(run: &Stored, colour: usize, own_facts: &Facts) -> Markup {
    let status = tables::status(run);
    let badge = match status {
        RunStatus::Ok | RunStatus::Passed => "badge good",
        _ => "badge bad",
    };
    let labels = facts::listed(&run.report.body.labels);
    let about = blocks::dotted(&[run.test(), &run.route(), &labels]);
    html! {
        details class={ "run s" (colour) } {
            summary {
                i {}
                b { (printable(&run.name)) }
                span class="about" { (printable(&about)) }
                span class="best" { (tables::headline(run)) }
                span class=(badge) { (status.to_string()) }
            }
            div class="inside" {
                (results(run))
                (set_up(own_facts, &tables::counters(run)))
            }
        }
    }
}

fn differences(runs: &[Stored]) -> Markup {
    let table = tables::differences(runs);
    html! {
        @if !table.is_empty() {
            div class="card" { (table.to_html()) }
        }
    }
}
