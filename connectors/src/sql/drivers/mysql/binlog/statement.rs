//! What a statement in the log means for the tables that are read. Changes of rows have their own events, so most
//! statements mean nothing.

use pipeline_table::schema::TableSchema;
use regex::regex;

use crate::sql::core::Gap;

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
    /// The statement changes these tables in a way that the log does not spell out, for the reason given.
    Opaque(Vec<usize>, Gap, &'static str),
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
    let all_named = |from: usize, count: usize| -> Vec<usize> {
        words.iter().skip(from).take(count).filter_map(named).collect()
    };
    let has = |pair: [&str; 2]| keywords.windows(2).any(|found| found == pair);
    // The tables that an `ALTER` is about: its own, the new name of that, and one that a partition is exchanged with.
    let altered = || {
        let is_table_next = |index: &usize| {
            matches!(
                keywords[index - 2..*index],
                [_, "TABLE" | "RENAME"] | ["IF", "EXISTS"] | ["RENAME", "TO" | "AS"]
            )
        };
        (2..words.len()).filter(is_table_next).filter_map(|index| named(&words[index])).collect()
    };
    let mut gap = Gap::Rows;
    let (tables, cause) = match keywords[..] {
        ["XA", "START", ..] => return LoggedStatement::Begin,
        ["ROLLBACK"] => return LoggedStatement::RollBack,
        ["ROLLBACK", "TO", .., name] => return LoggedStatement::RollBackTo(name.into()),
        ["SAVEPOINT", name] => return LoggedStatement::Savepoint(name.into()),
        ["TRUNCATE", ref rest @ ..] => {
            return all_named(1 + usize::from(rest.first() == Some(&"TABLE")), 1)
                .pop()
                .map_or(LoggedStatement::Other, LoggedStatement::Truncate);
        }
        ["INSERT" | "UPDATE" | "DELETE" | "REPLACE" | "LOAD" | "WITH", ..] => {
            (all_named(1, MAX_WORDS), "may have been changed by a session whose binlog_format is not ROW")
        }
        ["DROP" | "RENAME", "TABLE" | "TABLES", ..] => (all_named(2, MAX_WORDS), "was dropped or renamed"),
        ["CREATE", "OR", "REPLACE", "TABLE", ..] => (all_named(4, 1), "was replaced"),
        ["DROP", "INDEX", "PRIMARY", "ON", ..] => (all_named(4, 1), "lost its key"),
        ["DROP", "DATABASE" | "SCHEMA", ..] => {
            let dropped = words.last().map_or("", |(_, name)| name);
            let is_in_it = |index: &usize| is_table(&tables[*index], [dropped, &tables[*index].name.table]);
            ((0..tables.len()).filter(is_in_it).collect(), "was dropped")
        }
        ["ALTER", ..]
            if ["TRUNCATE", "DROP", "EXCHANGE", "CONVERT", "TO"]
                .into_iter()
                .any(|verb| has([verb, "PARTITION"])) =>
        {
            (altered(), "lost or exchanged a partition")
        }
        ["ALTER", ref rest @ ..] if rest.windows(2).any(replaces_rows) => {
            (altered(), "was renamed, or had its rows replaced")
        }
        ["ALTER", ref rest @ ..] if rest.windows(2).any(changes_values) => {
            gap = Gap::Migration;
            (altered(), "was altered")
        }
        _ => (Vec::new(), ""),
    };
    if tables.is_empty() { LoggedStatement::Other } else { LoggedStatement::Opaque(tables, gap, cause) }
}

/// Whether two words of an `ALTER TABLE` put other rows under the table's name, or may drop some. A foreign key that
/// is dropped may have cascaded before, which no later reader could tell.
fn replaces_rows(words: &[&str]) -> bool {
    match words {
        ["RENAME", next] => !matches!(*next, "COLUMN" | "INDEX" | "KEY"),
        ["IGNORE", "TABLE"] | [_, "TABLESPACE" | "FOREIGN"] | ["DROP", "CONSTRAINT"] => true,
        _ => false,
    }
}

/// Whether two words of an `ALTER TABLE` do more than add or drop an index, a check, a default or an empty partition.
fn changes_values(words: &[&str]) -> bool {
    match words {
        ["ADD" | "DROP", "INDEX" | "KEY" | "UNIQUE" | "FULLTEXT" | "SPATIAL" | "CHECK" | "DEFAULT"]
        | ["ADD", "CONSTRAINT" | "PARTITION"]
        | ["RENAME", "INDEX" | "KEY"] => false,
        ["ADD" | "DROP" | "MODIFY" | "CHANGE" | "RENAME" | "CONVERT" | "PRIMARY", _] | [_, "PRIMARY"] => true,
        _ => false,
    }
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
            ("ALTER TABLE `or``ders` RENAME COLUMN a TO b", "shop", "Opaque"),
            (
                "ALTER TABLE `or``ders` ADD INDEX (a), ALTER b SET DEFAULT 1, AUTO_INCREMENT = 9",
                "shop",
                "Other",
            ),
            ("ALTER TABLE `or``ders` ADD PARTITION (PARTITION p VALUES IN (1))", "shop", "Other"),
            ("ALTER TABLE other ADD `or``ders` int", "shop", "Other"),
            ("ALTER TABLE other RENAME TO `or``ders`", "shop", "Opaque"),
            ("ALTER TABLE other EXCHANGE PARTITION p WITH TABLE `or``ders`", "shop", "Opaque"),
            ("ALTER TABLE `or``ders` DROP PARTITION p1", "shop", "Opaque"),
            ("ROLLBACK TO `s 1`", "", "RollBackTo"),
        ] {
            assert_eq!(kind(sql, default), expected, "{sql}");
        }
    }
}
