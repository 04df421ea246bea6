//! Brings a commit's error records together in one spool file, its *part*, and publishes the parts to the error output.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{BufRead, BufWriter, Write},
    path::{Path, PathBuf},
};

use pipeline_api::{CountsByStage, Result, RunError, Spool};

use crate::{
    attempt::context::Attempt,
    checkpoint::delivery::{
        hand_over::{DeliveredChunk, count_outcome},
        reject_list::RejectLister,
    },
    config::settings::OnError,
    execute::bad_records::BadRecordPolicy,
    plan::error_output::ErrorOutput,
    state::records::{commit::Commit, reject::RejectListUpdate, reject_line::RejectHeader},
};

pub(super) struct RejectPublisher<'a> {
    attempt: &'a Attempt<'a>,
    errors: Option<ErrorOutput>,
    /// The first commit whose part may not have been published.
    unpublished: u64,
    lister: RejectLister<'a>,
}

impl<'a> RejectPublisher<'a> {
    pub(super) fn new(attempt: &'a Attempt<'a>, errors: Option<ErrorOutput>) -> Self {
        Self { attempt, errors, unpublished: attempt.run.first_sequence, lister: RejectLister::new(attempt) }
    }

    fn part_path(&self, sequence: u64) -> PathBuf {
        self.attempt.spool.run_path(&format!("rejects of commit.{sequence}"))
    }

    /// The name under which a commit's error records are published. It is empty if the error output is a single file.
    fn file_name(&self, errors: &ErrorOutput, sequence: u64) -> String {
        if errors.is_folder() {
            format!("rejected-{}.jsonl", self.attempt.label(sequence))
        } else {
            String::new()
        }
    }

    /// Writes the commit's part, if it has error records: those of the stages, and then the rows that targets refused.
    /// The part gets its name only when it is whole, so writing it again does no harm. Returns the delivery's counts.
    pub(super) fn collect(&mut self, commit: &Commit, delivered: &[DeliveredChunk]) -> Result<CountsByStage> {
        let mut draft = Draft {
            path: self.attempt.spool.chunk_path(None),
            file: None,
            pending: Vec::new(),
            run: self.lister.run(),
            earlier_runs: self.lister.earlier_runs(commit)?,
        };
        commit.rejects.iter().try_for_each(|file| append_file(file, &mut draft))?;
        let mut counts = CountsByStage::default();
        for DeliveredChunk { chunk, outcome, on_refusal, .. } in delivered {
            // The target has gone on without these rows, so it is too late to stop, and they would be lost if not kept.
            let on_error = if *on_refusal == OnError::Stop { OnError::ToError } else { *on_refusal };
            let policy = BadRecordPolicy::new(&chunk.stage, on_error, self.attempt.environment());
            let (own, sources) = count_outcome(chunk, outcome, &policy, &mut draft)?;
            counts.add(&chunk.stage, &own);
            self.lister.note_refused(&chunk.stage, &sources);
        }
        if let Some(mut file) = draft.file {
            let part = self.part_path(commit.sequence);
            let written = file
                .flush()
                .and_then(|()| file.get_ref().sync_all())
                .and_then(|()| fs::rename(&draft.path, &part));
            written.map_err(RunError::io("write", &draft.path))?;
            self.attempt.spool.keep(&part)?;
        }
        Ok(counts)
    }

    /// Call this after [`Self::collect`].
    pub(super) fn list_update(&mut self, commit: &Commit) -> Result<RejectListUpdate> {
        let location =
            |errors: &ErrorOutput| format!("{}{}", errors.path, self.file_name(errors, commit.sequence));
        let location = self.errors.as_ref().map(location).unwrap_or_default();
        let part = self.part_path(commit.sequence);
        self.lister.update(commit, &part, location)
    }

    /// Publishes what is due with this commit, and returns the spool files to discard once the commit is released.
    /// Parts wait until delivery has started, since a run that is undone will meet the same rejects again.
    pub(super) fn publish(&mut self, commit: &Commit) -> Result<Vec<PathBuf>> {
        if !commit.last && !self.attempt.store.current_run()?.delivery_started {
            return Ok(Vec::new());
        }
        match &self.errors {
            Some(errors) if commit.last && !errors.is_folder() => {
                Ok(vec![self.publish_single_file(errors, commit.sequence)?])
            }
            _ => self.publish_parts(commit.sequence),
        }
    }

    /// Replaces the error file with all the run's parts, and returns the spool file in which they were joined.
    fn publish_single_file(&self, errors: &ErrorOutput, last: u64) -> Result<PathBuf> {
        let joined = self.attempt.spool.chunk_path(None);
        let mut file = File::create(&joined).map_err(RunError::io("create", &joined))?;
        let parts = (self.attempt.run.first_sequence..=last).map(|sequence| self.part_path(sequence));
        parts.filter(|part| part.exists()).try_for_each(|part| append_file(&part, &mut file))?;
        // This fails if another run has taken over, which may have cleared the parts away.
        self.attempt.store.current_run()?;
        errors.files.put(&joined, "").map_err(|error| error.in_stage("errors"))?;
        Ok(joined)
    }

    /// Gives an error folder the parts of the commits up to `last`, and returns them. Publishing a part again replaces
    /// its file with an equal one.
    pub(super) fn publish_parts(&mut self, last: u64) -> Result<Vec<PathBuf>> {
        let mut published = Vec::new();
        if self.errors.as_ref().is_some_and(|errors| !errors.is_folder()) {
            return Ok(published);
        }
        for sequence in std::mem::replace(&mut self.unpublished, last + 1)..=last {
            let part = self.part_path(sequence);
            if !part.exists() {
                continue;
            }
            let errors = self.errors.as_ref().ok_or_else(|| {
                RunError::new("the interrupted run has rejected records, but the pipeline has no `errors` to put them in")
                    .advise("add \"errors\": {\"path\": \"rejected/\"}")
            })?;
            errors
                .files
                .put(&part, &self.file_name(errors, sequence))
                .map_err(|error| error.in_stage("errors"))?;
            published.push(part);
        }
        Ok(published)
    }
}

/// A part that is being written. It gives each line its id, and makes its file with the first.
struct Draft<'a> {
    path: PathBuf,
    file: Option<BufWriter<File>>,
    /// The start of a line whose end has yet to be written.
    pending: Vec<u8>,
    run: &'a str,
    /// By the name of a source, the run that stays in the ids of its replayed records.
    earlier_runs: HashMap<String, String>,
}

impl Write for Draft<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let Some(last) = bytes.iter().rposition(|byte| *byte == b'\n') else {
            self.pending.extend(bytes);
            return Ok(bytes.len());
        };
        self.pending.extend(&bytes[..=last]);
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(BufWriter::new(File::create_new(&self.path)?)),
        };
        for line in self.pending.as_slice().lines() {
            let line = line?;
            // The parser's own message may quote a value.
            let header = RejectHeader::parse(&line)
                .map_err(|_| std::io::Error::other("an error record is damaged"))?;
            let run = self.earlier_runs.get(&header.source).map_or(self.run, String::as_str);
            writeln!(file, "{}", header.identify(&line, run))?;
        }
        self.pending.clear();
        Ok(last + 1)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn append_file(path: &Path, to: &mut impl Write) -> Result<()> {
    File::open(path)
        .and_then(|mut file| std::io::copy(&mut file, to))
        .map(drop)
        .map_err(RunError::io("copy", path))
}
