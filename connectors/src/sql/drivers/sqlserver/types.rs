//! SQL Server's types, and its values to and from ours.
//!
//! Decimals and times are sent as text, which the server converts exactly; the driver would round them.

use encoding_rs::Encoding;
use jiff::{
    SignedDuration, Span,
    civil::{Date, DateTime, Time, date},
};
use pipeline_data::{Decimal, Type, Value, Zoned};
use pipeline_table::schema::{ColumnSchema, Tick, split_type};
use tiberius::{ColumnData, ColumnType};

use crate::sql::core::{SqlError, SqlResult};

const YEAR_1: Date = date(1, 1, 1);
const YEAR_1900: Date = date(1900, 1, 1);
const LAST_DAY: Date = date(9999, 12, 31);
/// Below this, the double that the driver makes of a `money` still tells all four decimal places.
const EXACT_MONEY: f64 = (1u64 << 38) as f64;

/// Describes a column from its declared type, such as `decimal(12,2)`.
pub(super) fn describe(name: &str, native: &str) -> ColumnSchema {
    let (base, numbers) = split_type(native);
    let mut info =
        ColumnSchema { name: name.to_owned(), native: native.to_owned(), ..ColumnSchema::default() };
    let (bounds, size) = (&mut info.bounds, numbers.first().copied());
    let kind = match base.as_str() {
        "bit" => Type::Boolean,
        "tinyint" | "smallint" | "int" => Type::Integer,
        "bigint" => Type::Long,
        "decimal" | "numeric" => {
            Type::Decimal(Some((size.unwrap_or(18) as u8, numbers.get(1).map_or(0, |scale| *scale as u8))))
        }
        "money" => Type::Decimal(Some((19, 4))),
        "smallmoney" => Type::Decimal(Some((10, 4))),
        "real" | "float" => Type::Double,
        "date" => Type::Date,
        "time" => Type::Time,
        "datetime" | "smalldatetime" | "datetime2" => Type::DateTime,
        "datetimeoffset" => Type::Zoned,
        "binary" | "varbinary" | "image" | "timestamp" | "rowversion" => Type::Bytes,
        _ => Type::String,
    };
    bounds.range = match base.as_str() {
        "tinyint" => Some((0, 255)),
        "smallint" => Some((i16::MIN.into(), i16::MAX.into())),
        _ => None,
    };
    (bounds.days, bounds.fraction_digits, bounds.tick) = match base.as_str() {
        "datetime" => (Some((date(1753, 1, 1), LAST_DAY)), Some(3), Some(Tick::ThreeHundredth)),
        "smalldatetime" => (Some((YEAR_1900, date(2079, 6, 6))), Some(0), Some(Tick::Minute)),
        _ if kind.is_temporal() => (Some((YEAR_1, LAST_DAY)), Some(size.unwrap_or(7) as u8), None),
        _ => (None, None, None),
    };
    bounds.characters = if base.ends_with("char") { size.map(|size| size as usize) } else { None };
    bounds.no_nan = true;
    bounds.no_infinity = true;
    bounds.single_precision = base == "real";
    bounds.is_uuid = base == "uniqueidentifier";
    bounds.takes_uuid = bounds.is_uuid;
    info.respells =
        matches!(base.as_str(), "real" | "binary" | "char" | "nchar" | "uniqueidentifier" | "xml" | "json");
    info.kind = Some(kind);
    info
}

/// The encoding of a column that is not Unicode. `None` if the column can hold every character.
pub(super) fn code_page(column: &ColumnSchema, number: &str) -> Option<&'static Encoding> {
    if !matches!(split_type(&column.native).0.as_str(), "char" | "varchar" | "text") {
        return None;
    }
    let label = match number {
        "65001" => return None,
        "932" => "shift_jis".into(),
        "936" => "gbk".into(),
        "949" => "euc-kr".into(),
        "950" => "big5".into(),
        _ => format!("windows-{number}"),
    };
    Some(Encoding::for_label(label.as_bytes()).unwrap_or(encoding_rs::REPLACEMENT))
}

/// ISO 8601 with a `T`, which is read alike under every language and date format.
fn text(value: Value<'_>) -> std::borrow::Cow<'_, str> {
    match value {
        Value::Time(_) | Value::DateTime(_) | Value::Zoned(_) => {
            let mut text = value.into_text().replacen(' ', "T", 1);
            // The server keeps seven digits of a fraction, where we write nine.
            if let Some(point) = text.find('.').filter(|point| text.get(point + 8..point + 10) == Some("00"))
                && text[point + 1..point + 8].bytes().all(|byte| byte.is_ascii_digit())
            {
                text.replace_range(point + 8..point + 10, "");
            }
            text.into()
        }
        Value::Double(number) => format!("{number:e}").into(),
        Value::Boolean(flag) => if flag { "1" } else { "0" }.into(),
        other => other.into_text(),
    }
}

pub(super) fn parameter<'a>(value: &'a Value<'_>) -> ColumnData<'a> {
    match value.borrowed() {
        Value::Null => ColumnData::String(None),
        Value::Boolean(flag) => ColumnData::Bit(Some(flag)),
        Value::Integer(number) => ColumnData::I32(Some(number)),
        Value::Long(number) => ColumnData::I64(Some(number)),
        Value::Double(number) => ColumnData::F64(Some(number)),
        Value::Bytes(bytes) => ColumnData::Binary(Some(bytes)),
        other => ColumnData::String(Some(text(other))),
    }
}

/// The type of the column that carries values to `column` in a bulk insert. `longest` is in bytes.
pub(super) fn carrier(column: &ColumnSchema, longest: usize) -> &'static str {
    match (column.kind, longest) {
        (Some(Type::Integer | Type::Long), _) => "bigint",
        (Some(Type::Bytes), _) => "varbinary(max)",
        (_, ..=2000) => "nvarchar(2000)",
        _ => "nvarchar(max)",
    }
}

