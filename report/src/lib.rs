//! Tells people and programs how a run goes: logs, progress, summaries and previews. The command line, jobs and the
//! console all report through this crate, so that they say the same things in the same words.

mod documents;
mod execution;
pub mod logging;
mod notify;
pub mod preview;
mod progress;
pub mod status;
mod summary;
pub mod text;
mod totals;

pub use documents::{RunDocuments, seconds};
pub use execution::{FinishedRun, PipelineRun, observe_run, run_pipeline};
pub use notify::notify;
pub use summary::stage_table;
pub use totals::Totals;
