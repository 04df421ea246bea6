//! What the page is told when something is wrong: with its request, or with a pipeline.

use axum::{
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use pipeline_api::RunError;
use serde::Serialize;
use serde_json::{Value as Json, json};

pub(super) struct Refusal(pub StatusCode, pub String);

pub(super) type Answer<T = Json> = Result<T, Refusal>;

impl Refusal {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self(StatusCode::UNPROCESSABLE_ENTITY, message.into())
    }
}

impl From<RunError> for Refusal {
    fn from(error: RunError) -> Self {
        Self::new(error.to_string())
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self::new(problem.message)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        respond(self.0, &json!({"error": self.1}))
    }
}

pub(super) fn respond(status: StatusCode, body: &Json) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

/// A diagnostic, placed by its setting and not by its line.
#[derive(Serialize)]
pub(super) struct Problem {
    /// The keys and indices that lead to the setting.
    pub path: Vec<String>,
    pub is_error: bool,
    pub message: String,
}

impl Problem {
    pub(super) fn error(path: &[impl ToString], message: impl Into<String>) -> Self {
        Self { path: path.iter().map(ToString::to_string).collect(), is_error: true, message: message.into() }
    }
}
