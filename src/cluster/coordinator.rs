//! A cluster run from start to end: gather the ranks, run the rounds, retest, judge, and write.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::hub::Hub;
use super::journal::Journal;
use super::message::Down;
use super::names::{Directory, NamedPair};
use super::schedule::{self, Schedule};
use super::ssh::Launch;
use super::{Member, allow_many_files};
use crate::analysis::blame;
use crate::analysis::blame::Judgement;
use crate::model::error::{Error, Kind, Result, bail, error};
use crate::model::report::cluster::{ClusterReport, Flow, Pattern, Rank, RankState, Round};
use crate::session::Job;
use crate::text::number::figure;
use crate::text::output::{self, Destination, printable};

const MAX_NOTES: usize = 32;

/// What the coordinator was asked to do.
pub struct Agenda {
    pub job: Job,
    /// Its ranks, root and listed rounds are filled in once the ranks have joined.
    pub schedule: Schedule,
    pub root: Option<String>,
    /// The name of the pair file, and its pairs.
    pub pairs: Option<(String, Vec<NamedPair>)>,
    pub retests: usize,
    pub join_timeout: Duration,
    pub json: Option<Destination>,
}

/// Where the ranks come from.
pub enum Crew {
    /// A launcher started them, and this process is rank 0 as well.
    Launched(Box<Member>),
    Ssh(Launch),
}

pub(super) struct Coordinator<'a> {
    pub agenda: &'a Agenda,
    pub report: &'a mut ClusterReport,
    pub hub: Hub,
    /// By rank and rail, where flows go or why they cannot. Empty until a rank joins.
    pub doors: Vec<Vec<Result<SocketAddr>>>,
    pub journal: Option<Journal>,
    pub next_id: u32,
}

impl Agenda {
    /// The schedule for these ranks. Before they have joined, it finds what is wrong with the names known so far.
    fn schedule(
        &self,
        ranks: &[Rank],
        takes_part: impl Fn(&Rank) -> bool,
    ) -> Result<(Schedule, Vec<String>)> {
        let directory = Directory::new(ranks.iter().map(|rank| rank.host.as_deref()));
        let present = ranks
            .iter()
            .filter(|rank| takes_part(rank))
            .map(|rank| rank.rank);
        let (mut schedule, mut notes) = (
            Schedule {
                ranks: present.collect(),
                ..self.schedule.clone()
            },
            Vec::new(),
        );
        if let Some(name) = &self.root {
            let root = directory
                .rank(name)
                .map_err(|cause| error!(Usage, "--root: {cause}"))?;
            schedule.root = root.unwrap_or(u32::MAX);
        }
        if let Some((path, named)) = &self.pairs {
            let (pairs, left_out) = directory
                .pairs(named)
                .map_err(|cause| error!(Usage, "--pairs {path} {cause}"))?;
            schedule.listed = schedule::pack(&pairs);
            notes.extend(left_out.map(|NamedPair { line, ends: [from, to] }| {
                format!("left out pairs with a host that did not join, such as {from} {to} on line {line} of {path}")
            }));
        }
        if let (Pattern::Bisection, 1, Some(last)) = (
            schedule.pattern,
            schedule.ranks.len() % 2,
            schedule.ranks.last(),
        ) {
            notes.push(format!(
                "rank {last} sits out, since bisection needs an even count"
            ));
        }
        Ok((schedule, notes))
    }
}

/// Runs the agenda. `report` comes with what is known beforehand, and leaves with all but the flows, which go
/// straight to `--json`. `conclude` has it before the ranks are let go, since a launcher may then end the job.
pub fn coordinate(
    agenda: &Agenda,
    crew: Crew,
    report: &mut ClusterReport,
    conclude: &mut dyn FnMut(&ClusterReport),
) {
    let size = report.body.ranks.len();
    let checked = check_files(size, matches!(crew, Crew::Ssh(_)))
        .and_then(|()| agenda.schedule(&report.body.ranks, |_| true));
    let hub = match checked.and_then(|_| Hub::open(&agenda.job.local, size as u32)) {
        Ok(hub) => hub,
        Err(cause) => {
            report.fail(cause);
            agenda
                .json
                .iter()
                .filter_map(|json| json.write_json(report).err())
                .for_each(output::warn);
            return conclude(report);
        }
    };
    let mut run = Coordinator {
        agenda,
        report,
        hub,
        doors: vec![Vec::new(); size],
        journal: None,
        next_id: 0,
    };
    let mut launch = None;
    match crew {
        Crew::Ssh(ssh) => launch.insert(ssh).briefing.port = run.hub.port,
        Crew::Launched(member) => drop(std::thread::spawn(move || member.run_beside_coordinator())),
    }
    let ending = run.gather(launch.as_mut()).and_then(|()| run.measure());
    let last_word = ending.clone().map_or_else(Down::Failed, |()| Down::Finish);
    run.finish(ending);
    conclude(run.report);
    run.hub.close(&last_word);
}

fn check_files(ranks: usize, through_ssh: bool) -> Result<()> {
    let (needed, limit) = (
        ranks as u64 * if through_ssh { 3 } else { 1 } + 64,
        allow_many_files(),
    );
    if needed > limit {
        bail!(
            Resource,
            "{ranks} ranks need {needed} open files here, and the limit is {limit}; raise `ulimit -Hn`"
        );
    }
    Ok(())
}

