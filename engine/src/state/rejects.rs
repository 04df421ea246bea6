//! The store's list of outstanding rejects.

use pipeline_api::{Result, Source};

use crate::state::{
    backend::{Transaction, from_long, to_json, to_long},
    records::{
        commit::Commit,
        reject::{RejectGroup, RejectListUpdate, SettledRejects},
        run::RunRecord,
    },
    store::Store,
};

impl Store {
    /// Oldest first.
    pub(crate) fn rejects(&self) -> Result<Vec<RejectGroup>> {
        self.transact(|transaction| {
            let rows = transaction
                .rows("SELECT number, entry FROM _pipeline_rejects WHERE store = ?1 ORDER BY number", &[])?;
            rows.iter()
                .map(|row| Ok(RejectGroup { number: from_long(&row[0]), ..transaction.parse(&row[1])? }))
                .collect()
        })
    }

    /// The sources that a replay would have to read, for the listed rejects and for those that `update` is about to
    /// add.
    pub(crate) fn sources_needed_for_replay(&self, update: &RejectListUpdate) -> Result<Vec<Source>> {
        Ok(self.rejects()?.iter().chain(&update.groups).filter_map(RejectGroup::needed_source).collect())
    }

    pub(crate) fn dismiss(&self, settled: &[SettledRejects]) -> Result<()> {
        self.transact(|transaction| transaction.settle(settled))
    }
}

impl Transaction<'_> {
    fn settle(&mut self, settled: &[SettledRejects]) -> Result<()> {
        const GROUP: &str = "WHERE store = ?1 AND number = ?2";
        for (number, positions) in settled {
            let found = self.json::<RejectGroup>(
                &format!("SELECT entry FROM _pipeline_rejects {GROUP}"),
                &[to_long(*number)],
            )?;
            for mut group in found {
                group.positions.retain(|position| positions.binary_search(position).is_err());
                if group.positions.is_empty() {
                    self.execute(&format!("DELETE FROM _pipeline_rejects {GROUP}"), &[to_long(*number)])?;
                } else {
                    self.execute(
                        &format!("UPDATE _pipeline_rejects SET entry = ?3 {GROUP}"),
                        &[to_long(*number), to_json(&group)?],
                    )?;
                }
            }
        }
        Ok(())
    }

    /// Part of a commit's release. The earlier rejects of a source that is read anew are only flagged at first, and are
    /// deleted with the run's last commit.
    pub(super) fn update_reject_list(
        &mut self,
        run: &RunRecord,
        commit: &Commit,
        update: &RejectListUpdate,
    ) -> Result<()> {
        self.settle(&commit.settled)?;
        let first = to_long(run.first_sequence);
        let earlier = "SELECT DISTINCT source FROM _pipeline_rejects WHERE store = ?1 AND sequence < ?2 AND is_read_anew = 0";
        for source in self.rows(earlier, &[first.borrowed()])?.into_iter().flatten() {
            if source.as_str().is_some_and(|source| update.read_anew.contains(source)) {
                let flag = "UPDATE _pipeline_rejects SET is_read_anew = 1 WHERE store = ?1 AND source = ?2 AND sequence < ?3";
                self.execute(flag, &[source, first.clone()])?;
            }
        }
        for group in &update.groups {
            let insert = "INSERT INTO _pipeline_rejects VALUES
                      (?1, (SELECT coalesce(max(number), 0) + 1 FROM _pipeline_rejects WHERE store = ?1), ?2, ?3, ?4, 0, ?5)";
            self.execute(
                insert,
                &[
                    to_long(commit.sequence),
                    group.source_key().into(),
                    group.location.as_str().into(),
                    to_json(group)?,
                ],
            )?;
        }
        if commit.last {
            let delete = "DELETE FROM _pipeline_rejects WHERE store = ?1 AND (is_read_anew = 1 OR (location = ?2 AND sequence < ?3))";
            self.execute(delete, &[update.replaced.as_str().into(), first])?;
        }
        Ok(())
    }

    /// For a run that ends without its last commit: the flagged rejects stay outstanding. If the run delivered nothing,
    /// its own rejects go, since the next run will meet them again.
    pub(super) fn roll_back_reject_list(&mut self, run: &RunRecord) -> Result<()> {
        self.execute(
            "UPDATE _pipeline_rejects SET is_read_anew = 0 WHERE store = ?1 AND is_read_anew = 1",
            &[],
        )?;
        if !run.delivery_started {
            self.execute(
                "DELETE FROM _pipeline_rejects WHERE store = ?1 AND sequence >= ?2",
                &[to_long(run.first_sequence)],
            )?;
        }
        Ok(())
    }
}
