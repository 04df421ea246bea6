//! Builds a strategy from its settings. The strategy takes its own options, and any that are left over are errors.

use std::fmt;

use indexmap::IndexMap;
use pipeline_api::{Builder, Formula, OneOrMany, Result};
use pipeline_data::FieldPath;
use pipeline_expression::Template;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    LossLimits, Strategy,
    roles::{ColumnRole, RoleSettings, Roles, Scd1Scope},
    soft_delete::{SoftDelete, SoftDeleteSettings},
};
use crate::{
    operation::{OperationChooser, Rule, RuleAction, RuleSettings},
    schema::TableName,
    scope::{Scope, ScopeSettings},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StrategyName {
    /// Adds each record as a row.
    #[default]
    Insert,
    /// Deletes every row, or those in `scope`, and adds the records, in one transaction after a complete read.
    Replace,
    /// Changes the row that has the record's key. A record with no such row is skipped, and counted.
    Update,
    /// Changes the row that has the record's key, or else adds one.
    Upsert,
    /// Adds a row unless one has the record's key.
    InsertMissing,
    /// Deletes the row that has the record's key.
    Delete,
    /// Applies each record's own operation.
    Changes,
    /// Writes the records that are new, or have changed since they were last loaded.
    CdcHash,
    /// Lets `rules` choose each record's action.
    DataDriven,
    /// Compares the records with the table, and writes the differences.
    Diff,
    /// Keeps a slowly changing dimension.
    Scd,
}

impl fmt::Display for StrategyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl StrategyName {
    /// In the order in which messages list them.
    const ALL: [Self; 11] = [
        Self::Insert,
        Self::Replace,
        Self::Update,
        Self::Upsert,
        Self::InsertMissing,
        Self::Diff,
        Self::Delete,
        Self::Changes,
        Self::CdcHash,
        Self::DataDriven,
        Self::Scd,
    ];
}

/// A destination's settings that belong to some strategy, as the pipeline file gives them.
pub struct StrategySettings {
    pub name: StrategyName,
    pub stream_if_empty: bool,
    pub scope: Option<ScopeSettings>,
    pub rules: Option<Vec<RuleSettings>>,
    pub otherwise: Option<RuleAction>,
    pub operation: Option<Formula>,
    pub ignore_changes: Option<OneOrMany<String>>,
    pub compare_with: Option<String>,
    pub delete_missing: bool,
    pub max_delete: Option<String>,
    pub allow_empty: bool,
    pub soft_delete: Option<SoftDeleteSettings>,
    pub roles: Option<IndexMap<String, RoleSettings>>,
    pub effective_time: Option<String>,
    pub scd1_scope: Option<Scd1Scope>,
}

impl StrategySettings {
    /// Reports every fault to the builder. The result is of no use if there was one.
    pub fn build(self, key: &[String], builder: &mut Builder<'_>) -> Strategy {
        let name = self.name;
        self.check_required(key, builder);
        let mut options = self.compile(key, builder);
        let strategy = options.take_for(name);
        for setting in options.remaining() {
            let owners: Vec<String> = options.owners_of(setting).map(|owner| format!("`{owner}`")).collect();
            let message =
                format!("`{setting}` is for the strategy {}, and this is `{name}`", owners.join(" or "));
            builder.report_error(&[setting], message);
        }
        strategy
    }

    fn check_required(&self, key: &[String], builder: &mut Builder<'_>) {
        if self.name == StrategyName::DataDriven && self.rules.is_none() {
            builder.report_error(&["strategy"], "`data_driven` needs `rules`");
        }
        if self.name == StrategyName::Scd && self.roles.is_none() {
            builder.report_error(&["strategy"], "`scd` needs `roles`");
        }
        if self.name == StrategyName::Scd && key.is_empty() {
            builder.report_error(&["strategy"], "`scd` needs the business key as `key`");
        }
        if self.scope.is_some() && self.stream_if_empty {
            builder.report_error(&["stream_if_empty"], "a `scope` is always replaced in one transaction");
        }
        let removes_rows = self.name == StrategyName::Replace || self.delete_missing;
        if self.max_delete.is_some() && !removes_rows {
            builder.report_error(
                &["max_delete"],
                "`max_delete` limits `delete_missing`, which is off, or the strategy `replace`",
            );
        }
        if self.allow_empty && !removes_rows {
            builder.report_error(
                &["allow_empty"],
                "`allow_empty` is for `delete_missing` or the strategy `replace`",
            );
        }
    }

    fn compile(self, key: &[String], builder: &mut Builder<'_>) -> Options {
        let rules = self.rules.map(|rules| Rule::build_all(rules, builder));
        let operation =
            self.operation.and_then(|formula| OperationChooser::build_expression(&formula, builder));
        let effective_time = self.effective_time.and_then(|field| builder.field(&["effective_time"], &field));
        let roles = self.roles.map(|roles| Roles::build(roles, key, builder));
        if let Some(roles) = &roles {
            if self.delete_missing && !roles.can_close() {
                builder.report_error(&["delete_missing"], "a missing key's row is closed, which needs a column with the role `expiration` or `current`");
            }
            if effective_time.is_some() && roles.named(ColumnRole::Effective).is_none() {
                builder.report_error(
                    &["effective_time"],
                    "`effective_time` needs a column with the role `effective`",
                );
            }
        }
        Options {
            stream_if_empty: self.stream_if_empty,
            scope: self.scope.map(|settings| settings.build(builder)),
            rules,
            otherwise: self.otherwise,
            operation,
            soft_delete: self.soft_delete.map(|settings| settings.build(builder)),
            ignore_changes: self.ignore_changes.map(|names| {
                names
                    .items()
                    .iter()
                    .filter_map(|name| builder.field_name(&["ignore_changes"], name))
                    .collect()
            }),
            compare_with: self
                .compare_with
                .and_then(|name| builder.check(&["compare_with"], TableName::parse(&name))),
            delete_missing: self.delete_missing,
            limits: LossLimits {
                max_delete: self
                    .max_delete
                    .and_then(|text| builder.check(&["max_delete"], parse_percentage(&text))),
                allow_empty: self.allow_empty,
            },
            roles,
            effective_time,
            scd1_scope: self.scd1_scope,
        }
    }
}

fn parse_percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').and_then(|number| number.trim().parse().ok());
    number
        .filter(|percentage| (0.0..=100.0).contains(percentage))
        .ok_or("`max_delete` is a share, such as \"10%\"")
}

