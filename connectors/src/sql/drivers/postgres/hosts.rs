//! Chooses among a URL's hosts by `target_session_attrs`, as libpq does.

use crate::sql::core::{Server, SqlError, SqlResult};

const OPTION: &str = "target_session_attrs";
pub(super) const CHOICES: &[&str] =
    &["any", "read-write", "read-only", "primary", "standby", "prefer-standby"];

/// Calls `connect` with a server of one host at a time, until it succeeds or fails for a lasting reason.
pub(super) fn first_suitable<T>(
    server: &Server,
    mut connect: impl FnMut(&Server) -> SqlResult<T>,
) -> SqlResult<T> {
    if server.other_hosts.is_empty() {
        return connect(server);
    }
    let passes = match server.option(OPTION).unwrap_or("any") {
        "prefer-standby" => vec!["standby", "any"],
        wanted => vec![wanted],
    };
    let (first, mut causes) = ((server.host.clone(), server.port), Vec::new());
    for wanted in passes {
        causes.clear();
        for (host, port) in [&first].into_iter().chain(&server.other_hosts) {
            let mut single = Server { host: host.clone(), port: *port, ..server.clone() };
            single.extra.insert(0, (OPTION.into(), wanted.into()));
            match connect(&single) {
                Err(SqlError::Transient(cause)) => causes.push(format!("{host}:{port}: {cause}")),
                Err(SqlError::Failed(cause)) => {
                    return Err(SqlError::Failed(format!("{host}:{port}: {cause}")));
                }
                settled => return settled,
            }
        }
    }
    Err(SqlError::Transient(format!("no host will do ({})", causes.join("; "))))
}

/// Refuses a server that is not of the kind wanted. Among several hosts that may pass, as it does in a failover.
pub(super) fn check(server: &Server, is_standby: bool, is_read_only: bool) -> SqlResult<()> {
    let flaw = match server.option(OPTION) {
        Some("read-write") if is_read_only => "is read only",
        Some("read-only") if !is_read_only => "is not read only",
        Some("primary") if is_standby => "is a standby",
        Some("standby") if !is_standby => "is no standby",
        _ => return Ok(()),
    };
    let cause = format!("the server {flaw}, against `{OPTION}`");
    Err(if server.other_hosts.is_empty() { SqlError::Failed(cause) } else { SqlError::Transient(cause) })
}
