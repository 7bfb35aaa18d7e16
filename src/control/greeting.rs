//! The first 16 bytes each way. Stock perftest reads ours as its version string, and ignores what
//! follows the NUL. That part tells another rdmabench that it may use the native protocol.

pub const GREETING_BYTES: usize = 16;
const MARKER: &[u8; 14] = b"6.29\0rdmabench";
const PROTOCOL_VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Greeting {
    /// rdmabench. A later version speaks this one's protocol to it.
    Native,
    /// perftest, with its version in hundredths: 606 for 6.06.
    Stock(u32),
}

impl Greeting {
    pub fn ours() -> [u8; GREETING_BYTES] {
        let mut bytes = [0; GREETING_BYTES];
        bytes[..MARKER.len()].copy_from_slice(MARKER);
        bytes[MARKER.len()] = PROTOCOL_VERSION;
        bytes
    }

    /// None if the bytes come from neither program.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        if let Some([version, _]) = bytes.strip_prefix(MARKER) {
            return (*version >= PROTOCOL_VERSION).then_some(Self::Native);
        }
        let text = std::ffi::CStr::from_bytes_until_nul(bytes)
            .ok()?
            .to_str()
            .ok()?;
        let plain = text.contains('.')
            && text
                .bytes()
                .all(|byte| byte.is_ascii_digit() || byte == b'.');
        let version = text
            .parse::<f64>()
            .ok()
            .filter(|&version| plain && version < 100.0)?;
        Some(Self::Stock((version * 100.0).round() as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_fixed_and_tell_the_programs_apart() {
        assert_eq!(&Greeting::ours(), b"6.29\0rdmabench\x01\0");
        assert_eq!(Greeting::parse(&Greeting::ours()), Some(Greeting::Native));
        assert_eq!(
            Greeting::parse(b"6.06\0\0\0\0\0\0\0\0\0\0\0\0"),
            Some(Greeting::Stock(606))
        );
        assert_eq!(Greeting::parse(b"GET / HTTP/1.1\r\n"), None);
        assert_eq!(Greeting::parse(&[0; 16]), None);
    }
}
