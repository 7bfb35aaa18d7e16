//! Messages through ssh, one line of JSON each. An empty line is a heartbeat.

use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, RecvTimeoutError};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::error::{Result, error};

pub const BEAT_PERIOD: Duration = Duration::from_millis(500);
/// The longest message is a report.
const MAX_LINE_BYTES: u64 = 512 << 20;

/// When the other end last showed life.
#[derive(Clone)]
pub struct Pulse(Arc<Mutex<Instant>>);

impl Pulse {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub fn renew(&self) {
        *self.0.lock() = Instant::now();
    }

    pub fn silence(&self) -> Duration {
        self.0.lock().elapsed()
    }
}

/// Any byte is a sign of life, so a long report on a slow link is not taken for silence.
struct Listened<'a, Source>(Source, &'a Pulse);

impl<Source: Read> Read for Listened<'_, Source> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(bytes)?;
        self.1.renew();
        Ok(length)
    }
}

pub fn spawn<Outcome: Send + 'static>(
    work: impl FnOnce() -> Outcome + Send + 'static,
) -> Result<()> {
    let started = std::thread::Builder::new().name("ssh".into()).spawn(work);
    started.map(drop).map_err(|cause| {
        error!(
            Resource,
            "cannot start a thread: {cause}; raise `ulimit -u`"
        )
    })
}

/// Writes until every sender has gone.
pub fn write_all(messages: &Receiver<impl Serialize>, mut sink: impl Write) -> io::Result<()> {
    loop {
        let mut line = match messages.recv_timeout(BEAT_PERIOD) {
            Ok(message) => serde_json::to_vec(&message)?,
            Err(RecvTimeoutError::Timeout) => Vec::new(),
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        line.push(b'\n');
        sink.write_all(&line)?;
    }
}

/// Reads until the stream ends. The error is `InvalidData` if a whole line makes no sense.
pub fn read_all<Message: DeserializeOwned>(
    source: impl Read,
    pulse: &Pulse,
    mut take: impl FnMut(Message),
) -> io::Result<()> {
    let mut source = io::BufReader::new(Listened(source, pulse));
    loop {
        let mut line = Vec::new();
        source
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)?;
        match line.strip_suffix(b"\n") {
            None => return Ok(()),
            Some([]) => {}
            Some(json) => take(serde_json::from_slice(json)?),
        }
    }
}
