//! Retraining and M_Keys.

use super::model::{Fabric, HOST, HOST_LID, SWITCH, SWITCH_LID};
use super::{assert_fails, codes, port, sweep};
use crate::model::ib_rates::Speed;

const KEY: u64 = 0x1122_3344_5566_7788;

/// Sets the enabled base speeds at the switch's and the host's end, and trains over a cable good for `cable`.
fn trained(switch: u8, host: u8, cable: u8) -> Fabric {
    let fabric = Fabric::new();
    let mut model = fabric.model();
    (
        model.nodes[SWITCH].ports[HOST][35],
        model.nodes[HOST].ports[1][35],
        model.cable,
    ) = (switch, host, cable);
    model.train(HOST);
    drop(model);
    fabric
}

fn lock(fabric: &Fabric, node: usize, protection: u8) {
    let management_info = &mut fabric.model().nodes[node].ports[usize::from(node != SWITCH)];
    management_info[..8].copy_from_slice(&KEY.to_be_bytes());
    management_info[34] = protection << 6;
}

#[test]
fn a_mask_waits_for_a_reset_and_the_limiting_end_is_named() {
    let client = &mut trained(3, 5, 7).client(0);
    let query = port(client, HOST_LID, 1, "");
    assert_eq!(codes(&query), ["link_speed_limited"]);
    assert!(
        query.findings[0]
            .message
            .ends_with("both ends support QDR: leaf port 2 enables only SDR,DDR [LID 3, LID 1]")
    );
    assert!(
        query.findings[0]
            .advice
            .starts_with("run `rdmabench port 1 2 speed sdr,ddr,qdr`, then reset")
    );

    let change = port(client, SWITCH_LID, 2, "speed sdr,ddr,qdr")
        .body
        .change
        .unwrap();
    assert!(change.reset_needed);
    assert_eq!(change.after.unwrap().speed.active, Some(Speed::Sdr));
    let reset = port(client, SWITCH_LID, 2, "reset");
    assert_eq!(
        reset.body.change.unwrap().after.unwrap().speed.active,
        Some(Speed::Qdr)
    );
    assert_eq!(codes(&sweep(client)), [""; 0]);
}

#[test]
fn with_both_ends_willing_the_cable_is_blamed() {
    let report = sweep(&mut trained(7, 5, 1).client(0));
    assert_eq!(codes(&report), ["link_speed_training_failed"]);
    assert!(
        report.findings[0]
            .message
            .contains("both ends enable QDR: training at QDR failed")
    );
    assert!(
        report.findings[0].advice.contains("cable")
            && report.findings[0].advice.contains("firmware")
    );
}

#[test]
fn the_slower_of_two_generations_is_no_fault() {
    let fabric = trained(7, 3, 7);
    fabric.model().nodes[HOST].ports[1][32] = 0x34;
    assert_eq!(codes(&sweep(&mut fabric.client(0))), [""; 0]);
    assert_fails(
        &port(&mut fabric.client(0), HOST_LID, 1, "speed 7"),
        "does not support QDR",
    );
}

#[test]
fn a_reset_without_the_sdr_fallback_warns_and_the_way_back_works() {
    let fabric = trained(7, 5, 1);
    let client = &mut fabric.client(0);
    assert_fails(
        &port(client, SWITCH_LID, 2, "speed 4 reset"),
        "removes the SDR fallback",
    );
    assert!(fabric.sets().is_empty());

    // Another tool sets it anyway.
    fabric.model().nodes[SWITCH].ports[HOST][35] = 0x14;
    let reset = port(client, SWITCH_LID, 2, "reset");
    let way_back = "`rdmabench port -D 0,1 2 speed sdr,ddr,qdr reset`";
    assert!(
        reset.body.warnings[0].contains("no SDR fallback")
            && reset.body.warnings[0].ends_with(way_back)
    );
    assert_eq!(codes(&reset), ["port_down"]);
    assert!(
        port(client, SWITCH_LID, 2, "").findings[0]
            .advice
            .ends_with(way_back)
    );

    let mended = port(client, SWITCH_LID, 2, "speed sdr,ddr,qdr reset");
    assert_eq!((codes(&mended).len(), mended.body.warnings.len()), (0, 0));
    assert_eq!(
        mended.body.change.unwrap().after.unwrap().speed.active,
        Some(Speed::Sdr)
    );
}

#[test]
fn a_mask_that_the_peer_does_not_share_takes_force() {
    let fabric = trained(7, 4, 7);
    assert_fails(
        &port(&mut fabric.client(0), SWITCH_LID, 2, "speed 3"),
        "shares no speed with its peer host port 1",
    );
    assert!(fabric.sets().is_empty());
    assert_eq!(
        codes(&port(
            &mut fabric.client(0),
            SWITCH_LID,
            2,
            "speed 3 --force"
        )),
        [""; 0]
    );
    assert_eq!(fabric.sets().len(), 1);
}

