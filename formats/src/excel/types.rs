//! Gives the cells of a sheet their types again, after they have been read as text.

use std::ops::RangeInclusive;

use calamine::Data;
use pipeline_api::{Batch, format::BatchAdapter};
use pipeline_data::{ColumnBuilder, Conversion, Decimal, Type, Value};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Number,
    Boolean,
    /// A date, a time of day, or both.
    Moment,
}

#[derive(Clone, Default)]
struct ColumnKinds {
    /// In order, the stretches of rows whose filled cells have one kind. Text has none.
    runs: Vec<(RangeInclusive<u64>, Kind)>,
    /// The kind of the last filled cell.
    last: Option<Kind>,
}

/// By the columns of the sheet's copy.
pub(super) struct CellTypes(Vec<ColumnKinds>);

impl CellTypes {
    pub(super) fn new(columns: usize) -> Self {
        Self(vec![ColumnKinds::default(); columns])
    }

    /// Called for each filled cell, in order of rows. `row` counts from 1.
    pub(super) fn add(&mut self, row: u64, column: usize, value: &Data) {
        let kind = match value {
            Data::Int(_) | Data::Float(_) => Some(Kind::Number),
            Data::Bool(_) => Some(Kind::Boolean),
            Data::DateTime(moment) if !moment.is_duration() => Some(Kind::Moment),
            Data::DateTimeIso(_) => Some(Kind::Moment),
            _ => None,
        };
        let ColumnKinds { runs, last } = &mut self.0[column];
        match runs.last_mut().filter(|_| kind.is_some() && kind == *last) {
            Some((rows, _)) => *rows = *rows.start()..=row,
            None => runs.extend(kind.map(|kind| (row..=row, kind))),
        }
        *last = kind;
    }
}

/// `None` where no value is exactly this text, as for 29 February 1900.
fn typed(text: &str, kind: Kind) -> Option<Value<'static>> {
    match kind {
        Kind::Number => match (text.parse(), Decimal::parse(text)) {
            (Ok(whole), _) => Some(Value::Long(whole)),
            (_, Some(number)) if number.to_string() == text => Some(number.into()),
            _ => text.parse().ok().map(Value::Double),
        },
        Kind::Boolean => text.parse().ok().map(Value::Boolean),
        Kind::Moment => {
            let to = match (text.contains('-'), text.contains(':')) {
                (true, true) => Type::DateTime,
                (true, false) => Type::Date,
                (false, _) => Type::Time,
            };
            Conversion::to(to).value(text.into()).ok().map(Value::into_owned)
        }
    }
}

impl BatchAdapter for CellTypes {
    fn adapt(&self, batch: &mut Batch) {
        let rows = batch.positions().clone();
        for (column, ColumnKinds { runs, .. }) in
            batch.columns.iter_mut().zip(&self.0).filter(|(_, kinds)| !kinds.runs.is_empty())
        {
            let cells = column.cells();
            let value = |(index, row): (usize, &u64)| {
                let cell = cells.get(index);
                let run = runs
                    .get(runs.partition_point(|(rows, _)| rows.end() < row))
                    .filter(|(rows, _)| rows.contains(row));
                match (cell.as_str(), run) {
                    (Some(text), Some((_, kind))) => typed(text, *kind).unwrap_or(cell),
                    _ => cell,
                }
            };
            *column =
                column.clone().with_values(ColumnBuilder::collect(None, rows.iter().enumerate().map(value)));
        }
    }
}
