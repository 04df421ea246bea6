//! Most expressions carry over unchanged. This module adapts the few that would mean something else, and builds new
//! ones.

use pipeline_expression::{Piece, functions, pieces};
use regex::{Captures, Regex, regex};
use serde_json::Value as Json;

use crate::{Obstacle, context::StageContext, dates};

/// Matches a string literal, the start of a call, or a name.
pub(crate) fn token_pattern() -> &'static Regex {
    regex!(r#"(?s)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\w+(?::\w+)?\s*\(|\w+"#)
}

fn attribute_call() -> &'static Regex {
    regex!(r#"record:attribute(OrDefault)?\(\s*["']([^"']+)["']\s*(\))?"#)
}

fn call_by_position() -> &'static Regex {
    regex!(r#"record:\w+\(\s*["']/?\["#)
}

fn time_call() -> &'static Regex {
    regex!(r"time:(?:extract\w*From|createDate|trim)")
}

pub(crate) fn each_text(value: &mut Json, change: &mut dyn FnMut(&mut String)) {
    match value {
        Json::String(text) => change(text),
        Json::Array(items) => items.iter_mut().for_each(|item| each_text(item, change)),
        Json::Object(entries) => entries.values_mut().for_each(|entry| each_text(entry, change)),
        _ => {}
    }
}

pub(crate) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

/// The text inside a token, if the token is a string literal.
pub(crate) fn unquoted(token: &str) -> Option<String> {
    Some(
        regex!(r"\\(.)")
            .replace_all(token.strip_prefix(['\'', '"'])?.strip_suffix(['\'', '"'])?, "$1")
            .into_owned(),
    )
}

/// Rewrites a whole template so that it can stand inside an expression.
pub(crate) fn as_operand(template: &str) -> String {
    let operand = |piece| match piece {
        Piece::Text(text) => quoted(text),
        Piece::Expression(whole) => whole[2..whole.len() - 1].trim().to_owned(),
    };
    let operands = pieces(template).unwrap_or(vec![Piece::Text(template)]).into_iter().map(operand);
    operands.reduce(|all, next| format!("str:concat({all}, {next})")).unwrap_or("''".into())
}

/// The name in `${NAME}`.
pub(crate) fn only_name(template: &str) -> Option<&str> {
    Some(regex!(r"^\$\{\s*([^\W\d]\w*)\s*\}$").captures(template)?.get(1)?.as_str())
}

