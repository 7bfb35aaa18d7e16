//! Signals, readers that go away, and ends that start in any order.

use std::time::Instant;

use serde_json::Value;

use crate::common::job::{Finished, Job, Pair, poll};
use crate::common::null::Null;

const SERVER: &str = "write-bw --bind 127.0.0.1";
const ENDLESS: &str =
    "rdmabench write-bw --loopback --run_infinitely --interval 0.02 --json-lines lines";

/// The lines of the file `lines`, once there are this many.
#[track_caller]
fn intervals(null: &Null, least: usize) -> Vec<Value> {
    let read = || {
        std::fs::read_to_string(null.file("lines"))
            .ok()
            .filter(|text| text.matches('\n').count() >= least)
    };
    let text = poll(60, read).expect("too few intervals");
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// A stream that has run for some intervals, and would not end by itself.
fn streaming(null: &Null, flags: &str) -> Pair<Job> {
    let pair = null.start_pair(
        SERVER,
        &format!(
            "write-bw -n {} --interval 0.1 --json-lines lines {flags}",
            1u64 << 46
        ),
    );
    intervals(null, 3);
    pair
}

#[track_caller]
fn assert_partial(end: &Finished) {
    let result = &end.report["results"][0];
    assert!(
        result["partial"] == true && result["messages"].as_u64() > Some(0),
        "{end:?}"
    );
    let row = end
        .stdout
        .lines()
        .find(|line| line.ends_with(" partial"))
        .unwrap_or_else(|| panic!("no row: {end:?}"));
    assert_eq!(
        row.split_whitespace().nth(1),
        Some(&*result["messages"].to_string())
    );
}

#[test]
fn a_signal_to_either_end_keeps_both_ends_results_and_the_peer_names_it() {
    for (signal, code, words) in [
        ("INT", 130, "interrupted by SIGINT"),
        ("TERM", 143, "ended by SIGTERM"),
    ] {
        for role in ["client", "server"] {
            let null = Null::new();
            let Pair { server, client } = streaming(&null, "");
            let (own, peer) = if role == "client" {
                (client, server)
            } else {
                (server, client)
            };
            own.signal(signal);
            let (own, peer) = (own.wait().exits(code), peer.wait().exits(1));
            assert_eq!(own.says(words).report["status"], "interrupted");
            assert_eq!(
                peer.says(&format!("the {role} at 127.0.0.1 was {words}"))
                    .report["status"],
                "failed"
            );
            [&own, &peer].into_iter().for_each(assert_partial);
            let sender = if role == "client" { &own } else { &peer };
            assert!(
                sender.report["results"][0]["intervals"]
                    .as_array()
                    .unwrap()
                    .len()
                    >= 2,
                "{sender:?}"
            );
        }
    }
}

#[test]
fn finished_sizes_stand_whole_beside_the_partial_one() {
    let null = Null::new();
    // At this rate the first size takes a millisecond, and the second most of a day.
    let flags =
        "-s 1,64M -n 1000 --rate_limit 0.008 --rate_units g --interval 0.1 --json-lines lines";
    let pair = null.start_pair(SERVER, &format!("write-bw {flags}"));
    poll(60, || {
        intervals(&null, 1)
            .into_iter()
            .find(|line| line["size_bytes"] != 1)
    })
    .unwrap();
    pair.client.signal("INT");
    let first = &pair.wait().client.exits(130).report["results"][0];
    assert!(
        first["size_bytes"] == 1 && first["messages"] == 1000 && first["partial"] == false,
        "{first}"
    );
}

#[test]
fn a_result_survives_any_ending_signal_twice_over() {
    for (signal, code) in [
        ("INT", 130),
        ("TERM", 143),
        ("HUP", 143),
        ("QUIT", 143),
        ("USR1", 143),
        ("USR2", 143),
        ("ALRM", 143),
        ("XCPU", 143),
        ("RTMIN", 143),
    ] {
        let null = Null::new();
        let job = null.spawn_reporting(&format!("exec env --default-signal {ENDLESS}"));
        intervals(&null, 1);
        job.signal(signal);
        job.signal(signal);
        let run = job.wait().exits(code);
        assert_eq!(run.report["status"], "interrupted", "{run:?}");
        assert_partial(&run);
    }
}

#[test]
fn an_ignored_signal_stays_ignored_but_a_background_job_still_hears_sigint() {
    let null = Null::new();
    let job = null.spawn_reporting(&format!("trap '' HUP INT; exec {ENDLESS}"));
    let before = intervals(&null, 1).len();
    for signal in ["HUP", "PIPE", "XFSZ"] {
        job.signal(signal);
    }
    intervals(&null, before + 10);
    job.signal("INT");
    assert_partial(&job.wait().exits(130));
}

#[test]
fn a_signal_ends_the_wait_for_a_reader_and_the_files_are_written() {
    let null = Null::new();
    let job = null.spawn(&format!(
        "mkfifo report; exec {ENDLESS} --timeout 100 --json report --junit verdicts"
    ));
    intervals(&null, 1);
    job.signal("INT");
    let run = job.wait_within(30).exits(130);
    run.says("report: a signal came before all of it was read");
    assert!(null.file("verdicts").exists());
}

#[test]
fn a_signal_ends_the_wait_for_a_peer() {
    let null = Null::new();
    let mut server = null.start("send-lat --bind 127.0.0.1 -p 0");
    server.wait_for("listening on port");
    server.signal("INT");
    assert_eq!(
        server.wait_within(10).exits(130).report["status"],
        "interrupted"
    );

    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let client = null.start(&format!(
        "send-lat --timeout 100 -p {} 127.0.0.1",
        mute.local_addr().unwrap().port()
    ));
    mute.set_nonblocking(true).unwrap();
    let _call = poll(60, || mute.accept().ok()).unwrap();
    client.signal("TERM");
    assert_eq!(
        client.wait_within(10).exits(143).report["status"],
        "interrupted"
    );
}

#[test]
fn a_closed_stdout_or_stderr_loses_no_report() {
    let null = Null::new();
    // Descriptor 4 is a pipe whose only reader has gone.
    let broken = "rm -f pipe; mkfifo pipe; exec 3<>pipe 4>pipe 3<&-;";
    for (redirection, code) in [
        (">&4", 0),
        (">&4 2>&4", 0),
        (">&- 2>&-", 0),
        (">/dev/full", 1),
        ("--json-lines - >&4", 0),
        ("--json-lines /dev/full", 1),
    ] {
        let line = format!(
            "{broken} rdmabench write-bw --loopback -s 1,2 -D 0.1 --interval 0.02 {redirection}"
        );
        let run = null.spawn_reporting(&line).wait().exits(code);
        assert_eq!(
            run.report["results"].as_array().map(Vec::len),
            Some(2),
            "{run:?}"
        );
    }
}

#[test]
fn json_lines_come_while_the_run_goes_on_and_match_its_report() {
    let null = Null::new();
    let pair = streaming(&null, "-s 512");
    pair.client.signal("INT");
    let (report, lines) = (pair.wait().client.report, intervals(&null, 3));
    let first = &lines[0];
    assert_eq!(
        (&first["size_bytes"], &first["messages"]),
        (
            &512.into(),
            &report["results"][0]["intervals"][0]["messages"]
        )
    );
    for (line, next) in lines.iter().zip(&lines[1..]) {
        let figure = |name| line[name].as_f64().unwrap();
        assert!(
            (figure("start_seconds") + figure("seconds") - next["start_seconds"].as_f64().unwrap())
                .abs()
                < 1e-9
        );
        assert!(
            (figure("messages") * 512.0 * 8.0 / figure("seconds") / 1e9 - figure("gbit_per_s"))
                .abs()
                < 1e-6
        );
    }

    let run = null
        .run("rdmabench write-bw --loopback -D 0.3 --interval 0.05 --json-lines -")
        .ok();
    assert!(
        !run.stdout.is_empty()
            && run
                .stdout
                .lines()
                .all(|line| serde_json::from_str::<Value>(line).is_ok()),
        "{run:?}"
    );
}

#[test]
fn a_client_that_starts_first_waits_for_its_server() {
    let null = Null::new();
    let mut client = null.start(&format!(
        "write-bw -n 100 --timeout 60 -p {} 127.0.0.1",
        null.port
    ));
    assert!(
        poll(1, || (!client.is_running()).then_some(())).is_none(),
        "{client:?}"
    );
    let server = null.start(&format!("write-bw --bind 127.0.0.1 -p {}", null.port));
    Pair { server, client }.wait().ok();
}

#[test]
fn an_absent_server_or_client_is_named_when_the_time_is_up() {
    let (null, started) = (Null::new(), Instant::now());
    // Bound, so that no other test takes the port, but not listening.
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    closed
        .bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let port = closed.local_addr().unwrap().as_socket().unwrap().port();
    let run = null
        .start(&format!("write-bw --timeout 0.5 -p {port} 127.0.0.1"))
        .wait_within(20)
        .exits(1);
    run.says(&format!(
        "no server answered on TCP at 127.0.0.1:{port} within 0.5 s"
    ))
    .says("Start it with the same -p");
    assert!(started.elapsed().as_secs_f64() >= 0.5 && run.report["error"]["kind"] == "peer");
    null.run("rdmabench write-bw --bind 127.0.0.1 -p 0 --wait-for-client 0.2")
        .exits(1)
        .says("no client came");
}
