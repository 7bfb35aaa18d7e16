//! What must hold for every run, as docs/measuring.md states it, and seeded flags to try it on.

use fastrand::Rng;
use serde_json::Value;

use super::job::Pair;

/// What is known of the path, and how much traffic suits it.
pub struct Bed {
    /// Each way.
    pub gbit_per_s: f64,
    pub delay_us: f64,
    pub reliable_transports: &'static [&'static str],
    pub sizes: &'static [u32],
    pub counts: &'static [u32],
    pub seconds: f64,
    /// How much longer than -D a window may be, for draining and for a busy machine.
    pub slack_seconds: f64,
}

/// The seeds of this test run: `usual` of them, unless bench-scripts/invariants asks for others.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| Some(std::env::var(name).ok()?.parse::<u64>().unwrap());
    let first = number("INVARIANTS_SEED").unwrap_or(0);
    first..first + number("INVARIANTS_COUNT").unwrap_or(usual)
}

/// A test and a legal mix of its flags.
pub fn flags(seed: u64, bed: &Bed) -> String {
    let mut random = Rng::with_seed(seed);
    let verb = random
        .choice(["send", "send", "write", "read", "atomic"])
        .unwrap();
    let is_stream = random.u8(..4) > 0;
    let transports = match verb {
        "send" => 3,
        "write" => 2,
        _ => 1,
    };
    let reliable = bed.reliable_transports[seed as usize % bed.reliable_transports.len()];
    let transport = [reliable, "UC", "UD"][random.usize(..transports)];
    let mut line = format!(
        "{verb}-{} -c {transport}",
        if is_stream { "bw" } else { "lat" }
    );
    if verb != "atomic" {
        line += &format!(" -s {}", random.choice(bed.sizes).unwrap());
    }
    if random.bool() {
        line += &format!(" -n {}", random.choice(bed.counts).unwrap());
    } else {
        line += &format!(" -D {}", bed.seconds);
    }
    let mut optional = vec![
        "--repeat 2".into(),
        "--reversed".into(),
        format!("--interval {}", bed.seconds / 5.0),
    ];
    if is_stream {
        optional[1] = random.choice(["-b", "-b", "--reversed"]).unwrap().into();
        optional.extend(
            [
                "-q 3",
                "--threads 2",
                "-t 16",
                "-Q 4",
                "-l 2",
                "--perform_warm_up",
            ]
            .map(String::from),
        );
        optional.push(format!(
            "--rate_limit {} --rate_units p",
            50.0 / bed.seconds
        ));
    }
    if is_stream && verb == "send" {
        optional.push(
            random
                .choice(["--use-srq", "--flow-control", "--verify"])
                .unwrap()
                .into(),
        );
    }
    if is_stream && verb == "write" {
        optional.push("--write_with_imm".into());
    }
    for flag in optional {
        if random.u8(..3) == 0 {
            line += &format!(" {flag}");
        }
    }
    line
}

/// Gives the first invariant that the run breaks.
pub fn check(run: &Pair, bed: &Bed) -> Result<(), String> {
    require(
        run.client.code == 0 && run.server.code == 0,
        "both ends succeed",
    )?;
    for end in [&run.client, &run.server] {
        check_result(end.first_result(), &end.report["settings"], bed)?;
    }
    let client = run.client.first_result();
    let server = run.server.first_result();
    let mut shared = vec![
        "/lost_messages",
        "/latency_us/p50",
        "/delivered/gbit_per_s",
        "/spread/gbit_per_s/mean",
    ];
    // An end that only receives reports its own window.
    let only_receives = |result: &Value| {
        result["local"]["sent"].is_null() && !result["local"]["received"].is_null()
    };
    if !only_receives(client) && !only_receives(server) {
        shared.extend([
            "/messages",
            "/seconds",
            "/peak_gbit_per_s",
            "/delivered_gbit_per_s",
        ]);
    }
    let agree = |one: &str, other: &str| {
        let figure =
            |result: &Value, at| result.pointer(at).and_then(Value::as_f64).unwrap_or(-1.0);
        require(
            is_close(figure(client, one), figure(server, other)),
            &format!("both ends agree on {one}"),
        )
    };
    for pointer in shared {
        agree(pointer, pointer)?;
    }
    agree("/local/sent/seconds", "/remote/sent/seconds")?;
    agree("/remote/received/seconds", "/local/received/seconds")
}

