//! Turns changes into records, gathered by table so that batches are large.
//!
//! Gathering reorders changes across tables. Where foreign keys tie tables together, writes are sent parents first and
//! deletes children first, and the two are never mixed, so that the target's foreign keys hold as the source's did.

use jiff::{Timestamp, tz::Offset};
use pipeline_api::{Flow, Lag, Limits};
use pipeline_data::{Value, Zoned};
use pipeline_table::schema::ColumnSchema;

use super::{
    completion,
    context::CdcContext,
    sender::MessageSender,
    state::{CdcState, Need},
    table_buffer::{Heading, TableBuffer},
    tables::{WatchedTables, revision_of},
};
use crate::sql::{
    connection::LazyConnection,
    core::{ChangeListener, Database, Gap, LogProperties, Purpose, RowImage, SqlError, SqlResult},
};

/// At most this many batches' worth is buffered. At half as much, the buffer is flushed at the next transaction's end.
const MAX_BATCHES: usize = 8;
/// A transaction of more batches than this is committed in pieces.
const HUGE_BATCHES: u64 = 64;

/// How one table's changes are treated in this stream.
#[derive(Default)]
struct Treatment {
    is_skipped: bool,
    /// The large values that a change leaves out are fetched.
    needs_whole_rows: bool,
    /// How many of its next changes an earlier run has passed on, and how many the present transaction has had.
    ahead: u64,
    in_transaction: u64,
    has_warned: bool,
}

pub(super) struct ChangeBuffer<'a> {
    pub sender: &'a mut MessageSender,
    /// The state as of the last transaction's end, and what the tables have been found to need since.
    pub saved: &'a mut CdcState,
    context: &'a CdcContext,
    watched: &'a WatchedTables,
    log: LogProperties,
    /// The connection by which changes are completed.
    source: LazyConnection,
    /// Both are in the order of `watched`.
    tables: Vec<TableBuffer>,
    treatments: Vec<Treatment>,
    /// The offset and the time of the current transaction, and how many changes it has had.
    offset: u64,
    committed: Value<'static>,
    transaction_rows: u64,
    /// Transactions from this offset on are skipped, and left for the next stream.
    pub until: u64,
    /// Whether the linked tables' buffered changes are deletes. `None` if they have no changes.
    are_deletes: Option<bool>,
    pub rows: usize,
    bytes: usize,
    /// Set if a part of the current transaction has been sent, so that a state is due as soon as it ends.
    is_mid_transaction: bool,
    /// Set once some table has been found to need a snapshot, or to have its keys compared.
    pub has_gaps: bool,
    key_changes: i64,
}

impl<'a> ChangeBuffer<'a> {
    pub(super) fn new(
        context: &'a CdcContext,
        watched: &'a WatchedTables,
        log: LogProperties,
        saved: &'a mut CdcState,
        sender: &'a mut MessageSender,
    ) -> Self {
        let mut buffer = Self {
            tables: watched
                .tables
                .iter()
                .map(|it| TableBuffer::new(it.projection.clone(), context.limits))
                .collect(),
            treatments: Vec::new(),
            source: context.settings.connection.clone(),
            offset: 0,
            committed: Value::Null,
            transaction_rows: 0,
            until: u64::MAX,
            are_deletes: None,
            rows: 0,
            bytes: 0,
            is_mid_transaction: false,
            has_gaps: false,
            key_changes: 0,
            sender,
            saved,
            context,
            watched,
            log,
        };
        for table in &watched.tables {
            let known = buffer.saved.tables.get(&table.name).cloned().unwrap_or_default();
            // A row that an unfinished snapshot has yet to bring cannot give the rest of its values.
            let needs_whole_rows = context.repeats.replicas.has_computing_stages || !known.unread.is_empty();
            buffer.treatments.push(Treatment {
                needs_whole_rows,
                ahead: known.changes_ahead,
                ..Treatment::default()
            });
        }
        buffer.treat_by_needs();
        buffer
    }

