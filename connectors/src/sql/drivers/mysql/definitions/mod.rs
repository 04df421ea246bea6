//! The part of MySQL and MariaDB in the copy of a whole schema.

mod create_table;
mod details;
mod objects;
mod portable;
mod restrictions;

use std::collections::HashSet;

use pipeline_api::RunError;
use pipeline_table::schema::{TableName, TableSchema};

pub(super) use self::restrictions::restrictions;
use super::address::MySqlAddress;
use crate::sql::core::{
    Database, Definitions, NativeSchema, SqlResult, Suspension, TableDetails, plain_literal,
};

/// The kind and the name of each object, and a trigger's table. Triggers come in the order in which they fire.
const INVENTORY: &str = "
    SELECT CASE table_type WHEN 'VIEW' THEN 'view' WHEN 'SEQUENCE' THEN 'sequence' ELSE 'table' END AS kind,
        CAST(table_name AS BINARY) AS name, CAST('' AS BINARY), 0 AS place
    FROM information_schema.tables WHERE table_schema = database()
    UNION ALL SELECT if(routine_type = 'FUNCTION', 'function', 'procedure'), CAST(routine_name AS BINARY), '', 0
    FROM information_schema.routines WHERE routine_schema = database() AND routine_type IN ('FUNCTION', 'PROCEDURE')
    UNION ALL SELECT 'trigger', CAST(trigger_name AS BINARY), CAST(event_object_table AS BINARY), action_order
    FROM information_schema.triggers WHERE trigger_schema = database()
    UNION ALL SELECT 'event', CAST(event_name AS BINARY), '', 0 FROM information_schema.events WHERE event_schema = database()
    UNION ALL SELECT 'foreign key', CAST(concat(table_name, '.', constraint_name) AS BINARY), '', 0
    FROM information_schema.referential_constraints WHERE constraint_schema = database()
    ORDER BY place, name";

/// Our sessions' mode takes a backslash as an escape.
fn literal(text: &str) -> String {
    plain_literal(&text.replace('\\', r"\\"))
}

impl Definitions for MySqlAddress {
    fn default_schema(&self, database: &mut dyn Database) -> SqlResult<Option<String>> {
        Ok(database.texts("SELECT database()", &[])?.pop().map(|[name]| name).filter(|name| !name.is_empty()))
    }

    fn objects(&self, database: &mut dyn Database, target_schema: Option<&str>) -> SqlResult<NativeSchema> {
        let source = self.default_schema(database)?.unwrap_or_default();
        let mut schema = objects::objects(database, source.clone(), target_schema)?;
        schema.objects.iter_mut().for_each(|object| object.schema = Some(source.clone()));
        Ok(schema)
    }

    fn details(&self, database: &mut dyn Database, table: &TableSchema) -> SqlResult<TableDetails> {
        details::details(database, table)
    }

    fn untranslatable(&self, database: &mut dyn Database) -> SqlResult<Vec<[String; 2]>> {
        let mut all = database.texts(INVENTORY, &[])?;
        all.retain(|[kind, _]| kind != "table" && kind != "foreign key");
        Ok(all)
    }

    fn inventory(&self, database: &mut dyn Database) -> SqlResult<HashSet<String>> {
        Ok(database.texts(INVENTORY, &[])?.into_iter().map(|[kind, name]| format!("{kind} {name}")).collect())
    }

    fn suspensions(&self, database: &mut dyn Database, tables: &[TableName]) -> SqlResult<Vec<Suspension>> {
        let mut suspensions = Vec::new();
        for [kind, name, table] in database.texts(INVENTORY, &[])? {
            if kind == "trigger" && tables.iter().any(|loaded| loaded.table == table) {
                let [_, mode, create, character_set, collation] =
                    objects::show_create(database, "trigger", &name)?;
                // Only a privileged user may name another as the definer.
                let create = objects::without_definer(&create);
                suspensions.push(Suspension {
                    key: format!("trigger {name}"),
                    suspend: vec![format!("DROP TRIGGER {}", database.quote(&name))],
                    restore: objects::in_own_mode([&mode, &character_set, &collation], create),
                });
            }
        }
        Ok(suspensions)
    }

    fn lock(&self, database: &mut dyn Database) -> SqlResult<bool> {
        database.execute("SET wait_timeout = 604800", &[])?;
        if self.default_schema(database)?.is_none() {
            let error = RunError::new("the target's URL names no database");
            return Err(error.advise("end it with one that exists, as in mysql://host/shop").into());
        }
        Ok(database.number("SELECT get_lock(right(concat('pipeline copy ', database()), 64), 0)", &[])? == 1)
    }

    fn begin_copy(&self, database: &mut dyn Database) -> SqlResult<()> {
        // A view that could not be made has left the session in its own mode, so the mode is set again.
        database.execute_all(&database.dialect().session()[1..])?;
        database.execute(
            "SET NAMES utf8mb4, foreign_key_checks = 0, lock_wait_timeout = 60, wait_timeout = 604800
                /*M! , system_versioning_alter_history = KEEP */",
            &[],
        )?;
        database.begin()
    }

    /// The history of a system-versioned table goes too, since the rows of an earlier copy may be real ones.
    fn empty(&self, database: &mut dyn Database, table: &TableSchema) -> SqlResult<()> {
        let name = database.table_sql(&table.name);
        database.execute(&format!("DELETE FROM {name}"), &[])?;
        let is_versioned = "SELECT count(*) FROM information_schema.tables
            WHERE table_schema = database() AND table_name = ? AND table_type = 'SYSTEM VERSIONED'";
        if database.number(is_versioned, &[table.name.table.as_str().into()])? > 0 {
            database.execute(&format!("DELETE HISTORY FROM {name}"), &[])?;
        }
        Ok(())
    }
}
