//! Compares the listed files with the history, and decides for each whether it is to be read.

use std::collections::{HashMap, HashSet};

use pipeline_api::{FileInfo, OpenContext, Result, RunError, SafeRepeats, StateEntry, format::InputPosition};
use pipeline_table::scope::FileNames;

use super::{
    content::{Likeness, Recogniser},
    duplicates::KnownContents,
    history::{Era, History, Load},
    names::is_evidently_before,
    plan::{ReadPlan, Step},
    redelivery::Redeliveries,
    rotation::renamed_files,
    settings::{OnChange, OnDuplicate, Order, Rules, START_OVER},
    state::{Bookmark, FileKey, FileState},
};
use crate::file::input::if_readable;

/// Why a listed file is read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    New,
    /// It has the name of a file that was taken away, and is the newest whatever that name is.
    NextDelivery,
    Changed,
    /// Its reading was interrupted.
    Unfinished,
    /// It is unchanged, and is owed or falls under `--full`.
    Again,
}

pub(super) struct Wanted {
    pub step: Step,
    pub cause: Cause,
    /// The index of the load that it replaces or continues.
    pub load: Option<usize>,
}

pub(super) struct Survey<'a> {
    pub rules: Rules,
    pub context: &'a OpenContext<'a>,
    pub recogniser: &'a Recogniser<'a>,
    pub history: &'a History,
    /// The files to read, in order of name.
    pub wanted: Vec<Wanted>,
    /// By the index of its load, each file that is listed and unchanged, as the step that would read it again.
    pub unchanged: HashMap<usize, Step>,
    /// The loads whose files have left their names for good.
    pub vacated: HashSet<usize>,
    /// The versions of the loads that were taken away.
    used_versions: HashSet<&'a str>,
    /// It has no steps until they are put in order.
    pub plan: ReadPlan,
    /// `None` where a copy of a file under another name does no harm.
    known: Option<KnownContents>,
    file_names: &'a FileNames,
}

/// The bookmark of a file whose content has not been seen before.
fn fresh_bookmark(file: &FileInfo) -> Bookmark {
    let path = file.location.to_string();
    Bookmark { version: file.version.clone(), path, modified: file.modified, ..Bookmark::default() }
}

/// A load's bookmark, for the same records in a file that is in its place.
fn carried_over(known: &Bookmark, file: &FileInfo) -> Bookmark {
    let read_as = Some(known.source_version()).filter(|old| !file.has_version(old) && !old.is_empty());
    Bookmark {
        version: file.version.clone(),
        read_as: read_as.map(Into::into),
        path: file.location.to_string(),
        modified: known.modified.or(file.modified),
        is_retired: false,
        is_left: false,
        skipped: None,
        ..known.clone()
    }
}

impl<'a> Survey<'a> {
    pub(super) fn new(
        rules: Rules,
        context: &'a OpenContext<'a>,
        recogniser: &'a Recogniser<'a>,
        history: &'a History,
        file_names: &'a FileNames,
    ) -> Self {
        let plan = ReadPlan { highest_rank: history.highest_rank(), ..ReadPlan::default() };
        let mut survey = Self {
            rules,
            context,
            recogniser,
            history,
            wanted: Vec::new(),
            unchanged: HashMap::new(),
            vacated: HashSet::new(),
            used_versions: history
                .loads
                .iter()
                .filter(|load| load.is_taken_away)
                .map(|load| &*load.bookmark.version)
                .collect(),
            plan,
            known: None,
            file_names,
        };
        let may_be_stale = context.repeats.order_matters && rules.order != Some(Order::Arrival);
        if survey.remembers()
            && (context.repeats.doubles_copies() || may_be_stale)
            && rules.on_duplicate != Some(OnDuplicate::Load)
        {
            survey.known = Some(KnownContents::of(history));
        }
        survey
    }

    /// Whether the run builds on earlier ones. An origin that retires its files means to read each once, even if it is
    /// not incremental.
    pub(super) fn remembers(&self) -> bool {
        self.rules.is_incremental || (self.rules.retires && !self.context.repeats.needs_whole_input)
    }

    /// Whether a load has a say in what this run reads.
    pub(super) fn counts(&self, load: &Load) -> bool {
        self.remembers() || load.era == Era::ThisRun
    }

