//! `pipeline reset`.

use pipeline_api::Result;

use crate::{
    attempt::options::RunOptions,
    checkpoint::delivery::recipient::{Recipient, claim_without_run},
    modes::shard::finish::displace_run,
    plan::definition::Definition,
    progress::reset::reset_copies,
    state::{
        location::State,
        records::run::{RunKind, RunStatus},
        store::Store,
    },
};

/// Forgets the pipeline's progress: in the store, in the targets' ledgers and on the origins' servers. No loaded row
/// changes.
pub fn reset(definition: &Definition, state: &State) -> Result<()> {
    let store = Store::claim(state, &definition.store_name(), false, "pipeline")?;
    if let Some(run) = store.unfinished_run()?
        && let RunKind::Sharded(_) = run.kind()
    {
        let options = RunOptions { state: state.clone(), restart: true, ..RunOptions::default() };
        displace_run(definition, &options, &store, &run)?;
    }
    reset_copies(definition, &store)?;
    let unfinished = store.unfinished_run()?;
    let mut plan = match &unfinished {
        Some(run) => definition.plan_for(run)?,
        None => definition.plan_for_now()?,
    };
    for recipient in Recipient::all_of(&plan) {
        recipient.claim(&claim_without_run(definition))?;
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
    store.clear_spool(&plan.staging_folders());
    store.forget_progress()
}
