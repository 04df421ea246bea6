//! PostgreSQL's types, and how their values are read and bound.

use std::sync::Arc;

use jiff::{
    SignedDuration,
    civil::{DateTime, Time},
};
use pipeline_data::{Decimal, Notation, Type, Value, Zoned, datetime_from_micros};
use pipeline_table::{
    schema::{ColumnSchema, IntervalStep, Literal},
    special_values,
};
use postgres_types::{Kind, Type as Pg};

use super::{client::Field, wire::cells};
use crate::sql::core::{SqlError, SqlResult, double_quoted};

pub(super) const EPOCH: DateTime = DateTime::constant(2000, 1, 1, 0, 0, 0, 0);
/// From 1970 to [`EPOCH`].
pub(super) const EPOCH_MICROS: i64 = 946_684_800_000_000;
/// A type modifier counts a header of this size too.
const MODIFIER_HEADER: i32 = 4;

/// Describes a column whose type has the id `oid`, and the given schema and name.
pub(super) fn describe(name: &str, oid: u32, [schema, kind]: [&str; 2], modifier: i32) -> ColumnSchema {
    let pg = &Pg::from_oid(oid).unwrap_or(Pg::UNKNOWN);

    let native = if schema == "pg_catalog" {
        double_quoted(kind)
    } else {
        format!("{}.{}", double_quoted(schema), double_quoted(kind))
    };
    let mut info = ColumnSchema {
        name: name.to_owned(),
        native,
        special_values: Some(special_values::of_postgres),
        ..ColumnSchema::default()
    };
    let size = u32::try_from(modifier.saturating_sub(MODIFIER_HEADER)).ok();
    let kind = match *pg {
        Pg::NUMERIC => {
            // The scale is the last 11 bits, with a sign.
            match size.map(|size| (size >> 16, size & 0x7ff)) {
                Some((_, scale @ 0x400..)) => {
                    info.set_decimal(None);
                    info.bounds.closing_zeros = (0x800 - scale) as usize;
                }
                size => info.set_decimal(size),
            }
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
        if matches!(*pg, Pg::VARCHAR | Pg::BPCHAR) { size.map(|size| size as usize) } else { None };
    info.bounds.fraction_digits = kind.is_temporal().then(|| u8::try_from(modifier).unwrap_or(6));
    info.bounds.takes_uuid = *pg == Pg::UUID;
    info.notation = if matches!(*pg, Pg::JSON | Pg::JSONB) { Notation::JsonText } else { Notation::Unknown };
    let part = |pg: &Pg| describe(name, pg.oid(), [pg.schema(), pg.name()], modifier);
    let literal = match (pg, pg.kind()) {
        // The elements of an array of boxes are not separated by commas.
        (&Pg::BOX_ARRAY, _) => return info,
        // These vectors are spelt without braces.
        (&Pg::INT2_VECTOR | &Pg::OID_VECTOR, _) => return info,
        (_, Kind::Array(element)) => Literal::Array(part(element)),
        (_, Kind::Range(bound) | Kind::Multirange(bound)) => Literal::Range(part(bound)),
        (&Pg::INTERVAL, _) => Literal::Interval(interval_step(modifier)),
        (&Pg::TIMETZ, _) => Literal::ZonedTime { fraction_digits: u8::try_from(modifier).unwrap_or(6) },
        (&Pg::NAME, _) => Literal::Name { bytes: 63 },
        (&Pg::CHAR, _) => Literal::Name { bytes: 1 },
        _ => return info,
    };
    with_literal(info, literal)
}

pub(super) fn with_literal(mut info: ColumnSchema, literal: Literal) -> ColumnSchema {
    if let Literal::Array(element) = &literal {
        info.notation = match (element.notation, element.kind) {
            (Notation::JsonText, _) => Notation::JsonArray,
            (_, Some(Type::Boolean)) => Notation::BooleanArray,
            (_, Some(kind)) if kind.is_numeric() => Notation::NumberArray,
            _ => Notation::TextArray,
        };
    }
    info.bounds.literal = Some(Arc::new(literal));
    info
}

/// An interval's modifier has a bit for each of its fields in the upper half, and its precision in the lower.
fn interval_step(modifier: i32) -> IntervalStep {
    use IntervalStep::*;
    let second = Second { fraction_digits: u8::try_from(modifier & 0xffff).unwrap_or(6) };
    let finest_first = [(12, second), (11, Minute), (10, Hour), (3, Day), (1, Month), (2, Year)];
    finest_first
        .into_iter()
        .find(|(bit, _)| (modifier >> 16) & (1 << bit) != 0)
        .map_or(second, |(_, step)| step)
}

pub(super) fn write_text(value: &Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Bytes(bytes) => out.extend_from_slice(format!("\\x{}", hex::encode(bytes)).as_bytes()),
        Value::Date(date) if date.year() < 1 => write_before_christ((*date).into(), "", out),
        Value::DateTime(moment) if moment.year() < 1 => write_before_christ(*moment, "", out),
        Value::Zoned(moment) if moment.local().year() < 1 => write_before_christ(moment.utc(), "+00", out),
        other => other.write_text(out),
    }
}

/// Our year 0 is the server's `0001 BC`.
fn write_before_christ(moment: DateTime, zone: &str, out: &mut Vec<u8>) {
    let (year, era) = if moment.year() < 1 { (1 - moment.year(), " BC") } else { (moment.year(), "") };
    let text = format!("{year:04}-{:02}-{:02} {}{zone}{era}", moment.month(), moment.day(), moment.time());
    out.extend_from_slice(text.as_bytes());
}

/// The type, if its values are read in their binary form. Any other value comes as the text that the server prints.
pub(super) fn read_in_binary(oid: u32) -> Option<Pg> {
    let numbers = [Pg::BOOL, Pg::INT2, Pg::INT4, Pg::INT8, Pg::FLOAT4, Pg::FLOAT8, Pg::NUMERIC];
    let others = [Pg::BYTEA, Pg::DATE, Pg::TIME, Pg::TIMESTAMP, Pg::TIMESTAMPTZ];
    Pg::from_oid(oid).filter(|pg| numbers.contains(pg) || others.contains(pg))
}

/// `binary` has what [`read_in_binary`] gives for each column.
pub(super) fn decode_row<'a>(
    row: &'a [u8],
    fields: &[Field],
    binary: &[Option<Pg>],
) -> SqlResult<Vec<Value<'a>>> {
    // The values are filled in place, and text bypasses `decode`, since moving a new value is most of the cost of
    // decoding.
    let mut values: Vec<Value<'_>> = std::iter::repeat_with(Value::default).take(fields.len()).collect();
    for (index, (value, cell)) in values.iter_mut().zip(cells(row)).enumerate() {
        let Some(bytes) = cell else { continue };
        if binary[index].is_none()
            && let Ok(text) = simdutf8::basic::from_utf8(bytes)
        {
            *value = text.into();
            continue;
        }
        *value = binary[index].as_ref().and_then(|pg| decode(pg, bytes)).ok_or_else(|| {
            SqlError::Failed(format!(
                "a value of `{}` is out of our range; cast it to text in a query",
                fields[index].name
            ))
        })?;
    }
    Ok(values)
}

