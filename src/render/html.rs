//! One page that needs no script and makes no request.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Write;

use super::plot::{self, COLOURS, Chart, Curve, svg};
use super::tables::{self, MAX_SIDE_BY_SIDE};
use crate::analysis::stored;
use crate::analysis::stored::facts::{self, Facts};
use crate::analysis::stored::{Stored, measured};
use crate::model::report::{Finding, Outcome};
use crate::text::number::{counted, figure, size};
use crate::text::table::{Table, markup};

/// Longer lists of problems fold the rest away.
const MAX_UNFOLDED: usize = 5;

pub fn page(title: &str, runs: &[Stored]) -> String {
    let curves = plot::curves(runs);
    let mut body = format!(
        "<header><h1>{}</h1><p>{}</p></header>\n",
        markup(title),
        markup(&tables::provenance(runs))
    );
    body.extend(
        tables::software_warning(runs)
            .map(|warning| format!("<p class=\"notice\">{warning}</p>\n")),
    );
    body += &problems(runs);
    if let [run] = runs {
        body += &tiles(run);
    }
    body += &format!(
        "<div class=\"cards\">{}</div>\n",
        plot::charts(&curves)
            .iter()
            .map(figure_of)
            .collect::<String>()
    );
    body += &section("Findings", &findings(runs));
    body += &match runs {
        [run] => {
            section(
                "Results",
                &format!("<div class=\"card\">{}</div>", results(run)),
            ) + &section("Set-up", &set_up(&run.facts, tables::counters(run)))
        }
        _ => several(runs, &curves),
    };
    frame(title, &body)
}

pub fn frame(title: &str, body: &str) -> String {
    let mut style = include_str!("page.css").to_owned();
    for (index, colour) in COLOURS.iter().enumerate() {
        let _ = writeln!(style, ".s{index} {{ --series: {colour} }}");
        let _ = writeln!(
            style,
            "figure:has(.s{index}:hover) .series:not(.s{index}) {{ opacity: .15 }}"
        );
    }
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{}</title>\n<style>\n{style}</style>\n</head>\n<body>\n<main>\n{body}\
         <footer>Made by rdmabench {}. Gb/s is 10<sup>9</sup> bits of payload a second.</footer>\n</main>\n</body>\n</html>\n",
        markup(title),
        env!("CARGO_PKG_VERSION"),
    )
}

pub fn section(heading: &str, content: &str) -> String {
    if content.is_empty() {
        String::new()
    } else {
        format!("<section><h2>{heading}</h2>\n{content}</section>\n")
    }
}

pub fn card(heading: &str, table: &Table) -> String {
    if table.is_empty() {
        String::new()
    } else {
        format!(
            "<div class=\"card\"><h3>{heading}</h3>{}</div>",
            table.to_html()
        )
    }
}

/// The first few items, and the rest behind a click.
pub fn folded(mut items: Vec<String>) -> String {
    if items.len() > MAX_UNFOLDED + 1 {
        let rest = items.split_off(MAX_UNFOLDED);
        items.push(format!(
            "<details class=\"more\"><summary>{} more</summary>{}</details>",
            rest.len(),
            rest.concat()
        ));
    }
    items.concat()
}

fn problems(runs: &[Stored]) -> String {
    let of_run = |run: &Stored| -> Vec<_> {
        let line =
            |problem: &String| format!("<p><b>{}</b> {}</p>\n", markup(&run.name), markup(problem));
        tables::problems(run).iter().map(line).collect()
    };
    match folded(runs.iter().flat_map(of_run).collect()) {
        lines if lines.is_empty() => lines,
        lines => format!("<div class=\"notice bad\">{lines}</div>\n"),
    }
}

