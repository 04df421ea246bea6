//! Connects a blocking operator to its input and its output.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{Batch, BlockingOperator, Counts, Output, Port, Result, RunError, Source, Workspace};

use crate::{definition::Preconditions, run::check_accounts};

/// The workspace of a run's stages, and the sources that they share.
#[derive(Clone)]
pub(crate) struct RunWorkspace {
    pub space: Workspace,
    sources: Arc<Sources>,
}

impl RunWorkspace {
    pub(crate) fn new(space: Workspace) -> Self {
        Self { space, sources: Arc::default() }
    }

    /// A copy that counts its own spills.
    pub(crate) fn for_stage(&self) -> Self {
        Self { space: self.space.for_stage(), sources: self.sources.clone() }
    }
}

/// Whatever surrounds a gatherer: threads, or a rehearsal.
pub(crate) trait Conduit {
    /// `None` once the side has ended.
    fn receive(&mut self, side: usize) -> Result<Option<Batch>>;

    fn send(&mut self, output: Output) -> Result<()>;
}

/// The sources of a run, numbered, so that a record can name its own in a batch that mixes them.
#[derive(Default)]
pub(crate) struct Sources(Mutex<Numbered>);

#[derive(Default)]
struct Numbered {
    numbers: HashMap<String, usize>,
    all: Vec<Arc<Source>>,
}

impl Sources {
    fn number(&self, source: &Source) -> usize {
        let Numbered { numbers, all } = &mut *self.0.lock();
        *numbers.entry(format!("{:?}", (&source.name, &source.attributes))).or_insert_with(|| {
            let Source { name, is_file, attributes, .. } = source.clone();
            all.push(Arc::new(Source { name, is_file, attributes, ..Source::default() }));
            all.len() - 1
        })
    }

    fn first(&self, count: usize) -> Vec<Arc<Source>> {
        self.0.lock().all[..count].to_vec()
    }
}

/// A gatherer's way in and out.
pub(crate) struct StagePort<'a> {
    workspace: RunWorkspace,
    output: Output,
    conduit: &'a mut dyn Conduit,
    stage: &'a str,
    preconditions: &'a Preconditions,
    /// How many of the run's sources its records may name.
    sources: usize,
    /// The source that the stage last gave a batch, and what was made of it.
    labelled: Option<(Arc<Source>, Arc<Source>)>,
    total: Counts,
}

impl<'a> StagePort<'a> {
    pub(crate) fn run(
        operator: &dyn BlockingOperator,
        (stage, preconditions): (&'a str, &'a Preconditions),
        workspace: RunWorkspace,
        conduit: &'a mut dyn Conduit,
    ) -> Result<()> {
        let (output, total) = Default::default();
        let mut port =
            Self { workspace, output, conduit, stage, preconditions, sources: 0, labelled: None, total };
        operator.run(&mut port)?;
        port.output.note("bytes spilled", port.workspace.space.spilled() as usize);
        port.flush()?;
        check_accounts(&port.total)
    }

    fn flush(&mut self) -> Result<()> {
        self.workspace.space.check_stop()?;
        let output = std::mem::take(&mut self.output);
        self.total.add(&output.counts);
        self.total.rejected += output.rejections.len() as u64;
        self.conduit.send(output)
    }
}

impl Port for StagePort<'_> {
    fn receive(&mut self, side: usize) -> Result<Option<Batch>> {
        self.flush()?;
        let Some(batch) = self.conduit.receive(side)? else { return Ok(None) };
        if batch.source.is_changes {
            return Err(RunError::internal("the records of a change log cannot be gathered"));
        }
        self.output.counts.input += batch.len() as u64;
        let batch = self.preconditions.admit(batch.unranked(), &mut self.output)?;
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
