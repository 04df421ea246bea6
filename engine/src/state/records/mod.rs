//! What is stored as JSON. Later releases must read it, so a renamed field keeps its old name for serde.

pub(crate) mod commit;
pub(crate) mod reject;
pub(crate) mod reject_line;
pub(crate) mod run;
pub(crate) mod sharded_run;
