//! Runs a rhai script on each record.

mod analysis;
mod budget;
mod error;
mod operators;
mod program;
mod record;
mod result;
mod sandbox;
mod state;
mod text_functions;
mod values;

use std::{sync::Arc, time::Duration};

use arrow_buffer::BooleanBuffer;
use pipeline_api::{
    Batch, Builder, Formula, Interval, OpenContext, Output, PIECE_BYTES, Processor, ProcessorProperties,
    Rejects, Result, Role, RunError, Stage, StageSettings, StateEntry, Stop, Verbatim,
};
use pipeline_data::{Column, Masking, same_name};
use pipeline_expression::{MissingField, Template};
use rhai::EvalAltResult;
use schemars::JsonSchema;
use serde::Deserialize;

use self::{
    analysis::Analysis,
    error::explain,
    program::{Program, ProgramSpec},
    record::{ScriptBatch, ScriptRecord},
    result::{RecordDiff, ResultBuilder, mentions},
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
    /// The longest that the script may take over one record, such as `1m`. Past that the run fails. The default is `10s`.
    timeout: Option<Interval>,
}

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Once the run is to stop, a batch that has taken this long is given up.
const STOP_GRACE: Duration = Duration::from_secs(2);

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
        builder.may_change("timeout");
        let timeout =
            builder.check(&["timeout"], self.timeout.map_or(Ok(DEFAULT_TIMEOUT), |it| it.duration()))?;

        let parameters = builder.scope().clone();
        parameters
            .names
            .keys()
            .filter(|name| source.contains(*name))
            .for_each(|name| builder.depends_on_parameter(name));
        let max_operations = self.max_operations.unwrap_or(1_000_000);
        let environment = builder.environment().name();
        let spec = Arc::new(ProgramSpec { source, max_operations, timeout, environment, parameters });
        let program = builder.check(&[key], Program::compile(&spec, &Stop::default()))?;
        let stage = builder.stage_name().to_owned();
        Some(Stage::Processor(Box::new(Script {
            spec,
            program,
            when: when?,
            stage,
            is_incremental: false,
            stop: Stop::default(),
        })))
    }
}

struct Script {
    spec: Arc<ProgramSpec>,
    program: Program,
    when: Option<Template>,
    stage: String,
    is_incremental: bool,
    stop: Stop,
}

impl Script {
    /// Emits the records that have been made so far.
    fn emit(
        &self,
        input: &Batch,
        script_batch: &ScriptBatch,
        builder: ResultBuilder<'_>,
        output: &mut Output,
    ) -> Result<()> {
        let Self { spec, program, when, is_incremental, .. } = self;
        let missing = missing_fields(script_batch, spec, &program.analysis);
        output.check_reads(&missing, input, |name| format!("`record[\"{name}\"] ?? ()`"));
        let tag = script_batch.tag_read();
        if program.analysis.uses_state
            && let Some(tag) = &tag
        {
            program.state.inherit(tag);
        }
        if let Some(tag) = program.state.tag()
            && *is_incremental
        {
            let message = format!(
                "the script reads the sensitive {tag}, so its `state` cannot be saved, and the next incremental run would start without it"
            );
            return Err(RunError::new(message).advise(
                "read a copy of the field that a field_masker has masked, by `hash` or `fpe` if values must stay apart",
            ));
        }
        let mut result = builder.apply(tag, &program.analysis, when.is_none())?;
        inherit_masking(input, &mut result, &spec.source, &program.analysis);
        output.emit(result);
        Ok(())
    }

    /// The error for a script that has been broken off. A slow machine is no fault of the record, so it ends the run.
    fn interruption(&self, input: &Batch, row: usize) -> RunError {
        if self.stop.is_requested() {
            return RunError::stopped();
        }
        let (source, position) = input.origin_of(row);
        RunError::new(format!("{}: the script took over {:?}", source.place(position), self.spec.timeout))
            .advise("look for a loop that does not end, or raise `timeout`")
    }
}

