//! `rdmabench tune`. How fast its winner is belongs to `bench-scripts/scaling`.

use serde_json::Value;

use crate::common::job::{Finished, poll};
use crate::common::null::Null;

fn candidates(run: &Finished) -> &Vec<Value> {
    run.report["tuning"]["candidates"].as_array().unwrap()
}

#[test]
fn a_one_run_server_shows_only_the_winner_and_its_command_runs_again() {
    let null = Null::new();
    let run = null
        .pair(
            "write-bw",
            "tune write-bw -s 8 -l 1 -Q 1 --budget 4 --label 'rack=a $b' --use_old",
        )
        .ok();
    let (tuning, start) = (&run.client.report["tuning"], &candidates(&run.client)[0]);
    assert_eq!([&start["post_list"], &start["cq_moderation"]], [1, 1]);
    assert!(
        tuning["winner"]["cq_moderation"].as_u64() > Some(1),
        "{:?}",
        run.client
    );
    assert!(
        candidates(&run.client)
            .iter()
            .filter(|each| each["finals_mpps"][0].is_number())
            .count()
            >= 2
    );
    assert_eq!(
        [
            run.server.rows().len(),
            run.server.stderr.matches("is tuning").count()
        ],
        [1, 1]
    );

    let command = run.client.stdout.lines().last().unwrap();
    assert_eq!(tuning["command"], command);
    assert!(
        !command.contains("--json") && !command.contains("--budget"),
        "{command}"
    );
    let server = null.start(&format!("write-bw -p {}", null.port));
    let again = null.spawn_reporting(command).wait().ok();
    assert_eq!(again.report["settings"], run.client.report["settings"]);
    assert_eq!(
        again.report["settings"],
        server.wait().ok().report["settings"]
    );
    assert_eq!(again.report["labels"]["rack"], "a $b");
}

#[test]
fn a_servers_caps_narrow_the_search() {
    let null = Null::new();
    let _server = null.spawn(&format!(
        "rdmabench serve --max-qps 2 --max-threads 1 -p {}",
        null.port
    ));
    let run = null
        .start(&format!(
            "tune send-bw -s 8 -q 64 --budget 2 -p {} 127.0.0.1",
            null.port
        ))
        .wait()
        .ok();
    assert!(
        candidates(&run)[0]["refusal"]
            .as_str()
            .unwrap()
            .contains("--max-qps"),
        "{run:?}"
    );
    assert!(run.report["settings"]["qps"].as_u64() <= Some(2));
    run.says("refused");
    // The null device refuses the other methods, which the search therefore leaves out.
    assert!(
        candidates(&run)
            .iter()
            .all(|candidate| candidate["posting"] == "send"),
        "{run:?}"
    );
}

#[test]
fn a_devices_refusal_on_the_server_does_not_end_a_one_run_server() {
    let null = Null::new();
    let server = null.spawn(&format!(
        "NULL_VERBS_EXTENDED=1 rdmabench write-bw -p {}",
        null.port
    ));
    let run = null
        .start(&format!(
            "tune write-bw -b -s 512 -I 512 --budget 2 -p {} 127.0.0.1",
            null.port
        ))
        .wait()
        .ok();
    assert!(
        candidates(&run)[0]["refusal"]
            .as_str()
            .unwrap()
            .contains("on the server, -I 512 is past"),
        "{run:?}"
    );
    assert_ne!(run.report["settings"]["inline_bytes"], 512);
    server.wait().ok();
}

#[test]
fn if_nothing_can_run_the_first_refusal_is_the_error() {
    let null = Null::new();
    let _server = null.spawn(&format!("rdmabench serve --max-memory 1M -p {}", null.port));
    let run = null
        .start(&format!("tune write-bw -s 4M -p {} 127.0.0.1", null.port))
        .wait()
        .exits(1);
    assert!(
        run.report["error"]["message"]
            .as_str()
            .unwrap()
            .contains("--max-memory"),
        "{run:?}"
    );
    assert!(run.report["tuning"]["winner"].is_null());
}

#[test]
fn sigint_keeps_the_table_and_the_best_so_far() {
    let null = Null::new();
    let pair = null.start_pair("write-bw", "tune write-bw -s 8 --budget 40");
    poll(60, || {
        (pair.client.stderr().matches("null0: sends=").count() >= 6).then_some(())
    })
    .unwrap();
    pair.client.signal("INT");
    let client = pair.wait().client.exits(130);
    assert_eq!(client.report["status"], "interrupted");
    assert!(candidates(&client).len() >= 2);
    client
        .says("moderation")
        .says("Best so far:\nrdmabench write-bw --threads");
}

#[test]
fn the_winners_run_takes_counts_and_thresholds_and_json_can_have_stdout() {
    let run = Null::new()
        .run("rdmabench tune read-bw --loopback --budget 1 -n 100 --min-mpps 1e9 --json -")
        .exits(4);
    let report: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(
        report["results"][0]["messages"],
        100 * report["settings"]["qps"].as_u64().unwrap()
    );
    assert!(
        report["tuning"]["command"]
            .as_str()
            .unwrap()
            .contains("--loopback -n 100")
    );
}

#[test]
fn what_cannot_be_tuned_is_refused_with_the_reason() {
    for (arguments, reason) in [
        ("write-lat --loopback", "tune write-bw"),
        ("write-bw", "give it HOST"),
        ("write-bw --loopback -a", "give tune one"),
        ("write-bw --loopback --rate_limit 1", "unpaced"),
        ("write-bw --loopback --budget 0", "--budget"),
    ] {
        Null::new()
            .run(&format!("rdmabench tune {arguments}"))
            .exits(2)
            .says(reason);
    }
}

#[test]
fn a_list_keeps_the_search_to_its_values() {
    let null = Null::new();
    let tune = "tune write-bw --loopback -s 8 --budget 1";
    let run = null.start(&format!("{tune} -Q 3,5 -t 40,80")).wait().ok();
    let tried = |knob: &str| -> std::collections::BTreeSet<u64> {
        let values = candidates(&run).iter().map(|each| each[knob].as_u64());
        values.flatten().collect()
    };
    assert_eq!(candidates(&run)[0]["cq_moderation"], 3);
    assert!(tried("cq_moderation").is_subset(&[3, 5].into()), "{run:?}");
    assert!(tried("tx_depth").is_subset(&[40, 80].into()), "{run:?}");
    let unsearched = null.run(&format!("rdmabench {tune} -m 1024,4096"));
    unsearched.exits(2).says("tune does not search -m");
}
