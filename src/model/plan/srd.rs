//! What SRD rules out. It is reliable, but keeps no order between messages, or between the packets of one.

use super::Settings;
use crate::model::error::{Result, bail};
use crate::model::port::Port;
use crate::model::spec::{Metric, Transport, Verb};

/// The acknowledgement time-out and the retries that a test has unless it asks for others.
pub const USUAL_QP_TIMEOUT: u8 = 14;
pub const USUAL_RETRY_COUNT: u8 = 7;

impl Settings {
    /// Whether the target of a stream checks writes that may overtake each other.
    pub fn verifies_unordered_writes(&self) -> bool {
        let is_write_stream = self.verb == Verb::Write && self.metric == Metric::Bandwidth;
        self.verify && is_write_stream && self.transport == Transport::Srd
    }

    /// These come after the port's own refusals, since a change of flags cannot help where those apply.
    pub(in crate::model) fn fit_srd(&self, port: &Port, name: &str) -> Result<()> {
        let Some(srd) = port.limits.srd else {
            bail!(
                Usage,
                "{name} has no SRD, since libefa.so.1 did not load there or does not drive it; install rdma-core's \
                 providers (ibverbs-providers on Debian), or use -c UD"
            );
        };
        if self.verb == Verb::Read && !srd.reads {
            bail!(
                Usage,
                "{name} has no RDMA reads, which the first EFA adapters lack; use a send test"
            );
        }
        if self.verb == Verb::Write && !srd.writes {
            bail!(
                Usage,
                "{name} has no RDMA writes, which need an EFA adapter that offers them, a driver that knows them and \
                 rdma-core 46 or later; upgrade, or use a send or read test"
            );
        }
        let retries = (self.qp_timeout, self.retry_count);
        let may_land_in_pieces = self.verify || self.largest_size() > self.mtu_bytes;
        let refusals = [
            (
                self.outstanding_reads.is_some(),
                "SRD has no limit on outstanding reads but its queue's depth; use -t in place of -o",
            ),
            (
                retries != (USUAL_QP_TIMEOUT, USUAL_RETRY_COUNT),
                "SRD chooses its own time-outs and retries; leave out -u and --retry_count",
            ),
            (
                self.mtu_bytes < port.active_mtu_bytes,
                "SRD chooses its own packet size; leave out -m",
            ),
            (
                self.verb == Verb::Write && self.inline_bytes > Some(0),
                "only sends are posted inline on SRD; leave out -I",
            ),
            (
                self.old_post_send && self.needs_wr_api(),
                "ibv_post_send cannot post SRD's reads and writes; leave out --use_old_post_send",
            ),
            (
                self.polls_memory() && may_land_in_pieces,
                "SRD places a write's bytes in any order, so its last byte does not show that it has arrived; \
                 with --verify or above one MTU, add --write_with_imm",
            ),
            // Later writes could use up every receive, and the oldest would then wait for one for good.
            (
                self.verifies_unordered_writes() && self.tx_depth > self.rx_depth,
                "on SRD, --verify needs a receive for every write in flight; make -r at least -t",
            ),
        ];
        match refusals.into_iter().find(|(applies, _)| *applies) {
            Some((_, reason)) => bail!(Usage, "{reason}"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::model::plan::{Draft, Sizes};
    use crate::model::port::SrdLimits;
    use crate::model::spec::Metric::{Bandwidth, Latency};

    use super::super::tests::{draft, port};
    use super::*;

    fn settle_writes(metric: Metric, change: impl Fn(&mut Draft)) -> Result<Settings> {
        let mut efa = port();
        efa.provider = Some("efa".into());
        efa.limits.srd = Some(SrdLimits {
            reads: true,
            writes: true,
            rdma_bytes: 1 << 30,
        });
        let mut draft = draft(Verb::Write);
        draft.settings.metric = metric;
        draft.takes_usual_transport = true;
        draft.settings.qp_timeout = USUAL_QP_TIMEOUT;
        draft.settings.retry_count = USUAL_RETRY_COUNT;
        change(&mut draft);
        Ok(draft.settle(&[&efa], &[])?.to_settings())
    }

    #[test]
    fn a_polled_byte_is_trusted_only_for_an_unchecked_write_of_one_packet() {
        for (size, verify, is_trusted) in
            [(4096, false, true), (4097, false, false), (2, true, false)]
        {
            for immediate in [false, true] {
                let settled = settle_writes(Latency, |draft| {
                    draft.sizes = Sizes::Listed(vec![size]);
                    draft.settings.verify = verify;
                    draft.settings.immediate = immediate;
                });
                assert_eq!(settled.is_ok(), is_trusted || immediate, "{settled:?}");
            }
        }
    }

    #[test]
    fn verified_writes_get_a_receive_each_and_slots_for_both_queues() {
        for (tx_depth, rx_depth, settled) in [
            (Some(1000), None, Some((1000, 1000))),
            (None, Some(8), Some((8, 8))),
            (Some(16), Some(8), None),
        ] {
            let outcome = settle_writes(Bandwidth, |draft| {
                draft.settings.verify = true;
                draft.tx_depth = tx_depth;
                draft.rx_depth = rx_depth;
            });
            let depths = outcome.ok().map(|plan| {
                assert!(plan.slots(65536).count > plan.tx_depth + plan.rx_depth);
                (plan.tx_depth, plan.rx_depth)
            });
            assert_eq!(depths, settled);
        }
    }

    #[test]
    fn a_write_is_never_inline() {
        let refused = settle_writes(Bandwidth, |draft| draft.settings.inline_bytes = Some(8));
        assert!(refused.unwrap_err().message.contains("leave out -I"));
    }
}
