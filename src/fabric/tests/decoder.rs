//! Properties of the packet decoder, and of everything that reads what it decodes.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::model::local_port;
use crate::fabric::client::{Arrival, Client, ClientOptions, MadChannel};
use crate::fabric::{Target, path};
use crate::model::error::Result;
use crate::model::fabric::mad::{
    self, Agent, Attribute, DirectedRoute, Field, MadAddress, Packet, Reply, Request,
};
use crate::model::report::Document;

fn routes() -> impl Strategy<Value = DirectedRoute> {
    vec(1u8..255, 0..=63).prop_map(|ports| {
        ports.iter().fold(DirectedRoute::default(), |route, &it| {
            route.through(it).unwrap()
        })
    })
}

fn agents() -> impl Strategy<Value = Agent> {
    prop_oneof![
        routes().prop_map(Agent::Directed),
        any::<u16>().prop_map(Agent::Routed),
        any::<u16>().prop_map(Agent::Performance),
        any::<(u16, u64)>().prop_map(|(lid, components)| Agent::Administrator {
            lid,
            sl: 0,
            components
        }),
    ]
}

/// Answers with sound headers and random attributes, until it tires.
struct Babbler {
    random: fastrand::Rng,
    left: usize,
    requests: Vec<Packet>,
    current: Packet,
}

impl MadChannel for Babbler {
    fn send(&mut self, _: &MadAddress, packet: &Packet, _: Duration) -> Result<()> {
        self.requests.push(*packet);
        Ok(())
    }

    fn receive(&mut self, _: Duration) -> Result<Option<Arrival<'_>>> {
        self.current = self.requests.pop().unwrap();
        self.current[3] = 0x81;
        let is_subnet = self.current[1] != 4;
        let attribute = self.current[17];
        let random = &mut self.random;
        let data = &mut self.current[64..];
        random.fill(data);
        // Few nodes, few ports and live links, so that walks get somewhere and meet themselves.
        match attribute {
            0x11 if is_subnet => {
                data[12..20].copy_from_slice(&random.u64(..4).to_be_bytes());
                (data[2], data[3], data[36]) = (random.u8(1..3), random.u8(..4), random.u8(..4));
            }
            0x15 if random.u8(..8) > 0 => {
                (data[16], data[17], data[33]) = (0, random.u8(..4), 0x50)
            }
            0x19 => data.fill(random.u8(..4)),
            _ => {}
        }
        self.left = self.left.saturating_sub(1);
        Ok(Some(Arrival {
            packet: &self.current,
            timed_out: self.left == 0,
        }))
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_field_is_its_own_bits_and_no_others(
        before in vec(any::<u8>(), 24),
        offset in 0..128usize,
        bits in 1..=64usize,
        value: u64,
    ) {
        let bit = |bytes: &[u8], index: usize| u64::from(bytes[index / 8] >> (7 - index % 8) & 1);
        let field = Field::at(offset, bits);
        let inside = offset..offset + bits;
        prop_assert_eq!(field.get(&before), inside.clone().fold(0, |high, index| high << 1 | bit(&before, index)));
        let mut after = before.clone();
        field.set(&mut after, value);
        prop_assert_eq!(field.get(&after), value & field.max());
        prop_assert!((0..192).all(|index| inside.contains(&index) || bit(&before, index) == bit(&after, index)));
    }

    #[test]
    fn an_echo_decodes_to_what_was_sent(agent in agents(), data in vec(any::<u8>(), 64), id: u32, key: u64) {
        let request = Request::set(&agent, Attribute::PortInfo, 1u8, &data);
        let mut packet = request.encode(id, key);
        prop_assert_eq!(request.decode_reply(&packet), Reply::Malformed);
        (packet[3], packet[4]) = (0x81, packet[1] & 0x80);
        packet[8..12].fill(0xee);
        prop_assert_eq!(mad::transaction(&packet), Some(id));
        prop_assert!(matches!(request.decode_reply(&packet), Reply::Data(found) if found[..64] == data));
    }

    #[test]
    fn only_a_clean_reply_to_the_question_is_data(
        agent in agents(),
        mut packet in vec(any::<u8>(), 0..300),
        sound in vec(proptest::bool::weighted(0.9), 24),
    ) {
        let request = Request::get(&agent, Attribute::NodeInfo, 0u8);
        let mut header = request.encode(0, 0);
        header[3] = 0x81;
        for ((byte, right), is_sound) in packet.iter_mut().zip(header).zip(sound) {
            *byte = if is_sound { right } else { *byte };
        }
        prop_assert_eq!(mad::transaction(&packet).is_some(), packet.len() >= 24);
        if let Reply::Data(_) = request.decode_reply(&packet) {
            prop_assert!([0, 1, 3, 5, 16, 17].iter().all(|&index| packet[index] == header[index]));
            prop_assert_eq!(packet[4] & 0x7f, 0);
            prop_assert!(packet.len() >= 128 || packet[1] == 3);
        }
    }

    #[test]
    fn a_route_reads_back_from_its_text(route in routes()) {
        prop_assert_eq!(route.through(1).is_some(), route.ports().len() < 63);
        prop_assert_eq!(route.to_string().parse(), Ok(route));
    }

    #[test]
    fn any_attributes_give_a_report_that_is_safe_to_print(seed: u64) {
        let client = &mut |seed| {
            let random = fastrand::Rng::with_seed(seed);
            let babbler = Babbler { random, left: 200, requests: vec![], current: [0; 256] };
            Client::over(Box::new(babbler), local_port(), ClientOptions::default())
        };
        let mut walked = Document::new(path::Body::default());
        walked.error = path::run(&mut client(seed), [1, 2].map(Target::Lid), None, &mut walked).err();
        let swept = super::sweep(&mut client(seed));
        let queried = super::port(&mut client(seed), 1, 1, "");
        let findings = [&walked.findings, &swept.findings, &queried.findings].into_iter().flatten();
        let text: String = findings.map(|finding| crate::text::output::printable(&finding.message)).collect();
        let text = format!("{}{}{}{text}", walked.body, swept.body, queried.body);
        prop_assert!(text.chars().all(|character| character == '\n' || !character.is_control()));
        prop_assert!(swept.error.is_some() || swept.body.checked.unwrap().links > 0);
    }
}
