//! The statements that the TDS driver builds for itself, to load rows and to count them.

use pipeline_api::Batch;
use pipeline_data::Column;
use pipeline_table::schema::ColumnSchema;

use super::{
    dialect::{SqlServerDialect, drop_temporary, insert},
    types,
};
use crate::sql::core::{Database, SqlResult, Syntax, list};

/// The table that a bulk insert fills.
pub(super) const CARRIER: &str = "#_pipeline_carrier";
pub(in crate::sql) const DESCRIBE: &str = "EXEC sp_describe_first_result_set @P1, @P2";

/// Makes an update or a delete select its own count of rows. The counts that the server sends by itself include
/// triggers' rows.
pub(in crate::sql) fn counted(sql: &str) -> String {
    let is_counted = ["UPDATE", "DELETE"].iter().any(|verb| sql.starts_with(verb));
    if is_counted { format!("{sql}; SELECT @@ROWCOUNT") } else { sql.to_owned() }
}

/// A user's statement, ready for [`counted`], which the leading space keeps from adding to it again.
pub(in crate::sql) fn of_script(sql: &str, is_change: bool) -> String {
    format!(" {sql}{}", if is_change { "; SELECT @@ROWCOUNT" } else { "" })
}

/// Rolls back, unless an error has ended the transaction already.
pub(in crate::sql) fn roll_back(database: &mut dyn Database) -> SqlResult<()> {
    match database.number("SELECT XACT_STATE()", &[])? {
        0 => Ok(()),
        _ => database.execute("ROLLBACK TRANSACTION", &[]).map(drop),
    }
}

pub(in crate::sql) fn insert_values(
    table: &str,
    columns: &[&ColumnSchema],
    placeholder: impl Fn(usize) -> String,
) -> String {
    let values = list(columns.iter().zip(1..), |(column, place)| {
        SqlServerDialect.parameter_for(placeholder(place), column)
    });
    insert(table, columns, &format!("VALUES ({values})"))
}

/// The statements that drop the carrier, make it for this batch, and move its rows to the table.
pub(in crate::sql) fn through_carrier(table: &str, columns: &[&ColumnSchema], batch: &Batch) -> [String; 3] {
    let carrier = |(index, (column, field)): (usize, (&&ColumnSchema, &Column))| {
        let longest = field.cells().as_text().and_then(|texts| texts.offsets().lengths().max());
        format!("c{index} {} NULL", types::carrier(column, longest.unwrap_or(0)))
    };
    let value = |(index, column): (usize, &&ColumnSchema)| {
        SqlServerDialect.parameter_for(format!("c{index}"), column)
    };
    [
        drop_temporary(CARRIER),
        format!("CREATE TABLE {CARRIER} ({})", list(columns.iter().zip(&batch.columns).enumerate(), carrier)),
        insert(table, columns, &format!("SELECT {} FROM {CARRIER}", list(columns.iter().enumerate(), value))),
    ]
}
