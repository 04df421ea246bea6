//! How a task differs from a whole run: it has one phase of the plan and one shard's input, and borrows the identity
//! and the earlier state of the sharded run.

use std::collections::BTreeMap;

use pipeline_api::{
    Distribution, Environment, Result, RunError, Stage, StateEntries, StateEntry, StoragePrefix,
};

use crate::{
    attempt::mode::{ModeProperties, RunMode},
    modes::shard::{
        parent::{shards_of, shuffle_files, state_before},
        phases::{Phases, Shuffle, distribution_of},
        shuffle::{
            inbox::{Inbox, Received},
            outbox::{Outbox, OutboxSettings},
        },
    },
    plan::{definition::Definition, pipeline::Plan, planned_stage::PlannedStage},
    state::{
        location::State,
        owner::{OwnedEntry, StateOwner},
        records::{reject::RejectListUpdate, run::RunRecord, sharded_run::TaskId},
        shards::Splits,
        store::Store,
    },
};

pub(super) struct TaskMode {
    pub task: TaskId,
    /// The sharded run, as the pipeline's store had it when the task began.
    pub run: RunRecord,
    /// By shuffle, the records that have come for this task.
    pub received: BTreeMap<usize, Received>,
    shard_count: usize,
    splits: Splits,
    /// By stage, the state that earlier runs left.
    earlier: BTreeMap<String, StateEntries>,
    shuffle_files: StoragePrefix,
    environment: Environment,
}

impl TaskMode {
    /// Reads all that the task needs from the pipeline's store, so that the store can be released while the task runs.
    pub(super) fn load(
        definition: &Definition,
        state: &State,
        parent: &Store,
        run: RunRecord,
        task: TaskId,
    ) -> Result<Self> {
        let reads_origins = task.phase == 0;
        let mut earlier = BTreeMap::new();
        for stage in definition.stages() {
            if stage.is_incremental && (reads_origins || !stage.is_origin) {
                earlier
                    .insert(stage.name.clone(), state_before(definition, parent, &run, &stage.name)?.earlier);
            }
        }
        Ok(Self {
            task,
            received: BTreeMap::new(),
            shard_count: shards_of(&run)?.count,
            splits: if reads_origins { parent.splits_of(task.shard)? } else { Splits::new() },
            earlier,
            shuffle_files: shuffle_files(definition, state, &run)?,
            environment: definition.environment(),
            run,
        })
    }

    /// The name and the stage that stand for a shuffle in this task: an outbox if the task sends, or else an inbox.
    fn shuffle_end(&self, shuffle: &Shuffle, stages: &[PlannedStage]) -> (String, Stage) {
        let keyed = &stages[shuffle.stage];
        let feed = &keyed.feeds[shuffle.feed];
        match distribution_of(keyed) {
            Distribution::ByKey(key) if shuffle.from == self.task.phase => {
                let stream_start = &stages[stages[feed.edges[0].stage].stream];
                let settings = OutboxSettings {
                    shuffle: shuffle.clone(),
                    side: feed.side,
                    key,
                    shard: self.task.shard,
                    shard_count: self.shard_count,
                    ranks: self
                        .splits
                        .get(&stream_start.name)
                        .map(|split| split.ranks.clone())
                        .unwrap_or_default(),
                    environment: self.environment,
                };
                (
                    shuffle.outbox_name(),
                    Stage::Destination(Box::new(Outbox::new(settings, self.shuffle_files.clone()))),
                )
            }
            _ => (
                shuffle.inbox_name(),
                Stage::Origin(Box::new(Inbox::new(self.received.get(&shuffle.number)))),
            ),
        }
    }
}

impl RunMode for TaskMode {
    fn properties(&self) -> ModeProperties {
        ModeProperties {
            may_start_next_run: false,
            releases_input: false,
            can_hold_back: false,
            copies_progress: false,
            ..ModeProperties::WHOLE
        }
    }

    /// All the tasks of a run have its id and its start time.
    fn new_run(&self, definition: &Definition, _full: bool) -> RunRecord {
        RunRecord { id: self.run.id.clone(), started: self.run.started, ..definition.new_run(self.run.full) }
    }

    fn narrow(&self, mut plan: Plan) -> Result<Plan> {
        let phases = Phases::of(&plan, true).map_err(RunError::new)?;
        for planned in &mut plan.stages {
            if planned.is_origin() && !self.splits.contains_key(&planned.name) {
                planned.stage = Stage::Origin(Box::new(Inbox::new(None)));
            }
        }
        Ok(phases.narrow(plan, self.task.phase, |shuffle, stages| self.shuffle_end(shuffle, stages)))
    }

    fn splits(&self) -> Splits {
        self.splits.clone()
    }

    fn earlier_state(&self, stage: &str) -> Option<StateEntries> {
        Some(self.earlier.get(stage).cloned().unwrap_or_default())
    }

    fn label_suffix(&self) -> String {
        format!("-shard{}", self.task)
    }

    /// The earlier rejects are listed in the pipeline's store, which learns of these sources when the run ends.
    fn release_entries(&self, rejects: &RejectListUpdate) -> Vec<OwnedEntry> {
        let entries =
            rejects.read_anew.iter().map(|source| StateEntry { key: source.clone(), value: String::new() });
        StateOwner::SourcesReadAnew.own(entries).collect()
    }
}
