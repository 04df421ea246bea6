//! Writes one chunk to one table, and keeps the account of it.

mod deletes;

use pipeline_api::{Action, Batch, Chunk, Outcome, PendingChunk, Refusal, Result, RunError, Spool};
use pipeline_table::schema::Filling;
use twox_hash::XxHash3_64;

use super::{
    admit::Admitted,
    dependents::{Cascades, Reach},
    hashes,
    keyed::Keyed,
    keys::{cells, encode_key},
    load::{KeyCase, Load, Strategy},
    loss::{Input, check_overwriting},
    missing::Missing,
    operation::Operation,
    overwrite::OldRows,
    postponed::Postponed,
    rekey::Rekeyer,
    scd::Versioner,
    slicer::{Fitted, Slicer},
    slices::{Batches, Partitioner, SLICE_BYTES, Slice, only},
    spellings::ignore_case,
    statements::Statements,
    summary::ChunkSummary,
    windows::{Method, Setbacks, Verdict, Windows},
};
use crate::sql::database::SqlResult;

const MANY_ROWS: u64 = 1000;
const REPLACED: &str = "rows replaced";
const RESPELT: &str = "matched a key spelt another way";

/// Called with a chunk and its refusals so far, after each new one.
type Tolerate<'a> = &'a dyn Fn(&Chunk, &[Refusal]) -> Result<()>;

/// What a transaction has settled about one table before it writes any.
pub(super) struct WritePlan<'a> {
    pub summary: &'a ChunkSummary,
    pub old_rows: OldRows,
    pub postponed: &'a Postponed,
    pub reach: &'a Reach,
}

