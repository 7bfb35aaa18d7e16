//! What a production subnet needs: few packets at once, partitions, planes, and a subnet manager with opinions.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::model::{Fabric, HOST, HOST_LID, SWITCH, SWITCH_LID, local_port};
use super::{assert_fails, codes, port, sweep};
use crate::fabric::client::{Arrival, Client, ClientOptions, MadChannel};
use crate::fabric::planes::DevicePair;
use crate::model::error::Result;
use crate::model::fabric::mad::{Agent, Attribute, MadAddress, Packet, Request};

/// Answers one request for each wait, and records the most that were outstanding on QP 0 and QP 1.
#[derive(Default)]
struct Crowd {
    outstanding: Vec<(u32, Packet)>,
    most: Arc<Mutex<[usize; 2]>>,
    current: Vec<u8>,
}

impl MadChannel for Crowd {
    fn send(&mut self, to: &MadAddress, packet: &Packet, _: Duration) -> Result<()> {
        self.outstanding.push((to.qp, *packet));
        let on_this_qp = self.outstanding.iter().filter(|(qp, _)| *qp == to.qp);
        let most = &mut self.most.lock().unwrap()[to.qp as usize];
        *most = on_this_qp.count().max(*most);
        Ok(())
    }

    fn receive(&mut self, _: Duration) -> Result<Option<Arrival<'_>>> {
        self.current = self.outstanding.remove(0).1.into();
        self.current[3] = 0x81;
        Ok(Some(Arrival {
            packet: &self.current,
            timed_out: false,
        }))
    }
}

#[test]
fn four_smps_are_in_flight_at_most_and_counters_have_their_own_window() {
    let crowd = Crowd::default();
    let most = crowd.most.clone();
    let mut client = Client::over(Box::new(crowd), local_port(), ClientOptions::default());
    let mut requests = Vec::new();
    for lid in 1..=200 {
        requests.push(Request::get(&Agent::Routed(lid), Attribute::NodeInfo, 0u8));
        let counters = Agent::Performance(lid);
        requests.push(Request::get(&counters, Attribute::PortCounters, 0u8));
    }
    assert!(
        client
            .ask_all(&requests)
            .unwrap()
            .iter()
            .all(|answer| answer.is_ok())
    );
    assert_eq!(*most.lock().unwrap(), [4, 32]);
}

/// A device that has only one of the two management QPs.
struct OneQp<Channel>(u32, Channel);

impl<Channel: MadChannel> MadChannel for OneQp<Channel> {
    fn send(&mut self, to: &MadAddress, packet: &Packet, timeout: Duration) -> Result<()> {
        assert_eq!(to.qp, self.0);
        self.1.send(to, packet, timeout)
    }

    fn receive(&mut self, wait: Duration) -> Result<Option<Arrival<'_>>> {
        self.1.receive(wait)
    }
}

#[test]
fn a_multi_plane_adapter_sends_each_class_through_its_own_device() {
    let fabric = Fabric::new();
    fabric.model().nodes[HOST].symbol_errors = 60_000;
    let pair = DevicePair::new(OneQp(0, fabric.channel()), OneQp(1, fabric.channel()));
    let client = &mut Client::over(Box::new(pair), local_port(), ClientOptions::default());
    assert_eq!(codes(&sweep(client)), ["port_errors"]);

    let mixed = [
        Request::get(&Agent::Routed(HOST_LID), Attribute::NodeInfo, 0u8),
        Request::get(&Agent::Performance(HOST_LID), Attribute::PortCounters, 0u8).with(&[0, 1]),
    ];
    let sent_before = client.packets_sent;
    assert!(
        client
            .ask_all(&mixed)
            .unwrap()
            .iter()
            .all(|answer| answer.is_ok())
    );
    assert_eq!(client.packets_sent, sent_before + 2);
}

#[test]
fn a_limited_member_asks_only_full_members_for_counters_and_says_so_once() {
    for (full_members, ports_read) in [(vec![], 0), (vec![SWITCH], 2)] {
        let fabric = Fabric::new();
        for (index, node) in fabric.model().nodes.iter_mut().enumerate() {
            node.is_full_member = full_members.contains(&index);
        }
        let client = &mut fabric.client(0);
        client.local.p_keys = vec![0x7fff, 0x8012];
        let report = sweep(client);
        assert_eq!(codes(&report), ["counters_unreadable"]);
        assert!(report.findings[0].message.contains("limited member"));
        assert_eq!(report.body.checked.unwrap().ports_with_counters, ports_read);
        assert_eq!(
            codes(&port(client, HOST_LID, 1, "")),
            ["counters_unreadable"]
        );
        assert_fails(&port(client, HOST_LID, 1, "clear"), "limited member");
        for (to, _) in &fabric.model().sent {
            assert!(to.qp == 0 || full_members.contains(&usize::from(to.lid - 1)));
        }
    }
}

/// The host's link supports and enables FDR to NDR, and runs at NDR.
fn with_ndr() -> Fabric {
    let fabric = Fabric::new();
    let mut model = fabric.model();
    for (node, number) in [(SWITCH, HOST), (HOST, 1)] {
        model.nodes[node].ports[number][62..64].copy_from_slice(&[0x8f, 0x0f]);
    }
    model.nodes[SWITCH].ports[0][22] = 0x40;
    model.nodes[HOST].ports[1][22] = 0x40;
    drop(model);
    fabric
}

#[test]
fn a_mask_that_opensm_would_undo_gets_a_warning_with_the_right_option() {
    for (operation, option) in [
        ("speed sdr", "force_link_speed "),
        ("espeed hdr", "force_link_speed_ext "),
        ("width 4x", "force_link_width "),
    ] {
        let report = port(&mut with_ndr().client(0), SWITCH_LID, 2, operation);
        let [warning] = &report.body.warnings[..] else {
            panic!("{operation}: {:?}", report.body.warnings)
        };
        assert!(warning.contains(option), "{warning}");
    }
    let everything = "speed all espeed all width all";
    let report = port(&mut with_ndr().client(0), SWITCH_LID, 2, everything);
    assert_eq!(report.body.warnings, [""; 0]);

    let fabric = with_ndr();
    fabric.model().nodes[SWITCH].ports[HOST][62..64].copy_from_slice(&[0x4f, 0x07]);
    fabric.model().nodes[HOST].ports[1][62] = 0x4f;
    let report = sweep(&mut fabric.client(0));
    assert_eq!(codes(&report), ["link_speed_limited"]);
    assert!(report.findings[0].advice.contains("force_link_speed_ext)"));
}

#[test]
fn espeed_does_not_claim_to_have_turned_xdr_off() {
    let fabric = with_ndr();
    fabric.model().nodes[SWITCH].ports[0][22] = 0xc0;
    fabric.model().nodes[SWITCH].ports[0][60] = 0x08;
    fabric.model().nodes[SWITCH].ports[HOST][56] = 0b0010_1001;
    let report = port(&mut fabric.client(0), SWITCH_LID, 2, "espeed ndr");
    assert_fails(&report, "XDR stays enabled");
    assert!(report.body.warnings.join("").contains("XDR"));
    assert_eq!(fabric.model().nodes[SWITCH].ports[HOST][63], 8);
}

#[test]
fn what_can_lock_the_subnet_manager_out_takes_force() {
    for operation in ["mkey 0x99", "mkeyprot 2"] {
        let fabric = Fabric::new();
        let report = port(&mut fabric.client(0), HOST_LID, 1, operation);
        assert_fails(&report, "Add --force");
        assert!(fabric.sets().is_empty());
    }
}
