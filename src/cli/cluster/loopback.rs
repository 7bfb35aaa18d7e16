//! `cluster TEST --loopback`: each port of this host is a rank, and all of them run in this process.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::flags::ClusterFlags;
use super::workload::{Workload, is_typed};
use crate::cluster::launcher::RankInfo;
use crate::cluster::{self, Member, RankSource};
use crate::host::select::listed;
use crate::model::error::{Result, bail};
use crate::model::port::Port;
use crate::model::spec::{Exchange, RailName, Role, Secret};
use crate::session::{Job, NoObserver, Session};

impl ClusterFlags {
    /// Leaves in the workload the coordinator's own job, whose notes say which ports were left out.
    pub(super) fn on_own_ports(
        &self,
        workload: &mut Workload,
        join_timeout: Duration,
    ) -> Result<(RankInfo, RankSource)> {
        self.refuse_flags_for_hosts(workload)?;
        let job = &mut workload.job;
        let (ports, names) = own_ports(job)?;
        if ports.len() < 2 {
            bail!(
                Path,
                "--loopback in a cluster run needs two or more ports, and has only {}; to test one, run `rdmabench {} --loopback`",
                listed(&ports),
                workload.test
            );
        }

        // Only this process is to call these listeners.
        let local = &mut job.local;
        local
            .secret
            .get_or_insert(Secret(cluster::random_key()?.into()));
        if !is_typed(&workload.matches, "control_port") {
            local.control_port = 0;
        }
        let localhost = Some(Ipv4Addr::LOCALHOST.into());
        if local.exchange == Exchange::Tcp {
            local.bind_address = localhost;
        }
        let size = ports.len() as u32;
        let mut members = Vec::new();
        for (job, rank) in cluster::jobs_of_rails(job, names).into_iter().zip(0..) {
            members.push(Member {
                job,
                rank,
                size,
                coordinator: vec![Ipv4Addr::LOCALHOST.to_string()],
                join_timeout,
                flow_port: None,
            });
        }
        job.local.bind_address = localhost;
        job.local.all_ports = false;
        let info = RankInfo {
            launcher: "loopback",
            size,
            hosts: ports.iter().map(|port| rank_name(port, &ports)).collect(),
            ..RankInfo::default()
        };
        Ok((info, RankSource::OwnPorts(members)))
    }

    fn refuse_flags_for_hosts(&self, workload: &Workload) -> Result<()> {
        let flags = [
            ("--hosts", self.hosts.is_some()),
            ("--ranks", self.ranks.is_some()),
            ("--coordinator", self.coordinator.is_some()),
            ("--flow-port", self.flow_port.is_some()),
            ("--rails", self.rails.is_some()),
            (
                "--bind_source_ip",
                workload.job.local.bind_address.is_some(),
            ),
        ];
        if let Some((flag, _)) = flags.iter().find(|(_, is_given)| *is_given) {
            bail!(
                Usage,
                "{flag} is refused with --loopback, where the ranks are this host's ports; leave one out"
            );
        }
        Ok(())
    }
}

/// The ports that were named, or else the usable ones on the kind of network that most of them are on.
fn own_ports(job: &mut Job) -> Result<(Vec<Port>, Vec<RailName>)> {
    let mut no_observer = NoObserver;
    let mut session = Session::new(job, Role::Client, &mut no_observer);
    if job.local.names_ports() {
        let rails = session.choose(None, &[])?;
        let ports = rails.into_iter().map(|rail| rail.port).collect();
        return Ok((ports, job.local.rails.clone()));
    }
    let rails = session.usable_rails(None)?;
    let mut notes = session.report.body.notes;
    let ports: Vec<Port> = rails.into_iter().map(|rail| rail.port).collect();
    let count = |network: &&str| {
        ports
            .iter()
            .filter(|port| port.network() == *network)
            .count()
    };
    let commonest = ports.iter().rev().map(Port::network).max_by_key(count);
    let (ports, others): (Vec<_>, Vec<_>) = ports
        .iter()
        .cloned()
        .partition(|port| Some(port.network()) == commonest);
    for port in others {
        let network = port.network();
        notes.push(format!(
            "-d all left out {port}: it is {network}, unlike the others"
        ));
    }
    job.notes = notes;
    let names = ports.iter().map(|port| job.local.name_of(port)).collect();
    Ok((ports, names))
}

/// It stands where a host's name would, so `--root` and `--pairs` take it.
fn rank_name(port: &Port, all: &[Port]) -> String {
    let on_device = all.iter().filter(|other| other.device == port.device);
    if on_device.count() == 1 {
        port.device.clone()
    } else {
        format!("{}-port{}", port.device, port.number)
    }
}
