//! The kernel's IPv4 routing rules, as `ip rule` lists them.

use std::io::{self, Read};
use std::time::Duration;

use socket2::{Socket, Type};

use crate::analysis::doctor::facts::Prefix;

/// `struct nlmsghdr`: length, type, flags, sequence number and port.
const MESSAGE_HEADER_BYTES: usize = 16;
/// `struct fib_rule_hdr`: family, destination length, source length, and more.
const RULE_HEADER_BYTES: usize = 12;
/// `FRA_SRC`.
const SOURCE_ATTRIBUTE: u16 = 2;

/// The source of each rule that names one.
pub fn sources() -> io::Result<Vec<Prefix>> {
    let mut socket = Socket::new(
        libc::AF_NETLINK.into(),
        Type::DGRAM,
        Some(libc::NETLINK_ROUTE.into()),
    )?;
    socket.set_read_timeout(Some(Duration::from_secs(2)))?;
    socket.send(&dump_request())?;

    let mut sources = Vec::new();
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = socket.read(&mut buffer)?;
        for message in records(&buffer[..length], message_length) {
            let message_type = u16_at(message, 4);
            match message_type {
                Some(libc::RTM_NEWRULE) => sources.extend(source(message)),
                Some(kind) if i32::from(kind) == libc::NLMSG_DONE => return Ok(sources),
                _ => return Err(io::ErrorKind::Unsupported.into()),
            }
        }
    }
}

fn dump_request() -> Vec<u8> {
    let length = MESSAGE_HEADER_BYTES + RULE_HEADER_BYTES;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let mut request = vec![0; length];
    request[..4].copy_from_slice(&(length as u32).to_ne_bytes());
    request[4..6].copy_from_slice(&libc::RTM_GETRULE.to_ne_bytes());
    request[6..8].copy_from_slice(&flags.to_ne_bytes());
    request[MESSAGE_HEADER_BYTES] = libc::AF_INET as u8;
    request
}

fn source(message: &[u8]) -> Option<Prefix> {
    let rule = message.get(MESSAGE_HEADER_BYTES..)?;
    let (header, attributes) = rule.split_at_checked(RULE_HEADER_BYTES)?;
    let is_source = |attribute: &&[u8]| u16_at(attribute, 2) == Some(SOURCE_ATTRIBUTE);
    let attribute = records(attributes, attribute_length)
        .into_iter()
        .find(is_source)?;
    let address: [u8; 4] = *attribute.last_chunk()?;
    Some(Prefix {
        address: address.into(),
        bits: header[2],
    })
}

/// Messages and attributes alike begin with their length, and are padded to four bytes.
fn records(mut bytes: &[u8], length_of: fn(&[u8]) -> Option<usize>) -> Vec<&[u8]> {
    let mut records = Vec::new();
    while let Some(length) = length_of(bytes)
        && (1..=bytes.len()).contains(&length)
    {
        records.push(&bytes[..length]);
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    records
}

fn message_length(bytes: &[u8]) -> Option<usize> {
    Some(u32::from_ne_bytes(*bytes.first_chunk()?) as usize)
}

fn attribute_length(bytes: &[u8]) -> Option<usize> {
    u16_at(bytes, 0).map(usize::from)
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}
