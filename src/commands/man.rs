//! `pipeline man`

use std::path::PathBuf;

use clap::{Args, CommandFactory};
use pipeline_api::RunError;

use super::CommandLine;
use crate::failure::Failure;

#[derive(Args)]
pub struct Man {
    /// Where they go, such as /usr/local/share/man/man1
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Man {
    pub fn execute(self) -> Result<(), Failure> {
        let written = std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(CommandLine::command(), &self.folder));
        Ok(written.map_err(RunError::io("write in", &self.folder))?)
    }
}
