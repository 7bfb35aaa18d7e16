//! Waiting for the ranks to join, and giving up on those that do not.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::coordinator::Coordinator;
use super::hub::{Event, turn_away};
use super::message::{Door, Down, Join};
use super::ssh::Launch;
use super::{random_key, workload};
use crate::control::Channel;
use crate::model::error::{Result, bail, error};
use crate::model::report::cluster::RankState;
use crate::text::output;

const GLANCE: Duration = Duration::from_millis(10);
const LONGEST_HOST: usize = 253;

impl Coordinator<'_> {
    pub fn gather(&mut self, mut launch: Option<&mut Launch>) -> Result<()> {
        let (key, size, patience) = (random_key()?, self.doors.len(), self.agenda.join_timeout);
        output::warn(format_args!(
            "waiting for {size} ranks on port {}",
            self.hub.port
        ));
        let mut moved_at = Instant::now();
        loop {
            let ranks = self.report.body.ranks.iter();
            let awaited =
                ranks.filter(|rank| rank.state == RankState::Absent && rank.error.is_none());
            let awaited: Vec<u32> = awaited.map(|rank| rank.rank).collect();
            if let Some(launch) = &mut launch {
                if launch.advance(size - awaited.len())? {
                    moved_at = Instant::now();
                }
                for (rank, end) in awaited
                    .iter()
                    .filter_map(|&rank| Some((rank, launch.obituary(rank)?)))
                {
                    self.give_up(rank, RankState::Absent, error!(Peer, "{end}"));
                }
            }
            if awaited.is_empty() {
                return Ok(());
            }
            if moved_at.elapsed() > patience {
                let cause = error!(
                    Peer,
                    "nothing came from it within {} s of the last rank",
                    patience.as_secs_f64()
                );
                let is_started = |rank: &u32| {
                    launch
                        .as_ref()
                        .is_none_or(|launch| launch.has_started(*rank))
                };
                awaited
                    .into_iter()
                    .filter(is_started)
                    .for_each(|rank| self.give_up(rank, RankState::Absent, cause.clone()));
            }
            while let Ok((channel, join)) = self.hub.arrivals.try_recv() {
                match self.check_place(&join) {
                    Ok(()) => {
                        self.welcome(channel, join, key);
                        moved_at = Instant::now();
                    }
                    Err(cause) => turn_away(channel, &cause),
                }
            }
            if let Some((rank, Event::Lost(cause))) = self.hub.next(GLANCE)? {
                self.give_up(rank, RankState::Lost, cause);
            }
        }
    }

    pub fn turn_away_latecomers(&mut self) {
        for (channel, join) in self.hub.arrivals.try_iter() {
            turn_away(
                channel,
                &error!(
                    Refused,
                    "rank {} came after the run had begun; raise --join-timeout", join.rank
                ),
            );
        }
    }

    fn check_place(&self, &Join { rank, size, .. }: &Join) -> Result<()> {
        let ranks = &self.report.body.ranks;
        match ranks
            .get(rank as usize)
            .filter(|_| size as usize == ranks.len())
        {
            None => bail!(
                Refused,
                "rank {rank} of {size} is not of this run of {}; give each run its own port",
                ranks.len()
            ),
            Some(taken) if taken.state != RankState::Absent || taken.error.is_some() => {
                bail!(
                    Refused,
                    "rank {rank} is taken or given up; give each process its own, and each run its own port"
                )
            }
            Some(_) => Ok(()),
        }
    }

    fn welcome(&mut self, channel: Channel, join: Join, key: [u8; 32]) {
        let (rank, rails, from) = (
            join.rank,
            usize::from(self.agenda.schedule.rails),
            channel.peer_address,
        );
        let locate = |Door { address, port }| {
            let mut door = address.map_or(from, |address| SocketAddr::new(address, port));
            door.set_port(port);
            door
        };
        let doors: Vec<_> = join
            .doors
            .into_iter()
            .map(|door| door.map(locate))
            .collect();
        let unfit = match doors.first() {
            _ if join.workload != workload(&self.agenda.job) || doors.len() != rails => {
                Some(error!(
                    Usage,
                    "its version, test flags or number of devices differ from the coordinator's; make them the same"
                ))
            }
            Some(Err(cause)) if doors.iter().all(Result::is_err) => Some(cause.clone()),
            _ => None,
        };
        let entry = &mut self.report.body.ranks[rank as usize];
        entry
            .host
            .get_or_insert_with(|| join.host.chars().take(LONGEST_HOST).collect());
        (entry.state, entry.rails) = (RankState::Present, vec![None; rails]);
        self.doors[rank as usize] = doors;
        self.hub.seat(rank, channel);
        self.hub.send(rank, &Down::Welcome(key));
        unfit
            .into_iter()
            .for_each(|cause| self.give_up(rank, RankState::Unfit, cause));
    }
}
