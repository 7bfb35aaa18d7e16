//! Fitting text to a terminal, which by itself would break a line in the middle of a word or number.

use console::{Term, measure_text_width};

/// A terminal that reports fewer columns has not been told its size.
const MIN_COLUMNS: usize = 20;

/// How many columns a line may take. A file or pipe has no limit, so that a sentence stays on one line for grep.
#[derive(Clone, Copy)]
pub struct Width(pub(super) usize);

impl Width {
    pub const ANY: Self = Self(usize::MAX);

    pub fn of_stdout() -> Self {
        Self::of(&Term::stdout())
    }

    pub fn of_stderr() -> Self {
        Self::of(&Term::stderr())
    }

    /// `COLUMNS` overrides the terminal, as it does for `man` and `ps`.
    fn of(terminal: &Term) -> Self {
        let asked = std::env::var("COLUMNS")
            .ok()
            .and_then(|text| text.parse().ok());
        let columns = asked.or_else(|| Some(terminal.size_checked()?.1.into()));
        columns
            .filter(|columns| *columns >= MIN_COLUMNS)
            .map_or(Self::ANY, Self)
    }

    pub fn columns(self) -> usize {
        self.0
    }

    /// Breaks each long line between words. Its further lines are indented by `hang`, or a little more than
    /// the line itself if it has an indent.
    pub fn wrap(self, text: &str, hang: usize) -> String {
        let mut wrapped = Vec::new();
        for line in text.split('\n') {
            let indent = line.len() - line.trim_start_matches(' ').len();
            let hang = if indent > 0 { hang.max(indent) } else { hang };
            wrapped.extend(lines(line, self.0, hang.min(self.0 / 2)));
        }
        wrapped.join("\n")
    }
}

/// A word that is longer than a line stays whole.
pub(super) fn lines(text: &str, columns: usize, hang: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut line = String::new();
    let mut taken = 0;
    for piece in pieces(text, columns - hang) {
        let word = piece.trim_start_matches(' ');
        if !line.is_empty() && taken + measure_text_width(piece) > columns {
            lines.push(std::mem::replace(&mut line, format!("{:hang$}{word}", "")));
            taken = hang + measure_text_width(word);
        } else {
            line += piece;
            taken += measure_text_width(piece);
        }
    }
    lines.push(line);
    lines
}

/// The words, each with the spaces before it. A number stays with the word before it where both fit in
/// `room`, since scripts take a line that starts with a number for a row of the table.
fn pieces(text: &str, room: usize) -> Vec<&str> {
    let bytes = text.as_bytes();
    let word_ends = (1..text.len()).filter(|&at| bytes[at] == b' ' && bytes[at - 1] != b' ');
    let mut pieces = Vec::new();
    let mut start = 0;
    for end in word_ends {
        let next_word = text[end..].split_whitespace().next().unwrap_or_default();
        let is_number = next_word.starts_with(|letter: char| letter.is_ascii_digit());
        if !is_number || end - start + 1 + next_word.len() > room {
            pieces.push(&text[start..end]);
            start = end;
        }
    }
    pieces.push(&text[start..]);
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_breaks_between_words_and_not_before_a_number() {
        let text = "local  a  rxe0 port 1  GID 3 RoCE\n    Try: a longer run than this";
        assert_eq!(
            Width(26).wrap(text, 2),
            "local  a  rxe0 port 1\n  GID 3 RoCE\n    Try: a longer run than\n    this"
        );
        assert_eq!(Width::ANY.wrap(text, 2), text);
    }

    #[test]
    fn no_word_is_lost_or_cut_and_every_line_fits() {
        let mut random = fastrand::Rng::with_seed(1);
        for columns in 20..100 {
            let mut word = || ["µs", "12.5", "retransmissions", "↔", "8", ""][random.usize(..6)];
            let text = (0..60).map(|_| word()).collect::<Vec<_>>().join(" ");
            let wrapped = Width(columns).wrap(text.trim(), 4);
            assert!(wrapped.split_whitespace().eq(text.split_whitespace()));
            assert!(
                wrapped.lines().all(|line| line.chars().count() <= columns),
                "{wrapped}"
            );
        }
    }
}
