//! Follows the files that a destination's records come from, for the strategies that need to know.

use std::{collections::BTreeSet, sync::Arc};

use pipeline_api::{Batch, Chunk, Claim, OpenContext, Result, RunError, Source};
use pipeline_data::{Column, ColumnBuilder, Type, Value};
use pipeline_table::{
    guards::{ChunkSummary, ExistingTable, Reading},
    load::Load,
    operation::RELOADED,
    scope::{FileInput, FileNotices, FilesRead},
};

use super::TableDestination;
use crate::sql::{
    core::Purpose,
    write::{destination::timing::Timing, ledger::Ledger},
};

#[derive(Default)]
pub(super) struct SourceFiles {
    pub reading: Reading,
    /// The files that have been met since the last checkpoint.
    files: FilesRead,
    /// The source of the last batch, whose files have been noted.
    noted: Option<Arc<Source>>,
    pub notices: Arc<FileNotices>,
    /// How many of those have been noted.
    notices_noted: usize,
    /// The files that the run had met before it was interrupted.
    begun: FilesRead,
    /// The destination's lane is meant for PROD, so this run leaves its table alone.
    is_idle: bool,
    /// Found out at the first record of a dimension that has no effective times.
    earlier: Option<EarlierFiles>,
}

/// The files that a dimension may be given again.
enum EarlierFiles {
    /// Those of its last load.
    Last(BTreeSet<String>),
    /// Any file, since the pipeline has been reset.
    Any,
}

impl SourceFiles {
    pub(super) fn new(notices: Arc<FileNotices>) -> Self {
        Self { notices, ..Self::default() }
    }

    /// `held` are the pieces that an interrupted run has held back.
    pub(super) fn open(&mut self, context: &OpenContext<'_>, claim: &Claim, held: &[Chunk]) -> Result<()> {
        self.reading = match (context.run.full, context.incremental, claim.releases_input) {
            _ if context.run.is_replay => Reading::Rejects,
            (false, true, _) => Reading::NewFiles,
            (_, _, true) => Reading::WhatIsLeft,
            _ => Reading::Everything,
        };
        for piece in held {
            self.begun.append(&mut ChunkSummary::of(piece)?.files);
        }
        Ok(())
    }

    /// The files that have been met since the last call.
    pub(super) fn take(&mut self, load: &Load) -> FilesRead {
        if load.strategy.scope().is_some() && !self.is_idle {
            for (source, input) in self.notices.after(self.notices_noted) {
                if let Some(name) = load.file_names.of(&source).filter(|name| !self.begun.contains_key(name))
                {
                    input.note(name, &mut self.files);
                }
                self.notices_noted += 1;
            }
        }
        std::mem::take(&mut self.files)
    }
}

impl TableDestination {
    /// Notes the files of a batch, even if it is empty: a slice loses the rows of a file that has none left.
    pub(super) fn note_files(&mut self, batch: &mut Batch) -> Result<()> {
        let (load, is_sliced) = (self.load.clone(), self.load.strategy.scope().is_some());
        if !is_sliced && (!load.strategy.versions_by_order() || !load.ledger || load.is_routed()) {
            return Ok(());
        } else if self.is_for_production(&batch.columns) {
            self.sources.is_idle = true;
            return Ok(());
        }
        let sources = &mut self.sources;
        if is_sliced && !sources.noted.as_ref().is_some_and(|noted| Arc::ptr_eq(noted, &batch.source)) {
            load.file_names.note_source(&batch.source, &mut sources.files);
            sources.noted = Some(batch.source.clone());
        }
        let Some((names, indexes)) = load.file_names.of_records(batch) else {
            if is_sliced && self.run.is_incremental && sources.reading != Reading::Rejects {
                let message = format!(
                    "an incremental read of {} has only a part of the `scope`, so replacing it would lose the rest",
                    batch.source.name
                );
                return Err(RunError::new(message)
                    .advise("read all of the scope's records in each run, or use `upsert`"));
            }
            return Ok(());
        };
        names.iter().for_each(|name| FileInput::Records.note(name.clone(), &mut sources.files));
        if !is_sliced && !batch.is_empty() && sources.reading == Reading::NewFiles && self.run.can_hold_back {
            self.mark_reloads(batch, &names, &indexes)?;
        }
        Ok(())
    }

    /// Tells a dimension which records may have been loaded before. A run that begins with such records is held back, so
    /// that each key's records are seen together.
    fn mark_reloads(&mut self, batch: &mut Batch, names: &[String], indexes: &[usize]) -> Result<()> {
        let is_first = self.sources.earlier.is_none();
        if is_first {
            self.sources.earlier = Some(self.earlier_files()?);
        }
        let is_reloaded = |name: &String| match &self.sources.earlier {
            Some(EarlierFiles::Last(files)) if !files.contains(name) => Value::Boolean(false),
            // Where files are taken away, the next one may have the same name.
            Some(EarlierFiles::Last(_)) if !self.run.releases_input => Value::Boolean(true),
            _ => Value::Null,
        };
        let marks: Vec<Value<'_>> = names.iter().map(is_reloaded).collect();
        if is_first && !self.timing.holds_back() && marks.iter().any(|mark| *mark != Value::Boolean(false)) {
            self.timing = Timing::AtEnd(Vec::new());
        }
        if self.timing.holds_back() {
            let values = indexes.iter().map(|index| marks[*index].borrowed());
            batch.set_attribute(Column::new(RELOADED, ColumnBuilder::collect(Some(Type::Boolean), values)));
        }
        Ok(())
    }

    fn earlier_files(&self) -> Result<EarlierFiles> {
        let Some(table) = self.table.resolved().map(|resolved| &resolved.table) else {
            return Ok(EarlierFiles::Last(BTreeSet::new()));
        };
        let target = &mut *self.target.lock();
        let claim = &target.claim;
        let (entries, provenance) = target.connection.with(Purpose::Inspect, |database| {
            Ledger::for_load(&self.load, &table.name, claim).read(database)
        })?;
        if !entries.is_empty() && entries.iter().all(|entry| entry.sequence == 0) {
            return Ok(EarlierFiles::Any);
        }
        // A run that is resumed goes on in a file that it has begun.
        let is_resumed =
            ExistingTable { table, entries: &entries, provenance: None }.has_rows_of_this_run(claim);
        Ok(EarlierFiles::Last(provenance.filter(|_| !is_resumed).unwrap_or_default().last_files))
    }
}
