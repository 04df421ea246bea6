//! Writes one part to its table, and counts what becomes of each record.

mod deletes;
mod finish;
mod slice;

use pipeline_api::{Action, Batch, Chunk, Outcome, PendingChunk, Refusal, ReplicaStep, Result, Spool};
use pipeline_table::{
    apply::{Applier, CaseMatches, KeyChanger, match_ignoring_case},
    guards::{ChunkSummary, OldRows, Removal},
    load::{KeyCase, Load, ResolvedTable},
    mapping::{Mapped, RowBatchReader},
    operation::Operation,
    rows::{Batches, Partitioner, ROW_BATCH_BYTES, RowBatch, Verdict, cells_of, encode_key, select_columns},
    schema::Filling,
    store::TableProbe,
    strategy::Strategy,
};
use twox_hash::XxHash3_64;

use self::slice::SliceRows;
use super::{
    deferred::DeferredReferences,
    missing_keys::MissingKeys,
    windows::{RetryState, WindowRunner},
};
use crate::sql::{
    core::SqlResult,
    write::{
        ddl::clear_hash_table,
        guards::{Cascades, DeleteScope},
        statements::Statements,
    },
};

const MANY_ROWS: u64 = 1000;
const REPLACED: &str = "rows replaced";
const INEXACT_MATCHES: &str = "matched a key spelt another way";

/// Called with a chunk and its refusals so far, after each new one.
type Tolerate<'a> = &'a dyn Fn(&Chunk, &[Refusal]) -> Result<()>;

/// What a transaction has decided about one table before it writes to any.
pub(crate) struct WritePlan<'a> {
    pub summary: &'a ChunkSummary,
    pub old_rows: OldRows,
    pub removal: Removal,
    pub deferred: &'a DeferredReferences,
    pub scope: &'a DeleteScope,
}

pub(crate) struct PartWriter<'a> {
    pub load: &'a Load,
    resolved: &'a ResolvedTable,
    pending: PendingChunk<'a>,
    spool: &'a dyn Spool,
    tolerate: Tolerate<'a>,
    windows: WindowRunner<'a>,
    key_changer: KeyChanger<'a>,
    plan: WritePlan<'a>,
    /// The foreign keys that lead out of the run. They are looked for at the first delete.
    cascades: Option<Cascades>,
    missing: Option<MissingKeys>,
    /// The truncate that is being applied. The deletes that it stands for take its attributes, such as its time.
    truncating: Option<Batch>,
    slice_rows: SliceRows,
    has_begun: bool,
    /// The columns that draw on a sequence, and to which records gave values.
    sequences_to_advance: Vec<String>,
    outcome: Outcome,
}

impl<'a> PartWriter<'a> {
    pub(crate) fn new(
        load: &'a Load,
        resolved: &'a ResolvedTable,
        pending: PendingChunk<'a>,
        spool: &'a dyn Spool,
        tolerate: Tolerate<'a>,
        retry: &'a mut RetryState,
        plan: WritePlan<'a>,
    ) -> Self {
        let applier = Applier::new(load, resolved, pending.chunk.is_whole);
        Self {
            outcome: Outcome {
                stage: load.stage.clone(),
                location: load.location.clone(),
                ..Outcome::default()
            },
            windows: WindowRunner::new(applier, resolved.table.transactional, retry),
            key_changer: KeyChanger::new(resolved),
            missing: None,
            truncating: None,
            slice_rows: SliceRows::default(),
            has_begun: false,
            sequences_to_advance: Vec::new(),
            load,
            resolved,
            pending,
            spool,
            tolerate,
            plan,
            cascades: None,
        }
    }

    /// Deletes the table's old rows if they are to be replaced. Called for every part before any part's rows are
    /// written.
    pub(crate) fn clear(&mut self, sql: &mut Statements<'_>) -> SqlResult<()> {
        let ResolvedTable { table, hashes, dimension, .. } = self.resolved;
        // Another strategy changes rows without their hashes, which would then be wrong.
        if let Some(hashes) = hashes
            && !matches!(self.load.strategy, Strategy::CdcHash { .. })
        {
            clear_hash_table(sql.database, hashes)?;
        }
        if self.pending.chunk.rows > MANY_ROWS {
            [table].into_iter().chain(hashes).try_for_each(|table| sql.lock_for_many(table))?;
        }
        let is_replaced = self.load.strategy.is_replace() && self.pending.chunk.is_whole;
        if is_replaced || self.plan.old_rows == OldRows::Overwritten {
            let rows = self.empty_table(sql)?;
            self.outcome.note(REPLACED, rows);
        } else if self.plan.removal == Removal::All {
            self.truncate(sql)?;
        }
        if let Some(input) = self.plan.summary.slice_input(&self.load.strategy) {
            self.slice_rows = self.clear_slice(sql, input)?;
        }
        // The times are those of rows that have gone.
        if let Some(times) = dimension.as_ref().and_then(|dimension| dimension.times_table.as_ref())
            && !sql.database.is_filled(table)?
        {
            sql.delete_all(times)?;
        }
        Ok(())
    }

