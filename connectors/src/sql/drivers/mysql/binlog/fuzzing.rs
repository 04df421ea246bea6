//! Entries to the binary log's parsers for `fuzz/`.

use pipeline_table::schema::{TableName, TableSchema};

use super::table_map::{Conventions, TableMap};
use crate::sql::fuzzing::WidthCheck;

fn table() -> TableSchema {
    TableSchema::new(TableName::listed("s".into(), "t".into()), Vec::new(), &[])
}

/// `images` says whether the rows have an old image, and whether they have a new one.
pub fn rows(is_mariadb: bool, images: [bool; 2], map: &[u8], rows: &[u8]) {
    let character_sets =
        [(8, "latin1"), (45, "utf8mb4"), (54, "utf16")].map(|(id, name)| (id, name.into())).into();
    if let Ok(map) = TableMap::parse(0, map, &table(), &Conventions { is_mariadb, character_sets })
        && images.contains(&true)
    {
        _ = map.rows(rows, images, &mut WidthCheck(map.columns.len()));
    }
}

pub fn statement(sql: &str) {
    super::statement::read(sql, "s", &[table()], |_, name| name == ["s", "t"]);
    super::gtid::parse(sql);
}
