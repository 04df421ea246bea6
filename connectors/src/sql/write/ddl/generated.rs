//! The generated columns that a whole copy has made in a table which is now a replica. Their source may come to compute
//! them otherwise, so they become plain columns, which the snapshot fills.

use pipeline_api::{Batch, RunError};
use pipeline_data::{Column, same_name};
use pipeline_table::{
    load::Load,
    schema::{ColumnSchema, Filling, TableSchema},
};

use super::migration::try_statement;
use crate::sql::core::{Database, SqlResult, mentions};

pub(super) fn stop_computing(
    database: &mut dyn Database,
    load: &Load,
    table: &TableSchema,
    records: &Batch,
) -> SqlResult<()> {
    let (dialect, name) = (database.dialect(), database.table_sql(&table.name));
    let Some(layout) = records.source.layout.as_deref() else { return Ok(()) };
    // A column may be computed from those before it, and so be in the way of their change.
    for column in table.columns.iter().rev().filter(|column| column.filling == Filling::Generated) {
        let source = layout.columns.iter().find(|source| same_name(&source.name, &column.name));
        let Some((source, field)) = source.zip(field_of(records, column)) else { continue };
        let quoted = dialect.quote(&column.name);
        if field.masking.is_none() && depends_on_masked_column(column, table, records, table.columns.len()) {
            // The source's values would show what the mask hides, so the target goes on computing its own.
            if source.expression == column.expression {
                continue;
            }
            let cause = format!(
                "`{}` of {} is computed from a masked column, and its source has another expression now",
                column.name, table.name
            );
            return Err(RunError::new(cause)
                .advise(
                    "give the target's column that expression too, or give the column a rule in the policy",
                )
                .into());
        }
        let in_place = dialect.store_column(&name, &quoted, &column.declaration);
        if !in_place.map_or(Ok(false), |sql| try_statement(database, &sql))? {
            // A virtual column cannot be altered into a plain one.
            let (kind, nullable) = (&column.declaration, dialect.nullable_sql());
            database.execute(
                &format!("ALTER TABLE {name} DROP COLUMN {quoted}, ADD {quoted} {kind}{nullable}"),
                &[],
            )?;
        }
        tracing::info!(
            "stage `{}`: `{}` of {} now takes its values from the source",
            load.stage,
            column.name,
            table.name
        );
    }
    Ok(())
}

fn field_of<'a>(records: &'a Batch, column: &ColumnSchema) -> Option<&'a Column> {
    records.columns.iter().find(|field| same_name(&field.name, &column.name))
}

/// Whether the column is computed from a masked one, through at most `depth` other generated columns.
fn depends_on_masked_column(
    column: &ColumnSchema,
    table: &TableSchema,
    records: &Batch,
    depth: usize,
) -> bool {
    let mut inputs = table
        .columns
        .iter()
        .filter(|input| input.name != column.name && mentions(&column.expression, &input.name));
    inputs.any(|input| {
        field_of(records, input).is_some_and(|field| field.masking.is_some())
            || (depth > 0 && depends_on_masked_column(input, table, records, depth - 1))
    })
}
