//! The pipeline that `init --from` writes, for people to edit.

use pipeline_api::{Batch, RunError};
use pipeline_config::escape_template;
use pipeline_connectors::endpoint;
use serde_json::{Value as Json, json};

use super::field_types::{TextValues, proposed_fields};
use crate::{
    failure::Failure,
    generate::{connection_default, sample},
};

const SAMPLE_ROWS: usize = 100_000;

/// A pipeline that loads a file, or a table of a connection, into SQLite, and how many records were sampled for it.
pub(super) fn starter_pipeline(from: &str, table: Option<&str>) -> Result<(Json, usize), Failure> {
    let (mut origin, default, name) = match (endpoint(from), table) {
        (Ok(found), Some(table)) => (
            json!({"type": "sql_origin", "connection": "${SOURCE}", "table": escape_template(table)}),
            connection_default(from, &found),
            table,
        ),
        (Ok(_), None) => return Err(Failure::usage("--from is a connection, so name a table with --table")),
        (Err(cause), Some(_)) => return Err(Failure::usage(format!("--from: {cause}"))),
        (Err(cause), None) if from.contains('@') && from.contains("://") => {
            return Err(Failure::usage(format!("--from: {cause}")));
        }
        (Err(_), None) => {
            let file = from
                .rsplit('/')
                .find_map(|part| part.split('.').next().filter(|stem| stem.contains(char::is_alphanumeric)));
            (
                json!({"type": "file_origin", "path": "${SOURCE}"}),
                escape_template(from).into(),
                file.unwrap_or("records"),
            )
        }
    };
    let words = name.rsplit('.').next().unwrap_or(name).split(|character: char| !character.is_alphanumeric());
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    if let Some(origin) = origin.as_object_mut() {
        origin.shift_insert(0, "name".into(), "read".into());
    }
    origin["sensitive"] = json!([]);
    let batches = sample(&origin, from, SAMPLE_ROWS)?;
    let fields = proposed_fields(
        &batches,
        if table.is_some() { TextValues::StayText } else { TextValues::MayBeAnyType },
    );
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