    fn treat_by_needs(&mut self) {
        for (index, table) in self.watched.tables.iter().enumerate() {
            let known = self.saved.tables.get(&table.name).filter(|known| known.token.is_some());
            let awaits_snapshot = known.is_some_and(|known| known.need > Some(Need::Keys));
            self.treatments[index].is_skipped =
                known.is_none() || (awaits_snapshot && self.context.may_skip_changes());
            if awaits_snapshot && !self.context.may_skip_changes() {
                self.tables[index].mark_migrating();
            }
        }
    }

    fn require(&mut self, table: usize, need: Need, cause: &str) -> SqlResult<()> {
        let name = &self.watched.tables[table].name;
        let is_known = self.saved.tables.get(name).is_none_or(|known| {
            known.token.is_none() || known.need == Some(need) || known.need == Some(Need::Rows)
        });
        if !is_known && !self.is_past_limit() {
            self.watched.require(table, need, cause, self.context, self.saved)?;
            self.has_gaps = true;
            self.treat_by_needs();
        }
        Ok(())
    }

    fn holds(&self, batches: usize) -> bool {
        let Limits { batch_rows, batch_bytes, .. } = self.context.limits;
        self.rows >= batches * batch_rows || self.bytes >= batches * batch_bytes
    }

    /// Whether the buffer should be flushed. The worker asks between two transactions.
    pub(super) fn should_flush(&self) -> bool {
        self.is_mid_transaction
            || self.holds(MAX_BATCHES / 2)
            || self.rows as u64 >= self.context.limits.commit_rows
    }

    pub(super) fn flush(&mut self) -> SqlResult<()> {
        (0..self.tables.len()).try_for_each(|table| self.complete(table))?;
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

    /// Called between two transactions. Flushes, and tells the origin that it may checkpoint.
    pub(super) fn send_state(&mut self, flow: Flow, lag: Lag) -> SqlResult<()> {
        self.end_transaction();
        self.flush()?;
        self.is_mid_transaction = false;
        self.count_changes_ahead();
        self.sender.send_state(self.saved, flow, Some(lag))
    }

    fn end_transaction(&mut self) {
        if std::mem::take(&mut self.transaction_rows) > 0 {
            self.treatments.iter_mut().for_each(|treatment| treatment.in_transaction = 0);
        }
    }

    fn count_changes_ahead(&mut self) {
        for (table, treatment) in self.watched.tables.iter().zip(&self.treatments) {
            if let Some(known) = self.saved.tables.get_mut(&table.name) {
                known.changes_ahead = treatment.ahead + treatment.in_transaction;
            }
        }
    }

    pub(super) fn is_past_limit(&self) -> bool {
        self.offset >= self.until
    }

    /// Counts a change of the table, and flushes whatever must go before it. Returns false if it is to be skipped.
    fn make_room(&mut self, table: usize, is_delete: bool) -> SqlResult<bool> {
        if self.is_past_limit() {
            return Ok(false);
        }
        let is_linked = self.watched.tables[table].is_linked;
        let is_wanted = !self.treatments[table].is_skipped && self.treatments[table].ahead == 0;
        if is_wanted && (self.holds(MAX_BATCHES) || (is_linked && self.are_deletes == Some(!is_delete))) {
            self.flush()?;
            if self.transaction_rows > HUGE_BATCHES * self.context.limits.batch_rows as u64 {
                self.count_changes_ahead();
                self.sender.send_state(self.saved, Flow::More, None)?;
            }
        }
        let treatment = &mut self.treatments[table];
        treatment.ahead = treatment.ahead.saturating_sub(1);
        treatment.in_transaction += 1;
        self.transaction_rows += 1;
        if is_linked && is_wanted {
            self.are_deletes = Some(is_delete);
        }
        Ok(is_wanted && !treatment.is_skipped)
    }

    /// Adds a record. `value` gives the value at a place of the log's row.
    fn add<'v>(
        &mut self,
        table: usize,
        operation: &'static str,
        key_change: Option<i64>,
        value: impl Fn(usize) -> Option<&'v Value<'v>>,
    ) -> SqlResult<()> {
        let heading = Heading { operation, committed: self.committed.clone(), key_change };
        let (buffer, needs_whole_rows) = (&mut self.tables[table], self.treatments[table].needs_whole_rows);
        let places = std::mem::take(&mut buffer.places);
        let row = || (0..buffer.rows.projection.columns.len()).map(|index| value((*places.get(index)?)?));
        let is_wanting =
            |place: &Option<usize>| place.is_none_or(|place| needs_whole_rows && value(place).is_none());
        let is_incomplete = matches!(operation, "insert" | "update")
            && buffer.is_current
            && !buffer.key.is_empty()
            && places.iter().any(is_wanting);
        self.bytes += row().map(size_of_value).sum::<usize>();
        self.rows += 1;
        if is_incomplete || !buffer.incomplete.is_empty() {
            let values = row().map(|value| value.map(|value| value.clone().into_owned())).collect();
            buffer.incomplete.push((heading, values));
        } else {
            let width = buffer.rows.projection.columns.len();
            buffer.push(&heading, (0..width).map(|index| value((*places.get(index)?)?)));
        }
        buffer.places = places;
        if buffer.incomplete.len() >= completion::MAX_ROWS { self.complete(table) } else { Ok(()) }
    }

