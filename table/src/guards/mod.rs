//! The checks that keep a run from destroying rows, doubling them, or mixing masks in a table.

mod earlier_loads;
mod identity;
mod loss;
mod overwrite;
mod provenance;
mod replica;
mod slice;
mod summary;

pub use self::{
    identity::DatabaseIdentity,
    loss::{InputTotals, check_overwriting, foreign_fields},
    overwrite::{ExistingTable, IncomingRecords, OldRows},
    provenance::{Provenance, SourceDatabase, SourceTable},
    replica::{Removal, ReplicaRecord, ReplicaSteps},
    slice::{Reading, SliceInput},
    summary::ChunkSummary,
};
