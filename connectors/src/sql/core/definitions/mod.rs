//! A database's whole schema: what a copy reads of its source's definitions, and how it makes them in its target.

mod details;
mod object;
mod portable;

use std::collections::HashSet;

use pipeline_table::schema::{TableName, TableSchema};

use super::{Database, SqlResult};

pub(crate) use self::{
    details::{ColumnDetails, IndexDetails, TableDetails, mentions},
    object::{NativeSchema, ObjectKind, SchemaObject, Suspension, calls_out},
    portable::{DefaultValue, PortableColumn, PortableDdl, PortableType, plain_literal},
};

/// A copy asks its source for `objects` or for `details`, and its target for the rest. Only `lock` and `begin_copy`
/// change anything.
pub(crate) trait Definitions: PortableDdl + Sync {
    /// The schema in which a name without one is created. `None` where there are no schemas.
    fn default_schema(&self, database: &mut dyn Database) -> SqlResult<Option<String>>;

    /// Every object, as another database of this family would take it. `target_schema` is that database's default.
    fn objects(&self, database: &mut dyn Database, target_schema: Option<&str>) -> SqlResult<NativeSchema>;

    fn details(&self, database: &mut dyn Database, table: &TableSchema) -> SqlResult<TableDetails>;

    /// The kind and the name of each view, routine, trigger and the like, which no other family would take.
    fn untranslatable(&self, database: &mut dyn Database) -> SqlResult<Vec<[String; 2]>>;

    /// The [key](SchemaObject::key) of every object that the database has.
    fn inventory(&self, database: &mut dyn Database) -> SqlResult<HashSet<String>>;

    /// What would fire, refuse or slow the rows while the tables are emptied and filled in any order.
    fn suspensions(&self, database: &mut dyn Database, tables: &[TableName]) -> SqlResult<Vec<Suspension>>;

    /// The views that would keep the objects with these keys from being dropped, each after those that it selects from.
    fn dependent_views(&self, _database: &mut dyn Database, _keys: &[String]) -> SqlResult<Vec<Suspension>> {
        Ok(Vec::new())
    }

    /// By an object's key, a statement that gives back a right which would go if the object were dropped.
    fn grants(&self, _database: &mut dyn Database) -> SqlResult<Vec<[String; 2]>> {
        Ok(Vec::new())
    }

    /// Keeps other copies out of the database for as long as this connection lasts. Returns false if one is there.
    fn lock(&self, database: &mut dyn Database) -> SqlResult<bool>;

    /// Takes the place of [`Database::begin`]. The transaction has no limit on its time, and checks no foreign key
    /// unless [`Self::checks_new_foreign_keys`] holds.
    fn begin_copy(&self, database: &mut dyn Database) -> SqlResult<()>;

    /// Whether a foreign key is checked against the rows as it is made. If so, `suspensions` lists the foreign keys.
    fn checks_new_foreign_keys(&self) -> bool {
        false
    }

    /// Whether one transaction could drop and make every object of the database.
    fn fits_one_transaction(&self, _database: &mut dyn Database) -> SqlResult<bool> {
        Ok(true)
    }

    /// Removes the table's own rows, in a way that a rollback undoes.
    fn empty(&self, database: &mut dyn Database, table: &TableSchema) -> SqlResult<()> {
        database.execute(&format!("DELETE FROM {}", database.table_sql(&table.name)), &[]).map(drop)
    }
}
