//! Figures on links of a known rate and delay, and the names of the paths that stop.

use crate::common::invariants::{Bed, check, seeds, try_seeds};
use crate::common::lab::{B0, Lab};
use crate::faults::{ENDLESS, MEASURING};

const SHAPED: Bed = Bed {
    gbit_per_s: 0.004,
    delay_us: 5000.0,
    reliable_transports: &["RC"],
    sizes: &[1024],
    counts: &[20, 60],
    seconds: 0.5,
    // A full netem queue takes two seconds to drain.
    slack_seconds: 6.0,
};

fn shaped(delay: &str) -> Lab {
    let lab = Lab::take();
    for host in ["a", "b"] {
        lab.sh(
            host,
            &format!("tc qdisc add dev eth0 root netem rate 4mbit delay {delay}"),
        );
    }
    lab
}

#[test]
fn generated_runs_keep_the_invariants() {
    let lab = shaped("5ms");
    try_seeds(seeds(3), &SHAPED, |flags| {
        // RC must not take a long queue for a loss.
        let timeout = if flags.contains("-c RC") { "-u 20" } else { "" };
        lab.pair("send-bw", &format!("{flags} {timeout} {B0}"))
    });
}

#[test]
fn neither_a_lump_nor_a_fast_sender_nor_a_long_path_bends_a_figure() {
    let lab = shaped("60ms");
    let bed = Bed {
        delay_us: 60_000.0,
        ..SHAPED
    };
    for flags in [
        "write-bw -s 4096 -D 2 --interval 0.1 -u 20",
        "send-bw -c UD -s 4096 -n 200",
        "send-lat -c UD -n 8",
    ] {
        let run = lab.pair("send-bw", &format!("{flags} {B0}"));
        assert_eq!(check(&run, &bed), Ok(()), "{run:?}");
        assert_eq!(
            run.client.first_result()["lost_messages"]
                .as_u64()
                .unwrap_or(0),
            0,
            "{run:?}"
        );
    }
}

#[test]
fn a_rail_that_dies_and_an_address_that_goes_are_named() {
    for (fault, cause) in [
        (
            "tc qdisc add dev eth1 root netem loss 100%",
            "not arriving between rxe1",
        ),
        (
            "ip address del 198.51.100.1/24 dev eth1",
            "of rxe1 port 1 is gone",
        ),
    ] {
        let lab = Lab::take();
        let test = "write-bw -d rxe0,rxe1 --timeout 3";
        let pair = lab.start_pair(test, &format!("{test} {ENDLESS} {B0}"));
        lab.wait_until("a", MEASURING);
        lab.sh("a", fault);
        for end in [pair.client, pair.server] {
            end.wait_within(20).exits(1).says(cause);
        }
    }
}
