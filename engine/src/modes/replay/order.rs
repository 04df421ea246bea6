//! Keeps a replayed record from overwriting what was loaded after it.
//!
//! The input that followed the rejects is read again, and taken as far as each destination whose order matters. The
//! records that have a replayed record's key are kept, to be written again after it. A reject is held back if that input
//! cannot be read, or if it has such a record for a destination that cannot take it twice.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use pipeline_api::{Batch, EMPTY_FILES, ErrorKind, Output, Result, RunError, Source, StateEntries, Stretch};

use crate::{
    attempt::context::ClaimedPipeline,
    execute::{backlog::Backlog, reread::reread, workspace::RunWorkspace},
    modes::replay::{
        input::{Place, ReplayInput},
        later_records::{LaterRecords, LoadOrder, Turn},
        ordered_destination::{Arrival, OrderedDestination},
        path::ReplayPath,
        source_scan::SourceScan,
        trial::Trial,
    },
    plan::{graph::Edge, planned_stage::PlannedStage, streams::upstream},
    state::records::reject::{RejectGroup, source_key},
};

#[derive(Default)]
pub(super) struct Examined {
    /// The rejects that cannot be put in their place, with the reasons. Unless this is empty, the rest is incomplete.
    pub held_back: HashMap<Place, String>,
    pub later: LaterRecords,
    /// See [`RejectGroup::corrected`].
    pub keys: HashMap<Place, Option<Vec<u32>>>,
}

/// Also sorts the input's sources into the order of their loading.
pub(super) fn examine(
    pipeline: ClaimedPipeline<'_>,
    path: &ReplayPath,
    input: &mut ReplayInput,
) -> Result<Examined> {
    let mut examiner =
        Examiner { pipeline, path, input, destinations: Vec::new(), found: Examined::default() };
    // A table's rows that are read again are as new as any.
    let is_old = |output: &Output| {
        output.sources().any(|source| source.has_stable_positions() || source.is_error_output)
    };
    if input.outputs.iter().any(is_old) {
        let obstacle = examiner.follow_replayed()?;
        let obstacle = match obstacle.map_or_else(|| examiner.scan(), |obstacle| Ok(Some(obstacle))) {
            Err(error) if error.kind == ErrorKind::Permanent => Some(error.message),
            result => result?,
        };
        if let Some(obstacle) = obstacle {
            examiner.hold_back(&unknown(&obstacle), |_, _, _| true);
        }
    }
    let found = examiner.found;
    let rank = |output: &Output| output.sources().next().and_then(|source| found.later.order.rank(source));
    input.outputs.make_contiguous().sort_by_key(rank);
    Ok(found)
}

fn unknown(cause: &str) -> String {
    format!("what was loaded after them cannot be checked, since {cause}")
}

struct Examiner<'a> {
    pipeline: ClaimedPipeline<'a>,
    path: &'a ReplayPath,
    input: &'a ReplayInput,
    destinations: Vec<OrderedDestination>,
    found: Examined,
}

