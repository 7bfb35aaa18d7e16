//! The counters of a port, and what was read of them.

use schemars::JsonSchema;
use serde::Serialize;

use super::answer::Answer;
use super::mad::Field;

/// What a counter's rise points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Signal,
    LinkLoss,
    Upstream,
    Discards,
    Routing,
    Partition,
    Overrun,
    ManagementLoad,
    /// Not an error: any busy port waits for credit at times.
    Waiting,
    Traffic,
}

impl Cause {
    pub fn is_error(self) -> bool {
        self < Self::Waiting
    }
}

#[derive(Debug, PartialEq)]
pub struct Counter {
    /// The specification's name, which perfquery prints too.
    pub name: &'static str,
    pub cause: Cause,
    /// In PortCounters.
    pub narrow: Field,
    /// In PortCountersExtended.
    pub wide: Field,
    /// The bit of the agent's capability mask without which the counter does not exist.
    pub needs: u64,
}

// Bits of the performance agent's capability mask, for the two optional counters.
pub const XMIT_WAIT: u64 = 1 << 12;
pub const QP1_DROPS: u64 = 1 << 15;

/// `narrow` is the bit offset and the width in PortCounters. `wide` is the bit offset in
/// PortCountersExtended, where every counter has 64 bits.
const fn counter(
    name: &'static str,
    cause: Cause,
    narrow: (usize, usize),
    wide: usize,
    needs: u64,
) -> Counter {
    Counter {
        name,
        cause,
        narrow: Field::at(narrow.0, narrow.1),
        wide: Field::at(wide, 64),
        needs,
    }
}

pub static COUNTERS: [Counter; 18] = [
    counter("SymbolErrorCounter", Cause::Signal, (32, 16), 576, 0),
    counter("LinkErrorRecoveryCounter", Cause::Signal, (48, 8), 640, 0),
    counter("LinkDownedCounter", Cause::LinkLoss, (56, 8), 704, 0),
    counter("PortRcvErrors", Cause::Signal, (64, 16), 768, 0),
    counter(
        "PortRcvRemotePhysicalErrors",
        Cause::Upstream,
        (80, 16),
        832,
        0,
    ),
    counter("PortRcvSwitchRelayErrors", Cause::Routing, (96, 16), 896, 0),
    counter("PortXmitDiscards", Cause::Discards, (112, 16), 960, 0),
    counter(
        "PortXmitConstraintErrors",
        Cause::Partition,
        (128, 8),
        1024,
        0,
    ),
    counter(
        "PortRcvConstraintErrors",
        Cause::Partition,
        (136, 8),
        1088,
        0,
    ),
    counter("LocalLinkIntegrityErrors", Cause::Signal, (152, 4), 1152, 0),
    counter(
        "ExcessiveBufferOverrunErrors",
        Cause::Overrun,
        (156, 4),
        1216,
        0,
    ),
    counter(
        "QP1Dropped",
        Cause::ManagementLoad,
        (160, 16),
        1408,
        QP1_DROPS,
    ),
    counter("VL15Dropped", Cause::ManagementLoad, (176, 16), 1280, 0),
    counter("PortXmitWait", Cause::Waiting, (320, 32), 1344, XMIT_WAIT),
    counter("PortXmitData", Cause::Traffic, (192, 32), 64, 0),
    counter("PortRcvData", Cause::Traffic, (224, 32), 128, 0),
    counter("PortXmitPkts", Cause::Traffic, (256, 32), 192, 0),
    counter("PortRcvPkts", Cause::Traffic, (288, 32), 256, 0),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub counter: &'static Counter,
    pub value: u64,
    /// Counters stop at their largest value, so the truth may be more.
    pub saturated: bool,
}

/// The counters that one port has: totals, or the rise between two samples.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    pub readings: Vec<Reading>,
    /// In a rise: a counter fell, so someone cleared it and part of the rise is lost.
    pub was_cleared: bool,
}

impl Sample {
    pub fn since(&self, earlier: &Self) -> Self {
        let mut rise = Self::default();
        for now in &self.readings {
            let before = earlier
                .readings
                .iter()
                .find(|before| before.counter == now.counter)
                .map_or(0, |before| before.value);
            let mut reading = *now;
            if now.value < before {
                rise.was_cleared = true;
            } else {
                reading.value -= before;
            }
            rise.readings.push(reading);
        }
        rise
    }

    pub fn nonzero(&self) -> impl Iterator<Item = &Reading> {
        self.readings.iter().filter(|reading| reading.value != 0)
    }

    pub fn has_errors(&self) -> bool {
        self.nonzero()
            .any(|reading| reading.counter.cause.is_error())
    }
}

/// A port's counters, or why its agent gave none. None where no packet could reach the agent, so none was sent.
pub type Counts = Option<Answer<Sample>>;

/// The rise of each port's counters, where both samples have them.
pub fn rises(earlier: &[Counts], later: &[Counts]) -> Vec<Counts> {
    let rise = |pair: (&Counts, &Counts)| match pair {
        (Some(Ok(earlier)), Some(Ok(later))) => Some(Ok(later.since(earlier))),
        (Some(Ok(_)), missing) | (missing, _) => missing.clone(),
    };
    earlier.iter().zip(later).map(rise).collect()
}

#[derive(Default, Serialize, JsonSchema)]
pub struct CounterRecord {
    /// By the specification's names. Data is in words of 4 bytes, and PortXmitWait in the device's own ticks.
    pub values: serde_json::Map<String, serde_json::Value>,
    /// The counters that have stopped at their largest value.
    pub saturated: Vec<&'static str>,
}

impl<'a> FromIterator<&'a Reading> for CounterRecord {
    fn from_iter<Readings: IntoIterator<Item = &'a Reading>>(readings: Readings) -> Self {
        let mut record = Self::default();
        for reading in readings {
            record
                .values
                .insert(reading.counter.name.into(), reading.value.into());
            if reading.saturated {
                record.saturated.push(reading.counter.name);
            }
        }
        record
    }
}
