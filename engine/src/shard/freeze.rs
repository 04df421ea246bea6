//! Begins a sharded run, by deciding once what each shard reads.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Phases,
    roster::{Roster, Shares, earlier_progress},
};
use crate::{
    Definition, Flow, Occasion, Opening, Origin, Output, PastRun, Result, RunError, RunOptions, Stage,
    crash_point,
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
    let occasion = Occasion { full: run.full, ..definition.occasion() };
    let each_stage = |mut plan: Plan,
                      occasion: &Occasion,
                      visit: &mut dyn FnMut(&mut Stage, &Opening<'_>) -> Result<()>| {
        let idempotent = plan.is_idempotent();
        plan.stages.iter_mut().try_for_each(|planned| {
            let opening = Opening {
                stage: &planned.name,
                occasion,
                progress: &earlier_progress(definition, store, &run, &planned.name)?,
                limits: options.limits,
                idempotent,
                incremental: planned.is_incremental,
                is_followed: false,
            };
            visit(&mut planned.stage, &opening).map_err(|error| error.in_stage(&planned.name))
        })
    };

    // With neither a name nor a driver, a shard that comes after the run's end would begin the next. So such a run waits
    // for every shard, with work or without, and is over at once if nothing is new.
    let is_anonymous = name.is_none() && !shuffles;
    let mut has_input = !is_anonymous;
    if is_anonymous {
        let trial = Occasion { is_rehearsal: true, is_repeat: true, ..occasion.clone() };
        each_stage(new_plan()?, &trial, &mut |stage, opening| {
            if let Stage::Origin(origin) = stage {
                has_input = has_input || gives_anything(origin.as_mut(), opening)?;
            }
            Ok(())
        })?;
    }

    let mut shares = vec![Shares::new(); count];
    each_stage(plan, &occasion, &mut |stage, opening| match stage {
        Stage::Origin(origin) if has_input => {
            for (all, share) in shares.iter_mut().zip(origin.divide(opening, count)?) {
                all.extend(share.map(|share| (opening.stage.to_owned(), share)));
            }
            Ok(())
        }
        // So that a wrong mask key is refused once, and not by every shard.
        Stage::Processor(processor) => processor.open(opening),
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
fn gives_anything(origin: &mut dyn Origin, opening: &Opening<'_>) -> Result<bool> {
    origin.open(opening)?;
    loop {
        let mut output = Output::default();
        let flow = origin.read(&mut output)?;
        let has_record = output.counts.output > 0 || !output.rejections.is_empty();
        if has_record || flow == Flow::End {
            return Ok(has_record);
        }
    }
}
