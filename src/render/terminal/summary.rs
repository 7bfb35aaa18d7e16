//! The sentences around the table. None starts with a number, so that none is taken for a row.

use super::table::figure;
use crate::model::plan::Settings;
use crate::model::report::{
    End, Features, Measurement, Outcome, RailRecord, Report, Run, Share, Span,
};
use crate::model::spec::{Direction, Exchange, Metric, PostingMethod, Stop};
use crate::text::output::printable;

/// The most shares that are listed one by one.
const MAX_LISTED: usize = 16;

fn rail_line(side: &str, end: &End, rail: &RailRecord) -> String {
    let path = &rail.path;
    let mut parts = vec![format!("{side:<6} {}", end.host)];
    parts.extend(
        path.device
            .as_ref()
            .zip(path.port)
            .map(|(device, port)| format!("{device} port {port}")),
    );
    parts.extend(rail.netdev.clone());
    parts.extend((path.lid != 0).then(|| format!("LID {}", path.lid)));
    parts.extend(
        path.gid
            .filter(|_| path.gid_index.is_some() || path.lid == 0)
            .map(|gid| {
                let (index, kind) = (
                    path.gid_index.map(|index| format!("{index} ")),
                    rail.gid_type.map(|kind| format!(" {kind}")),
                );
                format!(
                    "GID {}{gid}{}",
                    index.unwrap_or_default(),
                    kind.unwrap_or_default()
                )
            }),
    );
    parts.extend(rail.adapter.link.clone());
    parts.extend((!rail.chosen_because.is_empty()).then(|| format!("({})", rail.chosen_because)));
    parts.join("  ")
}

fn settings_line(plan: &Settings) -> String {
    let mut parts = vec![
        format!("{} over {}", plan.test(), plan.transport),
        format!("MTU {}", plan.mtu_bytes),
    ];
    if plan.metric == Metric::Bandwidth {
        let list = plan
            .post_list
            .map_or("all free".into(), |list| list.to_string());
        parts.push(format!(
            "QPs {}, threads {}, depth {}",
            plan.qps, plan.threads, plan.tx_depth
        ));
        parts.push(format!("list {list}, moderation {}", plan.cq_moderation));
    }
    parts.extend(plan.tos.map(|tos| format!("TOS {tos}")));
    let modes = [
        (plan.immediate, "immediate data"),
        (plan.direction == Direction::Both, "both ways"),
        (plan.direction == Direction::ServerToClient, "reversed"),
        (plan.exchange == Exchange::RdmaCm, "rdma_cm"),
        (plan.srq, "SRQ"),
        (plan.events, "events"),
        (plan.flow_control, "flow control"),
    ];
    parts.extend(
        modes
            .into_iter()
            .filter(|(on, _)| *on)
            .map(|(_, name)| name.into()),
    );
    parts.join(", ")
}

fn posting(features: &Features) -> &'static str {
    match features.posting {
        Some(PostingMethod::Direct) => "direct WQEs",
        Some(PostingMethod::Wr) => "ibv_wr_*",
        Some(PostingMethod::Send) => "ibv_post_send",
        // A peer of version 0.1.0 has only the older key.
        None if features.extended_posting => "ibv_wr_*",
        None => "ibv_post_send",
    }
}

fn polling(features: &Features) -> &'static str {
    match features.posting {
        Some(PostingMethod::Direct) => "CQEs read in place",
        _ if features.extended_polling => "extended CQ",
        _ => "plain CQ",
    }
}

/// `side` is "here" or "there". A stock perftest peer has no line, since it tells nothing of its set-up.
fn worker_line(side: &str, end: &End) -> Option<String> {
    let features = end.features.as_ref()?;
    let cores: Vec<String> = end
        .workers
        .iter()
        .filter_map(|worker| Some(worker.cpu?.to_string()))
        .collect();
    let mut parts = vec![if cores.is_empty() {
        "passive".into()
    } else {
        format!("cores {}", cores.join(","))
    }];
    parts.push(format!("{} memory", features.memory.replace('_', " ")));
    parts.extend(
        features
            .memory_numa_node
            .map(|node| format!("NUMA node {node}")),
    );
    parts.extend(features.gpu.as_ref().map(|gpu| {
        format!(
            "{} ({})",
            gpu.name,
            gpu.pcie_distance
                .as_deref()
                .unwrap_or("PCIe distance unknown")
        )
    }));
    if !cores.is_empty() {
        parts.push(posting(features).into());
        parts.push(polling(features).into());
        parts.push(
            if features.thread_domain {
                "thread domain"
            } else {
                "no thread domain"
            }
            .into(),
        );
        parts.push(format!("inline {}", features.inline_bytes));
    }
    Some(format!("{side:<6} {}", parts.join(", ")))
}

pub fn opening(run: &Run, plan: &Settings, cycles: bool) -> Vec<String> {
    let mut lines = vec![settings_line(plan)];
    for (side, end) in [("local", &run.local), ("remote", &run.remote)] {
        lines.extend(
            end.iter()
                .flat_map(|end| end.rails.iter().map(move |rail| rail_line(side, end, rail))),
        );
    }
    for (side, end) in [("here", &run.local), ("there", &run.remote)] {
        lines.extend(end.as_ref().and_then(|end| worker_line(side, end)));
    }
    if let Stop::Time {
        warm_up_seconds,
        window_seconds,
        ..
    } = plan.stop
    {
        lines.push(format!(
            "window {window_seconds} s, after a warm-up of {warm_up_seconds} s"
        ));
    }
    if plan.metric == Metric::Latency {
        let span = if plan.ping_pongs() {
            Span::HalfRoundTrip
        } else {
            Span::RoundTrip
        };
        lines.push(format!(
            "times  {span}, in {}",
            if cycles {
                "clock cycles"
            } else {
                "microseconds"
            }
        ));
    }
    lines.push(String::new());
    lines
}

