//! Working out what kind of document a text is, or why it is refused.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::{Refusal, perftest};
use crate::analysis::blame;
use crate::analysis::stored::Stored;
use crate::model::report::cluster::ClusterReport;
use crate::model::report::{Document, SCHEMA};

pub(super) enum Loaded {
    Run(Box<Stored>),
    Cluster(Box<ClusterReport>),
    /// One of ours that holds no measurement, with the command that wrote it.
    Unplottable(&'static str),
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

pub(super) fn parse(text: &str) -> Result<Loaded, Refusal> {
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

/// Documents do not name their kind, so each is recognised by a key that only its command writes.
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
    let body = match typed(text) {
        Ok(body) => body,
        // Relaxing holds the whole document in memory, so it is the second try. If it fails too,
        // the first error is reported, since that one has a line number.
        Err(refusal) => {
            let value = relaxed(typed(text)?);
            serde_json::from_value(value).map_err(|_| refusal)?
        }
    };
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
