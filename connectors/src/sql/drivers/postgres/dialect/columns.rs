//! Describes a table's columns, down to the types that their own types are made of.

use pipeline_table::schema::{ColumnSchema, Filling, Literal};
use postgres_types::Type as Pg;

use super::super::types;
use crate::sql::core::{Database, SqlResult};

/// A domain stands for the type that it is based on.
const COLUMNS: &str = "
    WITH RECURSIVE typed (place, type, modifier) AS (
        SELECT attnum, atttypid, atttypmod FROM pg_attribute WHERE attrelid = ?::oid AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT place, typbasetype, typtypmod FROM typed JOIN pg_type ON oid = type AND typtype = 'd')
    SELECT attname, type::text, nspname, typname, modifier, CASE WHEN attgenerated <> '' THEN 'generated'
        WHEN attidentity <> '' OR pg_get_expr(adbin, adrelid) LIKE 'nextval(%' THEN 'sequence'
        WHEN atthasdef THEN 'default' END,
        attnotnull::int, CASE WHEN nspname = 'pg_catalog' THEN format_type(type, modifier) END, (typtype = 'e')::int,
        CASE WHEN attgenerated <> '' THEN pg_get_expr(adbin, adrelid) END, attidentity::text
    FROM typed JOIN pg_type y ON y.oid = type AND typtype <> 'd' JOIN pg_namespace n ON n.oid = typnamespace
    JOIN pg_attribute ON attrelid = ?::oid AND attnum = place
    LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum ORDER BY place";

/// The types that a type is made of, each with its role and with its modifier if it has one of its own.
const PARTS: &str = "
    SELECT role, part::text, nspname, p.typname, modifier FROM pg_type y, LATERAL (
        SELECT 'domain', typbasetype, typtypmod, 0 WHERE typtype = 'd'
        UNION ALL SELECT 'array', typelem, NULL, 0 WHERE typinput = 'array_in'::regproc AND typdelim = ','
        UNION ALL SELECT 'range', rngsubtype, -1, 0 FROM pg_range WHERE rngtypid = y.oid
        UNION ALL SELECT 'field', atttypid, atttypmod, attnum FROM pg_attribute
            WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped) parts (role, part, modifier, place)
    JOIN pg_type p ON p.oid = part JOIN pg_namespace n ON n.oid = p.typnamespace WHERE y.oid = ?::oid ORDER BY place";

/// `table` is the table's id.
pub(super) fn describe(database: &mut dyn Database, table: &str) -> SqlResult<Vec<ColumnSchema>> {
    let columns = database.catalog(COLUMNS, &[table.into(), table.into()])?;
    let described = |row: [String; 11]| {
        let [
            name,
            oid,
            schema,
            kind,
            modifier,
            filling,
            required,
            declaration,
            is_enum,
            expression,
            identity,
        ] = row;
        let modifier = modifier.parse().unwrap_or(-1);
        let mut column = types::describe(&name, oid.parse().unwrap_or(0), [&schema, &kind], modifier);
        if is_enum != "1" {
            column = with_parts(database, column, &oid, modifier)?;
        }
        Ok(ColumnSchema {
            is_immutable: identity == "a",
            is_required: required == "1",
            declaration,
            expression,
            filling: Filling::named(&filling),
            ..column
        })
    };
    columns.into_iter().map(described).collect()
}

/// Adds what only the catalogue knows of a type: its parts, if it is not built in, and the spelling of `money`.
fn with_parts(
    database: &mut dyn Database,
    column: ColumnSchema,
    oid: &str,
    modifier: i32,
) -> SqlResult<ColumnSchema> {
    match Pg::from_oid(oid.parse().unwrap_or(0)) {
        Some(Pg::MONEY) => return Ok(types::with_literal(column, money(database)?)),
        Some(Pg::MONEY_ARRAY) | None => {}
        Some(_) => return Ok(column),
    }
    let (mut last_role, mut parts) = (String::new(), Vec::new());
    for [role, oid, schema, kind, own_modifier] in database.catalog(PARTS, &[oid.into()])? {
        let modifier = own_modifier.parse().unwrap_or(modifier);
        let part = types::describe(&column.name, oid.parse().unwrap_or(0), [&schema, &kind], modifier);
        parts.push(with_parts(database, part, &oid, modifier)?);
        last_role = role;
    }
    Ok(match last_role.as_str() {
        "domain" => parts.remove(0),
        "array" => types::with_literal(column, Literal::Array(parts.remove(0))),
        "range" => types::with_literal(column, Literal::Range(parts.remove(0))),
        "field" => types::with_literal(column, Literal::Record(parts)),
        _ => column,
    })
}

/// `lc_monetary` decides what a stored amount means, so it is read and never set.
fn money(database: &mut dyn Database) -> SqlResult<Literal> {
    let found = database.texts::<2>("SELECT scale(1::money::numeric), 1::money::text", &[])?;
    let [places, one] = found.into_iter().next().unwrap_or_default();
    let places = places.parse().unwrap_or(0);
    let point = match one.split_once('1') {
        Some((_, rest)) if places > 0 => rest.chars().next(),
        _ => None,
    };
    Ok(Literal::Money { places, point })
}
