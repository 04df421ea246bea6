//! Turns changes into records, gathered by table so that batches are large.
//!
//! Gathering reorders changes across tables. Where foreign keys tie tables together, writes are sent parents first and
//! deletes children first, and the two are never mixed, so that the target's foreign keys hold as the source's did.

use std::sync::Arc;

use arrow_array::{Int64Array, StringArray};
use jiff::{Timestamp, tz::Offset};
use pipeline_api::{Batch, Limits};
use pipeline_data::{Column, ColumnBuilder, Type, Value, Zoned};
use pipeline_table::{
    operation::{COMMIT_TIME, KEY_CHANGE},
    schema::ColumnSchema,
};

use super::{sender::MessageSender, state::CapturedTable};
use crate::{
    sql::{
        core::{ChangeListener, RowImage, SqlResult, needs_snapshot},
        read::{BatchBuilder, Projection, fields_of},
    },
    tagging::{classify::PolicySubject, sensitive::Sensitive},
};

/// At most this many batches' worth is buffered. At half as much, the buffer is flushed at the next transaction's end.
const MAX_BATCHES: usize = 8;

/// The buffered changes of one table.
struct TableBuffer {
    /// The table as the catalogue describes it at present.
    current: Arc<Projection>,
    is_linked: bool,
    captured: CapturedTable,
    /// Its columns are those that the table had at this point of the log.
    rows: BatchBuilder,
    key: Vec<usize>,
    operations: Vec<&'static str>,
    commit_times: ColumnBuilder,
    key_changes: Vec<Option<i64>>,
    ready: Vec<Batch>,
}

impl TableBuffer {
    /// Moves the rows so far into a batch in `ready`.
    fn cut(&mut self) {
        if self.rows.held == 0 {
            return;
        }
        let mut batch = self.rows.take();
        batch.attributes.push(Column::new(
            "operation",
            Arc::new(StringArray::from_iter_values(self.operations.drain(..))),
        ));
        let times = std::mem::replace(&mut self.commit_times, ColumnBuilder::new(Some(Type::Zoned), 0));
        batch.attributes.push(Column::new(COMMIT_TIME, times.finish()));
        if self.key_changes.iter().any(Option::is_some) {
            batch
                .attributes
                .push(Column::new(KEY_CHANGE, Arc::new(self.key_changes.iter().collect::<Int64Array>())));
        }
        self.key_changes.clear();
        self.ready.push(batch);
    }

    fn locate_key(&mut self) {
        let (names, columns) =
            (self.current.table.iter().flat_map(|table| &table.primary_key), &self.rows.projection.columns);
        self.key = names.filter_map(|name| columns.iter().position(|column| column.name == *name)).collect();
    }
}

pub(super) struct ChangeBuffer<'a> {
    pub sender: &'a mut MessageSender,
    sensitive: &'a Sensitive,
    limits: Limits,
    /// The tables, parents first.
    tables: Vec<TableBuffer>,
    /// The offset and the time of the current transaction.
    offset: u64,
    committed: Value<'static>,
    /// Transactions from this offset on are skipped, and left for the next stream.
    pub until: u64,
    /// Whether the linked tables' buffered changes are deletes. `None` if they have no changes.
    are_deletes: Option<bool>,
    pub rows: usize,
    bytes: usize,
    /// Set if a part of the current transaction has been sent, so that no checkpoint is possible until it ends.
    pub is_mid_transaction: bool,
    key_changes: i64,
}

impl<'a> ChangeBuffer<'a> {
    /// Each table comes with whether a foreign key links it to another, and with its saved state.
    pub(super) fn new(
        tables: impl Iterator<Item = (Arc<Projection>, bool, CapturedTable)>,
        sensitive: &'a Sensitive,
        limits: Limits,
        sender: &'a mut MessageSender,
    ) -> Self {
        let gathered = |(current, is_linked, captured): (Arc<Projection>, _, _)| {
            let rows = BatchBuilder::new(current.clone(), limits);
            let mut table = TableBuffer {
                current,
                is_linked,
                captured,
                rows,
                key: Vec::new(),
                operations: Vec::new(),
                commit_times: ColumnBuilder::new(Some(Type::Zoned), 0),
                key_changes: Vec::new(),
                ready: Vec::new(),
            };
            table.locate_key();
            table
        };
        let tables = tables.map(gathered).collect();
        Self {
            sender,
            sensitive,
            limits,
            tables,
            offset: 0,
            committed: Value::Null,
            until: u64::MAX,
            are_deletes: None,
            rows: 0,
            bytes: 0,
            is_mid_transaction: false,
            key_changes: 0,
        }
    }

    fn holds(&self, batches: usize) -> bool {
        self.rows >= batches * self.limits.batch_rows || self.bytes >= batches * self.limits.batch_bytes
    }

    /// Whether the buffer should be flushed. The worker asks between two transactions.
    pub(super) fn should_flush(&self) -> bool {
        self.is_mid_transaction || self.holds(MAX_BATCHES / 2) || self.rows as u64 >= self.limits.commit_rows
    }

    pub(super) fn flush(&mut self) -> SqlResult<()> {
        let mut order: Vec<&mut TableBuffer> = self.tables.iter_mut().collect();
        if self.are_deletes.take() == Some(true) {
            order.reverse();
        }
        for table in order {
            table.cut();
            table.ready.drain(..).try_for_each(|batch| self.sender.send_batch(batch))?;
        }
        self.is_mid_transaction |= std::mem::take(&mut self.rows) > 0;
        self.bytes = 0;
        Ok(())
    }

