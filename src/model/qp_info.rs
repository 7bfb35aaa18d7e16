//! What two ends tell each other to connect a QP.

use serde::{Deserialize, Serialize};

use super::plan::Settings;
use super::spec::{Direction, Metric};

/// What the peer must know about one QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QpInfo {
    /// On XRC and DC, this is the number of the initiator.
    pub qp: u32,
    pub psn: u32,
    pub address: u64,
    pub key: u32,
    /// On XRC and DC, the number of the target, if this end takes requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_qp: Option<u32>,
    /// On XRC, the number of the SRQ that requests must name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub srq: Option<u32>,
}

impl QpInfo {
    /// The QP to which requests are sent.
    pub fn receiving_qp(&self) -> u32 {
        self.target_qp.unwrap_or(self.qp)
    }
}

/// perftest counts an initiator and a target as two QPs, and has a key for each.
impl Settings {
    /// Whether perftest has both kinds on each end. If not, it has only the kind that the end uses.
    fn perftest_has_both_halves(&self) -> bool {
        self.transport.has_targets()
            && (self.metric == Metric::Latency || self.direction == Direction::Both)
    }

    pub fn perftest_qp_count(&self) -> u32 {
        if self.perftest_has_both_halves() {
            2 * self.qps
        } else {
            self.qps
        }
    }

    /// One end's QPs as perftest lists them: any initiators, and then the QPs that take requests.
    pub fn to_perftest_qps(&self, infos: &[QpInfo]) -> Vec<QpInfo> {
        let mut listed = Vec::new();
        if self.perftest_has_both_halves() {
            listed.extend(infos.iter().map(|info| QpInfo {
                target_qp: None,
                ..*info
            }));
        }
        listed.extend(infos.iter().map(|info| QpInfo {
            qp: info.receiving_qp(),
            target_qp: None,
            ..*info
        }));
        listed
    }

    /// The reverse of [`Self::to_perftest_qps`]. A lone initiator or target stands for both.
    pub fn join_perftest_qps(&self, listed: &[QpInfo]) -> Vec<QpInfo> {
        if !self.perftest_has_both_halves() {
            return listed.to_vec();
        }
        let (initiators, targets) = listed.split_at(listed.len() / 2);
        let join = |(initiator, target): (&QpInfo, &QpInfo)| QpInfo {
            qp: initiator.qp,
            psn: initiator.psn,
            target_qp: Some(target.qp),
            ..*target
        };
        initiators.iter().zip(targets).map(join).collect()
    }
}
