//! Counts of good and bad flows, by port and by pair of rails. None grows with the number of flows.

use crate::model::report::cluster::{Flow, Link};

/// A port or rail is to blame when it is bad in this share of its flows.
const MOSTLY: f64 = 0.75;

/// The worst flows of those offered, worst first.
#[derive(Clone, Default)]
pub struct Worst {
    pub flows: Vec<(f64, Flow)>,
    pub offered: u64,
}

impl Worst {
    pub fn offer(&mut self, speed: f64, flow: &Flow, most: usize) {
        self.offered += 1;
        let place = self.flows.partition_point(|(other, _)| *other <= speed);
        if place < most {
            self.flows.insert(place, (speed, flow.clone()));
            self.flows.truncate(most);
        }
    }

    pub fn first(&self) -> Option<&Flow> {
        self.flows.first().map(|(_, flow)| flow)
    }
}

/// The flows of one port in one direction.
#[derive(Clone, Copy, Default)]
pub struct Side {
    pub flows: u64,
    pub bad: u64,
    /// Up to two of the ranks that it was bad with.
    partners: [Option<u32>; 2],
}

impl Side {
    pub fn count(&mut self, partner: u32, is_bad: bool) {
        self.flows += 1;
        self.bad += u64::from(is_bad);
        if is_bad && self.partners[0] != Some(partner) {
            self.partners = [Some(partner), self.partners[0]];
        }
    }

    fn is_bad_with_everyone(&self) -> bool {
        self.partners[1].is_some() && self.bad as f64 >= MOSTLY * self.flows as f64
    }
}

/// What retests say about a suspect.
#[derive(Clone, Copy, Default)]
pub struct Alone {
    pub good: u32,
    pub bad: u32,
}

impl Alone {
    pub fn count(&mut self, is_bad: bool) {
        *(if is_bad {
            &mut self.bad
        } else {
            &mut self.good
        }) += 1;
    }

    fn clears(self) -> bool {
        self.good > 0 && self.bad == 0
    }
}

/// One rail of one rank.
#[derive(Clone, Default)]
pub struct Port {
    pub sent: Side,
    pub received: Side,
    pub both: Side,
    pub alone: Alone,
    /// Its bad flows that no other suspect explains.
    pub own: Worst,
}

impl Port {
    pub fn is_suspect(&self) -> bool {
        !self.alone.clears()
            && [self.sent, self.received, self.both]
                .iter()
                .any(Side::is_bad_with_everyone)
    }
}

/// All flows from one rail to another, whatever their hosts.
#[derive(Clone, Default)]
pub struct Plane {
    pub flows: u64,
    pub bad: Worst,
    pub alone: Alone,
    /// The ranks that are in every bad flow.
    in_all: Vec<u32>,
}

impl Plane {
    pub fn count_bad(&mut self, speed: f64, flow: &Flow) {
        let ends = [flow.from_rank, flow.to_rank];
        if self.bad.offered == 0 {
            self.in_all = ends.into();
        }
        self.in_all.retain(|rank| ends.contains(rank));
        self.bad.offer(speed, flow, 1);
    }

    pub fn is_bad(&self) -> bool {
        let mostly = self.bad.offered as f64 >= MOSTLY * self.flows as f64;
        mostly && self.bad.offered > 0 && self.in_all.is_empty() && !self.alone.clears()
    }
}

pub struct Tally {
    rails: usize,
    /// By rank, then rail.
    pub ports: Vec<Port>,
    pub planes: Vec<Plane>,
}

impl Tally {
    pub fn new(ranks: usize, rails: usize) -> Self {
        Self {
            rails,
            ports: vec![Port::default(); ranks * rails],
            planes: vec![Plane::default(); rails * rails],
        }
    }

    pub fn index(&self, (rank, rail): (u32, u8)) -> usize {
        rank as usize * self.rails + usize::from(rail)
    }

    pub fn port(&mut self, end: (u32, u8)) -> &mut Port {
        let index = self.index(end);
        &mut self.ports[index]
    }

    pub fn plane(&mut self, link: Link) -> &mut Plane {
        &mut self.planes[usize::from(link.from.1) * self.rails + usize::from(link.to.1)]
    }

    pub fn count(&mut self, Link { from, to }: Link, is_bad: bool) {
        let sender = self.port(from);
        [&mut sender.sent, &mut sender.both]
            .into_iter()
            .for_each(|side| side.count(to.0, is_bad));
        let receiver = self.port(to);
        [&mut receiver.received, &mut receiver.both]
            .into_iter()
            .for_each(|side| side.count(from.0, is_bad));
    }
}
