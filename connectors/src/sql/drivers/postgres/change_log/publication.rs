//! The publication that names the tables whose changes PostgreSQL sends us.
//!
//! The server refuses every update and delete of a published table that has no usable replica identity. So no such
//! table is ever added, and one that becomes so is taken out.

use pipeline_api::Remedy;
use pipeline_table::schema::{Filling, TableSchema};

use crate::sql::core::{
    Checklist, Database, SqlError, SqlResult, garbled, list, misconfigured, rights::DENIED,
};

/// A condition on the `pg_class` row `c`: the table's updates and deletes fail while it is published. From version 18
/// on, that includes a table with a generated column in its replica identity.
const BLOCKS_WRITES: &str = "c.relkind = 'r' AND NOT EXISTS (
    SELECT FROM (
        SELECT NULL::int2[] WHERE c.relreplident = 'f'
        UNION ALL SELECT (indkey::int2[])[0:indnkeyatts - 1] FROM pg_index
        WHERE indrelid = c.oid AND indisvalid AND indimmediate
            AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
    ) AS usable (places)
    WHERE current_setting('server_version_num')::int < 180000 OR NOT EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped
            AND (places IS NULL OR attnum = ANY (places))))";

fn id_of(database: &mut dyn Database, table: &TableSchema) -> SqlResult<i64> {
    database.number("SELECT to_regclass($1)::oid::bigint", &[database.table_sql(&table.name).into()])
}

/// Gives a table without a primary key the index of its replica identity, or else a unique key that is checked at once.
/// Its generated columns are filled in after the log has been read, so a row may lack them for a while.
pub(super) fn choose_key(database: &mut dyn Database, table: &mut TableSchema) -> SqlResult<()> {
    if table.primary_key.is_empty() {
        let sql = "SELECT attname, indisreplident FROM pg_index CROSS JOIN generate_series(0, indnkeyatts - 1) AS place
                   LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place]
                   WHERE indrelid = ?::oid AND (indisreplident OR NOT indimmediate) ORDER BY place";
        let found = database.catalog::<2>(sql, &[table.id.as_str().into()])?;
        let identity =
            found.iter().filter(|[_, is_identity]| is_identity == "true").map(|[name, _]| name.clone());
        table.primary_key = if found.is_empty() { table.row_key() } else { identity.collect() };
    }
    let generated = table.columns.iter_mut().filter(|column| column.filling == Filling::Generated);
    generated.for_each(|column| column.is_required = false);
    Ok(())
}

/// Refuses a table whose changes would not all be logged, or whose application would suffer if it were published.
pub(super) fn check_table(database: &mut dyn Database, table: &TableSchema) -> SqlResult<()> {
    let refuse =
        |cause: &str, remedy: &str| Err(misconfigured(format!("the table {} {cause}", table.name), remedy));
    let is_generated_key = (table.columns.iter())
        .any(|column| column.filling == Filling::Generated && table.primary_key.contains(&column.name));
    if is_generated_key {
        return refuse(
            "has a generated column in its primary key, which PostgreSQL doesn't log",
            "read it with a sql_origin, or name it under `exclude`",
        );
    }
    let first_flaw = format!(
        "SELECT CASE WHEN c.relkind NOT IN ('r', 'p') OR c.relpersistence <> 'p' THEN 'unlogged'
            WHEN c.relrowsecurity AND row_security_active(c.oid) THEN 'hidden'
            WHEN EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND NOT indimmediate) THEN 'deferrable'
            WHEN NOT EXISTS (SELECT FROM pg_index WHERE indrelid = $1::bigint::oid AND indisprimary) THEN CASE
                WHEN c.relreplident <> 'f' AND (c.relispartition
                    OR NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisreplident)) THEN 'keyless'
                WHEN {BLOCKS_WRITES} THEN 'generated' END
            WHEN c.relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary
                AND (c.relreplident = 'd' OR indisreplident)) THEN 'identity'
            WHEN {BLOCKS_WRITES} THEN 'generated' END AS flaw,
            format('%s.%I', c.relnamespace::regnamespace, c.relname)
         FROM pg_class c WHERE c.oid = $1::bigint::oid OR c.oid IN (SELECT relid FROM pg_partition_tree($1::bigint::oid))
         ORDER BY flaw LIMIT 1"
    );
    let id = id_of(database, table)?;
    // The flaw may be in a single partition, since each partition has its own replica identity.
    let [flaw, flawed] = database.texts(&first_flaw, &[id.into()])?.pop().unwrap_or_default();
    let use_the_key = format!("run ALTER TABLE {flawed} REPLICA IDENTITY DEFAULT");
    match flaw.as_str() {
        "unlogged" => refuse("is not written to the log", "read it with a sql_origin"),
        "keyless" => refuse(
            "has no primary key, so its log would not say which row a change is to",
            &format!(
                "give it one, name it under `exclude`, or run ALTER TABLE {flawed} REPLICA IDENTITY FULL"
            ),
        ),
        "hidden" => {
            refuse("hides rows from this role, which the log would show", "use a role with BYPASSRLS")
        }
        "deferrable" => refuse(
            "has a deferrable primary key, so two rows can have one key in its log",
            "make the key NOT DEFERRABLE, or read it with a sql_origin",
        ),
        "identity" => refuse("doesn't log its primary key", &use_the_key),
        "generated" => refuse(
            "has a generated column in its replica identity, so its updates and deletes would fail once it is published",
            &use_the_key,
        ),
        _ => Ok(()),
    }
}

