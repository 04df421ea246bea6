//! Describes and reads a result.

use std::mem::ManuallyDrop;

use odbc_api::{
    Cursor, DataType, Error, Nullable, ResultSetMetadata,
    buffers::{BufferDesc, ColumnarDynBuffer},
};
use pipeline_data::{Conversion, Decimal, Type, Value};
use pipeline_table::schema::ColumnSchema;

use super::profile::Profile;
use crate::sql::core::RowSink;

const BLOCK_BYTES: usize = 4 << 20;
const MAX_BLOCK_ROWS: usize = 4096;
/// A column that may be longer is read in pieces.
const MAX_BUFFER_WIDTH: usize = 32_000;
/// Enough for any number or time, whatever size the driver gives it.
const SCALAR_WIDTH: usize = 140;

pub(super) struct ResultColumn {
    pub info: ColumnSchema,
    /// The size of a buffer for one value, in UTF-16 units or bytes. `None` if the value must be read in pieces.
    width: Option<usize>,
    /// Set if the value is fetched as a double and not as text, since ODBC asks a driver to print only 15 of its
    /// digits.
    is_double: bool,
}

pub(super) fn describe(
    result: &mut impl ResultSetMetadata,
    profile: &Profile,
) -> Result<Vec<ResultColumn>, Error> {
    let count = result.num_result_cols()?.unsigned_abs();
    (1..=count)
        .map(|place| Ok(column(&result.col_name(place)?, result.col_data_type(place)?, profile)))
        .collect()
}

fn column(name: &str, declared: DataType, profile: &Profile) -> ResultColumn {
    use DataType::*;
    let (mut info, mut width) = (ColumnSchema::of(name, Type::String), Some(SCALAR_WIDTH));
    let kind = match declared {
        Bit => Type::Boolean,
        // Any of these types may be unsigned.
        TinyInt | SmallInt | Integer | BigInt => Type::Long,
        Float { .. } | Double if profile.hides_decimals => Type::Decimal(None),
        Float { .. } | Real | Double => Type::Double,
        Numeric { precision, scale } | Decimal { precision, scale } => {
            // With no declared size, PostgreSQL's driver makes one up.
            let is_declared = precision > 0 && !(profile.is_psqlodbc() && (precision, scale) == (28, 6));
            info.set_decimal(match u32::try_from(scale) {
                Ok(scale) if is_declared => Some((precision as u32, scale)),
                _ => None,
            });
            return ResultColumn { info, width: Some(SCALAR_WIDTH.max(precision + 2)), is_double: false };
        }
        Date => Type::Date,
        Time { precision } | Timestamp { precision } => {
            info.bounds.fraction_digits = u8::try_from(precision).ok();
            if matches!(declared, Time { .. }) { Type::Time } else { Type::DateTime }
        }
        Binary { length } | Varbinary { length } => {
            width = length.map(usize::from);
            Type::Bytes
        }
        Char { length } | WChar { length } | Varchar { length } | WVarchar { length } => {
            info.bounds.characters = length.map(usize::from);
            info.respells = matches!(declared, Char { .. } | WChar { .. });
            // A character may take two units.
            width = length.map(|length| SCALAR_WIDTH.max(2 * length.get()));
            Type::String
        }
        _ => {
            width = None;
            if matches!(declared, LongVarbinary { .. }) { Type::Bytes } else { Type::String }
        }
    };
    info.kind = Some(kind);
    info.bounds.single_precision = declared == Real;
    // A single-precision float is better read as text, in which 0.1 stays 0.1.
    let is_double = kind == Type::Double && declared != Real && !profile.fetches_doubles_as_text;
    ResultColumn { info, width: width.filter(|width| *width <= MAX_BUFFER_WIDTH), is_double }
}

