//! What the fuzz targets and the property tests call: each parser of a peer's bytes, and what uses its values.

use std::sync::LazyLock;

use serde_json::Value;

use crate::analysis::findings;
use crate::analysis::thresholds::Thresholds;
use crate::control::perftest;
use crate::control::{Greeting, Message, RoundResult, frame};
use crate::host::select::{Hint, select};
use crate::model::error::Result;
use crate::model::plan::Plan;
use crate::model::plan::{Draft, Settings, Sizes};
use crate::model::port::Port;
use crate::model::rail::Rail;
use crate::model::report::{End, Measurement};
use crate::model::spec::{RailName, Role, Test};
use crate::render::terminal::summary;
use crate::session::{self, Caps, Job, NoObserver, Session};
use crate::{cluster, fabric, render};

/// A valid peer's messages, with most of their parts present.
static VISIT: LazyLock<Value> =
    LazyLock::new(|| messages(include_str!("../tests/fuzz/visit.jsonl")));
static CLUSTER: LazyLock<Value> =
    LazyLock::new(|| messages(include_str!("../tests/fuzz/cluster.jsonl")));

fn messages(lines: &str) -> Value {
    lines
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).expect("each line is JSON"))
        .collect()
}

/// Values that a peer could send, and that flipping bits would seldom find.
static WORDS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let words = r#"[null, [], {}, "", "a\u001b[2J\n\u202e", "é.é/é", -1.0, 0.0, 1e-300, 0.5, 1e308, [8], [1, 2147483648],
        "send", "write", "read", "atomic", "latency", "UC", "UD", "rdma_cm", "server_to_client", "both", "fetch_and_add",
        "compare_and_swap", "infiniband", "roce_v1", "down", "round_trip", "across_root_complexes", "1x SDR", "ff0e::1",
        "fe80::2", "2001:db8::1", "counters/symbol_error", {"after": "never"}, {"gbit_per_s": 1}, {"messages_per_s": 1},
        {"after": "time", "warm_up_seconds": 1, "window_seconds": 2, "cool_down_seconds": 0}]"#;
    serde_json::from_str(words).expect("the words are JSON")
});

/// Bytes from another rdmabench. The first says what the rest are.
pub fn native(bytes: &[u8]) {
    match bytes.split_first() {
        Some((0..32, frames)) => {
            receive_frames(frames);
        }
        Some((32..64, frame)) => cluster::fuzz(frame),
        Some((64..96, edits)) => {
            for frame in edited(&CLUSTER, edits) {
                cluster::fuzz(&frame);
            }
        }
        Some((_, edits)) => {
            receive_frames(&edited(&VISIT, edits).concat());
        }
        None => {}
    }
}

/// Bytes from stock perftest or from a fabric's agents. The first says which.
pub fn foreign(bytes: &[u8]) {
    match bytes.split_first() {
        Some((0..128, message)) => perftest::fuzz(message),
        Some((_, replies)) => fabric::fuzz(replies),
        None => {}
    }
}

/// The value at `index` in a depth-first walk. Each value that is passed takes one from `index`.
fn nth<'a>(value: &'a mut Value, index: &mut usize) -> Option<&'a mut Value> {
    let Some(left) = index.checked_sub(1) else {
        return Some(value);
    };
    *index = left;
    match value {
        Value::Array(items) => items.iter_mut().find_map(|item| nth(item, index)),
        Value::Object(fields) => fields.values_mut().find_map(|field| nth(field, index)),
        _ => None,
    }
}

fn count_values(value: &Value) -> usize {
    let children = match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(fields) => fields.values().map(count_values).sum(),
        _ => 0,
    };
    1 + children
}

/// The frames of `valid`, after edits. Each four bytes of `edits` say where, how and to what.
fn edited(valid: &Value, edits: &[u8]) -> Vec<Vec<u8>> {
    let mut messages = valid.clone();
    let value_count = count_values(valid);
    let (edits, _) = edits.as_chunks();
    for &[high, low, how, what] in edits.iter().take(32) {
        let mut target = usize::from(u16::from_be_bytes([high, low])) % value_count;
        if how % 8 == 7 {
            let source = usize::from(what) + usize::from(how & 64);
            let copy = small_copy(&mut messages, source);
            if let Some(value) = nth(&mut messages, &mut target) {
                *value = copy;
            }
        } else if let Some(value) = nth(&mut messages, &mut target) {
            mutate(value, how % 8, what);
        }
    }
    match messages.as_array() {
        Some(messages) => messages.iter().map(frame::encode).collect(),
        None => Vec::new(),
    }
}

/// A copy of the value at `index`, or null if it is so large that copies of copies would pile up.
fn small_copy(messages: &mut Value, mut index: usize) -> Value {
    match nth(messages, &mut index) {
        Some(value) if value.to_string().len() < 1000 => value.clone(),
        _ => Value::Null,
    }
}

