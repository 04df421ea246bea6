//! `cdc_origin`: a snapshot of some tables, and then their changes from the database's log.

mod buffer;
mod completion;
mod context;
mod origin;
mod sender;
mod setup_guard;
mod snapshot;
mod state;
mod table_buffer;
mod tables;
mod worker;

use pipeline_api::{Builder, ConnectionRef, Content, OneOrMany, Role, Stage, StageSettings, selects_input};
use schemars::JsonSchema;
use serde::Deserialize;

use self::{context::CdcSettings, origin::CdcOrigin};
use super::{
    connection::LazyConnection,
    read::{Mirrors, SourceTables, TableSelection},
};
use crate::tagging::{sensitive::Sensitive, simulators::RowSimulator};

/// Reads a snapshot of PostgreSQL, MySQL or MariaDB tables, and then every change to them. Each record has the
/// attributes `table`, `schema` and `operation`: `insert`, `update`, `delete` or `truncate`. A change also has
/// `commit_time`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CdcOriginSettings {
    /// A name under `connections`, or a URL.
    connection: ConnectionRef,
    /// Each is `table` or `schema.table`, and may hold `*`. A table that joins them later gets a snapshot of its own.
    #[schemars(transform = selects_input)]
    tables: OneOrMany<String>,
    /// Names or patterns to leave out.
    #[serde(default)]
    #[schemars(transform = selects_input)]
    exclude: OneOrMany<String>,
    /// The columns that hold personal data, each `column` or `table.column`.
    #[serde(default)]
    sensitive: OneOrMany<String>,
    /// By default a snapshot removes the rows of a table that its source lacks, and stops if another pipeline loads that
    /// table too. With true it removes them all the same, and a file's first snapshot begins with a `truncate`. With false
    /// they stay.
    truncate_first: Option<bool>,
    /// How many connections read a large table's snapshot at once. The default is the number of cores, from 2 to 4.
    #[schemars(range(min = 1, max = 64))]
    readers: Option<usize>,
}

impl StageSettings for CdcOriginSettings {
    const TYPE: &'static str = "cdc_origin";
    const ROLE: Role = Role::Origin;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        ["tables", "exclude", "readers"].into_iter().for_each(|setting| builder.may_change(setting));
        let sensitive = Sensitive::build(&self.sensitive, builder);
        builder.simulate_with(RowSimulator {
            table: None,
            has_many_tables: true,
            sensitive: sensitive.clone(),
        });
        let selection = TableSelection::build(self.tables.items(), self.exclude.items(), builder);
        let (connection, selection) = LazyConnection::build(&self.connection, builder).zip(selection)?;
        if connection.address.as_change_log_source().is_none() {
            let advice = "for any other, use a sql_origin with `incremental`";
            return builder.error(
                &["connection"],
                format!("a change log is read from postgres:// or mysql://; {advice}"),
            );
        }
        SourceTables::announce(&connection, &selection, Content::Changes, true, builder);
        let cores = || std::thread::available_parallelism().map_or(1, usize::from).clamp(2, 4);
        let settings = CdcSettings {
            connection,
            selection,
            sensitive,
            truncate_first: self.truncate_first,
            readers: self.readers.unwrap_or_else(cores),
            mask_setup: builder.mask_setup(),
            mirrors: Mirrors::shared(builder),
        };
        let origin = CdcOrigin::new(settings);
        Some(Stage::Origin(Box::new(origin)))
    }
}
