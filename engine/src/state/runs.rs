//! The store's list of runs. Only the latest can be unfinished.

use pipeline_api::Result;

use crate::state::{
    backend::{Transaction, from_long, to_json},
    records::run::{RunRecord, RunStatus},
    store::{Store, superseded},
};

const MAX_RUNS_KEPT: u64 = 200;
const LATEST: &str = "store = ?1 AND number = (SELECT max(number) FROM _pipeline_runs WHERE store = ?1)";

/// What `pipeline status` shows.
#[derive(Default)]
pub struct Status {
    pub running: bool,
    /// Newest first.
    pub runs: Vec<RunRecord>,
    pub undelivered_rows: u64,
    /// The moment, in milliseconds since 1970, up to which it has read all its input.
    pub complete_until: Option<i64>,
    /// How far each origin has got, in words.
    pub positions: Vec<String>,
}

impl Transaction<'_> {
    pub(super) fn latest_run(&mut self) -> Result<Option<RunRecord>> {
        Ok(self
            .json("SELECT run FROM _pipeline_runs WHERE store = ?1 ORDER BY number DESC LIMIT 1", &[])?
            .pop())
    }

    pub(super) fn update_run(&mut self, change: impl FnOnce(&mut RunRecord)) -> Result<RunRecord> {
        let mut run = self.latest_run()?.ok_or_else(superseded)?;
        change(&mut run);
        self.execute(&format!("UPDATE _pipeline_runs SET run = ?2 WHERE {LATEST}"), &[to_json(&run)?])?;
        Ok(run)
    }

    /// The sequence number of the latest commit of any run.
    pub(super) fn last_sequence(&mut self) -> Result<u64> {
        let rows = self.rows("SELECT sequence FROM _pipeline_stores WHERE store = ?1", &[])?;
        Ok(rows.first().map_or(0, |row| from_long(&row[0])))
    }

    pub(super) fn start_run(&mut self, run: RunRecord) -> Result<RunRecord> {
        let run = RunRecord { first_sequence: self.last_sequence()? + 1, ..run };
        let last = "(SELECT coalesce(max(number), 0) FROM _pipeline_runs WHERE store = ?1)";
        self.execute(&format!("INSERT INTO _pipeline_runs VALUES (?1, {last} + 1, ?2)"), &[to_json(&run)?])?;
        self.execute(
            &format!("DELETE FROM _pipeline_runs WHERE store = ?1 AND number <= {last} - {MAX_RUNS_KEPT}"),
            &[],
        )?;
        Ok(run)
    }
}

impl Store {
    /// Newest first.
    pub fn runs(&self) -> Result<Vec<RunRecord>> {
        self.transact(|transaction| {
            transaction.json("SELECT run FROM _pipeline_runs WHERE store = ?1 ORDER BY number DESC", &[])
        })
    }

    pub(crate) fn latest_run(&self) -> Result<Option<RunRecord>> {
        self.transact(|transaction| transaction.latest_run())
    }

    pub fn unfinished_run(&self) -> Result<Option<RunRecord>> {
        Ok(self.latest_run()?.filter(|run| run.status == RunStatus::Unfinished))
    }

    /// The latest run, for a caller that has started or resumed one.
    pub(crate) fn current_run(&self) -> Result<RunRecord> {
        self.latest_run()?.ok_or_else(superseded)
    }

    /// Adds the run to the list, and returns it with its `first_sequence`.
    pub fn start_run(&self, run: RunRecord) -> Result<RunRecord> {
        let run = RunRecord { spool: self.spool_name()?, ..run };
        self.transact(|transaction| transaction.start_run(run))
    }

    /// Changes the latest run, and returns the result.
    pub fn update_run(&self, change: impl FnOnce(&mut RunRecord)) -> Result<RunRecord> {
        self.transact(|transaction| transaction.update_run(change))
    }

    pub(crate) fn set_delivery_started(&self, started: bool) -> Result<()> {
        self.update_run(|run| run.delivery_started = started).map(drop)
    }

    /// Forgets the latest run if it succeeded and read nothing, so that empty polls do not crowd other runs off the
    /// list.
    pub(crate) fn drop_last_run_if_idle(&self) -> Result<()> {
        let is_idle = |run: RunRecord| {
            run.status == RunStatus::Succeeded && run.counts.0.values().all(|counts| counts.input == 0)
        };
        self.transact(|transaction| {
            if transaction.latest_run()?.is_some_and(is_idle) {
                transaction.execute(&format!("DELETE FROM _pipeline_runs WHERE {LATEST}"), &[])?;
            }
            Ok(())
        })
    }
}
