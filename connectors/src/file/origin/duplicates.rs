//! Finds new files that have exactly the content of a loaded file, or of one that the same run is to load.

use std::collections::{HashMap, HashSet};

use pipeline_api::{FileInfo, Result};
use pipeline_formats::compression_of;

use super::{
    content::Recogniser,
    history::{Era, History},
};
use crate::file::input::if_readable;

/// The size and the opening rule most files out, so that hardly any is read twice.
#[derive(Default)]
pub(super) struct KnownContents {
    /// The path of the file that had each hash.
    paths: HashMap<String, String>,
    sizes: HashSet<u64>,
    openings: HashSet<Option<u32>>,
    /// This run's files that no other has resembled in size. `None` stands for the size of a compressed one.
    unopened: HashMap<Option<u64>, FileInfo>,
    /// This run's files that no other has resembled in its opening.
    unhashed: HashMap<Option<u32>, FileInfo>,
    has_compressed: bool,
}

impl KnownContents {
    pub(super) fn of(history: &History) -> Self {
        let mut contents = Self::default();
        let earlier =
            history.loads.iter().filter(|load| load.era != Era::BeforeFull).map(|load| &load.bookmark);
        for bookmark in earlier.filter(|bookmark| !bookmark.is_duplicate && !bookmark.predates_full) {
            if let Some(digest) = &bookmark.digest {
                contents.paths.insert(digest.hash.clone(), bookmark.path.clone());
                contents.sizes.extend(digest.sizes);
                contents.openings.insert(digest.opening);
            }
        }
        contents
    }

    /// The path of the known file that has this one's records. If there is none, this one becomes known.
    pub(super) fn original_of(
        &mut self,
        file: &FileInfo,
        recogniser: &Recogniser<'_>,
    ) -> Result<Option<String>> {
        let size = compression_of(file.location.as_str()).is_none().then_some(file.size);
        let is_alone = match size {
            Some(size) => self.sizes.insert(size) && !self.has_compressed,
            None => self.sizes.is_empty() && !self.has_compressed,
        };
        self.has_compressed |= size.is_none();
        if is_alone {
            self.unopened.insert(size, file.clone());
            return Ok(None);
        }
        let mut alike: Vec<FileInfo> = match self.has_compressed {
            true => self.unopened.drain().map(|(_, other)| other).collect(),
            false => Vec::from_iter(self.unopened.remove(&size)),
        };
        alike.sort_by(|left, right| left.location.cmp(&right.location));
        for other in alike {
            if_readable(self.open(&other, recogniser))?;
        }
        Ok(if_readable(self.open(file, recogniser))?.flatten())
    }

    fn open(&mut self, file: &FileInfo, recogniser: &Recogniser<'_>) -> Result<Option<String>> {
        let opening = recogniser.input.open(file)?.opening()?;
        if self.openings.insert(opening) {
            self.unhashed.insert(opening, file.clone());
            return Ok(None);
        }
        if let Some(other) = self.unhashed.remove(&opening) {
            self.hash(&other, recogniser)?;
        }
        self.hash(file, recogniser)
    }

    fn hash(&mut self, file: &FileInfo, recogniser: &Recogniser<'_>) -> Result<Option<String>> {
        let Some(digest) = recogniser.digest(file)? else { return Ok(None) };
        match self.paths.get(&digest.hash) {
            Some(original) => Ok(recogniser.has_records(file)?.then(|| original.clone())),
            None => Ok(self.paths.insert(digest.hash, file.location.to_string())),
        }
    }
}