impl Processor for Script {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        if self.program.analysis.uses_state {
            return None;
        }
        let spec = self.spec.clone();
        let program = Program::compile(&spec, &self.stop).ok()?;
        Some(Box::new(Self {
            spec,
            program,
            when: self.when.clone(),
            stage: self.stage.clone(),
            stop: self.stop.clone(),
            ..*self
        }))
    }

    fn properties(&self) -> ProcessorProperties {
        let is_costly = self.when.is_none() && !self.program.analysis.uses_state;
        ProcessorProperties { is_costly, ..ProcessorProperties::default() }
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        (self.is_incremental, self.stop) = (context.incremental, context.run.stop.clone());
        self.program.set_limits(&self.spec, &self.stop);
        self.program.state.restore(context)
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        let began = budget::now();
        let mut rejects = Rejects::default();
        let selected = self
            .when
            .as_ref()
            .map_or_else(|| BooleanBuffer::new_set(input.len()), |when| rejects.test(when, &input, output));
        output.note("scripted", selected.count_set_bits());
        let script_batch = Arc::new(ScriptBatch::new(input.clone()));
        script_batch.inherit(self.program.state.tag().as_ref());
        let mut builder = ResultBuilder::new(&input, &self.program.analysis);
        let mut next = 0;
        let (mut produced, mut diffs) = (Vec::new(), Vec::new());
        // The loop visits the rows to run the script on, and those that `when` has rejected. The rows between are kept
        // as they are.
        for row in (&selected | &!&rejects.survivors(input.len())).set_indices() {
            builder.keep(next..row);
            next = row + 1;
            if !selected.value(row) {
                continue;
            }
            if budget::now() > began + STOP_GRACE && self.stop.is_requested() {
                return Err(RunError::stopped());
            }
            diffs.clear();
            let ran = self.program.run(ScriptRecord::new(&script_batch, row), &mut produced).and_then(|()| {
                let sensitive_source = script_batch.tag_read().map(|_| &*self.spec.source);
                produced.drain(..).try_for_each(|record| {
                    RecordDiff::of(record, &input, row, sensitive_source).map(|diff| diffs.push(diff))
                })
            });
            if self.program.analysis.uses_state {
                if ran.is_ok() { self.program.state.keep_changes() } else { self.program.state.roll_back() }
            }
            let sensitive = script_batch.tag_read().is_some();
            for line in sandbox::take_printed() {
                tracing::info!(
                    "stage `{}`: {}",
                    self.stage,
                    if sensitive { "(withheld: the script reads sensitive fields)" } else { &line }
                );
            }
            match ran {
                Err(error) if matches!(error.unwrap_inner(), EvalAltResult::ErrorTerminated(..)) => {
                    return Err(self.interruption(&input, row));
                }
                Err(_) if is_partial_removal(&input, row) => builder.keep(row..row + 1),
                Err(error) => rejects.add(row, explain(&error, &self.spec.source, sensitive)),
                Ok(()) => {
                    output.filtered(usize::from(diffs.is_empty()));
                    output.created(diffs.len().saturating_sub(1));
                    for diff in diffs.drain(..) {
                        if builder.bytes >= PIECE_BYTES {
                            let piece = std::mem::replace(
                                &mut builder,
                                ResultBuilder::new(&input, &self.program.analysis),
                            );
                            self.emit(&input, &script_batch, piece, output)?;
                            output.end_piece()?;
                        }
                        builder.add(row, diff);
                    }
                }
            }
        }
        builder.keep(next..input.len());
        self.emit(&input, &script_batch, builder, output)?;
        output.reject(&input, rejects);
        Ok(())
    }

    fn checkpoint(&mut self) -> Vec<StateEntry> {
        Vec::from_iter(self.program.state.checkpoint())
    }
}

/// The fields that the script has read and the batch lacks, other than those that the script itself adds.
fn missing_fields(batch: &ScriptBatch, spec: &ProgramSpec, analysis: &Analysis) -> Vec<MissingField> {
    // A name that is neither in the source nor a parameter could be a record's value.
    let is_given = |name: &str| {
        mentions(&spec.source, name)
            || spec.parameters.names.values().any(|value| value.as_str() == Some(name))
    };
    let names = std::mem::take(&mut *batch.missing()).into_iter();
    let names = names.filter(|name| !analysis.own_fields.contains(name));
    let mut missing: Vec<_> =
        names.map(|name| MissingField { is_computed: !is_given(&name), name }).collect();
    missing.sort();
    missing
}

/// Gives the fields that a script writes the masking that they inherit from masked fields. The inputs are taken to be
/// the fields named in the source, and not the fields that the script happened to read, so that the result is the same
/// for every batch.
fn inherit_masking(input: &Batch, result: &mut Batch, source: &str, analysis: &Analysis) {
    if input.columns.iter().all(|column| column.masking.is_none()) {
        return;
    }
    let source = source.to_lowercase();
    let named: Vec<&Column> =
        input.columns.iter().filter(|column| mentions(&source, &column.name.to_lowercase())).collect();
    let has_other_input = ["state", "attribute", "keys", "to_map"].iter().any(|word| mentions(&source, word));
    let masking = Masking::inherited(&named, has_other_input);
    for column in &mut result.columns {
        if input.field_names().all(|name| *name != *column.name) {
            column.masking.clone_from(&masking);
        } else if analysis.assigned_fields.iter().any(|name| same_name(name, &column.name)) {
            *column = column.clone().with_fingerprints_of(masking.as_ref());
        }
    }
}

/// Whether the row is a change log's delete or truncate that lacks some fields. A script written for whole records may
/// fail on such a row, which is then passed on unchanged and not rejected.
fn is_partial_removal(batch: &Batch, row: usize) -> bool {
    batch.source.is_changes
        && matches!(
            pipeline_expression::Records::attribute(batch, "operation", row).0.as_str(),
            Some("delete" | "truncate")
        )
        && batch.columns.iter().any(|column| column.is_absent(row))
}
