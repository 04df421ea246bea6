//! Jobs: steps that run in turn, and resume at the step that failed.
//!
//! `definition` reads a job file, `journal` keeps a job's progress, and `run` runs the steps.

mod definition;
mod journal;
mod run;
mod runnable;

pub use definition::{
    Job, JobFailure, Obstacle, StepKind, StepOutline, job_editor_schema, job_schema, step_schema,
};
pub use journal::Journal;
pub use run::JobStart;
pub use runnable::Runnable;
