//! Paths that are given on the command line.

use std::path::{Path, PathBuf};

use pipeline_api::RunError;

use crate::failure::Failure;

/// Resolves a path against the current directory. Call this before a job enters its own directory.
pub fn absolute(path: &Path) -> Result<PathBuf, Failure> {
    Ok(std::path::absolute(path).map_err(RunError::io("find", path))?)
}
