//! `sql_origin`: tables or a query, whole or from a watermark on.

mod batch_builder;
mod boundary;
mod cursor;
mod cursor_value;
#[cfg(test)]
#[cfg(feature = "sqlserver")]
mod example;
mod expectations;
mod fingerprint;
mod hold;
mod mirrors;
mod origin;
mod plan;
mod projection;
mod replica;
mod row_hash;
mod scan;
mod seen_filter;
mod selection;
mod shape;
mod source_tables;
mod splits;
mod state;
mod subset;
mod subset_root;
mod watermark;

use indexmap::IndexMap;
use pipeline_api::{
    Builder, ConnectionRef, Content, OneOrMany, Role, Stage, StageSettings, Verbatim, selects_input,
};
use schemars::JsonSchema;
use serde::Deserialize;

use self::{
    origin::SqlOrigin,
    plan::{ReadInput, ReadPlanner},
    subset::Subset,
    watermark::IncrementalSettings,
};
use super::{connection::LazyConnection, core::Relation};
use crate::{
    concealment::Concealment,
    contract::TableExpectations,
    tagging::{sensitive::Sensitive, simulators::RowSimulator},
};

#[cfg(test)]
#[cfg(feature = "sqlserver")]
pub(super) use self::example::example;
pub(super) use self::{
    batch_builder::BatchBuilder,
    hold::{DROPPED, Hold},
    mirrors::Mirrors,
    projection::{Projection, fields_of},
    scan::{ScanBatch, Scanner},
    selection::TableSelection,
    shape::{Migration, Shape},
    source_tables::SourceTables,
    state::KeyRange,
};

/// Reads tables or a query, streamed. A table with a primary key is read in its order, and an interrupted read goes
/// on from the last commit. A table's records have the attributes `table` and `schema`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlOriginSettings {
    /// A name under `connections`, or a URL.
    connection: ConnectionRef,
    /// `table` or `schema.table`.
    #[schemars(transform = selects_input)]
    table: Option<String>,
    /// Several tables, instead of `table`. A name may hold `*`. Each is read after those that it refers to.
    #[schemars(transform = selects_input)]
    tables: Option<OneOrMany<String>>,
    /// Names or patterns to leave out of `tables`.
    #[schemars(transform = selects_input)]
    exclude: Option<OneOrMany<String>>,
    /// A query, instead of `table`. A `${...}` in it is bound as a value, even inside single quotes;
    /// outside them, a plain name or number is put in as it is.
    #[schemars(transform = selects_input)]
    query: Option<Verbatim>,
    /// The columns that hold personal data, each `column` or `table.column`.
    #[serde(default)]
    sensitive: OneOrMany<String>,
    /// Table → a condition in SQL, or a percentage such as `10%`. Reads only the rows that meet it, the rows that refer to them, and the parents that
    /// those need. A table that no foreign key ties to them is read whole.
    #[schemars(transform = selects_input)]
    subset: Option<IndexMap<String, Verbatim>>,
    /// Reads only the rows that are new or changed since the last run.
    incremental: Option<IncrementalSettings>,
    /// Splits each table's keys into this many ranges, and reads them at once. The default is 1.
    #[schemars(range(min = 1, max = 64))]
    readers: Option<usize>,
    /// Reads rows and tables in no order, and each table as one commit. From PostgreSQL, this many tables are read at once.
    #[schemars(range(min = 1, max = 64))]
    tables_at_once: Option<usize>,
    /// For SQLite's tables: a column that is not sensitive gives its values as they are stored, whatever its declared type.
    #[serde(default)]
    as_stored: bool,
    /// What each table must be like. One that is not stops the run before any of it is delivered.
    #[serde(default)]
    expect: TableExpectations,
}

impl StageSettings for SqlOriginSettings {
    const TYPE: &'static str = "sql_origin";
    const ROLE: Role = Role::Origin;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        builder.may_change("readers");
        let sensitive = Sensitive::build(&self.sensitive, builder);
        builder.simulate_with(RowSimulator {
            table: self.table.clone(),
            has_many_tables: self.tables.is_some(),
            sensitive: sensitive.clone(),
        });
        if self.subset.is_some()
            && (self.query.is_some() || self.incremental.is_some() || self.readers.is_some())
        {
            builder
                .report_error(&["subset"], "`subset` goes with neither `query`, `incremental` nor `readers`");
        }
        if self.tables_at_once.is_some() && (self.incremental.is_some() || self.readers.is_some()) {
            builder.report_error(
                &["tables_at_once"],
                "`tables_at_once` goes with neither `incremental` nor `readers`",
            );
        }
        if self.as_stored && self.tables_at_once.is_none() {
            builder.report_error(&["as_stored"], "`as_stored` needs `tables_at_once`");
        }
        let subset = self.subset.map_or(Some(None), |roots| Subset::build(&roots, builder).map(Some));
        let subject = match (self.tables, self.exclude, self.table.is_some() || self.query.is_some()) {
            (Some(tables), exclude, false) => {
                TableSelection::build(tables.items(), exclude.unwrap_or_default().items(), builder)
                    .map(ReadInput::Tables)
            }
            (None, Some(_), _) => builder.error(&["exclude"], "`exclude` goes with `tables`"),
            (None, None, true) => {
                Relation::build(self.table, self.query, false, builder).map(|relation| match relation {
                    Relation::Table(name) => ReadInput::Tables(TableSelection::one(name)),
                    Relation::Query(query) => ReadInput::Query(query),
                })
            }
            _ => builder.error(&[], "give either `table`, `tables` or `query`"),
        };
        let incremental = self.incremental.map_or(Some(None), |settings| settings.build(builder).map(Some));
        let contract = self.expect.contract(builder);
        let connection = LazyConnection::build(&self.connection, builder)?;
        if let Some(ReadInput::Tables(selection)) = &subject {
            SourceTables::announce(
                &connection,
                selection,
                Content::Rows,
                matches!(incremental, Some(Some(_))),
                builder,
            );
        }
        let planner = ReadPlanner {
            address: connection.address.clone(),
            subject: subject?,
            subset: subset?,
            incremental: incremental?,
            readers: self.readers.unwrap_or(1),
            tables_at_once: self.tables_at_once,
            as_stored: self.as_stored,
            concealment: Concealment::build(&sensitive, builder).into(),
            mirrors: Mirrors::shared(builder),
            is_sharded: false,
            contract,
            sensitive,
        };
        if planner.incremental.as_ref().is_some_and(|own| matches!(own.deletes, watermark::Deletes::Every(_)))
        {
            planner.mirrors.announce_deletes();
        }
        Some(Stage::Origin(Box::new(SqlOrigin::new(connection, planner))))
    }
}
