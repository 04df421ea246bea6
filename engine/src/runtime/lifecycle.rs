//! A run from start to end: settles what an earlier process left, delivers what is checkpointed, reads on, and tidies
//! up however that ends.

use std::path::PathBuf;

use pipeline_api::{ErrorKind, Result, RunError, SafeRepeats};

use crate::{
    attempt::{
        context::{Attempt, ClaimedPipeline},
        mode::{ModeProperties, Recovery, RunMode},
    },
    checkpoint::delivery::deliverer::Deliverer,
    plan::pipeline::Plan,
    runtime::{
        dataflow::run_dataflow,
        input_guard::guard_production_input,
        resume::{
            GiveUpNotice, NextRun, ResumeDecision, ResumeFacts, ResumeSettings, changed_settings,
            decide_resume,
        },
        server_resources::Rollback,
    },
    state::{
        records::{commit::Commit, run::RunStatus},
        spool::Sweep,
    },
};

/// What an attempt does once it has delivered the commits that were waiting.
enum AfterDelivery {
    Read,
    End,
    Fail(RunError),
}

/// Settles the store's unfinished run, which must be of this mode, and starts a new run unless that was all there is to
/// do.
pub(crate) fn resume_or_start(pipeline: ClaimedPipeline<'_>, mode: &dyn RunMode) -> Result<()> {
    let next = match pipeline.store.unfinished_run()? {
        Some(run) => recover(&Attempt::new(pipeline, mode, run, false))?,
        None => NextRun::Start { full: pipeline.options.full },
    };
    let NextRun::Start { full } = next else { return Ok(()) };
    start_run(pipeline, mode, full, false)
}

/// Starts a new run, and takes it as far as it will go. The store must have no unfinished run. `is_repeat` says
/// that this process has completed a run before.
pub(crate) fn start_run(
    pipeline: ClaimedPipeline<'_>,
    mode: &dyn RunMode,
    full: bool,
    is_repeat: bool,
) -> Result<()> {
    let run = pipeline.store.start_run(mode.new_run(pipeline.definition, full))?;
    let attempt = Attempt::new(pipeline, mode, run, is_repeat);
    work(&attempt, attempt.plan()?, AfterDelivery::Read)
}

/// Resumes an unfinished run or gives it up, as [`decide_resume`] says.
pub(crate) fn recover<'a>(attempt: &'a Attempt<'a>) -> Result<NextRun> {
    let Attempt { options, run, mode, .. } = attempt;
    let ModeProperties { recovery, may_start_next_run, .. } = mode.properties();
    let mut plan = attempt.plan()?;
    // Finding changes may need the origins' servers, so it is left out where it cannot affect the decision.
    let restart = options.restart || plan.is_one_commit();
    let may_read_on = recovery == Recovery::ReadOn && !restart;
    let changes = if may_read_on { find_changes(attempt, &mut plan)? } else { Vec::new() };
    let checkpointed = attempt.store.checkpointed_counts()?;
    let decision = decide_resume(ResumeFacts {
        phase: run.phase(),
        has_checkpoint: !checkpointed.0.is_empty(),
        was_full: run.full,
        has_changes: !changes.is_empty(),
        restart,
        full: options.full,
        is_incremental: plan.is_incremental(),
        has_ledgers: plan.repeats().safe >= SafeRepeats::SameCommit,
        recovery,
        may_start_next_run,
    });
    let (after_delivery, next) = match decision {
        ResumeDecision::GiveUp(notice) => {
            log_giving_up(notice, &changes);
            give_up(attempt, plan)?;
            return Ok(NextRun::Start { full: options.full });
        }
        ResumeDecision::ReadOn => {
            let is_behind = may_start_next_run
                && plan.repeats().replicas.are_keyed()
                && plan.origins().any(|(_, origin)| origin.properties().plans_at_start);
            (AfterDelivery::Read, if is_behind { NextRun::Start { full: false } } else { NextRun::None })
        }
        ResumeDecision::DeliverAndRefuse => {
            (AfterDelivery::Fail(changed_after_delivery(&changes)), NextRun::None)
        }
        ResumeDecision::Deliver { then } => (AfterDelivery::End, then),
    };
    tracing::info!("{}", mode.resume_notice(run));
    attempt.monitor.carry_over(&checkpointed);
    work(attempt, plan, after_delivery)?;
    Ok(if attempt.store.unfinished_run()?.is_some() { NextRun::None } else { next })
}

/// Completes one commit that the targets have taken, and leaves the rest of the run as it is.
pub(crate) fn complete_commit<'a>(attempt: &'a Attempt<'a>, commit: Commit) -> Result<()> {
    let mut plan = attempt.plan()?;
    adopt_spool(attempt, &plan)?;
    attempt.monitor.carry_over(&commit.counts);
    Deliverer::start(attempt, &mut plan)?.deliver(commit)
}

/// Lists how the pipeline differs from what the interrupted run had. If it does not, asks the origins about their
/// input.
fn find_changes(attempt: &Attempt<'_>, plan: &mut Plan) -> Result<Vec<String>> {
    let now = ResumeSettings {
        fingerprint: attempt.definition.fingerprint(),
        rereads_input: attempt.options.full && plan.is_incremental(),
        spool: attempt.store.spool_name()?,
    };
    let mut changes = changed_settings(&attempt.run, &now);
    for (name, origin) in plan.origins() {
        if changes.is_empty()
            && let Some(origin) = origin.as_resumable()
        {
            let change = origin.changed_since(&attempt.state_of(name)?, attempt.run.read_all);
            changes.extend(change.map_err(|error| error.in_stage(name))?);
        }
    }
    Ok(changes)
}

