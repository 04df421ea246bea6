//! `pipeline run`: the whole pipeline in one process, once or under `--follow`.

use pipeline_api::{Boundedness, CountsByStage, ErrorKind, Result, RunError, pause_after};
use pipeline_platform::crash_point;

use crate::{
    attempt::{
        context::{Attempt, ClaimedPipeline},
        mode::{ModeProperties, RunMode},
        options::{Poll, RunOptions},
    },
    metrics::monitor::Monitor,
    modes::{
        catch_up::{catch_up, save_owed_records, settle_apart},
        pace::Pace,
        replay::mode::recover_replay,
        shard::finish::displace_run,
        status::check_nothing_waits,
    },
    plan::definition::Definition,
    progress::{survey::Survey, take::Unfinished},
    runtime::{
        lifecycle::{recover, start_run},
        renaming::adopt_renamed_state,
        report::{Ending, Report},
        resume::NextRun,
        server_resources::Watchdogs,
    },
    state::{records::run::RunKind, store::Store},
};

struct WholeMode;

impl RunMode for WholeMode {
    fn properties(&self) -> ModeProperties {
        ModeProperties::WHOLE
    }
}

pub fn run(definition: &Definition, options: &RunOptions, monitor: &Monitor) -> Report {
    let store = match Store::claim(&options.state, &definition.store_name(), options.take_over, "pipeline") {
        Ok(store) => store,
        Err(error) => return Report { ending: Ending::Failed(error), run_id: None, resumable: false },
    };
    crash_point("claimed");
    let is_endless = definition.stages().iter().any(|stage| stage.boundedness == Boundedness::Endless);
    let options =
        &RunOptions { follow: options.follow.or(is_endless.then_some(Poll::Paced)), ..options.clone() };
    let pipeline = ClaimedPipeline { definition, options, monitor, store: &store };
    note_last_success(pipeline);
    let Some(poll) = options.follow else {
        let result = run_once(pipeline, false).and_then(|()| check_nothing_waits(definition, &store));
        return Report::of_latest_run(&store, result);
    };
    match Watchdogs::start(definition) {
        Ok(_watchdogs) => Report::of_latest_run(&store, follow(pipeline, poll)),
        Err(error) => Report::not_begun(error),
    }
}

/// Runs the pipeline again and again, until a signal or a permanent error.
fn follow(pipeline: ClaimedPipeline<'_>, poll: Poll) -> Result<()> {
    let mut plan = pipeline.definition.plan_for_now()?;
    let listings = plan.origins().map(|(_, origin)| origin.properties().listing).collect();
    let stays_open = !plan.is_bounded();
    drop(plan);
    let (mut pace, stop) = (Pace::new(poll, listings), pipeline.definition.stop());
    let records = |tally: &CountsByStage| tally.0.values().map(|counts| counts.input).sum::<u64>();
    let mut options = pipeline.options.clone();
    let mut has_completed_a_run = false;
    let mut failures = 0;
    let mut tally_of_completed_runs = pipeline.monitor.tally();
    loop {
        pace.begin_look();
        let result = run_once(ClaimedPipeline { options: &options, ..pipeline }, has_completed_a_run);
        let is_stopped = match &result {
            Ok(()) => {
                options.full = false;
                has_completed_a_run = true;
                failures = 0;
                let before = std::mem::replace(&mut tally_of_completed_runs, pipeline.monitor.tally());
                let has_found_input = records(&tally_of_completed_runs) > records(&before);
                if stays_open { stop.is_requested() } else { pace.rest(has_found_input, stop) }
            }
            Err(error) if error.kind == ErrorKind::Transient => {
                tracing::warn!("{}; still following", error.message);
                failures += 1;
                stop.comes_within(pause_after(failures))
            }
            Err(_) => return result,
        };
        if is_stopped {
            return result.map_err(|_| RunError::stopped());
        }
        options.restart = false;
        pipeline.monitor.restore(tally_of_completed_runs.clone());
    }
}

fn run_once(pipeline: ClaimedPipeline<'_>, is_repeat: bool) -> Result<()> {
    let result = settle_and_run(pipeline, is_repeat);
    note_last_success(pipeline);
    result
}

