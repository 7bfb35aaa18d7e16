//! A running ssh, and the stream to the process at its far end.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::greeting::{Greeting, MARK};
use super::program::{HAS_PROGRAM, LACKS_PROGRAM};
use crate::sys::wait;

/// How long a process has to end once its stdin is closed. ssh is then killed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const STDERR_TAIL_BYTES: u64 = 4000;
/// No login script prints this much in one line.
const MAX_LINE_BYTES: usize = 1 << 20;

/// Dropping it ends the remote process, and fails any call that waits on its [`Stream`].
pub struct Process {
    child: Child,
    socket: UnixStream,
    stderr: File,
    hung_up_at: Option<Instant>,
}

/// The remote process's stdin and stdout. Its calls block, so they are for a thread of their own.
pub struct Stream {
    pub socket: UnixStream,
    /// With `--copy-program`.
    program: Option<Arc<Vec<u8>>>,
}

impl Process {
    pub(super) fn start(
        mut command: Command,
        program: Option<Arc<Vec<u8>>>,
    ) -> io::Result<(Self, Stream)> {
        let (socket, far_end) = UnixStream::pair()?;
        let stream = Stream {
            socket: socket.try_clone()?,
            program,
        };
        let stderr = tempfile::tempfile()?;
        // In a group of its own, so that Ctrl-C reaches this process alone, which then ends the remote one in order.
        let child = command
            .process_group(0)
            .stdin(OwnedFd::from(far_end.try_clone()?))
            .stdout(OwnedFd::from(far_end))
            .stderr(stderr.try_clone()?)
            .spawn()?;
        Ok((
            Self {
                child,
                socket,
                stderr,
                hung_up_at: None,
            },
            stream,
        ))
    }

    /// How much it has printed on stderr.
    pub fn stderr_bytes(&self) -> u64 {
        self.stderr.metadata().map_or(0, |file| file.len())
    }

    /// The last lines of its stderr, without the first `skipped_bytes`.
    pub fn last_lines(&self, skipped_bytes: u64) -> Vec<String> {
        let start = self
            .stderr_bytes()
            .saturating_sub(STDERR_TAIL_BYTES)
            .max(skipped_bytes);
        let mut tail = [0; STDERR_TAIL_BYTES as usize];
        let length = self.stderr.read_at(&mut tail, start).unwrap_or(0);
        let tail = String::from_utf8_lossy(&tail[..length]);
        let lines = tail.lines().map(str::trim).filter(|line| !line.is_empty());
        lines.map(Into::into).collect()
    }

    /// How it ended, with its last words and the likely fix, if it has ended.
    pub fn exit_reason(&mut self) -> Option<String> {
        let status = self.child.try_wait().ok()??;
        let lines = self.last_lines(0);
        // clap follows its error with advice that is of no use here.
        let usage_error = lines.iter().find(|line| line.starts_with("error: "));
        let last_words = usage_error
            .or(lines.last())
            .map_or("nothing was printed", String::as_str);
        Some(format!(
            "ended with {status}: {last_words:.400}{}",
            fix(status, usage_error.is_some())
        ))
    }

    /// Closes its stdin, which tells it to end.
    pub fn hang_up(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        self.hung_up_at.get_or_insert_with(Instant::now);
    }

    /// Ends ssh at once. The remote process then finds its stdin closed.
    pub fn kill(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }

    /// Hangs up, and waits a moment for it to end.
    pub fn wait_briefly(&mut self) {
        self.hang_up();
        let deadline = self.hung_up_at.unwrap_or_else(Instant::now) + CLOSE_TIMEOUT;
        while matches!(self.child.try_wait(), Ok(None)) && wait::until(deadline).is_some() {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

fn fix(status: ExitStatus, is_usage_error: bool) -> &'static str {
    match status.code() {
        Some(127) => "; install it there, or give --remote-program or --copy-program",
        Some(2) if is_usage_error => {
            "; its rdmabench is older, so install this one or give --copy-program"
        }
        Some(255) => "; check that ssh logs in there without a prompt",
        _ => "",
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.wait_briefly();
        self.kill();
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl Stream {
    /// Reads a byte at a time, since what follows the line is for another reader.
    fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        let mut byte = [0];
        while byte != *b"\n" {
            if line.len() == MAX_LINE_BYTES {
                return Err(io::ErrorKind::InvalidData.into());
            }
            self.socket.read_exact(&mut byte)?;
            line.extend(byte);
        }
        Ok(String::from_utf8_lossy(&line).trim_end().into())
    }

    /// Sends the program if it is to be copied and the host lacks it. `on_progress` is told of each part.
    pub fn deliver_program(&mut self, mut on_progress: impl FnMut()) -> io::Result<()> {
        let Some(program) = self.program.take() else {
            return Ok(());
        };
        loop {
            let line = self.line()?;
            if line.ends_with(HAS_PROGRAM) {
                return Ok(());
            }
            if line.ends_with(LACKS_PROGRAM) {
                for part in program.chunks(64 << 10) {
                    self.socket.write_all(part)?;
                    on_progress();
                }
            }
        }
    }

    pub fn receive_greeting(&mut self) -> io::Result<Greeting> {
        loop {
            if let Some(greeting) = self.line()?.strip_prefix(MARK) {
                return Ok(serde_json::from_str(greeting)?);
            }
        }
    }
}
