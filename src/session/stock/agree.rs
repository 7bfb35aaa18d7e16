//! From the version to a settled plan: what the protocol cannot carry, the MTU, and the negotiation.

use super::peer::Peer;
use crate::control::perftest::opening;
use crate::control::perftest::terms::{self, Extent, Terms, USUAL_SECONDS};
use crate::model::error::{Result, bail};
use crate::model::plan::Settings;
use crate::model::plan::{Draft, Plan, Sizes};
use crate::model::rail::Rail;
use crate::model::spec::{self, Direction, Exchange, Metric, Stop, Verb};
use crate::session::{Job, Session};

const OLDEST: u32 = 570;
const FIRST_TO_NEGOTIATE: u32 = 628;
/// What this end's small messages step through, and by.
const PAGE_BYTES: u32 = 4096;
const CACHE_LINE_BYTES: u32 = 64;

pub struct Agreed {
    pub plan: Plan,
    pub rails: Vec<Rail>,
    /// The least memory that the peer expects behind each key.
    pub area_bytes: usize,
    /// Whether this server has no `-n` or `-D` from anyone, and so takes as much as its client sends.
    pub follows_client: bool,
}

pub fn agree(session: &mut Session, peer: &mut Peer) -> Result<Agreed> {
    if peer.version < OLDEST {
        bail!(
            Protocol,
            "{} is older than 5.70, which changed the protocol; upgrade it, or run rdmabench there",
            peer.name()
        );
    }
    let job = session.job;
    let rails = session.choose_on(peer.channel, &[])?;
    let ports: Vec<_> = rails.iter().map(|rail| &rail.port).collect();
    let mut draft = job.draft.clone();
    let own = draft.settle(&ports, &[])?;
    refuse_uncarried(job, &own, peer)?;
    fit_schedule(session, &mut draft);

    let page = peer.swap(PAGE_BYTES.to_be_bytes().into())?;
    let area_bytes = peer.validated(opening::page_bytes(&page))?.max(PAGE_BYTES) as usize;
    let cache_line = peer.swap(CACHE_LINE_BYTES.to_be_bytes().into())?;
    peer.validated(opening::cache_line_bytes(&cache_line))?;
    let mtu = peer.swap(opening::mtu_message(own.mtu_bytes))?;
    let mtu_bytes = peer.validated(opening::mtu_bytes(&mtu))?.min(own.mtu_bytes);
    if let Some(asked) = draft
        .mtu_bytes
        .replace(mtu_bytes)
        .filter(|&asked| asked > mtu_bytes)
    {
        bail!(
            Usage,
            "-m {asked} is past the MTU of {}, which is {mtu_bytes}; give both ends the same -m",
            peer.name()
        );
    }

    let has_limit = ["iters", "duration", "run_infinitely"]
        .iter()
        .any(|flag| job.given.contains_key(*flag));
    let follows_client = peer.speaks_first() && !has_limit;
    if peer.version < FIRST_TO_NEGOTIATE {
        return Ok(Agreed {
            plan: draft.settle(&ports, &[])?,
            rails,
            area_bytes,
            follows_client,
        });
    }
    // A server hears first, so it can take on what its own flags leave open, and answer in the client's length.
    let early = peer
        .speaks_first()
        .then(|| peer.hear(terms::LENGTHS))
        .transpose()?;
    let heard = early
        .as_ref()
        .map(|bytes| peer.validated(Terms::parse(bytes)))
        .transpose()?;
    draft.settings.stop = heard
        .as_ref()
        .and_then(Terms::stop)
        .filter(|_| follows_client)
        .unwrap_or(draft.settings.stop);
    let plan = draft.settle(&ports, &[])?;
    peer.unit = heard.as_ref().map_or(peer.unit, Terms::unit);
    let own = Terms::new(
        &plan,
        extent(job, &plan),
        peer.unit,
        ports[0].limits.reads_as_target.max(1),
    );
    peer.channel
        .write(own.encode(early.map_or(terms::LENGTHS[1], |bytes| bytes.len())));
    let theirs = match heard {
        Some(theirs) => theirs,
        None => peer
            .hear(terms::LENGTHS)
            .and_then(|bytes| peer.validated(Terms::parse(&bytes)))?,
    };
    let differences = own.differences(&theirs);
    if !differences.is_empty() {
        bail!(
            Protocol,
            "{} has another test: {}. Give both ends the same flags",
            peer.name(),
            differences.join("; ")
        );
    }
    let outstanding_reads = plan
        .outstanding_reads
        .map(|reads| reads.min(theirs.reads.max(1)));
    let plan = Plan::new(Settings {
        outstanding_reads,
        ..plan.to_settings()
    })?;
    Ok(Agreed {
        plan,
        rails,
        area_bytes,
        follows_client: false,
    })
}

