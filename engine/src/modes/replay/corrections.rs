//! Matches the error records that the user has edited, in the error output or in a copy, to the listed rejects.

use std::collections::HashMap;

use pipeline_api::{Result, RunError};

use crate::{
    modes::replay::{
        error_files::{ErrorFiles, read_error_records},
        error_record::ErrorRecord,
        listing::Selection,
    },
    plan::definition::Definition,
    state::{
        records::{reject::RejectGroup, reject_line::Edit},
        store::Store,
    },
};

/// By a group's number and a position, a line for each reject there.
pub(super) type LinesByReject = HashMap<(u64, u64), Vec<ErrorRecord>>;

/// The rejects whose records have been edited in the error output itself.
pub(super) fn edits_in_place(groups: &[RejectGroup], files: &ErrorFiles) -> Result<LinesByReject> {
    let mut edits = LinesByReject::new();
    for group in groups {
        for position in group.distinct_positions() {
            let unidentified =
                files.at(&group.location, group, position).iter().find(|line| line.edit.is_none());
            if let Some(line) = unidentified.filter(|_| !group.run.is_empty()) {
                return Err(RunError::new(format!("{} has lost its `id`", line.place))
                    .advise("put the `id` back, or remove the line"));
            }
            // A replay that fails writes the record again, and the user may go on to edit either line.
            for location in [&group.location].into_iter().chain(group.earlier_locations.iter().rev()) {
                let is_own = |line: &&ErrorRecord| {
                    line.header.run() == group.run
                        && (*location != group.location || line.header.cause == group.cause)
                };
                let lines: Vec<&ErrorRecord> =
                    files.at(location, group, position).iter().filter(is_own).collect();
                let Some(edited) = lines.iter().find(|line| line.is_edited()) else { continue };
                if edited.header.cause.stage == group.cause.stage {
                    edits.insert((group.number, position), one_for_each(lines, group, position)?);
                } else if !group.route.is_corrected {
                    return Err(outdated(edited, group));
                }
                break;
            }
        }
    }
    Ok(edits)
}

/// The error records in the file that `--from` names.
#[derive(Default)]
pub(super) struct GivenRecords {
    /// An empty list stands for an unedited line from before the reject's last replay.
    pub lines: LinesByReject,
    /// How many lines are of rejects that have left the list.
    pub settled: u64,
}

impl GivenRecords {
    pub(super) fn read(
        definition: &Definition,
        store: &Store,
        selection: &Selection,
        location: &str,
    ) -> Result<Self> {
        let (groups, runs) = (store.rejects()?, store.runs()?);
        let mut by_place: HashMap<(&str, &str, u64), Vec<&RejectGroup>> = HashMap::new();
        for group in &groups {
            for position in group.distinct_positions() {
                by_place.entry((&group.run, &group.source.name, position)).or_default().push(group);
            }
        }
        let mut given = Self::default();
        let mut matched: HashMap<(u64, u64), (&RejectGroup, Vec<ErrorRecord>)> = HashMap::new();
        let mut is_empty = true;
        let file = definition.storage_prefix(location)?.open("");
        let file =
            file.map_err(|error| error.advise("--from takes one file, with an error record on each line"))?;
        read_error_records(file, location, |line| {
            is_empty = false;
            let header = &line.header;
            let candidates = by_place.get(&(header.run(), header.source.as_str(), header.position));
            let likeness =
                |group: &&RejectGroup| (group.cause == header.cause, group.cause.stage == header.cause.stage);
            match candidates.and_then(|groups| groups.iter().copied().max_by_key(likeness)) {
                Some(group) if selection.picks(group) => {
                    matched
                        .entry((group.number, header.position))
                        .or_insert((group, Vec::new()))
                        .1
                        .push(line);
                }
                Some(group) if group.is_superseded && !selection.superseded => {
                    let message = format!(
                        "{} is of a version of {} that another has replaced",
                        line.place, header.source
                    );
                    return Err(RunError::new(message).advise(
                        "remove the line if that version was a correction; if it was a new delivery, add --superseded",
                    ));
                }
                Some(_) => {
                    return Err(RunError::new(format!(
                        "{} is of a reject that the flags leave out",
                        line.place
                    ))
                    .advise("leave out --stage, --code and --superseded, or remove the line"));
                }
                None if header.id.is_some() && runs.iter().any(|run| run.id.starts_with(header.run())) => {
                    given.settled += 1;
                }
                None => {
                    let message =
                        format!("{} matches no listed reject of this pipeline and environment", line.place);
                    return Err(RunError::new(message)
                        .advise("copy the whole line from the error output, `id` included, or remove it"));
                }
            }
            Ok(())
        })?;
        if is_empty {
            return Err(RunError::new(format!("{location} has no error records")));
        }
        for (reject @ (_, position), (group, lines)) in matched {
            let (current, earlier): (Vec<_>, Vec<_>) =
                lines.iter().partition(|line| line.header.cause.stage == group.cause.stage);
            let lines = match earlier.iter().find(|line| line.is_edited()) {
                Some(edited) if !current.iter().any(|line| line.is_edited()) => {
                    return Err(outdated(edited, group));
                }
                _ if current.is_empty() => Vec::new(),
                _ => one_for_each(current, group, position)?,
            };
            given.lines.insert(reject, lines);
        }
        Ok(given)
    }

