//! Message buffers. An adapter may write them at any time, so their bytes are copied and never lent.
#![allow(unsafe_code)]

mod cuda;
mod mapping;

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering};

use crate::error::Result;
use crate::report::Gpu;
use crate::spec::Memory;

pub struct Buffer {
    address: u64,
    bytes: usize,
    backing: Backing,
}

enum Backing {
    Host { _mapping: mapping::Mapping },
    Gpu(cuda::Allocation),
}

/// The NUMA node to take pages from, and whether any other is an error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node {
    pub number: u32,
    pub strict: bool,
}

/// Fails if the GPU, file or huge pages that were asked for are not there at all.
pub fn check_exists(memory: &Memory) -> Result<()> {
    match memory {
        Memory::Host => Ok(()),
        Memory::HugePages => mapping::huge(1, None).map(drop),
        Memory::File { path, offset } => mapping::file(path, *offset, 1).map(drop),
        Memory::Cuda { gpu, .. } => cuda::find(gpu).map(drop),
    }
}

impl Buffer {
    /// Zeroed memory, or a file's bytes from `file_offset` past the offset that was asked for.
    pub fn new(memory: &Memory, bytes: usize, node: Option<Node>, file_offset: u64) -> Result<Self> {
        let mapping = match memory {
            Memory::Host => mapping::anonymous(bytes, node)?,
            Memory::HugePages => mapping::huge(bytes, node)?,
            Memory::File { path, offset } => mapping::file(path, offset + file_offset, bytes)?,
            Memory::Cuda { gpu, dmabuf_only } => {
                let allocation = cuda::Allocation::new(gpu, bytes, *dmabuf_only)?;
                return Ok(Self { address: allocation.address, bytes, backing: Backing::Gpu(allocation) });
            }
        };
        Ok(Self { address: mapping.address(), bytes, backing: Backing::Host { _mapping: mapping } })
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        match &self.backing {
            Backing::Gpu(allocation) => Some(&allocation.gpu),
            Backing::Host { .. } => None,
        }
    }

    pub fn dmabuf(&self) -> Option<BorrowedFd<'_>> {
        match &self.backing {
            Backing::Gpu(allocation) => allocation.dmabuf(),
            Backing::Host { .. } => None,
        }
    }

    /// Gives up dma-buf for peer memory, if that was allowed and exists. Only before any registration.
    pub fn fall_back_to_peer_memory(&mut self) -> bool {
        match &mut self.backing {
            Backing::Gpu(allocation) => allocation.fall_back_to_peer_memory(),
            Backing::Host { .. } => false,
        }
    }

    /// # Panics
    /// Past the end, or in GPU memory, which the CPU never touches.
    #[inline(always)]
    fn pointer(&self, offset: usize, bytes: usize) -> *mut u8 {
        assert!(matches!(self.backing, Backing::Host { .. }) && offset + bytes <= self.bytes);
        (self.address as usize + offset) as *mut u8
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `pointer` checked the range, and nothing borrows the buffer's bytes.
        unsafe { self.pointer(offset, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) {
        // The adapter's writes are invisible to the compiler, which must not reuse an earlier read.
        std::sync::atomic::fence(Ordering::Acquire);
        // SAFETY: `pointer` checked the range, and nothing borrows the buffer's bytes.
        unsafe { self.pointer(offset, into.len()).copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
    }

    /// A little-endian word, read in one piece.
    pub fn word(&self, offset: usize) -> u32 {
        assert!(offset.is_multiple_of(4));
        // SAFETY: the word is aligned, `pointer` checked the range, and an atomic may change under its reader.
        u32::from_le(unsafe { AtomicU32::from_ptr(self.pointer(offset, 4).cast()) }.load(Ordering::Acquire))
    }

    /// One byte to poll or to mark.
    pub fn byte(&self, offset: usize) -> &AtomicU8 {
        // SAFETY: `pointer` checked the range, and an atomic may change under its reader.
        unsafe { AtomicU8::from_ptr(self.pointer(offset, 1)) }
    }
}
