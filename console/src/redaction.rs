//! Replaces a file's secrets by placeholders for the page, and puts the secrets back for a save.
//!
//! A setting's type decides what is secret. The detector's guesses apply to values that have no type, and to any text
//! that looks like a connection.

use std::{collections::BTreeSet, ops::Range};

use pipeline_config::{
    SettingType,
    secrets::{NameKind, TextKind, find_secrets, is_secret_name, looks_like_connection},
};
use serde_json::Value as Json;

use crate::{
    error::Problem,
    schemas::{Schemas, Setting},
};

const PLACEHOLDER_START: &str = "‹secret";
/// A shorter secret is not scrubbed from messages, since it would be found in innocent text.
const MIN_SCRUBBED_BYTES: usize = 4;

/// A setting in which a placeholder stands for a secret.
struct RedactedSetting {
    path: Vec<String>,
    kind: SettingType,
    redacted: Json,
    real: Json,
}

#[derive(Default)]
pub(crate) struct SecretRedactor {
    /// The file with placeholders, as the page may have it.
    pub redacted_file: Json,
    settings: Vec<RedactedSetting>,
    /// The parameters from which a secret is made. They are secret too, whatever their names.
    secret_parameters: BTreeSet<String>,
    secrets: Vec<String>,
}

impl SecretRedactor {
    pub(crate) fn new(file: &Json, schemas: &Schemas) -> Self {
        let settings = schemas.settings(file);
        let mut secret_parameters = BTreeSet::new();
        // A parameter that turns out to be secret may itself be made from others, so repeat until no more are found.
        loop {
            let known = secret_parameters.len();
            let mut redactor = Self { redacted_file: file.clone(), secret_parameters, ..Self::default() };
            for setting in &settings {
                redactor.redact(setting);
            }
            redactor.secret_parameters.retain(|name| file["parameters"].get(name).is_some());
            if redactor.secret_parameters.len() == known {
                return redactor;
            }
            secret_parameters = redactor.secret_parameters;
        }
    }

    pub(crate) fn secrets(&self) -> &[String] {
        &self.secrets
    }

    pub(crate) fn secret_parameters(&self) -> impl Iterator<Item = &str> {
        self.secret_parameters.iter().map(String::as_str)
    }

    fn secrets_in_parameter(&self, name: &str, value: &str) -> Vec<Range<usize>> {
        if is_secret_name(name, NameKind::Parameter) || self.secret_parameters.contains(name) {
            whole(value)
        } else {
            find_secrets(value, TextKind::Connection)
        }
    }

    fn secrets_in_setting(&self, Setting { path, kind, .. }: &Setting<'_>, text: &str) -> Vec<Range<usize>> {
        let is_secret_key = |key: &String| is_secret_name(key, NameKind::Parameter);
        let has_secret_name = match kind {
            SettingType::Untyped | SettingType::Unknown if parameter_name(path).is_some() => {
                path.iter().any(is_secret_key)
            }
            SettingType::Untyped | SettingType::Unknown => {
                path.iter().rfind(|step| !is_index(step)).is_some_and(is_secret_key)
            }
            _ => false,
        };
        // Text that already looks like a placeholder is hidden too, so that a save cannot mistake it for one.
        if *kind == SettingType::Secret || has_secret_name || text.contains(PLACEHOLDER_START) {
            whole(text)
        } else if let Some(name) = parameter_name(path) {
            self.secrets_in_parameter(name, text)
        } else if matches!(kind, SettingType::Connection | SettingType::Unknown)
            || looks_like_connection(text)
        {
            find_secrets(text, TextKind::Connection)
        } else {
            // In other text, `token = 1` is more likely a line of a script.
            Vec::new()
        }
    }

