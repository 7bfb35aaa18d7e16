//! Agreement with ibportstate and perfquery on the same fabric.

use std::collections::HashMap;

use serde_json::Value;

use crate::simulator::{FAULTY, Simulator};

/// The `Name:.....value` lines, as far as the peer's.
fn fields(fabric: &Simulator, tool: &str, arguments: &str) -> HashMap<String, String> {
    let ran = fabric.run(tool, arguments);
    assert_eq!(ran.code, 0, "{tool} {arguments}: {}", ran.stderr);
    let lines = ran
        .stdout
        .lines()
        .take_while(|line| !line.starts_with("Peer") && !line.starts_with("# MLNX"));
    let pairs = lines.filter_map(|line| line.split_once(":."));
    pairs
        .map(|(name, value)| (name.into(), value.trim_start_matches('.').into()))
        .collect()
}

/// Our names for the widths or speeds in the stock fields, sorted.
fn names(stock: &HashMap<String, String>, keys: &[String]) -> Vec<String> {
    let speeds = [
        ("2.5", "SDR"),
        ("5.0", "DDR"),
        ("10.0", "QDR"),
        ("14.0625", "FDR"),
        ("25.78125", "EDR"),
        ("53.125", "HDR"),
    ];
    let name = |word: &str| match speeds.iter().find(|(gbps, _)| *gbps == word) {
        Some((_, name)) => Some(name.to_string()),
        None => word.ends_with('X').then(|| word.to_lowercase()),
    };
    let mut names: Vec<_> = keys
        .iter()
        .flat_map(|key| stock[key].split(' '))
        .filter_map(name)
        .collect();
    names.sort();
    names
}

fn assert_same_port(fabric: &Simulator, name: &str) -> Value {
    let stock = fields(fabric, "ibportstate", &format!("-D {name}"));
    let report: Value =
        serde_json::from_str(&fabric.text(&format!("port -D {name} --json -")).stdout).unwrap();
    let port = &report["port"];
    for kind in ["Supported", "Enabled"] {
        let width = vec![format!("LinkWidth{kind}")];
        let speed = vec![format!("LinkSpeed{kind}"), format!("LinkSpeedExt{kind}")];
        for (ours, keys) in [("width", width), ("speed", speed)] {
            let mut ours: Vec<String> =
                serde_json::from_value(port[ours][kind.to_lowercase()].clone()).unwrap();
            ours.sort();
            assert_eq!(ours, names(&stock, &keys), "{name}: {keys:?}");
        }
    }
    let [width, base, extended] = ["LinkWidthActive", "LinkSpeedActive", "LinkSpeedExtActive"]
        .map(|key| names(&stock, &[key.into()]).pop());
    assert_eq!(port["width"]["active"], width.unwrap(), "{name}");
    assert_eq!(
        port["speed"]["active"],
        extended.or(base).unwrap(),
        "{name}"
    );
    assert_eq!(port["state"], stock["LinkState"].to_lowercase(), "{name}");
    if port["switch"] == false {
        let keys = [
            ("lid", "Lid"),
            ("sm_lid", "SMLid"),
            ("lmc", "LMC"),
            ("m_key_lease_seconds", "MkeyLeasePeriod"),
        ];
        keys.iter().for_each(|(ours, theirs)| {
            assert_eq!(port[ours].to_string(), stock[*theirs], "{name}: {ours}")
        });
    }
    port.clone()
}

#[test]
fn fields_agree_with_ibportstate() {
    let fabric = Simulator::routed(FAULTY);
    for name in [
        "0 1",
        "0,1 3",
        "0,1,3 1",
        "0,1,8 2",
        "0,1,8,2 8",
        "0,1,8,2 4",
        "0,1,8,2,4 1",
    ] {
        assert_same_port(&fabric, name);
    }
}

#[test]
fn settings_have_the_effect_that_ibportstate_has() {
    let [ours, theirs] = [FAULTY; 2].map(Simulator::routed);
    for (name, by_name, by_mask) in [
        ("0,1 3", "speed SDR,ddr", "speed 3"),
        ("0,1 2", "width 1x", "width 1"),
        ("0,1,8,2 4", "espeed fdr", "espeed 1"),
        (
            "0,1,2 1",
            "lid 0x40 smlid 2 lmc 2 vls 2",
            "lid 0x40 smlid 2 lmc 2 vls 2",
        ),
        ("0,1,8,2 1", "down", "down"),
    ] {
        ours.json(&format!("port -D {name} {by_name}"), 0);
        assert_eq!(
            theirs
                .run("ibportstate", &format!("-D {name} {by_mask}"))
                .code,
            0
        );
        let [mut after_ours, mut after_theirs] = [&ours, &theirs]
            .map(|fabric| fields(fabric, "smpquery", &format!("-D portinfo {name}")));
        if assert_same_port(&ours, name)["switch"] == true {
            // ibportstate makes up LIDs for an external switch port.
            for after in [&mut after_ours, &mut after_theirs] {
                after.retain(|key, _| !key.ends_with("Lid"));
            }
        }
        assert_eq!(after_ours, after_theirs, "{name} {by_name}");
    }
}

#[test]
fn counters_agree_with_perfquery() {
    let mut fabric = Simulator::routed(FAULTY);
    // No management packet crosses this port, so it holds still between the two tools.
    let ours = |fabric: &Simulator| fabric.json("port 3 7", 4)["port"]["counters"]["values"].take();
    let names: Vec<_> = ours(&fabric).as_object().unwrap().keys().cloned().collect();
    assert_eq!(names.len(), 17);
    for (value, name) in (1u64..).zip(&names) {
        let setting = match name.ends_with("Data") || name.ends_with("Pkts") {
            true => format!("PortCountersExtended.{name}={}", value << 36),
            false => format!("PortCounters.{name}={value}"),
        };
        fabric.console(&format!(r#"PerformanceSet "leaf2"[7] {setting}"#));
    }
    let mut stock = fields(&fabric, "perfquery", "3 7");
    stock.extend(fields(&fabric, "perfquery", "-x 3 7"));
    let values = ours(&fabric);
    for name in &names {
        assert_eq!(values[name].to_string(), stock[name], "{name}");
        assert_ne!(values[name], 0, "{name}");
    }
}