/// Changes a value, usually to another of the same type so that the message still parses.
fn mutate(value: &mut Value, how: u8, what: u8) {
    match (how, value) {
        (5 | 6, value) | (_, value @ Value::String(_)) => {
            *value = WORDS[usize::from(what) % WORDS.len()].clone()
        }
        (_, Value::Bool(flag)) => *flag ^= true,
        (_, Value::Array(items)) => {
            let length = if items.len() > 4 {
                0
            } else {
                usize::from(what % 4)
            };
            *items = items.iter().cycle().take(length).cloned().collect();
        }
        (_, Value::Object(fields)) => fields.clear(),
        (0, value) => *value = what.into(),
        (1 | 2, value) => *value = (1u64 << (what % 64)).into(),
        (_, value) => *value = (u64::MAX >> (what % 64)).into(),
    }
}

/// This end's own side, which is always valid.
struct Own {
    port: Port,
    plan: Plan,
    end: End,
    round: RoundResult,
}

static OWN: LazyLock<Own> = LazyLock::new(|| {
    fn field<T: serde::de::DeserializeOwned>(pointer: &str) -> T {
        T::deserialize(VISIT.pointer(pointer).expect("the visit has it"))
            .expect("the visit is sound")
    }
    let end = End {
        host: "b".into(),
        ..field("/3/connected")
    };
    Own {
        port: field("/0/offer/0/port"),
        plan: Plan::new(field("/1/test/plan")).expect("the visit is sound"),
        end,
        round: field("/5/seen"),
    }
});

/// Takes the frames as a client and as a server would, short of touching a device. Returns the number of results.
fn receive_frames(mut bytes: &[u8]) -> usize {
    Greeting::parse(&bytes[..bytes.len().min(16)]);
    let mut messages = Vec::new();
    while let Ok(Some((message, length))) =
        frame::decode::<Message>(bytes, frame::DEFAULT_CAP_BYTES)
    {
        if message.check().is_ok() {
            messages.push(message);
        }
        bytes = &bytes[length..];
    }
    let job = Job::default();
    let mut no_observer = NoObserver;
    let mut results = 0;
    for role in [Role::Client, Role::Server] {
        let mut session = Session::new(&job, role, &mut no_observer);
        let ending = messages
            .iter()
            .try_for_each(|message| handle_message(&mut session, message));
        results += render_outputs(session, ending);
    }
    results
}

fn handle_message(session: &mut Session, message: &Message) -> Result<()> {
    let run = &mut session.report.body;
    match message {
        Message::Seen(round) => record_round(session, (**round).clone(), false)?,
        Message::Beat(progress) => {
            let mut round = RoundResult::default();
            round.outcome.sent = Some(Measurement::new(
                1 << 31,
                progress.messages,
                progress.seconds,
            ));
            record_round(session, round, true)?;
        }
        Message::Offer(rails) => {
            for rail in rails {
                settle_against(rail);
            }
        }
        Message::Test(request) | Message::Attempt(request) => {
            let plan = request.plan()?;
            check_layout(&plan);
            run.settings = Some(plan.to_settings());
        }
        Message::Connected(end) => {
            run.local = Some(OWN.end.clone());
            run.remote = Some((**end).clone());
        }
        Message::Baseline(measured) => run.tcp_baseline = Some(measured.clone()),
        Message::Failed(cause) => return Err(cause.clone()),
        _ => drop(message.name()),
    }
    Ok(())
}

/// Combines the peer's result with a valid one of this end's, and adds it to the report.
fn record_round(session: &mut Session, peer: RoundResult, partial: bool) -> Result<()> {
    let Some(settings) = session.report.body.settings.clone() else {
        return Ok(());
    };
    let plan = Plan::new(settings)?;
    peer.check(&plan)?;
    let mut own = OWN.round.clone();
    own.outcome.received = if plan.receives(session.role) {
        own.outcome.sent.clone()
    } else {
        None
    };
    if !plan.initiates(session.role) {
        own.outcome.sent = None;
    }
    let result = session::outcome(&plan, session.role, plan.largest_size(), own, peer, partial);
    let repeats = vec![result; plan.repeat.min(2) as usize];
    session.record(session::median_of(repeats).expect("there is a repeat"), &[]);
    Ok(())
}

