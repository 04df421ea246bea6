//! A commit's way through the store: it is checkpointed, gains a receipt from each target, and is released.

use jiff::Timestamp;
use pipeline_api::{CountsByStage, Outcome, Result, StateEntry};

use crate::state::{
    backend::{Transaction, from_text, to_json, to_long},
    owner::{OwnedEntry, StateOwner, UNKNOWN_TOKEN},
    records::{commit::Commit, reject::RejectListUpdate, run::RunStatus},
    store::Store,
};

/// What the store records when every target has a commit.
pub(crate) struct Release<'a> {
    pub commit: &'a Commit,
    /// What to add to the run's counts: the commit's own, and those of its delivery.
    pub counts: &'a CountsByStage,
    /// The state entries that came about during delivery.
    pub entries: &'a [OwnedEntry],
    pub rejects: &'a RejectListUpdate,
    /// The run builds on the state of earlier runs. Otherwise its last commit deletes that state.
    pub is_incremental: bool,
}

impl Transaction<'_> {
    pub(super) fn save_receipt(&mut self, sequence: u64, outcome: &Outcome) -> Result<()> {
        self.execute(
            "INSERT INTO _pipeline_receipts VALUES (?1, ?2, ?3) ON CONFLICT (store, stage) DO UPDATE SET receipt = excluded.receipt",
            &[outcome.stage.as_str().into(), to_json(&(sequence, outcome))?],
        )
    }

    fn undelivered(&mut self) -> Result<Vec<Commit>> {
        self.json("SELECT sealed FROM _pipeline_commits WHERE store = ?1 ORDER BY sequence", &[])
    }

    pub(super) fn release(&mut self, release: &Release<'_>) -> Result<()> {
        let commit = release.commit;
        let sequence = to_long(commit.sequence);
        self.execute(
            "DELETE FROM _pipeline_commits WHERE store = ?1 AND sequence = ?2",
            &[sequence.borrowed()],
        )?;
        self.save_entries(commit.sequence, release.entries)?;
        let run = self.update_run(|run| {
            run.counts.merge(release.counts);
            if commit.last {
                run.status = RunStatus::Succeeded;
                run.ended = Some(Timestamp::now().as_second());
                run.error = None;
            }
        })?;
        self.update_reject_list(&run, commit, release.rejects)?;
        if commit.last && (run.full || !release.is_incremental) {
            self.execute(
                "DELETE FROM _pipeline_marks WHERE store = ?1 AND sequence < ?2 AND stage <> ?3",
                &[to_long(run.first_sequence), StateOwner::Copies.stored_name().into()],
            )?;
        }
        // Until its delivery starts a run can be undone, so the entries of earlier runs must stay.
        let oldest = if run.delivery_started || commit.last { 0 } else { run.first_sequence };
        let delete_replaced = "DELETE FROM _pipeline_marks WHERE store = ?1 AND sequence >= ?2 AND sequence < ?3
                      AND (stage, key) IN (SELECT stage, key FROM _pipeline_marks WHERE store = ?1 AND sequence = ?3)";
        self.execute(delete_replaced, &[to_long(oldest), sequence])
    }

    pub(super) fn end_run(&mut self, status: RunStatus) -> Result<()> {
        let run = self.update_run(|run| {
            run.status = status;
            run.ended = Some(Timestamp::now().as_second());
        })?;
        let undelivered = "SELECT sequence FROM _pipeline_commits WHERE store = ?1";
        self.execute(
            &format!("DELETE FROM _pipeline_marks WHERE store = ?1 AND sequence IN ({undelivered})"),
            &[],
        )?;
        self.roll_back_reject_list(&run)?;
        if !run.delivery_started {
            self.execute(
                "DELETE FROM _pipeline_marks WHERE store = ?1 AND sequence >= ?2",
                &[to_long(run.first_sequence)],
            )?;
        }
        self.empty(&["commits"])
    }
}

impl Store {
    /// The only commit point: saves the commit and the state entries in one transaction, and numbers the commit.
    pub(crate) fn save_checkpoint(&self, commit: &mut Commit, entries: &[OwnedEntry]) -> Result<()> {
        self.transact(|transaction| {
            transaction
                .execute("UPDATE _pipeline_stores SET sequence = sequence + 1 WHERE store = ?1", &[])?;
            commit.sequence = transaction.last_sequence()?;
            transaction.execute(
                "INSERT INTO _pipeline_commits VALUES (?1, ?2, ?3)",
                &[to_long(commit.sequence), to_json(commit)?],
            )?;
            transaction.save_entries(commit.sequence, entries)?;
            transaction.update_run(|run| run.read_all = commit.last).map(drop)
        })
    }

    /// Saves a checkpointed commit again, once the lane readers have added their output and their state entries.
    pub(crate) fn extend_checkpoint(&self, commit: &Commit, entries: &[OwnedEntry]) -> Result<()> {
        self.transact(|transaction| {
            let update = "UPDATE _pipeline_commits SET sealed = ?3 WHERE store = ?1 AND sequence = ?2";
            transaction.execute(update, &[to_long(commit.sequence), to_json(commit)?])?;
            transaction.save_entries(commit.sequence, entries)
        })
    }

    /// The commits that are checkpointed and not yet released, oldest first.
    pub(crate) fn undelivered(&self) -> Result<Vec<Commit>> {
        self.transact(|transaction| transaction.undelivered())
    }

