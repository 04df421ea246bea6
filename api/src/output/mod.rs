//! What a stage makes of one batch: records for its lanes, rejects, and counts.

mod counts;
mod pieces;
mod rejection;

use std::{collections::BTreeMap, sync::Arc};

use arrow_buffer::BooleanBuffer;
use pipeline_data::{Column, Conversion, Failure, FieldPath};
use pipeline_expression::{ConditionResult, MissingField, Template};

use crate::{Batch, Result, RunError, Source};

pub use self::{
    counts::{Counts, CountsByStage, Coverage, DISCARDED},
    pieces::{PIECE_BYTES, PieceSink},
    rejection::{Reason, Rejection, Withheld},
};

/// The rows of one batch that failed. A row keeps the first reason given for it.
#[derive(Default)]
pub struct Rejects(BTreeMap<usize, Reason>);

impl Rejects {
    pub fn add(&mut self, row: usize, reason: Reason) {
        self.0.entry(row).or_insert(reason);
    }

    /// Adds a kernel's failures, blaming `field`.
    pub fn extend(&mut self, failures: Vec<Failure>, field: Option<&str>) {
        failures.into_iter().for_each(|Failure { row, fault }| self.add(row, Reason::new(fault, field)));
    }

    /// Returns the rows for which a condition holds, and rejects the rows for which it cannot be evaluated.
    /// An [undecided](Batch::undecided) row is neither returned nor rejected.
    pub fn test(&mut self, condition: &Template, batch: &Batch, output: &mut Output) -> BooleanBuffer {
        let ConditionResult { mut holds, mut failures, missing } = condition.test(batch);
        output.check_expression_reads(&missing, batch);
        if let Some(undecided) = batch.undecided(condition) {
            failures.retain(|failure| !undecided.value(failure.row));
            holds = &holds & &!&undecided;
        }
        self.extend(failures, condition.only_field().as_deref());
        holds
    }

    /// The rows for which a condition holds, or is undecided.
    pub fn allow(&mut self, condition: &Template, batch: &Batch, output: &mut Output) -> BooleanBuffer {
        let holds = self.test(condition, batch, output);
        batch.undecided(condition).map_or_else(|| holds.clone(), |undecided| &holds | &undecided)
    }

    /// Returns an expression's values as a column, which undecided rows lack. Rejects the rows for which it fails.
    pub fn evaluate(
        &mut self,
        expression: &Template,
        name: &str,
        batch: &Batch,
        output: &mut Output,
    ) -> Column {
        let mut result = expression.evaluate(batch);
        output.check_expression_reads(&result.missing, batch);
        let mut column = Column::new(name, result.values).with_tag(result.tag);
        column.masking = expression.masking(&batch.columns);
        if let Some(undecided) = batch.undecided(expression) {
            result.failures.retain(|failure| !undecided.value(failure.row));
            column = column.without(&undecided);
        }
        self.extend(result.failures, Some(name));
        column
    }

    /// The column's values in another type. The rows for which that fails are rejected.
    pub fn convert(&mut self, conversion: &Conversion, column: &Column) -> Column {
        let converted = conversion.column(&column.values);
        self.extend(converted.failures, Some(&column.name));
        column.with_values(converted.values)
    }

    pub fn contains(&self, row: usize) -> bool {
        self.0.contains_key(&row)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Which of `rows` rows did not fail.
    pub fn survivors(&self, rows: usize) -> BooleanBuffer {
        if self.is_empty() {
            BooleanBuffer::new_set(rows)
        } else {
            BooleanBuffer::collect_bool(rows, |row| !self.contains(row))
        }
    }

    pub fn into_reasons(self) -> impl Iterator<Item = (usize, Reason)> {
        self.0.into_iter()
    }
}

/// How far an origin is behind its change log or its topics.
#[derive(Clone, Copy, Default)]
pub struct Lag {
    pub seconds: f64,
    /// The bytes of log that the server must keep for the pipeline.
    pub retained_bytes: Option<u64>,
    /// The offsets that have yet to be read.
    pub messages: Option<u64>,
}

/// How far an origin has got, for the progress bar and the metrics.
#[derive(Clone, Copy, Default)]
pub struct ReadProgress {
    /// The part of the input that has been read, from 0 to 1, where that is known.
    pub fraction: Option<f64>,
    pub lag: Option<Lag>,
}

/// A processor must account for every record: emitted, filtered or rejected, with any extra ones declared
/// as created. The engine checks the sum after each batch.
///
/// A stage calls the methods, which keep the counts right. The fields are for the engine to read.
#[derive(Default)]
pub struct Output {
    pub lanes: Vec<(usize, Batch)>,
    pub rejections: Vec<Rejection>,
    /// Each warning's subject and text. A run logs one warning for each subject.
    pub warnings: Vec<(String, String)>,
    pub counts: Counts,
    pub progress: ReadProgress,
    /// The first read of a missing column by an expression or a script. See [`Self::take_error`].
    error: Option<RunError>,
    sink: Option<PieceSink>,
}

impl Output {
    /// An origin calls this in each read.
    pub fn report_progress(&mut self, progress: ReadProgress) {
        self.progress = progress;
    }

