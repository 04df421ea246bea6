//! A job's progress: which steps are done, and their results. Each job has a state store of its own.

use std::{collections::BTreeMap, path::Path};

use pipeline_api::{Result, RunError, StateEntry};
use pipeline_data::Value;
use pipeline_engine::{InputSurvey, RunOptions, RunRecord, RunStatus, State, Status, Store, id_of};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::definition::{Job, JobClock, JobResults, StepResults};

/// The journal's entries are stored as the state of a stage with this name.
const STATE_OWNER: &str = "steps";
/// The same for the surveys of the steps' input.
const SURVEY_OWNER: &str = "inputs";

/// A pipeline's input when the run failed.
#[derive(Serialize, Deserialize)]
pub(crate) struct NotedSurvey {
    pub survey: InputSurvey,
    /// The step was done by then.
    pub was_done: bool,
}

/// What is kept of a step that has begun.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct JournalEntry {
    /// A digest of what the step did. A resumed run refuses to go on if that has changed.
    #[serde(rename = "essence")]
    pub fingerprint: String,
    /// For a pipeline, the id of its latest run before the step began. If a later run has succeeded, the step is done.
    pub run_before: Option<String>,
    /// For a step that is done, the folder in which the job file lay.
    folder: Option<String>,
    /// Set once the step has succeeded or been skipped. Each value is encoded and then in hex, so that it keeps its
    /// type.
    results: Option<BTreeMap<String, String>>,
}

impl JournalEntry {
    pub(crate) fn begun(fingerprint: String, run_before: Option<String>) -> Self {
        Self { fingerprint, run_before, folder: None, results: None }
    }

    pub(crate) fn done(fingerprint: String, folder: &Path, results: &StepResults) -> Self {
        let encoded = |(name, value): (&String, &Value<'_>)| {
            let mut bytes = Vec::new();
            value.encode(&mut bytes);
            (name.clone(), hex::encode(bytes))
        };
        Self {
            fingerprint,
            run_before: None,
            folder: folder.to_str().map(str::to_owned),
            results: Some(results.iter().map(encoded).collect()),
        }
    }

    /// Whether the job's folder has moved since the step was done. A fingerprint covers absolute paths, so it then
    /// differs although the step does not. A folder that is still there may be that of another job with this name.
    pub(crate) fn has_moved(&self) -> bool {
        self.folder.as_ref().is_some_and(|folder| !Path::new(folder).exists())
    }

    pub(crate) fn results(&self) -> Option<StepResults> {
        let decoded = |(name, text): (&String, &String)| {
            Some((name.clone(), Value::decode(&hex::decode(text).ok()?)?.into_owned()))
        };
        self.results.as_ref()?.iter().map(decoded).collect()
    }
}

/// An open journal holds the job's lock, so no other process can run the job.
pub struct Journal {
    store: Store,
    run: RunRecord,
    entries: BTreeMap<String, JournalEntry>,
    /// Those that earlier processes have stored.
    surveys: BTreeMap<String, NotedSurvey>,
}

fn entries<T: DeserializeOwned>(store: &Store, owner: &str) -> Result<BTreeMap<String, T>> {
    let stored = store.journal_entries(owner, 0)?.this_run.into_iter();
    stored.map(|(step, text)| Ok((step, serde_json::from_str(&text).map_err(RunError::internal)?))).collect()
}

impl Journal {
    /// Takes the job's lock. Resumes the last run if it is unfinished and `restart` is not set, and otherwise starts a
    /// run.
    pub(crate) fn open(job: &Job, options: &RunOptions) -> Result<Self> {
        let RunOptions { restart, full, .. } = *options;
        let store = Store::claim(&options.state, &job.store_name(), options.take_over, "job")?;
        let unfinished = store.unfinished_run()?;
        let steps: BTreeMap<String, JournalEntry> =
            if restart { BTreeMap::new() } else { entries(&store, STATE_OWNER)? };
        let run = match unfinished {
            Some(run) if !steps.is_empty() => {
                let mut done =
                    steps.iter().filter(|(_, entry)| entry.results.is_some()).map(|(step, _)| step);
                if let Some(step) = done.clone().find(|step| job.steps().iter().all(|own| own.name != **step))
                {
                    return Err(RunError::new(format!(
                        "the unfinished run of a job named `{}` has done a step `{step}`, which this one lacks",
                        job.name()
                    ))
                    .advise("if that is another job, give each its own `name`; else pass --restart to run every step again"));
                }
                if full
                    && !run.full
                    && let Some(step) = done.next()
                {
                    return Err(RunError::new(format!(
                        "the unfinished run of this job has done the step `{step}` without --full"
                    ))
                    .advise("pass --restart as well, to run every step again"));
                }
                store.update_run(|run| run.full |= full)?
            }
            unfinished => {
                if unfinished.is_some() {
                    store.end_run(if restart { RunStatus::GivenUp } else { RunStatus::Failed })?;
                }
                store.start_run(RunRecord::new(full, BTreeMap::new()))?
            }
        };
        let surveys = entries(&store, SURVEY_OWNER)?;
        Ok(Self { store, run, entries: steps, surveys })
    }

