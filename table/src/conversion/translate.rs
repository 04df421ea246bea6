//! Translates the values whose plain conversion to their column's type would mean something else, or fail.
//!
//! A record is converted when it is spooled and again when it is delivered, so translating a result again must not
//! change it.

use pipeline_api::Result;
use pipeline_data::{
    Column, ColumnBuilder, Conversion, Converted, Decimal, Failure, Fault, Notation, Type, Value, column_type,
};
use uuid::Uuid;

use crate::schema::{ColumnSchema, Literal};

/// As seconds since 1970 this is the year 2286, and as milliseconds April 1970.
const MIN_CERTAIN_MILLIS: u64 = 10_000_000_000;

/// The field's values, ready to be converted to the column's type. Most fields need nothing, and are not copied.
pub(super) fn translate(field: &Column, column: &ColumnSchema) -> Converted {
    let found = column_type(&field.values);
    let may_be = |kind| found.is_none_or(|found| found == kind);
    let may_be_a_list = || {
        let texts = field.cells().as_text();
        texts.is_none_or(|texts| texts.iter().flatten().any(|text| text.trim_start().starts_with('[')))
    };
    if column.notation == Notation::JsonText
        && !matches!(field.notation, Notation::Unknown | Notation::JsonText)
    {
        return translate_each(field, |value| Ok(to_document(value, field.notation)));
    }
    match (column.bounds.literal.as_deref(), column.kind) {
        (Some(Literal::Array(element)), _) if may_be_a_list() => {
            translate_each(field, |value| to_array(value, element))
        }
        (Some(&Literal::Money { point, .. }), _) if point != Some('.') => {
            translate_each(field, |value| Ok(to_money(value, point)))
        }
        (_, Some(Type::String)) if column.bounds.takes_uuid && may_be(Type::Bytes) => {
            translate_each(field, uuid_to_text)
        }
        (_, Some(Type::Bytes)) if column.bounds.takes_uuid && may_be(Type::String) => {
            translate_each(field, uuid_to_bytes)
        }
        (_, Some(Type::DateTime | Type::Zoned)) if may_be(Type::Long) || may_be(Type::Integer) => {
            translate_each(field, refuse_doubtful_millis)
        }
        _ => Converted { values: field.values.clone(), failures: Vec::new() },
    }
}

fn translate_each<'a>(
    field: &'a Column,
    translate: impl Fn(Value<'a>) -> Result<Value<'a>, Fault>,
) -> Converted {
    let (cells, mut failures) = (field.cells(), Vec::new());
    let translated = (0..field.values.len()).map(|row| {
        translate(cells.get(row)).map_err(|fault| failures.push(Failure { row, fault })).unwrap_or_default()
    });
    Converted { values: ColumnBuilder::collect(None, translated), failures }
}

/// A value as a JSON document. Numbers, lists and maps are left alone, since their text is their JSON.
fn to_document(value: Value<'_>, notation: Notation) -> Value<'_> {
    if !matches!(value, Value::String(_) | Value::Boolean(_)) {
        return value;
    }
    let mut json = Vec::new();
    notation.write_json(&value, &mut json);
    String::from_utf8(json).ok().into()
}

/// A list, or the JSON of one, as a PostgreSQL array. Other text is taken to be an array already.
fn to_array<'a>(value: Value<'a>, element: &ColumnSchema) -> Result<Value<'a>, Fault> {
    let json = value.as_str().filter(|text| text.trim_start().starts_with('['));
    match json.and_then(|text| Value::parse_json(text.as_bytes()).ok()).unwrap_or(value) {
        Value::List(items) => {
            let mut text = String::new();
            write_array(items, element, &mut text)?;
            Ok(text.into())
        }
        value @ (Value::Null | Value::String(_)) => Ok(value),
        other => Err(Fault::new(
            "conversion",
            format!("the column holds arrays, and a {} is not a list", other.kind()),
        )),
    }
}

fn write_array(items: Vec<Value<'_>>, element: &ColumnSchema, out: &mut String) -> Result<(), Fault> {
    out.push('{');
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(','));
        match item {
            Value::Null => out.push_str("NULL"),
            Value::List(inner) if element.notation != Notation::JsonText => write_array(inner, element, out)?,
            item => {
                let text = element_text(item, element)?;
                out.extend(["\"", &text.replace('\\', "\\\\").replace('"', "\\\""), "\""]);
            }
        }
    }
    out.push('}');
    Ok(())
}

/// Text is left for the server to parse, as it is in an array that was given as text.
fn element_text(item: Value<'_>, element: &ColumnSchema) -> Result<String, Fault> {
    let item = match (item, element.kind, element.bounds.literal.as_deref()) {
        (item, ..) if element.notation == Notation::JsonText => to_document(item, Notation::JsonValue),
        (item, _, Some(&Literal::Money { point, .. })) => to_money(item, point),
        (item, ..) if element.bounds.takes_uuid => uuid_to_text(item)?,
        (item @ Value::String(_), ..) | (item, None, _) => item,
        (item, Some(kind @ (Type::DateTime | Type::Zoned)), _) => {
            Conversion::to(kind).value(refuse_doubtful_millis(item)?)?
        }
        (item, Some(kind), _) => Conversion::to(kind).value(item)?,
    };
    Ok(match item {
        Value::Bytes(bytes) => format!("\\x{}", hex::encode(bytes)),
        other => other.into_text().into_owned(),
    })
}

/// A plain number, with the decimal point of the database's locale.
fn to_money(value: Value<'_>, point: Option<char>) -> Value<'_> {
    let Some(number) = Decimal::parse(value.borrowed().into_text().trim()) else { return value };
    number.trimmed().to_string().replace('.', &point.unwrap_or('.').to_string()).into()
}

fn uuid_to_text(value: Value<'_>) -> Result<Value<'_>, Fault> {
    Ok(match &value {
        Value::Bytes(bytes) if let Ok(uuid) = Uuid::from_slice(bytes) => uuid.to_string().into(),
        _ => value,
    })
}

fn uuid_to_bytes(value: Value<'_>) -> Result<Value<'_>, Fault> {
    let uuid = value.as_str().and_then(|text| Uuid::try_parse(text).ok());
    Ok(uuid.map_or(value, |uuid| Value::Bytes(uuid.as_bytes().to_vec().into())))
}

/// A whole number in a column of times counts milliseconds. This refuses a small number, which more likely counts
/// seconds, and a number such as 20240131120000, which more likely spells a time.
fn refuse_doubtful_millis(value: Value<'_>) -> Result<Value<'_>, Fault> {
    let number = match value {
        Value::Integer(number) => number.into(),
        Value::Long(number) => number,
        _ => 0,
    };
    let has_14_digits = (10_i64.pow(13)..10_i64.pow(14)).contains(&number);
    if has_14_digits && jiff::civil::DateTime::strptime("%Y%m%d%H%M%S", number.to_string()).is_ok() {
        let cause = "the number may spell a time or count milliseconds; with a type_converter, make it a string for the first, or a datetime for the second";
        return Err(Fault::new("conversion", cause));
    }
    if number == 0 || number.unsigned_abs() >= MIN_CERTAIN_MILLIS {
        return Ok(value);
    }
    Err(Fault::new(
        "conversion",
        "the number may count seconds or milliseconds since 1970; multiply seconds by 1000 in an expression, or convert milliseconds with a type_converter",
    ))
}
