//! Turns changes into records, gathered by table so that batches are large.
//!
//! That reorders changes across tables. Where foreign keys tie tables together, writes go out parents first and
//! deletes children first, and the two are never mixed, so the target's foreign keys hold as the source's did.

use std::sync::{Arc, mpsc::SyncSender};

use arrow_array::{Int64Array, StringArray};
use jiff::{Timestamp, tz::Offset};
use pipeline_api::{Batch, Flow, Lag, Limits, Result, RunError};
use pipeline_data::{Column, ColumnBuilder, Type, Value, Zoned};
use pipeline_table::schema::ColumnSchema;

use super::{
    COMMIT_TIME, Covered, Saved,
    log::{Image, Listener, needs_snapshot},
};
use crate::{
    classify::Pedigree,
    sensitive::Sensitive,
    sql::{
        database::SqlResult,
        read::shape::{Rows, Shape, fields_of},
    },
};

/// So many batches' worth is gathered at most, and half as much before a transaction's end is reason to pass it on.
const BATCHES_HELD: usize = 8;

/// What the origin is handed at a time.
pub(super) struct Parcel {
    pub batch: Option<Batch>,
    /// Set if reading can resume just after it.
    pub saved: Option<Saved>,
    pub flow: Flow,
    pub lag: Option<Lag>,
}

pub(super) struct Outlet {
    pub sender: SyncSender<Result<Parcel>>,
    pub records: u64,
    pub has_sent: bool,
}

impl Outlet {
    pub(super) fn send(&mut self, parcel: Parcel) -> SqlResult<()> {
        let first = self.records + 1;
        self.has_sent = true;
        self.records += parcel.batch.as_ref().map_or(0, Batch::len) as u64;
        let parcel = Parcel { batch: parcel.batch.map(|batch| batch.renumbered(first)), ..parcel };
        self.sender.send(Ok(parcel)).map_err(|_| RunError::stopped().into())
    }

    pub(super) fn send_batch(&mut self, batch: Batch) -> SqlResult<()> {
        self.send(Parcel { batch: Some(batch), saved: None, flow: Flow::More, lag: None })
    }
}

struct Gathered {
    /// The table as the catalogue has it now.
    current: Arc<Shape>,
    is_linked: bool,
    covered: Covered,
    /// As the log has the table at this point.
    rows: Rows,
    key: Vec<usize>,
    operations: Vec<&'static str>,
    commit_times: ColumnBuilder,
    key_changes: Vec<Option<i64>>,
    ready: Vec<Batch>,
}

impl Gathered {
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
                .push(Column::new("key_change", Arc::new(self.key_changes.iter().collect::<Int64Array>())));
        }
        self.key_changes.clear();
        self.ready.push(batch);
    }

    fn locate_key(&mut self) {
        let (names, columns) =
            (self.current.table.iter().flat_map(|table| &table.primary_key), &self.rows.shape.columns);
        self.key = names.filter_map(|name| columns.iter().position(|column| column.name == *name)).collect();
    }
}

pub(super) struct Changes<'a> {
    pub outlet: &'a mut Outlet,
    sensitive: &'a Sensitive,
    limits: Limits,
    /// Parents first.
    tables: Vec<Gathered>,
    /// The offset and the time of the current transaction.
    offset: u64,
    committed: Value<'static>,
    /// Transactions from this offset on are left for a later reading.
    pub until: u64,
    /// Whether the linked tables hold deletes, if they hold anything.
    are_deletes: Option<bool>,
    pub rows: usize,
    bytes: usize,
    /// Part of a transaction has been passed on.
    pub is_torn: bool,
    key_changes: i64,
}

