//! The parameters of the converted pipeline: the export's constants, and those that the conversion adds.

use std::collections::HashMap;

use heck::ToShoutySnakeCase;
use indexmap::IndexMap;
use regex::{Captures, regex};
use serde_json::{Map, Value as Json};

use crate::{
    export::Configuration,
    names,
    settings::{is_blank, plain},
};

/// The names that a parameter may not have. `ENV` is built in. The others are environment variables that are usually
/// set, and would override the parameter's default.
const RESERVED: [&str; 12] =
    ["ENV", "HOME", "HOSTNAME", "LANG", "LOGNAME", "PATH", "PWD", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];

/// The defaults of the constants that hold no secret, by name.
pub(crate) struct Constants(HashMap<String, String>);

impl Constants {
    /// Replaces each `${NAME}` by its default, if it has one.
    pub(crate) fn expand(&self, text: &str) -> String {
        regex!(r"\$\{\s*(\w+)\s*\}")
            .replace_all(text, |found: &Captures<'_>| {
                self.0.get(&found[1]).map_or(&found[0], |it| it).to_owned()
            })
            .into_owned()
    }
}

enum Parameter {
    Default(String),
    /// A constant that was left for each run to fill in.
    Blank,
    /// A constant that held a credential.
    Withheld,
    /// A parameter that the conversion adds, with its purpose.
    Added(String),
}

#[derive(Default)]
pub(crate) struct Parameters {
    all: IndexMap<String, Parameter>,
    renamed: IndexMap<String, String>,
    by_identity: HashMap<String, String>,
}

impl Parameters {
    pub(crate) fn of(pipeline: &Configuration) -> Self {
        let lists = pipeline.iter().filter(|(name, _)| name == "constants");
        let rows = lists.filter_map(|(_, list)| list.as_array()).flatten();
        let constants: IndexMap<String, &Json> = rows
            .filter(|row| !is_blank(&row["key"]))
            .map(|row| (plain(&row["key"]), &row["value"]))
            .collect();
        let mut parameters = Self::default();
        for (key, value) in &constants {
            let mut name = key.clone();
            if RESERVED.contains(&key.as_str()) || !is_identifier(key) {
                name = names::unique(&identifier(key), |name| {
                    constants.contains_key(name) || parameters.all.contains_key(name)
                });
                parameters.renamed.insert(key.clone(), name.clone());
            }
            let parameter = if is_blank(value) { Parameter::Blank } else { Parameter::Default(plain(value)) };
            parameters.all.insert(name, parameter);
        }
        parameters
    }

    /// The parameter's name for a constant of the export.
    pub(crate) fn name_of(&self, constant: &str) -> String {
        self.renamed.get(constant).map_or(constant, String::as_str).into()
    }

    /// Each constant that still has a default, under its name in the export.
    pub(crate) fn defaults(&self) -> Vec<(String, String)> {
        let with_default = |(name, parameter): (&String, &Parameter)| {
            let Parameter::Default(default) = parameter else { return None };
            let old = self.renamed.iter().find(|(_, new)| *new == name).map_or(name, |(old, _)| old);
            Some((old.clone(), default.clone()))
        };
        self.all.iter().filter_map(with_default).collect()
    }

    pub(crate) fn constants(&self) -> Constants {
        Constants(self.defaults().into_iter().map(|(name, default)| (self.name_of(&name), default)).collect())
    }

    pub(crate) fn has_default(&self, constant: &str) -> bool {
        matches!(self.all.get(&self.name_of(constant)), Some(Parameter::Default(_)))
    }

    pub(crate) fn set_default(&mut self, constant: &str, default: String) {
        self.all.insert(self.name_of(constant), Parameter::Default(default));
    }

    /// Removes a constant's default, and returns the parameter's name and that default.
    pub(crate) fn withhold(&mut self, constant: &str) -> Option<(String, String)> {
        let name = self.name_of(constant);
        match std::mem::replace(self.all.get_mut(&name)?, Parameter::Withheld) {
            Parameter::Default(default) => Some((name, default)),
            _ => None,
        }
    }

    /// Declares a parameter without a default, named after `words`, and returns its name. Callers that pass the same
    /// `identity` share one parameter.
    pub(crate) fn require(&mut self, words: &str, identity: &str, purpose: String) -> String {
        if let Some(name) = self.by_identity.get(identity) {
            return name.clone();
        }
        let name = names::unique(&identifier(words), |name| self.all.contains_key(name));
        self.all.insert(name.clone(), Parameter::Added(purpose));
        self.by_identity.insert(identity.into(), name.clone());
        name
    }

    /// The file's `parameters`, and the report's notes on them. `rest` is all the file's other text, and `working` is
    /// the same text without the placeholders' sources.
    pub(crate) fn declare(&self, rest: &str, working: &str) -> (Map<String, Json>, Vec<String>) {
        let defaults = self.defaults();
        let is_in = |text: &str, name: &str| {
            names::mentions(text, name) || defaults.iter().any(|(_, default)| names::mentions(default, name))
        };
        let (mut declared, mut notes) = (Map::new(), Vec::new());
        let [mut blank, mut withheld, mut only_in_placeholders, mut unused] = [const { Vec::new() }; 4];
        // The required ones go first, since a default can use only the parameters before it.
        for (name, parameter) in &self.all {
            match (parameter, is_in(rest, name)) {
                (Parameter::Default(_), _) | (Parameter::Added(_), false) => continue,
                (Parameter::Blank | Parameter::Withheld, false) => {
                    unused.push(name);
                    continue;
                }
                (Parameter::Blank, true) => blank.push(name),
                (Parameter::Withheld, true) => withheld.push(name),
                (Parameter::Added(purpose), true) => notes.push(format!("`{name}` is required: {purpose}")),
            }
            only_in_placeholders.extend((!is_in(working, name)).then_some(name));
            declared.insert(name.clone(), Json::Null);
        }
        declared.extend(defaults.into_iter().map(|(name, default)| (self.name_of(&name), default.into())));
        let groups = [
            ("required, since the export left them empty", blank),
            ("required, since a credential is never written", withheld),
            (
                "used only by placeholders, so remove them if what replaces those needs none",
                only_in_placeholders,
            ),
            ("left out, since they have no value to keep and nothing here uses them", unused),
        ];
        let groups = groups.into_iter().filter(|(_, names)| !names.is_empty());
        notes.extend(groups.map(|(why, names)| format!("{why}: {}", names::listed(names))));
        notes.extend(
            self.renamed
                .iter()
                .map(|(old, new)| format!("`{old}` is now `{new}`, as its name won't do here")),
        );
        (declared, notes)
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_alphanumeric() || character == '_')
}

fn identifier(words: &str) -> String {
    let name = words.to_shouty_snake_case();
    if is_identifier(&name) && !RESERVED.contains(&name.as_str()) { name } else { format!("SDC_{name}") }
}
