//! Masks the fields that its rules name.

use std::collections::BTreeMap;

use arrow_buffer::BooleanBuffer;
use pipeline_api::{
    Batch, Builder, FieldList, Formula, OneOrMany, OpenContext, Output, Processor, Rejects, Result, Role,
    Stage, StageSettings, StateEntry,
};
use pipeline_data::{FieldPath, Tag};
use pipeline_expression::Template;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    clearing::{self, Applied},
    guard::{Guard, SeenParts},
    method::{Method, Reach},
    settings::MethodSettings,
};

/// Masks fields, and so lets them be written outside PROD. Null stays null.
/// A rule or a condition that names no field stops the run, in every environment.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldMaskerSettings {
    /// The environments in which records pass through unmasked, usually `["PROD"]`.
    #[serde(default)]
    skip_in: OneOrMany<String>,
    /// Applied in order.
    rules: Vec<RuleSettings>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct RuleSettings {
    /// The fields to mask. A nested path also reaches into JSON that is held as text.
    fields: OneOrMany<String>,
    /// Masks only the records for which this holds. It sees them as they entered the stage.
    when: Option<Formula>,
    /// `keep` declares that what `when` or a nested path leaves unmasked is safe to write.
    /// Without it the field stays sensitive, unless other rules mask the rest. Another part that was declared sensitive
    /// still needs its own rule.
    otherwise: Option<Otherwise>,
    #[serde(flatten)]
    method: MethodSettings,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Otherwise {
    Keep,
}

impl StageSettings for FieldMaskerSettings {
    const TYPE: &'static str = "field_masker";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let mut guard = Guard::new(&self.skip_in, builder);
        let rules = crate::all(
            self.rules.iter().enumerate().map(|(index, rule)| rule.build(index, &mut guard, builder)),
        );
        guard.finish(builder);
        Some(Stage::Processor(Box::new(FieldMasker {
            guard,
            rules: rules?,
            proven_in: String::new(),
            parts: SeenParts::default(),
        })))
    }
}

impl RuleSettings {
    fn build(&self, index: usize, guard: &mut Guard, builder: &mut Builder<'_>) -> Option<Rule> {
        let position = index.to_string();
        let at = |key| ["rules", &position, key];
        let fields = builder.fields(&at("fields"), self.fields.items());
        if self.otherwise.is_some() && self.when.is_none() && !fields.paths().any(FieldPath::is_nested) {
            builder.complain(&at("otherwise"), "`otherwise` needs a `when`, or a nested field");
        }
        let when = builder.optional_condition(&at("when"), self.when.as_ref());
        let mut method =
            self.method.build(guard).map_err(|(key, cause)| builder.complain(&at(key), cause)).ok()?;
        method.settings.extend(self.when.iter().map(|when| format!(" when {}", serde_json::json!(when))));
        // A condition means something else when a parameter in it has another value.
        for name in when.iter().flatten().flat_map(Template::names) {
            let value = builder.scope().names.get(name).map(|value| value.borrowed().into_text());
            method.settings += &format!(" with {}", serde_json::json!([name, value]));
        }
        Some(Rule {
            label: format!(
                "rule {} ({})",
                index + 1,
                fields.paths().map(FieldPath::to_string).collect::<Vec<_>>().join(", ")
            ),
            fields,
            when: when?,
            keeps_the_rest: self.otherwise.is_some(),
            method,
        })
    }
}

#[derive(Clone)]
struct Rule {
    label: String,
    fields: FieldList,
    when: Option<Template>,
    keeps_the_rest: bool,
    method: Method,
}

#[derive(Clone)]
struct FieldMasker {
    guard: Guard,
    parts: SeenParts,
    /// The source whose records last had every field that the rules name.
    proven_in: String,
    rules: Vec<Rule>,
}