/// `None` for a date beyond the year 9999.
fn decode<'a>(pg: &Pg, bytes: &'a [u8]) -> Option<Value<'a>> {
    let long = || bytes.try_into().ok().map(i64::from_be_bytes);
    let integer = || bytes.try_into().ok().map(i32::from_be_bytes);
    let moment = |micros: i64| datetime_from_micros(micros.checked_add(EPOCH_MICROS)?);
    let endless = |is_negative| if is_negative { "-infinity" } else { "infinity" }.into();
    Some(match *pg {
        Pg::BOOL => (bytes != [0]).into(),
        Pg::INT2 => i32::from(i16::from_be_bytes(bytes.try_into().ok()?)).into(),
        Pg::INT4 => integer()?.into(),
        Pg::INT8 => long()?.into(),
        // The number is widened through text, so that 0.1 stays 0.1.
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
        _ => return None,
    })
}

/// Parses the text that the server prints into the same value that [`decode`] makes of the binary form.
pub(super) fn parse(kind: Option<Type>, text: &str) -> Value<'_> {
    let moment = |text: &str| -> Option<DateTime> {
        let Some(early) = text.strip_suffix(" BC") else { return text.trim_end_matches("+00").parse().ok() };
        // The year is changed first, since it decides whether there is a 29th of February.
        let (year, rest) = early.trim_end_matches("+00").split_once('-')?;
        format!("{:+07}-{rest}", 1 - year.parse::<i32>().ok()?).parse().ok()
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

/// Decodes a numeric of up to 32 digits without going through text.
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
