//! The SQL of MySQL and MariaDB.

use pipeline_data::Type;
use pipeline_table::schema::{ColumnSchema, TableSchema, split_type};

use super::{server, visibility::CatalogGuard};
use crate::sql::core::{
    Database, Ddl, Dialect, DialectProperties, Dml, KeyRows, OpenTransaction, Rights, Session, SqlError,
    SqlResult, StagingTable, Syntax, UpdateForm, VisibilityGuard, Watermarks, assignments, list,
};

const SESSION: [&str; 3] = [
    // The zone that the server gives its sessions is kept for the statements that change a table.
    "SET @pipeline_zone = @@time_zone",
    // The mode is strict, so that the server refuses what it would otherwise cut or replace, and stores an id of 0 as
    // it is. Zero dates are allowed, since the only ones that get this far were read from a table.
    "SET time_zone = '+00:00', net_write_timeout = 3600, sql_mode = \
     'STRICT_ALL_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'",
    // A server's own `sql_select_limit` would silently end a result early. And a `timestamp` column that we create must
    // not set itself to the current time, which only newer versions let a session choose.
    "SET sql_select_limit = 18446744073709551615, sql_auto_is_null = 0, sql_safe_updates = 0 \
     /*M!100902 , explicit_defaults_for_timestamp = 1 */ /*!80018 , explicit_defaults_for_timestamp = 1 */",
];

pub(in crate::sql) struct MySqlDialect {
    pub(super) is_mariadb: bool,
}

impl MySqlDialect {
    pub(in crate::sql) const fn of(is_mariadb: bool) -> &'static dyn Dialect {
        if is_mariadb { &Self { is_mariadb: true } } else { &Self { is_mariadb: false } }
    }
}

impl Dialect for MySqlDialect {
    fn properties(&self) -> DialectProperties {
        DialectProperties {
            parameters: 65_535,
            name_fits: |name| name.chars().count() <= 64,
            few_rows: 16,
            ..DialectProperties::CAUTIOUS
        }
    }

    fn family(&self) -> &'static str {
        if self.is_mariadb { "mariadb" } else { "mysql" }
    }

    fn rights(&self) -> Option<&dyn Rights> {
        Some(self)
    }

    fn visibility_guard(&self) -> Option<&dyn VisibilityGuard> {
        Some(&CatalogGuard)
    }
}

impl Syntax for MySqlDialect {
    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn first_rows(&self, columns: &str, from: &str, rows: usize) -> String {
        format!("SELECT {columns} FROM {from} LIMIT {rows}")
    }

    fn sample_of(&self, table: &str, share: f64) -> Option<String> {
        Some(format!("{table} WHERE rand(0) < {share}"))
    }

    fn exact_text(&self, expression: &str) -> String {
        format!("CAST(CONVERT({expression} USING utf8mb4) AS BINARY)")
    }

    /// A decimal is bound as text, which would be compared as a double. Through ODBC so is any number, and a `bit`
    /// would store the bytes of its digits.
    fn parameter_for(&self, placeholder: String, column: &ColumnSchema) -> String {
        match split_type(&column.native) {
            (name, size) if name == "decimal" => {
                format!("CAST({placeholder} AS DECIMAL({}))", list(size, |part| part.to_string()))
            }
            (name, _) if name == "bit" => format!("CAST({placeholder} AS UNSIGNED)"),
            _ => placeholder,
        }
    }

    /// The first, empty, branch of the union gives the keys their columns' collations.
    fn key_rows(
        &self,
        _database: &dyn Database,
        source: &str,
        columns: &[&ColumnSchema],
        rows: usize,
    ) -> Option<KeyRows> {
        let names = list(columns.iter().zip(2..), |(column, place)| {
            format!("t.{} AS column{place}", self.quote(&column.name))
        });
        let keys: String =
            (0..rows).map(|row| format!(" UNION ALL SELECT {row}{}", ", ?".repeat(columns.len()))).collect();
        Some(KeyRows {
            sql: format!("(SELECT 0 AS column1, {names} FROM {source} AS t WHERE 1 = 0{keys})"),
            mentions_source: true,
        })
    }
}

