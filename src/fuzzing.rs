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
use crate::model::report::{End, Measurement, Outcome};
use crate::model::spec::{RailName, Role, Test};
use crate::render::terminal::summary;
use crate::session::{self, Caps, Job, NoObserver, Session};
use crate::{cluster, fabric, render};

/// A sound peer's messages, with most of their parts present.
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
        Some((0..32, frames)) => _ = hear(frames),
        Some((32..64, frame)) => cluster::fuzz(frame),
        Some((64..96, edits)) => edited(&CLUSTER, edits)
            .iter()
            .for_each(|frame| cluster::fuzz(frame)),
        Some((_, edits)) => _ = hear(&edited(&VISIT, edits).concat()),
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

/// The value that `index` others precede, in the order of the text.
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

/// The frames of `sound`. Each four bytes of `edits` say where to change it, how and to what.
fn edited(sound: &Value, edits: &[u8]) -> Vec<Vec<u8>> {
    let (mut visit, mut beyond) = (sound.clone(), usize::MAX);
    nth(&mut visit, &mut beyond);
    let places = usize::MAX - beyond;
    for &[high, low, how, what] in edits.as_chunks().0.iter().take(32) {
        let model = nth(&mut visit, &mut (usize::from(what) + usize::from(how & 64)))
            .filter(|_| how % 8 == 7)
            .cloned();
        let Some(value) = nth(
            &mut visit,
            &mut (usize::from(u16::from_be_bytes([high, low])) % places),
        ) else {
            continue;
        };
        match (how % 8, value) {
            (7, value) => {
                *value = model
                    .filter(|model| model.to_string().len() < 1000)
                    .unwrap_or_default()
            }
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
    visit
        .as_array()
        .into_iter()
        .flatten()
        .map(frame::encode)
        .collect()
}

/// This end's own side, which is sound.
struct Own {
    port: Port,
    plan: Plan,
    end: End,
    seen: RoundResult,
}

static OWN: LazyLock<Own> = LazyLock::new(|| {
    fn part<Part: serde::de::DeserializeOwned>(pointer: &str) -> Part {
        Part::deserialize(VISIT.pointer(pointer).expect("the visit has it"))
            .expect("the visit is sound")
    }
    let end = End {
        host: "b".into(),
        ..part("/3/connected")
    };
    Own {
        port: part("/0/offer/0/port"),
        plan: Plan::new(part("/1/test/plan")).expect("the visit is sound"),
        end,
        seen: part("/5/seen"),
    }
});

/// Takes the frames as a client and as a server would, short of touching a device. Returns the number of results.
fn hear(mut bytes: &[u8]) -> usize {
    Greeting::parse(&bytes[..bytes.len().min(16)]);
    let mut messages = Vec::new();
    while let Ok(Some((message, length))) =
        frame::decode::<Message>(bytes, frame::DEFAULT_CAP_BYTES)
    {
        messages.extend(message.check().is_ok().then_some(message));
        bytes = &bytes[length..];
    }
    let (job, mut no_observer) = (Job::default(), NoObserver);
    let results = [Role::Client, Role::Server].map(|role| {
        let mut session = Session::new(&job, role, &mut no_observer);
        let ending = messages
            .iter()
            .try_for_each(|message| take(&mut session, message));
        render(session, ending)
    });
    results[0] + results[1]
}

fn take(session: &mut Session, message: &Message) -> Result<()> {
    let run = &mut session.report.body;
    let (peer, partial) = match message {
        Message::Seen(seen) => ((**seen).clone(), false),
        Message::Beat(progress) => {
            let mut seen = RoundResult::default();
            seen.outcome.sent = Some(Measurement::new(
                1 << 31,
                progress.messages,
                progress.seconds,
            ));
            (seen, true)
        }
        other => {
            match other {
                Message::Offer(rails) => rails.iter().for_each(choose),
                Message::Test(request) | Message::Attempt(request) => {
                    run.settings = Some(request.plan().inspect(lay_out)?.to_settings())
                }
                Message::Connected(end) => {
                    (run.local, run.remote) = (Some(OWN.end.clone()), Some((**end).clone()))
                }
                Message::Baseline(measured) => run.tcp_baseline = Some(measured.clone()),
                Message::Failed(cause) => return Err(cause.clone()),
                _ => drop(other.name()),
            }
            return Ok(());
        }
    };
    let Some(plan) = run.settings.clone() else {
        return Ok(());
    };
    let plan = Plan::new(plan)?;
    peer.check(&plan)?;
    let mut own = OWN.seen.clone();
    own.outcome.received = own
        .outcome
        .sent
        .clone()
        .filter(|_| plan.receives(session.role));
    own.outcome.sent.take_if(|_| !plan.initiates(session.role));
    let result = session::outcome(&plan, session.role, plan.largest_size(), own, peer, partial);
    let repeats = vec![result; plan.repeat.min(2) as usize];
    session.record(session::median_of(repeats).expect("there is a repeat"), &[]);
    Ok(())
}

fn choose(peer: &Rail) {
    let (ports, hint) = (
        [OWN.port.clone()],
        Hint {
            peer: Some(peer),
            ..Hint::default()
        },
    );
    let own = select(&ports, &RailName::default(), hint)
        .expect("a peer cannot take this host's port away");
    let _ = (
        Rail::check_pair(&own, peer),
        Rail::check_pair(peer, &own),
        own.uses_grh(peer),
        peer.to_string(),
    );
    for (Test { verb, metric }, sizes) in Test::all()
        .step_by(2)
        .zip([Sizes::All, Sizes::Default].into_iter().cycle())
    {
        let plan = Settings {
            verb,
            metric,
            outstanding_reads: None,
            ..OWN.plan.to_settings()
        };
        let _ = Draft {
            settings: plan,
            sizes,
            ..Draft::default()
        }
        .settle(&[&own.port], &[&peer.port])
        .inspect(lay_out);
    }
}

fn lay_out(plan: &Plan) {
    let caps = Caps {
        memory_bytes: 1 << 32,
        qps: 64,
        duration: Some(Default::default()),
        ..Caps::default()
    };
    let _ = (caps.admit(plan), plan.fit(&OWN.port, "this host"));
    for role in [Role::Client, Role::Server] {
        let [first, last] =
            [0, plan.threads - 1].map(|thread| plan.layout(role, plan.qps_of(thread), 4096));
        let with_more = u64::from(plan.qps % plan.threads);
        let buffers =
            with_more * first.bytes() + (u64::from(plan.threads) - with_more) * last.bytes();
        assert!(
            buffers <= plan.memory_bytes(role),
            "buffers past the estimate: {plan:?}"
        );
        for &size in plan.sizes_bytes.iter().filter(|_| plan.sends(role)) {
            assert!(
                plan.slots(size).extent(size) as u64 <= last.outgoing_bytes,
                "a message past its area: {plan:?}"
            );
        }
    }
}

fn render(session: Session, ending: Result<()>) -> usize {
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
    run.settings
        .iter()
        .for_each(|plan| drop(summary::opening(run, plan, false)));
    let chart = |result: &Outcome| {
        drop((
            summary::details(run, result, &[]),
            findings::ceiling(run, result),
        ));
        result
            .latency_us
            .iter()
            .chain(&result.loaded_latency_us)
            .map(render::histogram::latency_chart)
            .collect::<String>()
    };
    let shown =
        summary::closing(&report).concat() + &run.results.iter().map(chart).collect::<String>();
    assert!(
        shown
            .chars()
            .all(|character| character == '\n' || !character.is_control()),
        "{shown:?}"
    );
    let logged = session::log_line([192, 0, 2, 1].into(), &report);
    assert!(!logged.contains(char::is_control), "{logged:?}");
    let _ = (
        render::junit::junit(&report),
        render::prometheus::prometheus(&report),
    );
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
        assert_eq!(hear(&edited(&VISIT, &[]).concat()), 4);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_values_in_sound_frames_are_refused_or_safe_to_use(edits in vec(any::<u8>(), 0..32)) {
            hear(&edited(&VISIT, &edits).concat());
            edited(&CLUSTER, &edits).iter().for_each(|frame| cluster::fuzz(frame));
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
