//! A netdev's driver statistics, as `ethtool -S` lists them. Pause frames are counted nowhere else.
#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const GET_SET_SIZES: u32 = 0x37;
const STATISTICS_SET: u32 = 1;
const NAME_BYTES: usize = 32;
/// Older kernels write a whole set whatever room they are told of, and a set grows when queues are added
/// between two calls. This is more than any driver's set; pages that are not written cost nothing.
const SPARE_ENTRIES: usize = 1 << 17;

pub fn statistics(netdev: &str) -> Option<Vec<(String, u64)>> {
    let socket = UnixDatagram::unbound().ok()?;
    let ask = |header: &[u32], answer_bytes| request(&socket, netdev, header, answer_bytes);
    let word = |bytes: &[u8], index: usize| u32::from_ne_bytes(bytes.as_chunks().0[index]);

    let mask = (1u64 << STATISTICS_SET).to_ne_bytes();
    let count = word(
        &ask(&[GET_SET_SIZES, 0, word(&mask, 0), word(&mask, 1)], 4)?,
        4,
    );
    let room = count as usize + SPARE_ENTRIES;
    let names = ask(&[GET_STRINGS, STATISTICS_SET, count], room * NAME_BYTES)?;
    let values = ask(&[GET_STATISTICS, count], room * size_of::<u64>())?;
    if word(&names, 2) != count || word(&values, 1) != count {
        return None;
    }
    let names = names[12..]
        .chunks(NAME_BYTES)
        .map(|name| String::from_utf8_lossy(name).trim_end_matches('\0').into());
    let values = values[8..]
        .as_chunks()
        .0
        .iter()
        .map(|value| u64::from_ne_bytes(*value));
    Some(names.zip(values).take(count as usize).collect())
}

/// Returns the header as the kernel left it, followed by the answer.
fn request(
    socket: &UnixDatagram,
    netdev: &str,
    header: &[u32],
    answer_bytes: usize,
) -> Option<Vec<u8>> {
    let mut buffer = vec![0; size_of_val(header) + answer_bytes];
    for (bytes, word) in buffer.as_chunks_mut().0.iter_mut().zip(header) {
        *bytes = word.to_ne_bytes();
    }
    // SAFETY: `ifreq` is plain data, for which all zeros is a valid value.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name[..libc::IFNAMSIZ - 1]
        .iter_mut()
        .zip(netdev.bytes())
    {
        *slot = byte as libc::c_char;
    }
    request.ifr_ifru.ifru_data = buffer.as_mut_ptr().cast();
    // SAFETY: the name ends in a zero, and `buffer` outlives the call and has room for the command's answer.
    let status =
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    (status == 0).then_some(buffer)
}
