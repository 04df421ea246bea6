//! `copy_destination`: makes a database like the one that an origin reads, with its rows.
//!
//! | Module | Holds |
//! |---|---|
//! | `blueprint`, `portable` | The source's schema, as objects in the target's SQL |
//! | `plan` | Which objects to drop and to make, as a pure function |
//! | `tables` | The target's tables as they were found, and the checks of their provenance |
//! | `rows`, `loaders` | Writing batches, on several connections |
//! | `steps`, `scheduler`, `references` | Making objects, side by side, and checking foreign keys |
//! | `rebuild`, `summary` | The order of all that, undoing it, and what the user is told |
//! | `destination` | The stage |

mod blueprint;
mod destination;
mod loaders;
mod plan;
mod portable;
mod rebuild;
mod references;
mod rows;
mod scheduler;
mod steps;
mod summary;
mod tables;

use indexmap::IndexMap;
use pipeline_api::{Builder, ConnectionRef, Role, Stage, StageSettings};
use pipeline_table::{
    load::{KeyCase, Load, NewFields},
    routing::{Routing, TableRouter},
    scope::FileNames,
    strategy::{LossLimits, Strategy},
};
use schemars::JsonSchema;
use serde::Deserialize;

use self::{destination::CopyDestination, portable::TypeRules, rows::ZeroDates};
use super::guards::CopyOf;
use crate::sql::connection::LazyConnection;

/// The `table` of a `sql_destination` that copies. Both stages go by it, so that copies of every kind share their state.
const EVERY_TABLE: &str = "${record:attribute('table')}";

/// Makes a PostgreSQL, MySQL or SQLite database like the one that an origin reads: its schema, and then its rows in
/// place of those of an earlier copy. The records must keep their tables' fields. A row that the target refuses stops the run.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CopyDestinationSettings {
    /// A name under `connections`, or a URL.
    connection: ConnectionRef,
    /// The `sql_origin` whose `tables` this stage copies.
    copy_of: String,
    /// Translates the tables as between two kinds of database, although both are of one kind.
    #[serde(default)]
    portable_schema: bool,
    /// For a translated schema: `table.column`, a pattern of those, or a type of the source → the type in the target.
    #[serde(default)]
    types: IndexMap<String, String>,
    /// What MySQL's `0000-00-00` becomes where the target has no such date: `null`, the default, or a date.
    zero_dates: Option<String>,
    /// What to do about a field that has no column, in a table that was there before any copy. The default is `stop`.
    #[serde(default)]
    new_fields: NewFields,
    /// How many tables to load, or to index, at once. The default is 1.
    #[schemars(range(min = 1, max = 64))]
    jobs: Option<usize>,
}

/// The settings, once they have been checked.
struct CopyOptions {
    is_portable: bool,
    types: TypeRules,
    zero_dates: ZeroDates,
    jobs: usize,
}

impl StageSettings for CopyDestinationSettings {
    const TYPE: &'static str = "copy_destination";
    const ROLE: Role = Role::Destination;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let zero_dates = builder.check(&["zero_dates"], ZeroDates::parse(self.zero_dates.as_deref()));
        let connection = LazyConnection::build(&self.connection, builder)?;
        if connection.address.definitions().is_none() {
            return builder
                .error(&["connection"], "this kind of database takes a copy only through a sql_destination");
        }
        let options = CopyOptions {
            is_portable: self.portable_schema,
            types: TypeRules(self.types),
            zero_dates: zero_dates?,
            jobs: self.jobs.unwrap_or(1),
        };
        let table = TableRouter::placeholder_name(EVERY_TABLE);
        let limits = LossLimits { max_delete: Some(100.0), allow_empty: true };
        let load = Load {
            stage: builder.stage_name().to_owned(),
            location: connection.location_of(&table),
            started: builder.scope().started,
            table,
            routing: Routing::ByRecord,
            create: true,
            key: Vec::new(),
            key_case: KeyCase::default(),
            strategy: Strategy::Replace { stream_if_empty: false, limits, scope: None },
            new_fields: self.new_fields,
            mappings: Default::default(),
            ledger: true,
            is_copy: true,
            mask_setup: builder.mask_setup(),
            file_names: FileNames::new(&builder.scope().folder),
        };
        let copy_of = CopyOf::new(self.copy_of, builder);
        Some(Stage::Destination(Box::new(CopyDestination::new(load, copy_of, options, connection, builder))))
    }
}
