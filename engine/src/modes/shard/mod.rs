//! One run, done by several processes.
//!
//! The pipeline's store holds the run and each shard's splits. A *task* is one shard's part of one *phase*, and is an
//! ordinary run in a store of its own. A phase begins at the stages that need equal keys in one place, and its records
//! come through a shuffle. When the last task has reported, the pipeline's store takes over the tasks' state.

pub(crate) mod finish;
pub(crate) mod freeze;
pub(crate) mod join;
pub(crate) mod parent;
pub(crate) mod phases;
pub(crate) mod progress;
pub(crate) mod shuffle;
pub(crate) mod task;
pub(crate) mod task_mode;
