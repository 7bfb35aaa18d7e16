//! Sending on the direct path.
//!
//! A post has two steps. [`DirectSender::write_wqes`] writes whole WQEs, and is skipped while the ring
//! already holds the right ones. [`Cursor`] then sets each WQE's index and signal, and rings the doorbell.

use std::convert::Infallible;

use parking_lot::MutexGuard;

use super::cq_ring::{DirectPoller, Side};
use super::doorbell::Doorbell;
use super::send_ring::{Blocks, SendRing};
use super::wqe::{
    self, AddressVector, AtomicOperands, Control, DataPointer, RemoteAddress, SEGMENT_BYTES,
    Segment,
};
use super::{claim, dc, dv, rings_of};
use crate::model::spec::Transport;
use crate::verbs::Qp;
use crate::verbs::post::{
    Batch, Destination, Opcode, PollError, PostError, Poster, SendTemplate, Sender,
};

struct SendQueue<'a> {
    ring: MutexGuard<'a, SendRing>,
    /// From this sequence number on, each request finds its WQE in the ring already.
    resident_from: u64,
    qpn: u32,
    local_address: u64,
    lkey: u32,
    remote_address: u64,
    rkey: u32,
    /// The segments that follow the control segment, of which the transport uses the first few.
    addressing: [Segment; AddressVector::SEGMENTS],
}

fn addressing(transport: Transport, to: &Destination) -> [Segment; AddressVector::SEGMENTS] {
    let Some(datagram) = to.datagram else {
        return [
            wqe::xrc_segment(to.srq),
            Segment::default(),
            Segment::default(),
        ];
    };
    let path = dv::address_vector(datagram.handle).expect("the handle is an mlx5 adapter's");
    if transport == Transport::Dc {
        path.to_dc_target(datagram.qpn, dc::KEY)
    } else {
        path.to_datagram(datagram.qpn, datagram.qkey)
    }
}

/// The size of each WQE of a round.
#[derive(Clone, Copy)]
struct WqeSize {
    segments: u32,
    blocks: u32,
    /// The same as `blocks` if a lone WQE goes by BlueFlame, and zero if not.
    blueflame_blocks: u32,
}

/// [`DirectSender::write_wqes`], compiled for one transport so that it tests nothing about it.
type WriteWqes<'a> = fn(&DirectSender<'a>, usize, u64, u32);

pub struct DirectSender<'a> {
    queues: Box<[SendQueue<'a>]>,
    template: SendTemplate,
    size: WqeSize,
    write_wqes: WriteWqes<'a>,
    operands: AtomicOperands,
    /// Which half of the doorbell register is next. The QPs of a thread domain share one register.
    register_half: usize,
    poller: DirectPoller<'a>,
}

impl WqeSize {
    fn of(template: &SendTemplate, addressing: usize, doorbell: &Doorbell) -> Self {
        let control = 1;
        let remote_address = usize::from(template.opcode.names_remote_memory());
        let operands = usize::from(template.opcode.is_atomic());
        let data = match template.inline {
            true => (wqe::INLINE_HEADER_BYTES + template.bytes as usize).div_ceil(SEGMENT_BYTES),
            false => 1,
        };
        let segments = control + addressing + remote_address + operands + data;
        let bytes = segments * SEGMENT_BYTES;
        let blocks = bytes.div_ceil(wqe::BLOCK_BYTES) as u32;
        let blueflame_blocks = if doorbell.takes_blueflame(bytes, template.inline) {
            blocks
        } else {
            0
        };
        Self {
            segments: segments as u32,
            blocks,
            blueflame_blocks,
        }
    }
}

