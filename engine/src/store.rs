//! The state store: runs, sealed commits and stage progress, in SQLite. A seal here is the only commit point.

mod rejects;

use std::{
    collections::BTreeMap,
    fs::{DirBuilder, File, Permissions, TryLockError},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use rusqlite::{Connection, ErrorCode, Row, Transaction, TransactionBehavior, params};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Chunk, Mark, Outcome, Progress, Result, RunError, Spool, Tally,
    replay::{Reading, Register, Route, Settled},
};

const FORMAT_VERSION: i64 = 1;
const RUNS_KEPT: i64 = 200;

const SCHEMA: &str = "
    CREATE TABLE pipeline (lineage TEXT NOT NULL, generation INTEGER NOT NULL, sequence INTEGER NOT NULL);
    CREATE TABLE runs (number INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL);
    CREATE TABLE commits (sequence INTEGER PRIMARY KEY, sealed TEXT NOT NULL);
    CREATE TABLE marks (
        stage TEXT NOT NULL, key TEXT NOT NULL, sequence INTEGER NOT NULL, value TEXT NOT NULL,
        PRIMARY KEY (stage, key, sequence)
    );
    CREATE INDEX marks_by_sequence ON marks (sequence);
    CREATE TABLE receipts (stage TEXT PRIMARY KEY, receipt TEXT NOT NULL);
    CREATE TABLE rejects (
        number INTEGER PRIMARY KEY AUTOINCREMENT, sequence INTEGER NOT NULL, source TEXT NOT NULL, location TEXT NOT NULL,
        is_read_anew INTEGER NOT NULL DEFAULT 0, entry TEXT NOT NULL
    );
    CREATE INDEX rejects_by_source ON rejects (source);
";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    /// Running now, or waiting to be resumed.
    Unfinished,
    Succeeded,
    /// It failed with nothing delivered, so there is nothing to resume.
    Failed,
    GivenUp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PastRun {
    pub id: String,
    pub status: RunStatus,
    /// Seconds since 1970.
    pub started: i64,
    pub ended: Option<i64>,
    pub error: Option<String>,
    /// Of the commits that were delivered.
    pub counts: Tally,
    pub(crate) full: bool,
    /// Digests of the settings that must not change under a resumed run.
    pub(crate) fingerprint: BTreeMap<String, String>,
    /// Its commits and marks have this sequence number or a later one.
    pub(crate) first_sequence: u64,
    /// Some of its output has been, or may have been, delivered.
    pub(crate) touched: bool,
    /// It has sealed the end of its input.
    pub(crate) read_all: bool,
    /// For a replay of rejects, what had happened to them before.
    pub(crate) replay: Option<Route>,
}

impl PastRun {
    pub fn is_replay(&self) -> bool {
        self.replay.is_some()
    }
}

/// All that a barrier fixed, apart from the marks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub sequence: u64,
    pub last: bool,
    pub chunks: Vec<Chunk>,
    /// Error records as JSON Lines, a file for each stage that had any.
    pub rejects: Vec<PathBuf>,
    pub counts: Tally,
    /// It has the output of the stages that read its destinations' lanes too.
    pub followed: bool,
    pub readings: Vec<Reading>,
    /// For a replay, the rejects that it takes off the list.
    pub settled: Vec<Settled>,
}

/// What `pipeline status` shows.
#[derive(Default)]
pub struct Status {
    pub running: bool,
    /// Newest first.
    pub runs: Vec<PastRun>,
    pub undelivered_rows: u64,
    pub positions: Vec<String>,
}

/// One pipeline's progress towards one set of targets in one environment: a folder of its own.
pub(crate) struct Store {
    folder: PathBuf,
    connection: Mutex<Connection>,
    /// Held open for its lock, which dies with the process.
    lock: File,
    /// Writes succeed only while the store's generation is this one.
    generation: Option<i64>,
    pub lineage: String,
}

enum Problem {
    Sqlite(rusqlite::Error),
    Json(serde_json::Error),
    Superseded,
    NewerFormat(i64),
}

