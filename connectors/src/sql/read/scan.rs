//! Reads one range of one table's keys, on a connection of its own.

use std::{
    collections::HashMap,
    sync::{Arc, mpsc::SyncSender},
};

use parking_lot::Mutex;
use pipeline_api::{Batch, Limits, Result, RunError};
use pipeline_data::{Type, Value};
use pipeline_table::schema::ColumnSchema;
use twox_hash::XxHash3_64;

use super::{
    bookmark::{Key, Range},
    point::Point,
    shape::{Rows, Shape},
    subset::Chosen,
    watermark::Cursor,
};
use crate::sql::{
    database::{Database, SqlError, SqlResult, list},
    link::{Link, Purpose},
};

/// What the ranges of one pass share.
pub(super) struct Scan {
    pub shape: Arc<Shape>,
    /// Empty if the read cannot be ordered, and so cannot be resumed.
    pub key: Vec<usize>,
    /// The user's word is all that says the key has no nulls.
    pub is_key_given: bool,
    pub sieve: Option<Sieve>,
    /// The only rows to read, in a subset.
    pub chosen: Option<Chosen>,
    pub limits: Limits,
}

/// Picks out the rows that are new.
pub(super) struct Sieve {
    pub cursor: Cursor,
    /// The last pass's floor and this one's.
    pub floors: [Option<Point>; 2],
    /// The last pass's hashes that no row has matched yet.
    pub known: Mutex<HashMap<u64, u32>>,
}

/// What a range hands over at a time.
pub(super) struct Piece {
    pub range: usize,
    pub batch: Batch,
    /// The last key that it covers.
    pub after: Option<Key>,
    /// Of the rows that the next pass will read again.
    pub hashes: Vec<u64>,
    /// How many rows had no cursor value.
    pub undated: usize,
    /// Given back with the range's last piece.
    pub link: Option<Link>,
}

/// Whether a value that was read, when it is bound again, finds its own place in the column's order.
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

impl Scan {
    /// `operator` is `>` or `<=`.
    fn beside(
        &self,
        database: &dyn Database,
        operator: &str,
        bound: &Key,
        parameters: &mut Vec<Value<'static>>,
    ) -> String {
        let mut compare = |place: usize, operator: &str| {
            let column = &self.shape.columns[self.key[place]];
            parameters.push(bound.0[place].clone());
            let value = database.dialect().comparand_for(database.placeholder(parameters.len()), column);
            format!("{} {operator} {value}", database.quote(&column.name))
        };
        if bound.0.len() == 1 {
            return compare(0, operator);
        }
        // The first term alone lets an index be used.
        let first = compare(0, ">=");
        let branch = |last: usize| {
            (0..=last)
                .map(|place| compare(place, if place == last { ">" } else { "=" }))
                .collect::<Vec<_>>()
                .join(" AND ")
        };
        format!("{first} AND (({}))", (0..bound.0.len()).map(branch).collect::<Vec<_>>().join(") OR ("))
    }

    /// All that follows `FROM` but for the order, and its parameters.
    fn rows_in(&self, database: &dyn Database, range: &Range) -> (String, Vec<Value<'static>>) {
        let (shape, mut parameters, mut conditions) =
            (&*self.shape, self.shape.parameters.clone(), Vec::new());
        if let Some(Sieve { cursor, floors: [Some(floor), _], .. }) = &self.sieve {
            conditions.push(cursor.reaches(database, shape, *floor, &mut parameters));
        }
        for (operator, bound) in [(">", &range.after), ("<=", &range.until)] {
            let Some(bound) = bound else { continue };
            // A null is met, and refused, wherever the database sorts it. SQLite allows one in a primary key.
            let nullable = self.key.iter().filter(|_| {
                self.is_key_given || (operator == "<=" && database.limits().readers_block_writers)
            });
            let nulls: String = nullable
                .map(|index| format!(" OR {} IS NULL", database.quote(&shape.columns[*index].name)))
                .collect();
            conditions.push(format!("({}{nulls})", self.beside(database, operator, bound, &mut parameters)));
        }
        let filter = if conditions.is_empty() {
            String::new()
        } else {
            format!(" WHERE {}", conditions.join(" AND "))
        };
        (format!("{}{filter}", shape.from), parameters)
    }

    pub(super) fn statement(&self, database: &dyn Database, range: &Range) -> (String, Vec<Value<'static>>) {
        let (from, parameters) = self.rows_in(database, range);
        // A bare name would mean the column of the result, which may have been cast to text and so sort otherwise.
        let relation =
            self.shape.table.as_ref().map_or("q".into(), |table| database.quote(&table.name.table));
        let order = list(&self.key, |index| {
            format!("{relation}.{}", database.quote(&self.shape.columns[*index].name))
        });
        let sql = match &self.key[..] {
            [] if from == self.shape.from => self.shape.select.clone(),
            [] => format!("SELECT {} FROM {from}", self.shape.list),
            _ => format!("SELECT {} FROM {from} ORDER BY {order}", self.shape.list),
        };
        (sql, parameters)
    }

