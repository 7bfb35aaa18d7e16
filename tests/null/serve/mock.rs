//! A peer that speaks version 1 of the protocol from the literal frames of `version-1.txt`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

pub const GREETING: &[u8; 16] = b"6.29\0rdmabench\x01\0";
pub const CLIENT: &str = "> ";
pub const SERVER: &str = "< ";

fn name_of(message: &Value) -> &str {
    message
        .as_str()
        .or(message
            .as_object()
            .and_then(|fields| Some(fields.keys().next()?.as_str())))
        .unwrap()
}

/// One visit, as a release sent it. Never edit the file: it stands for the peers that are out there.
fn visit() -> impl Iterator<Item = (&'static str, Value)> {
    include_str!("version-1.txt")
        .lines()
        .map(|line| (&line[..2], serde_json::from_str(&line[2..]).unwrap()))
}

/// The message of this name that `side` sends.
pub fn literal(side: &str, name: &str) -> Value {
    visit()
        .find(|(from, message)| *from == side && name_of(message) == name)
        .unwrap()
        .1
}

pub fn frame(body: &str) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body.as_bytes()].concat()
}

/// Every key of `old` is still there, with a value of its kind.
#[track_caller]
fn assert_shaped_like(old: &Value, new: &Value, at: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().for_each(|(key, old)| {
            let at = format!("{at}/{key}");
            assert_shaped_like(
                old,
                new.get(key).unwrap_or_else(|| panic!("{at} is gone")),
                &at,
            )
        }),
        (Value::Array(old), Value::Array(new)) => {
            assert_eq!(old.len(), new.len(), "{at}");
            old.iter()
                .zip(new)
                .for_each(|(old, new)| assert_shaped_like(old, new, at));
        }
        (Value::Number(old), Value::Number(new)) => assert_eq!(old.is_u64(), new.is_u64(), "{at}"),
        (Value::Null, _)
        | (Value::String(_), Value::String(_))
        | (Value::Bool(_), Value::Bool(_)) => {}
        _ => panic!("{at} was {old} and is {new}"),
    }
}

pub struct Mock {
    pub stream: TcpStream,
    side: &'static str,
    /// How many of the visit's messages have been played.
    played: usize,
}

impl Mock {
    pub fn new(mut stream: TcpStream, side: &'static str) -> Self {
        stream
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        stream
            .set_write_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        stream.set_nodelay(true).unwrap();
        stream.write_all(GREETING).unwrap();
        let mut greeting = [0; 16];
        stream.read_exact(&mut greeting).unwrap();
        assert_eq!(&greeting, GREETING);
        Self {
            stream,
            side,
            played: 0,
        }
    }

    pub fn client(port: u16) -> Self {
        Self::new(TcpStream::connect(("127.0.0.1", port)).unwrap(), CLIENT)
    }

    pub fn send(&mut self, message: &Value) {
        self.stream.write_all(&frame(&message.to_string())).unwrap();
    }

    /// The next message other than a heartbeat.
    #[track_caller]
    pub fn receive(&mut self) -> Value {
        loop {
            let mut header = [0; 4];
            self.stream.read_exact(&mut header).unwrap();
            let mut body = vec![0; u32::from_be_bytes(header) as usize];
            self.stream.read_exact(&mut body).unwrap();
            let message = serde_json::from_slice(&body).unwrap();
            if name_of(&message) != "beat" {
                return message;
            }
        }
    }

    /// Skips to the next message of this name, and returns what it holds.
    #[track_caller]
    pub fn expect(&mut self, name: &str) -> Value {
        loop {
            match self.receive() {
                message if name_of(&message) == name => return message[name].clone(),
                message => assert_ne!(name_of(&message), "failed", "{message}"),
            }
        }
    }

    /// The words with which the other end gives up.
    #[track_caller]
    pub fn failure(mut self) -> String {
        self.expect("failed")["message"].as_str().unwrap().into()
    }

    /// Plays the visit up to, but not with, this side's message called `name`.
    #[track_caller]
    pub fn until(mut self, name: &str) -> Self {
        for (side, message) in visit().skip(self.played) {
            if side != self.side {
                let received = self.receive();
                assert_eq!(name_of(&received), name_of(&message), "{received}");
                assert_shaped_like(&message, &received, "");
            } else if name_of(&message) == name {
                break;
            } else {
                self.send(&message);
            }
            self.played += 1;
        }
        self
    }

    /// Plays the visit through this side's message called `name`, which is edited first.
    #[track_caller]
    pub fn with(self, name: &str, edit: impl FnOnce(&mut Value)) -> Self {
        let (mut message, mut mock) = (literal(self.side, name), self.until(name));
        edit(&mut message[name]);
        mock.send(&message);
        mock.played += 1;
        mock
    }

    #[track_caller]
    pub fn finish(self) {
        self.until("");
    }
}
