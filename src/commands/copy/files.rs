//! The pipeline of a `copy` that reads or writes a file.

use std::path::Path;

use clap::Args;
use pipeline_api::{Environment, Location, RunError, Stop, digest, format::Typing};
use pipeline_config::{Secret, escape_template};
use pipeline_connectors::{TableOutline, endpoint, outline_table};
use pipeline_data::same_name;
use pipeline_formats::FormatId;
use serde_json::{Map, Value as Json, json};

use super::definition::{CopyArgs, parse_copy};
use crate::{
    args::RunArgs,
    failure::Failure,
    generate::{
        connection_default,
        field_types::{FieldTypes, TextValues, path_of},
        is_path, path_default, setting, with_settings,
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

    /// Also returns the table, if it exists. Its rows are never replaced or added to unless a flag says which.
    fn table_destination(
        &self,
        origin: &mut Json,
        run: &mut RunArgs,
    ) -> Result<(Json, Option<TableOutline>), Failure> {
        let table = self
            .table()?
            .ok_or_else(|| Failure::usage("FROM is a path, so name the table to load with --table"))?;
        let (key, existing) = (&self.file_args.key, outline_table(self.to.expose(), table)?);
        let has_rows = existing.as_ref().is_some_and(|table| table.has_rows);
        let mut destination = json!({"name": "write", "type": "sql_destination", "connection": "${TO}", "table": escape_template(table), "create": true});
        if !key.is_empty() {
            destination["key"] = key.iter().map(|column| escape_template(column)).collect();
        }
        if run.append && (run.overwrite || !key.is_empty()) {
            return Err(Failure::usage("--append goes with neither --overwrite nor --key"));
        } else if run.overwrite {
            (destination["strategy"], destination["max_delete"]) = ("replace".into(), "100%".into());
        } else if !key.is_empty() {
            destination["strategy"] = "upsert".into();
        } else if has_rows && !run.append {
            let error = RunError::new(format!("the table {table} has rows already"));
            return Err(error.advise("add --overwrite to replace them, --append to add to them or to finish a copy, or --key COLUMN to update them").into());
        } else {
            // A file that an earlier copy has loaded is not added again, unless the table has been emptied since.
            origin["incremental"] = (self.from.expose() != "-").into();
            (run.append, run.full) = (true, run.full || !has_rows);
        }
        // The pipeline changes once the table exists. An interrupted one goes on from what it has delivered all the same.
        run.restart = true;
        Ok((destination, existing))
    }

    fn typing(&self, stage: &Json, path: &Secret) -> Typing {
        if !is_path(path.expose()) {
            return Typing::Declared;
        }
        format_of(stage, path.expose()).map_or(Typing::Text, |format| format.properties().typing)
    }

    /// Reads all the input, since one value such as `007` in its last line makes a field text. A field that is masked
    /// is left out, as its mask may give any digits.
    fn survey(&self, pipeline: &Json) -> Result<FieldTypes, Failure> {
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
        Ok(types)
    }

    /// The `fields` of a `type_converter`: those of `--type`, and the proposals unless the table exists.
    fn conversions(
        &self,
        pipeline: &Json,
        destination: &Json,
        existing: Option<&TableOutline>,
    ) -> Result<Map<String, Json>, Failure> {
        let rules = self
            .types
            .iter()
            .map(|rule| rule.rsplit_once('=').map(|(field, kind)| (field.trim(), kind.trim())));
        let rules: Vec<_> = rules
            .collect::<Option<_>>()
            .ok_or_else(|| Failure::usage("--type takes a field and its type, as in zip=string"))?;
        let mut fields: Map<_, _> =
            rules.iter().map(|(field, kind)| (path_of(field), escape_template(kind).into())).collect();
        let (from, to) = (self.typing(&pipeline["stages"][0], self.from), self.typing(destination, self.to));
        // Standard input cannot be read twice.
        if from == Typing::Declared || to == Typing::Text || from == to || self.from.expose() == "-" {
            return Ok(fields);
        }
        let (types, is_open) =
            (self.survey(pipeline)?, |name: &str| rules.iter().all(|(field, _)| !same_name(field, name)));
        let Some(table) = existing else {
            // Where a value could have been a number, its being text says something. A date has no such choice in JSON.
            let proposals = types.conversions().filter(|(name, kind)| {
                is_open(name) && (from == Typing::Text || (kind.is_temporal() && to != Typing::ByValue))
            });
            fields.extend(proposals.map(|(name, kind)| (path_of(name), kind.to_string().into())));
            return Ok(fields);
        };
        match types
            .codes()
            .find(|name| is_open(name) && table.numeric_columns.iter().any(|column| same_name(column, name)))
        {
            Some(name) => Err(RunError::new(format!(
                "`{name}` has values that start with 0 or +, which its column of numbers would not keep"
            ))
            .advise(format!("make the column text; or, if they are numbers, add --type '{name}=decimal'"))
            .into()),
            None => Ok(fields),
        }
    }

    /// Progress goes by the name and the target. All the files that go to one table share it, so that none is added twice;
    /// but not the different parts of one file.
    fn name(&self, origin: &Json) -> String {
        let input = is_path(self.to.expose()).then(|| Location::parse(self.from.expose()).to_string());
        let input = input.filter(|_| is_path(self.from.expose()));
        let parts = json!([input, origin["sheet"], origin["record"]]);
        format!("copy-file-{}", &digest(&parts.to_string())[..8])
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
        let (destination, existing) = match is_path(self.to.expose()) {
            true if run.append => {
                return Err(Failure::usage("a file is replaced whole, so --append needs a connection as TO"));
            }
            true => (self.file_destination(&origin)?, None),
            false => self.table_destination(&mut origin, run)?,
        };
        let mut destination = with_settings(destination, &self.file_args.write);
        if destination["format"] == "whole" && run.overwrite {
            destination["overwrite"] = true.into();
        }
        let mut pipeline =
            json!({"version": 1, "name": self.name(&origin), "parameters": parameters, "stages": [origin]});
        self.args.complete(&mut pipeline, &mut destination, self.environment, self.file)?;
        if self.args.policy.is_some() {
            pipeline["stages"][1]["proof"] = true.into();
        }
        let fields = self.conversions(&pipeline, &destination, existing.as_ref())?;
        let converter = (!fields.is_empty())
            .then(|| json!({"name": "types", "type": "type_converter", "fields": fields}));
        if let Some(stages) = pipeline["stages"].as_array_mut() {
            stages.extend(converter.into_iter().chain([destination]));
        }
        Ok(pipeline)
    }
}
