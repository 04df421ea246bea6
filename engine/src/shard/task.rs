//! One shard's part of one phase: an ordinary run, of a narrowed plan, in a store of its own.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    sync::Arc,
};

use arrow_ipc::writer::StreamWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use pipeline_api::{Distribution, Environment, Result, RunError, Split, Stage, StoragePrefix};
use pipeline_platform::crash_point;

use super::{
    Phases,
    envelope::{SCHEMA, damaged},
    inbox::{self, Inbox, Received},
    outbox::{self, Outbox, Sender},
    phases::{Shuffle, spread_of},
    roster::{self, Roster, Shares, roster_of},
};
use crate::{
    Definition, Ending, Monitor, PastRun, Report, RunOptions, RunStatus, State,
    definition::{Plan, PlannedStage},
    run::{id_of, run_claimed},
    store::Store,
};

/// What a process is asked to do.
pub enum Assignment<'a> {
    /// `--shard INDEX/COUNT`, with `--run-id` if that was given. It begins the run if no other shard has.
    Shard { index: usize, count: usize, name: Option<&'a str> },
    /// Of the run with this id, which a driver has begun. After the first phase its records come from `input`, as Arrow.
    Task { id: &'a str, phase: usize, index: usize, input: &'a mut dyn Read },
}

pub struct Task {
    phase: usize,
    index: usize,
    /// As the pipeline's store had it when this task began.
    run: PastRun,
    count: usize,
    shares: Shares,
    /// By stage, the marks that earlier runs left.
    earlier: BTreeMap<String, BTreeMap<String, String>>,
    /// By shuffle.
    received: BTreeMap<usize, Received>,
    shelf: StoragePrefix,
    environment: Environment,
}

impl Task {
    pub(crate) fn name(&self) -> String {
        roster::task_name((self.phase, self.index))
    }

    /// All the shards have one id and one start time.
    pub(crate) fn fresh_run(&self) -> PastRun {
        let PastRun { id, started, full, fingerprint, .. } = self.run.clone();
        PastRun { id, started, ..PastRun::new(full, fingerprint) }
    }

    pub(crate) fn earlier(&self, stage: &str) -> BTreeMap<String, String> {
        self.earlier.get(stage).cloned().unwrap_or_default()
    }

    pub(crate) fn shares(&self) -> BTreeMap<String, Split> {
        self.shares.clone()
    }

    pub(crate) fn narrow(&self, mut plan: Plan) -> Result<Plan> {
        let phases = Phases::of(&plan, true).map_err(RunError::new)?;
        let is_idle = |planned: &&mut PlannedStage| {
            matches!(planned.stage, Stage::Origin(_)) && !self.shares.contains_key(&planned.name)
        };
        plan.stages
            .iter_mut()
            .filter(is_idle)
            .for_each(|idle| idle.stage = Stage::Origin(Box::new(Inbox::new(None))));
        Ok(phases.narrow(plan, self.phase, |shuffle, stages| self.end_of(shuffle, stages)))
    }

    fn end_of(&self, shuffle: &Shuffle, stages: &[PlannedStage]) -> (String, Stage) {
        let (keyed, &Self { index, count, environment, .. }) = (&stages[shuffle.stage], self);
        let feed = &keyed.feeds[shuffle.feed];
        match spread_of(keyed) {
            Distribution::ByKey(key) if shuffle.from == self.phase => {
                let share = self.shares.get(&stages[stages[feed.edges[0].stage].stream].name);
                let ranks = share.map(|share| share.ranks.clone()).unwrap_or_default();
                let sender = Sender {
                    shuffle: shuffle.clone(),
                    side: feed.side,
                    key,
                    index,
                    count,
                    ranks,
                    environment,
                };
                (
                    outbox::name_of(shuffle),
                    Stage::Destination(Box::new(Outbox::new(sender, self.shelf.clone()))),
                )
            }
            _ => (
                inbox::name_of(shuffle),
                Stage::Origin(Box::new(Inbox::new(self.received.get(&shuffle.number)))),
            ),
        }
    }
}

