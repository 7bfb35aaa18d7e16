//! Link speeds and widths, and the masks that stand for sets of them.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::Serialize;

/// In rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Speed {
    Sdr,
    Ddr,
    Qdr,
    Fdr10,
    Fdr,
    Edr,
    Hdr,
    Ndr,
    Xdr,
}

/// In rising order, which is not the order of the mask's bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub enum Width {
    #[serde(rename = "1x")]
    X1 = 1,
    #[serde(rename = "2x")]
    X2 = 2,
    #[serde(rename = "4x")]
    X4 = 4,
    #[serde(rename = "8x")]
    X8 = 8,
    #[serde(rename = "12x")]
    X12 = 12,
}

/// What each bit of a mask means, from the lowest.
pub struct Mask<T: 'static>(pub &'static [T]);

pub const BASE_SPEEDS: Mask<Speed> = Mask(&[Speed::Sdr, Speed::Ddr, Speed::Qdr]);
pub const EXTENDED_SPEEDS: Mask<Speed> = Mask(&[Speed::Fdr, Speed::Edr, Speed::Hdr, Speed::Ndr]);
pub const WIDTHS: Mask<Width> = Mask(&[Width::X1, Width::X4, Width::X8, Width::X12, Width::X2]);

/// The value of LinkSpeedExtEnabled that turns every extended speed off.
pub const NO_EXTENDED_SPEED: u64 = 30;

impl<T: Copy + Ord> Mask<T> {
    pub fn decode(&self, mask: u64) -> impl Iterator<Item = T> + use<T> {
        self.0
            .iter()
            .enumerate()
            .filter(move |(bit, _)| mask >> bit & 1 == 1)
            .map(|(_, &value)| value)
    }

    /// Values that this mask has no bit for are left out.
    pub fn encode(&self, values: &BTreeSet<T>) -> u64 {
        self.0
            .iter()
            .enumerate()
            .map(|(bit, value)| u64::from(values.contains(value)) << bit)
            .sum()
    }

    /// Those of `values` that this mask has a bit for.
    pub fn part_of(&self, values: &BTreeSet<T>) -> BTreeSet<T> {
        self.decode(self.encode(values)).collect()
    }
}

/// One port's speeds, or its widths.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "{T}Choice")]
pub struct Choice<T: Ord> {
    pub supported: BTreeSet<T>,
    pub enabled: BTreeSet<T>,
    /// Null while the link is down.
    pub active: Option<T>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct LinkRate {
    pub width: Width,
    pub speed: Speed,
    /// After line encoding.
    pub gbit_per_s: f64,
}

impl LinkRate {
    pub fn new(width: Width, speed: Speed) -> Self {
        let lane = match speed {
            Speed::Sdr => 2.0,
            Speed::Ddr => 4.0,
            Speed::Qdr => 8.0,
            Speed::Fdr10 => 10.0,
            Speed::Fdr => 14.0625 * 64.0 / 66.0,
            Speed::Edr => 25.0,
            Speed::Hdr => 50.0,
            Speed::Ndr => 100.0,
            Speed::Xdr => 200.0,
        };
        Self {
            width,
            speed,
            gbit_per_s: lane * f64::from(width as u8),
        }
    }
}

/// Such as `SDR,DDR,QDR`, which the `port` command also reads.
pub fn list<T: Display>(values: &BTreeSet<T>) -> String {
    if values.is_empty() {
        "none".into()
    } else {
        values
            .iter()
            .map(T::to_string)
            .collect::<Vec<_>>()
            .join(",")
    }
}

impl Display for Speed {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{self:?}").to_uppercase())
    }
}

impl Display for Width {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{}x", *self as u8))
    }
}

impl Display for LinkRate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{} {} ({} Gb/s)",
            self.width,
            self.speed,
            (self.gbit_per_s * 10.0).round() / 10.0
        )
    }
}
