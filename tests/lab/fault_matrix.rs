//! A killed, stopped or cut-off peer: on either end, in set-up and in mid-run, on both exchange paths.
//!
//! Only a sample runs, unless `FAULT_MATRIX_ROWS` names a file. Then every case does, and each adds a line to it.

use std::time::Instant;

use crate::common::job::Job;
use crate::common::lab::{B0, Lab};
use crate::faults::{ENDLESS, MEASURING};

const TIMEOUT_SECONDS: u64 = 3;
/// For teardown, the report, and an emulator that is short of CPU.
const SLACK_SECONDS: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    Stop,
    Loss,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    fault: Fault,
    on_server: bool,
    in_set_up: bool,
    rdma_cm: bool,
    ping_pong: bool,
}

impl Case {
    fn all() -> impl Iterator<Item = Self> {
        [Fault::Kill, Fault::Stop, Fault::Loss]
            .into_iter()
            .flat_map(|fault| {
                (0..16).map(move |bits| {
                    let [on_server, in_set_up, rdma_cm, ping_pong] =
                        [8, 4, 2, 1].map(|bit| bits & bit != 0);
                    Self {
                        fault,
                        on_server,
                        in_set_up,
                        rdma_cm,
                        ping_pong,
                    }
                })
            })
    }

    /// Each fault meets each phase, path, end and test once.
    fn is_in_sample(&self) -> bool {
        self.rdma_cm == (self.in_set_up ^ (self.fault != Fault::Loss))
            && self.on_server == (self.in_set_up ^ (self.fault == Fault::Stop))
            && self.ping_pong == (self.in_set_up ^ (self.fault != Fault::Kill))
    }

    fn test(&self) -> &'static str {
        if self.ping_pong {
            "send-lat"
        } else {
            "write-bw"
        }
    }

    fn columns(&self) -> String {
        let end = if self.on_server { "server" } else { "client" };
        let phase = if self.in_set_up { "set-up" } else { "mid-run" };
        let exchange = if self.rdma_cm { "rdma_cm" } else { "TCP" };
        format!("{:?},{end},{phase},{exchange},{}", self.fault, self.test())
    }

    /// A shell line for the victim's host that waits for the phase and then makes the fault.
    fn ambush(&self) -> String {
        let moment = if self.in_set_up {
            // With rdma_cm, the control channel has a QP too.
            let qps = if self.rdma_cm { "*RC*RC*" } else { "*RC*" };
            format!("[[ $(rdma resource show qp) == {qps} ]]")
        } else {
            MEASURING.into()
        };
        let blow = match self.fault {
            Fault::Kill => "kill -KILL $(<victim.pid)",
            Fault::Stop => "kill -STOP $(<victim.pid)",
            // netem loses packets silently, as a cable does. Soft-RoCE would resend for ever what a filter refused.
            Fault::Loss => {
                "tc -batch - <<<$'qdisc replace dev eth0 root netem loss 100%\\n\
                 qdisc add dev eth0 clsact\\n\
                 filter add dev eth0 ingress u32 match u32 0 0 action drop'"
            }
        };
        format!("echo armed; until {moment}; do sleep 0.05; done; {blow}")
    }

    /// Returns how long the last survivor took to exit.
    fn run(&self) -> f64 {
        let lab = Lab::take();
        if self.in_set_up {
            // Stretches set-up, so that the fault falls inside it.
            lab.sh("a", "tc qdisc add dev eth0 root netem delay 700ms");
        }
        // A kill closes a TCP connection, so the time-out must play no part in noticing it.
        let noticed_at_once = self.fault == Fault::Kill && !self.rdma_cm;
        let (timeout, allowed) = if noticed_at_once {
            (60, 2)
        } else {
            (TIMEOUT_SECONDS, TIMEOUT_SECONDS)
        };
        let start = |host, is_victim: bool, arguments: &str| {
            let mark = if is_victim {
                "echo $$ >victim.pid; "
            } else {
                ""
            };
            let exchange = if self.rdma_cm { "-R" } else { "" };
            let test = self.test();
            lab.spawn_reporting(
                host,
                &format!("{mark}exec rdmabench {test} {exchange} --timeout {timeout} {arguments}"),
            )
        };
        let mut ambush = lab.spawn(if self.on_server { "b" } else { "a" }, &self.ambush());
        let server = start("b", self.on_server, "");
        ambush.wait_for("armed");
        lab.wait_for_listener("b", 18515);
        let client = start("a", !self.on_server, &format!("{ENDLESS} {B0}"));
        ambush.wait_within(60).ok();

        let struck = Instant::now();
        let (victim, survivor) = if self.on_server {
            (server, client)
        } else {
            (client, server)
        };
        self.expect_cause(survivor, allowed);
        if self.fault == Fault::Loss {
            self.expect_cause(victim, allowed);
        }
        struck.elapsed().as_secs_f64()
    }

    fn expect_cause(&self, end: Job, seconds: u64) {
        let end = end.wait_within(seconds + SLACK_SECONDS).exits(1);
        assert_eq!(end.report["status"], "failed", "{end:?}");
        let message = end.report["error"]["message"].as_str().unwrap();
        let cause = match self.fault {
            Fault::Kill => "killed",
            Fault::Stop => "stopped",
            Fault::Loss => "link",
        };
        assert!(
            message.contains(cause),
            "expected {cause:?} in the error: {end:?}"
        );
        end.says(message);

        let result = &end.report["results"][0];
        if self.in_set_up {
            assert!(
                result["messages"].as_u64().unwrap_or(0) == 0,
                "the fault came after set-up: {end:?}"
            );
        } else {
            assert!(
                result["partial"] == true && result["messages"].as_u64() > Some(0),
                "no partial result: {end:?}"
            );
        }
    }
}

#[test]
fn every_survivor_exits_in_time_and_names_the_cause() {
    let path = std::env::var_os("FAULT_MATRIX_ROWS");
    let (mut rows, mut failed) = (String::new(), Vec::new());
    for case in Case::all().filter(|case| path.is_some() || case.is_in_sample()) {
        eprintln!("{}", case.columns());
        let ending = std::panic::catch_unwind(|| case.run());
        let verdict = ending.map_or_else(
            |_| {
                failed.push(case.columns());
                "failed,".into()
            },
            |seconds| format!("passed,{seconds:.1}"),
        );
        rows += &format!("{},{verdict}\n", case.columns());
    }
    if let Some(path) = path {
        std::fs::write(path, rows).unwrap();
    }
    assert!(failed.is_empty(), "{failed:#?}");
}
