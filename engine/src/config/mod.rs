//! The pipeline file's settings and schema, and the parts of reading it that a job file shares.

pub(crate) mod catalog;
mod environments;
pub(crate) mod groups;
pub(crate) mod invocation;
pub(crate) mod parameters;
pub(crate) mod placeholder;
pub(crate) mod reader;
pub(crate) mod schema;
pub(crate) mod settings;
