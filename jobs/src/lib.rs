//! Jobs: steps that run in turn, and resume at the one that failed.

mod definition;
mod journal;
mod settings;
mod step;

pub use definition::{Job, JobClock, Results, Runnable, StepOutline};
pub use journal::{Journal, JournalEntry};
pub use settings::{RunOn, job_editor_schema, job_schema, step_schema};
pub use step::{Step, StepKind, Work};