    /// Takes from the groups the rejects that the file does not name.
    pub(super) fn narrow(&self, groups: &mut Vec<RejectGroup>) {
        for group in groups.iter_mut() {
            group.positions.retain(|position| self.lines.contains_key(&(group.number, *position)));
        }
        groups.retain(|group| !group.positions.is_empty());
    }

    /// A line without an id has no checksum, so it is compared with the error output, and counts as edited.
    pub(super) fn check_unidentified(&mut self, groups: &[RejectGroup], files: &ErrorFiles) -> Result<()> {
        for group in groups.iter().filter(|group| group.run.is_empty()) {
            for position in group.distinct_positions() {
                let originals = files.lines(group, position).map_err(RunError::new)?;
                let lines = self.lines.get_mut(&(group.number, position)).into_iter().flatten();
                for (line, original) in lines.zip(originals) {
                    let (own, theirs) = (&line.header, &original.header);
                    if own.hints != theirs.hints
                        || own.withheld != theirs.withheld
                        || own.has_record != theirs.has_record
                    {
                        let message =
                            format!("{} differs from {} in more than its record", line.place, original.place);
                        return Err(RunError::new(message).advise("change only values in `record`"));
                    }
                    line.edit = Some(if own.has_record { Edit::Record } else { Edit::None });
                }
            }
        }
        Ok(())
    }
}

/// A file may have a reject's record several times, as when it was joined from all the files of the error output.
fn one_for_each(lines: Vec<&ErrorRecord>, group: &RejectGroup, position: u64) -> Result<Vec<ErrorRecord>> {
    let (wanted, place) = (group.count_at(position), group.source.place(position));
    let mut edited = lines.iter().filter(|line| line.is_edited());
    match (edited.next(), lines.last()) {
        (Some(first), _) if wanted == 1 => {
            match edited.find(|other| (&other.record, &other.text) != (&first.record, &first.text)) {
                None => Ok(vec![(*first).clone()]),
                Some(other) => {
                    let message =
                        format!("{} and {} are different corrections of {place}", first.place, other.place);
                    Err(RunError::new(message).advise("remove one"))
                }
            }
        }
        (None, Some(last)) if wanted == 1 => Ok(vec![(*last).clone()]),
        (_, Some(last)) if lines.len() != wanted => {
            let message =
                format!("{} is one of {wanted} rejects of {place}, which are replayed together", last.place);
            Err(RunError::new(message).advise("give the error record of each, once"))
        }
        _ => Ok(lines.into_iter().cloned().collect()),
    }
}

fn outdated(line: &ErrorRecord, group: &RejectGroup) -> RunError {
    let message = format!(
        "{} has the record as `{}` rejected it, and a replay has since taken it to `{}`",
        line.place, line.header.cause.stage, group.cause.stage
    );
    RunError::new(message)
        .advise(format!("remove the line, and correct the record as {} has it", group.location))
}
