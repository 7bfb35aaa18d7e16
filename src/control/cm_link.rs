//! The control channel as SENDs on a small QP, so that with rdma_cm no TCP socket exists.

use std::collections::VecDeque;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::channel::CLOSED;
use crate::endpoint::resource_error;
use crate::memory::Buffer;
use crate::model::error::Result;
use crate::model::plan::Slots;
use crate::model::spec::{Memory, Transport};
use crate::verbs::cm::{EventKind, Id};
use crate::verbs::post::*;
use crate::verbs::*;

/// Small, so that the channel exists even under a tight memlock limit and can report that limit.
const SLOTS: Slots = Slots {
    count: 4,
    step: 4096,
};
const INCOMING_BYTES: usize = (SLOTS.count * SLOTS.step) as usize;
const ALL_BYTES: usize = INCOMING_BYTES + SLOTS.step as usize;

/// The QP and its memory, before and after they are connected.
pub struct ControlQp {
    pub qp: Qp,
    buffer: Buffer,
    events: Arc<CompletionChannel>,
}

pub struct CmLink {
    pub id: Id,
    control: ControlQp,
    polled: WcArray,
    received: u64,
    sending: bool,
    /// One for each message or acknowledgement that arrived.
    pub completions: u64,
}

impl ControlQp {
    pub fn new(device: &str) -> Result<Self> {
        let buffer = Buffer::new(&Memory::Host, ALL_BYTES, None, 0)?;
        let build = || -> io::Result<Self> {
            let context = Context::open(device)?;
            let pd = Pd::new(&context)?;
            let events = CompletionChannel::new(&context)?;
            let cq = Cq::new(
                &pd,
                &CqSpec {
                    entries: 2 * SLOTS.count,
                    channel: Some(events.clone()),
                    ..CqSpec::default()
                },
            )?;
            let mr = Mr::new(&pd, &buffer, 0..ALL_BYTES, Access::default())?;
            let qp = Qp::new(QpSpec {
                recv_depth: SLOTS.count,
                incoming: mr.slice(0..INCOMING_BYTES),
                outgoing: mr.slice(INCOMING_BYTES..ALL_BYTES),
                ..QpSpec::smallest(Transport::Rc, cq)
            })?;
            Ok(Self { qp, buffer, events })
        };
        build().map_err(|cause| resource_error("the control QP", device, &cause, ALL_BYTES as u64))
    }

    /// Once the QP is initialised, and before it is connected.
    pub fn post_first_receives(&self) -> io::Result<()> {
        (0..SLOTS.count.into()).try_for_each(|sequence| self.post_receive(sequence))
    }

    fn post_receive(&self, sequence: u64) -> io::Result<()> {
        let template = RecvTemplate {
            bytes: SLOTS.step,
            start: 0,
            slots: SLOTS,
            list: 1,
            depth: 1,
            poll_batch: 1,
        };
        Ok(VerbsReceiver::new(template, &[&self.qp]).post(0, Batch::single(sequence))?)
    }

    fn post_send(&self, bytes: &[u8]) -> io::Result<()> {
        self.buffer.write(INCOMING_BYTES, bytes);
        let template = SendTemplate::single(Opcode::Send, bytes.len() as u32);
        Ok(
            PostSender::new(template, &[(&self.qp, Destination::default())])
                .post(0, Batch::single(0))?,
        )
    }
}

impl CmLink {
    /// `id` must have an event channel to itself.
    pub fn new(id: Id, control: ControlQp) -> Self {
        Self {
            id,
            control,
            polled: WcArray::new(2 * SLOTS.count),
            received: 0,
            sending: false,
            completions: 0,
        }
    }

    pub fn fds(&self) -> [BorrowedFd<'_>; 2] {
        [self.control.events.fd(), self.id.events.fd()]
    }

    pub fn is_sending(&self) -> bool {
        self.sending
    }

    /// The error says how the link ended.
    pub fn pump(
        &mut self,
        outbox: &mut VecDeque<Vec<u8>>,
        inbox: &mut Vec<u8>,
        room: usize,
    ) -> Result<(), String> {
        // Events are read first and acted on last, since the peer's last message comes before its goodbye.
        let ended =
            std::iter::from_fn(|| self.id.events.next()).find_map(|event| match event.kind {
                EventKind::Disconnected | EventKind::Rejected => Some(CLOSED.to_string()),
                EventKind::Failed(what, cause) => {
                    Some(format!("is lost to rdma_cm: {what} ({cause})"))
                }
                _ => None,
            });
        let moved = self
            .exchange(outbox, inbox, room)
            .map_err(|cause| format!("is lost: the control QP failed: {cause}"));
        ended.map_or(moved, Err)
    }

    fn exchange(
        &mut self,
        outbox: &mut VecDeque<Vec<u8>>,
        inbox: &mut Vec<u8>,
        room: usize,
    ) -> io::Result<()> {
        let cq = &self.control.qp.spec().send_cq;
        while self.control.events.take_event() {}
        cq.arm()?;
        let completions = if inbox.len() < room {
            cq.poll(&mut self.polled)
        } else {
            Some(&[][..])
        };
        for completion in completions.ok_or_else(|| io::Error::other("its CQ cannot be polled"))? {
            self.completions += 1;
            if words::is_unanswered(completion.status) {
                return Err(io::Error::other(
                    "RDMA packets are not arriving; check the link, and that UDP port 4791 is open",
                ));
            } else if completion.status != 0 {
                return Err(io::Error::other(words::completion(completion.status)));
            } else if completion.opcode == crate::sys::ibv_wc_opcode::IBV_WC_SEND {
                self.sending = false;
            } else {
                let start = inbox.len();
                inbox.resize(start + completion.byte_len.min(SLOTS.step) as usize, 0);
                self.control
                    .buffer
                    .read(SLOTS.offset(self.received), &mut inbox[start..]);
                self.control.post_receive(self.received)?;
                self.received += 1;
            }
        }
        if let Some(bytes) = outbox.front_mut().filter(|_| !self.sending) {
            let length = bytes.len().min(SLOTS.step as usize);
            self.control.post_send(bytes.drain(..length).as_slice())?;
            self.sending = true;
            if bytes.is_empty() {
                outbox.pop_front();
            }
        }
        Ok(())
    }
}
