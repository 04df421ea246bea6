//! `str:` functions. Positions and lengths count characters.

use std::{borrow::Cow, ops::Range};

use pipeline_data::{Fault, Value};

use super::{Call, CallResult, Function, ParameterKind, any};

const TEXT: (&str, ParameterKind) = any("text");

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("str:length", &[TEXT], "The number of characters.", |call| Ok(characters(&call.text(0)))),
    Function::new("str:trim", &[TEXT], "Without spaces and control characters at either end.", |call| {
        let text = call.text(0);
        let start = text.len() - text.trim_start_matches(is_blank).len();
        let end = start + text[start..].trim_end_matches(is_blank).len();
        Ok(part(text, start..end))
    }),
    Function::new("str:toUpper", &[TEXT], "In capitals.", |call| Ok(call.text(0).to_uppercase().into())),
    Function::new("str:toLower", &[TEXT], "In small letters.", |call| Ok(call.text(0).to_lowercase().into())),
    Function::new(
        "str:substring",
        &[TEXT, any("from"), any("to")],
        "The characters from `from` up to, but not including, `to`, counted from 0.",
        |call| substring(call.text(0), call.count(1)?, call.count(2)?),
    ),
    Function::new("str:truncate", &[TEXT, any("length")], "The first `length` characters.", |call| {
        substring(call.text(0), 0, call.count(1)?)
    }),
    Function::new("str:indexOf", &[TEXT, any("part")], "Where `part` first starts, or -1.", |call| {
        Ok(position(call, |text, part| text.find(part)))
    }),
    Function::new("str:lastIndexOf", &[TEXT, any("part")], "Where `part` last starts, or -1.", |call| {
        Ok(position(call, |text, part| text.rfind(part)))
    }),
    Function::test("str:contains", &[TEXT, any("part")], "Whether `part` is in the text.", |text, call| {
        Ok(text.contains(&*call.text(1)))
    }),
    Function::test(
        "str:startsWith",
        &[TEXT, any("part")],
        "Whether the text starts with `part`.",
        |text, call| Ok(text.starts_with(&*call.text(1))),
    ),
    Function::test(
        "str:endsWith",
        &[TEXT, any("part")],
        "Whether the text ends with `part`.",
        |text, call| Ok(text.ends_with(&*call.text(1))),
    ),
    Function::test("str:isNullOrEmpty", &[TEXT], "Whether it is null or has no characters.", |text, _| {
        Ok(text.is_empty())
    }),
    Function::new("str:concat", &[TEXT, any("more")], "The two texts joined.", |call| {
        Ok([call.text(0), call.text(1)].concat().into())
    }),
    Function::new("str:replace", &[TEXT, any("old"), any("new")], "With every `old` replaced.", |call| {
        Ok(crate::replace_text(&call.text(0), &call.text(1), &call.text(2))?.into())
    }),
    Function::new(
        "str:replaceAll",
        &[TEXT, ("regex", ParameterKind::Regex), any("new")],
        "With every match replaced. In `new`, `$1` is a group and `\\$` a dollar sign.",
        |call| call.regex(1)?.replace_all(&call.text(0), &call.text(2)).map(Value::from),
    ),
    Function::test(
        "str:matches",
        &[TEXT, ("regex", ParameterKind::WholeRegex)],
        "Whether the whole text matches.",
        |text, call| call.regex(1)?.matches(text),
    ),
    Function::new(
        "str:regExCapture",
        &[TEXT, ("regex", ParameterKind::Regex), any("group")],
        "A group of the first match, 0 being all of it; null if there is no match.",
        |call| {
            let text = call.text(0);
            let Some(groups) = call.regex(1)?.groups(&text)? else { return Ok(Value::Null) };
            let group = groups
                .get(call.count(2)?)
                .ok_or_else(|| Fault::expression("the pattern has no such group"))?;
            Ok(group.clone().map_or(Value::Null, |range| part(text, range)))
        },
    ),
    Function::new(
        "str:split",
        &[TEXT, any("separator")],
        "A list of the pieces, trimmed, without the empty ones.",
        |call| {
            let (text, separator) = (call.text(0), call.text(1));
            Ok(Value::List(pieces(&text, &separator)?.map(|piece| piece.to_owned().into()).collect()))
        },
    ),
    Function::new(
        "str:splitKV",
        &[TEXT, any("pairSeparator"), any("keySeparator")],
        "A map from text such as `a=1&b=2`.",
        split_pairs,
    ),
];

fn is_blank(character: char) -> bool {
    character <= ' '
}

fn characters(text: &str) -> Value<'static> {
    Value::Integer(text.chars().count().try_into().unwrap_or(i32::MAX))
}

fn part(text: Cow<'_, str>, range: Range<usize>) -> Value<'_> {
    match text {
        Cow::Borrowed(text) => text[range].into(),
        Cow::Owned(text) => text[range].to_owned().into(),
    }
}

fn substring(text: Cow<'_, str>, from: usize, to: usize) -> CallResult<'_> {
    let offset = |index| text.char_indices().nth(index).map_or(text.len(), |(offset, _)| offset);
    match (offset(from), offset(to)) {
        (start, _) if start == text.len() => Ok("".into()),
        (start, end) if start <= end => Ok(part(text, start..end)),
        _ => Err(Fault::expression("`from` is after `to`")),
    }
}

fn position(call: &Call<'_, '_>, find: fn(&str, &str) -> Option<usize>) -> Value<'static> {
    let text = call.text(0);
    find(&text, &call.text(1)).map_or(Value::Integer(-1), |offset| characters(&text[..offset]))
}

fn pieces<'t>(text: &'t str, separator: &'t str) -> Result<impl Iterator<Item = &'t str>, Fault> {
    if separator.is_empty() {
        return Err(Fault::expression("the separator is empty"));
    }
    Ok(text.split(separator).map(str::trim).filter(|piece| !piece.is_empty()))
}

fn split_pairs<'a>(call: &Call<'_, 'a>) -> CallResult<'a> {
    call.context.makes_keys.set(true);
    let mut entries: Vec<(String, Value<'a>)> = Vec::new();
    for pair in pieces(&call.text(0), &call.text(1))? {
        let (key, value) = pair
            .split_once(&*call.text(2))
            .ok_or_else(|| Fault::expression("a pair has no key separator"))?;
        if entries.iter().any(|(known, _)| known == key) {
            return Err(Fault::expression("a key is repeated"));
        }
        entries.push((key.to_owned(), value.to_owned().into()));
    }
    Ok(Value::Map(entries))
}
