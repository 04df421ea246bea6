//! Live figures, for Prometheus, the progress bar and the summary. They hold no field's value.

pub(crate) mod monitor;
pub(crate) mod registry;
