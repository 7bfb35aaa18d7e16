//! The control connection of a suite. It is kept from run to run, and made anew after a failure or for another path.

use super::Combination;
use crate::control::Greeting;
use crate::model::error::{Error, Kind, Result, bail};
use crate::model::report::Report;
use crate::model::spec::{LocalOptions, Role};
use crate::session::{Client, Job, Observer, Session};

pub struct Link<'a> {
    /// None runs both ends in this process.
    host: Option<&'a str>,
    /// The client, and the options that it connected with.
    open: Option<(Client, LocalOptions)>,
    has_connected: bool,
    has_one_path: bool,
    /// Paths on which no server answered. They are not tried again, since each try would take a time-out.
    unreachable: Vec<(LocalOptions, Error)>,
}

/// Whether one connection can serve both. The other options are applied anew for each run.
fn is_same_path(one: &LocalOptions, other: &LocalOptions) -> bool {
    let secret = |local: &LocalOptions| local.secret.clone().map(|secret| secret.0);
    one.rails == other.rails
        && one.exchange == other.exchange
        && one.control_port == other.control_port
        && one.bind_address == other.bind_address
        && one.prefer_ipv6 == other.prefer_ipv6
        && one.link_layer == other.link_layer
        && secret(one) == secret(other)
}

impl<'a> Link<'a> {
    pub fn new(host: Option<&'a str>, combinations: &[Combination]) -> Self {
        let mut neighbours = combinations.windows(2);
        Self {
            host,
            open: None,
            has_connected: false,
            has_one_path: neighbours.all(|two| is_same_path(&two[0].job.local, &two[1].job.local)),
            unreachable: Vec::new(),
        }
    }

    /// Measures each size of the job once. The second result is an error if no further run can follow.
    pub fn run_once(&mut self, job: &Job, observer: &mut dyn Observer) -> (Report, Result<()>) {
        let mut job = job.clone();
        job.draft.settings.repeat = 1;
        let mut session = Session::new(&job, Role::Client, observer);
        let outcome = match self.host {
            Some(host) => self.run_against(host, &mut session),
            None => run_with_own_server(&mut session),
        };
        let is_out_of_paths = self.has_one_path && !self.unreachable.is_empty();
        let ending = match &outcome {
            Err(cause) if cause.is_signal() || is_out_of_paths => Err(cause.clone()),
            _ => Ok(()),
        };
        let mut report = session.report;
        if let Err(cause) = outcome {
            report.fail(cause);
        }
        (report, ending)
    }

    fn run_against(&mut self, host: &str, session: &mut Session) -> Result<()> {
        let local = &session.job.local;
        let reusable = self.open.take_if(|(_, path)| is_same_path(path, local));
        let mut client = match reusable {
            Some((client, _)) => client,
            None => self.connect(host, session)?,
        };
        match client.try_run(session) {
            Ok(refusal) => {
                self.open = Some((client, local.clone()));
                refusal
            }
            Err(cause) => client.leave(Err(cause)),
        }
    }

    fn connect(&mut self, host: &str, session: &mut Session) -> Result<Client> {
        let local = &session.job.local;
        let mut known = self.unreachable.iter();
        if let Some((_, cause)) = known.find(|(path, _)| is_same_path(path, local)) {
            return Err(cause.clone());
        }
        let connected = self.dial(host, session);
        match &connected {
            Ok(_) => self.has_connected = true,
            // The device refused this combination, and may take the next.
            Err(cause) if cause.kind == Kind::Usage => {}
            Err(cause) => self.unreachable.push((local.clone(), cause.clone())),
        }
        connected
    }

    fn dial(&mut self, host: &str, session: &mut Session) -> Result<Client> {
        // The old connection is given up only once this host has nothing against the new one.
        let approach = session.approach(host)?;
        self.leave(None);
        let (channel, greeting, rails) = match session.dial(approach) {
            Err(cause) if self.has_connected && cause.kind == Kind::Peer => bail!(
                Peer,
                "cannot connect again: {cause}. A server for one run ends with its first connection, \
                 and `rdmabench serve` stays"
            ),
            dialled => dialled?,
        };
        if greeting != Greeting::Native {
            bail!(
                Peer,
                "{host} runs perftest, which takes one fixed test; start `rdmabench serve` there"
            );
        }
        Client::enter(session, channel, rails)
    }

    /// Says goodbye, or tells the server why the suite has ended early.
    pub fn leave(&mut self, cause: Option<&Error>) {
        if let Some((client, _)) = self.open.take() {
            let _ = client.leave(cause.cloned().map_or(Ok(()), Err));
        }
    }
}

/// Each run has a server of its own, so that flags such as `--posting` reach both ends, as in a single test.
fn run_with_own_server(session: &mut Session) -> Result<()> {
    session.with_own_server(|session, mut client| {
        let outcome = client.try_run(session);
        client.leave(outcome.and_then(|refusal| refusal))
    })
}