impl From<rusqlite::Error> for Problem {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<serde_json::Error> for Problem {
    fn from(error: serde_json::Error) -> Self {
        Self::Json(error)
    }
}

impl Problem {
    fn explain(self, folder: &Path) -> RunError {
        let failed = |cause: &dyn std::fmt::Display| {
            RunError::new(format!("the state store {} failed: {cause}", folder.display()))
        };
        match self {
            Self::Sqlite(error) => match error.sqlite_error_code() {
                Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => {
                    failed(&error).advise("if the disk is full, make room and run the pipeline again")
                }
                _ => failed(&error),
            },
            Self::Json(error) => failed(&error),
            Self::Superseded => {
                RunError::new("another run of this pipeline has taken over, so this one stops")
            }
            Self::NewerFormat(version) => {
                failed(&format!("it has format {version}")).advise("use the newer release that wrote it")
            }
        }
    }
}

type Step<T> = Result<T, Problem>;

/// A reader takes no write lock, so it neither waits for a run nor holds one up.
fn begin(connection: &mut Connection, writer: bool) -> rusqlite::Result<Transaction<'_>> {
    let behavior = if writer { TransactionBehavior::Immediate } else { TransactionBehavior::Deferred };
    connection.transaction_with_behavior(behavior)
}

fn select_json<T: DeserializeOwned>(store: &Transaction<'_>, sql: &str) -> Step<Vec<T>> {
    let texts: Vec<String> =
        store.prepare(sql)?.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
    texts.iter().map(|text| Ok(serde_json::from_str(text)?)).collect()
}

/// Each mark comes with its stage.
fn save_marks(store: &Transaction<'_>, sequence: u64, marks: &[(String, Mark)]) -> Step<()> {
    let mut insert = store.prepare("INSERT OR REPLACE INTO marks VALUES (?1, ?2, ?3, ?4)")?;
    marks.iter().try_for_each(|(stage, mark)| {
        Ok(insert.execute(params![stage, mark.key, sequence as i64, mark.value]).map(drop)?)
    })
}

/// Changes the latest run.
fn update_run(store: &Transaction<'_>, change: impl FnOnce(&mut PastRun)) -> Step<PastRun> {
    let latest = select_json(store, "SELECT run FROM runs ORDER BY number DESC LIMIT 1")?.pop();
    let mut run: PastRun = latest.ok_or(Problem::Superseded)?;
    change(&mut run);
    store.execute(
        "UPDATE runs SET run = ?1 WHERE number = (SELECT max(number) FROM runs)",
        [serde_json::to_string(&run)?],
    )?;
    Ok(run)
}

