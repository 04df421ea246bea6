//! The `pipeline` command line. `commands` has the subcommands, and `args` the groups of flags that they share.

mod args;
mod catalog;
mod commands;
mod failure;
mod generate;
mod launch;
#[cfg(test)]
mod manual;
mod output;
mod signals;
mod spark;

use clap::Parser;

use crate::{commands::CommandLine, failure::Failure};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    if let Some(password) = pipeline_storage::ssh::answer_to_prompt() {
        return println!("{password}");
    }
    // This fails only if a provider is installed already.
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let result = match CommandLine::try_parse() {
        Ok(command_line) => command_line.execute(),
        // clap's message repeats the argument that it cannot place, which may be a URL with a password.
        Err(error) if error.use_stderr() && error.to_string().contains("://") => Err(Failure::usage(
            "a URL is out of place among the arguments; a parameter is given as -p NAME=VALUE",
        )),
        Err(error) => error.exit(),
    };
    pipeline_platform::exit(result.map_or_else(Failure::report, |()| 0))
}
