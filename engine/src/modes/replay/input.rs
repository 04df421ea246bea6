//! The records of one replay, and the listed rejects that they stand for.

use std::collections::{BTreeMap, HashMap, VecDeque};

use pipeline_api::{Batch, Output, Result};

use crate::state::records::reject::{KeysByPosition, RejectGroup, SettledRejects, Settlement};

/// A source's name, and a position. A replay has only one source of each name.
pub(super) type Place = (String, u64);

#[derive(Default)]
struct RejectsAtPlace {
    lines: u64,
    /// For each reject, its group's number.
    groups: Vec<u64>,
}

#[derive(Default)]
pub(super) struct ReplayInput {
    /// Those of each source are in the order of their positions.
    pub outputs: VecDeque<Output>,
    rejects: BTreeMap<Place, RejectsAtPlace>,
}

impl ReplayInput {
    pub(super) fn is_empty(&self) -> bool {
        self.rejects.is_empty()
    }

    /// Notes that the outputs stand for the group's rejects at this position.
    pub(super) fn add(&mut self, group: &RejectGroup, position: u64) {
        let rejects = self.rejects.entry((group.source.name.clone(), position)).or_default();
        rejects.lines = group.lines_at(position);
        rejects.groups.extend(std::iter::repeat_n(group.number, group.count_at(position)));
    }

    pub(super) fn count_at(&self, place: &Place) -> usize {
        self.rejects.get(place).map_or(0, |rejects| rejects.groups.len())
    }

    /// The place of the reject that a record comes of. A text that could not be parsed may have become several records.
    pub(super) fn place_of(&self, source: &str, position: u64) -> Place {
        let before = self.rejects.range(..=(source.to_owned(), position)).next_back();
        let span =
            before.filter(|((name, first), rejects)| name == source && position < first + rejects.lines);
        (source.to_owned(), span.map_or(position, |((_, first), _)| *first))
    }

    /// Moves the rejects at these places to `other`, with their records. Unparsed text stays.
    pub(super) fn move_to<T>(&mut self, places: &HashMap<Place, T>, other: &mut Self) -> Result<()> {
        let mut outputs = std::mem::take(&mut self.outputs);
        for output in &mut outputs {
            for (_, batch) in std::mem::take(&mut output.lanes) {
                let moves = |row: &usize| {
                    places.contains_key(&self.place_of(&batch.source.name, batch.positions()[*row]))
                };
                let (moved, kept): (Vec<usize>, Vec<usize>) = (0..batch.len()).partition(moves);
                output.counts.output = 0;
                if !moved.is_empty() {
                    other.outputs.push_back(output_of(batch.take(moved)?));
                }
                if !kept.is_empty() {
                    output.emit(batch.take(kept)?);
                }
            }
        }
        self.outputs = outputs;
        other.rejects.extend(places.keys().filter_map(|place| self.rejects.remove_entry(place)));
        Ok(())
    }

    /// `keys` is given if the records have been corrected. A place that it lacks has unknown keys.
    pub(super) fn settled(&self, keys: Option<&HashMap<Place, Option<Vec<u32>>>>) -> Vec<SettledRejects> {
        let mut by_group: BTreeMap<u64, KeysByPosition> = BTreeMap::new();
        for (place, rejects) in &self.rejects {
            let own = keys.and_then(|keys| keys.get(place)?.clone());
            rejects
                .groups
                .iter()
                .for_each(|group| drop(by_group.entry(*group).or_default().insert(place.1, own.clone())));
        }
        let settled = |(group, own): (u64, KeysByPosition)| SettledRejects {
            group,
            positions: own.keys().copied().collect(),
            how: if keys.is_some() { Settlement::Corrected(own) } else { Settlement::Replayed },
        };
        by_group.into_iter().map(settled).collect()
    }
}

/// The output of a read that gives one batch.
pub(super) fn output_of(batch: Batch) -> Output {
    let mut output = Output::default();
    output.emit(batch);
    output
}
