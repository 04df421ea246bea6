//! `sql_destination`. It spools records, and its target applies them inside the delivery transaction.
//!
//! A strategy reads what the table has for a window of keys, decides in Rust what each record does, and writes
//! the result with a few set-based statements. The outcome is that of applying the records one at a time.

mod admit;
mod changed;
mod conform;
mod copy_of;
mod create;
mod dependents;
mod destination;
mod expected;
mod fitting;
mod hashes;
mod inspector;
#[cfg(test)]
pub(super) mod inventory;
mod keyed;
mod keys;
mod ledger;
mod load;
mod loss;
mod manifest;
mod missing;
mod operation;
mod overwrite;
mod postponed;
mod provenance;
mod rekey;
mod router;
mod scd;
mod settings;
mod slicer;
mod slices;
mod spellings;
mod spread;
mod statements;
mod summary;
mod target;
mod transaction;
mod windows;
mod writer;

#[cfg(test)]
pub(super) use conform::fit_setting;
pub(super) use destination::TablesToCreate;
pub use settings::SqlDestinationSettings;
