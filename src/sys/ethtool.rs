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

/// The headers are the kernel's `ethtool_gstrings` and `ethtool_stats`. Each ends in a count.
pub fn statistics(netdev: &str) -> Option<Vec<(String, u64)>> {
    let socket = UnixDatagram::unbound().ok()?;
    let count = statistics_count(&socket, netdev)?;
    let capacity = count as usize + SPARE_ENTRIES;
    let names_header = [GET_STRINGS, STATISTICS_SET, count];
    let values_header = [GET_STATISTICS, count];
    let names = request(&socket, netdev, &names_header, capacity * NAME_BYTES)?;
    let values = request(&socket, netdev, &values_header, capacity * size_of::<u64>())?;
    // If the set changed between the calls, names and values no longer match.
    if word(&names, names_header.len() - 1) != count
        || word(&values, values_header.len() - 1) != count
    {
        return None;
    }

    let names = names[size_of_val(&names_header)..].chunks(NAME_BYTES);
    let (values, _) = values[size_of_val(&values_header)..].as_chunks();
    let mut statistics = Vec::new();
    for (name, value) in names.zip(values).take(count as usize) {
        let name = String::from_utf8_lossy(name);
        statistics.push((
            name.trim_end_matches('\0').into(),
            u64::from_ne_bytes(*value),
        ));
    }
    Some(statistics)
}

/// The header is an `ethtool_sset_info`, which ends in a 64-bit mask of the sets to count.
fn statistics_count(socket: &UnixDatagram, netdev: &str) -> Option<u32> {
    let mask = (1u64 << STATISTICS_SET).to_ne_bytes();
    let header = [GET_SET_SIZES, 0, word(&mask, 0), word(&mask, 1)];
    let answer = request(socket, netdev, &header, size_of::<u32>())?;
    Some(word(&answer, header.len()))
}

fn word(bytes: &[u8], index: usize) -> u32 {
    let (words, _) = bytes.as_chunks();
    u32::from_ne_bytes(words[index])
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
