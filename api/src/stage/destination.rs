//! The stages that write records outside.

use std::{fmt, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use pipeline_expression::Template;

use crate::{
    Batch, Chunk, Clearance, Distribution, Egress, Keeps, Mappings, OpenContext, Output, Replicas, Result,
    SentValues, Spool, StateEntry, Target, Verifiable,
};

/// How often a record arrives if the process crashes. The text says how, and `pipeline validate` prints it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guarantee {
    ExactlyOnce(&'static str),
    AtLeastOnce(&'static str),
    KeepsNothing,
}

impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ExactlyOnce(how) => write!(f, "exactly once: {how}"),
            Self::AtLeastOnce(how) => write!(f, "at least once: {how}"),
            Self::KeepsNothing => f.write_str("keeps nothing"),
        }
    }
}

/// Which repeats leave the target as it would be without them. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SafeRepeats {
    None,
    /// The same commit again, as after a crash.
    SameCommit,
    /// The same input again in a new run, with nothing loaded since.
    SameInput,
    /// Older input after newer, if all the input that followed it comes again too, in order.
    InputInOrder,
    /// Older input after newer, alone.
    OlderInput,
}

impl SafeRepeats {
    /// Whether the order of the input decides what the target holds. It does not where every record is simply added.
    pub fn order_matters(self) -> bool {
        matches!(self, Self::SameInput | Self::InputInOrder)
    }
}

/// What all the destinations of a pipeline allow an origin to give them again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Repeats {
    /// The repeats that are safe for every destination.
    pub safe: SafeRepeats,
    /// [`SafeRepeats::order_matters`] holds for some destination.
    pub order_matters: bool,
    /// Some destination has [`WriteMode::Replace`], and so needs the whole input in every run.
    pub needs_whole_input: bool,
    /// [`DestinationProperties::has_slices`] holds for some destination.
    pub has_slices: bool,
    /// A stage holds back the records that earlier runs have seen, so reading them again restores no order.
    pub is_deduplicated: bool,
    pub replicas: Replicas,
}

impl Repeats {
    pub fn of(destinations: impl IntoIterator<Item = DestinationProperties>) -> Self {
        let destinations: Vec<DestinationProperties> = destinations.into_iter().collect();
        let none = Self {
            replicas: Replicas::of(&destinations),
            safe: SafeRepeats::OlderInput,
            order_matters: false,
            needs_whole_input: false,
            has_slices: false,
            is_deduplicated: false,
        };
        destinations.into_iter().fold(none, |all, destination| Self {
            safe: all.safe.min(destination.safe_repeats),
            order_matters: all.order_matters || destination.safe_repeats.order_matters(),
            needs_whole_input: all.needs_whole_input || destination.replaces(),
            has_slices: all.has_slices || destination.has_slices,
            ..all
        })
    }

    /// Whether a record would be kept twice if a copy of its file came under another name.
    pub fn doubles_copies(self) -> bool {
        !self.is_idempotent() || self.has_slices
    }

