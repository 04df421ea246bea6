//! One run, done by several processes.
//!
//! The pipeline's store holds the run and its frozen plan. Each *task*, which is one shard's part of one *phase*, is an
//! ordinary run in a store of its own. A phase begins at the stages that need equal keys in one place, and its records
//! come through a shuffle. When the last task has reported, the pipeline's store takes over their progress.

mod envelope;
mod freeze;
mod inbox;
mod outbox;
mod partition;
mod phases;
mod roster;
mod task;

pub(crate) use self::{
    inbox::is_inbox,
    phases::Phases,
    roster::{Roster, describe, give_up},
};
pub use self::{
    roster::{Outline, begin_shards, watch_shards},
    task::{Assignment, Task, run_shard, send_shuffle},
};

/// The owner of a task's marks that list the sources which it has read from the top.
pub(crate) const READ_ANEW: &str = "shard.read anew";
