//! Reads a stage's settings, and remembers which were read, so that the others can be reported.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use heck::ToSnakeCase;
use pipeline_config::secrets::{NameKind, is_secret_name};
use serde_json::Value as Json;

use crate::{Obstacle, parameters::Constants};

/// A line for each default that is neither blank nor false: the end of the setting's name, a space, the value.
const DEFAULTS: &str = include_str!("defaults.txt");

struct Setting<'a> {
    name: &'a str,
    value: &'a Json,
    is_read: Cell<bool>,
}

/// Prefixes move between Data Collector's versions, so a setting is found by the end of its name.
pub(crate) struct Settings<'a> {
    entries: Vec<Setting<'a>>,
    constants: &'a Constants,
    rows: RefCell<Vec<Rc<Self>>>,
    /// The settings in which a parameter was replaced by its default.
    fixed: RefCell<Vec<String>>,
}

pub(crate) fn is_named(name: &str, key: &str) -> bool {
    name.strip_suffix(key).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('.'))
}

/// Whether the setting holds the user's name of a login.
pub(crate) fn is_user_setting(name: &str) -> bool {
    matches!(name.to_snake_case().rsplit('_').next(), Some("user" | "username"))
}

/// Whether the value is null, or one that Data Collector's editor leaves behind: `""`, `[]`, `[""]`, `[{}]`.
pub(crate) fn is_blank(value: &Json) -> bool {
    match value {
        Json::Null => true,
        Json::String(text) => text.is_empty(),
        Json::Array(items) => items.iter().all(is_blank),
        Json::Object(entries) => entries.values().all(is_blank),
        _ => false,
    }
}

