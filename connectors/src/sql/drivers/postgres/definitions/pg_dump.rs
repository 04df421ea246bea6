//! Runs `pg_dump` for a database's definitions.

use std::{
    path::PathBuf,
    process::{Command, Stdio},
};

use pipeline_api::{Result, RunError};

use super::{
    super::{hosts, wire},
    archive::{self, Entry},
};
use crate::sql::core::{Server, SqlError, SqlResult, Tls, tunnel};

const VARIABLE: &str = "PIPELINE_PG_DUMP";

fn unusable(cause: String, server_version: i64) -> RunError {
    RunError::new(format!("copying a PostgreSQL schema needs pg_dump {server_version} or later, and {cause}"))
        .advise(format!(
            "install PostgreSQL's client programs, or name pg_dump's path in {VARIABLE}; \
         or add --portable-schema, for the tables with their keys, indexes and plain defaults alone"
        ))
}

/// The program, once it is known to be no older than the server.
fn program(server_version: i64) -> Result<PathBuf> {
    let path =
        PathBuf::from(std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).unwrap_or("pg_dump".into()));
    let answer = Command::new(&path).arg("--version").stdin(Stdio::null()).output();
    let answer = answer
        .map_err(|error| unusable(format!("{} cannot be run: {error}", path.display()), server_version))?;
    let text = String::from_utf8_lossy(&answer.stdout);
    match regex::regex!(r"\) (\d+)").captures(&text).and_then(|found| found[1].parse::<i64>().ok()) {
        Some(version) if version >= server_version => Ok(path),
        Some(version) => {
            Err(unusable(format!("{} is too old, at version {version}", path.display()), server_version))
        }
        None => Err(unusable(format!("{} gives no version", path.display()), server_version)),
    }
}

/// `unreadable` are the quoted names of tables to pass over, since `pg_dump` fails at a table that it may not lock.
pub(super) fn dump(server: &Server, server_version: i64, unreadable: &[String]) -> SqlResult<Vec<Entry>> {
    let program = program(server_version)?;
    let output = hosts::first_suitable(server, |server| {
        tunnel::through(server, |host, port| run(Command::new(&program), server, (host, port), unreadable))
    })?;
    archive::entries(&output).ok_or_else(|| {
        unusable("this one writes a newer format than this release knows".into(), server_version).into()
    })
}

/// `host` and `port` are where the server is reached, which is not where it is if there is a tunnel.
fn run(
    mut command: Command,
    server: &Server,
    (host, port): (&str, u16),
    unreadable: &[String],
) -> SqlResult<Vec<u8>> {
    command.args(["--schema-only", "--format=custom", "--encoding=UTF8", "--no-password"]);
    command.args(unreadable.iter().map(|table| format!("--exclude-table={table}")));
    let mode = match server.tls {
        Tls::Disable => "disable",
        Tls::Prefer => "prefer",
        Tls::Require => "require",
        Tls::VerifyAuthority => "verify-ca",
        Tls::VerifyHost => "verify-full",
    };
    // The connection goes by variables, so that no other user sees the password among the arguments.
    let password = wire::password(server)?;
    let port = port.to_string();
    let variables = [
        ("PGHOST", Some(server.host.as_str())),
        ("PGHOSTADDR", Some(host).filter(|host| *host != server.host)),
        (
            "PGTARGETSESSIONATTRS",
            server.option("target_session_attrs").filter(|_| !server.other_hosts.is_empty()),
        ),
        ("PGPORT", Some(&port)),
        ("PGUSER", server.user.as_deref()),
        ("PGDATABASE", server.database.as_deref()),
        ("PGPASSWORD", password.as_ref().map(|password| password.expose())),
        ("PGOPTIONS", server.option("options")),
        ("PGSSLMODE", Some(mode)),
        ("PGCHANNELBINDING", server.option("channel_binding")),
        ("PGCONNECT_TIMEOUT", Some("30")),
    ];
    command.envs(variables.into_iter().filter_map(|(name, value)| Some((name, value?))));
    command.envs(server.authority.iter().map(|path| ("PGSSLROOTCERT", path)));
    command.envs(
        server.client_files().into_iter().flat_map(|files| ["PGSSLCERT", "PGSSLKEY"].into_iter().zip(files)),
    );
    let output = command.stdin(Stdio::null()).output().map_err(RunError::io("run", "pg_dump"))?;
    if !output.status.success() {
        let cause = format!("pg_dump failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        return Err(match server.other_hosts.is_empty() {
            true => {
                RunError::new(cause).advise("to copy the tables without it, add --portable-schema").into()
            }
            false => SqlError::Transient(cause),
        });
    }
    Ok(output.stdout)
}
