//! The socket under a connection.

use std::{
    collections::VecDeque,
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    time::{Duration, Instant},
};

use socket2::{Domain, SockAddr, TcpKeepalive, Type};

/// How long a read or a write waits before it lets its caller do something else.
const POLL: Duration = Duration::from_millis(100);
pub(super) const READ_BYTES: usize = 1 << 16;
const BATCHING_PAUSE: Duration = Duration::from_millis(2);

pub(super) struct Socket {
    inner: BufReader<socket2::Socket>,
    /// What arrived while a write was blocked.
    early: VecDeque<u8>,
    write_limit: Duration,
    /// Makes a reader that has caught up pause, so that rows gather. A change log sends each row by itself, and
    /// spends more on waking its reader than on the row.
    pub is_batching: bool,
    has_caught_up: bool,
}

/// Whether the call only ran out of time, and may be repeated.
pub(super) fn is_pause(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

fn over_tcp(host: &str, port: u16, limit: Duration) -> io::Result<socket2::Socket> {
    let mut stream = Err(ErrorKind::NotFound.into());
    for address in (host, port).to_socket_addrs()? {
        stream = stream.or_else(|_: io::Error| TcpStream::connect_timeout(&address, limit));
    }
    let socket = socket2::Socket::from(stream?);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(30)))?;
    Ok(socket)
}

impl Socket {
    /// As in libpq, a `host` that starts with `/` is the folder of the server's socket.
    pub(super) fn connect(host: &str, port: u16, limit: Duration, write_limit: Duration) -> io::Result<Self> {
        let socket = if host.starts_with('/') {
            let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
            socket.connect(&SockAddr::unix(format!("{host}/.s.PGSQL.{port}"))?).map(|()| socket)?
        } else {
            over_tcp(host, port, limit)?
        };
        socket.set_read_timeout(Some(POLL))?;
        socket.set_write_timeout(Some(POLL))?;
        let inner = BufReader::with_capacity(4 * READ_BYTES, socket);
        Ok(Self { inner, early: VecDeque::new(), write_limit, is_batching: false, has_caught_up: false })
    }
}

impl Read for Socket {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if !self.early.is_empty() {
            return self.early.read(out);
        }
        if self.is_batching && self.inner.buffer().is_empty() {
            if self.has_caught_up {
                std::thread::sleep(BATCHING_PAUSE);
            }
            self.has_caught_up = self.inner.fill_buf()?.len() < READ_BYTES;
        }
        self.inner.read(out)
    }
}

impl Write for Socket {
    /// A server that cannot send its notices, such as a trigger's for each row, stops reading. So a write that is
    /// blocked takes them in.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let start = Instant::now();
        loop {
            match self.inner.get_mut().write(bytes) {
                Err(error) if is_pause(&error) && start.elapsed() < self.write_limit => {
                    _ = io::copy(&mut self.inner, &mut self.early);
                }
                Err(error) if is_pause(&error) => {
                    return Err(io::Error::other(format!("no answer in {:?}", self.write_limit)));
                }
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
