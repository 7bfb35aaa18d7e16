//! A round with stock perftest, which says nothing while traffic runs.
//!
//! This end has to tell by itself that the round is over: from its clock, from its own counts, or
//! from the first byte of the peer's next exchange.

use super::{FinishedFlows, Monitor};
use crate::control::Channel;
use crate::model::error::Result;
use crate::session::round::Failure;
use crate::sys::wait;

/// A peer that has finished may hang up this long before the last completion here.
const HANG_UP_SECONDS: f64 = 1.0;

#[derive(Default)]
pub struct StockPeer {
    hung_up_at: Option<f64>,
}

impl StockPeer {
    pub fn follow(&mut self, monitor: &mut Monitor, channel: &mut Channel) -> Result<(), Failure> {
        loop {
            monitor.sleep(channel, self.hung_up_at.is_some());
            channel.pump();

            let finished = monitor.finished_flows();
            let peer_spoke = channel.has_unread();
            monitor.sample();
            self.check_connection(monitor, channel)?;
            if let Some(error) = monitor.fault(channel) {
                return Err(error.into());
            }
            let now = monitor.now();
            monitor.wind_down_if_due(now);
            monitor.sending_is_over |= finished.sent;
            if is_over(monitor, now, finished, peer_spoke) {
                return Ok(());
            }
            monitor.check_for_stall(now, None, channel)?;
        }
    }

    fn check_connection(&mut self, monitor: &Monitor, channel: &Channel) -> Result<()> {
        wait::check_signals()?;
        let now = monitor.now();
        if let Err(error) = channel.check() {
            let hung_up_at = *self.hung_up_at.get_or_insert(now);
            if now - hung_up_at > HANG_UP_SECONDS {
                return Err(error);
            }
        }
        Ok(())
    }
}

fn is_over(monitor: &Monitor, now: f64, finished: FinishedFlows, peer_spoke: bool) -> bool {
    if monitor.time_is_up(now) {
        return true;
    }
    let rest_is_lost = monitor.rest_is_lost(now, 0.0);
    let peer_has_sent_all = monitor.stage.ends_when_peer_speaks && peer_spoke;
    if peer_has_sent_all && (monitor.plan.is_reliable() || rest_is_lost) {
        return true;
    }
    let Some(arrived) = monitor.total_received() else {
        return finished.sent;
    };
    let quota_is_out_of_reach = monitor.stage.round.quota.is_some() && arrived > 0 && rest_is_lost;
    finished.sent && (finished.received || quota_is_out_of_reach)
}