impl Examiner<'_> {
    /// Holds back the records that `test` picks by their destination, their key's hash and their turn.
    fn hold_back(&mut self, reason: &str, test: impl Fn(&OrderedDestination, u64, Option<Turn>) -> bool) {
        for destination in &self.destinations {
            for (hash, arrivals) in &destination.arrivals {
                for arrival in arrivals.iter().filter(|arrival| test(destination, *hash, arrival.turn)) {
                    self.found.held_back.entry(arrival.place.clone()).or_insert_with(|| reason.to_owned());
                }
            }
        }
    }

    /// Finds the keys that the replayed records will have. Returns why the later input cannot be followed, if the path
    /// shows that.
    fn follow_replayed(&mut self) -> Result<Option<String>> {
        let ClaimedPipeline { definition, store, .. } = self.pipeline;
        let narrowed = self.path.narrow(definition.plan_for_now()?, VecDeque::new());
        let stages = narrowed.map_err(RunError::new)?.stages;
        let (mut watched, mut obstacle) = (Vec::new(), None);
        for (index, planned) in stages.iter().enumerate() {
            let Some(destination) = OrderedDestination::of(planned) else { continue };
            if !planned.is_lane_reader {
                watched.push(index);
                self.destinations.push(destination);
                continue;
            }
            // The later records reach a lane's reader only if the lane's own destination is given them.
            let is_feeder = |&index: &usize| !stages[index].is_lane_reader && stages[index].keeps_records();
            for feeder in upstream(&stages, [index]).into_iter().filter(is_feeder) {
                if !destination.takes_repeats || OrderedDestination::of(&stages[feeder]).is_none() {
                    obstacle =
                        Some(format!("`{}` reads the lanes of `{}`", planned.name, stages[feeder].name));
                    watched.push(feeder);
                    self.destinations.push(OrderedDestination::without_key(&stages[feeder].name));
                }
            }
        }
        if watched.is_empty() {
            return Ok(None);
        }
        let (origin, edges) = (stages[0].name.clone(), inputs_of(&stages, &watched));
        let mut trial = Trial::new(definition, stages, &edges).map_err(RunError::internal)?;
        trial.open(Some(store))?;
        for (_, batch) in self.input.outputs.iter().flat_map(|output| &output.lanes) {
            let lanes = trial.pass(&origin, batch)?;
            let places =
                batch.positions().iter().map(|position| self.input.place_of(&batch.source.name, *position));
            places.for_each(|place| _ = self.found.keys.entry(place).or_insert(Some(Vec::new())));
            for (&index, destination) in watched.iter().zip(&mut self.destinations) {
                let arrived = trial.arrivals(index, &lanes)?;
                let (hashes, may_save) = destination.hashes(&arrived)?;
                for (hash, &position) in hashes.into_iter().zip(arrived.positions()) {
                    let place = self.input.place_of(&batch.source.name, position);
                    let keys = self.found.keys.entry(place.clone()).or_default();
                    *keys = keys.take().filter(|_| may_save).map(|keys| [keys, vec![hash as u32]].concat());
                    let arrival = Arrival { place, source: batch.source.clone(), position, turn: None };
                    destination.arrivals.entry(hash).or_default().push(arrival);
                }
            }
        }
        self.destinations.retain(|destination| !destination.arrivals.is_empty());
        Ok(obstacle)
    }

    /// Reads the later input. Returns why it cannot be read at all, if so.
    fn scan(&mut self) -> Result<Option<String>> {
        let ClaimedPipeline { definition, options, store, .. } = self.pipeline;
        if self.destinations.is_empty() {
            return Ok(None);
        }
        let plan = definition.plan_for_now()?;
        let folder = options.spill.as_deref().unwrap_or(store.folder());
        std::fs::create_dir_all(folder).map_err(RunError::io("create", folder))?;
        let workspace = RunWorkspace::new(&plan, options.limits, folder.into(), definition.stop());
        let index_of =
            |wanted: &OrderedDestination| plan.stages.iter().position(|planned| planned.name == wanted.name);
        let watched: Vec<usize> = self.destinations.iter().filter_map(index_of).collect();
        let edges = inputs_of(&plan.stages, &watched);
        let mut trial = match Trial::new(definition, plan.stages, &edges) {
            Ok(trial) => trial,
            Err(obstacle) => return Ok(Some(obstacle)),
        };
        let Some(origin) = self.path.origin.as_deref() else {
            return Ok(Some("their source is not known".into()));
        };
        if let Some(other) = trial.origins().find(|name| *name != origin) {
            return Ok(Some(format!("their destination also has the records of `{other}`")));
        }
        let entries = store.entries(&definition.state_owner(origin))?;
        let sources = self.order_sources(origin, &entries)?;
        let listed = store.rejects()?;
        self.check_corrections(&listed);
        if !self.found.held_back.is_empty() {
            return Ok(None);
        }
        trial.open(None)?;
        let mut by_source: HashMap<String, Vec<&RejectGroup>> = HashMap::new();
        listed.iter().for_each(|group| by_source.entry(source_key(&group.source)).or_default().push(group));
        for (rank, source) in sources.iter().enumerate() {
            let groups = by_source
                .get(&source_key(source))
                .filter(|_| source.has_stable_positions())
                .map_or(&[][..], Vec::as_slice);
            let names: Vec<&str> =
                self.destinations.iter().map(|destination| destination.name.as_str()).collect();
            let mut scan = SourceScan::new(definition, &names, groups);
            let mut is_found = false;
            let mut stretch = Stretch::default();
            let arrivals = self.destinations.iter().flat_map(|it| it.arrivals.values().flatten());
            for arrival in arrivals.filter(|arrival| arrival.source.name == source.name) {
                stretch.cover(arrival.position..u64::MAX);
            }
            let stretches = [(source.name.clone(), stretch)].into();
            reread(definition, origin, &entries, &[source], stretches, &mut |output| {
                is_found |=
                    output.sources().next().is_some() || output.counts.details.contains_key(EMPTY_FILES);
                for (_, batch) in &output.lanes {
                    let lanes = trial.pass(origin, &scan.take(batch)?)?;
                    for (number, &index) in watched.iter().enumerate() {
                        self.keep_later(number, &trial.arrivals(index, &lanes)?, &mut scan, &workspace)?;
                    }
                }
                Ok(())
            })?;
            if !is_found {
                let reason = unknown(&format!("{} has gone or changed", source.name));
                self.hold_back(&reason, |_, _, turn| {
                    let depends = |(own, _): Turn| own == rank || (own < rank && source.is_file);
                    !source.has_stable_positions() || turn.is_some_and(depends)
                });
            }
        }
        let reason =
            "a later record may have the same key, and the destination cannot put an older one before it";
        self.hold_back(reason, |destination, hash, turn| turn < destination.last_loaded.get(&hash).copied());
        Ok(None)
    }

    /// Returns the sources to read: the first that has a replayed record, and those that were loaded after it.
    fn order_sources(&mut self, name: &str, entries: &StateEntries) -> Result<Vec<Source>> {
        let arrivals =
            self.destinations.iter().flat_map(|destination| destination.arrivals.values().flatten());
        let own: HashMap<String, &Arc<Source>> =
            arrivals.map(|it| (source_key(&it.source), &it.source)).collect();
        let own = own.into_values().map(|source| Source { is_error_output: false, ..Source::clone(source) });
        let (files, mut others): (Vec<Source>, Vec<Source>) = own.partition(|source| source.is_file);
        others.sort_by(|one, other| one.name.cmp(&other.name));
        let mut plan = self.pipeline.definition.plan_for_now()?;
        let origin =
            plan.origins().find(|(own, _)| *own == name).and_then(|(_, origin)| origin.as_rereadable());
        let from = |file: Source| Some([origin.as_ref()?.loaded_after(entries, &file)?, vec![file]]);
        let longest = files.into_iter().filter_map(from).max_by_key(|[later, _]| later.len());
        let sources = longest.map_or(others, |[later, first]| [first, later].concat());
        self.found.later.order = LoadOrder(sources.iter().map(source_key).zip(0..).collect());
        self.destinations.iter_mut().for_each(|destination| destination.put_in(&self.found.later.order));
        self.hold_back(&unknown("their file's place in the order of loading is not known"), |_, _, turn| {
            turn.is_none()
        });
        Ok(sources)
    }

    /// A later reject that was replayed from a correction is not in its source as it was loaded.
    fn check_corrections(&mut self, listed: &[RejectGroup]) {
        let outstanding =
            listed.iter().flat_map(|group| group.positions.iter().map(|at| (source_key(&group.source), *at)));
        let outstanding: HashSet<(String, u64)> = outstanding.collect();
        // The last corrected record of each key, and under `None` the last whose keys are unknown.
        let mut last: HashMap<Option<u32>, Turn> = HashMap::new();
        for group in listed.iter().filter(|group| group.source.has_stable_positions()) {
            let Some(rank) = self.found.later.order.rank(&group.source) else { continue };
            for (&position, keys) in &group.corrected {
                if !outstanding.contains(&(source_key(&group.source), position)) {
                    for key in
                        keys.as_ref().map_or(vec![None], |keys| keys.iter().copied().map(Some).collect())
                    {
                        let turn = last.entry(key).or_default();
                        *turn = (rank, position).max(*turn);
                    }
                }
            }
        }
        self.hold_back(
            "a later record that may have the same key was loaded from a correction",
            |_, hash, turn| {
                [None, Some(hash as u32)]
                    .iter()
                    .any(|key| turn.zip(last.get(key)).is_some_and(|(own, last)| own < *last))
            },
        );
    }

    /// Keeps those of the records that follow a replayed one with their key. `number` is their destination's.
    fn keep_later(
        &mut self,
        number: usize,
        batch: &Batch,
        scan: &mut SourceScan,
        workspace: &RunWorkspace,
    ) -> Result<()> {
        let (destination, found) = (&mut self.destinations[number], &mut self.found);
        let Some(rank) = found.later.order.rank(&batch.source) else { return Ok(()) };
        let mut rows = Vec::new();
        for (row, hash) in destination.hashes(batch)?.0.into_iter().enumerate() {
            let Some(arrivals) = destination.arrivals.get(&hash) else { continue };
            let turn @ (_, position) = (rank, batch.positions()[row]);
            let earlier = arrivals.partition_point(|own| own.turn < Some(turn));
            let tied = arrivals.partition_point(|own| own.turn <= Some(turn)) - earlier;
            if tied > 0 && scan.is_shared(position) {
                // The record is a replayed one, or else its sibling, whose order cannot be told from the position.
                let seen = scan.siblings.entry((number, hash, position)).or_default();
                *seen += 1;
                if *seen > tied || self.path.route.is_corrected {
                    let reason =
                        "another record of the same line may have the same key, and may have come later";
                    found.held_back.insert(arrivals[earlier].place.clone(), reason.into());
                }
            }
            if earlier == 0 || scan.is_unloaded(number, position) {
                continue;
            }
            if destination.takes_repeats {
                rows.push(row);
            } else {
                destination.last_loaded.insert(hash, turn);
            }
        }
        if !rows.is_empty() {
            found.later.count += rows.len() as u64;
            let backlog = found
                .later
                .batches
                .entry(destination.name.clone())
                .or_insert_with(|| Backlog::new(workspace));
            backlog.push(batch.take(rows)?)?;
        }
        Ok(())
    }
}

fn inputs_of(stages: &[PlannedStage], watched: &[usize]) -> Vec<Edge> {
    watched.iter().flat_map(|&index| stages[index].inputs.clone()).collect()
}
