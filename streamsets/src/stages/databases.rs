//! The JDBC Query Consumer and the JDBC Producer.

use pipeline_data::same_name;
use regex::regex;
use serde_json::{Map, Value as Json, json};

use super::{Chain, merged};
use crate::{
    Obstacle,
    connection::{self, Database},
    context::StageContext,
    expressions::{quoted, value_of},
    settings::{Settings, no_counterpart},
};

const OPERATION: &str = "sdc.operation.type";

pub(super) fn query_consumer(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let offset = regex!(r"\$\{\s*(?:OFFSET|offset)\s*\}");
    let limits_rows = regex!(r"(?i)\b(?:limit\s+[\d$]|top\s*[\d($]|fetch\s+(?:first|next)\b|rownum\b)");
    let final_order = regex!(r#"(?i)\s+order\s+by\s+[\w.\[\]"`]+(?:\s+asc)?\s*;?\s*$"#);
    settings.require_default("jdbcRecordType", "LIST_MAP")?;
    let (connection, database) = connection::jdbc(settings, context)?;
    let (mut query, column) = (settings.needed("query")?, settings.text("offsetColumn"));
    let is_incremental = settings.flag("isIncrementalMode", true)? && !context.shared.resets_offset;
    let column = if is_incremental && offset.is_match(&query) { column } else { None };
    let start = settings.text("initialOffset");
    if offset.is_match(&query) {
        // The first run's condition stays; the watermark narrows it from then on.
        let start = start.unwrap_or_else(|| context.parameter("offset", "the initial offset"));
        query = offset.replace_all(&query, regex::NoExpand(&start)).into_owned();
    }
    if column.is_none() {
        context.note("each run reads the whole result of the query");
    } else if limits_rows.is_match(&query) {
        return Err("the query limits its rows, so it would never get past the first ones".into());
    } else {
        context
            .note("the offset column must be a time or a number; the first run starts at the initial offset");
        // The query becomes a subquery, in which SQL Server allows no ORDER BY.
        if matches!(database, Database::SqlServer | Database::Unknown) && final_order.is_match(&query) {
            query = final_order.replace(&query, "").into_owned();
            context.note(
                "the query's ORDER BY is gone; to read in order, name unique columns in `incremental.key`",
            );
        }
    }
    let incremental = column.map(|column| json!({"columns": [column]}));
    Ok(vec![
        json!({"type": "sql_origin", "connection": connection, "query": query, "incremental": incremental}),
    ])
}

fn action(operation: &str) -> Result<String, Obstacle> {
    match operation {
        "INSERT" | "UPDATE" | "DELETE" => Ok(operation.to_lowercase()),
        other => Err(no_counterpart("defaultOperation", other)),
    }
}

fn strategy(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Result<Json, Obstacle> {
    let usual = action(&settings.choice("defaultOperation", "INSERT")?)?;
    let origin = context.origin_class();
    if origin.contains("CDC") || ["MysqlDSource", "SQLServerCTDSource"].contains(&origin) {
        settings.ignore(&["changeLogFormat"]);
        context.note("each change is applied by its key, so an insert updates a row that is there already");
        return Ok(json!({"strategy": "changes"}));
    }
    settings.require_default("changeLogFormat", "NONE")?;
    if usual != "insert" {
        context.note("the table needs a primary key, or the stage a `key`");
    }
    if !context.upstream.iter().any(|stage| stage.mentions(OPERATION)) {
        settings.ignore(&["unsupportedAction"]);
        return Ok(json!({"strategy": Some(usual).filter(|action| action != "insert")}));
    }
    let otherwise = match settings.choice("unsupportedAction", "DISCARD")?.as_str() {
        "DISCARD" => "skip",
        "SEND_TO_ERROR" => "error",
        "USE_DEFAULT" => &usual,
        other => return Err(no_counterpart("unsupportedAction", other)),
    };
    let stated = format!("record:attribute({})", quoted(OPERATION));
    let mut rules = vec![json!({"when": format!("${{empty {stated}}}"), "action": usual})];
    let coded = |(code, action)| json!({"when": format!("${{{stated} == '{code}'}}"), "action": action});
    rules.extend([(1, "insert"), (2, "delete"), (3, "update")].map(coded));
    Ok(json!({"strategy": "data_driven", "rules": rules, "otherwise": otherwise}))
}

/// The expression for each column whose value is not the field of the same name.
fn columns(settings: &Settings<'_>) -> Result<Map<String, Json>, Obstacle> {
    let mut columns = Map::new();
    for row in settings.rows("columnNames", "columnName")? {
        let (column, field) = (row.choice("columnName", "")?, row.field("field")?);
        if row.text("paramValue").is_some_and(|sql| sql.trim() != "?") {
            return Err(format!("the column `{column}` is computed by SQL"));
        }
        if columns.keys().any(|earlier| same_name(earlier, &field)) {
            return Err(format!("`{field}` is one column's name and another's field"));
        }
        if !same_name(&column, &field) {
            columns.insert(column, format!("${{{}}}", value_of(&field)).into());
        }
    }
    Ok(columns)
}

pub(super) fn producer(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let table = settings.text("tableName").map_or_else(|| settings.needed("tableNameTemplate"), Ok)?;
    let table = settings.text("schema").map_or(table.clone(), |schema| format!("{schema}.{table}"));
    // These settings have no effect: names are always quoted, rows are always loaded in bulk, and a refused row never
    // takes another with it.
    settings.ignore(&["encloseTableName"]);
    let (connection, _) = connection::jdbc(settings, context)?;
    let destination = json!({"type": "sql_destination", "connection": connection, "table": table});
    let destination =
        merged(merged(destination, strategy(settings, context)?), json!({"new_fields": "ignore"}));
    context.note("a value that its column would cut or round is a bad record");
    context.note("it keeps a ledger table in the database, unless `ledger` is false");
    let columns = columns(settings)?;
    if columns.is_empty() {
        return Ok(vec![destination]);
    }
    context.note("a column whose mapped field is missing gets null, not its default");
    Ok(vec![json!({"name": "columns", "type": "expression_evaluator", "set": columns}), destination])
}
