//! Runs a rhai script on each record.

mod analysis;
mod changes;
mod program;
mod record;
mod sandbox;
mod state;
mod values;

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use pipeline_api::{
    Batch, Builder, Formula, OpenContext, Output, Processor, ProcessorProperties, Reason, Rejects, Result,
    Role, RunError, Stage, StageSettings, StateEntry, Verbatim, Withheld,
};
use pipeline_data::{Column, Fault, FieldPath, Masking, same_name};
use pipeline_expression::Template;
use rhai::EvalAltResult;
use schemars::JsonSchema;
use serde::Deserialize;

use self::{
    analysis::Analysis,
    changes::{Changes, Difference, spells},
    program::{Program, Recipe},
    record::{Record, Shared},
};

/// Runs a [rhai](https://rhai.rs/book/) script on each record. The script changes `record`; a null is `()`;
/// `throw` rejects the record. It has no access to files or the network. If it reads a sensitive field,
/// the fields that it writes become sensitive.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScriptSettings {
    /// The script itself. A `${...}` in it is rhai's own; parameters are in `params`.
    source: Option<Verbatim>,
    /// A file that holds the script, relative to the pipeline file.
    file: Option<String>,
    /// Runs the script only where this holds, which is much faster than testing in the script.
    when: Option<Formula>,
    /// The most steps that the script may take over one record. The default is 1,000,000.
    #[schemars(range(min = 1))]
    max_operations: Option<u64>,
}

impl StageSettings for ScriptSettings {
    const TYPE: &'static str = "script";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let when = builder.optional_condition(&["when"], self.when.as_ref());
        let (key, source) = match (self.source, self.file) {
            (Some(source), None) => ("source", source.0),
            (None, Some(file)) => {
                let read = builder.read_file(&file);
                ("file", builder.check(&["file"], read)?.trim_start_matches('\u{feff}').to_owned())
            }
            _ => return builder.error(&[], "a script has either `source` or `file`"),
        };
        builder.depends_on(key, &source);
        builder.may_change("max_operations");

        let parameters = builder.scope().clone();
        parameters
            .names
            .keys()
            .filter(|name| source.contains(*name))
            .for_each(|name| builder.depends_on_parameter(name));
        let (max_operations, environment) =
            (self.max_operations.unwrap_or(1_000_000), builder.environment().name());
        let recipe = Arc::new(Recipe { source, max_operations, environment, parameters });
        let program = builder.check(&[key], Program::compile(&recipe))?;
        let stage = builder.stage_name().to_owned();
        Some(Stage::Processor(Box::new(Script {
            recipe,
            program,
            when: when?,
            stage,
            is_incremental: false,
        })))
    }
}

struct Script {
    recipe: Arc<Recipe>,
    program: Program,
    when: Option<Template>,
    stage: String,
    is_incremental: bool,
}

impl Processor for Script {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        (!self.program.analysis.uses_state).then_some(())?;
        let (recipe, program) = (self.recipe.clone(), Program::compile(&self.recipe).ok()?);
        Some(Box::new(Self { recipe, program, when: self.when.clone(), stage: self.stage.clone(), ..*self }))
    }

    fn properties(&self) -> ProcessorProperties {
        let is_costly = self.when.is_none() && !self.program.analysis.uses_state;
        ProcessorProperties { is_costly, ..ProcessorProperties::default() }
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.is_incremental = context.incremental;
        self.program.state.restore(context)
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        let (Self { recipe, program, when, stage, is_incremental }, mut rejects) = (self, Rejects::default());
        let selected = when
            .as_ref()
            .map_or_else(|| BooleanBuffer::new_set(input.len()), |when| rejects.test(when, &input, output));
        output.note("scripted", selected.count_set_bits());
        let shared = Arc::new(Shared::new(input.clone()));
        shared.inherit(program.state.inherit(None).as_ref());
        let (mut changes, mut next) = (Changes::new(&input, &program.analysis), 0);
        let (mut left, mut differences) = (Vec::new(), Vec::new());
        for row in (&selected | &!&rejects.survivors(input.len())).set_indices() {
            changes.keep(std::mem::replace(&mut next, row + 1)..row);
            if !selected.value(row) {
                continue;
            }
            differences.clear();
            let ran = program.run(Record::new(&shared, row), &mut left).and_then(|()| {
                let guard = shared.tag_read().map(|_| &*recipe.source);
                left.drain(..).try_for_each(|record| {
                    Difference::of(record, &input, row, guard).map(|difference| differences.push(difference))
                })
            });
            if program.analysis.uses_state {
                program.state.settle(ran.is_ok());
            }
            let sensitive = shared.tag_read().is_some();
            for line in sandbox::take_printed() {
                tracing::info!(
                    "stage `{stage}`: {}",
                    if sensitive { "(withheld: the script reads sensitive fields)" } else { &line }
                );
            }
            match ran {
                Err(_) if is_bare_removal(&input, row) => changes.keep(row..row + 1),
                Err(error) => rejects.add(row, explain(&error, &recipe.source, sensitive)),
                Ok(()) => {
                    output.filtered(usize::from(differences.is_empty()));
                    output.created(differences.len().saturating_sub(1));
                    differences.drain(..).for_each(|difference| changes.add(row, difference));
                }
            }
        }
        changes.keep(next..input.len());
        // A computed name could be a value, so only those that the script spells out are mentioned.
        let is_slip = |name: &&String| {
            recipe.source.contains(*name) && !program.analysis.assigned_fields.contains(name)
        };
        shared
            .missing()
            .iter()
            .filter(is_slip)
            .for_each(|name| output.warn_if_missing(&FieldPath::named(name), &input));
        let tag = shared.tag_read();
        if let Some(tag) = program.state.inherit(tag.as_ref().filter(|_| program.analysis.uses_state))
            && *is_incremental
        {
            let message = format!(
                "the script reads the sensitive {tag}, so its `state` cannot be saved, and the next incremental run would start without it"
            );
            return Err(RunError::new(message).advise(
                "read a copy of the field that a field_masker has masked, by `hash` or `fpe` if values must stay apart",
            ));
        }
        let mut result = changes.apply(tag, &program.analysis, when.is_none())?;
        pass_masking_on(&input, &mut result, &recipe.source, &program.analysis);
        output.emit(result);
        output.reject(&input, rejects);
        Ok(())
    }

    fn checkpoint(&mut self) -> Vec<StateEntry> {
        Vec::from_iter(self.program.state.checkpoint())
    }
}

