//! How every origin and lookup tags the sensitive fields of what it reads: by its own setting, and by the policy.

pub(crate) mod classify;
pub(crate) mod sensitive;
pub(crate) mod simulators;
pub(crate) mod stream;
