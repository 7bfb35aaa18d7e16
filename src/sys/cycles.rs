//! The CPU's cycle counter.

#[cfg(target_arch = "x86_64")]
pub use x86::*;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{__cpuid, _mm_lfence, _rdtsc};

    /// Whether the counter keeps one rate in every power state.
    #[allow(
        unused_unsafe,
        reason = "cpuid is unsafe only in older versions of Rust"
    )]
    pub fn is_invariant() -> bool {
        const POWER_LEAF: u32 = 0x8000_0007;
        // SAFETY: every x86-64 CPU has cpuid, and the first call says whether the second's leaf exists.
        unsafe { __cpuid(0x8000_0000).eax >= POWER_LEAF && __cpuid(POWER_LEAF).edx & 1 << 8 != 0 }
    }

    #[inline(always)]
    pub fn read() -> u64 {
        // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
        unsafe { _rdtsc() }
    }

    /// Waits for earlier instructions, which a reading may otherwise overtake.
    #[inline(always)]
    pub fn settle() {
        // SAFETY: every x86-64 CPU has the instruction, and it changes nothing.
        unsafe { _mm_lfence() }
    }
}

/// Elsewhere the kernel's clock is used.
#[cfg(not(target_arch = "x86_64"))]
pub fn is_invariant() -> bool {
    false
}

#[cfg(not(target_arch = "x86_64"))]
pub fn read() -> u64 {
    unreachable!("there is no invariant counter")
}

#[cfg(not(target_arch = "x86_64"))]
pub fn settle() {}
