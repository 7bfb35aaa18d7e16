//! Remarks that a run makes on its way: a choice that the tool made, or something to beware of.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    Info(String),
    /// The result may not be what the user expects.
    Warning(String),
}

/// The form in which a note is printed and stored.
impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Info(text) => out.write_str(text),
            Self::Warning(text) => write!(out, "warning: {text}"),
        }
    }
}
