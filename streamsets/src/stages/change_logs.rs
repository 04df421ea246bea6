//! The PostgreSQL CDC Client and the MySQL Binary Log origin.

use serde_json::{Value as Json, json};

use super::{
    Chain,
    tables::{TableSelection, from_like},
};
use crate::{connection, context::StageContext, settings::Settings};

const OPERATIONS: [&str; 3] = ["INSERT", "UPDATE", "DELETE"];

pub(super) fn postgres(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let mut selection = TableSelection::default();
    for row in settings.rows("schemaTableConfigs", "table")? {
        selection.add(&row, &row.list("table"), "excludePattern")?;
    }
    if selection.tables.is_empty() {
        selection.tables.push("*".into());
        context.note("it reads the tables of the default schema only");
    }
    let mut chain = vec![selection.stage("cdc_origin", &connection::jdbc(settings, context)?.0)?];
    let wanted = settings.list("postgresChangeTypes");
    if !wanted.is_empty() && !OPERATIONS.iter().all(|operation| wanted.iter().any(|it| it == operation)) {
        let tests =
            wanted.iter().map(|it| format!("record:attribute('operation') == '{}'", it.to_lowercase()));
        let condition = format!("${{{}}}", Vec::from_iter(tests).join(" || "));
        chain.push(json!({"name": "operations", "type": "filter", "when": condition}));
    }
    context
        .note("it makes a slot of its own, with pgoutput; drop Data Collector's, which holds back the log");
    settings.ignore(&[
        "slot",
        "removeSlotOnClose",
        "decoderValue",
        "minVersion",
        "replicationType",
        "startValue",
    ]);
    with_new_layout(chain, &["/change", "/xid", "/nextlsn"], context)
}

pub(super) fn mysql(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let names = |key| {
        let list = settings.fixed(key)?.unwrap_or_default();
        let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        Ok::<Vec<String>, String>(names.map(from_like).collect())
    };
    let mut selection = TableSelection { tables: names("includeTables")?, exclude: names("ignoreTables")? };
    let databases = || selection.tables.iter().filter_map(|table| Some(table.split_once('.')?.0));
    if databases().any(|database| database.contains('*')) {
        return Err("`includeTables` has a pattern for the database, which must be one name here".into());
    }
    let named = databases().next().map(str::to_owned);
    let connection = if settings.peek("hostname").is_some() {
        let database =
            named.unwrap_or_else(|| context.parameter("database", "the database whose tables are read"));
        let (host, port) = (settings.needed("hostname")?, settings.text("port").unwrap_or("3306".into()));
        let tls = if settings.flag("useSsl", false)? { "?sslmode=require" } else { "" };
        let url = format!("mysql://{host}:{port}/{database}{tls}");
        let name = connection::name_for(&url);
        connection::register(connection::with_options(url, settings, context)?, &name, context)
    } else {
        connection::jdbc(settings, context)?.0
    };
    if selection.tables.is_empty() {
        selection.tables.push("*".into());
        context.note("it reads the tables of one database, not of the whole server");
    }
    settings.ignore(&["serverId"]);
    let layout = ["/Data", "/OldData", "/Type", "/Table", "/Database", "/Timestamp", "/Offset"];
    with_new_layout(vec![selection.stage("cdc_origin", &connection)?], &layout, context)
}

/// Notes that the records have another layout, and checks the later stages for `old_fields`. A stage that reads such a
/// field would find it missing, and carry on with a null.
fn with_new_layout(mut chain: Vec<Json>, old_fields: &[&str], context: &mut StageContext<'_>) -> Chain {
    context.note("the first run reads a snapshot of the tables, and then the changes that follow it");
    context.note("a record is the row itself; its `schema`, `table` and `operation` are attributes, which no file shows");
    let readers = context.all.iter().filter(|stage| old_fields.iter().any(|field| stage.names_field(field)));
    let readers: Vec<&str> = readers.filter(|stage| !stage.is_origin).map(|stage| &*stage.name).collect();
    if !readers.is_empty() {
        chain.push(json!({
            "name": "layout",
            "type": "placeholder",
            "was": format!("the layout of Data Collector's change records, such as `{}`", old_fields[0]),
            "advice": format!("adapt {} to records that are plain rows, and remove this stage", crate::names::listed(readers)),
        }));
    }
    Ok(chain)
}