/// Text that isn't of its column's type, such as a zero date, stays text.
fn parse(units: &[u16], kind: Option<Type>) -> Value<'static> {
    let text = String::from_utf16_lossy(units);
    let has_offset = || text.get(19..).is_some_and(|rest| rest.contains(['+', '-']));
    let convert = |kind| {
        Conversion::to(kind)
            .value(text.as_str().into())
            .ok()
            .filter(|value| !value.is_null())
            .map(Value::into_owned)
    };
    let value = match kind {
        None | Some(Type::String) => None,
        Some(Type::Decimal(_)) => {
            Decimal::parse(&text).map(Value::Decimal).or_else(|| convert(Type::Decimal(None)))
        }
        Some(Type::Long) => convert(Type::Long).or_else(|| convert(Type::Decimal(None))),
        Some(Type::DateTime) if has_offset() => convert(Type::Zoned),
        Some(kind) => convert(kind),
    };
    value.unwrap_or_else(|| text.into())
}

/// Fetches in blocks, unless a column has no limit: ODBC can read such a value only a row at a time.
pub(super) fn stream(
    cursor: impl Cursor,
    columns: &[ResultColumn],
    sink: &mut RowSink<'_>,
) -> Result<(), Error> {
    let is_binary = |column: &ResultColumn| column.info.kind == Some(Type::Bytes);
    let buffer = |column: &ResultColumn| {
        let width = column.width?;
        Some(if column.is_double {
            BufferDesc::F64 { nullable: true }
        } else if is_binary(column) {
            BufferDesc::Binary { max_bytes: width }
        } else {
            BufferDesc::WText { max_str_len: width }
        })
    };
    let mut values = Vec::with_capacity(columns.len());
    // After an error the cursor is left open, since the library panics if it will not close.
    if let Some(buffers) = columns.iter().map(buffer).collect::<Option<Vec<_>>>() {
        let row_bytes: usize = buffers.iter().map(BufferDesc::bytes_per_row).sum();
        let block = ColumnarDynBuffer::try_from_descs(
            (BLOCK_BYTES / row_bytes.max(1)).clamp(1, MAX_BLOCK_ROWS),
            buffers,
        )?;
        let mut cursor = ManuallyDrop::new(cursor.bind_buffer(block)?);
        'blocks: while let Some(block) = cursor.fetch_with_truncation_check(true)? {
            for row in 0..block.num_rows() {
                values.clear();
                values.extend(columns.iter().enumerate().map(|(index, column)| {
                    match block.column(index).as_wide_text() {
                        Some(texts) => {
                            texts.get(row).map_or(Value::Null, |units| parse(units, column.info.kind))
                        }
                        None if let Some(doubles) = block.column(index).as_nullable_slice::<f64>() => {
                            doubles.get(row).copied().into()
                        }
                        None => block
                            .column(index)
                            .as_binary()
                            .and_then(|all| all.get(row))
                            .map_or(Value::Null, |bytes| Value::Bytes(bytes.to_vec().into())),
                    }
                }));
                if !sink(&values) {
                    break 'blocks;
                }
            }
        }
        drop(ManuallyDrop::into_inner(cursor));
        return Ok(());
    }
    let (mut cursor, mut units, mut bytes) = (ManuallyDrop::new(cursor), Vec::new(), Vec::new());
    while let Some(mut row) = cursor.next_row()? {
        values.clear();
        for (column, place) in columns.iter().zip(1..) {
            values.push(if column.is_double {
                let mut double = Nullable::<f64>::null();
                row.get_data(place, &mut double)?;
                double.into_opt().into()
            } else if is_binary(column) {
                if row.get_binary(place, &mut bytes)? {
                    Value::Bytes(bytes.clone().into())
                } else {
                    Value::Null
                }
            } else if row.get_wide_text(place, &mut units)? {
                parse(&units, column.info.kind)
            } else {
                Value::Null
            });
        }
        if !sink(&values) {
            break;
        }
    }
    drop(ManuallyDrop::into_inner(cursor));
    Ok(())
}
