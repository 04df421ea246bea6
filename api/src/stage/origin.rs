//! The stages that read records from outside.

use crate::{
    CommitListener, Distribution, InputReleaser, OpenContext, Output, Rereadable, Result, Resumable,
    RunContext, ServerResources, Splittable, StateEntry,
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Boundedness {
    /// The input ends, like a file or a query's result.
    #[default]
    Bounded,
    /// The input may go on for ever, like a topic. The engine then refuses any stage that waits for its end. Under
    /// `--follow` the origin stays open, and the engine may end the run at any checkpoint. Several such origins take turns
    /// on one thread, so a read may wait for only a few hundredths of a second.
    Unbounded,
    /// Like `Unbounded`, and there is no backlog whose end could end a run, so `--follow` is implied.
    Endless,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Content {
    /// Each record stands alone.
    #[default]
    Rows,
    /// Each record is an insert, an update or a delete, so their order must be kept.
    Changes,
    /// Changes from a database's own log, which starts with a snapshot and is discarded once it has been read. Such an
    /// origin must be its pipeline's only one.
    ChangeLog,
}

/// The default is a bounded origin of rows that reads everything in each run, in one process.
#[derive(Clone)]
pub struct OriginProperties {
    pub boundedness: Boundedness,
    pub content: Content,
    /// Each record stands for a [`crate::format::WholeFile`].
    pub gives_whole_files: bool,
    /// Set if a run reads only what earlier runs did not.
    pub is_incremental: bool,
    /// Set if a run decides at its start what it reads, so that one which is resumed leaves out what has come since.
    pub plans_at_start: bool,
    /// Names what is read, as the settings write it and with no secret. Two pipelines with the same name here read the
    /// same input. It is kept with the pipeline's position, so it must be the same in every release. Empty if each run
    /// has input of its own, as with standard input.
    pub input: String,
    /// What an incremental read is sure to find, and what it may miss. `pipeline validate` prints it.
    pub guarantee: Option<String>,
    /// Unless this is [`Distribution::Never`], the origin must be [`Splittable`].
    pub distribution: Distribution,
    /// Set if the origin lists files to find its input.
    pub listing: Option<Listing>,
}

/// Where an origin lists files. Looking there costs more with each file, so `--follow` may look less often.
#[derive(Clone)]
pub enum Listing {
    /// A folder whose changes the system may report.
    Local {
        folder: std::path::PathBuf,
        is_deep: bool,
    },
    Remote,
}

impl Default for OriginProperties {
    fn default() -> Self {
        Self {
            boundedness: Boundedness::Bounded,
            content: Content::Rows,
            gives_whole_files: false,
            is_incremental: false,
            plans_at_start: false,
            input: String::new(),
            guarantee: None,
            distribution: Distribution::Never("its input is one stream, which must stay in order"),
            listing: None,
        }
    }
}

/// What follows a read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    More,
    /// No more input is waiting for now, so the engine commits what has been read.
    Idle,
    /// The input was read to its true end. A read that was cut off is an error, never this.
    End,
}

/// In a run the engine calls `open` once, and then `read` until it returns [`Flow::End`], with a `checkpoint` between
/// some reads and after the last. No two calls overlap. After a crash, a new origin is opened with the state of the last
/// checkpoint that was saved.
///
/// The other methods offer optional capabilities. The engine may ask for those at any time, even before `open`.
pub trait Origin: Send {
    /// The planner calls this before anything else. The answer must depend on the settings alone.
    fn properties(&self) -> OriginProperties;

    /// Gets ready to read on from `context.state`: the first record emitted must be the one just after that checkpoint.
    /// Previews call this too, and must leave no trace: see [`RunContext::is_dry_run`].
    fn open(&mut self, context: &OpenContext<'_>) -> Result<()>;

    /// Emits at most one batch, within `context.limits`, with its sensitive fields tagged. Input that cannot be made
    /// into a record goes to [`Output::reject_unparsed`]; an error ends the run. The call should return within a
    /// fraction of a second even if no input has come, so that the engine can notice a signal.
    fn read(&mut self, output: &mut Output) -> Result<Flow>;

    /// Returns the entries that have changed since the last call, from which `open` would resume just after all that
    /// has been emitted. They take effect only if the engine saves the checkpoint, so change nothing outside here.
    /// `None` says that reading cannot resume from this point, and the engine asks again later. It is never `None` at the end.
    fn checkpoint(&mut self) -> Option<Vec<StateEntry>>;

    /// Every right and setting that the stage will need and its server lacks. `validate --connect` calls this in the
    /// place of `open`. It changes nothing, and tries a server only once.
    fn unmet_prerequisites(&mut self, _run: &crate::RunContext) -> Result<Vec<crate::Prerequisite>> {
        Ok(Vec::new())
    }

    fn as_resumable(&mut self) -> Option<&mut dyn Resumable> {
        None
    }

    fn as_splittable(&mut self) -> Option<&mut dyn Splittable> {
        None
    }

    fn as_rereadable(&mut self) -> Option<&mut dyn Rereadable> {
        None
    }

    fn input_releaser(&self) -> Option<Box<dyn InputReleaser>> {
        None
    }

    fn commit_listener(&self) -> Option<Box<dyn CommitListener>> {
        None
    }

    fn server_resources(&self, _run: &RunContext) -> Option<Box<dyn ServerResources>> {
        None
    }
}
