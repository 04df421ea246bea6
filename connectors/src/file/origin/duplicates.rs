//! Finds new files that have exactly the content of a file that an earlier run loaded.

use std::collections::{HashMap, HashSet};

use pipeline_api::{FileInfo, Result};
use pipeline_formats::compression_of;

use super::{
    content::{Recogniser, if_readable},
    history::{Era, History},
};

#[derive(Default)]
pub(super) struct LoadedContents<'a> {
    /// The path of the file that had each hash.
    paths: HashMap<&'a str, &'a str>,
    sizes: HashSet<u64>,
    openings: HashSet<Option<u32>>,
}

impl<'a> LoadedContents<'a> {
    pub(super) fn of(history: &'a History) -> Self {
        let mut contents = Self::default();
        let earlier = history.loads.iter().filter(|load| load.era == Era::Earlier).map(|load| &load.bookmark);
        for bookmark in earlier.filter(|bookmark| !bookmark.is_duplicate && !bookmark.predates_full) {
            if let Some(digest) = &bookmark.digest {
                contents.paths.insert(&digest.hash, &bookmark.path);
                contents.sizes.extend(digest.sizes);
                contents.openings.insert(digest.opening);
            }
        }
        contents
    }

    /// The path of the loaded file that has this one's records. The size and the opening rule most files out, so that
    /// hardly any is read twice.
    pub(super) fn original_of(
        &self,
        file: &FileInfo,
        recogniser: &Recogniser<'_>,
    ) -> Result<Option<&'a str>> {
        let is_compressed = compression_of(file.location.as_str()).is_some();
        if self.paths.is_empty() || !(is_compressed || self.sizes.contains(&file.size)) {
            return Ok(None);
        }
        let search = || {
            if !self.openings.contains(&recogniser.input.open(file)?.opening()?) {
                return Ok(None);
            }
            match recogniser.digest(file)?.and_then(|digest| self.paths.get(&*digest.hash)) {
                Some(original) if recogniser.has_records(file)? => Ok(Some(*original)),
                _ => Ok(None),
            }
        };
        Ok(if_readable(search())?.flatten())
    }
}
