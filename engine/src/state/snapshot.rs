//! Takes a pipeline's progress out of the store, and puts other progress in its place.

use std::collections::{BTreeMap, HashSet};

use pipeline_api::{Result, RunError, StateEntry, state_root};
use serde::{Deserialize, Serialize};

use crate::state::{
    backend::{Transaction, from_long, from_text, to_json, to_long},
    commits::Release,
    owner::StateOwner,
    records::{
        commit::Commit,
        reject::{RejectGroup, SettledRejects},
        run::{RunRecord, RunStatus},
    },
    store::Store,
};

/// A state entry as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedEntry {
    pub owner: String,
    pub key: String,
    pub sequence: u64,
    pub value: String,
}

/// A group of outstanding rejects as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedRejects {
    pub number: u64,
    pub sequence: u64,
    /// A [`RejectGroup`] as JSON.
    pub group: String,
}

impl SavedRejects {
    pub(crate) fn parse(&self) -> Result<RejectGroup> {
        serde_json::from_str(&self.group).map_err(RunError::internal)
    }

    pub(crate) fn with_group(&self, group: &RejectGroup) -> Result<Self> {
        Ok(Self { group: serde_json::to_string(group).map_err(RunError::internal)?, ..*self })
    }
}

/// The state entries and the outstanding rejects of a pipeline, or those of some of its commits.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// A later entry replaces one with the same owner and key.
    pub entries: Vec<SavedEntry>,
    pub rejects: Vec<SavedRejects>,
}

impl Snapshot {
    pub(crate) fn settle(&mut self, settled: &[SettledRejects]) -> Result<()> {
        let settled: BTreeMap<u64, &SettledRejects> = settled.iter().map(|gone| (gone.group, gone)).collect();
        for saved in std::mem::take(&mut self.rejects) {
            let Some(gone) = settled.get(&saved.number) else {
                self.rejects.push(saved);
                continue;
            };
            let mut group = saved.parse()?;
            group.settle(gone);
            if !group.is_spent() {
                self.rejects.push(saved.with_group(&group)?);
            }
        }
        Ok(())
    }
}

/// Reads the store at one moment.
pub(crate) struct StoreView<'a, 'b>(&'a mut Transaction<'b>);

impl StoreView<'_, '_> {
    /// The entries of the stages that the commits from `first` to `last` have saved, oldest first.
    pub(crate) fn entries(&mut self, first: u64, last: u64) -> Result<Vec<SavedEntry>> {
        let select = "SELECT stage, key, sequence, value FROM _pipeline_marks
                      WHERE store = ?1 AND sequence >= ?2 AND sequence <= ?3 ORDER BY sequence";
        let rows = self.0.rows(select, &[to_long(first), to_long(last)])?;
        let entries = rows.iter().map(|row| SavedEntry {
            owner: from_text(row[0].borrowed()),
            key: from_text(row[1].borrowed()),
            sequence: from_long(&row[2]),
            value: from_text(row[3].borrowed()),
        });
        let is_of_stage = |entry: &SavedEntry| {
            matches!(StateOwner::from_stored_name(&entry.owner), StateOwner::Origin(_) | StateOwner::Stage(_))
        };
        // A value that has been replaced may be one that an earlier release saved, and that no target is to see.
        let mut seen = HashSet::new();
        let is_latest = |entry: &SavedEntry| seen.insert((entry.owner.clone(), entry.key.clone()));
        let mut latest: Vec<SavedEntry> = entries.rev().filter(is_of_stage).filter(is_latest).collect();
        latest.reverse();
        Ok(latest)
    }

    /// The outstanding rejects of the commits from `first` on.
    pub(crate) fn rejects(&mut self, first: u64) -> Result<Vec<SavedRejects>> {
        let select = "SELECT number, sequence, entry FROM _pipeline_rejects WHERE store = ?1 AND sequence >= ?2 ORDER BY number";
        let rows = self.0.rows(select, &[to_long(first)])?;
        let saved = rows.iter().map(|row| SavedRejects {
            number: from_long(&row[0]),
            sequence: from_long(&row[1]),
            group: from_text(row[2].borrowed()),
        });
        Ok(saved.collect())
    }

    /// Whether the stage has saved an entry in the commits from `first` to `last`.
    pub(crate) fn has_entries(&mut self, stage: &str, first: u64, last: u64) -> Result<bool> {
        let select = "SELECT key FROM _pipeline_marks WHERE store = ?1 AND stage = ?2 AND sequence >= ?3 AND sequence <= ?4 LIMIT 1";
        Ok(!self.0.rows(select, &[stage.into(), to_long(first), to_long(last)])?.is_empty())
    }

    pub(crate) fn last_sequence(&mut self) -> Result<u64> {
        self.0.last_sequence()
    }

    pub(crate) fn latest_run(&mut self) -> Result<Option<RunRecord>> {
        self.0.latest_run()
    }
}

