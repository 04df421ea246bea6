//! `pipeline copy`

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use clap::Args;
use pipeline_api::{Environment, Stop};
use pipeline_config::{Secret, escape_template};
use pipeline_connectors::{endpoint, overlap_of};
use pipeline_data::wildcard_match;
use pipeline_engine::Definition;
use pipeline_jobs::Runnable;
use pipeline_report::logging;
use serde_json::{Value as Json, json};

use crate::{
    args::{absolute, invocation},
    catalog::CATALOG,
    failure::Failure,
    generate::connection_default,
    launch::LaunchArgs,
    output::write_new,
};

const SAME_DATABASE: &str = "FROM and TO are the same database";

#[derive(Args)]
pub struct Copy {
    /// The connection to read
    from: Secret,
    /// The connection to write. Tables that it lacks are created, and the rows that an earlier copy left are replaced
    to: Secret,
    /// Names or patterns, each `table` or `schema.table` [default: all in the default schema]
    #[arg(long, alias = "table", value_name = "NAME", value_delimiter = ',')]
    tables: Vec<String>,
    /// Names or patterns to leave out
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    exclude: Vec<String>,
    /// Copy only the rows that are new or changed by these columns, and delete none
    #[arg(long, value_name = "COLUMN", value_delimiter = ',', conflicts_with = "changes")]
    incremental: Vec<String>,
    /// Take a snapshot once, and then apply the source's change log
    #[arg(long)]
    changes: bool,
    /// Mask by this policy, in every environment. `pipeline scan` drafts one
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Copy only the rows of a table that meet a condition in SQL, the rows that refer to them, and their parents
    #[arg(long = "where", value_name = "TABLE: CONDITION", conflicts_with_all = ["incremental", "changes"])]
    subset: Vec<String>,
    /// Write the pipeline to a file, to edit and run, instead of running it
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// DEV, TEST or PROD. With --save, any other name, which the file then declares
    #[arg(long = "env", env = "PIPELINE_ENV", default_value = "DEV", value_name = "ENV")]
    environment: Environment,
    #[command(flatten)]
    launch: LaunchArgs,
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

impl Copy {
    fn pipeline(&self) -> Result<Json, Failure> {
        let check = |name, connection: &str| {
            endpoint(connection).map_err(|cause| Failure::usage(format!("{name}: {cause}")))
        };
        let from = check("FROM", self.from.expose())?;
        let to = check("TO", self.to.expose())?;
        if from.identity == to.identity {
            return Err(Failure::usage(SAME_DATABASE));
        }
        let texts = |names: &[String]| names.iter().map(|name| escape_template(name)).collect::<Vec<_>>();
        let tables = if self.tables.is_empty() { vec!["*".into()] } else { texts(&self.tables) };
        let mut origin =
            json!({"name": "read", "type": "sql_origin", "connection": "${FROM}", "tables": tables});
        if !self.exclude.is_empty() {
            origin["exclude"] = texts(&self.exclude).into();
        }
        for root in &self.subset {
            let (table, condition) =
                (root.split_once(':').map(|(table, condition)| (table.trim(), condition.trim())))
                    .filter(|(table, condition)| {
                        !condition.is_empty()
                            && !table.contains(['=', '<', '>', '\''])
                            && origin["subset"][table].is_null()
                    })
                    .ok_or_else(|| {
                        Failure::usage(
                            "--where takes a table and its one condition, as in \"customers: region = 'EU'\"",
                        )
                    })?;
            origin["subset"][table] = escape_template(condition).into();
        }
        let strategy = if self.changes {
            origin["type"] = "cdc_origin".into();
            origin["truncate_first"] = true.into();
            "changes"
        } else if self.incremental.is_empty() {
            "replace"
        } else {
            origin["incremental"] = json!({"columns": texts(&self.incremental)});
            "upsert"
        };
        origin["sensitive"] = json!([]);
        let words = from
            .identity
            .split(|character: char| !character.is_alphanumeric())
            .filter(|word| !word.is_empty());
        let mut destination = json!({
            "name": "write", "type": "sql_destination", "connection": "${TO}",
            "table": "${record:attribute('table')}", "create": true, "strategy": strategy, "copy_of": "read",
        });
        if from.has_schemas && to.has_schemas {
            let quoted =
                |attribute| format!(r#""${{str:replace(record:attribute('{attribute}'), '"', '""')}}""#);
            match self.schemas()[..] {
                [] | [None] => {}
                [Some(schema)] => {
                    destination["table"] = format!("{}.{}", escape_template(schema), quoted("table")).into()
                }
                _ => destination["table"] = format!("{}.{}", quoted("schema"), quoted("table")).into(),
            }
        } else if self.save.is_none()
            && let Some([first, second]) = self.colliding_tables()
        {
            return Err(Failure::usage(format!(
                "`{first}` and `{second}` could be copied into one table; add --save FILE, and put the attribute `schema` in its `table`"
            )));
        }
        if strategy == "replace" {
            destination["stream_if_empty"] = true.into();
            // The source's rows are right however few they are, so the guard against deleting most of a table is
            // lifted.
            destination["max_delete"] = "100%".into();
            if !self.subset.is_empty() {
                destination["allow_empty"] = true.into();
            }
        }
        let mut pipeline = json!({
            "version": 1,
            // Progress is kept by the pipeline's name, so the name must differ for each source.
            "name": format!("copy-{}", words.collect::<Vec<_>>().join("-")),
            "parameters": {"FROM": connection_default(self.from.expose(), &from), "TO": connection_default(self.to.expose(), &to)},
        });
        if let Err(cause) = self.environment.among(&Environment::BUILT_IN) {
            if self.save.is_none() {
                return Err(Failure::usage(format!(
                    "{cause}; to declare it, add --save FILE, and run that file"
                )));
            }
            pipeline["environments"] = json!({self.environment.name(): {}});
        }
        let mut stages = vec![origin];
        if let Some(policy) = &self.policy {
            pipeline["policy"] =
                escape_template(&self.relative_to_pipeline(policy)?.to_string_lossy()).into();
            pipeline["connections"] = json!({"target": {"url": "${TO}", "production": false}});
            destination["connection"] = "target".into();
            destination["new_fields"] = "add".into();
            stages.push(json!({"name": "mask", "type": "policy_masker"}));
        }
        pipeline["stages"] = stages.into_iter().chain([destination]).collect();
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
        self.tables.iter().map(|entry| schema_of(entry)).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Two entries of `--tables` that may mean tables of one name.
    fn colliding_tables(&self) -> Option<[&str; 2]> {
        let mut pairs = self
            .tables
            .iter()
            .flat_map(|first| self.tables.iter().map(move |second| [first.as_str(), second]));
        pairs.find(|pair| may_collide(*pair))
    }

    /// The path relative to the pipeline file's folder if it lies in there, and otherwise absolute.
    fn relative_to_pipeline(&self, path: &Path) -> Result<PathBuf, Failure> {
        let (path, file) = (absolute(path)?, absolute(self.save.as_deref().unwrap_or(Path::new("copy")))?);
        Ok(file.parent().and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(&path).to_owned())
    }

    pub fn execute(mut self) -> Result<(), Failure> {
        // The rows that are overwritten must all be read again.
        self.launch.run_args.full |= self.launch.run_args.overwrite;
        if self.launch.follow && !self.changes && self.incremental.is_empty() {
            return Err(Failure::usage(
                "--follow needs --changes, or --incremental COLUMN, to tell what is new",
            ));
        }
        let pipeline = self.pipeline()?;
        let text = format!("{pipeline:#}\n");
        if let Some(path) = &self.save {
            write_new(path, &text)?;
            let needed = ["FROM", "TO"].into_iter().filter(|name| pipeline["parameters"][name].is_null());
            let mut flags: String = needed.map(|name| format!(" -p {name}=...")).collect();
            if !pipeline["environments"].is_null() {
                flags += &format!(" --env {}", self.environment);
            }
            logging::say(&format!(
                "Saved, without any password. {}Run it with: pipeline run {}{flags}\n",
                if self.policy.is_none() { "It masks nothing yet. " } else { "" },
                path.display()
            ));
            return Ok(());
        }
        if let Some(overlap) = overlap_of(self.from.expose(), self.to.expose())? {
            return Err(Failure::usage(overlap));
        }
        if !self.environment.is_production() && self.policy.is_none() {
            tracing::warn!(
                "nothing is masked: every value is copied as it is, although this is {}. To mask, draft a policy with `pipeline scan`, and add --policy FILE",
                self.environment
            );
        }
        let parameters =
            vec![("FROM".into(), self.from.expose().into()), ("TO".into(), self.to.expose().into())];
        let load = |stop: Stop| {
            Definition::parse(
                Path::new("copy"),
                &text,
                invocation(self.environment, parameters, stop),
                &CATALOG,
            )
        };
        self.launch.run(|stop| {
            load(stop).map(|definition| Runnable::Pipeline(definition.into())).map_err(Failure::Diagnostics)
        })
    }
}
