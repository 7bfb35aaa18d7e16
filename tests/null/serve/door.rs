//! Who gets in, and what they can reach.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpStream;

use serde_json::json;

use super::mock::{CLIENT, literal};
use super::{Serve, assert_has};
use crate::common::null::Null;

#[test]
fn it_listens_only_on_the_bound_address_and_tells_the_port_that_it_picked() {
    let serve = Serve::start("");
    let port = serve.null.port;
    assert_has(&serve.job.stderr(), &format!("listening on port {port}\n"));
    let tables = ["tcp", "tcp6"]
        .map(|table| std::fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default());
    let rows = tables
        .iter()
        .flat_map(|table| table.lines())
        .map(|row| row.split_whitespace().collect::<Vec<_>>());
    let listeners = rows.filter(|row| row[3] == "0A" && row[1].ends_with(&format!(":{port:04X}")));
    assert_eq!(
        listeners.map(|row| row[1]).collect::<Vec<_>>(),
        [format!("0100007F:{port:04X}")]
    );
    serve
        .null
        .run(&format!("rdmabench serve --bind 127.0.0.1 -p {port}"))
        .exits(1)
        .says("already in use");
}

#[test]
fn bad_flags_are_found_before_it_listens() {
    let null = Null::new();
    for (flags, code, cause) in [
        ("--bind 192.0.2.99", 3, "it is not this host's"),
        (
            "--bind 127.0.0.1 -d mlx5_9",
            3,
            "no RDMA device or netdev 'mlx5_9'",
        ),
        (
            "--bind 127.0.0.1 --ready-file nowhere/ready",
            2,
            "cannot write --ready-file",
        ),
        (
            "--bind 127.0.0.1 --secret-file absent",
            2,
            "cannot read --secret-file absent",
        ),
        ("--bind 127.0.0.1 --secret-file /dev/null", 2, "is empty"),
        (
            "--bind 127.0.0.1 --secret-file /dev/zero",
            2,
            "longer than the limit of 4 KiB",
        ),
    ] {
        let refused = null
            .run(&format!("rdmabench serve -p 0 {flags}"))
            .exits(code);
        assert!(
            !refused.says(cause).stderr.contains("listening"),
            "{refused:?}"
        );
    }
}

#[test]
fn callers_that_are_no_clients_keep_nobody_out() {
    let mut serve = Serve::start("--timeout 120");
    let call = || TcpStream::connect(("127.0.0.1", serve.null.port)).unwrap();
    let _silent: Vec<_> = (0..100).map(|_| call()).collect();
    let _greeted = serve.mock();
    let [mut web, mut stock] = [call(), call()];
    web.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    stock.write_all(b"6.06\0\0\0\0\0\0\0\0\0\0\0\0").unwrap();
    serve.client("write-bw -n 100").ok();
    serve.job.wait_for("neither rdmabench nor perftest");
    serve.job.wait_for("dropped a stock perftest client");
}

#[test]
fn only_the_right_secret_gets_in_however_its_file_was_saved() {
    let serve = Serve::after("echo c0ffee-5ecret >secret", "--secret-file secret");
    let with = |text: &str| {
        std::fs::write(serve.null.file("own"), text).unwrap();
        serve.client("write-bw -n 100 --secret-file own")
    };
    let wrong = with("c0ffee-5ecreT\n").exits(1);
    assert_eq!(
        wrong.says("the shared secret is wrong").report["error"]["kind"],
        "refused"
    );
    serve
        .client("write-bw")
        .exits(1)
        .says("this server needs its shared secret");
    let skips_proof = serve
        .mock()
        .with("proof", |proof| proof["mac"] = json!(vec![0; 32]));
    assert_has(&skips_proof.failure(), "secret is wrong");
    let mut hasty = serve.mock();
    hasty.send(&literal(CLIENT, "test"));
    assert_has(&hasty.failure(), "past the cap of 1 KiB");
    assert!(serve.log(4).iter().all(|line| line.contains(" - failed: ")));
    assert!(
        !serve.job.stderr().contains("null0: sends"),
        "a stranger got a QP: {:?}",
        serve.job
    );

    for saved in [
        "c0ffee-5ecret",
        "c0ffee-5ecret\r\n",
        "\u{feff}c0ffee-5ecret\r\n\r\n",
        "\n c0ffee-5ecret \n",
    ] {
        assert!(!with(saved).ok().report.to_string().contains("5ecret"));
    }
}

