//! MySQL's types, and its values to and from ours.

use std::sync::Arc;

use jiff::civil::{Date, DateTime, Time};
use mysql::{
    Value as Stored,
    consts::{ColumnFlags, ColumnType},
};
use pipeline_data::{Decimal, Notation, Type, Value, Zoned};
use pipeline_table::{
    schema::{ColumnSchema, Literal, split_type},
    special_values,
};

const BINARY_CHARACTER_SET: u16 = 63;

/// A table's column, from its type as `SHOW COLUMNS` gives it.
pub(super) fn describe_declared(name: &str, declared: &str) -> ColumnSchema {
    let (base, numbers) = split_type(declared);
    let (size, unsigned) = (numbers.first().copied(), declared.contains(" unsigned"));
    let mut info = ColumnSchema {
        name: name.to_owned(),
        native: declared.to_owned(),
        special_values: Some(special_values::of_mysql),
        ..ColumnSchema::default()
    };
    let base = base.split(' ').next().unwrap_or_default();
    let bits = match base {
        "tinyint" => 8,
        "smallint" => 16,
        "mediumint" => 24,
        "int" => 32,
        "bigint" => 64,
        "bit" => size.unwrap_or(1),
        _ => 0,
    };
    let kind = match base {
        "decimal" => {
            info.set_decimal(size.zip(numbers.get(1).copied()));
            return info;
        }
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "bit" if bits > 0 => {
            let highest = (1i128 << (bits - u32::from(!unsigned && base != "bit"))) - 1;
            info.bounds.range = Some((if unsigned || base == "bit" { 0 } else { -highest - 1 }, highest));
            info.bounds.is_flag = bits <= 8 && size == Some(1);
            if highest > i64::MAX.into() { Type::Decimal(Some((20, 0))) } else { Type::Long }
        }
        "year" => {
            info.bounds.range = Some((1901, 2155));
            Type::Long
        }
        // If a float has a scale, the server rounds it as it does a decimal.
        "float" | "double" if numbers.len() == 2 => {
            info.set_decimal(size.zip(numbers.get(1).copied()));
            info.bounds.is_floating = true;
            info.bounds.single_precision = base == "float";
            return info;
        }
        "float" | "double" => Type::Double,
        "date" => Type::Date,
        "time" => Type::Time,
        "datetime" => Type::DateTime,
        "timestamp" => Type::Zoned,
        _ if base.ends_with("blob") || base.ends_with("binary") || base == "vector" || is_geometry(base) => {
            Type::Bytes
        }
        _ => Type::String,
    };
    info.kind = Some(kind);
    info.respells = matches!(base, "float" | "binary")
        || (kind == Type::String && base != "varchar" && !base.ends_with("text"));
    info.bounds.no_nan = true;
    info.bounds.no_infinity = true;
    info.bounds.single_precision = base == "float";
    info.bounds.labels = matches!(base, "enum" | "set").then(|| declared.to_owned());
    info.bounds.characters = if base.ends_with("char") { size.map(|size| size as usize) } else { None };
    info.bounds.fraction_digits = kind.is_temporal().then(|| size.unwrap_or(0) as u8);
    info.bounds.takes_uuid = base == "uuid" || (base.ends_with("binary") && size == Some(16));
    if base == "json" {
        info.notation = Notation::JsonText;
        info.bounds.literal = Some(Arc::new(Literal::JsonOfDoubles));
    }
    info
}

fn is_geometry(base: &str) -> bool {
    base.starts_with("geom") || matches!(base.trim_start_matches("multi"), "point" | "linestring" | "polygon")
}

/// A column of a result. `TINYINT(1)` is a number, since it can hold 5.
pub(super) fn describe_result(column: &mysql::Column) -> ColumnSchema {
    use ColumnType::*;
    let unsigned = column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let mut info = ColumnSchema { name: column.name_str().into_owned(), ..ColumnSchema::default() };
    if column.flags().intersects(ColumnFlags::ENUM_FLAG | ColumnFlags::SET_FLAG) {
        info.bounds.labels = Some(String::new());
    }
    info.kind = Some(match column.column_type() {
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            let scale = u32::from(column.decimals());
            // The length counts the sign and the point.
            info.set_decimal(Some((
                column.column_length().saturating_sub(u32::from(!unsigned) + u32::from(scale > 0)).max(1),
                scale,
            )));
            return info;
        }
        MYSQL_TYPE_BIT => {
            info.native = "bit".into();
            if column.column_length() < 64 { Type::Long } else { Type::Decimal(Some((20, 0))) }
        }
        MYSQL_TYPE_LONGLONG if unsigned => Type::Decimal(Some((20, 0))),
        MYSQL_TYPE_LONGLONG => Type::Long,
        MYSQL_TYPE_LONG if unsigned => Type::Long,
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_YEAR => {
            Type::Integer
        }
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => Type::Double,
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => Type::Date,
        MYSQL_TYPE_TIME => Type::Time,
        MYSQL_TYPE_DATETIME => Type::DateTime,
        MYSQL_TYPE_TIMESTAMP => Type::Zoned,
        MYSQL_TYPE_JSON => {
            info.notation = Notation::JsonText;
            Type::String
        }
        MYSQL_TYPE_NULL => Type::String,
        _ if column.character_set() == BINARY_CHARACTER_SET => Type::Bytes,
        _ => Type::String,
    });
    info
}

