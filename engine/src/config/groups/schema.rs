//! The JSON Schemas of a group file.

use pipeline_config::schema_of;
use serde_json::Value as Json;

use super::settings::GroupFile;
use crate::config::{catalog::Catalog, schema::with_stages};

/// The top level of a group file, in which a stage is any JSON.
pub fn group_schema() -> Json {
    schema_of::<GroupFile>()
}

/// The schema of the whole file before its `${...}` are evaluated, for an editor to complete and check.
pub fn group_editor_schema(catalog: &Catalog) -> Json {
    with_stages(group_schema(), catalog)
}
