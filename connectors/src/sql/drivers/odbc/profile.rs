//! What differs from one kind of ODBC database to another, besides its SQL.

use super::{
    super::{mysql::MySqlDialect, postgres::PostgresDialect, sqlserver::SqlServerDialect},
    diagnostics::{self, Classifier},
    generic::{DENODO, GENERIC},
    oracle::{self, Oracle},
    teradata::{self, Teradata},
};
use crate::sql::core::Dialect;

pub(super) struct Profile {
    pub name: &'static str,
    pub dialect: &'static dyn Dialect,
    /// Options for the driver, where its defaults would change values or hold a whole result in memory.
    pub options: &'static [(&'static str, &'static str)],
    /// The driver's options for how many seconds a server may be silent, where it ignores ODBC's own limit.
    pub timeout_options: &'static [&'static str],
    pub classify: Classifier,
    /// Set if the server converts text to a column's type, so that the driver need not.
    pub binds_text: bool,
    /// Set if the server would not narrow a bound timestamp to its column's precision, but converts text.
    pub binds_datetimes_as_text: bool,
    /// Set if the server takes no offset after a time. An instant is then bound in UTC, which is the session's zone.
    pub lacks_offsets: bool,
    /// See [`super::Odbc::exact_form`].
    pub hides_zones: bool,
    /// Set if the driver describes a decimal of no declared size as floating point.
    pub hides_decimals: bool,
    /// Set if text has every digit of a double, or if a double cannot be told from a decimal.
    pub fetches_doubles_as_text: bool,
    /// Unset if each statement must commit by itself.
    pub has_transactions: bool,
    /// See [`super::transact_sql`].
    pub is_transact_sql: bool,
}

const PLAIN: Profile = Profile {
    name: "generic",
    dialect: &GENERIC,
    options: &[],
    timeout_options: &[],
    classify: |_| None,
    binds_text: false,
    binds_datetimes_as_text: false,
    lacks_offsets: false,
    hides_zones: false,
    hides_decimals: false,
    fetches_doubles_as_text: false,
    has_transactions: true,
    is_transact_sql: false,
};

/// Denodo's driver is built on PostgreSQL's, and takes these too.
const PSQLODBC: &[(&str, &str)] = &[
    ("BoolsAsChar", "0"),
    ("ByteaAsLongVarBinary", "1"),
    ("LFConversion", "0"),
    ("UnknownSizes", "1"),
    ("UseDeclareFetch", "1"),
    ("Fetch", "4096"),
    // No rollback of the driver's own after an error.
    ("Protocol", "7.4-0"),
];

const MYSQL: Profile = Profile {
    name: "mysql",
    dialect: MySqlDialect::of(false),
    // Count the rows that an update matches, changed or not; and stream results, forward only.
    options: &[("OPTION", "3145730"), ("CHARSET", "utf8mb4")],
    // MariaDB's spelling, and MySQL's.
    timeout_options: &["READ_TIMEOUT", "READTIMEOUT"],
    classify: diagnostics::from_mysql,
    lacks_offsets: true,
    binds_text: true,
    fetches_doubles_as_text: true,
    ..PLAIN
};

impl Profile {
    pub(super) const ALL: [&'static Self; 8] = [
        &Self {
            name: "oracle",
            dialect: &Oracle,
            classify: oracle::classify,
            binds_text: true,
            fetches_doubles_as_text: true,
            hides_decimals: true,
            ..PLAIN
        },
        // The default character set of Teradata's driver is ASCII.
        &Self {
            name: "teradata",
            dialect: &Teradata,
            options: &[("CharacterSet", "UTF16")],
            classify: teradata::classify,
            binds_datetimes_as_text: true,
            hides_decimals: true,
            ..PLAIN
        },
        // Denodo rolls a transaction back after 30 minutes, or after 30 idle seconds.
        &Self { name: "denodo", dialect: &DENODO, options: PSQLODBC, has_transactions: false, ..PLAIN },
        &Self {
            name: "sqlserver",
            dialect: &SqlServerDialect,
            classify: super::transact_sql::classify,
            binds_text: true,
            is_transact_sql: true,
            ..PLAIN
        },
        &Self {
            name: "postgresql",
            dialect: &PostgresDialect,
            options: PSQLODBC,
            classify: diagnostics::from_postgres,
            binds_text: true,
            fetches_doubles_as_text: true,
            hides_zones: true,
            ..PLAIN
        },
        &MYSQL,
        &Self { name: "mariadb", dialect: MySqlDialect::of(true), ..MYSQL },
        &PLAIN,
    ];

    pub(super) fn is_psqlodbc(&self) -> bool {
        self.options == PSQLODBC
    }

    pub(super) fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.into_iter().find(|profile| profile.name.eq_ignore_ascii_case(name))
    }

    /// Chooses by the name that the driver gives the database. Denodo's driver may give PostgreSQL's, so the driver's
    /// own name counts first.
    pub(super) fn of_system(system: &str, driver: &str) -> &'static Self {
        let driver = driver.to_lowercase();
        let system =
            system.to_lowercase().replace("virtual dataport", "denodo").replace("sql server", "sqlserver");
        let is_meant = |profile: &&Self| {
            system.contains(profile.name) || (profile.name == "denodo" && driver.contains("denodo"))
        };
        Self::ALL.into_iter().find(is_meant).unwrap_or(&PLAIN)
    }
}
