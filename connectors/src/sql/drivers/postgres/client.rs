//! Runs statements over the wire, and leaves nothing in a session that a pooler may hand to another client.

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use pipeline_data::Value;
use postgres_protocol::{IsNull, message::frontend};

use super::{
    errors::{error_code, refusal},
    types,
    wire::{Canceller, Message, Wire, unreadable},
};
use crate::sql::core::{Server, SqlError, SqlResult, Timeouts, list, take_c_string};

/// The errors of a statement, such as `VACUUM`, that cannot share its transaction with any other.
const MUST_STAND_ALONE: [&str; 2] = ["25001", "2D000"];

/// A column of a result.
pub(super) struct Field {
    pub name: String,
    pub oid: u32,
    pub modifier: i32,
}

pub(super) struct Client {
    wire: Wire,
    pub version: u32,
    pub canceller: Canceller,
    /// Behind a pooler, the settings with which each transaction starts. Otherwise the session keeps them.
    pooled_settings: Option<Vec<(&'static str, &'static str)>>,
    /// Set while the server waits for a `Sync`, which ends a run of the extended protocol's messages.
    owes_sync: bool,
    /// Set until the server has said that it is ready for the next statement.
    is_busy: bool,
    /// The SQLSTATE of the last refusal.
    last_code: String,
}

/// Parameters go as text, for the server to parse as whatever type it expects. `formats` has 1 for each column that is
/// wanted in binary.
fn bind_and_execute(parameters: &[Value<'_>], formats: &[i16], out: &mut BytesMut) -> io::Result<()> {
    let mut text = Vec::new();
    let write = |value: &Value<'_>, out: &mut BytesMut| {
        text.clear();
        types::write_text(value, &mut text);
        out.put_slice(&text);
        Ok(if value.is_null() { IsNull::Yes } else { IsNull::No })
    };
    frontend::bind("", "", [], parameters, write, formats.iter().copied(), out)
        .map_err(|_| io::Error::new(io::ErrorKind::InvalidInput, "the statement's values are too large"))?;
    frontend::execute("", 0, out)
}

fn fields(mut body: &[u8]) -> SqlResult<Vec<Field>> {
    let field = |body: &mut &[u8]| {
        let name = take_c_string(body).ok_or_else(unreadable)?.to_owned();
        let (_table, _place, oid) = (body.try_get_u32()?, body.try_get_u16()?, body.try_get_u32()?);
        let (_size, modifier, _format) = (body.try_get_u16()?, body.try_get_i32()?, body.try_get_u16()?);
        Ok(Field { name, oid, modifier })
    };
    (0..body.try_get_u16()?).map(|_| field(&mut body)).collect()
}

impl Client {
    pub(super) fn connect(server: &Server, timeouts: Timeouts) -> SqlResult<Self> {
        let (wire, peer) = Wire::connect(server, &[], timeouts)?;
        Ok(Self {
            wire,
            version: peer.version,
            canceller: peer.canceller,
            pooled_settings: peer.is_pooled.then(Vec::new),
            owes_sync: false,
            is_busy: false,
            last_code: String::new(),
        })
    }

    pub(super) fn is_pooled(&self) -> bool {
        self.pooled_settings.is_some()
    }

    /// Makes settings last as long as this connection. Each value is SQL, and may be `DEFAULT`.
    pub(super) fn set(&mut self, settings: &[(&'static str, &'static str)]) -> SqlResult<()> {
        let mut scope = "SESSION";
        if let Some(kept) = &mut self.pooled_settings {
            kept.retain(|(name, _)| settings.iter().all(|(other, _)| other != name));
            kept.extend(settings.iter().filter(|(_, value)| *value != "DEFAULT"));
            if !self.wire.is_in_transaction {
                return Ok(());
            }
            scope = "LOCAL";
        }
        self.run(
            &settings
                .iter()
                .map(|(name, value)| format!("SET {scope} {name} = {value};"))
                .collect::<String>(),
        )
        .map(drop)
    }

    /// The settings that must go before the next statement, since it starts a transaction.
    fn due_settings(&self) -> &[(&'static str, &'static str)] {
        self.pooled_settings.as_deref().filter(|_| !self.wire.is_in_transaction).unwrap_or_default()
    }

