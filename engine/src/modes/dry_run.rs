//! What the commands share that call stages, but deliver nothing and use no state store.

use pipeline_api::{Limits, Repeats, Result, RunContext, StageState, StateEntries};

use crate::{
    checkpoint::delivery::recipient::{Recipient, claim_without_run},
    execute::workspace::RunWorkspace,
    plan::{definition::Definition, pipeline::Plan, planned_stage::PlannedStage},
};

/// Opens a stage as for a first run.
pub(super) fn open_for_dry_run(
    definition: &Definition,
    planned: &mut PlannedStage,
    repeats: Repeats,
) -> Result<()> {
    open_after(definition, planned, repeats, StateEntries::new())
}

/// Opens a stage as for a run with `--full`, after runs that have saved these entries.
pub(super) fn open_after(
    definition: &Definition,
    planned: &mut PlannedStage,
    repeats: Repeats,
    before_full: StateEntries,
) -> Result<()> {
    let run_context = RunContext { is_dry_run: true, ..definition.run_context() };
    planned.open(
        &run_context,
        &StageState { before_full, ..StageState::default() },
        Limits::default(),
        repeats,
    )
}

/// Claims the plan's targets, and returns them.
pub(super) fn claim_for_dry_run(definition: &Definition, plan: &Plan) -> Result<Vec<Recipient>> {
    let recipients = Recipient::all_of(plan);
    recipients.iter().try_for_each(|recipient| recipient.claim(&claim_without_run(definition)))?;
    Ok(recipients)
}

pub(super) fn temporary_workspace(definition: &Definition, plan: &Plan) -> RunWorkspace {
    RunWorkspace::new(plan, Limits::default(), std::env::temp_dir(), definition.stop())
}