/// Chooses a rail to match the peer's, and settles some drafts against the pair.
fn settle_against(peer: &Rail) {
    let ports = [OWN.port.clone()];
    let hint = Hint {
        peer: Some(peer),
        ..Hint::default()
    };
    let own = select(&ports, &RailName::default(), hint)
        .expect("a peer cannot take this host's port away");
    // Any answer is acceptable here. Only a panic is a failure.
    let _ = Rail::check_pair(&own, peer);
    let _ = Rail::check_pair(peer, &own);
    let _ = own.uses_grh(peer);
    let _ = peer.to_string();
    let tests = Test::all().step_by(2);
    let sizes = [Sizes::All, Sizes::Default].into_iter().cycle();
    for (Test { verb, metric }, sizes) in tests.zip(sizes) {
        let settings = Settings {
            verb,
            metric,
            outstanding_reads: None,
            ..OWN.plan.to_settings()
        };
        let draft = Draft {
            settings,
            sizes,
            ..Draft::default()
        };
        if let Ok(plan) = draft.settle(&[&own.port], &[&peer.port]) {
            check_layout(&plan);
        }
    }
}

/// Asserts that the buffers are within the memory estimate, and each message within its area.
fn check_layout(plan: &Plan) {
    let caps = Caps {
        memory_bytes: 1 << 32,
        qps: 64,
        duration: Some(Default::default()),
        ..Caps::default()
    };
    let _ = caps.admit(plan);
    let _ = plan.fit(&OWN.port, "this host");
    for role in [Role::Client, Role::Server] {
        let first = plan.layout(role, plan.qps_of(0), 4096);
        let last = plan.layout(role, plan.qps_of(plan.threads - 1), 4096);
        // This many workers have one QP more than the rest.
        let with_more = u64::from(plan.qps % plan.threads);
        let buffers =
            with_more * first.bytes() + (u64::from(plan.threads) - with_more) * last.bytes();
        assert!(
            buffers <= plan.memory_bytes(role),
            "buffers past the estimate: {plan:?}"
        );
        if !plan.sends(role) {
            continue;
        }
        for &size in &plan.sizes_bytes {
            assert!(
                plan.slots(size).extent(size) as u64 <= last.outgoing_bytes,
                "a message past its area: {plan:?}"
            );
        }
    }
}

/// Writes every output, and asserts that no control character reaches a terminal or a log.
fn render_outputs(session: Session, ending: Result<()>) -> usize {
    let mut report = session.finish(ending);
    let limit = Some(1.0);
    let thresholds = Thresholds {
        min_gbits: limit,
        min_mpps: limit,
        max_p99_us: limit,
        min_line_rate_percent: limit,
    };
    report.body.verdicts = thresholds.judge(&report.body);
    let run = &report.body;
    if let Some(settings) = &run.settings {
        drop(summary::opening(run, settings, false));
    }
    let mut shown = summary::closing(&report).concat();
    for result in &run.results {
        let _ = summary::details(run, result, &[]);
        let _ = findings::ceiling(run, result);
        for latency in result.latency_us.iter().chain(&result.loaded_latency_us) {
            shown.push_str(&render::histogram::latency_chart(latency));
        }
    }
    assert!(
        shown
            .chars()
            .all(|character| character == '\n' || !character.is_control()),
        "{shown:?}"
    );
    let logged = session::log_line([192, 0, 2, 1].into(), &report);
    assert!(!logged.contains(char::is_control), "{logged:?}");
    let _ = render::junit::junit(&report);
    let _ = render::prometheus::prometheus(&report);
    serde_json::to_vec(&report).expect("a report can be written");
    run.results.len()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn the_sound_visit_reaches_results_on_both_ends() {
        assert_eq!(receive_frames(&edited(&VISIT, &[]).concat()), 4);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_values_in_sound_frames_are_refused_or_safe_to_use(edits in vec(any::<u8>(), 0..32)) {
            receive_frames(&edited(&VISIT, &edits).concat());
            for frame in edited(&CLUSTER, &edits) {
                cluster::fuzz(&frame);
            }
        }

        #[test]
        fn any_bytes_are_refused_or_safe_to_use(bytes in vec(any::<u8>(), 0..600)) {
            native(&bytes);
            foreign(&bytes);
        }

        #[test]
        fn a_frame_decodes_only_when_whole_and_within_the_cap(text: String, tail: Vec<u8>, cut in 0..200usize, cap in 0..200usize) {
            let frame = frame::encode(&text);
            let bytes = [&frame[..], &tail].concat();
            let decoded = frame::decode::<String>(&bytes[..cut.min(bytes.len())], cap);
            match decoded {
                _ if cut < 4 => prop_assert_eq!(decoded, Ok(None)),
                _ if frame.len() - 4 > cap => prop_assert!(decoded.is_err()),
                _ => prop_assert_eq!(decoded, Ok((cut >= frame.len()).then_some((text, frame.len())))),
            }
        }

        #[test]
        fn a_greeting_is_ours_only_with_the_whole_marker(at in 0..16usize, byte: u8) {
            let mut greeting = Greeting::ours();
            let before = std::mem::replace(&mut greeting[at], byte);
            let ours = before == byte || at == 15 || (at == 14 && byte > 0);
            prop_assert_eq!(Greeting::parse(&greeting) == Some(Greeting::Native), ours);
        }
    }
}
