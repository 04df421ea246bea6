//! `pipeline schema`

use clap::Args;

use crate::{catalog::CATALOG, failure::Failure, output::print};

#[derive(Args)]
pub struct Schema {
    /// Print that of a job file instead
    #[arg(long)]
    job: bool,
}

impl Schema {
    pub fn execute(self) -> Result<(), Failure> {
        let schema = if self.job {
            pipeline_jobs::job_editor_schema()
        } else {
            pipeline_engine::editor_schema(&CATALOG)
        };
        print(format!("{schema:#}\n"))
    }
}