/// A task that has finished before does nothing.
pub fn run_shard(
    definition: &Definition,
    options: &RunOptions,
    monitor: &Monitor,
    assignment: Assignment<'_>,
) -> Report {
    let mut run_id = None;
    let attempt = || {
        let parent = roster::wait_for_store(definition, &options.state)?;
        let (run, place, input) = match assignment {
            Assignment::Shard { index, count, name } => {
                (roster::join(definition, options, &parent, (name, count), false)?, (0, index), None)
            }
            Assignment::Task { id, phase, index, input } => {
                // The last task may have died between its report and the run's end.
                let run = roster::end_if_finished(
                    definition,
                    &options.state,
                    &parent,
                    begun_run(definition, &parent, id)?,
                )?;
                (run, (phase, index), Some(input))
            }
        };
        run_id = Some(run.id.clone());
        monitor.note_last_success(&parent.runs()?);
        if roster_of(&run)?.finished.contains(&place) {
            tracing::info!("shard {} has nothing left to do in this run", place.1);
            return Ok(None);
        }
        // While the pipeline's store is held, the run cannot end and its shards' stores be cleared away.
        let mut store = Store::claim(
            &options.state,
            &roster::store_name(definition, &run, place),
            options.take_over,
            "shard",
        )?;
        store.descend_from(&parent, &roster::task_name(place), &run)?;
        let task = take_up(definition, &options.state, &parent, run, place)?;
        drop(parent);
        perform(definition, options, monitor, store, task, input).map(Some)
    };
    let ending = match { attempt }() {
        Ok(ending) => ending.unwrap_or(Ending::Succeeded),
        Err(error) => Ending::of(error),
    };
    Report { resumable: run_id.is_some() && !matches!(ending, Ending::Succeeded), ending, run_id }
}

fn begun_run(definition: &Definition, parent: &Store, id: &str) -> Result<PastRun> {
    match parent.runs()?.into_iter().find(|run| run.id == id) {
        Some(run) if run.status == RunStatus::GivenUp => Err(RunError::new("the run has been given up")),
        Some(run) if definition.is_that_of(&run) => Ok(run),
        _ => Err(RunError::new(
            "on this host the pipeline, or its state store, is not the one that was submitted",
        )
        .advise("use paths that mean the same on every host, and give each parameter with -p")),
    }
}

fn take_up(
    definition: &Definition,
    state: &State,
    parent: &Store,
    run: PastRun,
    (phase, index): (usize, usize),
) -> Result<Task> {
    let earlier = |stage: &crate::StageOutline| {
        let wanted = stage.is_incremental && (phase == 0 || !stage.is_origin);
        let progress =
            wanted.then(|| roster::earlier_progress(definition, parent, &run, &stage.name)).transpose()?;
        Ok((stage.name.clone(), progress.unwrap_or_default().earlier))
    };
    Ok(Task {
        earlier: definition.stages().iter().map(earlier).collect::<Result<_>>()?,
        shares: if phase == 0 { roster::shares_of(parent, index)? } else { Shares::new() },
        shelf: roster::shelf(definition, state, &run)?,
        count: roster_of(&run)?.count,
        received: BTreeMap::new(),
        environment: definition.environment(),
        phase,
        index,
        run,
    })
}

