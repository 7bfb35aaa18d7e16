//! The JSON Schema of a run's report, generated from the types that write it.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;

use crate::model::report::cluster::ClusterReport;
use crate::model::report::{Report, SCHEMA};

pub fn schema(of_cluster: bool) -> Schema {
    // What a reader assumes for an absent key is no part of the format.
    let without_defaults = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("default")));
    let generator = SchemaSettings::draft2020_12()
        .with_transform(without_defaults)
        .into_generator();
    let (mut schema, subject, list) = if of_cluster {
        (
            generator.into_root_schema_for::<ClusterReport>(),
            "cluster run",
            "flows",
        )
    } else {
        (
            generator.into_root_schema_for::<Report>(),
            "test",
            "results",
        )
    };
    schema.insert("title".into(), SCHEMA.into());
    schema.insert(
        "description".into(),
        format!("The report of one rdmabench {subject}. Later versions may add keys.").into(),
    );
    schema.insert("required".into(), ["schema", "status", list].into());
    if let Some(name) = schema.pointer_mut("/properties/schema") {
        name["const"] = SCHEMA.into();
    }
    schema
}