/// What takes the place of a store's progress.
pub(crate) struct Import<'a> {
    pub snapshot: &'a Snapshot,
    /// The new state id has the same root as this one, so that the ledgers know the rows for this pipeline's.
    pub state_id: &'a str,
    /// The last commit that the snapshot covers.
    pub sequence: u64,
    /// A run to add to the list. If it is unfinished, it can then be resumed.
    pub run: Option<RunRecord>,
    /// The entries of [`StateOwner::Copies`].
    pub copies: Vec<StateEntry>,
}

impl Transaction<'_> {
    pub(super) fn save_copies(&mut self, copies: &[StateEntry]) -> Result<()> {
        self.save_entries(0, &StateOwner::Copies.own(copies.iter().cloned()).collect::<Vec<_>>())
    }

    fn insert_snapshot(&mut self, snapshot: &Snapshot) -> Result<()> {
        let latest: BTreeMap<_, _> =
            snapshot.entries.iter().map(|entry| ((&entry.owner, &entry.key), entry)).collect();
        let mut by_sequence: BTreeMap<u64, Vec<_>> = BTreeMap::new();
        for SavedEntry { owner, key, sequence, value } in latest.into_values() {
            let entry = StateEntry { key: key.clone(), value: value.clone() };
            by_sequence.entry(*sequence).or_default().push((StateOwner::from_stored_name(owner), entry));
        }
        by_sequence.iter().try_for_each(|(sequence, entries)| self.save_entries(*sequence, entries))?;
        for saved in &snapshot.rejects {
            let group = saved.parse()?;
            let row = [
                to_long(saved.number),
                to_long(saved.sequence),
                group.source_key().into(),
                group.location.as_str().into(),
                saved.group.as_str().into(),
            ];
            self.execute("INSERT INTO _pipeline_rejects VALUES (?1, ?2, ?3, ?4, ?5, 0, ?6)", &row)?;
        }
        Ok(())
    }

    /// A run that had read all its input gets a last commit with no chunks, whose delivery ends the run.
    fn insert_run(&mut self, run: RunRecord) -> Result<()> {
        let (first_sequence, needs_end) =
            (run.first_sequence, run.read_all && run.status == RunStatus::Unfinished);
        if self.latest_run()?.is_none_or(|latest| latest.id != run.id) {
            self.start_run(run.clone())?;
        }
        self.update_run(|listed| *listed = RunRecord { first_sequence, ..run })?;
        if needs_end {
            self.execute("UPDATE _pipeline_stores SET sequence = sequence + 1 WHERE store = ?1", &[])?;
            let commit = Commit { sequence: self.last_sequence()?, last: true, ..Commit::default() };
            let row = [to_long(commit.sequence), to_json(&commit)?];
            self.execute("INSERT INTO _pipeline_commits VALUES (?1, ?2, ?3)", &row)?;
        }
        Ok(())
    }
}

impl Store {
    /// Shows the store as it is or, given a release, as it will be after that. Nothing changes.
    pub(crate) fn view<T>(
        &self,
        release: Option<&Release<'_>>,
        look: impl FnOnce(&mut StoreView<'_, '_>) -> Result<T>,
    ) -> Result<T> {
        self.transact_and_undo(|transaction| {
            if let Some(release) = release {
                transaction.release(release)?;
            }
            look(&mut StoreView(transaction))
        })
    }

    pub(crate) fn snapshot(&self) -> Result<Snapshot> {
        self.view(None, |view| {
            Ok(Snapshot { entries: view.entries(0, u64::MAX)?, rejects: view.rejects(0)? })
        })
    }

    /// Saves entries of [`StateOwner::Copies`], which belong to no commit.
    pub(crate) fn save_copies(&self, copies: &[StateEntry]) -> Result<()> {
        self.transact(|transaction| transaction.save_copies(copies))
    }

    /// Replaces all the store's progress in one transaction. The store must have no unfinished run.
    pub(crate) fn import(&self, import: Import<'_>) -> Result<()> {
        let state_id =
            format!("{}+{}", state_root(import.state_id), &uuid::Uuid::new_v4().simple().to_string()[..16]);
        let spool = self.spool_name()?;
        self.transact(|transaction| {
            let sequence = to_long(import.sequence.max(transaction.last_sequence()?));
            let update = "UPDATE _pipeline_stores SET lineage = ?2, sequence = ?3 WHERE store = ?1";
            transaction.execute(update, &[state_id.as_str().into(), sequence])?;
            transaction.empty(&["commits", "marks", "receipts", "rejects"])?;
            transaction.insert_snapshot(import.snapshot)?;
            transaction.save_copies(&import.copies)?;
            import.run.map_or(Ok(()), |run| transaction.insert_run(RunRecord { spool, ..run }))
        })?;
        self.set_state_id(state_id);
        Ok(())
    }
}
