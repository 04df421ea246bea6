//! MySQL's binary JSON, printed as the server prints it.

use std::fmt::Write;

use bytes::Buf;
use mysql::{
    binlog::jsonb::{JsonDom, JsonScalar, Value as Binary},
    consts::ColumnType,
};
use mysql_common::io::ParseBuf;

use super::decimal::decimal;

const TIMES: [ColumnType; 4] = [
    ColumnType::MYSQL_TYPE_DATE,
    ColumnType::MYSQL_TYPE_TIME,
    ColumnType::MYSQL_TYPE_DATETIME,
    ColumnType::MYSQL_TYPE_TIMESTAMP,
];

/// What a value may still take. A damaged document can contain itself, and so have no end.
#[derive(Clone, Copy)]
struct Room {
    depth: usize,
    /// The length that the whole text cannot pass.
    length: usize,
}

pub(super) fn text(bytes: &[u8]) -> Option<String> {
    let mut out = String::new();
    // The server stores no bytes at all for a column that it had to fill itself.
    write(
        if bytes.is_empty() { Binary::Null } else { ParseBuf(bytes).parse(()).ok()? },
        Room { depth: 256, length: 16 * bytes.len() + 512 },
        &mut out,
    )?;
    Some(out)
}

fn write_text(text: &str, out: &mut String) {
    out.push_str(&serde_json::Value::from(text).to_string());
}

fn write_all<'a>(
    brackets: [char; 2],
    items: impl Iterator<Item = Option<(Option<String>, Binary<'a>)>>,
    room: Room,
    out: &mut String,
) -> Option<()> {
    out.push(brackets[0]);
    for (index, item) in items.enumerate() {
        let (key, value) = item?;
        out.push_str(if index > 0 { ", " } else { "" });
        if let Some(key) = key {
            write_text(&key, out);
            out.push_str(": ");
        }
        write(value, room, out)?;
    }
    out.push(brackets[1]);
    Some(())
}

fn write(value: Binary<'_>, room: Room, out: &mut String) -> Option<()> {
    let room = Room { depth: room.depth.checked_sub(1).filter(|_| out.len() <= room.length)?, ..room };
    match value {
        Binary::SmallArray(items) => {
            write_all(['[', ']'], items.iter().map(|item| Some((None, item.ok()?))), room, out)?
        }
        Binary::LargeArray(items) => {
            write_all(['[', ']'], items.iter().map(|item| Some((None, item.ok()?))), room, out)?
        }
        Binary::SmallObject(entries) => write_all(
            ['{', '}'],
            entries.iter().map(|entry| entry.ok().map(|(key, value)| (Some(key.value().into()), value))),
            room,
            out,
        )?,
        Binary::LargeObject(entries) => write_all(
            ['{', '}'],
            entries.iter().map(|entry| entry.ok().map(|(key, value)| (Some(key.value().into()), value))),
            room,
            out,
        )?,
        Binary::F64(number) => {
            let (plain, short) = (number.to_string(), format!("{number:e}"));
            let exponent: i32 = short.split_once('e')?.1.parse().ok()?;
            if exponent >= -15 && (exponent < 15 || plain.contains('.')) {
                write!(out, "{plain}{}", if plain.contains('.') { "" } else { ".0" }).ok()?;
            } else {
                out.push_str(&short);
            }
        }
        Binary::Opaque(opaque) if opaque.value_type() == ColumnType::MYSQL_TYPE_NEWDECIMAL => {
            let mut bytes = opaque.data_raw();
            let (precision, scale) = (bytes.try_get_u8().ok()?, bytes.try_get_u8().ok()?);
            out.push_str(&decimal(&mut bytes, precision.into(), scale.into())?);
        }
        // The library cannot negate the lowest number, which no time is.
        Binary::Opaque(opaque)
            if TIMES.contains(&opaque.value_type())
                && opaque.data_raw().starts_with(&i64::MIN.to_le_bytes()) =>
        {
            return None;
        }
        scalar => match scalar.parse().ok()? {
            JsonDom::Scalar(JsonScalar::String(text)) => write_text(&text, out),
            other => out.push_str(&serde_json::Value::from(other).to_string()),
        },
    }
    Some(())
}