    /// At most so many ranges, with about as many rows each.
    pub(super) fn split(&self, database: &mut dyn Database, count: usize) -> SqlResult<Vec<Range>> {
        let mut bounds = vec![None];
        if let Some(first) = self.key.first().filter(|_| count > 1) {
            let (name, (from, parameters)) =
                (database.quote(&self.shape.columns[*first].name), self.rows_in(database, &Range::default()));
            let rows = database.number(&format!("SELECT count(*) FROM {from}"), &parameters)?;
            let places = list(1..count as i64, |part| (rows * part / count as i64).to_string());
            let sql = format!(
                "SELECT k FROM (SELECT {name} AS k, row_number() OVER (ORDER BY {name}) AS n FROM {from}) r WHERE n IN ({places}) ORDER BY n"
            );
            bounds.extend(
                database
                    .rows(&sql, &parameters)?
                    .into_iter()
                    .filter(|key| !key[0].is_null())
                    .map(|key| Some(Key(key))),
            );
        }
        bounds.push(None);
        Ok(bounds.windows(2).map(|pair| Range { after: pair[0].clone(), until: pair[1].clone() }).collect())
    }

    pub(super) fn run(
        &self,
        mut link: Link,
        number: usize,
        range: Range,
        sender: &SyncSender<Result<Piece>>,
    ) {
        let mut reading = Reading {
            scan: self,
            rows: Rows::new(self.shape.clone(), self.limits),
            boundary: None,
            hashes: Vec::new(),
            undated: 0,
            taken: 0,
            scratch: Vec::new(),
            number,
            range,
        };
        let server = link.address.identity();
        let read = link.with(Purpose::Read, |database| match reading.read(database, sender) {
            // Reading again would repeat the rows already taken.
            Err(SqlError::Transient(cause)) if reading.taken > 0 => {
                let message = format!("{server}: the read broke off after {} rows: {cause}", reading.taken);
                Ok(Err(RunError::transient(message).advise("nothing is lost: run the pipeline again")))
            }
            other => other.map(Ok),
        });
        _ = sender.send(read.flatten().map(|()| Piece { link: Some(link), ..reading.piece() }));
    }
}

struct Reading<'a> {
    scan: &'a Scan,
    number: usize,
    range: Range,
    rows: Rows,
    /// The last key, once the batch is full. The batch ends before the next other key, where it can be resumed.
    boundary: Option<Key>,
    hashes: Vec<u64>,
    undated: usize,
    taken: u64,
    scratch: Vec<u8>,
}

impl Reading<'_> {
    fn piece(&mut self) -> Piece {
        let (hashes, undated) = (std::mem::take(&mut self.hashes), std::mem::take(&mut self.undated));
        Piece {
            range: self.number,
            batch: self.rows.take(),
            after: self.boundary.take(),
            hashes,
            undated,
            link: None,
        }
    }

    fn read(&mut self, database: &mut dyn Database, sender: &SyncSender<Result<Piece>>) -> SqlResult<()> {
        // Such a query must end before a batch is handed over, since that may wait for a write to the same file.
        let is_paged = database.limits().readers_block_writers && !self.scan.key.is_empty();
        let (scan, mut fault) = (self.scan, None);
        let key = &scan.key;
        loop {
            let ((sql, parameters), mut is_cut) = (scan.statement(database, &self.range), false);
            let take = &mut |row: &[Value<'_>]| {
                let own = || key.iter().map(|index| &row[*index]);
                if self.scan.is_key_given && own().any(Value::is_null) {
                    let message =
                        format!("a row of {} has a null in `incremental.key`", self.scan.shape.name());
                    fault = Some(
                        RunError::new(message).advise("name columns that are never null, or leave `key` out"),
                    );
                    return false;
                }
                let is_at_end =
                    |last: &Key| !last.0.iter().any(Value::is_null) && (key.is_empty() || !own().eq(&last.0));
                if self.boundary.as_ref().is_some_and(is_at_end) {
                    is_cut = is_paged;
                    if is_paged || sender.send(Ok(self.piece())).is_err() {
                        return false;
                    }
                }
                self.taken += 1;
                if self.is_new(row) {
                    self.rows.push(row.iter().map(Some));
                }
                if self.rows.is_full() {
                    self.boundary = Some(Key(own().map(|value| value.clone().into_owned()).collect()));
                }
                true
            };
            match &scan.chosen {
                Some(chosen) => chosen.read(database, &scan.shape, take)?,
                None => database.query(&sql, &parameters, take)?,
            }
            self.range.after.clone_from(&self.boundary);
            if !is_cut || sender.send(Ok(self.piece())).is_err() {
                return fault.map_or(Ok(()), |fault| Err(fault.into()));
            }
        }
    }

    fn is_new(&mut self, row: &[Value<'_>]) -> bool {
        let Some(Sieve { cursor, floors: [last, next], known }) = &self.scan.sieve else { return true };
        let latest = cursor.latest(row);
        self.undated += usize::from(latest.is_none());
        // The database was asked for a little more, in whole seconds.
        let reaches = |floor: &Option<Point>| latest.is_none() || latest >= *floor;
        if !reaches(last) {
            return false;
        }
        let mut known = known.lock();
        if known.is_empty() && !reaches(next) {
            return true;
        }
        self.scratch.clear();
        row.iter().for_each(|value| value.encode(&mut self.scratch));
        let hash = XxHash3_64::oneshot(&self.scratch);
        self.hashes.extend(reaches(next).then_some(hash));
        match known.get_mut(&hash) {
            None => return true,
            Some(1) => _ = known.remove(&hash),
            Some(count) => *count -= 1,
        }
        false
    }
}
