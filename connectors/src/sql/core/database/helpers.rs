//! Conveniences that work on any [`Database`].

use jiff::{Timestamp, tz::Offset};
use pipeline_data::{Conversion, Type, Value, nearest};
use pipeline_table::schema::{TableName, TableSchema};

use super::{
    Database,
    dialect::{DialectProperties, session::Savepoint},
    owned,
};
use crate::sql::core::{SqlError, SqlResult};

impl dyn Database + '_ {
    pub(crate) fn properties(&self) -> DialectProperties {
        self.dialect().properties()
    }

    pub(crate) fn quote(&self, name: &str) -> String {
        self.dialect().quote(name)
    }

    pub(crate) fn describe_table(&mut self, name: &TableName) -> SqlResult<Option<TableSchema>> {
        self.dialect().describe_table(self, name)
    }

    pub(crate) fn existing_table(&mut self, name: &TableName) -> SqlResult<TableSchema> {
        self.describe_table(name)?.ok_or_else(|| SqlError::MissingTable(self.no_table(name)))
    }

    /// The message for a missing table, with the name of a table that may have been meant.
    pub(crate) fn no_table(&mut self, name: &TableName) -> String {
        let query = self.dialect().tables_query();
        let list = |query| self.catalog::<2>(query, &[name.schema.as_deref().into()]).ok();
        let tables = query.and_then(list).unwrap_or_default();
        let near = nearest(&name.table, tables.iter().map(|[_, table]| table.as_str()));
        let hint = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
        format!("there is no table {name}{hint}")
    }

    /// `from` is all that follows `FROM`.
    pub(crate) fn has_rows(&mut self, from: &str) -> SqlResult<bool> {
        Ok(!self.rows(&self.dialect().first_rows("1", from, 1), &[])?.is_empty())
    }

    /// Starts a transaction whose queries all see one moment. It does nothing where that would block writers.
    pub(crate) fn begin_snapshot(&mut self) -> SqlResult<()> {
        self.execute_all(self.dialect().snapshot())
    }

    pub(crate) fn savepoint(&mut self, step: Savepoint) -> SqlResult<bool> {
        self.dialect().savepoint(self, step)
    }

    pub(crate) fn execute_all(&mut self, statements: &[impl AsRef<str>]) -> SqlResult<()> {
        statements.iter().try_for_each(|sql| self.execute(sql.as_ref(), &[]).map(drop))
    }

    /// Replaces each `?` with the driver's placeholder. It is only for our own statements, which have no `?` in a name.
    pub(crate) fn numbered(&self, sql: &str) -> String {
        let part = |(index, text): (usize, &str)| {
            if index == 0 { text.to_owned() } else { format!("{}{text}", self.placeholder(index)) }
        };
        sql.split('?').enumerate().map(part).collect()
    }

    /// [`Self::texts`] for a statement that has `?` for each parameter.
    pub(crate) fn catalog<const N: usize>(
        &mut self,
        sql: &str,
        parameters: &[Value<'_>],
    ) -> SqlResult<Vec<[String; N]>> {
        self.texts(&self.numbered(sql), parameters)
    }

    /// The database's time, or ours if its dialect has no way to ask.
    pub(crate) fn now(&mut self) -> SqlResult<Timestamp> {
        let Some(clock) = self.dialect().clock() else { return Ok(Timestamp::now()) };
        let answer = self.rows(clock, &[])?.into_iter().flatten().next().unwrap_or_default();
        match Conversion::to(Type::DateTime).value(answer) {
            Ok(Value::DateTime(utc)) if let Ok(now) = Offset::UTC.to_timestamp(utc) => Ok(now),
            _ => Err(SqlError::Failed("the database did not tell the time".into())),
        }
    }

    pub(crate) fn rows(
        &mut self,
        sql: &str,
        parameters: &[Value<'_>],
    ) -> SqlResult<Vec<Vec<Value<'static>>>> {
        let mut rows = Vec::new();
        self.query(sql, parameters, &mut |row| {
            rows.push(owned(row));
            true
        })?;
        Ok(rows)
    }

    /// Runs a catalogue query, which bypasses any guard. Every value comes as text, and a null as empty text.
    pub(crate) fn texts<const N: usize>(
        &mut self,
        sql: &str,
        parameters: &[Value<'_>],
    ) -> SqlResult<Vec<[String; N]>> {
        let text = |value: Option<&Value<'_>>| match value {
            Some(Value::Bytes(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
            other => other.cloned().unwrap_or_default().into_text().into_owned(),
        };
        let mut rows = Vec::new();
        let mut sink = |row: &[Value<'_>]| {
            rows.push(std::array::from_fn(|index| text(row.get(index))));
            true
        };
        match self.as_guarded() {
            Some(guarded) => guarded.unguarded().query(sql, parameters, &mut sink)?,
            None => self.query(sql, parameters, &mut sink)?,
        }
        Ok(rows)
    }

    /// The one whole number that a query gives, with 0 for a null.
    pub(crate) fn number(&mut self, sql: &str, parameters: &[Value<'_>]) -> SqlResult<i64> {
        match self.texts(sql, parameters)?.pop() {
            Some([text]) if !text.is_empty() => text
                .parse()
                .map_err(|_| SqlError::Failed("a whole number was expected of the database".into())),
            _ => Ok(0),
        }
    }

    pub(crate) fn table_sql(&self, name: &TableName) -> String {
        name.schema.iter().chain([&name.table]).map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }
}
