//! Takes a slot's messages from the server: as a stream, or a backlog by one query.
//!
//! A stream costs the server several system calls for each row, which makes the query about four times as fast.

use std::time::{Duration, Instant};

use bytes::Buf;
use postgres_protocol::message::frontend;

use super::{super::wire::Wire, pgoutput::MessageDecoder};
use crate::sql::core::{
    ChangeListener, Database, LogPosition, SqlError, SqlResult, TransactionBoundary, garbled,
};

/// How often we ask for a reply, which makes a busy server send what it has, and shows that a silent server is alive.
const PING: Duration = Duration::from_secs(1);
/// The signature, the flags and the length of an extension that is empty.
const COPY_HEADER_BYTES: usize = 19;
/// Two positions and a time, which precede each streamed message.
const STREAM_HEADER_BYTES: usize = 24;

pub(super) struct SlotReader {
    connection: Wire,
    slot: String,
    decoder: MessageDecoder,
    mode: Mode,
    received: u64,
    acknowledged: u64,
    last_ping: Instant,
}

#[derive(Clone, Copy)]
enum Mode {
    Stream,
    /// Each of these two has the offset at which the backlog ends. The server decodes all of it before it sends any.
    AwaitingBacklog(u64),
    Backlog(u64),
}

pub(super) fn label(offset: u64) -> String {
    format!("{:X}/{:X}", offset >> 32, offset as u32)
}

pub(super) fn position_at(offset: u64) -> LogPosition {
    LogPosition { offset, label: label(offset), ..LogPosition::default() }
}

pub(super) fn offset(label: &str) -> Option<u64> {
    let (high, low) = label.split_once('/')?;
    Some(u64::from_str_radix(high, 16).ok()? << 32 | u64::from_str_radix(low, 16).ok()?)
}

impl SlotReader {
    /// Starts to read at `decoder.start`. `slot` is also the publication's name, and needs no quotes.
    pub(super) fn open(
        connection: Wire,
        slot: &str,
        decoder: MessageDecoder,
        backlog: Option<u64>,
    ) -> SqlResult<Self> {
        let (received, mode) = (decoder.start, backlog.map_or(Mode::Stream, Mode::AwaitingBacklog));
        let mut this = Self {
            connection,
            slot: slot.into(),
            decoder,
            mode,
            received,
            acknowledged: 0,
            last_ping: Instant::now(),
        };
        let Some(end) = backlog.map(label) else { return this.stream().map(|()| this) };
        let changes = format!(
            "pg_logical_slot_peek_binary_changes('{slot}', '{end}', NULL, 'proto_version', '1', 'publication_names', '{slot}')"
        );
        this.connection.send(|out| {
            frontend::query(&format!("COPY (SELECT data FROM {changes}) TO STDOUT (FORMAT binary)"), out)
        })?;
        Ok(this)
    }

    fn stream(&mut self) -> SqlResult<()> {
        let (slot, from) = (&self.slot, label(self.received));
        self.mode = Mode::Stream;
        self.connection
            .command(&format!(
                "START_REPLICATION SLOT {slot} LOGICAL {from} (proto_version '1', publication_names '{slot}')"
            ))
            .map(drop)
    }

    pub(super) fn next(
        &mut self,
        database: &mut dyn Database,
        listener: &mut dyn ChangeListener,
        delivered: u64,
    ) -> SqlResult<TransactionBoundary> {
        if delivered > self.acknowledged && matches!(self.mode, Mode::Stream) {
            self.acknowledged = delivered;
            self.report(delivered, false)?;
        }
        loop {
            let message = match (self.connection.poll(), self.mode) {
                // The server may lack the temporary space for the backlog, so stream it instead. Any other fault will
                // recur there.
                (Err(_), Mode::AwaitingBacklog(_)) => {
                    self.connection.finish_command().and_then(|_| self.stream())?;
                    continue;
                }
                (message, _) => message?,
            };
            let (tag, body) = match &message {
                Some((tag, body)) => (Some(*tag), &body[..]),
                None => (None, &[][..]),
            };
            let change = match self.mode {
                Mode::Stream => self.unwrap_streamed(tag, body)?,
                Mode::AwaitingBacklog(end) | Mode::Backlog(end) => self.unwrap_copied(tag, body, end)?,
            };
            let commit =
                change.map(|change| self.decoder.decode(change, database, listener)).transpose()?.flatten();
            self.received = self.received.max(commit.map_or(0, |(end, _)| end));
            if !self.decoder.is_in_transaction && (change.is_none() || commit.is_some()) {
                return Ok(TransactionBoundary {
                    position: position_at(self.received),
                    committed: commit.map(|(_, time)| time),
                });
            }
        }
    }

    fn unwrap_streamed<'a>(&mut self, tag: Option<u8>, mut body: &'a [u8]) -> SqlResult<Option<&'a [u8]>> {
        match (tag, body.try_get_u8().ok()) {
            (Some(b'd'), Some(b'w')) => return body.get(STREAM_HEADER_BYTES..).map(Some).ok_or_else(garbled),
            (Some(b'd'), Some(b'k')) => {
                let sent = body.try_get_u64()?;
                if !self.decoder.is_in_transaction {
                    self.received = self.received.max(sent);
                }
                if body.last() == Some(&1) {
                    self.report(0, false)?;
                }
            }
            (Some(b'c' | b'C'), _) => return Err(SqlError::Transient("the server is shutting down".into())),
            (None, _) if self.last_ping.elapsed() >= PING => self.report(0, true)?,
            _ => {}
        }
        Ok(None)
    }

    fn unwrap_copied<'a>(
        &mut self,
        tag: Option<u8>,
        mut body: &'a [u8],
        end: u64,
    ) -> SqlResult<Option<&'a [u8]>> {
        match tag {
            Some(b'd') => {
                if let Mode::AwaitingBacklog(_) = std::mem::replace(&mut self.mode, Mode::Backlog(end)) {
                    body.split_off(..COPY_HEADER_BYTES).ok_or_else(garbled)?;
                }
                // The message follows a count of fields and a length. The trailer of the `COPY` is too short to have
                // both.
                return Ok(body.get(6..));
            }
            Some(b'C') => self.received = self.received.max(end),
            _ => {}
        }
        Ok(None)
    }

    /// Tells the server how far we have received and delivered its log. A `delivered` of 0 confirms nothing. A server
    /// that is shutting down then waits only until we have received its log, and not until we have delivered it, which
    /// may need that very server.
    fn report(&mut self, delivered: u64, wants_answer: bool) -> SqlResult<()> {
        let positions = [self.received, delivered, delivered, 0].into_iter().flat_map(u64::to_be_bytes);
        let status: Vec<u8> = [b'r'].into_iter().chain(positions).chain([wants_answer.into()]).collect();
        self.last_ping = Instant::now();
        self.connection.send_data(&status)
    }
}
