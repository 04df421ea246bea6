//! The state store: runs, sealed commits and stage progress. A seal here is the only commit point.

mod backend;
mod commits;
mod records;
mod rejects;
mod shards;
mod state;

use std::path::{Path, PathBuf};

use pipeline_api::{Result, RunError, StoragePrefix};
use pipeline_platform::make_private;

use self::backend::{Backend, Transaction, json, long, number, text};
use crate::spool::SpoolFolder;

pub(crate) use self::{records::Commit, shards::Harvest};
pub use self::{
    records::{PastRun, RunStatus, Status},
    state::State,
};

const FORMAT_VERSION: u64 = 1;
const RUNS_KEPT: u64 = 200;

/// One pipeline's progress towards one set of targets in one environment.
pub struct Store {
    name: String,
    backend: Backend,
    folder: PathBuf,
    mirror: Option<StoragePrefix>,
    /// Writes succeed only while the store's generation is this one.
    generation: Option<u64>,
    pub state_id: String,
}

fn superseded() -> RunError {
    RunError::new("another run of this pipeline has taken over, so this one stops")
}

/// The store's lineage and generation, if it exists.
fn identify(store: &mut Transaction<'_>, name: &str, lock: &str) -> Result<Option<(String, u64)>> {
    let select =
        format!("SELECT format_version, lineage, generation FROM _pipeline_stores WHERE store = ?1{lock}");
    let Some(row) = store.rows(&select, &[])?.pop() else { return Ok(None) };
    match number(&row[0]) {
        FORMAT_VERSION => Ok(Some((text(row[1].borrowed()), number(&row[2])))),
        newer => Err(RunError::newer_format(format!("the state store {name}"), newer)),
    }
}

fn latest_run(store: &mut Transaction<'_>) -> Result<Option<PastRun>> {
    Ok(store.json("SELECT run FROM _pipeline_runs WHERE store = ?1 ORDER BY number DESC LIMIT 1", &[])?.pop())
}

const LATEST: &str = "store = ?1 AND number = (SELECT max(number) FROM _pipeline_runs WHERE store = ?1)";

/// Changes the latest run.
fn update_run(store: &mut Transaction<'_>, change: impl FnOnce(&mut PastRun)) -> Result<PastRun> {
    let mut run = latest_run(store)?.ok_or_else(superseded)?;
    change(&mut run);
    store.execute(&format!("UPDATE _pipeline_runs SET run = ?2 WHERE {LATEST}"), &[json(&run)?])?;
    Ok(run)
}

fn last_sequence(store: &mut Transaction<'_>) -> Result<u64> {
    let rows = store.rows("SELECT sequence FROM _pipeline_stores WHERE store = ?1", &[])?;
    Ok(rows.first().map_or(0, |row| number(&row[0])))
}

fn start_run(store: &mut Transaction<'_>, run: PastRun) -> Result<PastRun> {
    let run = PastRun { first_sequence: last_sequence(store)? + 1, ..run };
    let last = "(SELECT coalesce(max(number), 0) FROM _pipeline_runs WHERE store = ?1)";
    store.execute(&format!("INSERT INTO _pipeline_runs VALUES (?1, {last} + 1, ?2)"), &[json(&run)?])?;
    store.execute(
        &format!("DELETE FROM _pipeline_runs WHERE store = ?1 AND number <= {last} - {RUNS_KEPT}"),
        &[],
    )?;
    Ok(run)
}

impl Store {
    fn with(state: &State, name: &str, backend: Backend, state_id: String) -> Result<Self> {
        let folder =
            std::path::absolute(state.folder.join(name)).map_err(RunError::io("find", &state.folder))?;
        let mirror = state.mirror.as_ref().map(|mirror| mirror.below(name));
        Ok(Self { name: name.into(), backend, folder, mirror, generation: None, state_id })
    }

    /// Opens it for reading, if it exists.
    pub fn open(state: &State, name: &str) -> Result<Option<Self>> {
        if state.server.is_none() && !state.folder.join(name).join("state.db").exists() {
            return Ok(None);
        }
        let Some(backend) = Backend::connect(state, name, false, false)? else { return Ok(None) };
        let found = identify(&mut backend.begin(name, false)?, name, "")?;
        found.map(|(state_id, _)| Self::with(state, name, backend, state_id)).transpose()
    }

