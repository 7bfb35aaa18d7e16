//! Which rdmabench a host runs, and the shell line that runs it.

use std::path::PathBuf;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::model::error::{Result, error};

/// What [`COPY`] prints when it wants the program's bytes, and when it is about to run the program.
pub(super) const LACKS_PROGRAM: &str = "rdmabench-lacks-program";
pub(super) const HAS_PROGRAM: &str = "rdmabench-has-program";

// The scripts run under sh, whatever the login shell is. They hold no `'`, `!` or backslash, and are sent as one
// line, so that csh and fish pass them on unchanged.

/// Runs the path in `$1` if it exists, and otherwise the rdmabench in `PATH`.
const FIND: &str =
    r#"program=$1; shift; [ -x "$program" ] || program=rdmabench; exec "$program" "$@""#;

/// Runs the first rdmabench that has the digest in `$2`. If none has, it reads one of `$3` bytes from stdin.
/// The copy is renamed when it is whole, since hosts may share a home folder.
const COPY: &str = r#"path=$1 digest=$2 bytes=$3 machine=$4; shift 4;
    folder=${XDG_CACHE_HOME:-$HOME/.cache}/rdmabench/$digest;
    fail() { echo "$1" >&2; exit 1; };
    is_same() { [ -x "$1" ] && [ "$(sha256sum <"$1")" = "$digest  -" ]; };
    [ "$(uname -m)" = "$machine" ] || fail "it is $(uname -m), and cannot run a copy for $machine; install rdmabench there";
    for program in "$path" "$(command -v rdmabench)" "$folder/rdmabench"; do
        if is_same "$program"; then echo rdmabench-has-program; exec "$program" "$@"; fi;
    done;
    mkdir -p "$folder" && part=$(mktemp "$folder/part.XXXXXX") || fail "cannot write $folder; install rdmabench there";
    echo rdmabench-lacks-program;
    head -c "$bytes" >"$part" && chmod 755 "$part" && is_same "$part" && mv -f "$part" "$program" ||
        { rm -f "$part"; fail "the copy in $folder is damaged or may not be run; check for a full disk or noexec"; };
    echo rdmabench-has-program; exec "$program" "$@""#;

#[derive(Clone)]
pub enum Program {
    /// The one at this process's own path, or else the one in `PATH`.
    Installed { own_path: String },
    /// `--remote-program`.
    Named(String),
    /// `--copy-program`: these very bytes, which are sent to a host that lacks them.
    Copied {
        own_path: String,
        digest: String,
        bytes: Arc<Vec<u8>>,
    },
}

pub(super) fn own_path() -> Result<PathBuf> {
    std::env::current_exe().map_err(|cause| {
        error!(
            Usage,
            "cannot find this program: {cause}; give --remote-program"
        )
    })
}

fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// The words that run `script` under sh. Its parameters follow them.
fn under_sh(script: &str) -> Vec<String> {
    let lines: Vec<&str> = script.lines().map(str::trim).collect();
    vec!["sh".into(), "-c".into(), lines.join(" "), "sh".into()]
}

impl Program {
    pub fn choose(named: Option<&str>, is_to_be_copied: bool) -> Result<Self> {
        if let Some(path) = named {
            return Ok(Self::Named(path.into()));
        }
        let own_path = own_path()?.to_string_lossy().into();
        if !is_to_be_copied {
            return Ok(Self::Installed { own_path });
        }
        // This is the running program, even if its file has since been replaced.
        let bytes = std::fs::read("/proc/self/exe")
            .map_err(|cause| error!(Usage, "--copy-program cannot read this program: {cause}"))?;
        Ok(Self::Copied {
            own_path,
            digest: format!("{:x}", Sha256::digest(&bytes)),
            bytes: bytes.into(),
        })
    }

    pub(super) fn bytes(&self) -> Option<Arc<Vec<u8>>> {
        match self {
            Self::Copied { bytes, .. } => Some(bytes.clone()),
            _ => None,
        }
    }

    pub(super) fn shell_line(&self, arguments: &[&'static str]) -> String {
        let mut words = match self {
            // `exec` would take a leading hyphen for an option of its own.
            Self::Named(path) if path.starts_with('-') => vec![format!("./{path}")],
            Self::Named(path) => vec![path.clone()],
            Self::Installed { own_path } => [under_sh(FIND), vec![own_path.clone()]].concat(),
            Self::Copied {
                own_path,
                digest,
                bytes,
            } => {
                let machine = rustix::system::uname().machine().to_string_lossy().into();
                let parameters = vec![
                    own_path.clone(),
                    digest.clone(),
                    bytes.len().to_string(),
                    machine,
                ];
                [under_sh(COPY), parameters].concat()
            }
        };
        for word in &mut words {
            *word = quoted(word);
        }
        format!("exec {} {}", words.join(" "), arguments.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scripts_hold_nothing_that_a_login_shell_acts_on_inside_quotes() {
        for script in [FIND, COPY] {
            assert!(!under_sh(script)[2].contains(['\'', '!', '\\', '\n']));
        }
        assert!(COPY.contains(LACKS_PROGRAM) && COPY.contains(HAS_PROGRAM));
    }
}
