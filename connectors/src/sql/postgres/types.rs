//! PostgreSQL's types, and their binary forms.

use std::{error::Error, ops::Range};

use bytes::BytesMut;
use jiff::{
    SignedDuration,
    civil::{DateTime, Time},
};
use pipeline_engine::Batch;
use pipeline_expression::{Cells, Decimal, Type, Value, Zoned};
use tokio_postgres::types::{Format, FromSql, IsNull, Kind, ToSql, Type as Pg, to_sql_checked};

use super::PostgresDialect;
use crate::sql::{
    catalog::ColumnInfo,
    database::{SqlError, SqlResult},
    dialect::Dialect,
};

const EPOCH: DateTime = DateTime::constant(2000, 1, 1, 0, 0, 0, 0);
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// A type modifier counts a header of this size too.
const MODIFIER_HEADER: i32 = 4;

type Boxed = Box<dyn Error + Sync + Send>;

/// The type is given by its id, and by its schema and name.
pub(super) fn describe(name: &str, oid: u32, [schema, kind]: [&str; 2], modifier: i32) -> ColumnInfo {
    let pg = &Pg::from_oid(oid).unwrap_or(Pg::UNKNOWN);
    let quoted = |name: &str| PostgresDialect.quote(name);
    let native =
        if schema == "pg_catalog" { quoted(kind) } else { format!("{}.{}", quoted(schema), quoted(kind)) };
    let mut info = ColumnInfo { name: name.to_owned(), native, ..ColumnInfo::default() };
    let size = u32::try_from(modifier - MODIFIER_HEADER).ok();
    let kind = match *pg {
        Pg::NUMERIC => {
            info.set_decimal(size.map(|size| (size >> 16, size & 0xffff)));
            return info;
        }
        Pg::BOOL => Type::Boolean,
        Pg::INT2 | Pg::INT4 => Type::Integer,
        Pg::INT8 => Type::Long,
        Pg::FLOAT4 | Pg::FLOAT8 => Type::Double,
        Pg::BYTEA => Type::Bytes,
        Pg::DATE => Type::Date,
        Pg::TIME => Type::Time,
        Pg::TIMESTAMP => Type::DateTime,
        Pg::TIMESTAMPTZ => Type::Zoned,
        _ => Type::String,
    };
    info.kind = Some(kind);
    info.respells = (kind == Type::String && !matches!(*pg, Pg::TEXT | Pg::VARCHAR)) || *pg == Pg::FLOAT4;
    info.bounds.no_nul = true;
    info.bounds.single_precision = *pg == Pg::FLOAT4;
    info.bounds.range = (*pg == Pg::INT2).then_some((i16::MIN.into(), i16::MAX.into()));
    info.bounds.characters =
        size.filter(|_| matches!(*pg, Pg::VARCHAR | Pg::BPCHAR)).map(|size| size as usize);
    info.bounds.fraction_digits = kind.is_temporal().then(|| u8::try_from(modifier).unwrap_or(6));
    info
}

/// A parameter, sent as text for the server to parse as whatever type it expects there.
pub(super) struct Text<'a>(pub &'a Value<'a>);

impl std::fmt::Debug for Text<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0.kind())
    }
}

impl ToSql for Text<'_> {
    fn to_sql(&self, _: &Pg, out: &mut BytesMut) -> Result<IsNull, Boxed> {
        let mut text = Vec::new();
        write_text(self.0, &mut text);
        out.extend_from_slice(&text);
        Ok(if self.0.is_null() { IsNull::Yes } else { IsNull::No })
    }

    fn accepts(_: &Pg) -> bool {
        true
    }

    fn encode_format(&self, _: &Pg) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

pub(super) fn write_text(value: &Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Bytes(bytes) => out.extend_from_slice(format!("\\x{}", hex::encode(bytes)).as_bytes()),
        other => other.write_text(out),
    }
}

pub(super) struct Raw<'a>(pub &'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Pg, bytes: &'a [u8]) -> Result<Self, Boxed> {
        Ok(Self(bytes))
    }

    fn accepts(_: &Pg) -> bool {
        true
    }
}

fn is_plain_text(pg: &Pg) -> bool {
    matches!(*pg, Pg::TEXT | Pg::VARCHAR | Pg::BPCHAR | Pg::NAME | Pg::JSON)
        || matches!(pg.kind(), Kind::Enum(_))
}

pub(super) fn is_decodable(pg: &Pg) -> bool {
    let numbers = [Pg::BOOL, Pg::INT2, Pg::INT4, Pg::INT8, Pg::FLOAT4, Pg::FLOAT8, Pg::NUMERIC];
    is_plain_text(pg)
        || numbers.contains(pg)
        || [Pg::BYTEA, Pg::DATE, Pg::TIME, Pg::TIMESTAMP, Pg::TIMESTAMPTZ].contains(pg)
}

