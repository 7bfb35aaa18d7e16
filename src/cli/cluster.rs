//! `rdmabench cluster`.

use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, FromArgMatches};

use super::results::ResultFlags;
use super::test::TestFlags;
use super::values::*;
use super::workload::Style;
use super::{foreign, test};
use crate::cluster::launcher::{self, Seat, Told};
use crate::cluster::schedule::{self, Rails, Schedule};
use crate::cluster::ssh::{Briefing, Launch};
use crate::cluster::{self, Agenda, Crew, Member, names};
use crate::model::error::{Result, bail, error};
use crate::model::plan::Sizes;
use crate::model::report::cluster::MAX_RANKS;
use crate::model::report::cluster::{Cluster, ClusterReport, Criteria, Pattern, Rank, RankState};
use crate::model::spec::{Metric, Secret, Stop, Test};
use crate::render;
use crate::session::Job;
use crate::sys::wait;
use crate::text::output::{self, Destination};

const FLOWS: &str = "Flows";
const LAUNCH: &str = "Launch (srun and mpirun need none of these)";
const VERDICT: &str = "Verdict and output";
const LONGEST_LIST_MIB: u64 = 32;
const EXAMPLES: &str = "Examples:
  srun -N 16 --ntasks-per-node=1 rdmabench cluster --json all.json write-bw -d mlx5_0,mlx5_1
  mpirun --map-by node --bind-to none rdmabench cluster --pattern incast send-bw -D 5
  rdmabench cluster --hosts 'node[01-04]' --pattern ring write-lat --max-p99-us 5

Rank 0 prints and writes the result. Exit codes: 0 all is well, 4 a host, rail or path is bad, 1 a rank is missing.";

/// Why, and the test flags that it rules out.
const REFUSED: [(&str, &[&str]); 8] = [
    (
        "every rank is client and server to the others",
        &["host", "loopback", "ready_file", "wait_for_client"],
    ),
    ("each flow must end", &["endless"]),
    ("flows are compared at one size; give it to -s", &["all"]),
    (
        "the pattern sets each flow's direction; see --both-ways",
        &["reversed"],
    ),
    (
        "it suits one pair of hosts, not many",
        &["mcg", "dlid", "mmap"],
    ),
    ("give the ports as rails, with -i 1,2", &["dual_port"]),
    (
        "run the TCP baseline on the pair in question",
        &["tcp_baseline"],
    ),
    (
        "--json holds each flow's figures",
        &[
            "json_lines",
            "output",
            "histogram",
            "unsorted",
            "cycles",
            "cpu",
            "counters",
        ],
    ),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Test many hosts at once, and name the bad host, rail or path
    #[command(after_help = EXAMPLES, override_usage = "rdmabench cluster [OPTIONS] <TEST> [FLAGS]...")]
    Cluster(Box<ClusterFlags>),
}

