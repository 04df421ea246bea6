//! Reads one range of one table's keys, on a connection of its own.

use std::sync::Arc;

use crossbeam_channel::Sender;
use pipeline_api::{Batch, ErrorKind, Limits, Result, RunError};
use pipeline_data::{Type, Value};
use pipeline_table::schema::{ColumnSchema, TableSchema};

use super::{
    batch_builder::BatchBuilder,
    projection::Projection,
    seen_filter::{FilterNotes, SeenRowFilter, in_doubt},
    state::{KeyBound, KeyRange},
    subset::SubsetRows,
};
use crate::sql::{
    connection::LazyConnection,
    core::{Database, Purpose, SqlError, SqlResult, list},
};

/// How to read one table in this run. The threads of all its ranges share it.
pub(in crate::sql) struct Scanner {
    pub projection: Arc<Projection>,
    /// The indexes of the columns to order by. It is empty if the read cannot be ordered, and so cannot be resumed.
    pub key: Vec<usize>,
    /// Set if the key comes from `incremental.key`, so that no constraint keeps nulls out of it.
    pub is_key_given: bool,
    pub(super) seen_filter: Option<SeenRowFilter>,
    /// Set if only these rows are to be read.
    pub(super) subset_rows: Option<SubsetRows>,
    /// The rows must be those that the connection's transaction sees, so no other connection may take its place.
    pub needs_its_transaction: bool,
    pub limits: Limits,
}

/// What a range's thread sends to the origin.
pub(in crate::sql) struct ScanBatch {
    pub range_index: usize,
    pub batch: Batch,
    /// The last key that the batch covers.
    pub after: Option<KeyBound>,
    /// See [`FilterNotes`].
    pub hashes: Vec<u64>,
    pub undated: usize,
    /// The range's last batch gives its connection back.
    pub connection: Option<LazyConnection>,
}

/// Whether a value that was read from the column, when it is bound again, compares as it sorted.
pub(super) fn can_resume_by(column: &ColumnSchema) -> bool {
    let bounds = &column.bounds;
    let is_inexact = matches!(column.kind, None | Some(Type::Double | Type::Boolean))
        || ["bit", "float", "double"].iter().any(|name| column.native.starts_with(name));
    !(is_inexact
        || bounds.compares_as_text
        || bounds.through_double
        || bounds.labels.is_some()
        || bounds.code_page.is_some())
}

impl Scanner {
    /// Reads every row: in the order of the table's key if `is_ordered`, and if a read can go on by that key.
    pub(in crate::sql) fn of_all_rows(projection: Projection, is_ordered: bool, limits: Limits) -> Self {
        let place = |table: &TableSchema, name: &String| {
            table.columns.iter().position(|column| column.name == *name && can_resume_by(column))
        };
        let table = projection.table.as_ref().filter(|_| is_ordered);
        let key = table.and_then(|table| table.primary_key.iter().map(|name| place(table, name)).collect());
        Self {
            key: key.unwrap_or_default(),
            projection: Arc::new(projection),
            is_key_given: false,
            seen_filter: None,
            subset_rows: None,
            needs_its_transaction: false,
            limits,
        }
    }

    /// Whether a migration has changed the table since it was described, which would explain an error.
    fn has_been_migrated(&self, connection: &mut LazyConnection) -> bool {
        let Some(table) =
            self.projection.table.as_ref().filter(|_| self.projection.source.replica_step.is_some())
        else {
            return false;
        };
        let is_kept = |now: &TableSchema| {
            let is_there = |old: &ColumnSchema| {
                now.columns.iter().any(|it| it.name == old.name && it.native == old.native)
            };
            table.columns.iter().all(is_there)
        };
        let now = connection.once(Purpose::Read, |database| database.describe_table(&table.name));
        now.is_ok_and(|now| !now.as_ref().is_some_and(is_kept))
    }

    pub(super) fn reads_whole_table(&self) -> bool {
        self.projection.table.is_some() && self.seen_filter.is_none() && self.subset_rows.is_none()
    }

