//! Binds our values, singly or as arrays.

use std::num::NonZeroUsize;

use odbc_api::{
    BindParamDesc, DataType, Prepared,
    buffers::BufferDesc,
    handles::StatementImpl,
    parameter::{InputParameter, VarBinaryBox, VarWCharBox, WithDataType},
};
use pipeline_data::Value;

use super::{diagnostics, profile::Profile};
use crate::sql::core::SqlResult;

/// An array's buffers are as wide as its longest values. Teradata takes at most 1 MB in a request.
const ARRAY_BYTES: usize = 900_000;
/// Teradata takes a wider row only by itself.
const ARRAY_ROW_BYTES: usize = 60_000;
const MAX_VARCHAR_LENGTH: usize = 4000;

enum Cell {
    Null,
    Text(Vec<u16>),
    Bytes(Vec<u8>),
}

impl Cell {
    fn of(value: &Value<'_>, profile: &Profile) -> Self {
        let text = match value {
            Value::Null => return Self::Null,
            Value::Bytes(bytes) => return Self::Bytes(bytes.to_vec()),
            Value::Boolean(flag) => if *flag { "1" } else { "0" }.into(),
            Value::Double(number) if number.is_finite() => format!("{number:e}").into(),

            Value::Zoned(moment) if profile.lacks_offsets => Value::DateTime(moment.utc()).into_text(),
            other => other.borrowed().into_text(),
        };
        // Teradata refuses a fraction of a second that has more digits than its column, even if they are zeros.
        let is_time = matches!(value, Value::Time(_) | Value::DateTime(_) | Value::Zoned(_));
        let text = if is_time {
            regex::regex!(r"(\.\d*[1-9])0+\b").replace(&text, "$1")
        } else {
            text.as_ref().into()
        };
        Self::Text(text.encode_utf16().collect())
    }

    fn len(&self) -> usize {
        match self {
            Self::Null => 0,
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }
}

/// The SQL type of a parameter with these values, of which the longest has `length` units.
fn data_type<'a>(
    values: impl Iterator<Item = &'a Value<'a>> + Clone,
    length: usize,
    profile: &Profile,
) -> DataType {
    let (is_long, length) = (length > MAX_VARCHAR_LENGTH, NonZeroUsize::new(length.max(1)));
    let scale = values
        .clone()
        .filter_map(|value| if let Value::Decimal(number) = value { Some(number.scale()) } else { None })
        .max();
    match values.clone().find(|value| !value.is_null()) {
        Some(Value::Bytes(_)) if is_long => DataType::LongVarbinary { length },
        Some(Value::Bytes(_)) => DataType::Varbinary { length },
        _ if is_long => DataType::WLongVarchar { length },
        _ if profile.binds_text => DataType::WVarchar { length },
        Some(Value::Integer(_)) => DataType::Integer,
        Some(Value::Long(_)) => DataType::BigInt,
        Some(Value::Double(_)) => DataType::Double,
        Some(Value::Decimal(_)) => DataType::Decimal { precision: 38, scale: scale.unwrap_or(0).into() },
        Some(Value::Date(_)) => DataType::Date,

        Some(Value::DateTime(_)) if !profile.binds_datetimes_as_text => DataType::Timestamp { precision: 6 },
        _ => DataType::WVarchar { length },
    }
}

pub(super) fn single(values: &[Value<'_>], profile: &Profile) -> Vec<Box<dyn InputParameter>> {
    let bind = |value: &Value<'_>| -> Box<dyn InputParameter> {
        let cell = Cell::of(value, profile);
        let data_type = data_type([value].into_iter(), cell.len(), profile);
        match cell {
            Cell::Null => Box::new(WithDataType { value: VarWCharBox::null(), data_type }),
            Cell::Text(text) => Box::new(WithDataType { value: VarWCharBox::from_vec(text), data_type }),
            Cell::Bytes(bytes) => Box::new(WithDataType { value: VarBinaryBox::from_vec(bytes), data_type }),
        }
    };
    values.iter().map(bind).collect()
}

pub(super) fn execute_arrays(
    statement: &mut Prepared<StatementImpl<'_>>,
    mut rows: &[Vec<Value<'_>>],
    profile: &Profile,
) -> SqlResult<()> {
    while let Some(first) = rows.first() {
        let (mut array, mut widths) = (Vec::new(), vec![1; first.len()]);
        for row in rows {
            let cells: Vec<Cell> = row.iter().map(|value| Cell::of(value, profile)).collect();
            let wider: Vec<usize> =
                widths.iter().zip(&cells).map(|(width, cell)| cell.len().max(*width)).collect();
            let row_bytes: usize = wider.iter().map(|width| 2 * width + 8).sum();
            if !array.is_empty()
                && (row_bytes > ARRAY_ROW_BYTES || (array.len() + 1) * row_bytes > ARRAY_BYTES)
            {
                break;
            }
            array.push(cells);
            widths = wider;
        }
        let (taken, rest) = rows.split_at(array.len());
        let describe = |(index, &width): (usize, &usize)| {
            // Only the driver knows whether a parameter that is always null is binary, and a null of text may not
            // convert to that.
            let is_unknown =
                !profile.binds_text && array.iter().all(|cells| matches!(cells[index], Cell::Null));
            let binary = is_unknown
                .then(|| statement.describe_param(index as u16 + 1).ok())
                .flatten()
                .map(|found| found.data_type)
                .filter(|found| {
                    matches!(
                        found,
                        DataType::Binary { .. } | DataType::Varbinary { .. } | DataType::LongVarbinary { .. }
                    )
                });
            let is_binary =
                binary.is_some() || array.iter().any(|cells| matches!(cells[index], Cell::Bytes(_)));
            BindParamDesc {
                buffer_desc: if is_binary {
                    BufferDesc::Binary { max_bytes: width }
                } else {
                    BufferDesc::WText { max_str_len: width }
                },
                data_type: binary
                    .unwrap_or_else(|| data_type(taken.iter().map(|row| &row[index]), width, profile)),
            }
        };
        let descriptions: Vec<_> = widths.iter().enumerate().map(describe).collect();
        let mut inserter = statement
            .column_inserter(array.len(), descriptions)
            .map_err(|error| diagnostics::classify_error(&error, profile.classify))?;
        inserter.set_num_rows(array.len());
        for index in 0..widths.len() {
            let cells = array.iter().map(|cells| &cells[index]).enumerate();
            if let Some(mut column) = inserter.column_mut(index).as_wide_text() {
                cells.for_each(|(row, cell)| {
                    column.set_cell(row, if let Cell::Text(text) = cell { Some(text) } else { None })
                });
            } else if let Some(mut column) = inserter.column_mut(index).as_binary() {
                cells.for_each(|(row, cell)| {
                    column.set_cell(row, if let Cell::Bytes(bytes) = cell { Some(bytes) } else { None })
                });
            }
        }
        diagnostics::checked_array(profile.classify, || inserter.execute().map(drop))?;
        rows = rest;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fraction_of_a_second_has_no_closing_zeros() {
        for (nanos, expected) in
            [(120_000_000, "10:20:30.12"), (100_100_000, "10:20:30.1001"), (0, "10:20:30")]
        {
            let Cell::Text(text) =
                Cell::of(&Value::Time(jiff::civil::time(10, 20, 30, nanos)), Profile::ALL[1])
            else {
                panic!()
            };
            assert_eq!(String::from_utf16_lossy(&text), expected);
        }
    }
}
