//! Gives each declared parameter its value for this run.

use std::{path::Path, sync::Arc};

use pipeline_api::Environment;
use pipeline_config::{Findings, Pointer};
use pipeline_data::{Value, did_you_mean};
use pipeline_expression::{Scope, Template};
use serde_json::{Map, Value as Json};

use crate::config::invocation::{Invocation, scope_of};

impl Invocation {
    /// Returns the scope that the settings of a file at `path` would see, and the required parameters that have no
    /// value.
    pub fn bind(&self, path: &Path, file: &Json) -> (Scope, Vec<String>) {
        let mut scope = scope_of(path, file, self);
        let unset = bind_parameters(file, self, &mut scope, &mut Findings::default());
        (scope, unset)
    }
}

/// Adds `ENV` and the parameters to the scope, and returns the required parameters that have no value.
///
/// A value comes from the first of these that has one: `-p`, the job, `environments`, a variable of the process, and
/// the default.
pub(crate) fn bind_parameters(
    file: &Json,
    invocation: &Invocation,
    scope: &mut Scope,
    findings: &mut Findings,
) -> Vec<String> {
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
    let mut overrides = None;
    for (name, values) in file["environments"].as_object().unwrap_or(&no_entries) {
        let at = Pointer::default().join("environments").join(name);
        match name.parse::<Environment>() {
            Ok(environment) if environment == invocation.environment => {
                overrides = Some((values, at.clone()))
            }
            Ok(_) => {}
            Err(cause) => findings.error(&at, cause),
        }
        for name in
            values.as_object().unwrap_or(&no_entries).keys().filter(|name| !declared.contains_key(*name))
        {
            findings.error(&at.join(name), undeclared(name));
        }
    }

    scope.names.insert("ENV".into(), invocation.environment.name().into());
    let mut unset = Vec::new();
    for (name, default) in declared {
        let at = at.join(name);
        let is_identifier = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|character| character.is_alphanumeric() || character == '_');
        if name == "ENV" || !is_identifier {
            findings.error(
                &at,
                format!(
                    "`{name}` cannot be a parameter: use letters, digits and `_`, and leave ENV to --env"
                ),
            );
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
            evaluate(value, &at, scope, findings)
        } else if let Ok(text) = std::env::var(name) {
            Some(text.into())
        } else if is_required {
            findings.error(
                &at,
                format!(
                    "the parameter `{name}` needs a value; pass -p {name}=VALUE, or set the variable {name}"
                ),
            );
            None
        } else {
            evaluate(default, &at, scope, findings)
        };
        if value.is_none() {
            unset.push(name.clone());
        }
        scope.names.insert(name.clone(), value.unwrap_or_default());
    }
    unset
}

fn evaluate(value: &Json, at: &Pointer, scope: &Scope, findings: &mut Findings) -> Option<Value<'static>> {
    match value {
        Json::String(text) => Template::evaluate_once(text, &Arc::new(scope.clone()))
            .map_err(|cause| findings.error(at, cause))
            .ok(),
        other => Some(Value::from_json(other.clone())),
    }
}
