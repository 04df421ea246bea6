//! A table's checks, unique indexes, partition bounds and enum types. See `Ddl::restrictions`.

use pipeline_table::schema::TableSchema;

use crate::sql::core::{Database, SqlResult};

/// Without a primary key, a unique index may be the key, and stays. A refusal names a partition's own index.
const RESTRICTIONS: &str = "
    WITH t (id) AS (SELECT ?::oid)
    SELECT format('constraint %s)', conname), format('ALTER TABLE %s DROP CONSTRAINT %I', id::regclass, conname)
    FROM t JOIN pg_constraint ON conrelid = id AND contype IN ('c', 'x')
    UNION ALL SELECT format('constraint %s)', relname), concat(
        CASE WHEN k.oid IS NULL THEN format('DROP INDEX %s', indexrelid::regclass)
            ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', id::regclass, conname) END,
        '; ', regexp_replace(replace(pg_get_indexdef(indexrelid), ' ON ONLY ', ' ON '), '^CREATE UNIQUE', 'CREATE'))
    FROM t JOIN pg_index ON indrelid = id AND indisunique AND NOT indisprimary
    JOIN pg_class c ON c.oid = indexrelid OR c.oid IN (SELECT relid FROM pg_partition_tree(indexrelid))
    LEFT JOIN pg_constraint k ON conindid = indexrelid AND contype = 'u'
    WHERE EXISTS (SELECT FROM pg_index WHERE indrelid = id AND indisprimary)
    UNION ALL SELECT 'SQLSTATE 23514)', format('CREATE TABLE %s.%I PARTITION OF %s DEFAULT',
        relnamespace::regnamespace, left(relname, 40) || '_other_rows', relid)
    FROM t, pg_partition_tree(id) JOIN pg_class c ON c.oid = relid JOIN pg_partitioned_table ON partrelid = relid
    WHERE partdefid = 0 AND partstrat <> 'h'
    UNION ALL SELECT 'SQLSTATE 22P02)', format('ALTER TABLE %s ALTER %I TYPE %s', id::regclass, attname,
        CASE e.oid WHEN y.oid THEN 'text' ELSE 'text[]' END)
    FROM t JOIN pg_attribute ON attrelid = id AND attnum > 0 JOIN pg_type y ON y.oid = atttypid
    JOIN pg_type e ON e.oid IN (y.oid, y.typelem) AND e.typtype = 'e'";

pub(super) fn of(database: &mut dyn Database, table: &TableSchema) -> SqlResult<Vec<[String; 2]>> {
    database.catalog(RESTRICTIONS, &[table.id.as_str().into()])
}
