//! Fits records to a table: each field to a column, and each value exactly to the column's type.

mod translate;

use arrow_array::ArrayRef;
use jiff::civil::DateTime;
use pipeline_api::{Batch, Reason, Rejects, Result, RunError};
use pipeline_data::{
    Cells, Column, ColumnBuilder, Conversion, Converted, Failure, Fault, FieldPath, Notation, Type, Value,
    Zoned, did_you_mean, repeat,
};
use pipeline_table::schema::{ColumnSchema, Filling, TableSchema, Tick, find_column};

use self::translate::translate;
use super::admit::Admitted;
use crate::sql::database::Violation;

/// The batch with its fields named and typed as the table's columns, and the rows that don't fit.
pub(super) fn conform(batch: &Batch, admitted: &Admitted) -> Result<(Batch, Rejects)> {
    let Admitted { table, key, dimension, .. } = admitted;
    let is_ours = |column: &ColumnSchema| {
        let place = table.columns.iter().position(|known| known.name == column.name);
        dimension.as_ref().zip(place).is_some_and(|(dimension, place)| dimension.keeps(place))
    };
    let (mut columns, mut rejects) = (Vec::<Column>::new(), Rejects::default());
    let mut sources = Vec::new();
    for field in &batch.columns {
        let Some(column) = find_column(&table.columns, &field.name) else {
            if (batch.is_sparse || !batch.is_empty()) && (0..batch.len()).all(|row| field.is_absent(row)) {
                continue;
            }
            let hint = did_you_mean(&field.name, table.columns.iter().map(|column| column.name.as_str()));
            return Err(RunError::new(format!(
                "the table {} has no column for the field `{}`{hint}",
                table.name, field.name
            ))
            .advise("add the column, rename or drop the field with a field_mapper, or set `new_fields` to `add` or `ignore`"));
        };
        if let Some(earlier) = columns.iter().position(|earlier| *earlier.name == column.name) {
            let message = format!(
                "the fields `{}` and `{}` would both go to the column `{}`",
                sources[earlier], field.name, column.name
            );
            return Err(RunError::new(message).advise("rename or drop one with a field_mapper"));
        }
        if column.filling == Filling::Generated {
            let message = format!(
                "the field `{}` cannot be written: {} computes that column itself",
                field.name, table.name
            );
            return Err(RunError::new(message).advise("drop the field with a field_remover"));
        }
        let translated = translate(field, column);
        rejects.extend(translated.failures, Some(&field.name));
        let mut fitted = fit(&translated.values, column);
        // From a file, `NaN` or a zero date is more likely a fault than a value.
        if !fitted.failures.is_empty() && batch.source.layout.is_some() && !is_ours(column) {
            keep_outliers(&mut fitted, field.cells(), column);
        }
        let Converted { mut values, failures } = fitted;
        if column.bounds.compares_as_text && column.kind == Some(Type::Zoned) && key.contains(&column.name) {
            values = Conversion::to(Type::Zoned)
                .column(&Conversion::to(Type::DateTime).column(&values).values)
                .values;
        }
        rejects.extend(failures, Some(&field.name));
        let notation = if column.notation == Notation::Unknown { field.notation } else { column.notation };
        let fitted = Column { name: column.name.as_str().into(), notation, ..field.with_values(values) };
        if column.bounds.null_means_now {
            let fault = Violation::NotNull.fault("the database would store the current time");
            for row in (!&fitted.filled()).set_indices().filter(|row| !fitted.is_absent(*row)) {
                rejects.add(row, Reason::new(fault.clone(), Some(&field.name)));
            }
        }
        columns.push(fitted);
        sources.push(&field.name);
    }
    let result = batch.with_columns(columns);
    reject_null_keys(&result, key, &mut rejects)?;
    Ok((result, rejects))
}

pub(super) fn reject_null_keys(batch: &Batch, key: &[String], rejects: &mut Rejects) -> Result<()> {
    for name in key {
        let column = (batch.field(&FieldPath::named(name)))
            .map_err(|error| error.advise("the records need a field for each column of the key"))?;
        let cells = column.cells();
        for row in (0..batch.len()).filter(|&row| cells.is_null(row)) {
            rejects.add(row, Reason::new(Fault::new("null_key", "a key cannot be null"), Some(name)));
        }
    }
    Ok(())
}

/// The values in the column's type, with a null and a failure for each that the column cannot hold.
pub(super) fn fit(values: &ArrayRef, column: &ColumnSchema) -> Converted {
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

/// Puts back the values that failed only because our type for the column lacks them.
fn keep_outliers(fitted: &mut Converted, given: Cells<'_>, column: &ColumnSchema) {
    let Some((is_outlier, kind)) = column.special_values.zip(column.kind) else { return };
    let cells = Cells::new(&fitted.values);
    let mut values: Vec<Value<'_>> = (0..fitted.values.len()).map(|row| cells.get(row)).collect();
    fitted.failures.retain(|failure| {
        let value = given.get(failure.row);
        let fits =
            value.as_str().is_some_and(|text| is_outlier(text, kind) && column.bounds.keeps_digits(text));
        if fits {
            values[failure.row] = value;
        }
        !fits
    });
    fitted.values = ColumnBuilder::collect(column.kind, values);
}

fn is_empty(value: &Value<'_>) -> bool {
    value.as_str() == Some("") || matches!(value, Value::Bytes(bytes) if bytes.is_empty())
}

/// How many values are empty, and will be stored as null.
pub(super) fn count_emptied(batch: &Batch, table: &TableSchema) -> usize {
    let loses_them = |field: &&Column| {
        find_column(&table.columns, &field.name).is_some_and(|column| column.bounds.no_empty)
    };
    let fields = batch.columns.iter().filter(loses_them).map(Column::cells);
    fields.map(|cells| (0..batch.len()).filter(|row| is_empty(&cells.get(*row))).count()).sum()
}

/// A value from the settings, in the column's type.
pub(in crate::sql) fn fit_setting(
    setting: &str,
    value: Value<'_>,
    column: &ColumnSchema,
) -> Result<Value<'static>> {
    let Converted { values, failures } = fit(&repeat(&value, 1), column);
    match failures.first() {
        Some(Failure { fault, .. }) => Err(RunError::new(format!(
            "`{setting}` has a value that the column `{}` cannot hold: {fault}",
            column.name
        ))),
        None => Ok(Cells::new(&values).get(0).into_owned()),
    }
}

/// A time of our own, in UTC, as the column takes it.
pub(super) fn moment_for(column: &ColumnSchema, utc: DateTime) -> Value<'static> {
    match column.kind {
        Some(Type::Date) => Value::Date(utc.date()),
        Some(Type::Zoned) => Value::Zoned(Zoned::from_utc(utc)),
        _ if column.bounds.tick == Some(Tick::Minute) => utc.date().at(utc.hour(), utc.minute(), 0, 0).into(),
        _ => utc.into(),
    }
}
