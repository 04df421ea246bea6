//! A table that waits for its user, while the origin's other tables go on.

use pipeline_api::RunError;
use serde::{Deserialize, Serialize};

/// It is stored in the origin's state.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sql) struct Hold {
    pub cause: String,
    advice: Option<String>,
}

impl From<RunError> for Hold {
    fn from(error: RunError) -> Self {
        Self { cause: error.message, advice: error.advice }
    }
}

impl Hold {
    /// The error of a run that has left these tables waiting. `None` if there are none.
    pub(in crate::sql) fn error_of<'a>(
        holds: impl IntoIterator<Item = (&'a String, &'a Self)>,
    ) -> Option<RunError> {
        let (names, holds): (Vec<&str>, Vec<&Self>) =
            holds.into_iter().map(|(name, hold)| (&**name, hold)).unzip();
        let advice = holds.first()?.advice.clone();
        let causes: Vec<&str> = holds.iter().map(|hold| hold.cause.as_str()).collect();
        let verb = if names.len() == 1 { "is" } else { "are" };
        let message =
            format!("{} {verb} held, and the other tables go on: {}", names.join(", "), causes.join("; "));
        Some(RunError { advice, ..RunError::new(message) })
    }
}

/// How `status` and the log speak of a table that its source has no more.
pub(in crate::sql) const DROPPED: &str = "dropped or renamed in the source; its rows in the target are kept";