/// `None` for a date beyond the year 9999.
pub(super) fn decode<'a>(pg: &Pg, bytes: &'a [u8]) -> Option<Value<'a>> {
    let long = || bytes.try_into().ok().map(i64::from_be_bytes);
    let integer = || bytes.try_into().ok().map(i32::from_be_bytes);
    let moment = |micros: i64| EPOCH.checked_add(SignedDuration::from_micros(micros)).ok();
    let endless = |is_negative| if is_negative { "-infinity" } else { "infinity" }.into();
    Some(match *pg {
        Pg::BOOL => (bytes != [0]).into(),
        Pg::INT2 => i32::from(i16::from_be_bytes(bytes.try_into().ok()?)).into(),
        Pg::INT4 => integer()?.into(),
        Pg::INT8 => long()?.into(),
        // By way of text, so that 0.1 stays 0.1.
        Pg::FLOAT4 => Value::Double(f32::from_be_bytes(bytes.try_into().ok()?).to_string().parse().ok()?),
        Pg::FLOAT8 => f64::from_be_bytes(bytes.try_into().ok()?).into(),
        Pg::NUMERIC if let Some(number) = small_numeric(bytes) => Value::Decimal(number),
        Pg::NUMERIC => {
            let text = numeric_text(bytes)?;
            Decimal::parse(&text).map_or_else(|| text.into(), Value::Decimal)
        }
        Pg::BYTEA => Value::Bytes(bytes.into()),
        Pg::DATE => match integer()? {
            days @ (i32::MIN | i32::MAX) => endless(days < 0),
            days => Value::Date(moment(i64::from(days).checked_mul(86_400_000_000)?)?.date()),
        },
        Pg::TIME => Time::midnight()
            .checked_add(SignedDuration::from_micros(long()?))
            .map_or("24:00:00".into(), Value::Time),
        Pg::TIMESTAMP | Pg::TIMESTAMPTZ => match long()? {
            micros @ (i64::MIN | i64::MAX) => endless(micros < 0),
            micros if *pg == Pg::TIMESTAMP => moment(micros)?.into(),
            micros => Value::Zoned(Zoned::from_utc(moment(micros)?)),
        },
        _ => simdutf8::basic::from_utf8(bytes).ok()?.into(),
    })
}

/// From the text that the server prints, the same value that [`decode`] makes of the binary form.
pub(super) fn parse(kind: Option<Type>, text: &str) -> Value<'_> {
    // The server writes a year before the first as `0001 BC`, and we as the year 0.
    let moment = |text: &str| {
        let time: DateTime = text.trim_end_matches(" BC").trim_end_matches("+00").parse().ok()?;
        if text.ends_with(" BC") { time.with().year(1 - time.year()).build().ok() } else { Some(time) }
    };
    let value = match kind {
        None | Some(Type::String) => None,
        Some(Type::Boolean) => Some((text == "t").into()),
        Some(Type::Integer) => text.parse().ok().map(Value::Integer),
        Some(Type::Long) => text.parse().ok().map(Value::Long),
        Some(Type::Double) => text.parse().ok().map(Value::Double),
        Some(Type::Decimal(_)) => Decimal::parse(text).map(Value::Decimal),
        Some(Type::Bytes) => {
            text.get(2..).and_then(|digits| hex::decode(digits).ok()).map(|bytes| Value::Bytes(bytes.into()))
        }
        Some(Type::Date) => moment(text).map(|time| Value::Date(time.date())),
        Some(Type::Time) => text.parse().ok().map(Value::Time),
        Some(Type::DateTime) => moment(text).map(Value::DateTime),
        Some(Type::Zoned) => moment(text).map(|utc| Value::Zoned(Zoned::from_utc(utc))),
    };
    value.unwrap_or_else(|| text.into())
}

/// A numeric is a count, a weight, a sign and a scale, then digits in base 10,000.
fn numeric_text(bytes: &[u8]) -> Option<String> {
    let words: Vec<u16> = bytes.as_chunks().0.iter().map(|word| u16::from_be_bytes(*word)).collect();
    let [_, weight, sign, scale, digits @ ..] = &words[..] else { return None };
    let sign = match sign {
        0 => "",
        0x4000 => "-",
        0xd000 => return Some("Infinity".into()),
        0xf000 => return Some("-Infinity".into()),
        _ => return Some("NaN".into()),
    };
    let weight = i32::from(weight.cast_signed());
    let group = |place: i32| {
        format!(
            "{:04}",
            usize::try_from(weight - place).ok().and_then(|index| digits.get(index)).unwrap_or(&0)
        )
    };
    let whole: String = (0..=weight).rev().map(group).collect();
    let fraction: String = (1..=i32::from(scale.div_ceil(4))).map(|place| group(-place)).collect();
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    Some(format!("{sign}{whole}{}{}", if *scale > 0 { "." } else { "" }, &fraction[..usize::from(*scale)]))
}