/// A publication, by a name that needs no quotes.
pub(super) struct Publication<'a>(pub &'a str);

impl Publication<'_> {
    /// Each table's id and the id of its entry. A publication without tables gives one row of empty texts.
    fn entries(&self, database: &mut dyn Database) -> SqlResult<Vec<[String; 2]>> {
        let name = self.0;
        let sql = "SELECT r.prrelid::bigint, r.oid::bigint, pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot
                   FROM pg_publication p LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid WHERE pubname = ?";
        let entries = database.catalog(sql, &[name.into()])?;
        if entries.iter().any(|[_, _, is_complete]| is_complete != "true") {
            return Err(misconfigured(
                format!("the publication {name} has been set to leave some changes out"),
                format!(
                    "have its owner run DROP PUBLICATION {name}, and run the pipeline once with --restart --full"
                ),
            ));
        }
        Ok(entries.into_iter().map(|[table, entry, _]| [table, entry]).collect())
    }

    /// The id of each table's entry, which is new whenever the table is added. It is empty for a table that is not
    /// published.
    pub(super) fn tokens(
        &self,
        database: &mut dyn Database,
        tables: &[TableSchema],
    ) -> SqlResult<Vec<String>> {
        let entries = self.entries(database)?;
        let token = |table| {
            let id = id_of(database, table)?.to_string();
            Ok(entries
                .iter()
                .find(|[table, _]| *table == id)
                .map(|[_, entry]| entry.clone())
                .unwrap_or_default())
        };
        tables.iter().map(token).collect()
    }

    /// The statement that makes the publication hold exactly these tables, unless it does already.
    fn change_for(&self, database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<Option<String>> {
        let (name, count) = (self.0, self.entries(database)?.len());
        if count == tables.len() && !self.tokens(database, tables)?.contains(&String::new()) {
            return Ok(None);
        }
        let names = list(tables, |table| format!("ONLY {}", database.table_sql(&table.name)));
        Ok(Some(match count {
            0 => format!(
                "CREATE PUBLICATION {name} FOR TABLE {names} WITH (publish_via_partition_root = true)"
            ),
            _ => format!("ALTER PUBLICATION {name} SET TABLE {names}"),
        }))
    }

    fn may_publish(&self, database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<bool> {
        let ids: Vec<_> = tables.iter().map(|table| table.id.as_str()).collect();
        let is_allowed = "SELECT (bool_and(pg_has_role(relowner, 'USAGE')) AND coalesce(
                (SELECT pg_has_role(pubowner, 'USAGE') FROM pg_publication WHERE pubname = $2),
                has_database_privilege(current_database(), 'CREATE')))::int
            FROM pg_class WHERE oid = ANY (string_to_array($1, ',')::oid[])";
        Ok(database.number(is_allowed, &[ids.join(",").into(), self.0.into()])? != 0)
    }

    /// Leaves the change to an administrator if the role could not make it. The tables must have passed [`check_table`].
    pub(super) fn check_rights(&self, list: &mut Checklist<'_>, tables: &[TableSchema]) -> SqlResult<()> {
        let Some(change) = self.change_for(list.database, tables)? else { return Ok(()) };
        if !self.may_publish(list.database, tables)? {
            list.add("the role may not publish the tables itself", Remedy::Statement(change));
        }
        Ok(())
    }

    pub(super) fn check_addition(&self, list: &mut Checklist<'_>, table: &TableSchema) -> SqlResult<()> {
        let tables = std::slice::from_ref(table);
        if self.tokens(list.database, tables)? == [""] && !self.may_publish(list.database, tables)? {
            let change = format!(
                "ALTER PUBLICATION {} ADD TABLE ONLY {}",
                self.0,
                list.database.table_sql(&table.name)
            );
            list.add("the role may not publish the table itself", Remedy::Statement(change));
        }
        Ok(())
    }

    /// Makes the publication hold exactly these tables, which must have passed [`check_table`].
    pub(super) fn set_tables(&self, database: &mut dyn Database, tables: &[TableSchema]) -> SqlResult<()> {
        let Some(sql) = self.change_for(database, tables)? else { return Ok(()) };
        match database.execute(&sql, &[]) {
            Err(SqlError::Failed(cause)) => Err(misconfigured(
                format!("cannot publish the tables: {}", cause.trim_end_matches(DENIED)),
                format!(
                    "that takes their owner, with CREATE on the database; have an administrator run: {sql}"
                ),
            )),
            done => done.map(drop),
        }
    }

    /// The published tables whose updates and deletes fail, as SQL names them. It takes no lock on a table, so it
    /// doesn't wait for a migration.
    fn blocked_tables(&self, database: &mut dyn Database) -> SqlResult<String> {
        let sql = format!(
            "WITH RECURSIVE tree (root, member) AS (
                SELECT prrelid, prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                WHERE pubname = $1 AND (pubupdate OR pubdelete)
                UNION ALL SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = member
                    JOIN pg_class part ON part.oid = inhrelid AND part.relispartition)
             SELECT string_agg(DISTINCT format('ONLY %s.%I', r.relnamespace::regnamespace, r.relname), ', ')
             FROM tree JOIN pg_class c ON c.oid = member JOIN pg_class r ON r.oid = root WHERE {BLOCKS_WRITES}"
        );
        let [names] = database.texts(&sql, &[self.0.into()])?.pop().ok_or_else(garbled)?;
        Ok(names)
    }

    /// Takes out the tables that a migration has left unable to be updated while they are published.
    pub(super) fn withdraw_blocked_tables(&self, database: &mut dyn Database) -> SqlResult<()> {
        let (name, tables) = (self.0, self.blocked_tables(database)?);
        if tables.is_empty() {
            return Ok(());
        }
        let sql = format!("ALTER PUBLICATION {name} DROP TABLE {tables}");
        let tables = tables.replace("ONLY ", "");
        match database.execute(&sql, &[]) {
            Ok(_) => tracing::warn!(
                "took {tables} out of the publication {name}: without a usable replica identity, the application's updates and deletes were failing"
            ),
            // Another thread of ours may have been quicker.
            Err(_) if self.blocked_tables(database)?.is_empty() => {}
            Err(SqlError::Failed(cause)) => {
                return Err(misconfigured(
                    format!(
                        "the application's updates and deletes of {tables} fail while it is in the publication {name}, which we cannot change: {cause}"
                    ),
                    format!("have the publication's owner run at once: {sql}"),
                ));
            }
            Err(other) => return Err(other),
        }
        Ok(())
    }

    /// Drops the publication. Only its owner can do that, so for any other role this only warns.
    pub(super) fn remove(&self, database: &mut dyn Database) -> SqlResult<()> {
        let name = self.0;
        let sql = "SELECT pubowner::regrole::text, pg_has_role(pubowner, 'usage') FROM pg_publication WHERE pubname = ?";
        match database.catalog(sql, &[name.into()])?.pop() {
            Some([_, is_ours]) if is_ours == "true" => {
                database.execute(&format!("DROP PUBLICATION {name}"), &[])?;
            }
            Some([owner, _]) => tracing::warn!(
                "the publication {name} stays, since it belongs to {owner}; unless the pipeline is to run again, have that role run: DROP PUBLICATION {name}"
            ),
            None => {}
        }
        Ok(())
    }
}