impl<'a> Changes<'a> {
    /// Each table comes with whether it is linked.
    pub(super) fn new(
        tables: impl Iterator<Item = (Arc<Shape>, bool, Covered)>,
        sensitive: &'a Sensitive,
        limits: Limits,
        outlet: &'a mut Outlet,
    ) -> Self {
        let gathered = |(current, is_linked, covered): (Arc<Shape>, _, _)| {
            let rows = Rows::new(current.clone(), limits);
            let mut table = Gathered {
                current,
                is_linked,
                covered,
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
            outlet,
            sensitive,
            limits,
            tables,
            offset: 0,
            committed: Value::Null,
            until: u64::MAX,
            are_deletes: None,
            rows: 0,
            bytes: 0,
            is_torn: false,
            key_changes: 0,
        }
    }

    fn holds(&self, batches: usize) -> bool {
        self.rows >= batches * self.limits.batch_rows || self.bytes >= batches * self.limits.batch_bytes
    }

    /// Whether it is time to pass them on, between two transactions.
    pub(super) fn is_ripe(&self) -> bool {
        self.is_torn || self.holds(BATCHES_HELD / 2) || self.rows as u64 >= self.limits.commit_rows
    }

    pub(super) fn flush(&mut self) -> SqlResult<()> {
        let mut order: Vec<&mut Gathered> = self.tables.iter_mut().collect();
        if self.are_deletes.take() == Some(true) {
            order.reverse();
        }
        for table in order {
            table.cut();
            table.ready.drain(..).try_for_each(|batch| self.outlet.send_batch(batch))?;
        }
        self.is_torn |= std::mem::take(&mut self.rows) > 0;
        self.bytes = 0;
        Ok(())
    }

    pub(super) fn has_gone_too_far(&self) -> bool {
        self.offset >= self.until
    }

    /// Whether the table's part in this transaction is in its snapshot, or is not wanted yet.
    fn passes_over(&self, table: usize) -> bool {
        self.offset < self.tables[table].covered.since || self.has_gone_too_far()
    }

    /// Makes way for a change, if it is wanted.
    fn admit(&mut self, table: usize, is_delete: bool) -> SqlResult<bool> {
        let is_linked = self.tables[table].is_linked;
        if self.passes_over(table) {
            return Ok(false);
        }
        if self.holds(BATCHES_HELD) || (is_linked && self.are_deletes == Some(!is_delete)) {
            self.flush()?;
        }
        self.are_deletes = if is_linked { Some(is_delete) } else { self.are_deletes };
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

impl Listener for Changes<'_> {
    fn begin(&mut self, offset: u64, committed: Option<Timestamp>) {
        self.offset = offset;
        self.committed = committed
            .map_or(Value::Null, |time| Value::Zoned(Zoned::from_utc(Offset::UTC.to_datetime(time))));
    }

    fn columns(&mut self, table: usize, columns: &[ColumnSchema]) -> SqlResult<()> {
        let table = &mut self.tables[table];
        let outline = |column: &ColumnSchema| (column.name.clone(), column.kind);
        if columns.iter().map(outline).eq(table.rows.shape.columns.iter().map(outline)) {
            return Ok(());
        }
        let (mut fields, current) = (fields_of(columns), &table.current);
        // That each entry names something was checked against the catalogue.
        _ = self.sensitive.tag(&mut fields, "", current.source.attribute("table"));
        let names = current.table.iter().flat_map(|table| table.name.in_policy()).collect();
        _ = self.sensitive.policy.tag(&Pedigree { names, ..Pedigree::default() }, &mut fields);
        // The catalogue's columns were tagged with their foreign keys in view.
        for field in &mut fields {
            current
                .fields
                .iter()
                .find(|known| known.name == field.name)
                .inspect(|known| field.clone_from(known));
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
                || table.covered.sensitive.contains(&*field.name).then(|| field.name.as_ref().into());
            field.tag = field.tag.clone().or_else(former).or_else(|| lost?.tag.clone());
        }
        let mut shape = Shape::clone(current);
        (shape.columns, shape.fields) = (columns.to_vec(), fields);
        table.cut();
        table.rows = Rows::new(Arc::new(shape), self.limits);
        table.locate_key();
        Ok(())
    }

    fn row(&mut self, table: usize, old: Option<&Image<'_>>, new: Option<&Image<'_>>) -> SqlResult<()> {
        let differs = |(old, new): (&Image<'_>, &Image<'_>)| {
            self.tables[table]
                .key
                .iter()
                .any(|index| new[*index].is_some() && old[*index].is_some() && new[*index] != old[*index])
        };
        let is_key_change = old.zip(new).is_some_and(differs);
        // What refers to the old key must go first.
        if is_key_change && self.tables[table].is_linked {
            self.flush()?;
        }
        if !self.admit(table, new.is_none())? {
            return Ok(());
        }
        self.key_changes += i64::from(is_key_change);
        let pair = is_key_change.then_some(self.key_changes);
        if let Some(old) = old.filter(|_| is_key_change || new.is_none()) {
            self.add(table, "delete", pair, old.iter().map(Option::as_ref));
        }
        if let Some(new) = new {
            // What an update leaves out is unchanged.
            let values = new
                .iter()
                .enumerate()
                .map(|(index, value)| value.as_ref().or_else(|| old?.get(index)?.as_ref()));
            self.add(table, if old.is_some() { "update" } else { "insert" }, pair, values);
        }
        Ok(())
    }

    fn truncate(&mut self, table: usize) -> SqlResult<()> {
        if self.admit(table, true)? {
            self.add(table, "truncate", None, std::iter::repeat(None));
        }
        Ok(())
    }

    fn lose(&mut self, table: usize, cause: &str) -> SqlResult<()> {
        if self.passes_over(table) {
            Ok(())
        } else {
            Err(needs_snapshot(format!("the table {} {cause}", self.tables[table].current.name())))
        }
    }
}
