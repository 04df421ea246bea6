//! A table's defaults, indexes and checks.

use pipeline_table::schema::TableSchema;

use crate::sql::core::{ColumnDetails, Database, IndexDetails, SqlResult, TableDetails};

const COLUMNS: &str = "
    SELECT attname, format_type(atttypid, atttypmod), pg_get_expr(adbin, adrelid), (attgenerated <> '')::int,
        (SELECT json_agg(enumlabel ORDER BY enumsortorder)::text FROM pg_enum WHERE enumtypid IN (atttypid, typbasetype))
    FROM pg_attribute JOIN pg_type y ON y.oid = atttypid LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    WHERE attrelid = ?::oid AND attnum > 0 AND NOT attisdropped";

/// An exclusion constraint counts as unique, since it too refuses rows that a mask has made alike.
const INDEXES: &str = "
    SELECT relname, (indisunique OR indisexclusion)::int,
        (SELECT json_agg(attname ORDER BY place)::text FROM generate_series(0, indnkeyatts - 1) place
            JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place]),
        CASE WHEN indexprs IS NOT NULL OR indpred IS NOT NULL OR amname NOT IN ('btree', 'hash') OR indisexclusion
            OR indrelid <> t.id THEN coalesce(pg_get_expr(indexprs, indrelid), '') || ' ' END
    FROM (SELECT ?::oid) t (id) JOIN pg_index ON indrelid IN (SELECT t.id UNION SELECT relid FROM pg_partition_tree(t.id))
    JOIN pg_class c ON c.oid = indexrelid JOIN pg_am m ON m.oid = relam
    WHERE indisvalid AND NOT relispartition AND NOT (indisprimary AND indrelid = t.id) ORDER BY 1";

const CONSTRAINTS: &str = "
    SELECT conname, pg_get_expr(conbin, conrelid), confdeltype::text, confupdtype::text FROM pg_constraint
    WHERE conrelid = ?::oid AND (contype = 'f' OR (contype = 'c' AND convalidated)) ORDER BY 1";

/// A row must belong in one of the partitions, so their conditions together are a check.
const PARTITIONS: &str = "
    SELECT string_agg('(' || coalesce(pg_get_partition_constraintdef(relid), 'true') || ')', ' OR ')
    FROM pg_partition_tree(?::oid) WHERE isleaf AND level > 0";

fn action(code: &str) -> String {
    match code {
        "c" => "CASCADE",
        "n" => "SET NULL",
        "d" => "SET DEFAULT",
        "r" => "RESTRICT",
        _ => "NO ACTION",
    }
    .into()
}

pub(super) fn details(database: &mut dyn Database, table: &TableSchema) -> SqlResult<TableDetails> {
    let (id, mut details) = ([table.id.as_str().into()], TableDetails::default());
    let given = |text: String| Some(text).filter(|text| !text.is_empty());
    let names = |json: &str| serde_json::from_str::<Vec<String>>(json).unwrap_or_default();
    for [name, declared, expression, is_generated, labels] in database.catalog(COLUMNS, &id)? {
        let (default, expression) =
            if is_generated == "1" { (None, given(expression)) } else { (given(expression), None) };
        details.columns.insert(
            name,
            ColumnDetails { declared, default, expression, holds: None, labels: names(&labels) },
        );
    }
    for [name, is_unique, columns, special] in database.catalog(INDEXES, &id)? {
        let (is_unique, columns) = (is_unique == "1", names(&columns));
        details.indexes.push(IndexDetails { name, is_unique, columns, special: given(special) });
    }
    for [name, check, on_delete, on_update] in database.catalog(CONSTRAINTS, &id)? {
        match given(check) {
            Some(check) => details.checks.push(check),
            None => _ = details.actions.insert(name, [action(&on_delete), action(&on_update)]),
        }
    }
    if let Some(bounds) = database.catalog(PARTITIONS, &id)?.pop().and_then(|[bounds]| given(bounds)) {
        details.features.push("partitions".into());
        details.partition_bounds = Some(bounds);
    }
    Ok(details)
}