impl<'a> Sender<'a> for DirectSender<'a> {
    fn new(template: SendTemplate, routes: &[(&'a Qp, Destination<'a>)]) -> Self {
        let transport = routes[0].0.spec().transport;
        let queue = |&(qp, to): &(&'a Qp, Destination)| {
            template.assert_fits(qp, &to);
            assert!(qp.spec().opcode == template.opcode && qp.spec().transport == transport);
            SendQueue {
                ring: claim(&rings_of(qp).send),
                resident_from: u64::MAX,
                qpn: qp.number(),
                local_address: qp.spec().outgoing.address,
                lkey: qp.spec().outgoing.lkey,
                remote_address: to.address,
                rkey: to.rkey,
                addressing: addressing(transport, &to),
            }
        };
        let qps: Vec<&Qp> = routes.iter().map(|(qp, _)| *qp).collect();
        let poller = DirectPoller::new(&qps, Side::Send, template.poll_batch);
        let queues: Box<[SendQueue]> = routes.iter().map(queue).collect();
        let addend = u64::from(template.opcode == Opcode::FetchAndAdd);
        const VECTOR: usize = AddressVector::SEGMENTS;
        let (addressing_segments, write_wqes): (usize, WriteWqes) = match transport {
            Transport::Rc | Transport::Uc => (0, Self::write_wqes::<0>),
            Transport::Xrc => (1, Self::write_wqes::<1>),
            Transport::Srd => unreachable!("no mlx5 adapter makes an SRD QP"),
            Transport::Ud | Transport::Dc => (VECTOR, Self::write_wqes::<VECTOR>),
        };
        let mut sender = Self {
            size: WqeSize::of(&template, addressing_segments, &queues[0].ring.doorbell),
            write_wqes,
            queues,
            template,
            operands: AtomicOperands::new(addend, 0),
            register_half: 0,
            poller,
        };
        for index in 0..sender.queues.len() {
            sender.make_resident(index);
        }
        sender
    }

    #[inline(always)]
    fn prepare_one(&mut self, batch: Batch) {
        if batch.sequence < self.queues[0].resident_from {
            (self.write_wqes)(self, 0, batch.sequence, 1);
        }
        let ring = &mut *self.queues[0].ring;
        let mut cursor = Cursor::at_head(ring, self.size, self.register_half);
        let block = cursor.stamp_unsignalled();
        ring.posted = batch.end();
        if batch.lone_request_retires(self.template.moderation) != 0 {
            cursor.signal(block, ring.posted);
        }
        ring.head = cursor.head;
    }

    #[inline(always)]
    fn post_prepared(&mut self) -> Result<(), PostError> {
        let mut cursor = Cursor::at_head(&mut self.queues[0].ring, self.size, self.register_half);
        cursor.ring_for_one();
        self.register_half = cursor.register_half;
        Ok(())
    }
}

impl Poster for DirectSender<'_> {
    #[inline(always)]
    fn post(&mut self, queue: u32, batch: Batch) -> Result<(), PostError> {
        let index = queue as usize;
        if batch.sequence < self.queues[index].resident_from {
            (self.write_wqes)(self, index, batch.sequence, batch.count);
        }
        match (self.template.list, self.size.blueflame_blocks) {
            // The commonest lone WQE has one block, and a loop that knows this is shorter.
            (1, 1) => self.post_singly::<true>(index, batch),
            (1, _) => self.post_singly::<false>(index, batch),
            _ => self.post_lists(index, batch),
        }
        Ok(())
    }

    #[inline(always)]
    fn poll<E: From<PollError>>(
        &mut self,
        mut retire: impl FnMut(u32, u32) -> Result<(), E>,
    ) -> Result<bool, E> {
        let queues = &mut self.queues;
        self.poller.poll(
            Side::Send,
            #[inline(always)]
            |queue, run| {
                // A QP's requests complete in order, so only the last of its CQEs matters.
                let last = run.take(|_| {});
                retire(
                    queue,
                    queues[queue as usize]
                        .ring
                        .retire_through(last.wqe_counter()),
                )
            },
        )
    }

    fn set_operands(&mut self, compare: u64, swap: u64) {
        assert!(self.template.opcode == Opcode::CompareAndSwap && self.template.contents_change);
        self.operands = AtomicOperands::new(swap, compare);
    }
}

