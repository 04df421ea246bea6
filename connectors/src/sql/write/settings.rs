//! The settings of `sql_destination`, and which of them go together.

use std::sync::Arc;

use indexmap::IndexMap;
use pipeline_api::{
    Action, Builder, ConnectionRef, Formula, Mappings, OneOrMany, Role, Stage, StageSettings, Verbatim,
};
use pipeline_data::{FieldPath, Value, same_name};
use pipeline_expression::Template;
use pipeline_table::schema::TableName;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

use super::{
    copy_of::CopyOf,
    destination::SqlDestination,
    load::{KeyCase, Load, NewFields, SoftDelete, Strategy},
    operation::{Chooser, RuleAction, RuleSettings},
    router::Router,
    scd::{RoleSettings, Roles, Scope},
};
use crate::sql::link::Link;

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
    strategy: Strategy,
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
    /// For `replace` and `delete_missing`: the largest share of its rows that the table may lose. The default is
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
    scd1_scope: Option<Scope>,
    /// Set to false where no extra table is allowed, or there are no transactions.
    /// A crash may then write rows twice.
    ledger: Option<bool>,
}

type Fields = Option<IndexMap<String, String>>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MappingSettings {
    /// For records that become a new row.
    insert: Fields,
    /// For records that change a row.
    update: Fields,
    /// For records that delete a row.
    delete: Fields,
    /// For records that change nothing.
    skip: Fields,
    /// For records that are refused.
    error: Fields,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum SoftDeleteSettings {
    Column(String),
    Detailed(DetailedSoftDelete),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DetailedSoftDelete {
    /// The column. Named alone, a date or time column gets a change log's commit time or else the run's start, and any other true.
    column: String,
    /// The value that marks a deleted row.
    deleted: Json,
    /// The value of the other rows. The default is null.
    #[serde(default)]
    live: Json,
}

impl MappingSettings {
    fn build(self, builder: &mut Builder<'_>) -> Mappings {
        let given =
            Action::ALL.into_iter().zip([self.insert, self.update, self.delete, self.skip, self.error]);
        let mapping = |(action, fields): (Action, Fields)| {
            let field = |(target, source): (String, String)| {
                let at = ["mappings", action.name(), &target];
                builder.field_name(&at, &target).zip(builder.field(&at, &source))
            };
            Some((action, fields?.into_iter().filter_map(field).collect()))
        };
        Mappings(given.filter_map(mapping).collect())
    }
}

impl SqlDestinationSettings {
    fn check_combination(&self, builder: &mut Builder<'_>) {
        use Strategy::*;
        let uses: [(&str, bool, &[Strategy]); 11] = [
            ("stream_if_empty", self.stream_if_empty, &[Replace]),
            ("rules", self.rules.is_some(), &[DataDriven]),
            ("otherwise", self.otherwise.is_some(), &[DataDriven]),
            ("operation", self.operation.is_some(), &[Changes, Scd]),
            ("ignore_changes", self.ignore_changes.is_some(), &[Diff, CdcHash]),
            ("compare_with", self.compare_with.is_some(), &[Diff]),
            ("delete_missing", self.delete_missing, &[Diff, Scd]),
            ("soft_delete", self.soft_delete.is_some(), &[Diff, Delete, Changes, DataDriven]),
            ("roles", self.roles.is_some(), &[Scd]),
            ("effective_time", self.effective_time.is_some(), &[Scd]),
            ("scd1_scope", self.scd1_scope.is_some(), &[Scd]),
        ];
        for (setting, _, strategies) in
            uses.iter().filter(|(_, is_set, with)| *is_set && !with.contains(&self.strategy))
        {
            let names: Vec<String> = strategies.iter().map(|strategy| format!("`{strategy}`")).collect();
            let message = format!(
                "`{setting}` is for the strategy {}, and this is `{}`",
                names.join(" or "),
                self.strategy
            );
            builder.complain(&[setting], message);
        }
        let replaces = self.strategy == Replace || self.delete_missing;
        let needs = [
            (self.strategy == DataDriven && self.rules.is_none(), "strategy", "`data_driven` needs `rules`"),
            (self.strategy == Scd && self.roles.is_none(), "strategy", "`scd` needs `roles`"),
            (
                self.strategy == Scd && self.key.items().is_empty(),
                "strategy",
                "`scd` needs the business key as `key`",
            ),
            (
                self.max_delete.is_some() && !replaces,
                "max_delete",
                "`max_delete` limits `delete_missing`, which is off, or the strategy `replace`",
            ),
            (
                self.allow_empty && !replaces,
                "allow_empty",
                "`allow_empty` is for `delete_missing` or the strategy `replace`",
            ),
            (
                self.copy_of.is_some() && self.ledger == Some(false),
                "ledger",
                "`copy_of` keeps each table's source in the ledger; where none is allowed, take `copy_of` out",
            ),
            (
                self.strategy == CdcHash && self.ledger == Some(false),
                "ledger",
                "`cdc_hash` keeps its hashes in a table of its own; where none is allowed, use `diff`",
            ),
        ];
        needs
            .into_iter()
            .filter(|(is_broken, ..)| *is_broken)
            .for_each(|(_, at, message)| builder.complain(&[at], message));
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').and_then(|number| number.trim().parse().ok());
    number.filter(|share| (0.0..=100.0).contains(share)).ok_or("`max_delete` is a share, such as \"10%\"")
}

/// A record has one key, whatever its action turns out to be.
fn check_key_sources(key: &[String], mappings: &Mappings, builder: &mut Builder<'_>) {
    for name in key {
        let entries = mappings.0.range(..=Action::Delete).flat_map(|(_, fields)| fields);
        let sources: Vec<&FieldPath> =
            entries.filter(|(target, _)| same_name(target, name)).map(|(_, from)| from).collect();
        if sources.iter().any(|source| !same_name(&source.to_string(), &sources[0].to_string())) {
            builder
                .complain(&["mappings"], format!("the mappings take the key `{name}` from different fields"));
        }
    }
}

impl StageSettings for SqlDestinationSettings {
    const TYPE: &'static str = "sql_destination";
    const ROLE: Role = Role::Destination;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        self.check_combination(builder);
        let names = |setting, names: &[String], builder: &mut Builder<'_>| -> Vec<String> {
            names.iter().filter_map(|name| builder.field_name(&[setting], name)).collect()
        };
        let key = names("key", self.key.items(), builder);
        let mappings = self.mappings.build(builder);
        check_key_sources(&key, &mappings, builder);
        let chooser = match self.strategy {
            Strategy::DataDriven => {
                Some(Chooser::by_rules(self.rules.unwrap_or_default(), self.otherwise, builder))
            }
            Strategy::Changes | Strategy::Scd => {
                Some(Chooser::as_stated(self.operation.as_ref(), self.strategy, builder))
            }
            _ => None,
        };
        let effective_time = self.effective_time.and_then(|field| builder.field(&["effective_time"], &field));
        let roles = self.roles.map(|roles| {
            Roles::build(
                roles,
                &key,
                effective_time,
                self.scd1_scope.unwrap_or_default(),
                self.delete_missing,
                builder,
            )
        });
        let soft_delete = self.soft_delete.map(|settings| match settings {
            SoftDeleteSettings::Column(column) => SoftDelete { column, values: None },
            SoftDeleteSettings::Detailed(DetailedSoftDelete { column, deleted, live }) => {
                if deleted.is_null() || deleted == live {
                    builder.complain(
                        &["soft_delete", "deleted"],
                        "`deleted` must be a value, and differ from `live`",
                    );
                }
                SoftDelete { column, values: Some([deleted, live].map(Value::from_json)) }
            }
        });
        let ignore_changes =
            names("ignore_changes", self.ignore_changes.unwrap_or_default().items(), builder);
        let compare_with =
            self.compare_with.and_then(|name| builder.check(&["compare_with"], TableName::parse(&name)));
        let max_delete = self.max_delete.and_then(|text| builder.check(&["max_delete"], share(&text)));
        let template = builder.template(&["table"], &self.table.0)?;
        let constant = Template::evaluate_once(&self.table.0, builder.scope())
            .ok()
            .map(|name| name.into_text().into_owned());
        let table = match &constant {
            Some(name) => builder.check(&["table"], TableName::parse(name)),
            None => Some(Router::stand_in(&self.table.0)),
        };
        table.iter().for_each(|table| builder.depends_on("table", &table.to_string()));
        let (link, table) = Link::build(&self.connection, builder).zip(table)?;
        let load = Load {
            stage: builder.stage_name().to_owned(),
            location: link.location_of(&table),
            started: builder.scope().started,
            table,
            has_many_tables: constant.is_none(),
            create: self.create,
            key,
            key_case: self.key_case,
            strategy: self.strategy,
            stream_if_empty: self.stream_if_empty,
            new_fields: self.new_fields,
            ledger: self.ledger.unwrap_or(true),
            delete_missing: self.delete_missing,
            mappings,
            chooser,
            takes_any_change: self.strategy == Strategy::Changes || self.operation.is_some(),
            ignore_changes,
            compare_with,
            max_delete,
            allow_empty: self.allow_empty,
            copy_of: self.copy_of.map(|origin| Arc::new(CopyOf::new(origin, builder))),
            mask_setup: builder.mask_setup(),
            soft_delete,
            roles,
        };
        // Changing these is how a chunk that cannot be delivered is let through.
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
            &format!("{:?}", [false, true].map(|incremental| load.holds_back(incremental))),
        );
        let destination = SqlDestination::new(Arc::new(load), link, builder);
        Some(Stage::Destination(if constant.is_some() {
            Box::new(destination)
        } else {
            Box::new(Router::new(destination, template))
        }))
    }
}