    fn want(
        &mut self,
        file: FileInfo,
        key: FileKey,
        mut bookmark: Bookmark,
        cause: Cause,
        load: Option<usize>,
    ) {
        if self.context.repeats.has_slices && bookmark.slice.is_none() && !self.recogniser.input.is_stream() {
            let earlier = load.and_then(|index| self.history.loads[index].bookmark.slice.clone());
            bookmark.slice = earlier.or_else(|| Some(self.file_names.of_location(&bookmark.path)));
        }
        // Rejects and kept files go by the version, which two deliveries share if they have one size and one time.
        if cause == Cause::NextDelivery && self.used_versions.contains(&*file.version) {
            bookmark.read_as = Some(format!("{} ({})", file.version, self.history.highest_rank()));
        }
        self.wanted.push(Wanted { step: Step { file, key, bookmark, is_repeat: false }, cause, load });
    }

    fn is_name_reused(&self, file: &FileInfo) -> bool {
        self.rules.reuses(self.recogniser.input.relative(&file.location))
    }

    /// Whether loading a correction leaves the targets as if the file had been right at first. A destination that keeps
    /// a key's first record, or all of them, would keep the wrong one.
    fn takes_corrections(&self) -> bool {
        let repeats = self.context.repeats;
        repeats.safe >= SafeRepeats::InputInOrder || (repeats.is_idempotent() && repeats.needs_whole_input)
    }

    fn save(&mut self, entry: StateEntry) {
        self.plan.entries.push(entry);
    }

    /// `files` are all that is listed, in order of name.
    pub(super) fn add_all(&mut self, files: Vec<FileInfo>) -> Result<()> {
        let (history, repeats) = (self.history, self.context.repeats);
        let may_rotate = self.rules.is_incremental
            && !self.rules.retires
            && !repeats.is_idempotent()
            && self.rules.on_duplicate != Some(OnDuplicate::Load);
        let Redeliveries { newest, mut renamed, dropped } = self.redeliveries(&files)?;
        if may_rotate {
            renamed.extend(renamed_files(&files, history, self.recogniser)?);
        }
        self.vacated = renamed.values().map(|(index, _)| *index).chain(dropped).collect();
        // A name may be both left and taken, so these entries come before all others.
        self.plan
            .entries
            .extend(self.vacated.iter().map(|index| history.loads[*index].key.entry(&FileState::Moved)));
        for file in files {
            let own = history.at(&file)?;
            let key =
                own.map_or_else(|| FileKey::first(&file.identity), |own| history.loads[own].key.clone());
            match renamed.get(&file.identity) {
                Some(&(index, likeness)) => {
                    let moved =
                        Bookmark { path: file.location.to_string(), ..history.loads[index].bookmark.clone() };
                    self.save(key.bookmarked(moved));
                    self.add_known(file, key, index, likeness)?;
                }
                None if newest.contains(&file.identity)
                    || own.is_some_and(|own| self.vacated.contains(&own)) =>
                {
                    self.add_new(key, fresh_bookmark(&file), file, Cause::NextDelivery)?
                }
                None => self.add(file)?,
            }
        }
        self.check_deliveries_are_new()
    }

    fn add(&mut self, file: FileInfo) -> Result<()> {
        let history = self.history;
        if !self.remembers()
            && let Some(load) = history.at(&file)?.map(|index| &history.loads[index])
            && load.era != Era::ThisRun
        {
            let is_left = load.era == Era::Earlier && load.bookmark.is_left;
            if is_left
                && self.recogniser.compare(&file, load)? != Likeness::Same
                && !self.may_reload(&file, load, false)?
            {
                return Ok(());
            }
            let bookmark = Bookmark { layout: load.bookmark.layout.clone(), ..fresh_bookmark(&file) };
            self.want(file, load.key.clone(), bookmark, Cause::New, None);
            return Ok(());
        }
        let may_match = self.remembers() || !self.context.state.this_run.is_empty();
        let found = if may_match { self.recogniser.match_with(&file, history)? } else { None };
        let Some((index, likeness)) = found.filter(|(index, _)| self.counts(&history.loads[*index])) else {
            if !self.remembers() {
                let moved = history.elsewhere().by_path.get(file.location.as_str());
                let layout =
                    moved.map(|index| history.loads[*index].bookmark.layout.clone()).unwrap_or_default();
                let (key, bookmark) =
                    (FileKey::first(&file.identity), Bookmark { layout, ..fresh_bookmark(&file) });
                self.want(file, key, bookmark, Cause::New, None);
                return Ok(());
            }
            return self.add_new(FileKey::first(&file.identity), fresh_bookmark(&file), file, Cause::New);
        };
        let load = &history.loads[index];
        let key = FileKey { identity: file.identity.to_string(), delivery: load.key.delivery };
        let likeness = if load.bookmark.predates_full { Likeness::Changed } else { likeness };
        if likeness != Likeness::Same && load.is_taken_away && self.is_name_reused(&file) {
            return self.add_next_delivery(
                FileKey { delivery: key.delivery + 1, ..key },
                file,
                &load.bookmark,
            );
        }
        if key != load.key {
            let moved = Bookmark { path: file.location.to_string(), ..load.bookmark.clone() };
            self.save(load.key.entry(&FileState::Moved));
            self.save(key.bookmarked(moved));
        }
        self.add_known(file, key, index, likeness)
    }

