//! The settings that can be tried, and the moves between them.

use super::Lists;
use crate::model::plan::{Draft, Settings};
use crate::model::report::Knobs;
use crate::model::spec::{PostingMethod, Verb};

/// No adapter inlines more.
const MAX_INLINE_BYTES: u32 = 1024;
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
        let mut flags = format!("--threads {threads} -q {} -t {tx_depth}", qps / ports);
        if let Some(post_list) = self.post_list {
            flags += &format!(" -l {post_list}");
        }
        flags += &format!(" -Q {cq_moderation}");
        if let Some(inline_bytes) = self.inline_bytes {
            flags += &format!(" -I {inline_bytes}");
        }
        if let Some(method) = self.posting {
            flags += &format!(" --posting {method}");
        }
        flags
    }

    pub fn in_flight(self) -> u64 {
        u64::from(self.qps) * u64::from(self.tx_depth)
    }

    /// Orders settings by what they take from a host.
    pub fn cost(self) -> [u32; 3] {
        [self.threads, self.qps, self.tx_depth]
    }

    /// Each thread keeps its number of QPs.
    pub(super) fn with_threads(self, threads: u32) -> Self {
        Self {
            threads,
            qps: threads * (self.qps / self.threads),
            ..self
        }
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
    pub lists: Lists,
}

impl Space {
    pub fn new(plan: &Settings, cores: u32, on_gpu: bool) -> Self {
        let size = plan.largest_size();
        let can_inline =
            !on_gpu && size <= MAX_INLINE_BYTES && matches!(plan.verb, Verb::Send | Verb::Write);
        let inline_bytes = can_inline.then_some(size);
        Self {
            rails: plan.rails,
            cores,
            inline_bytes,
            methods: Vec::new(),
            lists: Lists::default(),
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
        let mut moves = self.lists.moves(axis, from);
        if moves.is_empty() {
            moves = self.usual_moves(axis, from);
        }
        let confined = moves.into_iter().map(|knobs| self.lists.confine(knobs));
        confined.flatten().collect()
    }

    fn usual_moves(&self, axis: Axis, from: Knobs) -> Vec<Knobs> {
        let depth = from.tx_depth;
        let mut moves = Vec::new();
        match axis {
            Axis::Moderation => {
                for cq_moderation in [depth / 4, depth / 2, depth, depth / 16, 1] {
                    if (1..=depth).contains(&cq_moderation) {
                        moves.push(Knobs {
                            cq_moderation,
                            ..from
                        });
                    }
                }
            }
            Axis::List => {
                for post_list in [None, Some(64), Some(32), Some(8), Some(1)] {
                    if post_list.is_none_or(|length| length <= depth) {
                        moves.push(Knobs { post_list, ..from });
                    }
                }
            }
            Axis::Posting => {
                for &method in &self.methods {
                    moves.push(Knobs {
                        posting: Some(method),
                        ..from
                    });
                }
            }
            Axis::Threads => {
                let max_per_rail = (self.cores / self.rails).max(1);
                let powers_of_two = (0..=max_per_rail.ilog2()).map(|power| 1 << power);
                for per_rail in powers_of_two.chain([max_per_rail]) {
                    moves.push(from.with_threads(per_rail * self.rails));
                }
            }
            Axis::Depth => {
                for depth in DEPTHS {
                    moves.push(from.with_depth(depth));
                }
            }
            Axis::Qps => {
                for per_thread in QPS_PER_THREAD {
                    moves.push(Knobs {
                        qps: per_thread * from.threads,
                        ..from
                    });
                }
            }
            Axis::Inline => {
                if let Some(size) = self.inline_bytes {
                    moves.push(Knobs {
                        inline_bytes: Some(size),
                        ..from
                    });
                    moves.push(Knobs {
                        inline_bytes: Some(0),
                        ..from
                    });
                }
            }
        }
        moves
    }
}
