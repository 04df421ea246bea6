//! Holds a table to the setting `expect`, and to the columns that it had, before any of it is read.

use pipeline_api::OpenContext;

use super::{projection::Projection, state::Watermark};
use crate::{
    contract::Contract,
    sql::core::{Database, SqlResult},
};

/// Returns whether the table's values must be checked too, because its declared types don't vouch for them.
pub(super) fn check_table(
    database: &mut dyn Database,
    projection: &Projection,
    contract: &Contract,
    last: &Watermark,
    context: &OpenContext<'_>,
) -> SqlResult<bool> {
    let subject = &projection.source.name;
    let names: Vec<&str> = projection.columns.iter().map(|column| column.name.as_str()).collect();
    Contract::require(subject, &contract.required(), &names)?;
    if let Some(recipe) = &last.recipe {
        contract.check_drift(subject, &names, &recipe.column_names(), "it had in the last run")?;
    }
    if contract.min_rows > 0 && !context.run.is_repeat && context.split().is_none() {
        let rows =
            database.number(&format!("SELECT count(*) FROM {}", projection.from), &projection.parameters)?;
        contract.check_rows(subject, rows.unsigned_abs())?;
    }
    let mut checks_values = false;
    for column in &projection.columns {
        checks_values |= contract.check_type(subject, &column.name, column.kind)?.is_some();
    }
    Ok(checks_values)
}
