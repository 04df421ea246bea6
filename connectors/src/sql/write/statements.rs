//! The statements that strategies are made of. Each has two forms with one result: a join with a staging table,
//! and a statement for each row, where they are few or there are no such tables.

mod local_zone;

use std::collections::BTreeMap;

use arrow_array::Int64Array;
use pipeline_api::{Batch, Result};
use pipeline_data::{Column, ColumnBuilder, Conversion, Fault, Type, Value};
use pipeline_table::schema::{ColumnSchema, Filling, TableSchema};
use twox_hash::XxHash3_64;

use self::local_zone::needs_staging;
use super::{
    keys::{Groups, cells},
    load::{KeyCase, Load},
    slices::take,
};
use crate::sql::{
    database::{Database, SqlError, SqlResult, Violation, list},
    dialect::StagingShape,
};

const STAGING: &str = "_pipeline_staging";
/// Whole numbers this close together are read as a range.
const KEYS_PER_WANTED_KEY: i64 = 4;
/// Without a staging table, so many keys are asked about in one union.
const MOST_BRANCHES: usize = 100;
/// SQL Server's limit on the rows of one `VALUES`.
const MOST_VALUES: usize = 1000;

/// A batch's fields are always columns of the table, in its names and types.
pub(super) struct Statements<'a> {
    pub database: &'a mut dyn Database,
    /// Text matches only the same characters.
    pub is_exact: bool,
}

/// A temporary table with some of a table's columns, named `c1` and on.
pub(super) struct Staging {
    pub name: String,
    columns: Vec<ColumnSchema>,
}

pub(super) fn columns_named(
    table: &TableSchema,
    names: impl Iterator<Item = impl AsRef<str>>,
) -> Result<Vec<&ColumnSchema>> {
    names.map(|name| table.column("a field", name.as_ref())).collect()
}

/// A stored value as its column's type, whatever the driver made of it.
fn typed<'v>(value: &'v Value<'_>, conversion: Option<&Conversion>) -> Value<'v> {
    let needed =
        conversion.filter(|conversion| value.scalar_type().is_some_and(|kind| kind != conversion.to));
    needed.and_then(|conversion| conversion.value(value.borrowed()).ok()).unwrap_or_else(|| value.borrowed())
}

fn whole(value: &Value<'_>) -> Option<i64> {
    match *value {
        Value::Integer(number) => Some(number.into()),
        Value::Long(number) => Some(number),
        Value::Decimal(number) => number.rescale(0, None)?.units().try_into().ok(),
        _ => None,
    }
}

/// Keys that are whole numbers, and so close together that their range is quicker to read than they are to look up.
struct DenseKeys {
    numbers: Vec<i64>,
    low: i64,
    high: i64,
}

impl DenseKeys {
    /// The batch's first fields are `key`.
    fn of(batch: &Batch, key: &[&ColumnSchema]) -> Option<Self> {
        let [ColumnSchema { kind: Some(Type::Integer | Type::Long | Type::Decimal(Some((_, 0)))), .. }] = key
        else {
            return None;
        };
        let cells = batch.columns[0].cells();
        let numbers: Vec<i64> = (0..batch.len()).map(|row| whole(&cells.get(row))).collect::<Option<_>>()?;
        let (low, high) = (*numbers.iter().min()?, *numbers.iter().max()?);
        (high.checked_sub(low)? / KEYS_PER_WANTED_KEY < batch.len() as i64).then_some(Self {
            numbers,
            low,
            high,
        })
    }
}

/// What a staging table has besides its columns.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extra {
    Nothing,
    /// A last column `n`.
    Numbers,
    /// A primary key on its first column.
    Key,
}

impl<'a> Statements<'a> {
    pub(super) fn of(database: &'a mut dyn Database, load: &Load) -> Self {
        Self { database, is_exact: load.key_case == KeyCase::Sensitive }
    }

    fn is_few(&self, batch: &Batch) -> bool {
        let limits = self.database.limits();
        batch.len() <= limits.few_rows || !limits.has_staging
    }

    pub(super) fn prefer_key_lookups(&mut self, preferred: bool) -> SqlResult<()> {
        self.database.dialect().prefer_key_lookups(self.database, preferred)
    }

    fn parameter(&self, position: usize, column: &ColumnSchema) -> String {
        self.database.dialect().parameter_for(self.database.placeholder(position), column)
    }