    /// Fetches what the table's incomplete changes lack, and adds them to its rows.
    fn complete(&mut self, table: usize) -> SqlResult<()> {
        let changes = std::mem::take(&mut self.tables[table].incomplete);
        if changes.is_empty() {
            return Ok(());
        }
        let is_wanting = |(heading, values): &(Heading, Vec<Option<Value<'static>>>)| {
            matches!(heading.operation, "insert" | "update") && values.iter().any(Option::is_none)
        };
        let wanting: Vec<&[_]> =
            changes.iter().filter(|change| is_wanting(change)).map(|(_, values)| &values[..]).collect();
        let TableBuffer { current, key, .. } = &self.tables[table];
        let is_in_snapshot = self.until != u64::MAX;
        let fetch = |database: &mut dyn Database| {
            if is_in_snapshot {
                database.dialect().limit_lock_waits(database, true)?;
            }
            match completion::fetch(database, current, key, &wanting) {
                Err(SqlError::Failed(_) | SqlError::MissingTable(_) | SqlError::Refused(..)) => {
                    database.roll_back().map(|()| None)
                }
                fetched => fetched.map(Some),
            }
        };
        // A wait for a lock ends only if the snapshot is given up, so it is not tried again while that is open.
        let fetched = match is_in_snapshot {
            true => self.source.once(Purpose::Read, |database| Ok(fetch(database)))??,
            false => self.source.with(Purpose::Read, fetch)?,
        };
        if fetched.is_none() {
            // The changes are of transactions within the limit, whichever is being read now.
            let offset = std::mem::take(&mut self.offset);
            self.require(table, Need::Values, "could not give the values that its log lacks")?;
            self.offset = offset;
        }
        let (mut fetched, is_replica) = (fetched.into_iter().flatten(), self.context.may_skip_changes());
        for change in &changes {
            let (heading, logged) = change;
            let present = if is_wanting(change) { Some(fetched.next().flatten()) } else { None };
            // The row has been deleted since, or has had its key changed, and the log has yet to say so.
            if is_replica && heading.operation == "update" && matches!(present, Some(None)) {
                continue;
            }
            // A history must not be given a later version's values.
            let present =
                present.flatten().filter(|row| is_replica || completion::is_same_version(logged, row));
            let fetched = |index: usize| present.as_ref().map(|row| &row[index]);
            let added = logged.iter().enumerate().filter(|(_, value)| value.is_none());
            self.bytes += added.map(|(index, _)| size_of_value(fetched(index))).sum::<usize>();
            self.tables[table].push(
                heading,
                logged.iter().enumerate().map(|(index, value)| value.as_ref().or(fetched(index))),
            );
        }
        Ok(())
    }
}

