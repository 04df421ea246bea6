//! A connection in replication mode, which the driver doesn't offer.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::{Buf, BytesMut};
use postgres_protocol::{
    authentication::{
        md5_hash,
        sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256},
    },
    message::frontend,
};
use rustls::{ClientConnection, StreamOwned, pki_types::ServerName};

use super::super::{errors::ServerError, password, tls};
use crate::sql::core::{Server, SqlError, SqlResult, Timeouts, Tls, deadline, garbled, take_c_string};

/// How long a read waits before it lets its caller do something else.
const POLL: Duration = Duration::from_millis(100);
const READ_BYTES: usize = 1 << 16;
const BATCHING_PAUSE: Duration = Duration::from_millis(2);
/// These settings make the server print values as it does for a query. The server must not give up on us while a
/// destination is slow, so `wal_sender_timeout` is very long. It is not off, since the server would then poll its
/// socket after every row.
const SETTINGS: [(&str, &str); 10] = [
    ("replication", "database"),
    ("client_encoding", "UTF8"),
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("wal_sender_timeout", "20d"),
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
];

trait Duplex: Read + Write + Send {}
impl<T: Read + Write + Send> Duplex for T {}

/// Pauses before a read once it has caught up, so that rows gather. The server sends each row by itself, and spends
/// more on waking a reader than on the row.
struct BatchingSocket {
    socket: BufReader<TcpStream>,
    has_caught_up: bool,
}

impl Read for BatchingSocket {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.socket.buffer().is_empty() {
            if self.has_caught_up {
                std::thread::sleep(BATCHING_PAUSE);
            }
            self.has_caught_up = self.socket.fill_buf()?.len() < READ_BYTES;
        }
        self.socket.read(out)
    }
}

impl Write for BatchingSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.get_mut().flush()
    }
}

pub(super) struct Replication {
    stream: Box<dyn Duplex>,
    received: BytesMut,
    scratch: Vec<u8>,
    timeout: Duration,
    last_heard: Instant,
}

fn broken(error: io::Error) -> SqlError {
    // A certificate that is refused arrives as invalid data.
    if error.kind() == ErrorKind::InvalidData {
        SqlError::Failed(error.to_string())
    } else {
        SqlError::Transient(error.to_string())
    }
}

fn secure(mut socket: TcpStream, server: &Server) -> SqlResult<Box<dyn Duplex>> {
    let (mut request, mut answer) = (BytesMut::new(), [b'N']);
    if server.tls != Tls::Disable {
        frontend::ssl_request(&mut request);
        socket.write_all(&request).and_then(|()| socket.read_exact(&mut answer)).map_err(broken)?;
    }
    let mut socket =
        BatchingSocket { socket: BufReader::with_capacity(4 * READ_BYTES, socket), has_caught_up: false };
    match (&answer, server.tls) {
        (b"S", _) => {
            let name = ServerName::try_from(server.host.clone())
                .map_err(|error| SqlError::Failed(error.to_string()))?;
            let session = ClientConnection::new(Arc::new(tls::configure(server)?), name);
            let mut session = session.map_err(|error| SqlError::Failed(error.to_string()))?;
            session.complete_io(&mut socket).map_err(broken)?;
            Ok(Box::new(StreamOwned::new(session, socket)))
        }
        (_, Tls::Disable | Tls::Prefer) => Ok(Box::new(socket)),
        _ => Err(SqlError::Failed("the server does not support TLS".into())),
    }
}

impl Replication {
    pub(super) fn connect(
        server: &Server,
        [user, database]: &[String; 2],
        timeouts: Timeouts,
    ) -> SqlResult<Self> {
        if server.option("channel_binding") == Some("require") {
            return Err(SqlError::Failed("a change log cannot be read with channel_binding=require; use sslmode=verify-full in its place".into()));
        }
        let mut socket = Err(ErrorKind::NotFound.into());
        for address in (server.host.as_str(), server.port).to_socket_addrs().map_err(broken)? {
            socket = socket.or_else(|_: io::Error| TcpStream::connect_timeout(&address, timeouts.connect));
        }
        let socket = socket.map_err(broken)?;
        let handle = socket.try_clone().map_err(broken)?;
        (handle.set_nodelay(true).and(handle.set_read_timeout(Some(timeouts.connect))))
            .and(handle.set_write_timeout(Some(timeouts.answer)))
            .map_err(broken)?;
        let stream = secure(socket, server)?;
        handle.set_read_timeout(Some(POLL)).map_err(broken)?;
        let mut this = Self {
            stream,
            received: BytesMut::new(),
            scratch: vec![0; READ_BYTES],
            timeout: timeouts.connect,
            last_heard: Instant::now(),
        };
        let own = [("user", user.as_str()), ("database", database), ("application_name", "pipeline")];
        let extra =
            ["options", "application_name"].into_iter().filter_map(|key| Some((key, server.option(key)?)));
        this.send(|out| frontend::startup_message(own.into_iter().chain(extra).chain(SETTINGS), out))?;
        this.log_in(user, password(server)?.unwrap_or_default().expose())?;
        this.timeout = timeouts.answer;
        Ok(this)
    }

