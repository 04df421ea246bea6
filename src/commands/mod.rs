//! The subcommands, a file each, and how they end.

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

use std::{io::Write, process::ExitCode};

use clap::Subcommand;
use pipeline_api::RunError;
use pipeline_config::Diagnostics;

use crate::logging;

#[derive(Subcommand)]
pub enum Command {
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
    /// Copy tables from one database to another, with no pipeline file
    Copy(copy::Copy),
    /// Look for personal data in a file or a database, and draft a policy that masks it
    Scan(scan::Scan),
    /// Compare what a pipeline would write with what its tables hold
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
    pub fn execute(self) -> Result<(), Failure> {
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

pub enum Failure {
    Run(RunError),
    Usage(String),
    Diagnostics(Diagnostics),
    /// With the exit status that the signal calls for.
    Signal(u8),
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        Self::Run(error)
    }
}

impl Failure {
    pub fn usage(message: impl Into<String>) -> Self {
        Self::Usage(message.into())
    }

    pub fn report(self) -> ExitCode {
        let (message, status) = match self {
            Self::Run(error) => (format!("error: {error}\n"), 1),
            Self::Usage(message) => (format!("error: {message}\n"), 2),
            Self::Diagnostics(diagnostics) => (diagnostics.to_string(), 2),
            Self::Signal(status) => (String::new(), status),
        };
        logging::fail(&message);
        status.into()
    }
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no failure.
fn print(text: impl AsRef<[u8]>) -> Result<(), Failure> {
    match std::io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(RunError::io("write to", "standard output")(error).into())
        }
        _ => Ok(()),
    }
}
