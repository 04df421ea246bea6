//! The privileges that an account lacks in MySQL or MariaDB.
//!
//! They are read from `SHOW GRANTS`, since the catalogue leaves out those of the account's roles.

use pipeline_api::Remedy;
use pipeline_table::schema::TableName;
use regex::{Regex, regex};

use super::{MySqlDialect, visibility::may_hide_tables};
use crate::sql::core::{Database, Need, ObjectKind, Rights, SqlResult};

const REBUILD: &[&str] =
    &["SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "DROP", "ALTER", "INDEX", "REFERENCES"];
/// The privileges that also give the first of each pair.
const EQUIVALENTS: [(&str, &str); 3] = [
    ("REPLICATION CLIENT", "BINLOG MONITOR"),
    ("REPLICATION CLIENT", "SUPER"),
    ("REPLICATION SLAVE", "REPLICATION REPLICA"),
];

/// What a privilege is wanted on: the server, a database, or a table of a database.
#[derive(Clone, Copy)]
pub(super) enum Level<'a> {
    Server,
    /// `None` for the connection's own.
    Database(Option<&'a str>),
    Table(&'a TableName),
}

/// A grant's database is a pattern, in which `_` and `%` are wildcards unless they are escaped.
fn matches_pattern(pattern: &str, name: &str) -> bool {
    let part = |found: regex::Match<'_>| match found.as_str() {
        "%" => ".*".into(),
        "_" => ".".into(),
        text => regex::escape(text.strip_prefix('\\').unwrap_or(text)),
    };
    let expression: String = regex!(r"(?s)\\.|.").find_iter(pattern).map(part).collect();
    Regex::new(&format!("(?is)^{expression}$")).is_ok_and(|expression| expression.is_match(name))
}

/// Whether the lines of `SHOW GRANTS` give the privilege. One that is given on some of a table's columns counts.
fn has(lines: &[String], privilege: &str, [schema, table]: [Option<&str>; 2]) -> bool {
    let form = regex!(r"(?s)^(GRANT|REVOKE) (.+?) ON (\*|`(?:[^`]|``)*`)\.(\*|`(?:[^`]|``)*`) (?:TO|FROM) ");
    let mut is_granted = false;
    for (_, [verb, privileges, on_schema, on_table]) in
        lines.iter().filter_map(|line| Some(form.captures(line)?.extract()))
    {
        let name = |quoted: &str| quoted.trim_matches('`').replace("``", "`");
        let is_named = |quoted: &str, wanted: Option<&str>| {
            wanted.is_some_and(|wanted| name(quoted).eq_ignore_ascii_case(wanted))
        };
        let covers = match (on_schema, on_table) {
            ("*", _) => true,
            (_, "*") => schema.is_some_and(|schema| matches_pattern(&name(on_schema), schema)),
            _ => is_named(on_schema, schema) && is_named(on_table, table),
        };
        let privileges = regex!(r" \([^)]*\)").replace_all(privileges, "");
        let is_meant = |own: &str| {
            own == privilege || own == "ALL PRIVILEGES" || EQUIVALENTS.contains(&(privilege, own))
        };
        // A partial revoke is listed straight after the global grant that it limits.
        if covers && privileges.split(',').map(str::trim).any(is_meant) {
            is_granted = verb == "GRANT";
        }
    }
    is_granted
}

/// The statement that gives the account those of the privileges that it lacks, if there are any.
pub(super) fn grant(
    database: &mut dyn Database,
    level: Level<'_>,
    privileges: &[&str],
) -> SqlResult<Vec<String>> {
    let lines = database.texts::<1>("SHOW GRANTS", &[])?.concat();
    let [account, own] = database.texts("SELECT current_user(), database()", &[])?.pop().unwrap_or_default();
    let object = match level {
        Level::Server => [None, None],
        Level::Database(schema) => [Some(schema.unwrap_or(&own)), None],
        Level::Table(name) => [Some(name.schema.as_deref().unwrap_or(&own)), Some(name.table.as_str())],
    };
    let lacking: Vec<_> =
        privileges.iter().copied().filter(|privilege| !has(&lines, privilege, object)).collect();
    let on = object.map(|part| part.map_or("*".into(), |name| database.quote(name))).join(".");
    let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
    let statement =
        format!("GRANT {} ON {on} TO {}@{}", lacking.join(", "), database.quote(user), database.quote(host));
    Ok(if lacking.is_empty() || object[0] == Some("") { Vec::new() } else { vec![statement] })
}

fn privileges_to_make(kind: &ObjectKind) -> &'static [&'static str] {
    match kind {
        ObjectKind::View => &["CREATE VIEW", "SHOW VIEW"],
        ObjectKind::Trigger => &["TRIGGER"],
        ObjectKind::Routine => &["CREATE ROUTINE", "ALTER ROUTINE"],
        _ => &[],
    }
}

