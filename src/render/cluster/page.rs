//! Cluster runs as a page, and their heat maps as one SVG sheet.

use std::fmt::Write;

use super::heat::{self, HEIGHT, Map, WIDTH};
use super::tables;
use crate::analysis::stored::StoredCluster;
use crate::model::report::Finding;
use crate::model::report::cluster::{ClusterReport, Standing};
use crate::render::html::{card, folded, frame, section};
use crate::render::sheet::paragraph;
use crate::text::number::figure;
use crate::text::table::{Table, markup};

const MAX_ROWS: usize = 16;

pub fn page(title: &str, runs: &[StoredCluster]) -> String {
    let mut body = String::new();
    for StoredCluster { name, report, .. } in runs {
        let cluster = &report.body;
        let mut about = vec![
            tables::verdict(report),
            cluster.started_at.clone(),
            crate::analysis::stored::facts::listed(&cluster.labels),
        ];
        about.retain(|part| !part.is_empty());
        let heading = if runs.len() > 1 {
            format!("{title}: {name}")
        } else {
            title.into()
        };
        let _ = writeln!(
            body,
            "<header><h1>{}</h1><p>{}</p></header>",
            markup(&heading),
            markup(&about.join(" · "))
        );
        body += &one(report);
    }
    frame(title, &body)
}

fn one(report: &ClusterReport) -> String {
    let cluster = &report.body;
    let mut html: String = tables::software_warning(cluster)
        .map(|text| format!("<p class=\"notice\">{text}</p>\n"))
        .unwrap_or_default();
    html.extend(
        report
            .error
            .iter()
            .map(|cause| format!("<p class=\"notice bad\">{}</p>\n", markup(&cause.message))),
    );
    html += &tiles(report);
    html += &folded(report.findings.iter().map(finding).collect());
    let map = |Map { title, note, svg }: Map| {
        format!(
            "<figure class=\"card\"><h3>{title}</h3><svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"img\" aria-label=\"{title}\">\
             {svg}</svg><figcaption><p>{note}</p></figcaption></figure>\n"
        )
    };
    let rounds = if cluster.rounds.len() > MAX_ROWS {
        "Slowest rounds"
    } else {
        "Rounds"
    };
    let cards = heat::maps(cluster).into_iter().map(map).chain([
        card("Hosts, worst first", &tables::ranks(cluster, MAX_ROWS)),
        card("Worst flows", &tables::worst(cluster)),
        card(rounds, &tables::rounds(cluster, MAX_ROWS)),
    ]);
    let _ = writeln!(
        html,
        "<div class=\"cards\">{}</div>",
        cards.collect::<String>()
    );
    html += &section(
        "Retests",
        &card("Run with the cluster idle", &tables::retests(cluster)),
    );
    let notes: String = tables::remarks(cluster)
        .iter()
        .map(|note| format!("<li>{}</li>", markup(note)))
        .collect();
    let settings =
        crate::analysis::stored::facts::flatten("", &serde_json::json!(cluster.settings));
    let settings = Table::default()
        .words("setting", settings.keys())
        .words("value", settings.values());
    let set_up = format!(
        "<div class=\"card\"><pre>{}</pre><ul class=\"notes\">{notes}</ul><details class=\"more\"><summary>Settings</summary>{}</details></div>",
        markup(&cluster.command.join(" ")),
        settings.to_html()
    );
    html + &section("Set-up", &set_up) + "<br>"
}

fn tiles(report: &ClusterReport) -> String {
    let cluster = &report.body;
    let worst = cluster
        .summary
        .iter()
        .flat_map(|summary| &summary.worst)
        .find_map(|flow| cluster.figure(flow));
    let bad = tables::count(
        cluster,
        &[Standing::Slow, Standing::MissedThreshold, Standing::Failed],
    );
    let fairness = cluster
        .rounds
        .iter()
        .filter_map(|round| round.fairness)
        .reduce(f64::min);
    let tiles = [
        (
            "Median flow",
            cluster.median().map(figure),
            cluster.unit().into(),
        ),
        ("Worst flow", worst.map(figure), cluster.unit().into()),
        (
            "Bad flows",
            Some(bad.to_string()),
            format!("of {}", tables::count(cluster, &[])),
        ),
        (
            "Fairness",
            fairness
                .filter(|_| cluster.pattern.shares_ports())
                .map(|index| format!("{index:.3}")),
            "of 1".into(),
        ),
    ];
    let tile = |(name, value, unit): (&str, Option<String>, String)| {
        Some(format!(
            "<div class=\"card\"><span>{name}</span><b>{} <small>{unit}</small></b></div>",
            value?
        ))
    };
    format!(
        "<div class=\"tiles\">{}</div>\n",
        tiles.into_iter().filter_map(tile).collect::<String>()
    )
}

fn finding(finding: &Finding) -> String {
    let causes = finding
        .evidence
        .get("findings")
        .and_then(|causes| causes.as_array())
        .into_iter()
        .flatten();
    let causes: String = causes
        .filter_map(|cause| Some(format!("<li>{}</li>", markup(cause["message"].as_str()?))))
        .collect();
    let causes = if causes.is_empty() {
        causes
    } else {
        format!("<ul class=\"notes\">{causes}</ul>")
    };
    let [code, message, advice] =
        [&finding.code, &finding.message, &finding.advice].map(|text| markup(text));
    format!(
        "<div class=\"card finding\"><code>{code}</code><p>{message}</p>{causes}<p class=\"advice\">Try: {advice}</p></div>\n"
    )
}

pub fn sheet(title: &str, runs: &[StoredCluster]) -> String {
    let (title, width, mut y) = (markup(title), WIDTH + 48.0, 44.0);
    let mut body =
        format!(r#"<text x="24" y="38" font-size="20" font-weight="700">{title}</text>"#);
    for StoredCluster { name, report, .. } in runs {
        let facts = [format!("{name}: {}", tables::verdict(report))].into_iter();
        for fact in facts.chain(tables::software_warning(&report.body).map(Into::into)) {
            body += &paragraph(&fact, "#586174", 24.0, &mut y, WIDTH);
        }
        for finding in report.findings.iter().take(3) {
            body += &paragraph(&finding.message, "#b4232a", 24.0, &mut y, WIDTH);
        }
        for Map { title, note, svg } in heat::maps(&report.body) {
            let heading =
                format!(r#"<text y="30" font-size="15" font-weight="600">{title}</text>"#);
            let _ = writeln!(
                body,
                r#"<g transform="translate(24 {y})">{heading}<g transform="translate(0 30)">{svg}</g></g>"#
            );
            y += HEIGHT + 30.0;
            body += &paragraph(&note, "#586174", 24.0, &mut y, WIDTH);
        }
    }
    let height = y + 24.0;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
         font-family=\"Inter, Helvetica, Arial, sans-serif\" font-size=\"12\" fill=\"#1b2230\">\n\
         <title>{title}</title><rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{body}</svg>\n"
    )
}