pub(crate) fn plain(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn is_default(name: &str, value: &Json) -> bool {
    let known = DEFAULTS.lines().filter_map(|line| line.split_once(' '));
    let defaults: Vec<&str> = known.filter(|(key, _)| is_named(name, key)).map(|(_, value)| value).collect();
    is_blank(value) || defaults.contains(&plain(value).as_str()) || (defaults.is_empty() && *value == false)
}

pub(crate) fn no_counterpart(key: &str, value: &str) -> Obstacle {
    format!("`{key}` is {value}, which has no counterpart")
}

impl<'a> Settings<'a> {
    pub(crate) fn new(configuration: &'a [(String, Json)], constants: &'a Constants) -> Self {
        Self::of(configuration.iter().map(|(name, value)| (name, value)), constants)
    }

    fn of(entries: impl Iterator<Item = (&'a String, &'a Json)>, constants: &'a Constants) -> Self {
        let entry = |(name, value): (&'a String, _)| Setting { name, value, is_read: Cell::new(false) };
        Self { entries: entries.map(entry).collect(), constants, rows: <_>::default(), fixed: <_>::default() }
    }

    fn last_filled(&self, key: &str) -> Option<&'a Json> {
        self.entries
            .iter()
            .rfind(|entry| is_named(entry.name, key) && !is_blank(entry.value))
            .map(|it| it.value)
    }

    /// Marks the setting as read. A second setting with the same name and another value stays unread, and is reported.
    fn value(&self, key: &str) -> Option<&'a Json> {
        let value = self.last_filled(key)?;
        let same = self.entries.iter().filter(|entry| is_named(entry.name, key) && entry.value == value);
        same.for_each(|entry| entry.is_read.set(true));
        Some(value)
    }

    /// Looks at a setting without counting it as carried over.
    pub(crate) fn peek(&self, key: &str) -> Option<String> {
        self.last_filled(key).map(plain)
    }

    /// The setting's text, with any `${...}` left in it.
    pub(crate) fn text(&self, key: &str) -> Option<String> {
        self.value(key).map(plain)
    }

    pub(crate) fn needed(&self, key: &str) -> Result<String, Obstacle> {
        self.text(key).ok_or_else(|| format!("`{key}` is not set"))
    }

    /// The setting's text with the parameters' defaults filled in. This is for a setting that decides what the
    /// converter writes, and so cannot be left to a parameter.
    pub(crate) fn fixed(&self, key: &str) -> Result<Option<String>, Obstacle> {
        self.text(key).map(|text| self.fix(key, &text)).transpose()
    }

    pub(crate) fn fix(&self, key: &str, text: &str) -> Result<String, Obstacle> {
        let expanded = self.constants.expand(text);
        if expanded.contains("${") {
            return Err(format!("`{key}` is an expression, and must be known in advance here"));
        }
        self.fixed.borrow_mut().extend((expanded != text).then(|| key.to_owned()));
        Ok(expanded)
    }

    pub(crate) fn choice(&self, key: &str, default: &str) -> Result<String, Obstacle> {
        Ok(self.fixed(key)?.unwrap_or(default.into()))
    }

    /// Fails unless the setting is at its default, the only value that can be converted.
    pub(crate) fn require_default(&self, key: &str, default: &str) -> Result<(), Obstacle> {
        let choice = self.choice(key, default)?;
        if choice == default { Ok(()) } else { Err(no_counterpart(key, &choice)) }
    }

    pub(crate) fn flag(&self, key: &str, default: bool) -> Result<bool, Obstacle> {
        let parse = |text: String| text.to_lowercase().parse().map_err(|_| format!("`{key}` is not a flag"));
        self.fixed(key)?.map_or(Ok(default), parse)
    }

    pub(crate) fn number(&self, key: &str) -> Result<Option<i64>, Obstacle> {
        let parse = |text: String| text.trim().parse().map_err(|_| format!("`{key}` is not a whole number"));
        self.fixed(key)?.map(parse).transpose()
    }

    /// `None` if there is no limit, for which Data Collector writes 0 or -1.
    pub(crate) fn limit(&self, key: &str) -> Result<Option<i64>, Obstacle> {
        Ok(self.number(key)?.filter(|number| *number > 0))
    }

    pub(crate) fn list(&self, key: &str) -> Vec<String> {
        match self.value(key) {
            Some(Json::Array(items)) => items.iter().filter(|item| !is_blank(item)).map(plain).collect(),
            other => other.map(plain).into_iter().collect(),
        }
    }

    /// The objects of a list. Rows whose `subject` is blank are the editor's leftovers, and are skipped.
    pub(crate) fn rows(&self, key: &str, subject: &str) -> Result<Vec<Rc<Self>>, Obstacle> {
        let Some(list) = self.value(key) else { return Ok(Vec::new()) };
        let objects = list.as_array().and_then(|rows| rows.iter().map(Json::as_object).collect());
        let objects: Vec<_> = objects.ok_or_else(|| format!("`{key}` is not a list of objects"))?;
        let filled = objects.into_iter().filter(|row| row.get(subject).is_some_and(|value| !is_blank(value)));
        let rows: Vec<_> = filled.map(|row| Rc::new(Self::of(row.iter(), self.constants))).collect();
        self.rows.borrow_mut().extend(rows.iter().cloned());
        Ok(rows)
    }

    /// Marks settings as read because they have no effect, such as those of a mode that is not selected.
    pub(crate) fn ignore(&self, keys: &[&str]) {
        self.ignore_where(|name| keys.iter().any(|key| is_named(name, key)));
    }

    pub(crate) fn ignore_where(&self, is_irrelevant: impl Fn(&str) -> bool) {
        self.entries
            .iter()
            .filter(|entry| is_irrelevant(entry.name))
            .for_each(|entry| entry.is_read.set(true));
    }

    /// Marks every setting as read, and returns those that are not blank, for a placeholder to keep.
    pub(crate) fn take_all(&self) -> Json {
        self.ignore_where(|_| true);
        let filled = self.entries.iter().filter(|entry| !is_blank(entry.value));
        filled.map(|entry| (entry.name, entry.value.clone())).collect()
    }

    /// The settings that were not read, and are not at their defaults.
    pub(crate) fn unread(&self) -> Vec<(&'a str, &'a Json)> {
        let own =
            self.entries.iter().filter(|entry| !entry.is_read.get() && !is_default(entry.name, entry.value));
        let mut unread: Vec<_> = own.map(|entry| (entry.name, entry.value)).collect();
        unread.extend(self.rows.borrow().iter().flat_map(|row| row.unread()));
        unread
    }

    fn all_fixed(&self) -> Vec<String> {
        let of_rows = self.rows.borrow().iter().flat_map(|row| row.all_fixed()).collect();
        [self.fixed.borrow().clone(), of_rows].concat()
    }

    /// The report's notes on the settings, once the stage is converted.
    pub(crate) fn remarks(&self) -> Vec<String> {
        let describe = |(name, value): (&str, &Json)| {
            let (key, text) = (name.rsplit('.').next().unwrap_or(name), plain(value));
            let is_word = text.chars().all(|it| it.is_ascii_uppercase() || it.is_ascii_digit() || it == '_');
            let is_shown = (value.is_boolean() || value.is_number() || is_word)
                && !is_secret_name(name, NameKind::ImportedSetting)
                && !is_user_setting(name);
            if is_shown { format!("`{key}` ({text})") } else { format!("`{key}`") }
        };
        let unread: indexmap::IndexSet<String> = self.unread().into_iter().map(describe).collect();
        let mut remarks: Vec<String> = (self.all_fixed().iter())
            .map(|key| format!("`{key}` has its parameter's default written in, and no longer follows it"))
            .collect();
        remarks.extend(
            (!unread.is_empty()).then(|| format!("not carried over: {}", Vec::from_iter(unread).join(", "))),
        );
        remarks
    }
}
