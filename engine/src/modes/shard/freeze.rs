//! Begins a sharded run, by deciding once what each shard reads.

use std::collections::{BTreeMap, BTreeSet};

use pipeline_api::{Flow, OpenContext, Origin, Output, Result, RunContext, RunError, Splittable, Stage};
use pipeline_platform::crash_point;

use crate::{
    attempt::options::RunOptions,
    checkpoint::delivery::recipient::{Recipient, claim_of_run},
    modes::shard::{parent::state_before, phases::Phases},
    plan::{definition::Definition, pipeline::Plan},
    progress::{survey::Survey, take::Unfinished, writer::ProgressWriter},
    runtime::renaming::adopt_renamed_state,
    state::{
        records::{
            run::{RunRecord, RunStatus},
            sharded_run::{ShardedRun, TaskId},
        },
        shards::{MergedTasks, Splits},
        store::Store,
    },
};

/// The run that a shard or a driver asks for.
#[derive(Clone, Copy)]
pub(super) struct ShardRequest<'a> {
    /// The value of `--run-id`.
    pub name: Option<&'a str>,
    pub count: usize,
    /// A driver will start the tasks, and can shuffle records between them.
    pub has_driver: bool,
}

/// Starts the run in the pipeline's store, with each shard's splits.
pub(super) fn freeze(
    definition: &Definition,
    options: &RunOptions,
    store: &Store,
    request: ShardRequest<'_>,
) -> Result<RunRecord> {
    let survey = Survey::take(definition, options, store)?;
    survey.check_nothing_is_doubled(options.full)?;
    survey.adopt_common(Unfinished::GiveUp)?;
    adopt_renamed_state(definition, options, store)?;
    let run = definition.new_run(options.full);
    let plan = definition.plan_for(&run)?;
    let phases = Phases::of(&plan, request.has_driver).map_err(RunError::new)?.count();
    // Only this store has the receipts by which a target can tell that it lacks what earlier runs delivered.
    let claim = claim_of_run(definition, options, store, &run, plan.is_incremental())?;
    Recipient::all_of(&plan).iter().try_for_each(|recipient| recipient.claim(&claim))?;
    let origin_entries = if plan.is_bounded() || run.full { Vec::new() } else { store.origin_entries()? };
    let run_context = RunContext { full: run.full, origin_entries, ..definition.run_context() };
    let visit_stages =
        |mut plan: Plan,
         run_context: &RunContext,
         visit: &mut dyn FnMut(&mut Stage, &OpenContext<'_>) -> Result<()>| {
            let repeats = plan.repeats();
            plan.stages.iter_mut().try_for_each(|planned| {
                let context = OpenContext {
                    stage: &planned.name,
                    run: run_context,
                    state: &state_before(definition, store, &run, &planned.name)?,
                    limits: options.limits,
                    repeats,
                    incremental: planned.is_incremental,
                    has_lane_readers: false,
                };
                visit(&mut planned.stage, &context).map_err(|error| error.in_stage(&planned.name))
            })
        };

    // With neither a name nor a driver, a shard that comes after the run's end would begin the next run. So such a run
    // waits for every shard, with work or without, and is over at once if nothing is new.
    let is_anonymous = request.name.is_none() && !request.has_driver;
    let mut has_input = !is_anonymous;
    if is_anonymous {
        let dry_run = RunContext { is_dry_run: true, is_repeat: true, ..run_context.clone() };
        visit_stages(definition.plan_for(&run)?, &dry_run, &mut |stage, context| {
            if !has_input && let Stage::Origin(origin) = stage {
                has_input = has_any_record(origin.as_mut(), context)?;
            }
            Ok(())
        })?;
    }

    let mut splits = vec![Splits::new(); request.count];
    visit_stages(plan, &run_context, &mut |stage, context| match stage {
        Stage::Origin(origin) if has_input => {
            for (of_shard, split) in
                splits.iter_mut().zip(splittable(origin.as_mut())?.split(context, request.count)?)
            {
                of_shard.extend(split.map(|split| (context.stage.to_owned(), split)));
            }
            Ok(())
        }
        // Processors are opened so that a wrong mask key is refused once, and not by every shard.
        Stage::Processor(processor) => processor.open(context),
        _ => Ok(()),
    })?;

    let mut shards = ShardedRun {
        name: request.name.map(Into::into),
        count: request.count,
        phases,
        finished: BTreeSet::new(),
        sent: BTreeMap::new(),
    };
    let is_empty = splits.iter().all(Splits::is_empty);
    let is_idle = |task: &TaskId| task.phase == 0 && !is_anonymous && splits[task.shard].is_empty();
    shards.finished = shards.tasks().filter(|task| is_empty || is_idle(task)).collect();
    let run = store.start_sharded_run(RunRecord { shards: Some(shards), ..run }, &splits)?;
    if !is_empty && let Err(error) = ProgressWriter::sync(definition, store, true) {
        // No shard may start before the copies say that they are out of date.
        store.end_sharded_run(
            &MergedTasks { sequence: run.first_sequence, ..MergedTasks::default() },
            RunStatus::Failed,
            true,
        )?;
        return Err(error);
    }
    crash_point("frozen");
    Ok(run)
}

/// Reads as far as the first record, good or bad.
fn has_any_record(origin: &mut dyn Origin, context: &OpenContext<'_>) -> Result<bool> {
    origin.open(context)?;
    loop {
        let mut output = Output::default();
        let flow = origin.read(&mut output)?;
        let has_record = output.counts.output > 0 || !output.rejections.is_empty();
        if has_record || flow == Flow::End {
            return Ok(has_record);
        }
    }
}

pub(super) fn splittable(origin: &mut dyn Origin) -> Result<&mut dyn Splittable> {
    origin
        .as_splittable()
        .ok_or_else(|| RunError::internal("an origin declares a distribution, but cannot split its input"))
}