pub(super) struct Writer<'a> {
    pub load: &'a Load,
    admitted: &'a Admitted,
    parcel: PendingChunk<'a>,
    spool: &'a dyn Spool,
    tolerate: Tolerate<'a>,
    windows: Windows<'a>,
    rekeyer: Rekeyer<'a>,
    plan: WritePlan<'a>,
    /// Looked for at the first delete.
    cascades: Option<Cascades>,
    missing: Option<Missing>,
    /// The truncate that is being applied. The deletes that it stands for take its attributes, such as its time.
    truncating: Option<Batch>,
    has_begun: bool,
    /// The columns that draw on a sequence, and were given values.
    numbered_by_us: Vec<String>,
    outcome: Outcome,
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        load: &'a Load,
        admitted: &'a Admitted,
        parcel: PendingChunk<'a>,
        spool: &'a dyn Spool,
        tolerate: Tolerate<'a>,
        setbacks: &'a mut Setbacks,
        plan: WritePlan<'a>,
    ) -> Self {
        let method: Box<dyn Method> = match &admitted.dimension {
            Some(dimension) => Box::new(Versioner::new(load, admitted, dimension, parcel.chunk.is_whole)),
            None => Box::new(Keyed::new(load, admitted)),
        };
        Self {
            outcome: Outcome {
                stage: load.stage.clone(),
                location: load.location.clone(),
                ..Outcome::default()
            },
            windows: Windows::new(method, admitted.table.transactional, setbacks),
            rekeyer: Rekeyer::new(admitted),
            missing: None,
            truncating: None,
            has_begun: false,
            numbered_by_us: Vec::new(),
            load,
            admitted,
            parcel,
            spool,
            tolerate,
            plan,
            cascades: None,
        }
    }

    /// Comes before any table of the transaction is written.
    pub(super) fn clear(&mut self, sql: &mut Statements<'_>) -> SqlResult<()> {
        let Admitted { table, hashes, .. } = self.admitted;
        if let Some(hashes) = hashes.as_ref().filter(|_| self.load.strategy != Strategy::CdcHash) {
            hashes::forget(sql.database, hashes)?;
        }
        if self.parcel.chunk.rows > MANY_ROWS {
            [table].into_iter().chain(hashes).try_for_each(|table| sql.lock_for_many(table))?;
        }
        let is_replaced = self.load.strategy == Strategy::Replace && self.parcel.chunk.is_whole;
        if is_replaced || self.plan.old_rows == OldRows::AreOverwritten {
            let rows = self.empty_table(sql)?;
            self.outcome.note(REPLACED, rows);
        }
        Ok(())
    }

    /// Writes so many more rows of the chunk, whose `batches` these are.
    pub(super) fn write(
        &mut self,
        sql: &mut Statements<'_>,
        batches: Batches<'_>,
        mut rows: u64,
    ) -> SqlResult<()> {
        let (load, admitted, chunk) = (self.load, self.admitted, self.parcel.chunk);
        if !std::mem::replace(&mut self.has_begun, true) {
            self.missing = load.delete_missing.then(|| Missing::begin(sql, admitted)).transpose()?;
            self.plan_lookups(sql)?;
        }
        if admitted.dimension.is_none() || !chunk.is_whole {
            let mut next = || {
                let batch = (rows > 0).then(|| batches.next())??;
                rows = rows.saturating_sub(batch.as_ref().map_or(0, Batch::len) as u64);
                Some(batch)
            };
            // A history is put in order, and a table's keys are read to match any case, once for each slice.
            let is_large = admitted.dimension.is_some() || load.key_case == KeyCase::Insensitive;
            let slice_bytes = if is_large { SLICE_BYTES } else { SLICE_BYTES / 2 };
            return self.write_batches(sql, &mut std::iter::from_fn(&mut next), slice_bytes);
        }
        // Case is always folded, since the column's collation may do so.
        let hash_keys = |records: &Batch| {
            let keys = only(&load.row(Action::Delete, records, admitted)?.0, &admitted.key);
            let (cells, mut bytes) = (cells(&keys), Vec::new());
            let hash = |row| {
                bytes.clear();
                encode_key(cells.iter().map(|cells| cells.get(row)), true, &mut bytes);
                XxHash3_64::oneshot(&bytes)
            };
            Ok((0..keys.len()).map(hash).collect())
        };
        let partitioner = Partitioner { spool: self.spool, hash_keys: &hash_keys };
        partitioner.split(chunk, 1, &mut |batches| self.write_batches(sql, batches, 4 * SLICE_BYTES))
    }

    fn has_lost_records(&self) -> bool {
        self.parcel.bad_records_upstream > 0 || !self.outcome.refusals.is_empty()
    }

    fn plan_lookups(&mut self, sql: &mut Statements<'_>) -> SqlResult<()> {
        let Admitted { table, key, compared, .. } = self.admitted;
        let unindexed = [table]
            .into_iter()
            .chain(compared)
            .find(|table| table.lists_keys && !table.indexed.iter().any(|first| key.contains(first)));
        if let Some(table) = unindexed.filter(|_| self.load.is_keyed() && self.parcel.chunk.rows > MANY_ROWS)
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
        slice_bytes: usize,
    ) -> SqlResult<()> {
        Slicer::new(self.load, self.admitted, self.plan.postponed, batches, slice_bytes).each(|fitted| {
            match fitted {
                Fitted::Settled(verdicts) => self.record(verdicts),
                Fitted::Slice(slice) => self.write_slice(sql, *slice),
            }
        })
    }

    fn write_slice(&mut self, sql: &mut Statements<'_>, mut slice: Slice) -> SqlResult<()> {
        let Admitted { table, key, .. } = self.admitted;
        if slice.len() == 0 {
            return Ok(());
        }
        for column in table.columns.iter().filter(|column| column.filling == Filling::Sequence) {
            if slice.inserts.field_names().any(|name| name == column.name)
                && !self.numbered_by_us.contains(&column.name)
            {
                self.numbered_by_us.push(column.name.clone());
            }
        }
        if self.load.key_case == KeyCase::Insensitive && self.load.is_keyed() {
            let (keys, ambiguous, changed) = ignore_case(sql, table, &only(&slice.inserts, key))?;
            self.outcome.note(RESPELT, changed);
            slice
                .images_mut()
                .for_each(|rows| keys.columns.iter().for_each(|column| rows.set(column.clone())));
            let clear: Vec<usize> = ambiguous.survivors(slice.len()).set_indices().collect();
            self.record(
                ambiguous
                    .into_reasons()
                    .map(|(row, reason)| (keys.positions()[row], Verdict::Refused(Box::new(reason)))),
            )?;
            slice = slice.take(&clear)?;
        }
        let mut start = 0;
        for row in 0..slice.len() {
            match slice.operations[row] {
                Operation::Rekey if !self.rekeyer.is_needed(sql, &slice, row)? => {
                    slice.operations[row] = Operation::Delete
                }
                special @ (Operation::Rekey | Operation::Truncate) => {
                    self.write_plain(sql, slice.window(start, row - start)?)?;
                    let position = slice.inserts.positions()[row];
                    start = row + 1 + usize::from(special == Operation::Rekey);
                    if special == Operation::Truncate {
                        self.truncating = Some(slice.inserts.slice(row, 1)?);
                        self.truncate(sql)?;
                        self.truncating = None;
                        self.record([(position, Verdict::Did(Action::Skip, Some("truncates")))])?;
                        continue;
                    }
                    let (is_moved, rest) = self.rekeyer.prepare(sql, slice.window(row, 2)?)?;
                    self.record(
                        is_moved.then_some((position, Verdict::Did(Action::Update, Some("keys moved")))),
                    )?;
                    self.write_plain(sql, rest)?;
                }
                _ => {}
            }
        }
        let rest = if start == 0 { slice } else { slice.window(start, slice.len() - start)? };
        self.write_plain(sql, rest)
    }

    /// A slice with no truncate, and no key change that needs care.
    fn write_plain(&mut self, sql: &mut Statements<'_>, mut slice: Slice) -> SqlResult<()> {
        if slice.len() == 0 {
            return Ok(());
        }
        let refused = self.refuse_cascades(sql, &mut slice)?;
        self.record(
            refused
                .into_iter()
                .map(|(record, reason)| (record.positions()[0], Verdict::Refused(reason.into()))),
        )?;
        let settled = self.windows.method.arrange(sql, &mut slice)?;
        self.record(settled)?;
        self.apply(sql, &slice, |this, window, verdicts| {
            this.record(window.inserts.positions().iter().copied().zip(verdicts))
        })
    }

    fn apply(
        &mut self,
        sql: &mut Statements<'_>,
        slice: &Slice,
        mut done: impl FnMut(&mut Self, &Slice, Vec<Verdict>) -> SqlResult<()>,
    ) -> SqlResult<()> {
        let mut start = 0;
        while start < slice.len() {
            let (window, verdicts) = self.windows.advance(sql, slice, start, |sql, applied| {
                self.missing.iter_mut().try_for_each(|missing| missing.saw(sql, &applied.keys))?;
                self.outcome.note(RESPELT, applied.respelt);
                Ok(())
            })?;
            start += window.len();
            done(self, &window, verdicts)?;
        }
        Ok(())
    }

    /// Each verdict comes with its record's row number.
    fn record(&mut self, verdicts: impl IntoIterator<Item = (u64, Verdict)>) -> SqlResult<()> {
        let mut counts = [0; Action::ALL.len()];
        for (row, verdict) in verdicts {
            match verdict {
                Verdict::Did(action, detail) => {
                    counts[action as usize] += 1;
                    detail.inspect(|detail| self.outcome.note(detail, 1));
                    if self.parcel.routed.contains(&action) {
                        self.outcome.lanes.entry(action).or_default().add(row);
                    }
                }
                Verdict::Refused(reason) => {
                    self.outcome.refuse(row, &reason);
                    (self.tolerate)(self.parcel.chunk, &self.outcome.refusals)?;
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

    pub(super) fn finish(mut self, sql: &mut Statements<'_>) -> SqlResult<Outcome> {
        let (details, name) = (&self.outcome.details, &self.admitted.table.name);
        if details.contains_key(REPLACED)
            && !details.contains_key(Action::Insert.detail())
            && self.has_lost_records()
        {
            return Err(RunError::new(format!(
                "every record was rejected, so {name} has been left as it was"
            ))
            .advise("correct the input; `pipeline validate --connect` shows why its records don't fit")
            .into());
        }
        let input = Input {
            records: self.parcel.chunk.rows,
            rejected: self.parcel.bad_records_upstream + self.outcome.refused(),
            empty_files: self.parcel.empty_files,
            // A copy filters nothing, so its chunk without notes has no other reason to be empty.
            is_empty_table: self.plan.summary.is_empty_table
                || (self.load.copy_of.is_some() && self.parcel.chunk.notes.is_empty()),
        };
        if let Some(&rows) = details.get(REPLACED) {
            let lost = rows.saturating_sub(details.get(Action::Insert.detail()).copied().unwrap_or(0));
            if self.load.strategy == Strategy::Replace {
                self.load.check_loss(name, input, rows, lost)?;
            } else if self.load.copy_of.is_none() && self.parcel.chunk.is_whole {
                check_overwriting(name, rows, lost)?;
            }
        }
        match self.missing.take() {
            // The row of a record that was rejected would wrongly look absent from the input.
            Some(_) if self.has_lost_records() => {
                tracing::warn!(
                    "stage `{}`: nothing was deleted from {name}, because records were rejected",
                    self.load.stage
                );
                self.outcome.note("runs with deletes withheld", 1);
            }
            Some(missing) => {
                let to_delete =
                    missing.list(sql, self.load, self.admitted, self.spool, self.parcel.chunk.rows)?;
                let compared = self.admitted.compared.as_ref().map_or(name, |other| &other.name);
                self.load.check_loss(compared, input, missing.live_rows, to_delete.rows)?;
                self.delete_missing(sql, to_delete)?;
            }
            None => {}
        }
        let (stage, table) = (&self.load.stage, &self.admitted.table.name);
        sql.prefer_key_lookups(false)?;
        for column in
            self.numbered_by_us.iter().filter(|_| self.outcome.details.contains_key(Action::Insert.detail()))
        {
            if !sql.database.dialect().advance_sequence(sql.database, table, column)? {
                tracing::warn!(
                    "stage `{stage}`: the sequence of `{column}` in {table} could not be advanced, so it may repeat a loaded value"
                );
            }
        }
        if let Some(count) =
            self.outcome.details.get(RESPELT).filter(|_| self.load.key_case == KeyCase::Column)
        {
            tracing::warn!(
                "stage `{stage}`: {count} records matched rows of {table} whose keys differ in case, accents or padding"
            );
        }
        self.outcome.lanes.values_mut().for_each(|rows| rows.sort());
        self.outcome.refusals.iter_mut().for_each(|refusal| refusal.rows.sort());
        Ok(self.outcome)
    }
}
