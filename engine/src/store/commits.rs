//! A commit's way through the store: sealed with its marks, receipted, and released.

use std::collections::BTreeMap;

use jiff::Timestamp;
use pipeline_api::{Outcome, Result, StageState, StateEntry, Tally};
use pipeline_data::Value;

use super::{
    Commit, RunStatus, Store,
    backend::{Transaction, json, long, number, text},
    empty, last_sequence, latest_run, rejects, update_run,
};
use crate::replay::Register;

const MARKS_PER_STATEMENT: usize = 200;

/// Each mark comes with its stage.
pub(super) fn save_marks(
    store: &mut Transaction<'_>,
    sequence: u64,
    marks: &[(String, StateEntry)],
) -> Result<()> {
    let latest: BTreeMap<[&str; 2], &str> =
        marks.iter().map(|(stage, mark)| ([&**stage, &*mark.key], &*mark.value)).collect();
    let cells: Vec<&str> = latest.into_iter().flat_map(|([stage, key], value)| [stage, key, value]).collect();
    cells.chunks(3 * MARKS_PER_STATEMENT).try_for_each(|cells| {
        let row = |first: usize| format!("(?1, ?{first}, ?{}, ?2, ?{})", first + 1, first + 2);
        let rows: Vec<String> = (3..3 + cells.len()).step_by(3).map(row).collect();
        let insert = format!(
            "INSERT INTO _pipeline_marks VALUES {} ON CONFLICT (store, stage, key, sequence) DO UPDATE SET value = excluded.value",
            rows.join(", ")
        );
        let values: Vec<Value<'_>> = [long(sequence)].into_iter().chain(cells.iter().map(|cell| (*cell).into())).collect();
        store.execute(&insert, &values)
    })
}

pub(super) fn save_receipt(store: &mut Transaction<'_>, sequence: u64, outcome: &Outcome) -> Result<()> {
    store.execute(
        "INSERT INTO _pipeline_receipts VALUES (?1, ?2, ?3) ON CONFLICT (store, stage) DO UPDATE SET receipt = excluded.receipt",
        &[outcome.stage.as_str().into(), json(&(sequence, outcome))?],
    )
}

fn undelivered(store: &mut Transaction<'_>) -> Result<Vec<Commit>> {
    store.json("SELECT sealed FROM _pipeline_commits WHERE store = ?1 ORDER BY sequence", &[])
}

pub(super) fn release(
    store: &mut Transaction<'_>,
    commit: &Commit,
    counts: &Tally,
    marks: &[(String, StateEntry)],
    register: &Register,
    incremental: bool,
) -> Result<()> {
    let sequence = long(commit.sequence);
    store.execute(
        "DELETE FROM _pipeline_commits WHERE store = ?1 AND sequence = ?2",
        &[sequence.borrowed()],
    )?;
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
        store.execute(
            "DELETE FROM _pipeline_marks WHERE store = ?1 AND sequence < ?2",
            &[long(run.first_sequence)],
        )?;
    }
    // An untouched run can still be undone, back to the marks from before it.
    let oldest = if run.touched || commit.last { 0 } else { run.first_sequence };
    let superseded = "DELETE FROM _pipeline_marks WHERE store = ?1 AND sequence >= ?2 AND sequence < ?3
                      AND (stage, key) IN (SELECT stage, key FROM _pipeline_marks WHERE store = ?1 AND sequence = ?3)";
    store.execute(superseded, &[long(oldest), sequence])
}

pub(super) fn end_run(store: &mut Transaction<'_>, status: RunStatus) -> Result<()> {
    let run =
        update_run(store, |run| (run.status, run.ended) = (status, Some(Timestamp::now().as_second())))?;
    let sealed = "SELECT sequence FROM _pipeline_commits WHERE store = ?1";
    store
        .execute(&format!("DELETE FROM _pipeline_marks WHERE store = ?1 AND sequence IN ({sealed})"), &[])?;
    rejects::give_up(store, &run)?;
    if !run.touched {
        store.execute(
            "DELETE FROM _pipeline_marks WHERE store = ?1 AND sequence >= ?2",
            &[long(run.first_sequence)],
        )?;
    }
    empty(store, &["commits"])
}

impl Store {
    /// Marks from `first_sequence` on are this run's.
    pub fn progress(&self, stage: &str, first_sequence: u64) -> Result<StageState> {
        self.progress_until(stage, first_sequence, u64::MAX)
    }

