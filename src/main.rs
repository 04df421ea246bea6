//! The `pipeline` command.

mod arguments;
mod cases;
mod catalog;
mod commands;
mod console;
mod execution;
mod job;
mod logging;
mod manner;
mod metrics;
mod preview;
mod progress;
#[cfg(test)]
mod reference;
mod reports;
mod scan;
mod schedule;
mod signals;
mod spark;
mod starter;
mod state;
mod summary;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::commands::{Command, Failure};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs record pipelines from a JSON file: CSV and databases in, repaired and masked rows out.
#[derive(Parser)]
#[command(version, after_help = "Start with: pipeline init demo && pipeline run demo/refresh.json")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Log each file and commit too
    #[arg(short, long, global = true)]
    verbose: bool,
    /// With json, standard error holds one JSON object a line
    #[arg(long, global = true, env = "PIPELINE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: logging::Format,
}

fn command_line() -> clap::Command {
    Arguments::command()
}

fn main() -> ExitCode {
    // It fails only if a provider is installed already.
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        // clap repeats the argument that it cannot place, which may be a URL with a password.
        Err(error) if error.use_stderr() && error.to_string().contains("://") => {
            return Failure::usage(
                "a URL is out of place among the arguments; a parameter is given as -p NAME=VALUE",
            )
            .report();
        }
        Err(error) => error.exit(),
    };
    logging::start(arguments.verbose, arguments.log_format);
    arguments.command.execute().map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