/// The compiled options that no strategy has taken yet.
#[derive(Clone, Default)]
struct Options {
    stream_if_empty: bool,
    scope: Option<Scope>,
    rules: Option<Vec<Rule>>,
    otherwise: Option<RuleAction>,
    operation: Option<Template>,
    ignore_changes: Option<Vec<String>>,
    compare_with: Option<TableName>,
    delete_missing: bool,
    limits: LossLimits,
    soft_delete: Option<SoftDelete>,
    roles: Option<Roles>,
    effective_time: Option<FieldPath>,
    scd1_scope: Option<Scd1Scope>,
}

impl Options {
    /// Moves a strategy's options into it. This alone decides which settings go with which strategy.
    fn take_for(&mut self, name: StrategyName) -> Strategy {
        match name {
            StrategyName::Insert => Strategy::Insert,
            StrategyName::Replace => Strategy::Replace {
                stream_if_empty: std::mem::take(&mut self.stream_if_empty),
                limits: self.limits,
                scope: self.scope.take(),
            },
            StrategyName::Update => Strategy::Update,
            StrategyName::Upsert => Strategy::Upsert,
            StrategyName::InsertMissing => Strategy::InsertMissing,
            StrategyName::Delete => Strategy::Delete { soft_delete: self.soft_delete.take() },
            StrategyName::Changes => Strategy::Changes {
                chooser: OperationChooser::Stated { by: self.operation.take(), is_required: true },
                soft_delete: self.soft_delete.take(),
            },
            StrategyName::CdcHash => {
                Strategy::CdcHash { ignore_changes: self.ignore_changes.take().unwrap_or_default() }
            }
            StrategyName::DataDriven => {
                let mut rules = self.rules.take().unwrap_or_default();
                rules.push(Rule::otherwise(self.otherwise.take()));
                Strategy::DataDriven {
                    chooser: OperationChooser::Rules(rules),
                    soft_delete: self.soft_delete.take(),
                }
            }
            StrategyName::Diff => Strategy::Diff {
                ignore_changes: self.ignore_changes.take().unwrap_or_default(),
                compare_with: self.compare_with.take(),
                delete_missing: self.take_delete_missing(),
                soft_delete: self.soft_delete.take(),
            },
            StrategyName::Scd => {
                let by = self.operation.take();
                let mut roles = self.roles.take().unwrap_or_default();
                roles.effective_time = self.effective_time.take();
                roles.scope = self.scd1_scope.take().unwrap_or_default();
                Strategy::Scd {
                    chooser: OperationChooser::Stated { is_required: by.is_some(), by },
                    roles,
                    delete_missing: self.take_delete_missing(),
                }
            }
        }
    }