#[derive(clap::Args)]
pub struct ClusterFlags {
    /// all-pairs, ring, bisection, incast, outcast, all-to-all or pairs [default: all-pairs; pairs with --pairs]
    #[arg(long, value_name = "NAME", value_parser = word(&Pattern::NAMES), help_heading = FLOWS)]
    pattern: Option<Pattern>,
    /// A file with a sender and a receiver on each line, as hosts or rank numbers
    #[arg(long, value_name = "PATH", help_heading = FLOWS)]
    pairs: Option<PathBuf>,
    /// The receiver of an incast, or the sender of an outcast [default: rank 0]
    #[arg(long, value_name = "HOST|RANK", help_heading = FLOWS)]
    root: Option<String>,
    /// With several devices: rail by rail, all rails at once, or each with every rail of the peer [default: each]
    #[arg(long, value_name = "each|together|across", help_heading = FLOWS,
          value_parser = word(&[("each", Rails::Each), ("together", Rails::Together), ("across", Rails::Across)]))]
    rails: Option<Rails>,
    /// Follow each round with one in which its flows run the other way
    #[arg(long, help_heading = FLOWS)]
    both_ways: bool,

    /// Start a rank on each of these through ssh: a list such as 'node[01-16],gpu7', or a file of them
    #[arg(long, value_name = "LIST|PATH", conflicts_with_all = ["rank", "ranks"], help_heading = LAUNCH)]
    hosts: Option<String>,
    /// The path of rdmabench on those hosts [default: the same as here]
    #[arg(long, value_name = "PATH", requires = "hosts", help_heading = LAUNCH)]
    remote_program: Option<String>,
    /// Where the ranks meet: rank 0's host, or with --hosts this one [default: from the launcher, at the test's -p]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = meeting_place, help_heading = LAUNCH)]
    coordinator: Option<(String, Option<u16>)>,
    /// This process's rank, where no launcher tells it
    #[arg(long, value_name = "N", requires = "ranks", value_parser = whole::<u32>(0..=MAX_RANKS as u64 - 1), help_heading = LAUNCH)]
    rank: Option<u32>,
    /// How many ranks there are; under Kubernetes, the Job's completions
    #[arg(long, value_name = "N", value_parser = whole::<u32>(2..=MAX_RANKS as u64), help_heading = LAUNCH)]
    ranks: Option<u32>,
    /// Start without the missing ranks when none has joined for this long [default: three times --timeout]
    #[arg(long, value_name = "SECONDS", value_parser = seconds(0.1), help_heading = LAUNCH)]
    join_timeout: Option<Duration>,
    /// Take flows on this port, and one more for each further rail [default: any free ports]
    #[arg(long, value_name = "PORT", value_parser = whole::<u16>(1..=65000), help_heading = LAUNCH)]
    flow_port: Option<u16>,
    #[arg(long, hide = true, exclusive = true)]
    briefed: bool,

    /// Flag a flow that is this much slower than the median; 100 flags none
    #[arg(long, value_name = "PERCENT", default_value_t = Criteria::default().tolerance_percent,
          value_parser = decimal(0.0..=100.0), help_heading = VERDICT)]
    tolerance: f64,
    /// The most flagged flows to run again alone, each with up to two cross-checks
    #[arg(long, value_name = "N", default_value = "64", value_parser = whole::<usize>(0..=4096), help_heading = VERDICT)]
    retests: usize,
    /// Write the report, which is brought up to date after each round; with -, stdout holds it and nothing else
    #[arg(long, value_name = "PATH", help_heading = VERDICT)]
    json: Option<PathBuf>,

    /// One of the eight tests, with its flags and thresholds. A bandwidth test without -n or -D runs for a second
    #[arg(
        value_name = "TEST",
        required_unless_present = "briefed",
        trailing_var_arg = true
    )]
    test: Vec<String>,
}

/// An IPv6 address takes brackets if a port follows.
fn meeting_place(text: &str) -> Parsed<(String, Option<u16>)> {
    match text
        .rsplit_once(':')
        .filter(|(host, _)| !host.contains(':') || host.ends_with(']'))
    {
        Some((host, port)) => Ok((name(host)?, Some(whole(1..=65535)(port)?))),
        None => Ok((name(text)?, None)),
    }
}

