//! Serves destinations that have had different input, as when one has been added: each group gets a run of its own,
//! until all have had the same.

use pipeline_api::{ErrorKind, Result, Stage};

use crate::{
    attempt::{
        context::{Attempt, ClaimedPipeline},
        mode::{ModeProperties, Recovery, RunMode},
    },
    plan::{
        graph::Edge,
        pipeline::Plan,
        planned_stage::PlannedStage,
        streams::{divide_into_streams, upstream},
    },
    progress::survey::Survey,
    runtime::{
        lifecycle::{complete_commit, recover, start_run},
        renaming::adopt_renamed_state,
    },
    state::records::run::{RunKind, RunRecord, RunStatus},
};

/// A source that is never quiet for this many rounds leaves the groups apart, and the next run tries again.
const MAX_ROUNDS: usize = 3;

/// A run that feeds only these destinations. The others have yet to read its input, so it archives nothing.
struct CatchUpMode(Vec<String>);

impl RunMode for CatchUpMode {
    fn properties(&self) -> ModeProperties {
        ModeProperties {
            releases_input: false,
            recovery: Recovery::DeliverOnly,
            is_catching_up: true,
            ..ModeProperties::WHOLE
        }
    }

    fn narrow(&self, plan: Plan) -> Result<Plan> {
        let wanted = plan.stages.iter().enumerate().filter(|(_, planned)| self.0.contains(&planned.name));
        let leading = upstream(&plan.stages, wanted.map(|(index, _)| index));
        let mut renumbered: Vec<Option<usize>> = Vec::new();
        let mut stages = Vec::new();
        for (index, planned) in plan.stages.into_iter().enumerate() {
            let kept = |edge: &Edge| Some(Edge { stage: renumbered[edge.stage]?, ..*edge });
            let inputs: Vec<Edge> = planned.inputs.iter().filter_map(kept).collect();
            let is_trash = matches!(planned.stage, Stage::Destination(_)) && !planned.keeps_records();
            let is_kept =
                leading.contains(&index) || ((planned.is_lane_reader || is_trash) && !inputs.is_empty());
            renumbered.push(is_kept.then_some(stages.len()));
            if is_kept {
                stages.push(PlannedStage { inputs, ..planned });
            }
        }
        divide_into_streams(&mut stages);
        Ok(Plan { stages, ..plan })
    }
}

/// Ends the store's unfinished run, while the destinations are apart. If it was one group's, its checkpointed commits are
/// delivered first, so that their error records are not lost.
pub(super) fn settle_apart(pipeline: ClaimedPipeline<'_>, survey: &Survey<'_>, run: RunRecord) -> Result<()> {
    if let Some(stages) = survey.stages_of_store().filter(|_| matches!(run.kind(), RunKind::Plain)) {
        recover(&Attempt::new(pipeline, &CatchUpMode(stages), run, false))?;
    }
    survey.give_up_unfinished()
}

/// For `--restart`: saves the error records of a commit that the targets have taken. Returns whether there was one.
pub(super) fn save_owed_records(pipeline: ClaimedPipeline<'_>, survey: &Survey<'_>) -> Result<bool> {
    let run = pipeline.store.unfinished_run()?.filter(|run| matches!(run.kind(), RunKind::Plain));
    let Some(((run, stages), commit)) = run.zip(survey.stages_of_store()).zip(survey.commit_that_owes()?)
    else {
        return Ok(false);
    };
    match complete_commit(&Attempt::new(pipeline, &CatchUpMode(stages), run, false), commit) {
        // The flag must get the user past whatever is wrong with the run.
        Err(error) if error.kind == ErrorKind::Permanent => {
            tracing::warn!("the interrupted run's error records cannot be saved: {}", error.message);
            Ok(false)
        }
        result => result.map(|()| true),
    }
}

/// Returns whether the groups have become one, whose progress is then in the store.
///
/// The groups take turns. They have had the same input once all but one have found nothing new in a row, since no
/// input can then have arrived since the other's run began.
pub(super) fn catch_up(pipeline: ClaimedPipeline<'_>, survey: &Survey<'_>, is_repeat: bool) -> Result<bool> {
    let ClaimedPipeline { definition, options, store, .. } = pipeline;
    let groups = survey.groups();
    // A second run would give a destination the records of an origin that is not incremental again.
    let can_run_again = !survey.needs().is_incremental || definition.obstacle_to_following().is_none();
    let rounds = if can_run_again { MAX_ROUNDS } else { 1 };
    let mut shelved = Vec::new();
    let mut quiet_runs = 0;
    for turn in 0..rounds * groups.len() {
        let (number, is_first_round) = (turn % groups.len(), turn < groups.len());
        let group = &groups[number];
        let stages = survey.stages_of(group);
        if is_first_round {
            tracing::info!(
                "the destinations have had different input, so this part of the run is for `{}`",
                stages.join("`, `")
            );
            survey.adopt_alone(group, shelved.first())?;
            adopt_renamed_state(definition, options, store)?;
        } else {
            survey.restore(&shelved[number])?;
        }
        start_run(pipeline, &CatchUpMode(stages), false, is_repeat || !is_first_round)?;
        let run = store.current_run()?;
        if run.status != RunStatus::Succeeded {
            return Ok(false);
        }
        if is_first_round {
            shelved.push(survey.shelve(group)?);
            continue;
        }
        shelved[number] = survey.shelve(group)?;
        let mut origins = definition.stages().iter().filter(|stage| stage.is_origin);
        let has_read = origins.any(|origin| {
            (origin.is_incremental || !survey.needs().is_incremental) && run.counts.of(&origin.name).input > 0
        });
        quiet_runs = if has_read { 0 } else { quiet_runs + 1 };
        if quiet_runs == groups.len() - 1 {
            survey.restore(&survey.merge(&groups, &shelved)?)?;
            return Ok(true);
        }
    }
    Ok(false)
}
