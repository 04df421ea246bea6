//! The outstanding rejects, and their replay.
//!
//! The state store lists rejects by place and cause, with no values. A replay is a run of one commit, whose release
//! takes the rejects off that list, so each is replayed once however the process ends.

pub(crate) mod error_files;
pub(crate) mod listing;
pub(crate) mod mode;
pub(crate) mod path;
pub(crate) mod reread;
pub(crate) mod sorter;
