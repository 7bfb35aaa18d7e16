//! One round, as the coordinator runs it: hand out the flows, hold the barrier, collect, and sum.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::coordinator::Coordinator;
use super::hub::Event;
use super::message::{Account, Down, Order};
use super::{flow, window};
use crate::model::error::{Error, Result, error};
use crate::model::report::cluster::{Flow, Link, RankState, Round};
use crate::model::report::{Finding, fairness};
use crate::sys::wait;

/// Connected flows wait this many time-outs for one that is not, and then go without it.
const BARRIER_TIMEOUTS: u32 = 30;
/// A flow gives up on a busy peer after 60, so one that has not connected after this many is itself stuck.
const STUCK_TIMEOUTS: u32 = 70;
const MAX_FINDINGS_OF_A_RANK: usize = 32;

enum Stage {
    Connecting,
    Waiting,
    Running,
    Over(Box<Account>),
}

struct Entry {
    link: Link,
    /// The ranks and rails of the client and the server.
    ends: [(u32, u8); 2],
    stage: Stage,
    /// When `Go` was sent to its client, in seconds since the round began.
    released_at: f64,
}

impl Entry {
    fn fail(&mut self, cause: Error) {
        self.stage = Stage::Over(Box::new(Account::failed(cause)));
    }
}

impl Coordinator<'_> {
    /// Runs flows together. The accounts come in the order of `links`. A retest has no `number`.
    pub fn round(&mut self, links: &[Link], number: Option<u32>) -> Result<(Round, Vec<Account>)> {
        self.turn_away_latecomers();
        let (started, first_id) = (Instant::now(), self.next_id);
        self.next_id = first_id.wrapping_add(links.len() as u32);
        let mut entries = self.hand_out(links, first_id);
        self.follow(&mut entries, first_id, started)?;
        let mut accounts: Vec<Account> = entries
            .into_iter()
            .filter_map(|entry| self.file(entry, number))
            .collect();

        let mut round = Round {
            round: number.unwrap_or(0),
            flows: links.len() as u32,
            ..Round::default()
        };
        let timed = |account: &Account| !account.timeline.is_empty();
        let timelines: Vec<_> = accounts
            .iter()
            .filter(|account| timed(account))
            .map(|account| &account.timeline)
            .collect();
        if let Some((seconds, rates)) = window::common(&timelines) {
            for (account, &rate) in accounts
                .iter_mut()
                .filter(|account| timed(account))
                .zip(&rates)
            {
                account.flow.common_gbit_per_s = Some(rate);
            }
            (round.common_seconds, round.total_gbit_per_s) =
                (Some(seconds), Some(rates.iter().sum()));
            round.fairness = fairness(rates);
        } else if !timelines.is_empty() {
            self.note("the flows of a round did not all overlap, so it has no total; give -D, or a larger -n".into());
        }
        round.seconds = started.elapsed().as_secs_f64();
        Ok((round, accounts))
    }

    fn hand_out(&mut self, links: &[Link], first_id: u32) -> Vec<Entry> {
        let (mut orders, mut entries) = (BTreeMap::<u32, Vec<Order>>::new(), Vec::new());
        let cluster = &self.report.body;
        for (&link, index) in links.iter().zip(0..) {
            let ends = if flow::client_receives(&self.agenda.job) {
                [link.to, link.from]
            } else {
                [link.from, link.to]
            };
            let mut entry = Entry {
                link,
                ends,
                stage: Stage::Connecting,
                released_at: 0.0,
            };
            let door = |end: (u32, u8)| {
                let door = self.doors[end.0 as usize][usize::from(end.1)].clone();
                door.map_err(|cause| {
                    Error::new(cause.kind, format!("{}: {cause}", cluster.end_name(end)))
                })
            };
            match door(ends[0]).and(door(ends[1])) {
                Ok(server) => {
                    let is_new = |&(rank, rail): &(u32, u8)| {
                        cluster.ranks[rank as usize].rails[usize::from(rail)].is_none()
                    };
                    let (id, describe) = (first_id.wrapping_add(index), ends.iter().any(is_new));
                    orders.entry(ends[0].0).or_default().push(Order {
                        id,
                        rail: ends[0].1,
                        server,
                        describe,
                    });
                }
                Err(cause) => entry.fail(cause),
            }
            entries.push(entry);
        }
        orders
            .into_iter()
            .for_each(|(rank, orders)| self.hub.send(rank, &Down::Run(orders)));
        entries
    }

    /// Until every flow is over. With `--repeat` they come to the barrier again and again.
    fn follow(&mut self, entries: &mut [Entry], first_id: u32, started: Instant) -> Result<()> {
        let (timeout, mut waiting_since) = (self.agenda.job.local.timeout, None);
        while entries
            .iter()
            .any(|entry| !matches!(entry.stage, Stage::Over(_)))
        {
            let mut longest = wait::SLICE.min(timeout / 4);
            while let Some((rank, event)) = self.hub.next(std::mem::take(&mut longest))? {
                self.take_in(entries, first_id, rank, event);
            }
            let any = |is: fn(&Stage) -> bool| entries.iter().any(|entry| is(&entry.stage));
            if any(|stage| matches!(stage, Stage::Waiting)) {
                let waited: Duration = waiting_since.get_or_insert_with(Instant::now).elapsed();
                if !any(|stage| matches!(stage, Stage::Connecting | Stage::Running))
                    || waited > timeout * BARRIER_TIMEOUTS
                {
                    self.release(entries, started);
                    waiting_since = None;
                }
            }
            let stuck = entries
                .iter()
                .find(|entry| matches!(entry.stage, Stage::Connecting));
            if let Some(entry) = stuck.filter(|_| started.elapsed() > timeout * STUCK_TIMEOUTS) {
                let seconds = started.elapsed().as_secs();
                self.hub.drop_rank(
                    entry.ends[0].0,
                    error!(
                        Peer,
                        "it spent {seconds} s setting up one flow; see its dmesg"
                    ),
                );
            }
        }
        Ok(())
    }

    fn take_in(&mut self, entries: &mut [Entry], first_id: u32, rank: u32, event: Event) {
        let is_open =
            |entry: &&mut Entry| entry.ends[0].0 == rank && !matches!(entry.stage, Stage::Over(_));
        let (id, stage) = match event {
            Event::Ready(id) => (id, Stage::Waiting),
            Event::Done(id, account) => (id, Stage::Over(account)),
            // A flow that it served ends by itself, within its client's time-out.
            Event::Lost(cause) => {
                let lost = error!(Peer, "{} was lost", self.report.body.name(rank));
                entries
                    .iter_mut()
                    .filter(is_open)
                    .for_each(|entry| entry.fail(lost.clone()));
                return self.give_up(rank, RankState::Lost, cause);
            }
        };
        if let Some(entry) = entries
            .get_mut(id.wrapping_sub(first_id) as usize)
            .filter(is_open)
        {
            entry.stage = stage;
        }
    }

    fn release(&mut self, entries: &mut [Entry], started: Instant) {
        let mut told = BTreeMap::new();
        for entry in entries
            .iter_mut()
            .filter(|entry| matches!(entry.stage, Stage::Waiting))
        {
            entry.stage = Stage::Running;
            entry.released_at = *told.entry(entry.ends[0].0).or_insert_with(|| {
                let at = started.elapsed().as_secs_f64();
                self.hub.send(entry.ends[0].0, &Down::Go);
                at
            });
        }
    }

    /// Keeps what a flow has to say about its hosts, and puts its timeline on the round's clock.
    fn file(&mut self, entry: Entry, round: Option<u32>) -> Option<Account> {
        let Stage::Over(mut account) = entry.stage else {
            return None;
        };
        let Link {
            from: (from_rank, from_rail),
            to: (to_rank, to_rail),
        } = entry.link;
        account.flow = Flow {
            round,
            from_rank,
            from_rail,
            to_rank,
            to_rail,
            ..account.flow
        };
        account
            .timeline
            .iter_mut()
            .for_each(|point| point.0 += entry.released_at);
        std::mem::take(&mut account.notes)
            .into_iter()
            .for_each(|note| self.note(note));
        let cluster = &mut self.report.body;
        cluster.settings = cluster.settings.take().or(account.settings.take());
        for ((rank, rail), end) in entry
            .ends
            .into_iter()
            .zip(account.ends.take().into_iter().flatten())
        {
            let rank = &mut cluster.ranks[rank as usize];
            (rank.system, rank.rails[usize::from(rail)]) =
                (Some(end.system), end.rails.into_iter().next());
        }
        for finding in &account.findings {
            let mut concerned: BTreeSet<u32> = entry
                .ends
                .iter()
                .zip(&account.hosts)
                .filter(|(_, host)| names(finding, host))
                .map(|(end, _)| end.0)
                .collect();
            if concerned.is_empty() {
                concerned.insert(from_rank);
            }
            for rank in concerned {
                let known = &mut cluster.ranks[rank as usize].findings;
                if known.len() < MAX_FINDINGS_OF_A_RANK
                    && known.iter().all(|known| known.code != finding.code)
                {
                    known.push(finding.clone());
                }
            }
        }
        Some(*account)
    }
}

/// Evidence names a host alone, or a port as `HOST DEVICE port N`.
fn names(finding: &Finding, host: &str) -> bool {
    let evidence = serde_json::json!(finding.evidence).to_string();
    evidence.contains(&format!("\"{host}\"")) || evidence.contains(&format!("\"{host} "))
}