    fn sync(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> SqlResult<()> {
        self.owes_sync = false;
        self.wire.send(|out| write(out).map(|()| frontend::sync(out)))
    }

    /// Passes over what is left of the last statement's answer.
    fn settle(&mut self) -> SqlResult<()> {
        if self.owes_sync {
            self.sync(|_| Ok(()))?;
        }
        while self.is_busy {
            self.is_busy = self.wire.next()?.0 != b'Z';
        }
        Ok(())
    }

    /// The next message of an answer, or `None` at its end.
    fn next(&mut self) -> SqlResult<Option<Message>> {
        match self.wire.next()? {
            (b'Z', _) => {
                self.is_busy = false;
                Ok(None)
            }
            (b'E', body) => {
                self.last_code = error_code(&body).into();
                // After a fatal error the connection is closed, and the refusal says why.
                _ = self.settle();
                Err(refusal(&body))
            }
            message => Ok(Some(message)),
        }
    }

    /// Reads an answer to its end, and counts the rows that its statements matched.
    fn count(&mut self) -> SqlResult<u64> {
        let mut count = 0;
        while let Some((tag, body)) = self.next()? {
            match tag {
                b'C' => {
                    count += take_c_string(&mut &body[..])
                        .and_then(|tag| tag.rsplit(' ').next()?.parse().ok())
                        .unwrap_or(0)
                }
                b'G' => {
                    return Err(SqlError::Failed(
                        "COPY FROM STDIN has no input here; use a sql_destination".into(),
                    ));
                }
                _ => {}
            }
        }
        Ok(count)
    }

    fn start(&mut self, sql: &str) -> SqlResult<()> {
        self.is_busy = true;
        self.wire.send(|out| frontend::query(sql, out))
    }

    /// Runs statements that have no parameters, in one round trip.
    pub(super) fn run(&mut self, sql: &str) -> SqlResult<u64> {
        self.settle()?;
        self.last_code.clear();
        let settings: String =
            self.due_settings().iter().map(|(name, value)| format!("SET LOCAL {name} = {value};")).collect();
        match self.start(&format!("{settings}{sql}")).and_then(|()| self.count()) {
            Err(_) if !settings.is_empty() && MUST_STAND_ALONE.contains(&self.last_code.as_str()) => {
                self.start(sql).and_then(|()| self.count())
            }
            settled => settled,
        }
    }

    /// Starts a run of the extended protocol's messages, which is one transaction unless it is within another. Returns
    /// those that must be sent first, and how many rows they will count.
    fn opening(&mut self, sql: &str) -> SqlResult<(BytesMut, u64)> {
        self.settle()?;
        let (mut out, settings) = (BytesMut::new(), self.due_settings());
        let rows = u64::from(!settings.is_empty());
        let mut write = || {
            if !settings.is_empty() {
                let calls =
                    list(settings, |(name, value)| format!("set_config('{name}', {value}::text, true)"));
                frontend::parse("", &format!("SELECT {calls}"), [], &mut out)?;
                bind_and_execute(&[], &[], &mut out)?;
            }
            frontend::parse("", sql, [], &mut out)
        };
        write().map_err(|error| SqlError::Failed(error.to_string()))?;
        (self.is_busy, self.owes_sync) = (true, true);
        Ok((out, rows))
    }

    /// Runs a statement once for each list of parameters, in one round trip.
    pub(super) fn execute<'a>(&mut self, sql: &str, rows: &[impl AsRef<[Value<'a>]>]) -> SqlResult<u64> {
        let (opening, own_rows) = self.opening(sql)?;
        self.sync(|out| {
            *out = opening;
            rows.iter().try_for_each(|row| bind_and_execute(row.as_ref(), &[], out))
        })?;
        Ok(self.count()? - own_rows)
    }

    /// Parses a query, and gives its columns. A pooler keeps our session until [`Self::fetch`] or [`Self::discard`].
    pub(super) fn prepare(&mut self, sql: &str) -> SqlResult<Vec<Field>> {
        let (opening, _) = self.opening(sql)?;
        self.wire.send(|out| {
            *out = opening;
            frontend::describe(b'S', "", out).map(|()| frontend::flush(out))
        })?;
        loop {
            match self.next()?.ok_or_else(unreadable)? {
                (b'T', body) => return fields(&body),
                (b'n', _) => return Ok(Vec::new()),
                _ => {}
            }
        }
    }

    pub(super) fn discard(&mut self) -> SqlResult<()> {
        self.settle()
    }

    /// Runs the prepared query, and passes each `DataRow` to `sink` until that returns false.
    pub(super) fn fetch(
        &mut self,
        parameters: &[Value<'_>],
        formats: &[i16],
        mut sink: impl FnMut(&[u8]) -> SqlResult<bool>,
    ) -> SqlResult<()> {
        self.sync(|out| bind_and_execute(parameters, formats, out))?;
        while let Some((tag, body)) = self.next()? {
            if tag == b'D' && !sink(&body)? {
                break;
            }
        }
        Ok(())
    }

    /// Runs a `COPY FROM STDIN` within a transaction.
    pub(super) fn copy(
        &mut self,
        sql: &str,
        parts: impl Iterator<Item = SqlResult<Vec<u8>>>,
    ) -> SqlResult<()> {
        self.settle()?;
        self.start(sql)?;
        while self.next()?.ok_or_else(unreadable)?.0 != b'G' {}
        for part in parts {
            match part {
                Ok(part) => self.wire.send_data(&part)?,
                Err(error) => return self.wire.send(|out| frontend::copy_fail("", out)).and(Err(error)),
            }
        }
        self.wire.send(|out| {
            frontend::copy_done(out);
            Ok(())
        })?;
        self.count().map(drop)
    }
}
