//! Follows a file that has been renamed as logs are, from `app.log` to `app.log.1` or `app-20240102.log`. It may have
//! grown before that, and another file may have taken its name.

use std::collections::HashMap;

use pipeline_api::{FileInfo, Location, Result, RunError};
use regex::regex;

use super::{
    content::{Likeness, Recogniser},
    history::{Era, History},
};
use crate::file::input::if_readable;

/// The start that a file's later names will have: its own, without a rotation's number and without extensions.
fn stem(identity: &str) -> &str {
    let ending = regex!(r"(\.[a-zA-Z][a-zA-Z0-9]{1,7})?(\.\d{1,3})?(\.(?i:gz|zst))?$").find(identity);
    ending.map_or(identity, |ending| &identity[..ending.start()])
}

/// By its identity, each listed file that starts with all the content of a load which has left its own place; with that
/// load's index, and how the two compare.
pub(super) fn renamed_files(
    files: &[FileInfo],
    history: &History,
    recogniser: &Recogniser<'_>,
) -> Result<HashMap<Location, (usize, Likeness)>> {
    // For each load, whether some listed file is known to be that one.
    let mut is_accounted_for = vec![false; history.loads.len()];
    let mut strangers = Vec::new();
    for file in files.iter().filter(|file| file.container.is_none()) {
        match history.at(file)? {
            Some(own) if recogniser.compare(file, &history.loads[own])? != Likeness::Changed => {
                is_accounted_for[own] = true
            }
            _ => strangers.push(file),
        }
    }
    let mut families: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, load) in history.loads.iter().enumerate().rev().filter(|_| !strangers.is_empty()) {
        let has_content = load.bookmark.next.is_some()
            || load.bookmark.digest.as_ref().is_some_and(|digest| digest.sizes[1] > 0);
        if has_content && history.is_latest(index) && load.era != Era::BeforeFull && !load.is_taken_away {
            families.entry(stem(&load.key.identity)).or_default().push(index);
        }
    }
    // The loads that a file of this name may be a later state of.
    let relatives = |file: &FileInfo| -> Vec<usize> {
        let identity = file.identity.as_str();
        let name_start = identity.len() - file.identity.name().len();
        let stems = identity[name_start..]
            .match_indices(['.', '-', '_'])
            .map(|(length, _)| &identity[..name_start + length]);
        let loads = stems.filter_map(|stem| families.get(stem)).flatten().copied();
        loads.filter(|index| history.loads[*index].key.identity != identity).collect()
    };
    let mut renamed = HashMap::new();
    // Equal files are paired first, since a short file may be the start of several.
    for may_have_grown in [false, true] {
        for file in &strangers {
            for index in relatives(file) {
                if is_accounted_for[index] || renamed.contains_key(&file.identity) {
                    continue;
                }
                let likeness = match may_have_grown {
                    true => recogniser.compare(file, &history.loads[index])?,
                    false if if_readable(recogniser.is_same(file, &history.loads[index]))? == Some(true) => {
                        Likeness::Same
                    }
                    false => Likeness::Changed,
                };
                if likeness != Likeness::Changed {
                    is_accounted_for[index] = true;
                    renamed.insert(file.identity.clone(), (index, likeness));
                }
            }
        }
    }
    for file in strangers.iter().filter(|file| !renamed.contains_key(&file.identity)) {
        for load in relatives(file).into_iter().map(|index| &history.loads[index]) {
            if let Likeness::Grown(end) = recogniser.compare(file, load)?
                && recogniser.has_records_before(file, end)?
            {
                let message = format!(
                    "{} starts with the records of {}, which are loaded and are in another file too",
                    file.location, load.bookmark.path
                );
                return Err(RunError::new(message).advise(
                    "if a log is being rotated, run again when that is done; otherwise take the older file away, or set `on_duplicate` to `load`",
                ));
            }
        }
    }
    Ok(renamed)
}
