//! Samples a dimension's rows, to find their conventions.

use pipeline_data::Value;
use pipeline_table::{
    schema::{ColumnSchema, TableSchema},
    store::DimensionProbe,
};

use super::Statements;
use crate::sql::core::{SqlError, SqlResult, list};

const SAMPLE_ROWS: usize = 200;

impl Statements<'_> {
    /// The condition that a column is null, or not below the first parameter.
    pub(crate) fn is_null_or_from(&self, column: &ColumnSchema) -> String {
        let name = self.database.quote(&column.name);
        format!("({name} IS NULL OR {name} >= {})", self.comparand(1, column))
    }

    fn as_spelt(&self, expression: String, column: &ColumnSchema) -> String {
        if column.bounds.compares_as_text {
            format!("CAST({expression} AS TEXT)")
        } else {
            self.database.dialect().readable(expression, column)
        }
    }
}

impl DimensionProbe for Statements<'_> {
    type Error = SqlError;

    fn sample(
        &mut self,
        table: &TableSchema,
        wanted: &[&ColumnSchema],
        null_or_from: Option<&Value<'static>>,
    ) -> SqlResult<Vec<Vec<Value<'static>>>> {
        let mut from = self.name(table);
        if let Some(first) = wanted.first().filter(|_| null_or_from.is_some()) {
            from = format!("{from} WHERE {}", self.is_null_or_from(first));
        }
        let columns = list(wanted, |column| self.as_spelt(self.database.quote(&column.name), column));
        let sql = self.database.dialect().first_rows(&columns, &from, SAMPLE_ROWS);
        self.database.rows(&sql, null_or_from.cloned().as_slice())
    }

    fn joints(
        &mut self,
        table: &TableSchema,
        key: &[String],
        [effective, expiration]: [&ColumnSchema; 2],
        before: &Value<'static>,
    ) -> SqlResult<Vec<[Value<'static>; 2]>> {
        let [start, end] = [effective, expiration].map(|column| self.database.quote(&column.name));
        let same_key = key.iter().map(|name| format!(" AND n.{0} = t.{0}", self.database.quote(name)));
        let (name, same_key) = (self.name(table), same_key.collect::<String>());
        let next = format!("(SELECT min(n.{start}) FROM {name} n WHERE n.{start} > t.{start}{same_key})");
        let columns =
            format!("{}, {}", self.as_spelt(format!("t.{end}"), expiration), self.as_spelt(next, effective));
        let from = format!("{name} t WHERE t.{end} < {}", self.comparand(1, expiration));
        let sql = self.database.dialect().first_rows(&columns, &from, SAMPLE_ROWS);
        let rows = self.database.rows(&sql, std::slice::from_ref(before))?;
        Ok(rows.into_iter().filter_map(|row| row.try_into().ok()).collect())
    }
}
