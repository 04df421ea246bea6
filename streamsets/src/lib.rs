//! Converts a StreamSets Data Collector export into a pipeline file, and says what differs.
//!
//! Secrets are taken out of the export before anything else reads it, so that no later step can write one.

mod assembly;
mod connection;
mod contents;
mod context;
mod credentials;
mod dates;
mod export;
mod expressions;
mod fields;
mod formats;
mod graph;
mod layout;
mod names;
mod parameters;
mod placeholder;
mod report;
mod secrets;
mod settings;
mod stages;
mod surroundings;

pub use assembly::Imported;
pub use contents::Contents;
pub use export::Export;
pub use report::Report;

/// Why a stage cannot be converted, as a clause. The stage then becomes a placeholder.
type Obstacle = String;
