//! Replays rejects: one run for each path into the pipeline, of a plan that is narrowed to that path and fed from
//! memory.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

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
        changed_files::adopt_corrected_files,
        corrections::{GivenRecords, edits_in_place},
        error_files::ErrorFiles,
        error_record::ErrorRecord,
        input::ReplayInput,
        later_records::LaterRecords,
        listing::{Selection, claim_in_step},
        order::{Examined, examine},
        path::ReplayPath,
        sorter::{RecordStock, SortedRejects, sort_rejects},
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
    input: Mutex<Option<(ReplayPath, VecDeque<Output>, LaterRecords)>>,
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
        if let Some((path, outputs, later)) = self.input.lock().take() {
            plan = later.add_to(path.narrow(plan, outputs).map_err(RunError::new)?);
        }
        // A single error file still has other outstanding rejects, so a replay writes beside it.
        plan.errors = plan.errors.map(ErrorOutput::into_folder);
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

#[derive(Default)]
pub struct ReplayOptions {
    pub selection: Selection,
    /// A file of error records. Only their rejects are replayed, as it has them.
    pub from: Option<String>,
    /// The rejects that cannot be put in their place among the later records are loaded after them.
    pub as_newest: bool,
}

#[derive(Default)]
pub struct ReplayOutcome {
    /// How many of the selected rejects could not be replayed, by reason. Those stay on the list.
    pub left: IndexMap<String, u64>,
    /// How many lines of [`ReplayOptions::from`] are of rejects that had left the list.
    pub already_settled: u64,
    /// How many later records were written again.
    pub repeated: u64,
    /// How many records were rejected again, by the file of the error output that has them.
    pub failed: BTreeMap<String, u64>,
}

pub fn replay(
    definition: &Definition,
    options: &RunOptions,
    wanted: &ReplayOptions,
    monitor: &Monitor,
) -> Result<ReplayOutcome> {
    let store = claim_in_step(definition, options)?;
    let pipeline = ClaimedPipeline { definition, options, monitor, store: &store };
    if let Some(run) = store.unfinished_run()? {
        let RunKind::Replay(route) = run.kind() else {
            return Err(RunError::new("the last run was interrupted")
                .advise("finish it with `pipeline run`, and then replay"));
        };
        recover_replay(pipeline, &run, route)?;
    }
    let old_files: BTreeSet<String> = store.rejects()?.into_iter().map(|group| group.location).collect();
    let mut outcome = ReplayOutcome::default();
    for (path, mut input) in find_records(definition, &store, wanted, &mut outcome)? {
        let mut held_back = ReplayInput::default();
        // A record that is held back changes what follows the others, so they are examined again.
        let examined = loop {
            let examined = examine(pipeline, &path, &mut input)?;
            if examined.held_back.is_empty() {
                break examined;
            }
            for (place, reason) in examined.held_back.iter().filter(|_| !wanted.as_newest) {
                let advice =
                    "--as-newest loads them as the latest records of their keys, and --dismiss gives them up";
                *outcome.left.entry(format!("{reason}; {advice}")).or_default() +=
                    input.count_at(place) as u64;
            }
            input.move_to(&examined.held_back, &mut held_back)?;
        };
        outcome.repeated += examined.later.count;
        run_replay(pipeline, &path, input, examined)?;
        if wanted.as_newest {
            run_replay(pipeline, &path, held_back, Examined::default())?;
        }
    }
    for group in store.rejects()?.into_iter().filter(|group| !old_files.contains(&group.location)) {
        *outcome.failed.entry(group.location).or_default() += group.positions.len() as u64;
    }
    Ok(outcome)
}

fn find_records(
    definition: &Definition,
    store: &Store,
    ReplayOptions { selection, from, .. }: &ReplayOptions,
    outcome: &mut ReplayOutcome,
) -> Result<IndexMap<ReplayPath, ReplayInput>> {
    let mut given =
        from.as_ref().map(|file| GivenRecords::read(definition, store, selection, file)).transpose()?;
    let changed = adopt_corrected_files(definition, store, &selection.groups(store)?)?;
    let mut groups = selection.groups(store)?;
    given.iter().for_each(|given| given.narrow(&mut groups));
    let files = ErrorFiles::read(definition, &groups)?;
    given.iter_mut().try_for_each(|given| given.check_unidentified(&groups, &files))?;
    let mut chosen = edits_in_place(&groups, &files)?;
    let GivenRecords { lines, settled } = given.unwrap_or_default();
    for (reject, lines) in lines {
        if lines.iter().any(ErrorRecord::is_edited) || !chosen.contains_key(&reject) {
            chosen.insert(reject, lines);
        }
    }
    let SortedRejects { inputs, left } =
        sort_rejects(definition, store, &groups, &RecordStock { files, chosen, changed })?;
    (outcome.left, outcome.already_settled) = (left, settled);
    Ok(inputs)
}

fn run_replay(
    pipeline: ClaimedPipeline<'_>,
    path: &ReplayPath,
    input: ReplayInput,
    examined: Examined,
) -> Result<()> {
    if input.is_empty() {
        return Ok(());
    }
    let mode = ReplayMode {
        route: path.route.clone(),
        settled: input.settled(path.route.is_corrected.then_some(&examined.keys)),
        input: Mutex::new(Some((path.clone(), input.outputs, examined.later))),
    };
    start_run(pipeline, &mode, false, false)
}

/// Delivers the commit of an interrupted replay, if a target may have it already. Otherwise gives the replay up, which
/// leaves its rejects on the list.
pub(crate) fn recover_replay(pipeline: ClaimedPipeline<'_>, run: &RunRecord, route: &Route) -> Result<()> {
    let mode = ReplayMode { route: route.clone(), settled: Vec::new(), input: Mutex::new(None) };
    recover(&Attempt::new(pipeline, &mode, run.clone(), false)).map(drop)
}