    /// Compares the key with a bound. `operator` is `>`, or `<=` for a bound of one column.
    fn key_condition(
        &self,
        database: &dyn Database,
        operator: &str,
        bound: &KeyBound,
        parameters: &mut Vec<Value<'static>>,
    ) -> String {
        let mut compare = |part: usize, operator: &str| {
            let column = &self.projection.columns[self.key[part]];
            parameters.push(bound.0[part].clone());
            let value = database.dialect().comparand_for(database.placeholder(parameters.len()), column);
            format!("{} {operator} {value}", database.quote(&column.name))
        };
        if bound.0.len() == 1 {
            return compare(0, operator);
        }
        // The first term is redundant, but lets the database use an index.
        let first = compare(0, ">=");
        let branch = |last: usize| {
            (0..=last)
                .map(|part| compare(part, if part == last { ">" } else { "=" }))
                .collect::<Vec<_>>()
                .join(" AND ")
        };
        format!("{first} AND (({}))", (0..bound.0.len()).map(branch).collect::<Vec<_>>().join(") OR ("))
    }

    /// All that follows `FROM` for a range, without `ORDER BY`, and its parameters.
    fn rows_in(&self, database: &dyn Database, range: &KeyRange) -> (String, Vec<Value<'static>>) {
        let projection = &*self.projection;
        let mut parameters = projection.parameters.clone();
        let mut conditions = Vec::new();
        if let Some(SeenRowFilter { cursor, last_floor: Some(floor), .. }) = &self.seen_filter {
            conditions.push(cursor.reaches(database, projection, *floor, &mut parameters));
        }
        for (operator, bound) in [(">", &range.after), ("<=", &range.until)] {
            let Some(bound) = bound else { continue };
            // A row with a null in its key must not fall between the ranges, wherever the database sorts it. SQLite
            // allows a null even in a primary key.
            let may_be_null =
                self.is_key_given || (operator == "<=" && database.properties().readers_block_writers);
            let nullable = if may_be_null { &self.key[..] } else { &[] };
            let nulls: String = nullable
                .iter()
                .map(|index| format!(" OR {} IS NULL", database.quote(&projection.columns[*index].name)))
                .collect();
            conditions
                .push(format!("({}{nulls})", self.key_condition(database, operator, bound, &mut parameters)));
        }
        let filter = if conditions.is_empty() {
            String::new()
        } else {
            format!(" WHERE {}", conditions.join(" AND "))
        };
        (format!("{}{filter}", projection.from), parameters)
    }

    pub(super) fn statement(
        &self,
        database: &dyn Database,
        range: &KeyRange,
    ) -> (String, Vec<Value<'static>>) {
        let (from, parameters) = self.rows_in(database, range);
        // A bare name would mean the column of the result, which may have been cast to text and so sort otherwise.
        let relation =
            self.projection.table.as_ref().map_or("q".into(), |table| database.quote(&table.name.table));
        let order = list(&self.key, |index| {
            format!("{relation}.{}", database.quote(&self.projection.columns[*index].name))
        });
        let sql = match &self.key[..] {
            [] if from == self.projection.from => self.projection.select.clone(),
            [] => format!("SELECT {} FROM {from}", self.projection.list),
            _ => format!("SELECT {} FROM {from} ORDER BY {order}", self.projection.list),
        };
        (sql, parameters)
    }

    /// Divides the keys into at most `count` ranges, with about as many rows each.
    pub(in crate::sql) fn ranges(
        &self,
        database: &mut dyn Database,
        count: usize,
    ) -> SqlResult<Vec<KeyRange>> {
        let mut bounds = vec![None];
        if let Some(first) = self.key.first()
            && count > 1
            && database.properties().can_number_rows
        {
            let name = database.quote(&self.projection.columns[*first].name);
            let (from, parameters) = self.rows_in(database, &KeyRange::default());
            let rows = database.number(&format!("SELECT count(*) FROM {from}"), &parameters)?;
            let row_numbers = list(1..count as i64, |part| (rows * part / count as i64).to_string());
            let sql = format!(
                "SELECT k FROM (SELECT {name} AS k, row_number() OVER (ORDER BY {name}) AS n FROM {from}) r WHERE n IN ({row_numbers}) ORDER BY n"
            );
            bounds.extend(
                database
                    .rows(&sql, &parameters)?
                    .into_iter()
                    .filter(|key| !key[0].is_null())
                    .map(|key| Some(KeyBound(key))),
            );
        }
        bounds.push(None);
        Ok(bounds
            .windows(2)
            .map(|pair| KeyRange { after: pair[0].clone(), until: pair[1].clone() })
            .collect())
    }

