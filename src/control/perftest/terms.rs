//! The negotiation of 6.28 and later: each end states its test, and any difference is fatal to both.

use super::{Parsed, integer_at, put_integer};
use crate::model::plan::{MAX_SECONDS, Settings};
use crate::model::spec::PerftestUnit;
use crate::model::spec::{AtomicOperation, Exchange, Metric, Stop, Transport, Verb};

/// From a build without the mlx5 library, and from the usual one.
pub const LENGTHS: [usize; 2] = [312, 320];
/// `max_qp_rd_atom`, inside an `ibv_device_attr` in the host's byte order. A peer reads nothing else of that.
const READS_OFFSET: usize = 224;
/// What is stated in place of `-D` when it was not given.
pub const USUAL_SECONDS: u64 = 5;

/// One big-endian integer of the message.
struct Field {
    offset: usize,
    width: usize,
    /// What sets it, as a user knows it.
    flag: &'static str,
    /// The name of each value. It is empty for a plain number.
    names: &'static [&'static str],
}

const fn field(
    offset: usize,
    width: usize,
    flag: &'static str,
    names: &'static [&'static str],
) -> Field {
    Field {
        offset,
        width,
        flag,
        names,
    }
}

impl Field {
    fn name_of(&self, value: u64) -> String {
        match self.names.get(value as usize) {
            Some(name) => name.to_string(),
            None => value.to_string(),
        }
    }
}

const SWITCH: &[&str] = &["off", "on"];
const FIELDS: [Field; 17] = [
    field(
        0,
        4,
        "-a or --run_infinitely",
        &["neither", "-a", "--run_infinitely"],
    ),
    field(
        4,
        4,
        "-c",
        &["RC", "UC", "UD", "raw Ethernet", "XRC", "DC", "SRD"],
    ),
    field(
        8,
        4,
        "the verb",
        &[
            "send",
            "--send_with_imm",
            "write",
            "--write_with_imm",
            "read",
            "atomic",
        ],
    ),
    field(
        12,
        4,
        "the test",
        &[
            "latency",
            "bandwidth",
            "latency under load",
            "flow steering",
        ],
    ),
    field(16, 4, "-A", &["CMP_AND_SWAP or none", "FETCH_AND_ADD"]),
    field(20, 4, "the limit", &["-n", "-D"]),
    field(24, 4, "--report_gbits", &["on", "off"]),
    field(32, 8, "-s", &[]),
    field(40, 8, "-n", &[]),
    field(48, 4, "--aes_xts", SWITCH),
    field(52, 4, "-q", &[]),
    field(56, 4, "-D", &[]),
    field(60, 4, "-R or -z", SWITCH),
    field(64, 4, "--write_with_imm", SWITCH),
    field(68, 4, "--no_enhanced_reorder", SWITCH),
    field(72, 4, "--sig_offload", SWITCH),
    field(76, 4, "--data_validation", SWITCH),
];

// Indexes into `FIELDS`. The fields that have none are features that rdmabench leaves off.
const METHOD: usize = 0;
const TRANSPORT: usize = 1;
const VERB: usize = 2;
const TEST: usize = 3;
const ATOMIC: usize = 4;
const TIMED: usize = 5;
const UNIT: usize = 6;
const SIZE: usize = 7;
const ITERATIONS: usize = 8;
const QPS: usize = 10;
const SECONDS: usize = 11;
const RDMA_CM: usize = 12;

/// The value of `METHOD` for `--run_infinitely`.
const ENDLESS: u64 = 2;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    values: [u64; FIELDS.len()],
    /// The most reads or atomics that the sender's device serves at once.
    pub reads: u32,
}

/// What perftest's `-a`, `-n` and `-D` come to.
#[derive(Clone, Copy)]
pub struct Extent {
    pub all_sizes: bool,
    /// What perftest holds as the size, where that is not the largest that it sends.
    pub size_bytes: Option<u32>,
    /// 0 with `-D`.
    pub iterations: u64,
    pub seconds: u64,
}

