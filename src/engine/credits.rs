//! Flow control for transports that drop a send when no receive is posted.
//!
//! The receiver writes a record per queue into the sender's memory, over a reliable QP of its own:
//! receives posted, receives used, and how often it has found itself idle. A lost message uses no
//! receive, so a sender whose peer stays idle writes off what is unaccounted for.

use super::Fault;
use super::measure::clock;
use super::pump::{NoGate, Pump};
use super::window::{Rules, Window};
use crate::endpoint::{CREDIT_RECORD_BYTES, CreditLink};
use crate::verbs::post::{Opcode, PostSender, Poster, SendTemplate, Sender};

const IDLE_SECONDS: f64 = 0.1;

/// Offsets of a record's 32-bit counters, all of which wrap.
const POSTED_OFFSET: usize = 0;
const USED_OFFSET: usize = 4;
const IDLE_COUNT_OFFSET: usize = 8;

/// What a sender remembers about one queue.
#[derive(Clone, Copy, Default)]
pub struct Account {
    /// Sends that are taken to be lost, and so to have used no receive.
    written_off: u32,
    /// The sender's count and the receiver's idle count when the first last changed.
    sent: u32,
    idle_count: u32,
}

/// The sender's side of flow control.
pub struct Spender<'a> {
    pub link: &'a CreditLink,
    pub accounts: &'a mut [Account],
    pub lossy: bool,
}

impl Spender<'_> {
    /// How many more sends on `queue` are sure to find a posted receive.
    pub fn allowance(&mut self, queue: u32, window: &Window) -> u32 {
        let record = self.link.qp_state.incoming_offset() + queue as usize * CREDIT_RECORD_BYTES;
        let offered = self.link.buffer.word(record + POSTED_OFFSET);
        let used = self.link.buffer.word(record + USED_OFFSET);
        let idle_count = self.link.buffer.word(record + IDLE_COUNT_OFFSET);
        let account = &mut self.accounts[queue as usize];
        let sent = window.posted as u32;
        if account.sent != sent || window.in_flight > 0 {
            account.sent = sent;
            account.idle_count = idle_count;
        } else if self.lossy && idle_count.wrapping_sub(account.idle_count) >= 2 {
            // The first idle period may have begun before the last send, but the second cannot have.
            account.written_off = sent.wrapping_sub(used);
        }
        // The counters wrap, so their difference is read as signed.
        let credits = offered.wrapping_sub(sent).wrapping_add(account.written_off) as i32;
        credits.max(0) as u32
    }
}

/// The receiver's side of flow control.
pub struct Granter<'a> {
    link: &'a CreditLink,
    /// Writes all the records at once, one write at a time.
    pub pump: Pump<PostSender<'a>, NoGate>,
    pub changed: bool,
    quiet_since: u64,
}

impl<'a> Granter<'a> {
    pub fn new(link: &'a CreditLink, window: Window, queues: usize) -> Self {
        let bytes = (queues * CREDIT_RECORD_BYTES) as u32;
        let template = SendTemplate::single(Opcode::Write, bytes);
        let sender = PostSender::new(
            template,
            &[(&link.qp_state.qp, link.qp_state.destination())],
        );
        let pump = Pump::new(
            sender,
            NoGate,
            &[window],
            Rules {
                depth: 1,
                moderation: 1,
                list: 1,
            },
            None,
        );
        Self {
            link,
            pump,
            changed: true,
            quiet_since: 0,
        }
    }

    /// Writes the records to the sender if they have changed, or if this end has been idle.
    pub fn grant(&mut self, windows: &[Window]) -> Result<(), Fault> {
        self.pump.reap()?;
        let now = clock::ticks();
        let idle =
            !self.changed && now.saturating_sub(self.quiet_since) > clock::ticks_in(IDLE_SECONDS);
        if !self.changed && !idle {
            return Ok(());
        }
        let Some(batch) = self.pump.stage(true) else {
            // The previous write is still in flight, so its buffer must not change.
            return Ok(());
        };
        let buffer = &self.link.buffer;
        let start = self.link.qp_state.outgoing_offset();
        let idle_count = buffer
            .word(start + IDLE_COUNT_OFFSET)
            .wrapping_add(idle.into());
        for (window, record) in windows.iter().zip((start..).step_by(CREDIT_RECORD_BYTES)) {
            let fields = [window.posted as u32, window.completed() as u32, idle_count];
            buffer.write(record, fields.map(u32::to_le_bytes).as_flattened());
        }
        self.changed = false;
        self.quiet_since = now;
        Ok(self.pump.poster.post(0, batch)?)
    }
}