    fn add_known(&mut self, file: FileInfo, key: FileKey, index: usize, likeness: Likeness) -> Result<()> {
        match likeness {
            Likeness::Same => self.add_unchanged(file, key, index),
            Likeness::Grown(end) => self.add_changed(file, key, index, Some(end)),
            Likeness::Changed => self.add_changed(file, key, index, None),
        }
    }

    /// New content under the name of a file that was taken away.
    fn add_next_delivery(&mut self, key: FileKey, file: FileInfo, last: &Bookmark) -> Result<()> {
        let mut slice = None;
        if self.context.repeats.has_slices && self.rules.on_change == Some(OnChange::Reload) {
            slice.clone_from(&last.slice);
        } else if self.context.repeats.has_slices && self.rules.order == Some(Order::Arrival) {
            slice = Some(format!(
                "{} ({})",
                self.file_names.of_location(file.location.as_str()),
                key.delivery + 1
            ));
        } else if self.context.repeats.has_slices {
            return Err(RunError::new(format!(
                "{} has the name of a loaded file, and may be its correction or the next delivery",
                file.location
            ))
            .advise("set \"on_change\": \"reload\" if it replaces that file's rows, or \"order\": \"arrival\" if it adds to them"));
        }
        self.add_new(key, Bookmark { slice, ..fresh_bookmark(&file) }, file, Cause::NextDelivery)
    }

    /// The file of which a new one is a copy, unless loading it is right all the same.
    fn original_of(&mut self, file: &FileInfo, cause: Cause) -> Result<Option<String>> {
        let Some(known) = &mut self.known else { return Ok(None) };
        let original = known.original_of(file, self.recogniser)?;
        if let Some(twin) = self.history.twin_of(file).filter(|_| original.is_none() && cause == Cause::New) {
            let path = &self.history.loads[twin].bookmark.path;
            return Err(RunError::new(format!(
                "{} may be another version of {path}, which is loaded and still there",
                file.location
            ))
            .advise(
                "take the older version away; or, if both are to be loaded, set `on_duplicate` to `load`",
            ));
        }
        // Where the last record of a key wins, a later day may well bring back the values of an earlier one.
        let is_later = |original: &String| {
            cause == Cause::NextDelivery || is_evidently_before(original, file.location.as_str())
        };
        Ok(original.filter(|original| self.context.repeats.doubles_copies() || !is_later(original)))
    }

    fn add_new(&mut self, key: FileKey, bookmark: Bookmark, file: FileInfo, cause: Cause) -> Result<()> {
        let Some(original) = self.original_of(&file, cause)? else {
            self.want(file, key, bookmark, cause, None);
            return Ok(());
        };
        if self.rules.on_duplicate.is_none() {
            let harm = if self.context.repeats.doubles_copies() {
                "be written twice"
            } else {
                "overwrite newer ones"
            };
            return Err(RunError::new(format!(
                "{} has the same content as {original}, so its rows could {harm}",
                file.location
            ))
            .advise(
                "set `on_duplicate` to `skip` if such a file is a copy, or to `load` if its records are new",
            ));
        }
        let (rank, digest) = (self.plan.next_rank(), self.recogniser.digest(&file)?);
        self.save(key.bookmarked(Bookmark { rank, digest, is_duplicate: true, ..fresh_bookmark(&file) }));
        self.plan.skipped += 1;
        Ok(())
    }

