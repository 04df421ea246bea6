//! `pipeline copy`

mod advice;
mod definition;
mod files;
mod subject;

use std::path::{Path, PathBuf};

use clap::Args;
use pipeline_api::Environment;
use pipeline_config::Secret;
use pipeline_connectors::overlap_of;
use pipeline_jobs::Runnable;
use pipeline_report::logging;
use serde_json::Value as Json;

use crate::{failure::Failure, generate::is_path, launch::LaunchArgs, output::write_new};

pub(super) use self::subject::{Purpose, SubjectArgs};
use self::{
    definition::{CopyArgs, CopyDefinition, Reading, SchemaArgs, WatermarkArgs, parse_copy},
    files::{FileArgs, FileCopy},
};

#[derive(Args)]
pub struct Copy {
    /// The connection to read; or a file, a folder or a pattern
    from: Secret,
    /// The connection or the file to write. From a database, a database gets the schema, and the rows that an earlier copy left are replaced
    to: Secret,
    #[command(flatten)]
    args: CopyArgs,
    #[command(flatten)]
    schema: SchemaArgs,
    #[command(flatten)]
    file_args: FileArgs,
    /// Copy only the rows that are new or changed by these columns
    #[arg(long, value_name = "COLUMN", value_delimiter = ',', conflicts_with = "changes")]
    incremental: Vec<String>,
    #[command(flatten)]
    watermark: WatermarkArgs,
    /// Take a snapshot once, and then apply the source's change log
    #[arg(long)]
    changes: bool,
    /// Write the pipeline to a file, to edit and run, instead of running it
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// DEV, TEST or PROD. With --save, any other name, which the file then declares
    #[arg(long = "env", env = "PIPELINE_ENV", default_value = "DEV", value_name = "ENV")]
    environment: Environment,
    #[command(flatten)]
    launch: LaunchArgs,
}

fn save(path: &Path, pipeline: &Json, environment: Environment) -> Result<(), Failure> {
    write_new(path, &format!("{pipeline:#}\n"))?;
    let needed = ["FROM", "TO"].into_iter().filter(|name| pipeline["parameters"][name].is_null());
    let mut flags: String = needed.map(|name| format!(" -p {name}=...")).collect();
    if !pipeline["environments"].is_null() {
        flags += &format!(" --env {environment}");
    }
    logging::say(&format!(
        "Saved, without any password. {}Run it with: pipeline run {}{flags}\n",
        if pipeline["policy"].is_null() { "It masks nothing yet. " } else { "" },
        path.display()
    ));
    Ok(())
}

impl Copy {
    fn reading(&self) -> Reading<'_> {
        match &self.incremental[..] {
            _ if self.changes => Reading::Changes,
            [] => Reading::Everything,
            columns => Reading::Incremental(columns),
        }
    }

    fn file_pipeline(&mut self) -> Result<Json, Failure> {
        let is_plain = self.reading() == Reading::Everything && !self.launch.follow;
        if !is_plain || self.args.needs_databases() || self.schema.needs_databases() {
            return Err(Failure::usage(
                "that flag is for a copy between databases; choose rows with --query, or write a pipeline with --save FILE and edit it",
            ));
        }
        let Self { from, to, args, file_args, schema, environment, save, launch, .. } = self;
        let copy = FileCopy {
            from,
            to,
            args,
            file_args,
            types: &schema.types,
            environment: *environment,
            file: save.as_deref(),
        };
        copy.pipeline(&mut launch.run_args)
    }

    fn database_pipeline(&self) -> Result<Json, Failure> {
        let (Self { from, to, args, schema, watermark, .. }, reading) = (self, self.reading());
        if self.launch.follow && reading == Reading::Everything {
            return Err(Failure::usage(
                "--follow needs --changes, or --incremental COLUMN, to tell what is new",
            ));
        } else if self.file_args != FileArgs::default() {
            return Err(Failure::usage(
                "--query, --key, --read and --write are for a copy from or to a file",
            ));
        }
        let copy = CopyDefinition {
            from,
            to,
            args,
            schema,
            watermark,
            reading,
            environment: self.environment,
            file: self.save.as_deref(),
        };
        let pipeline = copy.pipeline()?;
        if self.save.is_some() {
            return Ok(pipeline);
        }
        if let Some(overlap) = overlap_of(from.expose(), to.expose())? {
            return Err(Failure::usage(overlap));
        }
        if !copy.brings_schema()? && !schema.rows_only {
            tracing::info!(
                "a copy of this kind makes tables with their primary keys alone, and leaves out all else, and any schema that --tables does not name"
            );
        }
        Ok(pipeline)
    }

    pub fn execute(mut self) -> Result<(), Failure> {
        // The rows that are overwritten must all be read again.
        self.launch.run_args.full |= self.launch.run_args.overwrite;
        let has_file = is_path(self.from.expose()) || is_path(self.to.expose());
        let pipeline = if has_file { self.file_pipeline()? } else { self.database_pipeline()? };
        let (environment, is_replica) = (self.environment, self.reading() != Reading::Everything);
        if let Some(path) = &self.save {
            return save(path, &pipeline, environment);
        }
        if !environment.is_production() && self.args.policy.is_none() {
            tracing::warn!(
                "nothing is masked: every value is copied as it is, although this is {environment}. To mask, draft a policy with `pipeline scan`, and add --policy FILE"
            );
        }
        let parse = |stop| {
            parse_copy(
                &format!(
                    "{pipeline:#}
"
                ),
                [&self.from, &self.to],
                environment,
                stop,
            )
        };
        let load = |stop| Ok(Runnable::Pipeline(parse(stop)?.into()));
        let ended = self.launch.run_with(load, |definition, options, registry| {
            let run = pipeline_report::run_pipeline(definition, options, registry);
            let report = &run.finished.documents.report;
            if pipeline["stages"][0]["incremental"] == true && report["read"] == 0 && report["error"].is_null() {
                tracing::warn!("nothing was added: the input is empty, or an earlier copy has loaded it. --full would add it again");
            }
            run
        });
        ended.map_err(|failure| advice::with_flags(failure, is_replica, has_file))
    }
}
