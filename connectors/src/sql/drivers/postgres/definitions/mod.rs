//! PostgreSQL's part in the copy of a whole schema.

mod archive;
mod details;
mod objects;
mod pg_dump;
mod portable;

use std::collections::HashSet;

use pipeline_api::RunError;
use pipeline_table::schema::{TableName, TableSchema};

use super::address::PostgresAddress;
use crate::sql::core::{Database, Definitions, NativeSchema, SqlResult, Suspension, TableDetails};

/// An object's key, from the row `a` of `pg_identify_object_as_address`. It has no quotes, and does not depend on the
/// search path.
const KEY: &str = "a.type || ' ' || array_to_string(a.object_names, '.')
    || CASE WHEN cardinality(a.object_args) > 0 THEN '(' || array_to_string(a.object_args, ', ') || ')' ELSE '' END";

/// Given the tables' names as a JSON list, gives the key of each object to suspend, whether the role may do so, and the
/// statements. An object that a partition has from its table goes and comes with the table's. Indexes are suspended only
/// for speed, so those that anything else depends on stay.
const SUSPENSIONS: &str = "
    WITH named AS (SELECT name::regclass::oid AS id FROM json_array_elements_text(?::json) name),
    loaded AS (SELECT id FROM named UNION SELECT relid FROM named, pg_partition_tree(id)),
    found (place, classid, objid, relation, suspend, restore, noun) AS (
        SELECT CASE contype WHEN 'f' THEN 3 ELSE 2 END, tableoid, oid, conrelid,
            format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
            format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid)),
            format('CONSTRAINT %I ON %s', conname, conrelid::regclass)
        FROM pg_constraint WHERE conparentid = 0 AND coninhcount = 0 AND (contype = 'f' OR (contype = 'c' AND NOT convalidated))
            AND (conrelid IN (TABLE loaded) OR confrelid IN (TABLE loaded))
        UNION ALL SELECT 4, tableoid, oid, tgrelid, format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass),
            pg_get_triggerdef(oid) || CASE WHEN tgenabled = 'A' THEN format('; ALTER TABLE %s ENABLE ALWAYS TRIGGER %I', tgrelid::regclass, tgname) ELSE '' END,
            format('TRIGGER %I ON %s', tgname, tgrelid::regclass)
        FROM pg_trigger t WHERE tgrelid IN (TABLE loaded) AND NOT tgisinternal AND tgenabled IN ('O', 'A')
            AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = t.tableoid AND objid = t.oid AND deptype IN ('P', 'S'))
        UNION ALL SELECT 4, tableoid, oid, ev_class, format('DROP RULE %I ON %s', rulename, ev_class::regclass),
            pg_get_ruledef(oid), format('RULE %I ON %s', rulename, ev_class::regclass)
        FROM pg_rewrite WHERE ev_class IN (TABLE loaded) AND ev_type IN ('3', '4') AND ev_enabled = 'O'
        UNION ALL SELECT 1, c.tableoid, c.oid, indrelid, format('DROP INDEX %s', c.oid::regclass), pg_get_indexdef(c.oid),
            format('INDEX %s', c.oid::regclass)
        FROM pg_index JOIN pg_class c ON c.oid = indexrelid
        WHERE indrelid IN (TABLE loaded) AND relkind = 'i' AND NOT relispartition AND reltablespace = 0 AND indisvalid
            AND NOT (indisunique OR indisexclusion OR indisclustered) AND pg_has_role(relowner, 'USAGE'))
    SELECT {key}, pg_has_role(relowner, 'USAGE')::int, suspend,
        concat_ws('; ', restore, 'COMMENT ON ' || noun || ' IS ' || quote_literal(description)), place
    FROM found f JOIN pg_class c ON c.oid = relation CROSS JOIN pg_identify_object_as_address(f.classid, f.objid, 0) a
    LEFT JOIN pg_description d ON d.classoid = f.classid AND d.objoid = f.objid AND objsubid = 0
    UNION ALL SELECT format('forced row security of %s', oid::regclass), 1,
        format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', oid::regclass),
        format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', oid::regclass), 5
    FROM pg_class WHERE oid IN (TABLE loaded) AND relforcerowsecurity AND pg_has_role(relowner, 'USAGE')
    ORDER BY 5, 1";