/// The library's bulk insert takes at most 65,535 bytes for a value, even in a `max` column. Parameters have no limit.
pub(super) fn fits_bulk(value: &Value<'_>) -> bool {
    const MAX_BYTES: usize = 0xffff;
    match value {
        Value::String(text) => 2 * text.len() <= MAX_BYTES,
        Value::Bytes(bytes) => bytes.len() <= MAX_BYTES,
        _ => true,
    }
}

/// A value for the [`carrier`] of `column`.
pub(super) fn carried<'a>(value: Value<'a>, column: &ColumnSchema) -> ColumnData<'a> {
    match (value, column.kind) {
        (Value::Integer(number), _) => ColumnData::I64(Some(number.into())),
        (Value::Long(number), _) => ColumnData::I64(Some(number)),
        (Value::Bytes(bytes), _) => ColumnData::Binary(Some(bytes)),
        (Value::Null, Some(Type::Integer | Type::Long)) => ColumnData::I64(None),
        (Value::Null, Some(Type::Bytes)) => ColumnData::Binary(None),
        (Value::Null, _) => ColumnData::String(None),
        (other, _) => ColumnData::String(Some(text(other))),
    }
}

fn moment(epoch: Date, days: i64, nanos: i64) -> Option<DateTime> {
    // As a duration, more than 8,000 years' days would be refused.
    let day = epoch.checked_add(Span::new().try_days(days).ok()?).ok()?;
    day.to_datetime(Time::midnight()).checked_add(SignedDuration::from_nanos(nanos)).ok()
}

fn nanos(time: tiberius::time::Time) -> i64 {
    time.increments() as i64 * 10i64.pow(9u32.saturating_sub(time.scale().into()))
}

pub(super) fn read<'a>(column: &tiberius::Column, data: &'a ColumnData<'_>) -> SqlResult<Value<'a>> {
    let from_year_1 =
        |at: tiberius::time::DateTime2| moment(YEAR_1, at.date().days().into(), nanos(at.time()));
    let is_money = matches!(column.column_type(), ColumnType::Money | ColumnType::Money4);
    let value = match data {
        ColumnData::U8(Some(number)) => Some(i32::from(*number).into()),
        ColumnData::I16(Some(number)) => Some(i32::from(*number).into()),
        ColumnData::I32(Some(number)) => Some((*number).into()),
        ColumnData::I64(Some(number)) => Some((*number).into()),
        // The number is widened through text, so that 0.1 stays 0.1.
        ColumnData::F32(Some(number)) => number.to_string().parse().ok().map(Value::Double),
        ColumnData::F64(Some(amount)) if is_money && amount.abs() < EXACT_MONEY => {
            Decimal::parse(&format!("{amount:.4}")).map(Value::Decimal)
        }
        ColumnData::F64(Some(_)) if is_money => None,
        ColumnData::F64(Some(number)) => Some((*number).into()),
        ColumnData::Bit(Some(flag)) => Some((*flag).into()),
        ColumnData::String(Some(text)) => Some((&**text).into()),
        ColumnData::Guid(Some(id)) => Some(id.to_string().into()),
        ColumnData::Binary(Some(bytes)) => Some(Value::Bytes((&**bytes).into())),
        ColumnData::Numeric(Some(number)) => Decimal::new(number.value(), number.scale()).map(Value::Decimal),
        ColumnData::Xml(Some(xml)) => Some(xml.to_string().into()),
        // Its ticks of 1/300 s are rounded to milliseconds, as the server itself prints them.
        ColumnData::DateTime(Some(at)) => {
            moment(YEAR_1900, at.days().into(), (i64::from(at.seconds_fragments()) * 10 + 1) / 3 * 1_000_000)
                .map(Value::DateTime)
        }
        ColumnData::SmallDateTime(Some(at)) => {
            moment(YEAR_1900, at.days().into(), i64::from(at.seconds_fragments()) * 60_000_000_000)
                .map(Value::DateTime)
        }
        ColumnData::Time(Some(time)) => moment(YEAR_1, 0, nanos(*time)).map(|at| Value::Time(at.time())),
        ColumnData::Date(Some(day)) => moment(YEAR_1, day.days().into(), 0).map(|at| Value::Date(at.date())),
        ColumnData::DateTime2(Some(at)) => from_year_1(*at).map(Value::DateTime),
        ColumnData::DateTimeOffset(Some(at)) => from_year_1(at.datetime2())
            .map(|utc| Value::Zoned(Zoned::from_utc(utc).at_offset(i32::from(at.offset()) * 60))),
        _ => Some(Value::Null),
    };
    let cast = if is_money { "decimal(19,4)" } else { "text" };
    value.ok_or_else(|| {
        SqlError::Failed(format!(
            "a value of `{}` cannot be read exactly; cast it to {cast} in the query",
            column.name()
        ))
    })
}

