//! A pipeline as the page has edited it. A draft is evaluated with placeholders for all secrets, so that no expression
//! or script can read one. Only a connection or a secret setting that the saved file has too gets its real value.

pub(crate) mod inputs;

use std::sync::Arc;

use pipeline_config::{Diagnostics, SettingType, escape_template};
use pipeline_engine::{Definition, Invocation, is_group};
use pipeline_expression::Scope;
use serde_json::Value as Json;

use crate::{
    error::{ApiError, ApiResult, Problem},
    open_file::OpenFile,
    schemas::{Setting, evaluate},
};

pub(crate) struct Draft<'a> {
    file: &'a OpenFile<'a>,
    pub json: Json,
}

/// The settings that name a file which is read even to check the pipeline: each setting's path, its value, and the
/// extension that the file must have.
fn referenced_files(file: &Json) -> Vec<(Vec<String>, &Json, &'static str)> {
    let stages = file["stages"].as_array().into_iter().flatten().enumerate();
    let of_stages = stages.filter_map(|(index, stage)| {
        let extension =
            if is_group(stage) { Some("json") } else { (stage["type"] == "script").then_some("rhai") };
        Some((vec!["stages".into(), index.to_string(), "file".into()], &stage["file"], extension?))
    });
    let all = of_stages.chain([(vec!["policy".into()], &file["policy"], "json")]);
    all.filter(|(_, setting, _)| setting.is_string()).collect()
}

/// For each line of pretty-printed JSON, the path of the value that it belongs to.
fn paths_by_line(value: &Json, path: Vec<String>) -> Vec<Vec<String>> {
    let members: Vec<(String, &Json)> = match value {
        Json::Object(entries) => entries.iter().map(|(key, inner)| (key.clone(), inner)).collect(),
        Json::Array(items) => {
            items.iter().enumerate().map(|(index, inner)| (index.to_string(), inner)).collect()
        }
        _ => Vec::new(),
    };
    let last = (!members.is_empty()).then(|| path.clone());
    let inner =
        members.into_iter().flat_map(|(step, inner)| paths_by_line(inner, [&path[..], &[step]].concat()));
    [path.clone()].into_iter().chain(inner).chain(last).collect()
}

impl<'a> Draft<'a> {
    pub(crate) fn parse(file: &'a OpenFile<'a>, text: &str) -> ApiResult<Self> {
        let json = serde_json::from_str::<Json>(text).ok().filter(|json| json.get("stages").is_some());
        Ok(Self { file, json: json.ok_or_else(|| ApiError::new("a draft is a JSON object with `stages`"))? })
    }

    /// Someone who waits for a preview would rather hear at once that a server is down.
    pub(crate) fn without_retries(mut self) -> Self {
        if matches!(self.json["network"], Json::Null | Json::Object(_)) {
            self.json["network"]["retries"] = 0.into();
        }
        self
    }

    /// The draft with its secrets put back, for saving. Fails if the draft reaches for something that the page may not
    /// see.
    pub(crate) fn with_secrets(&self) -> Result<Json, Problem> {
        self.check_new_parameters()?;
        self.check_referenced_files()?;
        self.file.redactor.restore(&self.json, &self.file.schemas)
    }

