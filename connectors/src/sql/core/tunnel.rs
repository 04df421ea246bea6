//! Reaches a server through a bastion, by the system's `ssh`, so that its configuration and its agent apply.

use std::{
    io::Read,
    net::{Ipv4Addr, TcpListener, TcpStream},
    process::{Command, Stdio},
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::{Sender, channel},
    },
    time::Duration,
};

use pipeline_storage::ssh;

use super::{Server, SqlError, SqlResult};

/// How long `ssh` is given to say why a connection through it has failed.
const MAX_EXIT_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub(crate) struct Tunnel {
    /// `[user@]host[:port]`. `None` if the server is reached directly.
    destination: Option<String>,
    key: Option<String>,
    known_hosts: Option<String>,
}

impl Tunnel {
    /// Returns false for an option that is about something else.
    pub(super) fn take_option(&mut self, key: &str, value: &str) -> bool {
        *match key {
            "ssh" => &mut self.destination,
            "ssh_key" => &mut self.key,
            "ssh_known_hosts" => &mut self.known_hosts,
            _ => return false,
        } = Some(value.into());
        true
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let form = regex::regex!(r"^(\w[\w.-]*@)?(\w[\w.-]*|\[[\da-fA-F:]+\])(:\d{1,5})?$");
        match &self.destination {
            Some(destination) if !form.is_match(destination) => Err(
                "`ssh` looks like user@bastion:22, and has no password; log in with `ssh_key` or an agent"
                    .into(),
            ),
            None if self.key.is_some() || self.known_hosts.is_some() => {
                Err("`ssh_key` and `ssh_known_hosts` need `ssh`, which names the bastion".into())
            }
            _ => Ok(()),
        }
    }

    /// The bastion's host and port, as they were written.
    pub(crate) fn bastion(&self) -> Option<&str> {
        self.destination.as_deref()?.rsplit('@').next()
    }

    /// A command whose input and output are a connection to the server.
    fn command(&self, destination: &str, server: &Server) -> Command {
        let mut command = ssh::command(self.key.as_deref(), self.known_hosts.as_deref(), None);
        command.args([
            "-W",
            &format!("[{}]:{}", server.host, server.port),
            "--",
            &format!("ssh://{destination}"),
        ]);
        command
    }
}

/// Hands a connection to a new `ssh`, which ends with it. If that fails, `failures` is told why.
fn forward(mut command: Command, stream: TcpStream, failures: Sender<SqlError>) {
    let started = stream
        .set_nodelay(true)
        .and_then(|()| pipeline_platform::spawn_on_socket(command.stderr(Stdio::piped()), stream));
    // The command holds the socket too, and would keep it open.
    drop(command);
    let mut child = match started {
        Ok(child) => child,
        Err(error) => {
            _ = failures.send(SqlError::Failed(format!("cannot run ssh: {error}; install OpenSSH's client")));
            return;
        }
    };
    let mut words = String::new();
    _ = child.stderr.take().map(|mut errors| errors.read_to_string(&mut words));
    if child.wait().is_ok_and(|status| !status.success()) {
        let cause = format!("the SSH tunnel failed: {}", ssh::last_words(&words));
        _ = failures.send(if words.contains("Host key verification failed") {
            SqlError::Failed(format!(
                "{cause} Check the bastion's key, and put it in ~/.ssh/known_hosts or in `ssh_known_hosts`"
            ))
        } else if words.contains("Permission denied") {
            SqlError::Failed(format!(
                "{cause} Name a key without a passphrase in `ssh_key`, or add the key to an agent"
            ))
        } else {
            SqlError::Transient(cause)
        });
    }
}

/// Calls `connect` with the host and the port at which the server is reached. A tunnel's port is open only meanwhile,
/// but the connections that were made last.
pub(crate) fn through<T>(server: &Server, connect: impl FnOnce(&str, u16) -> SqlResult<T>) -> SqlResult<T> {
    let Some(destination) = &server.tunnel.destination else { return connect(&server.host, server.port) };
    let unusable = |error| SqlError::Transient(format!("cannot open a port for the SSH tunnel: {error}"));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(unusable)?;
    let address = listener.local_addr().map_err(unusable)?;
    let ((sender, failures), is_done) = (channel(), AtomicBool::new(false));
    let result = std::thread::scope(|scope| {
        scope.spawn(|| {
            for stream in listener.incoming().take_while(|_| !is_done.load(Ordering::SeqCst)).flatten() {
                let (command, sender) = (server.tunnel.command(destination, server), sender.clone());
                std::thread::spawn(move || forward(command, stream, sender));
            }
        });
        let result = connect("127.0.0.1", address.port());
        is_done.store(true, Ordering::SeqCst);
        _ = TcpStream::connect(address);
        result
    });
    drop(sender);
    result.map_err(|error| failures.recv_timeout(MAX_EXIT_WAIT).unwrap_or(error))
}
