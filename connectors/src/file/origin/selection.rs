//! Lists the input, and has it compared with what was loaded.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use pipeline_api::{FileInfo, OpenContext, Result, RunError, StageState, StateEntries};
use pipeline_table::scope::FileNames;

use super::{
    content::{Likeness, Recogniser, if_readable},
    history::History,
    names::sort_key,
    plan::ReadPlan,
    retire::Retirement,
    settings::{Order, Rules},
    splits,
    survey::Survey,
};
use crate::file::input::InputFiles;

/// Under `--follow`, how long a file must stay as it is before it is read.
const SETTLING_TIME: Duration = Duration::from_millis(500);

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
        let (mut files, mut rules, recogniser) = (self.list()?, self.rules, self.recogniser());
        // The whole input of a sharded run was checked, and put in order, when it was split.
        if let Some(split) = context.split() {
            if let Some(plan) = splits::plan_of(split, &files, context.state, &recogniser)? {
                return Ok(plan);
            }
            files.retain(|file| split.ranks.contains_key(file.location.as_str()));
            rules.order = Some(Order::Arrival);
        }
        if context.run.follow {
            self.drop_unsettled(&mut files, history)?;
        }
        let is_start = context.split().is_none() && context.state.this_run.is_empty();
        if is_start && files.is_empty() {
            self.check_may_be_empty(context)?;
        }
        let mut survey = Survey::new(rules, context, &recogniser, history, &self.file_names);
        files.into_iter().try_for_each(|file| survey.add(file))?;
        if is_start {
            self.check_age(&survey)?;
        }
        let plan = survey.into_plan()?;
        self.input.check_readable(plan.steps.iter().map(|step| &step.file))?;
        Ok(plan)
    }

    /// See [`pipeline_api::Resumable::changed_since`].
    pub(super) fn changed_since(&self, state: &StageState, has_read_all: bool) -> Result<Option<String>> {
        // After a complete read, archiving may have taken away the one file that a plain path names.
        let may_be_retired = has_read_all && self.retirement.is_some();
        let files = if may_be_retired { self.list().unwrap_or_default() } else { self.list()? };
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
        for file in if_readable(self.list())?.unwrap_or_default() {
            let is_repeated = match recogniser.match_with(&file, &history)? {
                Some((_, Likeness::Same)) => true,
                // A file that had only its header has given no record.
                Some((_, Likeness::Grown(end))) => if_readable(self.input.open(&file))?
                    .is_some_and(|reader| reader.position().offset < end.offset),
                _ => false,
            };
            if is_repeated && if_readable(recogniser.has_records(&file))? == Some(true) {
                return Ok(Some(file.location.to_string()));
            }
        }
        Ok(None)
    }

    /// The files that `path` matches, outside the archive, in order of name.
    fn list(&self) -> Result<Vec<FileInfo>> {
        let mut files =
            self.retirement.as_ref().map_or_else(|| self.input.list(), Retirement::list_unarchived)?;
        files.sort_by_cached_key(|file| sort_key(file.location.as_str()));
        Ok(files)
    }

    /// Drops the first file that is still being written, and all the files after it.
    fn drop_unsettled(&self, files: &mut Vec<FileInfo>, history: &History) -> Result<()> {
        let is_known = |file: &FileInfo| {
            let known = history.at(file).ok().flatten().map(|index| &history.loads[index].bookmark);
            known.is_some_and(|known| known.version == file.version && !known.is_retired)
        };
        if files.iter().all(is_known) {
            return Ok(());
        }
        std::thread::sleep(SETTLING_TIME);
        let later: HashMap<_, _> =
            self.list()?.into_iter().map(|file| (file.identity, file.version)).collect();
        let settled =
            files.iter().take_while(|file| later.get(&file.identity) == Some(&file.version)).count();
        files.truncate(settled);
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
