//! `rdmabench tune`: search for the fastest settings over one connection, then run the winner as any test runs.

mod lists;
mod search;
mod space;

use std::time::{Duration, Instant};

pub use lists::Lists;
use search::{Search, Tester};
use space::Space;

use crate::host::cores::TOPOLOGY;
use crate::model::error::{Result, error};
use crate::model::plan::Settings;
use crate::model::plan::{Draft, MAX_THREADS};
use crate::model::report::{Candidate, Knobs, Outcome, Report, Tuning};
use crate::model::spec::{Posting, PostingMethod, Role, Stop};
use crate::session::{Client, Job, LiveProgress, Observer, Session};

/// Enough for two passes over every axis, and the finals.
const WINDOWS_IN_BUDGET: f64 = 110.0;
const MIN_WINDOW_SECONDS: f64 = 0.02;
/// The share of the budget that is kept for the winner's own run.
pub const WINNERS_SHARE: f64 = 0.1;

pub struct Request<'a> {
    /// The starting point, and all that the winner's run has besides its knobs.
    pub job: &'a Job,
    /// None runs both ends in this process.
    pub host: Option<&'a str>,
    pub budget: Duration,
    pub lists: &'a Lists,
    /// The shell line that runs some settings.
    pub command: &'a dyn Fn(Knobs) -> String,
    /// Is given the table of candidates, before the winner runs.
    pub show: &'a dyn Fn(String),
}

/// The report of the winner's run, with the search that led to it.
pub fn tune(request: &Request, observer: &mut dyn Observer) -> Report {
    let mut session = Session::new(request.job, Role::Client, observer);
    let search_and_run = |session: &mut Session, mut client: Client| {
        let ending = request.search(session, &mut client).and_then(|winner| {
            let plan = client.settle(&winner.applied_to(&request.job.draft))?;
            session.posting = winner
                .posting
                .map_or(request.job.local.posting, Posting::Only);
            client.run(session, &plan)
        });
        client.leave(ending)
    };
    let ending = match request.host {
        None => session.with_own_server(search_and_run),
        Some(host) => session
            .enter_server(host)
            .and_then(|client| search_and_run(&mut session, client)),
    };
    session.finish(ending)
}

impl Request<'_> {
    /// Leaves what it found in the report, however it ends.
    fn search(&self, session: &mut Session, client: &mut Client) -> Result<Knobs> {
        let local = &self.job.local;
        let given = &self.job.draft;
        let budget_seconds = self.budget.as_secs_f64();
        let window_seconds = (budget_seconds / WINDOWS_IN_BUDGET).max(MIN_WINDOW_SECONDS);
        let stop = Stop::Time {
            warm_up_seconds: window_seconds / 5.0,
            window_seconds,
            cool_down_seconds: 0.0,
        };
        let settings = Settings {
            stop,
            repeat: 1,
            warm_up_messages: 0,
            tcp_baseline: false,
            ..given.settings.clone()
        };
        let draft = Draft {
            settings,
            ..given.clone()
        };
        let start = client.settle(&draft)?;
        // The flags that were given may be worse than the defaults, so the search starts from both.
        let defaults = Settings {
            post_list: None,
            inline_bytes: None,
            ..draft.settings.clone()
        };
        let defaults = client.settle(&Draft {
            settings: defaults,
            tx_depth: None,
            cq_moderation: None,
            ..draft.clone()
        })?;
        let cores = TOPOLOGY
            .candidates(local.cores.as_deref(), local.numa, None)?
            .len() as u32;
        let mut space = Space::new(&start, cores.min(MAX_THREADS), local.memory.is_gpu());
        space.lists = self.lists.clone();

        let seconds = budget_seconds * (1.0 - WINNERS_SHARE);
        let mut connection = Connection {
            session,
            client,
            draft,
            started: Instant::now(),
            allowed_seconds: seconds,
            best_mpps: 0.0,
        };
        space.methods = connection.usable_methods(space.smallest())?;
        if space.methods.is_empty()
            && let Posting::Only(method) = local.posting
        {
            // Nothing could be tried, so the winner's command line keeps the method that was given.
            space.methods.push(method);
        }
        let posting = space.methods.first().copied();
        let mut search = Search::new(space, window_seconds);
        let ending = search.run(
            &mut connection,
            [Knobs::of(&start, posting), Knobs::of(&defaults, posting)],
            seconds,
        );
        let winner = search.winner();
        let size_bytes = start.largest_size();
        let with_rates = |candidate: Candidate| Candidate {
            mpps: candidate.rate(),
            gbit_per_s: candidate
                .rate()
                .map(|mpps| mpps * f64::from(size_bytes) * 8.0 / 1e3),
            ..candidate
        };
        let tuning = Tuning {
            budget_seconds,
            seconds: connection.seconds(),
            window_seconds,
            winner,
            command: winner.map(self.command),
            candidates: search.candidates.into_iter().map(with_rates).collect(),
        };
        session.note(crate::render::tuning::summary(&tuning));
        (self.show)(crate::render::tuning::table(&tuning));
        session.report.body.tuning = Some(tuning);
        ending?;
        winner.ok_or_else(|| {
            error!(
                Refused,
                "every setting that ran once was later refused; see the table"
            )
        })
    }
}

