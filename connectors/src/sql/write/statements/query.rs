//! Reads rows: by their keys, or all of them.

use pipeline_api::{Batch, RunError};
use pipeline_data::{ColumnBuilder, Conversion, Value};
use pipeline_table::{
    rows::{KeyGroups, cells_of, take_rows},
    schema::{ColumnSchema, TableSchema},
    store::{RowReader, TableProbe},
};

use super::{DenseKeys, Statements, staging::StagingExtra, whole_number};
use crate::sql::core::{Database, ForeignKeys, SqlError, SqlResult, list};

/// Without a staging table, at most this many keys are looked up in one union.
const MAX_UNION_BRANCHES: usize = 100;

impl Statements<'_> {
    fn select_list(&self, prefix: &str, columns: &[&ColumnSchema]) -> String {
        list(columns, |column| {
            self.database.dialect().readable(format!("{prefix}{}", self.database.quote(&column.name)), column)
        })
    }

    fn find_all(
        &mut self,
        table: &TableSchema,
        keys: &Batch,
        wanted: &[&str],
        sink: &mut dyn FnMut(usize, &[Value<'_>]),
    ) -> SqlResult<()> {
        let columns = table.columns_named(keys.field_names().chain(wanted.iter().copied()))?;
        let (key, select) = (&columns[..keys.columns.len()], self.select_list("t.", &columns));
        let target = format!("{} t{}", self.name(table), self.database.dialect().locking_hint());
        if let Some(DenseKeys { numbers, low, high }) = DenseKeys::of(keys, key) {
            let mut slots = vec![None; (high - low + 1) as usize];
            numbers.iter().enumerate().for_each(|(row, number)| slots[(number - low) as usize] = Some(row));
            let sql = format!("SELECT {select} FROM {target} WHERE {}", self.in_range(key[0]));
            read_typed(self.database, &sql, &[low.into(), high.into()], &columns, &mut |row| {
                if let Some(key) =
                    whole_number(&row[0]).and_then(|number| *slots.get((number - low) as usize)?)
                {
                    sink(key, row);
                }
            })
        } else if self.is_few(keys) {
            let limits = self.database.properties();
            let keys_per_query = if limits.has_staging {
                1
            } else {
                (limits.parameters / (2 * key.len())).clamp(1, MAX_UNION_BRANCHES)
            };
            let cells = cells_of(keys);
            (0..keys.len()).step_by(keys_per_query).try_for_each(|first| {
                let (mut bound, mut values) = (Vec::new(), Vec::new());
                let branch = |row: usize| {
                    let on = self.bound_to(key, 0, &mut bound);
                    values.extend(
                        bound[values.len()..]
                            .iter()
                            .map(|index| key[*index].to_bind(cells[*index].get(row)))
                            .collect::<Vec<_>>(),
                    );
                    // Denodo may match the columns of a union by their names.
                    format!(
                        "SELECT {select}, {} AS pipeline_key_number FROM {target} WHERE {on}",
                        row - first
                    )
                };
                let sql = (first..keys.len().min(first + keys_per_query))
                    .map(branch)
                    .collect::<Vec<_>>()
                    .join(" UNION ALL ");
                read_typed(self.database, &sql, &values, &columns, &mut |row| {
                    if let Some(key) = whole_number(&row[columns.len()]) {
                        sink(first + key as usize, &row[..columns.len()]);
                    }
                })
            })
        } else {
            let staging = self.stage(table, keys, StagingExtra::Numbers)?;
            let sql =
                format!("SELECT {select}, s.n FROM {staging} s JOIN {target} ON {}", self.joined_on(key));
            read_typed(self.database, &sql, &[], &columns, &mut |row| {
                if let Some(key) = whole_number(&row[columns.len()]) {
                    sink(key as usize, &row[..columns.len()]);
                }
            })
        }
    }
}

impl RowReader for Statements<'_> {
    type Error = SqlError;

    fn find(
        &mut self,
        table: &TableSchema,
        keys: &Batch,
        wanted: &[&str],
        sink: &mut dyn FnMut(usize, &[Value<'_>]),
    ) -> SqlResult<()> {
        let Some(mut left) = self.read_budget.filter(|_| keys.len() > 1) else {
            return self.find_all(table, keys, wanted, sink);
        };
        self.find_all(table, keys, wanted, &mut |key, row| {
            left = left.saturating_sub(row.iter().map(Value::byte_size).sum());
            if left > 0 {
                sink(key, row);
            }
        })?;
        self.read_budget = Some(left);
        if left > 0 { Ok(()) } else { Err(RunError::internal("a window's rows are too large").into()) }
    }

    fn scan(
        &mut self,
        table: &TableSchema,
        wanted: &[&str],
        sink: &mut dyn FnMut(&[Value<'_>]),
    ) -> SqlResult<()> {
        let columns = table.columns_named(wanted.iter())?;
        let only = if table.has_heirs && self.is_copy { "ONLY " } else { "" };
        let sql = format!("SELECT {} FROM {only}{}", self.select_list("", &columns), self.name(table));
        read_typed(self.database, &sql, &[], &columns, sink)
    }

    fn highest(&mut self, table: &TableSchema, column: &str) -> SqlResult<i64> {
        self.database
            .number(&format!("SELECT max({}) FROM {}", self.database.quote(column), self.name(table)), &[])
    }

    fn are_distinct(&mut self, table: &TableSchema, keys: &Batch) -> SqlResult<bool> {
        let columns = table.columns_named(keys.field_names())?;
        if keys.len() < 2 || !columns.iter().any(|column| column.has_collation()) {
            return Ok(true);
        }
        if !self.database.properties().has_staging {
            return Ok(KeyGroups::new(keys, true).count() == keys.len());
        }
        let (staging, ours) = (
            self.stage(table, keys, StagingExtra::Nothing)?,
            list(&columns, |column| self.database.quote(&column.name)),
        );
        // The empty branch gives the union the table's collations, which SQLite's staging table lacks.
        let sql = format!(
            "SELECT count(*) FROM (SELECT {ours} FROM {} WHERE 1 = 0 UNION SELECT * FROM {staging}) u",
            self.name(table)
        );
        Ok(self.database.number(&sql, &[])? == keys.len() as i64)
    }

    fn as_stored(&mut self, table: &TableSchema, batch: &Batch, except: &[String]) -> SqlResult<Batch> {
        let mut result = batch.clone();
        for (field, column) in result.columns.iter_mut().zip(table.columns_named(batch.field_names())?) {
            let rows: Vec<usize> =
                if column.respells { field.filled().set_indices().collect() } else { Vec::new() };
            if rows.is_empty() || !self.database.properties().has_staging || except.contains(&column.name) {
                continue;
            }
            let staging = self.stage(
                table,
                &take_rows(&batch.with_columns(vec![field.clone()]), &rows)?,
                StagingExtra::Numbers,
            )?;
            let mut values = vec![Value::Null; batch.len()];
            let select =
                format!("SELECT {}, n FROM {staging}", self.database.dialect().readable("c1".into(), column));
            read_typed(self.database, &select, &[], &[column], &mut |row| {
                if let Some(number) = whole_number(&row[1]) {
                    values[rows[number as usize]] = row[0].clone().into_owned();
                }
            })?;
            field.values = ColumnBuilder::collect(column.kind, values);
        }
        Ok(result)
    }

    fn is_referenced(&mut self, table: &TableSchema) -> SqlResult<bool> {
        Ok(ForeignKeys::around(self.database, [&table.name])?.0.iter().any(|key| key.parent == table.name))
    }
}

impl TableProbe for dyn Database + '_ {
    type Error = SqlError;

    fn is_filled(&mut self, table: &TableSchema) -> SqlResult<bool> {
        self.has_rows(&self.table_sql(&table.name))
    }

    fn count_rows(&mut self, table: &TableSchema) -> SqlResult<i64> {
        self.number(&format!("SELECT count(*) FROM {}", self.table_sql(&table.name)), &[])
    }

    fn has_values(&mut self, table: &TableSchema, column: &str) -> SqlResult<bool> {
        self.has_rows(&format!("{} WHERE {} IS NOT NULL", self.table_sql(&table.name), self.quote(column)))
    }
}

/// Runs a query whose first columns are `columns`, and passes its rows in their types.
pub(crate) fn read_typed(
    database: &mut dyn Database,
    sql: &str,
    parameters: &[Value<'_>],
    columns: &[&ColumnSchema],
    sink: &mut dyn FnMut(&[Value<'_>]),
) -> SqlResult<()> {
    let conversions: Vec<Option<Conversion>> =
        columns.iter().map(|column| column.kind.map(Conversion::to)).collect();
    database.query(sql, parameters, &mut |row| {
        let is_typed = |(value, column): (&Value<'_>, &&ColumnSchema)| {
            value.is_null() || value.scalar_type() == column.kind
        };
        if row.iter().zip(columns).all(is_typed) {
            sink(row);
        } else {
            let conversions = conversions.iter().map(Option::as_ref).chain(std::iter::repeat(None));
            sink(
                &row.iter()
                    .zip(conversions)
                    .map(|(value, conversion)| typed(value, conversion))
                    .collect::<Vec<_>>(),
            );
        }
        true
    })
}

/// A stored value as its column's type, whatever the driver made of it.
fn typed<'v>(value: &'v Value<'_>, conversion: Option<&Conversion>) -> Value<'v> {
    let needed =
        conversion.filter(|conversion| value.scalar_type().is_some_and(|kind| kind != conversion.to));
    needed.and_then(|conversion| conversion.value(value.borrowed()).ok()).unwrap_or_else(|| value.borrowed())
}
