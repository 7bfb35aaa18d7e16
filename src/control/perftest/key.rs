//! The key message, which describes one QP and also serves as every barrier. It is text on TCP and binary on a QP.

use std::net::Ipv6Addr;

use super::{Parsed, integer_at, put_integer};
use crate::model::qp_info::QpInfo;

const TEXT_WITHOUT_GID: usize = 59;
const TEXT_WITH_GID: usize = 108;
pub const TEXT_LENGTHS: [usize; 2] = [TEXT_WITHOUT_GID, TEXT_WITH_GID];
/// Up to 6.28, and since 6.29.
pub const BINARY_LENGTHS: [usize; 2] = [56, 64];

/// The digits of the LID, read depth, QP number, PSN, remote key and address.
const DIGITS: [usize; 6] = [4, 4, 6, 6, 8, 16];
/// The offsets and widths of the same fields.
const PLACES: [(usize, usize); 6] = [(0, 4), (4, 4), (8, 4), (12, 4), (16, 4), (24, 8)];
/// The GID, an SRQ number and the GID's index end the binary form.
const BINARY_TAIL: usize = 24;
const SRQ_DIGITS: usize = 8;
const NO_GID_INDEX: u64 = u32::MAX as u64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Key {
    pub lid: u16,
    /// The reads or atomics that its sender serves at once. It is 1 in other tests.
    pub reads: u16,
    pub keys: QpInfo,
    /// With its index, which text does not carry.
    pub gid: Option<(u8, Ipv6Addr)>,
}

impl Key {
    fn fields(&self) -> [u64; 6] {
        let QpInfo {
            qp,
            psn,
            address,
            key,
            ..
        } = self.keys;
        [
            self.lid.into(),
            self.reads.into(),
            qp.into(),
            psn.into(),
            key.into(),
            address,
        ]
    }

    fn checked(
        [lid, reads, qp, psn, key, address]: [u64; 6],
        gid: Option<(u8, Ipv6Addr)>,
        srq: u64,
    ) -> Parsed<Self> {
        let bounds = [
            ("LID", lid, 0..=0xffff),
            ("read depth", reads, 0..=0xffff),
            // The highest means multicast.
            ("QP number", qp, 0..=0xff_fffe),
            ("PSN", psn, 0..=0xff_ffff),
            ("address", address, 0..=u64::MAX - (1 << 32)),
        ];
        for (name, value, range) in bounds {
            if !range.contains(&value) {
                return Err(format!(
                    "a key whose {name} is {value:#x}, which is out of range"
                ));
            }
        }
        let keys = QpInfo {
            qp: qp as u32,
            psn: psn as u32,
            address,
            key: key as u32,
            target_qp: None,
            srq: (srq != 0).then_some(srq as u32),
        };
        Ok(Self {
            lid: lid as u16,
            reads: reads as u16,
            keys,
            gid,
        })
    }

    /// Hexadecimal fields between colons: the six numbers, the GID's bytes if any, and an SRQ number.
    pub fn to_text(self) -> Vec<u8> {
        let mut text = String::new();
        for (value, digits) in self.fields().into_iter().zip(DIGITS) {
            text += &format!("{value:0digits$x}:");
        }
        let srq = self.keys.srq.unwrap_or(0);
        match self.gid {
            Some((_, gid)) => {
                for byte in gid.octets() {
                    text += &format!("{byte:02x}:");
                }
                text += &format!("{srq:0SRQ_DIGITS$x}:\0");
            }
            None => text += &format!("{srq:0SRQ_DIGITS$x}\0"),
        }
        text.into()
    }

    pub fn from_text(bytes: &[u8]) -> Parsed<Self> {
        let Some(values) = hex_fields(bytes) else {
            let shown = bytes.escape_ascii().to_string();
            return Err(format!("\"{shown:.40}\" in place of a QP's key"));
        };
        let mut gid = None;
        if bytes.len() == TEXT_WITH_GID {
            let octets: [u8; 16] = std::array::from_fn(|byte| values[DIGITS.len() + byte] as u8);
            gid = Some((0, octets.into()));
        }
        let srq = values[values.len() - 1];
        Self::checked(std::array::from_fn(|field| values[field]), gid, srq)
    }

    /// `length` is one of [`BINARY_LENGTHS`].
    pub fn to_binary(self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        for ((offset, width), value) in PLACES.into_iter().zip(self.fields()) {
            put_integer(&mut bytes, offset, width, value);
        }
        let gid = self.gid.map_or([0; 16], |(_, gid)| gid.octets());
        bytes[length - BINARY_TAIL..][..16].copy_from_slice(&gid);
        put_integer(&mut bytes, length - 8, 4, self.keys.srq.unwrap_or(0).into());
        put_integer(
            &mut bytes,
            length - 4,
            4,
            self.gid.map_or(NO_GID_INDEX, |(index, _)| index.into()),
        );
        bytes
    }

    pub fn from_binary(bytes: &[u8]) -> Parsed<Self> {
        let length = bytes.len();
        if !BINARY_LENGTHS.contains(&length) {
            return Err(format!("{length} bytes in place of a QP's key"));
        }
        let gid =
            std::array::from_fn::<u8, 16, _>(|byte| bytes[length - BINARY_TAIL + byte]).into();
        let index = match integer_at(bytes, length - 4, 4) {
            NO_GID_INDEX => None,
            index => {
                Some(u8::try_from(index).map_err(|_| format!("a key whose GID index is {index}"))?)
            }
        };
        Self::checked(
            PLACES.map(|(offset, width)| integer_at(bytes, offset, width)),
            index.map(|index| (index, gid)),
            integer_at(bytes, length - 8, 4),
        )
    }
}

/// The numbers of a key in text, or None unless every field has exactly its digits.
fn hex_fields(bytes: &[u8]) -> Option<Vec<u64>> {
    let mut text = str::from_utf8(bytes).ok()?.strip_suffix('\0')?;
    let mut widths = DIGITS.to_vec();
    if bytes.len() == TEXT_WITH_GID {
        text = text.strip_suffix(':')?;
        widths.extend([2; 16]);
    }
    widths.push(SRQ_DIGITS);

    let fields: Vec<&str> = text.split(':').collect();
    let has_right_widths = fields.iter().map(|field| field.len()).eq(widths);
    // `from_str_radix` would take a leading plus sign.
    if !has_right_widths || text.contains('+') {
        return None;
    }
    fields
        .iter()
        .map(|field| u64::from_str_radix(field, 16).ok())
        .collect()
}
