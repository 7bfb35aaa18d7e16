//! The settings that can be tried, and the moves between them.

use crate::model::plan::{Draft, Settings};
use crate::model::report::Knobs;
use crate::model::spec::{PostingMethod, Verb};

/// No adapter inlines more.
const LONGEST_INLINE_BYTES: u32 = 1024;
const DEPTHS: [u32; 6] = [128, 256, 512, 64, 2048, 16];
const QPS_PER_THREAD: [u32; 5] = [1, 2, 4, 8, 16];

impl Knobs {
    pub fn of(plan: &Settings, posting: Option<PostingMethod>) -> Self {
        let Settings {
            threads,
            qps,
            tx_depth,
            post_list,
            cq_moderation,
            inline_bytes,
            ..
        } = *plan;
        Self {
            threads,
            qps,
            tx_depth,
            post_list,
            cq_moderation,
            inline_bytes,
            posting,
        }
    }

    /// The draft that [`Self::flags`] would give. The posting method is no part of a draft, since it never travels.
    pub fn applied_to(self, draft: &Draft) -> Draft {
        let Self {
            threads,
            qps,
            post_list,
            inline_bytes,
            ..
        } = self;
        Draft {
            settings: Settings {
                threads,
                qps,
                post_list,
                inline_bytes,
                ..draft.settings.clone()
            },
            tx_depth: Some(self.tx_depth),
            cq_moderation: Some(self.cq_moderation),
            ..draft.clone()
        }
    }

    /// With `-O`, `-q` counts the QPs of each of two `ports`.
    pub fn flags(self, ports: u32) -> String {
        let Self {
            threads,
            qps,
            tx_depth,
            cq_moderation,
            ..
        } = self;
        let optional = |flag, value: Option<u32>| {
            value.map_or(String::new(), |value| format!(" {flag} {value}"))
        };
        let (list, inline) = (
            optional("-l", self.post_list),
            optional("-I", self.inline_bytes),
        );
        let posting = self
            .posting
            .map_or(String::new(), |method| format!(" --posting {method}"));
        format!(
            "--threads {threads} -q {} -t {tx_depth}{list} -Q {cq_moderation}{inline}{posting}",
            qps / ports
        )
    }

    pub fn in_flight(self) -> u64 {
        u64::from(self.qps) * u64::from(self.tx_depth)
    }

    /// Orders settings by what they take from a host.
    pub fn cost(self) -> [u32; 3] {
        [self.threads, self.qps, self.tx_depth]
    }

    /// Moderation keeps its share of the queue, since that share decides how full the queue stays.
    pub(super) fn with_depth(self, tx_depth: u32) -> Self {
        let scaled = u64::from(self.cq_moderation) * u64::from(tx_depth) / u64::from(self.tx_depth);
        let cq_moderation = if self.cq_moderation == 1 {
            1
        } else {
            scaled.max(1) as u32
        };
        Self {
            tx_depth,
            cq_moderation,
            post_list: self.post_list.map(|list| list.min(tx_depth)),
            ..self
        }
    }
}

#[derive(Clone, Copy)]
pub enum Axis {
    Moderation,
    List,
    Posting,
    Threads,
    Depth,
    Qps,
    Inline,
}

impl Axis {
    /// Those that usually gain most come first, for a budget that ends early.
    pub const ALL: [Self; 7] = [
        Self::Moderation,
        Self::List,
        Self::Posting,
        Self::Threads,
        Self::Depth,
        Self::Qps,
        Self::Inline,
    ];
}

pub struct Space {
    pub rails: u32,
    pub cores: u32,
    /// The size of a message, if it could be posted inline.
    pub inline_bytes: Option<u32>,
    /// The posting methods that this end's device takes, starting with the one that the command line leads to.
    pub methods: Vec<PostingMethod>,
}

impl Space {
    pub fn new(plan: &Settings, cores: u32, on_gpu: bool) -> Self {
        let inlines = |size: &u32| {
            *size <= LONGEST_INLINE_BYTES && matches!(plan.verb, Verb::Send | Verb::Write)
        };
        let inline_bytes = if on_gpu {
            None
        } else {
            Some(plan.largest_size()).filter(inlines)
        };
        Self {
            rails: plan.rails,
            cores,
            inline_bytes,
            methods: Vec::new(),
        }
    }

    /// What any server should allow.
    pub fn smallest(&self) -> Knobs {
        let posting = self.methods.first().copied();
        Knobs {
            threads: self.rails,
            qps: self.rails,
            tx_depth: 16,
            cq_moderation: 4,
            posting,
            ..Knobs::default()
        }
    }

    /// The settings that differ from `from` along one axis.
    pub fn moves(&self, axis: Axis, from: Knobs) -> Vec<Knobs> {
        let depth = from.tx_depth;
        let within = |count: &u32| (1..=depth).contains(count);
        match axis {
            Axis::Moderation => {
                let steps = [depth / 4, depth / 2, depth, depth / 16, 1]
                    .into_iter()
                    .filter(within);
                steps
                    .map(|cq_moderation| Knobs {
                        cq_moderation,
                        ..from
                    })
                    .collect()
            }
            Axis::List => {
                let lists = [64, 32, 8, 1].into_iter().filter(within).map(Some);
                [None]
                    .into_iter()
                    .chain(lists)
                    .map(|post_list| Knobs { post_list, ..from })
                    .collect()
            }
            Axis::Posting => self
                .methods
                .iter()
                .map(|&method| Knobs {
                    posting: Some(method),
                    ..from
                })
                .collect(),
            Axis::Threads => {
                let most = (self.cores / self.rails).max(1);
                let per_rail = (0..most.ilog2() + 1).map(|power| 1 << power).chain([most]);
                let with = |threads| Knobs {
                    threads,
                    qps: threads * (from.qps / from.threads),
                    ..from
                };
                per_rail.map(|count| with(count * self.rails)).collect()
            }
            Axis::Depth => DEPTHS.map(|depth| from.with_depth(depth)).into(),
            Axis::Qps => QPS_PER_THREAD
                .map(|each| Knobs {
                    qps: each * from.threads,
                    ..from
                })
                .into(),
            Axis::Inline => {
                let limits = self.inline_bytes.into_iter().flat_map(|size| [size, 0]);
                limits
                    .map(|bytes| Knobs {
                        inline_bytes: Some(bytes),
                        ..from
                    })
                    .collect()
            }
        }
    }
}
