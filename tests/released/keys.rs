//! Checks that today's report has every key of a released report, with the same type.

use serde_json::{Value, json};

/// Lists whose entries depend on timing, so that today's run may have none.
const MAY_BE_EMPTY: [&str; 5] = ["findings", "notes", "retests", "differences", "finals_mpps"];

/// The kernel counts CPU time in ticks, and either version's run may end before the next tick.
const MAY_BE_NULL: &str = ".cpu_percent";

#[track_caller]
pub fn assert_kept(released: &Value, today: &Value) {
    assert!(released.is_object(), "the released binary wrote no report");
    let lost = lost_keys(released, today);
    assert!(
        lost.is_empty(),
        "{lost:#?}\nreleased: {released}\ntoday: {today}"
    );
}

fn lost_keys(released: &Value, today: &Value) -> Vec<String> {
    let mut lost = Vec::new();
    compare("", released, &[today], &mut lost);
    lost.sort();
    lost.dedup();
    lost
}

/// `today` has every value that today's report holds at `path`. There are several inside a list,
/// because two runs' lists need not have the same length or order.
fn compare(path: &str, released: &Value, today: &[&Value], lost: &mut Vec<String>) {
    let Some(first) = today.first() else {
        lost.push(format!("{path} is missing"));
        return;
    };
    // Null means "not measured", and says nothing about the key's type.
    if released.is_null() || (first.is_null() && path.ends_with(MAY_BE_NULL)) {
        return;
    }
    let expected = type_name(released);
    if !today.iter().any(|value| type_name(value) == expected) {
        lost.push(format!("{path} was {expected}, is {}", type_name(first)));
        return;
    }
    match released {
        Value::Object(fields) => {
            for (key, field) in fields {
                let found: Vec<_> = today.iter().filter_map(|value| value.get(key)).collect();
                compare(&format!("{path}.{key}"), field, &found, lost);
            }
        }
        Value::Array(entries) => compare_lists(path, entries, today, lost),
        _ => {}
    }
}

fn compare_lists(path: &str, released: &[Value], today: &[&Value], lost: &mut Vec<String>) {
    let key = path.rsplit('.').next().unwrap();
    let lists = today.iter().filter_map(|list| list.as_array());
    let todays_entries: Vec<&Value> = lists.flatten().collect();
    for entry in released {
        // A finding's evidence depends on its code, so it is compared with findings of that code.
        let mut alike = todays_entries.clone();
        alike.retain(|other| other.get("code") == entry.get("code"));
        if alike.is_empty() && MAY_BE_EMPTY.contains(&key) {
            continue;
        }
        compare(&format!("{path}[]"), entry, &alike, lost);
    }
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(number) if number.is_f64() => "a float",
        Value::Number(_) => "an integer",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

#[test]
fn a_key_that_is_gone_or_has_another_type_is_noticed() {
    let released = json!({"kept": 1, "gone": null, "results": [{"count": 1, "rate": 1.5}]});
    let today = json!({"kept": 2, "added": 3, "results": [{"count": 1.0, "rate": null}]});
    assert_eq!(
        lost_keys(&released, &today),
        [
            ".gone is missing",
            ".results[].count was an integer, is a float",
            ".results[].rate was a float, is null",
        ]
    );
}
