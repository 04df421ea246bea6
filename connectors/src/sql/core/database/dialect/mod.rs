//! The SQL of one kind of database, apart from the driver that carries it. Each role is a trait, whose methods with a
//! body give standard SQL. A method that takes no connection only builds text, so it can be called at any time.

pub(in crate::sql::core) mod ddl;
pub(in crate::sql::core) mod dml;
pub(in crate::sql::core) mod introspect;
pub(in crate::sql::core) mod reading;
pub(in crate::sql::core) mod session;
pub(in crate::sql::core) mod syntax;

use self::{
    ddl::Ddl,
    dml::Dml,
    introspect::Introspect,
    reading::{VisibilityGuard, Watermarks},
    session::Session,
    syntax::Syntax,
};

/// The sum of the roles. A dialect is a constant, which all connections to its kind of database share.
pub(crate) trait Dialect: Syntax + Introspect + Ddl + Dml + Session + Watermarks + Sync {
    /// Stages read these to choose among their ways of reading and writing.
    fn properties(&self) -> DialectProperties;

    /// A name that is the same for databases that accept each other's column declarations. An origin stores it with a
    /// table's layout, and a destination compares it with its own. Nothing else may depend on it.
    fn family(&self) -> &'static str {
        ""
    }

    /// `None` if we cannot tell which rights a role lacks.
    fn rights(&self) -> Option<&dyn crate::sql::core::Rights> {
        None
    }

    /// `None` if a role's rights never hide data silently. A `LazyConnection` asks before each use for reading.
    fn visibility_guard(&self) -> Option<&dyn VisibilityGuard> {
        None
    }
}

#[derive(Clone, Copy)]
pub(crate) struct DialectProperties {
    /// The most parameters that one statement may have.
    pub parameters: usize,
    /// Whether the name of a table or a column is short enough.
    pub name_fits: fn(&str) -> bool,
    /// Whether columns may differ by letter case alone.
    pub case_sensitive_columns: bool,
    /// For up to this many rows, a statement for each is faster than a staging table.
    pub few_rows: usize,
    /// Whether [`Ddl::staging_table`] may be called.
    pub has_staging: bool,
    /// Whether we may create tables of our own, such as the ledger.
    pub can_create: bool,
    /// Whether `row_number()` works on any table, so that a read can be divided.
    pub can_number_rows: bool,
    /// Whether `CREATE TABLE` can be rolled back.
    pub transactional_ddl: bool,
    /// Whether a table's values are read in the types that its catalogue gives, so that no query need be described.
    pub reads_as_declared: bool,
    /// Whether a running query keeps other connections from writing.
    pub readers_block_writers: bool,
    /// Set if times are stored as text. It wraps such an expression so that it sorts in the order of time.
    pub text_time_order: Option<fn(&str) -> String>,
}

impl DialectProperties {
    /// What a dialect can assume where it knows no better.
    pub(crate) const CAUTIOUS: Self = Self {
        parameters: 999,
        name_fits: |name| name.chars().count() <= 128,
        case_sensitive_columns: false,
        few_rows: 1,
        has_staging: true,
        can_create: true,
        can_number_rows: true,
        transactional_ddl: false,
        reads_as_declared: false,
        readers_block_writers: false,
        text_time_order: None,
    };
}
