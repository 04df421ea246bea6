//! Replays rejects: one run for each path into the pipeline, of a plan that is narrowed to that path and fed from
//! memory.

use std::collections::VecDeque;

use indexmap::IndexMap;
use parking_lot::Mutex;
use pipeline_api::{Output, Result, RunError};

use crate::{
    attempt::{
        context::{Attempt, ClaimedPipeline},
        mode::{ModeProperties, Recovery, RunMode},
        options::RunOptions,
    },
    metrics::monitor::Monitor,
    modes::replay::{
        listing::Selection,
        path::ReplayPath,
        sorter::{ReplayInput, SortedRejects, sort_rejects},
    },
    plan::{
        definition::Definition,
        error_output::{ErrorOutput, Tolerance},
        pipeline::Plan,
    },
    runtime::lifecycle::{recover, start_run},
    state::{
        records::{
            reject::{Route, SettledRejects},
            run::{RunKind, RunRecord},
        },
        store::Store,
    },
};

struct ReplayMode {
    route: Route,
    settled: Vec<SettledRejects>,
    /// The records and where they enter, until the plan takes them. An interrupted replay has lost them.
    input: Mutex<Option<(ReplayPath, VecDeque<Output>)>>,
}

impl RunMode for ReplayMode {
    fn properties(&self) -> ModeProperties {
        ModeProperties {
            recovery: Recovery::DeliverOnly,
            releases_input: false,
            is_incremental: true,
            ..ModeProperties::WHOLE
        }
    }

    fn new_run(&self, definition: &Definition, _full: bool) -> RunRecord {
        RunRecord { replay: Some(self.route.clone()), ..definition.new_run(false) }
    }

    fn narrow(&self, mut plan: Plan) -> Result<Plan> {
        if let Some((path, outputs)) = self.input.lock().take() {
            plan = path.narrow(plan, outputs).map_err(RunError::new)?;
        }
        // A single error file still has other outstanding rejects, so a replay writes beside it.
        plan.errors = plan.errors.map(ErrorOutput::into_folder).transpose().map_err(RunError::new)?;
        if let Some(errors) = &mut plan.errors {
            errors.tolerance = Tolerance::Unlimited;
        }
        Ok(plan)
    }

    fn resume_notice(&self, _run: &RunRecord) -> String {
        "finishing the interrupted replay".into()
    }

    fn settled_rejects(&self) -> Vec<SettledRejects> {
        self.settled.clone()
    }

    fn earlier_route(&self) -> Option<&Route> {
        Some(&self.route)
    }
}

/// Returns how many of the selected rejects could not be replayed, by reason. Those stay on the list.
pub fn replay(
    definition: &Definition,
    options: &RunOptions,
    selection: &Selection,
    monitor: &Monitor,
) -> Result<IndexMap<String, u64>> {
    let store = Store::claim(&options.state, &definition.store_name(), false, "pipeline")?;
    let pipeline = ClaimedPipeline { definition, options, monitor, store: &store };
    if let Some(run) = store.unfinished_run()? {
        let RunKind::Replay(route) = run.kind() else {
            return Err(RunError::new("the last run was interrupted")
                .advise("finish it with `pipeline run`, and then replay"));
        };
        recover_replay(pipeline, &run, route)?;
    }
    let SortedRejects { inputs, left } = sort_rejects(definition, &selection.groups(&store)?)?;
    for (path, ReplayInput { outputs, settled }) in inputs {
        let mode =
            ReplayMode { route: path.route.clone(), settled, input: Mutex::new(Some((path, outputs))) };
        start_run(pipeline, &mode, false, false)?;
    }
    Ok(left)
}

/// Delivers the commit of an interrupted replay, if a target may have it already. Otherwise gives the replay up, which
/// leaves its rejects on the list.
pub(crate) fn recover_replay(pipeline: ClaimedPipeline<'_>, run: &RunRecord, route: &Route) -> Result<()> {
    let mode = ReplayMode { route: route.clone(), settled: Vec::new(), input: Mutex::new(None) };
    recover(&Attempt::new(pipeline, &mode, run.clone(), false)).map(drop)
}
