//! Finds the sharded run that a shard or a driver belongs to, or begins it.

use pipeline_api::{Result, RunError};

use crate::{
    attempt::options::RunOptions,
    modes::shard::{
        finish::{displace_run, end_if_finished},
        freeze::{ShardRequest, freeze},
        parent::{remove_task_data, shards_of, wait_for_parent},
        progress::ShardProgress,
    },
    plan::definition::Definition,
    state::{
        records::run::{RunRecord, RunStatus},
        store::Store,
    },
};

/// For a driver: begins a run of `count` shards, unless that run has begun already.
pub fn begin_shards(
    definition: &Definition,
    options: &RunOptions,
    name: Option<&str>,
    count: usize,
) -> Result<ShardProgress> {
    let parent = wait_for_parent(definition, &options.state)?;
    ShardProgress::of(&join_run(
        definition,
        options,
        &parent,
        ShardRequest { name, count, has_driver: true },
    )?)
}

/// Returns the run that has the requested name, or the matching run that is under way, or else a new run.
pub(super) fn join_run(
    definition: &Definition,
    options: &RunOptions,
    parent: &Store,
    request: ShardRequest<'_>,
) -> Result<RunRecord> {
    let has_name =
        |run: &RunRecord| run.shards.as_ref().is_some_and(|shards| shards.name.as_deref() == request.name);
    if request.name.is_some()
        && let Some(run) = parent.runs()?.into_iter().find(has_name)
    {
        let shards = shards_of(&run)?;
        let refuse = |fault: &str| {
            RunError::new(format!("{} {fault}", shards.title())).advise("give a new run another --run-id")
        };
        if shards.count != request.count {
            return Err(refuse(&format!("cannot go on with {}", request.count)));
        }
        match run.status {
            RunStatus::Succeeded => return Ok(run),
            RunStatus::Unfinished => {}
            RunStatus::Failed | RunStatus::GivenUp => return Err(refuse("was given up")),
        }
    }
    if let Some(run) = parent.unfinished_run()? {
        let is_same = has_name(&run)
            && shards_of(&run)?.count == request.count
            && definition.has_settings_of(&run)
            && (run.full || !options.full);
        // Without a driver every shard of a new run has --restart, and must not give up the run that another has begun.
        let must_restart = options.restart && request.has_driver && request.name.is_none();
        if is_same && !must_restart {
            if options.restart {
                tracing::info!(
                    "{} goes on, since nothing has changed; a new --run-id would begin afresh",
                    shards_of(&run)?.title()
                );
            }
            return end_if_finished(definition, &options.state, parent, run);
        }
        displace_run(definition, options, parent, &run)?;
    }
    // A crash may have come between the end of the last run and the removal of its tasks' data.
    if let Some(last) = parent.latest_run()? {
        remove_task_data(definition, &options.state, &last)?;
    }
    let run = freeze(definition, options, parent, request)?;
    end_if_finished(definition, &options.state, parent, run)
}