    /// The body of a range's thread. Its last message is an error, or a batch with the connection.
    pub(in crate::sql) fn run(
        &self,
        mut connection: LazyConnection,
        range_index: usize,
        range: KeyRange,
        sender: &Sender<Result<ScanBatch>>,
    ) {
        let mut reader = RangeReader {
            scanner: self,
            range_index,
            range,
            rows: BatchBuilder::new(self.projection.clone(), self.limits),
            boundary: None,
            notes: FilterNotes::default(),
            taken: 0,
        };
        let server = connection.address.identity();
        let read = connection.with(Purpose::Read, |database| match reader.read(database, sender) {
            // A retry would repeat the rows already taken, so this error is hidden from `with`.
            Err(SqlError::Transient(cause)) if reader.taken > 0 || self.needs_its_transaction => {
                let message = format!("{server}: the read broke off after {} rows: {cause}", reader.taken);
                Ok(Err(RunError::transient(message).advise("nothing is lost: run the pipeline again")))
            }
            other => other.map(Ok),
        });
        let read = read.flatten().map_err(|error| match error.kind {
            ErrorKind::Permanent if self.has_been_migrated(&mut connection.clone()) => RunError::transient(
                format!("{} was migrated while it was being read", self.projection.name()),
            )
            .advise("nothing is lost: run the pipeline again"),
            _ => error,
        });
        _ = sender.send(read.map(|()| ScanBatch { connection: Some(connection), ..reader.take_batch() }));
    }
}

struct RangeReader<'a> {
    scanner: &'a Scanner,
    range_index: usize,
    range: KeyRange,
    rows: BatchBuilder,
    /// The last row's key, once the batch is full. The batch ends before the next different key, where a read can
    /// resume.
    boundary: Option<KeyBound>,
    notes: FilterNotes,
    /// How many rows the database has sent, whether they were new or not.
    taken: u64,
}

impl RangeReader<'_> {
    fn take_batch(&mut self) -> ScanBatch {
        ScanBatch {
            range_index: self.range_index,
            batch: self.rows.take(),
            after: self.boundary.take(),
            hashes: std::mem::take(&mut self.notes.hashes),
            undated: std::mem::take(&mut self.notes.undated),
            connection: None,
        }
    }

    fn read(&mut self, database: &mut dyn Database, sender: &Sender<Result<ScanBatch>>) -> SqlResult<()> {
        let scanner = self.scanner;
        let key = &scanner.key;
        // Sending a batch may wait for a write to the same file, so a query that blocks writers must end first.
        let is_paged = database.properties().readers_block_writers && !key.is_empty();
        loop {
            let (sql, parameters) = scanner.statement(database, &self.range);
            let (mut has_more_pages, mut has_null_key) = (false, false);
            let take = &mut |row: &[Value<'_>]| {
                let row_key = || key.iter().map(|index| &row[*index]);
                if scanner.is_key_given && row_key().any(Value::is_null) {
                    has_null_key = true;
                    return false;
                }
                let ends_batch = |last: &KeyBound| {
                    !last.0.iter().any(Value::is_null) && (key.is_empty() || !row_key().eq(&last.0))
                };
                if self.boundary.as_ref().is_some_and(ends_batch) {
                    has_more_pages = is_paged;
                    if is_paged || sender.send(Ok(self.take_batch())).is_err() {
                        return false;
                    }
                }
                self.taken += 1;
                if scanner.seen_filter.as_ref().is_none_or(|filter| filter.is_new(row, &mut self.notes)) {
                    self.rows.push(row.iter().map(Some));
                }
                if self.notes.is_in_doubt {
                    return false;
                }
                if self.rows.is_full() {
                    self.boundary =
                        Some(KeyBound(row_key().map(|value| value.clone().into_owned()).collect()));
                }
                true
            };
            match &scanner.subset_rows {
                Some(subset_rows) => subset_rows.read(database, &scanner.projection, take)?,
                None => database.query(&sql, &parameters, take)?,
            }
            if self.notes.is_in_doubt {
                return Err(in_doubt(&scanner.projection.name()).into());
            }
            if has_null_key {
                let message =
                    format!("a row of {} has a null in `incremental.key`", scanner.projection.name());
                return Err(RunError::new(message)
                    .advise("name columns that are never null, or leave `key` out")
                    .into());
            }
            self.range.after.clone_from(&self.boundary);
            if !has_more_pages || sender.send(Ok(self.take_batch())).is_err() {
                return Ok(());
            }
        }
    }
}
