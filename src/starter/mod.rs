//! Writes pipelines for people to edit.

mod types;

use std::{io::Write, path::Path};

use pipeline_api::{Batch, Environment, RunError, Stop};
use pipeline_connectors::{Endpoint, endpoint};
use pipeline_engine::Definition;
use serde_json::{Value as Json, json};

use self::types::proposed_fields;
use crate::{arguments::invocation, catalog::CATALOG, commands::Failure};

const SAMPLE_ROWS: usize = 100_000;

/// A setting that stands for just this text.
pub fn literal(text: &str) -> String {
    text.replace("${", "${'$'}{")
}

/// Null, which makes the parameter required, for a connection that must not be saved.
pub fn connection_default(connection: &str, endpoint: &Endpoint) -> Json {
    if endpoint.may_hold_password { Json::Null } else { literal(connection).into() }
}

pub fn write_new(path: &Path, text: &str) -> Result<(), Failure> {
    if path.exists() {
        return Err(Failure::usage(format!("{} exists already; choose another place", path.display())));
    }
    let write = || {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::File::create_new(path)?.write_all(text.as_bytes())
    };
    Ok(write().map_err(RunError::io("write", path))?)
}

/// About so many of the first records of an origin that reads `${SOURCE}`.
pub fn sample(origin: &Json, source: &str, rows: usize) -> Result<Vec<Batch>, Failure> {
    let probe = json!({"parameters": {"SOURCE": null}, "stages": [origin, {"name": "end", "type": "trash"}]})
        .to_string();
    let context = invocation(Environment::default(), vec![("SOURCE".into(), source.into())], Stop::default());
    let definition =
        Definition::parse(Path::new("the input"), &probe, context, &CATALOG).map_err(Failure::Diagnostics)?;
    Ok(pipeline_engine::sample(&definition, rows)?)
}

/// A pipeline that loads a file, or a table of a connection, into SQLite. Also returns how many records it saw.
pub fn discover(from: &str, table: Option<&str>) -> Result<(Json, usize), Failure> {
    let (mut origin, default, name) = match (endpoint(from), table) {
        (Ok(found), Some(table)) => (
            json!({"type": "sql_origin", "connection": "${SOURCE}", "table": literal(table)}),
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
                literal(from).into(),
                file.unwrap_or("records"),
            )
        }
    };
    let words = name.rsplit('.').next().unwrap_or(name).split(|character: char| !character.is_alphanumeric());
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    origin
        .as_object_mut()
        .into_iter()
        .for_each(|origin| _ = origin.shift_insert(0, "name".into(), "read".into()));
    origin["sensitive"] = json!([]);
    let batches = sample(&origin, from, SAMPLE_ROWS)?;
    let fields = proposed_fields(&batches, table.is_none());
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
