//! The flows so far, kept on disk and not in memory. After every round the file is a whole report.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use crate::model::error::{Error, Result, error};
use crate::model::report::cluster::{ClusterReport, Flow, Standing};
use crate::text::output::Destination;

const SYNC_PERIOD: Duration = Duration::from_secs(1);
/// Only a key of the top level has this indent, and no string holds a line break.
const FLOWS_KEY: &str = "\n  \"flows\": [";

/// The report's text before its flows and after them. The flows go between, one on each line.
fn halves(report: &ClusterReport) -> (String, String) {
    let text = serde_json::to_string_pretty(report).expect("a report has only text keys");
    let (head, tail) = text
        .split_once(FLOWS_KEY)
        .expect("a cluster's report has flows");
    (format!("{head}{FLOWS_KEY}"), format!("\n  {tail}\n"))
}

fn write_flow(out: &mut impl Write, flow: &Flow, is_first: bool) -> std::io::Result<()> {
    out.write_all(if is_first { b"\n    " } else { b",\n    " })?;
    Ok(serde_json::to_writer(out, flow)?)
}

fn unwritable(cause: std::io::Error) -> Error {
    error!(
        Resource,
        "cannot keep the finished rounds on disk: {cause}; free space, or give --json a file elsewhere"
    )
}

pub struct Journal {
    file: File,
    /// Where the flows start and end.
    span: std::ops::Range<u64>,
    tail: String,
    count: usize,
    synced_at: Instant,
}

impl Journal {
    /// The journal is the `--json` file itself where that is a regular file, and otherwise a nameless one.
    pub fn create(report: &ClusterReport, json: Option<&Destination>) -> Result<Self> {
        let mut unfinished = report.clone();
        unfinished.fail(error!(
            Other,
            "the run is still going, or its coordinator died; these rounds had finished"
        ));
        let (head, tail) = halves(&unfinished);
        let file = match json {
            Some(json @ Destination::File(path)) => {
                json.write(format!("{head}{tail}").as_bytes())?;
                File::options().read(true).write(true).open(path)
            }
            _ => tempfile::tempfile(),
        };
        let span = head.len() as u64..head.len() as u64;
        Ok(Self {
            file: file.map_err(unwritable)?,
            span,
            tail,
            count: 0,
            synced_at: Instant::now(),
        })
    }

    /// One write replaces the closing brackets with the flows and new brackets.
    pub fn append(&mut self, flows: &[Flow]) -> Result<()> {
        let mut bytes = Vec::new();
        for (flow, index) in flows.iter().zip(self.count..) {
            write_flow(&mut bytes, flow, index == 0).map_err(unwritable)?;
        }
        let length = bytes.len() as u64;
        bytes.extend(self.tail.as_bytes());
        if let Err(cause) = self.file.write_all_at(&bytes, self.span.end) {
            // A full disk still has room for what the file held before.
            let _ = self.file.write_all_at(self.tail.as_bytes(), self.span.end);
            let _ = self.file.set_len(self.span.end + self.tail.len() as u64);
            return Err(unwritable(cause));
        }
        self.span.end += length;
        self.count += flows.len();
        if self.synced_at.elapsed() > SYNC_PERIOD {
            self.file.sync_data().map_err(unwritable)?;
            self.synced_at = Instant::now();
        }
        Ok(())
    }

    fn try_each(&self, mut visit: impl FnMut(Flow) -> std::io::Result<()>) -> std::io::Result<()> {
        let mut reader = BufReader::new(&self.file);
        reader.seek(SeekFrom::Start(self.span.start))?;
        // Each flow follows a line break, so the first line read is empty.
        for line in reader.lines().skip(1).take(self.count) {
            let flow = serde_json::from_str(line?.trim_end_matches(','))?;
            visit(flow)?;
        }
        Ok(())
    }

    pub fn each(&self, visit: &mut dyn FnMut(&Flow)) -> Result<()> {
        let read = self.try_each(|flow| {
            visit(&flow);
            Ok(())
        });
        read.map_err(|cause| error!(Other, "cannot read back the finished rounds: {cause}"))
    }

    /// Writes `report`, which holds no flows itself, with those of the journal.
    pub fn publish(
        &self,
        report: &ClusterReport,
        to: &Destination,
        verdict: impl Fn(&Flow) -> Standing,
    ) -> Result<()> {
        let (head, tail) = halves(report);
        let mut is_first = true;
        to.write_with(|out| {
            let mut out = BufWriter::new(out);
            out.write_all(head.as_bytes())?;
            self.try_each(|mut flow| {
                flow.verdict = Some(verdict(&flow));
                write_flow(&mut out, &flow, is_first)?;
                is_first = false;
                Ok(())
            })?;
            out.write_all(tail.as_bytes())?;
            out.flush()
        })
    }
}