    pub fn emit(&mut self, batch: Batch) {
        self.emit_to(0, batch);
    }

    pub fn emit_to(&mut self, lane: usize, batch: Batch) {
        self.counts.output += batch.len() as u64;
        self.lanes.push((lane, batch));
    }

    /// Rejects rows as they were in `input`, and emits the other rows of `result`. The two batches must have the same rows.
    pub fn emit_survivors(&mut self, input: &Batch, result: &Batch, rejects: Rejects) -> Result<()> {
        self.emit(result.filter(&rejects.survivors(result.len()))?);
        self.reject(input, rejects);
        Ok(())
    }

    pub fn reject(&mut self, input: &Batch, rejects: Rejects) {
        if !rejects.is_empty() {
            let input = Arc::new(input.clone());
            self.rejections
                .extend(rejects.into_reasons().map(|(row, reason)| Rejection::of(&input, row, reason)));
        }
    }

    /// For origins: input that could not be made into a record.
    pub fn reject_unparsed(&mut self, source: &Arc<Source>, position: u64, reason: Reason) {
        self.rejections.push(Rejection { reason, source: source.clone(), position, record: None });
    }

    /// Counts records that were dropped on purpose.
    pub fn filtered(&mut self, records: usize) {
        self.counts.filtered += records as u64;
    }

    /// Counts records that were emitted beyond those that came in.
    pub fn created(&mut self, records: usize) {
        self.counts.created += records as u64;
    }

    pub fn bytes(&mut self, bytes: usize) {
        self.counts.bytes += bytes as u64;
    }

    /// Adds to one of the stage's own figures in the summary.
    pub fn note(&mut self, detail: &str, count: usize) {
        if count > 0 {
            self.counts.note(detail, count as u64);
        }
    }

    /// Adds to the audit report.
    pub fn cover(&mut self, coverage: crate::Coverage) {
        self.counts.cover(coverage);
    }

    /// One warning a run is given for each subject.
    pub fn warn(&mut self, subject: &str, warning: String) {
        self.warnings.push((subject.to_owned(), warning));
    }

    /// Judges the missing fields that were read from the batch. Where its fields are fixed, such a read ends the run;
    /// otherwise it is worth a warning. `optional_read` spells a read of this name that allows it to be missing.
    pub fn check_reads(
        &mut self,
        missing: &[MissingField],
        batch: &Batch,
        optional_read: fn(&str) -> String,
    ) {
        for MissingField { name, is_computed } in missing {
            let path = FieldPath::named(name);
            if self.error.is_some() || batch.may_lack(&path) {
                continue;
            }
            if !batch.has_fixed_fields() && !batch.source.has_lost(&path) {
                if !is_computed {
                    self.warn_if_missing(&path, batch);
                }
                continue;
            }
            let (error, name) = if *is_computed {
                let source = &batch.source.name;
                (
                    RunError::new(format!(
                        "the records of {source} have no field of a name that was computed"
                    )),
                    "NAME",
                )
            } else {
                (batch.no_field(name), name.as_str())
            };
            self.error = Some(error.advise(format!(
                "correct the name or the input; if the field is missing at times, read it as {}",
                optional_read(name)
            )));
        }
    }

    /// [`Self::check_reads`], for the reads of an expression.
    pub fn check_expression_reads(&mut self, missing: &[MissingField], batch: &Batch) {
        self.check_reads(missing, batch, |name| format!("record:value('/{name}?')"));
    }

    /// Fails if a missing column has been read. The engine calls this after each call of a stage, before it uses the
    /// output, so that no stage can go on with the null that stood in for the column.
    pub fn take_error(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    /// [`Batch::field`], with a warning where that lets a missing field pass.
    pub fn field(&mut self, batch: &Batch, path: &FieldPath) -> Result<Column> {
        batch.field(path).inspect(|_| self.warn_if_missing(path, batch))
    }

    pub fn warn_if_missing(&mut self, path: &FieldPath, batch: &Batch) {
        if !batch.is_empty() && path.position(&batch.columns).is_none() && !batch.may_lack(path) {
            let (name, hint) = (path.name(), batch.hint_for(path.name()));
            self.warnings.push((
                name.to_owned(),
                format!("the records have no field `{name}`, so it reads as null{hint}"),
            ));
        }
    }

    /// Whether a stage has put nothing here that the next stages or the summary would show.
    pub fn is_blank(&self) -> bool {
        self.lanes.is_empty()
            && self.rejections.is_empty()
            && self.warnings.is_empty()
            && self.counts == Counts::default()
    }

    /// The sources of all the records, rejected ones included.
    pub fn sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.lanes.iter().map(|(_, batch)| &batch.source).chain(self.rejections.iter().map(|it| &it.source))
    }

    /// Where the first reject was and why, for a caller that has no error output.
    pub fn first_reject(&self) -> Option<String> {
        self.rejections
            .first()
            .map(|rejection| format!("{}: {}", rejection.place(), rejection.reason.summary()))
    }
}
