//! The settings of `sql_destination`.

use std::sync::Arc;

use indexmap::IndexMap;
use pipeline_api::{Builder, ConnectionRef, Formula, OneOrMany, Role, Stage, StageSettings, Verbatim};
use pipeline_expression::Template;
use pipeline_table::{
    load::{KeyCase, Load, NewFields},
    mapping::MappingSettings,
    operation::{RuleAction, RuleSettings},
    routing::{Routing, TableRouter},
    schema::TableName,
    scope::{FileNames, ScopeSettings},
    strategy::{RoleSettings, Scd1Scope, SoftDeleteSettings, StrategyName, StrategySettings},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{destination::build_destination, guards::CopyOf};
use crate::sql::connection::LazyConnection;

/// Writes records to a table. Each field goes to the column of its name, and each value is converted exactly
/// to that column's type or makes its record an error. A column with no field is left alone.
/// Later stages can read what became of each record from the lanes `insert`, `update`, `delete`, `skip` and `error`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlDestinationSettings {
    /// A name under `connections`, or a URL.
    connection: ConnectionRef,
    /// `table` or `schema.table`. It may depend on the record, as `${record:attribute('table')}` does.
    table: Verbatim,
    /// Makes the table if it is missing, with the records' fields and types, and `key` as its primary key.
    /// Where `table` depends on the record, it is made like the table that the record came from.
    #[serde(default)]
    create: bool,
    /// The columns that identify a row, which the table must be unique on. The default is its primary key.
    /// For `scd`, the business key.
    #[serde(default)]
    key: OneOrMany<String>,
    /// How text in a key is matched. The default is `column`.
    #[serde(default)]
    key_case: KeyCase,
    /// The default is `insert`.
    #[serde(default)]
    strategy: StrategyName,
    /// What to do about a field that has no column. The default is `stop`.
    #[serde(default)]
    new_fields: NewFields,
    /// For each action, the fields of its records, as target field → source field. Those of `insert` and
    /// `update` are also the columns that it writes.
    #[serde(default)]
    mappings: MappingSettings,
    /// For `replace`: a table that is missing or empty is filled as the records arrive, which is faster.
    /// A failed run then leaves part of the rows, until the next one finishes it.
    #[serde(default)]
    stream_if_empty: bool,
    /// For `replace`: only a slice of the table is replaced, which is the rows of the files that the run reads, those that
    /// meet a condition, or those that do both.
    scope: Option<ScopeSettings>,
    /// For `data_driven`: the first rule that holds decides a record's action.
    rules: Option<Vec<RuleSettings>>,
    /// For `data_driven`: the action when no rule holds. The default is `error`.
    otherwise: Option<RuleAction>,
    /// For `changes` and `scd`: each record's operation. The default is its attribute `operation`.
    operation: Option<Formula>,
    /// For `diff` and `cdc_hash`: columns that are written, but whose change alone is no reason to write.
    ignore_changes: Option<OneOrMany<String>>,
    /// For `diff`: another table of the same database to compare the records with.
    compare_with: Option<String>,
    /// For `diff` and `scd`: deletes, or closes, the rows whose keys the input lacks.
    #[serde(default)]
    delete_missing: bool,
    /// For `replace` and `delete_missing`: the largest share of its rows that the table, or each slice, may lose. The default is
    /// `50%`, except for a table of up to 20 rows.
    max_delete: Option<String>,
    /// For `replace` and `delete_missing`: lets an input empty the table although it has no records, has none of
    /// the table's columns, or was wholly filtered.
    #[serde(default)]
    allow_empty: bool,
    /// The origin whose tables this stage copies. A table that has rows is then loaded only if they were copied
    /// from the same table of the same database, or the run has `--overwrite`.
    copy_of: Option<String>,
    /// A column that marks a row as deleted, so that the row stays.
    soft_delete: Option<SoftDeleteSettings>,
    /// For `scd`: column → role. Any other column is `scd2` if the table keeps history, and `scd1` if not.
    roles: Option<IndexMap<String, RoleSettings>>,
    /// For `scd`: the field that says when a change took effect. The default is the field named like the
    /// `effective` column, or else a change log's commit time, or else the run's start.
    effective_time: Option<String>,
    /// For `scd`: the rows that a type 1 change overwrites. The default is `current`.
    scd1_scope: Option<Scd1Scope>,
    /// Set to false where no extra table is allowed, or there are no transactions.
    /// A crash may then write rows twice.
    ledger: Option<bool>,
}

