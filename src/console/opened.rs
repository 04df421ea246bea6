//! A file as one request finds it, with the values that its parameters have in this session.

use std::path::PathBuf;

use axum::http::StatusCode;
use pipeline_api::{Environment, Stop};
use pipeline_engine::{Definition, Invocation};
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use super::{
    Console,
    problem::{Answer, Refusal},
    source::{Kind, Source},
    tidy::Layout,
    veil::Veil,
};
use crate::catalog::CATALOG;

pub(super) struct Opened<'a> {
    pub console: &'a Console,
    pub name: &'a str,
    pub path: PathBuf,
    pub source: Source,
    pub version: String,
    pub veil: Veil,
    /// With the real values.
    pub invocation: Invocation,
    /// The parameters that have no value unless one is entered.
    required: Vec<String>,
}

impl<'a> Opened<'a> {
    pub(super) fn new(console: &'a Console, name: &'a str) -> Answer<Self> {
        let (source, path) = (console.folder.read(name)?, console.folder.path_of(name));
        let mut invocation = console.invocation.clone();
        // The files of a folder share one command line.
        invocation.parameters.retain(|(name, _)| source.json["parameters"].get(name).is_some());
        let (_, required) = invocation.bind(&path, &source.json);
        let entered = console.entered.lock().get(name).cloned().unwrap_or_default();
        invocation.parameters.extend(entered.into_iter().filter(|(name, _)| required.contains(name)));

        let mut veil = Veil::over(&source.json);
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            // To a shell this is the working directory.
            .filter(|(name, _)| name != "PWD");
        variables.chain(invocation.parameters.clone()).for_each(|(name, value)| veil.learn(&name, &value));
        let version =
            hex::encode(Sha256::new().chain_update(console.salt).chain_update(&source.text).finalize());
        Ok(Self { console, name, path, source, version, veil, invocation, required })
    }

    /// For a request that rests on the file as the page has it.
    pub(super) fn at(self, version: &str) -> Answer<Self> {
        match self.source.kind {
            Kind::Job => {
                Err(Refusal::new("this is a job; run it with `pipeline run`, or open its pipelines"))
            }
            _ if version == self.version => Ok(self),
            _ => {
                let message = format!("`{}` has changed on disk since it was opened; reload it", self.name);
                Err(Refusal(StatusCode::CONFLICT, message))
            }
        }
    }

    pub(super) fn describe(&self) -> Json {
        let Source { kind, flaw, text, .. } = &self.source;
        let mut answer = json!({"name": self.name, "kind": kind, "version": self.version, "flaw": flaw});
        match kind {
            Kind::Pipeline => answer["text"] = Layout::of(text).write(&self.veil.shown).into(),
            Kind::Job => answer["steps"] = self.steps().collect(),
        }
        answer["description"] = self.veil.shown["description"].as_str().into();
        answer["parameters"] = self.parameters().collect();
        answer
    }

    /// Without their SQL and commands, in which no password could be recognised.
    fn steps(&self) -> impl Iterator<Item = Json> {
        self.veil.shown["steps"].as_array().into_iter().flatten().map(|step| {
            let kinds = ["pipeline", "sql", "sql_file", "query", "command"];
            let kind = kinds.into_iter().find(|kind| step.get(kind).is_some());
            json!({"name": step["name"].as_str(), "kind": kind, "pipeline": step["pipeline"].as_str()})
        })
    }

    /// Where each gets its value, and not what that is.
    fn parameters(&self) -> impl Iterator<Item = Json> {
        self.source.json["parameters"].as_object().into_iter().flatten().map(|(name, _)| {
            let from = match (self.required.contains(name), self.given(name).is_some()) {
                (true, true) => "entered",
                (true, false) => "missing",
                (false, true) => "command line",
                _ if self.outside_value(&self.source.json, name).is_some() => "variable",
                _ => "file",
            };
            json!({"name": name, "from": from})
        })
    }

    fn given(&self, name: &str) -> Option<String> {
        self.invocation.parameters.iter().rfind(|(given, _)| given == name).map(|(_, value)| value.clone())
    }

    /// The value that a parameter of this file would take from outside it.
    pub(super) fn outside_value(&self, file: &Json, name: &str) -> Option<String> {
        let is_current = |key: &str| key.parse::<Environment>() == Ok(self.invocation.environment);
        let overrides =
            file["environments"].as_object().into_iter().flatten().rfind(|(key, _)| is_current(key));
        let is_overridden = overrides.is_some_and(|(_, values)| !values[name].is_null());
        self.given(name).or_else(|| std::env::var(name).ok().filter(|_| !is_overridden))
    }

    /// Keeps a required parameter's value until the console ends.
    pub(super) fn enter(&self, name: &str, value: &str) -> Answer<()> {
        if !self.required.iter().any(|required| required == name) {
            return Err(Refusal::new(format!("`{name}` is not a required parameter of the saved file")));
        }
        self.console.entered.lock().entry(self.name.into()).or_default().insert(name.into(), value.into());
        Ok(())
    }

    /// The saved file with its real secrets. Its diagnostics could quote one, so they are dropped.
    pub(super) fn definition(&self, stop: Stop) -> Answer<Definition> {
        let invocation = Invocation { stop, ..self.invocation.clone() };
        Definition::parse(&self.path, &self.source.text, invocation, &CATALOG).map_err(|_| {
            Refusal::new("the saved file has errors; mend those under Problems, or run `pipeline validate`")
        })
    }

    pub(super) fn save(&self, file: &Json) -> Answer<()> {
        if let Some(flaw) = &self.source.flaw {
            return Err(Refusal::new(format!(
                "saving would lose part of the file; mend it in an editor: {flaw}"
            )));
        }
        self.console.folder.replace(self.name, &Layout::of(&self.source.text).write(file))
    }
}