    fn log_in(&mut self, user: &str, password: &str) -> SqlResult<()> {
        let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        let refused = |error: io::Error| SqlError::Failed(format!("the login failed: {error}"));
        loop {
            let (tag, body) = self.wait()?;
            match (tag, body.split_first_chunk().map(|(code, rest)| (u32::from_be_bytes(*code), rest))) {
                (b'Z', _) => return Ok(()),
                (b'R', Some((0, _))) => {}
                (b'R', Some((3, _))) => {
                    self.send(|out| frontend::password_message(password.as_bytes(), out))?
                }
                (b'R', Some((5, salt))) => {
                    let hash = md5_hash(
                        user.as_bytes(),
                        password.as_bytes(),
                        salt.try_into().map_err(|_| garbled())?,
                    );
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                }
                (b'R', Some((10, _))) => {
                    self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out))?
                }
                (b'R', Some((11, challenge))) => {
                    scram.update(challenge).map_err(refused)?;
                    self.send(|out| frontend::sasl_response(scram.message(), out))?;
                }
                (b'R', Some((12, proof))) => scram.finish(proof).map_err(refused)?,
                (b'R', _) => {
                    return Err(SqlError::Failed(
                        "the server asks for a kind of login other than a password".into(),
                    ));
                }
                _ => {}
            }
        }
    }

    pub(super) fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> SqlResult<()> {
        let mut message = BytesMut::new();
        write(&mut message)
            .and_then(|()| self.stream.write_all(&message))
            .and_then(|()| self.stream.flush())
            .map_err(broken)
    }

    /// A message's tag and body, or `None` after a moment's silence.
    pub(super) fn poll(&mut self) -> SqlResult<Option<(u8, BytesMut)>> {
        loop {
            let length = self.received.get(1..5).and_then(|mut length| length.try_get_u32().ok());
            if let Some(length) = length
                .map(|length| length as usize + 1)
                .filter(|length| (5..=self.received.len()).contains(length))
            {
                let mut message = self.received.split_to(length);
                let tag = message.get_u8();
                message.advance(4);
                return if tag == b'E' { Err(refusal(&message)) } else { Ok(Some((tag, message))) };
            }
            match self.stream.read(&mut self.scratch) {
                Ok(0) => return Err(SqlError::Transient("the server closed the connection".into())),
                Ok(count) => {
                    self.received.extend_from_slice(&self.scratch[..count]);
                    self.last_heard = Instant::now();
                }
                Err(error)
                    if !matches!(
                        error.kind(),
                        ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted
                    ) =>
                {
                    return Err(broken(error));
                }
                Err(_) if self.last_heard.elapsed() > self.timeout => {
                    return Err(deadline::missed(self.timeout));
                }
                Err(_) => return Ok(None),
            }
        }
    }

    fn wait(&mut self) -> SqlResult<(u8, BytesMut)> {
        loop {
            if let Some(message) = self.poll()? {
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
            match self.wait()? {
                (b'Z' | b'W', _) => return Ok(values),
                (b'D', body) => {
                    let mut row = body.get(2..).unwrap_or_default();
                    while let Ok(length) = row.try_get_u32() {
                        values.push(
                            String::from_utf8_lossy(row.split_off(..length as usize).unwrap_or_default())
                                .into_owned(),
                        );
                    }
                }
                _ => {}
            }
        }
    }
}

impl Drop for Replication {
    fn drop(&mut self) {
        _ = self.send(|out| {
            frontend::terminate(out);
            Ok(())
        });
    }
}

fn refusal(mut body: &[u8]) -> SqlError {
    let fields: Vec<(u8, &str)> =
        std::iter::from_fn(|| body.try_get_u8().ok().zip(take_c_string(&mut body))).collect();
    let field = |wanted| fields.iter().find(|(tag, _)| *tag == wanted).map(|(_, text)| *text);
    ServerError {
        code: field(b'C').unwrap_or_default(),
        constraint: None,
        column: None,
        message: field(b'M'),
    }
    .into()
}
