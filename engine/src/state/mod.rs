//! The state store, which holds a pipeline's runs, checkpoints, state entries and rejects, and the spool beside it.
//!
//! `store` opens and locks a store. The other files add its operations, grouped by what they store.

pub(crate) mod backend;
pub(crate) mod commits;
pub(crate) mod entries;
pub(crate) mod location;
pub(crate) mod owner;
pub(crate) mod records;
pub(crate) mod rejects;
pub(crate) mod runs;
pub(crate) mod shards;
pub(crate) mod snapshot;
pub(crate) mod spool;
pub(crate) mod store;
