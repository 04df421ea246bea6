//! The SQL of one kind of database, apart from the driver that carries it.

use pipeline_data::Type;
use pipeline_table::schema::{ColumnSchema, TableName, TableSchema};

use super::{
    database::{Database, SqlError, SqlResult, list},
    identity::Identity,
};

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// In one statement.
    pub parameters: usize,
    /// Whether a name is short enough.
    pub name_fits: fn(&str) -> bool,
    /// Whether columns may differ by letter case alone.
    pub case_sensitive_columns: bool,
    /// For up to this many rows, a statement each is faster than a staging table.
    pub few_rows: usize,
    pub has_staging: bool,
    /// Whether we may make tables of our own, such as the ledger.
    pub can_create: bool,
    /// Whether `CREATE TABLE` can be rolled back.
    pub transactional_ddl: bool,
    /// Whether a table's values are read in the types that its catalogue gives, so that no query need be described.
    pub reads_as_declared: bool,
    /// Whether a query that is under way keeps other connections from writing.
    pub readers_block_writers: bool,
}

impl Limits {
    /// What can be taken for granted.
    pub(crate) const CAUTIOUS: Self = Self {
        parameters: 999,
        name_fits: |name| name.chars().count() <= 128,
        case_sensitive_columns: false,
        few_rows: 1,
        has_staging: true,
        can_create: true,
        transactional_ddl: false,
        reads_as_declared: false,
        readers_block_writers: false,
    };
}

/// The steps of the one savepoint that a transaction uses.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Savepoint {
    Set,
    /// It stays set.
    RollBack,
    Release,
}

/// Makes a statement of a target, a staging table, assignments and a condition.
pub(crate) type UpdateForm = fn(&str, &str, &[(String, String)], &str) -> String;

/// A temporary table to make.
pub(crate) struct StagingShape<'a> {
    /// Says what it is for. An earlier table for the same purpose is no longer needed.
    pub purpose: &'a str,
    /// A name that differs with the purpose and with the columns.
    pub name: String,
    /// A query with its columns.
    pub select: String,
    /// Its rows are to be found by `c1`, which is unique. Only where there is an [`Dialect::update_along`].
    pub is_keyed: bool,
}

/// A derived table of bound keys. Its first column, `column1`, numbers them from 0, and the keys are `column2` and on.
pub(crate) struct KeyRows {
    pub sql: String,
    /// It begins with the source, whose parameters must then be bound before the keys.
    pub mentions_source: bool,
}

/// A transaction of another session, which may yet commit rows.
pub(crate) struct OpenTransaction {
    /// `None` if it cannot be told from others.
    pub id: Option<String>,
    /// In whole seconds. `None` if that is hidden from us.
    pub age: Option<i64>,
}

impl OpenTransaction {
    /// From a catalogue's row, in which a null is empty.
    pub(crate) fn described([id, age]: [String; 2]) -> Self {
        Self { id: Some(id).filter(|id| !id.is_empty()), age: age.parse().ok() }
    }
}

/// The methods with a body give standard SQL, for a dialect to override where it differs.
/// In their statements the target is `t`, and a staging table `s`.
pub(crate) trait Dialect: Sync {
    fn limits(&self) -> Limits;

    /// The column type that `create` gives to values of a type.
    fn column_sql(&self, kind: Type, is_key: bool) -> String;

    /// Finds the table by its exact name, or else by the only one that differs in letter case.
    fn describe_table(&self, database: &mut dyn Database, name: &TableName)
    -> SqlResult<Option<TableSchema>>;

