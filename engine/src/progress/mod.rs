//! The targets' copies of a pipeline's progress.
//!
//! A target that has taken records keeps the state entries and the list of rejects as of the last commit that it took.
//! The copy changes in the same transaction as the records, so it says what the target has, whatever has become of
//! the state store. Before a run, a [`survey::Survey`] compares the copies with the store, and the store gives way.

pub(crate) mod guard;
pub(crate) mod head;
pub(crate) mod member;
pub(crate) mod merge;
mod record;
pub(crate) mod reset;
pub(crate) mod survey;
pub(crate) mod take;
pub(crate) mod writer;
