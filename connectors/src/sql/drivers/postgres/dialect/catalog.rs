//! Queries of PostgreSQL's catalogue.

use pipeline_table::{
    guards::DatabaseIdentity,
    schema::{TableName, TableSchema},
};

use super::{PostgresDialect, columns, revision};
use crate::sql::core::{Database, Introspect, Revision, SqlResult};

/// The rules for inserts into a table or its partitions, and the row triggers that run before or instead of one.
/// In `tgtype`, 1 is for each row, 2 before, 4 on insert, and 64 instead.
///
/// Most triggers only fill in columns, and their tables should keep the speed of `COPY`. So a PL/pgSQL function is
/// left out if it can only end with `RETURN NEW`, and otherwise names nothing of `NEW` but its fields.
const INSERT_HOOKS: &str = "
    WITH RECURSIVE tree (id) AS (SELECT ?::oid UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = id)
    SELECT 1 FROM pg_trigger JOIN tree ON tgrelid = id JOIN pg_proc p ON p.oid = tgfoid JOIN pg_language l ON l.oid = prolang
    WHERE tgenabled <> 'D' AND tgtype & 5 = 5 AND tgtype & 66 <> 0 AND (lanname <> 'plpgsql'
        OR regexp_replace(prosrc, 'return[[:space:]]+new[[:space:]]*;', '', 'gi') ~* '[[:<:]](return[[:>:]]|new[[:>:]][^.])')
    UNION ALL SELECT 1 FROM pg_rewrite JOIN tree ON ev_class = id WHERE ev_enabled <> 'D' AND ev_type = '3'";

/// The commands, of `SELECT`, `UPDATE` and `DELETE`, for which a table's policies don't give this role every row.
const FILTERED_COMMANDS: &str = "
    SELECT command FROM unnest(ARRAY['r', 'w', 'd']) command WHERE (
        SELECT bool_or(polpermissive AND is_open) AND bool_and(polpermissive OR is_open)
        FROM pg_policy, LATERAL (SELECT pg_get_expr(polqual, polrelid) = 'true') qual (is_open)
        WHERE polrelid = ?::oid AND polcmd::text IN (command, '*') AND polqual IS NOT NULL
            AND EXISTS (SELECT FROM unnest(polroles) id WHERE CASE id WHEN 0 THEN true ELSE pg_has_role(id, 'USAGE') END)
    ) IS NOT TRUE";

/// The tables behind a view whose policies apply to this role.
const FILTERED_BASES: &str = "
    WITH RECURSIVE base (id) AS (SELECT ?::oid UNION SELECT refobjid FROM base JOIN pg_rewrite r ON ev_class = id
        JOIN pg_depend ON classid = r.tableoid AND objid = r.oid AND refclassid = 'pg_class'::regclass)
    SELECT id::text FROM base WHERE row_security_active(id)";

impl Introspect for PostgresDialect {
    fn describe_table(
        &self,
        database: &mut dyn Database,
        name: &TableName,
    ) -> SqlResult<Option<TableSchema>> {
        let found = database.catalog(
            "SELECT n.nspname, c.relname, c.oid::text, (c.relhassubclass AND c.relkind = 'r')::int, (c.relpersistence = 'p')::int,
                (c.relhastriggers OR c.relhasrules OR c.relhassubclass)::int, (SELECT reset_val FROM pg_settings WHERE name = 'TimeZone'),
                (c.relrowsecurity AND row_security_active(c.oid))::int, (c.relkind = 'v')::int
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE lower(c.relname) = lower(?) AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
               AND coalesce(lower(n.nspname) = lower(?), pg_table_is_visible(c.oid))",
            &[name.table.as_str().into(), name.schema.as_deref().into()],
        )?;
        let Some([schema, table, oid, has_heirs, is_logged, has_hooks, zone, has_policies, is_view]) =
            name.choose(found)
        else {
            return Ok(None);
        };
        let indexes = database.catalog(
            "SELECT i.indexrelid::text,
                CASE WHEN i.indisprimary THEN 'primary' WHEN i.indisunique THEN 'unique' ELSE 'other' END, a.attname
             FROM pg_index i CROSS JOIN generate_series(0, i.indnkeyatts - 1) AS place
             LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[place]
             WHERE i.indrelid = ?::oid AND i.indisvalid AND i.indpred IS NULL ORDER BY 1, place",
            &[oid.as_str().into()],
        )?;
        let (name, columns) = (TableName { schema: Some(schema), table }, columns::describe(database, &oid)?);
        // A trigger on a table that others inherit from is assumed to move rows to those tables, and not to drop them.
        let may_drop_rows = has_heirs != "1"
            && has_hooks == "1"
            && !database.catalog::<1>(INSERT_HOOKS, &[oid.as_str().into()])?.is_empty();
        let filters = if is_view == "1" { FILTERED_BASES } else { FILTERED_COMMANDS };
        let may_hide_rows = (has_policies == "1" || is_view == "1")
            && !database.catalog::<1>(filters, &[oid.as_str().into()])?.is_empty();
        Ok(Some(TableSchema {
            may_hide_rows,
            is_view: is_view == "1",
            has_heirs: has_heirs == "1",
            id: oid.clone(),
            is_durable: is_logged == "1",
            may_drop_rows,
            refuses_bulk: has_policies == "1",
            has_local_zone: !matches!(zone.as_str(), "UTC" | "Etc/UTC" | "GMT"),
            ..TableSchema::new(name, columns, &indexes)
        }))
    }