impl Processor for FieldMasker {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.guard.open(context)
    }

    fn checkpoint(&mut self) -> Vec<StateEntry> {
        self.guard.checkpoint()
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        // Sparse records prove a name right by having it once, not in every batch.
        let is_proven = input.is_sparse && (input.is_empty() || self.proven_in == input.source.name);
        let resolve = |rule: &Rule| {
            if is_proven {
                rule.fields.resolve(&input, &mut Output::default())
            } else {
                rule.fields.resolve_strictly(&input)
            }
        };
        let fields: Vec<Vec<FieldPath>> = self.rules.iter().map(resolve).collect::<Result<_>>()?;
        if !is_proven {
            // Among several tables, a rule may be meant for another.
            let applies = |(_, fields): &(&Rule, &Vec<FieldPath>)| {
                input.source.all_fields.is_empty() || !fields.is_empty()
            };
            let rules = self.rules.iter().zip(&fields).filter(applies);
            let conditions = rules.flat_map(|(rule, _)| &rule.when).flat_map(Template::fields);
            conditions
                .filter(|field| !(input.is_sparse && field.optional))
                .try_for_each(|field| input.require(&field.path).map(drop))?;
            self.proven_in.clone_from(&input.source.name);
        }
        if self.guard.skips {
            output.emit(input);
            return Ok(());
        }
        let (mut batch, mut rejects) = (input.clone(), Rejects::default());
        // By column, the rows that some rule has masked.
        let mut covered: BTreeMap<usize, BooleanBuffer> = BTreeMap::new();
        // By column, the rules that may account for some of its tag.
        let mut applied: BTreeMap<usize, Vec<Applied>> = BTreeMap::new();
        for (rule, fields) in self.rules.iter().zip(&fields).filter(|(_, fields)| !fields.is_empty()) {
            let selected = rule.when.as_ref().map_or_else(
                || BooleanBuffer::new_set(input.len()),
                |when| rejects.allow(when, &input, output),
            );
            // A condition on a misspelt path would hold for no record, and `keep` would then let every value through.
            let tested = rule.when.iter().filter(|_| rule.keeps_the_rest).flat_map(Template::fields);
            for field in tested.filter(|field| field.path.is_nested() && !field.optional) {
                self.parts.require_in_condition(&field.path, &input)?;
            }
            for path in fields {
                let index = input.require(path)?;
                let (column, filled) = (&mut batch.columns[index], input.columns[index].filled());
                let Reach { masked, kept, parts, .. } =
                    rule.method.apply(column, path, &selected, &input, &mut rejects)?;
                let is_required = |named: &FieldPath| named.under(path.name()) == *path;
                if path.is_nested()
                    && rule.fields.required().any(is_required)
                    && selected.count_set_bits() > 0
                {
                    self.parts.require(path, parts, &input.columns[index], &input)?;
                }
                // A masked value may meet one that was left alone.
                column.masking.iter_mut().for_each(|masking| masking.can_merge |= rule.when.is_some());

                let mut completes_earlier = false;
                if !path.is_nested() {
                    let (earlier, open) = (covered.remove(&index), &filled & &rejects.survivors(input.len()));
                    let so_far =
                        earlier.as_ref().map_or_else(|| selected.clone(), |earlier| earlier | &selected);
                    completes_earlier = earlier.is_some() && (&open & &!&so_far).count_set_bits() == 0;
                    covered.insert(index, so_far);
                }
                if rule.method.reverses {
                    (column.tag, column.declared) =
                        (Tag::union(column.tag.iter().chain([&column.name.as_ref().into()])), None);
                    covered.remove(&index);
                    applied.remove(&index);
                } else if completes_earlier || (rule.when.is_none() && !path.is_nested()) {
                    (column.tag, column.declared) = (None, None);
                } else if rule.keeps_the_rest || rule.when.is_none() {
                    let rule = Applied { path: path.clone(), keeps_the_rest: rule.keeps_the_rest };
                    applied.entry(index).or_default().push(rule);
                }
                output.note(&format!("{} masked", rule.label), masked);
                output.note(&format!("{} kept", rule.label), kept);
                output.cover(super::coverage(
                    &input,
                    path,
                    Some(&rule.label),
                    &rule.method.name,
                    masked,
                    kept,
                ));
            }
        }
        applied.iter().for_each(|(index, rules)| clearing::clear(&mut batch.columns[*index], rules));
        output.emit_survivors(&input, &batch, rejects)
    }
}