fn shares(what: &str, shares: &[Share], fairness: Option<f64>) -> Option<String> {
    let rates: Vec<String> = shares
        .iter()
        .take(MAX_LISTED)
        .map(|share| figure(share.gbit_per_s))
        .collect();
    let more = if shares.len() > MAX_LISTED {
        " ..."
    } else {
        ""
    };
    let fairness = fairness.map_or(String::new(), |index| format!(", fairness {index:.3}"));
    (shares.len() > 1).then(|| format!("by {what}: {}{more} Gb/s{fairness}", rates.join(" ")))
}

/// What a row has no column for.
pub fn details(run: &Run, outcome: &Outcome, counters: &[String]) -> Vec<String> {
    let (measured, mut lines) = (&outcome.measurement, Vec::new());
    let rate = |measured: &Measurement| figure(measured.gbit_per_s);
    if let Some((own, peer)) = outcome
        .local
        .sent
        .as_ref()
        .zip(outcome.remote.sent.as_ref())
    {
        lines.push(format!(
            "from the {}: {} Gb/s; from the {}: {} Gb/s",
            run.role,
            rate(own),
            run.role.other(),
            rate(peer)
        ));
    }
    let lossy = run
        .settings
        .as_ref()
        .is_some_and(|plan| !plan.is_reliable());
    match (
        outcome.sent_messages,
        outcome.delivered_messages,
        outcome.lost_messages,
    ) {
        (Some(sent), Some(delivered), Some(lost)) if lossy => {
            lines.push(format!("sent {sent}, delivered {delivered}, lost {lost}"))
        }
        (Some(sent), None, _) if lossy && !outcome.partial => lines.push(format!(
            "sent {sent}; what arrived is unknown without receives at the peer"
        )),
        _ => {}
    }
    lines.extend(outcome.asked_gbit_per_s.map(|asked| {
        format!(
            "paced: asked {} Gb/s of each sender, achieved {}",
            figure(asked),
            rate(measured)
        )
    }));
    lines.extend(
        outcome
            .verified_messages
            .map(|count| format!("verified {count} messages")),
    );
    if let Some((least, stall)) = measured
        .min_gbit_per_s
        .zip(measured.longest_stall_seconds)
        .filter(|_| measured.intervals.len() > 1)
    {
        let slowest = outcome
            .latency_us
            .is_none()
            .then(|| format!("slowest interval {} Gb/s, ", figure(least)));
        lines.push(format!(
            "{}longest stall {:.3} ms",
            slowest.unwrap_or_default(),
            stall * 1e3
        ));
    }
    lines.extend(shares("rail", &measured.rails, None));
    lines.extend(shares(
        "thread",
        &measured.threads,
        measured.thread_fairness,
    ));
    if let Some(fairness) = measured.qp_fairness {
        let (least, most) = (
            measured.qp_messages.iter().min().unwrap_or(&0),
            measured.qp_messages.iter().max().unwrap_or(&0),
        );
        lines.push(format!(
            "by QP: {least} to {most} messages, fairness {fairness:.3}"
        ));
    }
    lines.extend(outcome.loaded_latency_us.as_ref().map(|loaded| {
        format!(
            "latency under load, {}: p50 {:.3}, p99 {:.3}, max {:.3} us",
            loaded.span, loaded.p50, loaded.p99, loaded.max
        )
    }));
    if let Some(spread) = &outcome.spread {
        let series = spread
            .gbit_per_s
            .as_ref()
            .map(|series| (series, "Gb/s"))
            .or(spread.p50_us.as_ref().map(|series| (series, "us at p50")));
        lines.extend(series.map(|(series, unit)| {
            let [min, max, stdev] = [series.min, series.max, series.stdev].map(figure);
            format!(
                "median of {} repeats: {min} to {max} {unit}, stdev {stdev}",
                spread.repeats
            )
        }));
    }
    for name in counters {
        lines.push(format!(
            "{name}={}",
            outcome
                .local
                .counters
                .iter()
                .filter_map(|rail| rail.changes.get(name))
                .sum::<u64>()
        ));
    }
    lines
}

/// Lines that are safe to print.
pub fn closing(report: &Report) -> Vec<String> {
    let (run, mut lines) = (&report.body, Vec::new());
    let last = run.results.last();
    lines.extend(last.and_then(|last| last.ceiling.as_ref()).map(
        |ceiling| match ceiling.gbit_per_s {
            Some(rate) => format!("ceiling {} Gb/s: {}", figure(rate), ceiling.limit),
            None => format!("no ceiling: {}", ceiling.limit),
        },
    ));
    let clock_cost = last.and_then(|last| last.latency_us.as_ref()?.clock_cost);
    lines.extend(clock_cost.map(|us| {
        format!(
            "each round trip includes one reading of the clock: {:.0} ns",
            us * 1e3
        )
    }));
    lines.extend(run.tcp_baseline.as_ref().map(|tcp| {
        format!(
            "TCP between the same addresses: {} Gb/s",
            figure(tcp.gbit_per_s)
        )
    }));
    lines.extend(run.verdicts.iter().map(|verdict| {
        format!(
            "{} {}",
            if verdict.passed { "PASS" } else { "FAIL" },
            verdict.message
        )
    }));
    let lines = lines
        .iter()
        .map(|line| printable(line))
        .chain(report.findings.iter().map(crate::render::findings::to_text));
    let mut lines: Vec<String> = lines.collect();
    if !lines.is_empty() {
        lines.insert(0, String::new());
    }
    lines
}