/// Without going through text, for a number of up to 32 digits.
fn small_numeric(bytes: &[u8]) -> Option<Decimal> {
    let [_, weight, sign @ ([0, 0] | [0x40, 0]), [0, scale], digits @ ..] = bytes.as_chunks::<2>().0 else {
        return None;
    };
    let fraction_groups = scale.div_ceil(4);
    let groups =
        usize::try_from(i32::from(i16::from_be_bytes(*weight)) + 1 + i32::from(fraction_groups)).ok()?;
    let group = |place| digits.get(place).map_or(0, |word: &[u8; 2]| i128::from(u16::from_be_bytes(*word)));
    let padded = (groups <= 8).then(|| (0..groups).fold(0, |sum, place| sum * 10_000 + group(place)))?;
    let units = padded / 10i128.pow(u32::from(fraction_groups) * 4 - u32::from(*scale));
    Decimal::new(if sign[0] == 0 { units } else { -units }, *scale)
}

fn write_numeric(number: Decimal, out: &mut Vec<u8>) {
    let (mut units, scale) = (number.units().unsigned_abs(), u32::from(number.scale()));
    // Groups of four digits, the lowest first. The lowest is padded so that the point falls between two.
    let (mut groups, mut count) = ([0u16; 11], 0);
    let mut width = if scale % 4 == 0 { 4 } else { scale % 4 };
    while units > 0 {
        let base = 10u64.pow(width);
        let (rest, group) = match u64::try_from(units) {
            Ok(small) => ((small / base).into(), small % base),
            Err(_) => (units / u128::from(base), (units % u128::from(base)) as u64),
        };
        groups[count] = (group * 10u64.pow(4 - width)) as u16;
        (units, count, width) = (rest, count + 1, 4);
    }
    let weight = (count as i16 - 1 - scale.div_ceil(4) as i16).cast_unsigned();
    let head = [count as u16, weight, if number.units() < 0 { 0x4000 } else { 0 }, scale as u16];
    head.iter()
        .chain(groups[..count].iter().rev())
        .for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoder {
    /// The value's own type decides.
    Natural,
    Short,
    Single,
    Jsonb,
}

/// `None` for a type whose binary form we don't write.
pub(super) fn encoder(column: &ColumnInfo) -> Option<Encoder> {
    match column.native.trim_matches('"') {
        "int2" => Some(Encoder::Short),
        "float4" => Some(Encoder::Single),
        "jsonb" => Some(Encoder::Jsonb),
        "text" | "varchar" | "bpchar" | "json" => Some(Encoder::Natural),
        _ => (column.kind != Some(Type::String)).then_some(Encoder::Natural),
    }
}

/// Part of a binary `COPY`, with the header if `rows` starts the batch and the trailer if it ends it.
pub(super) fn write_binary(
    batch: &Batch,
    rows: Range<usize>,
    encoders: &[Encoder],
    out: &mut Vec<u8>,
) -> SqlResult<()> {
    let columns: Vec<Cells<'_>> = batch.columns.iter().map(|column| column.cells()).collect();
    let micros = |moment: DateTime| (moment.duration_since(EPOCH).as_micros() as i64).to_be_bytes();
    out.extend_from_slice(if rows.start == 0 { COPY_HEADER } else { b"" });
    for row in rows.clone() {
        out.extend_from_slice(&(columns.len() as i16).to_be_bytes());
        for (cells, encoder) in columns.iter().zip(encoders) {
            // The length, which stays -1 for a null.
            out.extend_from_slice(&(-1i32).to_be_bytes());
            let start = out.len();
            match (cells.get(row), encoder) {
                (Value::Null, _) => continue,
                (Value::String(text), _) => {
                    out.extend((*encoder == Encoder::Jsonb).then_some(1));
                    out.extend_from_slice(text.as_bytes());
                }
                (Value::Boolean(flag), _) => out.push(flag.into()),
                (Value::Integer(number), Encoder::Short) => out.extend((number as i16).to_be_bytes()),
                (Value::Integer(number), _) => out.extend(number.to_be_bytes()),
                (Value::Long(number), _) => out.extend(number.to_be_bytes()),
                (Value::Double(number), Encoder::Single) => out.extend((number as f32).to_be_bytes()),
                (Value::Double(number), _) => out.extend(number.to_be_bytes()),
                (Value::Decimal(number), _) => write_numeric(number, out),
                (Value::Bytes(bytes), _) => out.extend_from_slice(&bytes),
                (Value::Date(date), _) => {
                    out.extend(((date.duration_since(EPOCH.date()).as_secs() / 86_400) as i32).to_be_bytes())
                }
                (Value::Time(time), _) => out.extend(micros(EPOCH.date().to_datetime(time))),
                (Value::DateTime(moment), _) => out.extend(micros(moment)),
                (Value::Zoned(moment), _) => out.extend(micros(moment.utc())),
                (other, _) => return Err(SqlError::Failed(format!("a {} has no binary form", other.kind()))),
            }
            let length = (out.len() - start) as i32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
    }
    out.extend_from_slice(if rows.end == batch.len() { b"\xff\xff" } else { b"" });
    Ok(())
}