fn log_giving_up(notice: GiveUpNotice, changes: &[String]) {
    match notice {
        GiveUpNotice::None => {}
        GiveUpNotice::Changed => tracing::info!(
            "starting afresh: the interrupted run delivered nothing, and {}",
            changes.join(", ")
        ),
        GiveUpNotice::Restart => tracing::info!("giving up the interrupted run"),
        GiveUpNotice::RestartWithDuplicates => tracing::warn!(
            "giving up the interrupted run; what it delivered stays, and any of that which is read again will be there twice"
        ),
    }
}

fn changed_after_delivery(changes: &[String]) -> RunError {
    RunError::new(format!(
        "an interrupted run has delivered part of its input, and since then {}",
        changes.join(", ")
    ))
    .advise("undo the change to let it resume, or pass --restart to give it up")
}

/// Ends the run, and removes all that it has spooled.
fn give_up(attempt: &Attempt<'_>, mut plan: Plan) -> Result<()> {
    Rollback::of(&mut plan, attempt)
        .after(|| attempt.store.give_up_run(&attempt.definition.updating_destinations()))?;
    attempt.spool.sweep(&plan.staging_folders(), Sweep::Everything);
    Ok(())
}

/// Takes the run as far as it will go, and leaves the store and the spool tidy however that ends.
fn work<'a>(attempt: &'a Attempt<'a>, mut plan: Plan, after_delivery: AfterDelivery) -> Result<()> {
    let staging_folders = plan.staging_folders();
    let rollback = Rollback::of(&mut plan, attempt);
    let result = deliver_and_read(attempt, plan, after_delivery, &staging_folders);
    let tidied = match &result {
        Ok(()) => tidy_up(attempt, None, &staging_folders),
        Err(error) => rollback.after(|| tidy_up(attempt, Some(error), &staging_folders)),
    };
    result.and(tidied)
}

fn deliver_and_read<'a>(
    attempt: &'a Attempt<'a>,
    mut plan: Plan,
    after_delivery: AfterDelivery,
    staging_folders: &[PathBuf],
) -> Result<()> {
    adopt_spool(attempt, &plan)?;
    if !attempt.run_context.is_repeat {
        guard_production_input(&mut plan, attempt)?;
    }
    // The deliverer takes the lane readers out of the plan, and their destinations count too.
    let repeats = plan.repeats();
    let mut deliverer = Deliverer::start(attempt, &mut plan)?;
    let waiting = attempt.store.undelivered()?;
    attempt.monitor.undelivered.set(waiting.len() as i64);
    waiting.into_iter().try_for_each(|commit| deliverer.deliver(commit))?;
    match after_delivery {
        AfterDelivery::End => Ok(()),
        AfterDelivery::Fail(error) => Err(error),
        AfterDelivery::Read => {
            attempt.spool.sweep(staging_folders, Sweep::KeepRunFiles);
            // The origins are opened last, so that a fault in another stage is found before they set anything up.
            plan.stages.iter_mut().rev().try_for_each(|planned| attempt.open(planned, repeats))?;
            run_dataflow(attempt, plan, deliverer)
        }
    }
}

/// Makes sure that this process has the run's spool files. With the store on a server, another host may have made them.
fn adopt_spool(attempt: &Attempt<'_>, plan: &Plan) -> Result<()> {
    let here = attempt.store.spool_name()?;
    if attempt.run.spool == here {
        return attempt.spool.fetch();
    }
    let mut is_needed = !attempt.store.undelivered()?.is_empty() || plan.has_single_error_file();
    for destination in plan.stages.iter().filter(|planned| planned.destination_properties().is_some()) {
        // A destination's state may refer to files that last for the whole run.
        is_needed |= !attempt.state_of(&destination.name)?.this_run.is_empty();
    }
    if is_needed {
        let there = attempt.run.spool.as_deref().unwrap_or_default();
        return Err(RunError::new(format!("the interrupted run has output waiting in another spool, {there}")).advise(
            "run it where it ran, with the same --spool, or give it up with --restart; --spool s3://... lets any host go on",
        ));
    }
    attempt.store.update_run(|run| run.spool = here).map(drop)
}

/// Records the attempt's error, if any, and removes the spool files that no later attempt needs.
fn tidy_up(attempt: &Attempt<'_>, error: Option<&RunError>, staging_folders: &[PathBuf]) -> Result<()> {
    let Attempt { store, spool, .. } = attempt;
    let has_undelivered = !store.undelivered()?.is_empty();
    let mut is_resumable = store.current_run()?.status == RunStatus::Unfinished;
    if let Some(error) = error {
        let run = store.update_run(|run| run.error = Some(error.to_string()))?;
        // With nothing delivered, the next run can simply start again from whatever the user corrects.
        if is_resumable && !run.delivery_started && error.kind == ErrorKind::Permanent {
            store.end_run(RunStatus::Failed)?;
            is_resumable = false;
        }
    }
    if !is_resumable {
        spool.sweep(staging_folders, Sweep::Everything);
    } else if !has_undelivered {
        spool.sweep(staging_folders, Sweep::KeepRunFiles);
    }
    Ok(())
}
