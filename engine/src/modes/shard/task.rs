//! Does one task of a sharded run, and reports it to the pipeline's store.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
};

use arrow_ipc::writer::StreamWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use pipeline_api::{Result, RunError};
use pipeline_platform::crash_point;

use crate::{
    attempt::{context::ClaimedPipeline, options::RunOptions},
    metrics::monitor::Monitor,
    modes::shard::{
        finish::end_if_finished,
        freeze::ShardRequest,
        join::join_run,
        parent::{shards_of, shuffle_files, task_store_name, wait_for_parent},
        phases::{Phases, Shuffle},
        shuffle::{
            envelope::{ENVELOPE_SCHEMA, damaged},
            inbox::receive_shuffles,
            outbox::{rows_sent, shuffle_file_prefix},
        },
        task_mode::TaskMode,
    },
    plan::definition::Definition,
    runtime::{
        lifecycle::resume_or_start,
        report::{Ending, Report},
    },
    state::{
        location::State,
        records::{
            run::{RunRecord, RunStatus},
            sharded_run::{ShardedRun, TaskId},
        },
        store::Store,
    },
};

/// What a process is asked to do.
pub enum Assignment<'a> {
    /// `--shard INDEX/COUNT`, with `--run-id` if that was given. The shard begins the run if no other shard has.
    Shard { index: usize, count: usize, name: Option<&'a str> },
    /// A task of the run with this id, which a driver has begun. After the first phase, `input` has its records as
    /// Arrow.
    Task { id: &'a str, phase: usize, index: usize, input: &'a mut dyn Read },
}

/// A task that has finished before does nothing, and succeeds.
pub fn run_shard(
    definition: &Definition,
    options: &RunOptions,
    monitor: &Monitor,
    assignment: Assignment<'_>,
) -> Report {
    let (parent, run) = match find_run(definition, options, &assignment) {
        Ok(found) => found,
        Err(error) => return Report::not_begun(error),
    };
    let run_id = Some(run.id.clone());
    let (task, driver_input) = match assignment {
        Assignment::Shard { index, .. } => (TaskId { phase: 0, shard: index }, None),
        Assignment::Task { phase, index, input, .. } => (TaskId { phase, shard: index }, Some(input)),
    };
    let runner = TaskRunner { definition, options, monitor, task, has_driver: driver_input.is_some() };
    let ending = runner.run(parent, run, driver_input).unwrap_or_else(Ending::of);
    Report { resumable: !matches!(ending, Ending::Succeeded), ending, run_id }
}

/// Returns the pipeline's store, claimed, and the run that the assignment belongs to.
fn find_run(
    definition: &Definition,
    options: &RunOptions,
    assignment: &Assignment<'_>,
) -> Result<(Store, RunRecord)> {
    let parent = wait_for_parent(definition, &options.state)?;
    let run = match *assignment {
        Assignment::Shard { count, name, .. } => {
            join_run(definition, options, &parent, ShardRequest { name, count, has_driver: false })?
        }
        // The last task may have died between its report and the run's end.
        Assignment::Task { id, .. } => {
            end_if_finished(definition, &options.state, &parent, submitted_run(definition, &parent, id)?)?
        }
    };
    Ok((parent, run))
}

fn submitted_run(definition: &Definition, parent: &Store, id: &str) -> Result<RunRecord> {
    match parent.runs()?.into_iter().find(|run| run.id == id) {
        Some(run) if run.status == RunStatus::GivenUp => Err(given_up()),
        Some(run) if definition.has_settings_of(&run) => Ok(run),
        _ => Err(RunError::new(
            "on this host the pipeline, or its state store, is not the one that was submitted",
        )
        .advise("use paths that mean the same on every host, and give each parameter with -p")),
    }
}

fn given_up() -> RunError {
    RunError::new("the run has been given up")
}

struct TaskRunner<'a> {
    definition: &'a Definition,
    options: &'a RunOptions,
    monitor: &'a Monitor,
    task: TaskId,
    has_driver: bool,
}

