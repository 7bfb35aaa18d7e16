//! Running flagged flows again with the cluster idle, and each of their ends with a third host.

use super::coordinator::Coordinator;
use crate::analysis::blame::Judgement;
use crate::model::error::Result;
use crate::model::report::cluster::{Flow, Link, Purpose, Retest, Standing};
use crate::text::number::figure;
use crate::text::output::{self, printable};

impl Coordinator<'_> {
    /// Judges anew after each batch, since clearing a host leaves its flows to be explained one by one.
    pub fn retest(&mut self) -> Result<()> {
        let mut allowance = self.agenda.retests;
        while allowance > 0 {
            let mut judgement = self.judge()?;
            let mut doubts = std::mem::take(&mut judgement.doubts);
            doubts.retain(|link| self.can_run(*link));
            doubts.truncate(allowance);
            if doubts.is_empty() {
                break;
            }
            allowance -= doubts.len();
            let needs_control =
                self.report.body.pattern.shares_ports() && self.report.body.retests.is_empty();
            if needs_control && let Some(best) = judgement.best {
                self.run_alone(best, Purpose::Control)?;
                judgement.yardstick.learn_from_retests(&self.report.body);
            }
            for link in doubts {
                self.examine(link, &judgement)?;
            }
        }
        Ok(())
    }

    fn can_run(&self, link: Link) -> bool {
        self.is_present(link.from.0) && self.is_present(link.to.0)
    }

    /// Repeats a flow. If it is still bad, runs each of its ends with a third host to see which is at fault.
    fn examine(&mut self, link: Link, judgement: &Judgement) -> Result<()> {
        let Some(again) = self.run_alone(link, Purpose::Repeat)? else {
            return Ok(());
        };
        if judgement.yardstick.alone(&self.report.body, &again) == Standing::Ok {
            return Ok(());
        }
        // The best third host is the one with the fewest bad flows on that rail.
        let third_host = |rail: u8| {
            let others = (0..self.listeners.len() as u32)
                .filter(|&rank| ![link.from.0, link.to.0].contains(&rank));
            others
                .filter(|&rank| self.is_present(rank))
                .map(|rank| (rank, rail))
                .min_by_key(|&end| judgement.bad_flows(end))
        };
        let checks = [
            third_host(link.to.1).map(|to| Link { to, ..link }),
            third_host(link.from.1).map(|from| Link { from, ..link }),
        ];
        for check in checks.into_iter().flatten() {
            let is_same =
                |done: &Retest| done.purpose == Purpose::CrossCheck && done.flow.link() == check;
            if !self.report.body.retests.iter().any(is_same) {
                self.run_alone(check, Purpose::CrossCheck)?;
            }
        }
        Ok(())
    }

    fn run_alone(&mut self, link: Link, purpose: Purpose) -> Result<Option<Flow>> {
        if !self.can_run(link) {
            return Ok(None);
        }
        let (_round, mut accounts) = self.round(&[link], None)?;
        let Some(account) = accounts.pop() else {
            return Ok(None);
        };
        let cluster = &mut self.report.body;
        let result = cluster
            .figure(&account.flow)
            .map_or("failed".into(), |found| {
                format!("{} {}", figure(found), cluster.unit())
            });
        let word = match purpose {
            Purpose::Repeat => "retest",
            Purpose::CrossCheck => "cross-check",
            Purpose::Control => "control",
        };
        output::warn(printable(&format!(
            "{word} of {} alone: {result}",
            cluster.link_name(link)
        )));
        cluster.retests.push(Retest {
            purpose,
            flow: account.flow.clone(),
            findings: account.findings,
        });
        Ok(Some(account.flow))
    }
}
