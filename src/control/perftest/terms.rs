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

/// A field's offset and width, what sets it, and the name of each value unless it is a plain number.
struct Field(usize, usize, &'static str, &'static [&'static str]);

const SWITCH: &[&str] = &["off", "on"];
const FIELDS: [Field; 17] = [
    Field(
        0,
        4,
        "-a or --run_infinitely",
        &["neither", "-a", "--run_infinitely"],
    ),
    Field(
        4,
        4,
        "-c",
        &["RC", "UC", "UD", "raw Ethernet", "XRC", "DC", "SRD"],
    ),
    Field(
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
    Field(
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
    Field(16, 4, "-A", &["CMP_AND_SWAP or none", "FETCH_AND_ADD"]),
    Field(20, 4, "the limit", &["-n", "-D"]),
    Field(24, 4, "--report_gbits", &["on", "off"]),
    Field(32, 8, "-s", &[]),
    Field(40, 8, "-n", &[]),
    Field(48, 4, "--aes_xts", SWITCH),
    Field(52, 4, "-q", &[]),
    Field(56, 4, "-D", &[]),
    Field(60, 4, "-R or -z", SWITCH),
    Field(64, 4, "--write_with_imm", SWITCH),
    Field(68, 4, "--no_enhanced_reorder", SWITCH),
    Field(72, 4, "--sig_offload", SWITCH),
    Field(76, 4, "--data_validation", SWITCH),
];
const METHOD: usize = 0;
const TIMED: usize = 5;
const UNIT: usize = 6;
const ITERATIONS: usize = 8;
const SECONDS: usize = 11;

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
        };
        let values = [
            if plan.stop == Stop::Never {
                2
            } else {
                extent.all_sizes.into()
            },
            transport,
            verb,
            (plan.metric == Metric::Bandwidth).into(),
            (plan.atomic_operation == Some(AtomicOperation::FetchAndAdd)).into(),
            (!matches!(plan.stop, Stop::Count { .. })).into(),
            (unit == PerftestUnit::Mebibytes).into(),
            plan.largest_size().into(),
            extent.iterations,
            0,
            plan.qps.into(),
            extent.seconds,
            (plan.exchange != Exchange::Tcp).into(),
            0,
            0,
            0,
            0,
        ];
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
        let (count, seconds) = (self.values[ITERATIONS], self.values[SECONDS] as f64);
        match (self.values[METHOD], self.values[TIMED]) {
            (2, _) => None,
            (_, 0) => (1..=1 << 32).contains(&count).then_some(Stop::Count {
                messages_per_qp: count,
            }),
            _ => (1.0..=MAX_SECONDS)
                .contains(&seconds)
                .then(|| timed(seconds)),
        }
    }

    /// Each as "-s is 8 here and 64 there".
    pub fn differences(&self, peer: &Self) -> Vec<String> {
        let pairs = FIELDS.iter().zip(self.values.into_iter().zip(peer.values));
        let describe = |(Field(_, _, flag, names), (own, peer)): (&Field, (u64, u64))| {
            let name = |value: u64| {
                names
                    .get(value as usize)
                    .map_or(value.to_string(), |name| name.to_string())
            };
            (own != peer).then(|| format!("{flag} is {} here and {} there", name(own), name(peer)))
        };
        pairs.filter_map(describe).collect()
    }

    /// `length` is one of [`LENGTHS`].
    pub fn encode(&self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        for (&Field(offset, width, ..), value) in FIELDS.iter().zip(self.values) {
            put_integer(&mut bytes, offset, width, value);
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
        let values = FIELDS.map(|Field(offset, width, ..)| integer_at(bytes, offset, width));
        let unknown = |(Field(.., names), value): &(&Field, u64)| {
            !names.is_empty() && *value >= names.len() as u64
        };
        if let Some((Field(_, _, flag, _), value)) = FIELDS.iter().zip(values).find(unknown) {
            return Err(format!("the unknown value {value} for {flag}"));
        }
        Ok(Self {
            values,
            reads: u32::from_ne_bytes(std::array::from_fn(|byte| bytes[READS_OFFSET + byte])),
        })
    }
}
