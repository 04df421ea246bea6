//! The memory and the disk that a stage may use to hold records.

use std::{
    cell::{Cell, OnceCell},
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use pipeline_platform::crash_point;

use crate::{Limits, Result, RunError, Stop};

#[derive(Clone)]
pub struct Workspace {
    /// This stage's part of the `--memory` budget, in bytes.
    pub memory: usize,
    pub limits: Limits,
    folder: PathBuf,
    stop: Stop,
    spilled: Arc<AtomicU64>,
}

impl Workspace {
    /// The budget is divided equally between `stages` stages.
    pub fn new(limits: Limits, stages: usize, folder: PathBuf, stop: Stop) -> Self {
        let spilled = Arc::default();
        Self { memory: limits.memory / stages.max(1), limits, folder, stop, spilled }
    }

    /// A copy that counts its own spilled bytes.
    pub fn for_stage(&self) -> Self {
        Self { spilled: Arc::default(), ..self.clone() }
    }

    pub fn spilled(&self) -> u64 {
        self.spilled.load(Ordering::Relaxed)
    }

    pub fn check_stop(&self) -> Result<()> {
        if self.stop.is_requested() { Err(RunError::stopped()) } else { Ok(()) }
    }

    pub fn spill_file(&self) -> SpillFile {
        SpillFile { workspace: self.clone(), file: OnceCell::new(), length: Cell::new(0) }
    }
}

/// A temporary file, which the first write creates. It has no name, so no other user can open it, and it
/// disappears with the process, even after a crash.
pub struct SpillFile {
    workspace: Workspace,
    file: OnceCell<File>,
    length: Cell<u64>,
}

impl SpillFile {
    pub fn length(&self) -> u64 {
        self.length.get()
    }

    /// Empties the file, so that its space is used again.
    pub fn clear(&self) {
        self.length.set(0);
    }

    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            self.at(self.length(), |mut file| file.write_all(bytes))?;
            self.length.set(self.length() + bytes.len() as u64);
            self.workspace.spilled.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            crash_point("spilled");
        }
        Ok(())
    }

    /// Reads `length` bytes at `offset`, and appends them to `out`.
    pub fn read(&self, offset: u64, length: u64, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        out.resize(start + length as usize, 0);
        self.at(offset, |mut file| file.read_exact(&mut out[start..]))
    }

    fn at(&self, offset: u64, work: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        self.workspace.check_stop()?;
        let folder = &self.workspace.folder;
        let attempt = || {
            let mut file = match self.file.get() {
                Some(file) => file,
                None => {
                    let made = pipeline_platform::private_file_in(folder)?;
                    self.file.get_or_init(|| made)
                }
            };
            file.seek(SeekFrom::Start(offset))?;
            work(file)
        };
        attempt().map_err(|error| {
            RunError::io("spill to", folder)(error)
                .advise("give --spill-dir a folder with room for the input twice over, or raise --memory")
        })
    }
}