    fn add_unchanged(&mut self, file: FileInfo, key: FileKey, index: usize) -> Result<()> {
        let load = &self.history.loads[index];
        let mut bookmark = carried_over(&load.bookmark, &file);
        let stays_skipped = bookmark.is_duplicate && self.rules.on_duplicate == Some(OnDuplicate::Skip);
        if bookmark.is_owed || (load.era == Era::BeforeFull && !stays_skipped) {
            let bookmark = Bookmark { next: None, is_duplicate: false, ..bookmark };
            self.want(file, key, bookmark, Cause::Again, Some(index));
            return Ok(());
        }
        if bookmark.next.is_some() {
            self.want(file, key, bookmark, Cause::Unfinished, Some(index));
            return Ok(());
        }
        let is_resent = load.bookmark.version != file.version || load.bookmark.is_retired;
        self.plan.skipped += usize::from(is_resent);
        // A bookmark without a time is one that has never had its digest taken.
        if load.bookmark.modified.is_none() && bookmark.digest.is_none() {
            bookmark.digest = if_readable(self.recogniser.digest(&file))?.flatten();
            bookmark.checksum = bookmark.checksum.filter(|_| bookmark.digest.is_none());
        }
        if bookmark != load.bookmark || load.era == Era::BeforeFull {
            self.save(key.bookmarked(bookmark.clone()));
        }
        self.unchanged.insert(index, Step { file, key, bookmark, is_repeat: true });
        Ok(())
    }

    /// `end` is where the new records start, if the file has only grown.
    fn add_changed(
        &mut self,
        file: FileInfo,
        key: FileKey,
        index: usize,
        end: Option<InputPosition>,
    ) -> Result<()> {
        let load @ Load { bookmark: known, era, .. } = &self.history.loads[index];
        let is_full = *era == Era::BeforeFull;
        if !is_full && !self.may_reload(&file, load, end.is_some())? {
            // A file that has only grown stays known as such, in case `on_change` is taken away.
            if end.is_none() && known.skipped.as_ref() != Some(&file.version) {
                self.save(key.bookmarked(Bookmark { skipped: Some(file.version), ..known.clone() }));
            }
            return Ok(());
        }
        let bookmark = match end {
            Some(end) if !is_full && !known.is_owed && !self.takes_corrections() => Bookmark {
                next: Some(end).filter(|end| end.offset > 0),
                digest: None,
                is_duplicate: false,
                modified: file.modified,
                ..carried_over(known, &file)
            },
            _ => Bookmark { layout: known.layout.clone(), ..fresh_bookmark(&file) },
        };
        self.want(file, key, bookmark, Cause::Changed, Some(index));
        Ok(())
    }

    /// Applies `on_change`. `adds_only` says that reading the file writes no row twice.
    fn may_reload(&self, file: &FileInfo, load: &Load, adds_only: bool) -> Result<bool> {
        let location = &file.location;
        match self.rules.on_change {
            Some(OnChange::Reload) => Ok(true),
            None if adds_only || self.takes_corrections() => Ok(true),
            None if self.context.repeats.is_idempotent() && self.is_name_reused(file) => Ok(true),
            Some(OnChange::Skip) => {
                if !self.context.run.is_repeat {
                    tracing::warn!("{location} has changed since it was loaded, and is skipped");
                }
                Ok(false)
            }
            Some(OnChange::Stop) => Err(RunError::new(format!("{location} has changed since it was loaded"))
                .advise("put it back as it was, or set `on_change` to `reload` or `skip`")),
            None if self.recogniser.input.concealment.lacks_key_for(file) => {
                Err(RunError::new(format!(
                    "{location} has changed or was sent again; without the mask key, a short file with sensitive fields is known only by its size and time"
                ))
                .advise(format!("set PIPELINE_MASK_KEY, if earlier runs had it; or set `on_change` to `skip` or `reload`; or {START_OVER}")))
            }
            None => {
                let (harm, other) = if self.context.repeats.is_idempotent() {
                    ("would leave what its earlier version wrote", "")
                } else {
                    (
                        "could write its rows twice",
                        "; or write with \"strategy\": \"upsert\", or `replace` with a `scope`",
                    )
                };
                let reused = if load.is_taken_away {
                    "; or, if each delivery has this name, set \"order\": \"arrival\""
                } else {
                    ""
                };
                Err(RunError::new(format!("{location} has changed since it was loaded, and loading it again {harm}"))
                    .advise(format!(
                        "if only its rejected lines were corrected, use `pipeline errors FILE --replay`; or put it back as it was; or \
                     {START_OVER}; or set `on_change` to `skip`, or to `reload` to write all its records again{other}{reused}"
                    )))
            }
        }
    }
}