    fn take_delete_missing(&mut self) -> Option<LossLimits> {
        std::mem::take(&mut self.delete_missing).then_some(self.limits)
    }

    /// The names of the settings that are still here.
    fn remaining(&self) -> Vec<&'static str> {
        let settings = [
            ("stream_if_empty", self.stream_if_empty),
            ("scope", self.scope.is_some()),
            ("rules", self.rules.is_some()),
            ("otherwise", self.otherwise.is_some()),
            ("operation", self.operation.is_some()),
            ("ignore_changes", self.ignore_changes.is_some()),
            ("compare_with", self.compare_with.is_some()),
            ("delete_missing", self.delete_missing),
            ("soft_delete", self.soft_delete.is_some()),
            ("roles", self.roles.is_some()),
            ("effective_time", self.effective_time.is_some()),
            ("scd1_scope", self.scd1_scope.is_some()),
        ];
        settings.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect()
    }

    /// The strategies that would have taken a remaining setting.
    fn owners_of(&self, setting: &'static str) -> impl Iterator<Item = StrategyName> {
        StrategyName::ALL.into_iter().filter(move |name| {
            let mut rest = self.clone();
            rest.take_for(*name);
            !rest.remaining().contains(&setting)
        })
    }
}

#[cfg(test)]
mod tests {
    use pipeline_api::{SafeRepeats, WriteMode};

    use super::*;

    #[test]
    fn a_setting_belongs_to_the_strategies_that_take_it() {
        let soft_delete = Some(SoftDelete { column: "gone".into(), values: None });
        for (options, expected) in [
            (Options { stream_if_empty: true, ..Options::default() }, "replace"),
            (Options { otherwise: Some(RuleAction::Skip), ..Options::default() }, "data_driven"),
            (Options { ignore_changes: Some(Vec::new()), ..Options::default() }, "diff cdc_hash"),
            (Options { delete_missing: true, ..Options::default() }, "diff scd"),
            (Options { soft_delete, ..Options::default() }, "diff delete changes data_driven"),
            (Options { scd1_scope: Some(Scd1Scope::All), ..Options::default() }, "scd"),
        ] {
            let owners: Vec<String> =
                options.owners_of(options.remaining()[0]).map(|name| name.to_string()).collect();
            assert_eq!(owners.join(" "), expected);
        }
    }

    #[test]
    fn only_a_strategy_that_may_insert_blindly_cannot_repeat_its_input() {
        let repeats =
            |name, otherwise| Options { otherwise, ..Options::default() }.take_for(name).safe_repeats();
        for name in StrategyName::ALL {
            assert_eq!(repeats(name, None) >= SafeRepeats::SameInput, name != StrategyName::Insert, "{name}");
        }
        assert_eq!(repeats(StrategyName::DataDriven, Some(RuleAction::Insert)), SafeRepeats::None);
    }

    #[test]
    fn a_strategy_that_removes_other_rows_needs_the_whole_input() {
        let replacing = |delete_missing| {
            let mode = |name: &StrategyName| {
                Options { delete_missing, ..Options::default() }.take_for(*name).write_mode()
            };
            StrategyName::ALL.into_iter().filter(|name| mode(name) != WriteMode::Update).collect::<Vec<_>>()
        };
        assert_eq!(replacing(false), [StrategyName::Replace]);
        assert_eq!(replacing(true), [StrategyName::Replace, StrategyName::Diff, StrategyName::Scd]);
    }
}
