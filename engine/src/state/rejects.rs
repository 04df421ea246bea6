//! The store's list of rejects.

use std::collections::HashMap;

use pipeline_api::{ProcessorProperties, Result, Source, StateEntry};

use crate::state::{
    backend::{Transaction, from_long, from_text, to_json, to_long},
    owner::{OwnedEntry, StateOwner},
    records::{
        commit::Commit,
        reject::{Fate, FileRead, LoadedPart, RejectGroup, RejectListUpdate, SettledRejects, source_key},
        run::RunRecord,
    },
    store::Store,
};

/// The values of the column `is_read_anew`, besides 0. They say what the success of the present run does to a group.
const TO_SETTLE: u64 = 1;
const TO_SUPERSEDE: u64 = 2;

impl Store {
    /// Every group, outstanding or not, oldest first.
    pub(crate) fn rejects(&self) -> Result<Vec<RejectGroup>> {
        self.transact(|transaction| transaction.reject_groups("", &[]))
    }

    /// The sources that a replay would have to read, for the listed rejects and for those that `update` is about to
    /// add.
    pub(crate) fn sources_needed_for_replay(&self, update: &RejectListUpdate) -> Result<Vec<Source>> {
        Ok(self.rejects()?.iter().chain(&update.groups).filter_map(RejectGroup::needed_source).collect())
    }

    pub(crate) fn dismiss(&self, settled: &[SettledRejects]) -> Result<()> {
        self.transact(|transaction| {
            transaction.settle(settled)?;
            transaction.drop_spent_groups()
        })
    }

    /// Takes `corrected` for the version of a file that was loaded, in the place of `loaded`. The two must differ only
    /// in their rejected records. `entries` are those by which the origin does the same.
    pub(crate) fn adopt_version(
        &self,
        loaded: &Source,
        corrected: &Source,
        entries: &[OwnedEntry],
    ) -> Result<()> {
        self.transact(|transaction| {
            for mut group in transaction.reject_groups("AND source = ?2", &[source_key(loaded).into()])? {
                group.source = corrected.clone();
                group.route.is_corrected = false;
                // What the file says takes the place of any earlier correction.
                group.earlier_locations.clear();
                transaction.save_reject_group(&group)?;
            }
            // The entries are newer than every commit, as the copies of the state must be able to tell.
            transaction
                .execute("UPDATE _pipeline_stores SET sequence = sequence + 1 WHERE store = ?1", &[])?;
            let sequence = transaction.last_sequence()?;
            transaction.save_entries(sequence, entries)
        })
    }
}

