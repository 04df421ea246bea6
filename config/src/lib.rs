//! Reads JSON settings files (pipelines, jobs and policies), and reports every fault with its line. It also writes
//! such files, and knows which of their settings are secret.

mod checker;
pub mod document;
mod files;
mod kinds;
mod layout;
mod policy;
mod schema;
pub mod secrets;

pub use checker::Checker;
pub use document::{Diagnostic, Diagnostics, Findings, Pointer};
pub use files::PipelineFiles;
pub use kinds::{Formula, Interval, OneOrMany, Verbatim, escape_template};
pub use layout::JsonLayout;
pub use policy::{Policy, PolicyEntry, Relation, edit_policy_columns};
pub use schema::{
    SettingType, as_written, connection_settings, input_settings, schema_of, selects_input, setting_type,
};
pub use secrets::{ConnectionRef, Secret};
