//! A short TCP stream between the addresses of a run, which tells a slow IP layer from a slow fabric.
//!
//! The receiver leads: it times a few one-byte exchanges, counts the stream for a second, and hangs up.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use socket2::{Domain, Socket, Type};

use crate::host::route;
use crate::model::error::{Error, Result, error};
use crate::model::report::facts::TcpBaseline;

/// Left out of the measurement, for slow start.
const WARM_UP: Duration = Duration::from_millis(200);
const WINDOW: Duration = Duration::from_secs(1);
const EXCHANGES: usize = 5;
const CHUNK_BYTES: usize = 256 << 10;

pub struct Receiver {
    listener: TcpListener,
    port: u16,
}

impl Receiver {
    /// Listens on a port of the kernel's choice.
    pub fn bind(local: IpAddr) -> Result<Self> {
        let listen = || {
            let listener = TcpListener::bind(any_port_of(local))?;
            listener.set_nonblocking(true)?;
            io::Result::Ok(Self {
                port: listener.local_addr()?.port(),
                listener,
            })
        };
        listen().map_err(|cause| {
            error!(
                Resource,
                "the TCP baseline cannot listen on {local}: {cause}"
            )
        })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Waits up to `timeout` for `peer` to connect, and then for each read.
    pub fn measure(self, peer: IpAddr, timeout: Duration) -> Result<TcpBaseline> {
        let measured = self
            .accept(peer, timeout)
            .and_then(|stream| receive(stream, timeout));
        measured.map_err(|cause| failure(format_args!("from {peer} to port {}", self.port), &cause))
    }

    fn accept(&self, peer: IpAddr, timeout: Duration) -> io::Result<TcpStream> {
        let started = Instant::now();
        while let Some(left) = timeout.checked_sub(started.elapsed()) {
            // However the wait ends, `accept` says whether anyone came.
            let left = left.try_into().map_err(io::Error::other)?;
            let _ = poll(
                &mut [PollFd::new(&self.listener, PollFlags::IN)],
                Some(&left),
            );
            match self.listener.accept() {
                Ok((stream, from)) if from.ip().to_canonical() == peer.to_canonical() => {
                    return Ok(stream);
                }
                Ok(_stranger) => {}
                Err(cause)
                    if matches!(
                        cause.kind(),
                        ErrorKind::WouldBlock | ErrorKind::ConnectionAborted
                    ) => {}
                Err(cause) => return Err(cause),
            }
        }
        Err(ErrorKind::TimedOut.into())
    }
}

fn receive(mut stream: TcpStream, timeout: Duration) -> io::Result<TcpBaseline> {
    set_socket_options(&stream, timeout)?;
    let mut round_trip = Duration::MAX;
    for _ in 0..EXCHANGES {
        let asked = Instant::now();
        stream.write_all(&[0])?;
        stream.read_exact(&mut [0])?;
        round_trip = round_trip.min(asked.elapsed());
    }
    // This byte tells the sender to start the stream.
    stream.write_all(&[0])?;
    read_for(&mut stream, WARM_UP)?;
    let (bytes, seconds) = read_for(&mut stream, WINDOW)?;
    let round_trip_us = Some(round_trip.as_secs_f64() * 1e6);
    Ok(TcpBaseline {
        bytes,
        seconds,
        gbit_per_s: bytes as f64 * 8.0 / seconds / 1e9,
        round_trip_us,
    })
}

/// Reads for at least `span`. Returns the bytes and the seconds.
fn read_for(stream: &mut TcpStream, span: Duration) -> io::Result<(u64, f64)> {
    let mut chunk = vec![0; CHUNK_BYTES];
    let started = Instant::now();
    let mut bytes = 0;
    while started.elapsed() < span {
        match stream.read(&mut chunk)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            read => bytes += read as u64,
        }
    }
    Ok((bytes, started.elapsed().as_secs_f64()))
}

/// Streams from `local` until the receiver at `to` has measured enough.
pub fn send(local: IpAddr, to: SocketAddr, timeout: Duration) -> Result<()> {
    let sent = connect(local, to, timeout).and_then(|stream| send_stream(stream, timeout));
    sent.map_err(|cause| failure(format_args!("from {local} to {to}"), &cause))
}

fn connect(local: IpAddr, to: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
    let to = route::scoped(to.ip().to_canonical(), to.port(), local);
    let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
    socket.bind(&any_port_of(local).into())?;
    socket.connect_timeout(&to.into(), timeout)?;
    Ok(socket.into())
}

/// Answers the timed exchanges, and then writes until the receiver closes the connection.
fn send_stream(mut stream: TcpStream, timeout: Duration) -> io::Result<()> {
    set_socket_options(&stream, timeout)?;
    for _ in 0..EXCHANGES {
        stream.read_exact(&mut [0])?;
        stream.write_all(&[0])?;
    }
    stream.read_exact(&mut [0])?;
    let started = Instant::now();
    let chunk = vec![0; CHUNK_BYTES];
    while started.elapsed().saturating_sub(WARM_UP + WINDOW) < timeout {
        match stream.write(&chunk) {
            Ok(_) => {}
            Err(cause)
                if matches!(
                    cause.kind(),
                    ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
                ) =>
            {
                return Ok(());
            }
            Err(cause) => return Err(cause),
        }
    }
    Err(ErrorKind::TimedOut.into())
}

fn set_socket_options(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))
}

fn any_port_of(local: IpAddr) -> SocketAddr {
    route::scoped(local.to_canonical(), 0, local)
}

fn failure(between: std::fmt::Arguments, cause: &io::Error) -> Error {
    let cause = match cause.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "it timed out".into(),
        ErrorKind::UnexpectedEof => "the peer hung up".into(),
        _ => cause.to_string(),
    };
    error!(
        Peer,
        "the TCP baseline {between} failed: {cause}; check that no firewall blocks ephemeral TCP ports"
    )
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    const HERE: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
    const PEER: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2));
    const PATIENT: Duration = Duration::from_secs(20);

    #[test]
    fn the_peers_stream_is_measured_though_a_stranger_came_first() {
        let receiver = Receiver::bind(HERE).unwrap();
        let address = SocketAddr::new(HERE, receiver.port());
        let _stranger = TcpStream::connect(address).unwrap();
        let sender = std::thread::spawn(move || send(PEER, address, PATIENT));
        let measured = receiver.measure(PEER, PATIENT).unwrap();
        sender.join().unwrap().unwrap();
        assert!(
            measured.bytes > 0 && measured.seconds >= 1.0 && measured.round_trip_us > Some(0.0),
            "{measured:?}"
        );
    }

    #[test]
    fn neither_end_waits_for_ever() {
        let brief = Duration::from_millis(50);
        let silent = Receiver::bind(HERE).unwrap();
        let unheard = send(PEER, SocketAddr::new(HERE, silent.port()), brief).unwrap_err();
        let unvisited = Receiver::bind(HERE)
            .unwrap()
            .measure(PEER, brief)
            .unwrap_err();
        for error in [unheard, unvisited] {
            assert!(error.message.contains("timed out"), "{error}");
        }
    }
}
