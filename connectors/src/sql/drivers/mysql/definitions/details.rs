//! A table's defaults, indexes and checks.

use pipeline_table::schema::TableSchema;
use regex::regex;

use super::create_table::items;
use crate::sql::core::{
    ColumnDetails, Database, IndexDetails, SqlResult, TableDetails, if_answered, plain_literal,
};

const COLUMNS: &str = "
    SELECT column_name, column_type, column_default IS NULL, column_default, extra, generation_expression
    FROM information_schema.columns WHERE table_schema = ? AND table_name = ?";

const ACTIONS: &str = "
    SELECT constraint_name, delete_rule, update_rule FROM information_schema.referential_constraints
    WHERE constraint_schema = ? AND table_name = ?";

/// The values of `enum('a','b')`.
fn labels(declared: &str) -> Vec<String> {
    let quoted =
        regex!(r"'((?:[^']|'')*)'").captures_iter(declared.strip_prefix("enum(").unwrap_or_default());
    quoted.map(|found| found[1].replace("''", "'").replace(r"\\", r"\")).collect()
}

/// An index, from its line in `SHOW CREATE TABLE`.
fn index(item: &str) -> Option<IndexDetails> {
    let found = regex!(r"^(?:(\w+) )?KEY `((?:[^`]|``)*)` \((.*)\)").captures(item)?;
    let kind = found.get(1).map_or("", |kind| kind.as_str());
    let columns = regex!(r"`((?:[^`]|``)*)`").captures_iter(&found[3]).map(|name| name[1].replace("``", "`"));
    let has_expression = regex!(r"(^|,)\(").is_match(&found[3]);
    Some(IndexDetails {
        name: found[2].replace("``", "`"),
        is_unique: kind == "UNIQUE",
        columns: columns.collect(),
        special: (has_expression || !matches!(kind, "" | "UNIQUE")).then(|| found[3].to_owned()),
    })
}

pub(super) fn details(database: &mut dyn Database, table: &TableSchema) -> SqlResult<TableDetails> {
    let subject = [table.name.schema.as_deref().into(), table.name.table.as_str().into()];
    let (is_mariadb, mut details) = (database.dialect().family() == "mariadb", TableDetails::default());
    for [name, declared, has_none, default, extra, expression] in database.texts(COLUMNS, &subject)? {
        // MariaDB gives a default as SQL. MySQL gives a constant's bare text.
        let is_sql = is_mariadb || extra.contains("DEFAULT_GENERATED") || default.starts_with("b'");
        let default = if is_sql { default } else { plain_literal(&default.replace('\\', r"\\")) };
        if extra.to_lowercase().contains("on update") {
            details.features.push(format!("ON UPDATE of {name}"));
        }
        let column = ColumnDetails {
            labels: labels(&declared),
            declared,
            holds: None,
            default: (has_none == "0").then_some(default),
            expression: Some(expression.replace(r"\'", "'")).filter(|expression| !expression.is_empty()),
        };
        details.columns.insert(name, column);
    }
    for [name, on_delete, on_update] in database.texts(ACTIONS, &subject)? {
        details.actions.insert(name, [on_delete, on_update]);
    }
    let show = format!("SHOW CREATE TABLE {}", database.table_sql(&table.name));
    let [_, statement] = if_answered(database.texts(&show, &[]))?.pop().unwrap_or_default();
    // A user with rights on single columns is not shown the statement.
    details.features.extend(statement.is_empty().then(|| "any indexes and checks".into()));
    for item in items(&statement) {
        details.indexes.extend(index(item));
        let check = regex!(r" CHECK \((.*)\)$").captures(item).map(|found| found[1].to_owned());
        details.checks.extend(check.filter(|check| !regex!(r"^json_valid\(`[^`]*`\)$").is_match(check)));
    }
    details.features.extend(statement.contains("PARTITION BY").then(|| "partitions".into()));
    Ok(details)
}
