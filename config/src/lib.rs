//! Reads JSON settings files, and reports every fault with its line. Pipelines, jobs and policies are all read so.

mod checker;
pub mod document;
mod files;
mod kinds;
mod policy;
mod schema;
mod secret;

pub use checker::Checker;
pub use document::{Diagnostic, Diagnostics, Findings, Pointer};
pub use files::PipelineFiles;
pub use kinds::{Formula, Interval, OneOrMany, Verbatim};
pub use policy::{Policy, PolicyEntry};
pub use schema::{as_written, connection_settings, input_settings, schema_of, selects_input};
pub use secret::{ConnectionRef, Secret};
