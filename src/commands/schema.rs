//! `pipeline schema`

use clap::Args;

use crate::{catalog::CATALOG, failure::Failure, output::print};

#[derive(Args)]
pub struct Schema {
    /// Print that of a job file instead
    #[arg(long)]
    job: bool,
    /// Print that of a group file instead
    #[arg(long, conflicts_with = "job")]
    group: bool,
}

impl Schema {
    pub fn execute(self) -> Result<(), Failure> {
        let schema = if self.job {
            pipeline_jobs::job_editor_schema()
        } else if self.group {
            pipeline_engine::group_editor_schema(&CATALOG)
        } else {
            pipeline_engine::editor_schema(&CATALOG)
        };
        print(format!("{schema:#}\n"))
    }
}
