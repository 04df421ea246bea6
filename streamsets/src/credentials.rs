//! Takes every credential out of an export, and leaves a parameter in its place.

use pipeline_config::secrets::{NameKind, TextKind, find_secrets, is_secret_name};
use pipeline_expression::{Piece, pieces};
use regex::{Captures, Regex, regex};
use serde_json::{Map, Value as Json};

use crate::{
    Export, connection,
    expressions::{self, token_pattern},
    names,
    parameters::Parameters,
    settings::{is_blank, is_named, is_user_setting, plain},
};

/// The calls by which Data Collector fetches a value from outside the pipeline, with the name of that value.
fn fetching_call() -> &'static Regex {
    regex!(
        r#"(?:credential:get\w*\(\s*(?:["'][^"']*["']\s*,\s*){2}|runtime:(?:conf|loadResource\w*)\(\s*)["']([^"']+)["'][^()]*\)"#
    )
}

/// Sample records are data, whatever their fields are called.
const DATA_SETTINGS: [&str; 2] = ["rawData", "values"];

/// The stage, constant or description in which a credential was found.
struct Owner {
    /// How the report refers to the owner.
    place: String,
    /// The start of the names of the owner's parameters.
    prefix: String,
    /// Stages with the same server share their parameters.
    server: String,
}

struct Extractor {
    parameters: Parameters,
    /// Each password, key or token that was found, with its parameter.
    known: Vec<(String, String)>,
}

pub(crate) fn extract(export: &mut Export) -> Parameters {
    let mut extractor = Extractor { parameters: Parameters::of(&export.configuration), known: Vec::new() };
    let owner = |name: &str| Owner { place: format!("`{name}`"), prefix: name.into(), server: name.into() };
    for stage in &mut export.stages {
        let url =
            stage.configuration.iter().find(|(key, url)| is_named(key, "connectionString") && !is_blank(url));
        let mut owner = owner(&stage.name);
        if let Some((_, url)) = url {
            owner.server = extractor.parameters.constants().expand(&plain(url));
            owner.prefix = connection::name_for(&owner.server);
        }
        for (key, value) in stage.configuration.iter_mut().filter(|(key, _)| !is_data(key)) {
            extractor.visit_setting(key, value, &owner);
        }
        stage.description = extractor.replace_embedded(&stage.description, &owner);
    }
    export.description = extractor.replace_embedded(&export.description, &owner("description"));
    for (name, default) in extractor.parameters.defaults() {
        if is_secret_name(&name, NameKind::ImportedSetting) {
            extractor.withhold(&name, true);
        } else if extractor.parameters.has_default(&name) {
            let default = extractor.template(&default, &owner(&name));
            extractor.parameters.set_default(&name, default);
        }
    }

    // A known secret may be repeated elsewhere, where nothing around it gives it away.
    extractor.known.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));
    for stage in &mut export.stages {
        for (key, value) in stage.configuration.iter_mut().filter(|(key, _)| !is_data(key)) {
            let is_script = key.to_lowercase().ends_with("script");
            expressions::each_text(value, &mut |text| *text = extractor.replace_known(text, is_script));
        }
        stage.description = extractor.replace_known(&stage.description, false);
    }
    export.description = extractor.replace_known(&export.description, false);
    for (name, default) in extractor.parameters.defaults() {
        let default = extractor.replace_known(&default, false);
        extractor.parameters.set_default(&name, default);
    }
    extractor.parameters
}

/// A driver's property, such as `fs.azure.account.key.HOST`, may say what it is in any of its parts.
fn is_secret_property(name: &str) -> bool {
    [name, &name.replace('.', "_")].into_iter().any(|name| is_secret_name(name, NameKind::ImportedSetting))
}

fn is_data(key: &str) -> bool {
    DATA_SETTINGS.iter().any(|data| is_named(key, data))
}

