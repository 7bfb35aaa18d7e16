//! Owning wrappers around libibverbs and librdmacm. Each object keeps alive what it was made from.
#![allow(unsafe_code)]

mod batch;
pub mod cm;
mod cq;
mod datagram;
mod device;
mod domain;
mod qp;
mod receive;
mod send;
mod transition;
pub mod words;

use std::io;
use std::ptr::NonNull;

pub use batch::{Batch, Post};
pub use cq::{CompletionChannel, Completions, Cq, CqRequest};
pub use device::{Context, devices};
pub use domain::{Access, Address, AddressHandle, Area, Domain, Region};
pub use qp::{Qp, QpRequest, Srq};
pub use receive::{Inlet, Receives};
pub use send::{Opcode, Remote, Sends, Shape};
pub use transition::Connection;

/// A constructor's result: null means that errno holds the cause.
fn created<T>(pointer: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(pointer).ok_or_else(io::Error::last_os_error)
}

/// A call's result: zero, an errno, or -1 with errno set.
pub fn succeeded(status: i32) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        errno => Err(io::Error::from_raw_os_error(errno.abs())),
    }
}
