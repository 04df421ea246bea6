//! Opens a state store, and makes sure that only one process writes to it.
//!
//! A writer holds a lock, and raises the store's generation as it takes the lock. Each of its transactions first checks
//! the generation, so a writer that has lost its lock can change nothing.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use pipeline_api::{Environment, Result, RunError, StoragePrefix, digest, sync_file};
use pipeline_platform::make_private;
use serde_json::Value as Json;

use crate::state::{
    backend::{Access, Backend, TABLES, Transaction, from_long, from_text, to_long},
    location::State,
    spool::{SpoolFolder, Sweep},
};

const FORMAT_VERSION: u64 = 1;

/// One pipeline's progress towards one set of targets in one environment.
///
/// The public methods are those that a job's journal needs, since a job keeps its runs in a store too.
pub struct Store {
    name: String,
    backend: Backend,
    folder: PathBuf,
    mirror: Option<StoragePrefix>,
    /// `None` for a reader.
    generation: Option<u64>,
    /// Names this store's progress in the targets' ledgers. It changes whenever the progress is replaced.
    state_id: Mutex<String>,
}

/// The name under which the state of a pipeline or a job is stored.
pub fn store_name(name: &str, environment: Environment, identity: &Json) -> String {
    let readable: String =
        name.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).take(40).collect();
    format!("{readable}.{environment}.{}", &digest(&identity.to_string())[..16])
}

pub(super) fn superseded() -> RunError {
    RunError::new("another run of this pipeline has taken over, so this one stops")
}

/// A store's row in `_pipeline_stores`.
struct StoreRow {
    state_id: String,
    generation: u64,
}

/// `None` if the store does not exist. A writer's transaction keeps other writers out from here until it ends.
fn read_row(transaction: &mut Transaction<'_>, name: &str) -> Result<Option<StoreRow>> {
    let lock = transaction.for_update();
    let select =
        format!("SELECT format_version, lineage, generation FROM _pipeline_stores WHERE store = ?1{lock}");
    let Some(row) = transaction.rows(&select, &[])?.pop() else { return Ok(None) };
    match from_long(&row[0]) {
        FORMAT_VERSION => {
            Ok(Some(StoreRow { state_id: from_text(row[1].borrowed()), generation: from_long(&row[2]) }))
        }
        newer => Err(RunError::newer_format(format!("the state store {name}"), newer)),
    }
}

fn read_generation(backend: &Backend, name: &str) -> Result<u64> {
    Ok(read_row(&mut backend.begin(name, Access::Read)?, name)?.map_or(0, |row| row.generation))
}

impl Store {
    fn new(state: &State, name: &str, backend: Backend, state_id: String) -> Result<Self> {
        let folder =
            std::path::absolute(state.folder.join(name)).map_err(RunError::io("find", &state.folder))?;
        let mirror = state.mirror.as_ref().map(|mirror| mirror.below(name));
        Ok(Self {
            name: name.into(),
            backend,
            folder,
            mirror,
            generation: None,
            state_id: Mutex::new(state_id),
        })
    }

    /// Opens the store for reading, if it exists.
    pub fn open(state: &State, name: &str) -> Result<Option<Self>> {
        if state.server.is_none() && !state.folder.join(name).join("state.db").exists() {
            return Ok(None);
        }
        let Some(backend) = Backend::connect(state, name, Access::Read, false)? else { return Ok(None) };
        let row = read_row(&mut backend.begin(name, Access::Read)?, name)?;
        row.map(|row| Self::new(state, name, backend, row.state_id)).transpose()
    }

    /// Opens the store for writing, making it if need be, and fences off every earlier writer. If another process holds
    /// the lock and `take_over` is not set, the error says that this `noun` is already running.
    pub fn claim(state: &State, name: &str, take_over: bool, noun: &str) -> Result<Self> {
        Self::try_claim(state, name, take_over)?.ok_or_else(|| {
            RunError::new(format!("this {noun} is already running, with the same environment and targets"))
                .advise("wait for that run to end, or stop it; if it hangs and cannot be stopped, pass --take-over")
        })
    }

