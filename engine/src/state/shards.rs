//! What passes between a pipeline's store and the stores of its shards' tasks.

use std::collections::BTreeMap;

use pipeline_api::{CountsByStage, Outcome, Result, RunError, Split, StateEntry};

use crate::state::{
    backend::{from_text, to_long},
    commits::Release,
    owner::{OwnedEntry, StateOwner},
    records::{
        commit::Commit,
        reject::RejectListUpdate,
        run::{RunRecord, RunStatus},
        sharded_run::TaskId,
    },
    store::Store,
};

/// One shard's splits, by origin. An origin that is left out has no input for the shard.
pub(crate) type Splits = BTreeMap<String, Split>;

/// What the tasks of a sharded run have left in their stores, taken together.
#[derive(Default)]
pub(crate) struct MergedTasks {
    /// The highest sequence number that any task has used.
    pub sequence: u64,
    /// The counts of the tasks that never reported. The run has those of the others already.
    pub counts: CountsByStage,
    pub entries: Vec<OwnedEntry>,
    pub receipts: Vec<(u64, Outcome)>,
    pub rejects: RejectListUpdate,
}

impl Store {
    /// Starts the run and saves what each shard is to read, in one transaction.
    pub(crate) fn start_sharded_run(&self, run: RunRecord, splits: &[Splits]) -> Result<RunRecord> {
        let entry = |(shard, splits): (usize, &Splits)| StateEntry {
            key: shard.to_string(),
            value: serde_json::json!(splits).to_string(),
        };
        let entries: Vec<_> = StateOwner::ShardSplits.own(splits.iter().enumerate().map(entry)).collect();
        self.transact(|transaction| {
            let run = transaction.start_run(run)?;
            transaction.save_entries(run.first_sequence, &entries)?;
            Ok(run)
        })
    }

    pub(crate) fn splits_of(&self, shard: usize) -> Result<Splits> {
        let select = "SELECT value FROM _pipeline_marks WHERE store = ?1 AND stage = ?2 AND key = ?3";
        let parameters = [StateOwner::ShardSplits.stored_name().into(), shard.to_string().into()];
        let rows = self.transact(|transaction| transaction.rows(select, &parameters))?;
        let Some(splits) = rows.into_iter().flatten().next() else { return Ok(Splits::new()) };
        serde_json::from_str(&from_text(splits)).map_err(RunError::internal)
    }

    /// Makes this the store of a task of `run`. The task's commits are numbered after those of all earlier runs, which
    /// the targets' ledgers rely on. A second call changes nothing.
    pub(crate) fn descend_from(&self, parent: &Self, task: TaskId, run: &RunRecord) -> Result<()> {
        self.set_state_id(format!("{}/{task}", parent.state_id()));
        let update =
            "UPDATE _pipeline_stores SET lineage = ?2, sequence = ?3 WHERE store = ?1 AND lineage <> ?2";
        self.transact(|transaction| {
            transaction.execute(update, &[self.state_id().into(), to_long(run.first_sequence - 1)])
        })
    }

    pub(crate) fn last_sequence(&self) -> Result<u64> {
        self.transact(|transaction| transaction.last_sequence())
    }

    /// Takes over the tasks' progress as one commit, and ends the run with this status, in one transaction.
    pub(crate) fn end_sharded_run(
        &self,
        merged: &MergedTasks,
        status: RunStatus,
        is_incremental: bool,
    ) -> Result<()> {
        let MergedTasks { sequence, counts, entries, receipts, rejects } = merged;
        let commit =
            &Commit { sequence: *sequence, last: status == RunStatus::Succeeded, ..Commit::default() };
        self.transact(|transaction| {
            transaction.execute(
                "UPDATE _pipeline_stores SET sequence = ?2 WHERE store = ?1",
                &[to_long(*sequence)],
            )?;
            transaction.execute(
                "DELETE FROM _pipeline_marks WHERE store = ?1 AND stage = ?2",
                &[StateOwner::ShardSplits.stored_name().into()],
            )?;
            receipts
                .iter()
                .try_for_each(|(sequence, outcome)| transaction.save_receipt(*sequence, outcome))?;
            transaction.update_run(|run| run.delivery_started = true)?;
            transaction.release(&Release { commit, counts, entries, rejects, is_incremental })?;
            if commit.last { Ok(()) } else { transaction.end_run(status) }
        })
    }
}
