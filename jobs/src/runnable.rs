//! A file that may be a pipeline or a job.

use std::path::Path;

use pipeline_config::{Diagnostics, document};
use pipeline_engine::{Catalog, Definition, Invocation, is_job};

use crate::definition::Job;

/// What `pipeline run` takes.
pub enum Runnable {
    Pipeline(Box<Definition>),
    Job(Box<Job>),
}

impl Runnable {
    /// A job's [faults](Job::faults) are left for the caller to ask for.
    pub fn load(path: &Path, invocation: Invocation, catalog: &'static Catalog) -> Result<Self, Diagnostics> {
        let text = document::read("pipeline", path, &invocation.files)?;
        let (file, findings) = document::parse(path, &text)?;
        Ok(if is_job(&file) {
            Self::Job(Job::read(path, file, findings, invocation, catalog).into())
        } else {
            Self::Pipeline(Definition::parse(path, &text, invocation, catalog)?.into())
        })
    }
}
