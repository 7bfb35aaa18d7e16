//! This process's place in the run, from the environment that its launcher gave it.

use super::names;
use crate::model::error::{Result, bail, error};
use crate::model::report::cluster::MAX_RANKS;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seat {
    pub launcher: &'static str,
    pub rank: u32,
    pub size: u32,
    /// Names or addresses of rank 0's host.
    pub coordinator: Vec<String>,
    /// Every rank's host, if the launcher tells.
    pub hosts: Vec<String>,
}

/// What flags say, which wins over the environment.
#[derive(Clone, Debug, Default)]
pub struct Told {
    pub rank: Option<u32>,
    pub size: Option<u32>,
    pub coordinator: Option<String>,
}

/// A launcher's name, its variable for the rank, and those for the size. mpirun comes first, since inside
/// a Slurm job its ranks inherit Slurm's variables from the daemons that start them.
const LAUNCHERS: [(&str, &str, &[&str]); 4] = [
    (
        "open_mpi",
        "OMPI_COMM_WORLD_RANK",
        &["OMPI_COMM_WORLD_SIZE"],
    ),
    ("mpich", "PMI_RANK", &["PMI_SIZE"]),
    (
        "slurm",
        "SLURM_PROCID",
        &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
    ),
    ("kubernetes", "JOB_COMPLETION_INDEX", &[]),
];

pub fn seat(told: &Told, variable: impl Fn(&str) -> Option<String>) -> Result<Seat> {
    let number = |name: &str| {
        let parse = |text: String| {
            text.trim()
                .parse::<u32>()
                .map_err(|_| error!(Usage, "{name} is '{text}', not a number"))
        };
        variable(name).map(parse).transpose()
    };
    // srun --mpi=pmi2 sets MPICH's variables too, but not its count of local ranks.
    let is_srun =
        variable("SLURM_STEP_NUM_TASKS").is_some() && variable("MPI_LOCALNRANKS").is_none();
    let found = LAUNCHERS
        .iter()
        .find(|(name, rank, _)| variable(rank).is_some() && !(*name == "mpich" && is_srun));
    let (launcher, rank, sizes) = match (told.rank, found) {
        (Some(rank), _) => ("flags", rank, &[][..]),
        (None, Some(&(launcher, rank, sizes))) => (launcher, number(rank)?.unwrap_or(0), sizes),
        (None, None) => bail!(
            Usage,
            "no launcher gave this process a rank. Start one on each host with srun, mpirun or a Kubernetes \
             Indexed Job; or give --hosts to start them through ssh; or give each --rank, --ranks and --coordinator"
        ),
    };
    let stated = sizes
        .iter()
        .find_map(|name| number(name).transpose())
        .transpose()?;
    let Some(size) = told.size.or(stated) else {
        bail!(
            Usage,
            "nothing says how many ranks there are; give --ranks, which for Kubernetes is the completions"
        )
    };
    if !(2..=MAX_RANKS).contains(&(size as usize)) {
        bail!(
            Usage,
            "a cluster has 2 to {MAX_RANKS} ranks, and this one has {size}; start one on each host"
        );
    }
    if rank >= size {
        bail!(
            Usage,
            "rank {rank} is not one of {size} ranks, which count from 0; check --ranks"
        );
    }
    let nodes = |name: &str| {
        variable(name)
            .and_then(|list| names::hosts(&list).ok())
            .filter(|list| !list.is_empty())
    };
    let job = || nodes("SLURM_JOB_NODELIST").or_else(|| nodes("SLURM_NODELIST"));
    let step = (launcher == "slurm")
        .then(|| nodes("SLURM_STEP_NODELIST").or_else(job))
        .flatten();
    let local = number("OMPI_COMM_WORLD_LOCAL_SIZE")?.or(number("MPI_LOCALNRANKS")?);
    let first = |hosts: &Vec<String>| hosts[..1].to_vec();
    let coordinator = match (&told.coordinator, launcher) {
        (Some(host), _) => Some(vec![host.clone()]),
        (None, "open_mpi" | "mpich") if local == Some(size) => Some(vec!["127.0.0.1".into()]),
        (None, "open_mpi" | "mpich") => job()
            .as_ref()
            .map(first)
            .or_else(|| addresses_of_mpirun(&variable("OMPI_MCA_orte_hnp_uri")?)),
        (None, _) if number("SLURM_STEP_NUM_NODES")? == Some(1) => Some(vec!["127.0.0.1".into()]),
        (None, _) => step.as_ref().map(first),
    };
    let Some(coordinator) = coordinator else {
        bail!(
            Usage,
            "the environment does not say where rank 0 runs; give every rank --coordinator HOST[:PORT]"
        )
    };
    let hosts = step
        .filter(|hosts| hosts.len() == size as usize)
        .unwrap_or_default();
    Ok(Seat {
        launcher,
        rank,
        size,
        coordinator,
        hosts,
    })
}

/// From Open MPI 4's `1234.0;tcp://192.0.2.1,198.51.100.1:40001;tcp6://...`.
fn addresses_of_mpirun(uri: &str) -> Option<Vec<String>> {
    let (addresses, _port) = uri
        .split(';')
        .find_map(|part| part.strip_prefix("tcp://"))?
        .rsplit_once(':')?;
    Some(addresses.split(',').map(Into::into).collect())
}
