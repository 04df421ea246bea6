//! Follows the log's events from one transaction's end to the next.
//!
//! The log can hold rows that were then rolled back, so none is passed on before its transaction's end has been seen.
//! A transaction that is too large to hold is read twice.

use std::{collections::HashMap, ops::Range, sync::Arc};

use bytes::Buf;
use jiff::Timestamp;
use mysql::{BinlogRequest, BinlogStream, binlog::events::Event};
use pipeline_table::schema::TableSchema;

use super::{
    super::MySql,
    cascades::Cascades,
    event_type::*,
    file::LogFile,
    gtid::{self, Marks},
    relay::{MAX_HELD_BYTES, RowRelay},
    statement::{self, LoggedStatement},
    table_map::{Conventions, TableMap, identify},
};
use crate::sql::core::{
    ChangeListener, Gap, LogPosition, Server, SqlError, SqlResult, Timeouts, TransactionBoundary, garbled,
    needs_snapshot,
};

/// Asks for a heartbeat every 0.1 s, given in nanoseconds, and for MariaDB's own events instead of substitutes.
const SESSION: &str = "SET @master_heartbeat_period = 100000000, @source_heartbeat_period = 100000000, @mariadb_slave_capability = 4";
const PURGED: u16 = 1236;

pub(super) struct BinlogReader {
    server: Server,
    timeouts: Timeouts,
    tables: Vec<TableSchema>,
    conventions: Conventions,
    folds_names: bool,
    stream: BinlogStream,
    /// The end of the last transaction.
    position: LogPosition,
    file: LogFile,
    /// It is counted here, since the offsets in the protocol wrap around at 4 GiB.
    bytes_in_file: u64,
    is_in_transaction: bool,
    statements: u64,
    /// The global id of the transaction that is being read.
    gtid: Option<(String, u64)>,
    cascades: Cascades,
    /// The end of a transaction that was a single statement, which is the next step after that statement's change.
    end: Option<LogStep>,
    /// The table maps by table id, each with the event that it was parsed from. A table that is not read has `None`.
    maps: HashMap<u64, (Vec<u8>, Option<Mapped>)>,
}

/// A table map, or else the table's index and the reason why its rows cannot be read.
type Mapped = Result<Arc<TableMap>, (usize, String)>;

enum Change {
    /// An event of rows, with the number of the statement that changed them.
    Rows(Arc<TableMap>, Event, u64),
    Truncate(usize),
    Opaque(Vec<usize>, Gap, String),
}

enum LogStep {
    Change(Change),
    Savepoint(String),
    RollBackTo(String),
    /// `time` is `None` for a heartbeat.
    End {
        outcome: TransactionEnd,
        time: Option<Timestamp>,
    },
}

#[derive(PartialEq)]
enum TransactionEnd {
    Committed,
    RolledBack,
    Prepared,
}

fn connect(server: &Server, timeouts: Timeouts, from: &LogPosition) -> SqlResult<BinlogStream> {
    let mut connection = MySql::connect(server, timeouts)?.connection;
    mysql::prelude::Queryable::query_drop(&mut connection, SESSION)?;
    // Each reader needs an id that no replica has.
    let id = uuid::Uuid::new_v4().as_fields().0 | 1 << 31;
    let request = BinlogRequest::new(id)
        .with_filename(LogFile::of(from)?.name.into_bytes())
        .with_pos(from.offset as u32);
    Ok(connection.get_binlog_stream(request)?)
}

impl BinlogReader {
    pub(super) fn open(
        server: Server,
        timeouts: Timeouts,
        (tables, cascades): (Vec<TableSchema>, Cascades),
        conventions: Conventions,
        folds_names: bool,
        from: &LogPosition,
    ) -> SqlResult<Self> {
        Ok(Self {
            stream: connect(&server, timeouts, from)?,
            position: from.clone(),
            file: LogFile::of(from)?,
            bytes_in_file: (from.offset as u32).into(),
            is_in_transaction: false,
            statements: 0,
            gtid: None,
            cascades,
            end: None,
            maps: HashMap::new(),
            server,
            timeouts,
            tables,
            conventions,
            folds_names,
        })
    }

    /// Passes over the log until it has had exactly the `wanted` transactions. `None` if it never has, up to `end`.
    pub(super) fn skip_to(&mut self, wanted: &Marks, end: u64) -> SqlResult<Option<LogPosition>> {
        while !gtid::passes(&self.position.transactions, wanted) {
            if gtid::covers(&self.position.transactions, wanted) {
                return Ok(Some(self.position.clone()));
            } else if self.position.offset >= end {
                break;
            }
            self.step()?;
        }
        Ok(None)
    }

    pub(super) fn next(&mut self, listener: &mut dyn ChangeListener) -> SqlResult<TransactionBoundary> {
        let mut cascades = std::mem::take(&mut self.cascades);
        let boundary = self.next_transaction(&mut cascades.watch(listener));
        self.cascades = cascades;
        boundary
    }