/// The path in `${record:value('/path')}`.
pub(crate) fn only_field(template: &str) -> Option<&str> {
    let field_call = regex!(r#"^\$\{\s*record:value\(\s*["'](/[^"'\\]+)["']\s*\)\s*\}$"#);
    Some(field_call.captures(template)?.get(1)?.as_str())
}

/// The call that reads a field, given as a name or a path.
pub(crate) fn value_of(field: &str) -> String {
    format!("record:value({})", quoted(&crate::fields::path_of(field)))
}

/// Like [`value_of`], for a field that may be missing.
pub(crate) fn optional_value_of(field: &str) -> String {
    format!("record:value({})", quoted(&format!("{}?", crate::fields::path_of(field))))
}

/// Adapts the expressions of a converted stage, and notes the differences that remain.
pub(crate) fn adapt(stage: &mut Json, context: &mut StageContext<'_>) -> Result<(), Obstacle> {
    let mut is_by_position = false;
    each_text(stage, &mut |text| {
        // The loader reports a template that cannot be parsed.
        let Ok(parts) = pieces(text) else { return };
        let adapted = parts.into_iter().map(|piece| match piece {
            Piece::Text(text) => text.to_owned(),
            Piece::Expression(expression) => {
                is_by_position |= call_by_position().is_match(expression);
                check_calls(expression, context);
                check_empty_text(expression, context);
                check_missing_columns(expression, context);
                check_operators(expression, context);
                let expression = dates::with_full_zones(expression, |short, full| {
                    context
                        .note(format!("the zone `{short}` is now `{full}`, which is what Java takes it for"))
                });
                attribute_call()
                    .replace_all(&expression, |call: &Captures<'_>| attribute(call, context))
                    .into_owned()
            }
        });
        *text = adapted.collect();
    });
    if is_by_position { Err(crate::fields::BY_POSITION.into()) } else { Ok(()) }
}

fn check_calls(expression: &str, context: &mut StageContext<'_>) {
    for token in token_pattern().captures_iter(expression) {
        let Some(name) = token[0].strip_suffix('(').map(str::trim_end) else { continue };
        if name.contains(':') && functions().all(|function| function.name != name) {
            context.note(format!("there is no function `{name}` here; rewrite the expression that calls it"));
        } else if regex!(r"^(?:pipeline|job):(?:id|name|title)$").is_match(name) {
            context.note(format!("`{name}` gives the pipeline file's name"));
        } else if name == "record:id" {
            context.note("`record:id` gives the record's file and line, not Data Collector's id");
        } else if name == "time:millisecondsToDateTime" && reads_a_field(expression) {
            context.note("`time:millisecondsToDateTime` gives null for a null, and not the start of 1970");
        }
    }
    if time_call().is_match(expression) {
        context.note("`time:` functions read dates strictly, take `SSS` as a fraction, and default to UTC");
    }
}

fn check_empty_text(expression: &str, context: &mut StageContext<'_>) {
    let comparison = regex!(r#"value\([^()]*\)\s*(?:[=!]=|eq|ne)\s*(?:''|""|null\b|NULL\b)"#);
    if comparison.is_match(expression) && context.upstream.iter().any(|stage| stage.reads_cells()) {
        context.note("an empty cell now equals null, and not `''`; test for either with `empty`");
    }
}

fn reads_a_field(expression: &str) -> bool {
    regex!(r"record:(?:value|attribute)|f:(?:value|getSibling)").is_match(expression)
}

/// A read is left strict, since only the user knows whether a missing column is expected or is a broken feed.
fn check_missing_columns(expression: &str, context: &mut StageContext<'_>) {
    let is_strict = regex!(r#"record:value\(\s*(?:'/[^']*[^'?]'|"/[^"]*[^"?]"|\w)"#).is_match(expression);
    if is_strict && context.upstream.iter().any(|stage| stage.has_fixed_fields()) {
        context.note(
            "reading a column that the input lacks stops the run; for a null, end its path in `?`, as in record:value('/name?')",
        );
    }
}

/// Null is not turned back into 0, since that is seldom what the author wanted for an empty amount.
fn check_operators(expression: &str, context: &mut StageContext<'_>) {
    // Each literal text becomes `''`, so that a path's `/` is not taken for a division.
    let bare = token_pattern().replace_all(expression, |token: &Captures<'_>| {
        if token[0].starts_with(['\'', '"']) { "''".to_owned() } else { token[0].to_owned() }
    });
    // A `-` before a number, with no operand to its left, is only that number's sign.
    let bare = regex!(r"([(,=<>?:{]\s*)-(\d)").replace_all(&bare, "$1$2");
    let divides = regex!(r"[/%]|\b(?:div|mod)\b").is_match(&bare);
    if divides {
        context.note(
            "division by zero is an error, and a decimal quotient is not rounded to its dividend's places",
        );
    }
    if !reads_a_field(expression) {
        return;
    }
    if divides || bare.contains(['+', '-', '*']) || bare.contains("math:") {
        context.note(
            "arithmetic on a null, a missing field or `''` gives null; where that should count as 0, read the field with record:valueOrDefault('/name', 0)",
        );
        context.note("arithmetic on text gives an exact decimal, and no double");
    }
    let orderings = regex!(r"(\d\s*)?(?:[<>]=?|\b[lg][te]\b)(\s*\d)?");
    if orderings.captures_iter(&bare).any(|found| found.get(1).or(found.get(2)).is_none()) {
        context.note(
            "ordering two texts is a bad record where their order as numbers differs, as for '9' and '10'",
        );
    }
}

/// Translates a call that reads a header attribute. The origins set other attributes than Data Collector's did, and an
/// attribute that is not set reads as null.
fn attribute(call: &Captures<'_>, context: &mut StageContext<'_>) -> String {
    let (name, origin) = (&call[2], context.origin_class());
    let is_whole_call = call.get(1).is_none() && call.get(3).is_some();
    let as_setting = format!(r#""attributeToSet":{}"#, Json::from(name));
    if context.upstream.iter().chain([&context.stage]).any(|stage| stage.mentions(&as_setting)) {
        return call[0].to_owned();
    }
    match (origin, name) {
        ("SpoolDirDSource", "file" | "filename") => {}
        // The converted destination's own rules read this attribute, in case a script sets it.
        (_, "sdc.operation.type") if context.stage.class() == "JdbcDTarget" => {}
        ("TableJdbcDSource", "jdbc.tables") => return call[0].replace(name, "table"),
        ("AmazonS3DSource", "Name") if is_whole_call => {
            return "str:replaceAll(record:attribute('file'), '^s3://[^/]+/', '')".into();
        }
        ("PostgresCDCDSource" | "MysqlDSource", "table" | "schema" | "operation") => {}
        _ => {
            context.note(format!("no converted stage before it sets the attribute `{name}`, so that is null"))
        }
    }
    call[0].to_owned()
}
