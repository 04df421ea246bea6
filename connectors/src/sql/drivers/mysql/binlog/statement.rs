//! What a statement in the log means for the tables that are read. Changes of rows have their own events, so most
//! statements mean nothing.

use pipeline_table::schema::TableSchema;
use regex::regex;

/// Only this many tokens of a statement are examined.
const MAX_WORDS: usize = 2000;

#[derive(Debug, PartialEq)]
pub(super) enum LoggedStatement {
    Begin,
    Commit,
    RollBack,
    Savepoint(String),
    RollBackTo(String),
    Truncate(usize),
    /// The statement changes the table's rows in a way that cannot be followed, for the reason given.
    Opaque(usize, &'static str),
    Other,
}

/// Each word, with the schema before it if there is one.
fn words(sql: &str) -> Vec<(Option<String>, String)> {
    // The start of a comment that is executed, any other comment, a text, or a name with the dot that may follow it.
    let tokens = regex!(
        r#"(?s)/\*M?!\d*|/\*.*?\*/|(?:--\s|\#)[^\n]*|'(?:[^'\\]|\\.)*'|(`(?:[^`]|``)*`|"(?:[^"]|"")*"|[\w$]+)(\s*\.)?"#
    );
    let (mut words, mut schema) = (Vec::new(), None);
    for token in tokens.captures_iter(sql).take(MAX_WORDS) {
        let Some(word) = token.get(1).map(|word| word.as_str()) else { continue };
        let word = match word.get(..1) {
            Some(quote @ ("`" | "\"")) => word[1..word.len() - 1].replace(&quote.repeat(2), quote),
            _ => word.to_owned(),
        };
        if token.get(2).is_some() { schema = Some(word) } else { words.push((schema.take(), word)) }
    }
    words
}

/// `default` is the session's schema. `is_table` says whether a schema and a name mean one of the tables.
pub(super) fn read(
    sql: &str,
    default: &str,
    tables: &[TableSchema],
    is_table: impl Fn(&TableSchema, [&str; 2]) -> bool,
) -> LoggedStatement {
    match sql {
        "BEGIN" => return LoggedStatement::Begin,
        "COMMIT" => return LoggedStatement::Commit,
        _ => {}
    }
    let mut words = words(sql);
    let is =
        |index: usize, keyword| words.get(index).is_some_and(|(_, word)| word.eq_ignore_ascii_case(keyword));
    if let Some(end) = (2..words.len()).find(|index| is(0, "SET") && is(1, "STATEMENT") && is(*index, "FOR"))
    {
        words.drain(..=end);
    }
    let keywords: Vec<String> = words.iter().map(|(_, word)| word.to_ascii_uppercase()).collect();
    let keywords: Vec<&str> = keywords.iter().map(String::as_str).collect();
    let named = |(schema, name): &(Option<String>, String)| {
        tables.iter().position(|table| is_table(table, [schema.as_deref().unwrap_or(default), name]))
    };
    let first_named = |from: usize, count: usize| words.iter().skip(from).take(count).find_map(named);
    let has = |pair: [&str; 2]| keywords.windows(2).any(|found| found == pair);
    let (table, cause) = match keywords[..] {
        ["XA", "START", ..] => return LoggedStatement::Begin,
        ["ROLLBACK"] => return LoggedStatement::RollBack,
        ["ROLLBACK", "TO", .., name] => return LoggedStatement::RollBackTo(name.into()),
        ["SAVEPOINT", name] => return LoggedStatement::Savepoint(name.into()),
        ["TRUNCATE", ref rest @ ..] => {
            return first_named(1 + usize::from(rest.first() == Some(&"TABLE")), 1)
                .map_or(LoggedStatement::Other, LoggedStatement::Truncate);
        }
        ["INSERT" | "UPDATE" | "DELETE" | "REPLACE" | "LOAD" | "WITH", ..] => {
            (first_named(1, MAX_WORDS), "may have been changed by a session whose binlog_format is not ROW")
        }
        ["DROP" | "RENAME", "TABLE" | "TABLES", ..] => (first_named(2, MAX_WORDS), "was dropped or renamed"),
        ["CREATE", "OR", "REPLACE", "TABLE", ..] => (first_named(4, 1), "was replaced"),
        ["DROP", "DATABASE" | "SCHEMA", ..] => {
            let dropped = words.last().map_or("", |(_, name)| name);
            (tables.iter().position(|table| is_table(table, [dropped, &table.name.table])), "was dropped")
        }
        ["ALTER", ..]
            if ["TRUNCATE", "DROP", "EXCHANGE"].into_iter().any(|verb| has([verb, "PARTITION"])) =>
        {
            (first_named(2, MAX_WORDS), "lost or exchanged a partition")
        }
        ["ALTER", "TABLE", _, "RENAME", _] | ["ALTER", "TABLE", _, "RENAME", "TO" | "AS", _] => {
            (first_named(2, MAX_WORDS), "was renamed")
        }
        _ => (None, ""),
    };
    table.map_or(LoggedStatement::Other, |table| LoggedStatement::Opaque(table, cause))
}

#[cfg(test)]
mod tests {
    use super::*;
    use pipeline_table::schema::TableName;

    #[test]
    fn only_statements_about_our_tables_count() {
        let tables = [TableSchema::new(TableName::parse("shop.or`ders").unwrap(), Vec::new(), &[])];
        let kind = |sql: &str, default| {
            let is_table = |table: &TableSchema, [schema, name]: [&str; 2]| {
                table.name == TableName::listed(schema.into(), name.into())
            };
            let found = format!("{:?}", read(sql, default, &tables, is_table));
            found.split('(').next().unwrap().to_owned()
        };
        for (sql, default, expected) in [
            ("/* job */ truncate `or``ders`", "shop", "Truncate"),
            ("TRUNCATE TABLE `shop` . `or``ders` /* generated */", "other", "Truncate"),
            ("TRUNCATE TABLE `or``ders`", "other", "Other"),
            ("/*!50000 TRUNCATE `or``ders` */", "shop", "Truncate"),
            ("SET STATEMENT lock_wait_timeout=5 FOR TRUNCATE `or``ders`", "shop", "Truncate"),
            ("set statement a='for' for /*M!100100 DROP TABLE `or``ders` */", "shop", "Opaque"),
            ("DROP TABLE `a`,`or``ders` /* generated by server */", "shop", "Opaque"),
            ("DROP TEMPORARY TABLE `or``ders`", "shop", "Other"),
            ("INSERT INTO notes VALUES ('it\\'s `or``ders`')", "shop", "Other"),
            ("update shop.`or``ders` set a = 1", "", "Opaque"),
            ("ALTER TABLE `or``ders` RENAME COLUMN a TO b", "shop", "Other"),
            ("ALTER TABLE `or``ders` DROP PARTITION p1", "shop", "Opaque"),
            ("ROLLBACK TO `s 1`", "", "RollBackTo"),
        ] {
            assert_eq!(kind(sql, default), expected, "{sql}");
        }
    }
}