    fn select_list(&self, prefix: &str, columns: &[&ColumnSchema]) -> String {
        list(columns, |column| {
            self.database.dialect().readable(format!("{prefix}{}", self.database.quote(&column.name)), column)
        })
    }

    fn name(&self, table: &TableSchema) -> String {
        self.database.table_sql(&table.name)
    }

    /// The expressions by which the column is compared.
    pub(super) fn comparands(&self, column: &ColumnSchema, expression: &str) -> Vec<String> {
        let exact =
            (self.is_exact && column.has_collation()).then(|| self.database.dialect().exact_text(expression));
        [expression.to_owned()].into_iter().chain(exact).collect()
    }

    /// A match of `t` with the first columns of `s`.
    fn joined_on(&self, columns: &[&ColumnSchema]) -> String {
        let equal = columns.iter().zip(1..).flat_map(|(column, place)| {
            let ours = self.comparands(column, &format!("t.{}", self.database.quote(&column.name)));
            ours.into_iter()
                .zip(self.comparands(column, &format!("s.c{place}")))
                .map(|(ours, theirs)| format!("{ours} = {theirs}"))
        });
        equal.collect::<Vec<_>>().join(" AND ")
    }

    /// A match of `t` with the range between two parameters.
    fn in_range(&self, column: &ColumnSchema) -> String {
        let [low, high] = [1, 2].map(|place| self.database.placeholder(place));
        format!("t.{} BETWEEN {low} AND {high}", self.database.quote(&column.name))
    }

    /// A match with parameters. `bound` gains, for each, the index of its column, counted from `first`.
    fn bound_to(&self, columns: &[&ColumnSchema], first: usize, bound: &mut Vec<usize>) -> String {
        let mut equal = Vec::new();
        for (column, index) in columns.iter().zip(first..) {
            for (form, ours) in
                self.comparands(column, &self.database.quote(&column.name)).into_iter().enumerate()
            {
                bound.push(index);
                let parameter =
                    self.database.dialect().comparand_for(self.database.placeholder(bound.len()), column);
                equal.push(format!("{ours} = {}", self.comparands(column, &parameter)[form]));
            }
        }
        equal.join(" AND ")
    }

    /// Runs a statement that changes the table for each row, with the fields that `bound` lists as its parameters.
    fn change_each(
        &mut self,
        table: &TableSchema,
        sql: &str,
        batch: &Batch,
        columns: &[&ColumnSchema],
        bound: &[usize],
    ) -> SqlResult<u64> {
        self.change_with(table, columns, batch, |this, batch| {
            let cells = cells(batch);
            let values =
                |row| bound.iter().map(|index| columns[*index].to_bind(cells[*index].get(row))).collect();
            this.database.execute_each(sql, &mut (0..batch.len()).map(values))
        })
    }

    pub(super) fn staging(
        &mut self,
        purpose: &str,
        table: &TableSchema,
        columns: &[&ColumnSchema],
        extra: Extra,
    ) -> SqlResult<Staging> {
        let dialect = self.database.dialect();
        let renamed = |(column, place): (&&ColumnSchema, usize)| ColumnSchema {
            name: dialect.fold(&format!("c{place}")),
            filling: Filling::Null,
            ..(*column).clone()
        };
        let mut staged: Vec<ColumnSchema> = columns.iter().zip(1..).map(renamed).collect();
        let mut select = list(columns.iter().zip(&staged), |(column, staged)| {
            format!("{} AS {}", dialect.quote(&column.name), staged.name)
        });
        if extra == Extra::Numbers {
            // The literal gives the column its type.
            select.push_str(&format!(", {} AS n", i64::MAX));
            staged.push(ColumnSchema::of(&dialect.fold("n"), Type::Long));
        }
        let select = format!("SELECT {select} FROM {}", self.name(table));
        let essence = format!("{select} {}", list(columns, |column| column.native.clone()));
        let name = format!("{purpose}_{:016x}", XxHash3_64::oneshot(essence.as_bytes()));
        let name = dialect.staging_table(
            self.database,
            &StagingShape { purpose, name, select, is_keyed: extra == Extra::Key },
        )?;
        Ok(Staging { name, columns: staged })
    }

