//! Follows the log's events from one transaction's end to the next.
//!
//! The log can hold rows that were then rolled back, so none is passed on before its transaction's end has been seen.
//! A transaction that is too large to hold is read twice.

use std::{collections::HashMap, ops::Range, sync::Arc};

use jiff::Timestamp;
use mysql::{BinlogRequest, BinlogStream, binlog::events::Event};
use pipeline_table::schema::TableSchema;

use super::{
    super::MySql,
    File,
    relay::{HELD_BYTES, Relay},
    statement::{self, Statement},
    table_map::{Conventions, TableMap, identify},
};
use crate::sql::{
    address::Address,
    capture::log::{Boundary, Bytes, Listener, Place, garbled, needs_snapshot},
    database::{SqlError, SqlResult},
    link::Link,
};

/// A heartbeat every 0.1 s, in nanoseconds; and MariaDB's events as they are.
const SESSION: &str = "SET @master_heartbeat_period = 100000000, @source_heartbeat_period = 100000000, @mariadb_slave_capability = 4";
const PURGED: u16 = 1236;

pub(super) struct Reader {
    link: Link,
    tables: Vec<TableSchema>,
    conventions: Conventions,
    folds_names: bool,
    stream: BinlogStream,
    /// The end of the last transaction.
    place: Place,
    file: File,
    /// Offsets in the protocol wrap around at 4 GiB.
    bytes_in_file: u64,
    is_in_transaction: bool,
    statements: u64,
    /// The next step, if the last event made two.
    end: Option<Step>,
    /// By id, each with the event that it was made from.
    maps: HashMap<u64, (Vec<u8>, Option<Mapped>)>,
}

/// The error says what the table was like.
type Mapped = Result<Arc<TableMap>, (usize, String)>;

enum Change {
    /// With the number of its statement.
    Rows(Arc<TableMap>, Event, u64),
    Truncate(usize),
    Opaque(usize, String),
}

enum Step {
    Change(Change),
    Savepoint(String),
    RollBackTo(String),
    /// Its time is `None` for a heartbeat.
    End {
        outcome: Outcome,
        time: Option<Timestamp>,
    },
}

#[derive(PartialEq)]
enum Outcome {
    Committed,
    RolledBack,
    Prepared,
}

fn connect(link: &Link, from: &Place) -> SqlResult<BinlogStream> {
    let Address::MySql(server) = link.address.with_password()? else { return Err(garbled()) };
    let mut connection = MySql::connect(&server, link.timeouts())?.connection;
    mysql::prelude::Queryable::query_drop(&mut connection, SESSION)?;
    // Each reader needs an id that no replica has.
    let id = uuid::Uuid::new_v4().as_fields().0 | 1 << 31;
    let request =
        BinlogRequest::new(id).with_filename(File::of(from)?.name.into_bytes()).with_pos(from.offset as u32);
    Ok(connection.get_binlog_stream(request)?)
}

impl Reader {
    pub(super) fn open(
        link: Link,
        tables: Vec<TableSchema>,
        conventions: Conventions,
        folds_names: bool,
        from: &Place,
    ) -> SqlResult<Self> {
        Ok(Self {
            stream: connect(&link, from)?,
            place: from.clone(),
            file: File::of(from)?,
            bytes_in_file: (from.offset as u32).into(),
            is_in_transaction: false,
            statements: 0,
            end: None,
            maps: HashMap::new(),
            link,
            tables,
            conventions,
            folds_names,
        })
    }

