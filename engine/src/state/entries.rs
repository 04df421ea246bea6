//! The stages' state entries. Each is saved with the sequence number of its commit, so that it can be undone with it.

use std::collections::BTreeMap;

use pipeline_api::{Result, StageState, StateEntries, StateEntry};
use pipeline_data::Value;

use crate::state::{
    backend::{Transaction, from_long, from_text, to_long},
    owner::{OwnedEntry, StateOwner},
    store::Store,
};

const ENTRIES_PER_STATEMENT: usize = 200;

impl Transaction<'_> {
    pub(super) fn save_entries(&mut self, sequence: u64, entries: &[OwnedEntry]) -> Result<()> {
        // One statement may not upsert a key twice, so only the last value of each is written.
        let latest: BTreeMap<(String, &str), &str> = entries
            .iter()
            .map(|(owner, entry)| ((owner.stored_name(), &*entry.key), &*entry.value))
            .collect();
        let cells: Vec<&str> =
            latest.iter().flat_map(|((owner, key), value)| [owner.as_str(), key, value]).collect();
        for cells in cells.chunks(3 * ENTRIES_PER_STATEMENT) {
            let row = |first: usize| format!("(?1, ?{first}, ?{}, ?2, ?{})", first + 1, first + 2);
            let rows: Vec<String> = (3..3 + cells.len()).step_by(3).map(row).collect();
            let insert = format!(
                "INSERT INTO _pipeline_marks VALUES {} ON CONFLICT (store, stage, key, sequence) DO UPDATE SET value = excluded.value",
                rows.join(", ")
            );
            let values: Vec<Value<'_>> =
                [to_long(sequence)].into_iter().chain(cells.iter().map(|cell| (*cell).into())).collect();
            self.execute(&insert, &values)?;
        }
        Ok(())
    }
}

impl Store {
    /// The entries of each origin that has saved any.
    pub(crate) fn origin_entries(&self) -> Result<Vec<StateEntries>> {
        let owners = self.state_owners()?;
        owners
            .iter()
            .filter(|owner| matches!(owner, StateOwner::Origin(_)))
            .map(|owner| self.entries(owner))
            .collect()
    }

    /// The owner's entries. Those from `first_sequence` on count as this run's, and the others as earlier runs'.
    pub(crate) fn state(&self, owner: &StateOwner, first_sequence: u64) -> Result<StageState> {
        self.state_as_of(owner, first_sequence, u64::MAX)
    }

    /// The latest value of each of the owner's entries, whichever run saved it.
    pub(crate) fn entries(&self, owner: &StateOwner) -> Result<StateEntries> {
        Ok(self.state(owner, 0)?.this_run)
    }

    /// Like [`Self::state`], but without the entries of the commits after `last_sequence`.
    pub(crate) fn state_as_of(
        &self,
        owner: &StateOwner,
        first_sequence: u64,
        last_sequence: u64,
    ) -> Result<StageState> {
        let select = "SELECT sequence, key, value FROM _pipeline_marks
                      WHERE store = ?1 AND stage = ?2 AND sequence <= ?3 ORDER BY sequence";
        let parameters = [owner.stored_name().into(), to_long(last_sequence)];
        let mut state = StageState::default();
        for row in self.transact(|transaction| transaction.rows(select, &parameters))? {
            let entries =
                if from_long(&row[0]) < first_sequence { &mut state.earlier } else { &mut state.this_run };
            entries.insert(from_text(row[1].borrowed()), from_text(row[2].borrowed()));
        }
        Ok(state)
    }

    pub(crate) fn state_owners(&self) -> Result<Vec<StateOwner>> {
        let select = "SELECT DISTINCT stage FROM _pipeline_marks WHERE store = ?1";
        let rows = self.transact(|transaction| transaction.rows(select, &[]))?;
        Ok(rows.into_iter().flatten().map(|name| StateOwner::from_stored_name(&from_text(name))).collect())
    }

    pub(crate) fn move_entries(&self, from: &StateOwner, to: &StateOwner) -> Result<()> {
        let update = "UPDATE _pipeline_marks SET stage = ?3 WHERE store = ?1 AND stage = ?2";
        self.transact(|transaction| {
            transaction.execute(update, &[from.stored_name().into(), to.stored_name().into()])
        })
    }

    /// For a job's journal: the entries that [`Self::save_mark`] has saved under this name.
    pub fn journal_entries(&self, name: &str, first_sequence: u64) -> Result<StageState> {
        self.state(&StateOwner::Stage(name.into()), first_sequence)
    }

    /// For a job's journal, which has no commits: saves an entry in a transaction of its own.
    pub fn save_journal_entry(&self, name: &str, entry: StateEntry, sequence: u64) -> Result<()> {
        self.transact(|transaction| {
            transaction.save_entries(sequence, &[(StateOwner::Stage(name.into()), entry)])
        })
    }
}
