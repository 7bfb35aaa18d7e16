//! Finding and reading the report files that a user names.

mod limits;
mod parse;
mod perftest;
mod perftest_log;
mod shape;
mod sift;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use self::parse::{Loaded, parse};
use crate::analysis::stored::{Documents, Stored, StoredCluster};
use crate::model::error::{Result, bail, error};
use crate::text::input::read_capped;
use crate::text::output::{self, printable};

const MAX_MIB: u64 = 512;
const MAX_READERS: usize = 4;

/// Why a file is refused, worded to follow its name.
pub type Refusal = String;

/// A folder stands for the `.json` files in it.
pub fn load(paths: &[PathBuf]) -> Result<Documents> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            files.extend(files_in(path)?);
        } else {
            files.push(path.clone());
        }
    }
    // A file of the wrong kind is an error if the user named it, and a warning if a folder held it.
    let named: HashSet<_> = paths.iter().collect();
    let mut documents = Documents::default();
    for ((file, name), loaded) in files.iter().zip(short_names(&files)).zip(read_all(&files)) {
        let path = file.display().to_string();
        match loaded.map_err(|refusal| error!(Usage, "{path} {refusal}"))? {
            Loaded::Run(run) => documents.runs.push(Stored { path, name, ..*run }),
            Loaded::Cluster(run) => documents
                .clusters
                .push(StoredCluster { path, name, ..*run }),
            Loaded::Unplottable(command) if named.contains(file) => {
                bail!(
                    Usage,
                    "{path} was written by {command} and holds no test results; give the --json file of a test"
                )
            }
            Loaded::Unplottable(command) => {
                output::warn(format_args!(
                    "left out {}, which was written by {command}",
                    printable(&path)
                ));
            }
        }
    }
    if !documents.runs.is_empty() {
        for StoredCluster { path, .. } in documents.clusters.drain(..) {
            if named.contains(&PathBuf::from(&path)) {
                bail!(
                    Usage,
                    "{path} is of a cluster, and others are of two hosts; give one kind at a time"
                );
            }
            output::warn(format_args!(
                "left out {}, which is of a cluster; give it by itself",
                printable(&path)
            ));
        }
    } else if documents.clusters.is_empty() {
        let paths: Vec<_> = paths
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        bail!(
            Usage,
            "found no report of a test in {}; write one with --json",
            paths.join(", ")
        );
    }
    Ok(documents)
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = folder
        .read_dir()
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> =
        listed.map_err(|cause| error!(Usage, "cannot list {}: {cause}", folder.display()))?;
    files.retain(|file| is_json(file) && !is_hidden(file));
    // A pipe or a device could keep us waiting for ever, so it is read only if the user names it.
    let is_special = |file: &mut PathBuf| file.metadata().is_ok_and(|found| !found.is_file());
    for file in files.extract_if(.., is_special) {
        output::warn(format_args!(
            "left out {}, which is not a regular file",
            printable(&file.display().to_string())
        ));
    }
    if files.is_empty() {
        bail!(
            Usage,
            "the folder {} holds no .json file; name the reports, or their folder",
            folder.display()
        );
    }
    files.sort();
    Ok(files)
}

fn is_json(file: &Path) -> bool {
    file.extension()
        .is_some_and(|ending| ending.eq_ignore_ascii_case("json"))
}

fn is_hidden(file: &Path) -> bool {
    file.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// The deepest folder that holds all the files.
fn common_folder(files: &[PathBuf]) -> Option<&Path> {
    let mut folders = files.first()?.ancestors().skip(1);
    folders.find(|folder| files.iter().all(|file| file.starts_with(folder)))
}

/// Each path without `.json` and without the common folder. A repeated name gets a number.
fn short_names(files: &[PathBuf]) -> Vec<String> {
    let common = common_folder(files);
    let mut uses = HashMap::new();
    let mut names = Vec::new();
    for file in files {
        let relative = common.and_then(|folder| file.strip_prefix(folder).ok());
        let mut path = relative.unwrap_or(file).to_path_buf();
        if is_json(&path) {
            path = path.with_extension("");
        }
        let name = path.display().to_string();
        let count = uses.entry(name.clone()).or_insert(0);
        *count += 1;
        names.push(match *count {
            1 => name,
            count => format!("{name} ({count})"),
        });
    }
    names
}

/// Reads the files on a few threads, and returns them in the order given.
fn read_all(files: &[PathBuf]) -> Vec<Result<Loaded, Refusal>> {
    // A chart of one run needs about a point for each pixel. With many runs, each keeps fewer.
    let max_intervals = (20_000 / files.len().max(1)).clamp(100, 1000);
    let readers = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MAX_READERS);
    std::thread::scope(|scope| {
        let shares = files.chunks(files.len().div_ceil(readers).max(1));
        let read_share = |share: &[PathBuf]| {
            share
                .iter()
                .map(|file| read(file, max_intervals))
                .collect::<Vec<_>>()
        };
        let readers: Vec<_> = shares
            .map(|share| scope.spawn(move || read_share(share)))
            .collect();
        readers
            .into_iter()
            .flat_map(|reader| reader.join().expect("a reader panicked"))
            .collect()
    })
}

fn read(file: &Path, max_intervals: usize) -> Result<Loaded, Refusal> {
    let bytes = bytes_of(file)?;
    // This follows a byte order mark, so a file saved as UTF-16 is read too.
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    let mut loaded = parse(&text)?;
    if let Loaded::Run(run) = &mut loaded {
        run.thin(max_intervals);
    }
    Ok(loaded)
}

fn bytes_of(file: &Path) -> Result<Vec<u8>, Refusal> {
    let unreadable = |cause: std::io::Error| format!("cannot be read: {cause}");
    let too_large = || {
        format!("is larger than the limit of {MAX_MIB} MiB for one report; record fewer intervals")
    };
    let max_bytes = MAX_MIB << 20;
    let path = if file == Path::new("-") {
        Path::new("/dev/stdin")
    } else {
        file
    };
    let source = std::fs::File::open(path).map_err(unreadable)?;
    // A regular file can be refused without reading it. A pipe states no length.
    if source.metadata().map_err(unreadable)?.len() > max_bytes {
        return Err(too_large());
    }
    let bytes = read_capped(source, max_bytes).map_err(unreadable)?;
    bytes.ok_or_else(too_large)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_only_what_tells_files_apart() {
        let names =
            |files: &[&str]| short_names(&files.iter().map(PathBuf::from).collect::<Vec<_>>());
        assert_eq!(names(&["/lab/fw-28.39.json"]), ["fw-28.39"]);
        assert_eq!(
            names(&["lab/old/a.json", "lab/new/a.JSON"]),
            ["old/a", "new/a"]
        );
        assert_eq!(names(&["a.json", "a.json", "/b.1"]), ["a", "a (2)", "/b.1"]);
    }
}
