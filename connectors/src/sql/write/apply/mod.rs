//! Writes one table's part of a chunk, inside the delivery's transaction.

mod deferred;
mod missing_keys;
mod windows;
mod writer;

#[cfg(test)]
pub(super) use self::missing_keys::MissingKeys;
pub(super) use self::{
    deferred::DeferredReferences,
    windows::RetryState,
    writer::{PartWriter, WritePlan},
};
