//! What every database shares: the traits that a driver implements, and the code that is written once on top of them.
//! Nothing here knows which drivers there are.

mod address;
mod change_log;
mod database;
pub(super) mod deadline;
mod definitions;
mod error;
mod foreign_key;
pub(super) mod keywords;
mod password;
mod query;
mod relation;
pub(super) mod rights;
pub(super) mod script;
mod server;
pub(super) mod tab_text;
pub(super) mod tunnel;

pub(super) use self::{
    address::{Address, ChangeLogSource, ConnectionText, DriverProperties, ParsedAddress, Purpose, Timeouts},
    change_log::{
        ChangeListener, ChangeLog, Gap, LogPosition, LogProperties, RowImage, Subscription,
        TransactionBoundary, garbled, misconfigured, needs_snapshot, take_c_string,
    },
    database::{
        Database, RowSink,
        capabilities::{DriverCatalog, Guarded, Interrupt, ScriptRunner},
        dialect::{
            Dialect, DialectProperties,
            ddl::{Ddl, StagingTable},
            dml::{Dml, UpdateForm, assignments},
            introspect::{Introspect, Revision},
            reading::{OpenTransaction, VisibilityGuard, Watermarks},
            session::{Savepoint, Session},
            syntax::{KeyRows, Syntax, double_quoted, numbered_values},
        },
        list, owned,
    },
    definitions::{
        ColumnDetails, DefaultValue, Definitions, IndexDetails, NativeSchema, ObjectKind, PortableColumn,
        PortableDdl, PortableType, SchemaObject, Suspension, TableDetails, calls_out, mentions,
        plain_literal,
    },
    error::{SqlError, SqlResult, despite_migrations, if_answered},
    foreign_key::{ForeignKey, ForeignKeys, locate, reachable},
    password::Password,
    query::Query,
    relation::{Relation, select_all, select_list},
    rights::{Checklist, Need, Rights},
    script::ScriptSyntax,
    server::{CLIENT_CERTIFICATES, HOST_LISTS, Server, Tls},
};
