//! MySQL's binary JSON, printed as the server prints it.

use std::fmt::Write;

use bytes::Buf;
use mysql::{
    binlog::jsonb::{JsonDom, JsonScalar, Value as Binary},
    consts::ColumnType,
};
use mysql_common::io::ParseBuf;

use super::decimal::decimal;

pub(super) fn text(bytes: &[u8]) -> Option<String> {
    let mut out = String::new();
    // The server stores no bytes at all for a column that it had to fill itself.
    write(if bytes.is_empty() { Binary::Null } else { ParseBuf(bytes).parse(()).ok()? }, &mut out)?;
    Some(out)
}

fn write_text(text: &str, out: &mut String) {
    out.push_str(&serde_json::Value::from(text).to_string());
}

fn write_all<'a>(
    brackets: [char; 2],
    items: impl Iterator<Item = Option<(Option<String>, Binary<'a>)>>,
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
        write(value, out)?;
    }
    out.push(brackets[1]);
    Some(())
}

fn write(value: Binary<'_>, out: &mut String) -> Option<()> {
    match value {
        Binary::SmallArray(items) => {
            write_all(['[', ']'], items.iter().map(|item| Some((None, item.ok()?))), out)?
        }
        Binary::LargeArray(items) => {
            write_all(['[', ']'], items.iter().map(|item| Some((None, item.ok()?))), out)?
        }
        Binary::SmallObject(entries) => write_all(
            ['{', '}'],
            entries.iter().map(|entry| entry.ok().map(|(key, value)| (Some(key.value().into()), value))),
            out,
        )?,
        Binary::LargeObject(entries) => write_all(
            ['{', '}'],
            entries.iter().map(|entry| entry.ok().map(|(key, value)| (Some(key.value().into()), value))),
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
        scalar => match scalar.parse().ok()? {
            JsonDom::Scalar(JsonScalar::String(text)) => write_text(&text, out),
            other => out.push_str(&serde_json::Value::from(other).to_string()),
        },
    }
    Some(())
}