impl DirectSender<'_> {
    /// Fills a ring with its WQEs before the round, if every lap of the ring needs the same ones.
    fn make_resident(&mut self, index: usize) {
        let template = &self.template;
        let ring = &self.queues[index].ring;
        assert!(self.size.blocks <= ring.blocks.count());
        let wqes_in_a_lap = ring.blocks.count() / self.size.blocks;

        let holds_contents = template.inline || template.opcode == Opcode::CompareAndSwap;
        let keeps_its_place = self.size.blocks.is_power_of_two();
        let keeps_its_slot = wqes_in_a_lap >= template.slots.count;
        if (holds_contents && template.contents_change) || !keeps_its_place || !keeps_its_slot {
            return;
        }
        let first = ring.posted;
        if ring.is_empty() {
            (self.write_wqes)(self, index, first, wqes_in_a_lap);
            self.queues[index].resident_from = first;
        } else {
            // The adapter reads a WQE again to retransmit it, so those still in flight must stay as they
            // are. This round's WQEs are written as its first lap posts them.
            self.queues[index].resident_from = first + u64::from(wqes_in_a_lap);
        }
    }

    /// Writes `count` whole WQEs from the ring's head on, for the requests from `first_sequence` on.
    #[inline(never)]
    fn write_wqes<const ADDRESSING_SEGMENTS: usize>(
        &self,
        index: usize,
        first_sequence: u64,
        count: u32,
    ) {
        let queue = &self.queues[index];
        let SendTemplate {
            opcode,
            bytes,
            inline,
            slots,
            ..
        } = self.template;
        let blocks = queue.ring.blocks;
        let mut block = queue.ring.head;
        for sequence in first_sequence..first_sequence + u64::from(count) {
            let offset = slots.offset(sequence) as u64;
            let local_address = queue.local_address + offset;
            let mut wqe = blocks.writer(block);
            // SAFETY: the ring is alive and guarded. `assert_fits` saw that every slot lies in the QP's
            // memory, and that inline data comes from host memory.
            unsafe {
                wqe.push(Control::new(opcode, queue.qpn, self.size.segments));
                for segment in &queue.addressing[..ADDRESSING_SEGMENTS] {
                    wqe.push(*segment);
                }
                if opcode.names_remote_memory() {
                    wqe.push(RemoteAddress::new(
                        queue.remote_address.wrapping_add(offset),
                        queue.rkey,
                    ));
                }
                if opcode.is_atomic() {
                    wqe.push(self.operands);
                }
                if inline {
                    wqe.finish_inline(local_address as *const u8, bytes);
                } else {
                    wqe.push(DataPointer::new(local_address, bytes, queue.lkey));
                }
            }
            block = block.wrapping_add(self.size.blocks);
        }
    }

    /// Posts each request with a doorbell of its own.
    #[inline(never)]
    fn post_singly<const ONE_BLUEFLAME_BLOCK: bool>(&mut self, index: usize, batch: Batch) {
        let size = if ONE_BLUEFLAME_BLOCK {
            WqeSize {
                blocks: 1,
                blueflame_blocks: 1,
                ..self.size
            }
        } else {
            self.size
        };
        let ring = &mut *self.queues[index].ring;
        let mut cursor = Cursor::at_head(ring, size, self.register_half);
        let Ok(()) = batch.for_each_run::<Infallible>(
            self.template.moderation,
            #[inline(always)]
            |sequences, retires| {
                if retires == 0 {
                    for _ in sequences {
                        cursor.stamp_unsignalled();
                        cursor.ring_for_one();
                    }
                } else {
                    for sequence in sequences {
                        let block = cursor.stamp_unsignalled();
                        cursor.signal(block, sequence + 1);
                        cursor.ring_for_one();
                    }
                }
                Ok(())
            },
        );
        ring.head = cursor.head;
        ring.posted = batch.end();
        self.register_half = cursor.register_half;
    }

    /// Posts up to a list of requests with each doorbell.
    #[inline(never)]
    fn post_lists(&mut self, index: usize, batch: Batch) {
        let SendTemplate {
            moderation, list, ..
        } = self.template;
        let ring = &mut *self.queues[index].ring;
        let mut cursor = Cursor::at_head(ring, self.size, self.register_half);
        let first_block = cursor.head;
        // Requests are counted from 1 here, as in `first_signal`.
        let signal = |cursor: &Cursor, request: u32| {
            let block = first_block.wrapping_add((request - 1) * cursor.size.blocks);
            cursor.signal(block, batch.sequence + u64::from(request));
        };
        let mut next_signal = batch.first_signal;
        let mut stamped = 0;
        while stamped < batch.count {
            let length = list.min(batch.count - stamped);
            for _ in 0..length {
                cursor.stamp_unsignalled();
            }
            stamped += length;
            while next_signal <= stamped {
                signal(&cursor, next_signal);
                next_signal += moderation;
            }
            if batch.tail != 0 && stamped == batch.count {
                signal(&cursor, stamped);
            }
            if length == 1 {
                cursor.ring_for_one()
            } else {
                cursor.ring_for_many()
            }
        }
        ring.head = cursor.head;
        ring.posted = batch.end();
        self.register_half = cursor.register_half;
    }
}

