//! A command under test: running, finished, or one of a server and client pair.

use std::fmt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::NamedTempFile;

/// Generous, since it only ends tests that have already failed.
const DEADLINE_SECONDS: u64 = 120;

/// Asks until there is an answer, or `seconds` have passed.
pub fn poll<T>(seconds: u64, mut ask: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    loop {
        match ask() {
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(10)),
            answer => return answer,
        }
    }
}

/// Makes the command that sends a named signal to a process id.
type Signaller = dyn Fn(u32, &str) -> Command + Send + Sync;

/// A running command. Dropping it kills it.
pub struct Job {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    /// Sends the signal that it is given by name.
    signaller: Box<Signaller>,
    report: Option<PathBuf>,
}

impl Job {
    /// Starts `command` on this machine. `line` stands for it in messages.
    pub fn local(line: &str, command: &mut Command) -> Self {
        Self::start(line, command.process_group(0), |pid, signal| {
            let mut kill = Command::new("bash");
            kill.args(["-c", &format!("kill -s {signal} -- -{pid} 2>/dev/null")]);
            kill
        })
    }

    pub(super) fn start(
        line: &str,
        command: &mut Command,
        signaller: impl Fn(u32, &str) -> Command + Send + Sync + 'static,
    ) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        let child = command
            .spawn()
            .unwrap_or_else(|cause| panic!("cannot start {line}: {cause}"));
        Self {
            line: line.into(),
            child,
            stdout,
            stderr,
            signaller: Box::new(signaller),
            report: None,
        }
    }

    /// Names the JSON file that becomes [`Finished::report`].
    pub fn with_report(mut self, path: PathBuf) -> Self {
        self.report = Some(path);
        self
    }

    /// Its process on this machine: of use for a local job only.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Signals its process group: `"INT"`, `"KILL"`, `"STOP"`...
    pub fn signal(&self, name: &str) {
        (self.signaller)(self.child.id(), name).status().unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    /// Waits until stdout or stderr holds `text`, and returns that line.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        let found = poll(DEADLINE_SECONDS, || {
            let running = self.is_running();
            let printed = format!("{}\n{}", self.stdout(), self.stderr());
            let line = printed
                .lines()
                .find(|line| line.contains(text))
                .map(String::from);
            (line.is_some() || !running).then_some(line)
        });
        let Some(Some(line)) = found else {
            panic!("never printed {text:?}: {self:?}")
        };
        line
    }

    #[track_caller]
    pub fn wait(self) -> Finished {
        self.wait_within(DEADLINE_SECONDS)
    }

    #[track_caller]
    pub fn wait_within(mut self, seconds: u64) -> Finished {
        let Some(status) = poll(seconds, || self.child.try_wait().unwrap()) else {
            panic!("still running after {seconds} s: {self:?}")
        };
        let report = match self.report.as_ref().map(std::fs::read) {
            Some(Ok(bytes)) => {
                serde_json::from_slice(&bytes).unwrap_or_else(|cause| panic!("{cause}: {self:?}"))
            }
            _ => Value::Null,
        };
        let code = status
            .code()
            .or(status.signal().map(|signal| 128 + signal))
            .unwrap();
        Finished {
            line: self.line.clone(),
            code,
            stdout: self.stdout(),
            stderr: self.stderr(),
            report,
        }
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.is_running() {
            if std::thread::panicking() {
                eprintln!("left running: {self:?}");
            }
            self.signal("KILL");
            if poll(10, || self.child.try_wait().unwrap()).is_none() {
                let _ = self.child.kill();
                let _ = self.child.wait();
            }
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "\n$ {}\n{}{}", self.line, self.stdout(), self.stderr())
    }
}

pub struct Finished {
    line: String,
    /// As a shell gives it: 128 and the signal, if one ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    /// Null if none was asked for or written.
    pub report: Value,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == code, "expected exit {code}: {self:?}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// Expects `text` on stdout or stderr.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "expected {text:?}: {self:?}"
        );
        self
    }
}

impl fmt::Debug for Finished {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "\n$ {}\n{}{}[exit {}]\n",
            self.line, self.stdout, self.stderr, self.code
        )
    }
}

#[derive(Debug)]
pub struct Pair<End = Finished> {
    pub server: End,
    pub client: End,
}

impl Pair<Job> {
    /// Kills one end of an endless run once it shows its table. The other must fail, and blame its peer or the path.
    #[track_caller]
    pub fn assert_outlives_a_kill(mut self, kills_server: bool) {
        self.client.wait_for("Mpps");
        let (victim, survivor) = if kills_server {
            (self.server, self.client)
        } else {
            (self.client, self.server)
        };
        victim.signal("KILL");
        let survivor = survivor.wait().exits(1);
        let kind = survivor.report["error"]["kind"].as_str().unwrap();
        assert!(matches!(kind, "peer" | "transfer"), "{survivor:?}");
    }

    /// A server whose client failed may never hear of it. After 15 s it gets SIGTERM, and so exits 143.
    #[track_caller]
    pub fn wait(self) -> Pair {
        let Self { mut server, client } = self;
        let client = client.wait();
        if client.code != 0 && poll(15, || (!server.is_running()).then_some(())).is_none() {
            server.signal("TERM");
        }
        Pair {
            server: server.wait(),
            client,
        }
    }
}

impl Pair {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(
            self.server.code == 0 && self.client.code == 0,
            "expected both ends to succeed: {self:?}"
        );
        self
    }
}
