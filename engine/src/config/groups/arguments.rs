//! Gives a group's parameters their values. An argument is evaluated once, where it is written, and the group's
//! expressions see only the result.

use std::sync::Arc;

use pipeline_config::{Findings, Pointer};
use pipeline_data::{Value, did_you_mean};
use pipeline_expression::{Scope, Template};
use serde_json::Value as Json;

use super::settings::{GroupFile, GroupSettings};
use crate::config::parameters::{check_parameter_name, reads_any};

/// Groups in groups could otherwise double an argument at each level.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

/// What the expressions of one file can see.
#[derive(Clone)]
pub(crate) struct Bindings {
    pub scope: Arc<Scope>,
    /// The parameters that have no value, for a reason that has been reported.
    pub unset: Vec<String>,
}

/// One use of a group file.
pub(super) struct GroupUse<'a> {
    pub name: &'a str,
    pub settings: &'a GroupSettings,
    pub at: &'a Pointer,
    pub file: &'a GroupFile,
    pub file_at: &'a Pointer,
}

impl GroupUse<'_> {
    /// Adds the group's parameters to `scope`, which has none of those of the using file.
    pub(super) fn bind(&self, outer: &Bindings, scope: Scope, findings: &mut Findings) -> Bindings {
        let Self { name: group, settings, file, .. } = self;
        let at = self.at.join("parameters");
        for name in settings.parameters.keys().filter(|name| !file.parameters.contains_key(*name)) {
            let hint = did_you_mean(name, file.parameters.keys().map(String::as_str));
            let message = format!("stage `{group}`: {} has no parameter `{name}`{hint}", settings.file.0);
            findings.error(&at.join(name), message);
        }
        let mut inner = Bindings { scope: Arc::new(scope), unset: Vec::new() };
        for (name, default) in &file.parameters {
            let declared_at = self.file_at.join("parameters").join(name);
            if !check_parameter_name(name, &declared_at, findings) {
                continue;
            }
            let argument = match settings.parameters.get(name).filter(|given| !given.is_null()) {
                Some(given) => Argument::of(given, outer, &at.join(name), findings),
                None if default.is_null() => {
                    let message = format!(
                        "stage `{group}`: the group's parameter `{name}` needs a value under `parameters`"
                    );
                    findings.error(&at, message);
                    None
                }
                None => Argument::of(default, &inner, &declared_at, findings),
            };
            if argument.is_none() {
                inner.unset.push(name.clone());
            }
            let Argument { value, is_from_data } = argument.unwrap_or_default();
            let scope = Arc::make_mut(&mut inner.scope);
            scope.from_data.extend(is_from_data.then(|| name.clone()));
            scope.names.insert(name.clone(), value);
        }
        inner
    }
}

#[derive(Default)]
struct Argument {
    value: Value<'static>,
    is_from_data: bool,
}

impl Argument {
    fn of(given: &Json, bindings: &Bindings, at: &Pointer, findings: &mut Findings) -> Option<Self> {
        let mut is_from_data = false;
        let value = evaluate(given, bindings, at, &mut is_from_data, findings)?;
        let text = value.borrowed().into_text();
        let fault = if text.len() > MAX_ARGUMENT_BYTES {
            "is larger than 1 MiB"
        } else if text.trim_start().starts_with(['[', '{']) && text.contains("${") {
            // A list or an object may become a whole setting, whose texts would then be compiled.
            "is a list or an object whose value holds `${`, which the group could take for an expression"
        } else {
            drop(text);
            return Some(Self { value, is_from_data });
        };
        findings.error(at, format!("the parameter `{}` {fault}", at.key()));
        None
    }
}

/// Evaluates the `${...}` in every text, at any depth.
fn evaluate(
    given: &Json,
    bindings: &Bindings,
    at: &Pointer,
    is_from_data: &mut bool,
    findings: &mut Findings,
) -> Option<Value<'static>> {
    let mut inner = |item| evaluate(item, bindings, at, is_from_data, findings);
    match given {
        Json::Array(items) => items.iter().map(inner).collect::<Option<_>>().map(Value::List),
        Json::Object(entries) => {
            let entries = entries.iter().map(|(key, item)| Some((key.clone(), inner(item)?)));
            entries.collect::<Option<_>>().map(Value::Map)
        }
        Json::String(text) if reads_any(text, &bindings.scope, &bindings.unset) => None,
        Json::String(text) => {
            *is_from_data |= bindings.scope.is_from_data(text);
            Template::evaluate_once(text, &bindings.scope).map_err(|cause| findings.error(at, cause)).ok()
        }
        constant => Some(Value::from_json(constant.clone())),
    }
}
