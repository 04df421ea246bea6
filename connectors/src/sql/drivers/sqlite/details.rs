//! A table's defaults, indexes and checks. Checks and generated columns stand only in the text of its statement.

use pipeline_data::{Type, same_name};
use pipeline_table::schema::{TableSchema, find_column};
use regex::regex;

use crate::sql::core::{ColumnDetails, Database, IndexDetails, SqlResult, TableDetails};

const INDEXES: &str = "
    SELECT i.name, i.\"unique\", (SELECT json_group_array(name) FROM pragma_index_info(i.name) WHERE name IS NOT NULL),
        CASE WHEN i.partial OR EXISTS (SELECT 1 FROM pragma_index_info(i.name) WHERE name IS NULL)
            THEN (SELECT substr(sql, instr(sql, '(')) FROM sqlite_schema WHERE name = i.name) END
    FROM pragma_index_list(?) i WHERE i.origin <> 'pk' ORDER BY i.seq DESC";

/// Each bracket within the definition of a column or a constraint: that definition's first word, the word before the
/// bracket, and what the bracket holds.
fn brackets(statement: &str) -> Vec<[&str; 3]> {
    let tokens =
        regex!(r#"(?s)--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|\[[^\]]*\]|[\w$]+|[(),]"#);
    let (mut found, mut depth, mut first, mut last, mut start) = (Vec::new(), 0, None, "", 0);
    for token in tokens.find_iter(statement).filter(|token| !token.as_str().starts_with(['-', '/'])) {
        match (token.as_str(), depth) {
            ("(", 1) => start = token.end(),
            (")", 2) => found.push([first.unwrap_or_default(), last, &statement[start..token.start()]]),
            (",", 1) => first = None,
            (word, 1) => {
                last = word;
                first.get_or_insert(word.trim_matches(['"', '`', '[', ']', '\'']));
            }
            _ => {}
        }
        depth += i32::from(token.as_str() == "(") - i32::from(token.as_str() == ")");
    }
    found
}

/// A column with no type may hold only numbers or only bytes, and one of times may hold numbers, whose unit is unknown.
fn held_type(database: &mut dyn Database, table: &TableSchema, column: &str) -> SqlResult<Option<Type>> {
    if find_column(&table.columns, column)
        .is_none_or(|column| column.kind.is_some_and(|kind| !kind.is_temporal()))
    {
        return Ok(None);
    }
    let (column, table) = (database.quote(column), database.table_sql(&table.name));
    let found = database.texts(
        &format!("SELECT DISTINCT typeof({column}) FROM {table} WHERE {column} IS NOT NULL ORDER BY 1"),
        &[],
    )?;
    Ok(match found.iter().map(|[kind]| kind.as_str()).collect::<Vec<_>>()[..] {
        ["integer"] => Some(Type::Long),
        ["real"] | ["integer", "real"] => Some(Type::Double),
        ["blob"] => Some(Type::Bytes),
        _ => None,
    })
}

pub(super) fn details(database: &mut dyn Database, table: &TableSchema) -> SqlResult<TableDetails> {
    let (subject, mut details) = ([table.name.table.as_str().into()], TableDetails::default());
    let given = |text: String| Some(text).filter(|text| !text.is_empty());
    let [statement] = database
        .texts("SELECT sql FROM sqlite_schema WHERE type = 'table' AND name = ?", &subject)?
        .pop()
        .unwrap_or_default();
    let brackets = brackets(&statement);
    let after = |word: &'static str| brackets.iter().filter(move |[_, before, _]| same_name(before, word));
    details.checks = after("check").map(|[.., condition]| (*condition).to_owned()).collect();
    for [name, declared, default] in
        database.texts("SELECT name, type, dflt_value FROM pragma_table_xinfo(?)", &subject)?
    {
        let expression =
            after("as").find(|[column, ..]| same_name(column, &name)).map(|[.., text]| (*text).to_owned());
        let holds = held_type(database, table, &name)?;
        details.columns.insert(
            name,
            ColumnDetails { declared, default: given(default), expression, holds, labels: Vec::new() },
        );
    }
    for [name, is_unique, columns, special] in database.texts(INDEXES, &subject)? {
        let columns: Vec<String> = serde_json::from_str(&columns).unwrap_or_default();
        let name = if name.starts_with("sqlite_") {
            format!("{}_{}_key", table.name.table, columns.join("_"))
        } else {
            name
        };
        details.indexes.push(IndexDetails {
            name,
            is_unique: is_unique == "1",
            columns,
            special: given(special),
        });
    }
    for [id, on_delete, on_update] in
        database.texts("SELECT id, on_delete, on_update FROM pragma_foreign_key_list(?)", &subject)?
    {
        details.actions.insert(id, [on_delete, on_update]);
    }
    Ok(details)
}