    /// Writes the next `rows` rows of the part, which it reads from `batches`.
    pub(crate) fn write(
        &mut self,
        sql: &mut Statements<'_>,
        batches: Batches<'_>,
        mut rows: u64,
    ) -> SqlResult<()> {
        let (load, resolved, chunk) = (self.load, self.resolved, self.pending.chunk);
        if self.plan.summary.steps.has(ReplicaStep::Keys) {
            return self.note_keys(sql, batches, rows);
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            self.missing =
                load.strategy.deletes_missing().then(|| MissingKeys::begin(sql, resolved)).transpose()?;
            self.plan_lookups(sql)?;
        }
        if resolved.dimension.is_none() || !chunk.is_whole {
            let mut next = || {
                let batch = (rows > 0).then(|| batches.next())??;
                rows = rows.saturating_sub(batch.as_ref().map_or(0, Batch::len) as u64);
                Some(batch)
            };
            // Sorting a history, and reading all the keys to match any case, are done once for each row batch, so those
            // loads use larger batches.
            let is_large = resolved.dimension.is_some() || load.key_case == KeyCase::Insensitive;
            // Where each row has a statement of its own, gathering many would only take memory.
            let is_row_by_row = sql.database.properties().few_rows == usize::MAX;
            let max_bytes = ROW_BATCH_BYTES
                / if is_large {
                    1
                } else if is_row_by_row {
                    16
                } else {
                    2
                };
            return self.write_batches(sql, &mut std::iter::from_fn(&mut next), max_bytes);
        }
        // A dimension that is read in full needs each key's records in one row batch. Case is always folded, since the
        // column's collation may ignore it.
        let hash_keys = |records: &Batch| {
            let keys = select_columns(&load.to_rows(Action::Delete, records, resolved)?.0, &resolved.key);
            let (cells, mut bytes) = (cells_of(&keys), Vec::new());
            let hash = |row| {
                bytes.clear();
                encode_key(cells.iter().map(|cells| cells.get(row)), true, &mut bytes);
                XxHash3_64::oneshot(&bytes)
            };
            Ok((0..keys.len()).map(hash).collect())
        };
        let partitioner = Partitioner { spool: self.spool, hash_keys: &hash_keys };
        partitioner.split(chunk, 1, &mut |batches| self.write_batches(sql, batches, 4 * ROW_BATCH_BYTES))
    }

    /// Tells the database whether keys can be found by an index, and warns if a large load has none.
    fn plan_lookups(&mut self, sql: &mut Statements<'_>) -> SqlResult<()> {
        let ResolvedTable { table, key, compared, .. } = self.resolved;
        let unindexed = [table]
            .into_iter()
            .chain(compared)
            .find(|table| table.lists_keys && !table.indexed.iter().any(|first| key.contains(first)));
        if let Some(table) = unindexed
            && self.load.strategy.is_keyed()
            && !key.is_empty()
            && self.pending.chunk.rows > MANY_ROWS
        {
            tracing::warn!(
                "the table {} has no index on ({}), so loading it is slow",
                table.name,
                key.join(", ")
            );
        }
        sql.prefer_key_lookups(unindexed.is_none())
    }

    fn write_batches(
        &mut self,
        sql: &mut Statements<'_>,
        batches: Batches<'_>,
        max_bytes: usize,
    ) -> SqlResult<()> {
        RowBatchReader::new(self.load, self.resolved, self.plan.deferred.columns(), batches, max_bytes)
            .for_each(|mapped| match mapped {
                Mapped::Decided(verdicts) => self.record(verdicts),
                Mapped::Rows(row_batch) => self.write_row_batch(sql, *row_batch),
            })
    }

