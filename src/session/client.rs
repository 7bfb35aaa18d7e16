//! The client's end: reach a server, and send it tests.

use super::stock;
use super::{Job, NoObserver, Observer, Session};
use crate::control::{self, Channel, Greeting, Message, TestRequest, secret};
use crate::endpoint::check_inline_limit;
use crate::host::route::Route;
use crate::model::error::{Result, bail};
use crate::model::plan::{Draft, Plan};
use crate::model::rail::Rail;
use crate::model::rail::RailPairs;
use crate::model::report::{Outcome, Report};
use crate::model::spec::{Exchange, Role};

/// Runs the job's test against the server on `host`.
pub fn client(job: &Job, host: &str, observer: &mut dyn Observer) -> Report {
    let mut session = Session::new(job, Role::Client, observer);
    let ending = session
        .reach(host)
        .and_then(|(channel, greeting, rails)| match greeting {
            Greeting::Native => Client::enter(&mut session, channel, rails)?.run_once(&mut session),
            Greeting::Stock(version) => stock::converse(&mut session, channel, version),
        });
    session.finish(ending)
}

/// Runs both ends in this process, through the device.
pub fn loopback(job: &Job, observer: &mut dyn Observer) -> Report {
    let mut session = Session::new(job, Role::Client, observer);
    let ending = session.with_own_server(|session, client| client.run_once(session));
    session.finish(ending)
}

fn settle(draft: &Draft, own: &[Rail], peers: &[Rail]) -> Result<Plan> {
    let [own, peers] =
        [own, peers].map(|rails| rails.iter().map(|rail| &rail.port).collect::<Vec<_>>());
    draft.settle(&own, &peers)
}

impl Session<'_> {
    /// Starts a server in this process, and hands `converse` the connection to it.
    pub fn with_own_server(
        &mut self,
        converse: impl FnOnce(&mut Session, Client) -> Result<()>,
    ) -> Result<()> {
        let (job, rails) = (self.job, self.preflight(None)?);
        let (to_server, to_client) = Channel::pair(job.local.timeout)?;
        std::thread::scope(|scope| {
            scope
                .spawn(|| Session::new(job, Role::Server, &mut NoObserver).serve_client(to_client));
            Client::enter(self, to_server, rails).and_then(|client| converse(self, client))
        })
    }

    /// Refuses what this host alone rules out, before any peer is troubled.
    pub fn preflight(&mut self, route: Option<Route>) -> Result<Vec<Rail>> {
        let rails = self.choose(route, &[])?;
        let plan = settle(&self.job.draft, &rails, &[])?;
        crate::endpoint::check_local_options(&plan, self.role, &self.job.local, &rails)?;
        rails
            .iter()
            .try_for_each(|rail| check_inline_limit(&plan, &self.job.local, rail))?;
        Ok(rails)
    }

    /// Returns the greeted channel, and the rails that the route suggests.
    pub fn reach(&mut self, host: &str) -> Result<(Channel, Greeting, Vec<Rail>)> {
        let local = &self.job.local;
        if local.control_port == 0 {
            bail!(
                Usage,
                "-p 0 lets a server pick a port; give the client the one that it printed"
            );
        }
        let addresses = control::resolve(host, local)?;
        let bound = local
            .bind_address
            .map(|source| Route::from(source, addresses[0].ip()));
        let rails = self.preflight(bound.or_else(|| Route::to(addresses[0])))?;
        if let Some(source) = local
            .bind_address
            .filter(|&source| local.exchange != Exchange::Tcp && rails[0].address != Some(source))
        {
            bail!(
                Path,
                "--bind_source_ip {source} is not the address of {}, and rdma_cm binds only one; leave one out",
                rails[0]
            );
        }
        let dialled = control::dial(&addresses, local, &rails[0]);
        let (channel, greeting) =
            dialled.map_err(|error| self.with_route_advice(error, &rails[0]))?;
        Ok((channel, greeting, rails))
    }
}

/// A connection to a server of ours, which takes any number of tests.
pub struct Client {
    channel: Channel,
    rails: Vec<Rail>,
    peer_rails: Vec<Rail>,
}

impl Client {
    /// Passes the server's secret and its queue, and agrees on the rails.
    pub fn enter(session: &mut Session, channel: Channel, rails: Vec<Rail>) -> Result<Self> {
        let mut client = Self {
            channel,
            rails,
            peer_rails: Vec::new(),
        };
        match client.agree(session) {
            Ok(()) => Ok(client),
            Err(error) => client.leave(Err(error.clone())).and(Err(error)),
        }
    }

    fn agree(&mut self, session: &mut Session) -> Result<()> {
        secret::authenticate_server(&mut self.channel, session.job.local.secret.as_ref())?;
        self.channel.send(&Message::Offer(self.rails.clone()));
        self.peer_rails = loop {
            match self.channel.receive()? {
                Message::Queued(_) => session
                    .note("the server is busy with another test; waiting in its queue".into()),
                Message::Offer(rails) if rails.len() == self.rails.len() => break rails,
                other => return Err(self.channel.unexpected(&other)),
            }
        };
        // The server may have been told another rail or GID than the route suggested. What is unnamed here follows it.
        self.rails = session.choose_on(&self.channel, &self.peer_rails)?;
        session.check_pairs(&self.rails, &self.peer_rails)
    }

    /// The plan for both ends' devices. A refusal leaves the connection usable.
    pub fn settle(&self, draft: &Draft) -> Result<Plan> {
        settle(draft, &self.rails, &self.peer_rails)
    }

    /// Runs one plan. Its results replace those in the session's report.
    pub fn run(&mut self, session: &mut Session, plan: &Plan) -> Result<()> {
        let (rails, given) = (self.rails.clone(), session.job.given.clone());
        let request = TestRequest {
            plan: serde_json::json!(plan.to_settings()),
            rails,
            given,
        };
        self.channel.send(&Message::Test(Box::new(request)));
        session.trial(
            &mut self.channel,
            plan,
            RailPairs {
                local: &self.rails,
                remote: &self.peer_rails,
            },
        )
    }

    /// Runs a plan of one size, unseen by the observer. The inner error is a refusal, which leaves the connection usable.
    pub fn attempt(&mut self, session: &mut Session, plan: &Plan) -> Result<Result<Outcome>> {
        let request = TestRequest {
            plan: serde_json::json!(plan.to_settings()),
            rails: self.rails.clone(),
            given: Default::default(),
        };
        self.channel.send(&Message::Attempt(Box::new(request)));
        session.attempt(
            &mut self.channel,
            RailPairs {
                local: &self.rails,
                remote: &self.peer_rails,
            },
            |_| Ok(plan.clone()),
        )
    }

    /// Tells the server how it all ended, and passes that on.
    pub fn leave(mut self, ending: Result<()>) -> Result<()> {
        if ending.is_ok() {
            self.channel.send(&Message::Bye);
        }
        self.channel.close_with(ending.as_ref().err());
        ending
    }

    fn run_once(mut self, session: &mut Session) -> Result<()> {
        let ending = self
            .settle(&session.job.draft)
            .and_then(|plan| self.run(session, &plan));
        self.leave(ending)
    }
}
