//! Questions about a MySQL or MariaDB server as a whole: which one it is, and what it has on disk.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use pipeline_table::guards::DatabaseIdentity;

use crate::sql::core::{Database, SqlError, SqlResult, if_answered};

/// The index of `Source_UUID` among the columns of `SHOW REPLICA STATUS`.
const SOURCE_UUID: usize = 40;
/// How many of its intervals a server may take to flush its log.
const MAX_INTERVALS: u64 = 30;

/// Only a role with `REPLICATION CLIENT` can see which server a replica follows.
pub(super) fn identify_mysql(database: &mut dyn Database) -> SqlResult<Option<DatabaseIdentity>> {
    let channels = if_answered(database.texts::<{ SOURCE_UUID + 1 }>("SHOW REPLICA STATUS", &[]))?;
    let primary = channels.into_iter().map(|[.., uuid]| uuid).find(|uuid| !uuid.is_empty());
    let own = database.texts("SELECT database(), @@server_uuid", &[])?.pop();
    Ok(own.map(|[database, server]| DatabaseIdentity {
        database,
        is_standby: primary.is_some(),
        log: primary.unwrap_or_else(|| server.clone()),
        server,
        ..DatabaseIdentity::default()
    }))
}

/// MariaDB has no lasting identifier. A log is named by the `server_id` in its last GTID, which many servers leave
/// at 1, so a primary has a position only while a replica is connected to it.
pub(super) fn identify_mariadb(database: &mut dyn Database) -> SqlResult<Option<DatabaseIdentity>> {
    let own = database.texts(
        "SELECT database(), concat_ws(' ', @@hostname, @@port, @@datadir), @@server_id, @@gtid_slave_pos, @@gtid_binlog_pos",
        &[],
    )?;
    let Some([name, server, server_id, replayed, written]) = own.into_iter().next() else { return Ok(None) };
    let status = status(database, "'Slave_running', 'Slaves_connected'")?;
    let is_standby = status.get("slave_running").is_some_and(|running| running == "ON");
    let has_replicas = status.get("slaves_connected").is_some_and(|count| count != "0");
    // Each GTID is `domain-server-sequence`.
    let gtids = if is_standby { &replayed } else { &written }.split(',').filter_map(|gtid| {
        let (writer, sequence) = gtid.split_once('-')?.1.split_once('-')?;
        Some((sequence.parse::<u64>().ok()?, writer))
    });
    let (position, writer) = gtids.max().unzip();
    Ok(Some(DatabaseIdentity {
        database: name,
        server,
        outlasts_failover: false,
        log: match writer {
            Some(writer) if is_standby => writer.to_owned(),
            _ => server_id,
        },
        is_standby,
        position: if is_standby || has_replicas { position } else { None },
    }))
}

/// The status variables that `names`, a list in SQL, asks for. The keys are in lower case.
fn status(database: &mut dyn Database, names: &str) -> SqlResult<HashMap<String, String>> {
    let found = database.texts(&format!("SHOW GLOBAL STATUS WHERE variable_name IN ({names})"), &[])?;
    Ok(found.into_iter().map(|[name, value]| (name.to_lowercase(), value)).collect())
}

/// With `innodb_flush_log_at_trx_commit` at 0 or 2, which no session can change, InnoDB flushes its log only at
/// intervals. If the server does not say how far it has flushed, this waits for two intervals.
pub(super) fn await_log_flush(database: &mut dyn Database) -> SqlResult<()> {
    if !matches!(database.number("SELECT @@innodb_flush_log_at_trx_commit", &[])?, 0 | 2) {
        return Ok(());
    }
    let interval = database.number("SELECT @@innodb_flush_log_at_timeout", &[])?.max(1).unsigned_abs();
    let mut lsn =
        |names| SqlResult::Ok(status(database, names)?.into_values().find_map(|lsn| lsn.parse::<u64>().ok()));
    let (committed, start) = (lsn("'Innodb_lsn_current', 'Innodb_redo_log_current_lsn'")?, Instant::now());
    loop {
        let flushed = lsn("'Innodb_lsn_flushed', 'Innodb_redo_log_flushed_to_disk_lsn'")?;
        let intervals = start.elapsed().as_secs() / interval;
        if flushed.zip(committed).map_or(intervals >= 2, |(flushed, committed)| flushed >= committed) {
            return Ok(());
        } else if intervals >= MAX_INTERVALS {
            return Err(SqlError::Transient(
                "the server has not flushed its log, so the source files stay".into(),
            ));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Refuses a server that is too old even to be read. `version` is its `@@version`.
pub(super) fn check_version(version: &str) -> SqlResult<()> {
    let (name, lowest) =
        if version.contains("MariaDB") { ("MariaDB", [10, 3, 0]) } else { ("MySQL", [5, 7, 8]) };
    let own: Vec<u32> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    if own[..] >= lowest[..] {
        return Ok(());
    }
    let lowest = lowest.map(|part| part.to_string()).join(".");
    Err(SqlError::Failed(format!(
        "the server is {name} {version}, and the lowest that works is {lowest}; upgrade it"
    )))
}
