//! Makes a read fail if the role's rights would silently hide a part of it: rows in PostgreSQL, and tables or columns
//! in MySQL and MariaDB. A connection with `visible_only=true` is not checked.

use pipeline_api::{Batch, RunError};
use pipeline_data::Value;
use pipeline_table::schema::{ColumnSchema, TableName, TableSchema};

use crate::sql::{
    database::{Database, Interrupt, RowSink, SqlError, SqlResult},
    dialect::Dialect,
    relation::select_list,
};

/// A query that a policy would filter then fails, even through a view or a function. It is never set for a whole
/// session, which a transaction pooler would hand on to the application.
const NO_POLICIES: &str = "SET LOCAL row_security = off";
/// No table or column has this name. MySQL admits that only to a user who may read all the others.
const ABSENT: &str = "_pipeline_absent";

fn is_mysql(database: &dyn Database) -> bool {
    matches!(database.dialect().family(), "mysql" | "mariadb")
}

fn is_denied(database: &mut dyn Database, probe: &str) -> SqlResult<bool> {
    match database.rows(probe, &[]) {
        Err(SqlError::Failed(cause)) => Ok(cause.contains("error 1142") || cause.contains("error 1143")),
        Ok(_) | Err(SqlError::MissingTable(_)) => Ok(false),
        Err(other) => Err(other),
    }
}

/// For MySQL, whose catalogue lists only the columns that the user has a right on.
pub(in crate::sql) fn may_hide_columns(database: &mut dyn Database, table: &TableSchema) -> SqlResult<bool> {
    let probe = format!("SELECT {ABSENT} FROM {}", database.table_sql(&table.name));
    is_denied(database, &probe)
}

/// Refuses a pattern that may match tables which the catalogue doesn't list for this user.
pub(super) fn check_pattern(database: &mut dyn Database, pattern: &TableName) -> SqlResult<()> {
    let absent = database.table_sql(&TableName { table: ABSENT.into(), ..pattern.clone() });
    if database.must_see_everything()
        && is_mysql(database)
        && is_denied(database, &format!("SELECT 1 FROM {absent}"))?
    {
        let error = RunError::new(format!(
            "this user has no SELECT on the whole database, so `{pattern}` may match tables that are hidden from it"
        ));
        return Err(error
            .advise("name each table, or grant SELECT on the database; to read only the tables that it sees, add visible_only=true to the connection")
            .into());
    }
    Ok(())
}

/// Refuses a table that cannot be read whole, before any other has been read.
pub(super) fn check_table(database: &mut dyn Database, table: &TableSchema) -> SqlResult<()> {
    if !database.must_see_everything() {
        return Ok(());
    }
    if !is_mysql(database) {
        let (columns, name) = (select_list(database, table), database.table_sql(&table.name));
        database.rows(&database.dialect().first_rows(&columns, &name, 0), &[])?;
    } else if may_hide_columns(database, table)? {
        let error = RunError::new(format!(
            "this user has no SELECT on the whole table {}, so columns may be hidden from it",
            table.name
        ));
        return Err(error
            .advise("grant SELECT on the table; to read only the columns that it sees, add visible_only=true to the connection")
            .into());
    }
    Ok(())
}

/// A connection whose reads must be complete. In PostgreSQL, each query runs in a transaction with [`NO_POLICIES`].
pub(in crate::sql) struct Complete<'a> {
    inner: &'a mut dyn Database,
    /// A snapshot's transaction outlasts this value, so the connection's owner keeps the flag.
    is_in_transaction: &'a mut bool,
}

impl Complete<'_> {
    /// Runs `work` with the checks that the database's family has.
    pub(in crate::sql) fn run<T>(
        inner: &mut dyn Database,
        is_in_transaction: &mut bool,
        work: impl FnOnce(&mut dyn Database) -> SqlResult<T>,
    ) -> SqlResult<T> {
        if is_mysql(inner) || inner.dialect().family() == "postgresql" {
            work(&mut Complete { inner, is_in_transaction })
        } else {
            work(inner)
        }
    }

    fn note_transaction(&mut self) -> SqlResult<()> {
        *self.is_in_transaction = true;
        if is_mysql(self.inner) { Ok(()) } else { self.inner.execute(NO_POLICIES, &[]).map(drop) }
    }

    fn query_alone(&mut self, sql: &str, parameters: &[Value<'_>], sink: &mut RowSink<'_>) -> SqlResult<()> {
        self.inner.execute(&format!("BEGIN; {NO_POLICIES}"), &[])?;
        let mut wants_more = true;
        let result = self.inner.query(sql, parameters, &mut |row| {
            wants_more = sink(row);
            wants_more
        });
        match result {
            // A commit would wait for all the rows that the caller has turned down.
            Ok(()) if !wants_more => *self.is_in_transaction = true,
            Ok(()) => _ = self.inner.execute("COMMIT", &[])?,
            // After these a lookup goes on with the connection. After any other error the connection is dropped.
            Err(SqlError::Refused(..) | SqlError::MissingTable(_)) => {
                _ = self.inner.execute("ROLLBACK", &[])?
            }
            Err(_) => {}
        }
        result
    }
}

impl Database for Complete<'_> {
    fn must_see_everything(&self) -> bool {
        true
    }

    fn query(&mut self, sql: &str, parameters: &[Value<'_>], sink: &mut RowSink<'_>) -> SqlResult<()> {
        let result = match *self.is_in_transaction || is_mysql(self.inner) {
            true => self.inner.query(sql, parameters, sink),
            false => self.query_alone(sql, parameters, sink),
        };
        result.map_err(|error| match error {
            SqlError::Failed(cause) if cause.contains("row-level security") => {
                RunError::new(format!("row-level security may hide rows from this role: {cause}"))
                    .advise("use a role with BYPASSRLS; to read only the rows that the policies show, add visible_only=true to the connection")
                    .into()
            }
            other => other,
        })
    }

    fn query_catalog(
        &mut self,
        sql: &str,
        parameters: &[Value<'_>],
        sink: &mut RowSink<'_>,
    ) -> SqlResult<()> {
        self.inner.query(sql, parameters, sink)
    }

    fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> SqlResult<u64> {
        let count = self.inner.execute(sql, parameters)?;
        if self.dialect().snapshot().first() == Some(&sql) {
            self.note_transaction()?;
        }
        Ok(count)
    }

    fn begin(&mut self) -> SqlResult<()> {
        self.inner.begin().and_then(|()| self.note_transaction())
    }

    fn commit(&mut self) -> SqlResult<()> {
        *self.is_in_transaction = false;
        self.inner.commit()
    }

    fn roll_back(&mut self) -> SqlResult<()> {
        *self.is_in_transaction = false;
        self.inner.roll_back()
    }

    fn dialect(&self) -> &'static dyn Dialect {
        self.inner.dialect()
    }

    fn placeholder(&self, position: usize) -> String {
        self.inner.placeholder(position)
    }

    fn describe_query(&mut self, sql: &str) -> SqlResult<Vec<ColumnSchema>> {
        self.inner.describe_query(sql)
    }

    fn load(&mut self, table: &str, columns: &[&ColumnSchema], batch: &Batch) -> SqlResult<()> {
        self.inner.load(table, columns, batch)
    }

    fn interrupt(&mut self) -> SqlResult<Option<Interrupt>> {
        self.inner.interrupt()
    }
}