impl Ddl for MySqlDialect {
    fn column_sql(&self, kind: Type, is_key: bool) -> String {
        // Keys that differ only by case or trailing spaces are different keys in the source.
        let exact = if self.is_mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
        match kind {
            Type::String if is_key => return format!("varchar(255) CHARACTER SET utf8mb4 COLLATE {exact}"),
            Type::Decimal(Some((precision, scale))) if scale <= 30 => {
                return format!("decimal({precision},{scale})");
            }
            Type::Decimal(_) => "decimal(65,30)",
            Type::String => "longtext CHARACTER SET utf8mb4",
            Type::Bytes if is_key => "varbinary(255)",
            Type::Bytes => "longblob",
            Type::Long => "bigint",
            Type::Time => "time(6)",
            // An instant is stored in UTC, since the range of `timestamp` ends in 2038.
            Type::DateTime | Type::Zoned => "datetime(6)",
            Type::Boolean | Type::Integer | Type::Double | Type::Date => kind.name(),
        }
        .into()
    }

    /// All of a row's `varchar`s must fit in 64 kB together, so only short ones are made.
    fn bounded_text_sql(&self, characters: usize, is_key: bool) -> String {
        match characters {
            ..=768 if is_key => {
                self.column_sql(Type::String, true).replacen("255", &characters.to_string(), 1)
            }
            ..=255 => format!("varchar({characters}) CHARACTER SET utf8mb4"),
            _ => self.column_sql(Type::String, is_key),
        }
    }

    fn numbered_sql(&self) -> &'static str {
        " AUTO_INCREMENT"
    }

    /// Older servers take a `timestamp` for `NOT NULL` unless they are told otherwise.
    fn nullable_sql(&self) -> &'static str {
        " NULL"
    }

    fn create_table(&self, table: &str, columns: &str) -> String {
        format!("CREATE TABLE IF NOT EXISTS {table} ({columns})")
    }

    fn retype_column(&self, table: &str, column: &str, sql: &str, is_key: bool) -> Option<String> {
        Some(format!(
            "ALTER TABLE {table} MODIFY {column} {sql}{}",
            if is_key { " NOT NULL" } else { " NULL" }
        ))
    }

    fn allow_nulls(&self, table: &str, column: &str, declared: &str) -> Option<String> {
        self.retype_column(table, column, declared, false)
    }

    fn restrictions(&self, database: &mut dyn Database, table: &TableSchema) -> SqlResult<Vec<[String; 2]>> {
        super::definitions::restrictions(database, table)
    }

    fn store_column(&self, table: &str, column: &str, declared: &str) -> Option<String> {
        self.retype_column(table, column, declared, false)
    }

    /// The table is dropped and created again, since `TRUNCATE` would commit the transaction.
    fn staging_table(&self, database: &mut dyn Database, staging: &StagingTable<'_>) -> SqlResult<String> {
        let StagingTable { purpose: name, select, .. } = staging;
        database.execute(&format!("DROP TEMPORARY TABLE IF EXISTS {name}"), &[])?;
        let key = if staging.is_keyed { " (PRIMARY KEY (c1))" } else { "" };
        let mut create =
            |key| database.execute(&format!("CREATE TEMPORARY TABLE {name}{key} AS {select} LIMIT 0"), &[]);
        match create(key) {
            // Some managed services set `sql_require_primary_key`, which also covers temporary tables.
            Err(SqlError::Failed(cause)) if cause.contains("error 3750") => {
                create(" (own_key bigint AUTO_INCREMENT PRIMARY KEY INVISIBLE)")?
            }
            created => created?,
        };
        Ok((*name).into())
    }
}

impl Dml for MySqlDialect {
    fn update_from(&self, target: &str, staging: &str, set: &[(String, String)], on: &str) -> String {
        let set = assignments("t.", set);
        format!("UPDATE {staging} s STRAIGHT_JOIN {target} t ON {on} SET {set}")
    }

    /// MySQL updates only a join's first table as it reads it. The rows of the other tables go through a further
    /// temporary table.
    fn update_along(&self) -> Option<UpdateForm> {
        Some(|target, staging, set, on| {
            format!("UPDATE {target} t STRAIGHT_JOIN {staging} s ON {on} SET {}", assignments("t.", set))
        })
    }

