//! Gives each field its column, with the column's name and type.

use pipeline_api::{Batch, Reason, Rejects, Result, RunError};
use pipeline_data::{
    Column, Conversion, Converted, Fault, FieldPath, Notation, Type, did_you_mean, same_name,
};

use crate::{
    conversion::convert_field,
    load::ResolvedTable,
    rows::Violation,
    schema::{ColumnSchema, Filling, find_column},
    scope::Scope,
};

/// Returns the batch with its fields named and typed as the table's columns, and the rows that the table cannot hold.
pub(super) fn map_to_columns(
    batch: &Batch,
    resolved: &ResolvedTable,
    scope: Option<&Scope>,
) -> Result<(Batch, Rejects)> {
    let ResolvedTable { table, key, dimension, .. } = resolved;
    let is_bookkeeping = |column: &ColumnSchema| {
        let place = table.columns.iter().position(|known| known.name == column.name);
        dimension.as_ref().zip(place).is_some_and(|(dimension, place)| dimension.is_bookkeeping(place))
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
        // From a file, `NaN` or a zero date is more likely a fault than a value.
        let is_from_table = batch.source.layout.is_some();
        let Converted { mut values, failures } =
            convert_field(field, column, is_from_table && !is_bookkeeping(column));
        // Where times are compared as text, a key or a scope matches only if it is always written in UTC.
        let is_compared = || {
            let mut tests = scope.iter().flat_map(|scope| &scope.tests);
            key.contains(&column.name) || tests.any(|(name, _)| same_name(name, &column.name))
        };
        if column.bounds.compares_as_text && column.kind == Some(Type::Zoned) && is_compared() {
            values = Conversion::to(Type::Zoned)
                .column(&Conversion::to(Type::DateTime).column(&values).values)
                .values;
        }
        rejects.extend(failures, Some(&field.name));
        let notation = if column.notation == Notation::Unknown { field.notation } else { column.notation };
        let mapped = Column { name: column.name.as_str().into(), notation, ..field.with_values(values) };
        if column.bounds.null_means_now {
            let fault = Violation::NotNull.fault("the database would store the current time");
            for row in (!&mapped.filled()).set_indices().filter(|row| !mapped.is_absent(*row)) {
                rejects.add(row, Reason::new(fault.clone(), Some(&field.name)));
            }
        }
        columns.push(mapped);
        sources.push(&field.name);
    }
    let result = batch.with_columns(columns);
    reject_null_keys(&result, key, &mut rejects)?;
    Ok((result, rejects))
}

/// Rejects each record that has a null in its key. It is an error if the records lack a field of the key.
pub fn reject_null_keys(batch: &Batch, key: &[String], rejects: &mut Rejects) -> Result<()> {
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
