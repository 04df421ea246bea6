//! The columns that loaded files had, and which of those files a new one is compared with.

use std::collections::{BTreeMap, HashMap, HashSet};

use pipeline_api::{StageState, StateEntry, digest};

use super::{
    history::History,
    names::{is_evidently_before, series, sort_key},
    state::Bookmark,
};

/// Each list of columns has one state entry, whose key is this and the list's id.
const KEY_PREFIX: &str = "\ncolumns ";

/// The columns that a file is expected to have, because an earlier one had them.
pub(super) struct Precedent {
    pub path: String,
    pub columns: Vec<String>,
    /// The earlier file's name is of another series, so it may be of another kind altogether.
    pub is_distant: bool,
}

/// A file's path, and the id of its columns.
type Example = (String, String);

#[derive(Default)]
struct Series {
    newest: Example,
    by_name: BTreeMap<String, Example>,
}

#[derive(Default)]
pub(super) struct Layouts {
    /// Stands for the settings that decide the columns' names. Each id starts with it, so a change of them starts afresh.
    settings: String,
    columns: HashMap<String, Vec<String>>,
    /// The ids whose entries this process has given out.
    saved: HashSet<String>,
    series: HashMap<String, Series>,
    newest: Option<Example>,
}

impl Layouts {
    pub(super) fn new(settings: &str) -> Self {
        Self { settings: digest(settings)[..4].into(), ..Self::default() }
    }

    pub(super) fn restore(&mut self, state: &StageState, history: &History) {
        for (key, value) in state.before_full.iter().chain(&state.earlier).chain(&state.this_run) {
            if let Some(id) = key.strip_prefix(KEY_PREFIX).filter(|id| id.starts_with(&self.settings)) {
                self.columns.extend(serde_json::from_str(value).ok().map(|columns| (id.to_owned(), columns)));
            }
        }
        history.loads.iter().for_each(|load| self.note(&load.bookmark, true));
    }

    /// A file that was loaded before is compared with itself, and a late one with the file before it, since columns may
    /// have been added since. Any other is compared with the newest of its series, or else with the newest of all.
    pub(super) fn precedent_for(&self, Bookmark { path, layout, .. }: &Bookmark) -> Option<Precedent> {
        let precedent = |(path, id): &Example, is_distant| {
            Some(Precedent { path: path.clone(), columns: self.columns.get(id)?.clone(), is_distant })
        };
        if !layout.is_empty() {
            return precedent(&(path.clone(), layout.clone()), false);
        }
        match self.series.get(&series(path)) {
            Some(own) if is_evidently_before(path, &own.newest.0) => {
                precedent(own.by_name.range(..=sort_key(path)).next_back()?.1, false)
            }
            Some(own) => precedent(&own.newest, false),
            None => precedent(self.newest.as_ref()?, true),
        }
    }

    /// Gives a finished file's bookmark the id of its columns. Returns their entry, unless this process has already.
    pub(super) fn record(&mut self, bookmark: &mut Bookmark, columns: Vec<String>) -> Option<StateEntry> {
        let value = serde_json::json!(columns).to_string();
        let id = format!("{}{}", self.settings, &digest(&value)[..12]);
        let is_new = std::mem::replace(&mut bookmark.layout, id.clone()).is_empty();
        self.columns.insert(id.clone(), columns);
        self.note(bookmark, is_new);
        self.saved.insert(id.clone()).then(|| StateEntry { key: format!("{KEY_PREFIX}{id}"), value })
    }

    fn note(&mut self, Bookmark { path, layout, .. }: &Bookmark, is_new: bool) {
        if !self.columns.contains_key(layout) {
            return;
        }
        let (own, example) = (self.series.entry(series(path)).or_default(), (path.clone(), layout.clone()));
        if own.by_name.is_empty()
            || own.newest.0 == *path
            || (is_new && !is_evidently_before(path, &own.newest.0))
        {
            own.newest = example.clone();
            self.newest = Some(example.clone());
        }
        own.by_name.insert(sort_key(path), example);
    }
}