    pub(super) fn next(&mut self, listener: &mut dyn Listener) -> SqlResult<Boundary> {
        let start = self.place.clone();
        let (mut held, mut bytes, mut count) = (Vec::new(), 0, 0);
        let (mut savepoints, mut undone): (Vec<(String, usize)>, Vec<Range<usize>>) = Default::default();
        let (outcome, committed) = loop {
            match self.step()? {
                Step::End { outcome, time } => break (outcome, time),
                Step::Savepoint(name) => savepoints.push((name, count)),
                Step::RollBackTo(name) => undone.push(
                    savepoints.iter().rfind(|(known, _)| *known == name).map_or(0, |(_, first)| *first)
                        ..count,
                ),
                Step::Change(change) => {
                    bytes +=
                        if let Change::Rows(_, event, _) = &change { event.data().len() + 256 } else { 0 };
                    count += 1;
                    held.extend((bytes <= HELD_BYTES).then_some(change));
                }
            }
        };
        listener.begin(start.offset, committed);
        let (mut index, mut relay) = (0, Relay::new(listener));
        let mut pass = |change: Change| {
            index += 1;
            match change {
                _ if outcome == Outcome::RolledBack
                    || undone.iter().any(|range| range.contains(&(index - 1))) =>
                {
                    Ok(())
                }
                Change::Rows(map, ..) if outcome == Outcome::Prepared => {
                    relay.flushed()?.lose(map.table, "was changed by an XA transaction")
                }
                Change::Rows(map, event, statement) => relay.rows(map, event, statement),
                Change::Truncate(table) => relay.flushed()?.truncate(table),
                Change::Opaque(table, cause) => relay.flushed()?.lose(table, &cause),
            }
        };
        if held.len() == count {
            held.into_iter().try_for_each(pass)?;
            relay.flushed()?;
            return Ok(Boundary { place: self.place.clone(), committed });
        }
        drop(held);
        (self.stream, self.bytes_in_file, self.place) =
            (connect(&self.link, &start)?, (start.offset as u32).into(), start);
        loop {
            match self.step()? {
                Step::Change(change) => {
                    pass(change)?;
                    count = count.saturating_sub(1);
                }
                Step::End { .. } if count == 0 => {
                    relay.flushed()?;
                    return Ok(Boundary { place: self.place.clone(), committed });
                }
                _ => {}
            }
        }
    }

    fn is_table(&self, table: &TableSchema, [schema, name]: [&str; 2]) -> bool {
        let same = |left: &str, right: &str| {
            left == right || (self.folds_names && left.to_lowercase() == right.to_lowercase())
        };
        same(table.name.schema.as_deref().unwrap_or_default(), schema) && same(&table.name.table, name)
    }

    fn step(&mut self) -> SqlResult<Step> {
        if let Some(end) = self.end.take() {
            return Ok(end);
        }
        loop {
            let event = match self.stream.next() {
                Some(Err(mysql::Error::MySqlError(answer))) if answer.code == PURGED => {
                    return Err(needs_snapshot(format!(
                        "the server cannot send its log from {} ({})",
                        self.place.label, answer.message
                    )));
                }
                Some(event) => event?,
                None => return Err(SqlError::Transient("the server is shutting down".into())),
            };
            if let Some(step) = self.interpret(event)? {
                return Ok(step);
            }
        }
    }

