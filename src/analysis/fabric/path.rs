//! Finds the slowest hops of a path.

use super::Code;
use super::link::PhysicalLink;
use crate::model::report::Finding;

/// The links from one LID to another.
pub struct OneWay {
    pub from_lid: u16,
    pub to_lid: u16,
    pub hops: Vec<PhysicalLink>,
    /// False if the hops end where the route breaks.
    pub complete: bool,
}

impl OneWay {
    pub fn slowest_gbit_per_s(&self) -> Option<f64> {
        self.hops.iter().filter_map(gbit_per_s).reduce(f64::min)
    }

    fn fastest_gbit_per_s(&self) -> Option<f64> {
        self.hops.iter().filter_map(gbit_per_s).reduce(f64::max)
    }

    /// Whether no hop is slower and some hop is faster.
    pub fn is_bottleneck(&self, hop: &PhysicalLink) -> bool {
        let slowest = self.slowest_gbit_per_s();
        slowest < self.fastest_gbit_per_s() && gbit_per_s(hop) == slowest
    }

    /// A host whose sound link is simply slower than the rest is no fault of the fabric.
    pub fn bottleneck_finding(&self, hop: &PhysicalLink) -> Option<Finding> {
        let rate = hop.rate()?;
        let fastest = self.fastest_gbit_per_s()?;
        let is_faster = |link| gbit_per_s(link).is_none_or(|other| other > rate.gbit_per_s);
        let advice = if let Some(shortfall) = hop.shortfalls().first() {
            format!("mend the link as its {} finding says", shortfall.code)
        } else if is_faster(self.hops.first()?) && is_faster(self.hops.last()?) {
            "the link runs at the best that its ends support: upgrade it, or use hosts that it \
             does not part"
                .into()
        } else {
            return None;
        };
        let message = format!(
            "{hop} is the bottleneck from LID {} to {}: it runs at {rate}, the fastest hop at \
             {fastest:.0} Gb/s",
            self.from_lid, self.to_lid
        );
        let finding = hop.finding(Code::PathBottleneck, message, advice);
        Some(finding.with("gbit_per_s", rate.gbit_per_s))
    }
}

fn gbit_per_s(link: &PhysicalLink) -> Option<f64> {
    link.rate().map(|rate| rate.gbit_per_s)
}
