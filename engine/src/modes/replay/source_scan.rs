//! Tells, while a source is read again, which of its records were loaded and which were rejected.

use std::collections::{HashMap, HashSet};

use pipeline_api::{Batch, Result};

use crate::{plan::definition::Definition, state::records::reject::RejectGroup};

#[derive(Default)]
pub(super) struct SourceScan {
    /// For each destination, the positions of the records that it has never had.
    unloaded: Vec<HashSet<u64>>,
    /// The positions of the records that a deduplicator may have forgotten.
    forgotten: HashSet<u64>,
    /// How many records each rejected position has had so far. One that a stage has multiplied starts at 1.
    records: HashMap<u64, usize>,
    /// How many records of a replayed position have had a replayed key, by destination, hash and position.
    pub siblings: HashMap<(usize, u64, u64), usize>,
}

impl SourceScan {
    /// `groups` are the source's.
    pub(super) fn new(definition: &Definition, destinations: &[&str], groups: &[&RejectGroup]) -> Self {
        let routes = definition.routes();
        let mut scan = Self { unloaded: vec![HashSet::new(); destinations.len()], ..Self::default() };
        for group in groups {
            let (stage, route) = (&group.cause.stage, &group.route);
            let firsts =
                || group.positions.iter().chain(&group.dismissed).chain(group.corrected.keys()).copied();
            for (destination, unloaded) in destinations.iter().zip(&mut scan.unloaded) {
                if routes.connects(stage, destination) || !routes.has(stage) {
                    unloaded.extend(firsts().flat_map(|first| first..first + group.lines_at(first)));
                }
            }
            for first in firsts() {
                *scan.records.entry(first).or_default() |= usize::from(route.multiplied_by.is_some());
            }
            let has_met_one = !(route.forgotten_by.is_empty() && route.passed.is_empty());
            if has_met_one && group.is_remembered == Some(false) && definition.reads_only_what_is_new() {
                scan.forgotten.extend(firsts());
            }
        }
        scan
    }

    /// Call this with each batch that is read. Returns it without the forgotten records, which would make a deduplicator
    /// drop their corrections.
    pub(super) fn take(&mut self, batch: &Batch) -> Result<Batch> {
        for position in batch.positions() {
            if let Some(count) = self.records.get_mut(position) {
                *count += 1;
            }
        }
        let is_left_out = |position: &u64| {
            self.forgotten.contains(position)
                && (0..self.unloaded.len()).all(|destination| self.is_unloaded(destination, *position))
        };
        batch.filter(&batch.positions().iter().map(|position| !is_left_out(position)).collect())
    }

    /// Whether the position has records besides a rejected one. Those have been loaded.
    pub(super) fn is_shared(&self, position: u64) -> bool {
        self.records.get(&position).is_some_and(|count| *count > 1)
    }

    pub(super) fn is_unloaded(&self, destination: usize, position: u64) -> bool {
        self.unloaded[destination].contains(&position) && !self.is_shared(position)
    }
}