impl Transaction<'_> {
    /// The groups that meet a further condition, oldest first.
    fn reject_groups(
        &mut self,
        and: &str,
        parameters: &[pipeline_data::Value<'_>],
    ) -> Result<Vec<RejectGroup>> {
        let select =
            format!("SELECT number, entry FROM _pipeline_rejects WHERE store = ?1 {and} ORDER BY number");
        let rows = self.rows(&select, parameters)?;
        rows.iter()
            .map(|row| Ok(RejectGroup { number: from_long(&row[0]), ..self.parse(&row[1])? }))
            .collect()
    }

    fn save_reject_group(&mut self, group: &RejectGroup) -> Result<()> {
        self.execute(
            "UPDATE _pipeline_rejects SET source = ?3, entry = ?4 WHERE store = ?1 AND number = ?2",
            &[to_long(group.number), group.source_key().into(), to_json(group)?],
        )
    }

    fn settle(&mut self, settled: &[SettledRejects]) -> Result<()> {
        for rejects in settled {
            for mut group in self.reject_groups("AND number = ?2", &[to_long(rejects.group)])? {
                group.settle(rejects);
                self.save_reject_group(&group)?;
            }
        }
        Ok(())
    }

    fn drop_spent_groups(&mut self) -> Result<()> {
        let groups = self.reject_groups("", &[])?;
        let may_replay = groups.iter().any(RejectGroup::is_outstanding);
        // A later run must know of a correction too, before it reads that file again to keep the order.
        let is_needed = |group: &RejectGroup| {
            !group.positions.is_empty()
                || group.was_replayed
                || may_replay
                || (group.is_ordered && group.source.has_stable_positions() && !group.corrected.is_empty())
        };
        for group in groups.iter().filter(|group| group.is_spent() || !is_needed(group)) {
            self.execute(
                "DELETE FROM _pipeline_rejects WHERE store = ?1 AND number = ?2",
                &[to_long(group.number)],
            )?;
        }
        Ok(())
    }

    /// Part of a commit's release. The earlier rejects of a source that is read anew are only flagged at first, and are
    /// settled with the run's last commit.
    pub(super) fn update_reject_list(
        &mut self,
        run: &RunRecord,
        commit: &Commit,
        update: &RejectListUpdate,
    ) -> Result<()> {
        self.settle(&commit.settled)?;
        self.flag_read_anew(run, update)?;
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
        self.save_entries(commit.sequence, &forgetting_entries(update))?;
        if !commit.last {
            return Ok(());
        }
        let delete = "DELETE FROM _pipeline_rejects WHERE store = ?1 AND (is_read_anew = ?2 OR (location = ?3 AND sequence < ?4))";
        self.execute(
            delete,
            &[to_long(TO_SETTLE), update.replaced.as_str().into(), to_long(run.first_sequence)],
        )?;
        self.supersede_flagged()?;
        update.loaded_parts.iter().try_for_each(|(source, part)| self.save_loaded_part(source, part))?;
        let mut replayed = self.reject_groups("AND entry LIKE ?2", &[r#"%"was_replayed":true%"#.into()])?;
        replayed.retain(|_| !run.is_replay());
        for group in &replayed {
            self.save_reject_group(&RejectGroup { was_replayed: false, ..group.clone() })?;
        }
        if commit.settled.is_empty() && update.read_anew.is_empty() && replayed.is_empty() {
            Ok(())
        } else {
            self.drop_spent_groups()
        }
    }

    fn flag_read_anew(&mut self, run: &RunRecord, update: &RejectListUpdate) -> Result<()> {
        if update.read_anew.is_empty() {
            return Ok(());
        }
        let reads = update.read_anew.iter().filter_map(|read| serde_json::from_str::<FileRead>(read).ok());
        let mut files: HashMap<String, Vec<FileRead>> = HashMap::new();
        reads.for_each(|read| files.entry(read.name.clone()).or_default().push(read));
        let first = to_long(run.first_sequence);
        let earlier = "SELECT DISTINCT source FROM _pipeline_rejects WHERE store = ?1 AND sequence < ?2 AND is_read_anew = 0";
        for source in self.rows(earlier, &[first.borrowed()])?.into_iter().flatten().map(from_text) {
            let is_read = update.read_anew.contains(&source);
            let reads = source.rsplit_once('\n').and_then(|(name, _)| files.get(name));
            if !is_read && reads.is_none() {
                continue;
            }
            for group in
                self.reject_groups("AND source = ?2 AND sequence < ?3", &[source.into(), first.borrowed()])?
            {
                let has_fate = |fate| reads.into_iter().flatten().any(|read| read.fate_of(&group) == fate);
                let flag = if is_read || has_fate(Fate::Settled) {
                    TO_SETTLE
                } else if has_fate(Fate::Superseded) && !group.is_superseded {
                    TO_SUPERSEDE
                } else {
                    continue;
                };
                let update =
                    "UPDATE _pipeline_rejects SET is_read_anew = ?3 WHERE store = ?1 AND number = ?2";
                self.execute(update, &[to_long(group.number), to_long(flag)])?;
            }
        }
        Ok(())
    }

    fn supersede_flagged(&mut self) -> Result<()> {
        for group in self.reject_groups("AND is_read_anew = ?2", &[to_long(TO_SUPERSEDE)])? {
            self.save_reject_group(&RejectGroup { is_superseded: true, loaded_part: None, ..group })?;
        }
        self.clear_flags()
    }

    fn clear_flags(&mut self) -> Result<()> {
        self.execute(
            "UPDATE _pipeline_rejects SET is_read_anew = 0 WHERE store = ?1 AND is_read_anew <> 0",
            &[],
        )
    }

    fn save_loaded_part(&mut self, source: &str, part: &LoadedPart) -> Result<()> {
        let mut part = Some(part.clone());
        for group in self.reject_groups("AND source = ?2", &[source.into()])?.into_iter().rev() {
            let loaded_part = part.take();
            if loaded_part != group.loaded_part {
                self.save_reject_group(&RejectGroup { loaded_part, ..group })?;
            }
        }
        Ok(())
    }

    /// For a run that ends without its last commit: the flagged rejects stay outstanding. If the run delivered nothing,
    /// its own rejects go, since the next run will meet them again.
    pub(super) fn roll_back_reject_list(&mut self, run: &RunRecord) -> Result<()> {
        self.clear_flags()?;
        if !run.delivery_started {
            self.execute(
                "DELETE FROM _pipeline_rejects WHERE store = ?1 AND sequence >= ?2",
                &[to_long(run.first_sequence)],
            )?;
        }
        Ok(())
    }
}

/// The state entries that tell deduplicators of the update's rejects. An entry is named after its numbers, so it never
/// replaces one that says more.
fn forgetting_entries(update: &RejectListUpdate) -> Vec<OwnedEntry> {
    let entries = update.forgotten.iter().map(|(stage, numbers)| {
        let value = numbers.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
        let key = format!("{}{}", ProcessorProperties::REJECTED_ENTRY, &pipeline_api::digest(&value)[..16]);
        (StateOwner::Stage(stage.clone()), StateEntry { key, value })
    });
    entries.collect()
}
