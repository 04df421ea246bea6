//! How a stage's work is divided between the shards of a run.

use std::{collections::BTreeMap, sync::Arc};

use pipeline_data::Column;
use serde::{Deserialize, Serialize};

use crate::{Batch, Result};

/// Given a side of the stage and a batch for that side, returns the fields that make the records' key.
pub type KeyOf = dyn Fn(usize, &Batch) -> Result<Vec<Column>> + Send + Sync;

#[derive(Clone, Default)]
pub enum Distribution {
    /// Any shard may have any record.
    #[default]
    Anywhere,
    /// Records with equal keys must reach the same shard, in order.
    ByKey(Arc<KeyOf>),
    /// The stage cannot run in shards. The text tells the user why.
    Never(&'static str),
}

/// One shard's part of an origin's input. The engine stores it, so it must hold no sensitive value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Split {
    /// The split's sources by name, each with its place in the order in which one process would read them all.
    /// Sources of equal rank come in the order of their shards.
    pub ranks: BTreeMap<String, u32>,
    /// Whatever else the origin needs to know, in a form of its own choosing.
    pub terms: String,
}