    fn redact(&mut self, setting: &Setting<'_>) {
        let mut text = match setting.value {
            Json::String(text) => text.clone(),
            Json::Number(number) => number.to_string(),
            _ => return,
        };
        let known = self.secrets.len();
        for range in
            self.secrets_in_setting(setting, &text).into_iter().rev().filter(|range| !range.is_empty())
        {
            let secret = &text[range.clone()];
            if secret.contains("${") {
                let words = secret.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
                self.secret_parameters.extend(words.map(str::to_owned));
            }
            if !is_reference(secret) {
                self.secrets.push(secret.to_owned());
                text.replace_range(range, &placeholder(self.secrets.len()));
            }
        }
        if self.secrets.len() > known {
            let redacted = Json::from(text);
            setting.replace_in(&mut self.redacted_file, redacted.clone());
            let Setting { path, kind, value } = setting;
            self.settings.push(RedactedSetting {
                path: path.clone(),
                kind: *kind,
                redacted,
                real: (*value).clone(),
            });
        }
    }

    /// The draft with its secrets put back. A secret returns only to the same sort of setting that it came from, with
    /// the same text around it, and only if it would be hidden again.
    pub(crate) fn restore(&self, draft: &Json, schemas: &Schemas) -> Result<Json, Problem> {
        let mut real = draft.clone();
        let mut with_placeholders = schemas.settings(draft);
        with_placeholders
            .retain(|setting| setting.value.as_str().is_some_and(|text| text.contains(PLACEHOLDER_START)));
        for setting in &with_placeholders {
            let Some(original) = self.settings.iter().find(|original| original.may_return_to(setting)) else {
                let message = "a hidden secret cannot be moved, nor the text around it changed; undo that, \
                               or type the secret in the place of its placeholder";
                return Err(Problem::error(&setting.path, message));
            };
            setting.replace_in(&mut real, original.real.clone());
        }
        let after_save = Self::new(&real, schemas);
        let is_exposed =
            |setting: &&Setting<'_>| after_save.settings.iter().all(|hidden| hidden.path != setting.path);
        if let Some(exposed) = with_placeholders.iter().find(is_exposed) {
            let message = "this value is hidden since a password is made from it, and would now be shown; \
                           remove it too, or type a new one";
            return Err(Problem::error(&exposed.path, message));
        }
        Ok(real)
    }

    /// Puts placeholders in a parameter's value that comes from outside the file.
    pub(crate) fn redact_parameter(&self, name: &str, value: &str) -> String {
        let mut text = value.to_owned();
        for range in self.secrets_in_parameter(name, value).into_iter().rev() {
            text.replace_range(range, &placeholder(name));
        }
        text
    }

    /// Adds the secrets in a parameter or an environment variable to those that [`Self::scrub`] removes.
    pub(crate) fn add_secrets_of(&mut self, name: &str, value: &str) {
        let found = self.secrets_in_parameter(name, value);
        self.add_secrets(found.into_iter().map(|range| value[range].to_owned()));
    }

    pub(crate) fn add_secrets(&mut self, secrets: impl IntoIterator<Item = String>) {
        self.secrets.extend(secrets);
        // The longest goes first, in case one secret holds another.
        self.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    /// Removes every known secret from a message or a record's value. This is the last line of defence.
    pub(crate) fn scrub(&self, text: &str) -> String {
        let secrets = self.secrets.iter().filter(|secret| secret.len() >= MIN_SCRUBBED_BYTES);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, &format!("{PLACEHOLDER_START}›")))
    }
}

impl RedactedSetting {
    /// A connection may move to any other connection setting. Any other value must keep its path, apart from the
    /// indices, which change when stages or rules are reordered.
    fn may_return_to(&self, setting: &Setting<'_>) -> bool {
        let is_same_step = |(old, new): (&String, &String)| old == new || (is_index(old) && is_index(new));
        let has_same_path =
            self.path.len() == setting.path.len() && self.path.iter().zip(&setting.path).all(is_same_step);
        let are_connections = self.kind == SettingType::Connection && setting.kind == SettingType::Connection;
        self.redacted == *setting.value && (has_same_path || are_connections)
    }
}

