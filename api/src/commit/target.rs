//! The second half of a commit: handing checkpointed chunks to the systems that keep them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{
    Action, Environment, ProgressKeeper, ProgressPlace, ProgressRecord, Reason, Result, RowSet, Spool,
};

/// One destination's output between two checkpoints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Chunk {
    pub stage: String,
    pub rows: u64,
    /// Synced before the checkpoint, and deleted after delivery.
    pub files: Vec<PathBuf>,
    /// The chunk holds all that the destination was given in a complete read.
    pub is_whole: bool,
    /// Whatever else the target needs to know about the chunk, in a form of the destination's choosing.
    pub manifest: Option<String>,
    /// What the destination noted of its records. A chunk that is joined from parts has the notes of them all.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub notes: BTreeSet<String>,
}

impl Chunk {
    /// This chunk's rows, and then those of `later`.
    pub fn followed_by(self, later: Self) -> Self {
        Self {
            rows: self.rows + later.rows,
            files: [self.files, later.files].concat(),
            notes: self.notes.into_iter().chain(later.notes).collect(),
            ..self
        }
    }
}

/// Tells a target which run is about to write, and what earlier runs have delivered to it.
#[derive(Clone, Default)]
pub struct Claim {
    pub pipeline: String,
    pub environment: Environment,
    /// Names this pipeline's progress in this state store. Sequence numbers count within it.
    pub state_id: String,
    /// By destination: the last commit whose rows the state store saw delivered, and the location that took them.
    pub delivered: BTreeMap<String, (u64, String)>,
    /// The run leaves out the input that earlier runs loaded.
    pub incremental: bool,
    /// The run reads again the input that earlier runs loaded, because of `--full`.
    pub reads_again: bool,
    /// The run's first commit. A resumed run leaves out the input of this commit and of later ones, even under `--full`.
    pub first_sequence: u64,
    /// `--switch-env`: the run may write where a run in another environment has written.
    pub switch_environment: bool,
    /// `--overwrite`: the run may delete rows that came from another source, or were masked in another way.
    pub overwrite: bool,
    /// `--append`: the run may add records that the target may have already.
    pub append: bool,
    /// An origin will delete or archive its input once the run has been delivered.
    pub releases_input: bool,
    /// The run's records may be held back and delivered together at its end. That is not so for unbounded input, whose
    /// records must flow as they come, nor in a shard, which has only some of the records.
    pub can_hold_back: bool,
}

impl Claim {
    pub fn is_shard(&self) -> bool {
        self.state_id.contains('/')
    }

    /// Whether an id is of the same pipeline's progress.
    pub fn has_same_state(&self, state_id: &str) -> bool {
        state_root(&self.state_id) == state_root(state_id)
    }
}

/// What the state ids of one pipeline's progress have in common. A store that takes the progress over from a target adds
/// a `+` and a name of its own, and a shard adds a `/` and its name.
pub fn state_root(state_id: &str) -> &str {
    state_id.split(['+', '/']).next().unwrap_or(state_id)
}

pub struct Delivery<'a> {
    /// Rises with every commit, across runs.
    pub sequence: u64,
    /// Unique to this commit, sorts in commit order, and is safe in a file name.
    pub label: &'a str,
    /// This target's chunks, in stage order.
    pub chunks: Vec<PendingChunk<'a>>,
    pub spool: &'a dyn Spool,
    pub tolerate: &'a Tolerate<'a>,
}

#[derive(Clone, Copy)]
pub struct PendingChunk<'a> {
    pub chunk: &'a Chunk,
    /// The actions whose lanes are read, so that the outcome must list their rows.
    pub routed: &'a [Action],
    /// How many bad records this run has had in the stages that lead here.
    pub bad_records_upstream: u64,
    /// How many [`EMPTY_FILES`] the origins that lead here have read.
    pub empty_files: u64,
    /// For a [`ProgressKeeper`]: the record that must be saved if and only if the chunk is.
    pub progress: Option<(&'a ProgressPlace, &'a ProgressRecord)>,
}

/// The figure under which an origin counts the files that gave neither a record nor a header.
pub const EMPTY_FILES: &str = "empty files";

/// Given a chunk, its refusals so far and the number refused in all chunks, fails if `on_error` or `errors.max` forbids them.
type Tolerate<'a> = dyn Fn(&Chunk, &[Refusal], u64) -> Result<()> + 'a;

