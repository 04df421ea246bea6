//! The ways in which a command fails, and their exit statuses.

use pipeline_api::RunError;
use pipeline_config::Diagnostics;
use pipeline_jobs::Obstacle;
use pipeline_report::logging;

pub enum Failure {
    Run(RunError),
    /// The arguments are wrong.
    Usage(String),
    /// A pipeline or job file has errors.
    Diagnostics(Diagnostics),
    /// A signal stopped the command. The number is the exit status that the signal calls for.
    Signal(u8),
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        Self::Run(error)
    }
}

impl From<Obstacle> for Failure {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Faults { mut files, .. } => {
                // A failure holds the diagnostics of one file, so those of the other files are printed here.
                let last = files.pop().unwrap_or_default();
                files.iter().for_each(|faults| logging::fail(&faults.to_string()));
                Self::Diagnostics(last)
            }
            Obstacle::Other(error) => Self::Run(error),
        }
    }
}

impl Failure {
    pub fn usage(message: impl Into<String>) -> Self {
        Self::Usage(message.into())
    }

    /// Prints the failure on standard error, and returns its exit status.
    pub fn report(self) -> u8 {
        let (message, status) = match self {
            Self::Run(error) => (format!("error: {error}\n"), 1),
            Self::Usage(message) => (format!("error: {message}\n"), 2),
            Self::Diagnostics(diagnostics) => (diagnostics.to_string(), 2),
            Self::Signal(status) => (String::new(), status),
        };
        logging::fail(&message);
        status
    }
}
