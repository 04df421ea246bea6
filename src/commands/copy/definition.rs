//! The pipeline that a `copy` runs, and that `verify FROM TO` compares by.

use std::{
    collections::BTreeSet,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use clap::Args;
use pipeline_api::{Environment, Stop};
use pipeline_config::{Secret, escape_template};
use pipeline_connectors::{Endpoint, endpoint};
use pipeline_data::wildcard_match;
use pipeline_engine::Definition;
use serde_json::{Value as Json, json};

use crate::{
    args::{absolute, invocation},
    catalog::CATALOG,
    failure::Failure,
    generate::connection_default,
};

const MAX_DEFAULT_JOBS: usize = 4;

/// What is copied, and how it is changed on the way.
#[derive(Args, Default)]
pub struct CopyArgs {
    /// Names or patterns, each `table` or `schema.table` [default: all, in every schema]. With a file, the one table
    #[arg(long, alias = "table", value_name = "NAME", value_delimiter = ',')]
    pub tables: Vec<String>,
    /// Names or patterns to leave out
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    exclude: Vec<String>,
    /// Mask by this policy, in every environment. `pipeline scan` drafts one
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Only a table's rows that meet a condition in SQL, or a percentage of them; the rows that refer to those; and their parents
    #[arg(long = "where", value_name = "TABLE: CONDITION")]
    subset: Vec<String>,
    /// In a whole copy: what MySQL's 0000-00-00 becomes where the target has no such date: null, or a date [default: null]
    #[arg(long, value_name = "VALUE")]
    zero_dates: Option<String>,
    /// With --changes or --incremental: mark a deleted row in this column of the target, and keep it
    #[arg(long, value_name = "COLUMN")]
    soft_delete: Option<String>,
    /// What to do about a column that a table of the target's own lacks: stop, add or ignore
    #[arg(long, value_name = "WHAT", value_parser = ["stop", "add", "ignore"])]
    new_fields: Option<String>,
    /// Keep the rows that cannot be loaded in this folder, and go on
    #[arg(long, value_name = "DIR")]
    errors: Option<PathBuf>,
    /// With --errors: the most rows that a run may set aside, or a share such as 1%
    #[arg(long, value_name = "N", requires = "errors")]
    max_errors: Option<String>,
}

/// How a copy by a watermark looks for what that would miss.
#[derive(Args, Default)]
pub struct WatermarkArgs {
    /// With --incremental: read again from this far below the position, a time such as 1h or a number [default for times: 5m]
    #[arg(long, value_name = "TIME|N", requires = "incremental", conflicts_with = "changes")]
    overlap: Option<String>,
    /// With --incremental: compare the keys this often, such as 1h, and delete the rows that have gone; or `never`
    /// [default: after a migration that may have removed rows]
    #[arg(long, value_name = "TIME", requires = "incremental", conflicts_with = "changes")]
    deletes: Option<String>,
}

/// How a copy treats the target's schema.
#[derive(Args, Default)]
pub struct SchemaArgs {
    /// Translate the tables as between two kinds of database, which needs no pg_dump
    #[arg(long)]
    portable_schema: bool,
    /// In a translated schema, the target's type for `table.column`, for a pattern of those, or for a type of the source. For a file, a field's type
    #[arg(long = "type", value_name = "WHAT=TYPE")]
    pub types: Vec<String>,
    /// Make a missing table with its primary key alone, and leave the target's own foreign keys and triggers in force
    #[arg(long, conflicts_with_all = ["portable_schema", "types", "zero_dates"])]
    pub rows_only: bool,
    /// With --rows-only: let a source table without rows empty its copy
    #[arg(long, requires = "rows_only")]
    allow_empty: bool,
    /// How many tables to read, load and index at once [default: the number of cores, from 2 to 4]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl SchemaArgs {
    /// See [`CopyArgs::needs_databases`].
    pub fn needs_databases(&self) -> bool {
        self.portable_schema || self.rows_only || self.jobs.is_some()
    }
}

/// How a copy finds the rows to bring.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading<'a> {
    Everything,
    /// With no columns, it stands for such a copy in a command that needs no watermark.
    Incremental(&'a [String]),
    Changes,
}

pub struct CopyDefinition<'a> {
    pub from: &'a Secret,
    pub to: &'a Secret,
    pub args: &'a CopyArgs,
    pub schema: &'a SchemaArgs,
    pub watermark: &'a WatermarkArgs,
    pub reading: Reading<'a>,
    pub environment: Environment,
    /// The file that the pipeline is for, if any.
    pub file: Option<&'a Path>,
}

