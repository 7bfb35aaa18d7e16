//! Questions to the kernel over netlink. Every answer is about the caller's network namespace.

pub mod rdma;
pub mod route;

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use netlink_packet_core::{
    Emitable, NLM_F_DUMP, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage,
    NetlinkPayload, NlasIterator,
};
use netlink_sys::Socket;
use rustix::net::sockopt::{Timeout, set_socket_timeout};

const PATIENCE: Duration = Duration::from_secs(2);

/// A message without its header. Callers decode only what they need, so a newer kernel's additions do no harm.
struct Body(Vec<u8>);

impl NetlinkDeserializable for Body {
    type Error = Infallible;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> Result<Self, Infallible> {
        Ok(Self(payload.to_vec()))
    }
}

/// Sends one request, and returns the body of each answer. With `NLM_F_DUMP` in `flags` there may be many.
fn ask(protocol: isize, kind: u16, flags: u16, body: &impl Emitable) -> io::Result<Vec<Vec<u8>>> {
    let socket = Socket::new(protocol)?;
    set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE))?;
    socket.send(&request(kind, flags, body), 0)?;

    let mut answers = Vec::new();
    loop {
        let datagram = match socket.recv_from_full() {
            Ok((datagram, _)) => datagram,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            Err(cause) => return Err(cause),
        };
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let message = NetlinkMessage::<Body>::deserialize(rest).map_err(io::Error::other)?;
            let padded_length = (message.header.length as usize).next_multiple_of(4);
            rest = rest.get(padded_length..).unwrap_or_default();
            match message.payload {
                NetlinkPayload::InnerMessage(Body(answer)) => answers.push(answer),
                NetlinkPayload::Error(refusal) => return Err(refusal.to_io()),
                NetlinkPayload::Done(done) if done.code < 0 => {
                    return Err(io::Error::from_raw_os_error(-done.code));
                }
                NetlinkPayload::Done(_) => return Ok(answers),
                _ => {}
            }
        }
        if flags & NLM_F_DUMP == 0 {
            return Ok(answers);
        }
    }
}

fn request(kind: u16, flags: u16, body: &impl Emitable) -> Vec<u8> {
    let mut header = NetlinkHeader::default();
    let mut bytes = vec![0; header.buffer_len() + body.buffer_len()];
    header.length = bytes.len() as u32;
    header.message_type = kind;
    header.flags = NLM_F_REQUEST | flags;
    header.emit(&mut bytes);
    body.emit(&mut bytes[header.buffer_len()..]);
    bytes
}

/// The value of the first attribute of this kind.
fn attribute(attributes: &[u8], kind: u16) -> Option<Vec<u8>> {
    let mut all = NlasIterator::new(attributes).map_while(Result::ok);
    let found = all.find(|attribute| attribute.kind() == kind)?;
    Some(found.value().to_vec())
}

fn number(attributes: &[u8], kind: u16) -> Option<u32> {
    netlink_packet_core::parse_u32(&attribute(attributes, kind)?).ok()
}

fn text(attributes: &[u8], kind: u16) -> Option<String> {
    let bytes = attribute(attributes, kind)?;
    Some(
        String::from_utf8_lossy(&bytes)
            .trim_end_matches('\0')
            .into(),
    )
}