    /// Like [`Self::claim`], but returns `None` if another process holds the lock.
    pub(crate) fn try_claim(state: &State, name: &str, take_over: bool) -> Result<Option<Self>> {
        let Some(backend) = Backend::connect(state, name, Access::Write, take_over)? else { return Ok(None) };
        // On a server, look for the holder before writing: a holder that is paused in a write would block this one.
        let seen = read_generation(&backend, name)?;
        if state.server.is_some() && !take_over && backend.is_locked(name, seen)? {
            return Ok(None);
        }
        let mut transaction = backend.begin(name, Access::Write)?;
        let fresh = [to_long(FORMAT_VERSION), uuid::Uuid::new_v4().to_string().into()];
        transaction.execute(
            "INSERT INTO _pipeline_stores VALUES (?1, ?2, ?3, 0, 0) ON CONFLICT DO NOTHING",
            &fresh,
        )?;
        let StoreRow { state_id, generation } = read_row(&mut transaction, name)?.ok_or_else(superseded)?;
        if generation != seen && !take_over {
            return Ok(None);
        }
        transaction
            .execute("UPDATE _pipeline_stores SET generation = generation + 1 WHERE store = ?1", &[])?;
        transaction.lock(generation + 1)?;
        transaction.commit()?;
        let mut claimed = Self::new(state, name, backend, state_id)?;
        claimed.generation = Some(generation + 1);
        make_private(&claimed.folder).map_err(RunError::io("create", &claimed.folder))?;
        Ok(Some(claimed))
    }

    pub fn is_claimed_by_another(&self) -> Result<bool> {
        self.backend.is_locked(&self.name, read_generation(&self.backend, &self.name)?)
    }

    pub(crate) fn state_id(&self) -> String {
        self.state_id.lock().clone()
    }

    /// Call this once the store's row has the id.
    pub(super) fn set_state_id(&self, state_id: String) {
        *self.state_id.lock() = state_id;
    }

    /// Does `work` in one transaction. A writer fails here if another has taken over.
    pub(super) fn transact<T>(&self, work: impl FnOnce(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        let mut transaction = self.begin()?;
        let result = work(&mut transaction)?;
        transaction.commit()?;
        Ok(result)
    }

    /// Like [`Self::transact`], but rolls back.
    pub(super) fn transact_and_undo<T>(
        &self,
        work: impl FnOnce(&mut Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        work(&mut self.begin()?)
    }

    fn begin(&self) -> Result<Transaction<'_>> {
        let access = if self.generation.is_some() { Access::Write } else { Access::Read };
        let mut transaction = self.backend.begin(&self.name, access)?;
        if access == Access::Write
            && read_row(&mut transaction, &self.name)?.map(|row| row.generation) != self.generation
        {
            return Err(superseded());
        }
        Ok(transaction)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn spool(&self, run_id: u128) -> SpoolFolder {
        SpoolFolder::new(
            self.folder.clone(),
            self.mirror.clone(),
            &self.state_id(),
            self.generation.unwrap_or(0),
            run_id,
        )
    }

    /// Removes the spool files of all runs. Call this only when no run is left to resume.
    pub(crate) fn clear_spool(&self, staging_folders: &[PathBuf]) {
        self.spool(0).sweep(staging_folders, Sweep::Everything);
    }

    /// Names the place of the spool, so that a run can tell whether it is resumed with the same one.
    /// `None` for a SQLite store, whose spool is always beside it.
    pub(crate) fn spool_name(&self) -> Result<Option<String>> {
        if matches!(self.backend, Backend::Sqlite { .. }) {
            return Ok(None);
        }
        if let Some(mirror) = &self.mirror {
            return Ok(Some(mirror.location_of("")));
        }
        // A path cannot identify a folder across hosts, so the folder gets a file with a random name in it.
        let label = self.folder.join("spool.id");
        if !label.exists() {
            let name =
                format!("{} (folder {})", self.folder.display(), &uuid::Uuid::new_v4().to_string()[..8]);
            std::fs::write(&label, name).map_err(RunError::io("write", &label))?;
            sync_file(&label)?;
        }
        std::fs::read_to_string(&label).map(Some).map_err(RunError::io("read", &label))
    }

    /// Forgets all progress, and takes a new state id. The list of past runs stays.
    pub(crate) fn forget_progress(&self) -> Result<()> {
        self.transact(|transaction| {
            let state_id = uuid::Uuid::new_v4().to_string();
            transaction
                .execute("UPDATE _pipeline_stores SET lineage = ?2 WHERE store = ?1", &[state_id.into()])?;
            transaction.empty(&["commits", "marks", "receipts", "rejects"])
        })
    }

    /// Removes the store and its spool.
    pub(crate) fn destroy(self) -> Result<()> {
        self.clear_spool(&[]);
        self.transact(|transaction| transaction.empty(&TABLES))?;
        _ = std::fs::remove_dir_all(&self.folder);
        Ok(())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Some(generation) = self.generation {
            self.backend.unlock(&self.name, generation);
        }
    }
}