/// Brings the store in step with the targets, settles an unfinished run, and starts a new one if one is due.
fn settle_and_run(pipeline: ClaimedPipeline<'_>, is_repeat: bool) -> Result<()> {
    let ClaimedPipeline { definition, options, store, .. } = pipeline;
    if let Some(run) = store.unfinished_run()?
        && let RunKind::Sharded(_) = run.kind()
    {
        displace_run(definition, options, store, &run)?;
    }
    let mut full = options.full;
    // Settling a run changes what the destinations have had, so they are surveyed again after it.
    loop {
        let survey = Survey::take(definition, options, store)?;
        if options.restart && save_owed_records(pipeline, &survey)? {
            continue;
        }
        let Some((group, unfinished)) = survey.as_one_group(full)? else {
            survey.check_nothing_is_doubled(full)?;
            if let Some(run) = store.unfinished_run()? {
                settle_apart(pipeline, &survey, run)?;
                continue;
            }
            if catch_up(pipeline, &survey, is_repeat)? {
                return start_run(pipeline, &WholeMode, false, true);
            }
            return Ok(());
        };
        if options.restart || !survey.has_run_to_resume(&group, unfinished) {
            survey.check_nothing_is_doubled(full)?;
        }
        if unfinished == Unfinished::GiveUp && store.unfinished_run()?.is_some() {
            survey.give_up_unfinished()?;
            continue;
        }
        full &= !survey.rebuilds(&group);
        survey.adopt(&group, unfinished)?;
        drop(survey);
        adopt_renamed_state(definition, options, store)?;
        let Some(run) = store.unfinished_run()? else { break };
        if let RunKind::Replay(route) = run.kind() {
            recover_replay(pipeline, &run, route)?;
            continue;
        }
        match recover(&Attempt::new(pipeline, &WholeMode, run, is_repeat))? {
            NextRun::None => return Ok(()),
            NextRun::Start { full: is_due } => full = is_due,
        }
    }
    if is_repeat {
        store.drop_last_run_if_idle()?;
    }
    start_run(pipeline, &WholeMode, full, is_repeat)
}

fn note_last_success(pipeline: ClaimedPipeline<'_>) {
    pipeline.monitor.note_last_success(&pipeline.store.runs().unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use std::{path::Path, sync::Arc};

    use parking_lot::Mutex;
    use pipeline_api::{
        Batch, Builder, CommitListener, Destination, DestinationProperties, Flow, OpenContext, Origin,
        OriginProperties, Output, Prepared, Role, RunContext, Spool, Stage, StageSettings, StageState,
        StageType, StateEntry, Target,
    };
    use schemars::JsonSchema;
    use serde::Deserialize;

    use super::*;
    use crate::{
        config::{catalog::Catalog, invocation::Invocation},
        metrics::registry::MetricsRegistry,
        state::location::State,
    };

    static TOLD: Mutex<Vec<String>> = Mutex::new(Vec::new());

    /// An origin with no records, whose only state is its own name.
    #[derive(Clone, Deserialize, JsonSchema)]
    struct Log {
        #[serde(skip)]
        stage: String,
    }

    impl StageSettings for Log {
        const TYPE: &'static str = "log";
        const ROLE: Role = Role::Origin;

        fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
            Some(Stage::Origin(Box::new(Self { stage: builder.stage_name().into() })))
        }
    }

    impl Origin for Log {
        fn properties(&self) -> OriginProperties {
            OriginProperties::default()
        }

        fn open(&mut self, _context: &OpenContext<'_>) -> Result<()> {
            Ok(())
        }

        fn read(&mut self, _output: &mut Output) -> Result<Flow> {
            Ok(Flow::End)
        }

        fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
            Some(vec![StateEntry { key: "position".into(), value: self.stage.clone() }])
        }

        fn commit_listener(&self) -> Option<Box<dyn CommitListener>> {
            Some(Box::new(self.clone()))
        }
    }

    impl CommitListener for Log {
        fn committed(&self, _run: &RunContext, state: &StageState, _is_last: bool) -> Result<()> {
            TOLD.lock().push(format!("{} at {}", self.stage, state.this_run["position"]));
            Ok(())
        }
    }

    #[derive(Deserialize, JsonSchema)]
    struct Sink {}

    impl StageSettings for Sink {
        const TYPE: &'static str = "sink";
        const ROLE: Role = Role::Destination;

        fn build(self, _builder: &mut Builder<'_>) -> Option<Stage> {
            Some(Stage::Destination(Box::new(self)))
        }
    }

    impl Destination for Sink {
        fn properties(&self) -> DestinationProperties {
            DestinationProperties::keeping_nothing()
        }

        fn target(&self) -> Option<Arc<Mutex<dyn Target>>> {
            None
        }

        fn write(&mut self, _batch: &Batch, _spool: &dyn Spool) -> Result<usize> {
            Ok(0)
        }

        fn prepare(&mut self, _last: bool, _spool: &dyn Spool) -> Result<Prepared> {
            Ok(Prepared::default())
        }
    }

    #[test]
    fn every_origin_with_a_listener_is_told_of_a_commit() {
        static CATALOG: Catalog = Catalog {
            stage_lists: &[&[StageType::of::<Log>(), StageType::of::<Sink>()]],
            open_storage: |_, _| Err("there is no storage".into()),
        };
        let file = r#"{"stages": [
            {"name": "a", "type": "log"}, {"name": "b", "type": "log"}, {"name": "out", "type": "sink", "input": ["a", "b"]}
        ]}"#;
        let definition =
            Definition::parse(Path::new("p.json"), file, Invocation::default(), &CATALOG).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let options = RunOptions { state: State::in_folder(folder.path()), ..RunOptions::default() };
        let monitor =
            MetricsRegistry::new("p", definition.environment()).unwrap().monitor(&definition).unwrap();
        let ending = run(&definition, &options, &monitor).ending;
        assert!(matches!(ending, Ending::Succeeded), "{ending:?}");
        assert_eq!(*TOLD.lock(), ["a at a", "b at b"]);
    }
}
