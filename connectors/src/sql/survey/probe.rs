//! The questions that a draft asks of a table, beyond its sample.

use pipeline_api::{Batch, Result, RunError};
use pipeline_data::Value;
use pipeline_table::{conversion::convert, schema::TableSchema};

use crate::sql::core::{Database, SqlError, SqlResult, TableDetails, list, mentions};

/// How many rows of a sample the database is asked to check.
const CHECKED_ROWS: usize = 200;

/// The defaults are for a file, of which only the sample is known. `column` is an index into the sample's columns.
pub trait TableProbe {
    /// Up to `limit` different values from the whole column, or `None` if the sample has all that there is to know.
    fn distinct_values(&mut self, _column: usize, _limit: usize) -> Result<Option<Vec<Value<'static>>>> {
        Ok(None)
    }

    /// Whether the column's type and the table's checks would take the `masked` rows, as they do the `real` ones.
    fn accepts(&mut self, _column: usize, _real: &Batch, _masked: &Batch) -> Result<bool> {
        Ok(true)
    }
}

pub(super) struct DatabaseProbe<'a> {
    pub database: &'a mut dyn Database,
    pub table: &'a TableSchema,
    pub details: &'a TableDetails,
    pub from: &'a str,
    pub is_whole: bool,
}

fn in_scan(error: SqlError) -> RunError {
    error.at("the source")
}

impl DatabaseProbe<'_> {
    /// Has the database work the conditions out for some of the rows, as constants. No table is read.
    fn passes(&mut self, column: usize, conditions: &[&String], rows: &Batch) -> SqlResult<bool> {
        let (database, columns) = (&mut *self.database, &self.table.columns);
        let is_used = |index: &usize| {
            *index == column || conditions.iter().any(|condition| mentions(condition, &columns[*index].name))
        };
        let used: Vec<usize> = (0..columns.len()).filter(is_used).collect();
        let filled: Vec<usize> =
            (0..rows.len()).filter(|row| !rows.columns[column].cells().is_null(*row)).collect();
        let candidates = if filled.is_empty() { (0..rows.len()).collect() } else { filled };
        let (mut parameters, mut selects) = (Vec::new(), Vec::new());
        for row in candidates.iter().step_by(candidates.len().div_ceil(CHECKED_ROWS).max(1)) {
            let value = |index: &usize| {
                let own = &columns[*index];
                parameters.push(own.to_bind(rows.columns[*index].cells().get(*row)));
                let declared = self.details.columns.get(&own.name).map_or("", |details| &details.declared);
                let typed =
                    database.dialect().typed_parameter(database.placeholder(parameters.len()), own, declared);
                format!("{typed} AS {}", database.quote(&own.name))
            };
            selects.push(format!("SELECT {}", list(&used, value)));
        }
        if selects.is_empty() {
            return Ok(true);
        }
        let all: String = conditions.iter().map(|condition| format!(" AND ({condition})")).collect();
        let (name, alias) = (database.quote(&columns[column].name), database.quote(&self.table.name.table));
        let sql = format!(
            "SELECT CASE WHEN NOT (1 = 1{all}) THEN 1 ELSE 0 END, {name} FROM ({}) {alias}",
            selects.join(" UNION ALL ")
        );
        match database.texts::<1>(&sql, &parameters) {
            Ok(answers) => Ok(answers.iter().all(|[is_broken]| is_broken == "0")),
            Err(SqlError::Refused(..) | SqlError::Failed(_)) => Ok(false),
            Err(other) => Err(other),
        }
    }
}

impl TableProbe for DatabaseProbe<'_> {
    fn distinct_values(&mut self, column: usize, limit: usize) -> Result<Option<Vec<Value<'static>>>> {
        if self.is_whole {
            return Ok(None);
        }
        let name = self.database.quote(&self.table.columns[column].name);
        let from = format!("(SELECT DISTINCT {name} FROM {}) d", self.from);
        let rows = self.database.rows(&self.database.dialect().first_rows(&name, &from, limit), &[]);
        Ok(Some(rows.map_err(in_scan)?.into_iter().flatten().collect()))
    }

    fn accepts(&mut self, column: usize, real: &Batch, masked: &Batch) -> Result<bool> {
        let (own, details) = (&self.table.columns[column], self.details);
        let refusals = |rows: &Batch| convert(&rows.columns[column].values, own).failures.len();
        if refusals(masked) > refusals(real) {
            return Ok(false);
        }
        let conditions: Vec<&String> = details
            .checks
            .iter()
            .chain(&details.partition_bounds)
            .filter(|check| mentions(check, &own.name))
            .collect();
        // A type that the server parses, or a domain, may refuse what our own conversion lets through.
        let is_parsed = own.respells
            || details
                .columns
                .get(&own.name)
                .is_some_and(|details| !own.declaration.starts_with(&details.declared));
        if conditions.is_empty() && !is_parsed {
            return Ok(true);
        }
        // If the real rows fail too, the question was at fault.
        let mut passes = |rows| self.passes(column, &conditions, rows).map_err(in_scan);
        Ok(passes(masked)? || !passes(real)?)
    }
}
