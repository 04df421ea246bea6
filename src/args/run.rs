//! The flags that say how a run goes, whether this process or Spark's executors do the work.

use std::{
    num::{NonZeroU64, NonZeroUsize},
    path::PathBuf,
};

use clap::Args;
use pipeline_api::Limits;
use pipeline_engine::{RunOptions, State};
use serde::{Deserialize, Serialize};

use super::path::absolute;
use crate::failure::Failure;

#[derive(Args, Clone, Serialize, Deserialize)]
pub struct RunArgs {
    /// Make incremental origins read everything again
    #[arg(long)]
    pub full: bool,
    /// Give up an interrupted run instead of resuming it; a job starts at its first step
    #[arg(long)]
    pub restart: bool,
    /// Go on although another run holds the lock. If that one wakes, it stops without writing anything twice
    #[arg(long)]
    take_over: bool,
    /// Write to a table that a run for another environment has loaded, or take the files that PROD archives or deletes
    #[arg(long)]
    switch_env: bool,
    /// Delete the rows of a table that were not copied from this source, or were masked in another way, and load it anew
    #[arg(long)]
    pub overwrite: bool,
    /// Add the records although the target may have them already, as after `reset`, `--full` or `--restart`
    #[arg(long)]
    #[serde(default)]
    pub append: bool,
    /// The most records in a batch. It affects speed and memory, never the result [default: 4096]
    #[arg(long, value_name = "N")]
    batch_rows: Option<NonZeroUsize>,
    /// Commit after this many records at the latest [default: by size and time]
    #[arg(long, value_name = "N")]
    commit_rows: Option<NonZeroU64>,
    /// What the stages that sort, join or aggregate may hold between them, such as 2GiB [default: 256MiB]
    #[arg(long, env = "PIPELINE_MEMORY", value_name = "SIZE", value_parser = size)]
    memory: Option<usize>,
    /// Where those stages put the rest [default: the state folder]
    #[arg(long, env = "PIPELINE_SPILL_DIR", value_name = "DIR")]
    spill_dir: Option<PathBuf>,
}

fn size(text: &str) -> Result<usize, &'static str> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
    bytes.filter(|bytes| *bytes >= 1000).ok_or("a size looks like 512MiB or 2GB, and is at least 1kB")
}

impl RunArgs {
    pub fn options(&self, state: State) -> Result<RunOptions, Failure> {
        let defaults = Limits::default();
        let commit_rows = self.commit_rows.map_or(defaults.commit_rows, NonZeroU64::get);
        let batch_rows = self.batch_rows.map_or(defaults.batch_rows, NonZeroUsize::get);
        let limits = Limits {
            batch_rows: batch_rows.min(commit_rows.try_into().unwrap_or(usize::MAX)),
            commit_rows,
            memory: self.memory.unwrap_or(defaults.memory),
            ..defaults
        };
        Ok(RunOptions {
            state,
            spill: self.spill_dir.as_deref().map(absolute).transpose()?,
            full: self.full,
            restart: self.restart,
            take_over: self.take_over,
            switch_environment: self.switch_env,
            overwrite: self.overwrite,
            append: self.append,
            limits,
            ..RunOptions::default()
        })
    }
}
