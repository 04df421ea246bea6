//! Goes back to loaded files outside a run: to one that has been edited, or to all of them for a new destination.

use pipeline_api::{Location, Result, RunError, Source, StateEntries, StateEntry};

use super::{
    content::Likeness,
    history::{History, Load},
    selection::FileSelector,
    state::Bookmark,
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
    let (file, is_retired) = match recogniser.file_at(&path)?.filter(|_| !is_next_delivery) {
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
    entries: &StateEntries,
    may_omit: bool,
) -> Result<Vec<StateEntry>> {
    let (history, recogniser) = (History::of_entries(entries, &selector.input), selector.recogniser());
    let mut rewound = Vec::new();
    for Load { key, bookmark, .. } in history.loads.iter().filter(|load| !load.bookmark.predates_full) {
        let is_owed = !bookmark.is_duplicate && recogniser.find(bookmark)?.is_some();
        if !is_owed && !bookmark.is_duplicate && !may_omit {
            return Err(RunError::new(format!(
                "a new destination is to have all that the others have had, and {} has gone or changed",
                bookmark.path
            ))
            .advise("put it back as it was; or pass --append once, to fill the destination from the files that are left"));
        }
        rewound.push(key.bookmarked(Bookmark { is_owed, next: None, ..bookmark.clone() }));
    }
    Ok(rewound)
}