/// The catalogue shows a table's keys to whoever has any of four privileges on it, of which `REFERENCES` gives the least.
fn to_see_foreign_keys(database: &mut dyn Database, schema: Option<&str>) -> SqlResult<Vec<String>> {
    let mut statements = Vec::new();
    if may_hide_tables(database, schema)? {
        for privilege in ["INSERT", "UPDATE", "REFERENCES"] {
            statements = grant(database, Level::Database(schema), &[privilege])?;
            if statements.is_empty() {
                break;
            }
        }
    }
    Ok(statements)
}

impl Rights for MySqlDialect {
    fn grants(&self, database: &mut dyn Database, need: Need<'_>) -> SqlResult<Vec<Remedy>> {
        let statements = match need {
            Need::Table(table, privileges) => grant(database, Level::Table(table), privileges),
            Need::AnyTable(schema, privileges) => grant(database, Level::Database(schema), privileges),
            Need::AllRows(_) => Ok(Vec::new()),
            Need::Alter(table) => grant(database, Level::Table(table), &["ALTER"]),
            // A table that does not exist can be granted on only together with `CREATE`.
            Need::Create(table, privileges) => {
                grant(database, Level::Table(table), &[&["CREATE"], privileges].concat())
            }
            Need::CreateAny(schema) => grant(database, Level::Database(schema), &["CREATE", "INDEX"]),
            Need::Rebuild(kinds) => {
                let privileges = [REBUILD].into_iter().chain(kinds.iter().map(privileges_to_make));
                grant(database, Level::Database(None), &privileges.collect::<Vec<_>>().concat())
            }
            Need::ForeignKeys(schema) => to_see_foreign_keys(database, schema),
            Need::TemporaryTables => grant(database, Level::Database(None), &["CREATE TEMPORARY TABLES"]),
            Need::OpenTransactions => grant(database, Level::Server, &["PROCESS"]),
        };
        Ok(statements?.into_iter().map(Remedy::Statement).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_are_read_at_every_level() {
        let lines = [
            "GRANT INSERT, BINLOG MONITOR ON *.* TO `u`@`%` IDENTIFIED BY PASSWORD '*00'",
            "REVOKE INSERT ON `closed`.* FROM `u`@`%`",
            r"GRANT ALL PRIVILEGES ON `dw\_%`.* TO `loader`",
            "GRANT SELECT (`a`, `b`), UPDATE ON `shop`.`o``dd` TO `u`@`%`",
            "GRANT `loader`@`%` TO `u`@`%`",
        ]
        .map(String::from);
        for (privilege, object, expected) in [
            ("REPLICATION CLIENT", [None, None], true),
            ("INSERT", [Some("shop"), Some("t")], true),
            ("INSERT", [Some("closed"), Some("t")], false),
            ("DELETE", [Some("dw_sales"), None], true),
            ("DELETE", [Some("dwxsales"), None], false),
            ("SELECT", [Some("shop"), Some("o`dd")], true),
            ("UPDATE", [Some("shop"), None], false),
        ] {
            assert_eq!(has(&lines, privilege, object), expected, "{privilege} {object:?}");
        }
    }
}
