//! `rdmabench serve`, with real clients and with mock ones.

mod door;
mod limits;
mod mock;
mod protocol;
mod runs;

use crate::common::job::{Finished, Job, poll};
use crate::common::null::Null;

/// A server on a loopback port of its own choice.
struct Serve {
    null: Null,
    job: Job,
}

impl Serve {
    fn start(flags: &str) -> Self {
        Self::after("", flags)
    }

    /// `setup` is shell that runs first.
    fn after(setup: &str, flags: &str) -> Self {
        let mut null = Null::new();
        let mut job = null.spawn(&format!(
            "{setup}\nexec rdmabench serve -p 0 --bind 127.0.0.1 --ready-file ready {flags}"
        ));
        job.wait_for("listening on port");
        let ready =
            poll(60, || std::fs::read_to_string(null.file("ready")).ok()).expect("no ready file");
        null.port = ready.trim_end().parse().unwrap();
        Self { null, job }
    }

    fn start_client(&self, arguments: &str) -> Job {
        self.null
            .start(&format!("{arguments} -p {} 127.0.0.1", self.null.port))
    }

    #[track_caller]
    fn client(&self, arguments: &str) -> Finished {
        self.start_client(arguments).wait()
    }

    fn mock(&self) -> mock::Mock {
        mock::Mock::client(self.null.port)
    }

    /// The log, once it has this many lines.
    #[track_caller]
    fn log(&self, lines: usize) -> Vec<String> {
        let log = poll(60, || {
            Some(self.job.stdout()).filter(|log| log.matches('\n').count() >= lines)
        });
        let log: Vec<_> = log
            .unwrap_or_else(|| self.job.stdout())
            .lines()
            .map(String::from)
            .collect();
        assert_eq!(log.len(), lines, "{:?}", self.job);
        log
    }

    /// A line of /proc's account of the server, in bytes.
    fn memory(&self, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.job.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap()
            << 10
    }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in {text:?}");
}
