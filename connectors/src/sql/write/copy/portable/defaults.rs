//! Reads a column's default, if it is one that every database has: a constant, the time, or a new UUID.

use pipeline_data::{Conversion, Type, Value};
use regex::regex;

use crate::sql::core::{DefaultValue, PortableType};

pub(super) enum Translated {
    Null,
    Value(DefaultValue),
    Unknown,
}

/// The expression without its casts and its outer brackets.
fn bare(mut sql: &str) -> &str {
    loop {
        let cast = regex!(r#"(?s)^(.*)::[\w ."]+(\(\d+(,\d+)?\))?[\w ]*(\[\])*$"#).captures(sql);
        let inner = cast.and_then(|found| found.get(1)).map(|inner| inner.as_str());
        match inner.or_else(|| sql.strip_prefix('(')?.strip_suffix(')')) {
            Some(inner) => sql = inner.trim(),
            None => return sql,
        }
    }
}

fn parse(sql: &str, has_backslash_escapes: bool) -> Option<DefaultValue> {
    let now = regex!(
        r"(?ix)^((current_timestamp|localtimestamp|now|utc_timestamp|(transaction|statement|clock)_timestamp)(\(\d?\))?
            | datetime\('now'\) | timezone\('utc'::text,\ now\(\)\) | (now\(\)|current_timestamp)\ at\ time\ zone\ 'utc')$"
    );
    Some(if let Some(found) = regex!(r"(?s)^(?:_utf8\w*)?'((?:[^']|'')*)'$").captures(sql) {
        let text = found[1].replace("''", "'");
        let unescaped =
            regex!(r"\\(.)").replace_all(&text, |escape: &regex::Captures<'_>| match &escape[1] {
                "n" => "\n".to_owned(),
                "r" => "\r".to_owned(),
                other => other.to_owned(),
            });
        DefaultValue::Text(if has_backslash_escapes { unescaped.into_owned() } else { text })
    } else if let Some(found) = regex!(r"^b'([01]{1,63})'$").captures(sql) {
        DefaultValue::Text(i64::from_str_radix(&found[1], 2).ok()?.to_string())
    } else if regex!(r"(?i)^([-+]?\d+(\.\d+)?|true|false)$").is_match(sql) {
        DefaultValue::Text(sql.to_lowercase())
    } else if now.is_match(sql) {
        DefaultValue::Now
    } else if regex!(r"(?i)^(current_date(\(\))?|curdate\(\)|date\('now'\))$").is_match(sql) {
        DefaultValue::Today
    } else {
        regex!(r"(?i)^(\w+\.)?(gen_random_uuid|uuid_generate_v[14]|uuidv[47]|uuid)\(\)$")
            .is_match(sql)
            .then_some(DefaultValue::NewUuid)?
    })
}

/// The default as a column of this type would take it.
fn fitted(value: DefaultValue, kind: &PortableType) -> Option<DefaultValue> {
    use {DefaultValue::*, PortableType::*};
    match (value, kind) {
        (DefaultValue::Text(text), Plain(kind)) => {
            // An instant is stored in UTC where a database has no type for it.
            let value = Conversion::to(*kind).value(text.as_str().into()).ok()?;
            match value {
                Value::Boolean(flag) => Some(Boolean(flag)),
                Value::Bytes(_) | Value::Null => None,
                Value::Zoned(moment) => {
                    Some(DefaultValue::Text(Value::DateTime(moment.utc()).into_text().into_owned()))
                }
                Value::Double(number) if !number.is_finite() => None,
                other if kind.is_numeric() => Some(Number(other.into_text().into_owned())),
                other => Some(DefaultValue::Text(other.into_text().into_owned())),
            }
        }
        (DefaultValue::Text(text), Array) => (text == "{}").then(|| DefaultValue::Text("[]".into())),
        (DefaultValue::Text(_), BinaryUuid) => None,
        (Now | Today, Plain(Type::Date)) => Some(Today),
        (value @ (Now | Today), Plain(Type::DateTime | Type::Zoned))
        | (value @ NewUuid, Uuid | PortableType::Text { .. })
        | (value @ DefaultValue::Text(_), _)
        | (value, Given(_)) => Some(value),
        _ => None,
    }
}

pub(super) fn translate(sql: &str, kind: &PortableType, has_backslash_escapes: bool) -> Translated {
    let sql = bare(sql.trim());
    if sql.eq_ignore_ascii_case("null") {
        return Translated::Null;
    }
    parse(sql, has_backslash_escapes)
        .and_then(|value| fitted(value, kind))
        .map_or(Translated::Unknown, Translated::Value)
}
