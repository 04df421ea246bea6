//! Puts the files that a run reads in order, so that older data never overwrites newer.
//!
//! Where order matters, a changed file keeps its place among the loaded ones and a late file takes the place that its
//! name gives it. Every file after that place is then read again.

use std::collections::{BTreeMap, HashSet};

use pipeline_api::{Location, Result, RunError, SafeRepeats, Source};

use super::{
    history::Era,
    names::{is_order_evident, may_be_misordered, sort_key},
    plan::{ReadPlan, Step},
    settings::{Order, START_OVER},
    state::Bookmark,
    survey::{Cause, Survey, Wanted},
};

const ARRIVAL: &str = "set \"order\": \"arrival\" if it is the newest data";
const CUT_SHORT: &str = "a run that loaded an older file was cut short";

/// A loaded file, in a list that is sorted by name.
struct LoadedName {
    key: String,
    name: String,
    /// The first load that has this name or a later one.
    first_load: usize,
}

impl Survey<'_> {
    pub(super) fn into_plan(mut self) -> Result<ReadPlan> {
        let repeats = self.context.repeats;
        let mut wanted = std::mem::take(&mut self.wanted);
        let mut listed: HashSet<usize> = self.unchanged.keys().copied().collect();
        listed.extend(wanted.iter().filter_map(|wanted| wanted.load));
        // `--full` forgets earlier entries, but a file that comes back must still find its place among them.
        if (repeats.order_matters || self.rules.retires) && self.remembers() {
            for (index, load) in self.history.loads.iter().enumerate() {
                if load.era == Era::BeforeFull && !listed.contains(&index) {
                    let bookmark = Bookmark { predates_full: true, is_owed: false, ..load.bookmark.clone() };
                    self.plan.entries.push(load.key.bookmarked(bookmark));
                }
            }
        }
        let replaces_all = repeats.needs_whole_input && !self.rules.is_incremental;
        if repeats.order_matters && !replaces_all && self.rules.order != Some(Order::Arrival) {
            self.order_by_place(wanted)?;
        } else {
            wanted.splice(0..0, self.pending_outside(&listed)?);
            self.order_by_arrival(wanted);
        }
        Ok(self.plan)
    }

    /// The [pending](Bookmark::is_pending) files that are not among the `listed` loads.
    fn pending_outside(&mut self, listed: &HashSet<usize>) -> Result<Vec<Wanted>> {
        let (history, mut pending) = (self.history, Vec::new());
        for (index, load) in history.loads.iter().enumerate() {
            if load.bookmark.is_pending()
                && load.era != Era::BeforeFull
                && self.counts(load)
                && !listed.contains(&index)
            {
                let cause = if load.bookmark.next.is_some() { Cause::Unfinished } else { Cause::Again };
                pending.push(Wanted { step: self.read_again(index, CUT_SHORT)?, cause, load: Some(index) });
            }
        }
        Ok(pending)
    }

    fn push(&mut self, mut step: Step) {
        step.bookmark =
            Bookmark { rank: self.plan.next_rank(), is_owed: false, predates_full: false, ..step.bookmark };
        self.plan.steps.push(step);
    }

    /// Files that were begun or are read again come first, in the order that they had, and then the others by name.
    /// Where order matters, those go by the time that they were written.
    fn order_by_arrival(&mut self, mut wanted: Vec<Wanted>) {
        let order_matters = self.context.repeats.order_matters;
        if order_matters && self.rules.order == Some(Order::Arrival) && self.context.split().is_none() {
            wanted.sort_by_key(|wanted| wanted.step.file.modified);
        }
        wanted.sort_by_key(|wanted| match (wanted.cause, wanted.load) {
            (Cause::Unfinished, Some(load)) => load,
            (Cause::Again, Some(load)) if order_matters => load,
            _ => usize::MAX,
        });
        for Wanted { step, cause, .. } in wanted {
            let is_owed = cause == Cause::Again && order_matters;
            self.push(step);
            if let Some(step) = self.plan.steps.last().filter(|_| is_owed) {
                self.plan.entries.push(step.key.bookmarked(Bookmark { is_owed, ..step.bookmark.clone() }));
            }
        }
    }

    fn order_by_place(&mut self, wanted: Vec<Wanted>) -> Result<()> {
        let history = self.history;
        let end = history.loads.len();
        let has_new = wanted.iter().any(|wanted| wanted.cause == Cause::New);
        let names = if has_new { self.loaded_names() } else { Vec::new() };
        self.check_dates(&wanted, &names)?;
        // By the index of a load: the new files that go before it, and the listed file that replaces it.
        let mut places: BTreeMap<usize, (Vec<Wanted>, Option<Wanted>)> = BTreeMap::new();
        for wanted in wanted {
            match (wanted.load, wanted.cause) {
                (Some(load), _) => places.entry(load).or_default().1 = Some(wanted),
                (None, Cause::New) => {
                    let place = self.place_of(&wanted.step.bookmark.path, &names)?.unwrap_or(end);
                    places.entry(place).or_default().0.push(wanted);
                }
                (None, _) => places.entry(end).or_default().0.push(wanted),
            }
        }
        let first_owed =
            history.loads.iter().position(|load| load.bookmark.is_pending() && self.counts(load));
        let first = first_owed.into_iter().chain(places.keys().next().copied()).min().unwrap_or(end);
        // Says why the files from here on are read again.
        let mut reason = None;
        for index in first..=end {
            let (before, own) = places.remove(&index).unwrap_or_default();
            for Wanted { step, .. } in before {
                reason.get_or_insert_with(|| format!("{} has come late", step.bookmark.path));
                self.push(step);
            }
            let Some(load) = history.loads.get(index) else { break };
            if own.is_none()
                && (!self.counts(load) || load.bookmark.is_duplicate || self.vacated.contains(&index))
            {
                continue;
            }
            let is_first = self.plan.steps.is_empty();
            let reason = reason.get_or_insert_with(|| match own.as_ref().map(|own| own.cause) {
                Some(Cause::Changed) => format!("{} has changed since it was loaded", load.bookmark.path),
                _ if self.context.run.full => format!("--full reads {} again", load.bookmark.path),
                _ => CUT_SHORT.into(),
            });
            let is_decided = is_first || load.bookmark.is_owed || load.era == Era::BeforeFull;
            let repeats = self.context.repeats;
            if !is_decided && (repeats.safe < SafeRepeats::InputInOrder || repeats.is_deduplicated) {
                let obstacle = if repeats.is_deduplicated {
                    "a deduplicator would hold that file's records back"
                } else {
                    "the destinations cannot take the files again in order"
                };
                let path = &load.bookmark.path;
                return Err(RunError::new(format!("{reason}, and {path} was loaded after it; {obstacle}"))
                    .advise(format!("{ARRIVAL}; or take it away; or {START_OVER}")));
            }
            let mut step = match own {
                Some(own) => own.step,
                None => self.read_again(index, reason)?,
            };
            let starts_anew = step.bookmark.next.is_none() || !is_first;
            if starts_anew {
                step.bookmark.next = None;
            }
            // What the targets hold of a changed file is still its old content.
            let held = if step.bookmark.digest.is_some() { &step.bookmark } else { &load.bookmark };
            let owed = Bookmark { is_owed: true, rank: self.plan.highest_rank + 1, ..held.clone() };
            if starts_anew {
                self.plan.entries.push(step.key.bookmarked(owed));
            }
            self.push(step);
        }
        Ok(())
    }

    /// Refuses new files whose names would put them in another order than their dates do.
    fn check_dates(&self, wanted: &[Wanted], loaded: &[LoadedName]) -> Result<()> {
        let new = wanted
            .iter()
            .filter(|wanted| wanted.cause == Cause::New)
            .map(|wanted| &wanted.step.bookmark.path);
        let names: Vec<&String> = loaded.last().map(|last| &last.name).into_iter().chain(new).collect();
        match names.windows(2).find(|pair| may_be_misordered(pair[0], pair[1])) {
            Some([left, right]) if self.rules.order.is_none() => {
                Err(RunError::new(format!("{left} sorts before {right}, and may have the later date")).advise(
                    "put the year first in their names; or set `order` to `arrival` if the files are written in the order \
                     of their data, or to `name` if the names give the order",
                ))
            }
            _ => Ok(()),
        }
    }

    /// The step that reads a loaded file once more, from wherever it is.
    fn read_again(&mut self, index: usize, reason: &str) -> Result<Step> {
        let load = &self.history.loads[index];
        let Source { name, version, .. } = load.bookmark.source();
        if let Some(line) =
            self.context.run.corrected.get(&(name.clone(), version)).filter(|_| !load.bookmark.is_pending())
        {
            return Err(RunError::new(format!(
                "{reason}, so {name} must be loaded again, which would undo the corrected error record of its line {line}"
            ))
            .advise(format!("put {name} in its place with the same corrections; or take the older file away, or {ARRIVAL}")));
        }
        if let Some(step) = self.unchanged.remove(&index) {
            return Ok(step);
        }
        let Some(file) = self.recogniser.find(&load.bookmark)? else {
            let path = &load.bookmark.path;
            return Err(RunError::new(format!(
                "{reason}, which could overwrite newer rows from {path}; that file has gone or changed, so it cannot be \
                 loaded again afterwards"
            ))
            .advise(format!("put {path} back as it was; or take the older file away, or {ARRIVAL}")));
        };
        Ok(Step { file, key: load.key.clone(), bookmark: load.bookmark.clone(), is_repeat: true })
    }

    fn loaded_names(&self) -> Vec<LoadedName> {
        let input = self.recogniser.input;
        let folder = input.glob.folder.as_str();
        let name_of = |path: &str| {
            let location = Location::parse(path);
            // Another folder counts only if its name is of one series with this one's, as when `path` holds a date.
            let is_comparable =
                path.starts_with(folder) || is_order_evident(location.folder().as_str(), folder);
            if is_comparable { path.to_owned() } else { format!("{folder}{}", location.name()) }
        };
        let loads = self.history.loads.iter().enumerate();
        let mut names: Vec<LoadedName> = loads
            .filter(|(_, load)| self.counts(load) && !load.bookmark.is_duplicate)
            .map(|(first_load, load)| {
                let name = name_of(&load.bookmark.path);
                LoadedName { key: sort_key(&name), name, first_load }
            })
            .collect();
        names.sort_by(|left, right| left.key.cmp(&right.key));
        for index in (1..names.len()).rev() {
            names[index - 1].first_load = names[index - 1].first_load.min(names[index].first_load);
        }
        names
    }

    /// The load before which a new file belongs. `None` if it is the newest.
    fn place_of(&self, path: &str, names: &[LoadedName]) -> Result<Option<usize>> {
        let key = sort_key(path);
        let later = &names[names.partition_point(|loaded| loaded.key <= key)..];
        let mut ends = later.first().into_iter().chain(later.last());
        if self.rules.order.is_none()
            && let Some(other) = ends.find(|loaded| !is_order_evident(path, &loaded.name))
        {
            return Err(RunError::new(format!(
                "the new file {path} sorts before {}, which is loaded, and their names don't tell which has the newer data",
                other.name
            ))
            .advise(
                "set `order` to `arrival` if each file that arrives is the newest, or to `name` if the names give the order",
            ));
        }
        Ok(later.first().map(|loaded| loaded.first_load))
    }
}
