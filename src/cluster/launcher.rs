//! This process's place in the run, from the environment that its launcher gave it.

use super::names;
use crate::model::error::{Result, bail, error};
use crate::model::report::cluster::MAX_RANKS;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RankInfo {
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
pub struct Overrides {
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

/// The environment's variables, by name. Tests supply their own.
struct Environment<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Environment<'_> {
    fn text(&self, name: &str) -> Option<String> {
        (self.0)(name)
    }

    fn number(&self, name: &str) -> Result<Option<u32>> {
        let Some(text) = self.text(name) else {
            return Ok(None);
        };
        match text.trim().parse() {
            Ok(number) => Ok(Some(number)),
            Err(_) => Err(error!(Usage, "{name} is '{text}', not a number")),
        }
    }

    /// A list that is empty or cannot be parsed counts as not set.
    fn hosts(&self, name: &str) -> Option<Vec<String>> {
        let hosts = names::hosts(&self.text(name)?).ok()?;
        (!hosts.is_empty()).then_some(hosts)
    }

    fn slurm_job_hosts(&self) -> Option<Vec<String>> {
        self.hosts("SLURM_JOB_NODELIST")
            .or_else(|| self.hosts("SLURM_NODELIST"))
    }
}

pub fn rank_info(
    overrides: &Overrides,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<RankInfo> {
    let env = Environment(&variable);
    // srun --mpi=pmi2 sets MPICH's variables too, but not its count of local ranks.
    let is_srun =
        variable("SLURM_STEP_NUM_TASKS").is_some() && variable("MPI_LOCALNRANKS").is_none();
    let found = LAUNCHERS
        .iter()
        .find(|(name, rank, _)| variable(rank).is_some() && !(*name == "mpich" && is_srun));
    let (launcher, rank, sizes) = match (overrides.rank, found) {
        (Some(rank), _) => ("flags", rank, &[][..]),
        (None, Some(&(launcher, rank, sizes))) => (launcher, env.number(rank)?.unwrap_or(0), sizes),
        (None, None) => bail!(
            Usage,
            "no launcher gave this process a rank. Start one on each host with srun, mpirun or a Kubernetes \
             Indexed Job; or give --hosts to start them through ssh; or give each --rank, --ranks and --coordinator"
        ),
    };
    let stated = sizes
        .iter()
        .find_map(|name| env.number(name).transpose())
        .transpose()?;
    let Some(size) = overrides.size.or(stated) else {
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
    let step_hosts = match launcher {
        "slurm" => env
            .hosts("SLURM_STEP_NODELIST")
            .or_else(|| env.slurm_job_hosts()),
        _ => None,
    };
    let local_ranks = env
        .number("OMPI_COMM_WORLD_LOCAL_SIZE")?
        .or(env.number("MPI_LOCALNRANKS")?);
    let is_mpirun = matches!(launcher, "open_mpi" | "mpich");
    let coordinator = match &overrides.coordinator {
        Some(host) => Some(vec![host.clone()]),
        None if is_mpirun && local_ranks == Some(size) => Some(vec!["127.0.0.1".into()]),
        None if is_mpirun => match env.slurm_job_hosts() {
            Some(hosts) => Some(vec![hosts[0].clone()]),
            None => env
                .text("OMPI_MCA_orte_hnp_uri")
                .and_then(|uri| addresses_of_mpirun(&uri)),
        },
        None if env.number("SLURM_STEP_NUM_NODES")? == Some(1) => Some(vec!["127.0.0.1".into()]),
        None => step_hosts.as_ref().map(|hosts| vec![hosts[0].clone()]),
    };
    let Some(coordinator) = coordinator else {
        bail!(
            Usage,
            "the environment does not say where rank 0 runs; give every rank --coordinator HOST[:PORT]"
        )
    };
    // The list gives each rank's host only if every host runs one rank.
    let hosts = step_hosts
        .filter(|hosts| hosts.len() == size as usize)
        .unwrap_or_default();
    Ok(RankInfo {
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