    /// The same for databases that take each other's [`ColumnSchema::declaration`].
    fn family(&self) -> &'static str {
        ""
    }

    /// The type for text of at most so many characters.
    fn bounded_text_sql(&self, _characters: usize, is_key: bool) -> String {
        self.column_sql(Type::String, is_key)
    }

    /// Follows the type of a primary key that numbers its rows unless it is given values.
    fn numbered_sql(&self) -> &'static str {
        ""
    }

    /// Follows the type of a column that may be null.
    fn nullable_sql(&self) -> &'static str {
        ""
    }

    /// A query for the schema and the name of each table in a schema, which is the default one if it is null.
    fn tables_query(&self) -> Option<&'static str> {
        None
    }

    /// The same for the columns of foreign keys, each key's together: the schema, the table and the key's name, the
    /// schema and the table that it refers to, and then the column and the one that it refers to.
    fn references_query(&self) -> Option<&'static str> {
        None
    }

    /// A query, given a table's name, for the schemas that have such a table which we may read. `None` where a
    /// connection's database is a single schema.
    fn schemas_query(&self) -> Option<&'static str> {
        None
    }

    /// A query, given a schema, for the tables in any schema whose rows depend on those of its tables. Each foreign
    /// key has a row for each of its columns: the table that is referred to, the schema and the name of the table that
    /// refers, the key's name, its action on a delete (`cascade`, `set` or `refuse`), the column, and the column that it
    /// refers to. A table that inherits has one row, with the action `inherit`.
    fn dependents_query(&self) -> Option<&'static str> {
        None
    }

    /// `None` if the database has nothing to tell it from others by.
    fn identity(&self, _database: &mut dyn Database) -> SqlResult<Option<Identity>> {
        Ok(None)
    }

    /// Returns once all that has been committed is on disk, where the server may answer a commit sooner.
    fn await_durable(&self, _database: &mut dyn Database) -> SqlResult<()> {
        Ok(())
    }

    /// A query that gives the same text on two open connections only if they reach one database. `token` is new, and hex digits.
    fn fingerprint_query(&self, _token: &str) -> Option<String> {
        None
    }

    /// Start a transaction whose queries all see one moment, where that holds nobody up.
    fn snapshot(&self) -> &'static [&'static str] {
        &[]
    }

    /// `None` where they cannot be seen.
    fn open_transactions(&self, _database: &mut dyn Database) -> SqlResult<Option<Vec<OpenTransaction>>> {
        Ok(None)
    }

    /// A time in a form that sorts as times do.
    fn sortable_time(&self, expression: &str) -> String {
        expression.to_owned()
    }

    /// Makes or empties the table, and returns the name to use in statements.
    fn staging_table(&self, _database: &mut dyn Database, _shape: &StagingShape<'_>) -> SqlResult<String> {
        Err(SqlError::Failed("this database has no temporary tables".into()))
    }

    /// Run once on a new connection.
    fn session(&self) -> &'static [&'static str] {
        &[]
    }

    /// Run at the start of a transaction that will write.
    fn transaction(&self) -> &'static [&'static str] {
        &[]
    }

    /// Puts the session in the time zone of the database's other sessions, until [`Self::leave_local_zone`]. It is
    /// called only within a transaction, and only for a table that [has one](Table::has_local_zone).
    ///
    /// `has_instants` says that the statements to come will read or write such a column. If an instant cannot be
    /// bound with its offset, returns the offset in seconds at which it must be bound meanwhile.
    fn enter_local_zone(&self, _database: &mut dyn Database, _has_instants: bool) -> SqlResult<Option<i64>> {
        Ok(None)
    }

    /// Puts the session back in UTC.
    fn leave_local_zone(&self, _database: &mut dyn Database) -> SqlResult<()> {
        Ok(())
    }

    /// False if the rollback could not be done, and the transaction must be given up.
    fn savepoint(&self, database: &mut dyn Database, step: Savepoint) -> SqlResult<bool> {
        let verb = ["SAVEPOINT", "ROLLBACK TO SAVEPOINT", "RELEASE SAVEPOINT"][step as usize];
        database.execute(&format!("{verb} slice"), &[]).map(|_| true)
    }

    /// Moves the source of an automatic column past the values that were written to it, where that doesn't
    /// happen by itself. Returns false if it may be behind, and we cannot move it.
    fn advance_sequence(
        &self,
        _database: &mut dyn Database,
        _table: &TableName,
        _column: &str,
    ) -> SqlResult<bool> {
        Ok(true)
    }

    /// Says whether the joins that follow are from a staging table to an index.
    fn prefer_key_lookups(&self, _database: &mut dyn Database, _preferred: bool) -> SqlResult<()> {
        Ok(())
    }

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// A name for something that we create, spelt so that people can use it without quotes where possible.
    fn fold(&self, name: &str) -> String {
        name.to_owned()
    }

    /// For text of any length.
    fn long_text_sql(&self) -> String {
        self.column_sql(Type::String, false)
    }

    fn create_table(&self, table: &str, columns: &str) -> String {
        format!("CREATE TABLE {table} ({columns})")
    }

    fn create_index(&self, index: &str, table: &str, columns: &str) -> String {
        format!("CREATE INDEX {index} ON {table} ({columns})")
    }

    /// `from` is all that follows `FROM`.
    fn first_rows(&self, columns: &str, from: &str, rows: usize) -> String {
        format!("SELECT {columns} FROM {from} FETCH FIRST {rows} ROWS ONLY")
    }

    /// A query for the database's time, as an instant or in UTC.
    fn clock(&self) -> Option<&'static str>;

    fn except(&self) -> &'static str {
        "EXCEPT"
    }

    /// Text that equals another only if their characters are the same, whatever the collation.
    fn exact_text(&self, expression: &str) -> String;

    /// A parameter that stands for a value of the column, and is bound as [`ColumnSchema::to_bind`] gives it.
    fn parameter_for(&self, placeholder: String, _column: &ColumnSchema) -> String {
        placeholder
    }

    /// The same, where it is compared with the column.
    fn comparand_for(&self, placeholder: String, column: &ColumnSchema) -> String {
        self.parameter_for(placeholder, column)
    }

    /// Run before many rows are written to the table.
    fn table_lock(&self, _table: &str) -> Option<String> {
        None
    }

    /// The column in a form that the driver reads exactly.
    fn readable(&self, expression: String, _column: &ColumnSchema) -> String {
        expression
    }

    /// Follows a target's alias in a read whose answer a write will depend on.
    fn locking_hint(&self) -> &'static str {
        ""
    }

    /// The start of an insert, before its rows.
    fn insert_into(&self, target: &str, columns: &str) -> String {
        format!("INSERT INTO {target} ({columns})")
    }

    /// An insert for which [`Database::execute`] returns how many rows were stored. `rows` is `VALUES` or a query.
    fn counted_insert(&self, target: &str, columns: &[&ColumnSchema], rows: &str) -> String {
        format!("{} {rows}", self.insert_into(target, &list(columns, |column| self.quote(&column.name))))
    }

    fn update_verb(&self) -> &'static str {
        "UPDATE"
    }

    /// Each pair is a quoted column and its new value.
    fn update_from(&self, target: &str, staging: &str, set: &[(String, String)], on: &str) -> String {
        format!("UPDATE {target} t SET {} FROM {staging} s WHERE {on}", assignments("", set))
    }

    /// Where that is faster, [`Self::update_from`] as one pass over the part of the target that `on` bounds.
    fn update_along(&self) -> Option<UpdateForm> {
        None
    }

    fn delete_using(&self, target: &str, staging: &str, on: &str) -> String {
        format!("DELETE FROM {target} t WHERE EXISTS (SELECT 1 FROM {staging} s WHERE {on})")
    }

    /// `rows` keys, which compare as `columns` of `source` do. With `None`, each key gets a `SELECT` of its own.
    fn key_rows(
        &self,
        _database: &dyn Database,
        _source: &str,
        _columns: &[&ColumnSchema],
        _rows: usize,
    ) -> Option<KeyRows> {
        None
    }
}

pub(crate) fn assignments(prefix: &str, set: &[(String, String)]) -> String {
    list(set, |(column, value)| format!("{prefix}{column} = {value}"))
}

/// The rows of a `VALUES` list for [`KeyRows`]. `typed` may give a parameter its column's type.
pub(crate) fn numbered_values(
    database: &dyn Database,
    columns: &[&ColumnSchema],
    rows: usize,
    typed: impl Fn(String, &ColumnSchema) -> String,
) -> String {
    list(0..rows, |row| {
        let key = columns.iter().zip(row * columns.len() + 1..);
        format!("({row}, {})", list(key, |(column, place)| typed(database.placeholder(place), column)))
    })
}
