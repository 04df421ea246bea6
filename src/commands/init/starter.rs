//! The pipeline that `init --from` writes, for people to edit.

use pipeline_api::{Batch, Location, RunError};
use pipeline_config::escape_template;
use pipeline_connectors::endpoint;
use serde_json::{Map, Value as Json, json};

use crate::{
    failure::Failure,
    generate::{
        connection_default,
        field_types::{FieldTypes, TextValues, path_of},
        path_default, sample,
    },
};

const SAMPLE_ROWS: usize = 100_000;

/// A pipeline that loads a file, or a table of a connection, into SQLite, and how many records were sampled for it.
pub(super) fn starter_pipeline(from: &str, table: Option<&str>) -> Result<(Json, usize), Failure> {
    let (mut origin, default, name) = match (endpoint(from), table) {
        (Ok(found), Some(table)) => (
            json!({"type": "sql_origin", "connection": "${SOURCE}", "table": escape_template(table)}),
            connection_default(from, &found),
            table.to_owned(),
        ),
        (Ok(_), None) => return Err(Failure::usage("--from is a connection, so name a table with --table")),
        (Err(cause), Some(_)) => return Err(Failure::usage(format!("--from: {cause}"))),
        (Err(cause), None) if from.contains("://") && !pipeline_storage::has_storage_scheme(from) => {
            return Err(Failure::usage(format!("--from: {cause}")));
        }
        (Err(_), None) => {
            let location = Location::parse(from);
            let file = location
                .as_str()
                .rsplit('/')
                .find_map(|part| part.split('.').next().filter(|stem| stem.contains(char::is_alphanumeric)));
            (
                json!({"type": "file_origin", "path": "${SOURCE}"}),
                path_default(from),
                file.unwrap_or("records").to_owned(),
            )
        }
    };
    let words =
        name.rsplit('.').next().unwrap_or(&name).split(|character: char| !character.is_alphanumeric());
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    if let Some(origin) = origin.as_object_mut() {
        origin.shift_insert(0, "name".into(), "read".into());
    }
    origin["sensitive"] = json!([]);
    let batches = sample(&origin, from, SAMPLE_ROWS)?;
    let mut types =
        FieldTypes::new(if table.is_some() { TextValues::StayText } else { TextValues::MayBeAnyType });
    batches.iter().flat_map(|batch| &batch.columns).for_each(|column| types.add(column));
    let fields: Map<String, Json> =
        types.proposals().map(|(name, kind)| (path_of(name), json!({"to": kind.to_string()}))).collect();
    if fields.is_empty() {
        return Err(RunError::new("the input has no fields").into());
    }
    let pipeline = json!({
        "version": 1,
        "name": name,
        "parameters": {"SOURCE": default, "TARGET": "sqlite:out/${str:toLower(ENV)}.db"},
        "errors": {"path": "out/rejected/"},
        "stages": [
            origin,
            {"name": "map", "type": "field_mapper", "fields": fields},
            {"name": "load", "type": "sql_destination", "connection": "${TARGET}", "table": name, "create": true, "strategy": "replace"},
        ],
    });
    Ok((pipeline, batches.iter().map(Batch::len).sum()))
}
