//! Errors that end a run. None may quote a field's value or a secret.

use std::{fmt, io, path::Path};

use pipeline_config::Diagnostics;

pub type Result<T, E = RunError> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Trying again cannot help until the user changes something.
    Permanent,
    /// A server or the network failed, and may recover. A write may or may not have taken effect.
    Transient,
    /// A signal cut the work short.
    Stopped,
}

#[derive(Clone, Debug)]
pub struct RunError {
    pub kind: ErrorKind,
    pub stage: Option<String>,
    pub message: String,
    /// What the user can do.
    pub advice: Option<String>,
}

impl RunError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Permanent, stage: None, message: message.into(), advice: None }
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Transient, ..Self::new(message) }
    }

    /// The error for stored data that a later release has written.
    pub fn newer_format(what: String, version: impl std::fmt::Display) -> Self {
        Self::new(format!("{what} has format {version}, which this release does not know"))
            .advise("use the newer release that wrote it")
    }

    /// The error for a copy of the progress that a target keeps, and that cannot be read.
    pub fn damaged_progress() -> Self {
        Self::new("the progress that the target keeps cannot be read")
            .advise("restore it from a backup; or run `pipeline reset`, to load everything again")
    }

    pub fn stopped() -> Self {
        Self { kind: ErrorKind::Stopped, ..Self::new("stopped by a signal") }
    }

    /// The error for a broken invariant, which is a bug.
    pub fn internal(what: impl fmt::Display) -> Self {
        Self::new(format!("internal error: {what}"))
            .advise("nothing uncommitted was delivered; please report this")
    }

    /// For `map_err`: "cannot {verb} {path}: {cause}".
    pub fn io(verb: &str, path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::new(format!("cannot {verb} {}: {error}", path.as_ref().display()))
    }

    /// For a failure after which a write may have taken effect. The engine undoes a run only after a permanent error,
    /// so this one counts as transient, and the delivery is made again.
    pub fn in_doubt(self) -> Self {
        Self { kind: ErrorKind::Transient, ..self }
    }

    pub fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }

    /// Names the stage, unless the error names one already.
    pub fn in_stage(self, stage: &str) -> Self {
        Self { stage: self.stage.or_else(|| Some(stage.to_owned())), ..self }
    }
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(stage) = &self.stage {
            write!(f, "stage `{stage}`: ")?;
        }
        f.write_str(&self.message)?;
        self.advice.iter().try_for_each(|advice| write!(f, "\n  help: {advice}"))
    }
}

impl std::error::Error for RunError {}

impl From<arrow_schema::ArrowError> for RunError {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::internal(error)
    }
}

impl From<Diagnostics> for RunError {
    fn from(faults: Diagnostics) -> Self {
        Self::new(faults.to_string().trim_end().replace(": error: ", ": "))
    }
}
