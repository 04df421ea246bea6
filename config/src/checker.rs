//! Checks settings against the JSON Schema made from their struct, and evaluates the `${...}` in them. Unlike serde,
//! the checker goes on after a fault, so that the user sees all the faults at once.

use std::sync::Arc;

use pipeline_data::{Value, did_you_mean, nearest};
use pipeline_expression::{Scope, Template};
use serde_json::{Map, Value as Json};

use crate::{
    document::{Findings, Pointer},
    schema::{REMARKS, alternatives},
};

pub struct Checker<'a> {
    pub scope: &'a Arc<Scope>,
    /// The required parameters that were not given. A setting that uses one is skipped without an error of its own,
    /// since the missing parameter is reported once elsewhere.
    pub unset: &'a [String],
    pub findings: &'a mut Findings,
}

fn types(schema: &Json) -> Vec<&str> {
    match &schema["type"] {
        Json::Array(names) => names.iter().filter_map(Json::as_str).collect(),
        name => name.as_str().into_iter().collect(),
    }
}

fn has_type(value: &Json, name: &str) -> bool {
    match value {
        Json::Null => name == "null",
        Json::Bool(_) => name == "boolean",
        Json::Number(number) => {
            name == "number" || (name == "integer" && (number.is_i64() || number.is_u64()))
        }
        Json::String(_) => name == "string",
        Json::Array(_) => name == "array",
        Json::Object(_) => name == "object",
    }
}

fn describe_type(name: &str) -> &str {
    match name {
        "boolean" => "true or false",
        "integer" => "a whole number",
        "number" => "a number",
        "string" => "text",
        "array" => "a list",
        "object" => "an object, in braces",
        other => other,
    }
}

impl Checker<'_> {
    /// The settings with their expressions evaluated, or `None` if they cannot be used.
    pub fn check(&mut self, value: &Json, schema: &Json, at: &Pointer) -> Option<Json> {
        let before = self.findings.error_count();
        let checked = self.walk(value, schema, at, true);
        // Callers skip a setting that cannot be used, so there must always be an error for it: it could be a mask's
        // rule.
        if checked.is_none() && self.unset.is_empty() && self.findings.error_count() == before {
            self.findings.error(at, format!("`{}` cannot be used", at.key()));
        }
        checked
    }

    fn walk(&mut self, value: &Json, schema: &Json, at: &Pointer, evaluate: bool) -> Option<Json> {
        let options = alternatives(schema);
        let allowed: Vec<&str> = options.iter().flat_map(|option| types(option)).collect();
        if options.iter().any(|option| types(option).is_empty() && option["format"] == "formula")
            || allowed.is_empty()
        {
            return Some(value.clone());
        }
        if let Json::String(text) = value
            && evaluate
            && !options.iter().any(|option| matches!(option["format"].as_str(), Some("formula" | "verbatim")))
        {
            let value = self.evaluate(text, &allowed, at)?;
            return self.walk(&value, schema, at, false);
        }
        let fitting: Vec<&Json> = options
            .into_iter()
            .filter(|option| types(option).iter().any(|name| has_type(value, name)))
            .collect();
        let Some(schema) = fitting.first() else {
            let mut wanted: Vec<&str> =
                allowed.into_iter().filter(|name| *name != "null").map(describe_type).collect();
            wanted.dedup();
            self.findings.error(at, format!("`{}` must be {}", at.key(), wanted.join(" or ")));
            return None;
        };
        match value {
            Json::Object(entries) => self.object(entries, schema, at, evaluate),
            Json::Array(items) => {
                let walk = |(index, item)| self.walk(item, &schema["items"], &at.join(index), evaluate);
                let items: Vec<Option<Json>> = items.iter().enumerate().map(walk).collect();
                items.into_iter().collect()
            }
            Json::String(text) => self.choice(text, &fitting, at),
            Json::Number(number) => self.within_bounds(number.as_f64(), schema, at).then(|| value.clone()),
            _ => Some(value.clone()),
        }
    }

    fn evaluate(&mut self, text: &str, allowed: &[&str], at: &Pointer) -> Option<Json> {
        let uses_unset = |template: Template| template.names().iter().any(|name| self.unset.contains(name));
        if !self.unset.is_empty() && Template::compile(text, self.scope).is_ok_and(uses_unset) {
            return None;
        }
        let value =
            Template::evaluate_once(text, self.scope).map_err(|cause| self.findings.error(at, cause)).ok()?;
        let structured = matches!(value, Value::List(_) | Value::Map(_));
        let text = value.into_text();
        // A parameter from the command line is text, even where a flag or a number is wanted.
        let parsed =
            serde_json::from_str(&if structured { text.to_string() } else { text.to_lowercase() }).ok();
        let wanted = |parsed: &Json| allowed.iter().any(|name| has_type(parsed, name));
        let parsed = parsed.filter(|parsed| structured || (!allowed.contains(&"string") && wanted(parsed)));
        Some(parsed.unwrap_or_else(|| text.into()))
    }

    fn choice(&mut self, text: &str, options: &[&Json], at: &Pointer) -> Option<Json> {
        let mut choices = Vec::new();
        for option in options {
            match (option["enum"].as_array(), option["const"].as_str()) {
                (None, None) => return Some(text.into()),
                (listed, single) => {
                    choices.extend(listed.into_iter().flatten().filter_map(Json::as_str).chain(single))
                }
            }
        }
        let found =
            choices.iter().find(|choice| choice.eq_ignore_ascii_case(text)).map(|choice| (*choice).into());
        if found.is_none() {
            self.findings
                .error(at, format!("`{}` cannot be `{text}`{}", at.key(), did_you_mean(text, choices)));
        }
        found
    }

    fn within_bounds(&mut self, number: Option<f64>, schema: &Json, at: &Pointer) -> bool {
        let broken = match (number, schema["minimum"].as_f64(), schema["maximum"].as_f64()) {
            (None, ..) => "a number of at most 308 digits".into(),
            (Some(number), Some(min), _) if number < min => format!("at least {min}"),
            (Some(number), _, Some(max)) if number > max => format!("at most {max}"),
            _ => return true,
        };
        self.findings.error(at, format!("`{}` must be {broken}", at.key()));
        false
    }

    fn object(
        &mut self,
        entries: &Map<String, Json>,
        schema: &Json,
        at: &Pointer,
        evaluate: bool,
    ) -> Option<Json> {
        let known = || schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        let is_closed = schema["additionalProperties"] == false;
        let (mut checked, mut usable, mut misspelt) = (Map::new(), true, Vec::new());
        for (key, value) in entries {
            let at = at.join(key);
            match schema["properties"].get(key) {
                None if is_closed && REMARKS.contains(&key.as_str()) => {}
                None if is_closed => {
                    self.findings.error(&at, format!("unknown key `{key}`{}", did_you_mean(key, known())));
                    misspelt.extend(nearest(key, known()));
                    // An object with a misspelt key is not checked further, since those errors would only be noise.
                    usable &= nearest(key, known()).is_none();
                }
                property => {
                    match self.walk(value, property.unwrap_or(&schema["additionalProperties"]), &at, evaluate)
                    {
                        Some(value) => _ = checked.insert(key.clone(), value),
                        None => usable = false,
                    }
                }
            }
        }
        for key in schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str) {
            if !entries.contains_key(key) && !misspelt.contains(&key) {
                self.findings.error(at, format!("`{key}` is missing"));
                usable = false;
            }
        }
        usable.then_some(Json::Object(checked))
    }
}
