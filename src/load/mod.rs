//! Files to documents: what each one is, and why it is refused if it is none of ours.

mod perftest;

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::analysis::blame;
use crate::analysis::stored::Documents;
use crate::analysis::stored::Stored;
use crate::analysis::stored::StoredCluster;
use crate::model::error::{Result, bail, error};
use crate::model::report::cluster::ClusterReport;
use crate::model::report::{Document, SCHEMA};
use crate::text::output::{self, printable};

const MAX_MIB: u64 = 512;
const MAX_READERS: usize = 4;

enum Loaded {
    Run(Box<Stored>),
    Cluster(Box<ClusterReport>),
    /// One of ours that holds no measurement, with the command that wrote it.
    Unplottable(&'static str),
}

/// Why a file is refused, worded to follow its name.
pub type Refusal = String;

/// A folder stands for the `.json` files in it.
pub fn load(paths: &[PathBuf]) -> Result<Documents> {
    let mut files = Vec::new();
    for path in paths {
        files.extend(if path.is_dir() {
            files_in(path)?
        } else {
            vec![path.clone()]
        });
    }
    let named: HashSet<_> = paths.iter().collect();
    let mut documents = Documents::default();
    for ((file, name), loaded) in files.iter().zip(short_names(&files)).zip(read_all(&files)) {
        let path = file.display().to_string();
        match loaded.map_err(|refusal| error!(Usage, "{path} {refusal}"))? {
            Loaded::Run(run) => documents.runs.push(Stored { path, name, ..*run }),
            Loaded::Cluster(report) => documents.clusters.push(StoredCluster {
                path,
                name,
                report: *report,
            }),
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
    let hidden = |file: &Path| {
        file.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    files.retain(|file| {
        file.extension()
            .is_some_and(|ending| ending.eq_ignore_ascii_case("json"))
            && !hidden(file)
    });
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

/// Each path without its ending, and without the folders that all share.
fn short_names(files: &[PathBuf]) -> Vec<String> {
    let folders = files.first().map(|file| file.ancestors().skip(1));
    let shared = folders
        .into_iter()
        .flatten()
        .find(|folder| files.iter().all(|file| file.starts_with(folder)));
    let mut uses = HashMap::new();
    let name = |file: &PathBuf| {
        let path = shared
            .and_then(|folder| file.strip_prefix(folder).ok())
            .unwrap_or(file);
        let is_json = path
            .extension()
            .is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        let name = if is_json {
            path.with_extension("")
        } else {
            path.into()
        }
        .display()
        .to_string();
        match uses
            .entry(name.clone())
            .and_modify(|count| *count += 1)
            .or_insert(1)
        {
            1 => name,
            count => format!("{name} ({count})"),
        }
    };
    files.iter().map(name).collect()
}

fn read_all(files: &[PathBuf]) -> Vec<Result<Loaded, Refusal>> {
    // A lone line gets about a point per pixel. In a crowd, fewer do.
    let most_intervals = (20_000 / files.len().max(1)).clamp(100, 1000);
    let readers = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MAX_READERS);
    std::thread::scope(|scope| {
        let shares = files.chunks(files.len().div_ceil(readers).max(1));
        let read_share = |share: &[PathBuf]| {
            share
                .iter()
                .map(|file| read(file, most_intervals))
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

fn read(file: &Path, most_intervals: usize) -> Result<Loaded, Refusal> {
    let bytes = bytes_of(file)?;
    let mut loaded = parse(&encoding_rs::UTF_8.decode(&bytes).0)?;
    if let Loaded::Run(run) = &mut loaded {
        run.thin(most_intervals);
    }
    Ok(loaded)
}

fn bytes_of(file: &Path) -> Result<Vec<u8>, Refusal> {
    let unreadable = |cause: std::io::Error| format!("cannot be read: {cause}");
    let source = std::fs::File::open(if file == Path::new("-") {
        Path::new("/dev/stdin")
    } else {
        file
    });
    let source = source.map_err(unreadable)?;
    let (most, stated) = (MAX_MIB << 20, source.metadata().map_err(unreadable)?.len());
    let mut bytes = Vec::new();
    if stated <= most
        && source
            .take(most + 1)
            .read_to_end(&mut bytes)
            .map_err(unreadable)? as u64
            <= most
    {
        return Ok(bytes);
    }
    Err(format!(
        "is larger than the limit of {MAX_MIB} MiB for one report; record fewer intervals"
    ))
}

/// The top level of a document: its small parts in full, and only the names of those that may be huge.
struct Outline(Map<String, Value>);

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_map(Self(Map::new()))
    }
}

impl<'de> serde::de::Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: serde::de::MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            let value = match key.as_str() {
                "results" | "flows" => entries.next_value::<IgnoredAny>().map(|_| Value::Null)?,
                _ => entries.next_value()?,
            };
            self.0.insert(key, value);
        }
        Ok(self)
    }
}

fn parse(text: &str) -> Result<Loaded, Refusal> {
    let run = |run| Loaded::Run(Box::new(run));
    let mut outline = match serde_json::from_str::<Outline>(text) {
        Ok(Outline(outline)) => outline,
        Err(cause) if cause.is_syntax() && perftest::is_almost_json(text) => {
            return perftest::read_lines(text).map(run);
        }
        Err(cause) => return Err(not_json(text, &cause)),
    };
    match outline.get("schema").and_then(Value::as_str) {
        Some(SCHEMA) => {}
        Some(other) if other.starts_with("rdmabench/") => {
            return Err(format!(
                "has schema {other}, and this version reads {SCHEMA}; use a newer rdmabench"
            ));
        }
        None if outline.contains_key("test_info") => {
            return perftest::read_json(&typed(text)?).map(run);
        }
        _ => {
            return Err(format!(
                "is not a report of rdmabench or perftest: it lacks \"schema\": \"{SCHEMA}\""
            ));
        }
    }
    if outline.contains_key("flows") {
        let mut report = document(text, &outline)?;
        blame::stored(&mut report).map_err(|cause| cause.message)?;
        return Ok(Loaded::Cluster(Box::new(report)));
    }
    if let Some(command) = other_command(&outline) {
        return Ok(Loaded::Unplottable(command));
    }
    let report = document(text, &outline)?;
    outline.retain(|key, _| {
        ["test", "role", "labels", "settings", "local", "remote"].contains(&key.as_str())
    });
    Ok(run(Stored::new(report, &outline)))
}

/// Documents do not name their kind, so a key that only one command writes tells.
fn other_command(outline: &Map<String, Value>) -> Option<&'static str> {
    const SIGNS: [(&str, &str); 5] = [
        ("changes", "rdmabench compare"),
        ("checks", "rdmabench doctor"),
        ("peer", "rdmabench port"),
        ("forward", "rdmabench path"),
        ("subnet_manager", "rdmabench fabric"),
    ];
    if outline.contains_key("results") {
        return None;
    }
    let sign = SIGNS.iter().find(|(key, _)| outline.contains_key(*key));
    Some(sign.map_or("another rdmabench command", |(_, command)| command))
}

/// Reads the body apart from the shared keys: serde would buffer the whole of a flattened one.
fn document<Body: DeserializeOwned>(
    text: &str,
    outline: &Map<String, Value>,
) -> Result<Document<Body>, Refusal> {
    let shared =
        ["schema", "status", "error", "findings"].map(|key| (key, outline.get(key).cloned()));
    let shared: Document<Map<_, _>> =
        serde_json::from_value(relaxed(shared.into_iter().collect())).map_err(damaged)?;
    let body = typed(text)
        .or_else(|refusal| serde_json::from_value(relaxed(typed(text)?)).map_err(|_| refusal))?;
    Ok(Document {
        schema: shared.schema,
        status: shared.status,
        error: shared.error,
        findings: shared.findings,
        body,
    })
}

fn typed<T: DeserializeOwned>(text: &str) -> Result<T, Refusal> {
    serde_json::from_str(text).map_err(damaged)
}

fn damaged(cause: serde_json::Error) -> Refusal {
    format!("is a damaged report: {cause}; `rdmabench schema` prints what is expected")
}

/// Any figure may be null, which is the same as absent. A data frame writes counts back as `1000.0`.
fn relaxed(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(key, field)| (key, relaxed(field)))
            .collect(),
        Value::Array(items) => items.into_iter().map(relaxed).collect(),
        _ => match value.as_f64() {
            Some(real) if value.is_f64() && real == (real as u64) as f64 => (real as u64).into(),
            _ => value,
        },
    }
}

fn not_json(text: &str, cause: &serde_json::Error) -> Refusal {
    let mut documents = serde_json::Deserializer::from_str(text).into_iter::<Outline>();
    match text.trim_start().chars().next() {
        None => "is empty; the run may have been killed before it wrote its report".into(),
        Some('{') if cause.is_eof() => {
            format!("is truncated: it ends at line {}, inside the JSON; copy it again", cause.line())
        }
        Some('{') if documents.by_ref().take(2).flatten().count() == 2 => {
            "holds several JSON documents; keep one report in each file".into()
        }
        Some('{') => format!("is not valid JSON: {cause}"),
        Some(_) => "is not a report, which is one JSON object; give the file that --json or --out_json wrote".into(),
    }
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
