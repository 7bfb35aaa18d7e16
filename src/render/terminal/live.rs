//! What goes to stderr and to side files during a run, around whatever prints the results.

use std::io::Write;

use indicatif::{ProgressBar, ProgressStyle};

use crate::model::error::Result;
use crate::model::qp_info::QpInfo;
use crate::model::report::{Interval, Outcome, Run, gbit_per_s};
use crate::session::{LiveProgress, Observer};
use crate::text::output::{self, Destination, printable};

const BAR_STEPS: u64 = 1000;
/// A shorter measurement gets no progress bar, which would only flicker.
const BAR_DELAY_SECONDS: f64 = 0.2;

pub struct Live<'a> {
    pub printer: &'a mut dyn Observer,
    /// Gets the port, once the server is listening.
    pub ready_file: Option<Destination>,
    /// Gets a line of JSON for each interval.
    pub json_lines: Option<Box<dyn Write>>,
    /// Whether to say on stderr that the server is listening, even if its port was given.
    pub announces: bool,
    /// Drawn only on a terminal.
    bar: Option<ProgressBar>,
}

impl<'a> Live<'a> {
    pub fn new(printer: &'a mut dyn Observer) -> Self {
        Self {
            printer,
            ready_file: None,
            json_lines: None,
            announces: true,
            bar: None,
        }
    }

    fn clear_bar(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }
}

/// A bar, or a spinner for a run whose length is unknown.
fn new_bar(share_done: Option<f64>) -> ProgressBar {
    let template = match share_done {
        Some(_) => "{bar:24} {percent:>3}% {wide_msg}",
        None => "{spinner} {wide_msg}",
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    ProgressBar::new(BAR_STEPS).with_style(style)
}

impl Drop for Live<'_> {
    fn drop(&mut self) {
        self.clear_bar();
    }
}

impl Observer for Live<'_> {
    fn listening(&mut self, port: u16) -> Result<()> {
        if self.announces {
            output::warn(format_args!("listening on port {port}"));
        }
        self.printer.listening(port)?;
        if let Some(file) = &self.ready_file {
            file.write(format!("{port}\n").as_bytes())?;
        }
        Ok(())
    }

    fn note(&mut self, text: &str) {
        self.clear_bar();
        output::warn(printable(text));
    }

    fn connected(&mut self, run: &Run, keys: [&[QpInfo]; 2]) {
        self.printer.connected(run, keys);
    }

    fn progress(&mut self, progress: LiveProgress) {
        let LiveProgress {
            size_bytes,
            messages,
            seconds,
            share_done,
        } = progress;
        if seconds < BAR_DELAY_SECONDS {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| new_bar(share_done));
        let rate = gbit_per_s(size_bytes, messages, seconds);
        let mpps = messages as f64 / seconds / 1e6;
        bar.set_position((share_done.unwrap_or(0.0) * BAR_STEPS as f64) as u64);
        bar.set_message(format!(
            "{size_bytes} B  {rate:.3} Gb/s  {mpps:.3} Mpps  {seconds:.0} s"
        ));
    }

    fn interval(&mut self, size_bytes: u32, interval: Interval) {
        self.clear_bar();
        self.printer.interval(size_bytes, interval);
        let Interval {
            start_seconds,
            seconds,
            messages,
        } = interval;
        let line = serde_json::json!({
            "size_bytes": size_bytes, "start_seconds": start_seconds, "seconds": seconds, "messages": messages,
            "gbit_per_s": gbit_per_s(size_bytes, messages, seconds), "mpps": messages as f64 / seconds / 1e6,
        });
        let Some(file) = &mut self.json_lines else {
            return;
        };
        if let Err(cause) = file.write_all(format!("{line}\n").as_bytes()) {
            self.json_lines = None;
            self.note(&format!("warning: --json-lines stops here: {cause}"));
        }
    }

    fn result(&mut self, run: &Run, outcome: &Outcome, samples_us: &[f64]) {
        self.clear_bar();
        self.printer.result(run, outcome, samples_us);
    }
}
