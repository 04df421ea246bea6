//! When two values, or two keys, are the same.

use std::collections::HashMap;

use pipeline_api::Batch;
use pipeline_data::{Cells, Column, Decimal, Value, Zoned};

/// The one form of all the values that are equal: 7 and 7.00, or one instant at two offsets.
#[inline]
pub(crate) fn canonical<'a>(value: &'a Value<'_>) -> Value<'a> {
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
pub(crate) fn encode_value(value: &Value<'_>, out: &mut Vec<u8>) {
    canonical(value).encode(out);
}

/// Whether two values are equal, whatever their types' spellings: 7 is the same as 7.00.
pub(crate) fn same_value(left: &Value<'_>, right: &Value<'_>) -> bool {
    let encoded = |value| {
        let mut bytes = Vec::new();
        encode_value(value, &mut bytes);
        bytes
    };
    left == right || (left.as_str().or(right.as_str()).is_none() && encoded(left) == encoded(right))
}

/// Appends the encoding of a key. With `fold_case`, keys that differ only in letter case have the same encoding.
pub fn encode_key<'a>(values: impl Iterator<Item = Value<'a>>, fold_case: bool, out: &mut Vec<u8>) {
    for value in values {
        match value.as_str() {
            Some(text) if fold_case => encode_value(&text.to_lowercase().into(), out),
            _ => encode_value(&value, out),
        }
    }
}

pub fn encoded_key<'a>(values: impl Iterator<Item = Value<'a>>, fold_case: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(values, fold_case, &mut bytes);
    bytes
}

pub fn cells_of(batch: &Batch) -> Vec<Cells<'_>> {
    batch.columns.iter().map(Column::cells).collect()
}

/// A batch's rows, grouped by their key. Groups are numbered in the order of their first rows.
pub struct KeyGroups {
    pub of_row: Vec<usize>,
    pub first_rows: Vec<usize>,
}

impl KeyGroups {
    pub fn new(keys: &Batch, fold_case: bool) -> Self {
        let (cells, mut encoded, mut ends) = (cells_of(keys), Vec::new(), vec![0]);
        for row in 0..keys.len() {
            encode_key(cells.iter().map(|cells| cells.get(row)), fold_case, &mut encoded);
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

    pub fn count(&self) -> usize {
        self.first_rows.len()
    }

    /// The rows of each group.
    pub fn members(&self) -> Vec<Vec<usize>> {
        let mut members = vec![Vec::new(); self.count()];
        self.of_row.iter().enumerate().for_each(|(row, group)| members[*group].push(row));
        members
    }
}
