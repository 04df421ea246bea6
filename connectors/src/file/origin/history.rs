//! The files that the origin has loaded, in the order of their loading.

use std::{cell::OnceCell, collections::HashMap};

use pipeline_api::{FileInfo, KEPT_FOLDER, Location, Result, RunError, Source, StageState, StateEntries};

use super::{
    names::{other_compressions, sort_key},
    state::{Bookmark, FileKey, FileState, MEMBERS_KEY, RETIRING_KEY},
};
use crate::file::{input::InputFiles, members::MemberList};

/// Which run saved an entry.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Era {
    /// An earlier one, whose files this run reads again because it has `--full`.
    BeforeFull,
    Earlier,
    ThisRun,
}

/// One file that was loaded, in part or whole.
pub(super) struct Load {
    pub key: FileKey,
    pub bookmark: Bookmark,
    pub era: Era,
    /// The file has been archived or deleted, or was about to be. A file in its place may be another, whatever its version.
    pub is_taken_away: bool,
}

pub(super) struct History {
    pub loads: Vec<Load>,
    /// The value of [`RETIRING_KEY`].
    pub retiring: Option<u64>,
    /// The values under [`MEMBERS_KEY`], by identity.
    member_lists: HashMap<String, String>,
    /// The latest delivery of each identity.
    by_identity: HashMap<String, usize>,
    /// The identities whose entries cannot be read.
    unreadable: Vec<String>,
    /// The identity of the input's folder.
    folder: Location,
    elsewhere: OnceCell<LoadsElsewhere>,
}

/// The latest loads of the files that lay outside the input's present folder.
#[derive(Default)]
pub(super) struct LoadsElsewhere {
    pub by_path: HashMap<String, usize>,
    /// By each ending of the identity that follows a `/`.
    pub by_ending: HashMap<String, usize>,
}

impl History {
    pub(super) fn of_state(state: &StageState, input: &InputFiles) -> Self {
        let StageState { before_full, earlier, this_run } = state;
        Self::new(&[(Era::BeforeFull, before_full), (Era::Earlier, earlier), (Era::ThisRun, this_run)], input)
    }

    pub(super) fn of_entries(entries: &StateEntries, input: &InputFiles) -> Self {
        Self::new(&[(Era::Earlier, entries)], input)
    }

    fn new(eras: &[(Era, &StateEntries)], input: &InputFiles) -> Self {
        let mut latest: HashMap<&str, (Era, &str)> = HashMap::new();
        for (era, entries) in eras {
            latest.extend(entries.iter().map(|(key, value)| (key.as_str(), (*era, value.as_str()))));
        }
        let retiring = latest.get(RETIRING_KEY).and_then(|(_, rank)| rank.parse().ok());
        let folder = input.folder_identity();
        let (mut loads, mut unreadable, mut member_lists) = (Vec::new(), Vec::new(), HashMap::new());
        for (key, (era, value)) in latest {
            let container = key.strip_prefix(MEMBERS_KEY).filter(|_| era != Era::BeforeFull);
            member_lists.extend(container.map(|identity| (identity.to_owned(), value.to_owned())));
            let Some(key) = FileKey::parse(key) else { continue };
            let mut bookmark = match FileState::parse(value) {
                Some(FileState::Read(bookmark)) => *bookmark,
                Some(FileState::Deleted) if !key.identity.contains(KEPT_FOLDER) => {
                    Bookmark { is_retired: true, ..Bookmark::default() }
                }
                Some(_) => continue,
                None => {
                    unreadable.push(key.identity);
                    continue;
                }
            };
            if bookmark.path.is_empty() {
                let relative = key.identity.strip_prefix(folder.as_str());
                bookmark.path = relative
                    .map_or_else(|| key.identity.clone(), |rest| format!("{}{rest}", input.glob.folder));
            }
            let was_due = Some(bookmark.rank) <= retiring && bookmark.next.is_none() && !bookmark.is_left;
            loads.push(Load { is_taken_away: bookmark.is_retired || was_due, key, bookmark, era });
        }
        loads.sort_by_cached_key(|Load { bookmark, .. }| {
            (bookmark.rank, (bookmark.rank == 0).then(|| sort_key(&bookmark.path)), bookmark.path.clone())
        });
        let mut by_identity: HashMap<String, usize> = HashMap::new();
        for (index, Load { key, .. }) in loads.iter().enumerate() {
            let latest = by_identity.entry(key.identity.clone()).or_insert(index);
            if loads[*latest].key.delivery < key.delivery {
                *latest = index;
            }
        }
        Self { loads, retiring, member_lists, by_identity, unreadable, folder, elsewhere: OnceCell::new() }
    }

    pub(super) fn members_of(&self, container: &FileInfo) -> Option<MemberList> {
        serde_json::from_str(self.member_lists.get(container.identity.as_str())?).ok()
    }

    pub(super) fn highest_rank(&self) -> u64 {
        self.loads.last().map_or(0, |load| load.bookmark.rank).max(self.retiring.unwrap_or(0))
    }

    /// The latest load from this file's place. An unreadable entry is an error, since taking the file for new could
    /// load it twice.
    pub(super) fn at(&self, file: &FileInfo) -> Result<Option<usize>> {
        if self.unreadable.iter().any(|identity| identity == file.identity.as_str()) {
            return Err(RunError::new(format!("the saved position in {} cannot be read", file.location))
                .advise("use the release that saved it, or start again with `pipeline reset`"));
        }
        Ok(self.by_identity.get(file.identity.as_str()).copied())
    }

    /// The latest load from this file's place that differed in its compression.
    pub(super) fn twin_of(&self, file: &FileInfo) -> Option<usize> {
        let twins = other_compressions(file.identity.as_str());
        twins.iter().filter_map(|identity| self.by_identity.get(identity).copied()).max()
    }

    /// Whether no later delivery has had this load's name.
    pub(super) fn is_latest(&self, index: usize) -> bool {
        self.by_identity.get(&self.loads[index].key.identity) == Some(&index)
    }

    pub(super) fn elsewhere(&self) -> &LoadsElsewhere {
        self.elsewhere.get_or_init(|| {
            let mut found = LoadsElsewhere::default();
            for (index, Load { key, bookmark, .. }) in self.loads.iter().enumerate() {
                if self.is_latest(index) && !key.identity.starts_with(self.folder.as_str()) {
                    found.by_path.insert(bookmark.path.clone(), index);
                    let endings =
                        key.identity.match_indices('/').map(|(slash, _)| &key.identity[slash + 1..]);
                    found.by_ending.extend(endings.map(|ending| (ending.to_owned(), index)));
                }
            }
            found
        })
    }

    /// Finds the loads that records name as their sources. A file may have moved to another folder since.
    pub(super) fn source_finder(&self) -> impl Fn(&Source) -> Option<usize> {
        let name = |path: &str| path.rsplit('/').next().unwrap_or(path).to_owned();
        let (mut by_path, mut by_name) = (HashMap::new(), HashMap::new());
        for (index, Load { bookmark, .. }) in self.loads.iter().enumerate() {
            let version = bookmark.source_version().to_owned();
            by_name.insert((name(&bookmark.path), version.clone()), index);
            by_path.insert((bookmark.path.clone(), version), index);
        }
        move |source| {
            let exact = by_path.get(&(source.name.clone(), source.version.clone()));
            exact.or_else(|| by_name.get(&(name(&source.name), source.version.clone()))).copied()
        }
    }
}
