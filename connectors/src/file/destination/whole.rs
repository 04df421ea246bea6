//! Copies whole files, each under the name that its record gives.

use std::{collections::HashSet, fs::File, io, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{
    Batch, Destination, DestinationProperties, Distribution, Glob, Guarantee, OpenContext, Output, Prepared,
    Reason, Rejects, Result, RunError, SafeRepeats, Spool, Target,
    format::{WholeFile, copy_hashing},
    read_error,
};
use pipeline_data::{Fault, resolve};
use pipeline_storage::create_folder;

use super::target::{FileTarget, FinishedFile};

pub(super) struct WholeFileDestination {
    stage: String,
    target: FileTarget,
    shared_target: Arc<Mutex<FileTarget>>,
    may_overwrite: bool,
    staging_folder: Option<PathBuf>,
    /// The files of this commit.
    staged: Vec<FinishedFile>,
    /// The names that this process has written, where some may not have been delivered yet.
    names: HashSet<String>,
}

/// The record's name for its file, if that is a path which stays below a folder.
fn name_of(batch: &Batch, row: usize) -> Option<String> {
    let column = &batch.columns[resolve(WholeFile::NAME_FIELD, batch.field_names())?];
    let name = column.cells().get(row).as_str()?.to_owned();
    let is_sound = |part: &str| {
        !matches!(part, "" | "." | "..") && part.len() <= 255 && !part.contains(char::is_control)
    };
    (name.split(['/', '\\']).all(is_sound)).then_some(name)
}

impl WholeFileDestination {
    pub(super) fn new(stage: String, target: FileTarget, may_overwrite: bool) -> Self {
        Self {
            stage,
            shared_target: Arc::new(Mutex::new(target.clone())),
            may_overwrite: may_overwrite || !target.location.ends_in_slash(),
            staging_folder: target.storage.staging().map(|staging| staging.folder_for(&target.location)),
            target,
            staged: Vec::new(),
            names: HashSet::new(),
        }
    }

    /// Whether the target has this very content under this name. Fails if writing it could destroy a file's only copy.
    fn is_there(&self, name: &str, content: &WholeFile) -> Result<bool> {
        let (storage, location) = (&self.target.storage, self.target.location.join(name));
        let releases_input = self.shared_target.lock().releases_input;
        if (self.may_overwrite && !releases_input) || storage.version(&location)?.is_none() {
            return Ok(false);
        }
        let listed = storage.list(&Glob::new(&location)?)?;
        let hash_of = |file| {
            copy_hashing(storage.open(file)?, &mut io::sink())
                .map_err(|error| read_error(location.as_str(), error))
        };
        let found = listed
            .iter()
            .find(|file| file.location == location && file.size == content.size)
            .map(hash_of)
            .transpose()?;
        match found == Some((content.size, content.hash)) {
            // One folder may be reached by several addresses.
            true if releases_input => Err(RunError::new(format!("{location} exists already, and may be the very file that the origin would take away"))
                .advise("check that the two paths lead to different folders; if they do, remove one of the two copies")),
            false if !self.may_overwrite => Err(RunError::new(format!("{location} exists, with other content"))
                .advise("take it away; or give each delivery a `name` of its own; or set \"overwrite\": true")),
            is_same => Ok(is_same),
        }
    }

    fn stage_file(&mut self, name: String, content: &WholeFile, spool: &dyn Spool) -> Result<usize> {
        let FileTarget { location, storage, .. } = &self.target;
        if !self.names.insert(name.clone()) {
            return Err(RunError::new(format!("two files would be written to {}", location.join(&name)))
                .advise("write to a folder, ending in `/`, and give each file a `name` of its own"));
        }
        if self.is_there(&name, content)? {
            return Ok(0);
        }
        storage.probe(&location.join(&name))?;
        let path = spool.chunk_path(self.staging_folder.as_deref());
        let copy = || {
            path.parent().map_or(Ok(()), create_folder)?;
            content.copy_to(&mut File::create_new(&path)?)
        };
        copy().map_err(RunError::io("stage", location.join(&name).as_str()))?;
        self.staged.push(FinishedFile::new(path, name));
        Ok(content.size as usize)
    }
}

impl Destination for WholeFileDestination {
    fn properties(&self) -> DestinationProperties {
        let FileTarget { storage, location, .. } = &self.target;
        let (guarantee, safe_repeats) = match storage.properties().is_stream {
            true => (Guarantee::AtLeastOnce("a crash while printing repeats the file"), SafeRepeats::None),
            false => (
                Guarantee::ExactlyOnce("each file appears whole, under its own name"),
                SafeRepeats::OlderInput,
            ),
        };
        DestinationProperties {
            takes_whole_files: true,
            distribution: if location.ends_in_slash() {
                Distribution::Anywhere
            } else {
                Distribution::Never("it writes one file")
            },
            staging_folder: self.staging_folder.clone(),
            ..DestinationProperties::new(storage.identity(location).to_string(), guarantee, safe_repeats)
        }
    }

    fn target(&self) -> Option<Arc<Mutex<dyn Target>>> {
        Some(self.shared_target.clone())
    }

    fn open(&mut self, _: &OpenContext<'_>) -> Result<()> {
        Ok(())
    }

    fn probe(&mut self) -> Result<()> {
        self.target.storage.try_writing(&self.target.location)
    }

    fn conform(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        let mut rejects = Rejects::default();
        for row in (0..batch.len())
            .filter(|row| self.target.location.ends_in_slash() && name_of(&batch, *row).is_none())
        {
            let fault = Fault::new("file_name", "this is missing, or is no path below a folder");
            rejects.add(row, Reason::new(fault, Some(WholeFile::NAME_FIELD)));
        }
        output.emit_survivors(&batch, &batch, rejects)
    }

    fn write(&mut self, batch: &Batch, spool: &dyn Spool) -> Result<usize> {
        let write = |row| {
            let (source, _) = batch.origin_of(row);
            let content = source.whole_file.as_ref().ok_or_else(|| {
                RunError::new(format!("the record of {} has come without its file", source.name))
                    .advise("take out the stage that merges or remakes the records")
            })?;
            let name = name_of(batch, row).filter(|_| self.target.location.ends_in_slash());
            self.stage_file(name.unwrap_or_default(), content, spool)
        };
        (0..batch.len()).map(write).sum()
    }

    fn prepare(&mut self, _: bool, spool: &dyn Spool) -> Result<Prepared> {
        let files = std::mem::take(&mut self.staged);
        let chunk = (!files.is_empty())
            .then(|| FinishedFile::chunk_of(&files, files.len() as u64, &self.stage, spool));
        Ok(Prepared { chunk: chunk.transpose()?, ..Prepared::default() })
    }
}
