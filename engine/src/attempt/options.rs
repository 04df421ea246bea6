//! The command line's flags for a run.

use std::{path::PathBuf, time::Duration};

use pipeline_api::Limits;

use crate::state::location::State;

#[derive(Clone, Default)]
pub struct RunOptions {
    pub state: State,
    /// Where to spill, if not in the state folder.
    pub spill: Option<PathBuf>,
    /// Reads the whole input, even what earlier runs have loaded.
    pub full: bool,
    /// Gives up an unfinished run, even if that run has delivered something.
    pub restart: bool,
    /// Looks for input again and again, and outlasts a server's failure, until the process is stopped.
    pub follow: Option<Poll>,
    /// Goes on although another process holds the lock, and fences that process off.
    pub take_over: bool,
    /// See [`pipeline_api::Claim::switch_environment`].
    pub switch_environment: bool,
    /// See [`pipeline_api::Claim::overwrite`].
    pub overwrite: bool,
    /// See [`pipeline_api::Claim::append`].
    pub append: bool,
    pub limits: Limits,
}

/// How long `--follow` waits between two looks for input.
#[derive(Clone, Copy)]
pub enum Poll {
    Every(Duration),
    /// A second, or longer where looking costs much and finds nothing.
    Paced,
}