fn perform(
    definition: &Definition,
    options: &RunOptions,
    monitor: &Monitor,
    store: Store,
    mut task: Task,
    input: Option<&mut dyn Read>,
) -> Result<Ending> {
    let (run, place) = (task.run.clone(), (task.phase, task.index));
    let (roster, plan) = (roster_of(&run)?, definition.plan(id_of(&run), run.started)?);
    let is_bare = input.is_none();
    let shuffles = Phases::of(&plan, !is_bare).map_err(RunError::new)?.shuffles;
    if let Some(input) = input.filter(|_| task.phase > 0) {
        if roster.unfinished().any(|(phase, _)| phase < task.phase) {
            return Err(RunError::internal("a phase began before the last had ended"));
        }
        let sent = |shuffle: &Shuffle| {
            (shuffle.number, roster.sent.get(&shuffle.number).map_or(0, |sent| sent[task.index]))
        };
        let expected = shuffles.iter().filter(|shuffle| shuffle.to == task.phase).map(sent).collect();
        task.received =
            inbox::receive(input, task.index, &expected, options.spill.as_deref().unwrap_or(store.folder()))?;
    }
    match store.latest_run()? {
        Some(done) if done.status == RunStatus::Succeeded => monitor.carry_over(&done.counts),
        _ => {
            let options =
                RunOptions { restart: false, full: run.full, task: Some(Arc::new(task)), ..options.clone() };
            match run_claimed(definition, &options, monitor, &store).ending {
                Ending::Succeeded => {}
                unfinished => return Ok(unfinished),
            }
        }
    }
    crash_point("shard_done");
    let parent = roster::wait_for_store(definition, &options.state)?;
    let is_awaited = |now: &PastRun| {
        now.id == run.id && now.roster.as_ref().is_some_and(|now| !now.finished.contains(&place))
    };
    if parent.unfinished_run()?.is_some_and(|now| is_awaited(&now)) {
        let sent = |shuffle: &Shuffle| {
            Ok((
                shuffle.number,
                outbox::sent(&store.progress(&outbox::name_of(shuffle), 0)?.this_run, roster.count)?,
            ))
        };
        let sent = shuffles
            .iter()
            .filter(|shuffle| shuffle.from == place.0)
            .map(sent)
            .collect::<Result<Vec<_>>>()?;
        let counts = store.current_run()?.counts;
        let now = parent.update_run(|now| {
            now.counts.merge(&counts);
            now.roster.iter_mut().for_each(|roster| report(roster, place, &sent));
        })?;
        crash_point("shard_reported");
        drop(store);
        let now = roster::end_if_finished(definition, &options.state, &parent, now)?;
        if is_bare && now.status == RunStatus::Unfinished {
            tracing::info!("this shard is done, and {}", roster_of(&now)?.awaited());
        }
    }
    let runs = parent.runs()?;
    monitor.note_last_success(&runs);
    match runs.iter().any(|now| now.id == run.id && now.status != RunStatus::GivenUp) {
        true => Ok(Ending::Succeeded),
        false => Err(RunError::new("the run has been given up")),
    }
}

fn report(roster: &mut Roster, place: (usize, usize), sent: &[(usize, Vec<u64>)]) {
    roster.finished.insert(place);
    for (shuffle, rows) in sent {
        let totals = roster.sent.entry(*shuffle).or_insert_with(|| vec![0; rows.len()]);
        totals.iter_mut().zip(rows).for_each(|(total, rows)| *total += rows);
    }
}

/// Writes, as an Arrow stream, all that the tasks with this index have left for a phase. Spark then needs no access
/// to the spool, and no credentials.
pub fn send_shuffle(
    definition: &Definition,
    state: &State,
    id: &str,
    (phase, index): (usize, usize),
    out: &mut dyn Write,
) -> Result<()> {
    let parent = Store::open(state, &definition.store_name())?
        .ok_or_else(|| RunError::new("the state store has lost the run"))?;
    let shelf = roster::shelf(definition, state, &begun_run(definition, &parent, id)?)?;
    let mut stream = StreamWriter::try_new(out, &SCHEMA)?;
    for name in shelf.names(&outbox::file_prefix(phase, index))? {
        for batch in
            ParquetRecordBatchReader::try_new(shelf.open_seekable(&name)?, 4096).map_err(|_| damaged())?
        {
            stream.write(&batch.map_err(|_| damaged())?)?;
        }
    }
    Ok(stream.finish()?)
}