    pub(super) fn fill(&mut self, staging: &Staging, batch: &Batch) -> SqlResult<()> {
        let mut rows = batch.clone();
        if staging.columns.len() > batch.columns.len() {
            rows.columns.push(Column::new(
                "n",
                std::sync::Arc::new(Int64Array::from_iter_values(0..batch.len() as i64)),
            ));
        }
        self.database.load(&staging.name, &staging.columns.iter().collect::<Vec<_>>(), &rows).map_err(
            |error| match error {
                SqlError::Refused(fault, Some(staged)) => {
                    let found = staging
                        .columns
                        .iter()
                        .zip(batch.field_names())
                        .find(|(column, _)| column.name == staged);
                    SqlError::Refused(fault, found.map(|(_, name)| name.to_owned()))
                }
                other => other,
            },
        )
    }

    fn stage(&mut self, table: &TableSchema, batch: &Batch, extra: Extra) -> SqlResult<String> {
        let staging = self.staging(STAGING, table, &columns_named(table, batch.field_names())?, extra)?;
        self.fill(&staging, batch)?;
        Ok(staging.name)
    }

    /// Refuses the batch if the table drops one of its rows without an error.
    pub(super) fn insert(&mut self, table: &TableSchema, batch: &Batch) -> SqlResult<()> {
        for rows in by_fields_present(batch)? {
            if rows.columns.is_empty() {
                return Err(SqlError::Refused(Fault::new("no_fields", "the record has no fields"), None));
            }
            let (target, columns) = (self.name(table), columns_named(table, rows.field_names())?);
            let is_counted = table.may_drop_rows || table.ignores_duplicates;
            let stored = if needs_staging(table, &columns) {
                let staged = format!("SELECT * FROM {}", self.stage(table, &rows, Extra::Nothing)?);
                let sql = self.database.dialect().counted_insert(&target, &columns, &staged);
                self.change(table, &columns, &sql, &[])?
            } else {
                self.change_with(table, &columns, &rows, |this, rows| match is_counted {
                    true => this.insert_values(&target, &columns, rows),
                    false => this.database.load(&target, &columns, rows).map(|()| rows.len() as u64),
                })?
            };
            if is_counted && stored < rows.len() as u64 {
                return Err(match table.ignores_duplicates {
                    true => SqlError::refused(Violation::Duplicate, "IGNORE_DUP_KEY", None),
                    false => SqlError::refused(
                        Violation::Trigger,
                        "it or a rule dropped the row without an error",
                        None,
                    ),
                });
            }
        }
        Ok(())
    }

    /// Returns how many rows were stored. Unlike a bulk load, this also follows a PostgreSQL table's rules.
    fn insert_values(&mut self, target: &str, columns: &[&ColumnSchema], batch: &Batch) -> SqlResult<u64> {
        let most = (self.database.limits().parameters / columns.len()).clamp(1, MOST_VALUES);
        let (cells, mut stored) = (cells(batch), 0);
        for first in (0..batch.len()).step_by(most) {
            let mut values = Vec::new();
            let rows = list(first..batch.len().min(first + most), |row| {
                let parameters = list(columns.iter().zip(&cells), |(column, cells)| {
                    values.push(column.to_bind(cells.get(row)));
                    self.parameter(values.len(), column)
                });
                format!("({parameters})")
            });
            let sql = self.database.dialect().counted_insert(target, columns, &format!("VALUES {rows}"));
            stored += self.database.execute(&sql, &values)?;
        }
        Ok(stored)
    }

