//! When two values, or two keys, are the same.

use std::collections::HashMap;

use pipeline_api::Batch;
use pipeline_data::{Cells, Column, Decimal, Value, Zoned};

/// The one form of all the values that are equal: 7 and 7.00, or one instant at two offsets.
#[inline]
pub(super) fn canonical<'a>(value: &'a Value<'_>) -> Value<'a> {
    let decimal = |number: Decimal| match (number.scale(), number.units().try_into()) {
        (0, Ok(whole)) => Value::Long(whole),
        _ => Value::Decimal(number),
    };
    match *value {
        Value::Integer(number) => Value::Long(number.into()),
        Value::Decimal(number) => decimal(number.trimmed()),
        // Adding zero turns -0 into 0.
        Value::Double(number) => Value::Double(if number.is_nan() { f64::NAN } else { number + 0.0 }),
        Value::Zoned(moment) => Value::Zoned(Zoned::from_utc(moment.utc())),
        _ => value.borrowed(),
    }
}

/// Appends bytes that are the same only for equal values. Stored hashes are made from them, so they must never change.
#[inline]
pub(super) fn encode(value: &Value<'_>, out: &mut Vec<u8>) {
    canonical(value).encode(out);
}

pub(super) fn same(left: &Value<'_>, right: &Value<'_>) -> bool {
    let encoded = |value| {
        let mut bytes = Vec::new();
        encode(value, &mut bytes);
        bytes
    };
    left == right || (left.as_str().or(right.as_str()).is_none() && encoded(left) == encoded(right))
}

/// With `fold`, without regard to letter case.
pub(super) fn encode_key<'a>(values: impl Iterator<Item = Value<'a>>, fold: bool, out: &mut Vec<u8>) {
    values.for_each(|value| match value.as_str().filter(|_| fold) {
        Some(text) => encode(&text.to_lowercase().into(), out),
        None => encode(&value, out),
    });
}

pub(super) fn encoded_key<'a>(values: impl Iterator<Item = Value<'a>>, fold: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(values, fold, &mut bytes);
    bytes
}

pub(super) fn cells(batch: &Batch) -> Vec<Cells<'_>> {
    batch.columns.iter().map(Column::cells).collect()
}

/// Rows by their key. Groups are numbered in the order of their first rows.
pub(super) struct Groups {
    pub of_row: Vec<usize>,
    pub first_rows: Vec<usize>,
}

impl Groups {
    pub(super) fn new(keys: &Batch, fold: bool) -> Self {
        let (cells, mut encoded, mut ends) = (cells(keys), Vec::new(), vec![0]);
        for row in 0..keys.len() {
            encode_key(cells.iter().map(|cells| cells.get(row)), fold, &mut encoded);
            ends.push(encoded.len());
        }
        let (mut numbers, mut first_rows) = (HashMap::with_capacity(keys.len()), Vec::new());
        let group = |row: usize| {
            *numbers.entry(&encoded[ends[row]..ends[row + 1]]).or_insert_with(|| {
                first_rows.push(row);
                first_rows.len() - 1
            })
        };
        Self { of_row: (0..keys.len()).map(group).collect(), first_rows }
    }

    pub(super) fn count(&self) -> usize {
        self.first_rows.len()
    }

    pub(super) fn members(&self) -> Vec<Vec<usize>> {
        let mut members = vec![Vec::new(); self.count()];
        self.of_row.iter().enumerate().for_each(|(row, group)| members[*group].push(row));
        members
    }
}
