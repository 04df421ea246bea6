//! Sets fields and header attributes to the values of expressions.

use std::sync::Arc;

use indexmap::IndexMap;
use pipeline_api::{Batch, Builder, Formula, Output, Processor, Rejects, Result, Role, Stage, StageSettings};
use pipeline_data::{Conversion, FieldPath, Type};
use pipeline_expression::Template;
use schemars::JsonSchema;
use serde::Deserialize;

use super::replacer::Replacement;

/// Sets fields to the values of expressions. A value derived from a sensitive field is sensitive too.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExpressionEvaluatorSettings {
    /// Field → expression, in order: each sees the results of those before it. A field with `*` in it sets every
    /// field that matches, and `f:value()` is then the old value: `"*": "${str:trim(f:value())}"`.
    #[serde(default)]
    set: IndexMap<String, Formula>,
    /// Header attribute → expression, evaluated after `set`. Attributes are text, and are not written anywhere.
    #[serde(default)]
    attributes: IndexMap<String, Formula>,
}

impl StageSettings for ExpressionEvaluatorSettings {
    const TYPE: &'static str = "expression_evaluator";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let mut assignments = Vec::new();
        for (field, formula) in self.set {
            let at = ["set", &field];
            let path_and_value = builder.literal_field(&at, &field).zip(builder.formula(&at, &formula));
            assignments.push(path_and_value.map(|(path, value)| {
                if path.has_wildcards() {
                    let fields = builder.fields(&at, std::slice::from_ref(&field));
                    Assignment::Each(Replacement { fields, value, when: None })
                } else {
                    Assignment::Field(path, value)
                }
            }));
        }
        for (name, formula) in self.attributes {
            assignments.push(
                builder
                    .formula(&["attributes", &name], &formula)
                    .map(|value| Assignment::Attribute(name, value)),
            );
        }
        Some(Stage::Processor(Box::new(ExpressionEvaluator(crate::collect_all(assignments.into_iter())?))))
    }
}

#[derive(Clone)]
enum Assignment {
    Field(FieldPath, Template),
    /// Sets every field that a wildcard matches.
    Each(Replacement),
    Attribute(String, Template),
}

#[derive(Clone)]
struct ExpressionEvaluator(Vec<Assignment>);

/// Whether the expression needs a field that this batch's table lacks, and that another of the origin's tables has.
fn is_for_another_table(expression: &Template, batch: &Batch) -> bool {
    let fields = expression.fields();
    let is_optional = |path: &FieldPath| {
        path.is_optional() || fields.iter().any(|field| field.optional && field.path == *path)
    };
    let mut needed = fields.iter().map(|field| &field.path).filter(|path| !is_optional(path));
    needed.any(|path| path.position(&batch.columns).is_none() && batch.source.may_lack(path))
}

impl Processor for ExpressionEvaluator {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        let (mut batch, mut rejects) = (input.clone(), Rejects::default());
        for assignment in &self.0 {
            match assignment {
                Assignment::Each(replacement) => replacement.apply(&mut batch, &mut rejects, output)?,
                Assignment::Field(path, expression) if is_for_another_table(expression, &batch) => {
                    // The other table has this field from here on, so later expressions may name it.
                    let source = Arc::make_mut(&mut batch.source);
                    source.all_fields =
                        source.all_fields.iter().cloned().chain([path.name().into()]).collect();
                }
                Assignment::Field(path, expression) => {
                    let column = rejects.evaluate(expression, &path.to_string(), &batch, output);
                    let is_in_place = expression.fields().iter().all(|field| field.path == *path);
                    let failures =
                        if is_in_place { batch.put(path, column) } else { batch.put_derived(path, column) };
                    rejects.extend(failures?, Some(&path.to_string()));
                }
                Assignment::Attribute(name, expression) => {
                    let column = rejects.evaluate(expression, name, &batch, output);
                    batch.set_attribute(rejects.convert(&Conversion::to(Type::String), &column));
                }
            }
        }
        output.emit_survivors(&input, &batch, rejects)
    }
}
