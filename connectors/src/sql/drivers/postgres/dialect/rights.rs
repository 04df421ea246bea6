//! The rights that a role lacks in PostgreSQL. Each query gives the statements that grant them.

use pipeline_api::Remedy;
use pipeline_table::schema::TableName;

use super::PostgresDialect;
use crate::sql::core::{Database, Need, Rights, SqlResult};

/// Given a schema's name, or null for the current one, and a privilege. A role that may use no schema of its search path
/// has no current one, and is then taken to want the first.
const ON_SCHEMA: &str = "
    SELECT format('GRANT %s ON SCHEMA %I TO %I', wanted, nspname, current_user) FROM pg_namespace, (SELECT ?::text, ?::text) AS given (name, wanted)
    WHERE lower(nspname) = lower(coalesce(name, current_schema(), (
        SELECT nspname FROM pg_namespace JOIN unnest(string_to_array(current_setting('search_path'), ',')) WITH ORDINALITY path (entry, place)
        ON replace(btrim(entry, ' \"'), '$user', current_user) = nspname ORDER BY place LIMIT 1))) AND NOT has_schema_privilege(oid, wanted)";

const ON_DATABASE: &str = "
    SELECT format('GRANT %s ON DATABASE %I TO %I', wanted, current_database(), current_user) FROM (SELECT ?::text) AS given (wanted)
    WHERE NOT has_database_privilege(current_database(), wanted)";

/// A privilege on some columns counts, since a stage may use only those.
const ON_TABLE: &str = "
    SELECT format('GRANT %s ON %s.%I TO %I', string_agg(wanted, ', ' ORDER BY place), relnamespace::regnamespace, relname, current_user)
    FROM pg_class, unnest(string_to_array(?, ',')) WITH ORDINALITY AS given (wanted, place)
    WHERE oid = ?::oid AND NOT CASE wanted WHEN 'DELETE' THEN has_table_privilege(oid, wanted) ELSE has_any_column_privilege(oid, wanted) END
    GROUP BY relnamespace, relname";

/// A load draws from a column's sequence, or moves it past the values that it brings.
const ON_SEQUENCES: &str = "
    SELECT DISTINCT format('GRANT USAGE, UPDATE ON SEQUENCE %s.%I TO %I', relnamespace::regnamespace, relname, current_user)
    FROM pg_sequence JOIN pg_class s ON s.oid = seqrelid, (SELECT ?::oid) AS given (target)
    WHERE NOT (has_sequence_privilege(seqrelid, 'USAGE') AND has_sequence_privilege(seqrelid, 'UPDATE')) AND (
        s.oid IN (SELECT objid FROM pg_depend WHERE classid = s.tableoid AND refobjid = target AND deptype = 'i') OR
        s.oid IN (SELECT refobjid FROM pg_depend JOIN pg_attrdef d ON classid = d.tableoid AND objid = d.oid WHERE adrelid = target))";

const OWNERSHIP: &str = "
    SELECT format('ALTER TABLE %s.%I OWNER TO %I', relnamespace::regnamespace, relname, current_user)
    FROM pg_class WHERE oid = ?::oid AND NOT pg_has_role(relowner, 'USAGE')";

const ALL_ROWS: &str =
    "SELECT format('ALTER ROLE %I BYPASSRLS', current_user) WHERE row_security_active(?::oid)";

/// Without it a role sees that a transaction is open, but not since when.
const ALL_STATISTICS: &str = "SELECT format('GRANT pg_read_all_stats TO %I', current_user) WHERE NOT pg_has_role('pg_read_all_stats', 'USAGE')";

fn statements(database: &mut dyn Database, query: &str, values: &[Option<&str>]) -> SqlResult<Vec<String>> {
    let values: Vec<_> = values.iter().map(|value| (*value).into()).collect();
    Ok(database.catalog::<1>(query, &values)?.concat())
}

/// Whoever creates a table has every right to it, so one that is missing needs none.
fn of_table(database: &mut dyn Database, query: &str, table: &TableName) -> SqlResult<Vec<String>> {
    database
        .describe_table(table)?
        .map_or(Ok(Vec::new()), |table| statements(database, query, &[Some(&table.id)]))
}

fn to_create_in(database: &mut dyn Database, schema: Option<&str>) -> SqlResult<Vec<String>> {
    let grants =
        ["USAGE", "CREATE"].map(|privilege| statements(database, ON_SCHEMA, &[schema, Some(privilege)]));
    grants.into_iter().collect::<SqlResult<Vec<_>>>().map(|grants| grants.concat())
}

impl Rights for PostgresDialect {
    fn grants(&self, database: &mut dyn Database, need: Need<'_>) -> SqlResult<Vec<Remedy>> {
        let found = match need {
            Need::Table(name, privileges) => {
                let Some(table) = database.describe_table(name)? else {
                    return self.grants(database, Need::AnyTable(name.schema.as_deref(), privileges));
                };
                let mut grants =
                    statements(database, ON_SCHEMA, &[table.name.schema.as_deref(), Some("USAGE")])?;
                grants.extend(statements(
                    database,
                    ON_TABLE,
                    &[Some(&privileges.join(",")), Some(&table.id)],
                )?);
                if privileges.contains(&"INSERT") {
                    grants.extend(statements(database, ON_SEQUENCES, &[Some(&table.id)])?);
                }
                Ok(grants)
            }
            Need::AnyTable(schema, _) => statements(database, ON_SCHEMA, &[schema, Some("USAGE")]),
            Need::AllRows(table) => of_table(database, ALL_ROWS, table),
            // A change of owner takes the table from whoever has it, so no script makes one.
            Need::Alter(table) => {
                let advise = |sql| {
                    Remedy::Advice(format!(
                        "only its owner can: let this role own it ({sql}), or set `new_fields` otherwise"
                    ))
                };
                return Ok(of_table(database, OWNERSHIP, table)?.into_iter().map(advise).collect());
            }
            Need::ForeignKeys(_) => Ok(Vec::new()),
            Need::CreateAny(schema) => to_create_in(database, schema),
            Need::Create(table, _) => to_create_in(database, table.schema.as_deref()),
            Need::Rebuild(_) => {
                Ok([to_create_in(database, None)?, statements(database, ON_DATABASE, &[Some("CREATE")])?]
                    .concat())
            }
            Need::TemporaryTables => statements(database, ON_DATABASE, &[Some("TEMPORARY")]),
            Need::OpenTransactions => statements(database, ALL_STATISTICS, &[]),
        };
        Ok(found?.into_iter().map(Remedy::Statement).collect())
    }
}
