//! A run against stock perftest. Its protocol cannot carry a test, so this end's own flags define one.

mod agree;
mod join;
mod peer;
mod rounds;

use std::time::Duration;

use peer::Peer;

use super::Session;
use super::runner::Runner;
use crate::control::Channel;
use crate::endpoint::Endpoint;
use crate::model::error::{Result, bail};
use crate::model::plan::Plan;
use crate::model::plan::Settings;
use crate::model::rail::Rail;
use crate::model::rail::RailPairs;
use crate::model::spec::{Direction, LocalOptions, Metric, Posting, PostingMethod, Verb};
use crate::sys::wait;

/// Time for the acknowledgement of the peer's last write to leave.
const LAST_ACKNOWLEDGEMENT: Duration = Duration::from_millis(100);

/// Runs the session's own test against a stock peer, once greetings have been exchanged. `version` is in hundredths.
pub fn converse(session: &mut Session, mut channel: Channel, version: u32) -> Result<()> {
    channel.probe_when_idle();
    let ending = run(
        session,
        &mut Peer::new(&mut channel, version, session.job.perftest_unit),
    );
    channel.close();
    ending
}

/// In perftest's write latency test the server leads, and nothing closes the run.
fn is_write_latency(plan: &Plan) -> bool {
    (plan.verb, plan.metric) == (Verb::Write, Metric::Latency)
}

/// A stock UD server under `-R` waits for a first datagram, which only the provider can post.
fn posting_for(session: &mut Session, plan: &Plan) -> Result<Posting> {
    const REASON: &str =
        "a stock UD server under -R needs a first datagram that only the provider can send";
    let asked = session.job.local.posting;
    if !join::must_show_way_back(plan, session.role) {
        return Ok(asked);
    }
    match asked {
        Posting::Only(PostingMethod::Direct) => {
            bail!(
                Usage,
                "--posting direct cannot run this test: {REASON}; use --posting wr, or leave out -R"
            )
        }
        Posting::Auto => {
            session.note(format!(
                "--posting auto leaves out the direct path: {REASON}"
            ));
            Ok(Posting::Provider)
        }
        Posting::Only(_) | Posting::Provider => Ok(asked),
    }
}

fn run(session: &mut Session, peer: &mut Peer) -> Result<()> {
    let agreed = agree::agree(session, peer)?;
    let mut plan = agreed.plan.clone();
    session.report.body.settings = Some(plan.to_settings());
    if agreed.rails[0].port.iwarp {
        session.note_iwarp(&plan);
    }
    if is_write_latency(&plan) {
        let reversed = plan.direction == Direction::ServerToClient;
        let direction = if reversed {
            Direction::ClientToServer
        } else {
            Direction::ServerToClient
        };
        plan = Plan::new(Settings {
            direction,
            ..plan.to_settings()
        })?;
    }
    // perftest's credits travel on the test's own QPs, so ours and their QP are left out.
    let has_credits = plan.flow_control;
    if has_credits {
        plan = Plan::new(Settings {
            flow_control: false,
            ..plan.to_settings()
        })?;
    }
    let posting = posting_for(session, &plan)?;
    let local = LocalOptions {
        least_area_bytes: agreed.area_bytes,
        posting,
        ..session.job.local.clone()
    };
    let mut notes = Vec::new();
    let opened = Endpoint::open(
        &plan,
        session.role,
        &local,
        RailPairs {
            local: &agreed.rails,
            remote: &[Rail::default()],
        },
        &mut notes,
    );
    for note in notes {
        session.add_note(note);
    }
    let mut endpoint = opened?;
    if has_credits {
        endpoint.use_perftest_credits()?;
    }
    let mut runner = Runner::new(endpoint);
    let ending = join::join(session, peer, &mut runner.endpoint)
        .and_then(|()| rounds::measure(session, peer, &mut runner, agreed.follows_client));
    if ending.is_ok() && is_write_latency(&plan) {
        let _ = wait::sleep(LAST_ACKNOWLEDGEMENT);
    }
    // With -R the peer waits for its data connections to end, and they end here.
    if let Some(note) = runner.tear_down() {
        session.add_note(note);
    }
    ending?;
    if is_write_latency(&plan) {
        peer.wait_for_exit()?;
    }
    Ok(())
}