    fn delete_using(&self, target: &str, staging: &str, on: &str) -> String {
        format!("DELETE t FROM {staging} s STRAIGHT_JOIN {target} t ON {on}")
    }
}

impl Session for MySqlDialect {
    fn session(&self) -> Vec<String> {
        SESSION.map(String::from).into()
    }

    fn snapshot(&self) -> &'static [&'static str] {
        &[
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
            "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
        ]
    }

    /// A `timestamp` is bound as a local time, and a zone with daylight saving shows one hour twice. So where there
    /// are instants, the session takes the offset that the zone has at present.
    fn enter_local_zone(&self, database: &mut dyn Database, has_instants: bool) -> SqlResult<Option<i64>> {
        if !has_instants {
            return database.execute("SET time_zone = @pipeline_zone", &[]).map(|_| None);
        }
        let minutes = database.number(
            "SELECT timestampdiff(MINUTE, utc_timestamp(), convert_tz(utc_timestamp(), '+00:00', @pipeline_zone))",
            &[],
        )?;
        let (sign, size) = (if minutes < 0 { '-' } else { '+' }, minutes.abs());
        database.execute(&format!("SET time_zone = '{sign}{:02}:{:02}'", size / 60, size % 60), &[])?;
        Ok(Some(minutes * 60))
    }

    fn leave_local_zone(&self, database: &mut dyn Database) -> SqlResult<()> {
        database.execute("SET time_zone = '+00:00'", &[]).map(drop)
    }

    fn await_durable(&self, database: &mut dyn Database) -> SqlResult<()> {
        server::await_log_flush(database)
    }

    fn limit_lock_waits(&self, database: &mut dyn Database, is_limited: bool) -> SqlResult<()> {
        let seconds = if is_limited { "2" } else { "DEFAULT" };
        database.execute(&format!("SET lock_wait_timeout = {seconds}"), &[]).map(drop)
    }

    fn cancel_statement(&self, database: &mut dyn Database) -> SqlResult<Option<String>> {
        let id = database.number("SELECT CONNECTION_ID()", &[])?;
        Ok(Some(format!("KILL QUERY {id}")))
    }
}

impl Watermarks for MySqlDialect {
    fn clock(&self) -> Option<&'static str> {
        Some("SELECT utc_timestamp(6)")
    }

    /// InnoDB refreshes its list of transactions only when nobody has asked for it for 0.1 s. The list is known to be
    /// fresh if it shows this very query.
    fn open_transactions(&self, database: &mut dyn Database) -> SqlResult<Option<Vec<OpenTransaction>>> {
        for attempt in 0..10 {
            let token = uuid::Uuid::new_v4();
            database.execute_all(self.snapshot())?;
            let found = database.texts::<4>(
                &format!(
                    "SELECT trx_mysql_thread_id = connection_id(), trx_query LIKE '%{token}%',
                        concat(nullif(trx_mysql_thread_id, 0), ' ', trx_started), to_seconds(trx_started)
                     FROM information_schema.innodb_trx"
                ),
                &[],
            );
            database.commit()?;
            let (ours, others): (Vec<_>, Vec<_>) = match found {
                Err(SqlError::Failed(cause)) if cause.contains("PROCESS") => return Ok(None),
                found => found?.into_iter().partition(|[is_ours, ..]| is_ours == "1"),
            };
            if let Some([.., now]) = ours.first().filter(|[_, is_fresh, ..]| is_fresh == "1") {
                let age = |started: &str| Some(now.parse::<i64>().ok()? - started.parse::<i64>().ok()? + 1);
                let open = |[.., id, started]: [String; 4]| OpenTransaction {
                    age: age(&started),
                    ..OpenTransaction::described([id, String::new()])
                };
                return Ok(Some(others.into_iter().map(open).collect()));
            }
            std::thread::sleep(std::time::Duration::from_millis(
                105 + attempt * u64::from(token.as_bytes()[0] % 16),
            ));
        }
        Ok(Some(vec![OpenTransaction { id: None, age: None }]))
    }
}
