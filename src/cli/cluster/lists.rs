//! Reading what `--hosts` and `--pairs` name.

use std::fs::File;
use std::path::Path;

use crate::cluster::names::{self, NamedPair};
use crate::model::error::{Result, bail, error};
use crate::text::input::read_capped;

const MAX_LIST_MIB: u64 = 32;

/// The text of a host or pair file, in whichever Unicode encoding an editor gave it.
fn read_list(flag: &str, path: &Path) -> Result<String> {
    let shown = path.display();
    let unreadable = |cause: std::io::Error| error!(Usage, "cannot read {flag} {shown}: {cause}");
    let file = File::open(path).map_err(unreadable)?;
    let Some(bytes) = read_capped(file, MAX_LIST_MIB << 20).map_err(unreadable)? else {
        bail!(
            Usage,
            "{flag} {shown} is longer than the limit of {MAX_LIST_MIB} MiB"
        );
    };
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.into())
}

/// `given` is either a list of hosts or the path of a file that holds one.
pub fn hosts(given: &str) -> Result<Vec<String>> {
    let hosts = if given.contains('/') || Path::new(given).is_file() {
        names::hosts(&read_list("--hosts", given.as_ref())?)
            .map_err(|cause| error!(Usage, "--hosts {given} {cause}"))?
    } else {
        names::hosts(given).map_err(|cause| error!(Usage, "--hosts {cause}"))?
    };
    if hosts.len() < 2 {
        bail!(
            Usage,
            "--hosts {given} is neither a list of two or more hosts nor a file that holds them"
        );
    }
    Ok(hosts)
}

/// The file's name, for messages, and its pairs.
pub fn pairs(path: &Path) -> Result<(String, Vec<NamedPair>)> {
    let shown = path.display().to_string();
    let text = read_list("--pairs", path)?;
    let pairs = names::pairs(&text).map_err(|cause| error!(Usage, "--pairs {shown} {cause}"))?;
    Ok((shown, pairs))
}
