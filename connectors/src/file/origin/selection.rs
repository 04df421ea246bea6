//! Lists the input, and has it compared with what was loaded.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use pipeline_api::{FileInfo, Location, OpenContext, Result, RunError, StageState, StateEntries, StateEntry};
use pipeline_table::scope::FileNames;

use super::{
    content::{Likeness, Recogniser},
    history::History,
    names::sort_key,
    plan::ReadPlan,
    retire::Retirement,
    settings::{Order, Rules},
    splits,
    state::MEMBERS_KEY,
    survey::Survey,
};
use crate::file::{
    input::{InputFiles, if_readable},
    members::containers_of,
    settling::{Settling, still_uploading},
};

/// Under `--follow`, the least time for which a file in a real folder must stay as it is before it is read.
const MIN_SETTLING_TIME: Duration = Duration::from_millis(500);

pub(super) struct FileSelector {
    pub input: Arc<InputFiles>,
    pub retirement: Option<Retirement>,
    pub file_names: FileNames,
    pub rules: Rules,
    pub max_age: Option<Duration>,
}

impl FileSelector {
    pub(super) fn recogniser(&self) -> Recogniser<'_> {
        Recogniser::new(&self.input, self.retirement.as_ref())
    }

    /// What this run has yet to read. `history` is that of the context's state.
    pub(super) fn select(&self, context: &OpenContext<'_>, history: &History) -> Result<ReadPlan> {
        let (mut stored, mut rules, recogniser) = (self.list_stored()?, self.rules, self.recogniser());
        let is_start = context.split().is_none() && context.state.this_run.is_empty();
        if is_start && stored.is_empty() {
            self.check_may_be_empty(context)?;
        }
        if context.split().is_none() && !context.run.is_dry_run {
            self.drop_unsettled(&mut stored, history, context)?;
        }
        if let Some(split) = context.split() {
            let dealt: HashSet<Location> = split
                .ranks
                .keys()
                .flat_map(|path| {
                    let path = Location::parse(path);
                    containers_of(&path).map(|(container, _)| container).collect::<Vec<_>>()
                })
                .collect();
            stored.retain(|file| !self.input.is_container(file) || dealt.contains(&file.location));
        }
        let (mut files, member_lists) = self.unpack(&stored, history)?;
        // The whole input of a sharded run was checked, and put in order, when it was split.
        if let Some(split) = context.split() {
            if let Some(plan) = splits::plan_of(split, &files, context.state, &recogniser)? {
                return Ok(plan);
            }
            files.retain(|file| split.ranks.contains_key(file.location.as_str()));
            rules.order = Some(Order::Arrival);
        }
        let mut survey = Survey::new(rules, context, &recogniser, history, &self.file_names);
        survey.add_all(files)?;
        if is_start {
            self.check_age(&survey)?;
        }
        let mut plan = survey.into_plan()?;
        plan.entries.extend(member_lists);
        self.input.check_readable(plan.steps.iter().map(|step| &step.file))?;
        Ok(plan)
    }

    /// See [`pipeline_api::Resumable::changed_since`].
    pub(super) fn changed_since(&self, state: &StageState, has_read_all: bool) -> Result<Option<String>> {
        // After a complete read, archiving may have taken away the one file that a plain path names.
        let may_be_retired = has_read_all && self.retirement.is_some();
        let stored =
            if may_be_retired { self.list_stored().unwrap_or_default() } else { self.list_stored()? };
        let files = self.unpack_readable(&stored, &History::of_state(state, &self.input))?;
        let (history, recogniser) = (History::of_entries(&state.this_run, &self.input), self.recogniser());
        let (mut listed, mut new) = (HashSet::new(), None);
        for file in &files {
            if history.at(file).is_err() {
                return Ok(Some(format!("the saved position in {} cannot be read", file.location)));
            }
            let Some((index, likeness)) = recogniser.match_with(file, &history)? else {
                new = new.or(Some(file));
                continue;
            };
            // The run has read nothing of a file that it still owes or has skipped, nor of one in a retired file's place.
            let bookmark = &history.loads[index].bookmark;
            let is_unread = bookmark.is_owed
                || bookmark.is_retired
                || bookmark.predates_full
                || bookmark.skipped.is_some();
            if likeness != Likeness::Same && !is_unread {
                return Ok(Some(format!("{} has changed", file.location)));
            }
            listed.insert(index);
        }
        for (index, load) in history.loads.iter().enumerate() {
            let bookmark = &load.bookmark;
            let is_begun = bookmark.next.is_some() && !bookmark.is_owed && !bookmark.predates_full;
            if is_begun && !listed.contains(&index) && recogniser.find(bookmark)?.is_none() {
                return Ok(Some(format!("{} has gone", load.key.identity)));
            }
        }
        let new = new.filter(|_| has_read_all && !self.rules.is_incremental);
        Ok(new.map(|file| format!("{} has arrived", file.location)))
    }

    /// See [`pipeline_api::Resumable::repeated_input`].
    pub(super) fn repeated_input(&self, entries: &StateEntries) -> Result<Option<String>> {
        if self.input.is_stream() {
            return Ok(None);
        }
        let (history, recogniser) = (History::of_entries(entries, &self.input), self.recogniser());
        for file in self.unpack_readable(&if_readable(self.list_stored())?.unwrap_or_default(), &history)? {
            let is_repeated = match recogniser.match_with(&file, &history)? {
                Some((_, Likeness::Same)) => true,
                Some((_, Likeness::Grown(end))) => recogniser.has_records_before(&file, end)?,
                _ => false,
            };
            if is_repeated && if_readable(recogniser.has_records(&file))? == Some(true) {
                return Ok(Some(file.location.to_string()));
            }
        }
        Ok(None)
    }

    /// The stored files that `path` matches, outside the archive, in order of name.
    fn list_stored(&self) -> Result<Vec<FileInfo>> {
        let mut files =
            self.retirement.as_ref().map_or_else(|| self.input.list(), Retirement::list_unarchived)?;
        files.sort_by_cached_key(|file| sort_key(file.location.as_str()));
        Ok(files)
    }

    /// Whether the history has the members of this version of a container, so that it need not be opened.
    fn recalls(&self, container: &FileInfo, history: &History) -> bool {
        history.members_of(container).is_some_and(|list| self.input.members.recall(container, list))
    }

    /// Puts its members in the place of each container. Also returns the lists of members that are worth saving.
    fn unpack(&self, stored: &[FileInfo], history: &History) -> Result<(Vec<FileInfo>, Vec<StateEntry>)> {
        let (mut files, mut lists) = (Vec::new(), Vec::new());
        for file in stored {
            if self.input.is_container(file) && !self.recalls(file, history) && !self.rules.retires {
                let list = self.input.members.list(&*self.input.storage, file)?;
                lists.push(StateEntry {
                    key: format!("{MEMBERS_KEY}{}", file.identity),
                    value: serde_json::json!(list).to_string(),
                });
            }
            let mut members = self.input.unpack(file)?;
            members.sort_by_cached_key(|member| sort_key(member.location.as_str()));
            files.append(&mut members);
        }
        Ok((files, lists))
    }

    /// Like [`Self::unpack`], but a container that cannot be read stands for itself.
    fn unpack_readable(&self, stored: &[FileInfo], history: &History) -> Result<Vec<FileInfo>> {
        let unpack = |file: &FileInfo| {
            let unpacked = if_readable(self.unpack(std::slice::from_ref(file), history))?;
            Ok(unpacked.map_or_else(|| vec![file.clone()], |(files, _)| files))
        };
        Ok(stored.iter().map(unpack).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Drops the first file that is still being written, and all the files after it, if a later run will read them.
    fn drop_unsettled(
        &self,
        files: &mut Vec<FileInfo>,
        history: &History,
        context: &OpenContext<'_>,
    ) -> Result<()> {
        let is_known = |file: &FileInfo| {
            let known = history.at(file).ok().flatten().map(|index| &history.loads[index].bookmark);
            known.is_some_and(|known| known.version == file.version && !known.is_retired)
                || self.recalls(file, history)
        };
        let mut settling = Settling { stop: self.input.settling.stop.clone(), ..self.input.settling };
        if context.run.follow && self.input.storage.folders().is_some() {
            settling.time = settling.time.max(MIN_SETTLING_TIME);
        }
        let Some(first) = settling.first_unsettled(files, is_known, || self.list_stored())? else {
            return Ok(());
        };
        let error = still_uploading(&files[first]);
        if context.repeats.needs_whole_input || !(self.rules.is_incremental || self.rules.retires) {
            return Err(error);
        } else if !context.run.follow {
            tracing::warn!("{}; it and any files after it are left for the next run", error.message);
        }
        files.truncate(first);
        Ok(())
    }

    /// Only an incremental run may find no file. It warns if no run has found one yet.
    fn check_may_be_empty(&self, context: &OpenContext<'_>) -> Result<()> {
        let error = self.input.no_match();
        if !self.rules.is_incremental {
            let advice = "check the path; or, if a run may find nothing new, set \"incremental\": true";
            return Err(if self.retirement.is_some() { error.advise(advice) } else { error });
        }
        if context.state.earlier.is_empty() && !context.run.is_repeat {
            tracing::warn!("{}", error.message);
        }
        Ok(())
    }

    /// Applies `expect.max_age`. Files that have been retired count, and sending a file again makes it no younger.
    fn check_age(&self, survey: &Survey<'_>) -> Result<()> {
        let Some(max_age) = self.max_age else { return Ok(()) };
        let steps = survey.wanted.iter().map(|wanted| &wanted.step).chain(survey.unchanged.values());
        let loaded =
            survey.history.loads.iter().filter(|load| survey.counts(load)).map(|load| &load.bookmark);
        let bookmarks = steps.map(|step| &step.bookmark).chain(loaded);
        let cause = match bookmarks.filter_map(|bookmark| Some((bookmark.modified?, &bookmark.path))).max() {
            Some((modified, path)) => {
                let age =
                    SignedDuration::from_secs(Timestamp::now().as_second().saturating_sub(modified).max(0));
                if age.unsigned_abs() <= max_age {
                    return Ok(());
                }
                format!("the newest file, {path}, was written {age:#} ago")
            }
            None => format!("no file matches {}", self.input.path),
        };
        Err(RunError::new(format!("the feed is late: {cause}"))
            .advise("find out why no newer file has come, or raise `expect.max_age`"))
    }
}
