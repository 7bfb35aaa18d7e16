//! Settling the defaults that depend on the devices.

use super::{Plan, Settings};
use crate::model::error::Result;
use crate::model::port::Port;
use crate::model::spec::{Metric, Stop, Verb};

/// With `--verify` each message in flight has memory of its own. Default depths keep a QP near this much.
const VERIFY_BYTES: u32 = 8 << 20;
/// Above this size a completion costs little beside its message.
const SIGNAL_ALL_ABOVE_BYTES: u32 = 8192;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Sizes {
    #[default]
    Default,
    /// Powers of two, from 2 bytes to 8 MiB or what the path carries.
    All,
    Listed(Vec<u32>),
}

/// A plan whose open settings are `None`. They replace the same fields of `plan`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draft {
    pub settings: Settings,
    pub sizes: Sizes,
    pub tx_depth: Option<u32>,
    pub rx_depth: Option<u32>,
    pub cq_moderation: Option<u32>,
    /// The moderation of small messages, if not a quarter of the depth.
    pub usual_moderation: Option<u32>,
    pub mtu_bytes: Option<u32>,
}

impl Draft {
    /// The plan for these ports, or the limit that rules it out. Before the peer is known, `remote` is empty.
    pub fn settle(&self, local: &[&Port], remote: &[&Port]) -> Result<Plan> {
        let least = |limit: fn(&Port) -> u32| {
            local
                .iter()
                .chain(remote)
                .map(|port| limit(port))
                .min()
                .unwrap_or(u32::MAX)
        };
        let mut plan = self.settings.clone();
        plan.rails = local.len() as u32;
        plan.threads = plan.threads.max(plan.rails);
        plan.qps = plan.qps.max(plan.threads);
        plan.mtu_bytes = self
            .mtu_bytes
            .unwrap_or(least(|port| port.active_mtu_bytes));
        let longest = if plan.transport.is_limited_to_mtu() {
            plan.mtu_bytes
        } else {
            least(|port| port.limits.message_bytes)
        };
        plan.sizes_bytes = match (&self.sizes, plan.verb, plan.metric) {
            (Sizes::Listed(sizes), ..) => sizes.clone(),
            (Sizes::All, ..) => (1..=23)
                .map(|power| 1 << power)
                .filter(|&size| size <= longest)
                .collect(),
            (_, Verb::Atomic, _) => vec![8],
            (_, _, Metric::Latency) => vec![2],
            (_, _, Metric::Bandwidth) => vec![longest.min(65536)],
        };
        if matches!(plan.verb, Verb::Read | Verb::Atomic) {
            let most = least(|port| {
                port.limits
                    .reads_as_initiator
                    .min(port.limits.reads_as_target)
            });
            plan.outstanding_reads.get_or_insert(most.clamp(1, 255));
        }
        if plan.verify && plan.verb == Verb::Write && plan.metric == Metric::Bandwidth {
            // Only a receive completion tells the target that a write has arrived.
            plan.immediate = true;
        }
        if local.iter().chain(remote).any(|port| port.iwarp)
            && plan.two_sided()
            && plan.metric == Metric::Bandwidth
        {
            plan.flow_control = true;
        }
        let deepest = least(|port| port.limits.queue_depth);
        self.settle_depths(&mut plan, deepest);
        self.settle_moderation(&mut plan);
        let plan = Plan::new(plan)?;
        local
            .iter()
            .try_for_each(|port| plan.fit(port, "this host"))?;
        remote
            .iter()
            .try_for_each(|port| plan.fit(port, "the peer"))?;
        Ok(plan)
    }

    fn settle_depths(&self, plan: &mut Settings, deepest: u32) {
        let (sends, mut receives) = match (plan.metric, plan.is_reliable()) {
            (Metric::Latency, _) => (16, 16),
            (Metric::Bandwidth, true) => (128, 512),
            // Nothing holds an unreliable sender back, so only depth rides out a receiver's pause.
            (Metric::Bandwidth, false) => (128, (4096 / plan.qps_of(0).max(1)).max(512)),
        };
        if plan.srq {
            receives = receives.max(plan.qps_of(0).saturating_mul(32));
        }
        if let Stop::Count { messages_per_qp } = plan.stop {
            let all =
                messages_per_qp.saturating_mul(if plan.srq { plan.qps_of(0).into() } else { 1 });
            receives = all.max(16).min(receives.into()) as u32;
        }
        let affordable = if plan.verify {
            (VERIFY_BYTES / plan.largest_size().max(1)).max(2) - 1
        } else {
            u32::MAX
        };
        let depth = |usual: u32, list: Option<u32>| {
            usual
                .min(affordable)
                .max(list.unwrap_or(0).saturating_mul(2))
                .min(deepest)
        };
        plan.tx_depth = self.tx_depth.unwrap_or(depth(sends, plan.post_list));
        let lists = plan
            .recv_post_list
            .max(plan.post_list.filter(|_| plan.flow_control));
        plan.rx_depth = self.rx_depth.unwrap_or(depth(receives, lists));
    }

    fn settle_moderation(&self, plan: &mut Settings) {
        let chosen = self
            .cq_moderation
            .or(plan.post_list.filter(|&list| list > 1));
        let large = |size: &u32| *size > SIGNAL_ALL_ABOVE_BYTES;
        plan.cq_moderation = match chosen {
            Some(moderation) => moderation,
            None if plan.metric == Metric::Latency || plan.sizes_bytes.iter().all(large) => 1,
            None => {
                plan.signal_all_above_bytes = plan
                    .sizes_bytes
                    .iter()
                    .any(large)
                    .then_some(SIGNAL_ALL_ABOVE_BYTES);
                self.usual_moderation.unwrap_or(plan.tx_depth / 4)
            }
        }
        .clamp(1, plan.tx_depth.max(1));
    }
}
