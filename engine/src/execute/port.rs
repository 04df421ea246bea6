//! Connects a blocking operator to its input and its output.

use std::sync::Arc;

use pipeline_api::{Batch, BlockingOperator, Counts, Output, Port, Result, RunError, Source, Workspace};

use crate::{
    execute::{call::check_counts, workspace::RunWorkspace},
    plan::preconditions::Preconditions,
};

/// Brings a blocking operator its input and takes its output: by channels in a run, and from memory in a dry run.
/// The [`StagePort`] calls both methods on the operator's thread. Nothing that passes here survives a crash.
pub(crate) trait OperatorIo {
    /// Returns the side's next batch, or `None` once the side has ended.
    fn receive(&mut self, side: usize) -> Result<Option<Batch>>;

    /// Called before each `receive`, after each batch that the operator emits, and at the end. The output may hold only
    /// counts and rejects. An error ends the operator.
    fn send(&mut self, output: Output) -> Result<()>;
}

/// The engine's [`Port`], which applies the stage's preconditions and keeps track of each record's source.
pub(crate) struct StagePort<'a> {
    workspace: RunWorkspace,
    output: Output,
    io: &'a mut dyn OperatorIo,
    stage: &'a str,
    preconditions: &'a Preconditions,
    /// The records received so far name only the run's first so many sources.
    sources: usize,
    /// The source of the last batch that the operator emitted, and the source that the port put in its place.
    labelled: Option<(Arc<Source>, Arc<Source>)>,
    total: Counts,
}

impl<'a> StagePort<'a> {
    /// Runs the operator to its end, and checks that it has accounted for every record.
    pub(crate) fn run(
        operator: &dyn BlockingOperator,
        stage: &'a str,
        preconditions: &'a Preconditions,
        workspace: RunWorkspace,
        io: &'a mut dyn OperatorIo,
    ) -> Result<()> {
        let mut port = Self {
            workspace,
            output: Output::default(),
            io,
            stage,
            preconditions,
            sources: 0,
            labelled: None,
            total: Counts::default(),
        };
        operator.run(&mut port)?;
        port.output.note("bytes spilled", port.workspace.space.spilled() as usize);
        port.flush()?;
        check_counts(&port.total)
    }

    fn flush(&mut self) -> Result<()> {
        self.workspace.space.check_stop()?;
        self.output.take_error()?;
        let output = std::mem::take(&mut self.output);
        self.total.add(&output.counts);
        self.total.rejected += output.rejections.len() as u64;
        self.io.send(output)
    }
}

impl Port for StagePort<'_> {
    fn receive(&mut self, side: usize) -> Result<Option<Batch>> {
        self.flush()?;
        let Some(batch) = self.io.receive(side)? else { return Ok(None) };
        if batch.source.is_changes {
            return Err(RunError::internal("the records of a change log cannot be gathered"));
        }
        self.output.counts.input += batch.len() as u64;
        let batch = self.preconditions.apply(batch.unranked(), &mut self.output)?;
        if batch.has_origins() {
            self.sources = self.sources.max(batch.source.parts.len());
            return Ok(Some(batch));
        }
        let number = self.workspace.sources.number(&batch.source);
        self.sources = self.sources.max(number + 1);
        Ok(Some(batch.with_origins(number)))
    }

    fn emit(&mut self, mut batch: Batch) -> Result<()> {
        if batch.is_nothing() || (batch.is_empty() && self.total.output > 0) {
            return Ok(());
        }
        let is_current = |(given, made): &(Arc<Source>, Arc<Source>)| {
            *given == batch.source && made.parts.len() == self.sources
        };
        let (given, made) = self.labelled.take().filter(is_current).unwrap_or_else(|| {
            let mut source =
                Source { parts: self.workspace.sources.first(self.sources), ..(*batch.source).clone() };
            if source.name.is_empty() {
                source.name = format!("stage `{}`", self.stage);
            }
            (batch.source.clone(), Arc::new(source))
        });
        batch.source = made.clone();
        self.labelled = Some((given, made));
        self.output.emit(batch.renumbered(self.total.output + 1));
        self.flush()
    }

    fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    fn workspace(&self) -> &Workspace {
        &self.workspace.space
    }
}
