//! What the catalogue of MySQL and MariaDB shows of a table's migrations.

use pipeline_table::schema::{TableName, TableSchema};

use crate::sql::core::{Database, Revision, SqlResult, if_answered};

/// Starts a part that is InnoDB's id for a partition. The other parts are partitions' names.
const STORED: char = '#';

/// The view of InnoDB's tables, which only a user with `PROCESS` may read.
pub(super) fn innodb_view(is_mariadb: bool) -> &'static str {
    if is_mariadb { "innodb_sys_tables" } else { "innodb_tables" }
}

/// The table's name in that view, in lower case. A partition's has a `#` and its own name after it.
pub(super) fn innodb_name(table: &TableName) -> String {
    format!("{}/{}", as_file_name(table.schema.as_deref().unwrap_or_default()), as_file_name(&table.table))
}

/// Spells a name as InnoDB's dictionary does, in lower case. The server has other codes for accented letters, so such
/// names are not found.
fn as_file_name(name: &str) -> String {
    let spell = |character: char| {
        if character.is_ascii_alphanumeric() || character == '_' {
            character.to_ascii_lowercase().to_string()
        } else {
            format!("@{:04x}", u32::from(character))
        }
    };
    name.chars().map(spell).collect()
}

/// The time of creation is in whole seconds, and stays after a `TRUNCATE`, so InnoDB's ids are added where they show.
/// A column that MySQL drops in place stays among the table's `n_cols`.
pub(super) fn of(database: &mut dyn Database, table: &TableSchema, is_mariadb: bool) -> SqlResult<Revision> {
    let subject = [table.name.schema.as_deref().into(), table.name.table.as_str().into()];
    let parts = "SELECT partition_name, create_time FROM information_schema.partitions WHERE table_schema = ? AND table_name = ?";
    let mut revision = Revision::default();
    for [name, created] in database.texts(parts, &subject)? {
        if name.is_empty() { revision.storage = created } else { _ = revision.parts.insert(name) }
    }
    let view = innodb_view(is_mariadb);
    let stored = format!(
        "SELECT name, table_id, n_cols FROM information_schema.{view} WHERE lower(substring_index(name, '#', 1)) = ? ORDER BY 2"
    );
    for [name, id, columns] in if_answered(database.texts(&stored, &[innodb_name(&table.name).into()]))? {
        revision.definition = columns;
        if name.contains('#') {
            _ = revision.parts.insert(format!("{STORED}{id}"))
        } else {
            revision.storage += &format!(" {id}")
        }
    }
    Ok(revision)
}

pub(super) fn has_brought_rows(
    database: &mut dyn Database,
    table: &TableName,
    part: &str,
) -> SqlResult<bool> {
    let partition = format!("{} PARTITION ({})", database.table_sql(table), database.quote(part));
    Ok(!part.starts_with(STORED) && database.has_rows(&partition)?)
}
