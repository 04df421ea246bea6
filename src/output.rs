//! Writes a command's results: to standard output, or to a file.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use pipeline_api::RunError;

use crate::failure::Failure;

/// Writes to standard output. A reader that has seen enough, such as `head`, is no failure.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), Failure> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(RunError::io("write to", "standard output")(error).into())
        }
        _ => Ok(()),
    }
}

/// Creates a file and its folder. An existing file is never replaced.
pub fn write_new(path: &Path, text: &str) -> Result<(), Failure> {
    if path.exists() {
        return Err(Failure::usage(format!("{} exists already; choose another place", path.display())));
    }
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::File::create_new(path)?.write_all(text.as_bytes())
    };
    Ok(write().map_err(RunError::io("write", path))?)
}

/// Writes a temporary file and renames it, so that a collector never reads half a file. A symlink, a pipe or a device
/// is written in place.
pub fn write_atomically(path: &Path, content: &str) -> Result<(), RunError> {
    let write = || {
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return fs::write(path, content);
        }
        let staged = path.with_added_extension(format!("{}.tmp", std::process::id()));
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&staged, content).and_then(|()| fs::rename(&staged, path))
    };
    write().map_err(RunError::io("write", path))
}
