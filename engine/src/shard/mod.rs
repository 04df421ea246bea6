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

use std::{collections::BTreeMap, sync::Arc};

use pipeline_expression::Column;
use serde::{Deserialize, Serialize};

pub(crate) use self::{
    inbox::is_inbox,
    phases::Phases,
    roster::{Roster, describe, give_up},
};
pub use self::{
    roster::{Outline, begin_shards, watch_shards},
    task::{Assignment, Task, run_shard, send_shuffle},
};
use crate::{Batch, Result};

/// Given a side of the stage and a batch for it, the fields that make its key.
pub type KeyOf = dyn Fn(usize, &Batch) -> Result<Vec<Column>> + Send + Sync;

/// How a stage's work can be shared between processes.
pub enum Spread {
    /// Any of them may have any record.
    Anywhere,
    /// Records with equal keys must reach the same one, in order.
    ByKey(Arc<KeyOf>),
    /// With the reason.
    Never(&'static str),
}

/// One shard's part of an origin's input. It must hold no sensitive value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Share {
    /// Its sources by name, each with its place in the order in which one process would read them all.
    /// Those of equal rank come in the order of their shards.
    pub ranks: BTreeMap<String, u32>,
    /// What else the origin needs to know, in its own terms.
    pub terms: String,
}

/// The owner of a task's marks that list the sources which it has read from the top.
pub(crate) const READ_ANEW: &str = "shard.read anew";