impl StageSettings for SqlDestinationSettings {
    const TYPE: &'static str = "sql_destination";
    const ROLE: Role = Role::Destination;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        if self.ledger == Some(false) && self.copy_of.is_some() {
            builder.report_error(&["ledger"], "`copy_of` keeps each table's source in the ledger; where none is allowed, take `copy_of` out");
        }
        if self.ledger == Some(false) && self.strategy == StrategyName::CdcHash {
            builder.report_error(
                &["ledger"],
                "`cdc_hash` keeps its hashes in a table of its own; where none is allowed, use `diff`",
            );
        }
        let key: Vec<String> =
            self.key.items().iter().filter_map(|name| builder.field_name(&["key"], name)).collect();
        let mappings = self.mappings.build(&key, builder);
        let strategy = StrategySettings {
            name: self.strategy,
            stream_if_empty: self.stream_if_empty,
            scope: self.scope,
            rules: self.rules,
            otherwise: self.otherwise,
            operation: self.operation,
            ignore_changes: self.ignore_changes,
            compare_with: self.compare_with,
            delete_missing: self.delete_missing,
            max_delete: self.max_delete,
            allow_empty: self.allow_empty,
            soft_delete: self.soft_delete,
            roles: self.roles,
            effective_time: self.effective_time,
            scd1_scope: self.scd1_scope,
        }
        .build(&key, builder);
        let template = builder.template(&["table"], &self.table.0)?;
        let constant = Template::evaluate_once(&self.table.0, builder.scope())
            .ok()
            .map(|name| name.into_text().into_owned());
        let table = match &constant {
            Some(name) => builder.check(&["table"], TableName::parse(name)),
            None => Some(TableRouter::placeholder_name(&self.table.0)),
        };
        if let Some(table) = &table {
            builder.depends_on("table", &table.to_string());
        }
        if strategy.scope().is_some() && (constant.is_none() || self.copy_of.is_some()) {
            builder.report_error(&["scope"], "`scope` is for one named `table`, and not for a copy");
        }
        let (connection, table) = LazyConnection::build(&self.connection, builder).zip(table)?;
        let copy_of = self.copy_of.map(|origin| Arc::new(CopyOf::new(origin, builder)));
        let load = Load {
            stage: builder.stage_name().to_owned(),
            location: connection.location_of(&table),
            started: builder.scope().started,
            table,
            routing: if constant.is_some() { Routing::Fixed } else { Routing::ByRecord },
            create: self.create,
            key,
            key_case: self.key_case,
            strategy,
            new_fields: self.new_fields,
            mappings,
            ledger: self.ledger.unwrap_or(true),
            is_copy: copy_of.is_some(),
            mask_setup: builder.mask_setup(),
            file_names: FileNames::new(&builder.scope().folder),
        };
        // These settings may change while a run is interrupted, because that is how a user lets through a chunk that
        // cannot be delivered.
        let free = [
            "key",
            "key_case",
            "create",
            "new_fields",
            "ledger",
            "delete_missing",
            "max_delete",
            "allow_empty",
            "copy_of",
            "roles",
        ];
        free.into_iter().for_each(|setting| builder.may_change(setting));
        builder.depends_on(
            "strategy",
            &format!("{:?}", [false, true].map(|incremental| load.strategy.holds_back(incremental))),
        );
        Some(Stage::Destination(build_destination(load, copy_of, template, connection, builder)))
    }
}
