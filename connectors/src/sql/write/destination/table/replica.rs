//! What the destination does for an origin that keeps its table equal to a source table.

use pipeline_api::{Action, Batch, Chunk, Keeps, Output, ReplicaStep, Result, RunError};
use pipeline_table::{guards::ReplicaSteps, rows::select_columns};

use super::{TableDestination, TableState};

#[derive(Default)]
pub(super) struct ReplicaInput {
    /// The steps since the last chunk.
    steps: ReplicaSteps,
    /// A delivery of this run may alter the table, so what is known of it here cannot judge a record.
    pub is_migrating: bool,
    pub is_replica: bool,
}

impl TableDestination {
    /// Returns the batch's step, if this destination acts on it.
    pub(super) fn note_step(&mut self, batch: &Batch) -> Option<ReplicaStep> {
        let step =
            batch.source.replica_step.filter(|_| self.mirrors.keeps(&self.load.stage) != Keeps::Log)?;
        self.replica.is_replica = true;
        self.replica.is_migrating |= matches!(step, ReplicaStep::Migrating | ReplicaStep::Snapshot);
        // A table that keeps its deleted rows is never emptied. Its origin sends the keys instead, or a truncate.
        let is_spared = match step {
            ReplicaStep::Empty | ReplicaStep::TakeOver => self.load.strategy.keeps_deleted_rows(),
            ReplicaStep::Keys => (batch.is_empty() && self.may_be_unused()) || self.replaces_all_rows(),
            _ => false,
        };
        if !is_spared && !self.is_for_production(&batch.columns) {
            self.replica.steps.note(&batch.source);
        }
        Some(step)
    }

    /// A copy is held back only in order to overwrite its tables.
    fn replaces_all_rows(&self) -> bool {
        self.load.is_copy && self.timing.holds_back()
    }

    /// Whether the destination may be on a lane that this environment never uses, and so must not reach its database.
    fn may_be_unused(&self) -> bool {
        self.mirrors.are_several()
            && !(self.load.is_copy || self.run.has_delivered || self.received.has_records())
    }

    /// The steps that go with this commit's chunk. On a lane that may be unused they wait for its first record.
    pub(super) fn take_steps(&mut self, chunk: Option<&Chunk>) -> ReplicaSteps {
        if chunk.is_none_or(|chunk| chunk.rows == 0) && self.may_be_unused() {
            return ReplicaSteps::default();
        }
        std::mem::take(&mut self.replica.steps)
    }

    pub(super) fn conform_emptying(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        self.inspector.expect_emptying();
        self.inspect(&batch)?;
        output.emit(batch);
        Ok(())
    }

    /// Emits the records' keys, in the table's types. A key that the table cannot hold is that of none of its rows.
    pub(super) fn conform_keys(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
        if self.replaces_all_rows() {
            output.filtered(batch.len());
            return Ok(());
        } else if self.timing.holds_back() {
            return Err(RunError::new(
                "deleted rows cannot be looked for in a run that is delivered at its end",
            )
            .advise("run the pipeline without --overwrite, or with --full as well"));
        }
        if !batch.is_empty() && !matches!(self.table, TableState::Exists(_)) {
            self.look_for_table(None)?;
        }
        self.inspect(batch)?;
        let mut keys = match self.table.resolved().filter(|_| !batch.is_empty()) {
            Some(resolved) => {
                let (rows, rejects) = self.load.to_rows(Action::Delete, batch, resolved)?;
                select_columns(&rows, &resolved.key).filter(&rejects.survivors(rows.len()))?
            }
            None => batch.slice(0, 0)?,
        };
        keys.attributes.clear();
        if self.table.resolved().is_some_and(|resolved| resolved.key.is_empty()) && !keys.is_empty() {
            return Err(RunError::new(format!(
                "{} has no key by which to find its deleted rows",
                self.load.table
            ))
            .advise("give it the key of its source, or set `key`"));
        }
        output.filtered(batch.len() - keys.len());
        output.emit(keys);
        Ok(())
    }

    /// Drops the retractions that cannot name a row, since the table has another key than its source.
    pub(super) fn without_keyless_retractions(&self, batch: Batch, output: &mut Output) -> Result<Batch> {
        let Some(retractions) = batch.retractions() else { return Ok(batch) };
        let key = self.table.resolved().map_or(&self.load.key, |resolved| &resolved.key);
        let fields = key.iter().filter_map(|name| batch.field(&self.load.key_source(name)).ok());
        let Some(lacking) = fields.filter_map(|field| field.absent).reduce(|some, more| &some | &more) else {
            return Ok(batch);
        };
        let kept = batch.filter(&!&(&retractions & &lacking))?;
        output.filtered(batch.len() - kept.len());
        Ok(kept)
    }
}
