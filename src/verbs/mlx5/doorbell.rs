//! Telling the adapter about new send WQEs. The order here is that of the provider's `post_send_db`.

use super::dv::QpLayout;
use super::send_ring::Blocks;
use super::wqe::BLOCK_BYTES;
use crate::sys::barrier;

/// The send queue's doorbell record is the second of the QP's two.
const SEND_RECORD: usize = 1;

/// The provider's own switches, with its reading of them: any value but "0" turns one on.
fn provider_switch(name: &str) -> Option<bool> {
    std::env::var_os(name).map(|value| value != "0")
}

#[derive(Clone, Copy)]
pub(super) struct Doorbell {
    /// In host memory. The adapter reads from it how far the ring is filled.
    record: *mut u32,
    /// In the adapter, mapped as write-combining memory.
    register: *mut u8,
    /// The register has two halves of this size. They are used in turn, so that one write does not wait
    /// for the adapter to finish with the one before.
    half_bytes: usize,
    /// Whether the register belongs to this QP's thread domain. If not, other threads may ring it too.
    is_exclusive: bool,
}

impl Doorbell {
    pub fn of(layout: &QpLayout, is_exclusive: bool) -> Self {
        Self {
            record: layout.doorbell_records.wrapping_add(SEND_RECORD),
            register: layout.doorbell_register,
            half_bytes: layout.blueflame_bytes as usize,
            is_exclusive,
        }
    }

    /// Whether a lone WQE of this size goes by BlueFlame, which saves the adapter from fetching it.
    ///
    /// BlueFlame takes several stores. On a shared register they could mix with another thread's, which
    /// the provider prevents with a lock that is not ours to take. A plain doorbell is one store, and
    /// needs no lock.
    pub fn takes_blueflame(&self, wqe_bytes: usize, is_inline: bool) -> bool {
        let is_off = provider_switch("MLX5_SHUT_UP_BF").unwrap_or(false);
        let also_without_inline = provider_switch("MLX5_POST_SEND_PREFER_BF").unwrap_or(true);
        self.is_exclusive
            && wqe_bytes <= self.half_bytes
            && !is_off
            && (is_inline || also_without_inline)
    }

    /// Hands the adapter the ring up to block `head`. The last WQE starts at block `last`.
    ///
    /// With no `blueflame_blocks`, the register gets that WQE's first eight bytes, and the adapter fetches
    /// the WQEs. Otherwise it gets that many whole blocks. `half` is the offset of the half to use, and is
    /// moved to the other.
    ///
    /// # Safety
    /// The QP is alive and guarded, `blocks` is its ring, `half` is zero or was set here, and
    /// `blueflame_blocks` is zero unless [`Self::takes_blueflame`] allowed as many.
    #[inline(always)]
    pub unsafe fn ring(
        &self,
        blocks: Blocks,
        head: u32,
        last: u32,
        blueflame_blocks: u32,
        half: &mut usize,
    ) {
        // SAFETY: the caller's promise keeps each access inside the record, the ring or the register.
        unsafe {
            // The adapter may read the record at any time, so the WQEs must be there before it.
            barrier::to_device();
            self.record.write_volatile((head & 0xffff).to_be());

            // A write-combining store can pass earlier stores, and the adapter must not hear the
            // doorbell before it can see the record.
            barrier::flush_stores();
            let register = self.register.add(*half);
            if blueflame_blocks == 0 {
                register
                    .cast::<u64>()
                    .write_volatile(blocks.at(last).cast::<u64>().read());
            } else {
                copy_block(blocks.at(last), register);
                for block in 1..blueflame_blocks {
                    copy_block(
                        blocks.at(last.wrapping_add(block)),
                        register.add(block as usize * BLOCK_BYTES),
                    );
                }
            }

            // Without this the doorbell could wait in the CPU's write-combining buffer, or merge there
            // with the next one.
            barrier::flush_stores();
        }
        *half ^= self.half_bytes;
    }
}

/// Copies one block in ascending order with the stores that rdma-core's `mmio_memcpy_x64` uses, so
/// that the CPU combines them into one PCIe write.
///
/// # Safety
/// Both pointers are aligned to a block, and valid for one.
#[inline(always)]
unsafe fn copy_block(from: *const u8, to: *mut u8) {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the caller's promise.
    unsafe {
        std::arch::aarch64::vst4q_u64(to.cast(), std::arch::aarch64::vld4q_u64(from.cast()));
    }
    #[cfg(not(target_arch = "aarch64"))]
    for word in 0..BLOCK_BYTES / size_of::<u64>() {
        // SAFETY: the caller's promise.
        unsafe {
            to.cast::<u64>()
                .add(word)
                .write_volatile(from.cast::<u64>().add(word).read())
        };
    }
}
