//! `pipeline man`

use std::path::PathBuf;

use clap::Args;
use pipeline_api::RunError;

use super::Failure;

#[derive(Args)]
pub struct Man {
    /// Where they go, such as /usr/local/share/man/man1
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Man {
    pub fn execute(self) -> Result<(), Failure> {
        let written = std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(crate::command_line(), &self.folder));
        Ok(written.map_err(RunError::io("write in", &self.folder))?)
    }
}
