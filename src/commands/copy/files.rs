//! The pipeline of a `copy` that reads or writes a file.

use std::path::Path;

use clap::Args;
use pipeline_api::{Environment, Location, RunError, Stop, format::Typing};
use pipeline_config::{Secret, escape_template};
use pipeline_connectors::{endpoint, table_has_rows};
use pipeline_formats::FormatId;
use serde_json::{Map, Value as Json, json};

use super::definition::{CopyArgs, parse_copy};
use crate::{
    args::RunArgs,
    failure::Failure,
    generate::{
        connection_default,
        field_types::{FieldTypes, TextValues, path_of},
        is_path, path_default,
    },
};

/// The flags that only a copy of a file takes.
#[derive(Args, Default, PartialEq)]
pub struct FileArgs {
    /// For a copy to a file: the query to read, in the place of --table
    #[arg(long, value_name = "SQL")]
    query: Option<String>,
    /// For a copy from a file to a table: update the rows that have the same values in these columns, and add the others
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    key: Vec<String>,
    /// For a copy of a file: a setting of the origin, such as delimiter=';', sheet=Orders or format=whole
    #[arg(long, value_name = "SETTING=VALUE", value_parser = setting)]
    read: Vec<(String, Json)>,
    /// For a copy of a file: a setting of the destination, such as format=jsonl or compression=zstd
    #[arg(long, value_name = "SETTING=VALUE", value_parser = setting)]
    write: Vec<(String, Json)>,
}

/// A list or an object is given as JSON. Any other value is text, which the settings' checker converts.
fn setting(text: &str) -> Result<(String, Json), String> {
    let (name, value) = text.split_once('=').ok_or("a setting looks like sheet=Orders")?;
    let structured =
        serde_json::from_str(value).ok().filter(|value: &Json| value.is_array() || value.is_object());
    Ok((name.trim().into(), structured.unwrap_or_else(|| escape_template(value).into())))
}

fn with_settings(mut stage: Json, settings: &[(String, Json)]) -> Json {
    settings.iter().for_each(|(name, value)| stage[name] = value.clone());
    stage
}

/// The format of a file stage, as far as its settings or its path tell.
fn format_of(stage: &Json, path: &str) -> Option<FormatId> {
    let given =
        stage["format"].as_str().and_then(|name| serde_json::from_value(name.to_lowercase().into()).ok());
    given.or_else(|| FormatId::of_file(Location::parse(path).file_name()))
}

pub struct FileCopy<'a> {
    pub from: &'a Secret,
    pub to: &'a Secret,
    pub args: &'a CopyArgs,
    pub file_args: &'a FileArgs,
    /// The values of `--type`.
    pub types: &'a [String],
    pub environment: Environment,
    /// The file that the pipeline is for, if any.
    pub file: Option<&'a Path>,
}

