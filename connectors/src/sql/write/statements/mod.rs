//! The statements that the strategies' reads and writes are made of. Most have two forms with the same result: a join
//! with a staging table, and a statement for each row where the rows are few or there are no staging tables.

mod change;
mod local_zone;
mod query;
mod sample;
mod slice;
mod staging;

use pipeline_api::Batch;
use pipeline_data::{Fault, Type, Value};
use pipeline_table::{
    load::{KeyCase, Load},
    schema::{ColumnSchema, TableSchema},
    store::StoreError,
};

use crate::sql::core::{Database, SqlError, SqlResult};

pub(super) use self::{
    query::read_typed,
    slice::{SlicePiece, for_each_piece},
    staging::{Staging, StagingExtra},
};

/// Whole-number keys are read as a range if the range has at most this many numbers for each wanted key.
const KEYS_PER_WANTED_KEY: i64 = 4;

/// A connection, as the store of one load. A batch's fields are always columns of the table, in its names and types.
pub(super) struct Statements<'a> {
    pub database: &'a mut dyn Database,
    /// Text keys match only the same characters, whatever the collation.
    pub is_exact: bool,
    /// The load is a copy, which fills each inheriting table by itself.
    pub is_copy: bool,
    /// While this is set, a `find` of several keys takes its rows' bytes from it, and fails once none are left.
    pub read_budget: Option<usize>,
}

fn whole_number(value: &Value<'_>) -> Option<i64> {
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
    /// `None` unless the key is one column of whole numbers that lie close together. The batch's first field is that
    /// column.
    fn of(batch: &Batch, key: &[&ColumnSchema]) -> Option<Self> {
        let [ColumnSchema { kind: Some(Type::Integer | Type::Long | Type::Decimal(Some((_, 0)))), .. }] = key
        else {
            return None;
        };
        let cells = batch.columns[0].cells();
        let numbers: Vec<i64> =
            (0..batch.len()).map(|row| whole_number(&cells.get(row))).collect::<Option<_>>()?;
        let (low, high) = (*numbers.iter().min()?, *numbers.iter().max()?);
        (high.checked_sub(low)? / KEYS_PER_WANTED_KEY < batch.len() as i64).then_some(Self {
            numbers,
            low,
            high,
        })
    }
}

impl<'a> Statements<'a> {
    pub(crate) fn of(database: &'a mut dyn Database, load: &Load) -> Self {
        Self {
            database,
            is_exact: load.key_case == KeyCase::Sensitive,
            is_copy: load.is_copy,
            read_budget: None,
        }
    }

    fn is_few(&self, batch: &Batch) -> bool {
        let limits = self.database.properties();
        batch.len() <= limits.few_rows || !limits.has_staging
    }

    pub(super) fn prefer_key_lookups(&mut self, preferred: bool) -> SqlResult<()> {
        self.database.dialect().prefer_key_lookups(self.database, preferred)
    }

    fn parameter(&self, position: usize, column: &ColumnSchema) -> String {
        self.database.dialect().parameter_for(self.database.placeholder(position), column)
    }

    /// A parameter that is compared with the column.
    pub(super) fn comparand(&self, position: usize, column: &ColumnSchema) -> String {
        self.database.dialect().comparand_for(self.database.placeholder(position), column)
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

    /// The condition that matches the target `t` with the first columns of the staging table `s`.
    fn joined_on(&self, columns: &[&ColumnSchema]) -> String {
        let equal = columns.iter().zip(1..).flat_map(|(column, place)| {
            let ours = self.comparands(column, &format!("t.{}", self.database.quote(&column.name)));
            ours.into_iter()
                .zip(self.comparands(column, &format!("s.c{place}")))
                .map(|(ours, theirs)| format!("{ours} = {theirs}"))
        });
        equal.collect::<Vec<_>>().join(" AND ")
    }

    /// The condition that a column of the target `t` lies between the first two parameters.
    fn in_range(&self, column: &ColumnSchema) -> String {
        let [low, high] = [1, 2].map(|place| self.database.placeholder(place));
        format!("t.{} BETWEEN {low} AND {high}", self.database.quote(&column.name))
    }

    /// The condition that matches the columns with parameters. For each parameter, adds the index of its column to
    /// `bound`, counting from `first`.
    fn bound_to(&self, columns: &[&ColumnSchema], first: usize, bound: &mut Vec<usize>) -> String {
        let mut equal = Vec::new();
        for (column, index) in columns.iter().zip(first..) {
            for (form, ours) in
                self.comparands(column, &self.database.quote(&column.name)).into_iter().enumerate()
            {
                bound.push(index);
                let parameter = self.comparand(bound.len(), column);
                equal.push(format!("{ours} = {}", self.comparands(column, &parameter)[form]));
            }
        }
        equal.join(" AND ")
    }
}

impl StoreError for SqlError {
    fn refusal(fault: Fault, column: Option<String>) -> Self {
        Self::Refused(fault, column)
    }

    fn as_refusal(&self) -> Option<&Fault> {
        if let Self::Refused(fault, _) = self { Some(fault) } else { None }
    }
}