struct Connection<'a, 'b> {
    session: &'a mut Session<'b>,
    client: &'a mut Client,
    draft: Draft,
    started: Instant,
    allowed_seconds: f64,
    best_mpps: f64,
}

impl Connection<'_, '_> {
    /// The inner error is a refusal, which leaves the connection usable.
    fn attempt(&mut self, knobs: Knobs, stop: Stop) -> Result<Result<Outcome>> {
        crate::sys::wait::check_signals()?;
        let mut draft = knobs.applied_to(&self.draft);
        draft.settings.stop = stop;
        self.session.posting = knobs
            .posting
            .map_or(self.session.job.local.posting, Posting::Only);
        match self.client.settle(&draft) {
            Ok(plan) => self.client.attempt(self.session, &plan),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// Tries the posting methods briefly with `knobs`, so that the search spends no time on those that are refused.
    /// The method that the command line leads to comes first.
    fn usable_methods(&mut self, knobs: Knobs) -> Result<Vec<PostingMethod>> {
        let brief = Stop::Time {
            warm_up_seconds: 0.0,
            window_seconds: MIN_WINDOW_SECONDS,
            cool_down_seconds: 0.0,
        };
        if self.attempt(knobs, brief)?.is_err() {
            return Ok(Vec::new());
        }
        let local = self.session.report.body.local.as_ref();
        let features = local
            .and_then(|end| end.features.clone())
            .unwrap_or_default();
        let Some(given) = features.posting else {
            return Ok(Vec::new());
        };
        if let Some(reason) = &features.not_direct_because {
            self.session
                .note(format!("the search leaves out --posting direct: {reason}"));
        }
        let mut methods = vec![given];
        // The winner's command line keeps --use_old_post_send, which goes with no other method.
        if self.draft.settings.old_post_send {
            return Ok(methods);
        }
        for method in PostingMethod::ALL {
            // `--posting direct` runs no check of its own, so it would run where the check has just failed.
            let passed_over =
                method == PostingMethod::Direct && features.not_direct_because.is_some();
            if method == given || passed_over {
                continue;
            }
            let knobs = Knobs {
                posting: Some(method),
                ..knobs
            };
            if self.attempt(knobs, brief)?.is_ok() {
                methods.push(method);
            }
        }
        Ok(methods)
    }
}

impl Tester for Connection<'_, '_> {
    fn measure(&mut self, knobs: Knobs) -> Result<Result<f64>> {
        let outcome = match self.attempt(knobs, self.draft.settings.stop)? {
            Ok(outcome) => outcome,
            Err(refusal) => return Ok(Err(refusal)),
        };
        // Only what arrived counts, or a UC or UD sender could win by flooding its receiver.
        let mpps = outcome.arrived_mpps().unwrap_or(0.0);

        // The progress line works out its rate from a count, so it gets the count of the best rate.
        self.best_mpps = self.best_mpps.max(mpps);
        let seconds = self.seconds();
        self.session.observer.progress(LiveProgress {
            size_bytes: outcome.size_bytes,
            messages: (self.best_mpps * 1e6 * seconds) as u64,
            seconds,
            share_done: Some(seconds / self.allowed_seconds),
        });
        Ok(Ok(mpps))
    }

    fn seconds(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }
}