impl FileCopy<'_> {
    fn table(&self) -> Result<Option<&str>, Failure> {
        match &self.args.tables[..] {
            [] => Ok(None),
            [table] if !table.contains('*') => Ok(Some(table)),
            _ => Err(Failure::usage("a file holds one table; name it with --table")),
        }
    }

    fn origin(&self) -> Result<Json, Failure> {
        // A policy finds the entries for a file or a query under the name of its stage too.
        let name = self.table()?.and_then(|table| table.rsplit('.').next());
        let name = name.filter(|name| {
            regex::regex!(r"^\w+$").is_match(name) && !["mask", "types", "write"].contains(name)
        });
        let mut origin =
            json!({"name": name.unwrap_or("read"), "type": "sql_origin", "connection": "${FROM}"});
        match (is_path(self.from.expose()), &self.file_args.query, self.table()?) {
            (true, None, _) => {
                origin = json!({"name": origin["name"], "type": "file_origin", "path": "${FROM}"})
            }
            (true, Some(_), _) => {
                return Err(Failure::usage("--query needs a connection as FROM, and this is a path"));
            }
            (false, Some(query), _) => origin["query"] = escape_template(query).into(),
            (false, None, Some(table)) => origin["table"] = escape_template(table).into(),
            (false, None, None) => {
                return Err(Failure::usage(
                    "TO is a path, so say what to write there with --table or --query",
                ));
            }
        }
        origin["sensitive"] = json!([]);
        Ok(with_settings(origin, &self.file_args.read))
    }

    fn file_destination(&self, origin: &Json) -> Result<Json, Failure> {
        let mut destination = json!({"name": "write", "type": "file_destination", "path": "${TO}"});
        let [from, to] = [self.from, self.to].map(|path| Location::parse(path.expose()));
        let is_local = |path: &Location| path.scheme().is_none() && path.as_str() != "-";
        let is_same = if is_local(&from) && is_local(&to) {
            pipeline_storage::absolute(from.as_str()) == pipeline_storage::absolute(to.as_str())
        } else {
            from == to && from.as_str() != "-"
        };
        if format_of(origin, from.as_str()).is_some_and(|format| format.properties().is_whole_file) {
            destination["format"] = origin["format"].clone();
        } else if (to.ends_in_slash() || Path::new(to.as_str()).is_dir()) && self.file.is_none() {
            return Err(Failure::usage(
                "TO is a folder; name a file, or add --read format=whole to copy files untouched",
            ));
        }
        if is_same {
            return Err(Failure::usage("FROM and TO are the same file"));
        } else if !self.file_args.key.is_empty() {
            return Err(Failure::usage("--key needs a connection as TO, and this is a path"));
        }
        Ok(destination)
    }

    /// Also returns whether the table exists. Its rows are never replaced or added to unless a flag says which.
    fn table_destination(&self, origin: &mut Json, run: &mut RunArgs) -> Result<(Json, bool), Failure> {
        let table = self
            .table()?
            .ok_or_else(|| Failure::usage("FROM is a path, so name the table to load with --table"))?;
        let (key, has_rows) = (&self.file_args.key, table_has_rows(self.to.expose(), table)?);
        let mut destination = json!({"name": "write", "type": "sql_destination", "connection": "${TO}", "table": escape_template(table), "create": true});
        if !key.is_empty() {
            destination["key"] = key.iter().map(|column| escape_template(column)).collect();
        }
        let strategy = match (run.overwrite, std::mem::take(&mut run.append), key.is_empty()) {
            (true, true, _) | (_, true, false) => {
                return Err(Failure::usage("--append goes with neither --overwrite nor --key"));
            }
            (false, _, false) => "upsert",
            (false, true, _) if has_rows == Some(true) || self.file.is_some() => "insert",
            (false, false, _) if has_rows == Some(true) => {
                let error = RunError::new(format!("the table {table} has rows already"));
                return Err(error.advise("add --overwrite to replace them, --append to add to them, or --key COLUMN to update them").into());
            }
            _ => "replace",
        };
        destination["strategy"] = strategy.into();
        if strategy == "insert" {
            // A file that is in the table already is then not added again.
            match self.from.expose() {
                "-" => run.append = true,
                _ => origin["incremental"] = true.into(),
            }
        } else if strategy == "replace" {
            // What earlier copies loaded is no longer in the table.
            (destination["max_delete"], run.full, run.restart) = ("100%".into(), true, true);
        }
        Ok((destination, has_rows.is_some()))
    }

    /// Whether text that spells another type is to become that type, in a destination that has no types yet.
    fn converts_text(&self, origin: &Json, destination: &Json) -> bool {
        let typing = |stage, path: &Secret| {
            format_of(stage, path.expose()).map_or(Typing::Text, |format| format.properties().typing)
        };
        let to = if is_path(self.to.expose()) { typing(destination, self.to) } else { Typing::Declared };
        let from = typing(origin, self.from);
        // Standard input cannot be read twice.
        origin["type"] == "file_origin"
            && self.from.expose() != "-"
            && from != Typing::Declared
            && to != Typing::Text
            && from != to
    }

    /// Reads all the input, since one value such as `007` in its last line makes a field text. A field that is masked
    /// stays text, as its mask may give any digits.
    fn proposed_types(&self, pipeline: &Json) -> Result<Map<String, Json>, Failure> {
        let mut reading = pipeline.clone();
        reading["stages"] = json!([pipeline["stages"][0], {"name": "write", "type": "trash"}]);
        if let Some(policy) = &self.args.policy {
            reading["policy"] = escape_template(&policy.to_string_lossy()).into();
        }
        let definition =
            parse_copy(&reading.to_string(), [self.from, self.to], self.environment, Stop::default())?;
        let mut types = FieldTypes::new(TextValues::MayBeAnyType);
        pipeline_engine::sample(&definition, &mut |batch| {
            batch.columns.iter().filter(|column| column.tag.is_none()).for_each(|column| types.add(column));
            true
        })?;
        Ok(types.conversions().map(|(name, kind)| (path_of(name), kind.to_string().into())).collect())
    }

    /// `run` is changed to suit the pipeline.
    pub fn pipeline(&self, run: &mut RunArgs) -> Result<Json, Failure> {
        let default = |name: &str, given: &Secret| match given.expose() {
            path if is_path(path) => Ok(path_default(path)),
            url => endpoint(url)
                .map(|found| connection_default(url, &found))
                .map_err(|cause| Failure::usage(format!("{name}: {cause}"))),
        };
        let parameters = json!({"FROM": default("FROM", self.from)?, "TO": default("TO", self.to)?});
        let mut origin = self.origin()?;
        let (destination, has_types) = match is_path(self.to.expose()) {
            true if run.append => {
                return Err(Failure::usage("a file is replaced whole, so --append needs a connection as TO"));
            }
            true => (self.file_destination(&origin)?, false),
            false => self.table_destination(&mut origin, run)?,
        };
        let mut destination = with_settings(destination, &self.file_args.write);
        if destination["format"] == "whole" && run.overwrite {
            destination["overwrite"] = true.into();
        }
        // Progress is kept by the name and the target, so all the files that go to one table share it.
        let mut pipeline =
            json!({"version": 1, "name": "copy-file", "parameters": parameters, "stages": [origin]});
        self.args.complete(&mut pipeline, &mut destination, self.environment, self.file)?;
        let proposes = !has_types && self.converts_text(&origin, &destination);
        let mut fields = if proposes { self.proposed_types(&pipeline)? } else { Map::new() };
        for rule in self.types {
            let (field, kind) = rule
                .rsplit_once('=')
                .ok_or_else(|| Failure::usage("--type takes a field and its type, as in zip=string"))?;
            fields.retain(|known, _| !known.eq_ignore_ascii_case(&path_of(field.trim())));
            fields.insert(path_of(field.trim()), escape_template(kind.trim()).into());
        }
        let converter = (!fields.is_empty())
            .then(|| json!({"name": "types", "type": "type_converter", "fields": fields}));
        if let Some(stages) = pipeline["stages"].as_array_mut() {
            stages.extend(converter.into_iter().chain([destination]));
        }
        Ok(pipeline)
    }
}
