//! The control connection of a suite. It is kept from run to run, and made anew after a failure or for another path.

use std::time::{Duration, Instant};

use super::Combination;
use crate::model::error::{Error, Kind, Result, bail};
use crate::model::report::Report;
use crate::model::spec::{LocalOptions, Role};
use crate::session::{Client, Job, Observer, Session};

pub struct Link {
    /// None runs both ends in this process.
    host: Option<String>,
    open: Option<Connection>,
    has_connected: bool,
    has_one_path: bool,
    /// Paths on which no server answered. They are not tried again, since each try would take a time-out.
    unreachable: Vec<(LocalOptions, Error)>,
}

struct Connection {
    client: Client,
    /// The options that it was made with.
    path: LocalOptions,
    since: Instant,
}

impl Connection {
    /// Whether a run of this length would end well before the server's `--max-duration` ends the connection.
    fn has_time_for(&self, run: Duration) -> bool {
        let cap = self.client.duration_cap();
        cap.is_none_or(|cap| self.since.elapsed() + run < cap.mul_f64(0.75))
    }
}

/// Whether one connection can serve both. The other options are applied anew for each run.
fn is_same_path(one: &LocalOptions, other: &LocalOptions) -> bool {
    let secret = |local: &LocalOptions| local.secret.clone().map(|secret| secret.0);
    one.rails == other.rails
        && one.all_ports == other.all_ports
        && one.own_server_rails == other.own_server_rails
        && one.exchange == other.exchange
        && one.control_port == other.control_port
        && one.bind_address == other.bind_address
        && one.prefer_ipv6 == other.prefer_ipv6
        && one.link_layer == other.link_layer
        && one.timeout == other.timeout
        && secret(one) == secret(other)
}

/// Whether a server that one combination cannot reach is out of reach for all.
pub fn has_one_path(combinations: &[Combination]) -> bool {
    let mut neighbours = combinations.windows(2);
    neighbours.all(|two| is_same_path(&two[0].job.local, &two[1].job.local))
}

impl Link {
    pub fn new(host: Option<String>, has_one_path: bool) -> Self {
        Self {
            host,
            open: None,
            has_connected: false,
            has_one_path,
            unreachable: Vec::new(),
        }
    }

    /// Measures each size of the job once. The second result is an error if no further run can follow.
    pub fn run_once(&mut self, job: &Job, observer: &mut dyn Observer) -> (Report, Result<()>) {
        let mut job = job.clone();
        job.draft.settings.repeat = 1;
        let mut session = Session::new(&job, Role::Client, observer);
        let outcome = match self.host.clone() {
            Some(host) => self.run_against(&host, &mut session),
            None => run_with_own_server(&mut session),
        };
        let ending = match &outcome {
            Err(cause) if cause.is_signal() => Err(cause.clone()),
            Err(cause) if self.has_one_path && !self.unreachable.is_empty() => Err(cause.clone()),
            _ => Ok(()),
        };
        let mut report = session.report;
        if let Err(cause) = outcome {
            report.fail(cause);
        }
        (report, ending)
    }

    fn run_against(&mut self, host: &str, session: &mut Session) -> Result<()> {
        let job = session.job;
        let length = Duration::from_secs_f64(super::pace::timed_seconds(job));
        let suits = |open: &mut Connection| {
            is_same_path(&open.path, &job.local) && open.has_time_for(length)
        };
        let mut connection = match self.open.take_if(suits) {
            Some(connection) => connection,
            None => self.connect(host, session)?,
        };
        match connection.client.try_run(session) {
            Ok(refusal) => {
                self.open = Some(connection);
                refusal
            }
            Err(cause) => connection.client.leave(Err(cause)),
        }
    }

    fn connect(&mut self, host: &str, session: &mut Session) -> Result<Connection> {
        let path = session.job.local.clone();
        let mut known = self.unreachable.iter();
        if let Some((_, cause)) = known.find(|(known, _)| is_same_path(known, &path)) {
            return Err(cause.clone());
        }
        if self.open.is_some() {
            // A server for one run ends with its connection, so that is not given up for a device that is absent.
            session.check_own_options()?;
            self.leave(None);
        }
        match self.enter(host, session) {
            Ok(client) => {
                self.has_connected = true;
                let since = Instant::now();
                Ok(Connection {
                    client,
                    path,
                    since,
                })
            }
            // This host's device refused the combination, and may take the next.
            Err(cause) if matches!(cause.kind, Kind::Usage | Kind::Resource) => Err(cause),
            Err(cause) => {
                self.unreachable.push((path, cause.clone()));
                Err(cause)
            }
        }
    }

    fn enter(&self, host: &str, session: &mut Session) -> Result<Client> {
        match session.enter_server(host) {
            Err(cause) if self.has_connected && cause.kind == Kind::Peer => bail!(
                Peer,
                "cannot connect again: {cause}. A server for one run ends with its first connection, \
                 and `rdmabench serve` stays"
            ),
            entered => entered,
        }
    }

    /// Says goodbye, or tells the server why the suite has ended early.
    pub fn leave(&mut self, cause: Option<&Error>) {
        if let Some(connection) = self.open.take() {
            let _ = connection.client.leave(cause.cloned().map_or(Ok(()), Err));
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