/// Given objects' keys as a JSON list, gives the views that depend on them, directly or not, with their statements.
const DEPENDENT_VIEWS: &str = "
    WITH RECURSIVE found (classid, objid, depth) AS (
        SELECT o.classid, o.objid, 0 FROM {objects} o, pg_identify_object_as_address(o.classid, o.objid, 0) a
        WHERE {key} IN (SELECT json_array_elements_text(?::json))
        UNION SELECT 'pg_class'::regclass::oid, ev_class, depth + 1 FROM found f
        JOIN pg_depend d ON (refclassid, refobjid) = (f.classid, f.objid) AND d.classid = 'pg_rewrite'::regclass
        JOIN pg_rewrite r ON r.oid = d.objid AND ev_class <> f.objid WHERE depth < 100)
    SELECT {key}, format('DROP VIEW %s', c.oid::regclass), format('CREATE VIEW %s %s AS %s', c.oid::regclass,
        'WITH (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(c.oid))
    FROM (SELECT objid, max(depth) AS depth FROM found WHERE depth > 0 GROUP BY 1) f JOIN pg_class c ON c.oid = f.objid AND relkind = 'v'
    CROSS JOIN pg_identify_object_as_address(c.tableoid, c.oid, 0) a ORDER BY depth, 1";

const GRANTS: &str = "
    WITH owned AS (
        SELECT tableoid AS classid, oid AS objid, relowner AS owner, relacl AS rights,
            CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END AS noun, oid::regclass::text AS name
        FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'S')
        UNION ALL SELECT tableoid, oid, proowner, proacl, 'ROUTINE', oid::regprocedure::text FROM pg_proc WHERE oid >= 16384),
    statements AS (
        SELECT classid, objid, format('ALTER %s %s OWNER TO %s', noun, name, owner::regrole) AS sql
        FROM owned WHERE pg_get_userbyid(owner) <> current_user
        UNION ALL SELECT classid, objid, format('GRANT %s ON %s %s TO %s%s', privilege_type, noun, name,
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
        FROM owned, aclexplode(rights) WHERE grantee <> owner)
    SELECT {key}, sql FROM statements, pg_identify_object_as_address(classid, objid, 0) a";

const UNTRANSLATABLE: &str = "
    SELECT a.type, {key} FROM {objects} o CROSS JOIN pg_identify_object_as_address(o.classid, o.objid, 0) a
    WHERE o.objid >= 16384 AND a.type IN ('view', 'materialized view', 'function', 'procedure', 'aggregate', 'trigger', 'policy', 'sequence', 'extension', 'foreign table')
        AND NOT EXISTS (SELECT FROM pg_depend d WHERE d.classid = o.classid AND d.objid = o.objid
            AND (deptype IN ('e', 'i', 'P') OR (deptype = 'a' AND a.type = 'sequence')))
    ORDER BY 1, 2";

fn expanded(query: &str) -> String {
    query.replace("{key}", KEY).replace("{objects}", objects::OBJECTS)
}

impl Definitions for PostgresAddress {
    fn default_schema(&self, database: &mut dyn Database) -> SqlResult<Option<String>> {
        Ok(database.texts("SELECT coalesce(current_schema()::text, 'public')", &[])?.pop().map(|[name]| name))
    }

    fn objects(&self, database: &mut dyn Database, _target_schema: Option<&str>) -> SqlResult<NativeSchema> {
        objects::objects(database, &self.0)
    }

    fn details(&self, database: &mut dyn Database, table: &TableSchema) -> SqlResult<TableDetails> {
        details::details(database, table)
    }

    fn untranslatable(&self, database: &mut dyn Database) -> SqlResult<Vec<[String; 2]>> {
        let named = |[kind, key]: [String; 2]| {
            let name = key[kind.len() + 1..].to_owned();
            [kind, name]
        };
        Ok(database.texts(&expanded(UNTRANSLATABLE), &[])?.into_iter().map(named).collect())
    }

    fn inventory(&self, database: &mut dyn Database) -> SqlResult<HashSet<String>> {
        let query =
            expanded("SELECT {key} FROM {objects} o, pg_identify_object_as_address(classid, objid, 0) a");
        Ok(database.texts(&query, &[])?.into_iter().map(|[key]| key).collect())
    }

    fn suspensions(&self, database: &mut dyn Database, tables: &[TableName]) -> SqlResult<Vec<Suspension>> {
        let names: Vec<String> = tables.iter().map(|table| database.table_sql(table)).collect();
        let found =
            database.catalog(&expanded(SUSPENSIONS), &[serde_json::json!(names).to_string().into()])?;
        let suspension = |[key, is_allowed, suspend, restore]: [String; 4]| {
            if is_allowed != "1" {
                return Err(RunError::new(format!("the {key} must be set aside during the copy, which only its table's owner may do"))
                    .advise("connect to the target as that owner; or add --rows-only, under which foreign keys and triggers stay in force")
                    .into());
            }
            Ok(Suspension { key, suspend: vec![suspend], restore: vec![restore] })
        };
        found.into_iter().map(suspension).collect()
    }

    fn dependent_views(&self, database: &mut dyn Database, keys: &[String]) -> SqlResult<Vec<Suspension>> {
        let found =
            database.catalog(&expanded(DEPENDENT_VIEWS), &[serde_json::json!(keys).to_string().into()])?;
        let suspension = |[key, suspend, restore]: [String; 3]| Suspension {
            key,
            suspend: vec![suspend],
            restore: vec![restore],
        };
        Ok(found.into_iter().map(suspension).collect())
    }

    fn grants(&self, database: &mut dyn Database) -> SqlResult<Vec<[String; 2]>> {
        database.texts(&expanded(GRANTS), &[])
    }

    /// The lock belongs to a transaction, so that a pooler cannot leave it with another client.
    fn lock(&self, database: &mut dyn Database) -> SqlResult<bool> {
        self.begin_copy(database)?;
        Ok(database.number("SELECT pg_try_advisory_xact_lock(hashtext('pipeline copy'))::int", &[])? == 1)
    }

    fn begin_copy(&self, database: &mut dyn Database) -> SqlResult<()> {
        database.begin()?;
        let settings = "SET LOCAL check_function_bodies = off; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '60s';
            SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL standard_conforming_strings = on";
        database.execute(settings, &[]).map(drop)
    }

    fn checks_new_foreign_keys(&self) -> bool {
        true
    }

    /// A transaction holds a lock on each relation, constraint and trigger that it drops or makes.
    fn fits_one_transaction(&self, database: &mut dyn Database) -> SqlResult<bool> {
        let spare = "SELECT current_setting('max_locks_per_transaction')::bigint * current_setting('max_connections')::bigint
            - 2 * (SELECT count(*) FROM pg_class WHERE oid >= 16384)
            - (SELECT count(*) FROM pg_constraint WHERE oid >= 16384) - (SELECT count(*) FROM pg_trigger)";
        Ok(database.number(spare, &[])? >= 0)
    }

    fn empty(&self, database: &mut dyn Database, table: &TableSchema) -> SqlResult<()> {
        let may_truncate = "SELECT has_table_privilege($1::oid, 'TRUNCATE')::int";
        let verb = if database.number(may_truncate, &[table.id.as_str().into()])? == 1 {
            "TRUNCATE"
        } else {
            "DELETE FROM"
        };
        let only = if table.has_heirs { " ONLY" } else { "" };
        database.execute(&format!("{verb}{only} {}", database.table_sql(&table.name)), &[]).map(drop)
    }
}