#[cfg(test)]
mod tests {
    use tiberius::{numeric::Numeric, time as tds};

    use super::*;
    use pipeline_table::conversion::convert_setting;

    /// What the server would send for a value, and the text that we read and send back.
    #[test]
    fn each_type_makes_the_round_trip_at_its_limits() {
        let (last_day, last_tick) = (tds::Date::new(3_652_058), tds::Time::new(863_999_999_999, 7));
        let noon = tds::DateTime2::new(tds::Date::new(0), tds::Time::new(43_200, 0));
        let cases = [
            ("tinyint", ColumnData::U8(Some(255)), "255"),
            ("bigint", ColumnData::I64(Some(i64::MIN)), "-9223372036854775808"),
            (
                "decimal(38,0)",
                ColumnData::Numeric(Some(Numeric::new_with_scale(10i128.pow(38) - 1, 0))),
                "99999999999999999999999999999999999999",
            ),
            (
                "decimal(38,37)",
                ColumnData::Numeric(Some(Numeric::new_with_scale(-1, 37))),
                "-0.0000000000000000000000000000000000001",
            ),
            (
                "money",
                ColumnData::Numeric(Some(Numeric::new_with_scale(i64::MAX.into(), 4))),
                "922337203685477.5807",
            ),
            ("real", ColumnData::F32(Some(0.1)), "1e-1"),
            ("float", ColumnData::F64(Some(f64::MAX)), "1.7976931348623157e308"),
            (
                "datetime",
                ColumnData::DateTime(Some(tds::DateTime::new(-53_690, 1))),
                "1753-01-01T00:00:00.003",
            ),
            ("datetime", ColumnData::DateTime(Some(tds::DateTime::new(0, 2))), "1900-01-01T00:00:00.007"),
            (
                "datetime",
                ColumnData::DateTime(Some(tds::DateTime::new(2_958_463, 25_919_999))),
                "9999-12-31T23:59:59.997",
            ),
            (
                "smalldatetime",
                ColumnData::SmallDateTime(Some(tds::SmallDateTime::new(65_535, 1439))),
                "2079-06-06T23:59:00",
            ),
            ("date", ColumnData::Date(Some(tds::Date::new(0))), "0001-01-01"),
            ("time(7)", ColumnData::Time(Some(last_tick)), "23:59:59.9999999"),
            (
                "datetime2(7)",
                ColumnData::DateTime2(Some(tds::DateTime2::new(last_day, last_tick))),
                "9999-12-31T23:59:59.9999999",
            ),
            (
                "datetimeoffset(0)",
                ColumnData::DateTimeOffset(Some(tds::DateTimeOffset::new(noon, -210))),
                "0001-01-01T08:30:00-03:30",
            ),
            (
                "uniqueidentifier",
                ColumnData::Guid(Some(uuid::Uuid::max())),
                "ffffffff-ffff-ffff-ffff-ffffffffffff",
            ),
            ("nvarchar(max)", ColumnData::String(Some("Ω\"π雪😀".into())), "Ω\"π雪😀"),
        ];
        for (native, sent, expected) in cases {
            let value = read(&tiberius::Column::new("c".into(), ColumnType::Null), &sent).expect(expected);
            assert_eq!(text(convert_setting("", value, &describe("c", native)).unwrap()), expected);
        }
    }

    #[test]
    fn money_is_exact_or_an_error() {
        let money = |amount| {
            read(&tiberius::Column::new("c".into(), ColumnType::Money), &ColumnData::F64(Some(amount)))
                .map(Value::into_owned)
        };
        assert_eq!(money(2_748_779_069_439_999.0 / 1e4).unwrap().into_text(), "274877906943.9999");
        assert!(money(9e14).is_err());
    }

    #[test]
    fn what_the_server_would_change_is_refused() {
        let cases = [
            ("datetime", "2024-01-01 00:00:00.001"),
            ("datetime", "1752-12-31 00:00:00"),
            ("smalldatetime", "2024-01-01 00:00:30"),
            ("datetime2(7)", "2024-01-01 00:00:00.00000001"),
            ("money", "0.00001"),
            ("tinyint", "256"),
            ("uniqueidentifier", "ffffffff-ffff-ffff-ffff-ffffffffffff and more"),
            ("varchar(9)", "雪"),
            ("varchar(9)", "Ω"),
        ];
        for (native, value) in cases {
            let mut column = describe("c", native);
            column.bounds.code_page = code_page(&column, "1252");
            assert!(convert_setting("", value.into(), &column).is_err(), "{native} {value}");
            assert!(!native.starts_with("varchar") || convert_setting("", "café€".into(), &column).is_ok());
        }
    }
}
