//! Posters that retire requests in the order of their posting, on an adapter that completes them in any order.
//!
//! A count needs no order, so only `--verify` uses these. It must know which slots have been read or filled.

use super::poller::Poller;
use super::{
    Batch, Destination, Opcode, PollError, PostError, PostSender, Poster, Receiver, RecvTemplate,
    Reorder, SendTemplate, Sender, VerbsReceiver, WrSender,
};
use crate::model::spec::PostingMethod;
use crate::verbs::Qp;

pub(super) trait Numbered {
    /// Posts the batch in lists of at most `list`, with every request signalled. A request's `wr_id` holds its
    /// sequence number in place of what it retires, and so does any immediate data.
    fn post_numbered(&mut self, queue: u32, batch: Batch, list: u32) -> Result<(), PostError>;
}

pub struct InOrder<'a> {
    poster: Box<dyn Numbered + 'a>,
    poller: Poller<'a>,
    list: u32,
    /// By queue.
    reorders: Vec<Reorder>,
    /// How far ahead of the oldest awaited request another can be.
    span: u32,
    /// A write lands where its sender chose, so there the order that matters is that of the sender's numbers.
    follows_immediates: bool,
}

impl<'a> Sender<'a> for InOrder<'a> {
    fn new(template: SendTemplate, routes: &[(&'a Qp, Destination<'a>)]) -> Self {
        assert!(template.moderation == 1);
        let qps: Vec<&Qp> = routes.iter().map(|(qp, _)| *qp).collect();
        // With lists of one, a `PostSender` would keep only one request.
        let template_of_lists = SendTemplate {
            list: template.list.max(2),
            ..template
        };
        Self {
            poster: match qps[0].spec().method {
                PostingMethod::Wr => Box::new(WrSender::new(template, routes)),
                _ => Box::new(PostSender::new(template_of_lists, routes)),
            },
            poller: Poller::new(&qps, |spec| &spec.send_cq, template.poll_batch),
            list: template.list,
            reorders: Vec::new(),
            span: template.depth,
            follows_immediates: false,
        }
    }

    fn prepare_one(&mut self, _batch: Batch) {
        unreachable!("a ping-pong has one message under way, and so no order to restore");
    }

    fn post_prepared(&mut self) -> Result<(), PostError> {
        unreachable!("nothing has been prepared");
    }
}

impl<'a> Receiver<'a> for InOrder<'a> {
    fn new(template: RecvTemplate, qps: &[&'a Qp]) -> Self {
        let spec = qps[0].spec();
        let follows_immediates = spec.opcode == Opcode::WriteImmediate;
        // An extended CQ is polled for ids and statuses only.
        assert!(!follows_immediates || !spec.recv_cq.is_extended());
        Self {
            poster: Box::new(VerbsReceiver::new(template, qps)),
            poller: Poller::new(qps, |spec| &spec.recv_cq, template.poll_batch),
            list: template.list,
            reorders: Vec::new(),
            // A writer can be ahead by all the receives, and by its own queue, which is no deeper.
            span: 2 * template.depth,
            follows_immediates,
        }
    }
}

impl Poster for InOrder<'_> {
    fn resume(&mut self, retired: impl Iterator<Item = u64>) {
        let reorder = |oldest| Reorder::new(oldest, self.span);
        self.reorders = retired.map(reorder).collect();
    }

    fn post(&mut self, queue: u32, batch: Batch) -> Result<(), PostError> {
        self.poster.post_numbered(queue, batch, self.list)
    }

    fn poll<E: From<PollError>>(
        &mut self,
        mut retire: impl FnMut(u32, u32) -> Result<(), E>,
    ) -> Result<bool, E> {
        let mut any = false;
        self.poller.poll_each::<E>(|wc| {
            any = true;
            let queue = wc.wr_id as u32;
            let number = if self.follows_immediates {
                // SAFETY: the union is one integer under either view.
                u32::from_be(unsafe { wc.imm_data_invalidated_rkey_union.imm_data })
            } else {
                (wc.wr_id >> 32) as u32
            };
            let reorder = &mut self.reorders[queue as usize];
            if reorder.mark(number, u32::BITS).is_none() {
                return Err(PollError::Unexpected { queue, number }.into());
            }
            match reorder.take_ready() {
                0 => Ok(()),
                ready => retire(queue, ready),
            }
        })?;
        Ok(any)
    }
}
