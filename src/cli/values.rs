//! Parsers for flags' values.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use crate::model::plan::MAX_SECONDS;
use crate::model::spec;
use crate::text::output::Destination;

pub type Parsed<Value> = Result<Value, String>;

/// A whole number, written as in C.
pub fn whole<Number: TryFrom<u64>>(
    range: RangeInclusive<u64>,
) -> impl Fn(&str) -> Parsed<Number> + Clone {
    move |text| narrow(spec::integer(text, range.clone())?)
}

/// A number of bytes, which may have a unit.
pub fn size<Number: TryFrom<u64>>(
    range: RangeInclusive<u64>,
) -> impl Fn(&str) -> Parsed<Number> + Clone {
    move |text| narrow(spec::bytes(text, range.clone())?)
}

fn narrow<Number: TryFrom<u64>>(value: u64) -> Parsed<Number> {
    Number::try_from(value).map_err(|_| "it is too large".into())
}

pub fn decimal(range: RangeInclusive<f64>) -> impl Fn(&str) -> Parsed<f64> + Clone {
    move |text| match text.trim().parse() {
        Ok(value) if range.contains(&value) => Ok(value),
        _ => Err(format!(
            "expected a number from {} to {}",
            range.start(),
            range.end()
        )),
    }
}

pub fn seconds(min: f64) -> impl Fn(&str) -> Parsed<Duration> + Clone {
    move |text| decimal(min..=MAX_SECONDS)(text).map(Duration::from_secs_f64)
}

/// One of some words, in any letter case.
pub fn word<Value: Copy + Send + Sync>(
    words: &'static [(&'static str, Value)],
) -> impl Fn(&str) -> Parsed<Value> + Clone {
    move |text| {
        for (word, value) in words {
            if word.eq_ignore_ascii_case(text) {
                return Ok(*value);
            }
        }
        let expected: Vec<&str> = words.iter().map(|(word, _)| *word).collect();
        Err(format!("expected {}", expected.join(" or ")))
    }
}

pub fn label(text: &str) -> Parsed<(String, String)> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("expected KEY=VALUE".into()),
    }
}

/// A list that clap treats as one value, so that a repeated flag replaces it.
#[derive(Clone, Debug)]
pub struct List<Item>(pub Vec<Item>);

/// The items of a flag's list, or none if the flag was not given.
pub fn items<Item: Clone>(flag: &Option<List<Item>>) -> Vec<Item> {
    match flag {
        Some(list) => list.0.clone(),
        None => Vec::new(),
    }
}

pub fn list<Item>(
    item: impl Fn(&str) -> Parsed<Item> + Clone,
) -> impl Fn(&str) -> Parsed<List<Item>> + Clone {
    move |text| {
        text.split(',')
            .map(|part| item(part.trim()))
            .collect::<Parsed<_>>()
            .map(List)
    }
}

pub fn name(text: &str) -> Parsed<String> {
    if text.is_empty() {
        Err("a name is missing".into())
    } else {
        Ok(text.into())
    }
}

/// Where `flag` sends its output, if it was given. Fails now if that could not be written later.
pub fn destination(
    flag: &str,
    path: Option<&Path>,
) -> crate::model::error::Result<Option<Destination>> {
    match path {
        Some(path) => Destination::checked(flag, path).map(Some),
        None => Ok(None),
    }
}
