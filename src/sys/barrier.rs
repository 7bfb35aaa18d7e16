//! Memory barriers between the CPU and an adapter.
//!
//! Rust's fences order accesses between CPUs only. An adapter lies outside their shareability domain
//! on aarch64, and a doorbell register is write-combining memory, which even x86-64 does not keep in
//! order. Each function here names its counterpart in rdma-core's `util/udma_barrier.h`. No test bed
//! can see a missing barrier, so change one only with that file open.

use std::sync::atomic::{Ordering, compiler_fence};

/// Whether the barriers below are right for this CPU. Elsewhere the direct path is not offered.
pub const KNOWN_FOR_THIS_CPU: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));

/// Runs one barrier instruction, which the compiler moves no memory access across.
macro_rules! barrier {
    ($instruction:literal) => {
        // SAFETY: a barrier changes no register and no memory.
        unsafe { std::arch::asm!($instruction, options(nostack, preserves_flags)) }
    };
}

/// Makes earlier stores visible to the adapter before later ones, as `udma_to_device_barrier` does.
///
/// x86-64 keeps stores to ordinary memory in order, so only the compiler needs holding there.
#[inline(always)]
pub fn to_device() {
    compiler_fence(Ordering::SeqCst);
    #[cfg(target_arch = "aarch64")]
    barrier!("dmb oshst");
}

/// Finishes earlier loads of what the adapter wrote before any later access, as
/// `udma_from_device_barrier` does.
///
/// rdma-core spends an `lfence` here on x86-64. That CPU never lets a load from ordinary memory pass an
/// earlier one, and queues and buffers are ordinary memory, so holding the compiler is enough. The
/// kernel's `dma_rmb` rests on the same rule.
#[inline(always)]
pub fn from_device() {
    compiler_fence(Ordering::SeqCst);
    #[cfg(target_arch = "aarch64")]
    barrier!("dmb oshld");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    std::sync::atomic::fence(Ordering::Acquire);
}

/// Completes every earlier store, write-combining ones included, as `mmio_flush_writes` and
/// `mmio_wc_start` do.
#[inline(always)]
pub fn flush_stores() {
    #[cfg(target_arch = "x86_64")]
    barrier!("sfence");
    #[cfg(target_arch = "aarch64")]
    barrier!("dsb st");
}
