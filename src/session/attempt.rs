//! A trial that either end may decline, and that leaves nothing but its two ends in the report. Both ends run this.

use super::{Job, NoObserver, Session};
use crate::control::{Channel, Message, receive_as};
use crate::model::error::{Error, Result, error};
use crate::model::plan::Plan;
use crate::model::rail::RailPairs;
use crate::model::report::Outcome;

impl Session<'_> {
    /// The inner error is a refusal by `admit`, by a device or by the peer, after which both ends are still in step.
    pub(super) fn attempt(
        &mut self,
        channel: &mut Channel,
        rails: RailPairs,
        admit: impl FnOnce(&mut Session) -> Result<Plan>,
    ) -> Result<Result<Outcome>> {
        let (mut job, mut no_observer) = (
            Job {
                watch_path: None,
                ..self.job.clone()
            },
            NoObserver,
        );
        job.local.pause_before_teardown = Default::default();
        job.local.posting = self.posting;
        let mut aside = Session::new(&job, self.role, &mut no_observer);
        (aside.ports, aside.route) = (self.ports.clone(), self.route.clone());
        let allocated = admit(&mut aside).and_then(|plan| aside.allocate(channel, &plan, rails));
        crate::sys::wait::check_signals()?;
        channel.send(&Message::Declined(allocated.as_ref().err().cloned()));
        let peers_refusal = receive_as!(channel, Message::Declined(cause) => cause)?;
        let ending = match (allocated, peers_refusal) {
            (Err(refusal), _) => return Ok(Err(refusal)),
            (Ok(endpoint), Some(refusal)) => {
                channel.with_heartbeats(|| Ok(endpoint.tear_down(job.local.timeout)))?;
                return Ok(Err(Error::new(
                    refusal.kind,
                    format!("on the {}, {:.500}", self.role.other(), refusal.message),
                )));
            }
            (Ok(endpoint), None) => aside.connect_and_measure(channel, endpoint),
        };
        let mut run = aside.report.body;
        (self.report.body.local, self.report.body.remote) = (run.local, run.remote);
        ending?;
        run.results
            .pop()
            .map(Ok)
            .ok_or_else(|| error!(Protocol, "an attempt measured nothing"))
    }
}
