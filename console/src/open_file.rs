//! A file as one request finds it, with the values that its parameters have in this session.

use std::{path::PathBuf, sync::Arc};

use axum::http::StatusCode;
use pipeline_api::{Environment, Stop};
use pipeline_config::JsonLayout;
use pipeline_engine::{Definition, Invocation};
use pipeline_expression::Scope;
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use crate::{
    error::{ApiError, ApiResult},
    folder::{FileKind, SavedFile},
    groups::{GroupReader, Groups},
    redaction::SecretRedactor,
    schemas::Schemas,
    session::Session,
};

const LINE_WIDTH: usize = 120;

pub(crate) struct OpenFile<'a> {
    pub session: &'a Session,
    pub name: &'a str,
    pub path: PathBuf,
    pub saved: SavedFile,
    /// A salted hash of the file's text, which shows whether the file has changed since the page got it.
    pub version: String,
    pub redactor: SecretRedactor,
    /// The session's schemas, with the types of the arguments of this file's groups.
    pub schemas: Schemas,
    groups: Groups,
    /// The parameters' real values, secrets included.
    pub invocation: Invocation,
    /// The parameters that have no value unless one is entered.
    required: Vec<String>,
}

impl<'a> OpenFile<'a> {
    pub(crate) fn new(session: &'a Session, name: &'a str) -> ApiResult<Self> {
        let saved = session.folder.read(name)?;
        let path = session.folder.path_of(name);
        // Each request reads the group files anew.
        let mut invocation = Invocation { files: Default::default(), ..session.invocation.clone() };
        // The command line's parameters are for all the folder's files, so this file gets only those that it declares.
        invocation.parameters.retain(|(name, _)| saved.json["parameters"].get(name).is_some());
        let (_, required) = invocation.bind(&path, &saved.json);
        let entered = session.entered.lock().get(name).cloned().unwrap_or_default();
        invocation.parameters.extend(entered.into_iter().filter(|(name, _)| required.contains(name)));

        let mut reader = GroupReader::new(session, &invocation);
        let groups = reader.groups_of(&path, &saved.json);
        let schemas = groups.schemas(session);
        let mut redactor = SecretRedactor::new(&saved.json, &schemas);
        redactor.add_secrets(reader.secrets);
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            // `PWD` looks like a password's name, but a shell sets it to the working directory.
            .filter(|(name, _)| name != "PWD");
        for (name, value) in variables.chain(invocation.parameters.clone()) {
            redactor.add_secrets_of(&name, &value);
        }
        let version =
            hex::encode(Sha256::new().chain_update(session.salt).chain_update(&saved.text).finalize());
        Ok(Self { session, name, path, saved, version, redactor, schemas, groups, invocation, required })
    }

    /// Fails unless the file is a pipeline, and is still the version that the page has.
    pub(crate) fn at_version(self, version: &str) -> ApiResult<Self> {
        if self.saved.kind == FileKind::Job {
            return Err(ApiError::new("this is a job; run it with `pipeline run`, or open its pipelines"));
        }
        if version != self.version {
            let message = format!("`{}` has changed on disk since it was opened; reload it", self.name);
            return Err(ApiError(StatusCode::CONFLICT, message));
        }
        Ok(self)
    }

    /// What the saved file's expressions see in a run, secrets included.
    pub(crate) fn real_scope(&self) -> Arc<Scope> {
        self.invocation.bind(&self.path, &self.saved.json).0.into()
    }

    /// The text of an edited pipeline, laid out like the saved file.
    pub(crate) fn text_of(&self, pipeline: &Json) -> String {
        JsonLayout::new(LINE_WIDTH).preserving(&self.saved.text).write(pipeline)
    }

    pub(crate) fn describe(&self) -> Json {
        let SavedFile { kind, flaw, .. } = &self.saved;
        let mut answer = json!({"name": self.name, "kind": kind, "version": self.version, "flaw": flaw});
        match kind {
            FileKind::Pipeline => answer["text"] = self.text_of(&self.redactor.redacted_file).into(),
            FileKind::Job => answer["steps"] = self.steps().collect(),
        }
        answer["description"] = self.redactor.redacted_file["description"].as_str().into();
        answer["groups"] = self.groups.describe();
        answer["parameters"] = self.parameters().collect();
        answer
    }

    /// A job's steps, without their SQL and commands, in which a password could not be recognised.
    fn steps(&self) -> impl Iterator<Item = Json> {
        self.redactor.redacted_file["steps"].as_array().into_iter().flatten().map(|step| {
            let kinds = ["pipeline", "sql", "sql_file", "query", "command"];
            let kind = kinds.into_iter().find(|kind| step.get(kind).is_some());
            json!({"name": step["name"].as_str(), "kind": kind, "pipeline": step["pipeline"].as_str()})
        })
    }

    /// Says where each parameter gets its value, but not what the value is.
    fn parameters(&self) -> impl Iterator<Item = Json> {
        self.saved.json["parameters"].as_object().into_iter().flatten().map(|(name, _)| {
            let from = match (self.required.contains(name), self.given(name).is_some()) {
                (true, true) => "entered",
                (true, false) => "missing",
                (false, true) => "command line",
                (false, false) if self.outside_value(&self.saved.json, name).is_some() => "variable",
                (false, false) => "file",
            };
            json!({"name": name, "from": from})
        })
    }

    fn given(&self, name: &str) -> Option<String> {
        self.invocation.parameters.iter().rfind(|(given, _)| given == name).map(|(_, value)| value.clone())
    }

    /// The value that a parameter of `file` would take from the command line, the page or an environment variable.
    pub(crate) fn outside_value(&self, file: &Json, name: &str) -> Option<String> {
        let is_current = |key: &str| key.parse::<Environment>() == Ok(self.invocation.environment);
        let overrides =
            file["environments"].as_object().into_iter().flatten().rfind(|(key, _)| is_current(key));
        let is_overridden = overrides.is_some_and(|(_, values)| !values[name].is_null());
        self.given(name).or_else(|| if is_overridden { None } else { std::env::var(name).ok() })
    }

    /// Keeps a required parameter's value until the console ends.
    pub(crate) fn enter(&self, name: &str, value: &str) -> ApiResult<()> {
        if !self.required.iter().any(|required| required == name) {
            return Err(ApiError::new(format!("`{name}` is not a required parameter of the saved file")));
        }
        self.session.entered.lock().entry(self.name.into()).or_default().insert(name.into(), value.into());
        Ok(())
    }

    /// Loads the saved file with its real secrets. The diagnostics are dropped, since they could quote a secret.
    pub(crate) fn definition(&self, stop: Stop) -> ApiResult<Definition> {
        let invocation = Invocation { stop, ..self.invocation.clone() };
        Definition::parse(&self.path, &self.saved.text, invocation, self.session.catalog).map_err(|_| {
            ApiError::new("the saved file has errors; mend those under Problems, or run `pipeline validate`")
        })
    }

    pub(crate) fn save(&self, file: &Json) -> ApiResult<()> {
        if let Some(flaw) = &self.saved.flaw {
            return Err(ApiError::new(format!(
                "saving would lose part of the file; mend it in an editor: {flaw}"
            )));
        }
        self.session.folder.replace(self.name, &self.text_of(file))
    }
}