/// `-D` as it was typed. Without perftest's margins, the brief warm-up comes on top of it.
fn typed_seconds(stop: Stop) -> Option<f64> {
    let Stop::Time {
        warm_up_seconds,
        window_seconds,
        cool_down_seconds,
    } = stop
    else {
        return None;
    };
    Some(
        window_seconds
            + if warm_up_seconds == cool_down_seconds {
                2.0 * warm_up_seconds
            } else {
                0.0
            },
    )
}

fn extent(job: &Job, plan: &Plan) -> Extent {
    let (iterations, seconds) = match plan.stop {
        Stop::Count { messages_per_qp } => (messages_per_qp, USUAL_SECONDS),
        Stop::Time { .. } => (0, typed_seconds(plan.stop).unwrap_or(0.0).round() as u64),
        Stop::Never if job.given.contains_key("duration") => (0, plan.interval_seconds as u64),
        // -n has no effect on an endless run, yet it is compared.
        Stop::Never => {
            let typed = job
                .given
                .get("iters")
                .and_then(|flag| spec::integer(flag.strip_prefix("-n ")?, 1..=u64::MAX).ok());
            (
                typed.unwrap_or(if plan.verb == Verb::Write { 5000 } else { 1000 }),
                USUAL_SECONDS,
            )
        }
    };
    Extent {
        all_sizes: job.draft.sizes == Sizes::All,
        iterations,
        seconds,
    }
}

/// The peer counts every message and keeps its own time, so nothing may come on top of `-n` or `-D`.
fn fit_schedule(session: &mut Session, draft: &mut Draft) {
    let plan = &mut draft.settings;
    if matches!(plan.stop, Stop::Time { warm_up_seconds, cool_down_seconds, .. } if warm_up_seconds != cool_down_seconds)
    {
        plan.stop = typed_seconds(plan.stop).map_or(plan.stop, terms::timed);
    }
    if plan.two_sided() || plan.ping_pongs() {
        plan.warm_up_messages = 0;
        if session.job.given.contains_key("perform_warm_up") {
            session.note("no warm up is sent, since a stock peer would count its messages".into());
        }
    }
}

fn refuse_uncarried(job: &Job, plan: &Plan, peer: &Peer) -> Result<()> {
    let (sweep, endless) = (job.draft.sizes == Sizes::All, plan.stop == Stop::Never);
    let (both, through_cm) = (
        plan.direction == Direction::Both,
        plan.exchange == Exchange::RdmaCm,
    );
    let seconds = typed_seconds(plan.stop);
    let uncarried = [
        (job.local.secret.is_some(), "--secret-file"),
        (plan.verify, "--verify"),
        (plan.repeat > 1, "--repeat"),
        (
            plan.sizes_bytes.len() > 1 && !sweep,
            "a list of sizes in -s",
        ),
        (sweep && seconds.is_some(), "-a with -D"),
        (
            seconds.is_some_and(|seconds| (seconds - seconds.round()).abs() > 1e-6),
            "a fraction of a second in -D",
        ),
        (plan.rails > 1, "several rails (-O, or a list in -d or -i)"),
        (plan.latency_under_load, "--latency-under-load"),
        (plan.tcp_baseline, "--tcp-baseline"),
        (job.draft.settings.flow_control, "--flow-control"),
        (plan.flow_control, "a stream of sends on iWARP"),
        (plan.multicast_gid.is_some(), "-g"),
        (
            plan.direction == Direction::ServerToClient && plan.exchange != Exchange::Tcp,
            "--reversed with -R or -z",
        ),
        (
            through_cm && plan.transport == spec::Transport::Uc,
            "-c UC with -R",
        ),
        (
            through_cm && !plan.is_reliable() && both && plan.qps > 1,
            "-q with -c UD, -b and -R",
        ),
        (
            endless && plan.metric == Metric::Latency,
            "--run_infinitely in a latency test",
        ),
        (
            endless && both && plan.two_sided(),
            "--run_infinitely with -b and receives",
        ),
        (
            plan.immediate && plan.verb == Verb::Write && peer.version < 620,
            "--write_with_imm, which came with 6.20,",
        ),
        (
            plan.immediate && plan.verb == Verb::Send && peer.version < 628,
            "--send_with_imm, which came with 6.28,",
        ),
    ];
    match uncarried.into_iter().find(|(applies, _)| *applies) {
        Some((_, what)) => {
            bail!(
                Usage,
                "{what} cannot be used with {}; leave it out, or run rdmabench there too",
                peer.name()
            )
        }
        None => Ok(()),
    }
}