/// The figures that someone would quote from a lone run.
fn tiles(run: &Stored) -> String {
    let Some(best) = run.headline() else {
        return String::new();
    };
    let at = |outcome: &Outcome| format!("at {}", size(outcome.size_bytes));
    let mut tiles = Vec::new();
    if best.latency_us.is_none() {
        let busiest = run
            .results()
            .iter()
            .max_by(|a, b| a.measurement.mpps.total_cmp(&b.measurement.mpps))
            .unwrap_or(best);
        tiles.push(("Bandwidth", stored::gbit_per_s(best), "Gb/s", at(best)));
        tiles.push(("Message rate", stored::mpps(busiest), "Mpps", at(busiest)));
        tiles.push((
            "Share of line rate",
            stored::line_rate_percent(best),
            "%",
            at(best),
        ));
        tiles.push((
            "Slowest interval",
            best.measurement.min_gbit_per_s,
            "Gb/s",
            at(best),
        ));
        let loaded = best
            .loaded_latency_us
            .as_ref()
            .and_then(|latency| measured(latency.p99));
        tiles.push(("p99 under load", loaded, "µs", at(best)));
        tiles.push((
            "TCP baseline",
            run.report
                .body
                .tcp_baseline
                .as_ref()
                .map(|tcp| tcp.gbit_per_s),
            "Gb/s",
            "same addresses".into(),
        ));
    }
    if let Some(latency) = &best.latency_us {
        let times = [
            ("Median", latency.p50),
            ("p99", latency.p99),
            ("p99.9", latency.p99_9),
            ("Maximum", latency.max),
        ];
        tiles.extend(times.map(|(name, us)| (name, measured(us), "µs", at(best))));
        tiles.push((
            "Mean",
            measured(latency.mean).filter(|_| latency.p50 == 0.0),
            "µs",
            at(best),
        ));
    }
    let tile = |(name, value, unit, caption): (&str, Option<f64>, &str, String)| {
        Some(format!(
            "<div class=\"card\"><span>{name}</span><b>{} <small>{unit}</small></b><span>{caption}</span></div>",
            figure(value?)
        ))
    };
    format!(
        "<div class=\"tiles\">{}</div>\n",
        tiles.into_iter().filter_map(tile).collect::<String>()
    )
}

fn figure_of(chart: &Chart) -> String {
    let entry = |series: &&plot::Series| {
        let class = if series.is_reference() {
            "level".into()
        } else {
            format!("s{}", series.colour)
        };
        format!(
            "<li class=\"{class}\"><i></i>{}</li>",
            markup(&series.legend)
        )
    };
    format!(
        "<figure class=\"card\"><h3>{title}</h3><svg viewBox=\"0 0 {} {}\" role=\"img\" aria-label=\"{title}\">{}</svg>\
         <figcaption><ul class=\"legend\">{}</ul><p>{}</p></figcaption></figure>\n",
        svg::WIDTH,
        svg::HEIGHT,
        svg::plot(chart),
        chart.legend().iter().map(entry).collect::<String>(),
        markup(chart.note.trim_end()),
        title = markup(&chart.title),
    )
}

/// One card for each code, since a hundred runs on one host repeat the same finding.
fn findings(runs: &[Stored]) -> String {
    let mut by_code: BTreeMap<&str, Vec<(&Stored, &Finding)>> = BTreeMap::new();
    for run in runs {
        run.report.findings.iter().for_each(|finding| {
            by_code
                .entry(&finding.code)
                .or_default()
                .push((run, finding))
        });
    }
    let mut cards = String::new();
    for (code, found) in by_code {
        let mut lines = Vec::new();
        for same in
            found.chunk_by(|a, b| (&a.1.message, &a.1.advice) == (&b.1.message, &b.1.advice))
        {
            let (run, finding) = same[0];
            let who = match same.len() {
                _ if runs.len() == 1 => String::new(),
                1 => format!("<b>{}</b> ", markup(&run.name)),
                count => format!("<b>{} and {} more</b> ", markup(&run.name), count - 1),
            };
            let evidence = facts::listed(&facts::flatten("", &finding.evidence.clone().into()));
            lines.push(format!(
                "<p title=\"{}\">{who}{}</p>",
                markup(&evidence),
                markup(&finding.message)
            ));
        }
        let advice: BTreeSet<_> = found
            .iter()
            .map(|(_, finding)| &finding.advice)
            .filter(|text| !text.is_empty())
            .collect();
        let advice = advice
            .into_iter()
            .map(|text| format!("<p class=\"advice\">Try: {}</p>", markup(text)))
            .collect();
        let _ = writeln!(
            cards,
            "<div class=\"card finding\"><code>{}</code>{}{}</div>",
            markup(code),
            folded(lines),
            folded(advice)
        );
    }
    cards
}