/// Applies `change` to each piece of a template. Text that is no valid template, such as a script, is one plain piece.
fn rewrite(text: &str, mut change: impl FnMut(Piece<'_>) -> String) -> String {
    pieces(text).unwrap_or(vec![Piece::Text(text)]).into_iter().map(&mut change).collect()
}

impl Extractor {
    fn visit_setting(&mut self, key: &str, value: &mut Json, owner: &Owner) {
        let is_credential =
            is_secret_name(key, NameKind::ImportedSetting) || is_user_setting(key) || key.contains("jaas");
        match value {
            Json::Number(number) if key.to_lowercase().ends_with("password") => {
                *value = self.replace_credential(key, &number.to_string(), owner).into()
            }
            Json::String(text) if text.is_empty() => {}
            Json::String(text) if is_credential => *text = self.replace_credential(key, text, owner),
            Json::String(text) => *text = self.template(text, owner),
            Json::Array(items) => items.iter_mut().for_each(|item| self.visit_setting(key, item, owner)),
            Json::Object(entries) => self.visit_row(entries, owner),
            _ => {}
        }
    }

    /// In a list of headers, properties or fields to set, each row's own name tells whether its value is secret.
    fn visit_row(&mut self, entries: &mut Map<String, Json>, owner: &Owner) {
        let first_of = |labels: &[&'static str]| {
            labels.iter().find_map(|label| Some((*label, plain(entries.get(*label)?))))
        };
        let property = first_of(&["key", "name", "property"]);
        let target =
            first_of(&["attributeToSet", "fieldToSet"]).filter(|(_, it)| is_secret_name(it, NameKind::Field));
        for (inner, value) in entries {
            match (&property, &target, value) {
                (Some((label, _)), ..) if inner == label => {}
                (Some((_, name)), _, value) if inner == "value" => {
                    let key = if is_secret_property(name) { &name.replace('.', "_") } else { name };
                    self.visit_setting(key, value, owner)
                }
                (_, Some((_, name)), Json::String(text))
                    if inner.ends_with("xpression") && !text.is_empty() && !text.contains("${") =>
                {
                    *text = self.replace_credential(name, text, owner)
                }
                (.., value) => self.visit_setting(inner, value, owner),
            }
        }
    }

    /// Replaces a setting whose whole value is a credential.
    fn replace_credential(&mut self, key: &str, text: &str, owner: &Owner) -> String {
        let is_secret = !is_user_setting(key);
        self.withhold_all_in(text, is_secret);
        let fetched = self.with_parameters(text);
        if expressions::only_name(&fetched).is_some() || expressions::only_field(&fetched).is_some() {
            return fetched;
        }
        let key = key.rsplit('.').next().unwrap_or(key);
        let name = self.parameters.require(
            &format!("{} {}", owner.prefix, if is_secret { key } else { "user" }),
            &format!("{} {key} {text}", owner.server),
            format!("the `{key}` of {}", owner.place),
        );
        self.known.extend(is_secret.then(|| (text.to_owned(), name.clone())));
        format!("${{{name}}}")
    }

    fn withhold_all_in(&mut self, template: &str, is_secret: bool) {
        for (name, _) in self.parameters.defaults() {
            if template.contains("${") && names::mentions(template, &name) {
                self.withhold(&name, is_secret);
            }
        }
    }

    fn withhold(&mut self, constant: &str, is_secret: bool) {
        let Some((name, default)) = self.parameters.withhold(constant) else { return };
        self.withhold_all_in(&default, is_secret);
        self.known.extend(is_secret.then_some((default, name)));
    }

    fn template(&mut self, text: &str, owner: &Owner) -> String {
        let as_password =
            regex!(r"(?i)(?:password|pwd|secret|token)=\{?(\$\{\w+\})|://[^\s/@]*:(\$\{\w+\})@");
        for found in as_password.captures_iter(text) {
            found.iter().skip(1).flatten().for_each(|name| self.withhold_all_in(name.as_str(), true));
        }
        let text = self.with_parameters(text);
        self.replace_embedded(&text, owner)
    }

    /// Gives constants their new names, and turns what was fetched from outside into parameters.
    fn with_parameters(&mut self, text: &str) -> String {
        rewrite(text, |piece| match piece {
            Piece::Text(text) => text.into(),
            Piece::Expression(expression) => {
                let renamed = token_pattern()
                    .replace_all(expression, |token: &Captures<'_>| self.parameters.name_of(&token[0]));
                let fetched = fetching_call().replace_all(&renamed, |call: &Captures<'_>| {
                    let function = call[0].split('(').next().unwrap_or_default();
                    let purpose = format!("what `{function}` gave for `{}`", &call[1]);
                    self.parameters.require(&call[1], &call[0], purpose)
                });
                fetched.into_owned()
            }
        })
    }

    fn parameter_for(&mut self, secret: &str, owner: &Owner) -> String {
        let purpose = format!("a secret within the text of {}, spelt as it was there", owner.place);
        let identity = format!("{} {secret}", owner.server);
        let name = self.parameters.require(&format!("{} secret", owner.prefix), &identity, purpose);
        self.known.push((secret.into(), name.clone()));
        name
    }

    /// Replaces the secrets that the text around them gives away, such as a password in a URL.
    fn replace_embedded(&mut self, text: &str, owner: &Owner) -> String {
        let found = find_secrets(text, TextKind::Free);
        let mut offset = 0;
        rewrite(text, |piece| {
            let (Piece::Text(part) | Piece::Expression(part)) = piece;
            let (mut copied, end) = (offset, offset + part.len());
            offset = end;
            if let Piece::Expression(expression) = piece {
                // A parameter cannot stand inside a string literal, so it replaces the whole literal.
                let replaced = token_pattern().replace_all(expression, |token: &Captures<'_>| {
                    match expressions::unquoted(&token[0])
                        .filter(|text| !find_secrets(text, TextKind::Free).is_empty())
                    {
                        Some(literal) => self.parameter_for(&literal, owner),
                        None => token[0].into(),
                    }
                });
                return replaced.into_owned();
            }
            let mut result = String::new();
            for secret in &found {
                let (from, to) = (secret.start.max(copied), secret.end.min(end));
                if from < to {
                    let name = self.parameter_for(&text[from..to], owner);
                    result += &format!("{}${{{name}}}", &text[copied..from]);
                    copied = to;
                }
            }
            result + &text[copied..end]
        })
    }

    /// Replaces the secrets that were found elsewhere. A password such as `postgres` is also an ordinary word, so a
    /// short one is replaced only where it is a whole string literal in a script.
    fn replace_known(&self, text: &str, is_script: bool) -> String {
        let is_unmistakable = |secret: &str| {
            let is_word = secret.chars().all(char::is_alphabetic) || secret.chars().all(char::is_numeric);
            secret.len() >= if is_word { 12 } else { 6 } && !secret.contains("${")
        };
        let in_text = |text: String, (secret, name): &(String, String)| {
            if is_unmistakable(secret) {
                text.replace(secret, &format!("${{{name}}}"))
            } else if is_script && secret.len() >= 4 {
                ['\'', '"'].into_iter().fold(text, |text, quote| {
                    text.replace(&format!("{quote}{secret}{quote}"), &format!("{quote}${{{name}}}{quote}"))
                })
            } else {
                text
            }
        };
        let in_token = |token: &Captures<'_>| {
            let Some(literal) = expressions::unquoted(&token[0]) else { return token[0].into() };
            let hidden = self.known.iter().fold(literal.clone(), in_text);
            if hidden == literal { token[0].into() } else { expressions::as_operand(&hidden) }
        };
        rewrite(text, |piece| match piece {
            Piece::Text(text) => self.known.iter().fold(text.into(), in_text),
            Piece::Expression(expression) => token_pattern().replace_all(expression, in_token).into_owned(),
        })
    }
}
