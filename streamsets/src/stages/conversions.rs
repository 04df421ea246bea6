//! The processors that give a value another type or encoding.

use serde_json::{Value as Json, json};

use super::{Chain, in_layers, shapes, without_nulls};
use crate::{
    Obstacle,
    context::StageContext,
    dates,
    expressions::value_of,
    fields::optional,
    names::listed,
    settings::{Settings, no_counterpart},
};

/// The name of the type that corresponds to one of Data Collector's.
pub(super) fn type_named(key: &str, name: &str) -> Result<&'static str, Obstacle> {
    Ok(match name {
        "BOOLEAN" => "boolean",
        "BYTE" | "SHORT" | "INTEGER" => "integer",
        "LONG" => "long",
        "FLOAT" | "DOUBLE" => "double",
        "DECIMAL" => "decimal",
        "STRING" => "string",
        "BYTE_ARRAY" => "bytes",
        "DATE" => "date",
        "TIME" => "time",
        "DATETIME" => "datetime",
        "ZONED_DATETIME" => "zoned_datetime",
        other => return Err(no_counterpart(key, other)),
    })
}

/// The date pattern, and whether it is one of Data Collector's stock patterns.
fn date_format(row: &Settings<'_>) -> Result<(String, bool), Obstacle> {
    let stock = match row.choice("dateFormat", "YYYY_MM_DD")?.as_str() {
        "OTHER" => return Ok((row.needed("otherDateFormat")?, false)),
        "YYYY_MM_DD" => "yyyy-MM-dd",
        "DD_MM_YYYY" => "dd-MMM-yyyy",
        "YYYY_MM_DD_HH_MM_SS" => "yyyy-MM-dd HH:mm:ss",
        "YYYY_MM_DD_HH_MM_SS_SSS" => "yyyy-MM-dd HH:mm:ss.SSS",
        "YYYY_MM_DD_HH_MM_SS_SSS_Z" => "yyyy-MM-dd HH:mm:ss.SSS Z",
        "YYYY_MM_DD_T_HH_MM_Z" => "yyyy-MM-dd'T'HH:mm'Z'",
        "YYYY_MM_DD_T_HH_MM_SS_SSS_Z" => "yyyy-MM-dd'T'HH:mm:ss.SSS'Z'",
        other => return Err(no_counterpart("dateFormat", other)),
    };
    Ok((stock.into(), true))
}

/// Data Collector's DATE and TIME are datetimes under another name, and hold whatever their pattern reads.
fn moment(wanted: &str, row: &Settings<'_>, context: &mut StageContext<'_>) -> Result<Json, Obstacle> {
    let (format, is_stock) = date_format(row)?;
    dates::check_for_reading(&format)?;
    let to = if dates::has_date_and_time(&format) { "datetime" } else { wanted };
    if to != wanted {
        context.note(format!("a {wanted} that is read by `{format}` is a `datetime`, so as to lose nothing"));
    }
    if to != "datetime" {
        context.note(format!("a datetime is cut to its {to}, and a number of milliseconds is a bad record"));
    } else if !is_stock {
        context.note("with a `format`, a number is read by it too, and not as milliseconds");
    }
    // The stock patterns need no `format`, and without one a number is still read as milliseconds.
    if is_stock {
        context.note("a date in any other unambiguous spelling is read too");
    }
    Ok(
        json!({"to": to, "format": (!is_stock).then_some(format), "rounding": (to != "datetime").then_some("down")}),
    )
}

fn conversion(row: &Settings<'_>, context: &mut StageContext<'_>) -> Result<Json, Obstacle> {
    let target = row.choice("targetType", "INTEGER")?;
    let to = type_named("targetType", &target)?;
    if ["BYTE", "SHORT", "FLOAT"].contains(&target.as_str()) {
        context.note(format!("{target} is `{to}` here, which holds more"));
    }
    let mut details = json!({"to": to});
    match to {
        "integer" | "long" | "double" | "decimal" => {
            details["locale"] =
                row.choice("dataLocale", "en,US")?.replace("en,US", "en").replace(',', "-").into();
            if let ("decimal", Some(scale @ 0..)) = (to, row.number("scale")?) {
                details["to"] = format!("decimal(38,{scale})").into();
                let rounding =
                    row.choice("decimalScaleRoundingStrategy", "ROUND_UNNECESSARY")?.to_lowercase();
                details["rounding"] =
                    rounding.strip_prefix("round_").filter(|it| *it != "unnecessary").into();
            }
        }
        "date" | "time" | "datetime" => details = moment(to, row, context)?,
        "zoned_datetime" => {
            context.note(
                "a time with an offset is read, but not one with a zone's name such as `[Europe/Paris]`",
            );
            if row.choice("zonedDateTimeFormat", "ISO_ZONED_DATE_TIME")? == "OTHER" {
                details["format"] = row.needed("otherZonedDateTimeFormat")?.into();
            }
            let zone = row.text("zonedDateTimeTargetTimeZone").filter(|zone| zone != "UTC");
            details["zone"] = zone.as_deref().map(|zone| dates::full_zone(zone).unwrap_or(zone)).into();
        }
        "string" => {
            row.require_default("treatInputFieldAsDate", "false")?;
            row.require_default("encoding", "UTF-8")?;
            context.note("`format` applies to every date or time that becomes text, with a zone or without");
            details["format"] = date_format(row)?.0.into();
        }
        "boolean" => context
            .note("`yes`, `on` and `1` are true, and an unknown word or another number is a bad record"),
        _ => {}
    }
    row.ignore(&["dataLocale", "scale", "decimalScaleRoundingStrategy", "treatInputFieldAsDate", "encoding"]);
    row.ignore_where(|name| name.contains("ateFormat") || name.contains("DateTime"));
    let details = without_nulls(details);
    let is_plain = details.as_object().is_some_and(|settings| settings.len() == 1);
    Ok(if is_plain { details["to"].clone() } else { details })
}

