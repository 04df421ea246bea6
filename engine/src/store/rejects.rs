//! The store's list of the rejects that are still owed.

use pipeline_api::Result;

use super::{
    Commit, PastRun, Store,
    backend::{Transaction, json, long, number},
};
use crate::replay::{Group, Register, Settled};

impl Store {
    /// Oldest first.
    pub(crate) fn rejects(&self) -> Result<Vec<Group>> {
        self.transact(|store| {
            let rows = store
                .rows("SELECT number, entry FROM _pipeline_rejects WHERE store = ?1 ORDER BY number", &[])?;
            rows.iter().map(|row| Ok(Group { number: number(&row[0]), ..store.parse(&row[1])? })).collect()
        })
    }

    pub(crate) fn dismiss(&self, settled: &[Settled]) -> Result<()> {
        self.transact(|store| settle(store, settled))
    }
}

fn settle(store: &mut Transaction<'_>, settled: &[Settled]) -> Result<()> {
    const ONE: &str = "WHERE store = ?1 AND number = ?2";
    for (number, positions) in settled {
        let found =
            store.json::<Group>(&format!("SELECT entry FROM _pipeline_rejects {ONE}"), &[long(*number)])?;
        for mut group in found {
            group.positions.retain(|position| positions.binary_search(position).is_err());
            if group.positions.is_empty() {
                store.execute(&format!("DELETE FROM _pipeline_rejects {ONE}"), &[long(*number)])?;
            } else {
                store.execute(
                    &format!("UPDATE _pipeline_rejects SET entry = ?3 {ONE}"),
                    &[long(*number), json(&group)?],
                )?;
            }
        }
    }
    Ok(())
}

/// Part of a commit's release. Those that the run reads anew go only when it has succeeded.
pub(super) fn register(
    store: &mut Transaction<'_>,
    run: &PastRun,
    commit: &Commit,
    register: &Register,
) -> Result<()> {
    settle(store, &commit.settled)?;
    let first = long(run.first_sequence);
    let earlier = "SELECT DISTINCT source FROM _pipeline_rejects WHERE store = ?1 AND sequence < ?2 AND is_read_anew = 0";
    for source in store.rows(earlier, &[first.borrowed()])?.into_iter().flatten() {
        if source.as_str().is_some_and(|source| register.read_anew.contains(source)) {
            let flag = "UPDATE _pipeline_rejects SET is_read_anew = 1 WHERE store = ?1 AND source = ?2 AND sequence < ?3";
            store.execute(flag, &[source, first.clone()])?;
        }
    }
    for group in &register.groups {
        let insert = "INSERT INTO _pipeline_rejects VALUES
                      (?1, (SELECT coalesce(max(number), 0) + 1 FROM _pipeline_rejects WHERE store = ?1), ?2, ?3, ?4, 0, ?5)";
        store.execute(
            insert,
            &[long(commit.sequence), group.source_key().into(), group.location.as_str().into(), json(group)?],
        )?;
    }
    if commit.last {
        let delete = "DELETE FROM _pipeline_rejects WHERE store = ?1 AND (is_read_anew = 1 OR (location = ?2 AND sequence < ?3))";
        store.execute(delete, &[register.replaced.as_str().into(), first])?;
    }
    Ok(())
}

/// For a run that ends without its last commit.
pub(super) fn give_up(store: &mut Transaction<'_>, run: &PastRun) -> Result<()> {
    store.execute(
        "UPDATE _pipeline_rejects SET is_read_anew = 0 WHERE store = ?1 AND is_read_anew = 1",
        &[],
    )?;
    if !run.touched {
        store.execute(
            "DELETE FROM _pipeline_rejects WHERE store = ?1 AND sequence >= ?2",
            &[long(run.first_sequence)],
        )?;
    }
    Ok(())
}
