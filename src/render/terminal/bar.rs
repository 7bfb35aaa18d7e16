//! The progress bar. It draws through `text::output`, so that a terminal stopped by Ctrl-S stops no run.

use std::io;

use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle, TermLike};

use crate::text::output;

pub const STEPS: u64 = 1000;
const FRAMES_PER_SECOND: u8 = 20;

/// A bar, or a spinner for a run whose length is unknown. It is drawn only on a terminal.
pub fn new(share_done: Option<f64>) -> ProgressBar {
    if ProgressDrawTarget::stderr().is_hidden() {
        return ProgressBar::hidden();
    }
    let template = match share_done {
        Some(_) => "{bar:24} {percent:>3}% {wide_msg}",
        None => "{spinner} {wide_msg}",
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    let target = ProgressDrawTarget::term_like_with_hz(Box::new(Stderr), FRAMES_PER_SECOND);
    ProgressBar::with_draw_target(Some(STEPS), target).with_style(style)
}

#[derive(Debug)]
struct Stderr;

impl Stderr {
    /// `direction` is the last letter of the ANSI sequence, which would take a count of 0 for 1.
    fn move_cursor(&self, count: usize, direction: char) -> io::Result<()> {
        if count == 0 {
            return Ok(());
        }
        self.write_str(&format!("\x1b[{count}{direction}"))
    }
}

impl TermLike for Stderr {
    fn width(&self) -> u16 {
        let (_, columns) = Term::stderr().size();
        columns
    }

    fn move_cursor_up(&self, lines: usize) -> io::Result<()> {
        self.move_cursor(lines, 'A')
    }

    fn move_cursor_down(&self, lines: usize) -> io::Result<()> {
        self.move_cursor(lines, 'B')
    }

    fn move_cursor_right(&self, columns: usize) -> io::Result<()> {
        self.move_cursor(columns, 'C')
    }

    fn move_cursor_left(&self, columns: usize) -> io::Result<()> {
        self.move_cursor(columns, 'D')
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.write_str(&format!("{text}\n"))
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        output::draw(text.into());
        Ok(())
    }

    fn clear_line(&self) -> io::Result<()> {
        self.write_str("\r\x1b[2K")
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}