/// The text of a host or pair file, in whichever Unicode encoding an editor gave it.
fn read_list(flag: &str, path: &Path) -> Result<String> {
    let (mut bytes, shown, most) = (Vec::new(), path.display(), LONGEST_LIST_MIB << 20);
    let read =
        std::fs::File::open(path).and_then(|file| file.take(most + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| error!(Usage, "cannot read {flag} {shown}: {cause}"))? as u64 > most {
        bail!(
            Usage,
            "{flag} {shown} is longer than the limit of {LONGEST_LIST_MIB} MiB"
        );
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}

fn hosts(given: &str) -> Result<Vec<String>> {
    let hosts = if given.contains('/') || Path::new(given).is_file() {
        names::hosts(&read_list("--hosts", given.as_ref())?)
            .map_err(|cause| error!(Usage, "--hosts {given} {cause}"))?
    } else {
        names::hosts(given).map_err(|cause| error!(Usage, "--hosts {cause}"))?
    };
    if hosts.len() < 2 {
        bail!(
            Usage,
            "--hosts {given} is neither a list of two or more hosts nor a file that holds them"
        );
    }
    Ok(hosts)
}

/// `TEST [FLAGS]`, as every rank reads it.
struct Workload {
    test: Test,
    /// With abbreviations spelled out.
    words: Vec<String>,
    matches: ArgMatches,
    results: ResultFlags,
    job: Job,
}

impl Workload {
    fn new(words: &[String]) -> Result<Self> {
        let name = words.first().map_or("", String::as_str);
        let Some(test) = Test::named(name) else {
            let tests: Vec<String> = Test::all().map(|test| test.to_string()).collect();
            bail!(
                Usage,
                "'{name}' is not a test; give one of {}",
                tests.join(", ")
            );
        };
        let command = test::command(test).bin_name(format!("rdmabench cluster [OPTIONS] {test}"));
        let own = ClusterFlags::augment_args(clap::Command::new("cluster"));
        let mut own = own
            .get_arguments()
            .filter_map(|flag| flag.get_long())
            .filter(|long| *long != "json");
        let is_given = |long: &&str| {
            words
                .iter()
                .any(|word| word.split('=').next() == Some(&format!("--{long}")))
        };
        if let Some(long) = own.find(is_given) {
            bail!(Usage, "--{long} belongs to cluster; put it before {test}");
        }
        let mut words: Vec<OsString> = words.iter().map(Into::into).collect();
        foreign::spell_out(&mut words, &command);
        let matches = command.clone().get_matches_from(&words);
        foreign::refuse(&matches)?;
        let is_typed = |id: &str| matches.value_source(id) == Some(ValueSource::CommandLine);
        for (reason, ids) in REFUSED {
            let mut refused = command
                .get_arguments()
                .filter(|flag| ids.contains(&flag.get_id().as_str()));
            if let Some(flag) = refused.find(|flag| is_typed(flag.get_id().as_str())) {
                let name = flag
                    .get_long()
                    .map_or("a HOST".into(), |long| format!("--{long}"));
                bail!(Usage, "{name} is refused in a cluster run: {reason}");
            }
        }
        let flags =
            TestFlags::from_arg_matches(&matches).map_err(|cause| error!(Usage, "{cause}"))?;
        let mut job = Job {
            local: flags.local.local()?,
            watch_path: flags.results.watch_path.clone(),
            ..Job::default()
        };
        job.draft = flags.workload.draft(
            test,
            Style::Native,
            &flags.local,
            job.local.exchange,
            &mut job.notes,
        )?;
        flags
            .results
            .presentation(test, job.draft.settings.latency_under_load)?;
        if matches!(&job.draft.sizes, Sizes::Listed(sizes) if sizes.len() > 1) {
            bail!(
                Usage,
                "-s with several sizes is refused in a cluster run: flows are compared at one size"
            );
        }
        // A count of messages is over too soon, on a fast link, for flows to overlap.
        if test.metric == Metric::Bandwidth && !is_typed("iters") && !is_typed("duration") {
            job.draft.settings.stop = Stop::Time {
                warm_up_seconds: 0.1,
                window_seconds: 1.0,
                cool_down_seconds: 0.0,
            };
        }
        // The common window is cut from the intervals.
        if !is_typed("interval") {
            job.draft.settings.interval_seconds = 0.1;
        }
        let words = words
            .iter()
            .map(|word| word.to_string_lossy().into())
            .collect();
        Ok(Self {
            test,
            words,
            matches,
            results: flags.results,
            job,
        })
    }

    /// For ranks that get the secret itself, and so need no file.
    fn words_without_secret_file(&self) -> Vec<String> {
        let before = std::iter::once("").chain(self.words.iter().map(String::as_str));
        let kept = self.words.iter().zip(before).filter(|(word, before)| {
            word.split('=').next() != Some("--secret-file") && *before != "--secret-file"
        });
        kept.map(|(word, _)| word.clone()).collect()
    }

    fn criteria(&self, tolerance_percent: f64) -> Result<Criteria> {
        let limits = self.results.thresholds(1.0);
        if self.test.metric == Metric::Latency && limits.min_gbits.or(limits.min_mpps).is_some() {
            bail!(
                Usage,
                "--min-gbits and --min-mpps have no meaning in a cluster's {}; use --max-p99-us",
                self.test
            );
        }
        Ok(Criteria {
            tolerance_percent,
            min_gbit_per_s: limits.min_gbits,
            min_mpps: limits.min_mpps,
            max_p99_us: limits.max_p99_us,
            min_line_rate_percent: limits.min_line_rate_percent,
        })
    }
}

impl Command {
    /// Returns the exit code.
    pub fn run(self) -> Result<u8> {
        let Self::Cluster(flags) = self;
        cluster::allow_many_files();
        wait::catch_signals();
        if flags.briefed {
            run_briefed().map(|()| 0)
        } else {
            flags.run()
        }
    }
}

fn run_briefed() -> Result<()> {
    let Briefing {
        rank,
        size,
        coordinator,
        port,
        flow_port,
        join_timeout,
        secret,
        test,
    } = Briefing::receive()?;
    let coordinator = coordinator
        .ok_or_else(|| error!(Usage, "sshd did not set SSH_CONNECTION; give --coordinator"))?;
    let mut job = Workload::new(&test)?.job;
    (job.local.control_port, job.local.secret) = (port, Some(Secret(secret)));
    Member {
        job,
        rank,
        size,
        coordinator: vec![coordinator],
        join_timeout,
        flow_port,
    }
    .run()
}

impl ClusterFlags {
    fn run(self) -> Result<u8> {
        let mut workload = Workload::new(&self.test)?;
        let local = &mut workload.job.local;
        if let Some((_, Some(port))) = self.coordinator {
            if workload.matches.value_source("control_port") == Some(ValueSource::CommandLine)
                && local.control_port != port
            {
                bail!(
                    Usage,
                    "--coordinator and -p name different ports; leave one out"
                );
            }
            local.control_port = port;
        }
        let join_timeout = self.join_timeout.unwrap_or(local.timeout * 3);
        let (schedule, criteria) = (
            self.schedule(&workload)?,
            workload.criteria(self.tolerance)?,
        );
        let (seat, crew) = match &self.hosts {
            Some(list) => self.through_ssh(hosts(list)?, &mut workload, join_timeout)?,
            None => self.launched(&workload, join_timeout)?,
        };
        let rails_at_once = if schedule.rail_order == Rails::Together {
            schedule.rails.into()
        } else {
            1
        };
        schedule::check_size(schedule.pattern, seat.size as usize, rails_at_once)?;
        match crew {
            // Only rank 0 tells the verdict: a launcher ends the whole job when any rank fails.
            Crew::Launched(member) if seat.rank > 0 => return member.run().map(|()| 0),
            _ => {}
        }

        let [json, junit, prometheus] = self.outputs(&workload.matches)?;
        let read_pairs = |path: &PathBuf| -> Result<_> {
            let pairs = names::pairs(&read_list("--pairs", path)?);
            Ok((
                path.display().to_string(),
                pairs.map_err(|cause| error!(Usage, "--pairs {} {cause}", path.display()))?,
            ))
        };
        let pairs = self.pairs.as_ref().map(read_pairs).transpose()?;
        let host = |rank: u32| {
            seat.hosts
                .get(rank as usize)
                .map(|host| names::without_user(host).into())
        };
        let awaited = |rank| Rank {
            rank,
            host: host(rank),
            state: RankState::Absent,
            ..Rank::default()
        };
        let mut report = ClusterReport::new(Cluster {
            test: workload.test.to_string(),
            pattern: schedule.pattern,
            launcher: seat.launcher.into(),
            command: std::env::args_os()
                .map(|argument| argument.to_string_lossy().into())
                .collect(),
            started_at: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            labels: workload.results.labels.iter().cloned().collect(),
            criteria,
            ranks: (0..seat.size).map(awaited).collect(),
            ..Cluster::default()
        });
        let is_quiet = [&json, &junit, &prometheus].contains(&&Some(Destination::Stdout));
        let agenda = Agenda {
            job: workload.job,
            schedule,
            root: self.root,
            pairs,
            retests: self.retests,
            join_timeout,
            json,
        };
        let mut written = Ok(());
        cluster::coordinate(&agenda, crew, &mut report, &mut |report| {
            if !is_quiet && report.body.summary.is_some() {
                output::print(render::cluster::text(report).trim_end());
            }
            let named = [("cluster", report)];
            let junit = junit
                .as_ref()
                .map(|file| file.write(&render::cluster::junit(&named)?));
            let prometheus = prometheus
                .as_ref()
                .map(|file| file.write(&render::cluster::prometheus(&named)));
            written = junit.into_iter().chain(prometheus).collect();
        });
        let code = report.exit_code(report.findings.is_empty());
        report.error.map_or(written, Err).map(|()| code)
    }

    fn schedule(&self, workload: &Workload) -> Result<Schedule> {
        let pattern = self.pattern.unwrap_or(if self.pairs.is_some() {
            Pattern::Pairs
        } else {
            Pattern::AllPairs
        });
        let rails = workload.job.local.rails.len().max(1) as u8;
        let has_root = matches!(pattern, Pattern::Incast | Pattern::Outcast);
        let unsuited = [
            (
                (pattern == Pattern::Pairs) != self.pairs.is_some(),
                "--pattern pairs and --pairs PATH go together",
            ),
            (
                self.root.is_some() && !has_root,
                "--root is for --pattern incast or outcast",
            ),
            (
                self.rails.is_some() && rails < 2,
                "--rails needs several devices; give the test -d DEV,DEV",
            ),
            (
                self.both_ways && pattern == Pattern::AllToAll,
                "all-to-all already runs both ways; leave out --both-ways",
            ),
        ];
        if let Some((_, message)) = unsuited.iter().find(|(applies, _)| *applies) {
            bail!(Usage, "{message}");
        }
        Ok(Schedule {
            pattern,
            rails,
            rail_order: self.rails.unwrap_or_default(),
            both_ways: self.both_ways,
            ..Schedule::default()
        })
    }

    fn launched(&self, workload: &Workload, join_timeout: Duration) -> Result<(Seat, Crew)> {
        let told = Told {
            rank: self.rank,
            size: self.ranks,
            coordinator: self.coordinator.clone().map(|(host, _)| host),
        };
        let seat = launcher::seat(&told, |name| std::env::var(name).ok())?;
        if workload.job.local.control_port == 0 {
            bail!(
                Usage,
                "-p 0 works only with --hosts, which can tell the ranks the port; give a free port"
            );
        }
        let Seat {
            rank,
            size,
            coordinator,
            ..
        } = seat.clone();
        let member = Member {
            job: workload.job.clone(),
            rank,
            size,
            coordinator,
            join_timeout,
            flow_port: self.flow_port,
        };
        Ok((seat, Crew::Launched(Box::new(member))))
    }

    fn through_ssh(
        &self,
        hosts: Vec<String>,
        workload: &mut Workload,
        join_timeout: Duration,
    ) -> Result<(Seat, Crew)> {
        let (test, local) = (
            workload.words_without_secret_file(),
            &mut workload.job.local,
        );
        if local.bind_address.is_some() {
            bail!(
                Usage,
                "--bind_source_ip is refused with --hosts: an address belongs to one host. Use --coordinator"
            );
        }
        let own_path = || std::env::current_exe().map(|path| path.to_string_lossy().into());
        let program = self.remote_program.clone().map_or_else(own_path, Ok);
        let program = program.map_err(|cause| {
            error!(
                Usage,
                "cannot find this program: {cause}; give --remote-program"
            )
        })?;
        let secret = local
            .secret
            .get_or_insert(Secret(cluster::random_key()?.into()))
            .0
            .clone();
        let (size, coordinator) = (
            hosts.len() as u32,
            self.coordinator.clone().map(|(host, _)| host),
        );
        let briefing = Briefing {
            size,
            coordinator,
            flow_port: self.flow_port,
            join_timeout,
            secret,
            test,
            ..Briefing::default()
        };
        let seat = Seat {
            launcher: "ssh",
            size,
            hosts: hosts.clone(),
            ..Seat::default()
        };
        Ok((seat, Crew::Ssh(Launch::new(hosts, program, briefing))))
    }

    /// The JSON, JUnit and Prometheus files, which only the coordinator's host need be able to write.
    fn outputs(&self, matches: &ArgMatches) -> Result<[Option<Destination>; 3]> {
        let [json, junit, prometheus] =
            ["json", "junit", "prometheus"].map(|id| matches.get_one::<PathBuf>(id));
        if self.json.is_some() && json.is_some() {
            bail!(
                Usage,
                "--json is given both before and after the test; leave one out"
            );
        }
        let json = json.or(self.json.as_ref());
        if (json.is_some() && [junit, prometheus].contains(&json))
            || (junit.is_some() && junit == prometheus)
        {
            bail!(
                Usage,
                "two outputs go to the same place; give each its own path"
            );
        }
        let checked = |flag, path: Option<&PathBuf>| {
            path.map(|path| Destination::checked(flag, path))
                .transpose()
        };
        Ok([
            checked("--json", json)?,
            checked("--junit", junit)?,
            checked("--prometheus", prometheus)?,
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_refused_flag_exists() {
        let command = test::command(Test::default());
        for id in REFUSED.iter().flat_map(|(_, ids)| *ids) {
            assert!(
                command.get_arguments().any(|flag| flag.get_id() == id),
                "{id}"
            );
        }
    }

    #[test]
    fn a_port_is_told_from_an_ipv6_address() {
        let places = ["a:1", "a", "::1", "[::1]:2"].map(|text| meeting_place(text).unwrap());
        assert_eq!(places.map(|(_, port)| port), [Some(1), None, None, Some(2)]);
    }
}
