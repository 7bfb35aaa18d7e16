//! The JSON Schema of a run's report, generated from the types that write it.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;

use crate::report::{Report, SCHEMA};

pub fn schema() -> Schema {
    // What a reader assumes for an absent key is no part of the format.
    let without_defaults = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("default")));
    let generator = SchemaSettings::draft2020_12().with_transform(without_defaults).into_generator();
    let mut schema = generator.into_root_schema_for::<Report>();
    schema.insert("title".into(), SCHEMA.into());
    schema.insert("description".into(), "The report of one rdmabench test. Later versions may add keys.".into());
    schema.insert("required".into(), ["schema", "status", "results"].into());
    if let Some(name) = schema.pointer_mut("/properties/schema") {
        name["const"] = SCHEMA.into();
    }
    schema
}
