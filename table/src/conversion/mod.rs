//! Converts values exactly to a column's type. A value that the column would cut or round is refused.

mod bounds;
mod time;
mod translate;

use arrow_array::ArrayRef;
use pipeline_api::{Batch, Result, RunError};
use pipeline_data::{
    Cells, Column, ColumnBuilder, Conversion, Converted, Failure, Fault, Type, Value, repeat,
};

pub(crate) use self::time::{as_limit, time_for_column, truncate_time};
use self::translate::translate;
use crate::schema::{ColumnSchema, TableSchema, find_column};

/// A field's values as the column is to store them, with a failure for each that the column cannot hold.
/// `keeps_special_values` lets the database's own values, such as `infinity`, pass as text.
pub(crate) fn convert_field(field: &Column, column: &ColumnSchema, keeps_special_values: bool) -> Converted {
    let Converted { values, mut failures } = translate(field, column);
    let mut converted = convert(&values, column);
    if keeps_special_values && !converted.failures.is_empty() {
        restore_special_values(&mut converted, field.cells(), column);
    }
    failures.append(&mut converted.failures);
    Converted { values: converted.values, failures }
}

/// The values in the column's type, with a null and a failure for each that the column cannot hold.
pub fn convert(values: &ArrayRef, column: &ColumnSchema) -> Converted {
    let mut converted = match column.kind {
        Some(kind) => Conversion::to(kind).column(values),
        None => Converted { values: values.clone(), failures: Vec::new() },
    };
    if column.bounds.is_flag && !converted.failures.is_empty() {
        let (cells, flag) = (Cells::new(values), Conversion::to(Type::Boolean));
        let word_or_number = |row| flag.value(cells.get(row)).unwrap_or_else(|_| cells.get(row));
        converted = Conversion::to(Type::Long)
            .column(&ColumnBuilder::collect(None, (0..values.len()).map(word_or_number)));
    }
    if column.bounds.no_empty {
        let cells = Cells::new(&converted.values);
        let kept = (0..values.len())
            .map(|row| Some(cells.get(row)).filter(|value| !is_empty(value)).unwrap_or_default());
        converted.values = ColumnBuilder::collect(column.kind, kept);
    }
    if column.bounds.may_refuse(&converted.values) {
        let cells = Cells::new(&converted.values);
        let excess = (0..values.len()).filter_map(|row| Some((row, column.bounds.excess(&cells.get(row))?)));
        converted
            .failures
            .extend(excess.map(|(row, cause)| Failure { row, fault: Fault::new("conversion", cause) }));
    }
    converted
}

/// Puts back the special values, such as `infinity`, which failed only because our own type lacks them.
fn restore_special_values(converted: &mut Converted, given: Cells<'_>, column: &ColumnSchema) {
    let Some((is_special, kind)) = column.special_values.zip(column.kind) else { return };
    let cells = Cells::new(&converted.values);
    let mut values: Vec<Value<'_>> = (0..converted.values.len()).map(|row| cells.get(row)).collect();
    converted.failures.retain(|failure| {
        let value = given.get(failure.row);
        let fits =
            value.as_str().is_some_and(|text| is_special(text, kind) && column.bounds.keeps_digits(text));
        if fits {
            values[failure.row] = value;
        }
        !fits
    });
    converted.values = ColumnBuilder::collect(column.kind, values);
}

fn is_empty(value: &Value<'_>) -> bool {
    value.as_str() == Some("") || matches!(value, Value::Bytes(bytes) if bytes.is_empty())
}

/// How many values are empty, and will be stored as null.
pub fn count_emptied(batch: &Batch, table: &TableSchema) -> usize {
    let stores_empty_as_null = |field: &&Column| {
        find_column(&table.columns, &field.name).is_some_and(|column| column.bounds.no_empty)
    };
    let fields = batch.columns.iter().filter(stores_empty_as_null).map(Column::cells);
    fields.map(|cells| (0..batch.len()).filter(|row| is_empty(&cells.get(*row))).count()).sum()
}

/// Converts a value from the settings to the column's type. It is an error if the column cannot hold it.
pub fn convert_setting(setting: &str, value: Value<'_>, column: &ColumnSchema) -> Result<Value<'static>> {
    let Converted { values, failures } = convert(&repeat(&value, 1), column);
    match failures.first() {
        Some(Failure { fault, .. }) => Err(RunError::new(format!(
            "`{setting}` has a value that the column `{}` cannot hold: {fault}",
            column.name
        ))),
        None => Ok(Cells::new(&values).get(0).into_owned()),
    }
}