impl Store {
    /// Opens it for reading, making it if need be.
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        Self::with_lock(folder, Self::lock_file(folder)?)
    }

    fn lock_file(folder: &Path) -> Result<File> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .map_err(RunError::io("create", folder))?;
        std::fs::set_permissions(folder, Permissions::from_mode(0o700))
            .map_err(RunError::io("make private", folder))?;
        File::create(folder.join("lock")).map_err(RunError::io("write in", folder))
    }

    fn with_lock(folder: &Path, lock: File) -> Result<Self> {
        let folder = folder.canonicalize().map_err(RunError::io("open", folder))?;
        let (connection, lineage) = Self::connect(&folder).map_err(|problem| problem.explain(&folder))?;
        Ok(Self { folder, connection: Mutex::new(connection), lock, generation: None, lineage })
    }

    fn connect(folder: &Path) -> Step<(Connection, String)> {
        let mut connection = Connection::open(folder.join("state.db"))?;
        connection.busy_timeout(Duration::from_secs(30))?;
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        let version = |store: &Connection| store.pragma_query_value(None, "user_version", |row| row.get(0));
        let is_new = version(&connection)? == 0;
        let store = begin(&mut connection, is_new)?;
        match version(&store)? {
            0 => {
                store.execute_batch(SCHEMA)?;
                store
                    .execute("INSERT INTO pipeline VALUES (?1, 0, 0)", [uuid::Uuid::new_v4().to_string()])?;
                store.pragma_update(None, "user_version", FORMAT_VERSION)?;
            }
            FORMAT_VERSION => {}
            newer => return Err(Problem::NewerFormat(newer)),
        }
        let lineage = store.query_row("SELECT lineage FROM pipeline", [], |row| row.get(0))?;
        store.commit()?;
        Ok((connection, lineage))
    }

    /// Opens it for writing: takes the lock, and fences off every earlier run of the pipeline or job.
    pub(crate) fn claim(folder: &Path, take_over: bool, what: &str) -> Result<Self> {
        if take_over {
            // Whoever holds the lock is left with a file that has no name.
            _ = std::fs::remove_file(folder.join("lock"));
        }
        // The lock comes first, as its holder may be paused in the middle of a write to the database.
        let lock = Self::lock_file(folder)?;
        // `pipeline status` holds the lock for an instant, to see whether anyone else does.
        let locked = lock.try_lock().or_else(|_| {
            std::thread::sleep(Duration::from_millis(50));
            lock.try_lock()
        });
        match locked {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(RunError::io("lock", folder)(error)),
            Err(TryLockError::WouldBlock) => {
                return Err(RunError::new(format!("this {what} is already running, with the same environment and targets"))
                .advise("wait for that run to end, or stop it; if it hangs and cannot be stopped, pass --take-over"));
            }
        }
        let mut store = Self::with_lock(folder, lock)?;
        let raise = "UPDATE pipeline SET generation = generation + 1 RETURNING generation";
        let generation =
            store.transact_as(true, |store| Ok(store.query_row(raise, [], |row| row.get(0))?))?;
        store.generation = Some(generation);
        Ok(store)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn spool(&self, run: u128) -> Spool {
        Spool::new(self.folder.clone(), &self.lineage, self.generation.unwrap_or(0), run)
    }

    pub(crate) fn is_claimed_by_another(&self) -> bool {
        self.lock.try_lock_shared().map(|()| self.lock.unlock()).is_err()
    }

    fn transact<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Step<T>) -> Result<T> {
        self.transact_as(self.generation.is_some(), work)
    }

    fn transact_as<T>(&self, writer: bool, work: impl FnOnce(&Transaction<'_>) -> Step<T>) -> Result<T> {
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let attempt = || {
            let store = begin(&mut connection, writer)?;
            let current: i64 = store.query_row("SELECT generation FROM pipeline", [], |row| row.get(0))?;
            if self.generation.is_some_and(|ours| ours != current) {
                return Err(Problem::Superseded);
            }
            let result = work(&store)?;
            store.commit()?;
            Ok(result)
        };
        attempt().map_err(|problem| problem.explain(&self.folder))
    }

    /// Newest first.
    pub(crate) fn runs(&self) -> Result<Vec<PastRun>> {
        self.transact(|store| select_json(store, "SELECT run FROM runs ORDER BY number DESC"))
    }

    /// So that polls which found nothing don't crowd the others out of the list.
    pub(crate) fn drop_last_run_if_idle(&self) -> Result<()> {
        self.transact(|store| {
            let latest: Option<PastRun> =
                select_json(store, "SELECT run FROM runs ORDER BY number DESC LIMIT 1")?.pop();
            if latest.is_some_and(|run| {
                run.status == RunStatus::Succeeded && run.counts.0.values().all(|counts| counts.input == 0)
            }) {
                store.execute("DELETE FROM runs WHERE number = (SELECT max(number) FROM runs)", [])?;
            }
            Ok(())
        })
    }

    pub(crate) fn start_run(
        &self,
        full: bool,
        fingerprint: BTreeMap<String, String>,
        replay: Option<Route>,
    ) -> Result<PastRun> {
        self.transact(|store| {
            let run = PastRun {
                id: uuid::Uuid::new_v4().to_string(),
                status: RunStatus::Unfinished,
                started: Timestamp::now().as_second(),
                ended: None,
                error: None,
                counts: Tally::default(),
                full,
                fingerprint,
                first_sequence: store.query_row("SELECT sequence + 1 FROM pipeline", [], sequence_in)?,
                touched: false,
                read_all: false,
                replay,
            };
            store.execute("INSERT INTO runs (run) VALUES (?1)", [serde_json::to_string(&run)?])?;
            store.execute("DELETE FROM runs WHERE number <= last_insert_rowid() - ?1", [RUNS_KEPT])?;
            Ok(run)
        })
    }

    /// The run that is being worked on.
    pub(crate) fn current_run(&self) -> Result<PastRun> {
        self.transact(|store| {
            select_json(store, "SELECT run FROM runs ORDER BY number DESC LIMIT 1")?
                .pop()
                .ok_or(Problem::Superseded)
        })
    }

    pub(crate) fn update_run(&self, change: impl FnOnce(&mut PastRun)) -> Result<PastRun> {
        self.transact(|store| update_run(store, change))
    }

    /// Marks from `first_sequence` on are this run's.
    pub(crate) fn progress(&self, stage: &str, first_sequence: u64) -> Result<Progress> {
        self.progress_until(stage, first_sequence, i64::MAX.unsigned_abs())
    }

    /// Without the marks of commits after `last`.
    pub(crate) fn progress_until(&self, stage: &str, first_sequence: u64, last: u64) -> Result<Progress> {
        self.transact(|store| {
            let mut progress = Progress::default();
            let mut statement =
                store.prepare("SELECT sequence, key, value FROM marks WHERE stage = ?1 AND sequence <= ?2 ORDER BY sequence")?;
            let mut rows = statement.query(params![stage, last as i64])?;
            while let Some(row) = rows.next()? {
                let marks = if sequence_in(row)? < first_sequence {
                    &mut progress.earlier
                } else {
                    &mut progress.this_run
                };
                marks.insert(row.get(1)?, row.get(2)?);
            }
            Ok(progress)
        })
    }

    /// The names under which marks are saved.
    pub(crate) fn mark_owners(&self) -> Result<Vec<String>> {
        self.transact(|store| {
            let mut owners = store.prepare("SELECT DISTINCT stage FROM marks")?;
            Ok(owners.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
        })
    }

    /// For progress that belongs to no commit.
    pub(crate) fn save_mark(&self, owner: &str, mark: Mark, sequence: u64) -> Result<()> {
        self.transact(|store| save_marks(store, sequence, &[(owner.into(), mark)]))
    }

    pub(crate) fn move_marks(&self, from: &str, to: &str) -> Result<()> {
        self.transact(|store| {
            Ok(store.execute("UPDATE marks SET stage = ?2 WHERE stage = ?1", [from, to]).map(drop)?)
        })
    }

    /// The commit point. It gives the commit its sequence number.
    pub(crate) fn seal(&self, commit: &mut Commit, marks: &[(String, Mark)]) -> Result<()> {
        self.transact(|store| {
            commit.sequence = store.query_row(
                "UPDATE pipeline SET sequence = sequence + 1 RETURNING sequence",
                [],
                sequence_in,
            )?;
            let sequence = commit.sequence as i64;
            store.execute(
                "INSERT INTO commits VALUES (?1, ?2)",
                params![sequence, serde_json::to_string(commit)?],
            )?;
            save_marks(store, commit.sequence, marks)?;
            update_run(store, |run| run.read_all = commit.last).map(drop)
        })
    }

    /// Saves a sealed commit that has grown.
    pub(crate) fn reseal(&self, commit: &Commit, marks: &[(String, Mark)]) -> Result<()> {
        self.transact(|store| {
            let values = params![commit.sequence as i64, serde_json::to_string(commit)?];
            store.execute("UPDATE commits SET sealed = ?2 WHERE sequence = ?1", values)?;
            save_marks(store, commit.sequence, marks)
        })
    }

    /// Sealed and not yet delivered, oldest first.
    pub(crate) fn undelivered(&self) -> Result<Vec<Commit>> {
        self.transact(|store| select_json(store, "SELECT sealed FROM commits ORDER BY sequence"))
    }

    /// The current run's counts over all its sealed commits.
    pub(crate) fn sealed_counts(&self) -> Result<Tally> {
        self.transact(|store| {
            let runs: Vec<PastRun> = select_json(store, "SELECT run FROM runs ORDER BY number DESC LIMIT 1")?;
            let commits: Vec<Commit> = select_json(store, "SELECT sealed FROM commits")?;
            let mut total = Tally::default();
            runs.iter()
                .map(|run| &run.counts)
                .chain(commits.iter().map(|commit| &commit.counts))
                .for_each(|counts| total.merge(counts));
            Ok(total)
        })
    }

    /// For each destination, the last commit from which it is known to have taken rows.
    pub(crate) fn receipts(&self) -> Result<Vec<(u64, Outcome)>> {
        self.transact(|store| select_json(store, "SELECT receipt FROM receipts"))
    }

    pub(crate) fn save_receipts(&self, sequence: u64, outcomes: &[&Outcome]) -> Result<()> {
        self.transact(|store| {
            outcomes.iter().try_for_each(|outcome| {
                let values = [&outcome.stage, &serde_json::to_string(&(sequence, outcome))?];
                Ok(store.execute("INSERT OR REPLACE INTO receipts VALUES (?1, ?2)", values).map(drop)?)
            })
        })
    }

    /// Records that every target has the commit. The last one ends the run.
    pub(crate) fn release(
        &self,
        commit: &Commit,
        counts: &Tally,
        marks: &[(String, Mark)],
        register: &Register,
        incremental: bool,
    ) -> Result<()> {
        self.transact(|store| {
            store.execute("DELETE FROM commits WHERE sequence = ?1", [commit.sequence as i64])?;
            save_marks(store, commit.sequence, marks)?;
            let run = update_run(store, |run| {
                run.counts.merge(counts);
                if commit.last {
                    (run.status, run.ended, run.error) =
                        (RunStatus::Succeeded, Some(Timestamp::now().as_second()), None);
                }
            })?;
            rejects::register(store, &run, commit, register)?;
            if commit.last && (run.full || !incremental) {
                store.execute("DELETE FROM marks WHERE sequence < ?1", [run.first_sequence as i64])?;
            }
            // An untouched run can still be undone, back to the marks from before it.
            let oldest = if run.touched || commit.last { 0 } else { run.first_sequence };
            let superseded = "DELETE FROM marks WHERE sequence >= ?1 AND sequence < ?2
                              AND (stage, key) IN (SELECT stage, key FROM marks WHERE sequence = ?2)";
            Ok(store.execute(superseded, [oldest as i64, commit.sequence as i64]).map(drop)?)
        })
    }

    /// Ends the current run without a last commit, and forgets all of it that was not delivered.
    pub(crate) fn end_run(&self, status: RunStatus) -> Result<()> {
        self.transact(|store| {
            let run = update_run(store, |run| {
                (run.status, run.ended) = (status, Some(Timestamp::now().as_second()))
            })?;
            store.execute("DELETE FROM marks WHERE sequence IN (SELECT sequence FROM commits)", [])?;
            rejects::give_up(store, &run)?;
            if !run.touched {
                store.execute("DELETE FROM marks WHERE sequence >= ?1", [run.first_sequence as i64])?;
            }
            Ok(store.execute_batch("DELETE FROM commits")?)
        })
    }

    /// Forgets all progress, and starts a new lineage. The list of past runs stays.
    pub(crate) fn forget_progress(&self) -> Result<()> {
        self.transact(|store| {
            store.execute("UPDATE pipeline SET lineage = ?1", [uuid::Uuid::new_v4().to_string()])?;
            Ok(store.execute_batch(
                "DELETE FROM commits; DELETE FROM marks; DELETE FROM receipts; DELETE FROM rejects",
            )?)
        })
    }
}

fn sequence_in(row: &Row<'_>) -> rusqlite::Result<u64> {
    row.get::<_, i64>(0).map(i64::unsigned_abs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seal(store: &Store, value: &str) -> Result<Commit> {
        let mut commit = Commit::default();
        store.seal(&mut commit, &[("read".into(), Mark { key: "a.csv".into(), value: value.into() })])?;
        Ok(commit)
    }

    #[test]
    fn a_run_that_lost_its_lock_cannot_seal() {
        let folder = tempfile::tempdir().unwrap();
        let zombie = Store::claim(folder.path(), false, "pipeline").unwrap();
        zombie.start_run(false, BTreeMap::new(), None).unwrap();
        assert!(
            Store::claim(folder.path(), false, "pipeline").err().unwrap().message.contains("already running")
        );
        let successor = Store::claim(folder.path(), true, "pipeline").unwrap();
        assert!(seal(&zombie, "1").unwrap_err().message.contains("taken over"));
        assert!(successor.undelivered().unwrap().is_empty());
    }

    #[test]
    fn a_run_paused_in_a_write_holds_up_neither_a_reader_nor_a_refusal() {
        let folder = tempfile::tempdir().unwrap();
        let paused = Store::claim(folder.path(), false, "pipeline").unwrap();
        paused.start_run(false, BTreeMap::new(), None).unwrap();
        paused.connection.lock().unwrap().execute_batch("BEGIN IMMEDIATE; DELETE FROM runs").unwrap();
        assert!(
            Store::claim(folder.path(), false, "pipeline").err().unwrap().message.contains("already running")
        );
        let reader = Store::open(folder.path()).unwrap();
        assert!(reader.is_claimed_by_another());
        assert_eq!(reader.runs().unwrap().len(), 1);
    }

    #[test]
    fn giving_up_keeps_only_the_marks_of_what_was_delivered() {
        for (touched, expected) in [(true, Some("1")), (false, None)] {
            let folder = tempfile::tempdir().unwrap();
            let store = Store::claim(folder.path(), false, "pipeline").unwrap();
            store.start_run(false, BTreeMap::new(), None).unwrap();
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
