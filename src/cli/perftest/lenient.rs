//! Turns a line that stock perftest runs into one that our strict parser takes, with a warning for
//! each change. What perftest refuses, and any flag of our own, is left for that parser to judge.

use std::ffi::OsString;

use clap::Command;

use super::line::Line;
use super::numbers;
use crate::cli::foreign;
use crate::host::inventory;
use crate::model::plan::Sizes;
use crate::model::port::Port;
use crate::model::report::{LinkLayer, Run};
use crate::model::spec::{self, Metric, Test, Verb};
use crate::session::Job;

/// Rewrites `arguments`, which start with the program's name. Returns the warnings.
pub fn rewrite(test: Test, command: &Command, arguments: &mut Vec<OsString>) -> Vec<String> {
    let Some(mut line) = Line::split(command, arguments) else {
        return Vec::new();
    };
    for (long, why) in foreign::inert_flags() {
        line.ignore(long, why);
    }
    ignore_unsuited(&mut line, test);
    ignore_unaccompanied(&mut line);
    ignore_overridden(&mut line);
    numbers::read_as_perftest(&mut line);
    ignore_what_no_port_has(&mut line);
    // An untouched line keeps its order, on which the wording of a refusal depends.
    if !line.warnings.is_empty() {
        arguments.truncate(1);
        arguments.extend(line.arguments());
    }
    line.warnings
}

/// The flags that perftest takes in tests that have no use for them.
fn ignore_unsuited(line: &mut Line, test: Test) {
    if test.metric == Metric::Latency {
        for long in ["limit_bw", "limit_msgrate", "rate_limit"] {
            line.ignore(long, "in a latency test");
        }
        if line.is("recv_post_list", "1") {
            line.ignore("recv_post_list", "in a latency test");
        }
        if test.verb.fetches() {
            line.ignore("cq-mod", "where each completion is timed");
        }
    } else if line.is("latency_gap", "0") {
        line.ignore("latency_gap", "in a bandwidth test");
    }
    let verifies_writes = test == Test::WRITE_BW && line.has("verify");
    if test.verb != Verb::Send && !line.has("write_with_imm") && !verifies_writes {
        for long in ["rx-depth", "recv_post_list"] {
            line.ignore(long, "in a test without receives");
        }
    }
    if test.verb == Verb::Atomic {
        line.ignore("payload_file_path", "on atomics");
        if let Some(size) = line.value("size")
            && numbers::size_bytes(&size) == Some(8)
            && spec::sizes(&size) != Ok(vec![8])
        {
            line.ignore("size", "on atomics");
        }
    }
    if line.has("mcg") && line.has("connection") && !line.is("connection", "UD") {
        line.ignore("connection", "with -g, which uses UD");
    }
    if line.has("mcg") || line.is("connection", "UD") || line.is("connection", "UC") {
        for long in ["qp-timeout", "retry_count"] {
            line.ignore(long, "where nothing is acknowledged");
        }
    }
}

/// The flags that only adjust another.
fn ignore_unaccompanied(line: &mut Line) {
    for (long, needed) in [
        ("margin", "duration"),
        ("rate_units", "rate_limit"),
        ("rate_limit_type", "rate_limit"),
        ("burst_size", "rate_limit"),
        ("MGID", "mcg"),
        ("mmap-offset", "mmap"),
    ] {
        if !line.has(needed) {
            line.ignore(long, &format!("without --{needed}"));
        }
    }
}

/// The flags over which another wins.
fn ignore_overridden(line: &mut Line) {
    for (long, winner) in [
        ("margin", "run_infinitely"),
        ("reversed", "bidirectional"),
        ("ib-port", "dualport"),
        ("pkey_index", "rdma_cm"),
        ("dlid", "rdma_cm"),
        ("use_cuda", "use_cuda_bus_id"),
        ("use_hugepages", "mmap"),
        ("use_hugepages", "use_cuda"),
        ("use_hugepages", "use_cuda_bus_id"),
        ("use_hugepages", "use_rocm"),
        ("inline_size", "use_rocm"),
        ("inline_size", "use_cuda"),
        ("inline_size", "use_cuda_bus_id"),
    ] {
        if line.has(winner) {
            line.ignore(long, &format!("with --{winner}"));
        }
    }
    if line.has("rdma_cm") && line.has("tos") && line.value("tos") != line.value("tclass") {
        line.ignore("tclass", "with --rdma_cm and --tos");
    }
}

/// perftest carries on with the first partition key, and with the link layer that the port has.
fn ignore_what_no_port_has(line: &mut Line) {
    if !line.has("pkey_index") && !line.has("force-link") {
        return;
    }
    let mut ports = inventory::ports().unwrap_or_default();
    if let Some(device) = line.value("ib-dev") {
        ports.retain(|port| port.device == device);
    }
    if ports.is_empty() {
        return;
    }
    if let Some(text) = line.value("pkey_index")
        && let Ok(index) = spec::integer(&text, 0..=u64::MAX)
        && ports.iter().all(|port| index >= port.limits.pkeys.into())
    {
        line.ignore(
            "pkey_index",
            "past the end of the table, so index 0 is used",
        );
    }
    for (word, layer) in [
        ("IB", LinkLayer::Infiniband),
        ("Ethernet", LinkLayer::Ethernet),
    ] {
        let has_layer = |port: &Port| port.link_layer == layer;
        if line.is("force-link", word) && !ports.iter().any(has_layer) {
            line.ignore("force-link", "on a port with another link layer");
        }
    }
}

/// A warning for each value that was typed, and that the run had to lower.
pub fn lowered(job: &Job, run: &Run) -> Vec<String> {
    let draft = &job.draft;
    let Some(settings) = &run.settings else {
        return Vec::new();
    };
    let largest_size = match &draft.sizes {
        Sizes::Listed(sizes) => sizes.iter().copied().max(),
        Sizes::Default | Sizes::All => None,
    };
    let mut granted_inline = None;
    if settings.sends(run.role) {
        let features = run.local.as_ref().and_then(|end| end.features.as_ref());
        granted_inline = features.map(|features| features.inline_bytes);
    }
    let asked = &draft.settings;
    #[rustfmt::skip]
    let values = [
        ("-s", "size", largest_size, Some(settings.largest_size())),
        ("-m", "mtu", draft.mtu_bytes, Some(settings.mtu_bytes)),
        ("-t", "tx-depth", draft.tx_depth, Some(settings.tx_depth)),
        ("-r", "rx-depth", draft.rx_depth, Some(settings.rx_depth)),
        ("-Q", "cq-mod", draft.cq_moderation, Some(settings.cq_moderation)),
        ("-o", "outs", asked.outstanding_reads, settings.outstanding_reads.or(Some(0))),
        ("-I", "inline_size", asked.inline_bytes, granted_inline),
    ];
    let mut warnings = Vec::new();
    for (flag, long, asked, used) in values {
        if let Some(asked) = asked
            && let Some(used) = used
            && used < asked
            && job.given.contains_key(long)
        {
            warnings.push(format!("{flag} {asked} was lowered to {used}"));
        }
    }
    warnings
}
