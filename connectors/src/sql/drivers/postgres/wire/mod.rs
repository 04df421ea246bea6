//! PostgreSQL's protocol, for queries and for the change log alike.
//!
//! `tokio-postgres` has no replication mode, and it keeps named statements for as long as its connection lasts, which
//! no transaction pooler can serve. Only the unnamed statement is used here.

mod login;
mod socket;
mod tls;
mod version_1;

use std::{
    io::{self, ErrorKind, Read, Write},
    time::{Duration, Instant},
};

use bytes::{Buf, BufMut, BytesMut};
use postgres_protocol::message::frontend;

pub(super) use self::login::{Canceller, password, user};
use self::socket::{READ_BYTES, is_pause};
use super::errors::refusal;
use crate::sql::core::{SqlError, SqlResult, deadline};

trait Duplex: Read + Write + Send {}
impl<T: Read + Write + Send> Duplex for T {}

/// A message's tag and its body.
pub(super) type Message = (u8, BytesMut);

pub(super) struct Wire {
    stream: Box<dyn Duplex>,
    received: BytesMut,
    scratch: Vec<u8>,
    /// How long the server may be silent.
    timeout: Duration,
    last_heard: Instant,
    /// As the server last reported it.
    pub is_in_transaction: bool,
}

fn broken(error: io::Error) -> SqlError {
    // A certificate that is refused arrives as invalid data, and a message that cannot be encoded as invalid input.
    match error.kind() {
        ErrorKind::InvalidData | ErrorKind::InvalidInput => SqlError::Failed(error.to_string()),
        _ => SqlError::Transient(error.to_string()),
    }
}

pub(super) fn unreadable() -> SqlError {
    SqlError::Failed("the answer is not PostgreSQL's; check the host and the port".into())
}

/// The values of a `DataRow`, with `None` for a null.
pub(super) fn cells(body: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    let mut row = body.get(2..).unwrap_or_default();
    std::iter::from_fn(move || {
        Some(usize::try_from(row.try_get_i32().ok()?).ok().and_then(|n| row.split_off(..n)))
    })
}

impl Wire {
    fn new(stream: Box<dyn Duplex>, timeout: Duration) -> Self {
        let (received, scratch) = (BytesMut::new(), vec![0; READ_BYTES]);
        Self { stream, received, scratch, timeout, last_heard: Instant::now(), is_in_transaction: false }
    }

    pub(super) fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> SqlResult<()> {
        let mut messages = BytesMut::new();
        write(&mut messages)
            .and_then(|()| self.stream.write_all(&messages))
            .and_then(|()| self.stream.flush())
            .map_err(broken)
    }

    /// Sends a part of a `COPY`.
    pub(super) fn send_data(&mut self, data: &[u8]) -> SqlResult<()> {
        self.send(|out| {
            out.put_u8(b'd');
            out.put_i32(i32::try_from(data.len() + 4).map_err(|_| ErrorKind::InvalidInput)?);
            out.put_slice(data);
            Ok(())
        })
    }

    fn take_message(&mut self) -> Option<Message> {
        let length = self.received.get(1..5)?.try_get_u32().ok()? as usize + 1;
        let mut message =
            (5..=self.received.len()).contains(&length).then(|| self.received.split_to(length))?;
        let tag = message.get_u8();
        message.advance(4);
        if tag == b'Z' {
            self.is_in_transaction = *message != *b"I";
        }
        Some((tag, message))
    }

    /// Returns false after a moment's silence.
    fn receive(&mut self) -> SqlResult<bool> {
        match self.stream.read(&mut self.scratch) {
            Ok(0) => Err(SqlError::Transient("the server closed the connection".into())),
            Ok(count) => {
                self.received.extend_from_slice(&self.scratch[..count]);
                self.last_heard = Instant::now();
                Ok(true)
            }
            Err(error) if !is_pause(&error) => Err(broken(error)),
            Err(_) if self.last_heard.elapsed() > self.timeout => Err(deadline::missed(self.timeout)),
            Err(_) => Ok(false),
        }
    }

    /// The next message of a stream, or `None` after a moment's silence. A refusal is an error.
    pub(super) fn poll(&mut self) -> SqlResult<Option<Message>> {
        loop {
            match self.take_message() {
                Some((b'E', body)) => return Err(refusal(&body)),
                None if self.receive()? => {}
                message => return Ok(message),
            }
        }
    }

    /// The next message, which may be a refusal. Only the time spent here counts as the server's silence.
    pub(super) fn next(&mut self) -> SqlResult<Message> {
        if let Some(message) = self.take_message() {
            return Ok(message);
        }
        self.last_heard = Instant::now();
        loop {
            self.receive()?;
            if let Some(message) = self.take_message() {
                return Ok(message);
            }
        }
    }

    /// Runs a command until it ends or starts to stream, and returns the values of its one row.
    pub(super) fn command(&mut self, command: &str) -> SqlResult<Vec<String>> {
        self.send(|out| frontend::query(command, out))?;
        self.finish_command()
    }

    pub(super) fn finish_command(&mut self) -> SqlResult<Vec<String>> {
        let mut values = Vec::new();
        loop {
            match self.next()? {
                (b'Z' | b'W', _) => return Ok(values),
                (b'E', body) => return Err(refusal(&body)),
                (b'D', body) => values.extend(
                    cells(&body).map(|cell| String::from_utf8_lossy(cell.unwrap_or_default()).into()),
                ),
                _ => {}
            }
        }
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        _ = self.send(|out| {
            frontend::terminate(out);
            Ok(())
        });
    }
}
