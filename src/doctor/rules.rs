//! The kernel's IPv4 routing rules, as `ip rule` lists them.

use std::io::{self, Read};
use std::time::Duration;

use socket2::{Socket, Type};

use super::subnets::Prefix;

const MESSAGE_HEADER_BYTES: usize = 16;
const RULE_HEADER_BYTES: usize = 12;
const SOURCE_ATTRIBUTE: u16 = 2;

/// The source of each rule that names one.
pub fn sources() -> io::Result<Vec<Prefix>> {
    let mut socket = Socket::new(
        libc::AF_NETLINK.into(),
        Type::DGRAM,
        Some(libc::NETLINK_ROUTE.into()),
    )?;
    socket.set_read_timeout(Some(Duration::from_secs(2)))?;
    let mut request = [0; MESSAGE_HEADER_BYTES + RULE_HEADER_BYTES];
    request[..4]
        .copy_from_slice(&((MESSAGE_HEADER_BYTES + RULE_HEADER_BYTES) as u32).to_ne_bytes());
    request[4..6].copy_from_slice(&libc::RTM_GETRULE.to_ne_bytes());
    request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    request[MESSAGE_HEADER_BYTES] = libc::AF_INET as u8;
    socket.send(&request)?;

    let (mut sources, mut buffer) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        let length = socket.read(&mut buffer)?;
        for message in records(&buffer[..length], |bytes| {
            Some(u32::from_ne_bytes(*bytes.first_chunk()?) as usize)
        }) {
            match short(message, 4) {
                Some(libc::RTM_NEWRULE) => sources.extend(source(message)),
                Some(kind) if i32::from(kind) == libc::NLMSG_DONE => return Ok(sources),
                _ => return Err(io::ErrorKind::Unsupported.into()),
            }
        }
    }
}

fn source(message: &[u8]) -> Option<Prefix> {
    let (header, attributes) = message
        .get(MESSAGE_HEADER_BYTES..)?
        .split_at_checked(RULE_HEADER_BYTES)?;
    let mut attributes = records(attributes, |bytes| short(bytes, 0).map(usize::from));
    let attribute = attributes.find(|attribute| short(attribute, 2) == Some(SOURCE_ATTRIBUTE))?;
    Some(Prefix {
        address: (*attribute.last_chunk::<4>()?).into(),
        bits: header[2],
    })
}

/// Messages and attributes alike begin with their length, and are padded to four bytes.
fn records(mut bytes: &[u8], length: fn(&[u8]) -> Option<usize>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let record = bytes.get(..length(bytes).filter(|&length| length > 0)?)?;
        bytes = bytes
            .get(record.len().next_multiple_of(4)..)
            .unwrap_or_default();
        Some(record)
    })
}

fn short(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}
