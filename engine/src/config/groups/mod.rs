//! Groups: stages that are kept in a file of their own, and used from pipelines. The planner never sees one, only
//! its stages, each named `group/stage` and with the group's parameters as its scope.

mod arguments;
pub(crate) mod expansion;
pub(crate) mod settings;
mod wiring;
