//! The commit protocol. Stages spool their output, `save` fixes it in one transaction together with their state, and
//! `delivery` then hands it to the targets.

pub(crate) mod delivery;
pub(crate) mod error_limit;
pub(crate) mod save;
pub(crate) mod stats;
