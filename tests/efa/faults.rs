//! Damaged messages, and a peer that dies.

use crate::common::model::Model;
use crate::{library_has_writes, start};

#[test]
fn verify_finds_one_damaged_or_repeated_message_among_those_that_overtake() {
    let mut cases = vec![
        ("corrupt:70", "send-bw", "byte 99 of message 69"),
        ("corrupt:70", "read-bw", "byte 99 of message 69"),
        ("duplicate:70", "send-bw", "bears the number 68"),
    ];
    if library_has_writes() {
        cases.push(("corrupt:70", "write-bw", "byte 99 of message 69"));
        cases.push(("duplicate:70", "write-bw", "bears the number 68"));
    }
    for (fault, test, words) in cases {
        let client = format!("EFA_MODEL_FAULT={fault} rdmabench {test} -s 100 -n 200 --verify");
        let client = start(&Model::efa(""), &client).wait().client;
        assert_eq!(client.report["error"]["kind"], "corruption", "{client:?}");
        client.says(words);
    }
}

#[test]
fn each_end_outlives_a_killed_peer() {
    for (test, kills_server) in [("send-bw", true), ("send-bw", false), ("read-bw", true)] {
        let model = Model::efa("");
        let client = format!("rdmabench {test} -s 8 --run_infinitely -D 0.1");
        start(&model, &client).assert_outlives_a_kill(kills_server);
    }
}