/// Gives the fields that a script writes what they inherit from masked ones. It goes by the names that the script spells
/// out and not by those that it happened to read, so that the result is the same for all records.
fn pass_masking_on(input: &Batch, result: &mut Batch, source: &str, analysis: &Analysis) {
    if input.columns.iter().all(|column| column.masking.is_none()) {
        return;
    }
    let source = source.to_lowercase();
    let named: Vec<&Column> =
        input.columns.iter().filter(|column| spells(&source, &column.name.to_lowercase())).collect();
    let has_other_input = ["state", "attribute", "keys", "to_map"].iter().any(|word| spells(&source, word));
    let masking = Masking::of_result(&named, has_other_input);
    for column in &mut result.columns {
        if input.field_names().all(|name| *name != *column.name) {
            column.masking.clone_from(&masking);
        } else if analysis.assigned_fields.iter().any(|name| same_name(name, &column.name)) {
            *column = column.clone().with_fingerprints_of(masking.as_ref());
        }
    }
}

/// A delete or a truncate that lacks fields, on which a script that was written for whole records will fail.
fn is_bare_removal(batch: &Batch, row: usize) -> bool {
    batch.source.is_changes
        && matches!(
            pipeline_expression::Records::attribute(batch, "operation", row).0.as_str(),
            Some("delete" | "truncate")
        )
        && batch.columns.iter().any(|column| column.is_absent(row))
}

/// rhai's messages may quote values, so the cause says only what is known to hold none.
fn explain(error: &EvalAltResult, source: &str, sensitive: bool) -> Reason {
    let error = error.unwrap_inner();
    let mut text = error.to_string();
    let what = match error {
        EvalAltResult::ErrorRuntime(thrown, _) => {
            text = thrown.to_string();
            let is_literal = !text.is_empty() && source.contains(&format!("\"{text}\""));
            if is_literal { text.clone() } else { "the script threw an error".to_owned() }
        }
        EvalAltResult::ErrorSystem(cause, _) => cause.clone(),
        // A function pointer can be made from a value, so the name must be one that the script spells out.
        EvalAltResult::ErrorFunctionNotFound(call, _)
            if source.contains(call.split(' ').next().unwrap_or(call)) =>
        {
            format!("there is no function {call}")
        }
        EvalAltResult::ErrorMismatchDataType(wanted, found, _) => {
            format!("the script expected {wanted} and found {found}")
        }
        EvalAltResult::ErrorTooManyOperations(_) => "the script ran past `max_operations`".to_owned(),
        EvalAltResult::ErrorDataTooLarge(..) => "the script built too large a value".to_owned(),
        EvalAltResult::ErrorStackOverflow(_) => "the script's calls nest too deeply".to_owned(),
        EvalAltResult::ErrorArithmetic(..) => "the script failed to calculate or parse a number".to_owned(),
        _ => "the script failed".to_owned(),
    };
    let detail = (what != text).then_some(Withheld { text, sensitive });
    let line = error.position().line().map(|line| format!(" (script line {line})")).unwrap_or_default();
    Reason { fault: Fault::new("script", format!("{what}{line}")), field: None, detail }
}

/// An error of ours, whose cause is safe to log.
fn failure(cause: impl Into<String>) -> Box<EvalAltResult> {
    EvalAltResult::ErrorSystem(cause.into(), "raised by the script stage".into()).into()
}