impl TaskRunner<'_> {
    fn run(&self, parent: Store, run: RunRecord, driver_input: Option<&mut dyn Read>) -> Result<Ending> {
        let Self { definition, options, monitor, task, has_driver } = *self;
        monitor.note_last_success(&parent.runs()?);
        if shards_of(&run)?.finished.contains(&task) {
            tracing::info!("shard {} has nothing left to do in this run", task.shard);
            return Ok(Ending::Succeeded);
        }
        // The task's store is claimed while the pipeline's is held, so the run cannot end and remove it meanwhile.
        let store = Store::claim(
            &options.state,
            &task_store_name(definition, &run, task),
            options.take_over,
            "shard",
        )?;
        store.descend_from(&parent, task, &run)?;
        let mut mode = TaskMode::load(definition, &options.state, &parent, run, task)?;
        drop(parent);

        let shuffles =
            Phases::of(&definition.plan_for(&mode.run)?, has_driver).map_err(RunError::new)?.shuffles;
        if task.phase > 0
            && let Some(input) = driver_input
        {
            let expected = self.expected_rows(shards_of(&mode.run)?, &shuffles)?;
            let folder = options.spill.as_deref().unwrap_or(store.folder());
            mode.received = receive_shuffles(input, task.shard, &expected, folder)?;
        }
        match self.run_in(&store, &mode)? {
            Ending::Succeeded => crash_point("shard_done"),
            unfinished => return Ok(unfinished),
        }
        self.report(store, &mode.run, &shuffles)?;
        Ok(Ending::Succeeded)
    }

    /// By shuffle, the rows that the earlier phases have sent to this task.
    fn expected_rows(&self, shards: &ShardedRun, shuffles: &[Shuffle]) -> Result<BTreeMap<usize, u64>> {
        if shards.unfinished().any(|other| other.phase < self.task.phase) {
            return Err(RunError::internal("a phase began before the last had ended"));
        }
        let sent = |shuffle: &Shuffle| {
            (shuffle.number, shards.sent.get(&shuffle.number).map_or(0, |sent| sent[self.task.shard]))
        };
        Ok(shuffles.iter().filter(|shuffle| shuffle.to == self.task.phase).map(sent).collect())
    }

    /// Runs the task in its own store, unless an earlier attempt finished it and died before reporting.
    fn run_in(&self, store: &Store, mode: &TaskMode) -> Result<Ending> {
        if let Some(done) = store.latest_run()?.filter(|run| run.status == RunStatus::Succeeded) {
            self.monitor.carry_over(&done.counts);
            return Ok(Ending::Succeeded);
        }
        crash_point("claimed");
        // `--restart` and `--full` apply to the sharded run as a whole.
        let options = &RunOptions { restart: false, full: mode.run.full, ..self.options.clone() };
        let pipeline = ClaimedPipeline { definition: self.definition, options, monitor: self.monitor, store };
        Ok(Report::of_latest_run(store, resume_or_start(pipeline, mode)).ending)
    }

    /// Records the task as finished in the pipeline's store, and ends the run if this was its last task.
    fn report(&self, store: Store, run: &RunRecord, shuffles: &[Shuffle]) -> Result<()> {
        let Self { definition, options, monitor, task, has_driver } = *self;
        let parent = wait_for_parent(definition, &options.state)?;
        let awaits_task = |latest: RunRecord| {
            latest.id == run.id && latest.shards.is_some_and(|shards| !shards.finished.contains(&task))
        };
        if parent.unfinished_run()?.is_some_and(awaits_task) {
            let mut sent = Vec::new();
            for shuffle in shuffles.iter().filter(|shuffle| shuffle.from == task.phase) {
                let outbox_state = store.entries(&definition.state_owner(&shuffle.outbox_name()))?;
                sent.push((shuffle.number, rows_sent(&outbox_state, shards_of(run)?.count)?));
            }
            let counts = store.current_run()?.counts;
            let reported = parent.update_run(|latest| {
                latest.counts.merge(&counts);
                if let Some(shards) = &mut latest.shards {
                    shards.finish(task, &sent);
                }
            })?;
            crash_point("shard_reported");
            drop(store);
            let latest = end_if_finished(definition, &options.state, &parent, reported)?;
            if !has_driver && latest.status == RunStatus::Unfinished {
                tracing::info!("this shard is done, and {}", shards_of(&latest)?.describe_awaited());
            }
        }
        let runs = parent.runs()?;
        monitor.note_last_success(&runs);
        let is_alive = runs.iter().any(|listed| listed.id == run.id && listed.status != RunStatus::GivenUp);
        if is_alive { Ok(()) } else { Err(given_up()) }
    }
}

/// Writes, as an Arrow stream, all that the tasks of one shard have left for a phase. Spark then needs no access to the
/// spool, and no credentials.
pub fn send_shuffle(
    definition: &Definition,
    state: &State,
    id: &str,
    (phase, shard): (usize, usize),
    out: &mut dyn Write,
) -> Result<()> {
    let parent = Store::open(state, &definition.store_name())?
        .ok_or_else(|| RunError::new("the state store has lost the run"))?;
    let files = shuffle_files(definition, state, &submitted_run(definition, &parent, id)?)?;
    let mut stream = StreamWriter::try_new(out, &ENVELOPE_SCHEMA)?;
    for name in files.names(&shuffle_file_prefix(phase, shard))? {
        for batch in
            ParquetRecordBatchReader::try_new(files.open_seekable(&name)?, 4096).map_err(|_| damaged())?
        {
            stream.write(&batch.map_err(|_| damaged())?)?;
        }
    }
    Ok(stream.finish()?)
}