/// A rule that cannot be converted becomes a placeholder at its own place in the chain, so that the other rules are
/// kept.
fn by_field(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let (mut chain, mut fields) = (Vec::new(), Vec::new());
    let rows = settings.rows("fieldTypeConverterConfigs", "fields")?;
    for row in &rows {
        match row.fields("fields").and_then(|names| Ok((names, conversion(row, context)?))) {
            Ok((names, to)) => fields.extend(names.iter().map(|field| (optional(field), to.clone()))),
            Err(obstacle) if rows.len() == 1 => return Err(obstacle),
            Err(obstacle) => {
                chain.extend(in_layers("type_converter", "fields", std::mem::take(&mut fields)));
                chain.push(json!({
                    "name": "rule",
                    "type": "placeholder",
                    "was": format!("the conversion of {}, in which {obstacle}", listed(row.list("fields"))),
                    "advice": "replace it with a type_converter or an expression that does its work",
                    "source": row.take_all(),
                }));
            }
        }
    }
    chain.extend(in_layers("type_converter", "fields", fields));
    Ok(chain)
}

pub(super) fn type_converter(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let mut chain = Vec::new();
    if settings.choice("convertBy", "BY_FIELD")? == "BY_TYPE" {
        // Each rule gets its own stage, since a rule may convert what the previous rule made.
        for row in settings.rows("wholeTypeConverterConfigs", "sourceType")? {
            let source = type_named("sourceType", &row.choice("sourceType", "")?)?;
            context.note("a value's type is the one that it has here: JSON gives longs and decimals");
            chain.push(json!({"type": "type_converter", "types": {source: conversion(&row, context)?}}));
        }
    } else {
        chain = by_field(settings, context)?;
    }
    settings.ignore(&["fieldTypeConverterConfigs", "wholeTypeConverterConfigs"]);
    if !chain.is_empty() {
        context.note(
            "conversion is exact: `12abc`, 30 February or a lost fraction is a bad record, and blank is null",
        );
    }
    Ok(chain)
}

pub(super) fn json_parser(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    context.note("a number with a fraction is an exact decimal, and blank text is null");
    let field = settings.field("fieldPathToParse")?;
    let parser = json!({"type": "json_parser", "field": field, "required_fields": [field]});
    if settings.needed("parsedFieldPath")? == "/" {
        return Ok(vec![parser, shapes::as_record(&field)?]);
    }
    let into = Some(settings.field("parsedFieldPath")?).filter(|into| *into != field);
    Ok(vec![super::merged(parser, json!({"into": into}))])
}

pub(super) fn base64_encoder(settings: &Settings<'_>, _: &mut StageContext<'_>) -> Chain {
    let (field, result) = (settings.field("originFieldPath")?, settings.field("resultFieldPath")?);
    let encoded =
        format!("${{base64:encodeBytes({}, {})}}", value_of(&field), settings.flag("urlSafe", false)?);
    Ok(vec![
        json!({"type": "expression_evaluator", "set": {&result: encoded}, "required_fields": [field]}),
        json!({"name": "bytes", "type": "type_converter", "fields": {result: "bytes"}}),
    ])
}

pub(super) fn base64_decoder(settings: &Settings<'_>, _: &mut StageContext<'_>) -> Chain {
    let (field, result) = (settings.field("originFieldPath")?, settings.field("resultFieldPath")?);
    let [copied, decoded] = [value_of(&field), format!("base64:decodeBytes({})", value_of(&result))];
    let set = |operand| json!({&result: format!("${{{operand}}}")});
    // The field may hold bytes, which an expression would take as text by encoding them once more.
    Ok(vec![
        json!({"name": "copy", "type": "expression_evaluator", "set": set(copied), "required_fields": [field]}),
        json!({"name": "text", "type": "type_converter", "fields": {&result: "string"}}),
        json!({"type": "expression_evaluator", "set": set(decoded)}),
    ])
}
