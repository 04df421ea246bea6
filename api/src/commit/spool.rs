//! Files that hold output between the moment it is decided and the moment it is delivered.

use std::path::{Path, PathBuf};

use crate::{Result, RunError};

/// Names a run's spool files. The engine provides it, and removes the files when they are no longer needed, even
/// after a crash.
pub trait Spool: Sync {
    /// A new name for a file that lives for one commit, in `folder` or else the state folder.
    fn chunk_path(&self, folder: Option<&Path>) -> PathBuf;

    /// A new name for a file that lives for the whole run.
    fn lasting_path(&self, folder: Option<&Path>) -> PathBuf;

    /// Where a file is now. It may have been spooled under another path, by another host or before a move.
    fn locate(&self, path: &Path) -> PathBuf;

    /// Makes a file outlast a power cut, and with `--spool s3://...` the host. The engine does this itself for the
    /// files that a destination has [prepared](crate::Prepared).
    fn keep(&self, path: &Path) -> Result<()>;
}

/// Makes a file's content and its name survive a power cut.
pub fn sync_file(path: &Path) -> Result<()> {
    pipeline_platform::sync_file(path).map_err(RunError::io("sync", path))
}