fn placeholder(label: impl std::fmt::Display) -> String {
    format!("{PLACEHOLDER_START} {label}›")
}

fn whole(text: &str) -> Vec<Range<usize>> {
    std::iter::once(0..text.len()).collect()
}

fn is_index(step: &str) -> bool {
    step.parse::<usize>().is_ok()
}

/// The parameter whose default, or whose value for an environment, lies at this path.
fn parameter_name(path: &[String]) -> Option<&str> {
    match path.first()?.as_str() {
        "parameters" => path.get(1),
        "environments" => path.get(2),
        _ => None,
    }
    .map(String::as_str)
}

/// Whether the text is one expression with no string literal in it, which gives nothing away.
fn is_reference(text: &str) -> bool {
    let inner = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    inner.is_some_and(|inner| inner.starts_with(char::is_alphabetic) && !inner.contains(['\'', '"', '}']))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::schemas::made_up::schemas;

    /// No name in it suggests a secret, except that of `token_field`, which is none.
    fn file() -> Json {
        json!({
            "parameters": {"WORD": "hunter-word", "TOPIC": "orders"},
            "stages": [{
                "name": "read",
                "type": "queue",
                "brokers": [
                    {"address": "host=a;pwd=hunter-address", "handshake": "hunter-handshake"},
                    {"address": "host=b", "handshake": "${WORD}"},
                ],
                "headers": {"x/y": "hunter-header"},
                "topic": "${TOPIC}",
                "token_field": "id",
            }],
        })
    }

    #[test]
    fn the_secrets_of_a_new_stage_type_are_found_from_its_schema() {
        let redactor = SecretRedactor::new(&file(), &schemas());
        let mut expected = file();
        for (pointer, text) in [
            ("/parameters/WORD", "‹secret 1›"),
            ("/stages/0/brokers/0/address", "host=a;pwd=‹secret 2›"),
            ("/stages/0/brokers/0/handshake", "‹secret 3›"),
            ("/stages/0/headers/x~1y", "‹secret 4›"),
        ] {
            *expected.pointer_mut(pointer).unwrap() = text.into();
        }
        assert_eq!(redactor.redacted_file, expected);
        assert_eq!(redactor.scrub("refused hunter-handshake"), "refused ‹secret›");
        assert_eq!(redactor.restore(&expected, &schemas()).ok(), Some(file()));
    }

    #[test]
    fn a_typed_secret_cannot_move_to_a_plain_setting() {
        let redactor = SecretRedactor::new(&file(), &schemas());
        let mut draft = redactor.redacted_file.clone();
        draft["stages"][0]["topic"] = draft["stages"][0]["brokers"][0]["handshake"].clone();
        assert_eq!(redactor.restore(&draft, &schemas()).unwrap_err().path, ["stages", "0", "topic"]);
    }

    #[test]
    fn a_misspelt_type_still_hides_its_passwords_and_can_be_corrected() {
        let stage = |kind| json!({"stages": [{"type": kind, "brokers": [{"address": "pwd=hunter"}], "password": "hunter"}]});
        let redactor = SecretRedactor::new(&stage("qeueu"), &schemas());
        let mut draft = redactor.redacted_file.clone();
        assert!(!draft.to_string().contains("hunter"), "{draft}");
        draft["stages"][0]["type"] = "queue".into();
        assert_eq!(redactor.restore(&draft, &schemas()).ok(), Some(stage("queue")));
    }

    #[test]
    fn a_step_has_its_connection_redacted() {
        let job = json!({"steps": [{"name": "a", "sql": "x; token = 1", "connection": "pwd=hunter"}]});
        assert_eq!(
            SecretRedactor::new(&job, &schemas()).redacted_file["steps"][0],
            json!({"name": "a", "sql": "x; token = 1", "connection": "pwd=‹secret 1›"})
        );
    }
}
