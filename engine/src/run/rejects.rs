//! Brings a commit's error records together, and publishes them to the error output.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use pipeline_api::{Chunk, ChunkReader, Counts, Outcome, Reason, Rejection, Result, RunError, Spool};
use pipeline_data::Fault;

use super::{Session, step::Triage};
use crate::{
    definition::{ErrorOutput, Tolerance},
    replay::Register,
    store::Commit,
};

/// Counts a chunk's outcome, and copies its refused rows out of the chunk as error records.
pub(super) fn account(
    chunk: &Chunk,
    outcome: &Outcome,
    triage: &Triage,
    out: &mut dyn Write,
) -> Result<Counts> {
    let refused = outcome.refused();
    let mut counts = Counts {
        output: chunk.rows.saturating_sub(outcome.skipped + refused),
        filtered: outcome.skipped,
        details: outcome.details.clone(),
        ..Counts::default()
    };
    if refused == 0 {
        return Ok(counts);
    }
    let mut first = 0;
    for batch in ChunkReader::open(chunk) {
        let (batch, mut lines) = (Arc::new(batch?), Vec::new());
        for (row, refusal) in outcome.refused_within(first, batch.len()) {
            let reason = Reason::new(Fault::new(&refusal.code, &refusal.cause), refusal.field.as_deref());
            triage.judge(&Rejection::of(&batch, row, reason), &mut counts, &mut lines)?;
        }
        out.write_all(&lines)
            .map_err(|error| RunError::new(format!("cannot spool the rejected records: {error}")))?;
        first += batch.len() as u64;
    }
    Ok(counts)
}

pub(super) struct RejectOutput<'a> {
    session: &'a Session<'a>,
    errors: Option<ErrorOutput>,
    /// The first commit whose rejects may not have been published.
    unpublished: u64,
}

impl<'a> RejectOutput<'a> {
    pub(super) fn new(session: &'a Session<'a>, mut errors: Option<ErrorOutput>) -> Self {
        if let Some(errors) = errors.as_mut().filter(|_| session.run.is_replay()) {
            // A replay leaves a single file alone, and writes beside it.
            let folder = errors.path.rfind('/').map_or("./", |end| &errors.path[..=end]);
            (errors.path, errors.tolerance) = (folder.to_owned(), Tolerance::Unlimited);
        }
        Self { session, errors, unpublished: session.run.first_sequence }
    }

    pub(super) fn tolerance(&self) -> Tolerance {
        self.errors.as_ref().map_or(Tolerance::Unlimited, |errors| errors.tolerance)
    }

    fn path(&self, sequence: u64) -> PathBuf {
        self.session.spool.run_path(&format!("rejects of commit.{sequence}"))
    }

    fn location(&self, errors: &ErrorOutput, sequence: u64) -> String {
        match errors.is_folder() {
            true => format!("{}rejected-{}.jsonl", errors.path, self.session.label(sequence)),
            false => errors.path.clone(),
        }
    }

    /// For the store's list, once they have been collected.
    pub(super) fn register(&self, commit: &Commit) -> Result<Register> {
        let Session { definition, run, .. } = self.session;
        let location = self.errors.as_ref().map(|errors| self.location(errors, commit.sequence));
        let register = Register::of(
            definition,
            run,
            commit,
            &self.path(commit.sequence),
            location.as_deref().unwrap_or_default(),
        )?;
        Ok(Register { replaced: location.unwrap_or_default(), ..register })
    }

    /// One file of a commit's error records: those of the stages, then those that `refusals` writes.
    /// It is made only if there are any. It gets its name when it is whole, so making it again does no harm.
    pub(super) fn collect<T>(
        &self,
        commit: &Commit,
        refusals: impl FnOnce(&mut dyn Write) -> Result<T>,
    ) -> Result<T> {
        let mut draft = Draft { path: self.session.spool.chunk_path(None), file: None };
        commit.rejects.iter().try_for_each(|part| append(part, &mut draft))?;
        let result = refusals(&mut draft)?;
        if let Some(mut file) = draft.file {
            let path = self.path(commit.sequence);
            (file
                .flush()
                .and_then(|()| file.get_ref().sync_all())
                .and_then(|()| fs::rename(&draft.path, &path)))
            .map_err(RunError::io("write", &draft.path))?;
            self.session.spool.keep(&path)?;
        }
        Ok(result)
    }

    /// Rejects wait until the run has delivered something: one that is undone will find them again.
    /// Returns the files that are no longer needed once the commit is released.
    pub(super) fn publish(&mut self, commit: &Commit) -> Result<Vec<PathBuf>> {
        let Session { spool, run, store, .. } = self.session;
        match &self.errors {
            _ if !commit.last && !store.current_run()?.touched => Ok(Vec::new()),
            Some(errors) if commit.last && !errors.is_folder() => {
                let whole = spool.chunk_path(None);
                let mut file = File::create(&whole).map_err(RunError::io("create", &whole))?;
                let parts = (run.first_sequence..=commit.sequence).map(|sequence| self.path(sequence));
                parts.filter(|part| part.exists()).try_for_each(|part| append(&part, &mut file))?;
                // If another run has taken over, it may have cleared the parts away.
                store.current_run()?;
                errors.files.put(&whole, "").map_err(|error| error.in_stage("errors"))?;
                Ok(vec![whole])
            }
            _ => self.publish_parts(commit.sequence),
        }
    }

    /// Gives an error folder a file for each commit up to `last`. Doing so again replaces it with the same.
    pub(super) fn publish_parts(&mut self, last: u64) -> Result<Vec<PathBuf>> {
        if self.errors.as_ref().is_some_and(|errors| !errors.is_folder()) {
            return Ok(Vec::new());
        }
        let parts = (std::mem::replace(&mut self.unpublished, last + 1)..=last)
            .map(|sequence| (sequence, self.path(sequence)));
        let publish = |(sequence, part): (u64, PathBuf)| {
            let errors = self.errors.as_ref().ok_or_else(|| {
                RunError::new("the interrupted run has rejected records, but the pipeline has no `errors` to put them in")
                    .advise("add \"errors\": {\"path\": \"rejected/\"}")
            })?;
            let location = self.location(errors, sequence);
            errors
                .files
                .put(&part, &location[errors.path.len()..])
                .map(|()| part)
                .map_err(|error| error.in_stage("errors"))
        };
        parts.filter(|(_, part)| part.exists()).map(publish).collect()
    }
}

/// A file that is made by the first write to it.
struct Draft {
    path: PathBuf,
    file: Option<BufWriter<File>>,
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        match &mut self.file {
            Some(file) => file,
            none => none.insert(BufWriter::new(File::create_new(&self.path)?)),
        }
        .write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn append(part: &Path, to: &mut impl Write) -> Result<()> {
    File::open(part)
        .and_then(|mut file| std::io::copy(&mut file, to))
        .map(drop)
        .map_err(RunError::io("copy", part))
}