/// Rows that a target has refused for one reason.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub code: String,
    pub cause: String,
    pub field: Option<String>,
    pub rows: RowSet,
}

/// What became of a chunk's rows. A row that was neither skipped nor refused was written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub stage: String,
    /// Where the rows went, for a target that checks later that they are still there.
    pub location: String,
    pub skipped: u64,
    /// Figures for the summary, each [`Action`]'s among them.
    pub details: BTreeMap<String, u64>,
    pub refusals: Vec<Refusal>,
    /// The rows of each action whose lane is read, except `error`.
    pub lanes: BTreeMap<Action, RowSet>,
    /// If the `delete` lane is read: the keys of the rows that were deleted for being absent from the chunk.
    pub vanished: Option<Chunk>,
}

impl Outcome {
    pub fn note(&mut self, detail: &str, count: u64) {
        if count > 0 {
            *self.details.entry(detail.to_owned()).or_default() += count;
        }
    }

    /// Adds what became of a later part of the chunk, which begins at the row `first`.
    pub fn append(&mut self, later: Self, first: u64) {
        self.skipped += later.skipped;
        later.details.iter().for_each(|(detail, count)| self.note(detail, *count));
        for refusal in later.refusals {
            let shifted = self.refusals.push_mut(Refusal { rows: RowSet::default(), ..refusal.clone() });
            shifted.rows.append(refusal.rows, first);
        }
        later
            .lanes
            .into_iter()
            .for_each(|(action, rows)| self.lanes.entry(action).or_default().append(rows, first));
        self.vanished = self.vanished.take().into_iter().chain(later.vanished).reduce(Chunk::followed_by);
    }

    pub fn refuse(&mut self, row: u64, Reason { fault, field, .. }: &Reason) {
        let known =
            self.refusals.iter().position(|known| known.cause == fault.cause() && known.field == *field);
        let refusal = match known {
            Some(index) => &mut self.refusals[index],
            None => self.refusals.push_mut(Refusal {
                code: fault.code().into(),
                cause: fault.cause().into(),
                field: field.clone(),
                rows: RowSet::default(),
            }),
        };
        refusal.rows.add(row);
    }

    pub fn refused(&self) -> u64 {
        self.refusals.iter().map(|refusal| refusal.rows.count()).sum()
    }

    /// The refused rows of a batch that begins at `first`, in order, and counted from the batch's start.
    pub fn refused_within(&self, first: u64, rows: usize) -> Vec<(usize, &Refusal)> {
        let mut found: Vec<_> = (self.refusals.iter())
            .flat_map(|refusal| refusal.rows.within(first, rows).map(move |row| (row, refusal)))
            .collect();
        found.sort_by_key(|(row, _)| *row);
        found
    }
}

/// A database, a folder or a bucket, as the receiver of commits. Calls never overlap, but they run on another thread
/// than the destination's, while the next commits are being read.
pub trait Target: Send {
    /// Called first, in every run and dry run. Refuses a run that would lose rows, and changes nothing.
    fn claim(&mut self, _claim: &Claim) -> Result<()> {
        Ok(())
    }

    /// Called for each commit in order, once its checkpoint is saved. Makes the chunks visible, and returns an outcome
    /// for each. After a crash it is called again with the same delivery, on a target whose destination has not been
    /// opened. Under [`crate::Guarantee::ExactlyOnce`] it must then write nothing twice, and return the same outcomes.
    ///
    /// A permanent error promises that nothing was written. If some rows may have been, see [`crate::RunError::in_doubt`].
    fn deliver(&mut self, delivery: &Delivery<'_>) -> Result<Vec<Outcome>>;

    /// Called after the last delivery, if an origin is about to delete or archive its input. Returns once all that has
    /// been delivered would outlast a crash of the target.
    fn await_durable(&mut self) -> Result<()> {
        Ok(())
    }

    /// Without this capability, a run that has no state store cannot tell what the target has.
    fn as_progress_keeper(&mut self) -> Option<&mut dyn ProgressKeeper> {
        None
    }

    /// Called by `pipeline reset`, after `claim`. Drops whatever the target remembers of the pipeline, but no row.
    fn forget(&mut self) -> Result<()> {
        Ok(())
    }
}
