//! Knows files by their content: whether one is a file that was loaded, and where a loaded one is to be found.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use pipeline_api::{
    FileInfo, Glob, Limits, Location, Output, Result,
    format::{BatchReader, InputDigest, InputPosition, OPENING_BYTES},
};

use super::{
    history::{History, Load},
    names::is_numbered,
    retire::{Retirement, kept_location},
    state::{Bookmark, ContentDigest},
};
use crate::{
    concealment::Concealment,
    file::{
        input::{InputFiles, if_readable, source_of},
        members::containers_of,
    },
};

/// A file's digest, and its [opening](BatchReader::opening).
type Hashes = (InputDigest, Option<u32>);

/// How a file compares with a load of its name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Likeness {
    /// All that was read of it is unchanged.
    Same,
    /// It has only gained records at its end, which start here.
    Grown(InputPosition),
    Changed,
}

pub(super) struct Recogniser<'a> {
    pub input: &'a InputFiles,
    retirement: Option<&'a Retirement>,
    /// By location and version, so that no file is hashed twice.
    digests: RefCell<HashMap<(Location, String), Hashes>>,
    archive_folders: RefCell<HashMap<Location, Rc<[FileInfo]>>>,
}

/// What may be saved of a file's digest. The values in a short file could be guessed from any plain hash of it.
pub(super) fn saved_digest(
    file: &FileInfo,
    (digest, opening): Hashes,
    concealment: &Concealment,
) -> Option<ContentDigest> {
    let is_guessable = concealment.is_needed() && digest.length < OPENING_BYTES;
    let hash = if is_guessable { concealment.conceal(digest.hash)? } else { digest.hash };
    let end = digest.end.filter(|_| !is_guessable);
    Some(ContentDigest { hash: format!("{hash:016x}"), sizes: [file.size, digest.length], opening, end })
}

/// Uses up the reader.
pub(super) fn hash_rest(reader: &mut dyn BatchReader) -> Result<Hashes> {
    Ok((reader.digest()?, reader.opening()?))
}

impl<'a> Recogniser<'a> {
    pub(super) fn new(input: &'a InputFiles, retirement: Option<&'a Retirement>) -> Self {
        Self { input, retirement, digests: RefCell::default(), archive_folders: RefCell::default() }
    }

    /// `path` is the name under which the file counts, which gives its partition folders.
    fn hash(&self, file: &FileInfo, path: &Location) -> Result<Hashes> {
        let key = (file.location.clone(), file.version.clone());
        if let Some(known) = self.digests.borrow().get(&key) {
            return Ok(*known);
        }
        let digest = hash_rest(&mut *self.input.open_as(file, source_of(path, &file.version))?)?;
        self.digests.borrow_mut().insert(key, digest);
        Ok(digest)
    }

    pub(super) fn digest(&self, file: &FileInfo) -> Result<Option<ContentDigest>> {
        self.digest_as(file, &file.location)
    }

    pub(super) fn digest_as(&self, file: &FileInfo, path: &Location) -> Result<Option<ContentDigest>> {
        Ok(saved_digest(file, self.hash(file, path)?, &self.input.concealment))
    }

    fn has_content(&self, file: &FileInfo, path: &Location, known: &ContentDigest) -> Result<bool> {
        Ok(self.digest_as(file, path)?.is_some_and(|own| own.hash == known.hash))
    }

