//! Converts a StreamSets Data Collector export into a pipeline file, and says what differs.
//!
//! Secrets are taken out of the export before anything else reads it, so that no later step can write one.

mod assembly;
mod connection;
mod context;
mod credentials;
mod dates;
mod export;
mod export_file;
mod expressions;
mod fields;
mod formats;
mod graph;
mod names;
mod parameters;
mod pipeline_settings;
mod placeholder;
mod report;
mod settings;
mod stages;

pub use assembly::Imported;
pub use export::Export;
pub use export_file::ExportFile;
pub use report::ImportReport;

/// Why a stage cannot be converted, worded as a clause for the report. The stage then becomes a placeholder.
type Obstacle = String;
