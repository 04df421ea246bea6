//! Moves records between the phases of a sharded run. An `outbox` is the destination that ends one phase, and an
//! `inbox` the origin that begins the next. Spark sorts the rows in between.

pub(crate) mod envelope;
pub(crate) mod inbox;
pub(crate) mod outbox;
pub(crate) mod partition;
