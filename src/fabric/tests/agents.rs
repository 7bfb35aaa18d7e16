//! Performance agents: base port 0, capability masks and redirection.

use serde_json::{Value, json};

use super::model::{Fabric, HOST, HOST_LID, SWITCH, SWITCH_LID, US};
use super::{codes, port, sweep};
use crate::fabric::PathWatch;

/// The attribute and the port of each performance request to `lid`.
fn asked(fabric: &Fabric, lid: u16) -> Vec<(u8, u8)> {
    let sent = std::mem::take(&mut fabric.model().sent).into_iter();
    sent.filter(|(to, packet)| packet[1] == 4 && to.lid == lid)
        .map(|(_, packet)| (packet[17], packet[65]))
        .collect()
}

fn counters(fabric: &Fabric) -> Value {
    json!(
        port(&mut fabric.client(0), HOST_LID, 1, "")
            .body
            .port
            .unwrap()
            .counters
    )
}

#[test]
fn class_port_info_comes_first_and_avoids_a_base_port_0() {
    let fabric = Fabric::new();
    assert_eq!(codes(&sweep(&mut fabric.client(0))), [""; 0]);
    assert!(fabric.sets().is_empty());
    assert_eq!(
        asked(&fabric, SWITCH_LID),
        [(0x01, 1), (0x12, 1), (0x12, 2)]
    );
    assert!(
        port(&mut fabric.client(0), SWITCH_LID, 0, "").body.notes[1]
            .ends_with("a base port 0 has none.")
    );
    assert_eq!(asked(&fabric, SWITCH_LID), []);

    fabric.model().enhanced_port_0 = true;
    assert!(
        port(&mut fabric.client(0), SWITCH_LID, 0, "")
            .body
            .port
            .unwrap()
            .counters
            .is_some()
    );
    assert_eq!(asked(&fabric, SWITCH_LID), [(0x01, 0), (0x12, 0)]);
}

#[test]
fn a_switch_is_read_port_by_port_only_if_its_sum_has_errors() {
    let fabric = Fabric::new();
    fabric.model().nodes[SWITCH].performance_mask = 1 << 8;
    sweep(&mut fabric.client(0));
    assert_eq!(asked(&fabric, SWITCH_LID), [(0x01, 1), (0x12, 255)]);
    fabric.model().nodes[SWITCH].symbol_errors = 3;
    assert_eq!(codes(&sweep(&mut fabric.client(0))), ["port_errors"; 2]);
}

#[test]
fn the_capability_mask_chooses_the_counters() {
    let fabric = Fabric::new();
    fabric.model().nodes[HOST].symbol_errors = 70_000;
    let plain = counters(&fabric);
    assert_eq!(asked(&fabric, HOST_LID), [(0x01, 1), (0x12, 1)]);
    assert_eq!(
        plain["saturated"],
        json!(["SymbolErrorCounter", "PortXmitData"])
    );
    assert_eq!(plain["values"].get("PortXmitWait"), None);

    for wide_traffic in [1 << 9, 1 << 10] {
        fabric.model().nodes[HOST].performance_mask = wide_traffic | 1 << 12;
        let wide = counters(&fabric);
        assert_eq!(asked(&fabric, HOST_LID), [(0x01, 1), (0x12, 1), (0x1d, 1)]);
        assert_eq!(
            [
                &wide["values"]["PortXmitData"],
                &wide["values"]["PortXmitWait"]
            ],
            [1u64 << 40, 0x1111_1111]
        );
    }

    fabric.model().nodes[HOST].wide_errors = true;
    let widest = counters(&fabric);
    assert_eq!(asked(&fabric, HOST_LID), [(0x01, 1), (0x1d, 1)]);
    assert_eq!(
        (
            &widest["values"]["SymbolErrorCounter"],
            &widest["saturated"]
        ),
        (&json!(70_000), &json!([]))
    );
}

#[test]
fn a_redirection_is_followed_and_remembered() {
    let fabric = Fabric::new();
    fabric.model().nodes[HOST].redirect = Some((2, 0x4242));
    fabric.model().nodes[US].symbol_errors = 5;
    assert_eq!(counters(&fabric)["values"]["SymbolErrorCounter"], 5);
    let to = fabric
        .model()
        .sent
        .iter()
        .map(|(to, _)| *to)
        .find(|to| to.qp == 0x4242)
        .unwrap();
    assert_eq!(
        (to.lid, to.q_key, to.sl, to.p_key),
        (2, 0x1234, 3, Some(0x8005))
    );
    assert_eq!(asked(&fabric, HOST_LID), [(0x01, 1)]);
}

#[test]
fn a_redirection_that_leads_nowhere_is_a_finding() {
    for nowhere in [(HOST_LID, 1), (0, 0x4242)] {
        let fabric = Fabric::new();
        fabric.model().nodes[HOST].redirect = Some(nowhere);
        let report = sweep(&mut fabric.client(0));
        assert_eq!(codes(&report), ["counters_unreadable"]);
        assert!(report.findings[0].message.contains("redirects"));
    }
}

#[test]
fn a_clear_that_is_ignored_fails() {
    let fabric = Fabric::new();
    fabric.model().nodes[HOST].symbol_errors = 5;
    super::assert_fails(
        &port(&mut fabric.client(0), HOST_LID, 1, "clear"),
        "no counter fell",
    );
}

#[test]
fn two_nodes_with_one_guid_are_not_taken_for_one() {
    let fabric = Fabric::new();
    fabric.model().nodes[HOST].guid = 0xb0;
    assert_eq!(codes(&sweep(&mut fabric.client(0))), ["duplicate_guid"]);
}

#[test]
fn a_watch_reports_the_bottleneck_and_what_moved_meanwhile() {
    let fabric = Fabric::new();
    fabric.model().cable = 1;
    fabric.model().train(HOST);
    for node in &mut fabric.model().nodes {
        node.symbol_errors = 10;
    }
    let watch = PathWatch::over(fabric.client(0), 2, HOST_LID).unwrap();
    fabric.model().nodes[US].symbol_errors = 0;
    fabric.model().nodes[HOST].symbol_errors = 17;
    let findings = watch.finish().unwrap();
    let codes: Vec<_> = findings
        .iter()
        .map(|finding| finding.code.as_str())
        .collect();
    assert_eq!(
        codes,
        [
            "path_bottleneck",
            "link_speed_training_failed",
            "counters_cleared",
            "port_errors_rose"
        ]
    );
    assert_eq!(
        findings[3].evidence["counters"],
        json!({"SymbolErrorCounter": 7})
    );

    let on_ethernet = PathWatch::start("rxe0", 1, None, 0, 0).err().unwrap();
    assert!(
        on_ethernet
            .message
            .ends_with("only InfiniBand paths can be walked")
    );
}
