//! Chooses each record's operation, by rules or as the record states it. The choice is spooled with the record,
//! and so is the time of a change that comes from a log.

use std::sync::Arc;

use arrow_array::StringArray;
use jiff::civil::DateTime;
use pipeline_api::{Batch, Builder, Formula, Output, Reason, Rejects};
use pipeline_data::{Cells, Column, Conversion, Fault, Type, Value};
use pipeline_expression::{Records, Template};
use pipeline_table::schema::{ColumnSchema, Tick};
use schemars::JsonSchema;
use serde::Deserialize;

use super::load::Strategy;
use crate::sql::capture::COMMIT_TIME;

/// The attributes that hold the choice, and for an error its code and cause.
const CHOICE: &str = "sql.operation";
const FAULT: [&str; 2] = ["sql.error_code", "sql.error_cause"];
/// The attribute that holds [`COMMIT_TIME`] in a chunk. A record without it counts as changed at the run's start.
const CHANGED_AT: &str = "sql.changed_at";
/// Ours, then StreamSets'.
const STATED_IN: [&str; 2] = ["operation", "sdc.operation.type"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operation {
    Insert,
    Update,
    Upsert,
    InsertMissing,
    /// An update from a change log. With no row to change it is an insert, unless it lacks fields.
    Change,
    Delete,
    Skip,
    Error,
    /// A delete whose row the next record gives a new key.
    Rekey,
    Truncate,
}

impl Operation {
    const NAMED: [(Self, &str); 10] = [
        (Self::Insert, "insert"),
        (Self::Update, "update"),
        (Self::Upsert, "upsert"),
        (Self::InsertMissing, "insert_missing"),
        (Self::Change, "change"),
        (Self::Delete, "delete"),
        (Self::Skip, "skip"),
        (Self::Error, "error"),
        (Self::Rekey, "rekey"),
        (Self::Truncate, "truncate"),
    ];

    /// Change logs are replayed, so an insert may meet its own row. The numbers are StreamSets' codes.
    fn stated(text: &str) -> Option<Self> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_lowercase());
        match &*if is_plain { text.into() } else { std::borrow::Cow::from(text.trim().to_ascii_lowercase()) }
        {
            "insert" | "i" | "c" | "r" | "1" | "upsert" | "4" => Some(Self::Upsert),
            "update" | "u" | "3" => Some(Self::Change),
            "delete" | "d" | "2" => Some(Self::Delete),
            "truncate" => Some(Self::Truncate),
            _ => None,
        }
    }

    /// What [`Chooser::choose`] left with each record.
    pub(super) fn chosen(batch: &Batch, usual: Self) -> Vec<Self> {
        let named = |name: Value<'_>| Self::NAMED.iter().find(|(_, known)| name.as_str() == Some(known));
        (0..batch.len())
            .map(|row| named(batch.attribute(CHOICE, row).0).map_or(usual, |(found, _)| *found))
            .collect()
    }

    /// Why [`Self::Error`] was chosen for a record.
    pub(super) fn reason(batch: &Batch, row: usize) -> Reason {
        let [code, cause] = FAULT.map(|name| batch.attribute(name, row).0.into_text());
        Reason::new(Fault::new(&code, cause), None)
    }
}

/// When the source committed the change that a record or a row stands for, in UTC.
pub(super) fn changed_at(batch: &Batch, row: usize) -> Option<DateTime> {
    let times = batch.attributes.iter().find(|column| &*column.name == CHANGED_AT)?;
    match Conversion::to(Type::DateTime).value(times.cells().get(row)) {
        Ok(Value::DateTime(time)) => Some(time),
        _ => None,
    }
}

/// Gives rows the times of the records that they were made from, which have the same positions.
pub(super) fn copy_change_times(records: &Batch, rows: &mut Batch) -> pipeline_api::Result<()> {
    if let Some(times) = records.attributes.iter().find(|column| &*column.name == CHANGED_AT) {
        let places =
            rows.positions().iter().filter_map(|position| records.positions().binary_search(position).ok());
        let times = Batch::new(vec![times.clone()], records.source.clone(), records.positions().clone());
        let mut times = times.take(places)?;
        rows.attributes.append(&mut times.columns);
    }
    Ok(())
}

