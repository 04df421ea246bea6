//! The command line, with a module for each subcommand.

mod completions;
mod copy;
mod errors;
mod eval;
mod import;
mod init;
mod man;
mod preview;
mod reset;
mod run;
mod scan;
mod schema;
mod status;
mod submit;
mod task;
mod test;
mod ui;
mod validate;
mod verify;

use clap::{Parser, Subcommand, ValueEnum};
use pipeline_report::logging::{self, LogFormat};

use crate::failure::Failure;

/// Runs record pipelines from a JSON file: CSV and databases in, repaired and masked rows out.
#[derive(Parser)]
#[command(version, after_help = "Start with: pipeline init demo && pipeline run demo/refresh.json")]
pub struct CommandLine {
    #[command(subcommand)]
    command: Command,
    /// Log each file and commit too
    #[arg(short, long, global = true)]
    verbose: bool,
    /// With json, standard error holds one JSON object a line
    #[arg(long, global = true, env = "PIPELINE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormatArg,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormatArg {
    Text,
    Json,
}

impl CommandLine {
    pub fn execute(self) -> Result<(), Failure> {
        let format = match self.log_format {
            LogFormatArg::Text => LogFormat::Text,
            LogFormatArg::Json => LogFormat::Json,
        };
        logging::start(self.verbose, format);
        self.command.execute()
    }
}

#[derive(Subcommand)]
enum Command {
    /// Run a pipeline or a job, resuming any run that was interrupted
    Run(run::Run),
    /// Run a pipeline on Spark, in shards
    Submit(submit::Submit),
    #[command(hide = true)]
    Task(task::Task),
    /// Check a pipeline or a job file, and print each destination's guarantee
    Validate(validate::Validate),
    /// Show a few records after each stage, writing nothing
    Preview(preview::Preview),
    /// Run the test cases that are kept beside pipelines, with no server
    Test(test::Test),
    /// Serve a web console in which to see, edit, preview and run pipelines
    Ui(ui::Ui),
    /// Copy a database, a table or a file to another, with no pipeline file
    Copy(Box<copy::Copy>),
    /// Look for personal data in a file or a database, and draft a policy that masks it
    Scan(scan::Scan),
    /// Compare what a pipeline or a copy would write with what the target holds
    Verify(verify::Verify),
    /// Print an expression's value as JSON
    Eval(eval::Eval),
    /// Write a runnable example, or a starter pipeline for a file or a table
    Init(init::Init),
    /// Convert a StreamSets Data Collector export into a pipeline file
    Import(import::Import),
    /// Show a pipeline's positions and past runs
    Status(status::Status),
    /// List a pipeline's rejects by cause, or replay them once it is corrected
    Errors(errors::Errors),
    /// Forget a pipeline's progress, so that the next run reads everything
    Reset(reset::Reset),
    /// Print the JSON Schema of a pipeline file, for an editor to complete and check it
    Schema(schema::Schema),
    /// Print the script with which a shell completes commands and flags
    Completions(completions::Completions),
    /// Write a man page for each command
    Man(man::Man),
}

impl Command {
    fn execute(self) -> Result<(), Failure> {
        match self {
            Self::Run(command) => command.execute(),
            Self::Submit(command) => command.execute(),
            Self::Task(command) => command.execute(),
            Self::Validate(command) => command.execute(),
            Self::Preview(command) => command.execute(),
            Self::Test(command) => command.execute(),
            Self::Ui(command) => command.execute(),
            Self::Copy(command) => command.execute(),
            Self::Scan(command) => command.execute(),
            Self::Verify(command) => command.execute(),
            Self::Eval(command) => command.execute(),
            Self::Init(command) => command.execute(),
            Self::Import(command) => command.execute(),
            Self::Status(command) => command.execute(),
            Self::Errors(command) => command.execute(),
            Self::Reset(command) => command.execute(),
            Self::Schema(command) => command.execute(),
            Self::Completions(command) => command.execute(),
            Self::Man(command) => command.execute(),
        }
    }
}
