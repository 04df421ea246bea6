//! Masks each field by the policy entry that the origin assigned to the field.

use std::sync::Arc;

use indexmap::IndexMap;
use pipeline_api::{
    Batch, Builder, OneOrMany, OpenContext, Output, Policy, PolicyEntry, Processor, ProcessorProperties,
    Rejects, ReplicaStep, Result, Role, RunError, Stage, StageSettings, StateEntry,
};
use pipeline_data::{Classification, Column, FieldPath, Masking, Tag};
use pipeline_masking::LeakSearch;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    coverage,
    method::MaskCounts,
    policy_rule::{PolicyRule, RuleSettings},
    proof::Proof,
    seen_paths::SeenPaths,
    setup::MaskerSetup,
    unclassified::{ClassifiedPath, first_unclassified},
};

/// Masks the fields that the pipeline's `policy` has rules for. They may have been renamed or converted since they
/// were read, but a field that was computed from one stays sensitive.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyMaskerSettings {
    /// The environments in which records pass through unmasked, usually `["PROD"]`.
    #[serde(default)]
    skip_in: OneOrMany<String>,
    /// At the end of the input, looks for the masked values among those that passed unmasked, and fails if it finds any.
    #[serde(default)]
    proof: bool,
}

impl StageSettings for PolicyMaskerSettings {
    const TYPE: &'static str = "policy_masker";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let mut setup = MaskerSetup::new(&self.skip_in, builder);
        let rules = builder.policy_rules(|rule: RuleSettings| rule.build(&mut setup))?;
        setup.finish(builder);
        let policy = builder.policy()?;
        let is_proven = self.proof && !setup.is_skipped;
        Some(Stage::Processor(Box::new(PolicyMasker {
            proof: is_proven
                .then(|| Proof { search: builder.shared("", LeakSearch::default), policy: policy.clone() }),
            setup,
            policy,
            is_production: builder.environment().is_production(),
            rules: Arc::new(rules),
            seen_paths: SeenPaths::default(),
        })))
    }
}

#[derive(Clone)]
struct PolicyMasker {
    setup: MaskerSetup,
    policy: Arc<Policy>,
    is_production: bool,
    /// The rules of each entry, by its name, in the policy's order. An entry that is declared safe has no rules.
    rules: Arc<IndexMap<String, Vec<PolicyRule>>>,
    seen_paths: SeenPaths,
    proof: Option<Proof>,
}

impl PolicyMasker {
    /// The tag that a column keeps after its entry's rules. Under a strict policy, a part that the entry neither masks
    /// nor declares safe is treated like a column with no entry: it stops the run, or in PROD it stays sensitive.
    fn remaining_tag(
        &self,
        entry: &PolicyEntry,
        rules: &[PolicyRule],
        column: &Column,
        rejects: &Rejects,
    ) -> Result<Option<Tag>> {
        let masked = rules.iter().map(|rule| ClassifiedPath::masked(&rule.path));
        let classified: Vec<ClassifiedPath<'_>> =
            masked.chain(entry.safe_paths.iter().map(ClassifiedPath::safe)).collect();
        if !self.policy.is_strict || classified.iter().any(ClassifiedPath::covers_all) {
            return Ok(None);
        }
        let mut rows = (0..column.values.len()).filter(|row| !rejects.contains(*row));
        match rows.find_map(|row| first_unclassified(&column.cells().get(row), &classified)) {
            None => Ok(None),
            Some(path) if self.is_production => Ok(Some(Tag::from(&*format!("/{}{path}", column.name)))),
            Some(path) => {
                let part = if path.is_empty() {
                    "a value that is no JSON object or list".into()
                } else {
                    format!("`{path}`")
                };
                let message =
                    format!("the policy is strict, and its `{}` doesn't classify {part}", entry.name);
                let advice = match path.split_once("/*") {
                    None => {
                        format!("add {{\"safe\": [\"{path}\"]}} or a rule for that path to the entry's list")
                    }
                    Some((parent, _)) => format!(
                        "`*` stands for a key that may be personal data itself. If it is, give {} the method `null`; \
                         if not, list that key under `safe`",
                        if parent.is_empty() {
                            "the whole column".into()
                        } else {
                            format!("the path `{parent}`")
                        }
                    ),
                };
                Err(RunError::new(message).advise(advice))
            }
        }
    }
}

impl Processor for PolicyMasker {
    fn properties(&self) -> ProcessorProperties {
        ProcessorProperties {
            is_costly: self.proof.is_some(),
            is_field_by_field: true,
            ..ProcessorProperties::default()
        }
    }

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
        let (mut batch, mut rejects) = (input.clone(), Rejects::default());
        let mut methods = Vec::new();
        let is_unknown =
            input.columns.iter().all(|column| column.declared.is_none() && column.masking.is_none());
        if is_unknown && !input.is_empty() && input.source.replica_step != Some(ReplicaStep::Keys) {
            let table = input.source.attribute("table");
            let source = &input.source.name;
            output.warn(
                table.unwrap_or_default(),
                format!("the policy covers no field of {source}, so it masks none"),
            );
        }
        if self.setup.is_skipped {
            return output.emit_survivors(&input, &batch, rejects);
        }
        for (column, original) in batch.columns.iter_mut().zip(&input.columns) {
            let entry = match original.declared.as_deref() {
                Some(Classification::Entry(name)) => Some(name.as_str()),
                Some(Classification::Mixed) if original.tag.is_some() => {
                    return Err(RunError::new(format!(
                        "no one entry of the policy covers `{}`, since it has values from several places",
                        original.name
                    ))
                    .advise("put the policy_masker before the stage at which those records meet"));
                }
                _ => None,
            };
            let known = entry.and_then(|name| self.rules.get_full(name));
            let rules = known.map_or(&[][..], |(.., rules)| rules);
            methods.push(rules.iter().map(|rule| &rule.method).collect());
            for rule in rules {
                let path = rule.path.under(&original.name);
                let MaskCounts { masked, kept, parts, .. } =
                    rule.method.apply(column, &path, &rule.rows(&input)?, &input, &mut rejects)?;
                if path.is_nested() && !rule.is_optional {
                    self.seen_paths.require(&path, parts, original, &input)?;
                }
                output.note("values masked", masked);
                output.cover(coverage(&input, &path, entry, &rule.method.name, masked, kept));
            }
            let own = known.map(|(index, ..)| &self.policy.entries()[index]);
            if let Some(own) = own.filter(|own| own.rules.is_some()) {
                column.tag = self.remaining_tag(own, rules, original, &rejects)?;
                column.declared = None;
                // An entry with only safe paths applies no mask. Its column is marked all the same, to say that the
                // values still fit their declared type.
                column.masking.get_or_insert_with(Masking::unchanged);
            }
            // A sparse field is reported only if an entry covers it, since its name may be a value.
            if rules.is_empty() && original.masking.is_none() && (entry.is_some() || !input.is_sparse) {
                let (path, method) =
                    (FieldPath::named(&original.name), if entry.is_some() { "safe" } else { "none" });
                output.cover(coverage(&input, &path, entry, method, 0, original.filled().count_set_bits()));
            }
        }
        self.proof.iter().for_each(|proof| proof.add(&input, &batch, &methods));
        output.emit_survivors(&input, &batch, rejects)
    }

    fn finish(&mut self) -> Result<()> {
        self.proof.as_ref().map_or(Ok(()), Proof::conclude)
    }
}