    /// In the rows that match `keys`, and have a null in the column `open` if that is given, sets the fields that
    /// `values` has. Returns how many it matched; a record with no field counts as one.
    pub(super) fn update(
        &mut self,
        table: &TableSchema,
        keys: &Batch,
        values: &Batch,
        open: Option<&str>,
    ) -> SqlResult<u64> {
        let (target, width, mut matched) = (self.name(table), keys.columns.len(), 0);
        for rows in by_fields_present(&keys.with_columns([&keys.columns[..], &values.columns].concat()))? {
            let columns = columns_named(table, rows.field_names())?;
            let (key, set) = columns.split_at(width);
            let is_open = |prefix| {
                open.map(|name| format!(" AND {prefix}{} IS NULL", self.database.quote(name)))
                    .unwrap_or_default()
            };
            matched += if set.is_empty() {
                rows.len() as u64
            } else if self.is_few(&rows) && !needs_staging(table, &columns) {
                let mut bound: Vec<usize> = (width..columns.len()).collect();
                let set = list(set.iter().zip(1..), |(column, place)| {
                    format!("{} = {}", self.database.quote(&column.name), self.parameter(place, column))
                });
                let (verb, on) = (self.database.dialect().update_verb(), self.bound_to(key, 0, &mut bound));
                let sql = format!("{verb} {target} SET {set} WHERE {on}{}", is_open(""));
                self.change_each(table, &sql, &rows, &columns, &bound)?
            } else {
                let assign = |(column, place): (&&ColumnSchema, usize)| {
                    (self.database.quote(&column.name), format!("s.c{place}"))
                };
                let set: Vec<_> = set.iter().zip(width + 1..).map(assign).collect();
                let on = self.joined_on(key) + &is_open("t.");
                let dialect = self.database.dialect();
                match dialect.update_along().and_then(|form| Some((form, DenseKeys::of(&rows, key)?))) {
                    Some((update, DenseKeys { low, high, .. })) => {
                        let on = format!("{on} AND {}", self.in_range(key[0]));
                        let staging = self.stage(table, &rows, Extra::Key)?;
                        let sql = update(&target, &staging, &set, &on);
                        self.change(table, &columns, &sql, &[low.into(), high.into()])?
                    }
                    None => {
                        let staging = self.stage(table, &rows, Extra::Nothing)?;
                        self.change(table, &columns, &dialect.update_from(&target, &staging, &set, &on), &[])?
                    }
                }
            };
        }
        Ok(matched)
    }

    pub(super) fn delete(&mut self, table: &TableSchema, keys: &Batch) -> SqlResult<u64> {
        let (target, key) = (self.name(table), columns_named(table, keys.field_names())?);
        if self.is_few(keys) && !needs_staging(table, &key) {
            let mut bound = Vec::new();
            let sql = format!("DELETE FROM {target} WHERE {}", self.bound_to(&key, 0, &mut bound));
            return self.change_each(table, &sql, keys, &key, &bound);
        }
        let staging = self.stage(table, keys, Extra::Nothing)?;
        let sql = self.database.dialect().delete_using(&target, &staging, &self.joined_on(&key));
        self.change(table, &key, &sql, &[])
    }

    /// `TRUNCATE` would commit in MySQL, and in PostgreSQL show a reader's older snapshot no rows at all.
    pub(super) fn delete_all(&mut self, table: &TableSchema) -> SqlResult<u64> {
        self.change(table, &[], &format!("DELETE FROM {}", self.name(table)), &[])
    }

    pub(super) fn lock_for_many(&mut self, table: &TableSchema) -> SqlResult<()> {
        let lock = self.database.dialect().table_lock(&self.name(table));
        lock.iter().try_for_each(|sql| self.database.execute(sql, &[]).map(drop))
    }

    /// Of a column of whole numbers, or 0.
    pub(super) fn highest(&mut self, table: &TableSchema, column: &str) -> SqlResult<i64> {
        self.database
            .number(&format!("SELECT max({}) FROM {}", self.database.quote(column), self.name(table)), &[])
    }

