//! Masks the fields that its rules name.

use std::collections::BTreeMap;

use arrow_buffer::BooleanBuffer;
use pipeline_api::{
    Batch, Builder, FieldList, Formula, OneOrMany, OpenContext, Output, Processor, Rejects, Result, Role,
    RunError, Stage, StageSettings, StateEntry,
};
use pipeline_data::{FieldPath, Tag};
use pipeline_expression::Template;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    method::{MaskCounts, MaskMethod},
    seen_paths::SeenPaths,
    settings::MethodSettings,
    setup::MaskerSetup,
    untagging::{self, AppliedRule},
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
        let mut setup = MaskerSetup::new(&self.skip_in, builder);
        let rules = crate::collect_all(
            self.rules.iter().enumerate().map(|(index, rule)| rule.build(index, &mut setup, builder)),
        );
        setup.finish(builder);
        Some(Stage::Processor(Box::new(FieldMasker {
            setup,
            rules: rules?,
            checked_source: String::new(),
            seen_paths: SeenPaths::default(),
        })))
    }
}

impl RuleSettings {
    fn build(&self, index: usize, setup: &mut MaskerSetup, builder: &mut Builder<'_>) -> Option<FieldRule> {
        let position = index.to_string();
        let at = |key| ["rules", &position, key];
        let fields = builder.fields(&at("fields"), self.fields.items());
        if self.otherwise.is_some() && self.when.is_none() && !fields.paths().any(FieldPath::is_nested) {
            builder.report_error(&at("otherwise"), "`otherwise` needs a `when`, or a nested field");
        }
        let when = builder.optional_condition(&at("when"), self.when.as_ref());
        let mut method =
            self.method.build(setup).map_err(|(key, cause)| builder.report_error(&at(key), cause)).ok()?;
        if let Some(when) = &self.when {
            method.settings += &format!(" when {}", serde_json::json!(when));
        }
        // A condition's meaning depends on the values of its parameters, so they go into the rule's fingerprint too.
        for name in when.iter().flatten().flat_map(Template::names) {
            let value = builder.scope().names.get(name).map(|value| value.borrowed().into_text());
            method.settings += &format!(" with {}", serde_json::json!([name, value]));
        }
        Some(FieldRule {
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
struct FieldRule {
    label: String,
    fields: FieldList,
    when: Option<Template>,
    keeps_the_rest: bool,
    method: MaskMethod,
}

#[derive(Clone)]
struct FieldMasker {
    setup: MaskerSetup,
    seen_paths: SeenPaths,
    /// The name of the last source whose records were checked to have every field that the rules name.
    checked_source: String,
    rules: Vec<FieldRule>,
}

impl FieldMasker {
    /// The paths that each rule matches in this batch. Fails if a rule or its condition names a field that the batch
    /// lacks.
    fn resolve_rules(&mut self, input: &Batch) -> Result<Vec<Vec<FieldPath>>> {
        // A sparse source has to show each field only once, and not in every batch.
        if input.is_sparse && (input.is_empty() || self.checked_source == input.source.name) {
            return self
                .rules
                .iter()
                .map(|rule| rule.fields.resolve(input, &mut Output::default()))
                .collect();
        }
        let paths: Vec<Vec<FieldPath>> =
            self.rules.iter().map(|rule| rule.fields.resolve_strictly(input)).collect::<Result<_>>()?;
        let may_be_idle = !input.source.all_fields.is_empty() || !input.source.excused_fields.is_empty();
        for (rule, paths) in self.rules.iter().zip(&paths) {
            if may_be_idle && paths.is_empty() {
                // The rule is meant for another table, or for other messages.
                continue;
            }
            for field in rule.when.iter().flat_map(Template::fields) {
                if !(input.is_sparse && field.optional) {
                    input.require(&field.path)?;
                }
            }
        }
        // A delete has only its key, and so shows nothing.
        if !input.source.is_changes {
            self.checked_source.clone_from(&input.source.name);
        }
        Ok(paths)
    }
}

impl Processor for FieldMasker {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.setup.open(context)
    }

    fn checkpoint(&mut self) -> Vec<StateEntry> {
        self.setup.checkpoint()
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        let fields = self.resolve_rules(&input)?;
        if self.setup.is_skipped {
            output.emit(input);
            return Ok(());
        }
        let (mut batch, mut rejects) = (input.clone(), Rejects::default());
        // By column index, the rows that any rule has masked.
        let mut covered: BTreeMap<usize, BooleanBuffer> = BTreeMap::new();
        // By column index, the rules that may make some of the column's sources safe.
        let mut applied: BTreeMap<usize, Vec<AppliedRule>> = BTreeMap::new();
        for (rule, fields) in self.rules.iter().zip(&fields).filter(|(_, fields)| !fields.is_empty()) {
            let selected = rule.when.as_ref().map_or_else(
                || BooleanBuffer::new_set(input.len()),
                |when| rejects.allow(when, &input, output),
            );
            // A condition on a misspelt path would hold for no record, and `keep` would then let every value through.
            if rule.keeps_the_rest
                && let Some(when) = &rule.when
            {
                for field in when.fields().iter().filter(|field| field.path.is_nested() && !field.optional) {
                    self.seen_paths.require_in_condition(&field.path, &input)?;
                }
            }
            for path in fields {
                let index = input.require(path)?;
                let column = &mut batch.columns[index];
                if rule.keeps_the_rest
                    && rule.when.is_some()
                    && column.tag.as_ref().is_some_and(Tag::is_unpivoted)
                {
                    let message = format!(
                        "`{}` has been unpivoted, so a `when` cannot be trusted to find its sensitive values",
                        column.name
                    );
                    return Err(RunError::new(message).advise("mask those fields before the unpivot"));
                }
                let filled = input.columns[index].filled();
                let MaskCounts { masked, kept, parts, .. } =
                    rule.method.apply(column, path, &selected, &input, &mut rejects)?;
                let is_required = |named: &FieldPath| named.under(path.name()) == *path;
                if path.is_nested()
                    && rule.fields.required().any(is_required)
                    && selected.count_set_bits() > 0
                {
                    self.seen_paths.require(path, parts, &input.columns[index], &input)?;
                }
                // Under a condition, a masked value may collide with a value that was left unmasked.
                if let Some(masking) = &mut column.masking {
                    masking.may_collide |= rule.when.is_some();
                }

                // Several conditional rules for a field clear its tag if together they have masked every value.
                let mut completes_earlier = false;
                if !path.is_nested() {
                    let earlier = covered.remove(&index);
                    let to_mask = &filled & &rejects.survivors(input.len());
                    let so_far =
                        earlier.as_ref().map_or_else(|| selected.clone(), |earlier| earlier | &selected);
                    completes_earlier = earlier.is_some() && (&to_mask & &!&so_far).count_set_bits() == 0;
                    covered.insert(index, so_far);
                }
                if rule.method.reverses {
                    column.tag = Tag::union(column.tag.iter().chain([&column.name.as_ref().into()]));
                    column.declared = None;
                    covered.remove(&index);
                    applied.remove(&index);
                } else if completes_earlier || (rule.when.is_none() && !path.is_nested()) {
                    column.tag = None;
                    column.declared = None;
                } else if rule.keeps_the_rest || rule.when.is_none() {
                    let rule = AppliedRule { path: path.clone(), keeps_the_rest: rule.keeps_the_rest };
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
        applied.iter().for_each(|(index, rules)| untagging::untag(&mut batch.columns[*index], rules));
        output.emit_survivors(&input, &batch, rejects)
    }
}