/// Converts a value from the server. A zero date, or a time outside the day, fits no [`Value`], and so comes as text.
pub(super) fn read<'a>(stored: &'a Stored, column: &ColumnSchema) -> Value<'a> {
    let whole = |number: i128| match column.kind {
        Some(Type::Integer) if let Ok(small) = number.try_into() => Value::Integer(small),
        Some(Type::Long) if let Ok(long) = number.try_into() => Value::Long(long),
        _ => Decimal::new(number, 0).into(),
    };
    let as_text = || stored.as_sql(true).trim_matches('\'').to_owned().into();
    match *stored {
        Stored::NULL => Value::Null,
        Stored::Int(number) => whole(number.into()),
        Stored::UInt(number) => whole(number.into()),
        // The number is widened through text, so that 0.1 stays 0.1.
        Stored::Float(number) => number.to_string().parse::<f64>().ok().into(),
        Stored::Double(number) => number.into(),
        Stored::Bytes(ref bytes) if column.native == "bit" => {
            whole(bytes.iter().fold(0, |sum, byte| sum << 8 | i128::from(*byte)))
        }
        Stored::Bytes(ref bytes) => match (std::str::from_utf8(bytes), column.kind) {
            (Err(_), _) | (_, Some(Type::Bytes)) => Value::Bytes(bytes.into()),
            (Ok(text), Some(Type::Decimal(_))) => Decimal::parse(text).map_or(text.into(), Value::Decimal),
            (Ok(text), _) => text.into(),
        },
        Stored::Date(year, month, day, hour, minute, second, micros) => {
            match (
                DateTime::new(
                    year as i16,
                    month as i8,
                    day as i8,
                    hour as i8,
                    minute as i8,
                    second as i8,
                    micros as i32 * 1000,
                ),
                column.kind,
            ) {
                (Err(_), _) => as_text(),
                (Ok(moment), Some(Type::Date)) => Value::Date(moment.date()),
                (Ok(moment), Some(Type::Zoned)) => Value::Zoned(Zoned::from_utc(moment)),
                (Ok(moment), _) => moment.into(),
            }
        }
        Stored::Time(false, 0, hour, minute, second, micros) => {
            Time::new(hour as i8, minute as i8, second as i8, micros as i32 * 1000)
                .map_or_else(|_| as_text(), Value::Time)
        }
        Stored::Time(is_negative, days, hour, minute, second, micros) => {
            let (sign, hours) = (if is_negative { "-" } else { "" }, days * 24 + u32::from(hour));
            let fraction = if micros > 0 { format!(".{micros:06}") } else { String::new() };
            format!("{sign}{hours:02}:{minute:02}:{second:02}{fraction}").into()
        }
    }
}

pub(super) fn parameter(value: &Value<'_>) -> Stored {
    let moment = |date: Date, time: Time| {
        let (hour, minute, second) = (time.hour() as u8, time.minute() as u8, time.second() as u8);
        Stored::Date(
            date.year() as u16,
            date.month() as u8,
            date.day() as u8,
            hour,
            minute,
            second,
            time.subsec_nanosecond() as u32 / 1000,
        )
    };
    match value {
        Value::Null => Stored::NULL,
        Value::Boolean(flag) => Stored::Int((*flag).into()),
        Value::Integer(number) => Stored::Int((*number).into()),
        Value::Long(number) => Stored::Int(*number),
        Value::Double(number) => Stored::Double(*number),
        Value::Decimal(number)
            if number.scale() == 0
                && let Ok(whole) = number.units().try_into() =>
        {
            Stored::UInt(whole)
        }
        Value::Bytes(bytes) => Stored::Bytes(bytes.to_vec()),
        Value::DateTime(local) => moment(local.date(), local.time()),
        Value::Zoned(zoned) => moment(zoned.utc().date(), zoned.utc().time()),
        other => Stored::Bytes(other.borrowed().into_text().into_owned().into_bytes()),
    }
}

/// An instant is written in UTC. While the session is in another zone, instants arrive here as its local times.
pub(super) fn write_text(value: &Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Boolean(flag) => out.push(b'0' + u8::from(*flag)),
        Value::Zoned(zoned) => Value::DateTime(zoned.utc()).write_text(out),
        other => other.write_text(out),
    }
}