    pub(super) fn is_past_limit(&self) -> bool {
        self.offset >= self.until
    }

    /// Whether the current transaction's changes to the table are in its snapshot already, or are not wanted yet.
    fn skips(&self, table: usize) -> bool {
        self.offset < self.tables[table].captured.since || self.is_past_limit()
    }

    /// Flushes whatever must go before a change to the table. Returns false if the change is to be skipped.
    fn make_room(&mut self, table: usize, is_delete: bool) -> SqlResult<bool> {
        let is_linked = self.tables[table].is_linked;
        if self.skips(table) {
            return Ok(false);
        }
        if self.holds(MAX_BATCHES) || (is_linked && self.are_deletes == Some(!is_delete)) {
            self.flush()?;
        }
        if is_linked {
            self.are_deletes = Some(is_delete);
        }
        if self.tables[table].rows.is_full() {
            self.tables[table].cut();
        }
        Ok(true)
    }

    fn add<'v>(
        &mut self,
        table: usize,
        operation: &'static str,
        key_change: Option<i64>,
        row: impl Iterator<Item = Option<&'v Value<'v>>>,
    ) {
        let table = &mut self.tables[table];
        let before = table.rows.bytes;
        table.rows.push(row);
        table.operations.push(operation);
        table.commit_times.push(&self.committed);
        table.key_changes.push(key_change);
        self.bytes += table.rows.bytes - before;
        self.rows += 1;
    }
}

impl ChangeListener for ChangeBuffer<'_> {
    fn begin(&mut self, offset: u64, committed: Option<Timestamp>) {
        self.offset = offset;
        self.committed = committed
            .map_or(Value::Null, |time| Value::Zoned(Zoned::from_utc(Offset::UTC.to_datetime(time))));
    }

    fn columns(&mut self, table: usize, columns: &[ColumnSchema]) -> SqlResult<()> {
        let table = &mut self.tables[table];
        let outline = |column: &ColumnSchema| (column.name.clone(), column.kind);
        if columns.iter().map(outline).eq(table.rows.projection.columns.iter().map(outline)) {
            return Ok(());
        }
        let (mut fields, current) = (fields_of(columns), &table.current);
        // The only error is that an entry of `sensitive` names no column, and that was checked against the catalogue.
        _ = self.sensitive.tag(&mut fields, "", current.source.attribute("table"));
        let names = current.table.iter().flat_map(|table| table.name.in_policy()).collect();
        _ = self.sensitive.policy.tag(&PolicySubject { names, ..PolicySubject::default() }, &mut fields);
        // A column that the catalogue still has keeps its tag from there, which takes foreign keys into account.
        for field in &mut fields {
            if let Some(known) = current.fields.iter().find(|known| known.name == field.name) {
                field.clone_from(known);
            }
        }
        // A sensitive column that is missing may be here under another name.
        let lost = current
            .fields
            .iter()
            .find(|known| known.tag.is_some() && fields.iter().all(|field| field.name != known.name));
        for field in
            fields.iter_mut().filter(|field| current.fields.iter().all(|known| known.name != field.name))
        {
            let former =
                || table.captured.sensitive.contains(&*field.name).then(|| field.name.as_ref().into());
            field.tag = field.tag.clone().or_else(former).or_else(|| lost?.tag.clone());
        }
        let mut projection = Projection::clone(current);
        projection.columns = columns.to_vec();
        projection.fields = fields;
        table.cut();
        table.rows = BatchBuilder::new(Arc::new(projection), self.limits);
        table.locate_key();
        Ok(())
    }

    fn row(&mut self, table: usize, old: Option<&RowImage<'_>>, new: Option<&RowImage<'_>>) -> SqlResult<()> {
        let differs = |(old, new): (&RowImage<'_>, &RowImage<'_>)| {
            self.tables[table]
                .key
                .iter()
                .any(|index| new[*index].is_some() && old[*index].is_some() && new[*index] != old[*index])
        };
        let is_key_change = old.zip(new).is_some_and(differs);
        // The buffered rows that refer to the old key must be sent first.
        if is_key_change && self.tables[table].is_linked {
            self.flush()?;
        }
        if !self.make_room(table, new.is_none())? {
            return Ok(());
        }
        self.key_changes += i64::from(is_key_change);
        let pair = is_key_change.then_some(self.key_changes);
        if let Some(old) = old
            && (is_key_change || new.is_none())
        {
            self.add(table, "delete", pair, old.iter().map(Option::as_ref));
        }
        if let Some(new) = new {
            // A value that an update leaves out is unchanged, so the old row supplies it.
            let values = new
                .iter()
                .enumerate()
                .map(|(index, value)| value.as_ref().or_else(|| old?.get(index)?.as_ref()));
            self.add(table, if old.is_some() { "update" } else { "insert" }, pair, values);
        }
        Ok(())
    }

    fn truncate(&mut self, table: usize) -> SqlResult<()> {
        if self.make_room(table, true)? {
            self.add(table, "truncate", None, std::iter::repeat(None));
        }
        Ok(())
    }

    fn lose(&mut self, table: usize, cause: &str) -> SqlResult<()> {
        if self.skips(table) {
            Ok(())
        } else {
            Err(needs_snapshot(format!("the table {} {cause}", self.tables[table].current.name())))
        }
    }
}
