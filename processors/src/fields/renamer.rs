//! Renames fields.

use indexmap::IndexMap;
use pipeline_api::{Batch, Builder, Output, Processor, Result, Role, RunError, Stage, StageSettings};
use pipeline_data::{Column, Fault, FieldPath, same_name};
use pipeline_expression::Pattern;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::computed_names::{LackedFields, with_named_fields};

/// Renames top-level fields, which keep their places. Each is renamed at most once, so two can swap names.
/// If two fields would have one name, the run stops.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldRenamerSettings {
    /// Old name → new name. An old name that ends in `?` may be missing.
    #[serde(default)]
    fields: IndexMap<String, String>,
    /// For the other fields: a regular expression that matches a whole name → the new name, in which `$1` is
    /// a group. The first that matches applies.
    #[serde(default)]
    regex: IndexMap<String, String>,
}

impl StageSettings for FieldRenamerSettings {
    const TYPE: &'static str = "field_renamer";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        if self.fields.is_empty() && self.regex.is_empty() {
            return builder.error(&[], "give `fields` or `regex`");
        }
        let names = self.fields.iter().map(|(old, new)| {
            let at = ["fields", old];
            let old = match builder.field(&at, old) {
                Some(path) if path.is_nested() => {
                    builder.error(&at, format!("`{path}` is nested, and a top-level field is needed here"))
                }
                other => other,
            };
            old.zip(builder.field_name(&at, new))
        });
        let names = crate::collect_all(names);
        let patterns = self
            .regex
            .into_iter()
            .map(|(regex, new)| Some((builder.check(&["regex", &regex], Pattern::whole(&regex))?, new)));
        Some(Stage::Processor(Box::new(FieldRenamer {
            patterns: crate::collect_all(patterns)?,
            names: names?,
            lacked: LackedFields::default(),
        })))
    }
}

#[derive(Clone)]
struct FieldRenamer {
    names: Vec<(FieldPath, String)>,
    patterns: Vec<(Pattern, String)>,
    lacked: LackedFields,
}

fn by_pattern(patterns: &[(Pattern, String)], name: &str) -> Result<String, Fault> {
    for (pattern, new) in patterns {
        if pattern.matches(name)? {
            return pattern.replace_all(name, new);
        }
    }
    Ok(name.to_owned())
}

impl Processor for FieldRenamer {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn process(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        let names = batch
            .field_names()
            .map(|name| by_pattern(&self.patterns, name).map_err(|fault| RunError::new(fault.cause())));
        let mut names: Vec<String> = names.collect::<Result<_>>()?;
        for (old, new) in &self.names {
            match batch.require(old) {
                Ok(index) => names[index].clone_from(new),
                Err(_) if batch.is_sparse || batch.may_lack(old) => output.warn_if_missing(old, &batch),
                Err(error) => {
                    return Err(error.advise(format!("write `{old}?` if the field is missing at times")));
                }
            }
        }
        let columns = batch
            .columns
            .iter()
            .zip(names)
            .map(|(column, name)| Column { name: name.into(), ..column.clone() });
        let mut result = with_named_fields(&batch, columns.collect())?;
        self.lacked.rename(&mut result, |name| {
            let listed = self.names.iter().find(|(old, _)| same_name(old.name(), name));
            listed.map(|(_, new)| new.clone()).or_else(|| by_pattern(&self.patterns, name).ok())
        });
        output.emit(result);
        Ok(())
    }
}
