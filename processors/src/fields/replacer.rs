//! Applies one expression to many fields.

use pipeline_api::{
    Batch, Builder, FieldList, Formula, NestedValues, OneOrMany, Output, Processor, Rejects, Result, Role,
    Stage, StageSettings,
};
use pipeline_data::Column;
use pipeline_expression::Template;
use schemars::JsonSchema;
use serde::Deserialize;

/// Replaces the values of fields that a record has. A sensitive field stays sensitive.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldReplacerSettings {
    /// Applied in order.
    rules: Vec<RuleSettings>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RuleSettings {
    /// The fields to replace.
    fields: OneOrMany<String>,
    /// The new value, which may be `null`. In an expression, `f:value()` is the old one.
    value: Formula,
    /// Replaces a value only where this holds, such as `${f:value() == 'N/A'}`.
    when: Option<Formula>,
}

impl StageSettings for FieldReplacerSettings {
    const TYPE: &'static str = "field_replacer";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let rules = self.rules.iter().enumerate().map(|(index, rule)| {
            let position = index.to_string();
            let at = |key| ["rules", &position, key];
            let fields = builder.fields(&at("fields"), rule.fields.items());
            let (value, when) = builder
                .formula(&at("value"), &rule.value)
                .zip(builder.optional_condition(&at("when"), rule.when.as_ref()))?;
            Some(Replacement { fields, value, when })
        });
        Some(Stage::Processor(Box::new(FieldReplacer(crate::collect_all(rules)?))))
    }
}

/// One rule: an expression that replaces the value of each field in a list. `expression_evaluator` uses it for
/// wildcards.
#[derive(Clone)]
pub(super) struct Replacement {
    pub fields: FieldList,
    pub value: Template,
    pub when: Option<Template>,
}

impl Replacement {
    pub(super) fn apply(&self, batch: &mut Batch, rejects: &mut Rejects, output: &mut Output) -> Result<()> {
        for path in self.fields.resolve(batch, output)? {
            let nested = NestedValues::new(batch, &path)?;
            let selected = self
                .when
                .as_ref()
                .map_or_else(|| nested.present(), |when| nested.test(when, rejects, output));
            let result = self.value.evaluate(&nested);
            if selected.count_set_bits() > 0 {
                output.check_expression_reads(&result.missing, batch);
            }
            nested.blame(result.failures.into_iter().filter(|failure| selected.value(failure.row)), rejects);
            let new = Column {
                tag: result.tag,
                masking: self.value.masking(&batch.columns),
                ..Column::new("", result.values)
            };
            nested.replace(batch, &new, Some(&selected))?;
        }
        Ok(())
    }
}

#[derive(Clone)]
struct FieldReplacer(Vec<Replacement>);

impl Processor for FieldReplacer {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        let (mut batch, mut rejects) = (input.clone(), Rejects::default());
        self.0.iter().try_for_each(|rule| rule.apply(&mut batch, &mut rejects, output))?;
        output.emit_survivors(&input, &batch, rejects)
    }
}
