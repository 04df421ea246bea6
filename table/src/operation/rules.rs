//! The rules of `data_driven`, of which the first that holds chooses a record's operation.

use pipeline_api::{Batch, Builder, Formula, Output, Reason, Rejects};
use pipeline_data::Fault;
use pipeline_expression::Template;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Operation;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RuleAction {
    Insert,
    Update,
    Upsert,
    Delete,
    Skip,
    Error,
}

impl From<RuleAction> for Operation {
    fn from(action: RuleAction) -> Self {
        [Self::Insert, Self::Update, Self::Upsert, Self::Delete, Self::Skip, Self::Error][action as usize]
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RuleSettings {
    /// A condition. Left out, the rule holds for every record.
    when: Option<Formula>,
    /// What is done with the records that the rule decides.
    action: RuleAction,
    /// Names the rule in the summary and in its error records.
    description: Option<String>,
    /// Set to false to switch the rule off.
    active: Option<bool>,
}

#[derive(Clone)]
pub struct Rule {
    /// `None` holds for every record.
    pub(super) when: Option<Template>,
    pub(super) operation: Operation,
    label: String,
}

impl Rule {
    /// Compiles the rules that are active.
    pub(crate) fn build_all(rules: Vec<RuleSettings>, builder: &mut Builder<'_>) -> Vec<Self> {
        let rule = |(index, rule): (usize, RuleSettings)| {
            let when =
                builder.optional_condition(&["rules", &index.to_string(), "when"], rule.when.as_ref())?;
            let description = rule.description.map(|text| format!(" ({text})")).unwrap_or_default();
            Some(Self {
                when,
                operation: rule.action.into(),
                label: format!("rule {}{description}", index + 1),
            })
        };
        rules
            .into_iter()
            .enumerate()
            .filter(|(_, rule)| rule.active != Some(false))
            .filter_map(rule)
            .collect()
    }

    /// The last rule, which takes the records that no other has decided.
    pub fn otherwise(action: Option<RuleAction>) -> Self {
        Self { when: None, operation: action.map_or(Operation::Error, Into::into), label: "no rule".into() }
    }
}

/// Each record's operation. A condition that cannot be evaluated makes its record an error, unless an earlier rule has
/// decided that record.
pub(super) fn apply_rules(
    rules: &[Rule],
    batch: &Batch,
    errors: &mut Rejects,
    output: &mut Output,
) -> Vec<Operation> {
    let mut chosen: Vec<Option<Operation>> = vec![None; batch.len()];
    for Rule { when, operation, label } in rules {
        // A rule that no record reaches may read a column that an earlier rule has found to be missing.
        if chosen.iter().all(Option::is_some) {
            break;
        }
        let mut failures = Rejects::default();
        let holds = when.as_ref().map(|when| failures.test(when, batch, output));
        for (row, Reason { fault, .. }) in failures.into_reasons() {
            if chosen[row].is_none() {
                chosen[row] = Some(Operation::Error);
                errors.add(row, Reason::new(Fault::new(fault.code(), format!("{label}: {fault}")), None));
            }
        }
        let rows = (0..batch.len())
            .filter(|&row| chosen[row].is_none() && holds.as_ref().is_none_or(|holds| holds.value(row)));
        let (rows, reason) =
            (rows.collect::<Vec<_>>(), Reason::new(Fault::new("rule", format!("{label} holds")), None));
        output.note(label, rows.len());
        for row in rows {
            chosen[row] = Some(*operation);
            if *operation == Operation::Error {
                errors.add(row, reason.clone());
            }
        }
    }
    chosen.into_iter().map(|operation| operation.unwrap_or(Operation::Error)).collect()
}
