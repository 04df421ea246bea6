//! The outstanding rejects, and their replay.
//!
//! The state store lists rejects by place and cause, with no values. A replay is a run of one commit, whose release
//! takes the rejects off that list, so each is replayed once however the process ends.
//!
//! `changed_files` and `corrections` find what the user has corrected. `sorter` then finds each reject's record, and the
//! `path` by which it enters the pipeline. Where order matters, `order` finds the later records with the same keys, and
//! `later_records` writes them again in the same commit.

pub(crate) mod changed_files;
pub(crate) mod corrections;
pub(crate) mod error_files;
pub(crate) mod error_record;
pub(crate) mod input;
pub(crate) mod later_records;
pub(crate) mod listing;
pub(crate) mod mode;
pub(crate) mod order;
pub(crate) mod ordered_destination;
pub(crate) mod path;
pub(crate) mod reread;
pub(crate) mod sorter;
pub(crate) mod source_scan;
pub(crate) mod trial;
