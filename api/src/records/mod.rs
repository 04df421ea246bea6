//! Records, as the batches of columns that flow between stages, and the helpers that build and address them.

pub(crate) mod batch;
pub(crate) mod duplicate_keys;
pub(crate) mod field_list;
pub(crate) mod nested;
pub(crate) mod rows;
