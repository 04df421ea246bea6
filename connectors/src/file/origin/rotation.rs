//! Follows a file that has been renamed as logs are, from `app.log` to `app.log.1` or `app-20240102.log`. It may have
//! grown before that, and another file may have taken its name.

use std::collections::HashMap;

use pipeline_api::{FileInfo, Location, Result};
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
    let mut is_in_place = vec![false; history.loads.len()];
    let mut strangers = Vec::new();
    for file in files {
        match history.at(file)? {
            Some(own) if recogniser.compare(file, &history.loads[own])? != Likeness::Changed => {
                is_in_place[own] = true
            }
            _ => strangers.push(file),
        }
    }
    let mut vacated: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, load) in history.loads.iter().enumerate().rev().filter(|_| !strangers.is_empty()) {
        let has_content = load.bookmark.next.is_some()
            || load.bookmark.digest.as_ref().is_some_and(|digest| digest.sizes[1] > 0);
        if has_content
            && !is_in_place[index]
            && history.is_latest(index)
            && load.era != Era::BeforeFull
            && !load.is_taken_away
        {
            vacated.entry(stem(&load.key.identity)).or_default().push(index);
        }
    }
    let mut renamed = HashMap::new();
    // Equal files are paired first, since a short file may be the start of several.
    for may_have_grown in [false, true] {
        for file in &strangers {
            let identity = file.identity.as_str();
            let name_start = identity.len() - file.identity.name().len();
            for (length, _) in identity[name_start..].match_indices(['.', '-', '_']) {
                let Some(loads) = vacated.get_mut(&identity[..name_start + length]) else { continue };
                for place in 0..loads.len() {
                    let load = &history.loads[loads[place]];
                    if load.key.identity == identity || renamed.contains_key(&file.identity) {
                        continue;
                    }
                    let likeness = match may_have_grown {
                        true => recogniser.compare(file, load)?,
                        false if if_readable(recogniser.is_same(file, load))? == Some(true) => Likeness::Same,
                        false => Likeness::Changed,
                    };
                    if likeness != Likeness::Changed {
                        renamed.insert(file.identity.clone(), (loads.remove(place), likeness));
                        break;
                    }
                }
            }
        }
    }
    Ok(renamed)
}
