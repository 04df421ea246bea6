//! What PostgreSQL's catalogue shows of a table's migrations. A standby has the same ids, so they outlast a failover.

use pipeline_table::schema::TableSchema;

use crate::sql::core::{Database, Revision, SqlResult};

/// A column's row in the catalogue is written anew by every statement that redefines the column. A renamed label of an
/// enum changes values too, as do a composite type's new or dropped fields, and a
/// change of the indexes that can serve as the key.
const REVISION: &str = "
    WITH RECURSIVE t (id) AS (SELECT ?::oid), tree (id, attached) AS (
        SELECT id, '' FROM t
        UNION ALL SELECT inhrelid, attached || i.xmin::text FROM tree JOIN pg_inherits i ON inhparent = id
            JOIN pg_class c ON c.oid = inhrelid AND relispartition)
    SELECT 'column', attname::text, concat(attrelid, '.', attnum), concat(a.xmin, (
            SELECT string_agg(enumlabel, ',' ORDER BY e.oid) FROM pg_type y JOIN pg_enum e ON enumtypid IN (y.oid, typelem, typbasetype)
            WHERE y.oid = atttypid), (
            SELECT string_agg(concat(f.attnum, f.attisdropped), ',' ORDER BY f.attnum) FROM pg_type y
            JOIN pg_type c ON c.oid IN (y.oid, y.typelem, y.typbasetype) JOIN pg_attribute f ON f.attrelid = c.typrelid
            WHERE y.oid = a.atttypid))
        FROM pg_attribute a JOIN t ON attrelid = id WHERE attnum > 0
    UNION ALL SELECT 'key', '', indkey::text, '' FROM pg_index JOIN t ON indrelid = id
        WHERE indisprimary OR (indisunique AND indisvalid AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = id AND indisprimary))
    UNION ALL SELECT CASE WHEN attached = '' THEN 'table' ELSE 'partition' END, id::text, relfilenode::text, attached
        FROM tree JOIN pg_class c ON c.oid = id WHERE attached = '' OR relkind <> 'p'
    ORDER BY 1, 3, 2";

pub(super) fn of(database: &mut dyn Database, table: &TableSchema) -> SqlResult<Revision> {
    let mut revision = Revision::default();
    for [kind, name, id, version] in database.catalog(REVISION, &[table.id.as_str().into()])? {
        match kind.as_str() {
            "table" => {
                revision.parts.insert(name);
                revision.storage = id;
            }
            "partition" => _ = revision.parts.insert(format!("{name}/{id}/{version}")),
            _ => {
                revision.definition += &format!("{id} {version};");
                revision.column_ids.insert(name, id);
            }
        }
    }
    Ok(revision)
}

/// A partition that has its first file still, and no page in it, has never had a row.
pub(super) fn has_brought_rows(database: &mut dyn Database, part: &str) -> SqlResult<bool> {
    let is_unwritten =
        "SELECT 1 FROM pg_class WHERE oid = ?::oid AND relfilenode = oid AND pg_relation_size(oid) = 0";
    let id = part.split('/').next().unwrap_or_default();
    Ok(database.catalog::<1>(is_unwritten, &[id.into()])?.is_empty())
}
