//! What one process needs to work on a run: the options, the mode, and the context that its threads share.

pub(crate) mod context;
pub(crate) mod mode;
pub(crate) mod options;
