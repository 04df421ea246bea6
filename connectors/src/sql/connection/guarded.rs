//! Applies a dialect's [`VisibilityGuard`] to a connection that is used for reading.

use pipeline_api::Batch;
use pipeline_data::Value;
use pipeline_table::schema::ColumnSchema;

use crate::sql::core::{
    Database, Dialect, DriverCatalog, Guarded, RowSink, ScriptRunner, SqlError, SqlResult, VisibilityGuard,
};

pub(super) struct GuardedDatabase<'a> {
    pub inner: &'a mut dyn Database,
    pub guard: &'static dyn VisibilityGuard,
    pub is_in_transaction: &'a mut bool,
}

impl GuardedDatabase<'_> {
    fn guard_transaction(&mut self) -> SqlResult<()> {
        *self.is_in_transaction = true;
        self.inner.execute_all(self.guard.transaction_guard().as_slice())
    }

    fn query_in_own_transaction(
        &mut self,
        guard: &str,
        sql: &str,
        parameters: &[Value<'_>],
        sink: &mut RowSink<'_>,
    ) -> SqlResult<()> {
        self.inner.execute(&format!("BEGIN; {guard}"), &[])?;
        let mut wants_more = true;
        let result = self.inner.query(sql, parameters, &mut |row| {
            wants_more = sink(row);
            wants_more
        });
        match result {
            // A commit would wait for all the rows that the caller has turned down.
            Ok(()) if !wants_more => *self.is_in_transaction = true,
            Ok(()) => _ = self.inner.execute("COMMIT", &[])?,
            // After these errors a lookup goes on with the connection. After any other, the connection is dropped.
            Err(SqlError::Refused(..) | SqlError::MissingTable(_)) => {
                _ = self.inner.execute("ROLLBACK", &[])?
            }
            Err(_) => {}
        }
        result
    }
}

impl Guarded for GuardedDatabase<'_> {
    fn guard(&self) -> &'static dyn VisibilityGuard {
        self.guard
    }

    fn unguarded(&mut self) -> &mut dyn Database {
        self.inner
    }
}

impl Database for GuardedDatabase<'_> {
    fn query(&mut self, sql: &str, parameters: &[Value<'_>], sink: &mut RowSink<'_>) -> SqlResult<()> {
        let result = match self.guard.transaction_guard() {
            Some(guard) if !*self.is_in_transaction => {
                self.query_in_own_transaction(guard, sql, parameters, sink)
            }
            _ => self.inner.query(sql, parameters, sink),
        };
        result.map_err(|error| self.guard.explain(error))
    }

    fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> SqlResult<u64> {
        let count = self.inner.execute(sql, parameters)?;
        if self.dialect().snapshot().first() == Some(&sql) {
            self.guard_transaction()?;
        }
        Ok(count)
    }

    fn begin(&mut self) -> SqlResult<()> {
        self.inner.begin().and_then(|()| self.guard_transaction())
    }

    fn commit(&mut self) -> SqlResult<()> {
        *self.is_in_transaction = false;
        self.inner.commit()
    }

    fn roll_back(&mut self) -> SqlResult<()> {
        *self.is_in_transaction = false;
        self.inner.roll_back()
    }

    fn set(&mut self, name: &'static str, value: &'static str) -> SqlResult<()> {
        self.inner.set(name, value)
    }

    fn is_visible_only(&self) -> bool {
        self.inner.is_visible_only()
    }

    fn is_pooled(&self) -> bool {
        self.inner.is_pooled()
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

    fn script_runner(&mut self) -> &mut dyn ScriptRunner {
        self.inner.script_runner()
    }

    fn as_guarded(&mut self) -> Option<&mut dyn Guarded> {
        Some(self)
    }

    fn as_driver_catalog(&mut self) -> Option<&mut dyn DriverCatalog> {
        self.inner.as_driver_catalog()
    }
}
