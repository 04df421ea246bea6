//! What can be done with a pipeline short of running it.

use jiff::Timestamp;
use pipeline_api::{Batch, Claim, Flow, Limits, Result, RunContext, Stage, StageState, StateEntry};

use super::{deliver::Recipient, id_of, open, renaming, staging_folders, step};
use crate::{
    Definition, RunOptions, RunStatus, State, Status,
    definition::{Plan, PlannedStage},
    port::RunWorkspace,
    shard,
    store::Store,
};

pub(crate) fn plan_for_now(definition: &Definition) -> Result<Plan> {
    definition.plan(0, Timestamp::now().as_second())
}

/// Opens a stage as for a first run that will deliver nothing.
pub(super) fn open_to_rehearse(
    definition: &Definition,
    planned: &mut PlannedStage,
    idempotent: bool,
) -> Result<()> {
    let run_context = RunContext { is_dry_run: true, ..definition.run_context() };
    open(planned, &StageState::default(), Limits::default(), &run_context, idempotent)
}

/// For the commands that have no state folder.
pub(super) fn temporary_workspace(definition: &Definition, plan: &Plan) -> RunWorkspace {
    plan.workspace(Limits::default(), std::env::temp_dir(), definition.stop())
}

/// About so many of the origin's first records.
pub fn sample(definition: &Definition, rows: usize) -> Result<Vec<Batch>> {
    let mut plan = plan_for_now(definition)?;
    let (idempotent, planned, mut batches) = (plan.is_idempotent(), &mut plan.stages[0], Vec::new());
    open_to_rehearse(definition, planned, idempotent)?;
    while let Stage::Origin(origin) = &mut planned.stage {
        let (output, flow) = step::read(&mut **origin, &planned.preconditions)?;
        batches.extend(output.lanes.into_iter().map(|(_, batch)| batch));
        if flow == Flow::End || batches.iter().map(Batch::len).sum::<usize>() >= rows {
            break;
        }
    }
    Ok(batches)
}

pub(super) fn claim(definition: &Definition) -> Claim {
    Claim {
        pipeline: definition.name().to_owned(),
        environment: definition.environment(),
        ..Claim::default()
    }
}

pub fn status(definition: &Definition, state: &State) -> Result<Status> {
    let Some(store) = Store::open(state, &definition.store_name())? else { return Ok(Status::default()) };
    let mut positions = Vec::new();
    let renamed = renaming::find(definition, &store).unwrap_or_default();
    let is_alone = definition.stages().iter().filter(|stage| stage.is_origin).count() == 1;
    for (name, origin) in plan_for_now(definition)?.origins() {
        let owner = definition.mark_owner(name);
        let owner = renamed.as_ref().filter(|(_, new)| *new == owner).map_or(&owner, |(old, _)| old);
        let marks = store.progress(owner, 0)?.this_run.into_iter();
        let texts = marks.filter_map(|(key, value)| match origin.as_resumable() {
            Some(origin) => origin.describe(&StateEntry { key, value }),
            None => Some(format!("{key}: {value}")),
        });
        positions.extend(texts.map(|text| if is_alone { text } else { format!("{name}: {text}") }));
    }
    let undelivered_rows =
        store.undelivered()?.iter().flat_map(|commit| &commit.chunks).map(|chunk| chunk.rows).sum();
    let mut status =
        Status { running: store.is_claimed_by_another()?, runs: store.runs()?, undelivered_rows, positions };
    shard::describe(definition, state, &mut status).map(|()| status)
}

/// Forgets the pipeline's progress, here, in its targets' ledgers and at its origin. No loaded row is touched.
pub fn reset(definition: &Definition, state: &State) -> Result<()> {
    let store = Store::claim(state, &definition.store_name(), false, "pipeline")?;
    if let Some(sharded) = store.unfinished_run()?.filter(|run| run.roster.is_some()) {
        let options = RunOptions { state: state.clone(), restart: true, ..RunOptions::default() };
        shard::give_up(definition, &options, &store, &sharded)?;
    }
    let unfinished = store.unfinished_run()?;
    let mut plan = unfinished
        .as_ref()
        .map_or_else(|| plan_for_now(definition), |run| definition.plan(id_of(run), run.started))?;
    for recipient in Recipient::all_of(&plan) {
        recipient.claim(&claim(definition))?;
        recipient.target().forget().map_err(|error| recipient.blame(error))?;
    }
    for (name, origin) in plan.origins() {
        if let Some(mut resources) = origin.server_resources(&definition.run_context()) {
            resources.remove().map_err(|error| error.in_stage(name))?;
        }
    }
    if unfinished.is_some() {
        store.end_run(RunStatus::GivenUp)?;
    }
    store.spool(0).sweep(&staging_folders(&plan), false);
    store.forget_progress()
}
