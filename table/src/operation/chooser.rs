//! Chooses each record's operation, by rules or as the record states it.

use std::sync::Arc;

use arrow_array::StringArray;
use pipeline_api::{Batch, Builder, Formula, Output, Reason, Rejects};
use pipeline_data::{Cells, Column, Fault};
use pipeline_expression::{Records, Template};

use super::{
    CHANGED_AT, CHOICE, COMMIT_TIME, FAULT, Operation,
    rules::{Rule, apply_rules},
};

/// The attributes in which a record may state its operation: ours, then StreamSets'.
const STATED_IN: [&str; 2] = ["operation", "sdc.operation.type"];

#[derive(Clone)]
pub enum OperationChooser {
    /// The last rule always holds.
    Rules(Vec<Rule>),
    /// Each record states its operation, in the expression `by` or else in an attribute. Unless that is required,
    /// a record that states none is an upsert.
    Stated { by: Option<Template>, is_required: bool },
}

impl OperationChooser {
    /// Compiles the setting `operation`.
    pub(crate) fn build_expression(formula: &Formula, builder: &mut Builder<'_>) -> Option<Template> {
        let template = builder.formula(&["operation"], formula)?;
        if template.constant().is_some_and(|word| Operation::parse(&word.borrowed().into_text()).is_none()) {
            builder
                .report_error(&["operation"], "`operation` is an expression, such as ${record:value('/op')}");
        }
        Some(template)
    }

    pub(crate) fn has_rule_for(&self, operation: Operation) -> bool {
        matches!(self, Self::Rules(rules) if rules.iter().any(|rule| rule.operation == operation))
    }

    /// Whether the expression is just one field, which then holds the operation and no data.
    pub(crate) fn reads_operation_field(&self) -> bool {
        matches!(self, Self::Stated { by: Some(by), .. } if by.is_field_reference())
    }

    /// The names of the fields that the rules or the expression read.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        let templates: Vec<&Template> = match self {
            Self::Rules(rules) => rules.iter().filter_map(|rule| rule.when.as_ref()).collect(),
            Self::Stated { by, .. } => by.iter().collect(),
        };
        templates.into_iter().flat_map(Template::fields).map(|field| field.path.name())
    }

    /// Chooses each record's operation, and returns the attributes that carry it. An error is an operation too, so that
    /// its record reaches the `error` lane.
    pub fn choose(&self, batch: &Batch, output: &mut Output) -> Vec<Column> {
        let (mut errors, mut attributes) = (Rejects::default(), Vec::new());
        let mut operations = match self {
            Self::Rules(rules) => apply_rules(rules, batch, &mut errors, output),
            Self::Stated { by, is_required } => {
                read_stated(by.as_ref(), *is_required, batch, &mut errors, output)
            }
        };
        mark_key_changes(batch, &mut operations);
        if !errors.is_empty() {
            let mut faults = vec![None; batch.len()];
            for (row, reason) in errors.into_reasons() {
                operations[row] = Operation::Error;
                faults[row] = Some(reason.fault);
            }
            for (name, part) in FAULT.into_iter().zip([Fault::code, Fault::cause]) {
                let texts: StringArray = faults.iter().map(|fault| fault.as_ref().map(part)).collect();
                attributes.push(Column::new(name, Arc::new(texts)));
            }
        }
        // A tagged commit time is not copied: a pipeline has put a sensitive value in that attribute.
        let named =
            |name| batch.attributes.iter().find(|column| &*column.name == name && column.tag.is_none());
        let times = named(COMMIT_TIME).or_else(|| named(Batch::READ_AT));
        attributes.extend(times.map(|times| Column { name: CHANGED_AT.into(), ..times.clone() }));
        let names = operations.into_iter().map(Operation::name);
        attributes.push(Column::new(CHOICE, Arc::new(StringArray::from_iter_values(names))));
        attributes
    }
}

fn read_stated(
    by: Option<&Template>,
    is_required: bool,
    batch: &Batch,
    errors: &mut Rejects,
    output: &mut Output,
) -> Vec<Operation> {
    let computed = by.map(|by| errors.evaluate(by, "operation", batch, output).values);
    let operation = |row| {
        let stated = match &computed {
            Some(values) => Some(Cells::new(values).get(row)),
            None => STATED_IN.iter().map(|name| batch.attribute(name, row).0).find(|value| !value.is_null()),
        };
        let found = match stated {
            None if !is_required => Ok(Operation::Upsert),
            None => Err("the record has no attribute `operation`; set `operation` to say where it is"),
            Some(word) => Operation::parse(&word.into_text())
                .ok_or("the operation is not insert, update, upsert, delete or truncate"),
        };
        found.unwrap_or_else(|cause| {
            errors.add(row, Reason::new(Fault::new("operation", cause), None));
            Operation::Error
        })
    };
    (0..batch.len()).map(operation).collect()
}

/// Makes an [`Operation::Rekey`] of each delete that a change log has paired with the update after it.
fn mark_key_changes(batch: &Batch, operations: &mut [Operation]) {
    let Some(pairs) = batch.attributes.iter().find(|column| &*column.name == Batch::KEY_CHANGE) else {
        return;
    };
    let pairs = pairs.cells();
    for row in 1..batch.len() {
        let is_paired = !pairs.is_null(row) && pairs.get(row) == pairs.get(row - 1);
        if is_paired && operations[row - 1..=row] == [Operation::Delete, Operation::Change] {
            operations[row - 1] = Operation::Rekey;
        }
    }
}