impl Coordinator<'_> {
    pub fn note(&mut self, text: String) {
        let notes = &mut self.report.body.notes;
        if notes.len() < MAX_NOTES && !notes.contains(&text) {
            notes.push(text);
        }
    }

    pub fn is_present(&self, rank: u32) -> bool {
        self.report
            .body
            .ranks
            .get(rank as usize)
            .is_some_and(|rank| rank.state == RankState::Present)
    }

    pub fn give_up(&mut self, rank: u32, state: RankState, cause: Error) {
        let entry = &mut self.report.body.ranks[rank as usize];
        // An unfit rank stays until the end, and is no more lost if it does not.
        if entry.error.is_none() {
            (entry.state, entry.error) = (state, Some(cause));
            output::warn(printable(&blame::absence(&self.report.body, rank).message));
        }
    }

    fn measure(&mut self) -> Result<()> {
        let (schedule, notes) = self.agenda.schedule(&self.report.body.ranks, |rank| {
            rank.state == RankState::Present
        })?;
        notes.into_iter().for_each(|note| self.note(note));
        if schedule.ranks.len() < 2 {
            let unfit = self
                .report
                .body
                .ranks
                .iter()
                .find(|rank| rank.state == RankState::Unfit);
            let cause = unfit.and_then(|rank| rank.error.clone());
            let (kind, example) = cause.map_or((Kind::Peer, String::new()), |cause| {
                (cause.kind, format!(": {cause}"))
            });
            return Err(Error::new(
                kind,
                format!("fewer than two ranks can run the test{example}"),
            ));
        }
        if matches!(schedule.pattern, Pattern::Incast | Pattern::Outcast)
            && !self.is_present(schedule.root)
        {
            bail!(
                Peer,
                "the root of the {} cannot take part; name another with --root",
                schedule.pattern
            );
        }
        let (started, count) = (Instant::now(), schedule.round_count());
        for (mut links, number) in schedule.rounds().zip(1..) {
            links.retain(|link| self.is_present(link.from.0) && self.is_present(link.to.0));
            if links.is_empty() {
                continue;
            }
            let (round, accounts) = self.round(&links, Some(number))?;
            let flows: Vec<Flow> = accounts.into_iter().map(|account| account.flow).collect();
            let (journal, report, json) =
                (&mut self.journal, &*self.report, self.agenda.json.as_ref());
            self.hub.with_heartbeats(|| match journal {
                Some(journal) => journal.append(&flows),
                None => journal
                    .insert(Journal::create(report, json)?)
                    .append(&flows),
            })?;
            self.show_progress(&round, count, &flows, started.elapsed());
            self.report.body.rounds.push(round);
            self.report.body.seconds = Some(started.elapsed().as_secs_f64());
            let is_refusal = |flow: &Flow| {
                flow.error
                    .as_ref()
                    .is_some_and(|cause| cause.kind == Kind::Usage)
            };
            if let Some(cause) = flows[0]
                .error
                .clone()
                .filter(|_| number == 1 && flows.iter().all(is_refusal))
            {
                return Err(cause);
            }
        }
        self.retest()?;
        self.report.body.seconds = Some(started.elapsed().as_secs_f64());
        Ok(())
    }

    fn show_progress(&self, round: &Round, count: usize, flows: &[Flow], elapsed: Duration) {
        let cluster = &self.report.body;
        let mut figures: Vec<f64> = flows
            .iter()
            .filter_map(|flow| cluster.figure(flow))
            .collect();
        figures.sort_by(f64::total_cmp);
        let mut line = format!(
            "round {}/{count}: {}",
            round.round,
            crate::text::number::counted(flows.len(), "flow")
        );
        line += &match figures[..] {
            [least, .., most] => {
                format!(", {} to {} {}", figure(least), figure(most), cluster.unit())
            }
            [only] => format!(", {} {}", figure(only), cluster.unit()),
            [] => String::new(),
        };
        if figures.len() < flows.len() {
            line += &format!(", {} failed", flows.len() - figures.len());
        }
        let left =
            elapsed.as_secs() * (count as u64 - u64::from(round.round)) / u64::from(round.round);
        if left >= 10 {
            line += &format!(
                "; about {} to go",
                humantime::format_duration(Duration::from_secs(left))
            );
        }
        output::warn(line);
    }

    pub fn judge(&mut self) -> Result<Judgement> {
        let (cluster, journal) = (&self.report.body, &self.journal);
        self.hub.with_heartbeats(|| {
            blame::judge(cluster, &|visit| {
                journal
                    .as_ref()
                    .map_or(Ok(()), |journal| journal.each(visit))
            })
        })
    }

    /// Judges what there is, and writes it. A run that could not be judged keeps its journal as it stands.
    fn finish(&mut self, ending: Result<()>) {
        ending
            .err()
            .into_iter()
            .for_each(|cause| self.report.fail(cause));
        let written = self.judge().and_then(|judgement| {
            judgement.apply(self.report);
            let (report, journal) = (&*self.report, &self.journal);
            self.hub
                .with_heartbeats(|| match (&self.agenda.json, journal) {
                    (None, _) => Ok(()),
                    (Some(json), None) => json.write_json(report),
                    (Some(json), Some(journal)) => journal.publish(report, json, |flow| {
                        judgement.yardstick.verdict(&report.body, flow)
                    }),
                })
        });
        match (written, self.report.error.take()) {
            (Err(also), Some(cause)) => self
                .report
                .fail(Error::new(cause.kind, format!("{cause}; and {also}"))),
            (Err(cause), None) | (Ok(()), Some(cause)) => self.report.fail(cause),
            (Ok(()), None) => {}
        }
    }
}