/// The time without the digits of a second that the column doesn't keep.
pub(super) fn cut_to_fit(time: DateTime, column: &ColumnSchema) -> DateTime {
    let digits = match column.bounds.tick {
        Some(Tick::ThreeHundredth) => 2,
        _ => column.bounds.fraction_digits.unwrap_or(6).min(6),
    };
    let excess = time.subsec_nanosecond() % 10i32.pow(9 - u32::from(digits));
    time.saturating_sub(jiff::SignedDuration::from_nanos(excess.into()))
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum RuleAction {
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
pub(super) struct RuleSettings {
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
pub(super) struct Rule {
    when: Option<Template>,
    operation: Operation,
    label: String,
}

#[derive(Clone)]
pub(super) enum Chooser {
    /// The last one always holds.
    Rules(Vec<Rule>),
    Stated {
        by: Option<Template>,
        is_required: bool,
    },
}

impl Chooser {
    pub(super) fn by_rules(
        rules: Vec<RuleSettings>,
        otherwise: Option<RuleAction>,
        builder: &mut Builder<'_>,
    ) -> Self {
        let rule = |(index, rule): (usize, RuleSettings)| {
            let when =
                builder.optional_condition(&["rules", &index.to_string(), "when"], rule.when.as_ref())?;
            let description = rule.description.map(|text| format!(" ({text})")).unwrap_or_default();
            Some(Rule {
                when,
                operation: rule.action.into(),
                label: format!("rule {}{description}", index + 1),
            })
        };
        let active = rules.into_iter().enumerate().filter(|(_, rule)| rule.active != Some(false));
        let operation = otherwise.map_or(Operation::Error, Into::into);
        Self::Rules(
            active
                .filter_map(rule)
                .chain([Rule { when: None, operation, label: "no rule".into() }])
                .collect(),
        )
    }

    pub(super) fn as_stated(by: Option<&Formula>, strategy: Strategy, builder: &mut Builder<'_>) -> Self {
        let by = by.and_then(|formula| builder.formula(&["operation"], formula));
        if by
            .as_ref()
            .and_then(Template::constant)
            .is_some_and(|word| Operation::stated(&word.borrowed().into_text()).is_none())
        {
            builder.complain(&["operation"], "`operation` is an expression, such as ${record:value('/op')}");
        }
        Self::Stated { is_required: by.is_some() || strategy == Strategy::Changes, by }
    }

    pub(super) fn has_rule_for(&self, operation: Operation) -> bool {
        matches!(self, Self::Rules(rules) if rules.iter().any(|rule| rule.operation == operation))
    }

    /// Whether a field that it reads holds the operation, and so no data.
    pub(super) fn reads_no_data(&self) -> bool {
        matches!(self, Self::Stated { by: Some(by), .. } if by.is_a_field())
    }

    /// The names of the fields that it reads.
    pub(super) fn fields(&self) -> impl Iterator<Item = &str> {
        let templates: Vec<&Template> = match self {
            Self::Rules(rules) => rules.iter().filter_map(|rule| rule.when.as_ref()).collect(),
            Self::Stated { by, .. } => by.iter().collect(),
        };
        templates.into_iter().flat_map(Template::fields).map(|field| field.path.name())
    }

    /// The choice, as attributes. An error is an operation too, so that its record reaches the `error` lane.
    pub(super) fn choose(&self, batch: &Batch, output: &mut Output) -> Vec<Column> {
        let (mut errors, mut attributes) = (Rejects::default(), Vec::new());
        let mut operations = match self {
            Self::Rules(rules) => decide(rules, batch, &mut errors, output),
            Self::Stated { by, is_required } => {
                let computed = by.as_ref().map(|by| errors.evaluate(by, "operation", batch, output).values);
                let operation = |row| {
                    let in_attribute = || {
                        STATED_IN
                            .iter()
                            .map(|name| batch.attribute(name, row).0)
                            .find(|value| !value.is_null())
                    };
                    let stated = computed
                        .as_ref()
                        .map_or_else(in_attribute, |values| Some(Cells::new(values).get(row)));
                    let found = match stated {
                        None if !is_required => Ok(Operation::Upsert),
                        None => {
                            Err("the record has no attribute `operation`; set `operation` to say where it is")
                        }
                        Some(word) => Operation::stated(&word.into_text())
                            .ok_or("the operation is not insert, update, upsert, delete or truncate"),
                    };
                    found.unwrap_or_else(|cause| {
                        errors.add(row, Reason::new(Fault::new("operation", cause), None));
                        Operation::Error
                    })
                };
                (0..batch.len()).map(operation).collect()
            }
        };
        if let Some(pairs) =
            batch.attributes.iter().find(|column| &*column.name == "key_change").map(Column::cells)
        {
            for row in
                (1..batch.len()).filter(|row| !pairs.is_null(*row) && pairs.get(*row) == pairs.get(row - 1))
            {
                if operations[row - 1..=row] == [Operation::Delete, Operation::Change] {
                    operations[row - 1] = Operation::Rekey;
                }
            }
        }
        if !errors.is_empty() {
            let mut faults = vec![None; batch.len()];
            for (row, reason) in errors.into_reasons() {
                (operations[row], faults[row]) = (Operation::Error, Some(reason.fault));
            }
            for (name, part) in FAULT.into_iter().zip([Fault::code, Fault::cause]) {
                let texts: StringArray = faults.iter().map(|fault| fault.as_ref().map(part)).collect();
                attributes.push(Column::new(name, Arc::new(texts)));
            }
        }
        // A pipeline may have put a sensitive value in the attribute.
        let times =
            batch.attributes.iter().find(|column| &*column.name == COMMIT_TIME && column.tag.is_none());
        attributes.extend(times.map(|times| Column { name: CHANGED_AT.into(), ..times.clone() }));
        let names = operations.into_iter().map(|operation| Operation::NAMED[operation as usize].1);
        attributes.push(Column::new(CHOICE, Arc::new(StringArray::from_iter_values(names))));
        attributes
    }
}

/// A condition that fails for a record counts only if no earlier rule has decided it.
fn decide(rules: &[Rule], batch: &Batch, errors: &mut Rejects, output: &mut Output) -> Vec<Operation> {
    let mut chosen: Vec<Option<Operation>> = vec![None; batch.len()];
    for Rule { when, operation, label } in rules {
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
