//! Why one value could not be computed or converted.

use std::{fmt, sync::Arc};

/// An error code and its cause. A fault is safe to log, because it never quotes the value that it is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Fault(Arc<(String, String)>);

impl Fault {
    #[cold]
    pub fn new(code: &str, cause: impl Into<String>) -> Self {
        Self(Arc::new((code.to_owned(), cause.into())))
    }

    #[cold]
    pub fn conversion(cause: impl Into<String>) -> Self {
        Self::new("conversion", cause)
    }

    #[cold]
    pub fn expression(cause: impl Into<String>) -> Self {
        Self::new("expression", cause)
    }

    /// The word that names the kind of fault in the error output. It must not change between releases.
    pub fn code(&self) -> &str {
        &self.0.0
    }

    pub fn cause(&self) -> &str {
        &self.0.1
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause())
    }
}

/// One row that a kernel could not compute. Kernels leave a null in its place and go on.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub row: usize,
    pub fault: Fault,
}
