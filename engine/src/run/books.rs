//! A stage's counts and rejects since the last barrier.

use std::{fs::File, io::Write, path::PathBuf, sync::Arc, time::Duration};

use pipeline_api::{Counts, Output, Prepared, Result, RunError, Source, Spool, Stage};

use super::{Session, seal::StageReport, step::Triage};
use crate::definition::PlannedStage;

pub(super) struct Books<'a> {
    triage: Triage,
    pub counts: Counts,
    rejects: Option<(PathBuf, File)>,
    /// For an origin, what it has read from.
    sources: Option<Vec<Arc<Source>>>,
    session: &'a Session<'a>,
}

impl<'a> Books<'a> {
    pub(super) fn new(planned: &PlannedStage, session: &'a Session<'a>) -> Self {
        let triage = Triage::new(&planned.name, planned.on_error, session.definition.environment());
        let sources = matches!(planned.stage, Stage::Origin(_)).then(Vec::new);
        Self { triage, counts: Counts::default(), rejects: None, sources, session }
    }

    pub(super) fn stage(&self) -> &str {
        &self.triage.stage
    }

    /// Counts the output and spools its rejects.
    pub(super) fn account(&mut self, output: &mut Output, busy: Duration) -> Result<()> {
        if let Some(sources) = &mut self.sources {
            for source in output.sources() {
                if sources.last().is_none_or(|last| !Arc::ptr_eq(last, source)) {
                    sources.push(source.clone());
                }
            }
        }
        let lines = self.triage.settle(output)?;
        if !lines.is_empty() {
            let (path, file) = match &mut self.rejects {
                Some(open) => open,
                none => {
                    let path = self.session.spool.chunk_path(None);
                    let file = File::create_new(&path).map_err(RunError::io("create", &path))?;
                    none.insert((path, file))
                }
            };
            file.write_all(&lines).map_err(RunError::io("write", path))?;
        }
        self.session.monitor.count(&self.triage.stage, &output.counts);
        self.session.monitor.add_batch_time(&self.triage.stage, busy);
        self.counts.add(&output.counts);
        Ok(())
    }

    /// Hands everything over for a seal, and starts afresh.
    pub(super) fn report(&mut self, prepared: Prepared) -> StageReport {
        StageReport {
            stage: self.triage.stage.clone(),
            prepared,
            counts: std::mem::take(&mut self.counts),
            sources: self.sources.as_mut().map(std::mem::take).unwrap_or_default(),
            rejects: self.rejects.take().map(|(path, _)| path),
        }
    }
}