    fn check_new_parameters(&self) -> Result<(), Problem> {
        let mut names =
            self.json["parameters"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        let is_new = |name: &str| self.file.saved.json["parameters"].get(name).is_none();
        let Some(name) = names.find(|name| is_new(name) && std::env::var_os(name).is_some()) else {
            return Ok(());
        };
        let message = format!(
            "a new parameter `{name}` would read the console's variable of that name; choose another, or declare \
             it in an editor"
        );
        Err(Problem::error(&["parameters", name], message))
    }

    fn check_referenced_files(&self) -> Result<(), Problem> {
        let OpenFile { redactor, session, .. } = self.file;
        let saved_scope = self.scope(&redactor.redacted_file);
        let draft_scope = self.scope(&self.json);
        let known = referenced_files(&redactor.redacted_file);
        for (path, setting, extension) in referenced_files(&self.json) {
            let is_as_saved = known.iter().any(|(_, saved, kind)| (*saved, *kind) == (setting, extension))
                && evaluate(setting, &saved_scope) == evaluate(setting, &draft_scope);
            let plain = setting.as_str().filter(|text| !text.contains("${"));
            if !is_as_saved
                && plain
                    .and_then(|it| session.folder.confine(&draft_scope.folder.join(it), extension))
                    .is_none()
            {
                let message =
                    format!("name a .{extension} file in the console's folder, or set this in an editor");
                return Err(Problem::error(&path, message));
            }
        }
        Ok(())
    }

    fn redacted_invocation(&self, file: &Json) -> Invocation {
        let names = file["parameters"].as_object().into_iter().flatten().map(|(name, _)| name);
        let redact = |name: &String| {
            Some((
                name.clone(),
                self.file.redactor.redact_parameter(name, &self.file.outside_value(file, name)?),
            ))
        };
        Invocation { parameters: names.filter_map(redact).collect(), ..self.file.invocation.clone() }
    }

    fn scope(&self, file: &Json) -> Arc<Scope> {
        self.redacted_invocation(file).bind(&self.file.path, file).0.into()
    }

    /// The draft, with the real value in each connection or secret setting that evaluates to the same redacted text
    /// as one of the saved file's.
    fn with_saved_credentials(&self) -> Json {
        let OpenFile { redactor, saved, schemas, .. } = self.file;
        let credentials = |file| {
            let is_credential =
                |setting: &Setting<'_>| matches!(setting.kind, SettingType::Connection | SettingType::Secret);
            schemas.settings(file).into_iter().filter(is_credential)
        };
        let redacted_scope = self.scope(&redactor.redacted_file);
        let real_scope = self.file.real_scope();
        let mut known = Vec::new();
        for (redacted, real) in credentials(&redactor.redacted_file).zip(credentials(&saved.json)) {
            if let Some(redacted_text) = evaluate(redacted.value, &redacted_scope)
                && let Some(real_text) = evaluate(real.value, &real_scope)
                && redacted_text != real_text
            {
                known.push(((redacted.kind, redacted_text), real_text));
            }
        }
        let draft_scope = self.scope(&self.json);
        let mut result = self.json.clone();
        for setting in credentials(&self.json) {
            let Some(text) = evaluate(setting.value, &draft_scope) else { continue };
            let wanted = (setting.kind, text);
            if let Some((_, real)) = known.iter().rfind(|(redacted, _)| *redacted == wanted) {
                setting.replace_in(&mut result, escape_template(real).into());
            }
        }
        result
    }

    /// The definition if there is no error, and all the diagnostics.
    pub(crate) fn check(&self) -> (Option<Definition>, Vec<Problem>) {
        let flaw = self.file.saved.flaw.as_ref().map(|flaw| Problem::error(&[""; 0], flaw));
        if let Err(problem) = self.with_secrets() {
            return (None, vec![problem]);
        }
        let file = self.with_saved_credentials();
        let paths = paths_by_line(&file, Vec::new());
        let problems = |found: &Diagnostics| {
            let placed = found.all.iter().map(|diagnostic| Problem {
                path: diagnostic.place.and_then(|(line, _)| paths.get(line - 1).cloned()).unwrap_or_default(),
                is_error: diagnostic.is_error,
                message: self.file.redactor.scrub(&diagnostic.message),
            });
            flaw.into_iter().chain(placed).collect()
        };
        match Definition::parse(
            &self.file.path,
            &format!("{file:#}"),
            self.redacted_invocation(&self.json),
            self.file.session.catalog,
        ) {
            Ok(definition) => {
                let warnings = problems(definition.warnings());
                (Some(definition), warnings)
            }
            Err(found) => (None, problems(&found)),
        }
    }
}
