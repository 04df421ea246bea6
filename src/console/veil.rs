//! Puts placeholders in the place of a file's secrets for the page, and the secrets back for a save.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::{
    passwords::{self, is_secret_name, looks_like_connection},
    problem::Problem,
};

const PLACEHOLDER_START: &str = "‹secret";
/// A shorter secret would be found in innocent text.
const SHORTEST_SCRUBBED: usize = 4;

pub(super) fn placeholder(label: impl std::fmt::Display) -> String {
    format!("{PLACEHOLDER_START} {label}›")
}

/// Calls `visit` with each value that is no list or object, and the keys and indices that lead to it.
pub(super) fn for_each_scalar(value: &mut Json, path: &[&str], visit: &mut impl FnMut(&[&str], &mut Json)) {
    match value {
        Json::Object(entries) => entries
            .iter_mut()
            .for_each(|(key, inner)| for_each_scalar(inner, &[path, &[key]].concat(), visit)),
        Json::Array(items) => (items.iter_mut().enumerate()).for_each(|(index, inner)| {
            for_each_scalar(inner, &[path, &[&index.to_string()]].concat(), visit)
        }),
        scalar => visit(path, scalar),
    }
}

pub(super) fn is_connection(path: &[&str]) -> bool {
    matches!(path, ["connections", _] | ["connections", _, "url"] | ["stages" | "steps", _, "connection"])
}

fn parameter_at<'a>(path: &[&'a str]) -> Option<&'a str> {
    match path {
        ["parameters", name, ..] | ["environments", _, name, ..] => Some(name),
        _ => None,
    }
}

/// What stays the same of a path when stages or rules change places.
fn place_of(path: &[&str]) -> Vec<String> {
    let step = |step: &&str| if step.parse::<usize>().is_ok() { String::new() } else { (*step).to_owned() };
    if is_connection(path) { Vec::new() } else { path.iter().map(step).collect() }
}

/// An expression with no literal in it gives nothing away.
fn is_reference(text: &str) -> bool {
    let inner = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    inner.is_some_and(|inner| inner.starts_with(char::is_alphabetic) && !inner.contains(['\'', '"', '}']))
}

struct Hidden {
    path: Vec<String>,
    place: Vec<String>,
    shown: Json,
    real: Json,
}

#[derive(Default)]
pub(super) struct Veil {
    /// The file, as the page may have it.
    pub shown: Json,
    hidden: Vec<Hidden>,
    /// The parameters from which a password is made, whatever their names.
    in_passwords: BTreeSet<String>,
    secrets: Vec<String>,
}

impl Veil {
    pub(super) fn over(file: &Json) -> Self {
        let mut in_passwords = BTreeSet::new();
        // A parameter that turns out to be secret may itself be made from others.
        loop {
            let (mut veil, mut shown) = (Self { in_passwords, ..Self::default() }, file.clone());
            let known = veil.in_passwords.len();
            for_each_scalar(&mut shown, &[], &mut |path, value| veil.conceal(path, value));
            veil.in_passwords.retain(|name| file["parameters"].get(name).is_some());
            if veil.in_passwords.len() == known {
                return Self { shown, ..veil };
            }
            in_passwords = veil.in_passwords;
        }
    }

    fn is_secret_parameter(&self, name: &str) -> bool {
        is_secret_name(name) || self.in_passwords.contains(name)
    }

    fn conceal(&mut self, path: &[&str], value: &mut Json) {
        let mut text = match &*value {
            Json::String(text) => text.clone(),
            Json::Number(number) => number.to_string(),
            _ => return,
        };
        let is_secret = match (parameter_at(path), path) {
            (Some(name), _) => self.is_secret_parameter(name) || path.iter().any(|key| is_secret_name(key)),
            // No setting has such a name, but a file with errors opens too.
            (None, [key] | ["stages" | "connections", _, key]) => is_secret_name(key),
            // What a placeholder keeps of an imported stage.
            (None, ["stages", _, "source", .., key]) => is_secret_name(key),
            _ => false,
        };
        let ranges = if is_secret || text.contains(PLACEHOLDER_START) {
            std::iter::once(0..text.len()).collect()
        } else if is_connection(path) || parameter_at(path).is_some() || looks_like_connection(&text) {
            passwords::find(&text)
        } else {
            return;
        };
        let known = self.secrets.len();
        for range in ranges.into_iter().rev().filter(|range| !range.is_empty()) {
            let secret = &text[range.clone()];
            if secret.contains("${") {
                let words = secret.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
                self.in_passwords.extend(words.map(str::to_owned));
            }
            if !is_reference(secret) {
                self.secrets.push(secret.to_owned());
                text.replace_range(range, &placeholder(self.secrets.len()));
            }
        }
        if self.secrets.len() > known {
            let real = std::mem::replace(value, text.into());
            let (place, path) = (place_of(path), path.iter().map(|step| (*step).to_owned()).collect());
            self.hidden.push(Hidden { path, place, shown: value.clone(), real });
        }
    }

    /// The draft with its secrets. Each returns only to the kind of setting that it came from, in the same text.
    pub(super) fn lift(&self, draft: &Json) -> Result<Json, Problem> {
        let (mut real, mut restored, mut fault) = (draft.clone(), Vec::new(), None);
        for_each_scalar(&mut real, &[], &mut |path, value| {
            if !value.as_str().is_some_and(|text| text.contains(PLACEHOLDER_START)) {
                return;
            }
            match self.hidden.iter().find(|hidden| hidden.shown == *value && hidden.place == place_of(path)) {
                Some(hidden) => {
                    *value = hidden.real.clone();
                    restored.push(path.iter().map(|step| (*step).to_owned()).collect::<Vec<_>>());
                }
                None => {
                    let message = "a hidden secret cannot be moved, nor the text around it changed; undo that, \
                                   or type the secret in the place of its placeholder";
                    fault = Some(Problem::error(path, message));
                }
            }
        });
        let next = Self::over(&real);
        let exposed = restored.iter().find(|path| next.hidden.iter().all(|hidden| hidden.path != **path));
        let message = "this value is hidden since a password is made from it, and would now be shown; \
                       remove it too, or type a new one";
        fault.or(exposed.map(|path| Problem::error(path, message))).map_or(Ok(real), Err)
    }

    /// Does the same for a parameter's value that comes from outside the file.
    pub(super) fn disguise(&self, name: &str, value: &str) -> String {
        let mut text = value.to_owned();
        self.secrets_in(name, value)
            .into_iter()
            .rev()
            .for_each(|at| text.replace_range(at, &placeholder(name)));
        text
    }

    fn secrets_in(&self, name: &str, value: &str) -> Vec<std::ops::Range<usize>> {
        if self.is_secret_parameter(name) {
            std::iter::once(0..value.len()).collect()
        } else {
            passwords::find(value)
        }
    }

    /// Adds the secrets of a parameter or a variable to those that are scrubbed.
    pub(super) fn learn(&mut self, name: &str, value: &str) {
        let found = self.secrets_in(name, value);
        self.secrets.extend(found.into_iter().map(|range| value[range].to_owned()));
        // The longest first, in case one holds another.
        self.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    /// The last line of defence, for messages and record values.
    pub(super) fn scrub(&self, text: &str) -> String {
        let secrets = self.secrets.iter().filter(|secret| secret.len() >= SHORTEST_SCRUBBED);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, &format!("{PLACEHOLDER_START}›")))
    }
}
