//! What the page is told when something is wrong: with its request, or with a pipeline.

use axum::{
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use pipeline_api::RunError;
use serde::Serialize;
use serde_json::{Value as Json, json};

/// A request that is refused, with the message for the user.
pub(crate) struct ApiError(pub StatusCode, pub String);

pub(crate) type ApiResult<T = Json> = Result<T, ApiError>;

impl ApiError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(StatusCode::UNPROCESSABLE_ENTITY, message.into())
    }
}

impl From<RunError> for ApiError {
    fn from(error: RunError) -> Self {
        Self::new(error.to_string())
    }
}

impl From<Problem> for ApiError {
    fn from(problem: Problem) -> Self {
        Self::new(problem.message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        respond(self.0, &json!({"error": self.1}))
    }
}

pub(crate) fn respond(status: StatusCode, body: &Json) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

/// A fault in a pipeline. It is located by its setting, since the page shows no lines.
#[derive(Serialize)]
pub(crate) struct Problem {
    /// The keys and indices that lead to the setting.
    pub path: Vec<String>,
    pub is_error: bool,
    pub message: String,
}

impl Problem {
    pub(crate) fn error(path: &[impl ToString], message: impl Into<String>) -> Self {
        Self { path: path.iter().map(ToString::to_string).collect(), is_error: true, message: message.into() }
    }
}
