//! The destination's side of a commit: it spools a chunk, the engine checkpoints it, and a target delivers it.

pub(crate) mod action;
pub(crate) mod chunk_file;
pub(crate) mod progress;
pub(crate) mod spool;
pub(crate) mod target;