fn size_of_value(value: Option<&Value<'_>>) -> usize {
    match value {
        Some(Value::String(text)) => text.len(),
        Some(Value::Bytes(bytes)) => bytes.len(),
        _ => 8,
    }
}

impl ChangeListener for ChangeBuffer<'_> {
    fn begin(&mut self, offset: u64, committed: Option<Timestamp>) {
        self.end_transaction();
        self.offset = offset;
        self.committed = committed
            .map_or(Value::Null, |time| Value::Zoned(Zoned::from_utc(Offset::UTC.to_datetime(time))));
    }

    fn columns(&mut self, table: usize, columns: &[ColumnSchema]) -> SqlResult<()> {
        if self.tables[table].has_columns(columns) {
            return Ok(());
        }
        self.complete(table)?;
        let known = self.saved.tables.get(&self.watched.tables[table].name).cloned().unwrap_or_default();
        self.tables[table].set_columns(
            columns,
            &self.context.settings.sensitive,
            &known.sensitive,
            self.context.limits,
        );
        Ok(())
    }

    fn row(&mut self, table: usize, old: Option<&RowImage<'_>>, new: Option<&RowImage<'_>>) -> SqlResult<()> {
        let is_keyless = self.watched.tables[table].table.primary_key.is_empty();
        if !self.tables[table].is_current {
            self.lose(table, Gap::Migration, "had other columns in its log")?;
        }
        if is_keyless && old.is_some() && self.context.repeats.replicas.has_mirror {
            self.require(table, Need::Rows, "has no key by which to find a changed row")?;
        }
        let TableBuffer { key, places, .. } = &self.tables[table];
        let differs = |(old, new): (&RowImage<'_>, &RowImage<'_>)| {
            let mut places = key.iter().filter_map(|index| places[*index]);
            places.any(|place| new[place].is_some() && old[place].is_some() && new[place] != old[place])
        };
        let is_key_change = old.zip(new).is_some_and(differs);
        // The buffered rows that refer to the old key must be sent first.
        if is_key_change && self.watched.tables[table].is_linked {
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
            self.add(table, "delete", pair, |place| old[place].as_ref())?;
        }
        if let Some(new) = new {
            // A value that an update leaves out is unchanged, so the old row supplies it.
            let value = |place: usize| new[place].as_ref().or_else(|| old?.get(place)?.as_ref());
            self.add(table, if old.is_some() { "update" } else { "insert" }, pair, value)?;
        }
        Ok(())
    }

    fn truncate(&mut self, table: usize) -> SqlResult<()> {
        if self.make_room(table, true)? { self.add(table, "truncate", None, |_| None) } else { Ok(()) }
    }

    fn lose(&mut self, table: usize, gap: Gap, cause: &str) -> SqlResult<()> {
        match gap {
            Gap::Rows => self.require(table, Need::Rows, cause),
            Gap::Migration if !self.context.keeps_state() => Ok(()),
            _ if !self.context.keeps_state() => {
                if !std::mem::replace(&mut self.treatments[table].has_warned, true) {
                    tracing::warn!("the table {} {cause}", self.watched.tables[table].name);
                }
                Ok(())
            }
            Gap::CascadedDeletes => self.require(table, Need::Keys, cause),
            Gap::CascadedUpdates | Gap::Migration => self.require(table, Need::Values, cause),
        }
    }

    fn doubt(&mut self, database: &mut dyn Database, table: usize, partition: Option<u32>) -> SqlResult<()> {
        let own = &self.watched.tables[table];
        if self.treatments[table].is_skipped || self.is_past_limit() {
            return Ok(());
        }
        match partition.map(|id| format!("{id}/")) {
            Some(id) if !own.shape.parts.iter().any(|part| part.starts_with(&id)) => {
                self.lose(table, Gap::Rows, "has had rows in a partition that has come or gone")
            }
            None if revision_of(database, &own.table, self.log)?.definition != own.revision.definition => {
                self.lose(table, Gap::Migration, "was migrated")
            }
            _ => Ok(()),
        }
    }
}