/// perftest's `-D`, with a quarter of it in whole seconds unmeasured at each end.
pub fn timed(seconds: f64) -> Stop {
    let margin = (seconds / 4.0).floor();
    Stop::Time {
        warm_up_seconds: margin,
        window_seconds: seconds - 2.0 * margin,
        cool_down_seconds: margin,
    }
}

impl Terms {
    pub fn new(plan: &Settings, extent: Extent, unit: PerftestUnit, reads: u32) -> Self {
        let verb = match plan.verb {
            Verb::Send => u64::from(plan.immediate),
            Verb::Write => 2 + u64::from(plan.immediate),
            Verb::Read => 4,
            Verb::Atomic => 5,
        };
        let transport = match plan.transport {
            Transport::Rc => 0,
            Transport::Uc => 1,
            Transport::Ud => 2,
            Transport::Xrc => 4,
            Transport::Dc => 5,
            Transport::Srd => 6,
        };
        let mut values = [0; FIELDS.len()];
        values[METHOD] = if plan.stop == Stop::Never {
            ENDLESS
        } else {
            extent.all_sizes.into()
        };
        values[TRANSPORT] = transport;
        values[VERB] = verb;
        values[TEST] = (plan.metric == Metric::Bandwidth).into();
        values[ATOMIC] = (plan.atomic_operation == Some(AtomicOperation::FetchAndAdd)).into();
        values[TIMED] = (!matches!(plan.stop, Stop::Count { .. })).into();
        values[UNIT] = (unit == PerftestUnit::Mebibytes).into();
        values[SIZE] = extent.size_bytes.unwrap_or(plan.largest_size()).into();
        values[ITERATIONS] = extent.iterations;
        values[QPS] = plan.perftest_qp_count().into();
        values[SECONDS] = extent.seconds;
        values[RDMA_CM] = (plan.exchange != Exchange::Tcp).into();
        Self { values, reads }
    }

    pub fn unit(&self) -> PerftestUnit {
        if self.values[UNIT] == 0 {
            PerftestUnit::Gigabits
        } else {
            PerftestUnit::Mebibytes
        }
    }

    /// The sender's `-n` or `-D`, unless it is endless or out of range.
    pub fn stop(&self) -> Option<Stop> {
        if self.values[METHOD] == ENDLESS {
            return None;
        }
        if self.values[TIMED] == 0 {
            let messages_per_qp = self.values[ITERATIONS];
            let is_in_range = (1..=1 << 32).contains(&messages_per_qp);
            return is_in_range.then_some(Stop::Count { messages_per_qp });
        }
        let seconds = self.values[SECONDS] as f64;
        let is_in_range = (1.0..=MAX_SECONDS).contains(&seconds);
        is_in_range.then(|| timed(seconds))
    }

    /// Each as "-s is 8 here and 64 there".
    pub fn differences(&self, peer: &Self) -> Vec<String> {
        let mut differences = Vec::new();
        for (index, field) in FIELDS.iter().enumerate() {
            if self.values[index] != peer.values[index] {
                let here = field.name_of(self.values[index]);
                let there = field.name_of(peer.values[index]);
                differences.push(format!("{} is {here} here and {there} there", field.flag));
            }
        }
        differences
    }

    /// `length` is one of [`LENGTHS`].
    pub fn encode(&self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        for (field, value) in FIELDS.iter().zip(self.values) {
            put_integer(&mut bytes, field.offset, field.width, value);
        }
        bytes[READS_OFFSET..][..4].copy_from_slice(&self.reads.to_ne_bytes());
        bytes
    }

    pub fn parse(bytes: &[u8]) -> Parsed<Self> {
        if !LENGTHS.contains(&bytes.len()) {
            return Err(format!(
                "{} bytes in place of its test's parameters",
                bytes.len()
            ));
        }
        let values = FIELDS.map(|field| integer_at(bytes, field.offset, field.width));
        for (field, value) in FIELDS.iter().zip(values) {
            if !field.names.is_empty() && value >= field.names.len() as u64 {
                return Err(format!("the unknown value {value} for {}", field.flag));
            }
        }
        Ok(Self {
            values,
            reads: u32::from_ne_bytes(std::array::from_fn(|byte| bytes[READS_OFFSET + byte])),
        })
    }
}
