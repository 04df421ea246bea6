//! Reads files of error records: those of the error output, and the user's corrected copies.

use std::{
    collections::{HashMap, HashSet},
    io::{BufRead, BufReader, Read},
};

use pipeline_api::{ErrorKind, Result, RunError};

use crate::{
    modes::replay::error_record::ErrorRecord,
    plan::definition::Definition,
    state::records::{reject::RejectGroup, reject_line::Edit},
};

/// Gives `take` each line of the file. A line that a replay cannot trust is an error, since it may hold a correction.
pub(super) fn read_error_records(
    file: impl Read,
    location: &str,
    mut take: impl FnMut(ErrorRecord) -> Result<()>,
) -> Result<()> {
    for (number, text) in (1..).zip(BufReader::new(file).lines()) {
        let text = text.map_err(RunError::io("read", location))?;
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            continue;
        }
        let place = format!("line {number} of {location}");
        let line = ErrorRecord::parse(text, place.clone()).ok_or_else(|| {
            RunError::new(format!("{place} is no error record")).advise(
                "mend or remove the line; each must be one whole JSON object, as the error output wrote it",
            )
        })?;
        if line.edit == Some(Edit::Header) {
            return Err(RunError::new(format!("{place} has been changed in more than its record")).advise(
                "put `file`, `line` and the other keys back as they were; correct a masked value or a table's key in \
                 the source; to supply a withheld value, add it to `record` and leave `withheld` as it is",
            ));
        }
        take(line)?;
    }
    Ok(())
}

/// By the name of the source, and the position.
type LinesByPlace = HashMap<(String, u64), Vec<ErrorRecord>>;

/// What the error output has of some groups.
pub(super) struct ErrorFiles {
    /// By location. An error says why the file cannot be opened.
    files: HashMap<String, Result<LinesByPlace, String>>,
}

impl ErrorFiles {
    pub(super) fn read(definition: &Definition, groups: &[RejectGroup]) -> Result<Self> {
        let places =
            groups.iter().flat_map(|group| group.positions.iter().map(|at| (&group.source.name, *at)));
        let wanted: HashSet<(&String, u64)> = places.collect();
        let mut files = HashMap::new();
        for location in
            groups.iter().flat_map(|group| group.earlier_locations.iter().chain([&group.location]))
        {
            if files.contains_key(location) {
                continue;
            }
            let lines = match definition.storage_prefix(location).and_then(|prefix| prefix.open("")) {
                Ok(file) => {
                    let mut by_place = LinesByPlace::new();
                    read_error_records(file, location, |line| {
                        if wanted.contains(&(&line.header.source, line.header.position)) {
                            by_place
                                .entry((line.header.source.clone(), line.header.position))
                                .or_default()
                                .push(line);
                        }
                        Ok(())
                    })?;
                    Ok(by_place)
                }
                Err(error) if error.kind == ErrorKind::Permanent => Err(error.message),
                Err(error) => return Err(error),
            };
            files.insert(location.clone(), lines);
        }
        Ok(Self { files })
    }

    /// The lines that the file at `location` has for a place in the group's source, whatever their run and cause.
    pub(super) fn at(&self, location: &str, group: &RejectGroup, position: u64) -> &[ErrorRecord] {
        let by_place = self.files.get(location).and_then(|file| file.as_ref().ok());
        by_place
            .and_then(|lines| lines.get(&(group.source.name.clone(), position)))
            .map_or(&[], Vec::as_slice)
    }

    /// The lines of the group's rejects at this position. An error says why there is not one for each.
    pub(super) fn lines(&self, group: &RejectGroup, position: u64) -> Result<Vec<&ErrorRecord>, String> {
        if let Some(Err(reason)) = self.files.get(&group.location) {
            return Err(reason.clone());
        }
        let is_own = |line: &&ErrorRecord| line.header.cause == group.cause && line.header.run() == group.run;
        let lines: Vec<&ErrorRecord> =
            self.at(&group.location, group, position).iter().filter(is_own).collect();
        if lines.len() == group.count_at(position) {
            Ok(lines)
        } else {
            Err(format!("{} does not have one line for each of them", group.location))
        }
    }
}