#[test]
fn a_forced_cut_is_sent_once_and_is_not_called_confirmed() {
    let fabric = Fabric::new();
    assert_eq!(
        codes(&port(
            &mut fabric.client(0),
            SWITCH_LID,
            1,
            "disable --force"
        )),
        ["change_not_confirmed"]
    );
    assert_eq!(fabric.sets().len(), 1);
}

#[test]
fn a_set_orders_one_thing_and_carries_the_rest_back() {
    let fabric = Fabric::new();
    let mut expected = fabric.model().nodes[SWITCH].ports[HOST];
    assert_eq!(
        codes(&port(&mut fabric.client(0), SWITCH_LID, 2, "mtu 2048")),
        [""; 0]
    );
    (
        expected[29],
        expected[32],
        expected[33],
        expected[35],
        expected[36],
    ) = (0, 0x70, 0, 0x40, 0x40);
    let [set] = fabric.sets()[..] else {
        panic!("one Set")
    };
    assert_eq!(
        (&set[16..24], &set[64..128]),
        (&[0, 0x15, 0, 0, 0, 0, 0, 2][..], &expected[..])
    );
    assert_eq!(codes(&sweep(&mut fabric.client(0))), ["mtu_mismatch"]);
}

#[test]
fn extended_speeds_follow_the_capabilities_of_port_0() {
    let fabric = Fabric::new();
    for (node, number) in [(SWITCH, HOST), (HOST, 1)] {
        let info = &mut fabric.model().nodes[node].ports[number];
        (info[56], info[62], info[63]) = (0b0010_1001, 0x8f, 0x0f);
    }
    let speed = || {
        port(&mut fabric.client(0), SWITCH_LID, 2, "")
            .body
            .port
            .unwrap()
            .speed
            .active
            .unwrap()
    };
    assert_eq!(speed(), Speed::Qdr);
    fabric.model().nodes[SWITCH].ports[0][22] = 0x40;
    assert_eq!(speed(), Speed::Ndr);
    assert_eq!(
        codes(&port(&mut fabric.client(0), SWITCH_LID, 2, "espeed none")),
        [""; 0]
    );
    assert_eq!(fabric.model().nodes[SWITCH].ports[HOST][63], 30);
    fabric.model().nodes[SWITCH].ports[0][22] = 0xc0;
    fabric.model().nodes[SWITCH].ports[0][60] = 0x08;
    assert_eq!(speed(), Speed::Xdr);
}

#[test]
fn a_port_with_a_key_takes_sets_only_with_it_and_keeps_it() {
    for protection in 0..=3 {
        let fabric = Fabric::new();
        lock(&fabric, HOST, protection);
        assert_fails(
            &port(&mut fabric.client(0), HOST_LID, 1, "speed 1"),
            "give it with -y",
        );
        assert_eq!(fabric.model().nodes[HOST].ports[1][35], 0x47);

        let report = port(&mut fabric.client(KEY), HOST_LID, 1, "speed 1");
        assert_eq!(codes(&report), [""; 0]);
        assert_eq!(fabric.model().nodes[HOST].ports[1][..8], KEY.to_be_bytes());
        assert!(!serde_json::to_string(&report).unwrap().contains("11223344"));
    }
}

#[test]
fn a_new_key_is_read_back_with_that_key_even_if_the_reply_is_lost() {
    for lose_set_replies in [false, true] {
        let fabric = Fabric::new();
        lock(&fabric, SWITCH, 2);
        fabric.model().lose_set_replies = lose_set_replies;
        let report = port(
            &mut fabric.client(KEY),
            SWITCH_LID,
            0,
            "mkey 0x99 mkeylease 60 mkeyprot 3 --force",
        );
        assert_eq!(codes(&report), [""; 0]);
        let management_info = fabric.model().nodes[SWITCH].ports[0];
        assert_eq!(
            (
                &management_info[..8],
                management_info[27],
                management_info[34]
            ),
            (&0x99u64.to_be_bytes()[..], 60, 0xc0)
        );
    }
}

#[test]
fn a_hidden_key_is_not_taken_for_no_key() {
    let fabric = Fabric::new();
    lock(&fabric, HOST, 1);
    assert_fails(
        &port(&mut fabric.client(0), HOST_LID, 1, "mkey 0 --force"),
        "give it with -y",
    );
}

#[test]
fn a_host_behind_a_locked_switch_is_reached_by_its_lid() {
    let fabric = Fabric::new();
    lock(&fabric, SWITCH, 2);
    let report = port(&mut fabric.client(0), HOST_LID, 1, "");
    assert_eq!(
        (
            report.body.port.unwrap().name.node.as_str(),
            report.body.peer.is_none()
        ),
        ("host", true)
    );
    assert!(report.body.notes[0].contains("its peer is unknown"));
    assert_fails(&sweep(&mut fabric.client(0)), "nothing was checked");
}
