//! The node name map of infiniband-diags, which names nodes by GUID. Unmanaged switches all have
//! the same description, so sites keep one.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use crate::model::error::{Result, bail, error};
use crate::model::spec;
use crate::text::input::read_capped;
use crate::text::output::{self, printable};

/// Where infiniband-diags looks when it is given no file.
const SITE_MAP: &str = "/etc/rdma/ib-node-name-map";
const MAX_MAP_MIB: u64 = 32;

/// Names by node GUID.
pub type NodeNames = HashMap<u64, String>;

/// Reads the named map, or else the site's, if there is one. Only a named map can fail a command.
pub fn load(named: Option<&Path>) -> Result<NodeNames> {
    if let Some(path) = named {
        return read(path);
    }
    let path = Path::new(SITE_MAP);
    if !path.exists() {
        return Ok(NodeNames::new());
    }
    Ok(read(path).unwrap_or_else(|cause| {
        let cause = printable(&cause.message);
        output::warn(format_args!("warning: {cause}; nodes keep their own names"));
        NodeNames::new()
    }))
}

fn read(path: &Path) -> Result<NodeNames> {
    let name = format!("the node name map {}", path.display());
    let unreadable = |cause: std::io::Error| error!(Usage, "cannot read {name}: {cause}");
    let file = File::open(path).map_err(unreadable)?;
    let Some(bytes) = read_capped(file, MAX_MAP_MIB << 20).map_err(unreadable)? else {
        bail!(
            Usage,
            "{name} is longer than the limit of {MAX_MAP_MIB} MiB"
        );
    };
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(&bytes);
    let mut names = NodeNames::new();
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let Some((guid, node_name)) = entry(line) else {
            bail!(
                Usage,
                "line {number} of {name} is not a GUID and a name, such as 0x0008f10400411a08 \"leaf 1\""
            );
        };
        // The first name of a GUID wins, as in infiniband-diags.
        names.entry(guid).or_insert_with(|| node_name.into());
    }
    Ok(names)
}

fn entry(line: &str) -> Option<(u64, &str)> {
    let (guid, rest) = line.split_once(char::is_whitespace)?;
    let guid = spec::integer(guid, 0..=u64::MAX).ok()?;
    let name = match rest.trim().strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?.0,
        None => rest.split('#').next()?.trim(),
    };
    (!name.is_empty()).then_some((guid, name))
}
