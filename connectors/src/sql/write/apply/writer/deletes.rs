//! The writer's deletes: of every row, of the rows that the input lacks, and the check on single ones.

use std::collections::BTreeMap;

use pipeline_api::{Action, Batch, Chunk, ChunkReader, ChunkWriter, Reason, RunError};
use pipeline_table::{
    guards::Removal,
    load::ResolvedTable,
    operation::Operation,
    rows::{Batches, RowBatch, Verdict, Violation, select_columns},
    strategy::Strategy,
};

use super::PartWriter;
use crate::sql::{
    core::{SqlError, SqlResult},
    write::{apply::missing_keys::MissingKeys, guards::Cascades, statements::Statements},
};

impl PartWriter<'_> {
    pub(super) fn empty_table(&mut self, sql: &mut Statements<'_>) -> SqlResult<u64> {
        let other_remedy = match self.load.strategy {
            Strategy::Replace { .. } => ", or use the strategy `diff`, which keeps the rows that stay",
            _ => "",
        };
        self.plan.scope.check_emptying(sql.database, &self.resolved.table, other_remedy)?;
        sql.delete_all(&self.resolved.table).map_err(|error| match error {
            SqlError::Refused(fault, _) => {
                RunError::new(format!("the rows of {} cannot be deleted: {fault}", self.resolved.table.name))
                    .advise(format!("delete the rows that refer to them{other_remedy}"))
                    .into()
            }
            other => other,
        })
    }

    /// Applies a truncate. Where deleted rows are kept, each row is closed or marked instead.
    pub(super) fn truncate(&mut self, sql: &mut Statements<'_>) -> SqlResult<()> {
        if self.resolved.dimension.is_none() && self.resolved.marker.is_none() {
            let rows = self.empty_table(sql)?;
            self.outcome.note("rows truncated", rows);
            return Ok(());
        }
        let everything = MissingKeys::begin(sql, self.resolved)?;
        let to_delete =
            everything.list(sql, self.load, self.resolved, self.spool, self.pending.chunk.rows)?;
        self.delete_missing(sql, to_delete)
    }

    /// Takes the next `rows` records of a part that has only keys.
    pub(super) fn note_keys(
        &mut self,
        sql: &mut Statements<'_>,
        batches: Batches<'_>,
        mut rows: u64,
    ) -> SqlResult<()> {
        if self.missing.is_none() && self.plan.removal == Removal::Missing {
            self.missing = Some(MissingKeys::begin(sql, self.resolved)?);
        }
        self.outcome.skipped += rows;
        self.outcome.note("keys compared", rows);
        while rows > 0
            && let Some(keys) = batches.next().transpose()?
        {
            rows = rows.saturating_sub(keys.len() as u64);
            self.missing.iter_mut().try_for_each(|missing| missing.add_seen(sql, &keys))?;
        }
        Ok(())
    }

    /// Takes out of the row batch each delete that would change a table which the run doesn't load. Returns their
    /// records, each with the reason.
    pub(super) fn refuse_cascades(
        &mut self,
        sql: &mut Statements<'_>,
        row_batch: &mut RowBatch,
    ) -> SqlResult<Vec<(Batch, Reason)>> {
        let ResolvedTable { table, key, .. } = self.resolved;
        let is_delete =
            |row: &usize| matches!(row_batch.operations[*row], Operation::Delete | Operation::Rekey);
        let deletes: Vec<usize> = (0..row_batch.len()).filter(is_delete).collect();
        if deletes.is_empty() || self.load.strategy.keeps_deleted_rows() {
            return Ok(Vec::new());
        }
        let cascades = match &mut self.cascades {
            Some(cascades) => cascades,
            unknown => unknown.insert(Cascades::find(sql.database, table, key, self.plan.scope)?),
        };
        if cascades.are_harmless() {
            return Ok(Vec::new());
        }
        let affected_tables = cascades.affected_tables(
            sql,
            table,
            &select_columns(&row_batch.inserts, key).take(deletes.iter().copied())?,
        )?;
        let (mut refused, mut is_kept) = (Vec::new(), vec![true; row_batch.len()]);
        for (row, affected) in
            deletes.into_iter().zip(affected_tables).filter_map(|(row, affected)| Some((row, affected?)))
        {
            let detail = format!("the delete would cascade into {affected}, which this run does not load");
            refused.push((
                row_batch.inserts.slice(row, 1)?,
                Reason::new(Violation::ForeignKey.fault(&detail), None),
            ));
            is_kept[row] = false;
        }
        *row_batch = row_batch.take(&(0..row_batch.len()).filter(|row| is_kept[*row]).collect::<Vec<_>>())?;
        Ok(refused)
    }

    /// Deletes, marks or closes the rows with these keys. It is an error if any is refused.
    pub(super) fn delete_missing(&mut self, sql: &mut Statements<'_>, mut to_delete: Chunk) -> SqlResult<()> {
        let (load, name) = (self.load, &self.resolved.table.name);
        self.plan_lookups(sql)?;
        let mut deleted = ChunkWriter::new(self.spool.chunk_path(None));
        // A foreign key may refuse a delete because of a row that is itself to be deleted, so refused keys are tried
        // again for as long as some succeed.
        let kept = loop {
            let (left, causes) = self.delete_keys(sql, &to_delete, &mut deleted)?;
            to_delete.files.iter().for_each(|file| _ = std::fs::remove_file(file));
            if left.rows == 0 || left.rows == to_delete.rows {
                break causes;
            }
            to_delete = left;
        };
        if let Some((cause, rows)) = kept.first_key_value() {
            return Err(RunError::new(format!("{rows} rows of {name} that the input lacks cannot be deleted: {cause}"))
                .advise("nothing was written; delete what refers to them first, or set `soft_delete` to mark them instead")
                .into());
        }
        // The outcome in the ledger names these files, so they must be on disk before the transaction commits.
        let deleted = Some(deleted.finish(&load.stage)?).filter(|chunk| chunk.rows > 0);
        self.outcome.vanished =
            self.outcome.vanished.take().into_iter().chain(deleted).reduce(Chunk::followed_by);
        self.outcome
            .vanished
            .iter()
            .flat_map(|chunk| &chunk.files)
            .try_for_each(|file| self.spool.keep(file))?;
        Ok(())
    }

    /// Returns the keys that were refused, and their number by cause.
    fn delete_keys(
        &mut self,
        sql: &mut Statements<'_>,
        keys: &Chunk,
        deleted: &mut ChunkWriter,
    ) -> SqlResult<(Chunk, BTreeMap<String, u64>)> {
        let (mut left, mut causes) = (ChunkWriter::new(self.spool.chunk_path(None)), BTreeMap::new());
        for keys in ChunkReader::open(keys) {
            let mut keys = keys?;
            if let Some(truncate) = &self.truncating {
                keys.attributes = truncate.take(std::iter::repeat_n(0, keys.len()))?.attributes;
                keys.attributes.retain(|attribute| *attribute.name != *Batch::ORIGIN);
            }
            let mut deletes = MissingKeys::deletes(keys);
            for (key, reason) in self.refuse_cascades(sql, &mut deletes)? {
                left.write(&key)?;
                *causes.entry(reason.fault.to_string()).or_default() += 1;
            }
            self.apply(sql, &deletes, |this, window, verdicts| {
                let is_deleted = |row: &usize| matches!(verdicts[*row], Verdict::Did(Action::Delete, _));
                let mut gone = window.inserts.take((0..window.len()).filter(is_deleted))?;
                this.outcome.note(Action::Delete.detail(), gone.len() as u64);
                for (row, verdict) in verdicts.iter().enumerate() {
                    if let Verdict::Refused(reason) = verdict {
                        left.write(&window.inserts.slice(row, 1)?)?;
                        *causes.entry(reason.fault.to_string()).or_default() += 1;
                    }
                }
                // On the `delete` lane the keys stand for records, so they get the names of the records' fields.
                gone.columns
                    .iter_mut()
                    .for_each(|column| column.name = this.load.key_source(&column.name).name().into());
                if this.pending.routed.contains(&Action::Delete) {
                    deleted.write(&gone)?;
                }
                Ok(())
            })?;
        }
        Ok((left.finish(&keys.stage)?, causes))
    }
}