    fn interpret(&mut self, event: Event) -> SqlResult<Option<Step>> {
        let (header, mut data) = (event.header(), Bytes(event.data()));
        let (kind, time) = (header.event_type_raw(), Timestamp::from_second(header.timestamp().into()).ok());
        // Heartbeats, and what the server makes up for a new reader, are in no file.
        let is_in_file = header.log_pos() > 0 && !matches!(kind, 27 | 41);
        self.bytes_in_file += if is_in_file { header.event_size().into() } else { 0 };
        let outcome = match kind {
            2 | 18 => match self.statement(data, kind == 18).ok_or_else(garbled)? {
                Statement::Begin => {
                    self.is_in_transaction = true;
                    return Ok(None);
                }
                Statement::Commit => Outcome::Committed,
                Statement::RollBack => Outcome::RolledBack,
                Statement::Savepoint(name) => return Ok(Some(Step::Savepoint(name))),
                Statement::RollBackTo(name) => return Ok(Some(Step::RollBackTo(name))),
                Statement::Truncate(table) => return Ok(Some(self.alone(Change::Truncate(table), &event))),
                Statement::Opaque(table, cause) => {
                    return Ok(Some(self.alone(Change::Opaque(table, cause.into()), &event)));
                }
                Statement::Other if self.is_in_transaction => return Ok(None),
                Statement::Other => Outcome::Committed,
            },
            4 => return Ok(self.rotate(data)),
            15 => {
                if self.place.file_made.is_some_and(|made| made != header.timestamp()) {
                    return Err(needs_snapshot(format!("the log has been reset since {}", self.place.label)));
                }
                self.place.file_made = Some(header.timestamp());
                Outcome::Committed
            }
            16 => Outcome::Committed,
            38 => Outcome::Prepared,
            19 => {
                self.is_in_transaction = true;
                return self.map(data.0).ok_or_else(garbled).map(|()| None);
            }
            23..=25 | 30..=32 | 39 | 166..=171 => {
                let (id, statement) = (data.little_endian(6), self.statements);
                // The lowest flag marks a statement's last event.
                self.statements += data.little_endian(2).unwrap_or(0) & 1;
                return Ok(match id.and_then(|id| self.maps.get(&id)?.1.clone()) {
                    None => None,
                    Some(Err((table, cause))) => Some(Step::Change(Change::Opaque(table, cause))),
                    Some(Ok(map)) if kind >= 39 => Some(Step::Change(Change::Opaque(
                        map.table,
                        "was logged compressed, or as partial JSON".into(),
                    ))),
                    Some(Ok(map)) => Some(Step::Change(Change::Rows(map, event, statement))),
                });
            }
            26 | 40 | 165 => {
                return Err(needs_snapshot(
                    "the log holds a compressed transaction, or notes a gap in itself",
                ));
            }
            // MariaDB begins a transaction with its id, unless that is flagged as standing alone.
            162 => {
                self.is_in_transaction = data.0.get(12).is_some_and(|flags| flags & 1 == 0);
                return Ok(None);
            }
            33 | 34 | 42 => return Ok(None),
            _ if self.is_in_transaction => return Ok(None),
            27 | 41 => return Ok(Some(Step::End { outcome: Outcome::Committed, time: None })),
            _ => Outcome::Committed,
        };
        self.is_in_transaction = false;
        self.reach(&event);
        Ok(Some(Step::End { outcome, time: time.filter(|_| kind != 15) }))
    }

    /// A change by a statement, which may be a transaction by itself.
    fn alone(&mut self, change: Change, event: &Event) -> Step {
        if !self.is_in_transaction {
            self.reach(event);
            self.end = Some(Step::End {
                outcome: Outcome::Committed,
                time: Timestamp::from_second(event.header().timestamp().into()).ok(),
            });
        }
        Step::Change(change)
    }

    fn reach(&mut self, event: &Event) {
        let position = event.header().log_pos();
        if position > self.place.offset as u32 && self.bytes_in_file <= u32::MAX.into() {
            self.place = Place { file_made: self.place.file_made, ..self.file.place(position) };
        }
    }

    /// The first event of a stream names the file that we asked for, with a checksum that can't be told from it.
    fn rotate(&mut self, mut data: Bytes<'_>) -> Option<Step> {
        let (position, next) = (data.little_endian(8)?, File::named(std::str::from_utf8(data.0).ok()?)?);
        if next.number > self.file.number && next.name.len() <= self.file.name.len() + 1 {
            (self.place, self.bytes_in_file, self.file) = (next.place(position as u32), position, next);
            self.maps.clear();
        }
        None
    }

    fn statement(&self, mut data: Bytes<'_>, is_load: bool) -> Option<Statement> {
        let (schema, status) = (data.take(8).and(data.byte())?, data.take(2).and(data.little_endian(2))?);
        data.take(status as usize + if is_load { 13 } else { 0 })?;
        let schema = String::from_utf8_lossy(data.take(schema.into())?);
        let sql = String::from_utf8_lossy(data.0.get(1..)?);
        Some(statement::read(&sql, &schema, &self.tables, |table, name| self.is_table(table, name)))
    }

    fn map(&mut self, event: &[u8]) -> Option<()> {
        let (id, name, rest) = identify(event)?;
        if self.maps.get(&id).is_none_or(|(known, _)| known != event) {
            let table = self.tables.iter().position(|table| self.is_table(table, name));
            let map = table.map(|table| {
                TableMap::parse(table, rest, &self.tables[table], &self.conventions)
                    .map(Arc::new)
                    .map_err(|cause| (table, cause))
            });
            self.maps.insert(id, (event.to_vec(), map));
        }
        Some(())
    }
}
