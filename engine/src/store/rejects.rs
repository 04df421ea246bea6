//! The store's list of the rejects that are still owed.

use rusqlite::{OptionalExtension, Transaction, params};

use super::{Commit, PastRun, Step, Store};
use crate::{
    Result,
    replay::{Group, Register, Settled},
};

impl Store {
    /// Oldest first.
    pub(crate) fn rejects(&self) -> Result<Vec<Group>> {
        self.transact(|store| {
            let mut statement = store.prepare("SELECT number, entry FROM rejects ORDER BY number")?;
            let rows = statement.query_map([], |row| Ok((row.get(0)?, row.get::<_, String>(1)?)))?;
            let group = |row: rusqlite::Result<(i64, String)>| {
                let (number, entry) = row?;
                Ok(Group { number, ..serde_json::from_str(&entry)? })
            };
            rows.map(group).collect()
        })
    }

    pub(crate) fn dismiss(&self, settled: &[Settled]) -> Result<()> {
        self.transact(|store| settle(store, settled))
    }
}

fn settle(store: &Transaction<'_>, settled: &[Settled]) -> Step<()> {
    for (number, positions) in settled {
        let select = "SELECT entry FROM rejects WHERE number = ?1";
        let Some(entry) = store.query_row(select, [number], |row| row.get::<_, String>(0)).optional()? else {
            continue;
        };
        let mut group: Group = serde_json::from_str(&entry)?;
        group.positions.retain(|position| positions.binary_search(position).is_err());
        if group.positions.is_empty() {
            store.execute("DELETE FROM rejects WHERE number = ?1", [number])?;
        } else {
            let entry = serde_json::to_string(&group)?;
            store.execute("UPDATE rejects SET entry = ?2 WHERE number = ?1", params![number, entry])?;
        }
    }
    Ok(())
}

/// Part of a commit's release. Those that the run reads anew go only when it has succeeded.
pub(super) fn register(
    store: &Transaction<'_>,
    run: &PastRun,
    commit: &Commit,
    register: &Register,
) -> Step<()> {
    settle(store, &commit.settled)?;
    let first = run.first_sequence as i64;
    let mut flag =
        store.prepare("UPDATE rejects SET is_read_anew = 1 WHERE source = ?1 AND sequence < ?2")?;
    register.read_anew.iter().try_for_each(|source| flag.execute(params![source, first]).map(drop))?;
    let mut insert =
        store.prepare("INSERT INTO rejects (sequence, source, location, entry) VALUES (?1, ?2, ?3, ?4)")?;
    for group in &register.groups {
        insert.execute(params![
            commit.sequence as i64,
            group.source_key(),
            group.location,
            serde_json::to_string(group)?
        ])?;
    }
    if commit.last {
        let delete = "DELETE FROM rejects WHERE is_read_anew = 1 OR (location = ?1 AND sequence < ?2)";
        store.execute(delete, params![register.replaced, first])?;
    }
    Ok(())
}

/// For a run that ends without its last commit.
pub(super) fn give_up(store: &Transaction<'_>, run: &PastRun) -> Step<()> {
    store.execute("UPDATE rejects SET is_read_anew = 0 WHERE is_read_anew = 1", [])?;
    if !run.touched {
        store.execute("DELETE FROM rejects WHERE sequence >= ?1", [run.first_sequence as i64])?;
    }
    Ok(())
}
