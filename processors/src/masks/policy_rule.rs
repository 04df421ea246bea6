//! One rule of a policy.

use arrow_buffer::BooleanBuffer;
use indexmap::IndexMap;
use pipeline_api::{Batch, OneOrMany, PolicyEntry, Rejects, Result};
use pipeline_data::{Column, FieldPath, Value};
use pipeline_masking::{MaskKey, Sensitivity};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

use super::{method::MaskMethod, settings::MethodSettings, setup::MaskerSetup};

/// Other columns of the same row, each with some values. A row meets it if any of the columns has one of its values.
type RowCondition = IndexMap<String, OneOrMany<String>>;

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct RuleSettings {
    path: Option<String>,
    only_when: Option<RowCondition>,
    except_when: Option<RowCondition>,
    #[serde(flatten)]
    method: MethodSettings,
}

pub(super) struct PolicyRule {
    /// The top-level name is a placeholder, which is replaced with each column's name.
    pub path: FieldPath,
    pub is_optional: bool,
    only_when: Option<RowCondition>,
    except_when: Option<RowCondition>,
    pub method: MaskMethod,
}

impl RuleSettings {
    pub(super) fn build(self, setup: &mut MaskerSetup) -> Result<PolicyRule, String> {
        let Self { path, only_when, except_when, method } = self;
        let (mut method, given) =
            (method.build(setup).map_err(|(_, cause)| cause)?, path.unwrap_or_default());
        if method.reverses {
            return Err("a policy cannot `reverse`; use a field_masker".into());
        }
        for (setting, condition) in [("only_when", &only_when), ("except_when", &except_when)] {
            method.settings.extend(
                condition.iter().map(|condition| format!(" {setting} {}", serde_json::json!(condition))),
            );
        }
        let path = PolicyEntry::parse_path(&given)?;
        Ok(PolicyRule { path, is_optional: given.ends_with('?'), only_when, except_when, method })
    }
}

fn rows_that_meet(condition: &RowCondition, input: &Batch) -> Result<BooleanBuffer> {
    let mut rows = BooleanBuffer::new_unset(input.len());
    for (name, values) in condition {
        let path = FieldPath::named(name);
        let field = input.require(&path).and_then(|_| input.field(&path))?;
        let is_listed = |value: Value<'_>| {
            !value.is_null() && values.items().iter().any(|listed| *listed == value.borrowed().into_text())
        };
        rows = &rows | &BooleanBuffer::collect_bool(input.len(), |row| is_listed(field.cells().get(row)));
    }
    Ok(rows)
}

impl PolicyRule {
    /// The rows of the batch that the rule is for.
    pub(super) fn rows(&self, input: &Batch) -> Result<BooleanBuffer> {
        let all = || Ok(BooleanBuffer::new_set(input.len()));
        let rows = self.only_when.as_ref().map_or_else(all, |condition| rows_that_meet(condition, input))?;
        match &self.except_when {
            Some(condition) => Ok(&rows & &!&rows_that_meet(condition, input)?),
            None => Ok(rows),
        }
    }
}

/// A rule that `pipeline scan` tries on a sample, under a key of no value.
pub struct TrialRule(PolicyRule);

impl TrialRule {
    pub fn new(rule: &Json) -> Result<Self, String> {
        let mut setup =
            MaskerSetup::with_key(MaskKey::parse("a key for trials, whose results nobody keeps")?);
        RuleSettings::deserialize(rule).map_err(|error| error.to_string())?.build(&mut setup).map(Self)
    }

    pub fn sensitivity(&self) -> Sensitivity {
        self.0.method.sensitivity
    }

    /// The column with this index, masked. `None` if the rule cannot mask one of its values.
    pub fn mask(&self, batch: &Batch, index: usize) -> Option<Column> {
        let (mut column, mut rejects) = (batch.columns[index].clone(), Rejects::default());
        let path = self.0.path.under(&column.name);
        self.0.method.apply(&mut column, &path, &self.0.rows(batch).ok()?, batch, &mut rejects).ok()?;
        rejects.is_empty().then_some(column)
    }
}
