//! Bytes leaving the program: terminal lines that cannot panic, and files that are never half written.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::model::error::{Result, bail, error};

/// Makes text from a peer or a file safe for one line of a terminal or log.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => safe.push(character),
            _ => safe.extend(character.escape_debug()),
        }
    }
    safe
}

/// Prints a line on stdout. A reader that has gone away must not end a run whose report is still to be written.
pub fn print(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// Prints a line on stderr, under the program's name.
pub fn warn(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "rdmabench: {line}");
}

/// Where a document goes. It is checked when made, so that a bad path is found before a measurement is.
#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    Stdout,
    /// A regular file, replaced in one step.
    File(PathBuf),
    /// A pipe or device, which renaming would destroy.
    Stream(PathBuf),
}

impl Destination {
    /// `-` is stdout. `flag` names the option in messages.
    pub fn checked(flag: &str, path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::Stdout);
        }
        let shown = path.display();
        let target = match path.metadata() {
            Ok(found) if found.is_dir() => {
                bail!(Usage, "{flag} {shown} is a folder; name a file in it")
            }
            Ok(found) if !found.is_file() => return Ok(Self::Stream(path.into())),
            Ok(_) => path
                .canonicalize()
                .map_err(|cause| error!(Usage, "{flag} {shown}: {cause}"))?,
            Err(_) if path.file_name().is_none() || path.to_string_lossy().ends_with('/') => {
                bail!(Usage, "{flag} '{shown}' names no file; give a file name")
            }
            Err(_) => path.into(),
        };
        match temporary_beside(&target) {
            Ok(_) => Ok(Self::File(target)),
            Err(cause) => {
                bail!(
                    Usage,
                    "cannot write {flag} {shown}: {}; name a file in a writable folder",
                    cause.kind()
                )
            }
        }
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.write_with(|out| out.write_all(bytes))
    }

    /// For a document too large to hold in memory.
    pub fn write_with(
        &self,
        fill: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
    ) -> Result<()> {
        let (path, outcome) = match self {
            Self::Stdout => {
                let _ = fill(&mut std::io::stdout());
                return Ok(());
            }
            Self::Stream(path) => (
                path,
                std::fs::File::create(path).and_then(|mut stream| fill(&mut stream)),
            ),
            Self::File(path) => (path, replace(path, fill)),
        };
        outcome.map_err(|cause| error!(Other, "cannot write {}: {cause}", path.display()))
    }

    pub fn write_json(&self, document: &impl serde::Serialize) -> Result<()> {
        let mut bytes = serde_json::to_vec_pretty(document)
            .map_err(|cause| error!(Other, "cannot encode: {cause}"))?;
        bytes.push(b'\n');
        self.write(&bytes)
    }
}

fn temporary_beside(path: &Path) -> std::io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(Path::new("."));
    tempfile::Builder::new()
        .prefix(".rdmabench")
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(folder)
}

/// Writes a temporary file and renames it, so that a reader sees the old file or all of the new one.
fn replace(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
) -> std::io::Result<()> {
    let mut temporary = temporary_beside(path)?;
    fill(&mut temporary)?;
    temporary.as_file().sync_data()?;
    temporary.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_words_are_kept() {
        assert_eq!(
            printable("a\x1b[2J\n\u{202e}'é'"),
            "a\\u{1b}[2J\\n\\u{202e}'é'"
        );
    }

    #[test]
    fn a_link_is_written_through_and_no_temporary_file_is_left() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("file");
        let link = folder.path().join("link");
        std::fs::write(&file, "old").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        Destination::checked("--json", &link)
            .unwrap()
            .write(b"new")
            .unwrap();
        assert_eq!(std::fs::read(&file).unwrap(), b"new");
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }
}
