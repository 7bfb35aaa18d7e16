//! Which posting method runs, and what is said about it.

use std::collections::BTreeSet;

use crate::common::job::Finished;
use crate::common::model::Model;
use crate::{METHODS, TRAP, features};

fn header_line<'a>(end: &'a Finished, side: &str) -> &'a str {
    end.stdout
        .lines()
        .find(|line| line.starts_with(side))
        .unwrap_or_else(|| panic!("no {side:?} line: {end:?}"))
}

fn methods_tried(client: &Finished) -> BTreeSet<&str> {
    let candidates = client.report["tuning"]["candidates"].as_array().unwrap();
    let measured = candidates
        .iter()
        .filter(|candidate| candidate["mpps"].is_number());
    measured
        .map(|candidate| candidate["posting"].as_str().unwrap())
        .collect()
}

#[test]
fn auto_is_direct_and_the_header_names_each_ends_method() {
    let run = Model::new()
        .pair("send-bw --posting send", "send-bw -s 8 -n 100")
        .ok();
    assert_eq!(features(&run.client)["posting"], "direct");
    assert_eq!(features(&run.client)["extended_posting"], false);
    assert!(features(&run.client)["not_direct_because"].is_null());
    assert!(
        header_line(&run.client, "here ").contains("direct WQEs"),
        "{run:?}"
    );
    assert!(
        header_line(&run.client, "there ").contains("ibv_post_send"),
        "{run:?}"
    );
}

#[test]
fn loopback_uses_the_method_on_both_ends() {
    for method in METHODS {
        let line = format!("rdmabench send-bw -s 8 -n 100 --verify --loopback --posting {method}");
        let model = Model::new();
        let run = model.spawn_reporting(&line).wait().ok();
        assert_eq!(features(&run)["posting"], method);
        assert_eq!(run.report["remote"]["features"]["posting"], method);
    }
}

#[test]
fn perftests_names_stay_with_the_provider_unless_asked() {
    for (flags, method, banner) in [
        ("", "wr", "ON"),
        ("--post 4", "wr", "ON"),
        ("--use_old_post_send", "send", "OFF"),
        ("--posting auto", "direct", "OFF"),
        ("--posting direct", "direct", "OFF"),
    ] {
        let model = Model::new();
        model.spawn("rdmabench links .").wait().ok();
        let run = model
            .start_lines(
                "./ib_write_bw",
                &format!("./ib_write_bw -s 8 -n 100 {flags}"),
            )
            .wait()
            .ok();
        assert_eq!(features(&run.client)["posting"], method, "{run:?}");
        assert!(features(&run.client)["not_direct_because"].is_null());
        run.client.says(&format!("ibv_wr* API     : {banner}"));
    }
}

#[test]
fn use_old_post_send_reaches_the_peer_unless_that_names_its_own_method() {
    for (server, method) in [("send-bw", "send"), ("send-bw --posting direct", "direct")] {
        let run = Model::new()
            .pair(server, "send-bw -b -s 8 -n 100 --use_old_post_send")
            .ok();
        assert_eq!(features(&run.client)["posting"], "send");
        assert_eq!(features(&run.server)["posting"], method);
    }
}

#[test]
fn where_direct_cannot_serve_auto_says_why_and_direct_refuses() {
    let run = Model::new().pair("send-bw", "send-bw -s 8 -n 100 -e").ok();
    assert_eq!(features(&run.client)["posting"], "wr");
    assert_eq!(features(&run.client)["direct_check_failed"], false);
    let reason = features(&run.client)["not_direct_because"]
        .as_str()
        .unwrap();
    assert!(
        reason.contains("-e") && run.client.stderr.contains(reason),
        "{run:?}"
    );

    let model = Model::new();
    let refused = model
        .spawn_reporting("rdmabench send-bw -e --loopback --posting direct")
        .wait();
    refused
        .exits(2)
        .says("--posting direct cannot")
        .says(reason);
}

/// The model makes no QP that signs its WQEs, so the run on the provider cannot be seen to its end.
#[test]
fn signed_wqes_are_left_to_the_provider() {
    let model = Model::with("MLX5_QP_SIGNATURE=1");
    let auto = model.spawn_reporting("rdmabench send-bw --loopback").wait();
    auto.says("not the direct path: MLX5_QP_SIGNATURE");
    let refused = model
        .spawn_reporting("rdmabench send-bw --loopback --posting direct")
        .wait();
    refused
        .exits(2)
        .says("--posting direct cannot")
        .says("MLX5_QP_SIGNATURE");
}

#[test]
fn tune_tries_each_method_and_its_command_carries_the_winner() {
    let client = Model::with(TRAP)
        .pair("write-bw", "tune write-bw -s 8 --budget 8 -n 100")
        .ok()
        .client;
    assert_eq!(methods_tried(&client), METHODS.into(), "{client:?}");
    let winner = client.report["tuning"]["winner"]["posting"]
        .as_str()
        .unwrap();
    assert_eq!(features(&client)["posting"], winner);
    let command = client.report["tuning"]["command"].as_str().unwrap();
    assert!(
        command.contains(&format!(" --posting {winner} ")),
        "{command}"
    );
}

#[test]
fn tune_leaves_out_a_direct_path_that_failed_its_check() {
    let client = "MLX5_MODEL_FAULT=corrupt-first-qp rdmabench tune write-bw -s 8 --budget 2 -n 100";
    let client = Model::with(TRAP)
        .start_lines("rdmabench write-bw", client)
        .wait()
        .ok()
        .client;
    assert!(!methods_tried(&client).contains("direct"), "{client:?}");
    client.says("the search leaves out --posting direct");
}

#[test]
fn the_limits_of_depth_and_inline_data_are_those_of_the_tests_own_qp() {
    let run = |flags: &str| {
        let line = format!("rdmabench write-bw -s 900 -n 10 --loopback {flags}");
        Model::new().spawn_reporting(&line).wait()
    };
    let inlined = run("-I 900").ok();
    assert_eq!(features(&inlined)["inline_bytes"], 900);
    assert_eq!(inlined.report["local"]["rails"][0]["provider"], "mlx5");
    run("--use_old_post_send -I 900")
        .exits(2)
        .says("use -I 828");
    run("--use_old_post_send -t 10000")
        .exits(2)
        .says("use -t 8192");
    run("--use_old_post_send -t 8192").ok();
    run("-I 900 -t 4000").exits(2).says("or lower -I");
}