impl CopyArgs {
    pub fn keeps_deleted_rows(&self) -> bool {
        self.soft_delete.is_some()
    }

    /// Whether a flag is given that makes sense only between two databases.
    pub fn needs_databases(&self) -> bool {
        !self.exclude.is_empty()
            || !self.subset.is_empty()
            || self.zero_dates.is_some()
            || self.soft_delete.is_some()
    }

    /// Adds what every copy has to a pipeline whose only stage is its origin: the environment, the policy with its masker,
    /// and the error output. `file` is the file that the pipeline is for, if any.
    pub fn complete(
        &self,
        pipeline: &mut Json,
        destination: &mut Json,
        environment: Environment,
        file: Option<&Path>,
    ) -> Result<(), Failure> {
        let mut stages =
            pipeline.as_object_mut().and_then(|entries| entries.shift_remove("stages")).unwrap_or_default();
        if let Err(cause) = environment.among(&Environment::BUILT_IN) {
            if file.is_none() {
                return Err(Failure::usage(format!(
                    "{cause}; to declare it, add --save FILE, and run that file"
                )));
            }
            pipeline["environments"] = json!({environment.name(): {}});
        }
        if let Some(policy) = &self.policy {
            pipeline["policy"] = relative_to_pipeline(policy, file)?.into();
            stages = json!([stages[0], {"name": "mask", "type": "policy_masker"}]);
            if destination.get("connection").is_some() {
                pipeline["connections"] = json!({"target": {"url": "${TO}", "production": false}});
                destination["connection"] = "target".into();
            }
        }
        if let Some(choice) = &self.new_fields {
            destination["new_fields"] = choice.as_str().into();
        }
        if let Some(folder) = &self.errors {
            pipeline["errors"] =
                json!({"path": format!("{}/", relative_to_pipeline(folder, file)?.trim_end_matches('/'))});
            if let Some(most) = &self.max_errors {
                pipeline["errors"]["max"] = number_or_text(most);
            }
        }
        pipeline["stages"] = stages;
        Ok(())
    }

    pub fn is_given(&self) -> bool {
        !(self.tables.is_empty() && self.exclude.is_empty() && self.subset.is_empty())
            || self.policy.is_some()
            || [&self.zero_dates, &self.soft_delete, &self.new_fields].iter().any(|given| given.is_some())
            || self.errors.is_some()
    }
}

fn texts(names: &[String]) -> Vec<String> {
    names.iter().map(|name| escape_template(name)).collect()
}

fn number_or_text(text: &str) -> Json {
    text.parse::<u64>().map_or_else(|_| escape_template(text).into(), Json::from)
}

/// Whether two entries of `--tables` may mean tables of one name in different schemas.
fn may_collide(entries: [&str; 2]) -> bool {
    let [(first_schema, first), (second_schema, second)] =
        entries.map(|entry| entry.rsplit_once('.').unwrap_or(("", entry)));
    first_schema != second_schema
        && (wildcard_match(first, second)
            || wildcard_match(second, first)
            || (first.contains('*') && second.contains('*')))
}

