//! Gives each declared parameter its value for this run.

use std::{path::Path, sync::Arc};

use pipeline_config::{Findings, Pointer};
use pipeline_data::{Value, did_you_mean};
use pipeline_expression::{Scope, Template};
use serde_json::{Map, Value as Json};

use crate::config::{
    environments::check_environments,
    invocation::{Invocation, scope_of},
};

/// The parameters that have no value.
#[derive(Default)]
pub(crate) struct Unset {
    /// Those that were to be given one.
    required: Vec<String>,
    /// These, the faulty ones, and those that are made from either.
    pub all: Vec<String>,
}

impl Invocation {
    /// Returns the scope that the settings of a file at `path` would see, and the required parameters that have no
    /// value.
    pub fn bind(&self, path: &Path, file: &Json) -> (Scope, Vec<String>) {
        let mut scope = scope_of(path, file, self);
        let unset = bind_parameters(file, self, &mut scope, &mut Findings::default());
        (scope, unset.required)
    }
}

/// Adds `ENV` and the parameters to the scope.
///
/// A value comes from the first of these that has one: `-p`, the job, `environments`, a variable of the process, and
/// the default.
pub(crate) fn bind_parameters(
    file: &Json,
    invocation: &Invocation,
    scope: &mut Scope,
    findings: &mut Findings,
) -> Unset {
    let no_entries = Map::new();
    let declared = file["parameters"].as_object().unwrap_or(&no_entries);
    let at = Pointer::default().join("parameters");
    let undeclared = |name: &str| {
        format!(
            "`{name}` is not declared under `parameters`{}",
            did_you_mean(name, declared.keys().map(String::as_str))
        )
    };
    for (name, _) in invocation.parameters.iter().filter(|(name, _)| !declared.contains_key(name)) {
        let hint = if name == "ENV" { " (the environment is set with --env)" } else { "" };
        findings.error(&at, format!("-p: {}{hint}", undeclared(name)));
    }
    let overrides = check_environments(file, invocation, findings)
        .map(|name| (&file["environments"][name], Pointer::default().join("environments").join(name)));
    for (name, values) in file["environments"].as_object().unwrap_or(&no_entries) {
        let at = Pointer::default().join("environments").join(name);
        for name in
            values.as_object().unwrap_or(&no_entries).keys().filter(|name| !declared.contains_key(*name))
        {
            findings.error(&at.join(name), undeclared(name));
        }
    }

    scope.names.insert("ENV".into(), invocation.environment.name().into());
    let mut unset = Unset::default();
    for (name, default) in declared {
        let at = at.join(name);
        if !check_parameter_name(name, &at, findings) {
            continue;
        }
        // Only the file's own values are templates: text from outside, such as a password, stays as it is.
        let given = invocation
            .parameters
            .iter()
            .rfind(|(given, _)| given == name)
            .map(|(_, text)| text.clone().into());
        let inherited = invocation.inherited.get(name);
        let given = given.or_else(|| Some(inherited?.value.clone()));
        let for_environment =
            overrides.as_ref().and_then(|(values, at)| Some((values.get(name)?, at.join(name))));
        let in_file = for_environment.as_ref().map_or(default, |(value, _)| value);
        let is_from_data = match inherited {
            Some(inherited) => inherited.is_from_data,
            None => in_file.as_str().is_some_and(|template| scope.is_from_data(template)),
        };
        if is_from_data {
            scope.from_data.push(name.clone());
        }
        // A `null` under `environments` makes the parameter required in that environment.
        let is_required = in_file.is_null();
        let value = if given.is_some() {
            given
        } else if let Some((value, at)) = for_environment.filter(|(value, _)| !value.is_null()) {
            evaluate(value, &at, scope, &unset, findings)
        } else if let Ok(text) = std::env::var(name) {
            Some(text.into())
        } else if is_required {
            findings.error(
                &at,
                format!(
                    "the parameter `{name}` needs a value; pass -p {name}=VALUE, or set the variable {name}"
                ),
            );
            unset.required.push(name.clone());
            None
        } else {
            evaluate(default, &at, scope, &unset, findings)
        };
        if value.is_none() {
            unset.all.push(name.clone());
        }
        scope.names.insert(name.clone(), value.unwrap_or_default());
    }
    unset
}

/// Reports a name that no parameter may have.
pub(super) fn check_parameter_name(name: &str, at: &Pointer, findings: &mut Findings) -> bool {
    let is_fit = name != "ENV"
        && name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_alphanumeric() || character == '_');
    if !is_fit {
        findings.error(
            at,
            format!("`{name}` cannot be a parameter: use letters, digits and `_`, and leave ENV to --env"),
        );
    }
    is_fit
}

/// Whether a template reads one of these parameters.
pub(super) fn reads_any(template: &str, scope: &Arc<Scope>, names: &[String]) -> bool {
    let reads = |template: Template| template.names().iter().any(|name| names.contains(name));
    !names.is_empty() && Template::compile(template, scope).is_ok_and(reads)
}

fn evaluate(
    value: &Json,
    at: &Pointer,
    scope: &Scope,
    unset: &Unset,
    findings: &mut Findings,
) -> Option<Value<'static>> {
    let Json::String(text) = value else { return Some(Value::from_json(value.clone())) };
    let scope = Arc::new(scope.clone());
    if reads_any(text, &scope, &unset.all) {
        return None;
    }
    Template::evaluate_once(text, &scope).map_err(|cause| findings.error(at, cause)).ok()
}
