//! Opens a connection: TLS, the login, and the checks of the server that was reached.

use std::{
    io::{self, Read, Write},
    sync::Arc,
    time::Instant,
};

use bytes::{Buf, BytesMut};
use pipeline_api::Secret;
use postgres_protocol::{
    authentication::{
        md5_hash,
        sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256},
    },
    message::frontend,
};
use rustls::{ClientConnection, StreamOwned, pki_types::ServerName};

use super::{
    super::{errors::refusal, hosts, password_file},
    Wire, broken,
    socket::{Socket, is_pause},
    tls, unreadable,
};
use crate::sql::core::{Server, SqlError, SqlResult, Timeouts, Tls, deadline, take_c_string, tunnel};

const LOWEST_VERSION: u32 = 12;

/// The server of an open connection.
pub(in crate::sql::drivers::postgres) struct Peer {
    pub version: u32,
    /// Set if a pooler may give each transaction another session, and this session to others.
    pub is_pooled: bool,
    pub canceller: Canceller,
}

/// The protocol's request to cancel a statement. Unlike `pg_cancel_backend`, it reaches only our own statement
/// behind a pooler.
#[derive(Clone)]
pub(in crate::sql::drivers::postgres) struct Canceller {
    server: Server,
    timeouts: Timeouts,
    process: i32,
    key: i32,
}

impl Canceller {
    pub(in crate::sql::drivers::postgres) fn cancel(&self) -> SqlResult<()> {
        tunnel::through(&self.server, |host, port| {
            let (mut wire, _) = open(
                Socket::connect(host, port, self.timeouts.connect, self.timeouts.connect).map_err(broken)?,
                &self.server,
                self.timeouts,
            )?;
            wire.send(|out| {
                frontend::cancel_request(self.process, self.key, out);
                Ok(())
            })?;
            // PgBouncer discards the request of a client that does not wait for the connection to close.
            _ = wire.next();
            Ok(())
        })
    }
}

pub(in crate::sql::drivers::postgres) fn user(server: &Server) -> String {
    server.user.clone().or_else(|| whoami::username().ok()).unwrap_or_default()
}

pub(in crate::sql::drivers::postgres) fn password(server: &Server) -> pipeline_api::Result<Option<Secret>> {
    Ok(server.password.read_or_variable("PGPASSWORD")?.or_else(|| password_file::password(server)))
}

/// Repeats a step that pauses, until the time for connecting is over.
fn patiently<T>(timeouts: Timeouts, mut step: impl FnMut() -> io::Result<T>) -> SqlResult<T> {
    let start = Instant::now();
    loop {
        match step() {
            Err(error) if is_pause(&error) && start.elapsed() < timeouts.connect => {}
            Err(error) if is_pause(&error) => return Err(deadline::missed(timeouts.connect)),
            settled => return settled.map_err(broken),
        }
    }
}

/// Starts TLS if it is wanted. With the wire comes the digest by which a login is bound to the server's certificate.
fn open(mut socket: Socket, server: &Server, timeouts: Timeouts) -> SqlResult<(Wire, Option<Vec<u8>>)> {
    let tls = if server.host.starts_with('/') { Tls::Disable } else { server.tls };
    let (mut request, mut answer) = (BytesMut::new(), [b'N']);
    if tls != Tls::Disable {
        frontend::ssl_request(&mut request);
        socket.write_all(&request).map_err(broken)?;
        patiently(timeouts, || socket.read_exact(&mut answer))?;
    }
    match (&answer, tls) {
        (b"S", _) => {
            let name = ServerName::try_from(server.host.clone())
                .map_err(|error| SqlError::Failed(error.to_string()))?;
            let session = ClientConnection::new(Arc::new(tls::configure(server)?), name);
            let mut session = session.map_err(|error| SqlError::Failed(error.to_string()))?;
            while session.is_handshaking() {
                patiently(timeouts, || session.complete_io(&mut socket))?;
            }
            let digest = session.peer_certificates().and_then(|chain| tls::end_point_digest(chain.first()?));
            Ok((Wire::new(Box::new(StreamOwned::new(session, socket)), timeouts.connect), digest))
        }
        (b"N", Tls::Disable | Tls::Prefer) => Ok((Wire::new(Box::new(socket), timeouts.connect), None)),
        (b"N", _) => Err(SqlError::Failed("the server does not support TLS".into())),
        (b"E", _) => Err(SqlError::Transient("the server cannot take another connection".into())),
        _ => Err(unreadable()),
    }
}

