//! `pipeline copy`

mod advice;
mod definition;
mod subject;

use std::path::{Path, PathBuf};

use clap::Args;
use pipeline_api::Environment;
use pipeline_config::Secret;
use pipeline_connectors::overlap_of;
use pipeline_jobs::Runnable;
use pipeline_report::logging;
use serde_json::Value as Json;

use crate::{failure::Failure, launch::LaunchArgs, output::write_new};

use self::definition::{CopyArgs, CopyDefinition, Reading, SchemaArgs, WatermarkArgs};
pub(super) use self::subject::{Purpose, SubjectArgs};

#[derive(Args)]
pub struct Copy {
    /// The connection to read
    from: Secret,
    /// The connection to write. It gets the source's schema, and the rows that an earlier copy left are replaced
    to: Secret,
    #[command(flatten)]
    args: CopyArgs,
    #[command(flatten)]
    schema: SchemaArgs,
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
    pub fn execute(self) -> Result<(), Failure> {
        let Self {
            from,
            to,
            args,
            schema,
            incremental,
            watermark,
            changes,
            save: file,
            environment,
            mut launch,
        } = self;
        // The rows that are overwritten must all be read again.
        launch.run_args.full |= launch.run_args.overwrite;
        let reading = match &incremental[..] {
            _ if changes => Reading::Changes,
            [] => Reading::Everything,
            columns => Reading::Incremental(columns),
        };
        if launch.follow && reading == Reading::Everything {
            return Err(Failure::usage(
                "--follow needs --changes, or --incremental COLUMN, to tell what is new",
            ));
        }
        let copy = CopyDefinition {
            from: &from,
            to: &to,
            args: &args,
            schema: &schema,
            watermark: &watermark,
            reading,
            environment,
            file: file.as_deref(),
        };
        let pipeline = copy.pipeline()?;
        if let Some(path) = &file {
            return save(path, &pipeline, environment);
        }
        if let Some(overlap) = overlap_of(from.expose(), to.expose())? {
            return Err(Failure::usage(overlap));
        }
        if !environment.is_production() && args.policy.is_none() {
            tracing::warn!(
                "nothing is masked: every value is copied as it is, although this is {environment}. To mask, draft a policy with `pipeline scan`, and add --policy FILE"
            );
        }
        if !copy.brings_schema()? && !schema.rows_only {
            tracing::info!(
                "a copy of this kind makes tables with their primary keys alone, and leaves out all else, and any schema that --tables does not name"
            );
        }
        let ended =
            launch.run(|stop| Ok(Runnable::Pipeline(copy.parse(&format!("{pipeline:#}\n"), stop)?.into())));
        ended.map_err(|failure| advice::with_flags(failure, reading != Reading::Everything))
    }
}
