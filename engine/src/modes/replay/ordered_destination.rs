//! A destination to which the order of records matters, and the keys that a replay brings it.

use std::{collections::HashMap, sync::Arc};

use pipeline_api::{Batch, Distribution, KeyOf, Result, SafeRepeats, Source};

use crate::{
    modes::{
        replay::{
            input::Place,
            later_records::{LoadOrder, Turn},
        },
        shard::shuffle::partition::partitions,
    },
    plan::{planned_stage::PlannedStage, routes::needs_order},
};

/// A replayed record that reaches the destination.
pub(super) struct Arrival {
    pub place: Place,
    pub source: Arc<Source>,
    pub position: u64,
    /// `None` unless the source's place in the order of loading is known.
    pub turn: Option<Turn>,
}

#[derive(Default)]
pub(super) struct OrderedDestination {
    pub name: String,
    /// `None` if any record may affect any other.
    key_of: Option<Arc<KeyOf>>,
    /// The later records can be written again.
    pub takes_repeats: bool,
    /// By the hash of the key.
    pub arrivals: HashMap<u64, Vec<Arrival>>,
    /// By the hash of a replayed key, the last record that has been loaded with it.
    pub last_loaded: HashMap<u64, Turn>,
}

impl OrderedDestination {
    pub(super) fn of(planned: &PlannedStage) -> Option<Self> {
        let properties = planned.destination_properties().filter(needs_order)?;
        Some(Self {
            key_of: if let Distribution::ByKey(key_of) = properties.distribution {
                Some(key_of)
            } else {
                None
            },
            takes_repeats: properties.safe_repeats >= SafeRepeats::InputInOrder,
            ..Self::without_key(&planned.name)
        })
    }

    pub(super) fn without_key(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Keys that any database might take as equal have the same hash. Also returns whether the hashes may be saved.
    pub(super) fn hashes(&self, batch: &Batch) -> Result<(Vec<u64>, bool)> {
        let mut hashes = vec![0u64; batch.len()];
        let Some(key_of) = self.key_of.as_ref().filter(|_| !batch.is_empty()) else {
            return Ok((hashes, false));
        };
        let key = key_of(0, batch).map_err(|error| error.in_stage(&self.name))?;
        for column in key.chunks(1) {
            for (hash, own) in hashes.iter_mut().zip(partitions(column, batch.len(), usize::MAX)) {
                *hash = hash.rotate_left(7) ^ own as u64;
            }
        }
        Ok((hashes, key.iter().all(|column| column.tag.is_none())))
    }

    /// Gives the arrivals their turns, and sorts those of each key.
    pub(super) fn put_in(&mut self, order: &LoadOrder) {
        for arrivals in self.arrivals.values_mut() {
            arrivals
                .iter_mut()
                .for_each(|it| it.turn = order.rank(&it.source).map(|rank| (rank, it.position)));
            arrivals.sort_by_key(|arrival| arrival.turn);
        }
    }
}