impl Wire {
    /// Connects to the first of the URL's hosts that suits it. With `settings`, which the server is given at the
    /// start, the connection is one for replication.
    pub(in crate::sql::drivers::postgres) fn connect(
        server: &Server,
        settings: &[(&str, &str)],
        timeouts: Timeouts,
    ) -> SqlResult<(Self, Peer)> {
        hosts::first_suitable(server, |server| {
            // A slow command for the password must not use up the server's time for a login.
            let password = password(server)?;
            let (mut wire, [process, key]) = tunnel::through(server, |host, port| {
                let mut socket =
                    Socket::connect(host, port, timeouts.connect, timeouts.answer).map_err(broken)?;
                socket.is_batching = !settings.is_empty();
                let (mut wire, digest) = open(socket, server, timeouts)?;
                wire.log_in(server, settings, password.as_ref(), digest).map(|key| (wire, key))
            })?;
            wire.timeout = timeouts.answer;
            let facts = "SELECT current_setting('server_version_num')::int / 10000, pg_backend_pid(), \
                         pg_is_in_recovery(), current_setting('transaction_read_only')";
            let [version, own_process, is_standby, is_read_only] = &wire.command(facts)?[..] else {
                return Err(unreadable());
            };
            let version = version.parse().map_err(|_| unreadable())?;
            if version < LOWEST_VERSION {
                return Err(SqlError::Failed(format!(
                    "the server is PostgreSQL {version}, and the lowest that works is {LOWEST_VERSION}; upgrade it"
                )));
            }
            hosts::check(server, is_standby == "t", is_read_only == "on")?;
            let canceller = Canceller { server: server.clone(), timeouts, process, key };
            // A pooler makes up the process id that it gives its client.
            Ok((wire, Peer { version, is_pooled: *own_process != process.to_string(), canceller }))
        })
    }

    /// Returns the process id and the key with which a statement is cancelled.
    fn log_in(
        &mut self,
        server: &Server,
        settings: &[(&str, &str)],
        password: Option<&Secret>,
        digest: Option<Vec<u8>>,
    ) -> SqlResult<[i32; 2]> {
        let user = user(server);
        let parameters = [
            ("user", Some(user.as_str())),
            ("database", server.database.as_deref()),
            ("client_encoding", Some("UTF8")),
            ("application_name", server.option("application_name").or(Some("pipeline"))),
            ("options", server.option("options")),
        ];
        let parameters = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
        self.send(|out| frontend::startup_message(parameters.chain(settings.iter().copied()), out))?;
        self.authenticate(server, &user, password, digest)?;
        let mut key = [0; 2];
        loop {
            match self.next()? {
                (b'E', body) => return Err(refusal(&body)),
                (b'K', mut body) => key = [body.try_get_i32()?, body.try_get_i32()?],
                (b'Z', _) => return Ok(key),
                _ => {}
            }
        }
    }

    /// The kind of the server's next request, and its data.
    fn next_request(&mut self) -> SqlResult<(u32, BytesMut)> {
        match self.next()? {
            (b'R', mut body) => Ok((body.try_get_u32()?, body)),
            (b'E', body) => Err(refusal(&body)),
            _ => Err(unreadable()),
        }
    }

    fn authenticate(
        &mut self,
        server: &Server,
        user: &str,
        password: Option<&Secret>,
        digest: Option<Vec<u8>>,
    ) -> SqlResult<()> {
        const DONE: u32 = 0;
        const CLEARTEXT: u32 = 3;
        const MD5: u32 = 5;
        const SASL: u32 = 10;
        let (kind, data) = self.next_request()?;
        let digest = digest.filter(|_| server.option("channel_binding") != Some("disable"));
        let mut mechanisms = &data[..];
        let is_bound = kind == SASL
            && digest.is_some()
            && std::iter::from_fn(|| take_c_string(&mut mechanisms)).any(|name| name == SCRAM_SHA_256_PLUS);
        if !is_bound && server.option("channel_binding") == Some("require") {
            return Err(SqlError::Failed(
                "the server did not offer channel binding, which needs TLS and SCRAM".into(),
            ));
        }
        match (kind, password.map(|password| password.expose().as_bytes())) {
            (DONE, _) => return Ok(()),
            (CLEARTEXT | MD5 | SASL, None) => {
                return Err(SqlError::Failed(
                    "the server wants a password; put it in the URL, in PGPASSWORD, or in the connection's `password_env`".into(),
                ));
            }
            (CLEARTEXT, Some(password)) => self.send(|out| frontend::password_message(password, out))?,
            (MD5, Some(password)) => {
                let hash =
                    md5_hash(user.as_bytes(), password, data[..].try_into().map_err(|_| unreadable())?);
                self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
            }
            (SASL, Some(password)) => self.scram(password, digest, is_bound)?,
            _ => {
                return Err(SqlError::Failed(
                    "the server asks for a kind of login other than a password".into(),
                ));
            }
        }
        if self.next_request()?.0 == DONE { Ok(()) } else { Err(unreadable()) }
    }

    fn scram(&mut self, password: &[u8], digest: Option<Vec<u8>>, is_bound: bool) -> SqlResult<()> {
        let (mechanism, binding) = match digest {
            Some(digest) if is_bound => (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(digest)),
            Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
        };
        let mut scram = ScramSha256::new(password, binding);
        let refused = |error: io::Error| SqlError::Failed(format!("the login failed: {error}"));
        self.send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out))?;
        scram.update(&self.next_request()?.1).map_err(refused)?;
        self.send(|out| frontend::sasl_response(scram.message(), out))?;
        scram.finish(&self.next_request()?.1).map_err(refused)
    }
}
