//! A stage's counts and rejects since the last checkpoint.

use std::{collections::HashSet, fs::File, io::Write, path::PathBuf, sync::Arc, time::Duration};

use pipeline_api::{Counts, Output, Prepared, Result, RunError, Source, Spool};

use crate::{
    attempt::context::Attempt, execute::bad_records::BadRecordPolicy, plan::planned_stage::PlannedStage,
};

/// What one stage contributes to a checkpoint.
pub(crate) struct StageReport {
    pub stage: String,
    pub prepared: Prepared,
    pub counts: Counts,
    /// The spool file with the stage's error records, if there are any.
    pub rejects: Option<PathBuf>,
    /// For an origin, the sources that it has read from, each with the first position read.
    pub sources: Vec<(Arc<Source>, Option<u64>)>,
}

pub(crate) struct StageStats<'a> {
    pub counts: Counts,
    policy: BadRecordPolicy,
    /// The subjects of the warnings that have been logged. Each is logged once.
    warned: HashSet<String>,
    rejects: Option<(PathBuf, File)>,
    /// `None` unless the stage is an origin.
    sources: Option<Vec<(Arc<Source>, Option<u64>)>>,
    attempt: &'a Attempt<'a>,
}

impl<'a> StageStats<'a> {
    pub(crate) fn new(planned: &PlannedStage, attempt: &'a Attempt<'a>) -> Self {
        Self {
            counts: Counts::default(),
            policy: BadRecordPolicy::new(&planned.name, planned.on_error, attempt.environment()),
            warned: HashSet::new(),
            rejects: None,
            sources: planned.is_origin().then(Vec::new),
            attempt,
        }
    }

    pub(crate) fn stage(&self) -> &str {
        &self.policy.stage
    }

    /// Counts the output, logs its warnings and spools its rejects. The records stay in the output.
    pub(crate) fn record(&mut self, output: &mut Output, busy: Duration) -> Result<()> {
        if let Some(sources) = &mut self.sources {
            let records = output.lanes.iter().map(|(_, batch)| {
                let top = batch.source.has_no_records.then_some(0);
                (&batch.source, batch.positions().first().copied().or(top))
            });
            let rejects = output.rejections.iter().map(|it| (&it.source, Some(it.position)));
            for (source, position) in records.chain(rejects) {
                match sources.last_mut() {
                    Some((last, first)) if Arc::ptr_eq(last, source) => {
                        *first = first.iter().copied().chain(position).min();
                    }
                    _ => sources.push((source.clone(), position)),
                }
            }
        }
        for (subject, warning) in output.warnings.drain(..) {
            if self.warned.insert(subject) {
                tracing::warn!("stage `{}`: {warning}", self.stage());
            }
        }
        let mut lines = Vec::new();
        for rejection in output.rejections.drain(..) {
            self.policy.apply(&rejection, &mut output.counts, &mut lines)?;
        }
        if !lines.is_empty() {
            self.spool_rejects(&lines)?;
        }
        self.attempt.monitor.count(self.stage(), &output.counts);
        self.attempt.monitor.add_batch_time(self.stage(), busy);
        self.counts.add(&output.counts);
        Ok(())
    }

    fn spool_rejects(&mut self, lines: &[u8]) -> Result<()> {
        let (path, file) = match &mut self.rejects {
            Some(open) => open,
            None => {
                let path = self.attempt.spool.chunk_path(None);
                let file = File::create_new(&path).map_err(RunError::io("create", &path))?;
                self.rejects.insert((path, file))
            }
        };
        file.write_all(lines).map_err(RunError::io("write", path))
    }

    /// Hands everything over for a checkpoint, and starts again from zero.
    pub(crate) fn take_report(&mut self, prepared: Prepared) -> StageReport {
        StageReport {
            stage: self.stage().to_owned(),
            prepared,
            counts: std::mem::take(&mut self.counts),
            sources: self.sources.as_mut().map(std::mem::take).unwrap_or_default(),
            rejects: self.rejects.take().map(|(path, _)| path),
        }
    }
}
