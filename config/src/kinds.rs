//! The kinds of setting that stages share. Doc comments here can reach the manual.

use std::{borrow::Cow, time::Duration};

use jiff::SignedDuration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

/// A setting that is evaluated for each record: text with `${...}` in it, or any other JSON as a constant.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Formula(pub Json);

impl JsonSchema for Formula {
    fn schema_name() -> Cow<'static, str> {
        "Formula".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "format": "formula" })
    }
}

/// The template that evaluates to exactly this text.
pub fn escape_template(text: &str) -> String {
    text.replace("${", "${'$'}{")
}

/// Text in which `${...}` is not evaluated.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Verbatim(#[schemars(extend("format" = "verbatim"))] pub String);

/// A list, or a single item that stands for a list of one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum OneOrMany<T> {
    Many(Vec<T>),
    One(T),
}

impl<T> OneOrMany<T> {
    pub fn items(&self) -> &[T] {
        match self {
            Self::One(item) => std::slice::from_ref(item),
            Self::Many(items) => items,
        }
    }
}

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Interval(String);

impl Interval {
    pub fn duration(&self) -> Result<Duration, String> {
        Self::parse(&self.0)
    }

    pub fn duration_or_zero(&self) -> Result<Duration, String> {
        if matches!(&*self.0, "0" | "0s" | "0ms") { Ok(Duration::ZERO) } else { self.duration() }
    }

    pub fn parse(text: &str) -> Result<Duration, String> {
        let parsed = text.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
        parsed
            .map(SignedDuration::unsigned_abs)
            .ok_or_else(|| "a length of time looks like 500ms, 30s, 5m or 2h".into())
    }
}