    /// Whether the same input may come again.
    pub fn is_idempotent(self) -> bool {
        self.safe >= SafeRepeats::SameInput
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteMode {
    /// A run adds to what is there, or changes it by key.
    Update,
    /// A run replaces all that was there, or deletes what it is not given, so it needs the whole input.
    /// The engine refuses it an incremental origin, with this advice.
    Replace { incremental_advice: &'static str },
}

#[derive(Clone)]
pub struct DestinationProperties {
    /// The table or path, without secrets. The pipeline's progress is named after it, so it must be the same in every
    /// run and every release. `None` only for a destination that keeps nothing.
    pub location: Option<String>,
    /// When the location may be sent sensitive values.
    pub clearance: Clearance,
    pub guarantee: Guarantee,
    pub safe_repeats: SafeRepeats,
    pub write_mode: WriteMode,
    /// A file replaces only the records that came from a file of its own name.
    pub has_slices: bool,
    pub distribution: Distribution,
    /// Set if the destination has a lane for each [`crate::Action`].
    pub actions: Option<Mappings>,
    /// A record that the target refuses is no longer as the stage received it.
    pub remaps_refusals: bool,
    /// Where the destination puts its [`Spool`] files, if not in the state folder.
    pub staging_folder: Option<PathBuf>,
    /// The whole input must come in one commit, which only the process that was given it can deliver. An interrupted run
    /// is given up, and starts again. Such a destination may spool into open transactions of its target.
    pub is_one_commit: bool,
    pub keeps: Keeps,
    /// The destination makes a table that is missing.
    pub creates_tables: bool,
    /// The destination's tables hold nothing but a copy of its origin's.
    pub is_copy: bool,
    /// The destination sends the results of these beside the records, as in an address.
    pub sent_expressions: Vec<Template>,
    /// Destinations that have this and one location write it together, in the last commit.
    pub shares_location: bool,
    /// Each record must stand for a [`crate::format::WholeFile`].
    pub takes_whole_files: bool,
    /// Whoever reads the target cannot keep a value that an update leaves out, so a change log must fetch it.
    pub needs_whole_rows: bool,
    /// The target adds what it is sent, and keeps no progress. So the state store alone must refuse a run that would send
    /// the same input again.
    pub is_guarded_by_store: bool,
}

impl DestinationProperties {
    /// The properties of a destination that adds to `location`, and takes sensitive values only in PROD.
    pub fn new(location: String, guarantee: Guarantee, safe_repeats: SafeRepeats) -> Self {
        Self {
            location: Some(location),
            clearance: Clearance::InProduction,
            guarantee,
            safe_repeats,
            write_mode: WriteMode::Update,
            has_slices: false,
            distribution: Distribution::Anywhere,
            actions: None,
            remaps_refusals: false,
            staging_folder: None,
            is_one_commit: false,
            keeps: Keeps::Log,
            creates_tables: false,
            is_copy: false,
            sent_expressions: Vec::new(),
            shares_location: false,
            takes_whole_files: false,
            needs_whole_rows: false,
            is_guarded_by_store: false,
        }
    }

    /// The properties of a destination that drops its records.
    pub fn keeping_nothing() -> Self {
        Self { location: None, ..Self::new(String::new(), Guarantee::KeepsNothing, SafeRepeats::OlderInput) }
    }

    /// A destination with a location sends whole records there.
    pub fn egress(&self) -> Option<Egress> {
        let values = SentValues::Records { expressions: self.sent_expressions.clone() };
        self.location.is_some().then_some(Egress { values, clearance: self.clearance })
    }

    /// Whether the same input may come again.
    pub fn is_idempotent(&self) -> bool {
        self.safe_repeats >= SafeRepeats::SameInput
    }

    pub fn replaces(&self) -> bool {
        matches!(self.write_mode, WriteMode::Replace { .. })
    }
}

/// What a destination hands over for a checkpoint.
#[derive(Default)]
pub struct Prepared {
    pub chunk: Option<Chunk>,
    /// The entries of the destination's state that have changed.
    pub state: Vec<StateEntry>,
    /// Files besides the chunk's that must reach the disk before the checkpoint is saved.
    pub also_sync: Vec<PathBuf>,
}

/// A destination only spools. Nothing is visible until its [`Target`] is handed a chunk whose checkpoint is saved.
///
/// In a run the engine calls [`Target::claim`], and delivers any chunk that an interrupted run has left. It then calls
/// `open` once, `conform` and `write` for each batch, and `prepare` at each commit. After a crash, whatever was written
/// since the last saved checkpoint is discarded, and those records come again.
pub trait Destination: Send {
    /// The planner calls this before anything else. The answer must depend on the settings alone.
    fn properties(&self) -> DestinationProperties;

    /// The system that takes this destination's chunks, or `None` if it makes none. Called before `open`.
    /// Destinations that return the same target are delivered together.
    fn target(&self) -> Option<Arc<Mutex<dyn Target>>>;

    /// Restores whatever `prepare` has saved. It must change nothing outside, since previews call it too.
    fn open(&mut self, _context: &OpenContext<'_>) -> Result<()> {
        Ok(())
    }

    /// See [`crate::Origin::unmet_prerequisites`].
    fn unmet_prerequisites(&mut self) -> Result<Vec<crate::Prerequisite>> {
        Ok(Vec::new())
    }

    /// Called after `open` by `validate --connect`. Reaches the target now, where a run may wait for the first record.
    fn probe(&mut self) -> Result<()> {
        Ok(())
    }

    /// Emits the records as they will be stored, and rejects those that don't fit. The engine has checked their tags.
    /// It must change nothing outside, since previews call it too.
    fn conform(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        output.emit(batch);
        Ok(())
    }

    /// Called with each batch that the last `conform` emitted, in order. Appends it to files that `spool` names, and
    /// returns the bytes written.
    fn write(&mut self, batch: &Batch, spool: &dyn Spool) -> Result<usize>;

    /// Hands over all that was written since the last call. The engine syncs the files, saves the checkpoint, and then
    /// delivers the chunk, perhaps from another process. `last` is true after a complete read.
    fn prepare(&mut self, last: bool, spool: &dyn Spool) -> Result<Prepared>;

    /// Offers what `pipeline verify` needs. Without it, the command reports that the stage cannot be verified.
    fn as_verifiable(&mut self) -> Option<&mut dyn Verifiable> {
        None
    }
}