fn results(run: &Stored) -> String {
    let mut html = String::new();
    if !run.report.body.command.is_empty() {
        let _ = write!(html, "<pre>{}</pre>", markup(&tables::command(run)));
    }
    html += &tables::results(run).to_html();
    let notes: String = tables::notes(run)
        .iter()
        .map(|note| format!("<li>{}</li>", markup(note)))
        .collect();
    if !notes.is_empty() {
        let _ = write!(html, "<ul class=\"notes\">{notes}</ul>");
    }
    if html.is_empty() {
        "<p>No result was recorded.</p>".into()
    } else {
        html
    }
}

fn set_up(facts: &Facts, counters: Table) -> String {
    let (settings, rest) = (
        card("Settings", &tables::settings(facts)),
        card("Hosts and adapters", &tables::ends(facts)) + &card("Counters that moved", &counters),
    );
    let columns: String = [settings, rest]
        .iter()
        .filter(|cards| !cards.is_empty())
        .map(|cards| format!("<div>{cards}</div>"))
        .collect();
    if columns.is_empty() {
        columns
    } else {
        format!("<div class=\"set-up\">{columns}</div>\n")
    }
}

/// A row for each run that opens to its details, then what the runs do and do not share.
fn several(runs: &[Stored], curves: &[Curve]) -> String {
    let colours: HashMap<_, _> = curves
        .iter()
        .flat_map(|curve| curve.runs.iter().map(|run| (&run.name, curve.colour)))
        .collect();
    let differing = tables::differing(runs);
    let only = |run: &Stored, differs: bool| -> Facts {
        let wanted = run
            .facts
            .iter()
            .filter(|(key, _)| differing.binary_search(&key.as_str()).is_ok() == differs);
        wanted
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    };
    let mut rows = String::new();
    for run in runs {
        let standing = tables::standing(run);
        let about = [
            run.test().to_owned(),
            run.route(),
            facts::listed(&run.report.body.labels),
        ];
        let about: Vec<_> = about.into_iter().filter(|part| !part.is_empty()).collect();
        let _ = writeln!(
            rows,
            "<details class=\"run s{}\"><summary><i></i><b>{}</b><span class=\"about\">{}</span><span class=\"best\">{}</span>\
             <span class=\"badge {}\">{standing}</span></summary><div class=\"inside\">{}{}</div></details>",
            colours[&run.name],
            markup(&run.name),
            markup(&about.join(" · ")),
            tables::headline(run),
            if matches!(standing, "ok" | "passed") {
                "good"
            } else {
                "bad"
            },
            results(run),
            set_up(&only(run, true), tables::counters(run)),
        );
    }
    let mut html = section(
        &counted(runs.len(), "run"),
        &format!("<div class=\"card runs\">{rows}</div>"),
    );
    if runs.len() <= MAX_SIDE_BY_SIDE {
        let table = tables::differences(runs);
        html += &section(
            "What differs",
            &if table.is_empty() {
                String::new()
            } else {
                format!("<div class=\"card\">{}</div>", table.to_html())
            },
        );
    }
    html + &section(
        "What all runs share",
        &set_up(&only(&runs[0], false), Table::default()),
    )
}
