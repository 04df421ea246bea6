//! What the commands that generate a pipeline share: `copy`, `init` and `scan`.

pub mod field_types;

use std::path::Path;

use pipeline_api::{Batch, Environment, Location, Stop};
use pipeline_config::escape_template;
use pipeline_connectors::Endpoint;
use pipeline_engine::Definition;
use serde_json::{Value as Json, json};

use crate::{args::invocation, catalog::CATALOG, failure::Failure};

/// The default of a parameter that holds a connection. If the connection may have a password in it, the default is
/// null, which makes the parameter required.
pub fn connection_default(connection: &str, endpoint: &Endpoint) -> Json {
    if endpoint.may_hold_password { Json::Null } else { escape_template(connection).into() }
}

/// Like [`connection_default`], for a path.
pub fn path_default(path: &str) -> Json {
    if Location::parse(path).as_str() == path { escape_template(path).into() } else { Json::Null }
}

/// Whether an argument is meant as a path, and not as a connection, however faulty.
pub fn is_path(text: &str) -> bool {
    pipeline_storage::has_storage_scheme(text)
        || !regex::regex!(r"^\s*[A-Za-z][\w+.-]+:|://|^[^/]*=[^/]*(;|$)|\.(db|sqlite3?)$").is_match(text)
}

/// About the first `rows` records of an origin whose settings refer to `source` as `${SOURCE}`.
pub fn sample(origin: &Json, source: &str, rows: usize) -> Result<Vec<Batch>, Failure> {
    let pipeline =
        json!({"parameters": {"SOURCE": null}, "stages": [origin, {"name": "end", "type": "trash"}]});
    let invocation =
        invocation(Environment::default(), vec![("SOURCE".into(), source.into())], Stop::default());
    let definition = Definition::parse(Path::new("the input"), &pipeline.to_string(), invocation, &CATALOG)
        .map_err(Failure::Diagnostics)?;
    let (mut batches, mut count) = (Vec::new(), 0);
    pipeline_engine::sample(&definition, &mut |batch| {
        count += batch.len();
        batches.push(batch);
        count < rows
    })?;
    Ok(batches)
}

/// Parses the value of a flag such as `--read`. A list or an object is given as JSON. Any other value is text, which the
/// settings' checker converts.
pub fn setting(text: &str) -> Result<(String, Json), String> {
    let (name, value) = text.split_once('=').ok_or("a setting looks like sheet=Orders")?;
    let structured =
        serde_json::from_str(value).ok().filter(|value: &Json| value.is_array() || value.is_object());
    // A pipeline would look for such a file beside its own, wherever that is saved.
    let value = if pipeline_formats::names_a_file(name.trim()) {
        pipeline_storage::absolute(value).to_string_lossy().into_owned()
    } else {
        value.to_owned()
    };
    Ok((name.trim().into(), structured.unwrap_or_else(|| escape_template(&value).into())))
}

pub fn with_settings(mut stage: Json, settings: &[(String, Json)]) -> Json {
    settings.iter().for_each(|(name, value)| stage[name] = value.clone());
    stage
}
