//! A table's checks, unique indexes and partition bounds. See `Ddl::restrictions`.

use pipeline_table::schema::TableSchema;
use regex::regex;

use super::create_table::items;
use crate::sql::core::{Database, SqlResult};

/// Without a primary key, a unique index may be the key, and stays.
pub(in super::super) fn restrictions(
    database: &mut dyn Database,
    table: &TableSchema,
) -> SqlResult<Vec<[String; 2]>> {
    let name = database.table_sql(&table.name);
    let [_, statement] = database.texts(&format!("SHOW CREATE TABLE {name}"), &[])?.pop().unwrap_or_default();
    let mut found = vec![["MySQL error 1526)".to_owned(), format!("ALTER TABLE {name} REMOVE PARTITIONING")]];
    for item in items(&statement) {
        let (own, change) = if let Some(check) = regex!(r"^CONSTRAINT `([^`]*)` CHECK ").captures(item) {
            (check[1].to_owned(), format!("DROP CONSTRAINT `{}`", &check[1]))
        } else if let Some(index) = regex!(r"^UNIQUE (KEY `([^`]*)` .*)").captures(item)
            && !table.primary_key.is_empty()
        {
            (index[2].to_owned(), format!("DROP KEY `{}`, ADD {}", &index[2], &index[1]))
        } else {
            continue;
        };
        // MySQL names an index with its table, and MariaDB does not.
        let signs = [format!("constraint {own})"), format!("constraint {}.{own})", table.name.table)];
        found.extend(signs.map(|sign| [sign, format!("ALTER TABLE {name} {change}")]));
    }
    Ok(found)
}
