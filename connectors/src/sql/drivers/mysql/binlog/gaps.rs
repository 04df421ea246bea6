//! The changes that a server applies without logging them: those of its own primary, and statements that a filter
//! drops.

use std::collections::HashMap;

use pipeline_table::schema::TableSchema;

use super::super::revision::{innodb_name, innodb_view};
use crate::sql::core::{Database, SqlError, SqlResult, misconfigured};

/// The newer and the older name of the variable that makes a replica log what it applies.
pub(super) const LOGS_APPLIED: [&str; 2] = ["log_replica_updates", "log_slave_updates"];

pub(super) fn is_mariadb(variables: &HashMap<String, String>) -> bool {
    variables.get("version").is_some_and(|version| version.contains("MariaDB"))
}

/// The server's name for that variable, if it is off.
fn unlogged_by(variables: &HashMap<String, String>) -> Option<&'static str> {
    LOGS_APPLIED.into_iter().find(|name| variables.get(*name).is_some_and(|value| value == "OFF"))
}

/// Refuses a replica or a member of a cluster that keeps other servers' changes out of its log.
pub(super) fn check_replica(
    database: &mut dyn Database,
    variables: &HashMap<String, String>,
) -> SqlResult<()> {
    let Some(name) = unlogged_by(variables) else { return Ok(()) };
    // MariaDB shows a replica's status only with a further privilege, but shows everyone this counter.
    let is_replica = if is_mariadb(variables) {
        let running = database.texts("SHOW GLOBAL STATUS LIKE 'Slaves_running'", &[])?;
        running.iter().any(|[_, count]| count != "0")
            || variables.get("wsrep_on").is_some_and(|value| value == "ON")
    } else {
        let word = if name == LOGS_APPLIED[0] { "REPLICA" } else { "SLAVE" };
        !database.texts::<1>(&format!("SHOW {word} STATUS"), &[])?.is_empty()
    };
    if is_replica {
        return Err(misconfigured(
            format!(
                "the server is a replica whose {name} is OFF, so its log lacks the changes that it applies"
            ),
            format!("read from its primary, or set {name} = 'ON' in its configuration and restart it"),
        ));
    }
    Ok(())
}

/// A text that changes whenever the server applies a change of its primary's without logging it. It catches a MariaDB
/// replica that is stopped whenever we look, and is empty for a server that has never been a replica.
pub(super) fn unlogged_position(
    database: &mut dyn Database,
    variables: &HashMap<String, String>,
) -> SqlResult<String> {
    if !is_mariadb(variables) || unlogged_by(variables).is_none() {
        return Ok(String::new());
    }
    Ok(database.texts::<1>("SELECT @@global.gtid_slave_pos", &[])?.concat().concat())
}

/// InnoDB's ids for each table, which change with a `TRUNCATE` or a `DROP`. They serve as tokens on a server with
/// `binlog_do_db` or `binlog_ignore_db`. Those filters judge such a statement by the session's default database, so
/// they can keep it out of the log although it concerns our table.
pub(super) fn storage_ids(
    database: &mut dyn Database,
    variables: &HashMap<String, String>,
    tables: &[TableSchema],
) -> SqlResult<Vec<String>> {
    let refuse = |cause: &str, remedy: &str| {
        misconfigured(
            format!(
                "the server's binlog_do_db or binlog_ignore_db can keep a TRUNCATE out of its log, and {cause}"
            ),
            format!("{remedy}take those settings out of its configuration and restart it"),
        )
    };
    let view = innodb_view(is_mariadb(variables));
    let query = format!("SELECT name, table_id FROM information_schema.{view} ORDER BY table_id");
    let stored = database.texts(&query, &[]).map_err(|error| match error {
        SqlError::Failed(cause) if cause.contains("PROCESS") => {
            refuse("only a user with PROCESS can notice that", "grant PROCESS on *.*, or ")
        }
        other => other,
    })?;
    let mut ids: HashMap<String, Vec<String>> = HashMap::new();
    for [name, id] in stored {
        // A partition's name follows a `#`.
        ids.entry(name.split('#').next().unwrap_or_default().to_lowercase()).or_default().push(id);
    }
    let ids_of = |table: &TableSchema| {
        let found = ids.get(&innodb_name(&table.name));
        let missing = || refuse(&format!("InnoDB's id for the table {} cannot be found", table.name), "");
        found.map(|ids| ids.join(",")).ok_or_else(missing)
    };
    tables.iter().map(ids_of).collect()
}
