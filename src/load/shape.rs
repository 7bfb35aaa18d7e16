//! What may stand at each place of a report. It is taken from the types' JSON Schema, so it cannot
//! fall behind them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::model::report::Report;
use crate::model::report::cluster::ClusterReport;

/// The keys of a run's report and of a cluster's.
pub static REPORT: LazyLock<Shape> = LazyLock::new(|| {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    let mut generator = settings.into_generator();
    let mut shape = Shape::default();
    shape.allow(generator.root_schema_for::<Report>().as_value());
    shape.allow(generator.root_schema_for::<ClusterReport>().as_value());
    shape
});

#[derive(Default)]
pub struct Shape {
    /// Whether anything may stand here, as in a finding's evidence.
    pub any: bool,
    pub null: bool,
    pub boolean: bool,
    pub text: bool,
    pub real: bool,
    /// The highest whole number, if whole numbers belong here.
    pub max_whole: Option<u64>,
    /// What a list holds.
    pub items: Option<Box<Shape>>,
    pub object: bool,
    pub fields: BTreeMap<String, Shape>,
    /// What a map holds under keys of its writer's choice.
    pub values: Option<Box<Shape>>,
    /// About how much a value takes in memory, without what its lists, maps and texts hold.
    pub bytes: usize,
}

impl Shape {
    /// Widens the shape to take what `schema` takes.
    fn allow(&mut self, schema: &Value) {
        self.any |= *schema == true;
        for keyword in ["anyOf", "oneOf", "allOf"] {
            for alternative in schema[keyword].as_array().into_iter().flatten() {
                self.allow(alternative);
            }
        }
        let types = match &schema["type"] {
            Value::Array(types) => types.as_slice(),
            only => std::slice::from_ref(only),
        };
        for name in types.iter().filter_map(Value::as_str) {
            self.allow_type(name, schema);
        }
        let own_bytes = if self.real || self.max_whole.is_some() {
            size_of::<Option<u64>>()
        } else {
            size_of::<String>()
        };
        let field_bytes = self.fields.values().map(|field| field.bytes).sum();
        self.bytes = own_bytes.max(field_bytes);
    }

    fn allow_type(&mut self, name: &str, schema: &Value) {
        match name {
            "null" => self.null = true,
            "boolean" => self.boolean = true,
            "string" => self.text = true,
            "number" => self.real = true,
            "integer" => {
                self.max_whole = Some(match schema["format"].as_str() {
                    Some("uint8") => u8::MAX.into(),
                    Some("uint16") => u16::MAX.into(),
                    Some("uint32") => u32::MAX.into(),
                    _ => u64::MAX,
                });
            }
            "array" => self.items.get_or_insert_default().allow(&schema["items"]),
            _ => {
                self.object = true;
                for (key, field) in schema["properties"].as_object().into_iter().flatten() {
                    self.fields.entry(key.clone()).or_default().allow(field);
                }
                let values = &schema["additionalProperties"];
                if values.is_object() || *values == true {
                    self.values.get_or_insert_default().allow(values);
                }
            }
        }
    }

    /// What belongs here, in words.
    pub fn expected(&self) -> String {
        match self.max_whole {
            Some(u64::MAX) => "a whole number of zero or more".into(),
            Some(max) => format!("a whole number from 0 to {max}"),
            None if self.real => "a number".into(),
            None if self.object => "an object".into(),
            None if self.items.is_some() => "a list".into(),
            None if self.text => "text".into(),
            None => "true or false".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A schema that refers to itself, or that is written by hand, could leave a key that takes nothing.
    fn assert_takes_something(path: &str, shape: &Shape) {
        let is_scalar = shape.boolean || shape.text || shape.real || shape.max_whole.is_some();
        assert!(
            shape.any || is_scalar || shape.object || shape.items.is_some(),
            "{path}"
        );
        for (key, field) in &shape.fields {
            assert_takes_something(&format!("{path}.{key}"), field);
        }
        for inner in shape.items.iter().chain(&shape.values) {
            assert_takes_something(&format!("{path}[]"), inner);
        }
    }

    #[test]
    fn every_key_of_a_report_can_be_read() {
        assert_takes_something("", &REPORT);
    }
}
