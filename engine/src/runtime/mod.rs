//! Runs a plan. `resume` decides what becomes of an interrupted run, `lifecycle` acts on that, and `dataflow` starts
//! the threads. What differs between a whole run, a shard and a replay comes from the attempt's mode.

pub(crate) mod dataflow;
mod feed;
mod inlet;
pub(crate) mod input_guard;
pub(crate) mod lifecycle;
pub(crate) mod message;
mod origins;
pub(crate) mod outlet;
pub(crate) mod renaming;
mod renewal;
pub(crate) mod report;
pub(crate) mod resume;
pub(crate) mod server_resources;
pub(crate) mod stage_threads;
pub(crate) mod workers;
