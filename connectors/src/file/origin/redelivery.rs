//! Relates the members of a zip or tar file that has come again to those that it had before, whose names may differ.

use std::collections::{HashMap, HashSet};

use pipeline_api::{FileInfo, Location, Result, RunError};

use super::{
    content::Likeness,
    history::Era,
    names::{is_dated, is_numbered},
    survey::{Cause, Survey},
};
use crate::file::members::containers_of;

/// Files are named by their identities, and loads by their indexes.
#[derive(Default)]
pub(super) struct Redeliveries {
    /// The members with new names in a container that is the next delivery under its name.
    pub newest: HashSet<Location>,
    /// The members of a corrected container that have taken the place of one with another name.
    pub renamed: HashMap<Location, (usize, Likeness)>,
    /// The members that a corrected container has lost.
    pub dropped: HashSet<usize>,
}

impl Survey<'_> {
    /// `files` has the members of each container together.
    pub(super) fn redeliveries(&self, files: &[FileInfo]) -> Result<Redeliveries> {
        let (history, mut found) = (self.history, Redeliveries::default());
        if !self.remembers() || files.iter().all(|file| file.container.is_none()) {
            return Ok(found);
        }
        let mut loads_in: HashMap<Location, Vec<usize>> = HashMap::new();
        for (index, load) in history
            .loads
            .iter()
            .enumerate()
            .filter(|(index, load)| history.is_latest(*index) && load.era != Era::BeforeFull)
        {
            for (container, _) in containers_of(&Location::parse(&load.key.identity)) {
                loads_in.entry(container).or_default().push(index);
            }
        }
        let container_of =
            |file: &FileInfo| file.container.as_ref().map(|container| container.identity.clone());
        for members in files.chunk_by(|left, right| container_of(left) == container_of(right)) {
            let Some(container) = &members[0].container else { continue };
            let Some(earlier) = loads_in.get(&container.identity) else { continue };
            let name = self.recogniser.input.relative(&container.location);
            // In a container that always has one name, each dated member is a delivery of its own.
            let is_part = |identity: &str| {
                is_numbered(name) || !is_dated(&identity[container.identity.as_str().len()..])
            };
            let (mut new, mut listed) = (Vec::new(), HashSet::new());
            for member in members {
                match history.at(member)? {
                    Some(own) => _ = listed.insert(own),
                    None => new.extend(is_part(member.identity.as_str()).then_some(member)),
                }
            }
            if self.rules.reuses(name) && earlier.iter().any(|index| history.loads[*index].is_taken_away) {
                found.newest.extend(new.iter().map(|member| member.identity.clone()));
                continue;
            }
            // A member that is missing from an unchanged container has only been left out by `members`.
            let is_lost = |index: &&usize| {
                let load = &history.loads[**index];
                !listed.contains(*index)
                    && is_part(&load.key.identity)
                    && load.bookmark.version != container.version
            };
            let mut lost = earlier.iter().filter(is_lost).copied();
            for (member, index) in new.into_iter().zip(lost.by_ref()) {
                found.renamed.insert(
                    member.identity.clone(),
                    (index, self.recogniser.compare(member, &history.loads[index])?),
                );
            }
            found.dropped.extend(lost);
        }
        Ok(found)
    }

    /// Refuses a container that counts as the next delivery, but has a member of the last one. It may be a correction.
    pub(super) fn check_deliveries_are_new(&self) -> Result<()> {
        if !self.context.repeats.doubles_copies() || self.rules.on_duplicate.is_some() {
            return Ok(());
        }
        let delivered = self.wanted.iter().filter(|wanted| wanted.cause == Cause::NextDelivery);
        let delivered: HashSet<&Location> =
            delivered.filter_map(|wanted| Some(&wanted.step.file.container.as_ref()?.identity)).collect();
        for (index, step) in &self.unchanged {
            if let Some(container) =
                step.file.container.as_ref().filter(|container| delivered.contains(&container.identity))
                && self.history.loads[*index].is_taken_away
                && self.recogniser.has_records(&step.file)?
            {
                let message = format!(
                    "{} is as in the last delivery while other members differ, so {} may be a correction, whose rows would be written twice",
                    step.file.location, container.location
                );
                return Err(RunError::new(message).advise("if it is a new delivery in which some members have not changed, set `on_duplicate` to `skip`"));
            }
        }
        Ok(())
    }
}