    /// Passes each row that matches one of `keys`, which must be distinct, with that key's number.
    /// The row has the key's columns, and then those `wanted`.
    pub(super) fn find(
        &mut self,
        table: &TableSchema,
        keys: &Batch,
        wanted: &[&str],
        sink: &mut dyn FnMut(usize, &[Value<'_>]),
    ) -> SqlResult<()> {
        let columns = columns_named(table, keys.field_names().chain(wanted.iter().copied()))?;
        let (key, select) = (&columns[..keys.columns.len()], self.select_list("t.", &columns));
        let target = format!("{} t{}", self.name(table), self.database.dialect().locking_hint());
        if let Some(DenseKeys { numbers, low, high }) = DenseKeys::of(keys, key) {
            let mut slots = vec![None; (high - low + 1) as usize];
            numbers.iter().enumerate().for_each(|(row, number)| slots[(number - low) as usize] = Some(row));
            let sql = format!("SELECT {select} FROM {target} WHERE {}", self.in_range(key[0]));
            read(self.database, &sql, &[low.into(), high.into()], &columns, &mut |row| {
                whole(&row[0])
                    .and_then(|number| *slots.get((number - low) as usize)?)
                    .inspect(|key| sink(*key, row));
            })
        } else if self.is_few(keys) {
            let limits = self.database.limits();
            let most = if limits.has_staging {
                1
            } else {
                (limits.parameters / (2 * key.len())).clamp(1, MOST_BRANCHES)
            };
            let cells = cells(keys);
            (0..keys.len()).step_by(most).try_for_each(|first| {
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
                let sql =
                    (first..keys.len().min(first + most)).map(branch).collect::<Vec<_>>().join(" UNION ALL ");
                read(self.database, &sql, &values, &columns, &mut |row| {
                    whole(&row[columns.len()])
                        .inspect(|key| sink(first + *key as usize, &row[..columns.len()]));
                })
            })
        } else {
            let staging = self.stage(table, keys, Extra::Numbers)?;
            let sql =
                format!("SELECT {select}, s.n FROM {staging} s JOIN {target} ON {}", self.joined_on(key));
            read(self.database, &sql, &[], &columns, &mut |row| {
                whole(&row[columns.len()]).inspect(|key| sink(*key as usize, &row[..columns.len()]));
            })
        }
    }

    /// Passes these columns of every row.
    pub(super) fn scan(
        &mut self,
        table: &TableSchema,
        wanted: &[&str],
        sink: &mut dyn FnMut(&[Value<'_>]),
    ) -> SqlResult<()> {
        let columns = columns_named(table, wanted.iter())?;
        let sql = format!("SELECT {} FROM {}", self.select_list("", &columns), self.name(table));
        read(self.database, &sql, &[], &columns, sink)
    }

    /// Whether keys that differ for us differ for the table too.
    pub(super) fn are_distinct(&mut self, table: &TableSchema, keys: &Batch) -> SqlResult<bool> {
        let columns = columns_named(table, keys.field_names())?;
        if keys.len() < 2 || !columns.iter().any(|column| column.has_collation()) {
            return Ok(true);
        }
        if !self.database.limits().has_staging {
            return Ok(Groups::new(keys, true).count() == keys.len());
        }
        let (staging, ours) = (
            self.stage(table, keys, Extra::Nothing)?,
            list(&columns, |column| self.database.quote(&column.name)),
        );
        // The empty branch lends the union its collations, which SQLite's staging table lacks.
        let sql = format!(
            "SELECT count(*) FROM (SELECT {ours} FROM {} WHERE 1 = 0 UNION SELECT * FROM {staging}) u",
            self.name(table)
        );
        Ok(self.database.number(&sql, &[])? == keys.len() as i64)
    }

    /// The batch as it would be read back from the table, but for the columns named.
    pub(super) fn as_stored(
        &mut self,
        table: &TableSchema,
        batch: &Batch,
        except: &[String],
    ) -> SqlResult<Batch> {
        let mut result = batch.clone();
        for (field, column) in result.columns.iter_mut().zip(columns_named(table, batch.field_names())?) {
            let rows: Vec<usize> =
                if column.respells { field.filled().set_indices().collect() } else { Vec::new() };
            if rows.is_empty() || !self.database.limits().has_staging || except.contains(&column.name) {
                continue;
            }
            let staging =
                self.stage(table, &take(&batch.with_columns(vec![field.clone()]), &rows)?, Extra::Numbers)?;
            let mut values = vec![Value::Null; batch.len()];
            let select =
                format!("SELECT {}, n FROM {staging}", self.database.dialect().readable("c1".into(), column));
            read(self.database, &select, &[], &[column], &mut |row| {
                whole(&row[1]).inspect(|number| values[rows[*number as usize]] = row[0].clone().into_owned());
            })?;
            field.values = ColumnBuilder::collect(column.kind, values);
        }
        Ok(result)
    }
}

/// Runs a query whose first columns are `columns`, and passes its rows in their types.
pub(super) fn read(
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

/// Splits rows by the fields that they have, so that an absent field leaves its column alone.
fn by_fields_present(batch: &Batch) -> Result<Vec<Batch>> {
    let sparse: Vec<&Column> = batch.columns.iter().filter(|column| column.absent.is_some()).collect();
    if sparse.is_empty() {
        return Ok(if batch.is_empty() { Vec::new() } else { vec![batch.clone()] });
    }
    let mut groups: BTreeMap<Vec<bool>, Vec<usize>> = BTreeMap::new();
    (0..batch.len()).for_each(|row| {
        groups.entry(sparse.iter().map(|column| column.is_absent(row)).collect()).or_default().push(row)
    });
    let mut groups: Vec<Vec<usize>> = groups.into_values().collect();
    groups.sort_by_key(|rows| rows[0]);
    let group = |rows: Vec<usize>| {
        let mut group = batch.take(rows)?;
        group.columns.retain(|column| column.absent.is_none());
        Ok(group)
    };
    groups.into_iter().map(group).collect()
}