    /// Without the marks of commits after `last`.
    pub(crate) fn progress_until(&self, stage: &str, first_sequence: u64, last: u64) -> Result<StageState> {
        let select = "SELECT sequence, key, value FROM _pipeline_marks
                      WHERE store = ?1 AND stage = ?2 AND sequence <= ?3 ORDER BY sequence";
        let mut progress = StageState::default();
        for row in self.transact(|store| store.rows(select, &[stage.into(), long(last)]))? {
            let marks =
                if number(&row[0]) < first_sequence { &mut progress.earlier } else { &mut progress.this_run };
            marks.insert(text(row[1].borrowed()), text(row[2].borrowed()));
        }
        Ok(progress)
    }

    /// The names under which marks are saved.
    pub(crate) fn mark_owners(&self) -> Result<Vec<String>> {
        let rows = self.transact(|store| {
            store.rows("SELECT DISTINCT stage FROM _pipeline_marks WHERE store = ?1", &[])
        })?;
        Ok(rows.into_iter().flatten().map(text).collect())
    }

    /// For progress that belongs to no commit.
    pub fn save_mark(&self, owner: &str, mark: StateEntry, sequence: u64) -> Result<()> {
        self.transact(|store| save_marks(store, sequence, &[(owner.into(), mark)]))
    }

    pub(crate) fn move_marks(&self, from: &str, to: &str) -> Result<()> {
        let update = "UPDATE _pipeline_marks SET stage = ?3 WHERE store = ?1 AND stage = ?2";
        self.transact(|store| store.execute(update, &[from.into(), to.into()]))
    }

    /// The commit point. It gives the commit its sequence number.
    pub(crate) fn seal(&self, commit: &mut Commit, marks: &[(String, StateEntry)]) -> Result<()> {
        self.transact(|store| {
            store.execute("UPDATE _pipeline_stores SET sequence = sequence + 1 WHERE store = ?1", &[])?;
            commit.sequence = last_sequence(store)?;
            store.execute(
                "INSERT INTO _pipeline_commits VALUES (?1, ?2, ?3)",
                &[long(commit.sequence), json(commit)?],
            )?;
            save_marks(store, commit.sequence, marks)?;
            update_run(store, |run| run.read_all = commit.last).map(drop)
        })
    }

    /// Saves a sealed commit that has grown.
    pub(crate) fn reseal(&self, commit: &Commit, marks: &[(String, StateEntry)]) -> Result<()> {
        self.transact(|store| {
            let update = "UPDATE _pipeline_commits SET sealed = ?3 WHERE store = ?1 AND sequence = ?2";
            store.execute(update, &[long(commit.sequence), json(commit)?])?;
            save_marks(store, commit.sequence, marks)
        })
    }

    /// Sealed and not yet delivered, oldest first.
    pub(crate) fn undelivered(&self) -> Result<Vec<Commit>> {
        self.transact(undelivered)
    }

    /// The current run's counts over all its sealed commits.
    pub(crate) fn sealed_counts(&self) -> Result<Tally> {
        self.transact(|store| {
            let mut total = latest_run(store)?.map(|run| run.counts).unwrap_or_default();
            undelivered(store)?.iter().for_each(|commit| total.merge(&commit.counts));
            Ok(total)
        })
    }

    /// For each destination, the last commit from which it is known to have taken rows.
    pub(crate) fn receipts(&self) -> Result<Vec<(u64, Outcome)>> {
        self.transact(|store| store.json("SELECT receipt FROM _pipeline_receipts WHERE store = ?1", &[]))
    }

    pub(crate) fn save_receipts(&self, sequence: u64, outcomes: &[&Outcome]) -> Result<()> {
        self.transact(|store| outcomes.iter().try_for_each(|outcome| save_receipt(store, sequence, outcome)))
    }

    /// Records that every target has the commit. The last one ends the run.
    pub(crate) fn release(
        &self,
        commit: &Commit,
        counts: &Tally,
        marks: &[(String, StateEntry)],
        register: &Register,
        incremental: bool,
    ) -> Result<()> {
        self.transact(|store| release(store, commit, counts, marks, register, incremental))
    }

    /// Ends the current run without a last commit, and forgets all of it that was not delivered.
    pub fn end_run(&self, status: RunStatus) -> Result<()> {
        self.transact(|store| end_run(store, status))
    }
}