    pub(super) fn has_records(&self, file: &FileInfo) -> Result<bool> {
        let (mut reader, mut output) = (self.input.open(file)?, Output::default());
        while let Some(batch) = reader.read(Limits::default(), &mut output)? {
            if !batch.is_empty() || !output.rejections.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// False for a file that had only its header when it ended there.
    pub(super) fn has_records_before(&self, file: &FileInfo, end: InputPosition) -> Result<bool> {
        Ok(if_readable(self.input.open(file))?.is_some_and(|reader| reader.position().offset < end.offset))
    }

    fn is_intact_up_to(&self, file: &FileInfo, position: InputPosition) -> Result<bool> {
        Ok(if_readable(self.input.open(file).and_then(|mut reader| reader.resume(position)))? == Some(true))
    }

    pub(super) fn is_same(&self, file: &FileInfo, load: &Load) -> Result<bool> {
        let bookmark = &load.bookmark;
        let has_version = file.has_version(&bookmark.version);
        if has_version && !load.is_taken_away && load.key.identity == file.identity.as_str() {
            return Ok(true);
        }
        match (&bookmark.digest, bookmark.next, bookmark.checksum) {
            _ if bookmark.skipped.as_ref() == Some(&file.version) => Ok(false),
            (Some(digest), ..) => self.has_content(file, &file.location, digest),
            // A bad record further on may have been corrected.
            (None, Some(next), _) => self.is_intact_up_to(file, next),
            (None, None, Some(known)) => {
                Ok(known.size == file.size && self.hash(file, &file.location)?.0.checksum == known.checksum)
            }
            (None, None, None) if has_version && !bookmark.is_retired => Ok(true),
            (None, None, None) => match self.find_retired(bookmark)? {
                Some(copy) => {
                    Ok(self.hash(&copy, &file.location)?.0.hash == self.hash(file, &file.location)?.0.hash)
                }
                None => Ok(false),
            },
        }
    }

    pub(super) fn compare(&self, file: &FileInfo, load: &Load) -> Result<Likeness> {
        if if_readable(self.is_same(file, load))? == Some(true) {
            return Ok(Likeness::Same);
        }
        let bookmark = &load.bookmark;
        let is_skipped = bookmark.skipped.as_ref() == Some(&file.version);
        let end = bookmark.digest.as_ref().and_then(|digest| digest.end);
        let was_empty = bookmark.digest.as_ref().is_some_and(|digest| digest.sizes[1] == 0);
        Ok(match end {
            _ if was_empty && !is_skipped => {
                Likeness::Grown(InputPosition { offset: 0, line: 1, checksum: 0 })
            }
            Some(end) if !is_skipped && bookmark.next.is_none() && self.is_intact_up_to(file, end)? => {
                Likeness::Grown(end)
            }
            _ => Likeness::Changed,
        })
    }

    /// The load of which this file is a later state: the one from its place, or else one from before a move.
    pub(super) fn match_with(&self, file: &FileInfo, history: &History) -> Result<Option<(usize, Likeness)>> {
        let compared =
            |index: usize| self.compare(file, &history.loads[index]).map(|likeness| (index, likeness));
        if let Some(index) = history.at(file)? {
            return compared(index).map(Some);
        }
        let is_gone = |index: usize| {
            let old = Location::parse(&history.loads[index].key.identity);
            let exists = |location: &Location| {
                self.input.storage.contains(location)
                    && matches!(self.input.storage.version(location), Ok(Some(_)))
            };
            !exists(&old) && !containers_of(&old).any(|(container, _)| exists(&container))
        };
        if let Some(index) = history.twin_of(file).filter(|index| is_gone(*index)) {
            return compared(index).map(Some);
        }
        let (elsewhere, written) = (history.elsewhere(), file.location.as_str());
        let relative = self.input.relative(&file.location);
        // Where a bookmark has no rank it has no path either, and the end of its identity stands in for that.
        let by_ending = elsewhere.by_ending.get(written.trim_start_matches("./"));
        let unranked = by_ending.filter(|index| history.loads[**index].bookmark.rank == 0);
        if let Some(&index) = elsewhere.by_path.get(written).or(unranked) {
            let found = compared(index)?;
            // A link that is pointed at another folder each day shows other files under the same names.
            let is_another = found.1 == Likeness::Changed && !is_gone(index) && !is_numbered(relative);
            return Ok((!is_another).then_some(found));
        }
        match elsewhere.by_ending.get(relative) {
            Some(&index) if is_gone(index) => {
                // Folders of one series, such as a day's, may each have a file of this name.
                let folders = [&history.loads[index].bookmark.path, written]
                    .map(|path| path.strip_suffix(relative).unwrap_or(path));
                let is_correction = is_numbered(relative)
                    && !folders.into_iter().any(|folder| is_numbered(&format!("{folder}x")));
                Ok(Some(compared(index)?).filter(|found| found.1 != Likeness::Changed || is_correction))
            }
            _ => Ok(None),
        }
    }

    /// Whether a file outside the listing is the one that the bookmark is about.
    fn fits(&self, file: &FileInfo, bookmark: &Bookmark) -> Result<bool> {
        Ok(match &bookmark.digest {
            Some(digest) => {
                if_readable(self.has_content(file, &Location::parse(&bookmark.path), digest))? == Some(true)
            }
            None if file.has_version(&bookmark.version) || file.has_version(bookmark.source_version()) => {
                true
            }
            // A file that was read in part has no digest yet, and may have been sent again since.
            None => match bookmark.next {
                Some(next) if file.location.as_str() == bookmark.path => self.is_intact_up_to(file, next)?,
                _ => false,
            },
        })
    }

    /// Finds a loaded file again: in its place, in the archive, or among the kept files.
    pub(super) fn find(&self, bookmark: &Bookmark) -> Result<Option<FileInfo>> {
        if let Some(file) = self.input.file_at(&Location::parse(&bookmark.path))?
            && ((file.has_version(&bookmark.version) && !bookmark.is_retired)
                || self.fits(&file, bookmark)?)
        {
            return Ok(Some(file));
        }
        self.find_retired(bookmark)
    }

    fn find_retired(&self, bookmark: &Bookmark) -> Result<Option<FileInfo>> {
        let path = Location::parse(&bookmark.path);
        let mut copies = self.archived_as(&path)?;
        if let ([only], "") = (&copies[..], &*bookmark.version) {
            return Ok(Some(only.clone()));
        }
        let size = bookmark.digest.as_ref().map(|digest| digest.sizes[0]);
        copies.sort_by_key(|copy| (copy.version != bookmark.version, Some(copy.size) != size));
        for copy in &copies {
            if self.fits(copy, bookmark)? {
                return Ok(Some(copy.clone()));
            }
        }
        if let [only] = &copies[..]
            && bookmark.digest.is_none()
            && Concealment::may_be_copy(only, &bookmark.version)
        {
            return Ok(Some(only.clone()));
        }
        // The name of a kept file vouches for its content. The file may be a copy, with another version.
        for (container, name) in containers_of(&path) {
            for version in [bookmark.container_version(), bookmark.source_version()] {
                if let Some(kept) = self.input.stored_at(&kept_location(&container, version))? {
                    return self.input.member(&kept, name);
                }
            }
        }
        self.input.stored_at(&kept_location(&path, bookmark.source_version()))
    }

    /// The archived files that had this path.
    pub(super) fn archived_as(&self, path: &Location) -> Result<Vec<FileInfo>> {
        for (container, name) in containers_of(path) {
            if let copies @ [_, ..] = &self.stored_in_archive(&container)?[..] {
                return copies.iter().filter_map(|copy| self.input.member(copy, name).transpose()).collect();
            }
        }
        self.stored_in_archive(path)
    }

    fn stored_in_archive(&self, path: &Location) -> Result<Vec<FileInfo>> {
        let Some(archived) = self.retirement.and_then(|own| own.archive_location(path)) else {
            return Ok(Vec::new());
        };
        // A file has a prefix if its name was taken.
        let is_named = |file: &&FileInfo| {
            let prefix = file.location.name().strip_suffix(archived.name());
            prefix.is_some_and(|prefix| prefix.is_empty() || (prefix.len() == 33 && prefix.ends_with('-')))
        };
        Ok(self.archive_folder(&archived.folder())?.iter().filter(is_named).cloned().collect())
    }

    /// The files that lie directly in one folder of the archive.
    fn archive_folder(&self, folder: &Location) -> Result<Rc<[FileInfo]>> {
        if let Some(files) = self.archive_folders.borrow().get(folder) {
            return Ok(files.clone());
        }
        let files: Rc<[FileInfo]> = self.input.list_if_present(&Glob::new(&folder.join("*"))?)?.into();
        self.archive_folders.borrow_mut().insert(folder.clone(), files.clone());
        Ok(files)
    }
}
