//! The columns by which an incremental read finds new rows, and the SQL that compares them.

use jiff::civil::DateTime;
use pipeline_data::Value;

use super::{cursor_value::CursorValue, projection::Projection};
use crate::sql::core::{Database, SqlResult};

/// The cursor columns of one table.
#[derive(Clone)]
pub(super) struct Cursor {
    pub columns: Vec<usize>,
    /// Whether the columns hold times, and not numbers.
    pub is_time: bool,
}

impl Cursor {
    fn sortable(&self, database: &dyn Database, expression: &str) -> String {
        match database.properties().text_time_order {
            Some(in_order) if self.is_time => in_order(expression),
            _ => expression.to_owned(),
        }
    }

    /// Compares a column with a value, which it adds to `parameters`.
    fn compared(
        &self,
        database: &dyn Database,
        projection: &Projection,
        (index, operator, value): (usize, &str, CursorValue),
        parameters: &mut Vec<Value<'static>>,
    ) -> String {
        let column = &projection.columns[index];
        parameters.push(value.at_most(column));
        let bound = database.dialect().parameter_for(database.placeholder(parameters.len()), column);
        format!(
            "{} {operator} {}",
            self.sortable(database, &database.quote(&column.name)),
            self.sortable(database, &bound)
        )
    }

    /// A condition that holds for every row at or above the floor, and for those that have no cursor value.
    pub(super) fn reaches(
        &self,
        database: &dyn Database,
        projection: &Projection,
        floor: CursorValue,
        parameters: &mut Vec<Value<'static>>,
    ) -> String {
        let above: Vec<_> = self
            .columns
            .iter()
            .map(|index| self.compared(database, projection, (*index, ">=", floor), parameters))
            .collect();
        let null = |index: &usize| {
            format!("{} IS NULL", self.sortable(database, &database.quote(&projection.columns[*index].name)))
        };
        format!(
            "({} OR ({}))",
            above.join(" OR "),
            self.columns.iter().map(null).collect::<Vec<_>>().join(" AND ")
        )
    }

    /// The highest value in the table, leaving out times that are after `clock`.
    pub(super) fn highest(
        &self,
        database: &mut dyn Database,
        projection: &Projection,
        clock: DateTime,
    ) -> SqlResult<Option<CursorValue>> {
        let mut highest = None;
        for &index in &self.columns {
            let (column, mut parameters) = (&projection.columns[index], projection.parameters.clone());
            let name = database.quote(&column.name);
            let condition = if self.is_time {
                self.compared(database, projection, (index, "<=", CursorValue::Time(clock)), &mut parameters)
            } else {
                format!("{name} IS NOT NULL")
            };
            let from = format!(
                "{} WHERE {condition} ORDER BY {} DESC",
                projection.from,
                self.sortable(database, &name)
            );
            let sql = database.dialect().first_rows(&database.dialect().readable(name, column), &from, 1);
            let found = database.rows(&sql, &parameters)?.into_iter().flatten().next();
            highest = highest.max(found.and_then(|value| CursorValue::of(&value, self.is_time)));
        }
        Ok(highest)
    }

    /// The highest of the row's cursor values, or `None` if it has none.
    pub(super) fn latest(&self, row: &[Value<'_>]) -> Option<CursorValue> {
        self.columns.iter().filter_map(|index| CursorValue::of(&row[*index], self.is_time)).max()
    }
}
