//! Temporary tables, through which many rows are matched or changed in one statement.

use std::sync::Arc;

use arrow_array::Int64Array;
use pipeline_api::Batch;
use pipeline_data::{Column, Type};
use pipeline_table::schema::{ColumnSchema, Filling, TableSchema};
use twox_hash::XxHash3_64;

use super::Statements;
use crate::sql::core::{SqlError, SqlResult, StagingTable, list};

const STAGING: &str = "_pipeline_staging";

/// A temporary table with some of a table's columns, named `c1` and on.
pub(crate) struct Staging {
    pub name: String,
    columns: Vec<ColumnSchema>,
}

/// What a staging table has besides its columns.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StagingExtra {
    Nothing,
    /// A last column `n`.
    Numbers,
    /// A primary key on its first column.
    Key,
}

impl Statements<'_> {
    /// Makes or empties a staging table with these columns of `table`.
    pub(crate) fn staging(
        &mut self,
        purpose: &str,
        table: &TableSchema,
        columns: &[&ColumnSchema],
        extra: StagingExtra,
    ) -> SqlResult<Staging> {
        let dialect = self.database.dialect();
        let renamed = |(column, place): (&&ColumnSchema, usize)| ColumnSchema {
            name: dialect.fold(&format!("c{place}")),
            filling: Filling::Null,
            ..(*column).clone()
        };
        let mut staged: Vec<ColumnSchema> = columns.iter().zip(1..).map(renamed).collect();
        let mut select = list(columns.iter().zip(&staged), |(column, staged)| {
            format!("{} AS {}", dialect.staged_column(dialect.quote(&column.name), column), staged.name)
        });
        if extra == StagingExtra::Numbers {
            // The literal gives the column its type.
            select.push_str(&format!(", {} AS n", i64::MAX));
            staged.push(ColumnSchema::of(&dialect.fold("n"), Type::Long));
        }
        let select = format!("SELECT {select} FROM {}", self.name(table));
        let definition = format!("{select} {}", list(columns, |column| column.native.clone()));
        let name = format!("{purpose}_{:016x}", XxHash3_64::oneshot(definition.as_bytes()));
        let name = dialect.staging_table(
            self.database,
            &StagingTable { purpose, name, select, is_keyed: extra == StagingExtra::Key },
        )?;
        Ok(Staging { name, columns: staged })
    }

    pub(crate) fn fill(&mut self, staging: &Staging, batch: &Batch) -> SqlResult<()> {
        let mut rows = batch.clone();
        if staging.columns.len() > batch.columns.len() {
            rows.columns
                .push(Column::new("n", Arc::new(Int64Array::from_iter_values(0..batch.len() as i64))));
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

    /// Puts the batch in a staging table, and returns that table's name.
    pub(crate) fn stage(
        &mut self,
        table: &TableSchema,
        batch: &Batch,
        extra: StagingExtra,
    ) -> SqlResult<String> {
        let staging = self.staging(STAGING, table, &table.columns_named(batch.field_names())?, extra)?;
        self.fill(&staging, batch)?;
        Ok(staging.name)
    }
}
