//! A set-up as flat names and values. It is taken from the file's own JSON, so keys of later versions show too,
//! and keys that the file lacks do not turn into defaults.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// By dotted path, such as `local.system.kernel`. What is null or empty is left out.
pub type Facts = BTreeMap<String, String>;

pub fn flatten(name: &str, value: &Value) -> Facts {
    let mut facts = Facts::new();
    add(&mut facts, name, value);
    facts
}

pub fn add(facts: &mut Facts, name: &str, value: &Value) {
    let text = match value {
        Value::Null => return,
        Value::Object(fields) => {
            for (key, field) in fields {
                add(facts, &joined(name, key), field);
            }
            return;
        }
        Value::Array(items) => return add_list(facts, name, items),
        Value::String(text) => text.clone(),
        // A formatter may have turned 1.0 into 1.
        Value::Number(number) => match number.as_f64() {
            Some(real) if number.is_f64() => real.to_string(),
            _ => number.to_string(),
        },
        Value::Bool(flag) => flag.to_string(),
    };
    if !text.is_empty() {
        facts.insert(name.into(), text);
    }
}

fn joined(name: &str, key: &str) -> String {
    if name.is_empty() {
        key.into()
    } else {
        format!("{name}.{key}")
    }
}

/// Sixty-four workers become one fact per key, with a value for each, or one value if all agree.
fn add_list(facts: &mut Facts, name: &str, items: &[Value]) {
    // A list of numbers can be long, and needs no table for each of them.
    if items.len() > 1 && items.iter().all(Value::is_u64) {
        let mut numbers: Vec<_> = items.iter().map(Value::to_string).collect();
        if items.iter().all(|item| *item == items[0]) {
            numbers.truncate(1);
        }
        facts.insert(name.into(), numbers.join(" "));
        return;
    }
    let items: Vec<_> = items.iter().map(|item| flatten(name, item)).collect();
    for key in keys(&items) {
        let mut values: Vec<_> = items
            .iter()
            .map(|item| item.get(key).map_or("-", String::as_str))
            .collect();
        if values.iter().all(|value| *value == values[0]) {
            values.truncate(1);
        }
        facts.insert(key.into(), values.join(" "));
    }
}

pub fn keys<'a>(sets: impl IntoIterator<Item = &'a Facts>) -> BTreeSet<&'a str> {
    let mut keys = BTreeSet::new();
    for key in sets.into_iter().flat_map(Facts::keys) {
        keys.insert(key.as_str());
    }
    keys
}

/// The keys that some set lacks or gives another value.
pub fn differing<'a>(sets: &[&'a Facts]) -> Vec<&'a str> {
    let differs = |key: &&str| sets.iter().any(|set| set.get(*key) != sets[0].get(*key));
    keys(sets.iter().copied())
        .into_iter()
        .filter(differs)
        .collect()
}

/// Such as `a=1, b=2`.
pub fn listed(facts: &Facts) -> String {
    facts
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect::<Vec<_>>()
        .join(", ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn lists_are_folded_and_nulls_left_out() {
        let end = json!({"gid": null, "seconds": 1.0, "workers": [{"cpu": 2, "qps": 4}, {"cpu": 3, "qps": 4}]});
        assert_eq!(
            listed(&flatten("a", &end)),
            "a.seconds=1, a.workers.cpu=2 3, a.workers.qps=4"
        );
    }
}
