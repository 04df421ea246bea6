//! Goes back to loaded files outside a run: to one that has been edited, or to those that a destination lacks.

use std::collections::HashMap;

use pipeline_api::{Location, Result, RunError, Source, StateEntries, StateEntry};

use super::{
    content::Likeness,
    history::{History, Load},
    selection::FileSelector,
    state::{Bookmark, FileKey},
};

/// See [`pipeline_api::Rereadable::changed_version`].
pub(super) fn edited_version(
    selector: &FileSelector,
    entries: &StateEntries,
    source: &Source,
) -> Result<Option<(Source, Vec<StateEntry>)>> {
    let (history, recogniser) = (History::of_entries(entries, &selector.input), selector.recogniser());
    let Some(index) = history.source_finder()(source) else { return Ok(None) };
    let load @ Load { key, bookmark, .. } = &history.loads[index];
    if bookmark.next.is_some() || bookmark.is_owed || selector.input.is_stream() {
        return Ok(None);
    }
    let path = Location::parse(&bookmark.path);
    let is_next_delivery = load.is_taken_away && selector.rules.reuses(selector.input.relative(&path));
    let (file, is_retired) = match selector.input.file_at(&path)?.filter(|_| !is_next_delivery) {
        Some(file) if recogniser.compare(&file, load)? == Likeness::Changed => (file, false),
        Some(_) => return Ok(None),
        None if recogniser.find(bookmark)?.is_some() => return Ok(None),
        // Among several archived files of one name, nothing says which was this one.
        None => match &recogniser.archived_as(&path)?[..] {
            [only] => (only.clone(), true),
            _ => return Ok(None),
        },
    };
    let edited = Bookmark {
        digest: recogniser.digest_as(&file, &path)?,
        version: file.version,
        read_as: None,
        checksum: None,
        skipped: None,
        is_retired,
        ..bookmark.clone()
    };
    Ok(Some((edited.source(), vec![key.bookmarked(edited)])))
}

/// See [`pipeline_api::Resumable::rewound`].
pub(super) fn rewind(
    selector: &FileSelector,
    loaded: &StateEntries,
    had: &StateEntries,
    may_omit: bool,
) -> Result<Vec<StateEntry>> {
    let [history, had] = [loaded, had].map(|entries| History::of_entries(entries, &selector.input));
    let had: HashMap<&FileKey, &Bookmark> =
        had.loads.iter().map(|load| (&load.key, &load.bookmark)).collect();
    let (recogniser, mut rewound) = (selector.recogniser(), Vec::new());
    for load @ Load { key, bookmark, .. } in &history.loads {
        let (path, own) = (Location::parse(&bookmark.path), had.get(key));
        let is_same = own.is_some_and(|own| own.source_version() == bookmark.source_version());
        if is_same && own.is_some_and(|own| own.next.is_none() && own.rank == bookmark.rank) {
            continue;
        }
        // A file that is in place, and is no next delivery, is the loaded one or its correction. A run finds a correction itself,
        // and also the last file, if that was read only in part.
        let is_reused = load.is_taken_away && selector.rules.reuses(selector.input.relative(&path));
        if own.is_none()
            && !is_reused
            && let Some(file) = selector.input.file_at(&path)?
            && (bookmark.next.is_some() || recogniser.compare(&file, load)? != Likeness::Same)
        {
            continue;
        }
        let is_owed =
            !bookmark.is_duplicate && (own.is_none() || is_same) && recogniser.find(bookmark)?.is_some();
        if !is_owed && !bookmark.is_duplicate && !may_omit {
            return Err(RunError::new(format!("a destination lacks the records of {path}, which has gone or changed"))
                .advise("put it back as it was; or pass --append once, to fill the destination from the files that are left"));
        }
        let next = own.and_then(|own| own.next).filter(|_| is_owed);
        let is_owed = is_owed && next.is_none();
        rewound.push(key.bookmarked(Bookmark { is_owed, next, predates_full: false, ..bookmark.clone() }));
    }
    Ok(rewound)
}
