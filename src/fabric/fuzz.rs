//! The three commands against a fabric that answers as a string of bytes dictates.

use std::collections::VecDeque;
use std::time::Duration;

use super::client::{Arrival, MadChannel};
use super::local::LocalPort;
use super::{Client, ClientOptions, Target, path, port, sweep};
use crate::model::error::Result;
use crate::model::fabric::mad::{LinkState, MadAddress, Packet, PhysicalState};
use crate::model::report::Document;

struct ScriptedChannel {
    /// For each reply a count, and that many pairs of an offset and a value to write over a bare answer.
    script: std::vec::IntoIter<u8>,
    /// Each with its length, and whether it stands for a time-out.
    arrivals: VecDeque<(Packet, usize, bool)>,
    current: Packet,
}

impl MadChannel for ScriptedChannel {
    fn send(&mut self, _: &MadAddress, request: &Packet, _: Duration) -> Result<()> {
        if let Some(count) = self.script.next() {
            let mut reply = *request;
            reply[3] = 0x81;
            // A two-port switch and a live link, so that a walk gets somewhere.
            match reply[17] {
                0x11 if reply[1] != 4 => {
                    (reply[66], reply[67], reply[83], reply[100]) = (2, 2, count >> 3 & 3, 1)
                }
                0x15 => (reply[81], reply[96], reply[97]) = (count >> 3 & 3, 4, 0x50),
                _ => {}
            }
            for _ in 0..count & 7 {
                reply[usize::from(self.script.next().unwrap_or(255))] =
                    self.script.next().unwrap_or(0);
            }
            let length = if count >> 5 == 7 {
                self.script.next().map_or(0, usize::from)
            } else {
                reply.len()
            };
            self.arrivals.push_back((reply, length, false));
        }
        // Ends the wait at once if the reply is missing, or no longer names its request.
        self.arrivals.push_back((*request, request.len(), true));
        Ok(())
    }

    fn receive(&mut self, _: Duration) -> Result<Option<Arrival<'_>>> {
        let Some((packet, length, timed_out)) = self.arrivals.pop_front() else {
            return Ok(None);
        };
        self.current = packet;
        Ok(Some(Arrival {
            packet: &self.current[..length],
            timed_out,
        }))
    }
}

pub fn local_port() -> LocalPort {
    LocalPort {
        device: "model0".into(),
        number: 1,
        infiniband: true,
        manages: true,
        state: LinkState::Active,
        physical_state: PhysicalState::LinkUp,
        sm_lid: 2,
        sm_sl: 0,
        p_keys: vec![0xffff],
        guid: 2,
        data_port: None,
    }
}

/// # Panics
/// If what a command would print holds a control character.
pub fn fuzz(bytes: &[u8]) {
    let Some((command, script)) = bytes.split_first() else {
        return;
    };
    let channel = ScriptedChannel {
        script: Vec::from(script).into_iter(),
        arrivals: VecDeque::new(),
        current: [0; 256],
    };
    let client = &mut Client::over(
        Box::new(channel),
        local_port(),
        ClientOptions {
            retries: 0,
            ..ClientOptions::default()
        },
    );
    let printed = match command % 3 {
        0 => printed(|document| sweep::run(client, None, document)),
        1 => printed(|document| path::run(client, [1, 2].map(Target::Lid), None, document)),
        _ => {
            let target = Target::Lid(1);
            let operations = port::Operations::parse(&[]).expect("no words are a query");
            let job = port::PortCommand {
                target,
                number: 1,
                operations,
                dry_run: false,
                force: false,
                show_keys: true,
                wait: None,
            };
            printed(|document| port::run(client, &job, document))
        }
    };
    assert!(
        printed
            .chars()
            .all(|character| character == '\n' || !character.is_control()),
        "{printed:?}"
    );
}

fn printed<Body: Default + std::fmt::Display>(
    run: impl FnOnce(&mut Document<Body>) -> Result<()>,
) -> String {
    let mut document = Document::new(Body::default());
    let _ = run(&mut document);
    document
        .findings
        .iter()
        .fold(document.body.to_string(), |text, finding| {
            format!(
                "{text}\n{}",
                crate::text::output::printable(&finding.message)
            )
        })
}