#[test]
fn a_client_with_a_secret_will_not_use_a_server_without_one() {
    let serve = Serve::after("echo c0ffee >secret", "");
    serve
        .client("write-bw --secret-file secret")
        .exits(1)
        .says("the server has no shared secret");
}

#[test]
fn a_one_run_server_outlasts_a_caller_with_the_wrong_secret() {
    let null = Null::new();
    let (port, secret) = (null.port, |text| format!("--secret-file <(echo {text})"));
    let server = null.start(&format!(
        "write-bw --bind 127.0.0.1 -p {port} {}",
        secret("right")
    ));
    let client = |text| {
        null.run(&format!(
            "rdmabench write-bw -n 100 -p {port} 127.0.0.1 {}",
            secret(text)
        ))
    };
    client("wrong").exits(1).says("the shared secret is wrong");
    client("right").ok();
    server
        .wait()
        .ok()
        .says("dropped a caller from 127.0.0.1: the shared secret is wrong");
}

#[test]
fn a_client_names_neither_the_servers_device_nor_a_file_there() {
    let serve = Serve::after("echo 0x11223344 >words", "-d null0");
    serve
        .mock()
        .with("offer", |rails| {
            rails[0]["port"]["device"] = json!("mlx5_7")
        })
        .finish();
    assert_has(&serve.log(1)[0], " device=null0 ");
    let two_rails = serve
        .mock()
        .with("offer", |rails| *rails = json!([rails[0], rails[0]]));
    assert_has(&two_rails.failure(), "the server names 1 and the client 2");
    for setting in ["device", "mmap", "json", "payload_file_path"] {
        let asking = serve
            .mock()
            .with("test", |test| test["plan"][setting] = json!("planted"));
        assert_has(
            &asking.failure(),
            &format!("does not know the test's `{setting}`"),
        );
    }
    serve
        .mock()
        .with("test", |test| {
            test["given"] = json!({"json": "--json planted"})
        })
        .finish();
    serve.log(7);
    assert!(!serve.null.file("planted").exists());
    // A payload file travels as its words.
    let report = serve
        .client("write-bw -n 10 --reversed --payload_file_path words")
        .ok()
        .report;
    assert_eq!(report["settings"]["payload_words"], json!([0x1122_3344]));
}

#[test]
fn each_end_grants_only_the_remote_access_that_the_test_needs() {
    const WRITE: u32 = 2;
    const READ: u32 = 4;
    const ATOMIC: u32 = 8;
    let granted = |stderr: &str| -> BTreeSet<String> {
        stderr
            .lines()
            .filter(|line| line.contains(" access="))
            .map(String::from)
            .collect()
    };
    let only = |access: Option<(u32, u32)>| -> BTreeSet<String> {
        let lines = |(flag, bytes)| {
            [
                format!("region access={flag} bytes={bytes}"),
                format!("qp access={flag} bytes=0"),
            ]
        };
        access
            .into_iter()
            .flat_map(lines)
            .map(|line| format!("null0: {line}"))
            .collect()
    };
    for (test, on_server, on_client) in [
        ("send-bw -b", None, None),
        ("write-bw -s 8192", Some((WRITE, 8192)), None),
        ("write-bw -s 8192 --reversed", None, Some((WRITE, 8192))),
        ("read-bw -s 8192 -b", Some((READ, 8192)), Some((READ, 8192))),
        ("atomic-lat", Some((ATOMIC, 4096)), None),
    ] {
        let serve = Serve::after("export NULL_VERBS_ACCESS=1", "");
        let line = format!(
            "NULL_VERBS_ACCESS=1 rdmabench {test} -n 10 -p {} 127.0.0.1",
            serve.null.port
        );
        assert_eq!(
            granted(&serve.null.run(&line).ok().stderr),
            only(on_client),
            "{test}"
        );
        assert_eq!(granted(&serve.job.stderr()), only(on_server), "{test}");
    }
}