fn check_result(result: &Value, settings: &Value, bed: &Bed) -> Result<(), String> {
    if let Some(lost) = result["lost_messages"].as_f64() {
        let delivered = number(result, "delivered_messages");
        require(
            number(result, "sent_messages") == delivered + lost,
            "sent is delivered plus lost",
        )?;
        require(
            result["delivered_gbit_per_s"].is_number(),
            "what was delivered has a rate",
        )?;
    }
    let ends = [&result["local"], &result["remote"]];
    let flows = ends
        .into_iter()
        .flat_map(|end| [&end["sent"], &end["received"]]);
    for measured in flows
        .chain([result, &result["delivered"]])
        .filter(|measured| !measured.is_null())
    {
        check_measurement(measured, number(result, "size_bytes"))?;
    }
    if let Some(window) = settings["stop"]["window_seconds"].as_f64() {
        require(
            number(result, "seconds") <= window + bed.slack_seconds,
            "the run keeps to its time",
        )?;
    }

    if settings["metric"] == "latency" {
        let times = ["min", "p50", "p99", "max"].map(|key| number(&result["latency_us"], key));
        return require(
            times.is_sorted() && times[0] >= bed.delay_us,
            "latencies are in order, above the delay",
        );
    }
    let transport = settings["transport"].as_str().unwrap();
    let is_reliable = bed.reliable_transports.contains(&transport);
    let arrived = match &result["delivered"] {
        Value::Null if is_reliable => result,
        // Nobody counts what arrives of plain UC writes.
        Value::Null => return Ok(()),
        delivered => delivered,
    };
    let directions = if settings["direction"] == "both" {
        2.0
    } else {
        1.0
    };
    let link = directions * bed.gbit_per_s;
    require(
        number(arrived, "gbit_per_s") <= link * 1.05,
        "the rate is within the link's",
    )?;
    require(
        number(arrived, "peak_gbit_per_s") <= link * 1.25,
        "the peak is within the link's rate",
    )
}

fn check_measurement(measured: &Value, size_bytes: f64) -> Result<(), String> {
    let rate =
        |span: &Value| number(span, "messages") * size_bytes * 8.0 / number(span, "seconds") / 1e9;
    let [min, mean, peak] =
        ["min_gbit_per_s", "gbit_per_s", "peak_gbit_per_s"].map(|key| number(measured, key));
    require(
        is_close(mean, rate(measured)),
        "the rate is its messages over its seconds",
    )?;
    require(
        min <= mean && mean <= peak,
        "minimum, average and peak are in order",
    )?;
    let mut messages = 0.0;
    let mut seconds = 0.0;
    for interval in measured["intervals"].as_array().unwrap() {
        require(
            is_close(number(interval, "start_seconds"), seconds),
            "intervals follow one another",
        )?;
        let bounds = min * (1.0 - 1e-6)..=peak * (1.0 + 1e-6);
        require(
            bounds.contains(&rate(interval)),
            "each interval is between minimum and peak",
        )?;
        messages += number(interval, "messages");
        seconds += number(interval, "seconds");
    }
    let adds_up =
        messages == number(measured, "messages") && is_close(seconds, number(measured, "seconds"));
    require(adds_up, "intervals add up to the result")
}

/// A missing figure fails every comparison.
fn number(object: &Value, key: &str) -> f64 {
    object[key].as_f64().unwrap_or(f64::NAN)
}

fn is_close(one: f64, other: f64) -> bool {
    (one - other).abs() <= 1e-12 + 1e-6 * other.abs()
}

fn require(holds: bool, invariant: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(invariant.into()) }
}

/// Runs each seed's flags through `run`, and then fails with all the cases that broke an invariant.
pub fn try_seeds(seeds: std::ops::Range<u64>, bed: &Bed, run: impl Fn(&str) -> Pair) {
    let mut broken = Vec::new();
    for seed in seeds {
        let flags = flags(seed, bed);
        let run = run(&flags);
        if let Err(invariant) = check(&run, bed) {
            eprintln!("seed {seed}: {run:?}\n{}", run.client.first_result());
            broken.push(format!("seed {seed}, `{flags}`: not true that {invariant}"));
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}
