//! What passes between a pipeline's store and those of its shards.

use pipeline_api::{Outcome, Result, StateEntry, Tally};

use super::{
    Commit, PastRun, RunStatus, Store,
    backend::{TABLES, long, text},
    commits::{end_run, release, save_marks, save_receipt},
    empty, last_sequence, start_run, update_run,
};
use crate::replay::Register;

/// The owner of the marks that hold the plan. No stage's name has a `.`.
const SHARES: &str = "shard.shares";

/// What the shards of a run have left, taken together.
#[derive(Default)]
pub(crate) struct Harvest {
    /// The highest that any of them has used.
    pub sequence: u64,
    /// Of those that had not reported.
    pub counts: Tally,
    pub marks: Vec<(String, StateEntry)>,
    pub receipts: Vec<(u64, Outcome)>,
    pub register: Register,
}

impl Store {
    /// Freezes the plan: what each shard is to read, by its index.
    pub(crate) fn start_sharded_run(&self, run: PastRun, shares: Vec<String>) -> Result<PastRun> {
        let mark = |(index, value): (usize, String)| {
            (SHARES.to_owned(), StateEntry { key: index.to_string(), value })
        };
        let marks: Vec<_> = shares.into_iter().enumerate().map(mark).collect();
        self.transact(|store| {
            let run = start_run(store, run)?;
            save_marks(store, run.first_sequence, &marks).map(|()| run)
        })
    }

    pub(crate) fn share(&self, index: usize) -> Result<Option<String>> {
        let select = "SELECT value FROM _pipeline_marks WHERE store = ?1 AND stage = ?2 AND key = ?3";
        let rows = self.transact(|store| store.rows(select, &[SHARES.into(), index.to_string().into()]))?;
        Ok(rows.into_iter().flatten().next().map(text))
    }

    /// Makes it a shard's. Its commits are numbered after all of earlier runs, as the ledger's rows need.
    pub(crate) fn descend_from(&mut self, parent: &Self, task: &str, run: &PastRun) -> Result<()> {
        self.state_id = format!("{}/{task}", parent.state_id);
        let update =
            "UPDATE _pipeline_stores SET lineage = ?2, sequence = ?3 WHERE store = ?1 AND lineage <> ?2";
        self.transact(|store| {
            store.execute(update, &[self.state_id.as_str().into(), long(run.first_sequence - 1)])
        })
    }

    pub(crate) fn last_sequence(&self) -> Result<u64> {
        self.transact(last_sequence)
    }

    /// Ends a sharded run, which has succeeded or is given up.
    pub(crate) fn reap(&self, harvest: &Harvest, status: RunStatus, incremental: bool) -> Result<()> {
        let Harvest { sequence, counts, marks, receipts, register } = harvest;
        let commit =
            Commit { sequence: *sequence, last: status == RunStatus::Succeeded, ..Commit::default() };
        self.transact(|store| {
            store
                .execute("UPDATE _pipeline_stores SET sequence = ?2 WHERE store = ?1", &[long(*sequence)])?;
            store.execute("DELETE FROM _pipeline_marks WHERE store = ?1 AND stage = ?2", &[SHARES.into()])?;
            receipts.iter().try_for_each(|(sequence, outcome)| save_receipt(store, *sequence, outcome))?;
            update_run(store, |run| run.touched = true)?;
            release(store, &commit, counts, marks, register, incremental)?;
            if commit.last { Ok(()) } else { end_run(store, status) }
        })
    }

    /// Removes a shard's store with its spool.
    pub(crate) fn destroy(self) -> Result<()> {
        self.spool(0).sweep(&[], false);
        self.transact(|store| empty(store, &TABLES))?;
        _ = std::fs::remove_dir_all(&self.folder);
        Ok(())
    }
}
