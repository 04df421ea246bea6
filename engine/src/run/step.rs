//! One batch through one stage, with the checks that no stage can skip.

use std::collections::HashSet;

use pipeline_api::{
    Batch, Counts, DISCARDED, Destination, Environment, Flow, Origin, Output, Processor, Rejection, Result,
    RunError,
};

use super::{Session, egress};
use crate::definition::{Edge, OnError, Preconditions};

pub(super) fn read(origin: &mut dyn Origin, preconditions: &Preconditions) -> Result<(Output, Flow)> {
    let mut output = Output::default();
    let flow = origin.read(&mut output)?;
    output.counts.input = std::mem::take(&mut output.counts.output) + output.rejections.len() as u64;
    for (_, batch) in std::mem::take(&mut output.lanes) {
        let admitted = preconditions.admit(batch, &mut output)?;
        output.emit(admitted);
    }
    Ok((output, flow))
}

pub(super) fn process(
    processor: &mut dyn Processor,
    preconditions: &Preconditions,
    batch: Batch,
    environment: Environment,
) -> Result<Output> {
    accounted(preconditions, batch.ranked(), |batch, output| {
        egress::check(|| processor.properties().egress, &batch, environment)?;
        processor.process(batch, output)
    })
}

pub(super) fn conform(
    destination: &mut dyn Destination,
    preconditions: &Preconditions,
    batch: Batch,
    environment: Environment,
) -> Result<Output> {
    egress::check(|| destination.properties().egress(), &batch, environment)?;
    accounted(preconditions, batch.unranked(), |batch, output| destination.conform(batch, output))
}

/// The checks that need no target.
pub(super) fn accept(
    destination: &dyn Destination,
    preconditions: &Preconditions,
    batch: Batch,
    environment: Environment,
) -> Result<Output> {
    egress::check(|| destination.properties().egress(), &batch, environment)?;
    accounted(preconditions, batch, |batch, output| {
        output.emit(batch);
        Ok(())
    })
}

pub(super) fn spool(
    destination: &mut dyn Destination,
    preconditions: &Preconditions,
    batch: Batch,
    session: &Session<'_>,
) -> Result<Output> {
    let mut output = conform(destination, preconditions, batch, session.definition.environment())?;
    for (_, batch) in std::mem::take(&mut output.lanes) {
        output.bytes(destination.write(&batch, &session.spool)?);
    }
    // Records count as out when they are delivered.
    output.counts.output = 0;
    Ok(output)
}

fn accounted(
    preconditions: &Preconditions,
    batch: Batch,
    work: impl FnOnce(Batch, &mut Output) -> Result<()>,
) -> Result<Output> {
    let mut output = Output::default();
    output.counts.input = batch.len() as u64;
    if !batch.is_nothing() {
        work(preconditions.admit(batch, &mut output)?, &mut output)?;
    }
    let Counts { input, created, output: emitted, filtered, .. } = output.counts;
    let rejected = output.rejections.len() as u64;
    check_accounts(&Counts { input, created, output: emitted, filtered, rejected, ..Counts::default() })?;
    Ok(output)
}

pub(crate) fn check_accounts(counts: &Counts) -> Result<()> {
    let Counts { input, created, output, filtered, rejected, .. } = *counts;
    if input + created != output + filtered + rejected {
        return Err(RunError::internal(format!(
            "{input} records in and {created} created, but {output} out, {filtered} filtered and {rejected} rejected"
        )));
    }
    Ok(())
}

/// The records that come along these edges, given the lanes of the stages before.
pub(super) fn input_of(edges: &[Edge], lanes: &[Vec<Batch>]) -> Result<Batch> {
    Batch::merge(edges.iter().map(|edge| lanes[edge.stage][edge.lane].clone()).collect())
}

/// One batch for each of the stage's lanes.
pub(super) fn by_lane(output: &mut Output, lanes: usize) -> Result<Vec<Batch>> {
    let mut parts = vec![Vec::new(); lanes];
    output.lanes.drain(..).for_each(|(lane, batch)| parts[lane].push(batch));
    parts.into_iter().map(|pieces| Batch::merge(pieces).map(Batch::ranked)).collect()
}

/// Applies a stage's `on_error` to its rejects.
pub(super) struct Triage {
    pub stage: String,
    pub on_error: OnError,
    pub environment: Environment,
    warned: HashSet<String>,
}

impl Triage {
    pub(super) fn new(stage: &str, on_error: OnError, environment: Environment) -> Self {
        Self { stage: stage.to_owned(), on_error, environment, warned: HashSet::new() }
    }

    /// Counts the reject, and appends its line for the error output if it is to be kept.
    pub(super) fn judge(
        &self,
        rejection: &Rejection,
        counts: &mut Counts,
        lines: &mut Vec<u8>,
    ) -> Result<()> {
        match self.on_error {
            OnError::Stop => {
                let remedy = match rejection.reason.fault.code() {
                    "duplicate_key" => "choose a `strategy` such as `upsert` or `insert_missing`",
                    _ => "correct the record",
                };
                return Err(RunError::new(format!("{}: {}", rejection.place(), rejection.reason.summary()))
                    .in_stage(&self.stage)
                    .advise(format!(
                        "{remedy}, or set bad records aside with \"errors\": {{\"path\": \"rejected/\"}}"
                    )));
            }
            OnError::Discard => {
                counts.filtered += 1;
                counts.note(DISCARDED, 1);
            }
            OnError::ToError | OnError::ToLane => {
                counts.rejected += 1;
                counts.blame(&rejection.reason.summary(), 1);
                if self.on_error == OnError::ToError {
                    rejection.write_json_line(&self.stage, self.environment, lines);
                }
            }
        }
        Ok(())
    }

    /// Logs the output's new warnings and judges its rejects; returns their lines.
    pub(super) fn settle(&mut self, output: &mut Output) -> Result<Vec<u8>> {
        for (subject, warning) in output.warnings.drain(..) {
            if self.warned.insert(subject) {
                tracing::warn!("stage `{}`: {warning}", self.stage);
            }
        }
        let mut lines = Vec::new();
        output
            .rejections
            .drain(..)
            .try_for_each(|rejection| self.judge(&rejection, &mut output.counts, &mut lines))?;
        Ok(lines)
    }
}
