//! A pipeline as the page has edited it. It is evaluated with placeholders for all secrets, so that no expression
//! or script can read one. Only a connection that the saved file has too is given its real password.

use std::{collections::HashMap, sync::Arc};

use pipeline_config::Diagnostics;
use pipeline_engine::{Definition, Invocation};
use pipeline_expression::{Scope, Template};
use serde_json::Value as Json;

use super::{
    opened::Opened,
    problem::{Answer, Problem, Refusal},
    veil::{for_each_scalar, is_connection},
};
use crate::{catalog::CATALOG, starter::literal};

pub(super) struct Draft<'a> {
    saved: &'a Opened<'a>,
    pub json: Json,
}

pub(super) fn evaluate(setting: &Json, scope: &Arc<Scope>) -> Option<String> {
    Some(Template::evaluate_once(setting.as_str()?, scope).ok()?.into_text().into_owned())
}

/// The settings that name a file which is read even to check the pipeline, each with that file's extension.
fn files(file: &Json) -> Vec<(Vec<String>, &Json, &'static str)> {
    let stages = file["stages"].as_array().into_iter().flatten().enumerate();
    let scripts = stages.filter(|(_, stage)| stage["type"] == "script").map(|(index, stage)| {
        (vec!["stages".into(), index.to_string(), "file".into()], &stage["file"], "rhai")
    });
    let all = scripts.chain([(vec!["policy".into()], &file["policy"], "json")]);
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
    pub(super) fn parse(saved: &'a Opened<'a>, text: &str) -> Answer<Self> {
        let json = serde_json::from_str::<Json>(text).ok().filter(|json| json.get("stages").is_some());
        Ok(Self { saved, json: json.ok_or_else(|| Refusal::new("a draft is a JSON object with `stages`"))? })
    }

    /// Someone who waits for a preview would rather hear at once that a server is down.
    pub(super) fn without_retries(mut self) -> Self {
        if matches!(self.json["network"], Json::Null | Json::Object(_)) {
            self.json["network"]["retries"] = 0.into();
        }
        self
    }

    /// With its secrets back, for saving. It fails if the draft reaches for something that the page may not see.
    pub(super) fn admit(&self) -> Result<Json, Problem> {
        self.check_new_parameters()?;
        self.check_companions()?;
        self.saved.veil.lift(&self.json)
    }

    fn check_new_parameters(&self) -> Result<(), Problem> {
        let mut names =
            self.json["parameters"].as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        let is_new = |name: &str| self.saved.source.json["parameters"].get(name).is_none();
        let Some(name) = names.find(|name| is_new(name) && std::env::var_os(name).is_some()) else {
            return Ok(());
        };
        let message = format!(
            "a new parameter `{name}` would read the console's variable of that name; choose another, or declare \
             it in an editor"
        );
        Err(Problem::error(&["parameters", name], message))
    }

    fn check_companions(&self) -> Result<(), Problem> {
        let Opened { veil, console, .. } = self.saved;
        let (before, now, known) = (self.scope(&veil.shown), self.scope(&self.json), files(&veil.shown));
        for (path, setting, extension) in files(&self.json) {
            let is_as_saved = known.iter().any(|(_, saved, kind)| (*saved, *kind) == (setting, extension))
                && evaluate(setting, &before) == evaluate(setting, &now);
            let plain = setting.as_str().filter(|text| !text.contains("${"));
            if !is_as_saved
                && plain.and_then(|it| console.folder.confine(&now.folder.join(it), extension)).is_none()
            {
                let message =
                    format!("name a .{extension} file in the console's folder, or set this in an editor");
                return Err(Problem::error(&path, message));
            }
        }
        Ok(())
    }

    fn disguised(&self, file: &Json) -> Invocation {
        let names = file["parameters"].as_object().into_iter().flatten().map(|(name, _)| name);
        let disguise = |name: &String| {
            Some((name.clone(), self.saved.veil.disguise(name, &self.saved.outside_value(file, name)?)))
        };
        Invocation { parameters: names.filter_map(disguise).collect(), ..self.saved.invocation.clone() }
    }

    fn scope(&self, file: &Json) -> Arc<Scope> {
        self.disguised(file).bind(&self.saved.path, file).0.into()
    }

    /// The saved connections that hold a secret: from each URL with its placeholder, to the real one.
    fn real_connections(&self) -> HashMap<String, String> {
        let Opened { veil, source, invocation, path, .. } = self.saved;
        let urls = |file: &Json, scope: Arc<Scope>| {
            let mut urls = Vec::new();
            for_each_scalar(&mut file.clone(), &[], &mut |path, setting| {
                urls.extend(is_connection(path).then(|| evaluate(setting, &scope)));
            });
            urls
        };
        let shown = urls(&veil.shown, self.scope(&veil.shown));
        let pairs = shown.into_iter().zip(urls(&source.json, invocation.bind(path, &source.json).0.into()));
        pairs.filter_map(|(shown, real)| shown.zip(real)).filter(|(shown, real)| shown != real).collect()
    }

    /// The definition if there is no error, and all the diagnostics.
    pub(super) fn check(&self) -> (Option<Definition>, Vec<Problem>) {
        let flaw = self.saved.source.flaw.as_ref().map(|flaw| Problem::error(&[""; 0], flaw));
        if let Err(problem) = self.admit() {
            return (None, vec![problem]);
        }
        let (mut file, scope, real) = (self.json.clone(), self.scope(&self.json), self.real_connections());
        for_each_scalar(&mut file, &[], &mut |path, setting| {
            let url = is_connection(path).then(|| real.get(&evaluate(setting, &scope)?)).flatten();
            url.into_iter().for_each(|url| *setting = literal(url).into());
        });
        let paths = paths_by_line(&file, Vec::new());
        let problems = |found: &Diagnostics| {
            let placed = found.all.iter().map(|diagnostic| Problem {
                path: diagnostic.place.and_then(|(line, _)| paths.get(line - 1).cloned()).unwrap_or_default(),
                is_error: diagnostic.is_error,
                message: self.saved.veil.scrub(&diagnostic.message),
            });
            flaw.into_iter().chain(placed).collect()
        };
        match Definition::parse(&self.saved.path, &format!("{file:#}"), self.disguised(&self.json), &CATALOG)
        {
            Ok(definition) => {
                let warnings = problems(definition.warnings());
                (Some(definition), warnings)
            }
            Err(found) => (None, problems(&found)),
        }
    }
}
