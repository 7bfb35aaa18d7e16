//! The window, retries and deadlines, over a transport that misbehaves.

use std::collections::HashMap;
use std::time::Duration;

use super::model::local_port;
use crate::fabric::client::{Arrival, Client, ClientOptions, MadChannel};
use crate::model::error::Result;
use crate::model::fabric::answer::Failure;
use crate::model::fabric::mad::{Agent, Attribute, MadAddress, Packet, Request};

/// Echoes requests in random order. A request's modifier is the number of times that it goes wrong first.
struct Unruly {
    random: fastrand::Rng,
    in_flight: Vec<(u16, Packet)>,
    attempts: HashMap<(u16, [u8; 8]), u8>,
    current: Packet,
    /// Whether the next packet is a second copy of the last.
    repeats: bool,
}

impl MadChannel for Unruly {
    fn send(&mut self, to: &MadAddress, packet: &Packet, _: Duration) -> Result<()> {
        self.in_flight.push((to.lid, *packet));
        assert!(
            self.in_flight.len() <= 16
                && self
                    .in_flight
                    .iter()
                    .filter(|(lid, _)| *lid == to.lid)
                    .count()
                    <= 4
        );
        Ok(())
    }

    fn receive(&mut self, wait: Duration) -> Result<Option<Arrival<'_>>> {
        if std::mem::take(&mut self.repeats) {
            return Ok(Some(Arrival {
                packet: &self.current,
                timed_out: false,
            }));
        }
        if self.in_flight.is_empty() {
            std::thread::sleep(wait);
            return Ok(None);
        }
        let (lid, packet) = self
            .in_flight
            .swap_remove(self.random.usize(..self.in_flight.len()));
        let attempt = self
            .attempts
            .entry((lid, packet[64..72].try_into().unwrap()))
            .or_default();
        *attempt += 1;
        self.current = packet;
        self.current[3] = 0x81;
        if *attempt > packet[23] {
            self.repeats = self.random.bool();
            return Ok(Some(Arrival {
                packet: &self.current,
                timed_out: false,
            }));
        }
        match self.random.u8(..3) {
            0 => {
                return Ok(Some(Arrival {
                    packet: &self.current[..24],
                    timed_out: true,
                }));
            }
            1 => self.current[5] = 1,
            _ => self.current[17] ^= 1,
        }
        Ok(Some(Arrival {
            packet: &self.current,
            timed_out: false,
        }))
    }
}

#[test]
fn each_request_gets_its_own_answer_or_runs_out_of_retries() {
    let random = fastrand::Rng::with_seed(1);
    let unruly = Unruly {
        random,
        in_flight: Vec::new(),
        attempts: HashMap::new(),
        current: [0; 256],
        repeats: false,
    };
    let options = ClientOptions {
        retries: 2,
        in_flight: 16,
        timeout: Duration::from_secs(60),
        ..ClientOptions::default()
    };
    let mut client = Client::over(Box::new(unruly), local_port(), options);
    let request = |index: u16| {
        Request::get(
            &Agent::Routed(1 + index / 30),
            Attribute::PortInfo,
            index % 4,
        )
        .with(&index.to_be_bytes())
    };
    let answers = client
        .ask_all(&(0..200).map(request).collect::<Vec<_>>())
        .unwrap();
    for (index, answer) in (0u16..).zip(answers) {
        assert_eq!(
            answer.ok().map(|data| [data[0], data[1]]),
            (index % 4 < 3).then(|| index.to_be_bytes())
        );
    }
    assert_eq!(client.packets_sent, 50 * (1 + 2 + 3 + 3));
}

/// Never answers, and never reports a time-out.
struct Mute {
    sent: usize,
}

impl MadChannel for Mute {
    fn send(&mut self, _: &MadAddress, _: &Packet, _: Duration) -> Result<()> {
        self.sent += 1;
        Ok(())
    }

    fn receive(&mut self, wait: Duration) -> Result<Option<Arrival<'_>>> {
        assert_eq!(
            self.sent, 32,
            "a whole window goes out before the first wait"
        );
        std::thread::sleep(wait / 32);
        Ok(None)
    }
}

#[test]
fn a_wait_ends_without_the_kernel() {
    let options = ClientOptions {
        retries: 0,
        in_flight: 32,
        timeout: Duration::from_millis(1),
        ..ClientOptions::default()
    };
    let requests: Vec<_> = (1..=32)
        .map(|lid| Request::get(&Agent::Routed(lid), Attribute::NodeInfo, 0u8))
        .collect();
    let answers = Client::over(Box::new(Mute { sent: 0 }), local_port(), options)
        .ask_all(&requests)
        .unwrap();
    assert_eq!(answers, [Err(Failure::Silent); 32]);
}
