//! The JDBC Lookup and the Static Lookup.

use pipeline_data::same_name;
use regex::regex;
use serde_json::{Map, Value as Json, json};

use super::{Chain, conversions::type_named, without_nulls};
use crate::{
    Obstacle, connection,
    context::StageContext,
    expressions::{as_operand, only_field, value_of},
    fields::{self, optional, top_level},
    settings::{Settings, no_counterpart},
};

/// A temporary field, which a later stage of the chain removes.
const SCRATCH: &str = "_lookup";

/// The names of a query's columns, if it lists them plainly.
fn selected_columns(query: &str) -> Option<Vec<&str>> {
    let select_list = regex!(r"(?is)^\s*select\s+(?:distinct\s+)?([\w\s.,]+?)\s+from\s");
    select_list
        .captures(query)?
        .get(1)?
        .as_str()
        .split(',')
        .map(|column| column.split_whitespace().last()?.rsplit('.').next())
        .collect()
}

fn cache(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Result<Option<Json>, Obstacle> {
    if !settings.flag("cacheConfig.enabled", false)? {
        settings.ignore_where(|name| name.contains("cacheConfig."));
        return Ok(None);
    }
    let unit = match settings.choice("timeUnit", "SECONDS")?.as_str() {
        "NANOSECONDS" => ("ns", 1),
        "MICROSECONDS" => ("us", 1),
        "MILLISECONDS" => ("ms", 1),
        "SECONDS" => ("s", 1),
        "MINUTES" => ("m", 1),
        "HOURS" => ("h", 1),
        "DAYS" => ("h", 24),
        other => return Err(no_counterpart("timeUnit", other)),
    };
    let ttl =
        settings.limit("expirationTime")?.map(|count| format!("{}{}", count.saturating_mul(unit.1), unit.0));
    let size = settings.limit("maxSize")?;
    if size.is_none() {
        context.note("the cache holds 100,000 keys, unless `cache.size` says otherwise");
    }
    Ok(Some(without_nulls(json!({"size": size, "ttl": ttl}))))
}

pub(super) fn jdbc(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let query = settings.needed("query")?;
    let (mut fetch, mut types, mut defaults) = (Map::new(), Map::new(), Map::new());
    for row in settings.rows("columnMappings", "columnName")? {
        let (field, kind) = (top_level(row.field("field")?)?, row.choice("dataType", "USE_COLUMN_TYPE")?);
        fetch.insert(field.clone(), row.choice("columnName", "")?.into());
        if kind != "USE_COLUMN_TYPE" {
            types.insert(optional(&field), type_named("dataType", &kind)?.into());
            let default = row.text("defaultValue").map_or("null".into(), |text| as_operand(&text));
            let value = format!("${{{} ? {} : {default}}}", value_of(SCRATCH), value_of(&field));
            defaults.insert(field, value.into());
        }
    }
    // Data Collector also fetches the columns that are not mapped.
    match selected_columns(&query) {
        _ if defaults.is_empty() && fetch.iter().all(|(field, column)| column == field) => fetch.clear(),
        Some(columns) => {
            for column in columns {
                if !fetch.values().filter_map(Json::as_str).any(|mapped| same_name(mapped, column)) {
                    fetch.entry(column).or_insert(column.into());
                }
            }
        }
        None => context.note("only the mapped columns are fetched; add any other to `fetch`"),
    }
    let on_multiple = match settings.choice("multipleValuesBehavior", "FIRST_ONLY")?.as_str() {
        "FIRST_ONLY" => "first",
        "SPLIT_INTO_MULTIPLE_RECORDS" => "split",
        other => return Err(no_counterpart("multipleValuesBehavior", other)),
    };
    let needs_a_row = settings.choice("missingValuesBehavior", "PASS_RECORD_ON")? == "SEND_TO_ERROR";
    settings.ignore(&["validateColumnMappings"]);
    context.note(
        "values are bound to the query, never pasted into it, so they cannot supply SQL or a table's name",
    );
    let mut chain = vec![json!({
        "type": "lookup", "connection": connection::jdbc(settings, context)?.0, "query": query,
        "fetch": Some(fetch).filter(|fetch| !fetch.is_empty()), "found": (!defaults.is_empty()).then_some(SCRATCH),
        "on_missing": (needs_a_row && defaults.is_empty()).then_some("error"), "on_multiple": on_multiple,
        "cache": cache(settings, context)?,
    })];
    if !defaults.is_empty() {
        chain.push(json!({"name": "defaults", "type": "expression_evaluator", "set": defaults}));
        chain.push(json!({"name": "types", "type": "type_converter", "fields": types}));
        chain.push(json!({"name": "tidy", "type": "field_remover", "fields": SCRATCH}));
    }
    Ok(chain)
}

pub(super) fn fixed(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let (lookups, values) = (settings.rows("lookups", "keyExpr")?, settings.rows("values", "key")?);
    settings.ignore(&["mode"]);
    if lookups.is_empty() || values.is_empty() {
        return Ok(Vec::new());
    }
    let line = |row: &std::rc::Rc<Settings<'_>>| {
        let value = row.fixed("value")?.unwrap_or_default();
        Ok(format!("{}\n", json!({"key": row.fixed("key")?, "value": value})))
    };
    let file = context.data_file("jsonl", values.iter().map(line).collect::<Result<_, Obstacle>>()?);
    let mut chain = Vec::new();
    for row in lookups {
        let (key, output) = (row.needed("keyExpr")?, top_level(row.field("outputFieldPath")?)?);
        let lookup = |field: &str| json!({"type": "lookup", "file": file, "match": {"key": field}, "fetch": {&output: "value"}});
        match only_field(&key) {
            Some(path) => chain.push(lookup(&fields::shortened(path)?)),
            None => chain.extend([
                json!({"name": "key", "type": "expression_evaluator", "set": {SCRATCH: key}}),
                lookup(SCRATCH),
                json!({"name": "tidy", "type": "field_remover", "fields": SCRATCH}),
            ]),
        }
    }
    Ok(chain)
}
