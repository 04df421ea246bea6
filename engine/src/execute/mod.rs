//! Takes batches through a single stage, with the checks that no stage can skip. Runs, lane readers, previews and
//! `pipeline verify` all call their stages through this module.

pub(crate) mod backlog;
pub(crate) mod bad_records;
pub(crate) mod call;
pub(crate) mod egress;
pub(crate) mod port;
pub(crate) mod reread;
pub(crate) mod workspace;