impl CopyDefinition<'_> {
    fn endpoints(&self) -> Result<[Endpoint; 2], Failure> {
        let check = |name, connection: &Secret| {
            endpoint(connection.expose()).map_err(|cause| Failure::usage(format!("{name}: {cause}")))
        };
        let [from, to] = [check("FROM", self.from)?, check("TO", self.to)?];
        if from.identity == to.identity {
            return Err(Failure::usage("FROM and TO are the same database"));
        }
        Ok([from, to])
    }

    pub fn brings_schema(&self) -> Result<bool, Failure> {
        Ok(self.reading == Reading::Everything
            && !self.schema.rows_only
            && self.endpoints()?.iter().all(|end| end.has_definitions))
    }

    fn jobs(&self) -> usize {
        let cores =
            || std::thread::available_parallelism().map_or(1, NonZeroUsize::get).clamp(2, MAX_DEFAULT_JOBS);
        self.schema.jobs.map_or_else(cores, NonZeroUsize::get)
    }

    fn origin(&self, brings_schema: bool) -> Result<Json, Failure> {
        let CopyArgs { tables, exclude, subset, .. } = self.args;
        let tables = if tables.is_empty() {
            vec![if brings_schema { "*.*" } else { "*" }.into()]
        } else {
            texts(tables)
        };
        let mut origin =
            json!({"name": "read", "type": "sql_origin", "connection": "${FROM}", "tables": tables});
        if !exclude.is_empty() {
            origin["exclude"] = texts(exclude).into();
        }
        for root in subset {
            let is_sound = |(table, condition): &(&str, &str)| {
                !condition.is_empty()
                    && !table.contains(['=', '<', '>', '\''])
                    && origin["subset"][table].is_null()
            };
            let (table, condition) = (root.split_once(':').map(|(table, condition)| (table.trim(), condition.trim())))
                .filter(is_sound)
                .ok_or_else(|| Failure::usage("--where takes a table and its one condition or percentage, as in \"customers: region = 'EU'\" or \"customers: 10%\""))?;
            origin["subset"][table] = escape_template(condition).into();
        }
        if brings_schema
            && !self.schema.portable_schema
            && self.endpoints()?.iter().all(|end| end.stores_any_value)
        {
            origin["as_stored"] = true.into();
        }
        match self.reading {
            Reading::Everything if brings_schema => origin["tables_at_once"] = self.jobs().into(),
            Reading::Everything => {}
            Reading::Incremental([]) => {}
            Reading::Incremental(columns) => {
                origin["incremental"] = json!({"columns": texts(columns)});
                for (setting, given) in
                    [("overlap", &self.watermark.overlap), ("deletes", &self.watermark.deletes)]
                {
                    if let Some(text) = given {
                        origin["incremental"][setting] = if setting == "overlap" {
                            number_or_text(text)
                        } else {
                            escape_template(text).into()
                        };
                    }
                }
            }
            Reading::Changes => {
                (origin["type"], origin["truncate_first"]) = ("cdc_origin".into(), true.into());
                if let Some(jobs) = self.schema.jobs {
                    origin["readers"] = jobs.get().into();
                }
            }
        }
        origin["sensitive"] = json!([]);
        Ok(origin)
    }

    fn schema_destination(&self) -> Result<Json, Failure> {
        let mut destination = json!({"name": "write", "type": "copy_destination", "connection": "${TO}", "copy_of": "read", "new_fields": "add", "jobs": self.jobs()});
        if self.schema.portable_schema {
            destination["portable_schema"] = true.into();
        }
        for rule in &self.schema.types {
            let (what, sql) = rule.split_once('=').filter(|(_, sql)| !sql.trim().is_empty()).ok_or_else(|| {
                Failure::usage("--type takes a column or a type of the source, and its type in the target, as in 'users.id=uuid' or 'tinyint(1)=boolean'")
            })?;
            destination["types"][what.trim()] = escape_template(sql.trim()).into();
        }
        if let Some(value) = &self.args.zero_dates {
            destination["zero_dates"] = escape_template(value).into();
        }
        Ok(destination)
    }

    fn rows_destination(&self, have_schemas: bool) -> Result<Json, Failure> {
        if self.schema.portable_schema || !self.schema.types.is_empty() || self.args.zero_dates.is_some() {
            return Err(Failure::usage(
                "--portable-schema, --type and --zero-dates are for a plain copy between PostgreSQL, MySQL and SQLite",
            ));
        }
        let strategy = match self.reading {
            Reading::Everything => "replace",
            Reading::Incremental(_) if self.args.soft_delete.is_none() => "upsert",
            Reading::Incremental(_) | Reading::Changes => "changes",
        };
        let mut destination = json!({
            "name": "write", "type": "sql_destination", "connection": "${TO}",
            "table": "${record:attribute('table')}", "create": true, "strategy": strategy, "copy_of": "read",
        });
        if let Some(column) = &self.args.soft_delete {
            destination["soft_delete"] = escape_template(column).into();
            if self.reading != Reading::Changes {
                destination["operation"] = "${'upsert'}".into();
            }
        }
        if have_schemas {
            let quoted =
                |attribute| format!(r#""${{str:replace(record:attribute('{attribute}'), '"', '""')}}""#);
            match self.schemas()[..] {
                [] | [None] => {}
                [Some(schema)] if !schema.contains('*') => {
                    destination["table"] = format!("{}.{}", escape_template(schema), quoted("table")).into()
                }
                _ => destination["table"] = format!("{}.{}", quoted("schema"), quoted("table")).into(),
            }
        } else if self.file.is_none()
            && let Some([first, second]) = self.colliding_tables()
        {
            return Err(Failure::usage(format!(
                "`{first}` and `{second}` could be copied into one table; add --save FILE, and put the attribute `schema` in its `table`"
            )));
        }
        if self.reading == Reading::Everything {
            destination["stream_if_empty"] = true.into();
            // The source's rows are right however few they are, so the guard against deleting most of a table is lifted.
            destination["max_delete"] = "100%".into();
            if !self.args.subset.is_empty() || self.schema.allow_empty {
                destination["allow_empty"] = true.into();
            }
        }
        Ok(destination)
    }

    pub fn pipeline(&self) -> Result<Json, Failure> {
        let ([from, to], brings_schema) = (self.endpoints()?, self.brings_schema()?);
        if self.reading != Reading::Everything && !self.args.subset.is_empty() {
            return Err(Failure::usage("--where goes with neither --incremental nor --changes"));
        }
        if self.reading == Reading::Everything && self.args.soft_delete.is_some() {
            return Err(Failure::usage("--soft-delete needs --changes or --incremental"));
        } else if brings_schema && self.args.errors.is_some() {
            return Err(Failure::usage(
                "--errors needs --changes, --incremental or --rows-only: a whole copy has every row or none",
            ));
        }
        let origin = self.origin(brings_schema)?;
        let mut destination = if brings_schema {
            self.schema_destination()?
        } else {
            self.rows_destination(from.has_schemas && to.has_schemas)?
        };
        let words = from
            .identity
            .split(|character: char| !character.is_alphanumeric())
            .filter(|word| !word.is_empty());
        let mut pipeline = json!({
            "version": 1,
            // Progress is kept by the pipeline's name, so the name must differ for each source.
            "name": format!("copy-{}", words.collect::<Vec<_>>().join("-")),
            "parameters": {"FROM": connection_default(self.from.expose(), &from), "TO": connection_default(self.to.expose(), &to)},
        });
        pipeline["stages"] = json!([origin]);
        if self.args.policy.is_some() {
            destination["new_fields"] = "add".into();
        }
        self.args.complete(&mut pipeline, &mut destination, self.environment, self.file)?;
        if self.args.policy.is_some() && self.reading == Reading::Everything {
            pipeline["stages"][1]["proof"] = true.into();
        }
        if let Some(stages) = pipeline["stages"].as_array_mut() {
            stages.push(destination);
        }
        Ok(pipeline)
    }

    /// The schemas that `--tables` names; `None` is the default schema. The destination keeps them, so that a table
    /// does not replace another of the same name in the default schema.
    fn schemas(&self) -> Vec<Option<&str>> {
        fn schema_of(entry: &str) -> Option<&str> {
            entry
                .split_once('.')
                .map(|(schema, _)| schema)
                .filter(|schema| schema.matches('"').count() % 2 == 0)
        }
        self.args.tables.iter().map(|entry| schema_of(entry)).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Two entries of `--tables` that may mean tables of one name.
    fn colliding_tables(&self) -> Option<[&str; 2]> {
        let tables = &self.args.tables;
        let mut pairs =
            tables.iter().flat_map(|first| tables.iter().map(move |second| [first.as_str(), second]));
        pairs.find(|pair| may_collide(*pair))
    }
}

/// The path relative to the folder of the pipeline's `file` if it lies in there, and otherwise absolute.
fn relative_to_pipeline(path: &Path, file: Option<&Path>) -> Result<String, Failure> {
    let (path, file) = (absolute(path)?, absolute(file.unwrap_or(Path::new("copy")))?);
    let relative = file.parent().and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(&path);
    Ok(escape_template(&relative.to_string_lossy()))
}

/// `text` is a pipeline whose parameters are `FROM` and `TO`.
pub fn parse_copy(
    text: &str,
    [from, to]: [&Secret; 2],
    environment: Environment,
    stop: Stop,
) -> Result<Definition, Failure> {
    let parameters = vec![("FROM".into(), from.expose().into()), ("TO".into(), to.expose().into())];
    Definition::parse(Path::new("copy"), text, invocation(environment, parameters, stop), &CATALOG)
        .map_err(Failure::Diagnostics)
}