    /// Opens it for writing: takes the lock, and fences off every earlier run of the pipeline or job.
    pub fn claim(state: &State, name: &str, take_over: bool, what: &str) -> Result<Self> {
        Self::try_claim(state, name, take_over)?.ok_or_else(|| {
            RunError::new(format!("this {what} is already running, with the same environment and targets"))
                .advise("wait for that run to end, or stop it; if it hangs and cannot be stopped, pass --take-over")
        })
    }

    /// `None` if another run has it.
    pub(crate) fn try_claim(state: &State, name: &str, take_over: bool) -> Result<Option<Self>> {
        let Some(backend) = Backend::connect(state, name, true, take_over)? else { return Ok(None) };
        // A server's holder is looked for first, as it may be paused in the middle of a write.
        let seen =
            identify(&mut backend.begin(name, false)?, name, "")?.map_or(0, |(_, generation)| generation);
        if state.server.is_some() && !take_over && backend.is_locked(name, seen)? {
            return Ok(None);
        }
        let mut store = backend.begin(name, true)?;
        let fresh = [long(FORMAT_VERSION), uuid::Uuid::new_v4().to_string().into()];
        store.execute(
            "INSERT INTO _pipeline_stores VALUES (?1, ?2, ?3, 0, 0) ON CONFLICT DO NOTHING",
            &fresh,
        )?;
        let lock = store.for_update();
        let (state_id, last) = identify(&mut store, name, lock)?.ok_or_else(superseded)?;
        if last != seen && !take_over {
            return Ok(None);
        }
        store.execute("UPDATE _pipeline_stores SET generation = generation + 1 WHERE store = ?1", &[])?;
        store.lock(last + 1)?;
        store.commit()?;
        let mut claimed = Self::with(state, name, backend, state_id)?;
        claimed.generation = Some(last + 1);
        make_private(&claimed.folder).map_err(RunError::io("create", &claimed.folder))?;
        Ok(Some(claimed))
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn spool(&self, run: u128) -> SpoolFolder {
        SpoolFolder::new(self.folder.clone(), &self.state_id, self.generation.unwrap_or(0), run)
            .mirrored(self.mirror.clone())
    }

    /// Names the place of its spool, unless that is the folder which holds the store itself.
    pub(crate) fn spool_name(&self) -> Result<Option<String>> {
        let label = self.folder.join("spool.id");
        match (&self.backend, &self.mirror) {
            (Backend::Sqlite { .. }, _) => return Ok(None),
            (_, Some(mirror)) => return Ok(Some(mirror.location_of(""))),
            _ if label.exists() => {}
            // One path may be another folder on each host, and two paths one folder.
            _ => {
                let name =
                    format!("{} (folder {})", self.folder.display(), &uuid::Uuid::new_v4().to_string()[..8]);
                std::fs::write(&label, name).map_err(RunError::io("write", &label))?;
                pipeline_api::sync_file(&label)?;
            }
        }
        std::fs::read_to_string(&label).map(Some).map_err(RunError::io("read", &label))
    }

    pub fn is_claimed_by_another(&self) -> Result<bool> {
        let found = identify(&mut self.backend.begin(&self.name, false)?, &self.name, "")?;
        self.backend.is_locked(&self.name, found.map_or(0, |(_, generation)| generation))
    }

    fn transact<T>(&self, work: impl FnOnce(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        let mut store = self.backend.begin(&self.name, self.generation.is_some())?;
        if let Some(ours) = self.generation {
            let lock = store.for_update();
            identify(&mut store, &self.name, lock)?
                .filter(|(_, current)| *current == ours)
                .ok_or_else(superseded)?;
        }
        let result = work(&mut store)?;
        store.commit().map(|()| result)
    }

    /// Newest first.
    pub fn runs(&self) -> Result<Vec<PastRun>> {
        self.transact(|store| {
            store.json("SELECT run FROM _pipeline_runs WHERE store = ?1 ORDER BY number DESC", &[])
        })
    }

    pub(crate) fn latest_run(&self) -> Result<Option<PastRun>> {
        self.transact(latest_run)
    }

    pub fn unfinished_run(&self) -> Result<Option<PastRun>> {
        Ok(self.latest_run()?.filter(|run| run.status == RunStatus::Unfinished))
    }

    /// So that polls which found nothing don't crowd the others out of the list.
    pub(crate) fn drop_last_run_if_idle(&self) -> Result<()> {
        let is_idle = |run: PastRun| {
            run.status == RunStatus::Succeeded && run.counts.0.values().all(|counts| counts.input == 0)
        };
        self.transact(|store| match latest_run(store)?.is_some_and(is_idle) {
            true => store.execute(&format!("DELETE FROM _pipeline_runs WHERE {LATEST}"), &[]),
            false => Ok(()),
        })
    }

    pub fn start_run(&self, run: PastRun) -> Result<PastRun> {
        let run = PastRun { spool: self.spool_name()?, ..run };
        self.transact(|store| start_run(store, run))
    }

    /// The run that is being worked on.
    pub(crate) fn current_run(&self) -> Result<PastRun> {
        self.latest_run()?.ok_or_else(superseded)
    }

    pub fn update_run(&self, change: impl FnOnce(&mut PastRun)) -> Result<PastRun> {
        self.transact(|store| update_run(store, change))
    }

    /// Forgets all progress, and starts a new lineage. The list of past runs stays.
    pub(crate) fn forget_progress(&self) -> Result<()> {
        self.transact(|store| {
            let state_id = uuid::Uuid::new_v4().to_string();
            store.execute("UPDATE _pipeline_stores SET lineage = ?2 WHERE store = ?1", &[state_id.into()])?;
            empty(store, &["commits", "marks", "receipts", "rejects"])
        })
    }
}

fn empty(store: &mut Transaction<'_>, tables: &[&str]) -> Result<()> {
    tables
        .iter()
        .try_for_each(|table| store.execute(&format!("DELETE FROM _pipeline_{table} WHERE store = ?1"), &[]))
}

impl Drop for Store {
    fn drop(&mut self) {
        self.generation.into_iter().for_each(|generation| self.backend.unlock(&self.name, generation));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::replay::Register;
    use pipeline_api::{StateEntry, Tally};

    fn seal(store: &Store, value: &str) -> Result<Commit> {
        let mut commit = Commit::default();
        store
            .seal(&mut commit, &[("read".into(), StateEntry { key: "a.csv".into(), value: value.into() })])?;
        Ok(commit)
    }

    fn running(state: &State) -> Store {
        let store = Store::claim(state, "p", false, "pipeline").unwrap();
        store.start_run(PastRun::new(false, BTreeMap::new())).unwrap();
        store
    }

    #[test]
    fn a_run_that_lost_its_lock_cannot_seal() {
        let folder = tempfile::tempdir().unwrap();
        let state = State::in_folder(folder.path());
        let zombie = running(&state);
        assert!(Store::try_claim(&state, "p", false).unwrap().is_none());
        let successor = Store::claim(&state, "p", true, "pipeline").unwrap();
        assert!(seal(&zombie, "1").unwrap_err().message.contains("taken over"));
        assert!(successor.undelivered().unwrap().is_empty());
    }

    #[test]
    fn a_run_paused_in_a_write_holds_up_neither_a_reader_nor_a_refusal() {
        let folder = tempfile::tempdir().unwrap();
        let state = State::in_folder(folder.path());
        let paused = running(&state);
        let mut write = paused.backend.begin("p", true).unwrap();
        empty(&mut write, &["runs"]).unwrap();
        assert!(Store::try_claim(&state, "p", false).unwrap().is_none());
        let reader = Store::open(&state, "p").unwrap().unwrap();
        assert!(reader.is_claimed_by_another().unwrap());
        assert_eq!(reader.runs().unwrap().len(), 1);
    }

    #[test]
    fn giving_up_keeps_only_the_marks_of_what_was_delivered() {
        for (touched, expected) in [(true, Some("1")), (false, None)] {
            let folder = tempfile::tempdir().unwrap();
            let store = running(&State::in_folder(folder.path()));
            store.update_run(|run| run.touched = touched).unwrap();
            store
                .release(&seal(&store, "1").unwrap(), &Tally::default(), &[], &Register::default(), true)
                .unwrap();
            seal(&store, "2").unwrap();
            store.end_run(RunStatus::GivenUp).unwrap();
            let progress = store.progress("read", u64::MAX).unwrap();
            assert_eq!(progress.earlier.get("a.csv").map(String::as_str), expected);
        }
    }
}