    fn revision(&self, database: &mut dyn Database, table: &TableSchema) -> SqlResult<Revision> {
        revision::of(database, table)
    }

    fn has_brought_rows(
        &self,
        database: &mut dyn Database,
        _table: &TableName,
        part: &str,
    ) -> SqlResult<bool> {
        revision::has_brought_rows(database, part)
    }

    /// An extension makes and fills its own tables, so those are not listed.
    fn tables_query(&self) -> Option<&'static str> {
        Some(
            "SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relkind IN ('r', 'p') AND NOT relispartition AND lower(nspname) = lower(coalesce(?, current_schema()::text))
                AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')",
        )
    }

    fn all_schemas_query(&self) -> Option<&'static str> {
        Some(
            "SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' ORDER BY 1",
        )
    }

    /// A key that is declared on a partition, or refers to one, is also listed as a key of the partitioned table.
    fn references_query(&self) -> Option<&'static str> {
        Some(
            "SELECT n.nspname, c.relname, e.name, m.nspname, p.relname, a.attname, b.attname FROM pg_constraint k
             CROSS JOIN LATERAL (SELECT coalesce(pg_partition_root(conrelid), conrelid), coalesce(pg_partition_root(confrelid), confrelid)) r (child, parent)
             CROSS JOIN LATERAL (SELECT conrelid, confrelid, conname::text WHERE conparentid = 0 OR r.parent = confrelid
                UNION ALL SELECT r.child, r.parent, k.oid::text WHERE conparentid = 0 AND (r.child <> conrelid OR r.parent <> confrelid)) e (child, parent, name)
             JOIN pg_class c ON c.oid = e.child JOIN pg_namespace n ON n.oid = c.relnamespace
             JOIN pg_class p ON p.oid = e.parent JOIN pg_namespace m ON m.oid = p.relnamespace
             CROSS JOIN generate_subscripts(conkey, 1) AS place
             JOIN pg_attribute a ON a.attrelid = conrelid AND a.attnum = conkey[place]
             JOIN pg_attribute b ON b.attrelid = confrelid AND b.attnum = confkey[place]
             WHERE contype = 'f' AND n.nspname = coalesce(?, current_schema()::text) ORDER BY 2, 3, place",
        )
    }

    fn schemas_query(&self) -> Option<&'static str> {
        Some(
            "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relname = ? AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')",
        )
    }

    /// A key that refers to a partition counts as referring to the partitioned table. Two things are left out: a
    /// partition's copy of its table's key, and the tables that inherit from a table whose trigger or rule on inserts
    /// fills them.
    fn dependents_query(&self) -> Option<&'static str> {
        Some(
            "WITH RECURSIVE tree (root, top, oid, depth) AS (
                SELECT relname, c.oid, c.oid, 0 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = ? AND relkind IN ('r', 'p')
                UNION ALL SELECT root, top, inhrelid, depth + 1 FROM pg_inherits JOIN tree ON inhparent = tree.oid)
             SELECT root, nspname, relname, k.oid::text,
                CASE confdeltype WHEN 'c' THEN 'cascade' WHEN 'n' THEN 'set' WHEN 'd' THEN 'set' ELSE 'refuse' END,
                a.attname::text, b.attname::text, place
             FROM tree JOIN pg_constraint k ON confrelid = tree.oid AND contype = 'f'
             JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace
             CROSS JOIN generate_subscripts(conkey, 1) AS place
             JOIN pg_attribute a ON a.attrelid = conrelid AND a.attnum = conkey[place]
             JOIN pg_attribute b ON b.attrelid = confrelid AND b.attnum = confkey[place]
             WHERE conparentid = 0 OR (depth = 0 AND NOT relispartition)
             UNION ALL SELECT root, nspname, relname, '', 'inherit', '', '', 0
             FROM tree JOIN pg_class c ON c.oid = tree.oid JOIN pg_namespace n ON n.oid = relnamespace
             WHERE depth > 0 AND NOT relispartition AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = top AND tgtype & 7 = 7)
                AND NOT EXISTS (SELECT FROM pg_rewrite WHERE ev_class = top AND ev_type = '3')
             ORDER BY 1, 2, 3, 4, 8",
        )
    }

    /// A cluster's standbys have the cluster's identifier, and keep it when they are promoted.
    fn identity(&self, database: &mut dyn Database) -> SqlResult<Option<DatabaseIdentity>> {
        let found = database.texts(
            "SELECT current_database()::text, system_identifier::text, pg_is_in_recovery()::int,
                (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - '0/0')::text
             FROM pg_control_system()",
            &[],
        )?;
        Ok(found.into_iter().next().map(|[database, cluster, is_standby, position]| DatabaseIdentity {
            database,
            server: cluster.clone(),
            outlasts_failover: true,
            log: cluster,
            is_standby: is_standby == "1",
            position: position.parse().ok(),
        }))
    }

    fn fingerprint_query(&self, _token: &str) -> Option<String> {
        Some("SELECT concat(current_database(), ' ', pg_postmaster_start_time())".into())
    }
}