    /// Starts another run under the same lock. The one before must have succeeded.
    pub(crate) fn start_next_run(&mut self, full: bool) -> Result<()> {
        self.run = self.store.start_run(RunRecord::new(full, BTreeMap::new()))?;
        self.entries.clear();
        self.surveys.clear();
        Ok(())
    }

    /// Before any step has run: whether an earlier process began this run.
    pub(crate) fn is_resumed(&self) -> bool {
        !self.entries.is_empty()
    }

    pub(crate) fn is_done(&self, step: &str) -> bool {
        self.entry(step).is_some_and(|entry| entry.results.is_some())
    }

    /// The results of the steps that are done.
    pub(crate) fn results(&self) -> JobResults {
        let done = self.entries.iter().filter_map(|(step, entry)| Some((step.clone(), entry.results()?)));
        JobResults { steps: done.collect(), failure: None }
    }

    pub(crate) fn survey(&self, step: &str) -> Option<&NotedSurvey> {
        self.surveys.get(step)
    }

    pub(crate) fn record_survey(&self, step: &str, survey: InputSurvey, was_done: bool) -> Result<()> {
        self.save(SURVEY_OWNER, step, &NotedSurvey { survey, was_done })
    }

    fn save(&self, owner: &str, step: &str, entry: &impl Serialize) -> Result<()> {
        let value = serde_json::to_string(entry).map_err(RunError::internal)?;
        self.store.save_journal_entry(owner, StateEntry { key: step.into(), value }, self.run.first_sequence)
    }

    pub(crate) fn run_id(&self) -> &str {
        &self.run.id
    }

    /// Whether the run has `--full`. A resumed run keeps the flag.
    pub(crate) fn is_full(&self) -> bool {
        self.run.full
    }

    pub(crate) fn clock(&self) -> JobClock {
        JobClock { run_id: id_of(&self.run), started: self.run.started }
    }

    pub(crate) fn entry(&self, step: &str) -> Option<&JournalEntry> {
        self.entries.get(step)
    }

    pub(crate) fn record(&mut self, step: &str, entry: JournalEntry) -> Result<()> {
        self.save(STATE_OWNER, step, &entry)?;
        self.entries.insert(step.into(), entry);
        Ok(())
    }

    /// Records how the run ended. A failed run stays unfinished, so that the next run resumes it.
    pub(crate) fn close(&self, error: Option<&RunError>) -> Result<()> {
        self.store.update_run(|run| run.error = error.map(RunError::to_string))?;
        if error.is_none() { self.store.end_run(RunStatus::Succeeded) } else { Ok(()) }
    }

    /// When a run last succeeded, in seconds since 1970.
    pub(crate) fn last_success(&self) -> Result<Option<i64>> {
        Ok(self
            .store
            .runs()?
            .into_iter()
            .find(|run| run.status == RunStatus::Succeeded)
            .and_then(|run| run.ended))
    }

    /// The job's past runs. The positions are the steps that the next run will not repeat.
    pub fn status(job: &Job, state: &State) -> Result<Status> {
        let Some(store) = Store::open(state, &job.store_name())? else { return Ok(Status::default()) };
        let entries: BTreeMap<String, JournalEntry> = entries(&store, STATE_OWNER)?;
        let done =
            job.steps().iter().filter(|step| entries.get(&step.name).is_some_and(|it| it.results.is_some()));
        let positions = done.map(|step| format!("step `{}` is done", step.name)).collect();
        Ok(Status {
            complete_until: None,
            running: store.is_claimed_by_another()?,
            runs: store.runs()?,
            undelivered_rows: 0,
            positions,
        })
    }

    /// Makes the next run start at the first step.
    pub fn reset(job: &Job, state: &State) -> Result<()> {
        let store = Store::claim(state, &job.store_name(), false, "job")?;
        if store.unfinished_run()?.is_some() {
            store.end_run(RunStatus::GivenUp)?;
        }
        Ok(())
    }
}
