//! Looks at what a run would read if it started now, so that a job can tell whether new input has come.

use pipeline_api::{Boundedness, Content, Flow, Limits, Result, RunContext, RunError, Stage, StageState};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::{
    execute::call,
    plan::{definition::Definition, planned_stage::PlannedStage},
    state::{location::State, store::Store},
};

/// A survey gives up on an input of more records.
const MAX_RECORDS: u64 = 1_000_000;
const SAMPLE_SIZE: usize = 8;

/// The input at one moment. Sensitive columns are left out of the hashes, so that a survey may be stored.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct InputSurvey {
    records: u64,
    /// The sum of the records' hashes, which does not depend on their order.
    sum: u64,
    /// The least of those hashes. Two inputs that share most of their records share some of these.
    sample: Vec<u64>,
    /// A sensitive column, or a bad record, is not in the hashes.
    has_gaps: bool,
    /// An origin had too many records, or cannot be read without using its input up.
    is_partial: bool,
    /// An incremental origin has records that no run has loaded.
    has_pending: bool,
    /// An origin that reads everything each time knows that its input is not the last run's, as one of files does.
    is_replaced: bool,
}

impl InputSurvey {
    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    /// Whether there is input that was not there at the `earlier` survey, or, for lack of one, at the last run.
    ///
    /// Unless the pipeline `may_repeat` its input, a table that still has most of its earlier rows is not new, since
    /// another run would add those rows again.
    pub fn is_new_since(&self, earlier: Option<&Self>, may_repeat: bool) -> bool {
        match earlier.filter(|earlier| !earlier.is_partial && !self.is_partial) {
            _ if self.is_empty() => false,
            None => self.has_pending || self.is_replaced,
            Some(earlier) if (self.records, self.sum) == (earlier.records, earlier.sum) => {
                self.has_gaps && self.is_replaced && !earlier.is_replaced
            }
            Some(earlier) => {
                may_repeat
                    || self.is_replaced
                    || self.sample.iter().all(|hash| !earlier.sample.contains(hash))
            }
        }
    }

    /// Whether the input is files that the pipeline's last run did not read, and that differ from the `earlier` ones.
    pub fn has_other_files_than(&self, earlier: &Self) -> bool {
        self.is_replaced && self.is_new_since(Some(earlier), true)
    }

    /// Whether both surveys saw the whole input, and found no difference.
    pub fn is_same_as(&self, earlier: &Self) -> bool {
        !self.is_partial && !earlier.is_partial && self == earlier
    }

    fn read(&mut self, planned: &mut PlannedStage, definition: &Definition) -> Result<()> {
        let Stage::Origin(origin) = &mut planned.stage else { return Ok(()) };
        let (mut bytes, before) = (Vec::new(), self.records);
        loop {
            if definition.stop().is_requested() {
                return Err(RunError::stopped());
            }
            let (output, flow) = call::read(&mut **origin, &planned.preconditions)?;
            self.records += output.rejections.len() as u64;
            self.has_gaps |= !output.rejections.is_empty();
            for (_, batch) in &output.lanes {
                let plain = batch.columns.iter().filter(|column| column.tag.is_none());
                let plain: Vec<_> = plain.map(|column| (column, column.cells())).collect();
                self.has_gaps |= plain.len() < batch.columns.len();
                for row in 0..batch.len() {
                    bytes.clear();
                    for (_, cells) in plain.iter().filter(|(column, _)| !column.is_absent(row)) {
                        cells.get(row).encode(&mut bytes);
                    }
                    self.add(XxHash3_64::oneshot(&bytes));
                }
            }
            self.has_pending |= planned.is_incremental && self.records > before;
            self.is_partial |= self.records - before > MAX_RECORDS;
            if flow == Flow::End || self.records - before > MAX_RECORDS {
                return Ok(());
            }
        }
    }

    fn add(&mut self, hash: u64) {
        self.records += 1;
        self.sum = self.sum.wrapping_add(hash);
        if let Err(place @ ..SAMPLE_SIZE) = self.sample.binary_search(&hash) {
            self.sample.insert(place, hash);
            self.sample.truncate(SAMPLE_SIZE);
        }
    }
}

/// Reads the origins as a dry run does. It changes nothing, and takes no lock.
pub fn survey_input(definition: &Definition, state: &State) -> Result<InputSurvey> {
    let store = Store::open(state, &definition.store_name())?;
    let runs = store.as_ref().map_or(Ok(Vec::new()), Store::runs)?;
    let last_run = runs.iter().find(|run| !run.is_replay()).map_or(u64::MAX, |run| run.first_sequence);
    let mut plan = definition.plan_for_now()?;
    let repeats = plan.repeats();
    let context = RunContext { is_dry_run: true, is_repeat: true, ..definition.run_context() };
    let mut survey = InputSurvey::default();
    for planned in &mut plan.stages {
        let Stage::Origin(origin) = &mut planned.stage else { continue };
        let properties = origin.properties();
        if properties.input.is_empty()
            || properties.boundedness != Boundedness::Bounded
            || properties.content != Content::Rows
        {
            survey.is_partial = true;
            continue;
        }
        let saved = |first_sequence| match &store {
            Some(store) => store.state(&definition.state_owner(&planned.name), first_sequence),
            None => Ok(StageState::default()),
        };
        let start = if properties.is_incremental { saved(u64::MAX)? } else { StageState::default() };
        if !properties.is_incremental
            && let Some(origin) = origin.as_resumable()
        {
            survey.is_replaced |= origin.changed_since(&saved(last_run)?, true)?.is_some();
        }
        planned.open(&context, &start, Limits::default(), repeats)?;
        survey.read(planned, definition)?;
    }
    Ok(survey)
}
