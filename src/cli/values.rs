//! Parsers for flags' values.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::model::plan::MAX_SECONDS;
use crate::model::spec;

pub type Parsed<Value> = Result<Value, String>;

pub fn whole<Number: TryFrom<u64>>(
    range: RangeInclusive<u64>,
) -> impl Fn(&str) -> Parsed<Number> + Clone {
    move |text| {
        Number::try_from(spec::integer(text, range.clone())?).map_err(|_| "it is too large".into())
    }
}

pub fn size<Number: TryFrom<u64>>(
    range: RangeInclusive<u64>,
) -> impl Fn(&str) -> Parsed<Number> + Clone {
    move |text| {
        Number::try_from(spec::bytes(text, range.clone())?).map_err(|_| "it is too large".into())
    }
}

pub fn decimal(range: RangeInclusive<f64>) -> impl Fn(&str) -> Parsed<f64> + Clone {
    move |text| {
        let value = text
            .trim()
            .parse()
            .ok()
            .filter(|value| range.contains(value));
        value.ok_or_else(|| {
            format!(
                "expected a number from {} to {}",
                range.start(),
                range.end()
            )
        })
    }
}

pub fn seconds(least: f64) -> impl Fn(&str) -> Parsed<Duration> + Clone {
    move |text| decimal(least..=MAX_SECONDS)(text).map(Duration::from_secs_f64)
}

/// One of some words, in any letter case.
pub fn word<Value: Copy + Send + Sync>(
    words: &'static [(&'static str, Value)],
) -> impl Fn(&str) -> Parsed<Value> + Clone {
    move |text| {
        let found = words
            .iter()
            .find(|(word, _)| word.eq_ignore_ascii_case(text))
            .map(|(_, value)| *value);
        found.ok_or_else(|| {
            format!(
                "expected {}",
                words
                    .iter()
                    .map(|(word, _)| *word)
                    .collect::<Vec<_>>()
                    .join(" or ")
            )
        })
    }
}

pub fn label(text: &str) -> Parsed<(String, String)> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into()))
        .ok_or_else(|| "expected KEY=VALUE".into())
}

/// A list that clap treats as one value, so that a repeated flag replaces it.
#[derive(Clone, Debug)]
pub struct List<Item>(pub Vec<Item>);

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