    /// Writes a row batch. A truncate or a change of key is applied alone, after the rows before it.
    fn write_row_batch(&mut self, sql: &mut Statements<'_>, mut row_batch: RowBatch) -> SqlResult<()> {
        let ResolvedTable { table, key, .. } = self.resolved;
        if row_batch.is_empty() {
            return Ok(());
        }
        for column in table.columns.iter().filter(|column| column.filling == Filling::Sequence) {
            if row_batch.inserts.field_names().any(|name| name == column.name)
                && !self.sequences_to_advance.contains(&column.name)
            {
                self.sequences_to_advance.push(column.name.clone());
            }
        }
        if self.load.key_case == KeyCase::Insensitive && self.load.strategy.is_keyed() {
            let CaseMatches { keys, ambiguous, changed } =
                match_ignoring_case(sql, table, &select_columns(&row_batch.inserts, key))?;
            self.outcome.note(INEXACT_MATCHES, changed);
            row_batch
                .forms_mut()
                .for_each(|rows| keys.columns.iter().for_each(|column| rows.set(column.clone())));
            let clear: Vec<usize> = ambiguous.survivors(row_batch.len()).set_indices().collect();
            self.record(
                ambiguous
                    .into_reasons()
                    .map(|(row, reason)| (keys.positions()[row], Verdict::Refused(Box::new(reason)))),
            )?;
            row_batch = row_batch.take(&clear)?;
        }
        let mut start = 0;
        for row in 0..row_batch.len() {
            match row_batch.operations[row] {
                Operation::Rekey if !self.key_changer.is_needed(sql, &row_batch, row)? => {
                    row_batch.operations[row] = Operation::Delete
                }
                special @ (Operation::Rekey | Operation::Truncate) => {
                    self.write_plain(sql, row_batch.window(start, row - start)?)?;
                    let position = row_batch.inserts.positions()[row];
                    start = row + 1 + usize::from(special == Operation::Rekey);
                    if special == Operation::Truncate {
                        self.truncating = Some(row_batch.inserts.slice(row, 1)?);
                        self.truncate(sql)?;
                        self.truncating = None;
                        self.record([(position, Verdict::Did(Action::Skip, Some("truncates")))])?;
                        continue;
                    }
                    let (is_moved, rest) = self.key_changer.prepare(sql, row_batch.window(row, 2)?)?;
                    if is_moved {
                        self.record([(position, Verdict::Did(Action::Update, Some("keys moved")))])?;
                    }
                    self.write_plain(sql, rest)?;
                }
                _ => {}
            }
        }
        let rest = if start == 0 { row_batch } else { row_batch.window(start, row_batch.len() - start)? };
        self.write_plain(sql, rest)
    }

    /// Writes rows among which there is no truncate, and no change of key that needs [`KeyChanger`].
    fn write_plain(&mut self, sql: &mut Statements<'_>, mut row_batch: RowBatch) -> SqlResult<()> {
        if row_batch.is_empty() {
            return Ok(());
        }
        let refused = self.refuse_cascades(sql, &mut row_batch)?;
        self.record(
            refused
                .into_iter()
                .map(|(record, reason)| (record.positions()[0], Verdict::Refused(reason.into()))),
        )?;
        let settled = self.windows.applier.arrange(sql, &mut row_batch)?;
        self.record(settled)?;
        self.apply(sql, &row_batch, |this, window, verdicts| {
            this.record(window.inserts.positions().iter().copied().zip(verdicts))
        })
    }

    fn apply(
        &mut self,
        sql: &mut Statements<'_>,
        row_batch: &RowBatch,
        mut done: impl FnMut(&mut Self, &RowBatch, Vec<Verdict>) -> SqlResult<()>,
    ) -> SqlResult<()> {
        let mut start = 0;
        while start < row_batch.len() {
            let (window, verdicts) = self.windows.advance(sql, row_batch, start, |sql, applied| {
                self.missing.iter_mut().try_for_each(|missing| missing.add_seen(sql, &applied.keys))?;
                self.outcome.note(INEXACT_MATCHES, applied.inexact_matches);
                Ok(())
            })?;
            start += window.len();
            done(self, &window, verdicts)?;
        }
        Ok(())
    }

    /// Counts verdicts into the outcome. Each comes with its record's row number.
    fn record(&mut self, verdicts: impl IntoIterator<Item = (u64, Verdict)>) -> SqlResult<()> {
        let mut counts = [0; Action::ALL.len()];
        for (row, verdict) in verdicts {
            match verdict {
                Verdict::Did(action, detail) => {
                    counts[action as usize] += 1;
                    if let Some(detail) = detail {
                        self.outcome.note(detail, 1);
                    }
                    if self.pending.routed.contains(&action) {
                        self.outcome.lanes.entry(action).or_default().add(row);
                    }
                }
                Verdict::Refused(reason) => {
                    self.outcome.refuse(row, &reason);
                    (self.tolerate)(self.pending.chunk, &self.outcome.refusals)?;
                }
            }
        }
        self.outcome.skipped += counts[Action::Skip as usize];
        Action::ALL
            .into_iter()
            .zip(counts)
            .for_each(|(action, count)| self.outcome.note(action.detail(), count));
        Ok(())
    }
}
