//! Begins a sharded run, by deciding once what each shard reads.

use std::collections::{BTreeMap, BTreeSet};

use pipeline_api::{Flow, OpenContext, Origin, Output, Result, RunContext, RunError, Splittable, Stage};
use pipeline_platform::crash_point;

use super::{
    Phases,
    roster::{Roster, Shares, earlier_progress},
};
use crate::{
    Definition, PastRun, RunOptions,
    definition::Plan,
    run::{claim_targets, follow_renaming, id_of},
    store::Store,
};

pub(super) fn freeze(
    definition: &Definition,
    options: &RunOptions,
    store: &Store,
    (name, count): (Option<&str>, usize),
    shuffles: bool,
) -> Result<PastRun> {
    follow_renaming(definition, options, store)?;
    let run = PastRun::new(options.full, definition.fingerprint().clone());
    let new_plan = || definition.plan(id_of(&run), run.started);
    let plan = new_plan()?;
    let phases = Phases::of(&plan, shuffles).map_err(RunError::new)?.count();
    claim_targets(definition, options, store, &run, &plan)?;
    let run_context = RunContext { full: run.full, ..definition.run_context() };
    let each_stage =
        |mut plan: Plan,
         run_context: &RunContext,
         visit: &mut dyn FnMut(&mut Stage, &OpenContext<'_>) -> Result<()>| {
            let idempotent = plan.is_idempotent();
            plan.stages.iter_mut().try_for_each(|planned| {
                let context = OpenContext {
                    stage: &planned.name,
                    run: run_context,
                    state: &earlier_progress(definition, store, &run, &planned.name)?,
                    limits: options.limits,
                    idempotent,
                    incremental: planned.is_incremental,
                    has_lane_readers: false,
                };
                visit(&mut planned.stage, &context).map_err(|error| error.in_stage(&planned.name))
            })
        };

    // With neither a name nor a driver, a shard that comes after the run's end would begin the next. So such a run waits
    // for every shard, with work or without, and is over at once if nothing is new.
    let is_anonymous = name.is_none() && !shuffles;
    let mut has_input = !is_anonymous;
    if is_anonymous {
        let trial = RunContext { is_dry_run: true, is_repeat: true, ..run_context.clone() };
        each_stage(new_plan()?, &trial, &mut |stage, context| {
            if let Stage::Origin(origin) = stage {
                has_input = has_input || gives_anything(origin.as_mut(), context)?;
            }
            Ok(())
        })?;
    }

    let mut shares = vec![Shares::new(); count];
    each_stage(plan, &run_context, &mut |stage, context| match stage {
        Stage::Origin(origin) if has_input => {
            for (all, share) in shares.iter_mut().zip(splittable(origin.as_mut())?.split(context, count)?) {
                all.extend(share.map(|share| (context.stage.to_owned(), share)));
            }
            Ok(())
        }
        // So that a wrong mask key is refused once, and not by every shard.
        Stage::Processor(processor) => processor.open(context),
        _ => Ok(()),
    })?;

    let mut roster = Roster {
        name: name.map(Into::into),
        count,
        phases,
        finished: BTreeSet::new(),
        sent: BTreeMap::new(),
    };
    let is_empty = shares.iter().all(Shares::is_empty);
    let is_idle = |&(phase, index): &(usize, usize)| phase == 0 && !is_anonymous && shares[index].is_empty();
    roster.finished = roster.tasks().filter(|task| is_empty || is_idle(task)).collect();
    let shares = shares.iter().map(|shares| serde_json::json!(shares).to_string()).collect();
    let run = store.start_sharded_run(PastRun { roster: Some(roster), ..run }, shares)?;
    crash_point("frozen");
    Ok(run)
}

/// Reads as far as the first record, good or bad.
fn gives_anything(origin: &mut dyn Origin, context: &OpenContext<'_>) -> Result<bool> {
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
