//! Groups: stages that are kept in a file of their own, and used from pipelines. The planner never sees one, only
//! its stages, each named `group/stage` and with the group's parameters as its scope.

mod arguments;
pub(crate) mod expansion;
mod group_use;
pub(crate) mod listing;
pub(crate) mod schema;
pub(crate) mod settings;
mod wiring;
