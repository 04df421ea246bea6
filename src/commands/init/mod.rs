//! `pipeline init`

mod starter;

use std::path::PathBuf;

use clap::Args;
use pipeline_config::Secret;
use pipeline_report::logging;

use self::starter::starter_pipeline;
use crate::{failure::Failure, output::write_new};

macro_rules! embedded {
    ($($path:literal),*) => { &[$(($path, include_str!(concat!("../../../pipelines/", $path)))),*] };
}

const EXAMPLE_FILES: &[(&str, &str)] = embedded![
    "refresh.json",
    "refresh.test.json",
    "repair.rhai",
    "data/customers/2024-01.csv",
    "data/customers/2024-02.csv",
    "data/customers/2024-03.csv"
];

#[derive(Args)]
pub struct Init {
    /// The folder to write in: refresh.json and its data, or with --from, pipeline.json
    #[arg(value_name = "DIR", required_unless_present = "from")]
    folder: Option<PathBuf>,
    /// A file, a glob or a connection to write a starter pipeline for, with its fields and proposed types
    #[arg(long, value_name = "SOURCE")]
    from: Option<Secret>,
    /// The table, if --from is a connection
    #[arg(long, requires = "from")]
    table: Option<String>,
}

impl Init {
    pub fn execute(self) -> Result<(), Failure> {
        let folder = self.folder.unwrap_or_default();
        if let Some(from) = &self.from {
            let (pipeline, rows) = starter_pipeline(from.expose(), self.table.as_deref())?;
            let path = folder.join("pipeline.json");
            write_new(&path, &format!("{pipeline:#}\n"))?;
            let flag = if pipeline["parameters"]["SOURCE"].is_null() { " -p SOURCE=..." } else { "" };
            logging::say(&format!(
                "Proposed types from {rows} records. Check them, and list any personal fields under `sensitive`. Then: pipeline run {}{flag}\n",
                path.display()
            ));
            return Ok(());
        }
        let files = || EXAMPLE_FILES.iter().map(|(name, content)| (folder.join(name), content));
        if let Some((path, _)) = files().find(|(path, _)| path.exists()) {
            return Err(Failure::usage(format!("{} exists already; choose another folder", path.display())));
        }
        files().try_for_each(|(path, content)| write_new(&path, content))?;
        logging::say(&format!(
            "Wrote an example. Run it with: pipeline run {}\n",
            folder.join("refresh.json").display()
        ));
        Ok(())
    }
}