    fn next_transaction(&mut self, listener: &mut dyn ChangeListener) -> SqlResult<TransactionBoundary> {
        let start = self.position.clone();
        let (mut held, mut bytes, mut count) = (Vec::new(), 0, 0);
        let (mut savepoints, mut undone): (Vec<(String, usize)>, Vec<Range<usize>>) = Default::default();
        let (outcome, committed) = loop {
            match self.step()? {
                LogStep::End { outcome, time } => break (outcome, time),
                LogStep::Savepoint(name) => savepoints.push((name, count)),
                LogStep::RollBackTo(name) => undone.push(
                    savepoints.iter().rfind(|(known, _)| *known == name).map_or(0, |(_, first)| *first)
                        ..count,
                ),
                LogStep::Change(change) => {
                    bytes +=
                        if let Change::Rows(_, event, _) = &change { event.data().len() + 256 } else { 0 };
                    count += 1;
                    if bytes <= MAX_HELD_BYTES {
                        held.push(change);
                    }
                }
            }
        };
        listener.begin(start.offset, committed);
        let (mut index, mut relay) = (0, RowRelay::new(listener));
        let mut forward = |change: Change| {
            let is_undone =
                outcome == TransactionEnd::RolledBack || undone.iter().any(|range| range.contains(&index));
            index += 1;
            if is_undone {
                return Ok(());
            }
            match change {
                Change::Rows(map, ..) if outcome == TransactionEnd::Prepared => {
                    relay.flushed()?.lose(map.table, Gap::Rows, "was changed by an XA transaction")
                }
                Change::Rows(map, event, statement) => relay.rows(map, event, statement),
                Change::Truncate(table) => relay.flushed()?.truncate(table),
                Change::Opaque(tables, gap, cause) => {
                    tables.into_iter().try_for_each(|table| relay.flushed()?.lose(table, gap, &cause))
                }
            }
        };
        if held.len() == count {
            held.into_iter().try_for_each(forward)?;
            relay.flushed()?;
            return Ok(TransactionBoundary { position: self.position.clone(), committed });
        }
        drop(held);
        self.stream = connect(&self.server, self.timeouts, &start)?;
        self.bytes_in_file = (start.offset as u32).into();
        self.position = start;
        loop {
            match self.step()? {
                LogStep::Change(change) => {
                    forward(change)?;
                    count = count.saturating_sub(1);
                }
                LogStep::End { .. } if count == 0 => {
                    relay.flushed()?;
                    return Ok(TransactionBoundary { position: self.position.clone(), committed });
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

    fn step(&mut self) -> SqlResult<LogStep> {
        if let Some(end) = self.end.take() {
            return Ok(end);
        }
        loop {
            let event = match self.stream.next() {
                Some(Err(mysql::Error::MySqlError(answer))) if answer.code == PURGED => {
                    return Err(needs_snapshot(format!(
                        "the server cannot send its log from {} ({})",
                        self.position.label, answer.message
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

    fn interpret(&mut self, event: Event) -> SqlResult<Option<LogStep>> {
        let (header, mut data) = (event.header(), event.data());
        let (kind, time) = (header.event_type_raw(), Timestamp::from_second(header.timestamp().into()).ok());
        // Heartbeats, and what the server makes up for a new reader, are in no file.
        let is_in_file = header.log_pos() > 0 && !matches!(kind, HEARTBEAT | HEARTBEAT_V2);
        self.bytes_in_file += if is_in_file { header.event_size().into() } else { 0 };
        let outcome = match kind {
            QUERY | EXECUTE_LOAD_QUERY => {
                match self.statement(data, kind == EXECUTE_LOAD_QUERY).ok_or_else(garbled)? {
                    LoggedStatement::Begin => {
                        self.is_in_transaction = true;
                        return Ok(None);
                    }
                    LoggedStatement::Commit => TransactionEnd::Committed,
                    LoggedStatement::RollBack => TransactionEnd::RolledBack,
                    LoggedStatement::Savepoint(name) => return Ok(Some(LogStep::Savepoint(name))),
                    LoggedStatement::RollBackTo(name) => return Ok(Some(LogStep::RollBackTo(name))),
                    LoggedStatement::Truncate(table) => {
                        return Ok(Some(self.alone(Change::Truncate(table), &event)));
                    }
                    LoggedStatement::Opaque(tables, gap, cause) => {
                        return Ok(Some(self.alone(Change::Opaque(tables, gap, cause.into()), &event)));
                    }
                    LoggedStatement::Other if self.is_in_transaction => return Ok(None),
                    LoggedStatement::Other => TransactionEnd::Committed,
                }
            }
            ROTATE => {
                self.rotate(data);
                return Ok(None);
            }
            FORMAT_DESCRIPTION => {
                if self.position.file_made.is_some_and(|made| made != header.timestamp()) {
                    return Err(needs_snapshot(format!(
                        "the log has been reset since {}",
                        self.position.label
                    )));
                }
                self.position.file_made = Some(header.timestamp());
                TransactionEnd::Committed
            }
            XID => TransactionEnd::Committed,
            XA_PREPARE => TransactionEnd::Prepared,
            TABLE_MAP => {
                self.is_in_transaction = true;
                return self.map(data).ok_or_else(garbled).map(|()| None);
            }
            WRITE_ROWS_V1..=DELETE_ROWS_V1
            | WRITE_ROWS..=DELETE_ROWS
            | PARTIAL_UPDATE_ROWS
            | MARIADB_FIRST_COMPRESSED_ROWS..=MARIADB_LAST_COMPRESSED_ROWS => {
                let (id, statement) = (data.try_get_uint_le(6)?, self.statements);
                // The lowest flag marks a statement's last event.
                self.statements += u64::from(data.try_get_u16_le()? & 1);
                return Ok(match self.maps.get(&id).and_then(|(_, map)| map.clone()) {
                    None => None,
                    Some(Err((table, cause))) => {
                        Some(LogStep::Change(Change::Opaque(vec![table], Gap::Rows, cause)))
                    }
                    Some(Ok(map)) if kind > DELETE_ROWS => Some(LogStep::Change(Change::Opaque(
                        vec![map.table],
                        Gap::Rows,
                        "was logged compressed, or as partial JSON".into(),
                    ))),
                    Some(Ok(map)) => Some(LogStep::Change(Change::Rows(map, event, statement))),
                });
            }
            INCIDENT | TRANSACTION_PAYLOAD | MARIADB_COMPRESSED_QUERY => {
                return Err(needs_snapshot(
                    "the log holds a compressed transaction, or notes a gap in itself",
                ));
            }
            // MariaDB begins a transaction with its id, unless that is flagged as standing alone.
            MARIADB_GTID => {
                self.gtid = gtid::of_mariadb_event(data, header.server_id());
                self.is_in_transaction = data.get(12).is_some_and(|flags| flags & 1 == 0);
                return Ok(None);
            }
            GTID => {
                self.gtid = gtid::of_mysql_event(data);
                return Ok(None);
            }
            // No number stands for a position after such a transaction, until a later one has an ordinary id.
            ANONYMOUS_GTID | TAGGED_GTID => {
                self.position.transactions.clear();
                return Ok(None);
            }
            _ if self.is_in_transaction => return Ok(None),
            HEARTBEAT | HEARTBEAT_V2 => {
                return Ok(Some(LogStep::End { outcome: TransactionEnd::Committed, time: None }));
            }
            _ => TransactionEnd::Committed,
        };
        self.is_in_transaction = false;
        self.reach(&event);
        Ok(Some(LogStep::End { outcome, time: if kind == FORMAT_DESCRIPTION { None } else { time } }))
    }

    /// The step for a change that was logged as a statement. Outside a transaction, the statement is a transaction by
    /// itself.
    fn alone(&mut self, change: Change, event: &Event) -> LogStep {
        if !self.is_in_transaction {
            self.reach(event);
            self.end = Some(LogStep::End {
                outcome: TransactionEnd::Committed,
                time: Timestamp::from_second(event.header().timestamp().into()).ok(),
            });
        }
        LogStep::Change(change)
    }

    /// Moves the position to the end of this event.
    fn reach(&mut self, event: &Event) {
        let byte = event.header().log_pos();
        if byte > self.position.offset as u32 && self.bytes_in_file <= u32::MAX.into() {
            LogPosition { offset: self.position.offset, label: self.position.label, .. } =
                self.file.position(byte);
            self.position.transactions.extend(self.gtid.take());
        }
    }

    /// Moves on to the next file. The first event of a stream is ignored: it names the file that we asked for, followed
    /// by a checksum that cannot be told from the name.
    fn rotate(&mut self, mut data: &[u8]) {
        let Ok(byte) = data.try_get_u64_le() else { return };
        let Some(next) = std::str::from_utf8(data).ok().and_then(LogFile::named) else { return };
        if next.number > self.file.number && next.name.len() <= self.file.name.len() + 1 {
            LogPosition {
                offset: self.position.offset,
                label: self.position.label,
                file_made: self.position.file_made,
                ..
            } = next.position(byte as u32);
            self.bytes_in_file = byte;
            self.file = next;
            self.maps.clear();
        }
    }

    fn statement(&self, mut data: &[u8], is_load: bool) -> Option<LoggedStatement> {
        let _thread_and_duration = data.split_off(..8)?;
        let schema_length = usize::from(data.try_get_u8().ok()?);
        let _error_code = data.split_off(..2)?;
        let status_length = usize::from(data.try_get_u16_le().ok()?);
        data.split_off(..status_length + if is_load { 13 } else { 0 })?;
        let schema = String::from_utf8_lossy(data.split_off(..schema_length)?);
        let sql = String::from_utf8_lossy(data.get(1..)?);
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
