//! A job's progress: which of its steps are done, and what they gave. It lives in a state store of its own.

use std::collections::BTreeMap;

use pipeline_api::{Result, RunError, StateEntry};
use pipeline_data::Value;
use pipeline_engine::{PastRun, RunOptions, RunStatus, State, Status, Store, id_of};
use serde::{Deserialize, Serialize};

use crate::{Job, JobClock};

const OWNER: &str = "steps";

/// What is kept of a step that has begun.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct JournalEntry {
    /// A digest of what it did.
    pub essence: String,
    /// For a pipeline, the id of its latest run before this step. Any later one that succeeded has done the step.
    pub run_before: Option<String>,
    /// Once it has succeeded or been skipped: each value encoded, in hex, so that it keeps its type.
    results: Option<BTreeMap<String, String>>,
}

impl JournalEntry {
    pub fn begun(essence: String, run_before: Option<String>) -> Self {
        Self { essence, run_before, results: None }
    }

    pub fn done(essence: String, results: &BTreeMap<String, Value<'static>>) -> Self {
        let encoded = |(name, value): (&String, &Value<'_>)| {
            let mut bytes = Vec::new();
            value.encode(&mut bytes);
            (name.clone(), hex::encode(bytes))
        };
        Self { essence, run_before: None, results: Some(results.iter().map(encoded).collect()) }
    }

    pub fn results(&self) -> Option<BTreeMap<String, Value<'static>>> {
        let decoded = |(name, text): (&String, &String)| {
            Some((name.clone(), Value::decode(&hex::decode(text).ok()?)?.into_owned()))
        };
        self.results.as_ref()?.iter().map(decoded).collect()
    }
}

/// While it exists, no other process can run the job.
pub struct Journal {
    store: Store,
    run: PastRun,
    entries: BTreeMap<String, JournalEntry>,
}

fn entries(store: &Store) -> Result<BTreeMap<String, JournalEntry>> {
    let marks = store.progress(OWNER, 0)?.this_run.into_iter();
    marks.map(|(step, text)| Ok((step, serde_json::from_str(&text).map_err(RunError::internal)?))).collect()
}

impl Journal {
    /// Goes on with the last run if that is unfinished, unless `restart` is set.
    pub fn open(job: &Job, options: &RunOptions) -> Result<Self> {
        let RunOptions { restart, full, .. } = *options;
        let store = Store::claim(&options.state, &job.store_name(), options.take_over, "job")?;
        let unfinished = store.unfinished_run()?;
        let entries = if restart { BTreeMap::new() } else { entries(&store)? };
        let run = match unfinished {
            Some(run) if !entries.is_empty() => {
                let mut done =
                    entries.iter().filter(|(_, entry)| entry.results.is_some()).map(|(step, _)| step);
                if let Some(step) = done.clone().find(|step| job.steps().iter().all(|own| own.name != **step))
                {
                    return Err(RunError::new(format!(
                        "the unfinished run of a job named `{}` has done a step `{step}`, which this one lacks",
                        job.name()
                    ))
                    .advise("if that is another job, give each its own `name`; else pass --restart to run every step again"));
                }
                if let Some(step) = done.next().filter(|_| full && !run.full) {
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
                store.start_run(PastRun::new(full, BTreeMap::new()))?
            }
        };
        Ok(Self { store, run, entries })
    }

    pub fn run_id(&self) -> &str {
        &self.run.id
    }

    /// A run that began under `--full` stays so.
    pub fn is_full(&self) -> bool {
        self.run.full
    }

    pub fn clock(&self) -> JobClock {
        JobClock { run_id: id_of(&self.run), started: self.run.started }
    }

    pub fn entry(&self, step: &str) -> Option<&JournalEntry> {
        self.entries.get(step)
    }

    pub fn record(&mut self, step: &str, entry: JournalEntry) -> Result<()> {
        let value = serde_json::to_string(&entry).map_err(RunError::internal)?;
        self.store.save_mark(OWNER, StateEntry { key: step.into(), value }, self.run.first_sequence)?;
        self.entries.insert(step.into(), entry);
        Ok(())
    }

    /// A run that has failed stays unfinished, for the next to resume.
    pub fn close(self, error: Option<&RunError>) -> Result<()> {
        self.store.update_run(|run| run.error = error.map(RunError::to_string))?;
        if error.is_none() { self.store.end_run(RunStatus::Succeeded) } else { Ok(()) }
    }

    /// When a run last succeeded, in seconds since 1970.
    pub fn last_success(&self) -> Result<Option<i64>> {
        Ok(self
            .store
            .runs()?
            .into_iter()
            .find(|run| run.status == RunStatus::Succeeded)
            .and_then(|run| run.ended))
    }

    /// Its positions are the steps that the next run will not repeat.
    pub fn status(job: &Job, state: &State) -> Result<Status> {
        let Some(store) = Store::open(state, &job.store_name())? else { return Ok(Status::default()) };
        let entries = entries(&store)?;
        let done =
            job.steps().iter().filter(|step| entries.get(&step.name).is_some_and(|it| it.results.is_some()));
        let positions = done.map(|step| format!("step `{}` is done", step.name)).collect();
        Ok(Status {
            running: store.is_claimed_by_another()?,
            runs: store.runs()?,
            undelivered_rows: 0,
            positions,
        })
    }

    /// Makes the next run start at the first step.
    pub fn reset(job: &Job, state: &State) -> Result<()> {
        let store = Store::claim(state, &job.store_name(), false, "job")?;
        store.unfinished_run()?.iter().try_for_each(|_| store.end_run(RunStatus::GivenUp))
    }
}