/// A copy of what posting to one ring needs, which the compiler can keep in registers.
/// It lives only within one call of a poster, which holds the ring.
struct Cursor {
    blocks: Blocks,
    doorbell: Doorbell,
    retired_after: *mut u32,
    size: WqeSize,
    head: u32,
    register_half: usize,
}

impl Cursor {
    #[inline(always)]
    fn at_head(ring: &mut SendRing, size: WqeSize, register_half: usize) -> Self {
        let retired_after = ring.retired_after.as_mut_ptr();
        Self {
            blocks: ring.blocks,
            doorbell: ring.doorbell,
            retired_after,
            size,
            head: ring.head,
            register_half,
        }
    }

    /// Gives the WQE at the head its index, clears the signal that it may have from an earlier lap, and
    /// moves the head past it. Returns its first block.
    #[inline(always)]
    fn stamp_unsignalled(&mut self) -> u32 {
        let block = self.head;
        let control = self.blocks.control(block);
        // SAFETY: the segment lies in the ring.
        unsafe {
            (*control).index = (block as u16).to_be();
            (*control).flags = 0;
        }
        self.head = block.wrapping_add(self.size.blocks);
        block
    }

    /// Asks for a CQE for the WQE at this block, which will mean that `retired` requests have completed.
    #[inline(always)]
    fn signal(&self, block: u32, retired: u64) {
        // SAFETY: the segment lies in the ring, and `retired_after` has an entry for each block.
        unsafe {
            (*self.blocks.control(block)).flags = wqe::SIGNALLED;
            *self.retired_after.add(self.blocks.position(block)) = retired as u32;
        }
    }

    #[inline(always)]
    fn ring_for_one(&mut self) {
        self.ring(self.size.blueflame_blocks);
    }

    #[inline(always)]
    fn ring_for_many(&mut self) {
        self.ring(0);
    }

    #[inline(always)]
    fn ring(&mut self, blueflame_blocks: u32) {
        let last = self.head.wrapping_sub(self.size.blocks);
        // SAFETY: the poster holds the ring and the guard. `WqeSize::of` asked the doorbell about BlueFlame,
        // and the QPs of one PD have registers of one kind.
        unsafe {
            self.doorbell.ring(
                self.blocks,
                self.head,
                last,
                blueflame_blocks,
                &mut self.register_half,
            )
        };
    }
}