    /// The latest run's counts over all its checkpointed commits, delivered or not.
    pub(crate) fn checkpointed_counts(&self) -> Result<CountsByStage> {
        self.transact(|transaction| {
            let mut total = transaction.latest_run()?.map(|run| run.counts).unwrap_or_default();
            transaction.undelivered()?.iter().for_each(|commit| total.merge(&commit.counts));
            Ok(total)
        })
    }

    /// For each destination, the sequence number and the outcome of the last commit from which it took rows.
    pub(crate) fn receipts(&self) -> Result<Vec<(u64, Outcome)>> {
        self.transact(|transaction| {
            transaction.json("SELECT receipt FROM _pipeline_receipts WHERE store = ?1", &[])
        })
    }

    pub(crate) fn save_receipts(&self, sequence: u64, outcomes: &[&Outcome]) -> Result<()> {
        self.transact(|transaction| {
            outcomes.iter().try_for_each(|outcome| transaction.save_receipt(sequence, outcome))
        })
    }

    /// Records that every target has the commit. The release of the last commit makes the run a success.
    /// `copies` are entries of [`StateOwner::Copies`].
    pub(crate) fn release(&self, release: &Release<'_>, copies: &[StateEntry]) -> Result<()> {
        self.transact(|transaction| {
            transaction.release(release).and_then(|()| transaction.save_copies(copies))
        })
    }

    /// Gives the latest run up. A destination among `holders` that has state entries in it has held its records back, and
    /// so lacks even the commits that were released. The run is then undone, and the copies say what each target has.
    pub(crate) fn give_up_run(&self, holders: &[&str]) -> Result<()> {
        self.transact(|transaction| {
            let first = to_long(transaction.latest_run()?.map_or(0, |run| run.first_sequence));
            let select = "SELECT DISTINCT stage FROM _pipeline_marks WHERE store = ?1 AND sequence >= ?2";
            let owners: Vec<String> =
                transaction.rows(select, &[first])?.into_iter().flatten().map(from_text).collect();
            if holders.iter().any(|holder| owners.iter().any(|owner| owner == holder))
                && transaction.latest_run()?.is_some_and(|run| run.delivery_started)
            {
                transaction.update_run(|run| run.delivery_started = false)?;
                let forget =
                    "UPDATE _pipeline_marks SET value = ?3 WHERE store = ?1 AND stage = ?2 AND value <> ''";
                transaction
                    .execute(forget, &[StateOwner::Copies.stored_name().into(), UNKNOWN_TOKEN.into()])?;
            }
            transaction.end_run(RunStatus::GivenUp)
        })
    }

    /// Ends the latest run without a last commit, and forgets every part of it that was not delivered.
    pub fn end_run(&self, status: RunStatus) -> Result<()> {
        self.transact(|transaction| transaction.end_run(status))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::state::{location::State, records::run::RunRecord};

    fn origin() -> StateOwner {
        StateOwner::Origin("read".into())
    }

    fn checkpoint(store: &Store, value: &str) -> Result<Commit> {
        let mut commit = Commit::default();
        store.save_checkpoint(
            &mut commit,
            &[(origin(), StateEntry { key: "a.csv".into(), value: value.into() })],
        )?;
        Ok(commit)
    }

    fn running(state: &State) -> Store {
        let store = Store::claim(state, "p", false, "pipeline").unwrap();
        store.start_run(RunRecord::new(false, BTreeMap::new())).unwrap();
        store
    }

    #[test]
    fn a_run_that_lost_its_lock_cannot_checkpoint() {
        let folder = tempfile::tempdir().unwrap();
        let state = State::in_folder(folder.path());
        let zombie = running(&state);
        assert!(Store::try_claim(&state, "p", false).unwrap().is_none());
        let successor = Store::claim(&state, "p", true, "pipeline").unwrap();
        assert!(checkpoint(&zombie, "1").unwrap_err().message.contains("taken over"));
        assert!(successor.undelivered().unwrap().is_empty());
    }

    #[test]
    fn a_run_paused_in_a_write_holds_up_neither_a_reader_nor_a_refusal() {
        let folder = tempfile::tempdir().unwrap();
        let state = State::in_folder(folder.path());
        let while_paused = |write: &mut Transaction<'_>| {
            write.empty(&["runs"])?;
            assert!(Store::try_claim(&state, "p", false)?.is_none());
            let reader = Store::open(&state, "p")?.unwrap();
            assert!(reader.is_claimed_by_another()?);
            assert_eq!(reader.runs()?.len(), 1);
            Ok(())
        };
        running(&state).transact(while_paused).unwrap();
    }

    #[test]
    fn giving_up_keeps_only_the_state_of_what_was_delivered() {
        for (delivery_started, expected) in [(true, Some("1")), (false, None)] {
            let folder = tempfile::tempdir().unwrap();
            let store = running(&State::in_folder(folder.path()));
            store.set_delivery_started(delivery_started).unwrap();
            let release = Release {
                commit: &checkpoint(&store, "1").unwrap(),
                counts: &CountsByStage::default(),
                entries: &[],
                rejects: &RejectListUpdate::default(),
                is_incremental: true,
            };
            store.release(&release, &[]).unwrap();
            checkpoint(&store, "2").unwrap();
            store.end_run(RunStatus::GivenUp).unwrap();
            assert_eq!(store.entries(&origin()).unwrap().get("a.csv").map(String::as_str), expected);
        }
    }
}
